//! What one run measured.

use serde::Serialize;

use crate::map::RackMap;
use crate::waits::Waits;

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub gpu_seconds: Buckets,
    /// The share of protected jobs' time since their first start, weighted by their size, that
    /// they spent stalled or back in the queue.
    pub stall_share: f64,
    pub counts: Counts,
    pub borrower_lost_gpu_seconds: f64,
    pub waits: Waits,
    /// The borrowers that were evicted at least once.
    pub borrowers: Vec<Borrower>,
    pub map: Option<RackMap>,
}

/// The first five are summed job by job and the others rack by rack. Neither half is a
/// remainder, so their adding up to the fleet checks both.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub struct Buckets {
    pub protected: f64,
    pub borrowed: f64,
    pub lost: f64,
    pub restarting: f64,
    pub stalled: f64,
    pub reserve: f64,
    pub stranded: f64,
    pub no_demand: f64,
    pub down: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct Counts {
    /// Node outages that began during the run.
    pub failures: u64,
    /// Times that a failure stopped a protected job, or slices of one whose others go on.
    pub interruptions: u64,
    pub swaps: u64,
    pub slice_moves: u64,
    pub defrag_moves: u64,
    pub stalls: u64,
    pub shrinks: u64,
    pub regrowths: u64,
    pub requeues: u64,
    pub preemptions: u64,
    /// Of borrowers, whether they gave way or lost their node.
    pub evictions: u64,
    pub jobs_finished: u64,
    pub borrowers_finished: u64,
    /// Jobs and borrowers that the fleet could never hold.
    pub too_large: u64,
    /// Protected jobs that were queued and found no room: endless ones that waited for the whole
    /// run, and others that the policy would not start even on an empty, healthy fleet.
    pub never_fit: u64,
}

#[derive(Debug, Serialize)]
pub struct Borrower {
    /// Its stream, and its place in that stream's order of arrival.
    pub origin: (usize, u64),
    pub gpus: u64,
    pub evictions: u32,
    pub lost_gpu_seconds: f64,
    pub work_gpu_seconds: f64,
}
