//! A group starts whole and is evicted whole.

use rackslice_core::{Action, ActionKind, Cause, Decision, Group, Name, Standby};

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

/// A group on its way to another rack: the member that it moves for, the cause, and the rack.
pub struct GroupMove(Name, Cause, usize);

/// Notes whether the first of these actions starts, goes on with or follows the move of a group.
pub fn follow_move(moving: &mut Option<GroupMove>, mirror: &Mirror, actions: &[Action]) {
    if actions.first().is_some_and(|action| action.cause == Cause::Reclaim) {
        return;
    }
    let target = |action: &Action| {
        let first = action.transfers().next().filter(|_| action.kind == ActionKind::Move)?;
        mirror.seat_on(first.new).home
    };
    if let Some(GroupMove(name, cause, rack)) = moving {
        let record = mirror.job(name);
        let mut seats = mirror.siblings(record).chain([record]).flat_map(|it| &it.seats);
        if seats.any(|seat| seat.home != Some(*rack)) {
            let action = actions.first().expect("a part of a group has moved");
            let (member, by) = (mirror.job(&action.job), (action.job != *name).then_some(&*name));
            let is_evicted = member.borrows() && action.kind == ActionKind::Evict;
            assert!(member.group == record.group && (is_evicted || target(action) == Some(*rack)));
            return assert_eq!((action.cause, action.by.as_deref()), (*cause, by));
        }
    }
    *moving = actions.first().and_then(|action| {
        let (record, rack) = (mirror.job(&action.job), target(action)?);

        let is_recovery = |action: &Action| matches!(action.cause, Cause::Failure | Cause::Drain);
        let takes_others =
            actions[1..].iter().any(|it| is_recovery(it) && it.by.as_deref() == Some(&action.job));
        let index = action.transfers().next()?.rank as usize / record.slice_size();
        let is_apart = !mirror.permits(&record.job, &mirror.anchors(record, Some(index)), rack)
            || mirror.leavers(record, index).is_empty();
        if !mirror.is_bound_to_a_rack(&record.job)
            || !is_recovery(action)
            || !(takes_others || is_apart)
        {
            return None;
        }
        let mut needy: Vec<_> = mirror.damaged_slices(record).collect();
        needy.extend(mirror.draining_slices(record));
        let is_stuck = |index: &usize| !mirror.can_swap(record, &mirror.leavers(record, *index));
        assert!(mirror.policy.move_slices && needy.iter().any(is_stuck), "the group need not move");
        Some(GroupMove(action.job.clone(), action.cause, rack))
    });
}
