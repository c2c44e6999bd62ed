//! Recovery takes the first rung that works, by priority, and stalled jobs come first (rule 7).

use rackslice_core::{ActionKind, Cause};

use super::Step;
use super::causes::heir;
use crate::call::Call;
use crate::model::{Mirror, Record};

pub fn check(step: &Step) {
    let Step { mirror, action, record, .. } = *step;
    // A node that changed rack is kept back for part of that call, which the mirror cannot see.
    if record.borrows() || step.follows_clearing() || matches!(step.call, Call::SetTopology(_)) {
        return;
    }
    match (action.cause, action.kind) {
        (Cause::Failure, ActionKind::Swap) => check_first_claim(step, Some(step.at)),
        (Cause::Failure, ActionKind::Move) => {
            check_first_claim(step, Some(step.at));
            check_move(step);
            assert!(
                !mirror.can_move_neighbour(record, step.index()),
                "rule 7: a neighbour could move"
            );
        }
        (Cause::Failure, ActionKind::Shrink) => {
            assert!(!can_mend(mirror, record, step.index()), "rule 7: it shrank too soon");
        }
        (Cause::Preemption, _) => {
            let heir = heir(step).unwrap();
            if heir.cause == Cause::Failure {
                assert_stuck(mirror, mirror.job(&heir.job));
            }
        }
        (Cause::Drain, ActionKind::Move) => {
            check_first_claim(step, None);
            check_move(step);
        }
        (Cause::Drain, _) | (_, ActionKind::Start | ActionKind::Grow) => {
            check_first_claim(step, None)
        }
        _ => {}
    }
}

fn check_move(step: &Step) {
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
    let nearest = mirror.destinations(record, step.index()).into_iter().map(nearness).max();
    let to = mirror.seat_on(step.transfers[0].new).home;
    assert_eq!(to.map(nearness), nearest, "rule 7: a nearer rack had room");
}

/// No stalled job could have used the room: none ahead of `rival`, or with no rival, none at all.
fn check_first_claim(step: &Step, rival: Option<usize>) {
    let mirror = step.mirror;
    for &at in &mirror.census.damaged {
        let record = &mirror.jobs[at];
        if record.is_protected() && rival.is_none_or(|rival| mirror.turn(at) < mirror.turn(rival)) {
            let could =
                mirror.damaged_slices(record).any(|index| mirror.can_swap_or_move(record, index));
            assert!(!could, "rule 7: {} had first claim", record.job.name);
        }
    }
}

/// When a call returns, the host knows of every loss, and no stalled slice has a rung left.
pub fn check_settled(mirror: &Mirror) {
    for &at in &mirror.census.damaged {
        let record = &mirror.jobs[at];
        assert!(!record.borrows(), "rule 6: borrower {} is stalled", record.job.name);
        let is_told =
            record.seats.iter().all(|seat| seat.node.is_none() || !mirror.is_lost(record, *seat));
        assert!(is_told, "{} is left on a failed node", record.job.name);
        assert_stuck(mirror, record);
    }
}

fn assert_stuck(mirror: &Mirror, record: &Record) {
    for index in mirror.damaged_slices(record) {
        let name = &record.job.name;
        assert!(
            !can_mend(mirror, record, index),
            "rule 7: slice {index} of {name} could be mended"
        );
        assert!(record.ranks_without(index).is_none(), "rule 7: {name} could shrink");
    }
}

fn can_mend(mirror: &Mirror, record: &Record, index: usize) -> bool {
    mirror.can_swap_or_move(record, index) || mirror.can_move_neighbour(record, index)
}
