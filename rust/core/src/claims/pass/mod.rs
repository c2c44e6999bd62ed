//! One pass over the claims that are awake, in their turns. It ends when all are met or asleep.

mod admission;
mod steps;
mod waking;

use std::collections::{BTreeMap, BTreeSet};

use super::claim::rescue;
use super::offers::Offers;
use super::retry::Searches;
use super::timers::wake_at;
use super::watch::{Line, Watches};
use super::{Change, Changes, Claims};
use crate::action::{Action, ActionKind, Cause};
use crate::call::{Call, TieBreak};
use crate::fleet::{ClaimKind, Fleet, Part, Prospect, Slot, Turn, Viewer};
use crate::recovery::is_group_just_seated;

/// How many searches for moves may fail in one cycle.
const FAILED_SEARCHES: u8 = 2;

/// What a call may do for claims. Every call mends stalled slices, and keeps reservations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Event,
    /// This job has just saved its state.
    Checkpoint(Slot),
    Cycle,
}

/// Why a claim is awake.
#[derive(Default)]
struct Waking {
    /// Something has happened to the claim itself.
    is_direct: bool,
    /// The lines that woke it, which go on to their next claim if it has a use for the room.
    watches: Watches,
}

pub struct Pass<'a, 'f> {
    call: &'a mut Call<'f>,
    claims: &'a mut Claims,
    occasion: Occasion,
    /// The last turn of the job that has checkpointed. It is worked out at the start, since the
    /// pass may evict that job and forget it.
    saver: Option<Turn>,
    awake: BTreeMap<Turn, Waking>,
    offers: [Offers; 2],
    /// All that has been offered, for the claims that are deferred to a cycle.
    offered: Changes,
    /// The draining claims that have been due. One overdue node takes a job off all its draining ones.
    leaving: BTreeSet<Turn>,
    timed_out: BTreeSet<Turn>,
    /// The jobs that have been mended or have swapped in part. A rank changes node once in a call,
    /// so they leave draining nodes in the next.
    mended: BTreeSet<Slot>,
    /// The claims that have taken a step since they last tried to move their neighbours.
    stepped: BTreeSet<Turn>,
    /// The queued jobs that are awake to pass the first of their line.
    backfillers: BTreeSet<Turn>,
    searches: Searches,
    tie_break: TieBreak,
}

impl<'a, 'f> Pass<'a, 'f> {
    /// The call's changes so far must be booked.
    pub fn run(call: &'a mut Call<'f>, claims: &'a mut Claims, occasion: Occasion) {
        claims.ring_timers(call.fleet.now());
        // A checkpoint may serve a claim that is behind queued jobs, whose reservations then count.
        if occasion != Occasion::Event {
            claims.woken.append(&mut claims.deferred);
            for (side, changes) in
                std::mem::take(&mut claims.deferred_changes).into_iter().enumerate()
            {
                changes
                    .into_iter()
                    .for_each(|(rack, change)| claims.note_for(call.fleet, side, rack, change));
            }
        }
        let searches = Searches {
            failures_left: FAILED_SEARCHES,
            was_put_off: false,
            has_succeeded: false,
            moved_at: claims.moved_at,
        };
        let saver = match occasion {
            Occasion::Checkpoint(slot) => Some(call.fleet.jobs().turn(slot, ClaimKind::Shrunk)),
            _ => None,
        };
        let mut pass = Self {
            saver,
            call,
            claims,
            occasion,
            awake: BTreeMap::new(),
            offers: Default::default(),
            offered: Default::default(),
            leaving: BTreeSet::new(),
            timed_out: BTreeSet::new(),
            mended: BTreeSet::new(),
            stepped: BTreeSet::new(),
            backfillers: BTreeSet::new(),
            searches,
            tie_break: TieBreak::SpareBorrowers,
        };
        pass.absorb(None);
        let mut visits = 0_u64;
        loop {
            // No borrower starts on room that a last resort may yet give to protected work.
            let next = pass.awake.first_key_value().map(|(turn, _)| *turn);
            if next.is_none_or(|turn| turn.borrows()) && pass.take_last_resort() {
                pass.claims.book(pass.call);
                pass.absorb(None);
                continue;
            }
            let Some((turn, waking)) = pass.awake.pop_first() else { break };
            visits += 1;
            debug_assert!(visits < pass.most_visits(), "a pass does not end, at {turn:?}");
            pass.visit(turn, waking);
        }
        pass.finish();
    }

    /// Far more than any pass needs, so that a test fails where it would hang.
    fn most_visits(&self) -> u64 {
        let (jobs, actions) = (self.call.fleet.jobs().len(), self.call.actions().len());
        100 * (jobs as u64 + 10) * (actions.min(100_000) as u64 + 1)
    }

    fn visit(&mut self, turn: Turn, Waking { is_direct, mut watches }: Waking) {
        if self.claims.close_if_met(self.call.fleet, turn) {
            watches.into_iter().for_each(|watch| self.wake_next(watch, Some(turn)));
            return self.absorb(Some(turn));
        }
        if turn.kind == ClaimKind::Queued
            && !self.claims.open.contains_key(&turn)
            && !self.leads_line(turn)
        {
            // It is awake to backfill, or else it led its line until an evicted job came back ahead
            // of it.
            if self.backfillers.remove(&turn) {
                self.backfill(turn);
            }
            return watches.into_iter().for_each(|watch| self.wake_next(watch, Some(turn)));
        }
        if turn.kind == ClaimKind::Queued
            && self.occasion != Occasion::Cycle
            && !self.may_be_passed(turn)
        {
            self.claims.deferred.insert(turn);
            return;
        }
        let rivals = match self.occasion {
            Occasion::Event => self.claims.stalled.len(),
            _ => self.claims.running[0] + self.claims.queue.protected_count(),
        };
        if rivals > 1 {
            self.tie_break = TieBreak::IgnoreBorrowers;
        }
        // Before it is served, so that the jobs behind it in its line pass none of these.
        for watch in watches.iter().filter(|watch| watch.line == Line::Queue) {
            self.wake_next(*watch, Some(turn));
        }
        watches.retain(|watch| watch.line != Line::Queue);
        let is_crowded = watches.iter().any(|watch| matches!(watch.line, Line::Crowded(..)));
        // Moves that worked for one claim may work for the next like it, though no rack was freed.
        let own = self
            .claims
            .open
            .get(&turn)
            .filter(|_| turn.kind != ClaimKind::Queued)
            .map(|it| it.watches.clone());
        let first = self.call.actions().len();
        self.claims.has_opened_room = false;
        let had_use = if self.serve(turn, is_crowded) {
            let frees = |action: &Action| {
                action.cause != Cause::Reclaim
                    && !matches!(action.kind, ActionKind::Start | ActionKind::Grow)
            };
            let has_freed =
                self.claims.has_opened_room || self.call.actions()[first..].iter().any(frees);
            self.absorb(Some(turn).filter(|_| !has_freed));
            if self.searches.has_succeeded {
                watches.extend(own.into_iter().flatten());
            }
            true
        } else if is_direct || self.may_improve(turn) {
            self.sleep(turn)
        } else {
            self.find_backfill(turn.slot);
            false
        };
        self.searches.has_succeeded = false;
        for watch in watches {
            // One that has changed since it joined the line does not speak for those behind it.
            let speaks_for_line = matches!(watch.line, Line::Alike(_))
                && self.claims.open.get(&turn).is_some_and(|claim| claim.watches.contains(&watch));
            if had_use || !speaks_for_line {
                self.wake_next(watch, Some(turn));
            }
        }
    }

    /// Whether this call may serve a claim behind a queued job. Only then does its reservation
    /// matter before the next cycle.
    fn may_be_passed(&self, turn: Turn) -> bool {
        let stalled = self.claims.stalled.last().map(|last| last.first_of_priority());
        Some(turn) < self.saver.max(stalled)
    }

    /// Reserves for a claim that was not met. Returns whether it had a use for any of the offers.
    fn sleep(&mut self, turn: Turn) -> bool {
        let (number, has_acted) = (self.call.number(), !self.call.actions().is_empty());
        if rescue(turn).is_some() && is_group_just_seated(self.call, turn.slot) {
            self.claims.deferred.insert(turn);
        }
        let (fleet, claims) = (&mut *self.call.fleet, &mut *self.claims);
        // A neighbour that this call has seated may be moved by the next.
        let claim = claims.open_claim(fleet, turn);
        let is_seated = |index: &&u32| {
            let home = rescue(turn).and_then(|it| it.vacancy(fleet, **index)?.home());
            let neighbours = home
                .into_iter()
                .flat_map(|(id, _)| fleet.residents(id, fleet.rack(id).movable, false));
            let mut slots = neighbours.flat_map(|resident| resident.slots);
            slots.any(|slot| slot != turn.slot && fleet.record(slot).seated_in == number)
        };
        let crowded = claim.crowded.keys().take_while(|_| has_acted);
        let put_off: Vec<_> = crowded.filter(is_seated).copied().collect();
        if !put_off.is_empty() {
            claim.damage.untried.extend(put_off);
            claims.deferred.insert(turn);
        }
        let was_ready = is_ready(fleet, turn);
        let has_gained = claims.reserve(fleet, turn, &mut self.offers[turn.side()]);
        claims.watch(fleet, turn);
        if std::mem::take(&mut self.searches.was_put_off) && claims.leads_its_like(turn) {
            claims.deferred.insert(turn);
        }
        claims.set_timer(turn, wake_at(fleet, turn, &claims.open[&turn]));
        // It may have found room that it did not look for at first.
        if !was_ready && is_ready(fleet, turn) {
            claims.woken.insert(turn);
        }
        self.absorb(Some(turn));
        if turn.kind == ClaimKind::Queued && self.occasion == Occasion::Cycle {
            self.find_backfill(turn.slot);
        }
        has_gained
    }

    fn finish(self) {
        let Self { call, claims, offered, .. } = self;
        claims.report_stalls(call);
        for (side, offers) in offered.into_iter().enumerate() {
            let turns = Turn::first(side == 1)..Turn::end(side == 1);
            if claims.open.has_side(side == 1)
                && claims.deferred.range(turns).next().is_some()
                && self.occasion != Occasion::Cycle
            {
                for (rack, change) in offers {
                    let known: &mut Change =
                        claims.deferred_changes[side].entry(rack).or_insert(change);
                    *known = change.max(*known);
                }
            }
        }
    }
}

/// No claim counts on the end of unmanaged work, so that never backfills.
pub(super) fn queued_viewer(fleet: &Fleet, turn: Turn) -> Viewer {
    let duration_s = |slot: Slot| {
        let job = fleet.job(slot);
        job.duration_s.filter(|_| fleet.policy().backfill && job.managed).unwrap_or(f64::INFINITY)
    };
    let others = fleet.siblings(turn.slot).take_while(|_| fleet.waiting_group(turn.slot).is_some());
    let others = others.filter(|other| fleet.job(*other).borrows() == turn.borrows());
    Viewer::new(turn, fleet.now() + others.map(duration_s).fold(duration_s(turn.slot), f64::max))
}

/// Whether the claim has holds for full slices, and the room for all of those is free.
fn is_ready(fleet: &Fleet, turn: Turn) -> bool {
    fleet.holds().of(turn).is_some_and(|held| {
        held.worst(Part::Full).is_some_and(|it| it.0.prospect == Prospect::Ready)
    })
}
