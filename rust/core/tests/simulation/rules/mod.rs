//! The design's rules, as checks of each action and each decision against the mirror.
//!
//! These are not judged:
//!
//! - Whether plans with several victims or moves are the cheapest, whether `cycle` finds every
//!   defragmentation, and the wording of messages. The Python tests in `tests/core` have cases for
//!   these.
//! - What a call costs. Benchmarks show that.
//! - Whether a claim is served when the claims ahead could have reserved its room, or when they
//!   hold any and it must keep a standby. The flood also leaves out a job that an emptied fleet
//!   could not take beside its standby.
//! - `explain` for a queued job behind one of its shape, or that would preempt behind another
//!   claim. Both are forecasts.
//! - In a fleet of more than nine racks, whether a move passed over a nearer rack that was
//!   reserved.
//! - The size of an `"auto"` standby. A rigid job must be placed if it fits beside every whole
//!   rack, and `capacity` must agree with `place`.
//! - Which racks are left on standby, and the racks that a job gets while any job could use only
//!   some of them.
//! - Whether a group that could move as a whole does, and whether a stalled job's rack is emptied
//!   ahead.
//! - The span of a job when the standby is nearly spent, or below the coarsest level when it needs
//!   several domains.
//! - Borrowers' lack of a say in `apply`, since releasing them makes the plan stale.
//! - The ladder's order inside `set_topology`, though its end state is checked.
//! - Moves for or of a job that avoids nodes, beyond that they are allowed; and borrowers' lack of
//!   a say beside such a job or while a maintenance window is ahead, except in `place`.
//! - For a job that may have nodes which await maintenance, whether it got the best racks.
//! - Whether a group that fits is placed or served, beyond the cases in `groups`. Those are judged
//!   only with no standby, and in the queue only for the first claim.
//! - A group's racks, the sizes of its elastic members, and the reason for its refusal. Whether an
//!   `update` or `resize` of a queued member is rightly refused.
//! - Whether victims could be spared, or fewer moved, when they are members of a group or make room
//!   for one. A victim must be below the group's highest priority, not that of the member that
//!   gains. The cheapest single victim or move is checked only in a fleet with no group.
//! - Borrowers' lack of a say while one is a member of a group. A task that borrows, and starts
//!   after another borrower of its group, may clear a whole node.
//! - Room that only a lower reserve would give: a move that takes the rack's largest reserve with
//!   it, the eviction of one of a node's tasks for a job of whole nodes, and preemption for a task
//!   while any job has its own `spares` or is exclusive.
//! - With `spares="auto"`, the reserve of a rigid gang that names none, since no view shows it.
//!   While there is such a job, or any rigid gang beside an `"auto"` standby, the mirror's room is
//!   an upper bound. Actions must stay within it, and the audits, the twin and the rules for
//!   causes, ranks and scope all hold. Whether what fits is placed or mended, the order of service,
//!   needless harm, the standby and the flood are then not judged.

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
