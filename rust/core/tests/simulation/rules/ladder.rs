//! Recovery takes the first rung that works, by priority, and stalled jobs come first (rule 7).

use rackslice_core::{Action, ActionKind, Cause, ClaimKind};

use super::Step;
use super::causes::heir;
use super::waiting::served;
use crate::call::Call;
use crate::model::{Claim, Mirror, Want};

const RESERVED_RACKS_WEIGHED: usize = 9;

pub fn check(step: &Step) {
    let Step { mirror, action, record, .. } = *step;
    // Room that was cleared for a job is its own, for all its slices.
    let is_cleared =
        |earlier: &&Action| earlier.cause != Cause::Reclaim && earlier.job != action.job;
    let is_heir = step
        .earlier
        .iter()
        .rfind(is_cleared)
        .is_some_and(|it| it.by.as_deref() == Some(&action.job));
    // A node that changed rack is kept back for part of that call, which the mirror cannot see.
    if record.borrows() || is_heir || matches!(step.call, Call::SetTopology(_)) {
        return;
    }
    let claim = served(step.at, action.cause);
    match (claim, action.kind) {
        (Some(claim), ActionKind::Move) => {
            check_first_claim(step, claim);
            check_move(step, claim);
            assert!(
                !mirror.can_move_neighbour(claim, step.index()),
                "rule 7: a neighbour could move"
            );
        }
        (Some(claim), ActionKind::Shrink) => {
            // A short last slice goes with any full one that cannot be mended.
            let is_short = record.slice(step.index()).len() < record.slice_size();
            let is_doomed = is_short
                && slices_of(mirror, claim).into_iter().any(|index| {
                    index != step.index()
                        && record.ranks_without(index).is_some()
                        && !can_mend(mirror, claim, index)
                });
            assert!(
                is_doomed || !can_mend(mirror, claim, step.index()),
                "rule 7: it shrank too soon"
            );
        }
        (Some(claim), ActionKind::Swap | ActionKind::Start | ActionKind::Grow) => {
            check_first_claim(step, claim)
        }
        _ if action.cause == Cause::Preemption && !step.follows_clearing() => {
            let heir = heir(step).unwrap();
            let claim = served(mirror.position(&heir.job).unwrap(), heir.cause);
            // A stalled job's victims are chosen together, though its slices are mended in turn.
            let is_first = |claim: &Claim| {
                claim.kind != ClaimKind::Stalled
                    || !step
                        .earlier
                        .iter()
                        .any(|it| it.cause == Cause::Preemption && it.by == action.by)
            };
            claim.into_iter().filter(is_first).for_each(|claim| assert_stuck(mirror, claim));
        }
        _ => {}
    }
}

fn check_move(step: &Step, claim: Claim) {
    let Step { mirror, record, .. } = *step;
    let leavers = mirror.leavers(record, step.index());
    assert!(mirror.may_move(&leavers), "the policy moves no slices");
    assert!(!mirror.can_swap(record, &leavers), "rule 7: it moved, and could have swapped");
    let from = record.slice(step.index()).iter().find_map(|seat| seat.home);
    let Some(from) = from.filter(|_| !record.is_task()) else { return };
    let levels = 0..mirror.topology.levels().len() - 1;
    let nearness = |rack: usize| {
        levels
            .clone()
            .filter(|level| mirror.domain(*level, rack) == mirror.domain(*level, from))
            .count()
    };
    let reached = nearness(mirror.seat_on(step.transfers[0].new).home.unwrap());
    let mut nearer = mirror.destinations(record, step.index());
    nearer.retain(|rack| nearness(*rack) > reached);
    // The core weighs only so many of the racks that are reserved but do not bind the slice.
    let is_hidden = || {
        let nodes = record.slice(step.index()).len() as u32;
        let want =
            Want { racks: nearer.clone(), within: None, ..mirror.want(&record.job, nodes, &[], 0) };
        mirror.racks().len() > RESERVED_RACKS_WEIGHED
            && !mirror.fits_beside(&mirror.claims(), &want)
    };
    assert!(
        nearer.is_empty() || is_hidden() || !mirror.has_open(claim, record, step.index(), nearer),
        "rule 7: a nearer rack had room"
    );
}

/// The floor of the recovery that these actions lead to, if a job takes nodes there that it will have
/// to leave. It does so only if it has no spares without a window.
pub fn floor_used(mirror: &Mirror, (earlier, actions): (&[Action], &[Action])) -> Option<f64> {
    let clears = |action: &Action| {
        matches!(action.cause, Cause::Preemption | Cause::Defrag | Cause::Reclaim)
    };
    let (last, mend) = actions.iter().enumerate().find(|(_, action)| !clears(action))?;
    let takes_window = |action: &Action| {
        let mut taken = action.transfers().filter_map(|transfer| transfer.new);
        matches!(action.kind, ActionKind::Swap | ActionKind::Move)
            && taken.any(|node| !mirror.is_usable_by(&mirror.job(&action.job).job, node.0 as usize))
    };
    if !matches!(mend.cause, Cause::Failure | Cause::Drain)
        || !actions[..=last].iter().any(takes_window)
    {
        return None;
    }
    let record = mirror.job(&mend.job);
    let leavers =
        mirror.leavers(record, mend.transfers().next()?.rank as usize / record.slice_size());
    let is_first = last == 0
        && !earlier.last().is_some_and(clears)
        && mend.kind == ActionKind::Swap
        && leavers.len() == mend.transfers().len();
    assert!(!is_first || !mirror.can_swap(record, &leavers), "it had spares with no window");
    Some(mirror.floor_for(mend.cause == Cause::Drain))
}

/// No stalled job ahead of the claim could have used the room.
fn check_first_claim(step: &Step, claim: Claim) {
    let mirror = step.mirror;
    // A job leaves the nodes that it rejects before anybody else is served.
    if matches!(step.call, Call::Reject(name, _) if *name == step.action.job) {
        return;
    }
    for &at in mirror.census.damaged.iter().filter(|at| mirror.jobs[**at].is_protected()) {
        let stalled = Claim { at, kind: ClaimKind::Stalled };
        // A borrower of its group, which has just been evicted, may have kept it from that room.
        let was_barred = mirror.jobs[at].group.is_some()
            && step.earlier.last().is_some_and(|it| it.cause == Cause::Reclaim);
        let could = !was_barred
            && mirror.turn(stalled) < mirror.turn(claim)
            && mirror.can_serve(stalled, 0);
        assert!(!could, "rule 7: {} had first claim", mirror.jobs[at].job.name);
    }
}

/// When a call returns, the host knows of every loss, and no stalled slice has a rung left.
/// It may wait for a cycle that is due, if a queued job of higher priority has a reservation to bring
/// up to date, or if one of its rejections has run out.
pub fn check_settled(mirror: &Mirror, is_cycle_due: bool) {
    for &at in &mirror.census.damaged {
        let record = &mirror.jobs[at];
        assert!(!record.borrows(), "rule 6: borrower {} is stalled", record.job.name);
        let is_told =
            record.seats.iter().all(|seat| seat.node.is_none() || !mirror.is_lost(record, *seat));
        assert!(is_told, "{} is left on a failed node", record.job.name);
        let claim = Claim { at, kind: ClaimKind::Stalled };
        let is_queued = |other: &Claim| other.kind == ClaimKind::Queued;
        let may_wait = is_cycle_due
            && (record.has_rejected || mirror.claims_ahead(claim).iter().any(is_queued));
        if !may_wait && mirror.is_exact() {
            assert_stuck(mirror, claim);
        }
    }
}

/// None of the claim's slices has a rung below preemption.
pub fn assert_stuck(mirror: &Mirror, claim: Claim) {
    let record = &mirror.jobs[claim.at];
    for index in slices_of(mirror, claim) {
        let name = &record.job.name;
        assert!(!can_mend(mirror, claim, index), "rule 7: slice {index} of {name} could be mended");
        assert!(record.ranks_without(index).is_none(), "rule 7: {name} could shrink");
    }
}

fn slices_of(mirror: &Mirror, claim: Claim) -> Vec<usize> {
    let record = &mirror.jobs[claim.at];
    match claim.kind {
        ClaimKind::Stalled => mirror.damaged_slices(record).collect(),
        ClaimKind::Draining => mirror.draining_slices(record).collect(),
        ClaimKind::Shrunk | ClaimKind::Queued => Vec::new(),
    }
}

fn can_mend(mirror: &Mirror, claim: Claim, index: usize) -> bool {
    let wider = || mirror.wider(&mirror.jobs[claim.at], claim.kind == ClaimKind::Draining);
    mirror.can_swap_or_move(claim, index)
        || mirror.can_move_neighbour(claim, index)
        || wider().is_some_and(|it| it.can_swap_or_move(claim, index))
}
