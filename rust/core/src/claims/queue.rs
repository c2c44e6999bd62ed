//! The queued jobs, in one line for each shape.
//!
//! A job could use no room that the first of its line could not use first. So only the first is
//! woken and reserves, however long the queue is. The others pass it only by backfill.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::fleet::{Record, Turn};
use crate::job::{Job, Scope, Size};

/// All that decides whether a job fits.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    borrows: bool,
    /// Its size, `slice_size`, `min_nodes` and flags as one number, which is quicker to compare.
    sizes: u128,
    scope: Option<Arc<Scope>>,
    /// The arrival of a job that has rejected nodes, or is in a group.
    own: Option<u64>,
}

impl Shape {
    /// A strict queue is one line, and one more for borrowers.
    #[inline(always)]
    fn of(
        Record { job, life, arrival, lane, group, forgoes_standby, .. }: &Record,
        allows_passing: bool,
    ) -> Self {
        let borrows = job.borrows();
        if !allows_passing {
            return Self { borrows, ..Self::default() };
        }
        let gpus = if let Size::Gpus(gpus) = job.size { gpus } else { 0 };
        let asks = lane.spares.map_or(0, |spares| spares + 1)
            | u8::from(job.exclusive) << 6
            | u8::from(*forgoes_standby) << 7;
        let flags = u32::from_le_bytes([gpus, job.spread.into(), job.managed.into(), asks]);
        let fields =
            [job.ranks(), job.slice_size.min(job.ranks()), job.min_nodes.unwrap_or(0), flags];
        let sizes = fields.into_iter().fold(0, |all, field| all << 32 | u128::from(field));
        Self {
            borrows,
            sizes,
            scope: job.scope.clone(),
            own: (life.has_rejected || group.is_some()).then_some(*arrival),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Line {
    turns: BTreeSet<Turn>,
    /// The jobs that gave a duration, by its bits, which sort as it does.
    by_duration: BTreeSet<(u64, Turn)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    lines: BTreeMap<Shape, Line>,
    allows_passing: bool,
    /// How many of its jobs are not borrowers.
    protected: usize,
}

impl Queue {
    pub fn new(allows_passing: bool) -> Self {
        Self { lines: BTreeMap::new(), allows_passing, protected: 0 }
    }

    #[inline]
    fn duration_key(&self, job: &Job, turn: Turn) -> Option<(u64, Turn)> {
        let duration_s = job.duration_s.filter(|_| self.allows_passing)?;
        Some((duration_s.abs().to_bits(), turn))
    }

    fn line(&self, record: &Record) -> Option<&Line> {
        self.lines.get(&Shape::of(record, self.allows_passing))
    }

    /// Adds a job, and returns the one that was first in its line.
    pub fn insert(&mut self, record: &Record, turn: Turn) -> Option<Turn> {
        let key = self.duration_key(&record.job, turn);
        let line = self.lines.entry(Shape::of(record, self.allows_passing)).or_default();
        let first = line.turns.first().copied();
        line.turns.insert(turn);
        line.by_duration.extend(key);
        self.protected += usize::from(!turn.borrows());
        first
    }

    /// Takes a job out. If it was the first of its line, returns the next.
    #[inline]
    pub fn remove(&mut self, record: &Record, turn: Turn) -> Option<Turn> {
        let (shape, key) =
            (Shape::of(record, self.allows_passing), self.duration_key(&record.job, turn));
        let line = self.lines.get_mut(&shape).expect("a queued job has a line");
        self.protected -= usize::from(!turn.borrows());
        if let Some(key) = key {
            line.by_duration.remove(&key);
        }
        // It is nearly always the first, which is quickest to take.
        if let Some(first) = line.turns.pop_first().filter(|first| *first != turn) {
            line.turns.remove(&turn);
            line.turns.insert(first);
            return None;
        }
        let next = line.turns.first().copied();
        if next.is_none() {
            self.lines.remove(&shape);
        }
        next
    }

    pub fn contains(&self, record: &Record, turn: Turn) -> bool {
        self.line(record).is_some_and(|line| line.turns.contains(&turn))
    }

    pub fn all(&self) -> impl Iterator<Item = Turn> + '_ {
        self.lines.values().flat_map(|line| line.turns.iter().copied())
    }

    /// The jobs of the same line as this one, in order.
    pub fn like(&self, record: &Record) -> impl Iterator<Item = Turn> + '_ {
        self.line(record).into_iter().flat_map(|line| line.turns.iter().copied())
    }

    pub fn protected_count(&self) -> usize {
        self.protected
    }

    /// The first job of each line of borrowers, or of other jobs.
    pub fn firsts(&self, borrows: bool) -> impl Iterator<Item = Turn> + '_ {
        let lines = self.lines.iter().filter(move |(shape, _)| shape.borrows == borrows);
        lines.filter_map(|(_, line)| line.turns.first().copied())
    }

    /// The job of the same line as this one that gave the shortest duration.
    pub fn shortest_like(&self, record: &Record) -> Option<Turn> {
        self.line(record)?.by_duration.first().map(|(_, turn)| *turn)
    }
}
