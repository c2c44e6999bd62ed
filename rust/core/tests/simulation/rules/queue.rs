//! The queue keeps its order, and `cycle` and `checkpointed` leave nothing undone that is due.

use rackslice_core::{ActionKind, Cause, Job, Scheduler, Size, Standby};

use super::Step;
use super::requests::{can_grow, standby_at_most};
use crate::call::Call;
use crate::model::{Mirror, Record};

/// The damper on regrowth doubles at most four times.
const LONGEST_DAMPER: f64 = 16.0;

/// The queued job that is first in line among the borrowers, or among the rest.
fn head(mirror: &Mirror, borrows: bool) -> Option<usize> {
    let waits = |at: &usize| mirror.jobs[*at].is_queued() && mirror.jobs[*at].borrows() == borrows;
    (0..mirror.jobs.len()).filter(waits).min_by_key(|at| mirror.turn(*at))
}

/// A stalled job that is ahead has racks kept for it, as a queued one does.
fn is_behind_stalled(mirror: &Mirror, at: usize) -> bool {
    let is_ahead = |stalled: &usize| mirror.turn(*stalled) < mirror.turn(at);
    !mirror.jobs[at].borrows() && mirror.census.damaged.iter().any(is_ahead)
}

/// A job overtakes the head of the queue only by backfill, and only if the head does not fit.
pub fn check(step: &Step) {
    let Step { mirror, action, record, at, .. } = *step;
    if (action.kind, action.cause) != (ActionKind::Start, Cause::Admission) {
        return;
    }
    let head = head(mirror, record.borrows()).unwrap();
    let was_evicted = step.earlier.iter().any(|earlier| earlier.job == mirror.jobs[head].job.name);
    if head == at || was_evicted {
        return;
    }
    assert!(mirror.policy.backfill, "without backfill, a job overtook the head of the queue");
    // An "auto" standby differs from job to job, so the head may fit only because another started.
    if let Standby::Count(slices) = mirror.policy.standby
        && !step.follows_clearing()
        && !is_behind_stalled(mirror, head)
    {
        let fit = mirror.ranks_that_fit(&mirror.jobs[head].job, slices.min(mirror.whole_racks()));
        assert_eq!(fit, 0, "the head of the queue fits");
    }
}

/// For a call that did nothing. This is what catches a `cycle` that sleeps through its work.
pub fn check_nothing_was_due(mirror: &mut Mirror, call: &Call, standby: u32) {
    let (now, policy) = (mirror.now, mirror.policy.clone());
    match call {
        Call::Checkpointed(name) => {
            let at = mirror.position(name).unwrap();
            assert!(!can_leave(mirror, &mirror.jobs[at]), "it could leave a draining node");
            check_cannot_regrow(mirror, at, standby);
        }
        Call::Cycle(_) => {
            for at in 0..mirror.jobs.len() {
                let record = &mirror.jobs[at];
                let name = &record.job.name;
                if let (Some(since), Some(timeout_s)) = (record.stalled_at, policy.stall_timeout_s)
                {
                    assert!(now < since + timeout_s, "{name} has been stalled for too long");
                }
                let drains = record
                    .nodes()
                    .flatten()
                    .filter_map(|node| mirror.health[node.0 as usize].drained_at);
                let is_overdue =
                    drains.into_iter().any(|time| time + policy.drain_deadline_s <= now);
                assert!(
                    !is_overdue || !can_leave(mirror, record),
                    "{name} could leave a draining node"
                );
                if record.saved_at + policy.checkpoint_wait_s <= now {
                    check_cannot_regrow(mirror, at, standby);
                }
            }
            check_none_fits(mirror, standby);
        }
        _ => {}
    }
}

/// A scheduler with nothing due does nothing if it is woken, here by a borrower that comes and goes.
pub fn check_may_sleep(scheduler: &Scheduler) {
    let (mut copy, now) = (scheduler.clone(), scheduler.now());
    let visitor = Job { preemptible: true, ..Job::new("visitor", Size::Gpus(1)) };
    if copy.next_due() != Some(now) && copy.submit(&visitor).unwrap().refusal().is_none() {
        copy.release("visitor").unwrap();
        assert!(copy.cycle(now).unwrap().actions().is_empty(), "a cycle slept through its work");
    }
}

/// The queued jobs from which no room is kept back.
pub fn next_in_line(mirror: &Mirror) -> impl Iterator<Item = &Record> {
    let heads = [head(mirror, false), head(mirror, true)];
    let is_next = move |(at, record): &(usize, &Record)| {
        record.is_queued()
            && (heads.contains(&Some(*at)) || record.borrows() && mirror.policy.backfill)
            && !is_behind_stalled(mirror, *at)
    };
    mirror.jobs.iter().enumerate().filter(is_next).map(|(_, record)| record)
}

fn check_none_fits(mirror: &Mirror, standby: u32) {
    for Record { job, .. } in next_in_line(mirror) {
        let fit = mirror.ranks_that_fit(job, standby_at_most(mirror, job, standby));
        assert_eq!(fit, 0, "{} waits, and fits", job.name);
    }
}

fn can_leave(mirror: &Mirror, record: &Record) -> bool {
    let leaves = |(index, seats): (usize, &[crate::model::Seat])| {
        seats.iter().any(|seat| mirror.is_draining(record, *seat))
            && !seats.iter().any(|seat| mirror.is_lost(record, *seat))
            && (record.borrows() || mirror.can_swap_or_move(record, index))
    };
    record.job.managed && record.slices().enumerate().any(leaves)
}

fn check_cannot_regrow(mirror: &mut Mirror, at: usize, standby: u32) {
    let record = &mirror.jobs[at];
    let (ranks, job) = (record.seats.len() as u32, &record.job);
    let is_due = (1..job.ranks()).contains(&ranks)
        && job.managed
        && record.stalled_at.is_none()
        && record.resized_at + LONGEST_DAMPER * mirror.policy.regrow_after_s <= mirror.now
        && head(mirror, record.borrows()).is_none_or(|head| mirror.turn(at) < mirror.turn(head))
        && !is_behind_stalled(mirror, at);
    if is_due {
        let (name, nodes) =
            (job.name.clone(), (ranks + 1).next_multiple_of(job.slice_size).min(job.ranks()));
        assert!(!can_grow(mirror, at, nodes, standby), "{name} could regrow");
        mirror.recount();
    }
}
