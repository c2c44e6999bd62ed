//! Nothing is done to a job without a cause that the call, the job and the policy allow.

use std::borrow::Cow;

use rackslice_core::ActionKind::{Adopt, Evict, Grow, Move, Shrink, Stall, Start, Stop, Swap};
use rackslice_core::{Action, Cause};

use super::Step;
use crate::call::Call;

pub fn check(step: &Step) {
    let Step { mirror, call, action, record, .. } = *step;
    let (policy, now) = (&mirror.policy, mirror.now);
    let names = |name| call.subject() == Some(name);
    let is_subject = names(&action.job)
        || record.group.as_ref().is_some_and(names)
        || step.is_for_group() && mirror.siblings(record).any(|other| names(&other.job.name));
    let is_cycle = matches!(call, Call::Cycle(_));
    let is_checkpoint = is_subject && matches!(call, Call::Checkpointed(_));
    let seats = || match action.kind {
        Evict => &record.seats[..],
        _ => record.slice(step.index()),
    };
    let has_lost = || seats().iter().any(|seat| mirror.is_lost(record, *seat));
    let is_stalled = |name: &str| mirror.damaged_slices(mirror.job(name)).next().is_some();
    let is_allowed = match (action.cause, action.kind) {
        (Cause::Request, kind) => {
            is_subject
                && matches!(
                    (call, kind),
                    (Call::Place(_) | Call::PlaceGroup(_) | Call::Apply(_), Start)
                        | (Call::Release(_), Stop)
                        | (Call::Resize(..), Grow | Shrink)
                        | (Call::Adopt(..), Adopt)
                )
        }
        (Cause::Admission, Start) => is_cycle && record.submitted,
        (Cause::Failure, Stall) => !record.borrows(),
        (Cause::Failure, Swap | Move) => record.is_protected() && has_lost(),
        (Cause::Failure, Shrink) => record.job.managed && has_lost(),
        (Cause::Failure, Evict) => record.borrows() && has_lost(),
        (Cause::Drain, kind) => {
            let is_swap = matches!(kind, Swap | Move) && record.is_protected();
            (is_swap || kind == Shrink && record.job.managed || kind == Evict && record.borrows())
                && seats().iter().any(|seat| mirror.is_draining(record, *seat))
                && (is_checkpoint || is_cycle && is_past_deadline(step))
        }
        (Cause::Reclaim, Shrink | Evict) => record.borrows(),
        (Cause::Preemption, Shrink | Evict) => {
            let heir = heir(step).expect("nobody gains from the preemption");
            let heir = mirror.delegate(mirror.job(&heir.job));
            policy.preempt && heir.is_protected() && mirror.is_below(record, heir.job.priority)
        }
        (Cause::Defrag, Swap | Move) => {
            let is_recovery =
                heir(step).is_some_and(|heir| matches!(heir.cause, Cause::Failure | Cause::Drain));
            let has_moved = step.earlier.iter().any(|earlier| earlier.job == action.job);
            let is_rested = has_moved || record.moved_at + policy.move_cooldown_s <= now;
            let is_asked = matches!(call, Call::Apply(_))
                || policy.defrag
                    && (is_cycle
                        || matches!(call, Call::Checkpointed(_))
                            && (action.by.as_deref() == call.subject()
                                || action.by.as_deref().is_some_and(|by| is_stalled(by))));
            record.job.movable && record.is_protected() && (is_recovery || is_asked && is_rested)
        }
        (Cause::Regrowth, Grow) => {
            let has_waited = record.saved_at + policy.checkpoint_wait_s <= now;
            record.job.managed
                && !mirror.census.damaged.contains(&step.at)
                && record.resized_at + policy.regrow_after_s <= now
                && (is_checkpoint || is_cycle && has_waited)
        }
        (Cause::Timeout, Evict) => {
            let deadline = record.stalled_at.zip(policy.stall_timeout_s);
            is_cycle
                && has_lost()
                && deadline.is_some_and(|(since, timeout_s)| since + timeout_s <= now)
        }
        _ => false,
    };
    assert!(is_allowed, "nothing calls for a {:?} by {:?}", action.kind, action.cause);
    let by = match action.cause {
        Cause::Reclaim => step.later.iter().find(|later| later.cause != Cause::Reclaim),
        Cause::Defrag if matches!(call, Call::Apply(plan) if call.is_compaction() && step.earlier.len() < plan.actions.len()) => {
            None
        }
        Cause::Defrag | Cause::Preemption => heir(step),
        _ => None,
    };
    // A stalled job's reserved racks may be emptied before there is a whole plan.

    let is_ahead = action.cause == Cause::Defrag
        && policy.defrag
        && (is_cycle || matches!(call, Call::Checkpointed(_)))
        && action.by.as_deref().is_some_and(|by| {
            is_stalled(by) && 4 * record.seats.len() <= mirror.job(by).seats.len()
        });
    if is_ahead {
        return;
    }
    // Room that is made for a group may be said to be for any of its members.
    let gainer = |name: &str| &mirror.delegate(mirror.job(name)).job.name;
    assert_eq!(
        action.by.as_deref().map(|by| gainer(by)),
        by.map(|by| gainer(&by.job)),
        "it is said to be for the wrong job"
    );
    if action.kind == Evict && action.cause == Cause::Failure {
        let shrinks = |index| record.ranks_without(index).is_some();
        assert!(!mirror.damaged_slices(record).all(shrinks), "an elastic borrower was evicted");
    }
}

/// The actions with `Failure` for `Rejection`, since the same rules hold for both. That cause must be
/// on just the job's actions by which it recovers from the nodes that it rejects.
pub fn as_failures<'a>(call: &Call, actions: &'a [Action]) -> Cow<'a, [Action]> {
    let Call::Reject(name, nodes) = call else { return actions.into() };
    let mut actions = actions.to_vec();
    for action in
        actions.iter_mut().filter(|it| matches!(it.cause, Cause::Failure | Cause::Rejection))
    {
        let mut left = action.transfers().filter_map(|transfer| transfer.old);
        let is_rejection = action.job == *name && left.any(|node| nodes.contains(&node));
        drop(left);
        assert_eq!(action.cause == Cause::Rejection, is_rejection, "the cause is wrong");
        action.cause = Cause::Failure;
    }
    actions.into()
}

/// The action for whose sake this one clears room.
pub fn heir<'a>(step: &Step<'a>) -> Option<&'a Action> {
    let clears = |cause| matches!(cause, Cause::Preemption | Cause::Defrag | Cause::Reclaim);
    step.later.iter().find(|action| !clears(action.cause))
}

/// One overdue node takes the job off all its draining nodes, so that it restarts only once.
fn is_past_deadline(step: &Step) -> bool {
    let Step { mirror, action, .. } = *step;
    let left = step.earlier.iter().filter(|earlier| earlier.job == action.job);
    let left = left.flat_map(|earlier| earlier.transfers()).map(|transfer| transfer.old);
    let drains = step.record.nodes().chain(left).flatten();
    drains
        .filter_map(|node| mirror.notice_on(&step.record.job, node.0 as usize))
        .any(|(_, deadline)| deadline <= mirror.now)
}
