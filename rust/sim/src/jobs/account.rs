//! One job's clock: when it works, pauses and saves, and what it loses.

use rackslice_core::{ActionKind, Transfer};

use super::checkpoints::Checkpoints;
use super::replicas::{Idle, Replicas};
use crate::outcome::Buckets;
use crate::scenario::{Costs, Recovery};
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
    /// When the pause of the whole job ends.
    pub resumes_s: f64,
    pub evictions: u32,
    pub gpu_seconds: Spent,
    settled_s: f64,
    remaining_s: f64,
    checkpoints: Checkpoints,
    recovery: Recovery,
    replicas: Replicas,
}

/// What an action restarts.
pub(super) struct Restart {
    /// `None` is the whole job.
    pub slices: Option<Vec<u32>>,
    /// A part of the job still holds its state, so no checkpoint is needed.
    pub from_peer: bool,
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
    pub fn new(request: Request, gpus_per_node: u32, costs: &Costs, now: f64) -> Self {
        let recovery = if request.borrower { Recovery::Checkpoint } else { costs.recovery };
        let replica_size = if recovery == Recovery::Slice { request.shape.slice_size } else { 1 };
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
            checkpoints: Checkpoints::new(costs),
            recovery,
            replicas: Replicas::new(replica_size),
        }
    }

    pub fn is_whole(&self) -> bool {
        self.ranks_held == self.ranks
    }

    pub fn gpus(&self) -> u64 {
        u64::from(self.ranks) * u64::from(self.gpus_per_rank)
    }

    /// Whether a failure of this rank is news: what it would stop does not lack a node already.
    pub fn is_whole_around(&self, rank: u32) -> bool {
        match self.recovery {
            Recovery::Slice => self.replicas.is_whole(rank),
            Recovery::Checkpoint | Recovery::Peer => self.is_whole(),
        }
    }

    fn idle(&self) -> Idle {
        if self.recovery == Recovery::Slice && self.ranks_held > 0 {
            self.replicas.idle(self.ranks)
        } else if self.is_whole() {
            Idle::default()
        } else {
            Idle { restarting: 0, stalled: self.ranks, missing: self.ranks - self.ranks_held }
        }
    }

    /// Books the time up to `now`. Call it before changing anything, and when a slice returns.
    pub fn settle(&mut self, now: f64) {
        let elapsed_s = now - self.settled_s;
        let gpus_per_rank = f64::from(self.gpus_per_rank);
        let gpus = |ranks: u32| f64::from(ranks) * gpus_per_rank;
        let idle = self.idle();
        if self.started || self.request.run_s.is_infinite() {
            self.gpu_seconds.due += elapsed_s * gpus(self.ranks);
            self.gpu_seconds.absent += elapsed_s * gpus(idle.stalled);
        }
        self.gpu_seconds.stalled += elapsed_s * gpus(idle.stalled - idle.missing);
        self.gpu_seconds.restarting += elapsed_s * gpus(idle.restarting);
        let running = self.ranks - idle.stalled - idle.restarting;
        if running > 0 {
            let share = f64::from(running) / f64::from(self.ranks);
            let paused_s = (self.resumes_s - self.settled_s).clamp(0.0, elapsed_s);
            let up_s = elapsed_s - paused_s;
            let worked_s = self.checkpoints.advance(up_s, share);
            self.gpu_seconds.restarting += (paused_s + (up_s - worked_s)) * gpus(running);
            self.gpu_seconds.work += worked_s * gpus(running);
            self.remaining_s -= worked_s * share;
            if self.recovery == Recovery::Peer && up_s > 0.0 {
                self.replicas.clear();
            }
        }
        self.settled_s = now;
    }

    /// Follows an action that leaves the job with `ranks`.
    pub fn follow(
        &mut self,
        kind: ActionKind,
        transfers: &[Transfer],
        ranks: u32,
        failed_s: Option<f64>,
    ) -> Restart {
        let is_whole_job = matches!(kind, ActionKind::Start | ActionKind::Stop | ActionKind::Evict);
        if self.recovery == Recovery::Checkpoint || is_whole_job {
            self.replicas.clear();
            return Restart { slices: None, from_peer: false };
        }
        let restarted = self.replicas.follow(kind, transfers, ranks, failed_s);
        Restart {
            slices: (self.recovery == Recovery::Slice).then_some(restarted),
            from_peer: self.replicas.any_survives(ranks),
        }
    }

    /// Pauses these slices, or the whole job, until a time that depends on their last failure.
    pub fn pause(&mut self, slices: Option<&[u32]>, resumes_s: impl Fn(f64) -> f64) {
        match slices {
            Some(slices) => self.replicas.pause(slices, resumes_s),
            None => self.resumes_s = self.resumes_s.max(resumes_s(self.failed_s)),
        }
    }

    pub fn resize(&mut self, ranks: u32) {
        self.checkpoints.resize(self.ranks, ranks);
        self.ranks = ranks;
    }

    /// Returns how long the job must pause for it.
    pub fn save(&mut self) -> f64 {
        self.checkpoints.save()
    }

    pub fn roll_back(&mut self) {
        let unsaved_s = self.checkpoints.take_unsaved_s();
        let lost = unsaved_s * self.gpus() as f64;
        self.gpu_seconds.work -= lost;
        self.gpu_seconds.lost += lost;
        self.remaining_s += unsaved_s;
    }

    /// When it finishes, or reports a checkpoint, if the same slices go on running.
    ///
    /// Only an elastic job's checkpoints matter to the scheduler. The others' are worked out when
    /// they are needed, which saves an event every half hour for each job.
    pub fn next_report_s(&self) -> f64 {
        let idle = self.idle();
        let running = self.ranks - idle.stalled - idle.restarting;
        let runs_from_s = self.settled_s.max(self.resumes_s);
        if running == 0 {
            f64::INFINITY
        } else if self.request.run_s.is_finite() {
            let work_s = self.remaining_s.max(0.0) * (f64::from(self.ranks) / f64::from(running));
            runs_from_s + self.checkpoints.time_to_work_s(work_s)
        } else if self.request.shape.min_nodes.is_some() {
            self.checkpoints.next_s(runs_from_s)
        } else {
            f64::INFINITY
        }
    }

    /// The next report, or the return of a slice, which changes the job's speed.
    pub fn next_event_s(&self) -> f64 {
        match self.recovery {
            Recovery::Slice => self.next_report_s().min(self.replicas.next_return_s()),
            Recovery::Checkpoint | Recovery::Peer => self.next_report_s(),
        }
    }

    /// Lets the slices that have restarted work again.
    pub fn take_back_slices(&mut self, now: f64) {
        if self.recovery == Recovery::Slice {
            self.replicas.take_back(now);
        }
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
