//! Taking failed and rejected nodes from their jobs.

use smallvec::SmallVec;

use crate::action::Cause;
use crate::call::Call;
use crate::fleet::{ClaimKind, Fleet, Seat, Slot};
use crate::placement::displace;
use crate::topology::NodeId;

/// (slot, index).
pub type Slices = SmallVec<[(Slot, u32); 4]>;

/// Takes those of the nodes that are failed from their jobs, and returns the slices that lost one.
/// Unmanaged work keeps its own.
pub fn lose(call: &mut Call, nodes: &[NodeId]) -> Slices {
    let failed = nodes.iter().filter(|node| call.fleet.is_failed(**node));
    let mut slices: Slices = failed.flat_map(|node| call.fleet.holders(*node)).collect();
    slices.retain(|(slot, _)| call.fleet.job(*slot).managed);
    slices.sort_unstable();
    slices.dedup();
    unseat(call, &slices, Fleet::is_failed);
    slices
}

/// The same for nodes, ascending, that one job holds and has rejected.
pub fn lose_rejected(call: &mut Call, slot: Slot, nodes: &[NodeId]) -> Slices {
    let holders = nodes.iter().flat_map(|node| call.fleet.holders(*node));
    let mut slices: Slices =
        holders.filter(|it| it.0 == slot && call.fleet.job(slot).managed).collect();
    slices.sort_unstable();
    slices.dedup();
    unseat(call, &slices, |_, node| nodes.binary_search(&node).is_ok());
    slices
}

fn unseat(call: &mut Call, slices: &[(Slot, u32)], is_lost: impl Fn(&Fleet, NodeId) -> bool) {
    for &(slot, index) in slices {
        let (fleet, topology) = (&*call.fleet, call.fleet.topology());
        let slice = &fleet.record(slot).slices[index as usize];
        let mut seats = slice.seats(topology);
        for seat in &mut seats {
            if let Some(node) = seat.held().filter(|node| is_lost(fleet, *node)) {
                *seat = Seat::Lost { was: Some(node), rack: Some(topology.rack_of(node)) };
            }
        }
        call.put(slot, index, slice.reseated(&seats, topology));
    }
}

/// A borrower has no spares, so it gives up those of these slices that lack a node. This comes
/// before any recovery, so that the rest of what it held counts as idle.
pub fn displace_damaged(call: &mut Call, slices: &[(Slot, u32)]) {
    let mut slices = Slices::from_slice(slices);
    slices.retain(|(slot, _)| call.fleet.job(*slot).borrows());
    // From the top, so that a slice that takes over another's ranks is whole.
    slices.sort_by_key(|&(slot, index)| (call.fleet.jobs().turn(slot, ClaimKind::Stalled), !index));
    for (slot, index) in slices {
        if call
            .fleet
            .record(slot)
            .slices
            .get(index as usize)
            .is_some_and(|slice| slice.is_damaged())
        {
            displace(call, slot, index, Cause::Failure.into());
        }
    }
}

/// The idle node that the ladder's first rung would give the rank on a failed node, if that is a
/// protected job's and held whole.
#[inline(always)]
pub fn spare_for(fleet: &Fleet, node: NodeId) -> Option<NodeId> {
    let id = fleet.topology().rack_of(node);
    let rack = fleet.rack(id);
    let is_whole_loss = rack.failed & rack.protected & !rack.shared & rack.bit(node) != 0;
    let is_plain =
        |slot| fleet.job(slot).managed && !fleet.avoids_any(slot) && !fleet.has_windows_ahead();
    let is_repaired = is_whole_loss && is_plain(fleet.owner_in(id, node).0);
    rack.nodes(rack.pick(rack.idle(), 1, false)).next().filter(|_| is_repaired)
}
