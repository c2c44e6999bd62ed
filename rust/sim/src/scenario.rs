//! What is simulated. The caller checks the values.

use serde::Deserialize;

use crate::faults::Faults;
use crate::maintenance::Maintenance;
use crate::workload::{Bounds, Shape, Source};

/// What is the same for every contender, apart from the topology.
#[derive(Debug, Clone, Deserialize)]
pub struct Scenario {
    pub duration_s: f64,
    pub faults: Faults,
    pub streams: Vec<Stream>,
    #[serde(default)]
    pub maintenance: Vec<Maintenance>,
}

/// Jobs that come from one place, all protected or all borrowers.
#[derive(Debug, Clone, Deserialize)]
pub struct Stream {
    pub source: Source,
    pub borrower: bool,
}

/// How long a job pauses, and how much work it can lose.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Costs {
    pub detection_s: f64,
    pub restart_s: f64,
    /// Added to the pause when an evicted job must leave first.
    pub eviction_s: f64,
    /// Added when recovery moves a slice to another rack.
    pub slice_move_s: f64,
    /// Added when the job went back through the queue.
    pub requeue_s: f64,
    /// Running time between checkpoints. Zero means that no work is ever lost.
    pub checkpoint_s: f64,
    /// How long a job pauses for each checkpoint.
    pub checkpoint_pause_s: f64,
    pub recovery: Recovery,
}

/// How a protected job goes on after a change of its nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    /// The whole job restarts from its last checkpoint.
    Checkpoint,
    /// The whole job pauses, and any rank that kept its node has the state.
    Peer,
    /// Only the slice pauses, and any slice that kept its nodes has the state.
    Slice,
}

/// One of the ways to run the fleet that a scenario compares, apart from its `Policy`.
#[derive(Debug, Clone, Deserialize)]
pub struct Contender {
    pub model: Model,
    pub costs: Costs,
    /// Replaces the slice size of the scenario's protected jobs.
    pub slice_size: Option<u32>,
    /// Protected jobs that never end. Their shape depends on what the contender supports.
    pub training: Vec<Shape>,
    /// If given, they are one group.
    #[serde(default)]
    pub training_group: Option<Bounds>,
}

/// Who decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Model {
    /// The `Scheduler`, as shipped.
    Rackslice,
    /// The `Scheduler` places jobs, but a failure sends the whole job back to the queue.
    Requeue,
    /// The `Scheduler` with every slice cut to one node, so that only topology is taken away.
    Blind,
    /// A model of Slurm's block placement, with a requeue on failure.
    Slurm,
}

/// What to record beyond the totals.
#[derive(Debug, Clone, Copy, Default)]
pub struct Detail {
    pub borrowers: bool,
    pub map: bool,
}
