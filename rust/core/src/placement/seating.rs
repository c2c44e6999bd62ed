//! Starting a job: taking the nodes in the racks that the search chose.

use super::Request;
use super::racks::Placement;
use crate::action::{ActionKind, Cause};
use crate::bits::Mask;
use crate::fleet::{Fleet, Slice, Slot};
use crate::index::Lane;
use crate::job::Size;
use crate::risk::Load;
use crate::topology::RackId;

impl Fleet {
    /// Starts a job that holds nothing, on room that is free or lent. All or nothing.
    #[inline]
    pub fn start(&mut self, slot: Slot, cause: Cause) -> bool {
        let Some((rack, nodes)) = self.seat_plain(slot) else { return self.start_any(slot, cause) };
        self.report_run(slot, rack, nodes, true, ActionKind::Start, cause);
        true
    }

    /// The commonest start, one protected slice on a rack with no borrower. It reports nothing.
    #[inline(always)]
    pub fn seat_plain(&mut self, slot: Slot) -> Option<(RackId, Mask)> {
        let job = &self.jobs[slot].job;
        let Size::Nodes(ranks) = job.size else { return None };
        if ranks > job.slice_size || job.scope.is_some() || job.borrows() {
            return None;
        }
        let request = Request {
            standby: self.standby_for(slot, ranks).min(self.totals.whole),
            is_blind: self.is_blind,
            ..Request::anywhere(self.lane_of(job), u8::try_from(ranks).ok()?)
        };
        let rack = self.plain_rack(&request).filter(|rack| self.rack(*rack).borrowed == 0)?;
        let nodes = self.take_idle(request.lane, rack, request.slice_size);
        self.push(slot, Slice::packed(rack, nodes));
        Some((rack, nodes))
    }

    #[inline(never)]
    fn start_any(&mut self, slot: Slot, cause: Cause) -> bool {
        let request = self.new_request(slot, self.jobs[slot].job.ranks());
        self.start_as(slot, request, cause)
    }

    /// The same, for a request of the job's full size.
    #[inline(always)]
    pub fn start_as(&mut self, slot: Slot, mut request: Request, cause: Cause) -> bool {
        if let Size::Gpus(gpus) = self.jobs[slot].job.size {
            let Some(node) = self.node_for_task(&request, gpus) else { return false };
            let slice = self.take_gpus(node, gpus);
            self.push(slot, slice);
        } else {
            let Some(placement) =
                self.find(&request).or_else(|| self.find_fewer(slot, &mut request))
            else {
                return false;
            };
            self.seat(slot, &request, &placement);
        }
        self.report_slices(slot, true, ActionKind::Start, cause);
        true
    }

    /// Whether `start` would succeed. Cheaper than a dry run.
    pub fn could_start(&mut self, slot: Slot) -> bool {
        let job = &self.jobs[slot].job;
        let (size, least) = (job.size, job.least_ranks());
        let request = self.new_request(slot, least);
        match size {
            Size::Gpus(gpus) if gpus > self.topology.gpus_per_node() => false,
            Size::Gpus(gpus) if self.part_used_node(&request, gpus, |_| true).is_some() => true,
            _ if request.tail == 0 => self.most(&request) >= request.slices,
            _ => self.find(&request).is_some(),
        }
    }

    /// For an elastic job: as many whole slices as fit, if that is enough.
    fn find_fewer(&mut self, slot: Slot, request: &mut Request) -> Option<Placement> {
        let least = self.jobs[slot].job.min_nodes?;
        self.trim(request);
        (request.nodes() >= least).then(|| self.find(request))?
    }

    /// Cuts a request down to the whole slices that fit.
    pub(super) fn trim(&mut self, request: &mut Request) {
        (request.slices, request.tail) = (self.most(request).min(request.slices), 0);
    }

    /// Appends the request's slices to a job.
    #[inline(always)]
    pub(super) fn seat(&mut self, slot: Slot, request: &Request, placement: &[RackId]) {
        if placement.len() > 1 {
            self.jobs[slot].slices.reserve(placement.len());
            self.warm_racks(placement.iter().copied());
        }
        for (at, &rack) in placement.iter().enumerate() {
            if request.lane != Lane::Borrow && self.rack(rack).borrowed != 0 {
                // For all of the rack's slices at once, so that no eviction turns out needless.
                let here = placement[at..].iter().take_while(|other| **other == rack).count();
                self.clear_for(request, rack, (at..at + here).map(|at| request.size_of(at)).sum());
            }
            let nodes = self.take_idle(request.lane, rack, request.size_of(at));
            self.push(slot, Slice::packed(rack, nodes));
        }
    }

    fn clear_for(&mut self, request: &Request, rack: RackId, nodes: u8) {
        self.make_way(rack, nodes, Some(Load::of(nodes.into(), request.is_gang)));
    }

    /// Chooses nodes in a rack that has the room, evicting the borrowers that are in the way.
    pub fn take_nodes(&mut self, request: &Request, rack: RackId, nodes: u8) -> Mask {
        if request.lane != Lane::Borrow {
            self.clear_for(request, rack, nodes);
        }
        self.take_idle(request.lane, rack, nodes)
    }

    #[inline(always)]
    pub fn take_idle(&self, lane: Lane, id: RackId, nodes: u8) -> Mask {
        let rack = self.rack(id);
        let chosen = rack.pick(rack.idle(), nodes, lane == Lane::Borrow);
        assert!(chosen.count_ones() == nodes.into(), "the rack has less room than its index says");
        chosen
    }

    /// Moves one slice to a rack that has room for it.
    pub fn move_slice(
        &mut self,
        slot: Slot,
        index: u32,
        request: &Request,
        rack: RackId,
        cause: Cause,
    ) {
        let slice = match self.jobs[slot].job.size {
            Size::Nodes(_) => {
                Slice::packed(rack, self.take_nodes(request, rack, request.slice_size))
            }
            Size::Gpus(gpus) => {
                let node = self.open_node(rack, request.lane, gpus, Some(Load::of(1, false)));
                self.take_gpus(node, gpus)
            }
        };
        self.replace(slot, index, slice, ActionKind::Move, cause);
    }
}
