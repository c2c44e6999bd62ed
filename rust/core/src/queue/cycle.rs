//! One pass over all that is due: time-outs, drains, admissions and regrowth.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Agenda;
use super::deadlines::{damper_s, regrows_at};
use super::reservation::Waiter;
use super::withholding::Withholding;
use crate::action::Cause;
use crate::clearing::Means;
use crate::fleet::{Fleet, NEVER, Slot, Turn};

/// How many queued jobs may have racks kept for them at once.
const MAX_WAITERS: usize = 3;
/// A long queue's records are not in the cache, so a run of admissions reads this many at once.
const READ_AHEAD: usize = 32;

pub struct Cycle<'a> {
    fleet: &'a mut Fleet,
    agenda: &'a mut Agenda,
    kept: Withholding,
    /// When a job in the kept racks will have outrun its duration, if it is still there.
    review_at: f64,
    admitted: usize,
}

enum Outcome {
    Started,
    /// It started by disturbing others, so what did not fit before it may now.
    Cleared,
    Blocked,
}

impl<'a> Cycle<'a> {
    pub fn new(fleet: &'a mut Fleet, agenda: &'a mut Agenda) -> Self {
        Self { fleet, agenda, kept: Withholding::default(), review_at: f64::INFINITY, admitted: 0 }
    }

    pub fn run(mut self) {
        self.fleet.is_blind = self.has_rivals();
        self.agenda.has_shifted = false;
        self.agenda.leave_overdue_drains(self.fleet);
        loop {
            self.agenda.help_stalled(self.fleet);
            while !self.serve_protected() {
                self.agenda.settle(self.fleet);
            }
            // An eviction or a move may have given a rank that could not leave somewhere to go.
            if self.fleet.actions.is_empty() || !self.agenda.leave_overdue_drains(self.fleet) {
                break;
            }
        }
        self.fleet.is_blind = false;
        self.serve_borrowers();
        self.agenda.settle(self.fleet);
        self.agenda.forget_retries(self.fleet);
        // The best racks to keep depend on those kept before and on what has started, so look once more.
        let is_unsettled = self.agenda.has_shifted
            || !self.fleet.actions.is_empty() && !self.agenda.reservations.is_empty();
        let due = self.agenda.next_due(self.fleet).min(self.review_at);
        self.agenda.due = if is_unsettled { NEVER } else { due };
    }

    /// Whether where one protected job goes in this cycle could decide whether another starts.
    fn has_rivals(&self) -> bool {
        let growing =
            self.agenda.shrunk.iter().filter(|turn| !self.fleet.jobs[turn.slot].job.borrows());
        self.agenda.lines.protected_count() + growing.take(2).count() > 1
    }

    /// The first job of each line, and the jobs that may regrow now.
    fn candidates(&self, borrows: bool) -> BinaryHeap<Reverse<Turn>> {
        let may_grow = |turn: &&Turn| {
            self.fleet.jobs[turn.slot].job.borrows() == borrows
                && regrows_at(self.fleet, turn.slot) <= self.fleet.now
        };
        let growing = self.agenda.shrunk.iter().filter(may_grow).copied();
        self.agenda.lines.firsts(borrows).chain(growing).map(Reverse).collect()
    }

    /// Returns false if it must be run again.
    fn serve_protected(&mut self) -> bool {
        let mut turns = self.candidates(false);
        self.kept.wait_for_stalled(self.fleet);
        let mut waiting = self.kept.waiters.clone();
        let most_waiting = waiting.len() + MAX_WAITERS;
        let (mut has_head, mut next) = (false, None);
        while let Some(turn) = earliest(&mut turns, next.take()) {
            let slot = turn.slot;
            if self.fleet.jobs[slot].is_running() {
                self.kept.ahead_of(turn, self.fleet, self.agenda);
                self.regrow(slot);
                continue;
            }
            let mut lacks_room = false;
            if self.kept.waiters.iter().any(|waiter| *waiter < turn) {
                let may_clear = self.fleet.policy.preempt && self.fleet.has_lower_priority(slot);
                lacks_room = has_head && !may_clear && !self.fleet.could_start(slot);
                if !lacks_room {
                    self.kept.ahead_of(turn, self.fleet, self.agenda);
                }
            }
            match if lacks_room { Outcome::Blocked } else { self.admit(slot, !has_head) } {
                Outcome::Started => next = self.dequeue(turn),
                Outcome::Cleared => {
                    self.dequeue(turn);
                    self.kept.reopen(self.fleet);
                    return false;
                }
                Outcome::Blocked if !self.fleet.policy.backfill => break,
                Outcome::Blocked
                    if waiting.len() < most_waiting
                        && (has_head || Waiter::new(self.fleet, turn).is_some()) =>
                {
                    has_head = true;
                    waiting.push(turn);
                    self.kept.waiters.push(turn);
                }
                Outcome::Blocked => {}
            }
        }
        let until = self.kept.until();
        self.review_at = self.kept.first_end().next_up();
        self.kept.reopen(self.fleet);
        self.agenda
            .reservations
            .retain(|kept| waiting.iter().any(|turn| turn.arrival == kept.arrival));
        if self.fleet.policy.backfill && until.is_finite() {
            self.backfill(until);
        }
        true
    }

    #[inline]
    fn admit(&mut self, slot: Slot, is_head: bool) -> Outcome {
        let fleet = &mut *self.fleet;
        if fleet.start(slot, Cause::Admission) {
            return Outcome::Started;
        }
        let turn = fleet.jobs.turn(slot);
        let search =
            |fleet: &mut Fleet| fleet.start_by(slot, fleet.moves_for(slot, None), Cause::Admission);
        let defragments = fleet.policy.defrag && is_head;
        let cleared = defragments && self.agenda.try_defrag(fleet, turn, search)
            || fleet.policy.preempt && fleet.start_by(slot, Means::Evict, Cause::Admission);
        if cleared { Outcome::Cleared } else { Outcome::Blocked }
    }

    /// Takes a job that has just started out of its line, and returns the next there.
    #[inline]
    fn dequeue(&mut self, turn: Turn) -> Option<Turn> {
        let next = self.agenda.lines.remove(&self.fleet.jobs[turn.slot].job, turn);
        self.agenda.book(self.fleet);
        self.admitted += 1;
        if self.admitted.is_multiple_of(READ_AHEAD) {
            let job = &self.fleet.jobs[turn.slot].job;
            self.fleet
                .warm_jobs(self.agenda.lines.like(job).take(READ_AHEAD).map(|turn| turn.slot));
            self.fleet.warm_nodes(job, READ_AHEAD);
        }
        next
    }

    fn regrow(&mut self, slot: Slot) {
        if !self.fleet.is_stalled(slot) {
            self.fleet.grow(slot, self.fleet.jobs[slot].job.ranks(), true, Cause::Regrowth);
            self.agenda.book(self.fleet);
        }
    }

    /// Admits, on any rack, the jobs that will be gone before a waiting job could start.
    fn backfill(&mut self, until: f64) {
        let short_like = |cycle: &Self, slot: Slot| {
            let is_short = |turn: Turn| ends_by(cycle.fleet, turn.slot, until);
            cycle.agenda.lines.short_like(&cycle.fleet.jobs[slot].job, is_short).map(Reverse)
        };
        let firsts = self.agenda.lines.firsts(false);
        let mut turns: BinaryHeap<_> =
            firsts.filter_map(|turn| short_like(self, turn.slot)).collect();
        while let Some(Reverse(turn)) = turns.pop() {
            if self.fleet.start(turn.slot, Cause::Admission) {
                self.dequeue(turn);
                turns.extend(short_like(self, turn.slot));
            }
        }
    }

    /// Borrowers take what is left. They hold nothing back for one another.
    fn serve_borrowers(&mut self) {
        let (mut turns, mut next) = (self.candidates(true), None);
        while let Some(turn) = earliest(&mut turns, next.take()) {
            if self.fleet.jobs[turn.slot].is_running() {
                self.regrow(turn.slot);
            } else if self.fleet.start(turn.slot, Cause::Admission) {
                next = self.dequeue(turn);
            } else if !self.fleet.policy.backfill {
                break;
            }
        }
    }

    /// Runs `act` with the racks withheld that a cycle would keep from a job of this turn.
    pub fn in_turn<T>(mut self, turn: Turn, act: impl FnOnce(&mut Fleet) -> T) -> T {
        if !self.fleet.jobs[turn.slot].job.borrows() {
            let reservations = self.agenda.reservations.clone();
            self.kept.wait_for_stalled(self.fleet);
            let mut ahead: Vec<_> =
                self.agenda.lines.firsts(false).filter(|other| *other < turn).collect();
            ahead.sort_unstable();
            let has_hope = |other: &Turn| Waiter::new(self.fleet, *other).is_some();
            self.kept
                .waiters
                .extend(ahead.into_iter().skip_while(|other| !has_hope(other)).take(MAX_WAITERS));
            self.kept.ahead_of(turn, self.fleet, self.agenda);
            self.agenda.reservations = reservations;
            let (record, until) = (&self.fleet.jobs[turn.slot], self.kept.until());
            if !record.is_running() && until.is_finite() && ends_by(self.fleet, turn.slot, until) {
                self.kept.reopen(self.fleet);
            }
        }
        self.fleet.is_blind = !self.fleet.jobs[turn.slot].is_running() && self.has_rivals();
        let outcome = act(self.fleet);
        self.fleet.is_blind = false;
        self.kept.reopen(self.fleet);
        outcome
    }

    /// Regrows a job that has just saved its state, if its damper allows.
    pub fn regrow_at_checkpoint(self, slot: Slot) {
        let (fleet, turn) = (&*self.fleet, self.fleet.jobs.turn(slot));
        if self.agenda.shrunk.contains(&turn)
            && fleet.jobs[slot].life.resized_at + damper_s(fleet, slot) <= fleet.now
            && !fleet.is_stalled(slot)
        {
            self.in_turn(turn, |fleet| {
                fleet.grow(slot, fleet.jobs[slot].job.ranks(), true, Cause::Regrowth)
            });
        }
    }
}

/// Whether a job that started now would have ended by then.
fn ends_by(fleet: &Fleet, slot: Slot, time: f64) -> bool {
    fleet.jobs[slot].job.duration_s.is_some_and(|duration_s| fleet.now + duration_s <= time)
}

/// Takes the earliest of the heap and `next`. A line that stays ahead never touches the heap.
#[inline]
fn earliest(turns: &mut BinaryHeap<Reverse<Turn>>, next: Option<Turn>) -> Option<Turn> {
    let Some(next) = next else { return turns.pop().map(|Reverse(turn)| turn) };
    match turns.peek_mut() {
        Some(mut first) if first.0 < next => Some(std::mem::replace(&mut first.0, next)),
        _ => Some(next),
    }
}
