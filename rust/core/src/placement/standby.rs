//! How large the standby is, and which racks it should be.
//!
//! It is a count of racks, but a job that is bound to a block, say, can move only to some of them.
//! Those are its refuges. The largest such jobs have theirs left alone where there is a choice, and
//! an "auto" standby keeps no rack for them that they could not use.

use std::collections::BTreeSet;

use super::Request;
use super::capacity::fits_if_empty;
use super::racks::Placement;
use super::request::{lone_request, regroup_request, request};
use super::search::{find, find_anywhere};
use crate::bits;
use crate::call::Terms;
use crate::fleet::{Fleet, Slot};
use crate::index::View;
use crate::load::Lane;
use crate::policy::Standby;
use crate::topology::RackId;

/// How many jobs have their refuges looked for. The rest are taken to be content with any rack.
const CHOOSY_JOBS: usize = 8;

/// The standby slices that the policy wants once the job has `ranks` more.
#[inline(always)]
pub fn standby_for(fleet: &Fleet, slot: Slot, ranks: u32) -> u32 {
    match fleet.policy().standby {
        _ if fleet.job(slot).borrows() => 0,
        Standby::Count(slices) => slices,
        Standby::Auto => automatic(fleet, if wants_standby(fleet, slot) { ranks } else { 0 }),
    }
}

/// The standby slices that the policy wants once rigid gangs have so many more nodes.
#[inline]
pub fn standby_with(fleet: &Fleet, more_rigid_nodes: u32) -> u32 {
    match fleet.policy().standby {
        Standby::Count(slices) => slices,
        Standby::Auto => automatic(fleet, more_rigid_nodes),
    }
}

/// Whether the job needs the standby, and the racks that it may use could hold one slice more than
/// it asks for.
#[inline(never)]
pub fn wants_standby(fleet: &Fleet, slot: Slot) -> bool {
    let (record, job) = (fleet.record(slot), fleet.job(slot));
    let has_room_for_more = || {
        let mut request = lone_request(fleet, slot, job.ranks(), Terms::DIRECT);
        request.within = request.open_level();
        request.slices += 1;
        fits_if_empty(fleet, slot, &request)
    };
    record.needs_standby() && (job.scope.is_none() || has_room_for_more())
}

#[inline(never)]
fn automatic(fleet: &Fleet, more_rigid_nodes: u32) -> u32 {
    if !fleet.policy().move_slices {
        return 0;
    }
    let for_nodes = |nodes: u32| {
        let slices = nodes.div_ceil(fleet.rules().standby_size.into());
        fleet.standby_model().slices(slices, fleet.totals().exposed)
    };
    let nodes = fleet.totals().rigid_nodes + more_rigid_nodes;
    let most = for_nodes(nodes);
    if most == 0 || !fleet.has_choosy_jobs() {
        return most;
    }
    let choosy = fleet.choosy_jobs().take(CHOOSY_JOBS).map(|slot| fleet.record(slot).ranks());
    let others = nodes.saturating_sub(choosy.sum());
    most.min(for_nodes(others) + racks_to_keep(fleet, most, &[]).len() as u32)
}

/// Up to `most` of the standby racks to which a running job's slices could move.
fn refuges(fleet: &Fleet, slot: Slot, most: usize) -> Vec<RackId> {
    let (slices, topology) = (&fleet.record(slot).slices, fleet.topology());
    let request = regroup_request(fleet, slot, Terms::DIRECT).unwrap_or_else(|| {
        let mut request = request(fleet, slot, slices[0].len(), Terms::DIRECT);
        let binding = if request.spread { slices.len() } else { slices.len().min(2) };
        request.anchors = fleet.racks_of(slot, 1..binding);
        request
    });
    // Whichever job is being placed, and however that one sees the fleet.
    let is_refuge = |id: &RackId| {
        let plain = fleet.without_lens(*id);
        let rack = plain.as_ref().unwrap_or(fleet.rack(*id));
        let mut load = rack.load();
        load.available -= i32::from(bits::count(fleet.avoided(slot, *id) & rack.available()));
        rack.has_standby_room()
            && request.permits(topology, *id)
            && fleet.rules().room(request.lane, rack.size, load) >= request.slice_size
    };
    let mut racks: Vec<_> = match &request.racks {
        Some(racks) => racks.iter().copied().filter(is_refuge).take(most).collect(),
        None => {
            let (index, range) = (fleet.index(Lane::GANG, View::Free), request.range(topology));
            let whole = index.classes(fleet.rules().standby_size).flat_map(|class| {
                index.members(class, range.clone()).map(RackId).filter(is_refuge).take(most)
            });
            whole.chain(fleet.racks_in_lens().filter(is_refuge)).collect()
        }
    };
    racks.sort_unstable();
    racks.dedup();
    racks.truncate(most);
    racks
}

/// Up to `count` racks, which the choosy jobs take in turn. They take the `wanted` ones last.
fn racks_to_keep(fleet: &Fleet, count: u32, wanted: &[RackId]) -> Vec<RackId> {
    let most = count as usize + wanted.len();
    let mut choices = Vec::new();
    for slot in fleet.choosy_jobs().take(CHOOSY_JOBS) {
        let mut racks = refuges(fleet, slot, most);
        racks.sort_by_key(|rack| wanted.binary_search(rack).is_ok());
        choices.extend(racks.into_iter().take(count as usize).enumerate());
    }
    choices.sort_by_key(|(round, _)| *round);
    let mut seen = BTreeSet::new();
    let racks = choices.into_iter().map(|(_, rack)| rack).filter(|rack| seen.insert(*rack));
    racks.take(count as usize).collect()
}

/// The best placement, unless it takes a refuge that should be kept and there is one that does not.
#[cold]
pub(super) fn find_sparing_refuges(fleet: &mut Fleet, request: &Request) -> Option<Placement> {
    let placement = find_anywhere(fleet, request)?;
    let mut wanted = placement.to_vec();
    wanted.retain(|rack| fleet.rack(*rack).has_standby_room());
    if wanted.is_empty() {
        return Some(placement);
    }
    wanted.sort_unstable();
    let kept = racks_to_keep(fleet, request.standby, &wanted);
    if kept.iter().all(|rack| wanted.binary_search(rack).is_err()) {
        return Some(placement);
    }
    let mut request = request.clone();
    request.barred.extend(kept.iter().map(|rack| rack.0..rack.0 + 1));
    find_anywhere(fleet, &request).or(Some(placement))
}

/// Confines a job that is about to choose its one domain to one with a refuge for it, if any has that.
#[cold]
pub(super) fn keep_beside_refuge(fleet: &mut Fleet, slot: Slot, request: &mut Request) {
    let level = request.open_level().filter(|_| fleet.record(slot).needs_standby());
    let roomier =
        Request { slices: request.slices + 1, standby: request.standby - 1, ..request.clone() };
    let Some(racks) = level.and_then(|_| find(fleet, &roomier)) else { return };
    let mut confined = request.clone();
    confined.confine(fleet.topology().around(level, racks[0]));
    if find(fleet, &confined).is_some() {
        *request = confined;
    }
}
