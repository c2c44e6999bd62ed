//! Making room for many slices a few at a time, so that the cost grows only with their number.
//!
//! The room that a round has made is pinned until the last is over, or the next would count it too.

use super::survey::SMALL_FLEET;
use super::{Extent, Plan};
use crate::call::Call;
use crate::load::Load;
use crate::placement::{Request, find, most};
use crate::topology::RackId;

/// On a small fleet a request of up to this many slices is planned whole, which finds cheaper plans.
const WHOLE: u32 = 16;
const ROUND: u32 = 4;

/// Calls `clear` for parts of the request until there is room for it. `clear` plans for a part and
/// carries that out, or changes nothing. Returns the part of the request that now has room.
pub(super) fn in_rounds(
    call: &mut Call,
    request: &Request,
    extent: Extent,
    mut clear: impl FnMut(&mut Call, &Request) -> Option<Plan>,
) -> Option<Request> {
    let whole = if call.fleet.topology().rack_count() <= SMALL_FLEET { WHOLE } else { ROUND };
    // Rounds could not agree on a domain that is still to be chosen.
    if extent == Extent::All
        && (request.slices <= whole && request.apart.is_none() || request.open_level().is_some())
    {
        return clear(call, request).map(|_| request.clone());
    }
    let mut pinned = Vec::new();
    let mut rest = request.clone();
    let free =
        Request { slices: most(call.fleet, request).min(rest.slices), tail: 0, ..rest.clone() };
    if let Some(racks) = (free.slices > 0).then(|| find(call.fleet, &free)).flatten() {
        let slices = racks.into_iter().map(|rack| (rack, request.slice_size));
        pin(call, &mut rest, &mut pinned, slices);
    }
    let (free_slices, mut most_slices) = (pinned.len(), ROUND);
    while rest.count() > 0 {
        let slices = rest.slices.min(most_slices);
        let tail = if slices == rest.slices && most_slices > 1 { rest.tail } else { 0 };
        let part = match slices {
            0 => Request { slice_size: rest.tail, slices: 1, tail: 0, ..rest.clone() },
            _ => Request { slices, tail, ..rest.clone() },
        };
        match clear(call, &part) {
            Some(plan) => pin(call, &mut rest, &mut pinned, plan.placed.into_iter()),
            None if extent == Extent::Any && part.count() > 1 => most_slices = 1,
            None => break,
        }
    }
    for &(rack, size) in &pinned {
        call.fleet.pin(rack, Load::of(-i32::from(size), request.lane));
    }
    let is_enough = rest.count() == 0 || extent == Extent::Any && pinned.len() > free_slices;
    let (slices, tail) = (request.slices - rest.slices, request.tail - rest.tail);
    is_enough.then(|| Request { slices, tail, ..request.clone() })
}

/// Takes these slices off what is still wanted.
fn pin(
    call: &mut Call,
    rest: &mut Request,
    pinned: &mut Vec<(RackId, u8)>,
    slices: impl Iterator<Item = (RackId, u8)>,
) {
    for (rack, size) in slices {
        call.fleet.pin(rack, Load::of(size.into(), rest.lane));
        pinned.push((rack, size));
        if size == rest.slice_size {
            rest.slices -= 1
        } else {
            rest.tail = 0
        }
        if rest.spread {
            rest.anchors.insert(rest.anchors.partition_point(|other| *other < rack), rack);
        }
    }
}
