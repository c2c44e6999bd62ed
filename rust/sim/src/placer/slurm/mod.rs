//! A model of Slurm: its block placement, a priority queue with EASY backfill, a partition of
//! preemptible jobs, and a requeue on failure. It never swaps, moves or resizes running work.

mod demand;
mod entry;
mod nodes;
mod reservation;
mod rule;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use rackslice_core::{
    ActionKind, Cause, Error, NodeId, Policy, RackId, Spares, Topology, Transfer,
};

use self::demand::can_place;
use self::entry::{Entry, Turn};
use self::nodes::Nodes;
use self::reservation::Reservation;
pub use self::rule::{slurm_rule, slurm_spread_rule};
use super::{Changes, Placer};
use crate::jobs::Slot;
use crate::maintenance::Window;
use crate::workload::{Bounds, Request};

/// How many jobs backfill looks at: the default of Slurm's `bf_max_job_test`.
const BACKFILL_DEPTH: usize = 500;

/// The `--time-min` of an endless job that cannot start clear of the maintenance reservations.
const TIME_MIN_S: f64 = 1.0;

pub(super) struct Slurm {
    nodes: Nodes,
    gpus_per_node: u32,
    /// By rack, on an empty and healthy fleet: the room for protected jobs, then for borrowers.
    limits: [Vec<u32>; 2],
    backfill: bool,
    now: f64,
    /// Each stays in use until all its members have finished.
    entries: Vec<Entry>,
    /// By job: its entry.
    entry_of: Vec<usize>,
    vacant: Vec<usize>,
    arrivals: u64,
    /// Protected jobs, then borrowers.
    queues: [BTreeSet<Turn>; 2],
    reservation: Option<Reservation>,
}

impl Slurm {
    pub fn new(topology: &Arc<Topology>, policy: &Policy) -> Result<Self, Error> {
        let Spares::Count(spares) = policy.spares else {
            return Err(Error::Invalid("the Slurm model takes only a count of spares".into()));
        };
        let nodes = Nodes::new(topology, spares.into());
        Ok(Self {
            gpus_per_node: topology.gpus_per_node().into(),
            limits: [nodes.room.clone(), nodes.unheld.clone()],
            nodes,
            backfill: policy.backfill,
            now: 0.0,
            entries: Vec::new(),
            entry_of: Vec::new(),
            vacant: Vec::new(),
            arrivals: 0,
            queues: Default::default(),
            reservation: None,
        })
    }

    fn find(&self, entry: &Entry) -> Option<Vec<NodeId>> {
        let shape = entry.members[0].request.shape;
        let until = |end_s: f64| {
            let shares = shape.whole_nodes(self.gpus_per_node) == 0 && !shape.exclusive;
            match shares.then(|| self.nodes.find_partial(shape.gpus, entry.borrower, end_s)) {
                Some(Some(node)) => Some(vec![node]),
                _ => self.nodes.find_whole(&entry.parts, entry.borrower, end_s),
            }
        };
        match entry.limit_s {
            // Borrowers use nodes until their window, as they do under the other models.
            _ if entry.borrower => until(self.now),
            Some(limit_s) => until(self.now + limit_s),
            None => until(f64::INFINITY).or_else(|| until(self.now + TIME_MIN_S)),
        }
    }

    /// The racks that the entry's exclusive members would have to themselves.
    fn closed_racks(&self, index: usize, chosen: &[NodeId]) -> Vec<RackId> {
        let shares = self.entries[index].deal(chosen, self.gpus_per_node);
        let nodes = shares.filter(|(it, _)| it.request.shape.exclusive).flat_map(|(_, own)| own);
        let mut racks = Vec::from_iter(nodes.map(|&node| self.nodes.topology.rack_of(node)));
        racks.dedup();
        racks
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
            let (index, entry) = (turn.2, &self.entries[turn.2]);
            let end_s = self.now + entry.limit_s.unwrap_or(f64::INFINITY);
            let found = if entry.gpus <= on_offer { self.find(entry) } else { None };
            let is_first = passed == 0 || borrower;
            match found.filter(|chosen| is_first || self.spares_head(index, chosen, end_s)) {
                Some(chosen) => {
                    if passed == 0 && !borrower {
                        self.reservation = None;
                    }
                    self.queues[queue].remove(&turn);
                    self.start(index, &chosen, end_s, changes);
                    on_offer = self.nodes.gpus_on_offer(borrower);
                }
                None => passed += 1,
            }
        }
    }

    /// Can the head of the queue still start on time if a later job takes these nodes?
    fn spares_head(&mut self, index: usize, chosen: &[NodeId], end_s: f64) -> bool {
        let Some(&(_, _, head)) = self.queues[0].first() else { return true };
        self.reservation.take_if(|held| held.head != head || held.start_s < self.now);
        let (entry, closed) = (&self.entries[head], self.closed_racks(index, chosen));
        let limit_s = entry.limit_s.unwrap_or(TIME_MIN_S);
        let reserve = || Reservation::new(&self.nodes, head, &entry.parts, limit_s, self.now);
        self.reservation.get_or_insert_with(reserve).admit(&self.nodes, chosen, &closed, end_s)
    }

    fn start(&mut self, index: usize, chosen: &[NodeId], end_s: f64, changes: &mut Changes) {
        for rack in self.closed_racks(index, chosen) {
            for node in self.nodes.topology.nodes_in(rack) {
                self.evict_from(NodeId(node), Cause::Reclaim, changes);
            }
        }
        for &node in chosen {
            if !self.entries[index].borrower && !self.nodes.all[node.0 as usize].is_protected() {
                self.evict_from(node, Cause::Reclaim, changes);
            }
        }
        let entry = &mut self.entries[index];
        let shares = Vec::from_iter(entry.deal(chosen, self.gpus_per_node).map(|it| it.1.to_vec()));
        for (member, nodes) in entry.members.iter_mut().zip(shares) {
            nodes
                .iter()
                .for_each(|&node| self.nodes.take(node, member.slot, &member.request, end_s));
            let transfers = (0..).zip(&nodes).map(|(rank, &node)| Transfer {
                rank,
                old: None,
                new: Some(node),
            });
            changes.push(member.slot, ActionKind::Start, Cause::Admission, transfers);
            member.nodes = nodes;
        }
        entry.expected_end_s = end_s;
    }

    /// A heterogeneous job is requeued as a whole.
    fn evict_from(&mut self, node: NodeId, cause: Cause, changes: &mut Changes) {
        while let Some(&slot) = self.nodes.all[node.0 as usize].jobs.first() {
            let index = self.entry_of[slot];
            for member in 0..self.entries[index].members.len() {
                self.stop(index, member, ActionKind::Evict, cause, changes);
            }
            let entry = &self.entries[index];
            self.queues[usize::from(entry.borrower)].insert(entry.turn);
        }
    }

    fn stop(
        &mut self,
        index: usize,
        member: usize,
        kind: ActionKind,
        cause: Cause,
        changes: &mut Changes,
    ) {
        let entry = &mut self.entries[index];
        let member = &mut entry.members[member];
        let held = std::mem::take(&mut member.nodes);
        let gpus = member.request.shape.gpus_per_rank(self.gpus_per_node);
        held.iter().for_each(|&node| self.nodes.vacate(node, member.slot, gpus));
        if !entry.borrower && self.now < entry.expected_end_s {
            self.reservation = None;
        }
        let transfers =
            (0..).zip(held).map(|(rank, node)| Transfer { rank, old: Some(node), new: None });
        changes.push(member.slot, kind, cause, transfers);
    }
}

impl Placer for Slurm {
    fn submit(&mut self, jobs: &[(Slot, Request)], group: Option<Bounds>) -> Result<bool, Error> {
        let index = self.vacant.last().copied().unwrap_or(self.entries.len());
        let entry = Entry::new(jobs, group, (self.arrivals, index), self.gpus_per_node);
        let queue = usize::from(entry.borrower);
        if !can_place(&entry.parts, &self.limits[queue], |_| true) {
            return Ok(false);
        }
        self.arrivals += 1;
        for &(slot, _) in jobs {
            self.entry_of.resize(self.entry_of.len().max(slot + 1), 0);
            self.entry_of[slot] = index;
        }
        self.queues[queue].insert(entry.turn);
        match self.vacant.pop() {
            Some(index) => self.entries[index] = entry,
            None => self.entries.push(entry),
        }
        Ok(true)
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
        let index = self.entry_of[slot];
        let member = self.entries[index].members.iter().position(|member| member.slot == slot);
        let member = member.expect("a job is a member of its entry");
        self.stop(index, member, ActionKind::Stop, Cause::Request, changes);
        let entry = &mut self.entries[index];
        entry.members.remove(member);
        if entry.members.is_empty() {
            self.vacant.push(index);
        } else {
            entry.add_up(self.gpus_per_node);
        }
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

    fn announce(
        &mut self,
        nodes: &[NodeId],
        window: Option<Window>,
        _changes: &mut Changes,
    ) -> Result<(), Error> {
        nodes.iter().for_each(|&node| self.nodes.set_window(node, window));
        self.reservation = None;
        Ok(())
    }

    fn shut_down(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error> {
        self.fail(nodes, changes)
    }

    fn advance(&mut self, now: f64) -> Result<(), Error> {
        self.now = now;
        Ok(())
    }

    fn unheld_and_room(&self, rack: RackId) -> (u32, u32) {
        (self.nodes.unheld[rack.0 as usize], self.nodes.room[rack.0 as usize])
    }
}
