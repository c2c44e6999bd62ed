//! The design's rules, as checks of each action and each decision against the mirror.

mod borrowers;
mod causes;
mod encoding;
mod groups;
mod harm;
mod ladder;
mod placement;
mod plans;
mod quality;
mod requests;
mod thrift;
mod views;
mod waiting;

use rackslice_core::{Action, ActionKind, Cause, Name, Standby, Transfer};

pub use borrowers::check_no_say;
pub use plans::{
    check_explanation, check_group_explanation, check_known, check_plan, check_still_queued,
};
pub use views::{check_capacity, check_fleet, check_job};
pub use waiting::{
    check_comes_to_rest, check_first_preempts, check_may_sleep, check_nothing_is_due, check_waiting,
};

use crate::call::{Answer, Call};
use crate::model::{Mirror, Record};

/// An action that is about to be carried out, with the mirror as the actions before it left it.
pub struct Step<'a> {
    mirror: &'a Mirror,
    call: &'a Call,
    action: &'a Action,
    transfers: &'a [Transfer],
    at: usize,
    record: &'a Record,
    earlier: &'a [Action],
    later: &'a [Action],
    /// The group whose eviction the actions before have begun, and not finished.
    evicted_group: Option<&'a Name>,
    /// Whether it is a part of the move of a whole group to another rack.
    is_group_move: bool,
}

impl Step<'_> {
    /// The slice of the action's first rank.
    fn index(&self) -> usize {
        self.transfers[0].rank as usize / self.record.slice_size()
    }

    /// Whether protected work was moved or displaced for this action's sake.
    fn follows_clearing(&self) -> bool {
        let before = self.earlier.iter().rfind(|action| action.cause != Cause::Reclaim);
        before.is_some_and(|action| matches!(action.cause, Cause::Preemption | Cause::Defrag))
    }
}

/// Follows one decision in the mirror. `standby` is what the scheduler reported before the call.
pub fn follow(mirror: &mut Mirror, call: &Call, answer: &Answer, standby: u32, is_cycle_due: bool) {
    let actions = &causes::as_failures(call, answer.decision.actions())[..];
    requests::check_outcome(mirror, call, &answer.decision, standby);
    if answer.decision.refusal().is_some() {
        assert!(actions.is_empty(), "a refusal has actions");
        return;
    }
    mirror.hear(call, answer);
    let is_exact = mirror.is_exact();
    let whole_at_first = (call.is_compaction() && is_exact && mirror.census.damaged.is_empty())
        .then(|| mirror.whole_racks());
    let mut moving = None;
    let (mut transfers, mut whole_before, mut evicted) = (Vec::new(), None, None::<Name>);
    for (position, action) in actions.iter().enumerate() {
        transfers.clear();
        transfers.extend(action.transfers());
        let at = mirror.position(&action.job).expect("the action is for an unknown job");
        mirror.floor = ladder::floor_used(mirror, actions.split_at(position));
        groups::follow_move(&mut moving, mirror, &actions[position..]);
        let is_group_move = moving.is_some() && action.cause != Cause::Reclaim;
        let (record, earlier, later) =
            (&mirror.jobs[at], &actions[..position], &actions[position + 1..]);
        let evicted_group = evicted.as_ref();
        let step = Step {
            mirror,
            call,
            action,
            transfers: &transfers,
            at,
            record,
            earlier,
            later,
            evicted_group,
            is_group_move,
        };
        let seats = encoding::seats_after(&step);
        groups::check(&step);
        if !step.is_collateral() && !is_group_move {
            causes::check(&step);
        }
        placement::check(&step);
        borrowers::check_in_the_way(&step);
        thrift::check_reclaim(&step);
        harm::check_moves(&step);
        if is_exact && !step.is_collateral() {
            waiting::check_order(&step);
            if !step.is_for_group() && !is_group_move {
                ladder::check(&step);
                harm::check_victims(&step);
            }
        }
        let takes_group = action.kind == ActionKind::Evict
            && (record.is_protected() || step.is_collateral())
            && mirror.siblings(record).any(|other| !other.is_queued());
        let next_evicted = record.group.clone().filter(|_| takes_group);

        // The standby is counted before anything is cleared away for the job.
        let kept = match mirror.policy.standby {
            Standby::Count(slices) => slices,
            Standby::Auto if matches!(call, Call::Place(_)) => standby,
            // A job that grows may become elastic, or one that fewer racks can take.
            Standby::Auto
                if matches!(call, Call::Resize(..))
                    && record.job.min_nodes.is_none()
                    && record.slice_size() <= mirror.standby_size as usize =>
            {
                standby
            }
            Standby::Auto => 0,
        };
        if kept > 0 && is_exact && !step.follows_clearing() {
            whole_before = Some(mirror.whole_racks());
        }
        let is_new_work =
            matches!(action.kind, ActionKind::Start | ActionKind::Grow) && !record.borrows();
        let opened = placement::opened_racks(&step);
        let job = record.job.clone();
        carry_out(mirror, call, action, at, seats);
        (evicted, mirror.floor) = (next_evicted, None);
        if let Some(before) = whole_before.filter(|_| is_new_work) {
            assert!(mirror.whole_racks() >= kept.min(before), "the standby was given away");
        }
        borrowers::check_off_reserve(mirror, &job, &opened);
    }
    groups::follow_move(&mut moving, mirror, &[]);
    assert!(whole_at_first.is_none_or(|racks| mirror.whole_racks() > racks), "no rack was freed");
    ladder::check_settled(mirror, is_cycle_due && !matches!(call, Call::Cycle(_)));
    harm::check_heirs_run(mirror, actions);
    if let (Call::Checkpointed(name), [], true) = (call, actions, is_exact) {
        waiting::check_checkpoint(mirror, name, standby);
    }
    for (at, record) in mirror.jobs.iter_mut().enumerate() {
        let is_stalled = mirror.census.damaged.contains(&at);
        record.stalled_at = is_stalled.then(|| record.stalled_at.unwrap_or(mirror.now));
        record.shrunk_at = record.is_shrunk().then(|| record.shrunk_at.unwrap_or(mirror.now));
    }
}

/// A group has started with its last member or an adopted one, and waits again once it is evicted.
fn follow_group(mirror: &mut Mirror, action: &Action, at: usize) {
    let record = &mirror.jobs[at];
    let Some(group) = record.group.clone() else { return };
    let is_started = match action.kind {
        ActionKind::Start if mirror.siblings(record).all(|other| !other.is_queued()) => true,
        ActionKind::Adopt => true,
        ActionKind::Evict if record.is_protected() && record.submitted => false,
        _ => return,
    };
    mirror.groups.get_mut(&group).unwrap().is_started = is_started;
    for member in
        mirror.jobs.iter_mut().filter(|it| !is_started && it.group.as_ref() == Some(&group))
    {
        member.queued_at = mirror.now;
    }
}

fn carry_out(
    mirror: &mut Mirror,
    call: &Call,
    action: &Action,
    at: usize,
    seats: Vec<crate::model::Seat>,
) {
    follow_group(mirror, action, at);
    let (now, record) = (mirror.now, &mut mirror.jobs[at]);
    if record.is_queued() {
        record.started_at = now;
    }
    (record.seats, record.gpus) = (seats, action.new_gpus);
    record.is_newly_seated |= matches!(
        action.kind,
        ActionKind::Start | ActionKind::Grow | ActionKind::Swap | ActionKind::Move
    );
    match (action.kind, call) {
        (ActionKind::Adopt, Call::Adopt(job, ..)) => record.set_job(job.clone()),
        (ActionKind::Evict, _) if record.submitted => {
            (record.evictions, record.queued_at) = (record.evictions + 1, now)
        }
        (ActionKind::Evict | ActionKind::Stop, _) => drop(mirror.jobs.remove(at)),
        (ActionKind::Grow | ActionKind::Shrink, _) => record.resized_at = now,
        _ if action.cause == Cause::Defrag => record.moved_at = now,
        _ => {}
    }
    for record in mirror.jobs.iter_mut().filter(|record| !record.is_shrunk()) {
        record.shrunk_at = None;
    }
    mirror.recount();
}
