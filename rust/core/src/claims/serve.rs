//! Meeting one claim: from free room, then by moves, and last by preemption. The fleet must be seen
//! as its job sees it.

use super::needs::regrowth_request;
use crate::action::Cause;
use crate::call::Call;
use crate::clearing::{
    Extent, could_move_for, evict_for, evict_for_group, move_for, move_for_group,
};
use crate::fleet::{Slot, Turn};
use crate::placement::{
    self, Request, grow, most, new_request, open_room, start, start_as, start_group,
};

/// A search for moves, which a cycle may put off.
pub type Search<'a> = &'a mut dyn FnMut(&mut Call) -> bool;

/// Starts a job on room that is free, and that no reservation keeps from it.
#[inline]
pub(super) fn start_in_turn(call: &mut Call, slot: Slot, cause: Cause) -> bool {
    if call.viewer().is_none() {
        return start(call, slot, cause);
    }
    let request = new_request(call.fleet, slot, call.fleet.job(slot).ranks(), call.terms());
    open_room(call, slot, &request, least_slices(call, slot))
        && start_as(call, slot, request, cause)
}

pub(super) fn least_slices(call: &Call, slot: Slot) -> u32 {
    let job = call.fleet.job(slot);
    job.least_ranks() / job.slice_size.min(job.ranks())
}

/// Starts a job from free room, by moves if `defragment` runs the search, or by preemption if that
/// is allowed. All or nothing. The leader of a waiting group starts all its members.
#[inline]
pub fn start_by_any_means(
    call: &mut Call,
    slot: Slot,
    cause: Cause,
    defragment: impl FnOnce(&mut Call, Search) -> bool,
    (max_nodes, may_preempt): (Option<u32>, bool),
) -> bool {
    if let Some(group) = call.fleet.waiting_group(slot) {
        let mut search = |call: &mut Call| move_for_group(call, group, cause, max_nodes);
        let is_protected = call.fleet.job(slot).is_protected();
        return start_group(call, group, cause)
            || is_protected
                && call.fleet.clearable().has_members()
                && defragment(call, &mut search)
            || is_protected && may_preempt && evict_for_group(call, group, cause);
    }
    if start_in_turn(call, slot, cause) {
        return true;
    }
    let job = call.fleet.job(slot);
    if !job.is_protected() {
        return false;
    }
    let (least, full) = (job.least_ranks(), job.ranks());
    let request = new_request(call.fleet, slot, least, call.terms());
    // The standby is counted before anything is cleared away.
    let start = |call: &mut Call| {
        let whole = placement::request(call.fleet, slot, full, call.terms());
        let whole = Request { standby: request.standby, ..whole };
        open_room(call, slot, &whole, 0) && start_as(call, slot, whole, cause)
    };
    let mut search =
        |call: &mut Call| move_for(call, slot, &request, (Extent::All, max_nodes), start);
    could_move_for(call.fleet, slot, &request) && defragment(call, &mut search)
        || may_preempt && evict_for(call, slot, &request, Extent::All, start)
}

/// Grows a job toward its size, by as many slices as the same means give.
pub fn regrow(
    call: &mut Call,
    turn: Turn,
    defragment: impl FnOnce(&mut Call, Search) -> bool,
    may_preempt: bool,
) -> bool {
    let (slot, target) = (turn.slot, call.fleet.job(turn.slot).ranks());
    let request = regrowth_request(call.fleet, turn, call.terms());
    let grow = |call: &mut Call| {
        open_room(call, slot, &request, 1)
            && grow(call, slot, target, Some(request.standby), Cause::Regrowth)
    };
    let has_all = open_room(call, slot, &request, request.slices)
        && most(call.fleet, &request) >= request.slices;
    if !has_all && !turn.borrows() {
        let one = Request { slices: 1, tail: 0, ..request.clone() };
        let mut search =
            |call: &mut Call| move_for(call, slot, &request, (Extent::Any, None), grow);
        open_room(call, slot, &request, 0);
        if could_move_for(call.fleet, slot, &one) && defragment(call, &mut search)
            || may_preempt && evict_for(call, slot, &request, Extent::Any, grow)
        {
            return true;
        }
    }
    grow(call)
}
