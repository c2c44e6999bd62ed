//! The racks that are worth weighing for a hold, from the indexes, so that no claim reads the fleet.

use std::ops::Range;

use super::Claims;
use super::needs::Needs;
use crate::fleet::{Fleet, Part, Turn};
use crate::index::{ClassIndex, View};
use crate::load::Lane;
use crate::placement::most_in_view;
use crate::topology::RackId;

/// In a range of no more racks than this, all are weighed.
pub(super) const FEW_RACKS: usize = 64;
/// The eventual room includes that of the claim's own slices, which will not leave. `could_reserve`
/// allows for those only in a job of more slices than this.
const FEW_SLICES: usize = 64;

/// The members of `classes` that are in the range.
fn racks_of<'a>(
    index: &'a ClassIndex,
    classes: Vec<crate::index::Class>,
    range: &'a Range<u32>,
) -> impl Iterator<Item = RackId> + 'a {
    classes.into_iter().flat_map(|class| index.members(class, range.clone()).map(RackId))
}

/// The racks that later claims have reserved, the latest claim's first.
fn reserved_by_later(fleet: &Fleet, turn: Turn) -> impl Iterator<Item = RackId> + '_ {
    let later = fleet.holds().between(turn.next()..Turn::end(turn.borrows())).rev();
    later.flat_map(|(_, held)| held.racks())
}

/// The racks with nodes that await maintenance, which the claim could use. No index counts those.
fn racks_with_windows(fleet: &Fleet, needs: &Needs) -> impl Iterator<Item = RackId> + use<> {
    fleet.all_open_until(needs.waiter.gone_by).into_keys()
}

/// Up to `breadth` racks of each promising kind, ascending, and whether no other could be of use.
/// Those of later claims are among them only if `takes_over`, or where room is free.
pub(super) fn sample(
    fleet: &Fleet,
    claims: &Claims,
    (needs, part): (&Needs, Part),
    range: &Range<u32>,
    (breadth, takes_over): (usize, bool),
) -> (Vec<RackId>, bool) {
    if let Some(racks) = needs.request.racks.as_ref().filter(|_| part != Part::Standby) {
        return (racks.clone(), true);
    }
    if range.len() <= FEW_RACKS.max(breadth) {
        return (range.clone().map(RackId).collect(), true);
    }
    let (turn, size) = (needs.waiter.turn, needs.want(fleet, part).nodes);
    let lane = if part == Part::Standby { Lane::GANG } else { needs.waiter.lane };
    let is_useful =
        |rack: &RackId| range.contains(&rack.0) && needs.waiter.eventual_room(fleet, *rack) >= size;
    let mut racks = Vec::new();

    // The tightest of those with the room, and then those nearest to having it.
    let unreserved = fleet.index(lane, View::Unreserved);
    let mut classes: Vec<_> = unreserved.classes(1).collect();
    classes.sort_by_key(|class| (class.room() < size, class.room().abs_diff(size)));
    racks.extend(racks_of(unreserved, classes, range).take(breadth));

    for least in [size, 1] {
        let idle =
            fleet.idle_holds(turn.next()..Turn::end(turn.borrows()), least).map(|(_, rack)| rack);
        racks.extend(idle.take(breadth).filter(is_useful));
    }

    let ending = claims.ending[turn.side()].range((fleet.now().to_bits(), 0, 0)..);
    let slices = ending.flat_map(|(.., slot)| &fleet.record(*slot).slices);
    let soonest = slices.flat_map(|slice| slice.racks(fleet.topology()));
    racks.extend(soonest.take(8 * breadth).filter(is_useful).take(2 * breadth));

    let eventual = fleet.index(lane, View::Eventual);
    let before = racks.len();
    racks.extend(racks_of(eventual, eventual.classes(size).collect(), range).take(breadth));
    let mut is_complete = takes_over && racks.len() - before < breadth;
    if fleet.has_windows_ahead() {
        let before = racks.len();
        racks.extend(racks_with_windows(fleet, needs).filter(is_useful).take(breadth));
        is_complete &= racks.len() - before < breadth;
    }
    if takes_over {
        let before = racks.len();
        racks.extend(reserved_by_later(fleet, turn).filter(is_useful).take(breadth));
        is_complete &= racks.len() - before < breadth;
    }
    racks.sort_unstable();
    racks.dedup();
    (racks, is_complete)
}

/// Whether the fleet's totals leave room for so many more of the claim's full slices.
pub(super) fn could_reserve(fleet: &Fleet, needs: &Needs, damaged: usize, wanted: u32) -> bool {
    let (request, turn) = (&needs.request, needs.waiter.turn);
    if !needs.may_leave || request.slice_size > fleet.rules().largest_rack {
        return wanted == 0;
    }
    // The index does not count the room in an exclusive job's own racks.
    if request.lane.is_exclusive() && fleet.record(turn.slot).is_running() {
        return true;
    }
    let own = fleet.record(turn.slot).slices.len();
    let counts_own = own > FEW_SLICES && !request.spread;
    let wanted = wanted + if counts_own { (own - damaged).saturating_sub(1) as u32 } else { 0 };
    let mut slices = most_in_view(fleet, request, View::Eventual);
    let mut others = reserved_by_later(fleet, turn).chain(racks_with_windows(fleet, needs));
    while slices < wanted {
        let Some(rack) = others.next() else { return false };
        slices += request.fit(needs.waiter.eventual_room(fleet, rack));
    }
    true
}

/// For a job that has still to choose a domain: the few that promise most, and then all the others
/// that could hold it.
pub(super) fn domains(
    fleet: &mut Fleet,
    claims: &Claims,
    needs: &Needs,
    level: usize,
) -> [Vec<u32>; 2] {
    const COMPARED: usize = 4;
    let topology = fleet.topology().clone();
    if topology.rack_count() as usize <= FEW_RACKS {
        return [(0..topology.domain_count(level) as u32).collect(), Vec::new()];
    }
    let everywhere = 0..topology.rack_count();
    let (racks, _) = sample(fleet, claims, (needs, Part::Full), &everywhere, (COMPARED, false));
    let measure = needs.request.measure(&topology, Default::default());
    let (fleet, tree) = fleet.fit_tree(crate::index::Measure { view: View::Eventual, ..measure });
    let roomy =
        tree.ranked(level).range((needs.request.slices, 0)..).rev().map(|(_, domain)| *domain);
    let mut others: Vec<_> = roomy.take(FEW_RACKS).collect();
    let unindexed =
        reserved_by_later(fleet, needs.waiter.turn).chain(racks_with_windows(fleet, needs));
    others.extend(topology.domains_of(level, unindexed));
    [topology.domains_of(level, racks), others]
}
