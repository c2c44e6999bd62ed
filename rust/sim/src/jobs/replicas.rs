//! The parts of a job that each hold all of its state, and which of them have lost it.

use std::collections::BTreeMap;

use rackslice_core::{ActionKind, Transfer};

pub(super) struct Replicas {
    /// Ranks to a replica. The job's last may have fewer.
    size: u32,
    /// By index: those whose nodes have changed since they last ran. Usually there are few.
    out: BTreeMap<u32, Out>,
}

#[derive(Clone, Copy)]
struct Out {
    ranks_missing: u32,
    failed_s: f64,
    resumes_s: f64,
}

/// The ranks of a job that cannot work.
#[derive(Default)]
pub(super) struct Idle {
    pub restarting: u32,
    /// Those that lack a node, and those that wait for them.
    pub stalled: u32,
    /// The part of `stalled` that lacks a node.
    pub missing: u32,
}

impl Replicas {
    pub fn new(size: u32) -> Self {
        Self { size: size.max(1), out: BTreeMap::new() }
    }

    /// Follows an action that leaves the job with `ranks`. Returns the replicas that must restart.
    pub fn follow(
        &mut self,
        kind: ActionKind,
        transfers: &[Transfer],
        ranks: u32,
        failed_s: Option<f64>,
    ) -> Vec<u32> {
        let mut kept = Vec::from_iter(transfers.iter().filter(|transfer| transfer.rank < ranks));
        if kind == ActionKind::Shrink {
            // The top slice takes over the ranks of the lost one. Its replicas only change index.
            let handed_over = kept.len() as u32 / self.size;
            if let Some(first) = kept.first().filter(|_| handed_over > 0) {
                for offset in 0..handed_over {
                    let index = first.rank / self.size + offset;
                    self.out.remove(&index);
                    let heir = self.out.remove(&(ranks / self.size + offset));
                    self.out.extend(heir.map(|heir| (index, heir)));
                }
                kept.clear();
            }
            self.out.retain(|&index, _| index < ranks.div_ceil(self.size));
        }
        let mut restarted = Vec::new();
        for group in kept.chunk_by(|one, next| one.rank / self.size == next.rank / self.size) {
            let index = group[0].rank / self.size;
            let new = Out { ranks_missing: 0, failed_s: f64::NEG_INFINITY, resumes_s: 0.0 };
            let out = self.out.entry(index).or_insert(new);
            if let Some(failed_s) = failed_s.filter(|_| out.ranks_missing == 0) {
                out.failed_s = failed_s;
            }
            let left = group.iter().filter(|transfer| transfer.old.is_some()).count() as u32;
            let taken = group.iter().filter(|transfer| transfer.new.is_some()).count() as u32;
            if kind != ActionKind::Grow {
                out.ranks_missing = (out.ranks_missing + left).saturating_sub(taken);
            }
            restarted.push(index);
        }
        restarted
    }

    /// Keeps these replicas out until a time, which depends on when each last failed.
    pub fn pause(&mut self, indexes: &[u32], resumes_s: impl Fn(f64) -> f64) {
        for index in indexes {
            let out = self.out.get_mut(index).expect("a replica that restarts is out");
            out.resumes_s = out.resumes_s.max(resumes_s(out.failed_s));
        }
    }

    /// Whether one of them still holds the state.
    pub fn any_survives(&self, ranks: u32) -> bool {
        (self.out.len() as u32) < ranks.div_ceil(self.size)
    }

    /// Whether the replica of this rank has all its nodes.
    pub fn is_whole(&self, rank: u32) -> bool {
        self.out.get(&(rank / self.size)).is_none_or(|out| out.ranks_missing == 0)
    }

    pub fn idle(&self, ranks: u32) -> Idle {
        let mut idle = Idle::default();
        for (index, out) in &self.out {
            let size = self.size.min(ranks - index * self.size);
            if out.ranks_missing == 0 {
                idle.restarting += size;
            } else {
                idle.stalled += size;
                idle.missing += out.ranks_missing.min(size);
            }
        }
        idle
    }

    /// When the next one has restarted.
    pub fn next_return_s(&self) -> f64 {
        let whole = self.out.values().filter(|out| out.ranks_missing == 0);
        whole.map(|out| out.resumes_s).fold(f64::INFINITY, f64::min)
    }

    pub fn take_back(&mut self, now: f64) {
        self.out.retain(|_, out| out.ranks_missing > 0 || out.resumes_s > now);
    }

    /// All of them have the same state again.
    pub fn clear(&mut self) {
        self.out.clear();
    }
}
