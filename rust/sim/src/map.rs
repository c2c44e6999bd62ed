//! A picture of the first racks over time, of bounded size whatever the fleet and the run.

use rackslice_core::RackId;
use serde::Serialize;

const MAX_RACKS: usize = 128;
const STEPS: usize = 360;
const MAX_EVENTS: usize = 4_000;

#[derive(Debug, Serialize)]
pub struct RackMap {
    step_s: f64,
    /// By rack and step: the mean shares of the rack that are protected, borrowed and down.
    cells: Vec<Vec<[f32; 3]>>,
    events: Vec<(f64, u32, Mark)>,
    events_seen: u64,
    /// One event in this many is kept.
    #[serde(skip)]
    stride: u64,
    /// By rack: the time up to which its cells are filled, and its shares since then.
    #[serde(skip)]
    latest: Vec<(f64, [f32; 3])>,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mark {
    Failure,
    Swap,
    Move,
}

impl RackMap {
    pub(crate) fn new(racks: u32, duration_s: f64) -> Self {
        let racks = MAX_RACKS.min(racks as usize);
        Self {
            step_s: duration_s / STEPS as f64,
            cells: vec![vec![[0.0; 3]; STEPS]; racks],
            events: Vec::new(),
            events_seen: 0,
            stride: 1,
            latest: vec![(0.0, [0.0; 3]); racks],
        }
    }

    /// From `now` on, the rack has these shares.
    pub(crate) fn set(&mut self, now: f64, rack: RackId, shares: [f32; 3]) {
        let Some(latest) = self.latest.get_mut(rack.0 as usize) else { return };
        let (since, before) = std::mem::replace(latest, (now, shares));
        let (from, to) = (since / self.step_s, now / self.step_s);
        let cells = self.cells[rack.0 as usize].iter_mut().enumerate();
        for (step, cell) in cells.take(to as usize + 1).skip(from as usize) {
            let overlap = (to.min(step as f64 + 1.0) - from.max(step as f64)) as f32;
            for (mean, share) in cell.iter_mut().zip(before) {
                *mean += overlap * share;
            }
        }
    }

    pub(crate) fn mark(&mut self, now: f64, rack: RackId, mark: Mark) {
        if rack.0 as usize >= self.cells.len() {
            return;
        }
        // A failure and its swap alternate, so an even stride could keep only one kind.
        if self.events.len() == MAX_EVENTS {
            self.events = self.events.iter().copied().step_by(3).collect();
            self.stride *= 3;
        }
        if self.events_seen.is_multiple_of(self.stride) {
            self.events.push((now, rack.0, mark));
        }
        self.events_seen += 1;
    }

    pub(crate) fn finish(mut self, now: f64) -> Self {
        for rack in 0..self.cells.len() as u32 {
            self.set(now, RackId(rack), [0.0; 3]);
        }
        self
    }
}
