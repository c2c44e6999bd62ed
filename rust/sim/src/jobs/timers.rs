//! Each job's one next event: its end, a checkpoint to report, or the return of a slice.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Slot;

#[derive(Default)]
pub(super) struct Timers {
    /// Times are never negative, so their bits sort as they do. Replaced entries are skipped.
    heap: BinaryHeap<Reverse<(u64, Slot)>>,
    due_s: Vec<f64>,
}

impl Timers {
    /// Replaces the job's timer. Infinity is none.
    pub fn set(&mut self, slot: Slot, time_s: f64) {
        if slot >= self.due_s.len() {
            self.due_s.resize(slot + 1, f64::INFINITY);
        }
        self.due_s[slot] = time_s;
        if time_s.is_finite() {
            self.heap.push(Reverse((time_s.to_bits(), slot)));
        }
    }

    pub fn next_s(&mut self) -> f64 {
        while let Some(&Reverse((bits, slot))) = self.heap.peek() {
            if self.due_s[slot].to_bits() == bits {
                return self.due_s[slot];
            }
            self.heap.pop();
        }
        f64::INFINITY
    }

    pub fn take_due(&mut self, now: f64) -> Option<Slot> {
        if self.next_s() > now {
            return None;
        }
        let Reverse((_, slot)) = self.heap.pop()?;
        self.due_s[slot] = f64::INFINITY;
        Some(slot)
    }
}
