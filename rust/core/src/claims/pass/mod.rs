//! One pass over the claims that are awake, in their turns. It ends when all are met or asleep.

mod admission;

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::claim::rescue;
use super::inversion::promoted;
use super::offers::Offers;
use super::retry::Searches;
use super::serve::{Search, regrow};
use super::timers::{damped_until, due_at, times_out_at, wake_at};
use super::watch::{Line, Watch, Watches};
use super::{Change, Changes, Claims};
use crate::action::{Action, ActionKind, Cause};
use crate::bits;
use crate::call::{Call, Terms, TieBreak};
use crate::clearing::{clear_ahead, could_move_for};
use crate::fleet::{ClaimKind, Fleet, Part, Prospect, Slot, Turn, Viewer};
use crate::index::View;
use crate::job::Job;
use crate::load::Lane;
use crate::placement::{Request, request};
use crate::policy::Standby;
use crate::recovery::{Damage, climb, is_group_just_seated, swap_some};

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
    /// The last turn of the job that has checkpointed, which the pass may evict.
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

    /// Wakes the claims that the noted changes concern. Holds that the claim `after` has given up
    /// concern only those behind it.
    fn absorb(&mut self, after: Option<Turn>) {
        for side in 0..2 {
            while !self.claims.changes[side].is_empty() {
                self.absorb_side(side, after.filter(|turn| turn.side() == side));
            }
        }
        while let Some(turn) = self.claims.woken.pop_first() {
            self.awake.entry(turn).or_default().is_direct = true;
        }
    }

    fn absorb_side(&mut self, side: usize, after: Option<Turn>) {
        let (fleet, claims) = (&mut *self.call.fleet, &mut *self.claims);
        let mut freed = Vec::new();
        for (id, change) in std::mem::take(&mut claims.changes[side]) {
            let draining = fleet.residents(id, fleet.rack(id).draining_in_use(), side == 1);
            let draining = draining
                .flat_map(|it| it.slots.into_iter().map(move |slot| (slot, it.index.unwrap_or(0))));
            for (slot, index) in draining.chain(fleet.vacancies_in(id).filter(|_| side == 0)) {
                claims.review_slice(fleet, slot, index);
            }
            let holds = fleet.holds().of_side(id, side == 1).iter();
            let starts: SmallVec<[_; 4]> = holds
                .map(|hold| (hold.turn, fleet.holds().of(hold.turn).map(|held| held.starts_at())))
                .collect();
            if !starts.is_empty() {
                claims.revise(fleet, id, side, |_| {});
            }
            starts.into_iter().for_each(|(turn, start)| claims.offer_if_later(fleet, turn, start));
            if change > Change::Touched {
                let known = self.offered[side].entry(id).or_insert(Change::Freed);
                *known = change.max(*known);
                let (rack, borrows) = (fleet.rack(id), side == 1);
                let lane = fleet.rules().widest_lane_of(borrows);
                let brief = fleet.open_until(id, fleet.now());
                let room =
                    fleet.rules().empty_room(lane, rack.size, bits::count(rack.usable | brief));
                // An exclusive job may have room where no other has.
                if rack.shared != 0
                    || rack.askers.is_some()
                    || brief != 0
                    || change == Change::Enlarged
                    || fleet.rules().room(lane, rack.size, rack.load_for(borrows)) > 0
                {
                    self.offers[side].freed.insert(id, room);
                }
                if fleet.policy().preempt {
                    self.offers[side].clearable.insert(id, room);
                }
                if change == Change::Enlarged {
                    self.offers[side].enlarged.insert(id, room);
                }
                freed.push(id);
            }
        }
        if !freed.is_empty() {
            for watch in claims.watchers.of(fleet.topology(), side == 1, &freed) {
                self.wake_next(watch, after);
            }
        }
    }

    fn wake_next(&mut self, watch: Watch, after: Option<Turn>) {
        if let Line::Crowded(least @ 1.., nodes) = watch.line {
            let free = self.call.fleet.index(self.call.fleet.rules().widest_lane(), View::Free);
            if free.classes(least).next().is_none() || free.total_room() < nodes.into() {
                return;
            }
        }
        if let Some(turn) = self.claims.watchers.next(&watch, after) {
            let watches = &mut self.awake.entry(turn).or_default().watches;
            if !watches.contains(&watch) {
                watches.push(watch);
            }
        }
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
            // Otherwise it led its line until an evicted job came back ahead of it.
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

    /// Whether its time has come, and whether this call may serve it.
    fn is_due(&self, turn: Turn) -> (bool, bool) {
        let (fleet, now) = (&*self.call.fleet, self.call.fleet.now());
        let is_at_checkpoint = self.occasion == Occasion::Checkpoint(turn.slot);
        let has_come = || due_at(fleet, turn, &self.claims.open[&turn]) <= now;
        let (has_come, is_early) = match turn.kind {
            ClaimKind::Stalled => (true, true),
            ClaimKind::Queued => (true, false),
            ClaimKind::Draining if self.mended.contains(&turn.slot) => return (has_come(), false),
            ClaimKind::Draining => (has_come(), is_at_checkpoint || self.leaving.contains(&turn)),
            ClaimKind::Shrunk if self.claims.is_stalled(fleet, turn.slot) => (false, false),
            ClaimKind::Shrunk => {
                (has_come(), is_at_checkpoint && damped_until(fleet, turn.slot) <= now)
            }
        };
        (has_come, is_early || has_come && self.occasion == Occasion::Cycle)
    }

    /// Takes one step toward meeting a claim, and books it. Returns whether there was one.
    fn serve(&mut self, turn: Turn, is_crowded: bool) -> bool {
        let (has_come, is_servable) = self.is_due(turn);
        let fleet = &*self.call.fleet;
        let may_defragment = self.occasion != Occasion::Event && fleet.policy().defrag;
        let timeout =
            self.claims.open.get(&turn).and_then(|claim| times_out_at(fleet, turn, claim));
        let has_timed_out = timeout.is_some_and(|time| time <= fleet.now());
        let wants_cycle = !is_servable
            || has_timed_out
            || fleet.policy().defrag && fleet.clearable().has_members();
        if has_come && (wants_cycle && self.occasion != Occasion::Cycle || !is_servable) {
            self.claims.deferred.insert(turn);
        } else if has_timed_out {
            self.timed_out.insert(turn);
        }
        if let Some(claim) = self.claims.open.get_mut(&turn).filter(|_| is_crowded) {
            claim.damage.untried.extend(claim.crowded.keys());
        }
        if !is_servable {
            return false;
        }
        if turn.kind == ClaimKind::Queued {
            return self.admit(turn, may_defragment);
        }
        if turn.kind == ClaimKind::Draining {
            self.leaving.insert(turn);
        }
        // No job is made to stall for the sake of a reservation. Once it has stalled, it waits its turn.
        let has_just_lost =
            self.claims.unreported.range((turn, 0)..=(turn, u32::MAX)).next().is_some();
        let viewer = (!has_just_lost).then(|| Viewer::new(turn, f64::INFINITY));
        let is_served = self.step(turn, viewer, may_defragment)
            || (viewer.and_then(|viewer| promoted(self.call.fleet, viewer)))
                .is_some_and(|viewer| self.step(turn, Some(viewer), may_defragment));
        if is_served {
            if turn.kind == ClaimKind::Stalled && self.occasion != Occasion::Event {
                self.mended.insert(turn.slot);
            }
            self.stepped.extend(rescue(turn).map(|_| turn));
            self.claims.book(self.call);
        }
        is_served || may_defragment && turn.kind == ClaimKind::Stalled && self.clear_ahead(turn)
    }

    /// Moves one job out of the way of a stalled one, and books that.
    fn clear_ahead(&mut self, turn: Turn) -> bool {
        let (viewer, damage) = (Viewer::new(turn, f64::INFINITY), &self.claims.open[&turn].damage);
        let has_moved = self.call.for_claim(turn.slot, viewer, self.tie_break, |call| {
            let request =
                rescue(turn).and_then(|it| it.request(call.fleet, call.terms(), &damage.movers));
            request.is_some_and(|request| clear_ahead(call, turn, &request))
        });
        if has_moved {
            self.claims.woken.insert(turn);
            self.claims.book(self.call);
        }
        has_moved
    }

    /// One step for a running job's claim, behind the reservations that bind the viewer.
    fn step(&mut self, turn: Turn, viewer: Option<Viewer>, may_defragment: bool) -> bool {
        let may_preempt = self.may_preempt(turn);
        // Its own steps may have left room for its neighbours.
        let has_stepped = self.stepped.remove(&turn);
        let (searches, claim) =
            (&mut self.searches, self.claims.open.get_mut(&turn).expect("it is open"));
        claim.is_untried = false;
        let mut defragment = |call: &mut Call, search: Search| {
            may_defragment && searches.run(call, &mut claim.retry, search)
        };
        self.call.for_claim(turn.slot, viewer, self.tie_break, |call| {
            let Some(rescue) = rescue(turn) else {
                return regrow(call, turn, defragment, may_preempt);
            };
            let crowded = claim.crowded.keys().copied().take_while(|_| has_stepped);
            climb(call, rescue, &mut claim.damage, crowded, |call: &mut Call, damage: &Damage| {
                let request = rescue.request(call.fleet, call.terms(), &damage.movers);
                let Some(request) = request.filter(|_| may_defragment) else { return false };
                let one = Request { slices: 1, tail: 0, ..request.clone() };
                could_move_for(call.fleet, turn.slot, &one)
                    && defragment(call, &mut |call| rescue.defragment(call, damage, &request))
            })
        })
    }

    #[inline]
    fn may_preempt(&mut self, turn: Turn) -> bool {
        self.call.may_preempt() && !turn.borrows() && self.may_find_victims(turn)
    }

    /// A search for victims is not repeated until a rack in which some might do has changed.
    fn may_find_victims(&mut self, turn: Turn) -> bool {
        let fleet = &mut *self.call.fleet;
        if self.claims.open.get(&turn).is_none_or(|claim| claim.is_untried) {
            return true;
        }
        let job = fleet.job(turn.slot);
        // The rest are few, or need no more than a part of a node or of a rack.
        if turn.kind != ClaimKind::Queued
            || job.least_ranks() <= job.slice_size
            || fleet.record(turn.slot).group.is_some()
            || fleet.has_windows_ahead()
            || fleet.policy().standby != Standby::Count(0)
        {
            return !self.offered[0].is_empty();
        }
        let [_, least] = slice_sizes(job);
        let racks = &mut self.offers[0].clearable;
        if !racks.has_room(least) {
            return false;
        }
        fleet.catch_up_victims(View::Free);
        let room_in = |rack| {
            let holds =
                fleet.holds().of_side(rack, false).iter().take_while(|hold| hold.turn < turn);
            let load = holds.fold(fleet.rack(rack).load_if_empty(), |load, hold| load + hold.load);
            let unheld =
                fleet.rules().room(fleet.rules().widest_lane(), fleet.rack(rack).size, load);
            unheld.min(fleet.victims(View::Free).room(rack, turn.priority(), false))
        };
        racks.any(least, room_in)
            && least_in_domain(fleet, turn).is_none_or(|(request, level)| {
                !racks.domains_for(fleet.topology(), (&request, level), room_in).is_empty()
            })
    }

    /// Whether the offers could do anything for the reservation of a claim that only they have woken.
    fn may_improve(&self, turn: Turn) -> bool {
        let (fleet, claim) = (&*self.call.fleet, &self.claims.open[&turn]);
        let has_waited = claim.retry.is_some_and(|retry| {
            retry.is_owed && claim.wake_at.is_none_or(|time| time > retry.due())
        });
        if turn.kind != ClaimKind::Queued
            || self.occasion != Occasion::Cycle
            || has_waited
            || fleet.record(turn.slot).group.is_some()
            || self.searches.was_put_off
        {
            return true;
        }
        let (job, offers) = (fleet.job(turn.slot), &self.offers[turn.side()]);
        let [size, least] = slice_sizes(job);
        // A short last slice is improved on once it is all that the job waits for.
        match fleet.holds().of(turn) {
            Some(held) if held.count(Part::Standby) > 0 => true,
            Some(_) if is_ready(fleet, turn) => offers.freed.has_room(least),
            Some(_) => offers.freed.has_room(size),
            None => offers.enlarged.has_room(least),
        }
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

    /// Once all protected work is asleep: a part of a draining slice swaps, or a job whose time is up is evicted.
    /// That is the last in line, and only one, since what it frees may save the others.
    fn take_last_resort(&mut self) -> bool {
        while let Some(turn) = self.timed_out.pop_last() {
            if self.claims.stalled.contains(&turn) {
                self.call.vacate(turn.slot, ActionKind::Evict, Cause::Timeout.into());
                return true;
            }
        }
        while let Some(turn) = self.leaving.first().copied().filter(|turn| !turn.borrows()) {
            self.leaving.remove(&turn);
            let Some((claim, rescue)) = self
                .claims
                .open
                .get(&turn)
                .zip(rescue(turn))
                .filter(|_| !self.mended.contains(&turn.slot))
            else {
                continue;
            };
            let mut has_swapped = false;
            for index in &claim.damage.all {
                has_swapped |= rescue
                    .vacancy(self.call.fleet, *index)
                    .is_some_and(|it| swap_some(self.call, it));
            }
            if has_swapped {
                self.mended.insert(turn.slot);
                return true;
            }
        }
        false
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

/// The least request of a queued job that has a domain to choose, and the level of that.
fn least_in_domain(fleet: &Fleet, turn: Turn) -> Option<(Request, usize)> {
    let job = fleet.job(turn.slot);
    let request =
        job.within().map(|_| request(fleet, turn.slot, job.least_ranks(), Terms::DIRECT))?;
    request.open_level().map(|level| (request, level))
}

/// The sizes of the first and the last slice with which a job would start.
fn slice_sizes(job: &Job) -> [u8; 2] {
    let mut request = Request::anywhere(Lane::GANG, 1);
    request.cut(job.least_ranks(), job.slice_size);
    [request.slice_size, request.least_size()]
}

fn is_ready(fleet: &Fleet, turn: Turn) -> bool {
    fleet.holds().of(turn).is_some_and(|held| {
        held.worst(Part::Full).is_some_and(|it| it.0.prospect == Prospect::Ready)
    })
}
