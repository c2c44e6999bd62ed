//! What the next cycle would leave to one claim, for `explain`.

use super::inversion::promoted;
use super::needs::{Needs, PARTS};
use super::outlook::Waiter;
use super::pass::queued_viewer;
use super::timers::reserves_from;
use super::{Claim, Claims};
use crate::call::{Call, TieBreak};
use crate::fleet::{ClaimKind, Fleet, Slot, Turn, Viewer};
use crate::placement::could_start;
use crate::topology::RackId;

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
        let picks = match fleet.waiting_group(other.slot) {
            Some(_) => claims.pick_for_group(fleet, other, &claim),
            None => claims.pick_afresh(fleet, &needs),
        };
        for (rack, hold) in picks.unwrap_or_default() {
            let mut holds = fleet.holds().in_rack(rack).to_vec();
            saved.push((rack, holds.clone()));
            holds.insert(holds.partition_point(|known| known.turn <= other), hold);
            fleet.set_holds(rack, holds);
        }
    }
    let viewer = viewer(call.fleet, turn);
    let has_rivals = claims.running[0] + claims.queue.protected_count() > 1;
    let tie_break = if has_rivals { TieBreak::IgnoreBorrowers } else { TieBreak::SpareBorrowers };
    let answer = call.for_claim(turn.slot, viewer, tie_break, |call| call.dry_run(decide));
    saved.into_iter().rev().for_each(|(rack, holds)| call.fleet.set_holds(rack, holds));
    answer
}

fn viewer(fleet: &Fleet, turn: Turn) -> Viewer {
    match turn.kind {
        ClaimKind::Queued => queued_viewer(fleet, turn),
        _ => {
            let viewer = Viewer::new(turn, f64::INFINITY);
            promoted(fleet, viewer).unwrap_or(viewer)
        }
    }
}

/// The first job that keeps from a claim the room which `take` would give it.
pub fn keeper(call: &mut Call, turn: Turn, take: impl FnOnce(&mut Call) -> bool) -> Option<Slot> {
    call.dry_run(|call| {
        call.seen_by(turn.slot, take);
        let fleet = &*call.fleet;
        let changed = call
            .journal()
            .iter()
            .filter(|entry| entry.slot == turn.slot || fleet.are_siblings(entry.slot, turn.slot));
        let slices = changed.filter_map(|it| fleet.record(it.slot).slices.get(it.index as usize));
        let racks = slices.flat_map(|slice| slice.racks(fleet.topology()));
        let holds = racks.flat_map(|rack| fleet.holds().binding(viewer(fleet, turn), rack));
        Some(holds.map(|hold| hold.turn).min()?.slot)
    })
}

/// The rack in which a claim expects its longest wait, and the job that it waits for there.
pub fn awaited(fleet: &Fleet, claims: &Claims, turn: Turn) -> Option<(RackId, Slot)> {
    let (claim, held) = (claims.open.get(&turn)?, fleet.holds().of(turn)?);
    let (longest, rack) = PARTS.into_iter().filter_map(|part| held.worst(part)).max()?;
    let waiter = Waiter::new(fleet, turn, claim.since, claim.period);
    let residents = fleet.residents(rack, fleet.may_leave(rack, turn.borrows()), turn.borrows());
    let is_last = |slot: &Slot| {
        let wait = waiter.wait_for(fleet, *slot, longest.gpus.into());
        wait == Some(longest)
    };
    Some((rack, residents.flat_map(|resident| resident.slots).find(is_last)?))
}
