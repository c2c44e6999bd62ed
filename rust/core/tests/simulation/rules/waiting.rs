//! Claims are listed and served in their order (rule 9), and none sleeps through its work (rule 11).

use rackslice_core::{ActionKind, Cause, ClaimKind, Policy, Scheduler, Standby};

use super::Step;
use crate::model::{Claim, Mirror, Record, Seat};

/// The claim that an action serves.
pub fn served(at: usize, cause: Cause) -> Option<Claim> {
    let kind = match cause {
        Cause::Failure => ClaimKind::Stalled,
        Cause::Drain => ClaimKind::Draining,
        Cause::Regrowth => ClaimKind::Shrunk,
        Cause::Admission => ClaimKind::Queued,
        _ => return None,
    };
    Some(Claim { at, kind })
}

/// A job starts or regrows only if no claim ahead of it could be served.
pub fn check_order(step: &Step) {
    let Step { mirror, action, record, .. } = *step;
    if !matches!(action.cause, Cause::Admission | Cause::Regrowth) {
        return;
    }
    // A group is judged at its first member, in its leader's turn.
    if step.is_for_group() && mirror.siblings(record).any(|other| !other.is_queued()) {
        return;
    }
    let at = mirror.position(&mirror.delegate(record).job.name).unwrap();
    let own = served(at, action.cause).unwrap();
    let is_cycle = matches!(step.call, crate::call::Call::Cycle(_));
    for claim in mirror.claims_ahead(own) {
        let other = &mirror.jobs[claim.at];
        if step.earlier.iter().any(|earlier| earlier.job == other.job.name) {
            continue;
        }
        let is_passed = (own.kind, claim.kind) == (ClaimKind::Queued, ClaimKind::Queued);
        assert!(mirror.policy.backfill || !is_passed, "without backfill, a job passed another");
        assert!(
            step.follows_clearing()
                || !is_cycle
                || !mirror.is_due(claim, true)
                || !mirror.can_serve(claim, mirror.standby_bound()),
            "rule 9: {} went before {} ({:?})",
            record.job.name,
            other.job.name,
            claim.kind
        );
    }
}

pub fn check_waiting(mirror: &Mirror, scheduler: &Scheduler) {
    let describe = |Claim { at, kind }| {
        let record = &mirror.jobs[at];
        let since = match kind {
            ClaimKind::Stalled => record.stalled_at,
            ClaimKind::Draining => mirror.first_notice(record).map(|(since, _)| since),
            ClaimKind::Shrunk => record.shrunk_at,
            ClaimKind::Queued => Some(record.queued_at),
        };
        let members = mirror.waiting_group(record).map(|group| mirror.members(group).collect());
        let claim = move |it: &Record| rackslice_core::Claim {
            job: it.job.name.clone(),
            kind,
            since: since.unwrap(),
        };
        members.unwrap_or_else(|| vec![record]).into_iter().map(claim)
    };
    let expected: Vec<_> = mirror.claims().into_iter().flat_map(describe).collect();
    assert_eq!(scheduler.waiting(), expected, "rule 9: the wrong claims are listed");
}

/// For a scheduler that says that nothing is due.
pub fn check_nothing_is_due(mirror: &Mirror, standby: u32) {
    for claim in mirror.claims() {
        let record = &mirror.jobs[claim.at];
        let timeout = record.stalled_at.zip(mirror.policy.stall_timeout_s);
        assert!(
            timeout.is_none_or(|(since, timeout_s)| mirror.now < since + timeout_s),
            "{} has been stalled for too long",
            record.job.name
        );
        check_unserved(mirror, claim, true, standby);
    }
}

/// The first claim gets preemption, if the policy allows it and keeps no standby.
pub fn check_first_preempts(mirror: &Mirror) {
    let may_preempt = mirror.policy.preempt && mirror.policy.standby == Standby::Count(0);
    let first = mirror.claims().first().copied().filter(|_| may_preempt && mirror.is_exact());
    let Some(claim) = first.filter(|claim| mirror.is_due(*claim, true)) else { return };
    let record = &mirror.jobs[claim.at];
    // Nobody is evicted to mend a slice that was adopted split, or only some of a job's slices.
    let is_packed = |slice: &[Seat]| slice.iter().all(|seat| seat.home == slice[0].home);
    if !record.is_protected()
        || mirror.waiting_group(record).is_some()
        || mirror.may_be_kept_from_nodes(&record.job)
        || !record.slices().all(is_packed)
        || mirror.damaged_slices(record).count() > 1
    {
        return;
    }
    let cleared =
        mirror.without_victims(&record.job, |other| mirror.is_below(other, record.job.priority));
    assert!(
        !cleared.can_serve(claim, 0),
        "rule 9: {} ({:?}) could preempt",
        record.job.name,
        claim.kind
    );
}

/// After a job's checkpoint at which nothing was done.
pub fn check_checkpoint(mirror: &Mirror, name: &str, standby: u32) {
    let at = mirror.position(name).unwrap();
    for claim in mirror.claims().into_iter().filter(|claim| claim.at == at) {
        check_unserved(mirror, claim, false, standby);
    }
}

fn check_unserved(mirror: &Mirror, claim: Claim, is_cycle: bool, standby: u32) {
    if claim.kind == ClaimKind::Stalled || !mirror.is_due(claim, is_cycle) || !mirror.is_exact() {
        return;
    }
    let record = &mirror.jobs[claim.at];
    let name = &record.job.name;
    assert!(!mirror.can_serve(claim, standby), "rule 9: {name} ({:?}) could be served", claim.kind);
    if claim.kind == ClaimKind::Draining {
        super::ladder::assert_stuck(mirror, claim);
    }
}

/// Cycles at one time come to rest. Only a search for moves is put off by one that does nothing.
pub fn check_comes_to_rest(scheduler: &Scheduler) {
    let (mut copy, now) = (scheduler.clone(), scheduler.now());
    let most = 4 * (copy.job_count() + 1);
    let is_resting = (0..most).any(|_| {
        copy.cycle(now).unwrap();
        copy.next_due() != Some(now)
    });
    assert!(is_resting, "rule 11: {most} cycles at one time, and the next is due");
}

/// A scheduler with nothing due does nothing if all its claims are woken, here by a new policy.
/// That also makes their reservations anew, and forgets the waits between searches for moves.
pub fn check_may_sleep(mirror: &Mirror, scheduler: &Scheduler) {
    let (mut copy, policy) = (scheduler.clone(), scheduler.policy());
    let woken = copy.set_policy(Policy { eviction_grace_s: 1.0, ..policy.clone() }).unwrap();
    let cycled = copy.cycle(mirror.now).unwrap();
    let mut actions = woken.actions().iter().chain(cycled.actions());
    let mut is_search = false;
    let step = actions.find(|action| {
        is_search |= action.cause == Cause::Defrag && woken.actions().is_empty() && policy.defrag;
        action.by.is_none()
    });
    let Some(step) = step.filter(|_| !is_search) else { return };
    let delegate = &mirror.delegate(mirror.job(&step.job)).job.name;
    let claim = served(mirror.position(delegate).unwrap(), step.cause);
    let was_bound = claim.is_some_and(|claim| !mirror.claims_ahead(claim).is_empty());
    let needs_no_room = step.kind == ActionKind::Evict;
    assert!(was_bound && !needs_no_room, "rule 11: {} slept through a {:?}", step.job, step.kind);
}
