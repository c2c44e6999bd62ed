//! What the next cycle would leave to one claim, for `explain`.

use super::needs::Needs;
use super::pass::queued_viewer;
use super::timers::reserves_from;
use super::{Claim, Claims};
use crate::call::{Call, TieBreak};
use crate::fleet::{ClaimKind, Turn, Viewer};
use crate::placement::could_start;

/// How many of the queued jobs that have yet to reserve are taken into account.
const UNRESERVED_JOBS: usize = 8;

/// Runs `decide` as a dry run, behind the reservations that bind this claim. Queued jobs ahead of it
/// that no cycle has seen, and that do not fit, have theirs for the time being.
pub fn in_turn<T>(
    call: &mut Call,
    claims: &Claims,
    turn: Turn,
    decide: impl FnOnce(&mut Call) -> T,
) -> T {
    let earlier = Turn::first(turn.borrows())..turn;
    let mut unseen: Vec<_> = [&claims.woken, &claims.deferred]
        .into_iter()
        .flat_map(|turns| {
            let turns = turns.range(earlier.clone()).copied();
            turns.filter(|other| !claims.open.contains_key(other)).take(UNRESERVED_JOBS)
        })
        .collect();
    unseen.sort_unstable();
    unseen.dedup();
    let mut saved = Vec::new();
    for other in unseen {
        let fleet = &mut *call.fleet;
        let claim = Claim::new(fleet.record(other.slot).life.queued_at);
        let Some(needs) = Needs::of(fleet, claims, other, &claim) else { continue };
        if fleet.now() < reserves_from(other, &claim) || could_start(fleet, other.slot) {
            continue;
        }
        for (rack, hold) in claims.pick_afresh(fleet, &needs).unwrap_or_default() {
            let mut holds = fleet.holds().in_rack(rack).to_vec();
            saved.push((rack, holds.clone()));
            holds.insert(holds.partition_point(|known| known.turn <= other), hold);
            fleet.set_holds(rack, holds);
        }
    }
    let viewer = match turn.kind {
        ClaimKind::Queued => queued_viewer(call.fleet, turn),
        _ => Viewer { turn, ends_at: f64::INFINITY },
    };
    let has_rivals = claims.running[0] + claims.queue.protected_count() > 1;
    let tie_break = if has_rivals { TieBreak::IgnoreBorrowers } else { TieBreak::SpareBorrowers };
    let answer = call.for_claim(viewer, tie_break, |call| call.dry_run(decide));
    saved.into_iter().rev().for_each(|(rack, holds)| call.fleet.set_holds(rack, holds));
    answer
}
