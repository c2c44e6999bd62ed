//! Choosing racks, once the domains are known.

use std::ops::Range;

use smallvec::SmallVec;

use super::Request;
use super::capacity::{room_beside_standby, standby_budget};
use crate::bits;
use crate::fleet::Fleet;
use crate::index::{Class, ClassIndex, grade};

use crate::topology::{RackId, Topology};

/// Ranges this short are quicker to read than to look up class by class.
const SCAN_RACKS: u32 = 64;
/// How many racks of one class are compared for the borrowers or offenders that they hold.
const PROBES: usize = 8;

pub type Offer = (RackId, Class);

/// A rack for each slice, in rank order.
pub type Placement = SmallVec<[RackId; 4]>;

/// The racks on offer: the whole index, or a list in rack order that takes its place.
#[derive(Clone, Copy)]
pub struct Supply<'a> {
    pub topology: &'a Topology,
    pub index: &'a ClassIndex,
    pub listed: Option<&'a [Offer]>,
}

impl Supply<'_> {
    /// Every offer in the range. O(its length).
    pub fn scan(&self, range: Range<u32>) -> impl Iterator<Item = Offer> + '_ {
        let (listed, indexed) = match self.listed {
            Some(offers) => {
                let [start, end] = [range.start, range.end]
                    .map(|id| offers.partition_point(|(rack, _)| rack.0 < id));
                (&offers[start..end], 0..0)
            }
            None => (&[][..], range),
        };
        listed.iter().copied().chain(indexed.map(|rack| (RackId(rack), self.index.class_of(rack))))
    }

    /// Permitted racks in the ranges with room for `size`: at least the best `wanted` of them.
    fn shortlist(
        &self,
        request: &Request,
        ranges: &[Range<u32>],
        size: u8,
        wanted: u32,
    ) -> Vec<Offer> {
        let suits =
            |(rack, class): &Offer| class.room() >= size && request.permits(self.topology, *rack);
        let racks: u32 = ranges.iter().map(|range| range.end - range.start).sum();
        if self.listed.is_some() || racks <= SCAN_RACKS + 8 * wanted {
            let mut offers = Vec::with_capacity(racks.min(SCAN_RACKS + wanted) as usize);
            ranges.iter().for_each(|range| offers.extend(self.scan(range.clone()).filter(suits)));
            return offers;
        }
        let mut classes: Vec<_> =
            self.index.classes(size).map(|class| (request.rank(class, size), class)).collect();
        classes.sort_unstable();
        let mut offers = Vec::new();
        for equals in classes.chunk_by(|one, next| one.0 == next.0) {
            for &(_, class) in equals {
                let members =
                    ranges.iter().flat_map(|range| self.index.members(class, range.clone()));
                let suitable = members.map(|rack| (RackId(rack), class)).filter(suits);
                offers.extend(suitable.take(wanted as usize + PROBES));
            }
            if offers.len() >= wanted as usize {
                break;
            }
        }
        offers
    }
}

pub(super) fn supply<'a>(
    fleet: &'a Fleet,
    request: &Request,
    listed: Option<&'a [Offer]>,
) -> Supply<'a> {
    Supply { topology: fleet.topology(), index: request.index(fleet), listed }
}

/// The order in which a slice of `size` takes racks: the class's rank, refined by how many
/// offenders it would use and how many lent nodes it would take back.
#[inline]
fn preference(fleet: &Fleet, request: &Request, size: u8, (id, class): Offer) -> u64 {
    let (mut offenders, mut lent) = (0, 0);
    if !request.lane.borrows() && class.is(grade::TAINTED | grade::CROWDED) {
        let rack = fleet.rack(id);
        if class.is(grade::TAINTED) {
            let sound = if request.spares_borrowers() {
                bits::count(rack.available() & !rack.offenders)
            } else {
                bits::count(rack.available()).saturating_sub(rack.offender_count())
            };
            offenders = 1 + size.saturating_sub(sound);
        }
        if request.spares_borrowers() {
            lent = size.saturating_sub(bits::count(rack.idle()));
        }
    }
    let rank = u64::from(request.rank(class, size));
    let order = if request.takes_last(class) { fleet.topology().rack_count() - id.0 } else { id.0 };
    u64::from(offenders) << 56 | rank << 32 | u64::from(lent) << 24 | u64::from(order)
}

/// The best rack in the ranges for one slice.
pub(super) fn best_rack(
    fleet: &Fleet,
    request: &Request,
    supply: Supply,
    ranges: &[Range<u32>],
) -> Option<RackId> {
    let size = request.slice_size;
    let offers = supply.shortlist(request, ranges, size, 1).into_iter();
    offers.min_by_key(|offer| preference(fleet, request, size, *offer)).map(|(rack, _)| rack)
}

/// The best racks in the ranges for the full slices, in the topology's order.
pub(super) fn fill(
    fleet: &Fleet,
    request: &Request,
    supply: Supply,
    ranges: &[Range<u32>],
) -> Option<Placement> {
    let size = request.slice_size;
    let mut offers = supply.shortlist(request, ranges, size, request.slices);
    offers.sort_by_cached_key(|offer| preference(fleet, request, size, *offer));
    // A borrower takes a slice's last idle spare only after all else.
    let guards = |class: Class| request.lane.borrows() && class.is(grade::GUARDED);
    let freely = |class: Class| request.fit(class.room() - u8::from(guards(class)));
    let first = offers.iter().map(|(rack, class)| (*rack, freely(*class)));
    let last =
        offers.iter().map(|(rack, class)| (*rack, request.fit(class.room()) - freely(*class)));
    let slots = first.chain(last).flat_map(|(rack, fit)| std::iter::repeat_n(rack, fit as usize));
    let mut placement = Placement::with_capacity(request.count() as usize);
    placement.extend(slots.take(request.slices as usize));
    placement.sort_unstable();
    (placement.len() == request.slices as usize).then_some(placement)
}

/// The rack for the short last slice: the best that is nearest to the job's other racks.
pub(super) fn tail_rack(
    fleet: &Fleet,
    request: &Request,
    supply: Supply,
    placed: &[RackId],
) -> Option<RackId> {
    let after_placing = |(rack, class): Offer| {
        let slices =
            placed.partition_point(|id| *id <= rack) - placed.partition_point(|id| *id < rack);
        if slices == 0 {
            return Some((rack, class));
        }
        let room = class.room() - slices as u8 * request.slice_size;
        let class = Class::new(room, class.grade() & !grade::WHOLE);
        (room >= request.tail && !request.spread).then_some((rack, class))
    };
    widening(fleet, request).find_map(|level| {
        let ranges = ranges_around(fleet, level, placed.iter().chain(&request.anchors).copied());
        let offers = supply.shortlist(request, &ranges, request.tail, request.count());
        let left = offers.into_iter().filter_map(after_placing);
        left.min_by_key(|offer| preference(fleet, request, request.tail, *offer))
            .map(|(rack, _)| rack)
    })
}

/// The rack for one slice that is nearest to `from`. Among the equally near, a block that the
/// job already spans comes first.
pub fn nearest_rack(fleet: &Fleet, request: &Request, from: Option<RackId>) -> Option<RackId> {
    if request.slice_size > fleet.rules().largest_rack {
        return None;
    }
    request.index(fleet).classes(request.slice_size).next()?;
    let listed = request.racks.is_some().then(|| list_racks(fleet, request));
    let supply = supply(fleet, request, listed.as_deref());
    let whole = request.range(fleet.topology());
    let finest = fleet.topology().rack_level().checked_sub(1);
    let mut spanned = None;
    let levels = (0..fleet.topology().rack_level()).rev().map(Some).chain([None]);
    levels.filter(|level| from.is_some() || level.is_none()).find_map(|level| {
        let near = from.map_or(whole.clone(), |rack| fleet.topology().around(level, rack));
        let near = near.start.max(whole.start)..near.end.min(whole.end);
        if near.is_empty() {
            return None;
        }
        if level != finest {
            let spanned = spanned.get_or_insert_with(|| {
                ranges_around(fleet, finest, request.anchors.iter().copied())
            });
            let inside = spanned.iter().filter(|range| near.contains(&range.start));
            let found = best_rack(fleet, request, supply, &inside.cloned().collect::<Vec<_>>());
            if found.is_some() {
                return found;
            }
        }
        best_rack(fleet, request, supply, &[near])
    })
}

/// The levels that a job may spread over, narrowest first. `None` is the whole fleet.
fn widening(fleet: &Fleet, request: &Request) -> impl Iterator<Item = Option<usize>> + use<> {
    let depth = request.measure(fleet.topology(), Default::default()).depth;
    let levels = (request.within.unwrap_or(0)..depth).rev().map(Some);
    levels.chain(request.within.is_none().then_some(None))
}

fn ranges_around(
    fleet: &Fleet,
    level: Option<usize>,
    racks: impl Iterator<Item = RackId>,
) -> Vec<Range<u32>> {
    match level {
        Some(level) => (fleet.topology().domains_of(level, racks).into_iter())
            .map(|domain| fleet.topology().racks_in(level, domain))
            .collect(),
        None => std::iter::once(0..fleet.topology().rack_count()).collect(),
    }
}

/// The racks that could take any slice of the request, in rack order. This is the slower path:
/// O(the racks that it names), or O(the racks with room).
pub(super) fn list_offers(fleet: &Fleet, request: &Request) -> Vec<Offer> {
    let offers = list_racks(fleet, request);
    let Some(level) = request.apart else { return offers };
    let budget = standby_budget(fleet, request);
    // Only one rack of a domain is on offer: the best that takes a full slice, if any does.
    let domain = |(rack, _): &Offer| fleet.topology().domain_of(level, *rack);
    let order = |offer: &Offer| {
        let keeping = room_beside_standby(fleet, request, *offer);
        let room = if budget == 0 { keeping } else { offer.1.room() };
        let size = if room < request.slice_size { request.tail } else { request.slice_size };
        let breaks_standby = budget < request.count() && keeping < size;
        (size < request.slice_size, breaks_standby, preference(fleet, request, size, *offer))
    };
    let domains = offers.chunk_by(|one, next| domain(one) == domain(next));
    domains.filter_map(|offers| offers.iter().copied().min_by_key(order)).collect()
}

fn list_racks(fleet: &Fleet, request: &Request) -> Vec<Offer> {
    let index = request.index(fleet);
    let permitted = |(rack, _): &Offer| request.permits(fleet.topology(), *rack);
    if let Some(racks) = &request.racks {
        let offers = racks.iter().map(|rack| (*rack, index.class_of(rack.0)));
        return offers
            .filter(|(_, class)| class.room() >= request.least_size())
            .filter(permitted)
            .collect();
    }
    let mut offers = Vec::new();
    for class in index.classes(request.least_size()) {
        // Racks that can take only the tail are all alike, unless its domain is still open.
        let is_alike = class.room() < request.slice_size
            && request.open_level().is_none()
            && request.apart.is_none();
        let members = index.members(class, request.range(fleet.topology()));
        let members = members.map(|rack| (RackId(rack), class)).filter(permitted);
        offers.extend(members.take(if is_alike { PROBES } else { usize::MAX }));
    }
    offers.sort_unstable();
    offers
}
