//! What keeps the racks that a request may use from taking one of its slices, as counts.

use std::collections::BTreeSet;

use super::Request;
use crate::bits::{self, Mask};
use crate::fleet::{Fleet, Slot};
use crate::index::{Class, grade};
use crate::load::Load;
use crate::topology::RackId;

#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    Unhealthy,
    InUse,
    /// The nodes that the job avoids, and maintenance that comes before its end.
    Avoided,
    Window,
}

#[derive(Default)]
pub(super) struct Census {
    /// By obstacle.
    pub racks: [u32; 4],
    pub nodes_free: u32,
    /// Whether one with some room would have enough for a slice with its spares.
    pub lacks_only_spares: bool,
}

impl Census {
    /// As the indexes have it. O(classes), or O(the racks that the request names).
    #[inline(always)]
    pub fn of(fleet: &Fleet, request: &Request) -> Self {
        let (lane, size, index) = (request.lane, request.slice_size, request.index(fleet));
        let (mut census, mut open) = (Self::default(), 0);
        let mut add = |class: Class, racks: u32| {
            census.nodes_free += u32::from(class.room()) * racks;
            if class.room() >= size {
                open += racks;
            } else {
                census.lacks_only_spares |= class.room() + (class.grade() & grade::SPARES) >= size;
            }
        };
        let is_unhealthy = |rack: &RackId| fleet.empty_room(lane, *rack) < size;
        let (racks, unhealthy) = if let Some(racks) = &request.racks {
            racks.iter().for_each(|rack| add(index.class_of(rack.0), 1));
            (racks.len() as u32, racks.iter().copied().filter(is_unhealthy).count() as u32)
        } else {
            index.classes(1).for_each(|class| add(class, index.len_of(class)));
            if fits_no_rack(fleet, request) {
                return census;
            }
            let unhealthy = match fleet.totals().by_empty_room.get(usize::from(lane.number)) {
                Some(racks) => racks.iter().take(size.into()).sum(),
                None => fleet.topology().racks().filter(is_unhealthy).count() as u32,
            };
            (fleet.topology().rack_count(), unhealthy)
        };
        Self { racks: [unhealthy, (racks - open).saturating_sub(unhealthy), 0, 0], ..census }
    }

    /// Counts again the racks that have windows, or nodes that the job avoids.
    #[cold]
    pub fn recount_for(&mut self, fleet: &Fleet, slot: Slot, request: &Request) {
        let avoided = fleet.avoided_racks(slot).map(|(id, _)| id);
        let racks = BTreeSet::from_iter(fleet.all_open_until(0.0).into_keys().chain(avoided));
        let counts =
            |id: &RackId| request.permits(fleet.topology(), *id) && !fits_no_rack(fleet, request);
        for id in racks.into_iter().filter(counts) {
            let windows = fleet.open_until(id, 0.0);
            let in_time = fleet.open_until(id, fleet.gone_by(slot));
            if let Some(old) = obstacle(fleet, request, id, [0; 3]) {
                self.racks[old as usize] = self.racks[old as usize].saturating_sub(1);
            }
            if let Some(new) =
                obstacle(fleet, request, id, [in_time, windows, fleet.avoided(slot, id)])
            {
                self.racks[new as usize] += 1;
            }
        }
    }
}

fn fits_no_rack(fleet: &Fleet, request: &Request) -> bool {
    let largest = fleet.rules().largest_rack;
    request.slice_size > fleet.rules().empty_room(request.lane, largest, largest)
}

/// For a job that may have the nodes `in_time`, out of all that have `windows`.
fn obstacle(
    fleet: &Fleet,
    request: &Request,
    id: RackId,
    [in_time, windows, avoided]: [Mask; 3],
) -> Option<Obstacle> {
    let (rack, rules, Request { lane, slice_size, .. }) = (fleet.rack(id), fleet.rules(), request);
    let (load, held) = (
        rack.load_for(lane.borrows()),
        rack.protected | if lane.borrows() { rack.borrowed } else { 0 },
    );
    let free = |usable: Mask| i32::from(bits::count(usable & !held));
    let has_room = |usable| {
        let available = load.available + free(usable) - free(rack.usable);
        rules.room(*lane, rack.size, Load { available, ..load }) >= *slice_size
    };
    let has_nodes = |usable| rules.empty_room(*lane, rack.size, bits::count(usable)) >= *slice_size;
    let (usable, sound) = (rack.usable | in_time, rack.usable | windows);
    if has_room(usable & !avoided) {
        None
    } else if has_room(usable) {
        Some(Obstacle::Avoided)
    } else if !has_nodes(sound) {
        Some(Obstacle::Unhealthy)
    } else if has_room(sound) || !has_nodes(usable) {
        Some(Obstacle::Window)
    } else {
        Some(Obstacle::InUse)
    }
}
