//! Growing and shrinking a running job. Growth appends, and shrinking drops the top ranks.

use super::Request;
use crate::action::{ActionKind, Cause};
use crate::fleet::{Fleet, Seat, Slice, Slot};

impl Fleet {
    /// Grows a job to `target` ranks or, if `partly`, by as many whole slices as fit.
    pub fn grow(&mut self, slot: Slot, target: u32, partly: bool, cause: Cause) -> bool {
        let record = &self.jobs[slot];
        let (ranks, slice_size) = (record.ranks(), record.job.slice_size);
        let top = record.slices.len() - 1;
        let old_top = record.slices[top].clone();
        let filled = ranks.next_multiple_of(slice_size).min(target);
        let request = self.new_request(slot, target - ranks);
        self.catch_up(request.lane);
        // Regrowth is tried whenever anything has changed, so the usual no must be quick.
        if filled == ranks && request.tail == 0 && self.most_in_fleet(&request) == 0 {
            return false;
        }
        let grown = self.attempt(|fleet| {
            if filled > ranks {
                fleet.top_up(slot, &request, filled - ranks)?;
            }
            if target > filled {
                let mut request = fleet.growth_request(slot, request, target - filled);
                match fleet.find(&request) {
                    Some(placement) => fleet.seat(slot, &request, &placement),
                    None if partly => fleet.seat_some(slot, &mut request),
                    None => return None,
                }
            }
            (fleet.jobs[slot].ranks() > ranks).then_some(())
        });
        if grown.is_some() {
            let mut action = self.action(slot, ActionKind::Grow, cause);
            let slices = &self.jobs[slot].slices;
            self.describe_change(&mut action, top as u32 * slice_size, &old_top, &slices[top]);
            for (index, slice) in (0..).zip(slices).skip(top + 1) {
                self.describe(&mut action, index * slice_size, slice, true);
            }
            self.actions.push(action);
        }
        grown.is_some()
    }

    pub(super) fn growth_request(&self, slot: Slot, mut request: Request, ranks: u32) -> Request {
        request.cut(ranks, self.jobs[slot].job.slice_size);
        Request { anchors: self.racks_of(slot, None), ..request }
    }

    fn seat_some(&mut self, slot: Slot, request: &mut Request) {
        self.trim(request);
        if request.slices > 0
            && let Some(placement) = self.find(request)
        {
            self.seat(slot, request, &placement);
        }
    }

    /// Lengthens a short top slice. Its ranks are stable, so its own rack must have the room.
    fn top_up(&mut self, slot: Slot, request: &Request, more: u32) -> Option<()> {
        let index = self.jobs[slot].slices.len() - 1;
        let slice = &self.jobs[slot].slices[index];
        let (mut seats, rack) =
            (slice.seats(&self.topology), *slice.racks(&self.topology).first()?);
        if u32::from(self.room(request.lane, rack)) < more {
            return None;
        }
        let nodes = self.take_nodes(request, rack, more as u8);
        seats.extend(self.rack(rack).nodes(nodes).map(Seat::Held));
        self.put(slot, index as u32, Slice::of(&seats, &self.topology));
        (self.totals.whole >= request.standby).then_some(())
    }

    /// Drops a job's ranks from `target` up.
    pub fn shrink(&mut self, slot: Slot, target: u32, cause: Cause) {
        let mut action = self.action(slot, ActionKind::Shrink, cause);
        let slice_size = self.jobs[slot].job.slice_size;
        let top = (target - 1) / slice_size;
        let old = &self.jobs[slot].slices[top as usize];
        let seats = old.seats(&self.topology);
        let kept = Slice::of(&seats[..(target - top * slice_size) as usize], &self.topology);
        self.describe_change(&mut action, top * slice_size, old, &kept);
        self.pop_from(slot, top + 1, &mut action);
        self.put(slot, top, kept);
        self.actions.push(action);
    }

    fn pop_from(&mut self, slot: Slot, from: u32, action: &mut crate::Action) {
        let record = &self.jobs[slot];
        for (index, slice) in (from..).zip(&record.slices[from as usize..]) {
            self.describe(action, index * record.job.slice_size, slice, false);
        }
        while self.jobs[slot].slices.len() > from as usize {
            self.pop(slot);
        }
    }

    /// The job's size without one slice, if it is elastic enough. A short top slice cannot take
    /// the place of a full one, so it goes whenever another does.
    pub fn ranks_without(&self, slot: Slot, index: u32) -> Option<u32> {
        let record = &self.jobs[slot];
        let full = record.ranks() / record.job.slice_size;
        let ranks = if index < full { full - 1 } else { full } * record.job.slice_size;
        (ranks >= record.job.min_nodes?).then_some(ranks)
    }

    /// Shrinks an elastic job by one slice. The top slice's nodes take over its ranks.
    pub fn drop_slice(&mut self, slot: Slot, index: u32, cause: Cause) -> bool {
        let Some(ranks) = self.ranks_without(slot, index) else { return false };
        let mut action = self.action(slot, ActionKind::Shrink, cause);
        let record = &self.jobs[slot];
        let top = ranks / record.job.slice_size;
        let heir = (index < top).then(|| self.as_reported(&record.slices[top as usize]));
        if let Some(heir) = &heir {
            let rank = index * record.job.slice_size;
            self.describe_change(&mut action, rank, &record.slices[index as usize], heir);
        }
        self.pop_from(slot, top, &mut action);
        if let Some(heir) = heir {
            self.put(slot, index, heir);
        }
        self.actions.push(action);
        true
    }

    /// The slice once the host has been told of the nodes that it lost.
    pub fn as_reported(&self, slice: &Slice) -> Slice {
        let forget = |seat| match seat {
            Seat::Lost { rack, .. } => Seat::Lost { was: None, rack },
            held => held,
        };
        let seats: Vec<_> = slice.seats(&self.topology).into_iter().map(forget).collect();
        slice.reseated(&seats, &self.topology)
    }
}
