//! A job's round of working and then pausing to save, and the work that is not saved yet.

use crate::scenario::Costs;

pub(super) struct Checkpoints {
    /// Zero if no work is ever lost, and so none is saved.
    interval_s: f64,
    pause_s: f64,
    /// How far the round has come. Beyond `interval_s`, the job is saving.
    phase_s: f64,
    /// The work since the last finished checkpoint, as running time of the whole job.
    unsaved_s: f64,
}

impl Checkpoints {
    pub fn new(costs: &Costs) -> Self {
        let pause_s = if costs.checkpoint_s > 0.0 { costs.checkpoint_pause_s } else { 0.0 };
        Self { interval_s: costs.checkpoint_s, pause_s, phase_s: 0.0, unsaved_s: 0.0 }
    }

    /// A `share` of the job is up for `up_s`. Returns how much of that time it works.
    pub fn advance(&mut self, up_s: f64, share: f64) -> f64 {
        if self.interval_s == 0.0 {
            return up_s;
        }
        let (round_s, end_s) = (self.interval_s + self.pause_s, self.phase_s + up_s);
        let before_s = self.phase_s.min(self.interval_s);
        self.phase_s = end_s % round_s;
        let after_s = self.phase_s.min(self.interval_s);
        let rounds = ((end_s - self.phase_s) / round_s).round();
        let worked_s =
            if self.pause_s == 0.0 { up_s } else { rounds * self.interval_s + after_s - before_s };
        self.unsaved_s =
            if rounds > 0.0 { after_s * share } else { self.unsaved_s + worked_s * share };
        worked_s
    }

    /// How long the job must be up to work for `work_s`. It does not save once it has finished.
    pub fn time_to_work_s(&self, work_s: f64) -> f64 {
        if self.pause_s == 0.0 || work_s == 0.0 {
            return work_s;
        }
        let total_s = self.phase_s.min(self.interval_s) + work_s;
        let pauses = (total_s / self.interval_s).ceil() - 1.0;
        (total_s + pauses * self.pause_s - self.phase_s).max(0.0)
    }

    /// When the next checkpoint is finished, if the job is up from `from_s` on.
    pub fn next_s(&self, from_s: f64) -> f64 {
        if self.interval_s == 0.0 {
            return f64::INFINITY;
        }
        from_s + (self.interval_s + self.pause_s) - self.phase_s
    }

    /// Saves now. Returns how long that takes: nothing with no new work, less if it has begun.
    pub fn save(&mut self) -> f64 {
        let spent_s = (self.phase_s - self.interval_s).max(0.0);
        if self.take_unsaved_s() > 0.0 { self.pause_s - spent_s } else { 0.0 }
    }

    /// Starts the round again.
    pub fn take_unsaved_s(&mut self) -> f64 {
        self.phase_s = 0.0;
        std::mem::take(&mut self.unsaved_s)
    }

    /// The same work is less running time of a larger job.
    pub fn resize(&mut self, old_ranks: u32, new_ranks: u32) {
        self.unsaved_s *= f64::from(old_ranks) / f64::from(new_ranks);
    }
}
