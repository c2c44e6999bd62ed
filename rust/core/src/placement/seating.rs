//! Starting a job: taking the nodes in the racks that the search chose.

use super::Request;
use super::borrowers::make_way;
use super::capacity::{fits, most};
use super::gpus::{node_for_task, open_node, take_gpus};
use super::racks::Placement;
use super::request::new_request;
use super::search::{find, plain_rack};
use super::standby::{keep_beside_refuge, standby_for};
use crate::action::{ActionKind, Cause, Why};
use crate::bits::Mask;
use crate::call::{Call, Terms};
use crate::fleet::{Fleet, Slice, Slot};
use crate::job::Size;
use crate::load::{Lane, Load};
use crate::topology::RackId;

/// Starts a job that holds nothing, on room that is free or lent. All or nothing. The fleet must be
/// seen as the job sees it.
#[inline]
pub fn start(call: &mut Call, slot: Slot, cause: Cause) -> bool {
    let request = new_request(call.fleet, slot, call.fleet.job(slot).ranks(), call.terms());
    start_as(call, slot, request, cause)
}

/// What `start` would choose for the commonest job, one protected slice, where the index alone can
/// tell and the rack has no borrower.
#[inline(always)]
pub fn plain_seat(fleet: &Fleet, slot: Slot) -> Option<(RackId, Mask)> {
    let job = fleet.job(slot);
    let Size::Nodes(ranks) = job.size else { return None };
    let may_take_more = fleet.has_windows_ahead() && job.duration_s.is_some();
    if ranks > job.slice_size
        || job.scope.is_some()
        || job.borrows()
        || may_take_more
        || fleet.has_choosy_jobs()
    {
        return None;
    }
    let request = Request {
        standby: standby_for(fleet, slot, ranks).min(fleet.totals().whole),
        ..Request::anywhere(fleet.lane_of(slot), u8::try_from(ranks).ok()?)
    };
    let rack = plain_rack(fleet, &request).filter(|rack| fleet.rack(*rack).borrowed == 0)?;
    Some((rack, take_idle(fleet, request.lane, rack, request.slice_size)))
}

/// `start`, with a request that the caller has made. An elastic job may get fewer slices than that.
#[inline(always)]
pub fn start_as(call: &mut Call, slot: Slot, mut request: Request, cause: Cause) -> bool {
    if let Size::Gpus(gpus) = call.fleet.job(slot).size {
        call.fleet.catch_up(request.lane, request.view);
        let Some(node) = node_for_task(call, slot, &request, gpus) else { return false };
        let slice = take_gpus(call, slot, node, gpus);
        call.push(slot, slice);
    } else {
        if request.standby > 0 && request.within.is_some() {
            keep_beside_refuge(call.fleet, slot, &mut request);
        }
        let Some(placement) =
            find(call.fleet, &request).or_else(|| find_fewer(call, slot, &mut request))
        else {
            return false;
        };
        seat(call, slot, &request, &placement);
    }
    call.report_slices(slot, true, ActionKind::Start, cause.into());
    true
}

/// Whether the job fits the free room, whoever has reserved it.
pub fn could_start(fleet: &mut Fleet, slot: Slot) -> bool {
    if let Some(group) = fleet.waiting_group(slot) {
        return super::groups::group_fits(&mut Call::new(fleet, u64::MAX), group);
    }
    let request = new_request(fleet, slot, fleet.job(slot).least_ranks(), Terms::DIRECT);
    fits(fleet, slot, &request)
}

/// For an elastic job: as many whole slices as fit, if that is enough.
fn find_fewer(call: &mut Call, slot: Slot, request: &mut Request) -> Option<Placement> {
    let least = call.fleet.job(slot).min_nodes?;
    trim(call, request);
    (request.nodes() >= least).then(|| find(call.fleet, request))?
}

/// Cuts a request down to the whole slices that fit.
pub(super) fn trim(call: &mut Call, request: &mut Request) {
    (request.slices, request.tail) = (most(call.fleet, request).min(request.slices), 0);
}

/// Appends the request's slices to a job.
#[inline(always)]
pub(super) fn seat(call: &mut Call, slot: Slot, request: &Request, placement: &[RackId]) {
    if placement.len() > 1 {
        call.fleet.reserve_slices(slot, placement.len());
        call.expect_changes(placement.len());
        call.fleet.warm_racks(placement.iter().copied());
    }
    for (at, &rack) in placement.iter().enumerate() {
        if !request.lane.borrows() && call.fleet.rack(rack).borrowed != 0 {
            // For all of the rack's slices at once, so that no eviction turns out needless.
            let here = placement[at..].iter().take_while(|other| **other == rack).count();
            clear_for(
                call,
                slot,
                request,
                rack,
                (at..at + here).map(|at| request.size_of(at)).sum(),
            );
        }
        let nodes = take_idle(call.fleet, request.lane, rack, request.size_of(at));
        call.push(slot, Slice::packed(rack, nodes));
    }
}

fn clear_for(call: &mut Call, slot: Slot, request: &Request, rack: RackId, nodes: u8) {
    make_way(call, slot, rack, nodes, Some(Load::of(nodes.into(), request.lane)));
}

/// Chooses nodes in a rack that has the room, evicting the borrowers that are in the way.
pub fn take_nodes(call: &mut Call, slot: Slot, request: &Request, rack: RackId, nodes: u8) -> Mask {
    if !request.lane.borrows() {
        clear_for(call, slot, request, rack, nodes);
    }
    take_idle(call.fleet, request.lane, rack, nodes)
}

#[inline(always)]
pub fn take_idle(fleet: &Fleet, lane: Lane, id: RackId, nodes: u8) -> Mask {
    let chosen = fleet.pick_idle(id, nodes, lane.borrows());
    assert!(chosen.count_ones() == nodes.into(), "the rack has less room than its index says");
    chosen
}

/// Moves one slice to a rack that has room for it.
pub fn move_slice(
    call: &mut Call,
    slot: Slot,
    index: u32,
    request: &Request,
    rack: RackId,
    why: Why,
) {
    let slice = match call.fleet.job(slot).size {
        Size::Nodes(_) => {
            Slice::packed(rack, take_nodes(call, slot, request, rack, request.slice_size))
        }
        Size::Gpus(gpus) => {
            let node =
                open_node(call, slot, rack, request.lane, gpus, Some(Load::of(1, request.lane)));
            take_gpus(call, slot, node, gpus)
        }
    };
    // A task that an exclusive job kept from its rack may get back into it.
    let racks = |slice: &Slice| slice.racks(call.fleet.topology());
    let is_back = matches!(slice, Slice::Gpus { .. })
        && racks(&call.fleet.record(slot).slices[0]) == racks(&slice);
    call.replace(
        slot,
        index,
        slice,
        if is_back { ActionKind::Swap } else { ActionKind::Move },
        why,
    );
}
