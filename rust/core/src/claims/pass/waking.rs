//! Which claims the changed racks wake, and whether those racks could do anything for one.

use super::{Occasion, Pass, is_ready};
use crate::bits;
use crate::call::Terms;
use crate::claims::Change;
use crate::claims::watch::{Line, Watch};
use crate::fleet::{ClaimKind, Fleet, Part, Turn};
use crate::index::View;
use crate::job::Job;
use crate::load::Lane;
use crate::placement::{Request, request};
use crate::policy::Standby;
use smallvec::SmallVec;

impl Pass<'_, '_> {
    /// Wakes the claims that the noted changes concern. Holds that the claim `after` has given up
    /// concern only those behind it.
    pub(super) fn absorb(&mut self, after: Option<Turn>) {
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

    pub(super) fn wake_next(&mut self, watch: Watch, after: Option<Turn>) {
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

    #[inline]
    pub(super) fn may_preempt(&mut self, turn: Turn) -> bool {
        self.call.may_preempt() && !turn.borrows() && self.may_find_victims(turn)
    }

    /// A search for victims is not repeated until a rack in which some might do has changed.
    fn may_find_victims(&mut self, turn: Turn) -> bool {
        let fleet = &mut *self.call.fleet;
        if self.claims.open.get(&turn).is_none_or(|claim| claim.is_untried) {
            return true;
        }
        let job = fleet.job(turn.slot);
        // The finer test below is only for a queued job of several slices, with no group, window or
        // standby to allow for. Any other claim searches again once any rack has been offered.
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
    pub(super) fn may_improve(&self, turn: Turn) -> bool {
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
