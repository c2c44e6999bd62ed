//! What a call decided. Actions hold masks and ids; names are looked up only when read.

use smallvec::SmallVec;

use crate::bits::{self, Mask};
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
        nodes: Mask,
        taken: bool,
    },
    One(Transfer),
}

#[derive(Clone, Debug)]
pub struct Action {
    pub kind: ActionKind,
    pub cause: Cause,
    pub job: Name,
    /// Bit `i` is GPU `i`. Zero for a job of whole nodes.
    pub old_gpus: u16,
    pub new_gpus: u16,
    /// The job's place in the job table, during the call that made the action.
    pub(crate) slot: u32,
    pub(crate) changes: SmallVec<[Change; 1]>,
}

impl Action {
    pub fn new(
        kind: ActionKind,
        cause: Cause,
        job: Name,
        transfers: impl IntoIterator<Item = Transfer>,
    ) -> Self {
        let changes = transfers.into_iter().map(Change::One).collect();
        Self { kind, cause, job, old_gpus: 0, new_gpus: 0, slot: 0, changes }
    }

    pub fn transfers(&self) -> impl ExactSizeIterator<Item = Transfer> + '_ {
        let length = |change: &Change| match change {
            Change::Run { nodes, .. } => bits::count(*nodes).into(),
            Change::One(_) => 1,
        };
        let left = self.changes.iter().map(length).sum();
        Transfers { changes: &self.changes, done: 0, rest: 0, left }
    }
}

impl PartialEq for Action {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.cause, &self.job, self.old_gpus, self.new_gpus)
            == (other.kind, other.cause, &other.job, other.old_gpus, other.new_gpus)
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

    #[inline]
    fn next(&mut self) -> Option<Transfer> {
        let transfer = match *self.changes.first()? {
            Change::One(transfer) => transfer,
            Change::Run { rank, first, nodes, taken } => {
                if self.rest == 0 {
                    (self.done, self.rest) = (0, nodes);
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
    pub fn new(actions: Vec<Action>, refusal: Option<Refusal>) -> Self {
        Self { actions: actions.into(), refusal: refusal.map(Box::new) }
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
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
