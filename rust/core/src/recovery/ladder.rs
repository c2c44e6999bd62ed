//! The recovery ladder, for one job's stalled slices or for those that must leave draining nodes.
//! The rungs have the numbers that docs/policy.md gives them.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::preempt::{preempt_for_all, preempt_for_one};
use super::regroup::{move_group, move_past_borrowers, preempt_for_group};
use super::rungs::{move_away, swap, swap_for_neighbours};
use super::{Rescue, Vacancy};
use crate::action::Cause;
use crate::call::Call;
use crate::placement::{displace, drop_slice, ranks_without};

/// A job with more slices to move than this tries its first and its last, which may be short. The
/// others ask for the same as the first.
const FEW_SLICES: usize = 8;

/// The slices of one job that need nodes, by index.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Damage {
    pub all: BTreeSet<u32>,
    /// Those that may go to another rack.
    pub movers: BTreeSet<u32>,
    /// Those whose own rack would have the nodes if other jobs left it.
    pub stayers: BTreeSet<u32>,
    /// Those whose rack has changed since they last tried to swap.
    pub untried: BTreeSet<u32>,
}

/// Takes the first rung that helps any of the slices, and returns whether there was one. What that
/// leaves behind may mend another slice by an earlier rung, so the caller starts again from the
/// first.
///
/// The `crowded` slices try again to move their neighbours before others are disturbed.
/// `defragment` is tried before preemption, since it loses no work. The fleet must be seen as the
/// job sees it.
pub fn climb(
    call: &mut Call,
    rescue: Rescue,
    damage: &mut Damage,
    crowded: impl IntoIterator<Item = u32>,
    defragment: impl FnOnce(&mut Call, &Damage) -> bool,
) -> bool {
    let Rescue { slot, cause } = rescue;
    // From the top, so that a slice that takes over another's ranks is whole.
    let Some(&top) = damage.all.last() else { return false };
    if call.fleet.job(slot).borrows() {
        displace(call, slot, top, cause.into());
        return true;
    }
    if mend_one(call, rescue, damage, top) {
        return true;
    }
    let floor = rescue.floor(call.fleet);
    let mend_any = |call: &mut Call| rescue.any(call, damage.all.iter().copied(), by_own_means);
    if floor.is_some() && call.seen_wider(floor, mend_any)
        || drop_slice(call, slot, top, cause.into())
    {
        return true;
    }
    damage.untried.extend(crowded);
    if rescue.any(call, std::iter::from_fn(|| damage.untried.pop_first()), by_own_means)
        || move_group(call, rescue)
    {
        return true;
    }
    call.seen_wider(floor, |call| {
        floor.is_some() && move_group(call, rescue)
            || defragment(call, damage)
            || call.may_preempt() && preempt(call, rescue, damage)
    })
}

fn preempt(call: &mut Call, rescue: Rescue, damage: &Damage) -> bool {
    let is_mended = match rescue.cause {
        // A job that is stalled gains nothing from a part of its slices.
        Cause::Failure => preempt_for_all(call, rescue, damage),
        _ => {
            let indexes = samples(&damage.movers).into_iter().chain(samples(&damage.stayers));
            rescue.any(call, BTreeSet::from_iter(indexes), preempt_for_one)
        }
    };
    is_mended || preempt_for_group(call, rescue)
}

/// Rungs 1 to 4, for the first slice that they mend. `top` is the slice that a shrink would drop.
fn mend_one(call: &mut Call, rescue: Rescue, damage: &mut Damage, top: u32) -> bool {
    let (fleet, slot) = (&*call.fleet, rescue.slot);
    let may_drop = |index| ranks_without(fleet, slot, index).is_some();
    let would_shrink = may_drop(top);
    // A short last slice goes whenever a full one does, so it is mended only if they all can be.
    let goes_with_others = fleet.record(slot).slices[top as usize].len()
        < fleet.job(slot).slice_size
        && damage.all.first().is_some_and(|first| *first != top && may_drop(*first));
    let is_next = |index: &u32| !goes_with_others || *index != top;
    let untried = std::iter::from_fn(|| {
        damage.untried.first().copied().filter(is_next).and_then(|_| damage.untried.pop_first())
    });
    if rescue.any(call, untried, by_own_means)
        || rescue.any(call, samples(&damage.movers).into_iter().filter(is_next), use_other_rack)
    {
        return true;
    }
    let mends_all = |call: &mut Call| {
        damage.all.iter().rev().all(|index| rescue.any(call, [*index], by_own_means))
    };
    // The slices that the job has dropped may have left room for this one's neighbours.
    would_shrink
        && (!goes_with_others || call.dry_run(mends_all))
        && rescue.any(call, [top], by_own_means)
}

/// Room in another rack that would take the slice may take its smaller neighbours instead.
fn use_other_rack(call: &mut Call, vacancy: &Vacancy) -> bool {
    match vacancy.crowding(call.fleet) {
        None => move_away(call, vacancy) || move_past_borrowers(call, vacancy),
        Some(_) => call.dry_run(|call| move_away(call, vacancy)) && by_own_means(call, vacancy),
    }
}

/// Rungs 1 to 4, for one slice.
fn by_own_means(call: &mut Call, vacancy: &Vacancy) -> bool {
    swap(call, vacancy)
        || swap_for_neighbours(call, vacancy)
        || move_away(call, vacancy)
        || move_past_borrowers(call, vacancy)
}

fn samples(indexes: &BTreeSet<u32>) -> SmallVec<[u32; FEW_SLICES]> {
    match indexes.len() {
        ..=FEW_SLICES => indexes.iter().copied().collect(),
        _ => indexes.first().into_iter().chain(indexes.last()).copied().collect(),
    }
}

/// The ranks that a rack has nodes for need not wait on draining ones for the rest of their slice.
pub fn swap_some(call: &mut Call, mut vacancy: Vacancy) -> bool {
    while vacancy.seats.pop().is_some() && !vacancy.seats.is_empty() {
        vacancy.count_racks(call.fleet);
        if call.seen_by(vacancy.slot, |call| swap(call, &vacancy)) {
            return true;
        }
    }
    false
}
