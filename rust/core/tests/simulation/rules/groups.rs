//! A group starts whole and is evicted whole.

use rackslice_core::{Action, ActionKind, Decision, Group, Standby};

use super::Step;
use crate::model::Mirror;

impl Step<'_> {
    /// Whether the job is evicted only because a protected member of its group just was.
    pub(super) fn is_collateral(&self) -> bool {
        self.evicted_group.is_some() && self.evicted_group == self.record.group.as_ref()
    }

    /// Whether the action's job, or else the one that it clears room for, starts with a group.
    pub(super) fn is_for_group(&self) -> bool {
        let name = self.action.by.as_deref().unwrap_or(&self.action.job);
        self.mirror.waiting_group(self.mirror.job(name)).is_some()
    }
}

pub fn check(step: &Step) {
    let Step { mirror, action, record, .. } = *step;
    if action.kind == ActionKind::Start && mirror.waiting_group(record).is_some() {
        for other in mirror.siblings(record).filter(|other| other.is_queued()) {
            let next = step.later.iter().find(|later| later.job == other.job.name);
            assert!(
                next.is_some_and(|it| it.kind == ActionKind::Start),
                "a part of a group starts"
            );
        }
    }
    if action.kind == ActionKind::Evict && record.is_protected() {
        let is_alike = |later: &&Action| {
            (later.kind, later.cause, &later.by) == (action.kind, action.cause, &action.by)
        };
        for other in mirror.siblings(record).filter(|other| !other.is_queued()) {
            let mut evictions = step.later.iter().take_while(is_alike);
            assert!(evictions.any(|it| it.job == other.job.name), "a part of a group is evicted");
        }
    }
    if let Some(by) = action.by.as_deref().filter(|_| action.kind != ActionKind::Move) {
        let is_sibling = mirror.siblings(record).any(|other| other.job.name == *by);
        let is_harmless =
            action.kind == ActionKind::Swap || record.borrows() && !step.is_for_group();
        assert!(!is_sibling || is_harmless, "a job displaces another of its group");
    }
}

/// `mirror` is as it was before the call.
pub fn check_request(mirror: &Mirror, group: &Group, decision: &Decision, is_submitted: bool) {
    let is_exact = mirror.is_exact() && !group.jobs.iter().any(|job| mirror.hides_ask(job));
    if decision.refusal().is_none() {
        let is_possible = group.jobs.iter().all(|job| mirror.could_ever_fit(job));
        assert!(is_possible || !is_submitted, "a group that could never fit is queued");
        let has_started = decision.actions().iter().any(|it| it.job == group.jobs[0].name);
        assert_eq!(has_started, !is_submitted, "the group did not start");
    } else if is_exact && (is_submitted || mirror.policy.standby == Standby::Count(0)) {
        let mut mirror = mirror.clone();
        if is_submitted {
            mirror.jobs.clear();
            mirror.health.fill(Default::default());
            mirror.recount();
        }
        assert!(!mirror.surely_fits(group), "rule 3: the group fits");
    }
}
