//! A model of Slurm: its block placement, a priority queue with EASY backfill, a partition of
//! preemptible jobs, and a requeue on failure. It never swaps, moves or resizes running work.

mod nodes;
mod reservation;
mod rule;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use rackslice_core::{
    ActionKind, Cause, Error, NodeId, Policy, RackId, Spares, Topology, Transfer,
};

use self::nodes::Nodes;
use self::reservation::Reservation;
pub use self::rule::slurm_rule;
use super::{Changes, Placer};
use crate::jobs::Slot;
use crate::workload::Request;

/// How many jobs backfill looks at: the default of Slurm's `bf_max_job_test`.
const BACKFILL_DEPTH: usize = 500;

/// Priority, then arrival.
type Turn = (Reverse<i32>, u64, Slot);

#[derive(Clone)]
struct Entry {
    request: Request,
    turn: Turn,
    nodes: Vec<NodeId>,
    expected_end_s: f64,
}

pub(super) struct Slurm {
    nodes: Nodes,
    gpus_per_node: u32,
    /// By rack, on an empty and healthy fleet: the room for protected jobs, then for borrowers.
    limits: [Vec<u32>; 2],
    backfill: bool,
    now: f64,
    entries: Vec<Entry>,
    arrivals: u64,
    /// Protected jobs, then borrowers.
    queues: [BTreeSet<Turn>; 2],
    reservation: Option<Reservation>,
}

impl Slurm {
    pub fn new(topology: &Arc<Topology>, policy: &Policy) -> Result<Self, Error> {
        let Spares::Count(spares) = policy.spares else {
            return Err(Error::Invalid("the Slurm model cannot pool its spares".into()));
        };
        let nodes = Nodes::new(topology, spares.into());
        Ok(Self {
            gpus_per_node: topology.gpus_per_node().into(),
            limits: [nodes.room.clone(), nodes.unheld.clone()],
            nodes,
            backfill: policy.backfill,
            now: 0.0,
            entries: Vec::new(),
            arrivals: 0,
            queues: Default::default(),
            reservation: None,
        })
    }

    fn find(&self, request: &Request) -> Option<Vec<NodeId>> {
        let shape = request.shape;
        match shape.whole_nodes(self.gpus_per_node) {
            0 => match self.nodes.find_partial(shape.gpus, request.borrower) {
                Some(node) => Some(vec![node]),
                None => self.nodes.find_whole(1, 1, request.borrower),
            },
            count => self.nodes.find_whole(count, shape.slice_size, request.borrower),
        }
    }

    fn admit(&mut self, borrower: bool, changes: &mut Changes) {
        let queue = usize::from(borrower);
        let mut on_offer = self.nodes.gpus_on_offer(borrower);
        let mut after = Bound::Unbounded;
        let mut passed = 0;
        while let Some(&turn) = self.queues[queue].range((after, Bound::Unbounded)).next() {
            if on_offer == 0 || passed == BACKFILL_DEPTH || passed > 0 && !self.backfill {
                break;
            }
            after = Bound::Excluded(turn);
            let (slot, request) = (turn.2, self.entries[turn.2].request);
            let end_s = self.now + request.limit_s.unwrap_or(f64::INFINITY);
            let may_fit = request.shape.gpus_held(self.gpus_per_node) <= on_offer;
            let found = if may_fit { self.find(&request) } else { None };
            match found.filter(|chosen| passed == 0 || borrower || self.spares_head(chosen, end_s))
            {
                Some(chosen) => {
                    if passed == 0 && !borrower {
                        self.reservation = None;
                    }
                    self.queues[queue].remove(&turn);
                    self.start(slot, chosen, end_s, changes);
                    on_offer = self.nodes.gpus_on_offer(borrower);
                }
                None => passed += 1,
            }
        }
    }

    /// Can the head of the queue still start on time if a later job takes these nodes?
    fn spares_head(&mut self, chosen: &[NodeId], end_s: f64) -> bool {
        let Some(&(_, _, head)) = self.queues[0].first() else { return true };
        self.reservation.take_if(|held| held.head != head || held.start_s < self.now);
        let shape = self.entries[head].request.shape;
        let count = shape.whole_nodes(self.gpus_per_node).max(1);
        let reserve = || Reservation::new(&self.nodes, head, count, shape.slice_size, self.now);
        self.reservation.get_or_insert_with(reserve).admit(&self.nodes, chosen, end_s)
    }

    fn start(&mut self, slot: Slot, chosen: Vec<NodeId>, end_s: f64, changes: &mut Changes) {
        let request = self.entries[slot].request;
        let gpus = request.shape.gpus_per_rank(self.gpus_per_node);
        for &node in &chosen {
            if !request.borrower && !self.nodes.all[node.0 as usize].is_protected() {
                self.evict_from(node, Cause::Reclaim, changes);
            }
            self.nodes.take(node, slot, gpus, request.borrower, end_s);
        }
        let transfers =
            (0..).zip(&chosen).map(|(rank, &node)| Transfer { rank, old: None, new: Some(node) });
        changes.push(slot, ActionKind::Start, Cause::Admission, transfers);
        self.entries[slot].nodes = chosen;
        self.entries[slot].expected_end_s = end_s;
    }

    fn evict_from(&mut self, node: NodeId, cause: Cause, changes: &mut Changes) {
        while let Some(&slot) = self.nodes.all[node.0 as usize].jobs.first() {
            self.stop(slot, ActionKind::Evict, cause, changes);
            let entry = &self.entries[slot];
            self.queues[usize::from(entry.request.borrower)].insert(entry.turn);
        }
    }

    fn stop(&mut self, slot: Slot, kind: ActionKind, cause: Cause, changes: &mut Changes) {
        let entry = &mut self.entries[slot];
        let held = std::mem::take(&mut entry.nodes);
        for &node in &held {
            self.nodes.vacate(node, slot, entry.request.shape.gpus_per_rank(self.gpus_per_node));
        }
        if !entry.request.borrower && self.now < entry.expected_end_s {
            self.reservation = None;
        }
        let transfers =
            (0..).zip(held).map(|(rank, node)| Transfer { rank, old: Some(node), new: None });
        changes.push(slot, kind, cause, transfers);
    }
}

impl Placer for Slurm {
    fn submit(&mut self, slot: Slot, request: &Request) -> Result<bool, Error> {
        let (shape, queue) = (request.shape, usize::from(request.borrower));
        if !rule::fits(
            &self.limits[queue],
            shape.whole_nodes(self.gpus_per_node).max(1),
            shape.slice_size,
        ) {
            return Ok(false);
        }
        self.arrivals += 1;
        let turn = (Reverse(shape.priority), self.arrivals, slot);
        let entry = Entry { request: *request, turn, nodes: Vec::new(), expected_end_s: 0.0 };
        match self.entries.get_mut(slot) {
            Some(used) => *used = entry,
            None => self.entries.push(entry),
        }
        Ok(self.queues[queue].insert(turn))
    }

    fn cycle(&mut self, _now: f64, changes: &mut Changes) -> Result<(), Error> {
        for borrower in [false, true] {
            if !self.queues[usize::from(borrower)].is_empty() {
                self.admit(borrower, changes);
            }
        }
        Ok(())
    }

    fn release(&mut self, slot: Slot, changes: &mut Changes) -> Result<(), Error> {
        self.stop(slot, ActionKind::Stop, Cause::Request, changes);
        Ok(())
    }

    fn fail(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error> {
        for &node in nodes {
            self.evict_from(node, Cause::Failure, changes);
            self.nodes.set_failed(node, true);
        }
        self.reservation = None;
        Ok(())
    }

    fn repair(&mut self, nodes: &[NodeId], _changes: &mut Changes) -> Result<(), Error> {
        nodes.iter().for_each(|&node| self.nodes.set_failed(node, false));
        self.reservation = None;
        Ok(())
    }

    fn advance(&mut self, now: f64) -> Result<(), Error> {
        self.now = now;
        Ok(())
    }

    fn unheld_and_room(&self, rack: RackId) -> (u32, u32) {
        (self.nodes.unheld[rack.0 as usize], self.nodes.room[rack.0 as usize])
    }
}
