//! What the host knows of one job.

use std::collections::BTreeSet;

use rackslice_core::{Job, Name, NodeId, Size};

use super::Kind;

/// The GPU mask of a job that holds whole nodes.
pub const WHOLE_NODE: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seat {
    pub node: Option<NodeId>,
    /// The rack in which the rank runs, or keeps its room while it waits.
    pub home: Option<usize>,
    /// The job has rejected the node, and has yet to be told to leave it.
    pub is_rejected: bool,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub job: Job,
    pub kind: Kind,
    pub group: Option<Name>,
    /// By rank. Empty while it is queued.
    pub seats: Vec<Seat>,
    pub gpus: u16,
    pub submitted: bool,
    pub evictions: u32,
    pub has_rejected: bool,
    pub stalled_at: Option<f64>,
    pub shrunk_at: Option<f64>,
    pub queued_at: f64,
    /// Whether it has got nodes since the last cycle began.
    pub is_newly_seated: bool,
    pub started_at: f64,
    pub saved_at: f64,
    pub resized_at: f64,
    pub moved_at: f64,
}

impl Record {
    pub fn new(job: Job) -> Self {
        Self {
            kind: Kind::of(&job),
            job,
            group: None,
            seats: Vec::new(),
            gpus: 0,
            submitted: false,
            evictions: 0,
            has_rejected: false,
            stalled_at: None,
            shrunk_at: None,
            queued_at: f64::NEG_INFINITY,
            is_newly_seated: false,
            started_at: f64::NEG_INFINITY,
            saved_at: f64::NEG_INFINITY,
            resized_at: f64::NEG_INFINITY,
            moved_at: f64::NEG_INFINITY,
        }
    }

    pub fn set_job(&mut self, job: Job) {
        (self.kind, self.job) = (Kind::of(&job), job);
    }

    pub fn nodes(&self) -> impl Iterator<Item = Option<NodeId>> + '_ {
        self.seats.iter().map(|seat| seat.node)
    }

    pub fn is_task(&self) -> bool {
        matches!(self.job.size, Size::Gpus(_))
    }

    pub fn borrows(&self) -> bool {
        self.kind == Kind::Borrower
    }

    pub fn is_protected(&self) -> bool {
        self.job.managed && !self.job.preemptible
    }

    pub fn racks(&self) -> Vec<usize> {
        Vec::from_iter(BTreeSet::from_iter(self.seats.iter().filter_map(|seat| seat.home)))
    }

    pub fn is_queued(&self) -> bool {
        self.seats.is_empty()
    }

    pub fn is_shrunk(&self) -> bool {
        self.job.managed && (1..self.job.ranks() as usize).contains(&self.seats.len())
    }

    /// The GPUs that it holds on each of its nodes.
    pub fn mask(&self) -> u16 {
        if self.is_task() { self.gpus } else { WHOLE_NODE }
    }

    pub fn slice_size(&self) -> usize {
        self.job.slice_size as usize
    }

    pub fn slices(&self) -> std::slice::Chunks<'_, Seat> {
        self.seats.chunks(self.slice_size())
    }

    pub fn slice(&self, index: usize) -> &[Seat] {
        self.slices().nth(index).expect("the job has no such slice")
    }

    /// Its ranks without one slice, if it is elastic enough. A short last slice goes too.
    pub fn ranks_without(&self, index: usize) -> Option<usize> {
        let full = self.seats.len() / self.slice_size();
        let ranks = (full - usize::from(index < full)) * self.slice_size();
        (ranks >= self.job.min_nodes? as usize).then_some(ranks)
    }

    /// The top ranks go. If the lost slice lies below them, it takes over the top slice's seats.
    pub fn seats_without(&self, index: usize) -> Vec<Seat> {
        let ranks = self.ranks_without(index).expect("the job is not elastic enough to shrink");
        let (mut seats, size) = (self.seats.clone(), self.slice_size());
        if index * size < ranks {
            seats.copy_within(ranks..ranks + size, index * size);
        }
        seats.truncate(ranks);
        seats
    }
}
