//! Emptying a stalled job's reserved racks job by job.
//!
//! A plan needs room for all its moves at once, which a full fleet never has: whatever ends is
//! replaced by work from the queue. Meanwhile a large job idles for as long as the longest of the
//! small ones in its way.

use std::cmp::Reverse;

use super::moves::relocate;
use super::survey::may_lift;
use super::{Goal, Means};
use crate::action::Cause;
use crate::bits;
use crate::call::Call;
use crate::fleet::{Fleet, Hold, Prospect, Resident, Turn};
use crate::load::Load;
use crate::placement::{Request, move_request, nearest_rack, open_room};
use crate::topology::RackId;

/// A repair may yet make the moves needless. So the stalled job must have this many times the nodes
/// that clearing a rack restarts.
const GAIN: u32 = 4;
/// How many of its racks are looked at in one step.
const RACKS_TRIED: usize = 4;

/// Moves one piece of work out of a rack that a stalled job has reserved, if there is room for it.
pub fn clear_ahead(call: &mut Call, turn: Turn, request: &Request) -> bool {
    let (fleet, slot) = (&*call.fleet, turn.slot);
    let Some(held) = fleet.holds().of(turn).filter(|held| held.prospect() > Prospect::Ready) else {
        return false;
    };
    let limit = fleet.policy().defrag_max_nodes.unwrap_or(u32::MAX);
    let max_nodes = limit.min(fleet.record(slot).ranks() / GAIN);
    let goal = Goal::new(call, slot, request, Means::Move { max_nodes, is_recovery: false });
    let movers =
        |id| movers(fleet, goal, (turn, id), max_nodes).into_iter().map(move |it| (id, it));
    let movers = Vec::from_iter(held.awaited_racks().take(RACKS_TRIED).flat_map(movers));
    call.seen_by(None, |call| {
        movers.iter().any(|(id, resident)| move_out(call, turn, *id, resident))
    })
}

/// The work that must leave a rack for the claim's holds there, if all of it may be moved.
fn movers(fleet: &Fleet, goal: Goal, (turn, id): (Turn, RackId), max_nodes: u32) -> Vec<Resident> {
    let rack = fleet.rack(id);
    let holds = || fleet.holds().of_side(id, false).iter().take_while(|hold| hold.turn <= turn);
    let Some(Hold { nodes, home: None, load: own, .. }) = holds().last().copied() else {
        return Vec::new();
    };
    let mut load = holds().fold(rack.load(), |load, hold| load + hold.load) - own;
    let has_room = |load: Load| fleet.rules().room(goal.request.lane, rack.size, load) >= nodes;
    let mut residents = Vec::from_iter(fleet.residents(id, rack.movable, false));
    residents.retain(|resident| may_lift(fleet, goal, resident));
    residents.sort_by_key(|resident| Reverse(bits::count(resident.nodes)));
    residents.retain(|resident| {
        let is_needed = !has_room(load);
        load = if is_needed { load - rack.load_on(resident.nodes) } else { load };
        is_needed
    });
    let restarted: u32 = residents.iter().map(|it| fleet.record(it.slots[0]).ranks()).sum();
    if has_room(load) && restarted <= max_nodes { residents } else { Vec::new() }
}

fn move_out(call: &mut Call, turn: Turn, from: RackId, resident: &Resident) -> bool {
    let (fleet, slot) = (&*call.fleet, resident.slots[0]);
    let node = fleet.rack(from).nodes(resident.nodes).next().expect("a resident has a node");
    let mut request = move_request(fleet, slot, resident.index.unwrap_or(0), call.terms());
    let held = fleet.holds().of(turn).into_iter().flat_map(|held| held.racks());
    request.barred.extend(held.map(|id| id.0..id.0 + 1));
    if !open_room(call, slot, &request, 1) {
        return false;
    }
    call.fleet.catch_up(request.lane, request.view);
    let (to, topology) =
        (nearest_rack(call.fleet, &request, Some(from)), call.fleet.topology().clone());
    let is_open = |node| request.permits(&topology, topology.rack_of(node));
    call.attempt(|call| relocate(call, Cause::Defrag.by(turn.slot), node, to, is_open)).is_some()
}
