//! Changes of holdings together with the actions that report them.

use smallvec::SmallVec;

use super::Call;
use crate::action::{Action, ActionKind, Change, Transfer, Why};
use crate::fleet::{Slice, Slot};

impl Call<'_> {
    /// An action on a job, with no ranks yet.
    #[inline(always)]
    pub fn action(&self, slot: Slot, kind: ActionKind, why: Why) -> Action {
        let job = self.fleet.record(slot).job.name.clone();
        let (cause, by) = (why.cause, why.by.map(|by| Box::new(self.fleet.job(by).name.clone())));
        Action { kind, cause, job, by, old_gpus: 0, new_gpus: 0, slot, changes: SmallVec::new() }
    }

    /// Reports an action of one change.
    #[inline(always)]
    pub fn report(&mut self, slot: Slot, kind: ActionKind, why: Why, change: Change) {
        let changes = SmallVec::from_buf([change]);
        self.actions.push(Action { changes, ..self.action(slot, kind, why) });
    }

    #[inline]
    pub fn add(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// Reports that all of the job's slices are taken, or left.
    #[inline(always)]
    pub fn report_slices(&mut self, slot: Slot, taken: bool, kind: ActionKind, why: Why) {
        if let [Slice::Packed { rack, nodes }] = self.fleet.record(slot).slices[..] {
            let (first, nodes) = (self.fleet.rack(rack).first, nodes);
            return self.report(slot, kind, why, Change::Run { rank: 0, first, nodes, taken });
        }
        if let [Slice::Gpus { seat, gpus }] = self.fleet.record(slot).slices[..] {
            let (old, new) = if taken { (None, seat.shown()) } else { (seat.shown(), None) };
            let (old_gpus, new_gpus) = if taken { (0, gpus) } else { (gpus, 0) };
            let changes = SmallVec::from_buf([Change::One(Transfer { rank: 0, old, new })]);
            return self.actions.push(Action {
                changes,
                old_gpus,
                new_gpus,
                ..self.action(slot, kind, why)
            });
        }
        self.report_each_slice(slot, taken, kind, why);
    }

    fn report_each_slice(&mut self, slot: Slot, taken: bool, kind: ActionKind, why: Why) {
        let mut action = self.action(slot, kind, why);
        let record = self.fleet.record(slot);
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
            let (first, nodes) = (self.fleet.rack(rack).first, nodes);
            action.changes.push(Change::Run { rank, first, nodes, taken });
            return;
        }
        for (rank, seat) in (rank..).zip(slice.seats(self.fleet.topology())) {
            let (old, new) = if taken { (None, seat.shown()) } else { (seat.shown(), None) };
            action.changes.push(Change::One(Transfer { rank, old, new }));
        }
    }

    /// Adds to an action how a slice's ranks go from `old` to `new`, which may differ in length.
    /// Ranks that keep their node are left out, except in a move.
    pub fn describe_change(&self, action: &mut Action, rank: u32, old: &Slice, new: &Slice) {
        let (before, after) = (old.seats(self.fleet.topology()), new.seats(self.fleet.topology()));
        for offset in 0..before.len().max(after.len()) {
            let [old, new] =
                [&before, &after].map(|seats| seats.get(offset).map(|seat| seat.shown()));
            // Two ranks with no node may still wait in different racks.
            let is_handed_over =
                action.kind == ActionKind::Shrink && before.get(offset) != after.get(offset);
            if old != new || is_handed_over || action.kind == ActionKind::Move {
                let (old, new) = (old.flatten(), new.flatten());
                action.changes.push(Change::One(Transfer { rank: rank + offset as u32, old, new }));
            }
        }
        (action.old_gpus, action.new_gpus) = (old.gpus(), new.gpus());
    }

    /// Replaces one slice, and reports the ranks that change.
    pub fn replace(&mut self, slot: Slot, index: u32, slice: Slice, kind: ActionKind, why: Why) {
        let mut action = self.action(slot, kind, why);
        let record = self.fleet.record(slot);
        let rank = index * record.job.slice_size;
        self.describe_change(&mut action, rank, &record.slices[index as usize], &slice);
        self.put(slot, index, slice);
        if !action.changes.is_empty() {
            self.actions.push(action);
        }
    }

    /// Takes all of a running job's nodes. Its record stays, for the scheduler to requeue or forget.
    /// The eviction of a group's protected member takes the other members too.
    #[inline(always)]
    pub fn vacate(&mut self, slot: Slot, kind: ActionKind, why: Why) {
        self.vacate_alone(slot, kind, why);
        if kind == ActionKind::Evict && self.fleet.record(slot).group.is_some() {
            crate::error::rarely(|| {
                for other in Vec::from_iter(self.fleet.evicted_with(slot)) {
                    self.vacate_alone(other, kind, why);
                }
            });
        }
    }

    #[inline(always)]
    fn vacate_alone(&mut self, slot: Slot, kind: ActionKind, why: Why) {
        self.report_slices(slot, false, kind, why);
        self.expect_changes(self.fleet.record(slot).slices.len());
        while self.pop(slot) > 0 {}
    }
}
