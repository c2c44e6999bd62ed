//! Hiding the racks of waiting jobs from the jobs behind them, for the length of one pass.

use smallvec::SmallVec;

use super::Agenda;
use super::reservation::Waiter;
use crate::fleet::{Fleet, Turn};
use crate::topology::RackId;

#[derive(Default)]
pub struct Withholding {
    /// The waiting jobs whose racks are worked out only when a later job is about to take room.
    pub waiters: SmallVec<[Turn; 4]>,
    /// Whether the last queued job with racks kept may wait for ever, on an earlier job.
    is_head_stuck: Option<bool>,
    racks: Vec<RackId>,
    until: Option<f64>,
    first_end: Option<f64>,
}

impl Withholding {
    /// A job that ends by this time delays none of the waiters.
    pub fn until(&self) -> f64 {
        self.until.unwrap_or(f64::INFINITY)
    }

    /// The earliest end, not yet past, that the choice of racks has counted on.
    pub fn first_end(&self) -> f64 {
        self.first_end.unwrap_or(f64::INFINITY)
    }

    /// The first stalled job needs a rack to move to as much as a queued job does.
    pub fn wait_for_stalled(&mut self, fleet: &Fleet) {
        let first = fleet.damaged.first().filter(|_| fleet.policy.move_slices);
        self.waiters.extend(first.map(|(turn, _)| *turn));
    }

    /// Withholds the racks of the waiters that come before this turn.
    pub fn ahead_of(&mut self, turn: Turn, fleet: &mut Fleet, agenda: &mut Agenda) {
        self.waiters.sort_unstable();
        while self.waiters.first().is_some_and(|waiter| *waiter < turn) {
            let waiter = self.waiters.remove(0);
            self.withhold_for(waiter, fleet, agenda);
        }
    }

    /// Racks are kept for a job behind the head only while the head may never start, and only if
    /// later jobs are all that could keep that job waiting.
    fn withhold_for(&mut self, turn: Turn, fleet: &mut Fleet, agenda: &mut Agenda) -> Option<()> {
        let is_queued = !fleet.jobs[turn.slot].is_running();
        if is_queued && self.is_head_stuck == Some(false) {
            return None;
        }
        let ((wait, racks), first_end) = Waiter::new(fleet, turn)?.reserve(fleet, agenda)?;
        self.first_end = Some(self.first_end().min(first_end));
        if is_queued
            && self.is_head_stuck.replace(wait.is_behind_earlier).is_some()
            && wait.is_behind_earlier
        {
            return None;
        }
        fleet.withhold(&racks, true);
        self.racks.extend(racks);
        self.until = Some(self.until().min(f64::from_bits(wait.until)));
        Some(())
    }

    pub fn reopen(&mut self, fleet: &mut Fleet) {
        fleet.withhold(&std::mem::take(self).racks, false);
    }
}
