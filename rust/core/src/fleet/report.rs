//! Changes of holdings together with the actions that report them.

use smallvec::SmallVec;

use super::{Fleet, Slice, Slot};
use crate::action::{Action, ActionKind, Cause, Change, Transfer};
use crate::bits::Mask;
use crate::topology::{NodeId, RackId};

impl Fleet {
    /// An action on a job, with no ranks yet.
    #[inline]
    pub fn action(&self, slot: Slot, kind: ActionKind, cause: Cause) -> Action {
        let job = self.jobs[slot].job.name.clone();
        Action { kind, cause, job, old_gpus: 0, new_gpus: 0, slot, changes: SmallVec::new() }
    }

    /// Reports an action of one change.
    #[inline(always)]
    pub fn report(&mut self, slot: Slot, kind: ActionKind, cause: Cause, change: Change) {
        let changes = SmallVec::from_buf([change]);
        self.actions.push(Action { changes, ..self.action(slot, kind, cause) });
    }

    /// Reports that a job's only slice, on these nodes of a rack, is taken or left.
    #[inline(always)]
    pub fn report_run(
        &mut self,
        slot: Slot,
        rack: RackId,
        nodes: Mask,
        taken: bool,
        kind: ActionKind,
        cause: Cause,
    ) {
        let change = Change::Run { rank: 0, first: self.rack(rack).first, nodes, taken };
        self.report(slot, kind, cause, change);
    }

    /// Reports that all of the job's slices are taken, or left.
    #[inline(always)]
    pub fn report_slices(&mut self, slot: Slot, taken: bool, kind: ActionKind, cause: Cause) {
        if let [Slice::Packed { rack, nodes }] = self.jobs[slot].slices[..] {
            return self.report_run(slot, rack, nodes.mask(), taken, kind, cause);
        }
        if let [Slice::Gpus { seat, gpus }] = self.jobs[slot].slices[..] {
            let (old, new) = if taken { (None, seat.shown()) } else { (seat.shown(), None) };
            let (old_gpus, new_gpus) = if taken { (0, gpus) } else { (gpus, 0) };
            let changes = SmallVec::from_buf([Change::One(Transfer { rank: 0, old, new })]);
            return self.actions.push(Action {
                changes,
                old_gpus,
                new_gpus,
                ..self.action(slot, kind, cause)
            });
        }
        self.report_each_slice(slot, taken, kind, cause);
    }

    fn report_each_slice(&mut self, slot: Slot, taken: bool, kind: ActionKind, cause: Cause) {
        let mut action = self.action(slot, kind, cause);
        let record = &self.jobs[slot];
        action.changes.reserve_exact(record.slices.len());
        for (index, slice) in (0..).zip(&record.slices) {
            self.describe(&mut action, index * record.job.slice_size, slice, taken);
        }
        self.actions.push(action);
    }

    /// Adds to an action that a slice of whole nodes, whose first rank is `rank`, is taken or left.
    #[inline]
    pub fn describe(&self, action: &mut Action, rank: u32, slice: &Slice, taken: bool) {
        if let Slice::Packed { rack, nodes } = *slice {
            let (first, nodes) = (self.rack(rack).first, nodes.mask());
            action.changes.push(Change::Run { rank, first, nodes, taken });
            return;
        }
        for (rank, seat) in (rank..).zip(slice.listed()) {
            let (old, new) = if taken { (None, seat.shown()) } else { (seat.shown(), None) };
            action.changes.push(Change::One(Transfer { rank, old, new }));
        }
    }

    /// Adds to an action how a slice's ranks go from `old` to `new`, which may differ in length.
    /// Ranks that keep their node are left out, except in a move.
    pub fn describe_change(&self, action: &mut Action, rank: u32, old: &Slice, new: &Slice) {
        let (before, after) = (old.seats(&self.topology), new.seats(&self.topology));
        for offset in 0..before.len().max(after.len()) {
            let [old, new] =
                [&before, &after].map(|seats| seats.get(offset).map(|seat| seat.shown()));
            if old != new || action.kind == ActionKind::Move {
                let (old, new) = (old.flatten(), new.flatten());
                action.changes.push(Change::One(Transfer { rank: rank + offset as u32, old, new }));
            }
        }
        (action.old_gpus, action.new_gpus) = (old.gpus(), new.gpus());
    }

    /// Replaces one slice, and reports the ranks that change.
    pub fn replace(
        &mut self,
        slot: Slot,
        index: u32,
        slice: Slice,
        kind: ActionKind,
        cause: Cause,
    ) {
        let mut action = self.action(slot, kind, cause);
        let record = &self.jobs[slot];
        let rank = index * record.job.slice_size;
        self.describe_change(&mut action, rank, &record.slices[index as usize], &slice);
        self.put(slot, index, slice);
        if !action.changes.is_empty() {
            self.actions.push(action);
        }
    }

    /// Takes all of a running job's nodes. Its record stays, for the scheduler to requeue or forget.
    #[inline(always)]
    pub fn vacate(&mut self, slot: Slot, kind: ActionKind, cause: Cause) {
        self.report_slices(slot, false, kind, cause);
        while self.pop(slot) > 0 {}
    }

    /// The node that the host's mirror has for each rank.
    pub fn nodes_of(&self, slot: Slot) -> Vec<Option<NodeId>> {
        let mut nodes = Vec::with_capacity(self.jobs[slot].ranks() as usize);
        for slice in &self.jobs[slot].slices {
            nodes.extend(slice.seats(&self.topology).iter().map(|seat| seat.shown()));
        }
        nodes
    }
}
