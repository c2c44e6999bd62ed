//! How many slices fit once the standby is set aside.
//!
//! The standby is a count of racks with room for a whole slice, not a set of racks. A request has a
//! budget of such racks that it may break, and gets most from those that add the most slices.

use smallvec::SmallVec;

use super::Request;
use super::racks::Offer;
use crate::fleet::{Fleet, Rules};
use crate::index::{Class, Lane, Tier, grade};
use crate::risk::Load;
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

impl Fleet {
    /// `rack` is read only where the class cannot tell: see `needs_rack`.
    fn rooms(&self, request: &Request, (rack, class): Offer) -> Rooms {
        let keeping = match request.lane {
            _ if request.standby == 0 || !class.is(grade::WHOLE) => class.room(),
            Lane::Gang => class.room() - self.rules.standby_size,
            _ if self.needs_rack(request, class) => {
                let rack = self.rack(rack);
                self.rules.room_beside_standby(rack.size, rack.load())
            }
            _ => 0,
        };
        Rooms { breaking: class.room(), keeping }
    }

    /// A standby slice needs pooled spares, so the room that it leaves for single nodes depends on the
    /// rack's gangs. Only where racks are larger than such a slice and its spares is there any.
    fn needs_rack(&self, request: &Request, class: Class) -> bool {
        request.lane == Lane::Single
            && request.standby > 0
            && class.is(grade::WHOLE)
            && self.rules.shares_standby_racks
    }

    /// How many racks with room for a standby slice the request may break.
    pub fn standby_budget(&self, request: &Request) -> u32 {
        self.totals.whole.saturating_sub(request.standby)
    }

    pub(super) fn keeps_standby(&self, request: &Request, placement: &[RackId]) -> bool {
        if request.standby == 0 || self.standby_budget(request) >= request.count() {
            return true;
        }
        let mut slices: Vec<_> =
            placement.iter().enumerate().map(|(at, rack)| (*rack, request.size_of(at))).collect();
        slices.sort_unstable();
        let broken = slices.chunk_by(|one, next| one.0 == next.0).filter(|slices| {
            let offer = (slices[0].0, self.index(request.lane).class_of(slices[0].0.0));
            slices.iter().map(|(_, size)| size).sum::<u8>() > self.rooms(request, offer).keeping
        });
        broken.count() as u32 <= self.standby_budget(request)
    }

    /// The offers, cut down so that any placement on them keeps the standby.
    pub(super) fn spare_standby(&self, request: &Request, offers: &[Offer]) -> Vec<Offer> {
        let mut allowed = Vec::new();
        for group in self.by_domain(request, offers) {
            let rooms: Vec<_> = group.iter().map(|offer| self.rooms(request, *offer)).collect();
            let allotted = allot(request, &rooms, self.standby_budget(request)).unwrap_or_default();
            let cut =
                |((rack, class), room): (&Offer, u8)| (*rack, Class::new(room, class.grade()));
            allowed.extend(group.iter().zip(allotted).map(cut));
        }
        allowed
    }

    fn by_domain<'a>(
        &'a self,
        request: &Request,
        offers: &'a [Offer],
    ) -> impl Iterator<Item = &'a [Offer]> + use<'a> {
        let level = request.open_level();
        let domain =
            move |(rack, _): &Offer| level.map(|level| self.topology.domain_of(level, *rack));
        offers.chunk_by(move |one, next| domain(one) == domain(next))
    }

    /// The most full slices that fit, if `within` and `racks` are set aside. O(classes), but see `needs_rack`.
    pub fn most_in_fleet(&self, request: &Request) -> u32 {
        if request.slice_size > self.rules.largest_rack {
            return 0;
        }
        let index = self.index(request.lane);
        let mut tally = Tally::new(request);
        for class in index.classes(request.slice_size) {
            if self.needs_rack(request, class) {
                index
                    .all(class)
                    .for_each(|rack| tally.add(self.rooms(request, (RackId(rack), class)), 1));
            } else {
                tally.add(self.rooms(request, (RackId(0), class)), index.len_of(class));
            }
        }
        tally.most(self.standby_budget(request))
    }

    /// The same at best if the fleet, as healthy as it is, were empty and kept `standby` slices.
    pub fn most_if_empty(&self, request: &Request, standby: u32) -> u32 {
        let Rules { standby_size, largest_rack, .. } = self.rules;
        let by_room = &self.totals.by_empty_room[request.lane as usize][..=largest_rack.into()];
        let mut tally = Tally::new(request);
        for (room, &racks) in (0..=largest_rack).zip(by_room).skip(request.slice_size.into()) {
            if racks == 0 {
                continue;
            }
            let keeping = match request.lane {
                _ if standby == 0 || room < standby_size => room,
                Lane::Gang => room - standby_size,
                _ => self.rules.room_beside_standby(
                    largest_rack,
                    Load { available: room.into(), ..Load::default() },
                ),
            };
            tally.add(Rooms { breaking: room, keeping }, racks);
        }
        tally.most(self.whole_if_empty().saturating_sub(standby))
    }

    /// How many racks are healthy enough for a standby slice.
    pub fn whole_if_empty(&self) -> u32 {
        let rooms = ..=usize::from(self.rules.largest_rack);
        self.totals.by_empty_room[Lane::Gang as usize][rooms]
            .iter()
            .skip(self.rules.standby_size.into())
            .sum()
    }

    /// The most full slices of the request's kind that fit.
    pub fn most(&mut self, request: &Request) -> u32 {
        self.catch_up(request.lane);
        let (most, budget) = (self.most_in_fleet(request), self.standby_budget(request));
        if most == 0 {
            return 0;
        }
        if !self.needs_list(request) {
            let Some(level) = request.within else { return most };
            if request.standby == 0 {
                let measure = request.measure(&self.topology, Tier::default());
                let tree = self.fits.tree(&self.topology, &self.lanes, measure);
                return match request.anchors.first() {
                    Some(anchor) => tree.fit(level, self.topology.domain_of(level, *anchor)),
                    None => tree.ranked(level).last().map_or(0, |(fit, _)| *fit),
                };
            }
        }
        let offers = self.list_offers(request);
        let most_in = |group: &[Offer]| {
            let mut tally = Tally::new(request);
            group.iter().for_each(|offer| tally.add(self.rooms(request, *offer), 1));
            tally.most(budget)
        };
        self.by_domain(request, &offers).map(most_in).max().unwrap_or(0)
    }
}
