//! When `cycle` tries again to defragment for a job.
//!
//! A search that finds nothing is the dearest kind, and the next would mostly find nothing too. So
//! it is repeated only once more nodes are free than before, or after a wait that keeps doubling.

use super::Agenda;
use crate::fleet::{Fleet, Turn};

const FIRST_WAIT_S: f64 = 60.0;
const MAX_DOUBLINGS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    /// The arrival of the job that it is for.
    pub arrival: u64,
    /// The nodes that were free at the last search, and when that was.
    pub nodes_free: u32,
    pub failed_at: f64,
    pub doublings: u8,
    /// Whether a search has been put off since.
    pub is_owed: bool,
}

impl Retry {
    pub fn due(&self) -> f64 {
        self.failed_at + FIRST_WAIT_S * f64::from(1_u32 << self.doublings.min(MAX_DOUBLINGS))
    }
}

impl Agenda {
    /// Keeps only those of the jobs that could be searched for again.
    pub(super) fn forget_retries(&mut self, fleet: &Fleet) {
        let firsts =
            || self.lines.firsts(false).chain(fleet.damaged.first().map(|(turn, _)| *turn));
        self.retries.retain(|retry| firsts().any(|turn| turn.arrival == retry.arrival));
    }

    /// Runs `search` for a job unless it is too soon, and returns whether it succeeded.
    pub fn try_defrag(
        &mut self,
        fleet: &mut Fleet,
        turn: Turn,
        search: impl FnOnce(&mut Fleet) -> bool,
    ) -> bool {
        let nodes_free = fleet.nodes_free(fleet.widest_lane());
        let mut doublings = 0;
        if let Some(position) = self.retries.iter().position(|retry| retry.arrival == turn.arrival)
        {
            let retry = &mut self.retries[position];
            let has_more = nodes_free > retry.nodes_free;
            if !has_more && fleet.now < retry.due() {
                retry.is_owed = true;
                return false;
            }
            doublings = retry.doublings.min(MAX_DOUBLINGS) + u8::from(!has_more);
            self.retries.remove(position);
        }
        let is_found = search(fleet);
        if !is_found {
            self.retries.push(Retry {
                arrival: turn.arrival,
                nodes_free,
                failed_at: fleet.now,
                doublings,
                is_owed: false,
            });
        }
        is_found
    }
}
