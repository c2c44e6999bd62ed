//! The single steps of recovery. Each makes one slice whole, or changes nothing.

use super::Vacancy;
use crate::action::ActionKind;
use crate::bits;
use crate::call::{Call, Terms};
use crate::clearing::{Goal, Means, Plan, plan_clearing, relocate_all};
use crate::fleet::{Seat, Slice};
use crate::index::View;
use crate::job::Size;
use crate::load::{Lane, Load};
use crate::placement::{
    self, Request, find, make_way, most_in_view, move_slice, nearest_rack, open_node, open_nodes,
    open_room, part_used_node, take_gpus, take_idle,
};
use crate::topology::{NodeId, RackId};

/// Gives each rank another node of its rack: an idle one, or else a lent one. A rack's spares are
/// for this, so no reservation stands in the way.
pub fn swap(call: &mut Call, vacancy: &Vacancy) -> bool {
    let Vacancy { slot, index, cause, racks: Some(ref racks), .. } = *vacancy else { return false };
    let has_nodes =
        racks.iter().all(|(id, count)| bits::count(call.fleet.rack(*id).available()) >= *count);
    let slice = if let Size::Gpus(gpus) = call.fleet.job(slot).size {
        let (rack, terms) = (racks[0].0, Terms { view: View::Free, ..call.terms() });
        let request =
            Request { racks: Some(vec![rack]), ..placement::request(call.fleet, slot, 1, terms) };
        let node = match part_used_node(call.fleet, &request, gpus, |_| true) {
            Some(node) => node,
            None if has_nodes => {
                // An exclusive task keeps no rack while it waits, so borrowers may have come.
                let placed = request.lane.is_exclusive().then(|| Load::of(1, request.lane));
                open_node(call, slot, rack, request.lane, gpus, placed)
            }
            None => return false,
        };
        take_gpus(call, slot, node, gpus)
    } else if has_nodes {
        take_spares(call, vacancy, racks)
    } else {
        return false;
    };
    call.replace(slot, index, slice, ActionKind::Swap, cause.into());
    true
}

fn take_spares(call: &mut Call, vacancy: &Vacancy, racks: &[(RackId, u8)]) -> Slice {
    let before = vacancy.slice(call.fleet).seats(call.fleet.topology());
    let mut seats = before.clone();
    for &(rack, count) in racks {
        make_way(call, vacancy.slot, rack, count, None);
        let (fleet, topology) = (&*call.fleet, call.fleet.topology());
        let spares = fleet.rack(rack).nodes(take_idle(fleet, Lane::GANG, rack, count));
        let here = vacancy.seats.iter().filter(|at| before[**at].rack(topology) == Some(rack));
        here.zip(spares).for_each(|(at, node)| seats[*at] = Seat::Held(node));
    }
    Slice::of(&seats, call.fleet.topology())
}

/// Moves movable neighbours out, if together they are smaller than the slice, and swaps.
pub fn swap_for_neighbours(call: &mut Call, vacancy: &Vacancy) -> bool {
    let Some((least, missing)) = vacancy.crowding(call.fleet) else { return false };
    let free = call.fleet.index(call.fleet.rules().widest_lane(), View::Free);
    if least > 0 && (free.classes(least).next().is_none() || free.total_room() < missing.into()) {
        return false;
    }
    open_nodes(call, 0);
    let means = Means::Move { max_nodes: vacancy.length - 1, is_recovery: true };
    let Some(plan) = plan_swap(call, vacancy, means) else { return false };
    let clear =
        |call: &mut Call| relocate_all(call, vacancy.slot, &plan).filter(|()| swap(call, vacancy));
    call.attempt(clear).is_some()
}

pub(super) fn plan_swap(call: &mut Call, vacancy: &Vacancy, means: Means) -> Option<Plan> {
    let (id, count) = vacancy.home()?;
    let mut request = Request::anywhere(call.fleet.lane_of(vacancy.slot), count);
    request.standby = vacancy.rescue().standby(call.fleet);
    let goal = Goal::new(call, vacancy.slot, &request, means).swapping_in(id);
    plan_clearing(call.fleet, goal)
}

/// Moves the slice to the nearest rack that can take it.
pub fn move_away(call: &mut Call, vacancy: &Vacancy) -> bool {
    let (own, widest) = (call.fleet.lane_of(vacancy.slot), vacancy.rescue().lane(call.fleet));
    move_in_lane(call, vacancy, own) || widest != own && move_in_lane(call, vacancy, widest)
}

fn move_in_lane(call: &mut Call, vacancy: &Vacancy, lane: Lane) -> bool {
    let (slot, index, why) = (vacancy.slot, vacancy.index, vacancy.cause.into());
    let (fleet, size) = (&*call.fleet, call.fleet.job(slot).size);
    let anywhere = Request::anywhere(lane, vacancy.length.min(255) as u8);
    let has_room = matches!(size, Size::Gpus(_)) || most_in_view(fleet, &anywhere, View::Free) > 0;
    if !has_room || !vacancy.may_leave(fleet) {
        return false;
    }
    let from = vacancy.slice(fleet).racks(fleet.topology()).first().copied();
    let request = Request { lane, ..vacancy.rescue().move_request(fleet, index, call.terms()) };
    if !open_room(call, slot, &request, 1) {
        return false;
    }
    call.fleet.catch_up(request.lane, request.view);
    if let Size::Gpus(gpus) = size {
        let elsewhere = |node: NodeId| Some(call.fleet.topology().rack_of(node)) != from;
        if let Some(node) = part_used_node(call.fleet, &request, gpus, elsewhere) {
            let slice = take_gpus(call, slot, node, gpus);
            call.replace(slot, index, slice, ActionKind::Move, why);
            return true;
        }
    }
    let near = from.or(request.anchors.first().copied());
    let rack = match request.standby {
        0 => nearest_rack(call.fleet, &request, near),
        _ => find(call.fleet, &request).map(|racks| racks[0]),
    };
    let Some(rack) = rack else { return false };
    move_slice(call, slot, index, &request, rack, why);
    true
}

pub fn swap_or_move(call: &mut Call, vacancy: &Vacancy) -> bool {
    swap(call, vacancy) || move_away(call, vacancy)
}
