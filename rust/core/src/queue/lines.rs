//! The queued jobs, in one line for each shape.
//!
//! When the first job of a line does not fit, none behind it does. So a cycle reads one job of each
//! shape and the jobs that it admits, however long the queue is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::fleet::Turn;
use crate::job::{Job, Scope, Size};

/// How far down a line backfill looks in order of arrival before it takes the shortest job.
const BACKFILL_DEPTH: usize = 32;

/// All that decides whether a job fits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    borrows: bool,
    size: Size,
    slice_size: u32,
    min_nodes: Option<u32>,
    spread: bool,
    managed: bool,
    scope: Option<Arc<Scope>>,
}

impl Shape {
    #[inline]
    fn of(job: &Job) -> Self {
        let Job { size, slice_size, min_nodes, spread, managed, .. } = *job;
        let (borrows, scope) = (job.borrows(), job.scope.clone());
        Self {
            borrows,
            size,
            slice_size: slice_size.min(job.ranks()),
            min_nodes,
            spread,
            managed,
            scope,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Line {
    turns: BTreeSet<Turn>,
    /// The protected jobs that gave a duration, by its bits, which sort as it does.
    by_duration: BTreeSet<(u64, Turn)>,
}

fn duration_key(job: &Job, turn: Turn) -> Option<(u64, Turn)> {
    job.duration_s.filter(|_| !job.borrows()).map(|duration_s| (duration_s.abs().to_bits(), turn))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lines(BTreeMap<Shape, Line>);

impl Lines {
    pub fn insert(&mut self, job: &Job, turn: Turn) {
        let line = self.0.entry(Shape::of(job)).or_default();
        line.turns.insert(turn);
        line.by_duration.extend(duration_key(job, turn));
    }

    /// Takes a queued job out, and returns the first of those left in its line.
    pub fn remove(&mut self, job: &Job, turn: Turn) -> Option<Turn> {
        let shape = Shape::of(job);
        let line = self.0.get_mut(&shape).expect("a queued job has a line");
        // It is nearly always the first, which is quickest to take.
        if let Some(first) = line.turns.pop_first().filter(|first| *first != turn) {
            line.turns.remove(&turn);
            line.turns.insert(first);
        }
        if let Some(key) = duration_key(job, turn) {
            line.by_duration.remove(&key);
        }
        let first = line.turns.first().copied();
        if first.is_none() {
            self.0.remove(&shape);
        }
        first
    }

    /// The jobs of the same line as `job`, in order.
    pub fn like(&self, job: &Job) -> impl Iterator<Item = Turn> + '_ {
        self.0.get(&Shape::of(job)).into_iter().flat_map(|line| line.turns.iter().copied())
    }

    /// How many jobs wait that are not borrowers.
    pub fn protected_count(&self) -> usize {
        self.0.iter().filter(|(shape, _)| !shape.borrows).map(|(_, line)| line.turns.len()).sum()
    }

    /// The first job of each line of borrowers, or of other jobs.
    pub fn firsts(&self, borrows: bool) -> impl Iterator<Item = Turn> + '_ {
        let lines = self.0.iter().filter(move |(shape, _)| shape.borrows == borrows);
        lines.filter_map(|(_, line)| line.turns.first().copied())
    }

    /// A job of the same line as `job` that `is_short` accepts, which it must if it accepts a longer.
    pub fn short_like(&self, job: &Job, is_short: impl Fn(Turn) -> bool) -> Option<Turn> {
        let line = self.0.get(&Shape::of(job))?;
        let shortest =
            line.by_duration.first().map(|(_, turn)| *turn).filter(|turn| is_short(*turn))?;
        line.turns
            .iter()
            .take(BACKFILL_DEPTH)
            .copied()
            .find(|turn| is_short(*turn))
            .or(Some(shortest))
    }
}
