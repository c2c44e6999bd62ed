//! Moves that a group's `within` or `spread` would otherwise forbid. Its borrowers give way, and a
//! group that must stay in one rack moves as a whole.

use super::rungs::move_away;
use super::{Rescue, Vacancy};
use crate::action::{ActionKind, Cause, Why};
use crate::call::Call;
use crate::clearing::{Extent, evict_for};
use crate::fleet::Slot;
use crate::job::Size;
use crate::placement::{
    group_levels, lone_request, move_slice, nearest_rack, open_room, part_used_node,
    regroup_request, take_gpus,
};
use crate::topology::RackId;

/// How many racks are tried, since one with the nodes may still not suit every member.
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
    if is_group_just_seated(call, slot) {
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

/// The same, on room that it takes from lower priorities.
pub(super) fn preempt_for_group(call: &mut Call, rescue: Rescue) -> bool {
    let request = regroup_request(call.fleet, rescue.slot, call.terms());
    request.is_some_and(|request| {
        evict_for(call, rescue.slot, &request, Extent::All, |call| move_group(call, rescue))
    })
}

/// Moves a slice to a rack that only its group's borrowers keep it from, and evicts those.
pub(super) fn move_past_borrowers(call: &mut Call, vacancy: &Vacancy) -> bool {
    let (fleet, slot) = (&*call.fleet, vacancy.slot);
    let Some(group) = fleet.record(slot).group else { return false };
    let [within, spread] = group_levels(fleet, group);
    let is_lent = |other: &Slot| fleet.job(*other).borrows() && fleet.record(*other).is_running();
    let mut borrowers = Vec::from_iter(fleet.siblings(slot).filter(is_lent));
    let move_past = |call: &mut Call, borrowers: &[Slot]| {
        borrowers
            .iter()
            .for_each(|other| call.vacate(*other, ActionKind::Evict, Cause::Reclaim.by(slot)));
        move_away(call, vacancy).then(|| vacancy.slice(call.fleet).racks(call.fleet.topology())[0])
    };
    let is_bound = !borrowers.is_empty() && within.or(spread).is_some();
    let Some(rack) = is_bound.then(|| call.dry_run(|call| move_past(call, &borrowers))).flatten()
    else {
        return false;
    };
    let is_near =
        |level, other: RackId| call.fleet.topology().around(level, rack).contains(&other.0);
    let clashes =
        |other: RackId| !is_near(within, other) || spread.is_some() && is_near(spread, other);
    borrowers.retain(|other| call.fleet.all_racks_of(*other).into_iter().any(clashes));
    call.attempt(|call| move_past(call, &borrowers)).is_some()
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
