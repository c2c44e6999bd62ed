//! One pass over all that is due: time-outs, drains, admissions and regrowth.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use smallvec::SmallVec;

use super::agenda::damper_s;
use super::reservation::Waiter;
use super::{Agenda, Retry};
use crate::action::{ActionKind, Cause};
use crate::clearing::Means;
use crate::fleet::{Fleet, Slot, Turn};
use crate::topology::RackId;

/// How many queued jobs may have racks kept for them at once.
const MAX_WAITERS: usize = 3;

pub struct Cycle<'a> {
    fleet: &'a mut Fleet,
    agenda: &'a mut Agenda,
    /// The waiting jobs whose racks are worked out only when a later job is about to take room.
    waiters: SmallVec<[Turn; 4]>,
    /// Whether the last queued job with racks kept may wait for ever, on an earlier job.
    is_head_stuck: Option<bool>,
    withheld: Vec<RackId>,
    /// A job that ends by this time delays none of them.
    backfill_until: f64,
}

enum Outcome {
    Started,
    /// It started by disturbing others, so what did not fit before it may now.
    Cleared,
    Blocked,
}

impl<'a> Cycle<'a> {
    pub fn new(fleet: &'a mut Fleet, agenda: &'a mut Agenda) -> Self {
        Self {
            fleet,
            agenda,
            waiters: SmallVec::new(),
            is_head_stuck: None,
            withheld: Vec::new(),
            backfill_until: f64::INFINITY,
        }
    }

    pub fn run(mut self) {
        self.fleet.is_blind = self.has_rivals();
        self.leave_overdue_drains();
        loop {
            self.help_stalled();
            while !self.serve_protected() {
                self.agenda.settle(self.fleet);
            }
            // An eviction or a move may have given a rank that could not leave somewhere to go.
            if self.fleet.actions.is_empty() || !self.leave_overdue_drains() {
                break;
            }
        }
        self.fleet.is_blind = false;
        self.serve_borrowers();
        self.agenda.settle(self.fleet);
        self.forget_retries();
        self.agenda.due = self.next_due();
    }

    /// Whether where one protected job goes in this cycle could decide whether another starts.
    fn has_rivals(&self) -> bool {
        let growing =
            self.agenda.shrunk.iter().filter(|turn| !self.fleet.jobs[turn.slot].job.borrows());
        self.agenda.lines.protected_count() + growing.take(2).count() > 1
    }

    /// Returns whether any rank left.
    fn leave_overdue_drains(&mut self) -> bool {
        let fleet = &mut *self.fleet;
        let actions = fleet.actions.len();
        let is_overdue = |(time, _): &&(u64, _)| {
            f64::from_bits(*time) + fleet.policy.drain_deadline_s <= fleet.now
        };
        let mut turns = BTreeSet::new();
        for entry in self.agenda.leaving.iter().take_while(is_overdue).copied().collect::<Vec<_>>()
        {
            if fleet.managed_on(entry.1).next().is_none() {
                self.agenda.leaving.remove(&entry);
            }
            turns.extend(fleet.managed_on(entry.1).map(|slot| fleet.jobs.turn(slot)));
        }
        if !turns.is_empty() {
            turns.into_iter().for_each(|turn| fleet.leave_draining(turn.slot));
            self.agenda.settle(fleet);
        }
        fleet.actions.len() > actions
    }

    fn help_stalled(&mut self) {
        while self.fleet.policy.defrag
            && let Some((turn, _)) = self.fleet.damaged.first().copied()
            && self
                .agenda
                .try_defrag(self.fleet, turn, |fleet| fleet.defragment_for_stalled(turn.slot))
        {
            self.agenda.settle(self.fleet);
        }
        // One at a time and the last in line first, since what it frees may save the others.
        while let Some(timeout_s) = self.fleet.policy.stall_timeout_s
            && let Some((turn, _)) = self
                .agenda
                .stalled_at
                .iter()
                .rfind(|(_, time)| **time + timeout_s <= self.fleet.now)
        {
            self.fleet.vacate(turn.slot, ActionKind::Evict, Cause::Timeout);
            self.agenda.settle(self.fleet);
        }
    }

    /// The first job of each line, and the jobs that may regrow now.
    fn candidates(&self, borrows: bool) -> BinaryHeap<Reverse<Turn>> {
        let may_grow = |turn: &&Turn| {
            self.fleet.jobs[turn.slot].job.borrows() == borrows
                && self.regrows_at(turn.slot) <= self.fleet.now
        };
        let growing = self.agenda.shrunk.iter().filter(may_grow).copied();
        self.agenda.lines.firsts(borrows).chain(growing).map(Reverse).collect()
    }

    /// A job that reports its checkpoints regrows at one of them, unless the reports stop.
    fn regrows_at(&self, slot: Slot) -> f64 {
        let life = &self.fleet.jobs[slot].life;
        (life.resized_at + damper_s(self.fleet, slot))
            .max(life.saved_at + self.fleet.policy.checkpoint_wait_s)
    }

    /// Returns false if it must be run again.
    fn serve_protected(&mut self) -> bool {
        let mut turns = self.candidates(false);
        self.wait_for_stalled();
        let mut waiting = self.waiters.clone();
        let most_waiting = waiting.len() + MAX_WAITERS;
        let (mut has_head, mut next) = (false, None);
        while let Some(turn) = earliest(&mut turns, next.take()) {
            let slot = turn.slot;
            if self.fleet.jobs[slot].is_running() {
                self.withhold_ahead_of(turn);
                self.regrow(slot);
                continue;
            }
            let mut lacks_room = false;
            if self.waiters.iter().any(|waiter| *waiter < turn) {
                let may_clear = self.fleet.policy.preempt && self.fleet.has_lower_priority(slot);
                lacks_room = has_head && !may_clear && !self.fleet.could_start(slot);
                if !lacks_room {
                    self.withhold_ahead_of(turn);
                }
            }
            match if lacks_room { Outcome::Blocked } else { self.admit(slot, !has_head) } {
                Outcome::Started => next = self.dequeue(turn),
                Outcome::Cleared => {
                    self.dequeue(turn);
                    self.reopen();
                    return false;
                }
                Outcome::Blocked if !self.fleet.policy.backfill => break,
                Outcome::Blocked
                    if waiting.len() < most_waiting
                        && (has_head || Waiter::new(self.fleet, turn).is_some()) =>
                {
                    has_head = true;
                    waiting.push(turn);
                    self.waiters.push(turn);
                }
                Outcome::Blocked => {}
            }
        }
        let until = if self.withheld.is_empty() { f64::INFINITY } else { self.backfill_until };
        self.reopen();
        self.agenda
            .reservations
            .retain(|kept| waiting.iter().any(|turn| turn.arrival == kept.arrival));
        if self.fleet.policy.backfill && until.is_finite() {
            self.backfill(until);
        }
        true
    }

    /// The first stalled job needs a rack to move to as much as a queued job does.
    fn wait_for_stalled(&mut self) {
        let first = self.fleet.damaged.first().filter(|_| self.fleet.policy.move_slices);
        self.waiters.extend(first.map(|(turn, _)| *turn));
    }

    fn withhold_ahead_of(&mut self, turn: Turn) {
        self.waiters.sort_unstable();
        while self.waiters.first().is_some_and(|waiter| *waiter < turn) {
            let waiter = self.waiters.remove(0);
            self.withhold_for(waiter);
        }
    }

    /// Racks are kept for a job behind the head only while the head may never start, and only if
    /// later jobs are all that could keep that job waiting.
    fn withhold_for(&mut self, turn: Turn) -> Option<()> {
        let is_queued = !self.fleet.jobs[turn.slot].is_running();
        if is_queued && self.is_head_stuck == Some(false) {
            return None;
        }
        let (wait, racks) = Waiter::new(self.fleet, turn)?.reserve(self.fleet, self.agenda)?;
        if is_queued
            && self.is_head_stuck.replace(wait.is_behind_earlier).is_some()
            && wait.is_behind_earlier
        {
            return None;
        }
        self.fleet.withhold(&racks, true);
        self.withheld.extend(racks);
        self.backfill_until = self.backfill_until.min(f64::from_bits(wait.until));
        Some(())
    }

    fn reopen(&mut self) {
        self.fleet.withhold(&std::mem::take(&mut self.withheld), false);
        self.waiters.clear();
        self.is_head_stuck = None;
        self.backfill_until = f64::INFINITY;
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

    /// Keeps only those of the jobs that could be searched for again.
    fn forget_retries(&mut self) {
        let Agenda { retries, lines, .. } = &mut *self.agenda;
        let firsts =
            || lines.firsts(false).chain(self.fleet.damaged.first().map(|(turn, _)| *turn));
        retries.retain(|retry| firsts().any(|turn| turn.arrival == retry.arrival));
    }

    fn next_due(&self) -> f64 {
        let (Fleet { policy, now, .. }, agenda) = (&*self.fleet, &*self.agenda);
        let regrowths = agenda.shrunk.iter().map(|turn| self.regrows_at(turn.slot));
        let timeouts =
            agenda.stalled_at.values().filter_map(|time| Some(time + policy.stall_timeout_s?));
        let occupied =
            agenda.leaving.iter().filter(|(_, node)| self.fleet.managed_on(*node).next().is_some());
        let drain = occupied
            .map(|(time, _)| f64::from_bits(*time) + policy.drain_deadline_s)
            .find(|time| time > now);
        let cooldown = policy.defrag.then_some(agenda.moved_at + policy.move_cooldown_s);
        regrowths
            .chain(timeouts)
            .chain(drain)
            .chain(cooldown)
            .chain(agenda.retries.iter().filter(|retry| retry.is_owed).map(Retry::due))
            .filter(|time| time > now)
            .fold(f64::INFINITY, f64::min)
    }

    /// Runs `act` with the racks withheld that a cycle would keep from a job of this turn.
    pub fn in_turn<T>(mut self, turn: Turn, act: impl FnOnce(&mut Fleet) -> T) -> T {
        if !self.fleet.jobs[turn.slot].job.borrows() {
            let kept = self.agenda.reservations.clone();
            self.wait_for_stalled();
            let mut ahead: Vec<_> =
                self.agenda.lines.firsts(false).filter(|other| *other < turn).collect();
            ahead.sort_unstable();
            let has_hope = |other: &Turn| Waiter::new(self.fleet, *other).is_some();
            self.waiters
                .extend(ahead.into_iter().skip_while(|other| !has_hope(other)).take(MAX_WAITERS));
            self.withhold_ahead_of(turn);
            self.agenda.reservations = kept;
            let (record, until) = (&self.fleet.jobs[turn.slot], self.backfill_until);
            if !record.is_running() && until.is_finite() && ends_by(self.fleet, turn.slot, until) {
                self.reopen();
            }
        }
        self.fleet.is_blind = !self.fleet.jobs[turn.slot].is_running() && self.has_rivals();
        let outcome = act(self.fleet);
        self.fleet.is_blind = false;
        self.reopen();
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
