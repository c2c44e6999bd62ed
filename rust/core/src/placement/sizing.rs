//! Growing and shrinking a running job. Growth appends, and shrinking drops the top ranks.

use super::Request;
use super::request::{growth_request, new_request};
use super::search::find;
use super::seating::{seat, take_nodes, trim};
use crate::action::{ActionKind, Cause, Why};
use crate::call::Call;
use crate::fleet::{Fleet, Seat, Slice, Slot};

/// Grows a job to `target` ranks, or not at all. With `partly`, it grows by as many whole slices as
/// fit, and `partly` is the number of standby slices that it must leave.
pub fn grow(call: &mut Call, slot: Slot, target: u32, partly: Option<u32>, cause: Cause) -> bool {
    call.seen_by(slot, |call| grow_as_seen(call, slot, target, partly, cause))
}

fn grow_as_seen(
    call: &mut Call,
    slot: Slot,
    target: u32,
    partly: Option<u32>,
    cause: Cause,
) -> bool {
    let record = call.fleet.record(slot);
    let (ranks, slice_size) = (record.ranks(), record.job.slice_size);
    let top = record.slices.len() - 1;
    let old_top = record.slices[top].clone();
    let filled = ranks.next_multiple_of(slice_size).min(target);
    let request = new_request(call.fleet, slot, target - ranks, call.terms());
    let request = Request { standby: partly.unwrap_or(request.standby), ..request };
    call.fleet.catch_up(request.lane, request.view);

    let grown = call.attempt(|call| {
        if filled > ranks {
            top_up(call, slot, &request, filled - ranks)?;
        }
        if target > filled {
            let mut request = growth_request(call.fleet, slot, request, target - filled);
            match find(call.fleet, &request) {
                Some(placement) => seat(call, slot, &request, &placement),
                None if partly.is_some() => seat_some(call, slot, &mut request),
                None => return None,
            }
        }
        (call.fleet.record(slot).ranks() > ranks).then_some(())
    });
    if grown.is_some() {
        let mut action = call.action(slot, ActionKind::Grow, cause.into());
        let slices = &call.fleet.record(slot).slices;
        call.describe_change(&mut action, top as u32 * slice_size, &old_top, &slices[top]);
        for (index, slice) in (0..).zip(slices).skip(top + 1) {
            call.describe(&mut action, index * slice_size, slice, true);
        }
        call.add(action);
    }
    grown.is_some()
}

fn seat_some(call: &mut Call, slot: Slot, request: &mut Request) {
    trim(call, request);
    if request.slices > 0
        && let Some(placement) = find(call.fleet, request)
    {
        seat(call, slot, request, &placement);
    }
}

/// Lengthens a short top slice. Its ranks are stable, so its own rack must have the room.
fn top_up(call: &mut Call, slot: Slot, request: &Request, more: u32) -> Option<()> {
    let index = call.fleet.record(slot).slices.len() - 1;
    let slice = &call.fleet.record(slot).slices[index];
    let (mut seats, rack) =
        (slice.seats(call.fleet.topology()), *slice.racks(call.fleet.topology()).first()?);
    if u32::from(request.room(call.fleet, rack)) < more {
        return None;
    }
    let nodes = take_nodes(call, slot, request, rack, more as u8);
    seats.extend(call.fleet.rack(rack).nodes(nodes).map(Seat::Held));
    call.put(slot, index as u32, Slice::of(&seats, call.fleet.topology()));
    (call.fleet.totals().whole >= request.standby).then_some(())
}

/// Drops a job's ranks from `target` up.
pub fn shrink(call: &mut Call, slot: Slot, target: u32, cause: Cause) {
    let mut action = call.action(slot, ActionKind::Shrink, cause.into());
    let slice_size = call.fleet.job(slot).slice_size;
    let top = (target - 1) / slice_size;
    let old = &call.fleet.record(slot).slices[top as usize];
    let seats = old.seats(call.fleet.topology());
    let kept = Slice::of(&seats[..(target - top * slice_size) as usize], call.fleet.topology());
    call.describe_change(&mut action, top * slice_size, old, &kept);
    pop_from(call, slot, top + 1, &mut action);
    call.put(slot, top, kept);
    call.add(action);
}

fn pop_from(call: &mut Call, slot: Slot, from: u32, action: &mut crate::Action) {
    let record = call.fleet.record(slot);
    for (index, slice) in (from..).zip(&record.slices[from as usize..]) {
        call.describe(action, index * record.job.slice_size, slice, false);
    }
    while call.fleet.record(slot).slices.len() > from as usize {
        call.pop(slot);
    }
}

/// The job's size without one slice, if it is elastic enough. A short top slice cannot take
/// the place of a full one, so it goes whenever another does.
pub fn ranks_without(fleet: &Fleet, slot: Slot, index: u32) -> Option<u32> {
    let record = fleet.record(slot);
    let full = record.ranks() / record.job.slice_size;
    let ranks = if index < full { full - 1 } else { full } * record.job.slice_size;
    (ranks >= record.job.min_nodes?).then_some(ranks)
}

/// Shrinks an elastic job by one slice. The top slice's nodes take over its ranks.
pub fn drop_slice(call: &mut Call, slot: Slot, index: u32, why: Why) -> bool {
    let Some(ranks) = ranks_without(call.fleet, slot, index) else { return false };
    let mut action = call.action(slot, ActionKind::Shrink, why);
    let record = call.fleet.record(slot);
    let top = ranks / record.job.slice_size;
    let heir =
        (index < top).then(|| record.slices[top as usize].as_reported(call.fleet.topology()));
    if let Some(heir) = &heir {
        let rank = index * record.job.slice_size;
        call.describe_change(&mut action, rank, &record.slices[index as usize], heir);
    }
    pop_from(call, slot, top, &mut action);
    if let Some(heir) = heir {
        call.put(slot, index, heir);
    }
    call.add(action);
    true
}
