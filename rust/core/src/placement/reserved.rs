//! Opening reserved room to a claim that the reservation does not bind: its own, a later claim's,
//! or that of one which cannot start before this one's work has ended.
//!
//! The index of unreserved room hides all of it. Only as many racks are revealed as the request
//! could use, so the cost does not grow with the number of claims.

use std::collections::BTreeSet;

use super::Request;
use super::capacity::most_in_view;
use crate::call::Call;
use crate::fleet::{Fleet, Slot, Turn, Viewer};
use crate::index::View;
use crate::job::Size;
use crate::load::Lane;
use crate::topology::RackId;

/// How many racks are revealed beyond one for each slice, so that there is a choice.
const EXTRA_RACKS: usize = 8;
/// How many are passed over at most, because an earlier claim has reserved their room as well.
const BOUND_RACKS: usize = 256;

/// Whether the holds that bind the viewer leave it this much of the rack's free room.
fn leaves_room(fleet: &Fleet, viewer: Viewer, lane: Lane, id: RackId, size: u8) -> bool {
    let (rack, mut holds) = (fleet.rack(id), fleet.holds().binding(viewer, id));
    let load = rack.load_for(lane.borrows());
    let has_room = |load| fleet.rules().room(lane, rack.size, load) >= size;
    has_room(load) && holds.all(|hold| has_room(load + hold.kept))
}

/// The same for so many GPUs of a node that is partly used.
fn leaves_gpus(fleet: &Fleet, viewer: Viewer, lane: Lane, id: RackId, gpus: u8) -> bool {
    let closed = fleet.holds().binding(viewer, id).fold(0, |mask, hold| mask | hold.closed);
    let (rack, index) = (fleet.rack(id), fleet.part_used(lane, View::Free));
    rack.nodes(rack.shared & !closed).any(|node| index.class_of(node.0).room() >= gpus)
}

/// (room, rack) for the racks with `least` free room in which some hold does not bind the viewer.
/// Its own come first, and then the latest claims'.
fn unbound(fleet: &Fleet, viewer: Viewer, least: u8) -> impl Iterator<Item = (u8, RackId)> + '_ {
    let (turn, first) = (viewer.turn, viewer.first_unbound);

    let patient = fleet.holds().starting_from(viewer.ends_at);
    let patient = patient.filter(move |other| *other < first && other.borrows() == turn.borrows());
    let turns = [turn..turn.next(), turn.next()..Turn::end(turn.borrows()), first..turn];
    let turns = turns
        .into_iter()
        .filter(|turns| !turns.is_empty())
        .chain(patient.map(|other| other..other.next()));
    turns.flat_map(move |turns| fleet.idle_holds(turns, least))
}

/// Reveals room for the request. Returns false if not even `least` of its slices can fit.
#[inline]
pub fn open_room(call: &mut Call, slot: Slot, request: &Request, least: u32) -> bool {
    let viewer = call.viewer().filter(|_| request.view != View::Free);
    viewer.is_none_or(|viewer| reveal_slices(call.fleet, viewer, slot, request, least))
}

fn reveal_slices(
    fleet: &mut Fleet,
    viewer: Viewer,
    slot: Slot,
    request: &Request,
    least: u32,
) -> bool {
    // A task may join a node in a rack with no room.
    let gpus = if let Size::Gpus(gpus) = fleet.job(slot).size { Some(gpus) } else { None };
    let is_task = gpus.is_some();
    let least = if is_task { 0 } else { least };
    fleet.catch_up(request.lane, View::Free);
    if most_in_view(fleet, request, View::Free) < least {
        return false;
    }
    fleet.catch_up(request.lane, View::Unreserved);
    // Where racks do not simply add up, any of them may be the one that is needed.
    let adds_up = request.open_level().is_none() && request.standby == 0 && request.apart.is_none();
    let wanted = if adds_up { request.count() as usize + EXTRA_RACKS } else { usize::MAX };
    // Many claims may hold the same rack, and one that is listed for its tasks may have no room.
    let has_room = |rack: RackId| fleet.index(request.lane, View::Free).class_of(rack.0).room() > 0;
    let suitable_if = |size: u8, is_roomy: bool| {
        let mut seen = BTreeSet::new();
        let racks = unbound(fleet, viewer, size);
        racks
            .filter(|(_, rack)| {
                has_room(*rack) == is_roomy
                    && request.permits(fleet.topology(), *rack)
                    && seen.insert(*rack)
            })
            .take(wanted.saturating_add(BOUND_RACKS))
            .filter(|(_, rack)| {
                leaves_room(fleet, viewer, request.lane, *rack, size)
                    || gpus
                        .is_some_and(|gpus| leaves_gpus(fleet, viewer, request.lane, *rack, gpus))
            })
            .take(wanted)
            .collect::<Vec<_>>()
    };
    let suitable = |size: u8| suitable_if(size, true);
    let mut racks = suitable(request.slice_size);
    if is_task {
        racks.extend(suitable_if(1, false));
    }
    let hidden: u32 = racks.iter().map(|(room, _)| request.fit(*room)).sum();
    if most_in_view(fleet, request, View::Unreserved) + hidden < least {
        return false;
    }
    if request.tail > 0 {
        racks.extend(suitable(request.tail));
    }
    racks.into_iter().for_each(|(_, rack)| fleet.reveal(rack, viewer));
    true
}

/// Reveals free nodes in any racks, for moved work. Returns at most how many the claim may take.
pub fn open_nodes(call: &mut Call, wanted: u32) -> u32 {
    let (viewer, lane) = (call.viewer(), call.fleet.rules().widest_lane());
    let Some(viewer) = viewer else { return call.fleet.index(lane, View::Free).total_room() };
    call.fleet.catch_up(lane, View::Unreserved);
    let (fleet, mut seen) = (&*call.fleet, BTreeSet::new());
    let racks = unbound(fleet, viewer, 1).take(wanted as usize + BOUND_RACKS);
    let racks = racks.filter(|(_, rack)| {
        seen.insert(*rack)
            && (leaves_room(fleet, viewer, lane, *rack, 1)
                || leaves_gpus(fleet, viewer, lane, *rack, 1))
    });
    let racks: Vec<_> = racks.take(wanted as usize + EXTRA_RACKS).collect();
    let hidden: u32 = racks.iter().map(|(room, _)| u32::from(*room)).sum();
    let free = call.fleet.index(lane, View::Unreserved).total_room() + hidden;
    if free >= wanted {
        racks.into_iter().for_each(|(_, rack)| call.fleet.reveal(rack, viewer));
        call.fleet.catch_up(lane, View::Unreserved);
    }
    free
}
