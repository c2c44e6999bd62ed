//! Moving a group that must stay in one rack. No slice of it can leave alone, so all of them do.

use super::Rescue;
use crate::action::{ActionKind, Why};
use crate::call::Call;
use crate::fleet::Slot;
use crate::job::Size;
use crate::placement::{
    lone_request, move_slice, nearest_rack, open_room, part_used_node, regroup_request, take_gpus,
};
use crate::topology::RackId;

/// A rack with the nodes may still not suit every member. So many are tried.
const RACKS_TRIED: usize = 16;

/// Whether this call has given nodes to a job of the group, which it may then not move again.
pub fn is_group_just_seated(call: &Call, slot: Slot) -> bool {
    let is_seated = |slot| call.fleet.record(slot).seated_in == call.number();
    call.fleet.record(slot).group.is_some()
        && call.fleet.siblings(slot).chain([slot]).any(is_seated)
}

/// Moves the group's protected jobs to the nearest rack that takes them all, and evicts its borrowers.
pub(super) fn move_group(call: &mut Call, rescue: Rescue) -> bool {
    let (fleet, slot) = (&*call.fleet, rescue.slot);
    let Some(mut request) = regroup_request(fleet, slot, call.terms()) else { return false };
    if !fleet.policy().move_slices || is_group_just_seated(call, slot) {
        return false;
    }
    let from = request.barred.first().map(|racks| RackId(racks.start));
    for _ in 0..RACKS_TRIED {
        if !open_room(call, slot, &request, 1) {
            break;
        }
        call.fleet.catch_up(request.lane, request.view);
        let Some(rack) = nearest_rack(call.fleet, &request, from) else { break };
        if call.attempt(|call| move_members(call, rescue, rack)).is_some() {
            return true;
        }
        request.barred.push(rack.0..rack.0 + 1);
    }
    false
}

fn move_members(call: &mut Call, Rescue { slot, cause }: Rescue, rack: RackId) -> Option<()> {
    let others = call.fleet.siblings(slot).filter(|other| call.fleet.record(*other).is_running());
    let others = Vec::from_iter(others);
    call.seen_by(slot, |call| move_member(call, slot, rack, cause.into()))?;
    for other in others {
        match call.fleet.job(other).borrows() {
            true => call.vacate(other, ActionKind::Evict, cause.by(slot)),
            false => call.seen_by(other, |call| move_member(call, other, rack, cause.by(slot)))?,
        }
    }
    Some(())
}

fn move_member(call: &mut Call, slot: Slot, rack: RackId, why: Why) -> Option<()> {
    for index in 0..call.fleet.record(slot).slices.len() {
        let ranks = call.fleet.record(slot).slices[index].len();
        let mut request = lone_request(call.fleet, slot, ranks, call.terms());
        // A job that is spread has a rack for each slice.
        (request.permits(call.fleet.topology(), rack) && !(request.spread && index > 0))
            .then_some(())?;
        request.confine(rack.0..rack.0 + 1);
        call.fleet.catch_up(request.lane, request.view);
        if let Size::Gpus(gpus) = call.fleet.job(slot).size
            && let Some(node) = part_used_node(call.fleet, &request, gpus, |_| true)
        {
            let slice = take_gpus(call, slot, node, gpus);
            call.replace(slot, 0, slice, ActionKind::Move, why);
            continue;
        }
        (request.room(call.fleet, rack) >= request.slice_size).then_some(())?;
        move_slice(call, slot, index as u32, &request, rack, why);
    }
    Some(())
}
