//! One call's context: what it has decided, how to take that back, and on what terms it decides.
//!
//! Decisions change holdings through a [`Call`], which journals each change. That is what makes dry
//! runs and all-or-nothing plans cheap, and the journal also tells `claims` what has changed.
//!
//! `explain`, plans and all-or-nothing changes run the real decision and then take it back. While
//! no claim sleeps, starting or stopping one slice and a swap beside an idle spare skip the
//! journal: see `scheduler::short_cuts`.

mod report;

use smallvec::SmallVec;

use crate::action::{Action, Actions};
use crate::fleet::{Fleet, Slice, Slot, Viewer};
use crate::index::View;

/// How to choose between places that are otherwise equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TieBreak {
    SpareBorrowers,
    /// For a call that decides for several protected jobs. Where the borrowers are would otherwise
    /// choose one job's racks, and so decide what is left for the next.
    IgnoreBorrowers,
}

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub view: View,
    pub tie_break: TieBreak,
}

impl Terms {
    /// For a request of the host's, which no reservation binds.
    pub const DIRECT: Self = Self { view: View::Free, tie_break: TieBreak::SpareBorrowers };
}

/// One change of a slice.
#[derive(Clone, Debug)]
pub struct Entry {
    pub slot: Slot,
    pub index: u32,
    /// What was there before.
    pub old: Option<Slice>,
}

pub struct Call<'a> {
    pub fleet: &'a mut Fleet,
    /// Differs from call to call, and is never 0.
    number: u64,
    actions: Actions,
    journal: SmallVec<[Entry; 2]>,
    /// How many of the actions `take_news` has handed over.
    reported: usize,
    tie_break: TieBreak,
    viewer: Option<Viewer>,
    /// Set while room is still to come in this call, for which nobody need be evicted.
    expects_room: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(fleet: &'a mut Fleet, number: u64) -> Self {
        Self {
            fleet,
            number,
            actions: Actions::new(),
            journal: SmallVec::new(),
            reported: 0,
            tie_break: TieBreak::SpareBorrowers,
            viewer: None,
            expects_room: false,
        }
    }

    #[inline]
    pub fn terms(&self) -> Terms {
        let view = if self.viewer.is_some() { View::Unreserved } else { View::Free };
        Terms { view, tie_break: self.tie_break }
    }

    /// The claim being served, if any reservation could bind it.
    pub fn viewer(&self) -> Option<Viewer> {
        self.viewer
    }

    /// Runs `decide` for a job's claim, which may take only the room that reservations leave it.
    #[inline]
    pub fn for_claim<T>(
        &mut self,
        slot: Slot,
        viewer: impl Into<Option<Viewer>>,
        tie_break: TieBreak,
        decide: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = (self.viewer, self.tie_break);
        self.viewer =
            viewer.into().filter(|viewer| self.fleet.holds().has_any(viewer.turn.borrows()));
        self.tie_break = tie_break;
        let outcome = self.seen_by(slot, decide);
        if self.viewer.is_some() {
            self.fleet.conceal();
        }
        (self.viewer, self.tie_break) = before;
        outcome
    }

    /// Runs `decide` on the fleet without the nodes that a job avoids, or with `None` on all of it.
    #[inline(always)]
    pub fn seen_by<T>(
        &mut self,
        slot: impl Into<Option<Slot>>,
        decide: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = self.fleet.look_as(slot.into());
        let outcome = decide(self);
        self.fleet.look_as(before);
        outcome
    }

    /// Runs `decide` with the nodes open that await maintenance from `floor` on, if there is one.
    pub fn seen_wider<T>(&mut self, floor: Option<f64>, decide: impl FnOnce(&mut Self) -> T) -> T {
        if floor.is_none() {
            return decide(self);
        }
        self.fleet.look_wider(floor);
        let outcome = decide(self);
        self.fleet.look_wider(None);
        outcome
    }

    #[inline]
    pub fn may_preempt(&self) -> bool {
        self.fleet.policy().preempt && !self.expects_room
    }

    /// Runs `decide` with no preemption, since more room is about to be freed.
    pub fn before_more_room(&mut self, decide: impl FnOnce(&mut Self)) {
        self.expects_room = true;
        decide(self);
        self.expects_room = false;
    }

    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    #[inline]
    pub fn into_actions(self) -> Actions {
        self.actions
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// The changes since the last `forget_journal`. Earlier ones can no longer be taken back.
    #[inline]
    pub fn journal(&self) -> &[Entry] {
        &self.journal
    }

    #[inline]
    pub fn forget_journal(&mut self) {
        self.journal.clear();
    }

    /// Makes room in the journal for so many more changes.
    #[inline]
    pub fn expect_changes(&mut self, count: usize) {
        self.journal.reserve(count);
    }

    /// Hands over each action once, in order.
    #[inline]
    pub fn take_news(&mut self) -> Option<&Action> {
        let action = self.actions.get(self.reported)?;
        self.reported += 1;
        Some(action)
    }

    pub fn put(&mut self, slot: Slot, index: u32, slice: Slice) {
        let old = Some(self.fleet.put(slot, index, slice));
        self.journal.push(Entry { slot, index, old });
    }

    #[inline(always)]
    pub fn push(&mut self, slot: Slot, slice: Slice) {
        let index = self.fleet.record(slot).slices.len() as u32;
        self.fleet.push(slot, slice);
        self.journal.push(Entry { slot, index, old: None });
    }

    /// Takes a job's top slice from it, and returns how many are left.
    #[inline(always)]
    pub fn pop(&mut self, slot: Slot) -> u32 {
        let old = Some(self.fleet.pop(slot));
        let index = self.fleet.record(slot).slices.len() as u32;
        self.journal.push(Entry { slot, index, old });
        index
    }

    /// Runs `change`, and takes back its holdings and actions if it returns `None`.
    pub fn attempt<T>(&mut self, change: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (journal_length, actions_length) = (self.journal.len(), self.actions.len());
        let outcome = change(self);
        if outcome.is_none() {
            for Entry { slot, index, old } in self.journal.drain(journal_length..).rev() {
                let is_there = (index as usize) < self.fleet.record(slot).slices.len();
                match old {
                    Some(slice) if is_there => _ = self.fleet.put(slot, index, slice),
                    Some(slice) => self.fleet.push(slot, slice),
                    None => _ = self.fleet.pop(slot),
                }
            }
            self.actions.truncate(actions_length);
        }
        outcome
    }

    /// Runs `change` for its answer alone.
    pub fn dry_run<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let mut answer = None;
        self.attempt(|call| {
            answer = Some(change(call));
            None::<()>
        });
        answer.expect("the change has run")
    }
}
