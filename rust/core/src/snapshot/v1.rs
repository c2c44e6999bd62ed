//! Format version 1, in postcard's encoding, where the order of fields is their meaning. These
//! types are frozen, and `v2` builds on them. Nothing reads `cycle_due`, `reservations` and
//! `retries`, but they keep their places.
//!
//! Nodes and racks are numbered in input order. Times are seconds, and -∞ is never.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct State<'a> {
    #[serde(borrow)]
    pub topology: Topology<'a>,
    pub policy: Policy,
    pub now: f64,
    pub revision: u64,
    pub next_arrival: u64,
    pub cycle_due: f64,
    pub moved_at: f64,
    pub failed: Vec<u32>,
    pub drained_at: Vec<(u32, f64)>,
    pub histories: Vec<History>,
    /// In order of arrival.
    pub jobs: Vec<Job<'a>>,
    pub reservations: Vec<Reservation>,
    pub retries: Vec<Retry>,
}

#[derive(Serialize, Deserialize)]
pub struct Topology<'a> {
    #[serde(borrow)]
    pub levels: Vec<&'a str>,
    pub gpus_per_node: u8,
    pub racks: Vec<Rack<'a>>,
}

#[derive(Serialize, Deserialize)]
pub struct Rack<'a> {
    #[serde(borrow)]
    pub path: Vec<&'a str>,
    pub size: u8,
    pub nodes: Vec<&'a str>,
}

#[derive(Serialize, Deserialize)]
pub struct Policy {
    /// `None` is "pooled".
    pub spares: Option<u8>,
    pub lend: bool,
    /// `None` is "auto".
    pub standby: Option<u32>,
    pub preempt: bool,
    pub move_slices: bool,
    pub standby_slice_size: u32,
    pub unavailability: f64,
    pub risk: f64,
    pub eviction_grace_s: f64,
    pub drain_deadline_s: f64,
    pub stall_timeout_s: Option<f64>,
    pub regrow_after_s: f64,
    pub checkpoint_wait_s: f64,
    pub probation_s: f64,
    pub repeat_failures: Option<u32>,
    pub backfill: bool,
    pub defrag: bool,
    pub defrag_max_nodes: Option<u32>,
    pub move_cooldown_s: f64,
}

#[derive(Serialize, Deserialize)]
pub struct History {
    pub node: u32,
    pub failures: u32,
    pub streak: u32,
    pub repaired_at: f64,
}

#[derive(Serialize, Deserialize)]
pub enum Size {
    Nodes(u32),
    Gpus(u8),
}

#[derive(Serialize, Deserialize)]
pub struct Job<'a> {
    pub name: &'a str,
    pub size: Size,
    pub slice_size: u32,
    pub min_nodes: Option<u32>,
    pub priority: i32,
    pub preemptible: bool,
    pub movable: bool,
    pub spread: bool,
    pub managed: bool,
    pub duration_s: Option<f64>,
    pub within: Option<&'a str>,
    pub racks: Option<Vec<&'a str>>,

    pub arrival: u64,
    pub submitted: bool,
    pub grew: bool,
    pub flaps: u8,
    pub evictions: u32,
    pub started_at: f64,
    pub saved_at: f64,
    pub resized_at: f64,
    pub moved_at: f64,
    pub stalled_at: Option<f64>,
    /// By rank. Empty for a queued job.
    pub seats: Vec<Seat>,
    /// Bit `i` is GPU `i`.
    pub gpus: u16,
}

#[derive(Serialize, Deserialize)]
pub enum Seat {
    Node(u32),
    /// It waits for a node, with a claim on this rack.
    Waiting(Option<u32>),
}

#[derive(Serialize, Deserialize)]
pub struct Reservation {
    pub arrival: u64,
    pub racks: Vec<u32>,
    pub changed: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Retry {
    pub arrival: u64,
    pub nodes_free: u32,
    pub failed_at: f64,
    pub doublings: u8,
    pub is_owed: bool,
}

/// Builds a struct from the like-named fields of another, and from those given after the semicolon.
macro_rules! copy {
    ($from:expr => $($to:ident)::+ { $($same:ident),*; $($rest:tt)* }) => {
        $($to)::+ { $($same: $from.$same,)* $($rest)* }
    };
}
pub(super) use copy;

/// The same for the policy, whose plain fields both directions share.
macro_rules! copy_policy {
    ($from:expr => $($to:ident)::+ { $($rest:tt)* }) => {
        $crate::snapshot::v1::copy!($from => $($to)::+ {
            lend, preempt, move_slices, standby_slice_size, unavailability, risk, eviction_grace_s,
            drain_deadline_s, stall_timeout_s, regrow_after_s, checkpoint_wait_s, probation_s,
            repeat_failures, backfill, defrag, defrag_max_nodes, move_cooldown_s; $($rest)*
        })
    };
}
pub(super) use copy_policy;
