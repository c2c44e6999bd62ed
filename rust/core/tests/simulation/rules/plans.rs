//! `explain` and `plan_defrag` tell the truth about what then happens.

use rackslice_core::{
    ActionKind, Cause, ClaimKind, Decision, DefragPlan, Explanation, Job, Name, Scheduler,
};

use crate::model::Mirror;

/// Compares a dry run with the `place` that followed it.
pub fn check_explanation(explanation: &Explanation, job: &Job, decision: &Decision) {
    assert_eq!(explanation.refusal.as_ref(), decision.refusal(), "explain and place disagree");
    let (mut nodes, mut evicted) = (Vec::new(), Vec::<Name>::new());
    for action in decision.actions() {
        if action.job == job.name {
            nodes.extend(action.transfers().map(|transfer| transfer.new));
            break;
        }
        if !evicted.contains(&action.job) {
            evicted.push(action.job.clone());
        }
    }
    assert_eq!((&explanation.nodes, &explanation.evicted), (&nodes, &evicted), "explain was wrong");
    assert!(!explanation.to_string().is_empty());
}

/// The same for a group, whose explanation need only have the same verdict.
pub fn check_group_explanation(explanation: &Explanation, decision: &Decision) {
    assert_eq!(explanation.refusal.as_ref(), decision.refusal(), "explain and place disagree");
    assert!(!explanation.to_string().is_empty());
}

/// A running job is explained by its nodes, and only a stalled one has a complaint.
pub fn check_known(mirror: &Mirror, explanation: &Explanation, name: &str) {
    let record = mirror.job(name);
    if !record.is_queued() {
        assert!(
            record.nodes().eq(explanation.nodes.iter().copied()),
            "explain has the wrong nodes"
        );
        assert_eq!(explanation.refusal.is_some(), explanation.nodes.contains(&None));
    }
    assert!(!explanation.to_string().is_empty());
}

/// After a cycle that had nothing to do, `explain` has a reason why the first job of each line
/// waits. Further back it is a forecast, as it is where `cycle` waits before it tries defragmentation again.
pub fn check_still_queued(mirror: &Mirror, scheduler: &mut Scheduler) {
    let mut claims = mirror.claims();
    claims.retain(|claim| {
        mirror.is_exact() && claim.kind == ClaimKind::Queued && mirror.is_due(*claim, true)
    });
    for claim in claims {
        let record = &mirror.jobs[claim.at];
        if record.borrows() || !mirror.policy.defrag {
            let explanation = scheduler.explain(&record.job).unwrap();
            // Which victims the search finds depends on what later claims have reserved since.
            let is_forecast = !explanation.evicted.is_empty()
                && mirror.policy.preempt
                && !mirror.claims_ahead(claim).is_empty();
            assert!(
                explanation.refusal.is_some() || is_forecast,
                "{} waits, and {explanation}",
                record.job.name
            );
        }
    }
}

/// A plan keeps to its budget, and moves nothing for a job that fits.
pub fn check_plan(mirror: &Mirror, plan: &DefragPlan, standby: u32) {
    assert_eq!(plan.refusal.is_some(), plan.actions.is_empty());
    let moves: Vec<_> =
        plan.actions.iter().filter(|action| action.cause == Cause::Defrag).collect();
    let mut budget = plan.max_nodes.or(mirror.policy.defrag_max_nodes);
    let is_alone = |job: &&Job| {
        mirror.position(&job.name).is_none_or(|at| mirror.waiting_group(&mirror.jobs[at]).is_none())
    };
    if let Some(job) =
        plan.job.as_ref().filter(is_alone).filter(|job| mirror.is_exact() && !mirror.hides_ask(job))
    {
        if mirror.ranks_that_fit(job, mirror.standby_at_most(job, standby)) > 0 {
            assert!(plan.refusal.is_none() && moves.is_empty(), "the job fits as things are");
        } else {
            super::thrift::check_defragmentation(mirror, job, plan);
        }
        if let Some(last) = plan.actions.last() {
            assert_eq!((last.kind, &last.job), (ActionKind::Start, &job.name));
            budget = budget.or(Some(2 * last.transfers().len() as u32));
        }
    }
    // A move restarts its whole job, and the tasks that leave one node count as that node.
    let mut restarted = Vec::new();
    for action in moves {
        let record = mirror.job(&action.job);
        let node = action.transfers().next().unwrap().old;
        let entry = if record.is_task() {
            (None, node, 1)
        } else {
            (Some(&action.job), None, record.seats.len())
        };
        if !restarted.contains(&entry) {
            restarted.push(entry);
        }
    }
    assert_eq!(plan.restarted_nodes as usize, restarted.iter().map(|entry| entry.2).sum::<usize>());
    assert!(budget.is_none_or(|budget| plan.restarted_nodes <= budget), "the plan is over budget");
}
