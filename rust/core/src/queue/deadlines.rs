//! What falls due as time passes: drains, time-outs and regrowth.

use std::collections::BTreeSet;

use super::{Agenda, Retry};
use crate::action::{ActionKind, Cause};
use crate::fleet::{Fleet, Slot};

/// A job that flaps waits up to 2⁴ times as long before it grows again.
pub const MAX_FLAPS: u8 = 4;

/// How long after a change of size the job may not grow.
pub fn damper_s(fleet: &Fleet, slot: Slot) -> f64 {
    fleet.policy.regrow_after_s * f64::from(1_u32 << fleet.jobs[slot].life.flaps.min(MAX_FLAPS))
}

/// A job that reports its checkpoints regrows at one of them, unless the reports stop.
pub fn regrows_at(fleet: &Fleet, slot: Slot) -> f64 {
    let life = &fleet.jobs[slot].life;
    (life.resized_at + damper_s(fleet, slot)).max(life.saved_at + fleet.policy.checkpoint_wait_s)
}

impl Agenda {
    /// Returns whether any rank left.
    pub(super) fn leave_overdue_drains(&mut self, fleet: &mut Fleet) -> bool {
        let actions = fleet.actions.len();
        let is_overdue = |(time, _): &&(u64, _)| {
            f64::from_bits(*time) + fleet.policy.drain_deadline_s <= fleet.now
        };
        let mut turns = BTreeSet::new();
        for entry in self.leaving.iter().take_while(is_overdue).copied().collect::<Vec<_>>() {
            if fleet.managed_on(entry.1).next().is_none() {
                self.leaving.remove(&entry);
            }
            turns.extend(fleet.managed_on(entry.1).map(|slot| fleet.jobs.turn(slot)));
        }
        if !turns.is_empty() {
            turns.into_iter().for_each(|turn| fleet.leave_draining(turn.slot));
            self.settle(fleet);
        }
        fleet.actions.len() > actions
    }

    /// Defragments for the stalled jobs, and evicts those whose time is up.
    pub(super) fn help_stalled(&mut self, fleet: &mut Fleet) {
        while fleet.policy.defrag
            && let Some((turn, _)) = fleet.damaged.first().copied()
            && self.try_defrag(fleet, turn, |fleet| fleet.defragment_for_stalled(turn.slot))
        {
            self.settle(fleet);
        }
        // One at a time and the last in line first, since what it frees may save the others.
        while let Some(timeout_s) = fleet.policy.stall_timeout_s
            && let Some((turn, _)) =
                self.stalled_at.iter().rfind(|(_, time)| **time + timeout_s <= fleet.now)
        {
            fleet.vacate(turn.slot, ActionKind::Evict, Cause::Timeout);
            self.settle(fleet);
        }
    }

    pub(super) fn next_due(&self, fleet: &Fleet) -> f64 {
        let Fleet { policy, now, .. } = fleet;
        let regrowths = self.shrunk.iter().map(|turn| regrows_at(fleet, turn.slot));
        let timeouts =
            self.stalled_at.values().filter_map(|time| Some(time + policy.stall_timeout_s?));
        let occupied =
            self.leaving.iter().filter(|(_, node)| fleet.managed_on(*node).next().is_some());
        let drain = occupied
            .map(|(time, _)| f64::from_bits(*time) + policy.drain_deadline_s)
            .find(|time| time > now);
        let cooldown = policy.defrag.then_some(self.moved_at + policy.move_cooldown_s);
        let retries = self.retries.iter().filter(|retry| retry.is_owed).map(Retry::due);
        regrowths
            .chain(timeouts)
            .chain(drain)
            .chain(cooldown)
            .chain(retries)
            .filter(|time| time > now)
            .fold(f64::INFINITY, f64::min)
    }
}
