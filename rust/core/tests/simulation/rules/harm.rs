//! No needless harm (rule 10): no victim could be spared, and nothing is moved twice.

use rackslice_core::{Action, ActionKind, Cause, ClaimKind};

use super::Step;
use super::causes::heir;
use super::requests::can_grow;
use super::waiting::served;
use crate::model::{Mirror, Record, Seat};

pub fn check_moves(step: &Step) {
    let Step { action, transfers, .. } = *step;
    let is_move = |action: &Action| matches!(action.kind, ActionKind::Swap | ActionKind::Move);
    if !is_move(action) {
        return;
    }
    // One plan may move several slices of a job, which then restarts once.
    let is_plan = |other: &&Action| matches!(other.cause, Cause::Defrag | Cause::Reclaim);
    let plan_from = step.earlier.len() - step.earlier.iter().rev().take_while(is_plan).count();
    for (position, earlier) in step.earlier.iter().enumerate().filter(|it| it.1.job == action.job) {
        let is_left = |node| transfers.iter().any(|transfer| transfer.old == Some(node));
        let is_again = earlier.transfers().filter_map(|transfer| transfer.new).any(is_left);
        assert!(!(is_move(earlier) && is_again), "rule 10: a rank changes node twice");
        let was_seated =
            is_move(earlier) || matches!(earlier.kind, ActionKind::Start | ActionKind::Grow);
        assert!(
            action.cause != Cause::Defrag || !was_seated || position >= plan_from,
            "rule 10: a job that has just got nodes is moved for another"
        );
    }
}

/// Judges a run of victims at its first, by giving each in turn its nodes back.
pub fn check_victims(step: &Step) {
    let Step { mirror, action, .. } = *step;
    let is_victim = |action: &&Action| action.cause == Cause::Preemption;
    if !is_victim(&action) || step.earlier.last().as_ref().is_some_and(is_victim) {
        return;
    }
    let victims: Vec<_> =
        [action].into_iter().chain(step.later.iter().take_while(is_victim)).collect();
    if victims.iter().any(|victim| mirror.job(&victim.job).group.is_some()) {
        return;
    }
    let heir = heir(step).unwrap();
    let mut cleared = mirror.clone();
    for victim in &victims {
        let record = &mut cleared.jobs[mirror.position(&victim.job).unwrap()];
        record.seats = match victim.kind {
            ActionKind::Shrink => {
                let index = victim.transfers().next().unwrap().rank as usize / record.slice_size();
                record.seats_without(index)
            }
            _ => Vec::new(),
        };
    }
    for victim in victims {
        let at = mirror.position(&victim.job).unwrap();
        let left = cleared.jobs[at].seats.clone();
        for seats in lesser_losses(&mirror.jobs[at], &left) {
            cleared.jobs[at].seats = seats;
            cleared.recount();
            assert!(
                !has_room(step, &mut cleared, heir),
                "rule 10: {} could keep {} nodes",
                victim.job,
                cleared.jobs[at].seats.len()
            );
        }
        cleared.jobs[at].seats = left;
    }
}

/// The seats that a victim might have kept: all of them, or one more slice than it is left with.
fn lesser_losses(victim: &Record, left: &[Seat]) -> Vec<Vec<Seat>> {
    let size = victim.slice_size();
    let can_run = victim.job.min_nodes.is_some_and(|least| least as usize <= left.len() + size);
    let lost = victim.slices().filter(|slice| {
        can_run
            && slice.len() == size
            && slice.iter().all(|seat| seat.node.is_some() && !left.contains(seat))
    });
    lost.map(|slice| [left, slice].concat()).chain([victim.seats.clone()]).collect()
}

/// Whether the heir would surely get what it got. The victims' own claims come after its claim.
fn has_room(step: &Step, cleared: &mut Mirror, heir: &Action) -> bool {
    let at = cleared.position(&heir.job).unwrap();
    let (record, standby) = (&cleared.jobs[at], step.mirror.standby_bound());
    let Some(claim) = served(at, heir.cause) else {
        return cleared.ranks_that_fit(&record.job, standby) > 0;
    };
    match claim.kind {
        ClaimKind::Queued => {
            cleared.ranks_that_fit(&record.job, standby) > 0
                && cleared.is_unreserved(claim, &cleared.start_want(&record.job, standby))
        }
        ClaimKind::Shrunk => {
            let nodes = (record.seats.len() + heir.transfers().len()) as u32;
            cleared.claims_ahead(claim).is_empty() && can_grow(cleared, at, nodes, standby)
        }
        ClaimKind::Stalled if cleared.damaged_slices(record).count() > 1 => {
            takes_same_racks(step, cleared, at)
        }
        _ => {
            let rank = heir.transfers().next().unwrap().rank as usize;
            cleared.can_swap_or_move(claim, rank / record.slice_size())
        }
    }
}

/// Whether a stalled job's slices could be mended one after another in the racks that they get.
fn takes_same_racks(step: &Step, cleared: &Mirror, at: usize) -> bool {
    let (mut mirror, name) = (cleared.clone(), &cleared.jobs[at].job.name);
    let is_bound = !mirror.claims_ahead(served(at, Cause::Failure).unwrap()).is_empty();
    let mends =
        step.later.iter().filter(|later| later.job == *name && later.cause == Cause::Failure);
    mends.into_iter().all(|mend| {
        let first = mend.transfers().next().unwrap();
        let (record, rack) = (&mirror.jobs[at], mirror.seat_on(first.new).home.unwrap());
        let index = first.rank as usize / record.slice_size();
        let has_room = match mend.kind {
            ActionKind::Swap => mirror.can_swap(record, &mirror.leavers(record, index)),
            _ => !is_bound && mirror.destinations(record, index).contains(&rack),
        };
        if !has_room {
            return false;
        }
        // Any open nodes of the racks will do, and the borrowers on them have no say.
        mirror
            .jobs
            .iter_mut()
            .filter(|other| other.borrows())
            .for_each(|other| other.seats.clear());
        for transfer in mend.transfers() {
            mirror.recount();
            let rack = mirror.seat_on(transfer.new).home.unwrap();
            let is_open = |node: &usize| {
                mirror.health[*node].is_usable()
                    && mirror.census.nodes[*node].shown == 0
                    && !mirror.avoided(&mirror.jobs[at].job).contains(node)
            };
            let Some(node) = mirror.nodes_in(rack).find(is_open) else { return false };
            let seat = mirror.seat_on(Some(rackslice_core::NodeId(node as u32)));
            mirror.jobs[at].seats[transfer.rank as usize] = seat;
        }
        mirror.recount();
        true
    })
}

/// A stalled job preempts only if all its slices are then whole. `mirror` has followed `actions`.
pub fn check_heirs_run(mirror: &Mirror, actions: &[Action]) {
    for (position, action) in actions.iter().enumerate() {
        let Some(by) = action.by.as_ref().filter(|_| action.cause == Cause::Preemption) else {
            continue;
        };
        let gain = actions[position..].iter().find(|later| later.job == **by).unwrap();
        let is_stalled = mirror.position(by).is_some_and(|at| mirror.census.damaged.contains(&at));
        assert!(
            gain.cause != Cause::Failure || !is_stalled,
            "rule 10: {by} preempted, and is stalled"
        );
    }
}
