//! Freeing as many racks as a budget allows, when no job is waiting for them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::moves::relocate;
use super::survey::may_move;
use crate::action::Cause;
use crate::bits;
use crate::call::{Call, Terms};
use crate::fleet::{Fleet, Resident, Slot};
use crate::index::{Class, grade};
use crate::load::Lane;
use crate::placement::move_request;
use crate::topology::RackId;

/// How many racks with room are compared as a piece's new home.
const DESTINATIONS: usize = 48;
/// The search ends after this many racks in a row could not be freed.
const MAX_MISSES: usize = 32;

struct Compaction {
    /// What the moves may still restart.
    nodes_left: u32,
    restarted: BTreeSet<Slot>,
    /// The racks that took a piece. They are not cleared, so nothing moves twice.
    filled: BTreeSet<RackId>,
}

/// Moves movable jobs out of the racks that are cheapest to free, restarting at most `max_nodes`.
/// With no budget, each rack may cost twice the slice that it makes room for.
pub fn compact(call: &mut Call, max_nodes: Option<u32>) {
    let size = call.fleet.rules().standby_size;
    let mut state = Compaction {
        nodes_left: max_nodes.unwrap_or(u32::MAX),
        restarted: BTreeSet::new(),
        filled: BTreeSet::new(),
    };
    let per_rack = max_nodes.unwrap_or(2 * u32::from(size));
    let mut classes: Vec<_> = call.fleet.clearable().classes(size).collect();
    classes.sort_by_key(|class: &Class| i16::from(class.grade()) - i16::from(class.room()));
    let candidates =
        classes.into_iter().flat_map(|class| call.fleet.clearable().all(class).map(RackId));
    let mut racks: Vec<_> = (candidates.filter(|rack| !call.fleet.rack(*rack).has_standby_room()))
        .filter_map(|rack| Some((leavers(call.fleet, rack, &state)?.0, rack)))
        .take((state.nodes_left as usize).saturating_add(MAX_MISSES))
        .collect();
    racks.sort_unstable();

    let mut misses = 0;
    for (_, rack) in racks {
        if state.nodes_left == 0 || misses == MAX_MISSES {
            break;
        }
        misses = if free_rack(call, rack, per_rack, &mut state).is_some() { 0 } else { misses + 1 };
    }
}

/// The cheapest residents whose leaving frees the rack, and the nodes that they would restart.
fn leavers(fleet: &Fleet, id: RackId, state: &Compaction) -> Option<(u32, Vec<Resident>)> {
    let rack = fleet.rack(id);
    let is_movable = |resident: &Resident| {
        resident.slots.iter().all(|slot| may_move(fleet, *slot, resident.index.unwrap_or(0), false))
    };
    let restarts = |resident: &Resident| {
        let slot = resident.slots[0];
        if state.restarted.contains(&slot) { 0 } else { fleet.record(slot).ranks() }
    };
    let mut leavers: Vec<_> = fleet.residents(id, rack.movable, false).filter(is_movable).collect();
    let frees = |leavers: &[Resident]| {
        let nodes = leavers.iter().fold(0, |mask, resident| mask | resident.nodes);
        fleet.rules().room(Lane::GANG, rack.size, rack.load() - rack.load_on(nodes))
            >= fleet.rules().standby_size
    };
    if !frees(&leavers) {
        return None;
    }
    // Where the rack has room to spare, the dearest may stay.
    leavers.sort_by_key(|resident| Reverse(restarts(resident)));
    let mut position = 0;
    while position < leavers.len() {
        let resident = leavers.remove(position);
        if !frees(&leavers) {
            leavers.insert(position, resident);
            position += 1;
        }
    }
    let jobs: BTreeSet<_> =
        leavers.iter().map(|resident| (resident.slots[0], restarts(resident))).collect();
    leavers.sort_by_key(|resident| Reverse(bits::count(resident.nodes)));
    Some((jobs.iter().map(|(_, nodes)| nodes).sum(), leavers))
}

fn free_rack(call: &mut Call, id: RackId, limit: u32, state: &mut Compaction) -> Option<()> {
    let (cost, leavers) = leavers(call.fleet, id, state)?;
    if state.filled.contains(&id) || cost > limit.min(state.nodes_left) {
        return None;
    }
    let (first_action, whole_before) = (call.actions().len(), call.fleet.totals().whole);
    call.attempt(|call| {
        for resident in &leavers {
            let node = call.fleet.rack(id).nodes(resident.nodes).next()?;
            let to = destination(call.fleet, id, resident, state);
            let others = call.fleet.topology().nodes_in(id);
            relocate(call, Cause::Defrag.into(), node, to, |node| !others.contains(&node.0))?;
        }
        // A task that joins a node may raise that rack's reserve, and so break its standby slice.
        let has_gained = call.fleet.totals().whole > whole_before;
        (has_gained && call.fleet.rack(id).has_standby_room()).then_some(())
    })?;
    state.nodes_left -= cost;
    state.restarted.extend(leavers.iter().flat_map(|resident| resident.slots.iter().copied()));
    let arrivals = call.actions()[first_action..].iter().flat_map(|action| action.transfers());
    state.filled.extend(
        arrivals
            .filter_map(|transfer| transfer.new)
            .map(|node| call.fleet.topology().rack_of(node)),
    );
    Some(())
}

/// A rack in use for a resident: one that could not be freed anyway, or else the tightest.
fn destination(
    fleet: &Fleet,
    from: RackId,
    resident: &Resident,
    state: &Compaction,
) -> Option<RackId> {
    let index = resident.index.unwrap_or(0);
    let requests: Vec<_> = resident
        .slots
        .iter()
        .map(|slot| move_request(fleet, *slot, index, Terms::DIRECT))
        .collect();
    let (lane, size) = (requests[0].index(fleet), requests[0].slice_size);
    let mut classes: Vec<_> = lane.classes(size).filter(|class| !class.is(grade::WHOLE)).collect();
    classes.sort_unstable();
    let range = requests[0].range(fleet.topology());
    let racks =
        classes.into_iter().flat_map(|class| lane.members(class, range.clone()).map(RackId));
    let permitted = |rack: &RackId| {
        *rack != from
            && resident.slots.iter().all(|slot| fleet.avoided(*slot, *rack) == 0)
            && requests.iter().all(|request| request.permits(fleet.topology(), *rack))
    };
    let could_be_freed = |rack: &RackId| {
        !state.filled.contains(rack)
            && fleet.clearable().class_of(rack.0).room() >= fleet.rules().standby_size
    };
    let mut candidates = racks.filter(permitted).take(DESTINATIONS).peekable();
    let tightest = *candidates.peek()?;
    candidates.find(|rack| !could_be_freed(rack)).or(Some(tightest))
}
