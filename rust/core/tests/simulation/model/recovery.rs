//! Which rungs of the ladder are open to a slice.

use rackslice_core::Size;

use super::{Claim, Mirror, Record, Seat, Want};

impl Mirror {
    pub fn is_lost(&self, record: &Record, seat: Seat) -> bool {
        self.held(&record.job, seat).is_none()
    }

    pub fn is_draining(&self, record: &Record, seat: Seat) -> bool {
        self.notice(record, seat).is_some()
    }

    pub fn damaged_slices<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = usize> + 'a {
        let slices = record.slices().enumerate();
        slices
            .filter(|(_, seats)| seats.iter().any(|seat| self.is_lost(record, *seat)))
            .map(|(index, _)| index)
    }

    /// The whole slices that are on a draining node. One that has lost a node is mended first.
    pub fn draining_slices<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = usize> + 'a {
        let drains = |seats: &[Seat]| {
            record.job.managed
                && seats.iter().any(|seat| self.is_draining(record, *seat))
                && !seats.iter().any(|seat| self.is_lost(record, *seat))
        };
        record.slices().enumerate().filter(move |(_, seats)| drains(seats)).map(|(index, _)| index)
    }

    /// The seats that need another node: the lost ones or, in a whole slice, the draining ones.
    pub fn leavers(&self, record: &Record, index: usize) -> Vec<Seat> {
        let seats = record.slice(index).iter().copied();
        let mut lost: Vec<_> = seats.clone().filter(|seat| self.is_lost(record, *seat)).collect();
        // A task keeps no room while it waits, so an exclusive job may have come between it and its rack.
        for seat in lost.iter_mut().filter(|_| record.is_task()) {
            seat.home = seat
                .home
                .filter(|rack| !self.census.racks[*rack].excludes(self.terms(&record.job)));
        }
        if !lost.is_empty() {
            return lost;
        }
        seats.filter(|seat| self.is_draining(record, *seat)).collect()
    }

    /// Whether it is a task, and a node in use in the rack has its GPUs.
    fn can_join(&self, record: &Record, rack: usize) -> bool {
        matches!(record.job.size, Size::Gpus(gpus) if self.has_part_used(rack, &record.job, gpus))
    }

    /// Whether each seat's own rack has a node for it, idle or lent.
    pub fn can_swap(&self, record: &Record, leavers: &[Seat]) -> bool {
        leavers.iter().all(|seat| {
            let Some(rack) = seat.home else { return false };
            let needed = leavers.iter().filter(|other| other.home == seat.home).count();
            self.rack_for(&record.job, rack).available >= needed as i32
                || self.can_join(record, rack)
        })
    }

    /// The racks that could take the whole slice. A move may use the standby.
    pub fn destinations(&self, record: &Record, index: usize) -> Vec<usize> {
        let (anchors, nodes) = (self.anchors(record, Some(index)), record.slice(index).len());
        let has_room = |rack: usize| {
            self.room_for(&record.job, rack) >= nodes as u32 || self.can_join(record, rack)
        };
        self.racks()
            .filter(|rack| has_room(*rack) && self.permits(&record.job, &anchors, *rack))
            .collect()
    }

    /// A rank with no rack to wait in can only move, whatever the policy.
    pub fn may_move(&self, leavers: &[Seat]) -> bool {
        self.policy.move_slices || leavers.iter().any(|seat| seat.home.is_none())
    }

    /// Whether the slice could swap or move if nothing were reserved.
    pub fn has_place(&self, record: &Record, index: usize) -> bool {
        let leavers = self.leavers(record, index);
        self.can_swap(record, &leavers)
            || self.may_move(&leavers) && !self.destinations(record, index).is_empty()
    }

    /// Whether one of these racks, which have room for the slice, is surely open to the claim.
    pub fn has_open(&self, claim: Claim, mover: &Record, index: usize, racks: Vec<usize>) -> bool {
        let want = || self.want(&mover.job, mover.slice(index).len() as u32, &[], 0);
        !racks.is_empty() && self.is_unreserved(claim, &Want { racks, within: None, ..want() })
    }

    /// No reservation binds a swap.
    pub fn can_swap_or_move(&self, claim: Claim, index: usize) -> bool {
        let record = &self.jobs[claim.at];
        let leavers = self.leavers(record, index);
        self.can_swap(record, &leavers)
            || self.may_move(&leavers)
                && self.has_open(claim, record, index, self.destinations(record, index))
    }

    /// The plainest case of the neighbour rung: one rank needs a node, and a movable job of one node
    /// beside it may go anywhere and has somewhere to go. One that has just got its node may stay
    /// until the next cycle.
    pub fn can_move_neighbour(&self, claim: Claim, index: usize) -> bool {
        let record = &self.jobs[claim.at];
        let [Seat { home: Some(rack), .. }] = self.leavers(record, index)[..] else { return false };
        let is_neighbour = |other: &Record| {
            let [seat] = other.seats[..] else { return false };
            let elsewhere = || self.destinations(other, 0).into_iter().filter(|it| *it != rack);
            other.job.movable
                && other.is_protected()
                && !other.is_task()
                && !other.is_newly_seated
                && other.job.scope.is_none()
                && !other.has_rejected
                && other.group.is_none()
                && seat.home == Some(rack)
                && self.held(&other.job, seat).is_some_and(|node| self.health[node].is_usable())
                && self.has_open(claim, other, 0, elsewhere().collect())
        };
        record.slice(index).len() > 1
            && !self.avoids_any(&record.job)
            && self.jobs.iter().any(is_neighbour)
    }
}
