//! When `cycle` tries again to defragment for a claim.
//!
//! A search that finds nothing is the dearest kind, and the next would mostly find nothing too. So
//! it is repeated only after a change: at once if more room is free or movable than before, and otherwise
//! after a wait that keeps doubling.

use crate::call::Call;
use crate::index::View;

const FIRST_WAIT_S: f64 = 60.0;
const MAX_DOUBLINGS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    /// The room that was free or could be cleared at the last search, and when that was.
    pub nodes_free: u32,
    pub failed_at: f64,
    pub doublings: u8,
    /// Whether something has changed since, so that the search is repeated when it is `due`.
    pub is_owed: bool,
}

impl Retry {
    pub fn due(&self) -> f64 {
        self.failed_at + FIRST_WAIT_S * f64::from(1_u32 << self.doublings.min(MAX_DOUBLINGS))
    }
}

/// The searches for moves of one cycle.
pub(super) struct Searches {
    /// How many more may fail. The claims behind those are put off to the next cycle.
    pub failures_left: u8,
    /// What came of the last.
    pub was_put_off: bool,
    pub has_succeeded: bool,
    /// When a job was last moved to make room.
    pub moved_at: f64,
}

impl Searches {
    /// Runs `search` unless it is too soon, and returns whether it succeeded.
    pub fn run(
        &mut self,
        call: &mut Call,
        retry: &mut Option<Retry>,
        search: impl FnOnce(&mut Call) -> bool,
    ) -> bool {
        let (fleet, now) = (&*call.fleet, call.fleet.now());
        let nodes_free = fleet.index(fleet.rules().widest_lane(), View::Free).total_room()
            + fleet.clearable().total_room();
        // The end of a job's `move_cooldown_s` is a change too.
        let is_owed = now < self.moved_at + fleet.policy().move_cooldown_s;
        let mut doublings = 0;
        if let Some(last) = retry {
            let has_more = nodes_free > last.nodes_free;
            if !has_more && now < last.due() {
                last.is_owed = true;
                return false;
            }
            doublings = last.doublings.min(MAX_DOUBLINGS) + u8::from(!has_more);
        }
        if self.failures_left == 0 {
            self.was_put_off = true;
            return false;
        }
        let is_found = search(call);
        self.has_succeeded = is_found;
        self.failures_left -= u8::from(!is_found);
        *retry = (!is_found).then_some(Retry { nodes_free, failed_at: now, doublings, is_owed });
        is_found
    }
}
