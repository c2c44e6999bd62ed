//! Defragmentation: moving movable jobs to make room.

use std::collections::BTreeSet;

use super::model::GPU_COST;
use super::rounds::in_rounds;
use super::survey::{nodes_wanted, packable_nodes, plan_clearing};
use super::tasks::move_tasks;
use super::{Extent, Goal, Means, Plan, Spot};
use crate::action::{ActionKind, Cause, Why};
use crate::call::Call;
use crate::fleet::{Fleet, Slot};
use crate::index::View;
use crate::job::Size;
use crate::placement::{Request, move_request, move_slice, open_nodes, part_used_node, take_gpus};
use crate::topology::{NodeId, RackId};

/// Whether the fleet's totals leave moves any chance of making room for the request.
pub fn could_move_for(fleet: &Fleet, slot: Slot, request: &Request) -> bool {
    let lane = fleet.rules().widest_lane();
    if let Size::Gpus(gpus) = fleet.job(slot).size
        && fleet.part_used(lane, View::Free).total_room() >= gpus.into()
    {
        return true;
    }
    fleet.clearable().has_members()
        && fleet.index(lane, View::Free).total_room() + packable_nodes(fleet)
            >= nodes_wanted(fleet, request)
}

/// Makes room for the request by moves that restart at most `max_nodes`: by default the policy's
/// limit, or twice what they admit. They stand only if `then` succeeds.
pub fn move_for(
    call: &mut Call,
    slot: Slot,
    request: &Request,
    (extent, max_nodes): (Extent, Option<u32>),
    then: impl Fn(&mut Call) -> bool,
) -> bool {
    let limit = max_nodes.or(call.fleet.policy().defrag_max_nodes);
    let mut nodes_left = limit.unwrap_or(2 * request.nodes());
    let least = if extent == Extent::All { nodes_wanted(call.fleet, request) } else { 1 };
    let free = open_nodes(call, least.saturating_sub(packable_nodes(call.fleet)));
    if let Size::Gpus(gpus) = call.fleet.job(slot).size {
        let means = Means::Move { max_nodes: nodes_left, is_recovery: false };
        let goal = Goal::new(call, slot, request, means);
        if call.attempt(|call| (move_tasks(call, goal, gpus) && then(call)).then_some(())).is_some()
        {
            return true;
        }
    }
    if free + packable_nodes(call.fleet) < least {
        return false;
    }
    let mut moved = BTreeSet::new();
    let clear = |call: &mut Call, part: &Request| {
        // A part that may be all that is admitted has to be worth its own moves.
        let own =
            if extent == Extent::Any && limit.is_none() { 2 * part.nodes() } else { u32::MAX };
        let means = Means::Move { max_nodes: nodes_left.min(own), is_recovery: false };
        let goal = Goal { moved: &moved, ..Goal::new(call, slot, part, means) };
        let (plan, first) = (plan_clearing(call.fleet, goal)?, call.actions().len());
        call.attempt(|call| relocate_all(call, slot, &plan))?;
        moved.extend(call.actions()[first..].iter().map(|action| action.slot));
        nodes_left -=
            (plan.cost / GPU_COST) as u32 / u32::from(call.fleet.topology().gpus_per_node());
        Some(plan)
    };
    let attempt = |call: &mut Call| in_rounds(call, request, extent, clear).filter(|_| then(call));
    call.attempt(attempt).is_some()
}

/// Makes a plan's moves, for the job `by`. It may fail half way, so it belongs in an attempt.
pub fn relocate_all(call: &mut Call, by: Slot, plan: &Plan) -> Option<()> {
    plan.reveal(call);
    // A task joins no node that is itself to be emptied, or it would move twice.
    let stays = |node: NodeId| plan.steps.iter().all(|step| step.spot != Spot::Node(node));
    call.seen_by(None, |call| {
        plan.steps.iter().try_for_each(|step| {
            let Spot::Node(node) = step.spot else { return None };
            relocate(call, Cause::Defrag.by(by), node, step.to, stays)
        })
    })
}

/// Moves the protected work on a node: a slice to the rack `to`, and tasks to partly used nodes
/// that are `open`, or else to one node of `to`. None goes to a rack in which it avoids any node.
pub(super) fn relocate(
    call: &mut Call,
    why: Why,
    node: NodeId,
    to: Option<RackId>,
    open: impl Fn(NodeId) -> bool,
) -> Option<()> {
    let mut holders = call.fleet.holders(node);
    holders.retain(|(slot, _)| call.fleet.job(*slot).is_protected());
    holders.sort_by_key(|(slot, _)| std::cmp::Reverse(call.fleet.gpus_held(*slot)));
    for (slot, index) in holders {
        if join_node(call, why, slot, node, &open).is_some() {
            continue;
        }
        let request = move_request(call.fleet, slot, index, call.terms());
        call.seen_by(slot, |call| {
            call.fleet.catch_up(request.lane, request.view);
            let rack = to.filter(|rack| {
                request.room(call.fleet, *rack) >= request.slice_size
                    && call.fleet.avoided(slot, *rack) == 0
                    && request.permits(call.fleet.topology(), *rack)
            })?;
            move_slice(call, slot, index, &request, rack, why);
            Some(())
        })?;
    }
    Some(())
}

/// Moves a task from its node to another that is partly used and `open`.
pub(super) fn join_node(
    call: &mut Call,
    why: Why,
    slot: Slot,
    from: NodeId,
    open: impl Fn(NodeId) -> bool,
) -> Option<()> {
    let Size::Gpus(gpus) = call.fleet.job(slot).size else { return None };
    let request = move_request(call.fleet, slot, 0, call.terms());
    call.fleet.catch_up(request.lane, request.view);
    let fleet = &*call.fleet;
    let is_avoided = |node| fleet.avoided(slot, fleet.topology().rack_of(node)) != 0;
    let suits = |node| node != from && open(node) && !is_avoided(node);
    let node = part_used_node(fleet, &request, gpus, suits)?;
    let [old, new] = [from, node].map(|node| call.fleet.topology().rack_of(node));
    let slice = take_gpus(call, slot, node, gpus);
    call.replace(slot, 0, slice, if old == new { ActionKind::Swap } else { ActionKind::Move }, why);
    Some(())
}
