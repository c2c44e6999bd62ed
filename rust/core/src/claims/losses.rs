//! The slices that have lost a node in this call. They take any free room rather than stall.

use super::Claims;
use crate::action::{ActionKind, Cause};
use crate::call::{Call, TieBreak};
use crate::fleet::{ClaimKind, Fleet, Slot};
use crate::recovery::{Rescue, climb};

impl Claims {
    /// Counts all the missing ranks of a job that is being adopted as lost in this call.
    pub fn count_as_just_lost(&mut self, fleet: &Fleet, slot: Slot) {
        let turn = fleet.jobs().turn(slot, ClaimKind::Stalled);
        let slices = self.open.get(&turn).into_iter().flat_map(|claim| &claim.damage.all);
        self.unreported.extend(slices.map(|index| (turn, *index)));
    }

    /// Recovers one job ahead of all other claims, or reports that it stalls.
    pub fn recover_first(&mut self, call: &mut Call, slot: Slot) {
        let turn = call.fleet.jobs().turn(slot, ClaimKind::Stalled);
        let rescue = Rescue { slot, cause: Cause::Failure };
        let tie_break = if self.stalled.len() > 1 {
            TieBreak::IgnoreBorrowers
        } else {
            TieBreak::SpareBorrowers
        };
        self.book(call);
        while let Some(claim) = self.open.get_mut(&turn) {
            // A step may have freed nodes in the racks of its other slices.
            claim.damage.untried.clone_from(&claim.damage.all);
            let step = |call: &mut Call| climb(call, rescue, &mut claim.damage, [], |_, _| false);
            if !call.for_claim(slot, None, tie_break, step) {
                break;
            }
            self.book(call);
        }
        self.report_stalls(call);
    }

    /// Tells the host of the ranks that are still without a node.
    pub(super) fn report_stalls(&mut self, call: &mut Call) {
        for (turn, index) in std::mem::take(&mut self.unreported) {
            if self.open.get(&turn).is_some_and(|claim| claim.damage.all.contains(&index)) {
                let slice = &call.fleet.record(turn.slot).slices[index as usize];
                let slice = slice.as_reported(call.fleet.topology());
                call.replace(turn.slot, index, slice, ActionKind::Stall, Cause::Failure.into());
            }
        }
        call.forget_journal();
    }
}
