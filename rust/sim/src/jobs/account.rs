//! One job's clock: when it works, pauses and saves, and what it loses.

use crate::outcome::Buckets;
use crate::workload::Request;

pub(super) struct Account {
    pub request: Request,
    pub gpus_per_rank: u32,
    pub submitted_s: f64,
    pub started: bool,
    /// Its size now. While it is queued, the size that it asks for.
    pub ranks: u32,
    pub ranks_held: u32,
    /// When a failure last stopped it.
    pub failed_s: f64,
    pub resumes_s: f64,
    pub evictions: u32,
    pub gpu_seconds: Spent,
    settled_s: f64,
    remaining_s: f64,
    /// Running time since its last checkpoint. Its size cannot have changed since.
    unsaved_s: f64,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Spent {
    pub work: f64,
    pub lost: f64,
    restarting: f64,
    stalled: f64,
    /// Its whole size, for as long as it should have been running.
    pub due: f64,
    /// The part of `due` in which it lacked nodes.
    pub absent: f64,
}

impl Account {
    pub fn new(request: Request, gpus_per_node: u32, now: f64) -> Self {
        Self {
            request,
            gpus_per_rank: request.shape.gpus_per_rank(gpus_per_node),
            submitted_s: now,
            started: false,
            ranks: request.shape.whole_nodes(gpus_per_node).max(1),
            ranks_held: 0,
            failed_s: f64::NEG_INFINITY,
            resumes_s: now,
            evictions: 0,
            gpu_seconds: Spent::default(),
            settled_s: now,
            remaining_s: request.run_s,
            unsaved_s: 0.0,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.ranks_held == self.ranks
    }

    pub fn gpus(&self) -> u64 {
        u64::from(self.ranks) * u64::from(self.gpus_per_rank)
    }

    /// Books the time up to `now`. Call it before changing anything.
    pub fn settle(&mut self, now: f64, checkpoint_s: f64) {
        let elapsed_s = now - self.settled_s;
        let held = f64::from(self.ranks_held) * f64::from(self.gpus_per_rank);
        let is_due = self.started || self.request.run_s.is_infinite();
        let due = if is_due { elapsed_s * self.gpus() as f64 } else { 0.0 };
        self.gpu_seconds.due += due;
        if self.is_whole() {
            let paused_s = (self.resumes_s - self.settled_s).clamp(0.0, elapsed_s);
            let ran_s = elapsed_s - paused_s;
            self.gpu_seconds.restarting += paused_s * held;
            self.gpu_seconds.work += ran_s * held;
            self.remaining_s -= ran_s;
            if checkpoint_s > 0.0 {
                self.unsaved_s = (self.unsaved_s + ran_s) % checkpoint_s;
            }
        } else {
            self.gpu_seconds.stalled += elapsed_s * held;
            self.gpu_seconds.absent += due;
        }
        self.settled_s = now;
    }

    pub fn save(&mut self) {
        self.unsaved_s = 0.0;
    }

    pub fn roll_back(&mut self) {
        let lost = self.unsaved_s * self.gpus() as f64;
        self.gpu_seconds.work -= lost;
        self.gpu_seconds.lost += lost;
        self.remaining_s += std::mem::take(&mut self.unsaved_s);
    }

    /// When it finishes if left alone, and when it next saves.
    pub fn finish_and_checkpoint_s(&self, checkpoint_s: f64) -> (f64, f64) {
        let runs_from_s = self.settled_s.max(self.resumes_s);
        (runs_from_s + self.remaining_s.max(0.0), runs_from_s + checkpoint_s - self.unsaved_s)
    }

    pub fn add_to(&self, buckets: &mut Buckets) {
        let work =
            if self.request.borrower { &mut buckets.borrowed } else { &mut buckets.protected };
        *work += self.gpu_seconds.work;
        buckets.lost += self.gpu_seconds.lost;
        buckets.restarting += self.gpu_seconds.restarting;
        buckets.stalled += self.gpu_seconds.stalled;
    }
}
