//! Starting queued jobs: the first of a line, and those that pass it by backfill.

use super::{Pass, queued_viewer};
use crate::action::Cause;
use crate::call::Call;
use crate::claims::serve::{Search, least_slices, start_by_any_means, start_in_turn};
use crate::fleet::{Fleet, Part, Prospect, Slot, Turn, Viewer};
use crate::index::View;
use crate::placement::{fits, new_request, open_room, start};

/// A long queue's records are not in the cache, so a run of admissions reads this many at once.
const READ_AHEAD: usize = 32;
/// How far down a line backfill looks in order of arrival before it takes the shortest job.
const BACKFILL_DEPTH: usize = 32;
/// `is_gathering` is for jobs with more holds than this.
const MANY_SLICES: u32 = 32;

impl Pass<'_, '_> {
    /// Starts a queued job, and those behind it in its line for as long as their turn is next.
    pub(super) fn admit(&mut self, mut turn: Turn, may_defragment: bool) -> bool {
        for admitted in 1_usize.. {
            let first = self.call.actions().len();
            // While no other claim sleeps no reservation binds it, and most jobs simply fit.
            let is_started = self.claims.open.has_at_most(turn)
                && self.call.fleet.record(turn.slot).group.is_none()
                && self.call.for_claim(turn.slot, None, self.tie_break, |call| {
                    start(call, turn.slot, Cause::Admission)
                });
            if !is_started && !self.start(turn, may_defragment) {
                self.claims.woken.extend((admitted > 1).then_some(turn));
                return admitted > 1;
            }
            let next = self.claims.dequeue(self.call.fleet, turn);
            self.claims.book(self.call);
            let Some(next) = next else { break };
            let is_next = !self.claims.has_news()
                && (is_started
                    || self.call.actions()[first..]
                        .iter()
                        .all(|action| action.cause != Cause::Preemption))
                && self.awake.first_key_value().is_none_or(|(other, _)| next < *other);
            if !is_next {
                self.claims.woken.insert(next);
                break;
            }
            turn = next;
            if admitted.is_multiple_of(READ_AHEAD) {
                let (fleet, record) = (&*self.call.fleet, self.call.fleet.record(turn.slot));
                fleet.warm_jobs(
                    self.claims.queue.like(record).take(READ_AHEAD).map(|turn| turn.slot),
                );
                fleet.warm_nodes(&record.job, READ_AHEAD);
            }
        }
        true
    }

    pub(super) fn leads_line(&self, turn: Turn) -> bool {
        self.claims.queue.like(self.call.fleet.record(turn.slot)).next() == Some(turn)
    }

    #[inline(never)]
    fn start(&mut self, turn: Turn, may_defragment: bool) -> bool {
        let (viewer, may_preempt) = (queued_viewer(self.call.fleet, turn), self.may_preempt(turn));
        let is_gathering = !may_preempt && !may_defragment && is_gathering(self.call.fleet, viewer);
        let (searches, mut retry) =
            (&mut self.searches, self.claims.open.get(&turn).and_then(|it| it.retry));
        let defragment = |call: &mut Call, search: Search| {
            may_defragment && searches.run(call, &mut retry, search)
        };
        let start = |call: &mut Call| {
            start_by_any_means(call, turn.slot, Cause::Admission, defragment, (None, may_preempt))
        };
        if !is_gathering && self.call.for_claim(turn.slot, viewer, self.tie_break, start) {
            return true;
        }
        let claim = self.claims.open_claim(self.call.fleet, turn);
        (claim.is_untried, claim.retry) = (false, retry);
        false
    }

    /// Starts a job that is behind the first of its line, and looks for the next that can.
    pub(super) fn backfill(&mut self, turn: Turn) {
        let (slot, viewer) = (turn.slot, queued_viewer(self.call.fleet, turn));
        if self.call.for_claim(slot, viewer, self.tie_break, |call| {
            start_in_turn(call, slot, Cause::Admission)
        }) {
            self.claims.dequeue(self.call.fleet, turn);
            self.claims.book(self.call);
            self.absorb(None);
            self.find_backfill(slot);
        }
    }

    /// Wakes the first job of a line that would be gone from reserved room before it is needed.
    pub(super) fn find_backfill(&mut self, like: Slot) {
        let (call, queue, tie_break) = (&mut *self.call, &self.claims.queue, self.tie_break);
        if !has_gap(call.fleet, call.fleet.now()) {
            return;
        }
        let Some(shortest) = queue.shortest_like(call.fleet.record(like)) else { return };
        let passes = |call: &mut Call, turn: Turn| {
            let viewer = queued_viewer(call.fleet, turn);
            has_gap(call.fleet, viewer.ends_at)
                && call.for_claim(turn.slot, viewer, tie_break, |call| {
                    let least = call.fleet.job(turn.slot).least_ranks();
                    let request = new_request(call.fleet, turn.slot, least, call.terms());
                    open_room(call, turn.slot, &request, least_slices(call, turn.slot))
                        && fits(call.fleet, turn.slot, &request)
                })
        };
        let mut line = queue.like(call.fleet.record(like));
        if line.next() == Some(shortest) || !passes(call, shortest) {
            return;
        }
        let mut too_long = f64::INFINITY;
        let first = line.take(BACKFILL_DEPTH).find(|turn| {
            let duration_s = call.fleet.job(turn.slot).duration_s.unwrap_or(f64::INFINITY);
            let is_shorter = duration_s < too_long;
            too_long = too_long.min(duration_s);
            is_shorter && passes(call, *turn)
        });
        let turn = first.unwrap_or(shortest);
        self.backfillers.insert(turn);
        self.awake.entry(turn).or_default();
    }
}

/// Whether any room is needed no sooner than this time: by a claim, or for maintenance.
fn has_gap(fleet: &Fleet, time: f64) -> bool {
    fleet.holds().starting_from(time).next().is_some()
        || fleet.health().windows.ahead_from(time).next().is_some()
}

/// Whether a large job is still short of racks, and none is to be had but from earlier claims.
/// Trying to start it would take time in proportion to its slices.
fn is_gathering(fleet: &mut Fleet, viewer: Viewer) -> bool {
    let (turn, holds) = (viewer.turn, fleet.holds());
    let is_short = holds.of(turn).is_some_and(|held| {
        held.count(Part::Full) > MANY_SLICES
            && held.worst(Part::Full).is_some_and(|it| it.0.prospect > Prospect::Ready)
    });
    if !is_short
        || fleet.has_windows_ahead()
        || fleet.record(turn.slot).group.is_some()
        || holds.between(Turn::first(turn.borrows())..turn).next().is_none()
        || holds.starting_from(viewer.ends_at).any(|other| other < turn)
    {
        return false;
    }
    let job = fleet.job(turn.slot);
    let (lane, size) = (fleet.lane_of(turn.slot), job.slice_size as u8);
    fleet.catch_up(lane, View::Unreserved);
    fleet.index(lane, View::Unreserved).classes(size).next().is_none()
}
