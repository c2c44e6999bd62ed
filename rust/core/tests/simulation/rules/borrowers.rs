//! Borrowers have no say, and only those in the way are evicted (rule 6).

use rackslice_core::{ActionKind, Cause, Job, Scheduler, Size};

use super::Step;
use crate::call::Call;
use crate::model::Mirror;

/// The next action takes nodes where the borrower is, and could not have done without evictions.
pub fn check_in_the_way(step: &Step) {
    let Step { mirror, action, transfers, .. } = *step;
    if action.cause != Cause::Reclaim || matches!(step.call, Call::SetTopology(_)) {
        return;
    }
    let taker = step.later.iter().find(|later| later.cause != Cause::Reclaim);
    let taker = taker.expect("rule 6: a borrower was evicted for nobody");
    let gainer = mirror.job(&taker.job);
    assert!(!mirror.delegate(gainer).borrows(), "rule 6: a borrower evicted another");
    // A rejected node is kept from the neighbours that are moved for its job.
    if matches!(step.call, Call::Reject(..)) && taker.cause == Cause::Defrag {
        return;
    }
    if taker.kind == ActionKind::Move && gainer.group.is_some() && gainer.group == step.record.group
    {
        let rack = mirror.seat_on(taker.transfers().next().unwrap().new).home.unwrap();
        if !mirror.permits(&gainer.job, &[], rack) {
            return;
        }
    }
    let taken: Vec<_> = taker.transfers().filter_map(|transfer| transfer.new).collect();
    let is_in_the_way = |node| {
        let rack = mirror.rack_of(node);
        let wanted = taken.iter().filter(|taken| mirror.rack_of(**taken) == rack).count() as i32;
        // An exclusive borrower keeps one that starts with a group out of all its rack.
        if !mirror.policy.lend
            || gainer.job.exclusive
            || gainer.borrows() && step.record.job.exclusive
        {
            return wanted > 0;
        }
        let held = &mirror.census.nodes[node.0 as usize];
        let needs_node = wanted > mirror.rack_for(&mirror.job(&taker.job).job, rack.unwrap()).idle;
        // A borrower that starts after another of its group clears a whole node.
        let is_second = gainer.borrows()
            && mirror.siblings(gainer).any(|other| other.borrows() && !other.is_queued());
        if taker.new_gpus == 0 || is_second && needs_node {
            return needs_node;
        }
        let gpus = held.shown.count_ones() + taker.new_gpus.count_ones();
        taken == [node]
            && (needs_node || held.protected != 0)
            && gpus > mirror.topology.gpus_per_node().into()
    };
    let mut left = transfers.iter().filter_map(|transfer| transfer.old);
    assert!(left.any(is_in_the_way), "rule 6: the borrower was not in the way");
}

/// New protected work pushes no borrower onto the reserve. One on a draining node leaves by itself,
/// and one on a node that the job avoids is not in its way.
pub fn check_off_reserve(mirror: &Mirror, job: &Job, racks: &[usize]) {
    for &id in racks {
        let rack = &mirror.rack_for(job, id);
        let is_off = mirror.beyond_reserve(rack) >= rack.lent || rack.idle == rack.available;
        assert!(is_off, "rule 6: without lending, a borrower is on the reserve of rack {id}");
    }
}

/// Makes the call on `before` with its borrowers and without. Protected jobs must fare the same.
pub fn check_no_say(mut before: Scheduler, call: &Call) {
    let borrows = |scheduler: &Scheduler, name: &str| {
        scheduler.job(name).is_ok_and(|status| status.job.preemptible && status.job.managed)
    };
    let is_borrower = |job: &Job| job.preemptible && job.managed;
    match call {
        // Releasing the borrowers would make the plan stale.
        Call::Apply(_) => return,
        Call::PlaceGroup(group) | Call::SubmitGroup(group)
            if group.jobs.iter().any(is_borrower) =>
        {
            return;
        }
        _ if call.is_read_only() => return,
        Call::Place(job) | Call::Submit(job) | Call::Update(job) | Call::Adopt(job, ..)
            if is_borrower(job) =>
        {
            return;
        }
        _ if call.subject().is_some_and(|name| borrows(&before, name)) => return,
        _ => {}
    }
    // Any release lets reservations catch up, so both copies have one.
    let passer = Job { preemptible: true, ..Job::new("passer-by", Size::Gpus(1)) };
    if before.submit(&passer).unwrap().refusal().is_none() {
        before.release(&passer.name).unwrap();
    }
    let mut with = before.clone();
    let (decision, after) = (call.make(&mut with).unwrap().decision, &with);
    for name in before.job_names() {
        if borrows(&before, &name) {
            let released = before.release(&name).unwrap();
            assert!(released.actions().len() <= 1, "rule 6: {name} held up {released:?}");
        }
    }
    let without = call.make(&mut before).unwrap().decision;
    assert_eq!(
        without.refusal().is_some(),
        decision.refusal().is_some(),
        "rule 6: a borrower has a say"
    );
    let fate = |scheduler: &Scheduler, name: &str| {
        scheduler.job(name).ok().map(|status| (status.state, status.nodes.len()))
    };
    // After a request, where its job went decides what is left for the stalled.
    let is_request = matches!(call, Call::Place(_) | Call::PlaceGroup(_) | Call::Resize(..));
    let judged = |name: &&rackslice_core::Name| !is_request || call.subject() == Some(*name);
    for name in before.job_names().iter().filter(judged) {
        assert_eq!(
            fate(&before, name),
            fate(after, name),
            "rule 6: borrowers decided the fate of {name}"
        );
    }
}
