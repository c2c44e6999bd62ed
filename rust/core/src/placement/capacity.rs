//! How many slices fit: the one place that answers this, and so the one that knows the standby.
//!
//! The standby is a count of racks with room for a whole slice, not a set of racks. A request has a
//! budget of such racks that it may break, and gets most from those that add the most slices.

use smallvec::SmallVec;

use super::Request;
use super::gpus::part_used_node;
use super::racks::{Offer, list_offers};
use super::request::request;
use super::search::{find, needs_list};
use crate::bits;
use crate::call::Terms;
use crate::fleet::{Fleet, Slot};
use crate::index::{Class, Tier, View, grade};
use crate::job::Size;
use crate::load::Lane;

use crate::topology::RackId;

/// The nodes that a request may take in a rack: breaking its standby slice, and keeping it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rooms {
    breaking: u8,
    keeping: u8,
}

/// Counts a request's full slices: those that break no standby rack, and what breaking would add.
struct Tally<'a> {
    request: &'a Request,
    slices: u32,
    /// (slices gained in a rack, racks).
    gains: SmallVec<[(u32, u32); 8]>,
}

impl<'a> Tally<'a> {
    #[inline]
    fn new(request: &'a Request) -> Self {
        Self { request, slices: 0, gains: SmallVec::new() }
    }

    #[inline]
    fn add(&mut self, rooms: Rooms, racks: u32) {
        let kept = self.request.fit(rooms.keeping);
        self.slices += kept * racks;
        if rooms.breaking > rooms.keeping {
            self.gains.push((self.request.fit(rooms.breaking) - kept, racks));
        }
    }

    /// The most slices, breaking at most `budget` racks.
    #[inline]
    fn most(&mut self, mut budget: u32) -> u32 {
        self.gains.sort_unstable();
        self.gains.iter().rev().fold(self.slices, |slices, &(gain, racks)| {
            let broken = racks.min(budget);
            budget -= broken;
            slices + gain * broken
        })
    }
}

/// The room to offer in each rack so that the request fits within the budget, if it can.
fn allot(request: &Request, rooms: &[Rooms], budget: u32) -> Option<Vec<u8>> {
    let spend = |rooms: &[Rooms], budget: u32| {
        let gain = |rooms: Rooms| request.fit(rooms.breaking) - request.fit(rooms.keeping);
        let mut order: Vec<_> = (0..rooms.len()).filter(|at| gain(rooms[*at]) > 0).collect();
        order.sort_by_key(|at| std::cmp::Reverse(gain(rooms[*at])));
        let mut allotted: Vec<u8> = rooms.iter().map(|rooms| rooms.keeping).collect();
        order.into_iter().take(budget as usize).for_each(|at| allotted[at] = rooms[at].breaking);
        allotted
    };
    let fits = |allotted: &Vec<u8>| request.fits_rooms(allotted.iter().copied());
    let plain = spend(rooms, budget);
    if fits(&plain) || request.tail == 0 || budget == 0 {
        return Some(plain).filter(fits);
    }
    // The full slices leave no gap for the tail, so try each kind of rack for it: broken, or kept.
    let mut kinds: Vec<_> =
        (0..rooms.len()).filter(|at| rooms[*at].breaking > rooms[*at].keeping).collect();
    kinds.sort_by_key(|at| rooms[*at]);
    kinds.dedup_by_key(|at| rooms[*at]);
    kinds.into_iter().find_map(|at| {
        let Rooms { breaking, keeping } = rooms[at];
        [(breaking, budget - 1), (keeping, budget)].into_iter().find_map(|(room, budget)| {
            let mut rooms = rooms.to_vec();
            rooms[at] = Rooms { breaking: room, keeping: room };
            Some(spend(&rooms, budget)).filter(fits)
        })
    })
}

/// `rack` is read only where the class cannot tell: see `needs_rack`.
fn rooms(fleet: &Fleet, request: &Request, (rack, class): Offer) -> Rooms {
    let keeping = match request.lane {
        _ if request.standby == 0 || !class.is(grade::WHOLE) => class.room(),

        _ if needs_rack(fleet, request, class) => {
            // A node that awaits maintenance cannot stand in for one of the standby slice.
            let brief = i32::from(bits::count(fleet.briefly_available(rack)));
            let (size, mut load) = (fleet.rack(rack).size, fleet.rack(rack).load());
            load.available -= brief;
            fleet.rules().room_beside_standby(request.lane, size, load).min(class.room())
        }
        lane if lane.is_plain_gang() => class.room().saturating_sub(fleet.rules().standby_size),
        _ => 0,
    };
    Rooms { breaking: class.room(), keeping }
}

/// The nodes that a request may take in a rack and break no standby slice.
pub(super) fn room_beside_standby(fleet: &Fleet, request: &Request, offer: Offer) -> u8 {
    rooms(fleet, request, offer).keeping
}

/// The room that a standby slice leaves to work with another reserve depends on what the rack
/// holds. Only where racks are larger than such a slice and its spares is there any.
fn needs_rack(fleet: &Fleet, request: &Request, class: Class) -> bool {
    (!request.lane.is_plain_gang() || fleet.may_see_windows())
        && request.standby > 0
        && class.is(grade::WHOLE)
        && fleet.rules().shares_standby_racks(request.lane)
}

/// How many racks with room for a standby slice the request may break.
pub fn standby_budget(fleet: &Fleet, request: &Request) -> u32 {
    fleet.totals().whole.saturating_sub(request.standby)
}

pub(super) fn keeps_standby(fleet: &Fleet, request: &Request, placement: &[RackId]) -> bool {
    if request.standby == 0 || standby_budget(fleet, request) >= request.count() {
        return true;
    }
    let mut slices: Vec<_> =
        placement.iter().enumerate().map(|(at, rack)| (*rack, request.size_of(at))).collect();
    slices.sort_unstable();
    let broken = slices.chunk_by(|one, next| one.0 == next.0).filter(|slices| {
        let offer = (slices[0].0, request.index(fleet).class_of(slices[0].0.0));
        slices.iter().map(|(_, size)| size).sum::<u8>() > rooms(fleet, request, offer).keeping
    });
    broken.count() as u32 <= standby_budget(fleet, request)
}

/// The offers, cut down so that any placement on them keeps the standby.
pub(super) fn spare_standby(fleet: &Fleet, request: &Request, offers: &[Offer]) -> Vec<Offer> {
    let mut allowed = Vec::new();
    for group in by_domain(fleet, request, offers) {
        let rooms: Vec<_> = group.iter().map(|offer| rooms(fleet, request, *offer)).collect();
        let allotted = allot(request, &rooms, standby_budget(fleet, request)).unwrap_or_default();
        let cut = |((rack, class), room): (&Offer, u8)| (*rack, Class::new(room, class.grade()));
        allowed.extend(group.iter().zip(allotted).map(cut));
    }
    allowed
}

fn by_domain<'a>(
    fleet: &'a Fleet,
    request: &Request,
    offers: &'a [Offer],
) -> impl Iterator<Item = &'a [Offer]> + use<'a> {
    let level = request.open_level();
    let domain =
        move |(rack, _): &Offer| level.map(|level| fleet.topology().domain_of(level, *rack));
    offers.chunk_by(move |one, next| domain(one) == domain(next))
}

/// The most full slices that fit, if `within` and `racks` are set aside. O(classes), but see `needs_rack`.
#[inline]
pub fn most_in_fleet(fleet: &Fleet, request: &Request) -> u32 {
    most_in_view(fleet, request, request.view)
}

/// The same for any view that has caught up. The standby counts only in free room.
pub fn most_in_view(fleet: &Fleet, request: &Request, view: View) -> u32 {
    if request.slice_size > fleet.rules().largest_rack {
        return 0;
    }
    let index = fleet.index(request.lane, view);
    if request.standby == 0 || view == View::Eventual {
        let classes = index.classes(request.slice_size);
        return classes.map(|class| request.fit(class.room()) * index.len_of(class)).sum();
    }
    let mut tally = Tally::new(request);
    for class in index.classes(request.slice_size) {
        if needs_rack(fleet, request, class) {
            index
                .all(class)
                .for_each(|rack| tally.add(rooms(fleet, request, (RackId(rack), class)), 1));
        } else {
            tally.add(rooms(fleet, request, (RackId(0), class)), index.len_of(class));
        }
    }
    tally.most(standby_budget(fleet, request))
}

/// How many racks are healthy enough for a standby slice.
pub fn whole_if_empty(fleet: &Fleet) -> u32 {
    let rooms = ..=usize::from(fleet.rules().largest_rack);
    fleet.totals().by_empty_room[usize::from(Lane::GANG.number)][rooms]
        .iter()
        .skip(fleet.rules().standby_size.into())
        .sum()
}

/// The most full slices of the request's kind that fit.
pub fn most(fleet: &mut Fleet, request: &Request) -> u32 {
    fleet.catch_up(request.lane, request.view);
    let (most, budget) = (most_in_fleet(fleet, request), standby_budget(fleet, request));
    if most == 0 {
        return 0;
    }
    if !needs_list(fleet, request) {
        let Some(level) = request.within else { return most };
        if request.standby == 0 {
            let measure = request.measure(fleet.topology(), Tier::default());
            let (fleet, tree) = fleet.fit_tree(measure);
            return match request.anchors.first() {
                Some(anchor) => tree.fit(level, fleet.topology().domain_of(level, *anchor)),
                None => tree.ranked(level).last().map_or(0, |(fit, _)| *fit),
            };
        }
    }
    let offers = list_offers(fleet, request);
    let most_in = |group: &[Offer]| {
        let mut tally = Tally::new(request);
        group.iter().for_each(|offer| tally.add(rooms(fleet, request, *offer), 1));
        tally.most(budget)
    };
    by_domain(fleet, request, &offers).map(most_in).max().unwrap_or(0)
}

/// Whether all of a request of the job's fits. Cheaper than a dry run.
pub fn fits(fleet: &mut Fleet, slot: Slot, request: &Request) -> bool {
    let before = fleet.look_as(Some(slot));
    fleet.catch_up(request.lane, request.view);
    let fits = match fleet.job(slot).size {
        Size::Gpus(gpus) if gpus > fleet.topology().gpus_per_node() => false,
        Size::Gpus(gpus) if part_used_node(fleet, request, gpus, |_| true).is_some() => true,
        _ => {
            let most = most(fleet, request);
            most >= request.count() || most == request.slices && find(fleet, request).is_some()
        }
    };
    fleet.look_as(before);
    fits
}

/// Whether the job, at its least size, would fit if the fleet were empty and its listed nodes
/// healthy. Only `within`, `racks` and `avoid` make it read racks, and then until it knows.
pub fn could_ever_fit(fleet: &Fleet, slot: Slot) -> bool {
    fits_if_empty(fleet, slot, &request(fleet, slot, fleet.job(slot).least_ranks(), Terms::DIRECT))
}

pub(super) fn fits_if_empty(fleet: &Fleet, slot: Slot, request: &Request) -> bool {
    let job = fleet.job(slot);
    let room = |rack| {
        let avoided = bits::count(fleet.avoided_for_good(slot, rack));
        let listed = fleet.topology().nodes_in(rack).len() as u8 - avoided;
        fleet.rules().empty_room(request.lane, fleet.topology().rack_size(rack), listed)
    };
    let shapes = fleet.rules().shapes.iter().map(|&([size, listed], racks)| {
        (fleet.rules().empty_room(request.lane, size, listed), racks)
    });
    !matches!(job.size, Size::Gpus(gpus) if gpus > fleet.topology().gpus_per_node())
        && request.fits_counts(shapes)
        && (request.is_unconstrained() && job.avoid().is_none()
            || domain_that_fits(fleet, request, room).is_some())
}

/// The first range of racks that would hold the request if racks had this `room`.
fn domain_that_fits(
    fleet: &Fleet,
    request: &Request,
    room: impl Fn(RackId) -> u8,
) -> Option<std::ops::Range<u32>> {
    let (topology, largest) = (fleet.topology(), fleet.rules().largest_rack);
    let at_best =
        (fleet.rules().empty_room(request.lane, largest, largest), topology.widest(request.within));
    if !request.fits_counts([at_best].into_iter()) {
        return None;
    }
    let fits_in = |racks: &mut dyn Iterator<Item = RackId>| {
        let mut racks = racks.filter(|rack| request.permits(topology, *rack)).peekable();
        // Of the racks that are kept apart from one another, only the roomiest counts.
        request.fits_rooms(std::iter::from_fn(|| {
            let first = racks.next()?;
            let end = request.kept_apart(topology, first).end;
            let others = std::iter::from_fn(|| racks.next_if(|rack| rack.0 < end));
            Some(others.map(&room).fold(room(first), u8::max))
        }))
    };
    let fits = |range: &std::ops::Range<u32>| match &request.racks {
        Some(racks) => {
            let inside = racks[racks.partition_point(|rack| rack.0 < range.start)..].iter();
            fits_in(&mut inside.take_while(|rack| rack.0 < range.end).copied())
        }
        None => fits_in(&mut range.clone().map(RackId)),
    };
    match request.open_level() {
        Some(level) => (0..topology.domain_count(level) as u32)
            .map(|domain| topology.racks_in(level, domain))
            .find(fits),
        None => Some(request.range(topology)).filter(fits),
    }
}
