//! What a call decided. Actions hold masks and ids; names are looked up only when read.

use std::ops::Range;

use smallvec::SmallVec;

use crate::bits::{self, Mask, Words};
use crate::names::Name;
use crate::refusal::Refusal;
use crate::topology::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ActionKind {
    Start,
    Grow,
    Adopt,
    Swap,
    Move,
    Shrink,
    Stall,
    Stop,
    Evict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Request,
    Admission,
    Failure,
    Drain,
    Reclaim,
    Preemption,
    Defrag,
    Regrowth,
    Timeout,
    Rejection,
}

/// Why an action is taken, and for which other job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Why {
    pub cause: Cause,
    /// That job's slot.
    pub by: Option<u32>,
}

impl Cause {
    pub(crate) fn by(self, slot: u32) -> Why {
        Why { cause: self, by: Some(slot) }
    }
}

impl From<Cause> for Why {
    #[inline]
    fn from(cause: Cause) -> Self {
        Self { cause, by: None }
    }
}

/// One rank's change of node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub rank: u32,
    pub old: Option<NodeId>,
    pub new: Option<NodeId>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// Ranks from `rank` on take, or leave, the nodes of the mask in order; bit 0 is node `first`.
    Run {
        rank: u32,
        first: u32,
        nodes: Words,
        taken: bool,
    },
    One(Transfer),
}

#[derive(Clone, Debug)]
pub struct Action {
    pub kind: ActionKind,
    pub cause: Cause,
    pub job: Name,
    /// The job for which this one was evicted, moved or shrunk. Boxed, since most have none.
    pub by: Option<Box<Name>>,
    /// Bit `i` is GPU `i`. Zero for a job of whole nodes.
    pub old_gpus: u16,
    pub new_gpus: u16,
    /// The job's place in the job table, during the call that made the action.
    pub(crate) slot: u32,
    pub(crate) changes: SmallVec<[Change; 1]>,
}

impl Action {
    #[inline]
    pub fn transfers(&self) -> impl ExactSizeIterator<Item = Transfer> + '_ {
        let left = self.changes.iter().map(|change| change.ranks().len()).sum();
        Transfers { changes: &self.changes, done: 0, rest: 0, left }
    }

    /// Each rank's new node, or its old one. Quicker than `transfers`, for a large job.
    pub fn nodes(&self, is_new: bool) -> Vec<Option<NodeId>> {
        let mut all = Vec::with_capacity(self.transfers().len());
        for change in &self.changes {
            match *change {
                Change::One(transfer) => all.push(transfer.side(is_new)),
                Change::Run { first, nodes, taken, .. } => {
                    let ids = |run: Range<u32>| {
                        run.map(|bit| (taken == is_new).then_some(NodeId(first + bit)))
                    };
                    bits::runs(nodes.mask()).for_each(|run| all.extend(ids(run)));
                }
            }
        }
        all
    }

    /// Its transfer, if it is stored as one.
    #[inline]
    pub fn lone_transfer(&self) -> Option<Transfer> {
        match self.changes[..] {
            [Change::One(transfer)] => Some(transfer),
            _ => None,
        }
    }

    /// Its ranks, if they are consecutive. This and the next two let a reader skip `transfers`.
    #[inline]
    pub fn rank_range(&self) -> Option<Range<u32>> {
        let mut ranges = self.changes.iter().map(Change::ranks);
        let first = ranges.next()?;
        ranges.try_fold(first, |all, next| (all.end == next.start).then_some(all.start..next.end))
    }

    /// Whether no rank has a new node, or with `is_new` false an old one.
    #[inline]
    pub fn has_no_nodes(&self, is_new: bool) -> bool {
        self.changes.iter().all(|change| match change {
            Change::Run { taken, .. } => *taken != is_new,
            Change::One(transfer) => transfer.side(is_new).is_none(),
        })
    }

    /// The ids of the new nodes, or of the old, if they are consecutive and of one slice.
    #[inline]
    pub fn node_range(&self, is_new: bool) -> Option<Range<u32>> {
        match self.changes[..] {
            [Change::One(transfer)] => transfer.side(is_new).map(|node| node.0..node.0 + 1),
            [Change::Run { first, nodes, taken, .. }] if taken == is_new => {
                let nodes = nodes.mask();
                let (start, end) = (nodes.trailing_zeros(), nodes.ilog2() + 1);
                (end - start == nodes.count_ones()).then_some(first + start..first + end)
            }
            _ => None,
        }
    }
}

impl Transfer {
    /// The new node, or the old.
    #[inline]
    pub fn side(self, is_new: bool) -> Option<NodeId> {
        if is_new { self.new } else { self.old }
    }
}

impl Change {
    #[inline]
    fn ranks(&self) -> Range<u32> {
        match *self {
            Self::Run { rank, nodes, .. } => rank..rank + nodes.mask().count_ones(),
            Self::One(Transfer { rank, .. }) => rank..rank + 1,
        }
    }
}

impl PartialEq for Action {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.cause, &self.job, self.old_gpus, self.new_gpus)
            == (other.kind, other.cause, &other.job, other.old_gpus, other.new_gpus)
            && self.by == other.by
            && self.transfers().eq(other.transfers())
    }
}

struct Transfers<'a> {
    changes: &'a [Change],
    /// How many ranks of the first change have been given, and which of its nodes are still to come.
    done: u32,
    rest: Mask,
    left: usize,
}

impl Iterator for Transfers<'_> {
    type Item = Transfer;

    #[inline(always)]
    fn next(&mut self) -> Option<Transfer> {
        let transfer = match *self.changes.first()? {
            Change::One(transfer) => transfer,
            Change::Run { rank, first, nodes, taken } => {
                if self.rest == 0 {
                    (self.done, self.rest) = (0, nodes.mask());
                }
                let node = Some(NodeId(first + self.rest.trailing_zeros()));
                let (old, new) = if taken { (None, node) } else { (node, None) };
                self.rest &= self.rest - 1;
                self.done += 1;
                Transfer { rank: rank + self.done - 1, old, new }
            }
        };
        if self.rest == 0 {
            self.changes = &self.changes[1..];
        }
        self.left -= 1;
        Some(transfer)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Transfers<'_> {}

/// Most decisions have one action, which then needs no allocation.
pub(crate) type Actions = SmallVec<[Action; 1]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    pub(crate) actions: Actions,
    pub(crate) refusal: Option<Box<Refusal>>,
}

impl Decision {
    pub fn refused(refusal: Refusal) -> Self {
        Self { actions: Actions::new(), refusal: Some(Box::new(refusal)) }
    }

    /// In the order in which a host must carry them out.
    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        self.refusal.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use crate::{Job, NodeId, Policy, Scheduler, Size, Topology};

    /// The simulation's checks of determinism rest on this.
    #[test]
    fn actions_differ_by_their_job_and_by_their_nodes() {
        let start = |name, failed| {
            let topology = Topology::nvl72(1, 1).unwrap().into();
            let mut scheduler = Scheduler::new(topology, Policy::default()).unwrap();
            scheduler.fail(&[NodeId(failed)]).unwrap();
            scheduler.place(&Job::new(name, Size::Nodes(4))).unwrap()
        };
        assert_eq!(start("a", 0), start("a", 0));
        assert_ne!(start("a", 0), start("b", 0));
        assert_ne!(start("a", 0), start("a", 1));
    }
}
