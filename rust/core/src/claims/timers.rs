//! When a claim falls due, and when it must wake though nothing has happened.

use super::watch::Line;
use super::{Claim, Claims};
use crate::fleet::{ClaimKind, Fleet, NEVER, Slot, Turn};

/// A job that keeps shrinking soon after growing waits up to 2⁴ times as long to grow again.
pub(super) const MAX_FLAPS: u8 = 4;

/// How long after a change of size the job may not grow.
pub(super) fn damper_s(fleet: &Fleet, slot: Slot) -> f64 {
    fleet.policy().regrow_after_s * f64::from(1_u32 << fleet.record(slot).life.flaps.min(MAX_FLAPS))
}

pub fn damped_until(fleet: &Fleet, slot: Slot) -> f64 {
    fleet.record(slot).life.resized_at + damper_s(fleet, slot)
}

/// From when a cycle serves the claim. A job that reports its checkpoints regrows at one of them,
/// unless the reports stop.
pub fn due_at(fleet: &Fleet, turn: Turn, claim: &Claim) -> f64 {
    match turn.kind {
        ClaimKind::Stalled | ClaimKind::Queued => NEVER,
        ClaimKind::Draining => claim.deadline().unwrap_or(NEVER),
        ClaimKind::Shrunk => {
            let reports_stop =
                fleet.record(turn.slot).life.saved_at + fleet.policy().checkpoint_wait_s;
            damped_until(fleet, turn.slot).max(reports_stop)
        }
    }
}

/// Borrowers are there to fill idle nodes, and most soon find some. So one keeps nodes idle for
/// itself only once it has waited for an hour.
pub(super) fn reserves_from(turn: Turn, claim: &Claim) -> f64 {
    if turn.borrows() { claim.since + 3600.0 } else { NEVER }
}

pub(super) fn times_out_at(fleet: &Fleet, turn: Turn, claim: &Claim) -> Option<f64> {
    let timeout_s = fleet.policy().stall_timeout_s.filter(|_| turn.kind == ClaimKind::Stalled)?;
    Some(claim.since + timeout_s)
}

/// When a queued claim may have to give up nodes that it has reserved, since their window is too near.
fn too_late_at(fleet: &Fleet, turn: Turn) -> Option<f64> {
    (fleet.has_windows_ahead() && turn.kind == ClaimKind::Queued)
        .then(|| fleet.holds().of(turn))??;
    fleet
        .siblings(turn.slot)
        .chain([turn.slot])
        .filter_map(|slot| fleet.too_late_at(slot))
        .reduce(f64::min)
}

/// The first time still to come at which the claim falls due, times out, reserves or may search
/// for moves again, or at which a job that it waits for has outrun its duration.
pub(super) fn wake_at(fleet: &Fleet, turn: Turn, claim: &Claim) -> Option<f64> {
    let overrun = fleet.holds().of(turn).and_then(|held| held.first_date()).map(f64::next_up);
    let retry = claim.retry.filter(|retry| retry.is_owed).map(|retry| retry.due());
    let times =
        [Some(due_at(fleet, turn, claim)), times_out_at(fleet, turn, claim), overrun, retry];
    let times = times
        .into_iter()
        .flatten()
        .chain([reserves_from(turn, claim)])
        .chain(too_late_at(fleet, turn));
    times.filter(|time| *time > fleet.now()).reduce(f64::min)
}

impl Claims {
    pub(super) fn set_timer(&mut self, turn: Turn, time: Option<f64>) {
        let claim = self.open.get_mut(&turn).expect("the claim is open");
        if claim.wake_at != time {
            if let Some(old) = std::mem::replace(&mut claim.wake_at, time) {
                self.timers.remove(&(old.to_bits(), turn));
            }
            self.timers.extend(time.map(|time| (time.to_bits(), turn)));
        }
    }

    /// Wakes the claims whose time has come.
    pub(super) fn ring_timers(&mut self, now: f64) {
        while let Some(&(time, turn)) = self.timers.first()
            && f64::from_bits(time) <= now
        {
            self.set_timer(turn, None);
            // Its line depends on whether it is due, so it leaves that until it sleeps again.
            let mut watches = self.open[&turn].watches.clone();
            watches.retain(|watch| !matches!(watch.line, Line::Alike(_)));
            self.set_watches(turn, watches);
            self.woken.insert(turn);
        }
    }
}
