//! A rack's **askers**: the jobs in it that do not leave its terms to the policy. They have their
//! own reserve, want the rack to themselves, or are unmanaged and so ask for no reserve.

use super::{Fleet, Record};
use crate::bits::{self, Mask};
use crate::load::{Asks, Lane, Work};
use crate::topology::{NodeId, RackId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Askers {
    /// The nodes, sorted by what is asked on them. A node that tasks share may be listed once for
    /// its borrowers and once for its other tasks, each time with the most that any of them asks.
    nodes: Vec<(Lane, Mask)>,
    /// The sum for all but the borrowers, with the ranks that wait for a node.
    pub protected: Asks,
}

impl Askers {
    /// What is asked on these nodes. On one that is `protected`, a borrower does not count.
    #[inline(never)]
    pub fn on(&self, nodes: Mask, protected: Mask) -> Asks {
        self.sum(|lane| if lane.borrows() { nodes & !protected } else { nodes })
    }

    #[inline(never)]
    pub fn of_borrowers(&self) -> Asks {
        self.sum(|lane| if lane.borrows() { Mask::MAX } else { 0 })
    }

    /// The nodes of exclusive borrowers.
    pub fn borrowed(&self) -> Mask {
        self.nodes.iter().filter(|(lane, _)| lane.borrows()).fold(0, |all, (_, nodes)| all | nodes)
    }

    fn sum(&self, among: impl Fn(Lane) -> Mask) -> Asks {
        let asks =
            |&(lane, nodes): &(Lane, Mask)| Asks::of(bits::count(nodes & among(lane)).into(), lane);
        self.nodes.iter().map(asks).fold(Asks::default(), |sum, asks| sum + asks)
    }

    /// Lists these nodes, or no longer lists them.
    fn flip(&mut self, lane: Lane, nodes: Mask) {
        let at = self.nodes.binary_search_by_key(&lane, |(lane, _)| *lane).unwrap_or_else(|at| {
            self.nodes.insert(at, (lane, 0));
            at
        });
        let before = i32::from(bits::count(self.nodes[at].1));
        self.nodes[at].1 ^= nodes;
        if !lane.borrows() {
            let change = i32::from(bits::count(self.nodes[at].1)) - before;
            self.protected = self.protected + Asks::of(change, lane);
        }
        self.nodes.retain(|(_, nodes)| *nodes != 0);
    }
}

impl Record {
    /// What it asks of a rack in which it runs. Like `Lane::BARE`, the result has no index.
    pub(super) fn lane_as_resident(&self) -> Lane {
        let spares = if self.job.managed { self.lane.spares } else { Some(Lane::UNMANAGED) };
        let work = if self.lane.borrows() { Work::Borrow } else { Work::Single };
        Lane { work, spares, owner: self.lane.owner, ..Lane::BARE }
    }
}

impl Fleet {
    /// The caller must `reindex` the rack.
    fn change_askers(&mut self, id: RackId, change: impl FnOnce(&mut Askers)) {
        let slot = &mut self.racks[id.0 as usize].askers;
        let askers = slot.get_or_insert_default();
        let was_exclusive = askers.protected.exclusive > 0;
        change(askers);
        let total = &mut self.totals.exclusive;
        *total = *total + u32::from(askers.protected.exclusive > 0) - u32::from(was_exclusive);
        if **askers == Askers::default() {
            *slot = None;
        }
    }

    /// Enters nodes that a job holds whole, or takes them out.
    #[cold]
    pub(super) fn flip_asker(&mut self, slot: super::Slot, id: RackId, nodes: Mask) {
        let lane = self.jobs[slot].lane_as_resident();
        self.change_askers(id, |askers| askers.flip(lane, nodes));
    }

    /// Adds what is asked for work that holds no nodes.
    #[cold]
    pub(super) fn add_asks(&mut self, id: RackId, asks: Asks) {
        self.change_askers(id, |askers| askers.protected = askers.protected + asks);
    }

    /// Works out again what the tasks of a node ask for.
    #[cold]
    pub(super) fn review_askers(&mut self, id: RackId, node: NodeId) {
        let (bit, gpus) = (self.rack(id).bit(node), self.gpus_of(node));
        let strictness = |lane: &Lane| match lane.spares {
            Some(Lane::UNMANAGED) => (-1, false),
            spares => (self.rules.spares_for(*lane), spares.is_none()),
        };
        let sides = [gpus.protected, gpus.borrowed].map(|gpus| {
            let tasks = self.tasks_on(node, gpus);
            let lanes = || tasks.iter().map(|task| self.jobs[*task].lane_as_resident());
            let lane = Lane {
                owner: lanes().map(|it| it.owner).max()?,
                ..lanes().max_by_key(strictness)?
            };
            (lane.spares.is_some() || lane.is_exclusive()).then_some(lane)
        });
        self.change_askers(id, |askers| {
            while let Some(&(lane, _)) = askers.nodes.iter().find(|(_, nodes)| nodes & bit != 0) {
                askers.flip(lane, bit);
            }
            sides.into_iter().flatten().for_each(|lane| askers.flip(lane, bit));
        });
        self.reindex(id);
    }
}
