//! One step toward meeting a claim, if its time has come.

use super::{Occasion, Pass};
use crate::action::{ActionKind, Cause};
use crate::call::Call;
use crate::claims::claim::rescue;
use crate::claims::inversion::promoted;
use crate::claims::serve::{Search, regrow};
use crate::claims::timers::{damped_until, due_at, times_out_at};
use crate::clearing::{clear_ahead, could_move_for};
use crate::fleet::{ClaimKind, Turn, Viewer};
use crate::placement::Request;
use crate::recovery::{Damage, climb, swap_some};

impl Pass<'_, '_> {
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
    pub(super) fn serve(&mut self, turn: Turn, is_crowded: bool) -> bool {
        let (has_come, is_servable) = self.is_due(turn);
        let fleet = &*self.call.fleet;
        let may_defragment = self.occasion != Occasion::Event && fleet.policy().defrag;
        let timeout =
            self.claims.open.get(&turn).and_then(|claim| times_out_at(fleet, turn, claim));
        let has_timed_out = timeout.is_some_and(|time| time <= fleet.now());
        let wants_cycle = !is_servable
            || has_timed_out
            || fleet.policy().defrag
                && (fleet.clearable().has_members() || fleet.has_windows_ahead());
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
            let request = rescue(turn)
                .and_then(|it| it.request_away(call.fleet, call.terms(), &damage.movers));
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
                let request = rescue.request_away(call.fleet, call.terms(), &damage.movers);
                let Some(request) = request.filter(|_| may_defragment) else { return false };
                let one = Request { slices: 1, tail: 0, ..request.clone() };
                could_move_for(call.fleet, turn.slot, &one)
                    && defragment(call, &mut |call| rescue.defragment(call, damage, &request))
            })
        })
    }

    /// For when no protected claim is awake: evicts one job that has been stalled for too long, or
    /// else swaps those ranks of a draining job that their racks have nodes for. The job that is
    /// evicted is the last in line, since what it frees may save the others.
    pub(super) fn take_last_resort(&mut self) -> bool {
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
}
