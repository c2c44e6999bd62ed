//! The racks that have changed for the better, as one pass hands them from claim to claim.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::fleet::Turn;
use crate::placement::Request;
use crate::topology::{RackId, Topology};

/// A rack is withdrawn once this many claims had room enough in it, and preferred what they hold.
/// Those are all on their way to a start, so the claims behind them get their turn.
const MAX_DECLINES: u8 = 8;

/// Racks, each with at most how much the next claim could reserve there.
#[derive(Default)]
pub(super) struct Racks {
    /// That room, and how often the rack has been declined.
    by_rack: BTreeMap<RackId, (u8, u8)>,
    by_room: BTreeSet<(u8, RackId)>,
    /// For each level asked about: their domains, each with at most how much room it has in all.
    domains: BTreeMap<usize, BTreeSet<(u32, u32)>>,
}

impl Racks {
    pub fn insert(&mut self, rack: RackId, room: u8) {
        self.set(rack, room, 0);
        self.domains.clear();
    }

    fn set(&mut self, rack: RackId, room: u8, declines: u8) {
        if let Some((old, _)) = self.by_rack.remove(&rack) {
            self.by_room.remove(&(old, rack));
        }
        if room > 0 && declines < MAX_DECLINES {
            self.by_rack.insert(rack, (room, declines));
            self.by_room.insert((room, rack));
        }
    }

    /// Notes what a claim has left of a rack's room.
    pub fn pass_on(&mut self, rack: RackId, room: u8, was_declined: bool) {
        if let Some(&(old, declines)) = self.by_rack.get(&rack)
            && (room != old || was_declined)
        {
            self.set(rack, room, declines + u8::from(was_declined));
        }
    }

    #[inline]
    pub fn has_room(&self, least: u8) -> bool {
        self.by_room.last().is_some_and(|(room, _)| *room >= least)
    }

    /// Whether `room_in` gives at least `least` for any of them. Each rack that is read keeps that
    /// answer as its room, so it must be a bound for later claims too.
    pub fn any(&mut self, least: u8, room_in: impl Fn(RackId) -> u8) -> bool {
        while let Some(&(_, rack)) = self.by_room.last().filter(|(room, _)| *room >= least) {
            let room = room_in(rack);
            self.pass_on(rack, room, false);
            if room >= least {
                return true;
            }
        }
        false
    }

    /// Those of their domains that could hold a request which must stay in one, going by `room_in`.
    pub fn domains_for(
        &mut self,
        topology: &Topology,
        (request, level): (&Request, usize),
        room_in: impl Fn(RackId) -> u8,
    ) -> Vec<u32> {
        let domains = self.domains.entry(level).or_insert_with(|| {
            let domains = topology.domains_of(level, self.by_rack.keys().copied());
            domains.into_iter().map(|domain| (u32::MAX, domain)).collect()
        });
        let mut found = Vec::new();
        for (_, domain) in domains.split_off(&(request.nodes(), 0)) {
            let rooms = Vec::from_iter(topology.racks_in(level, domain).map(RackId).map(&room_in));
            domains.insert((rooms.iter().copied().map(u32::from).sum(), domain));
            found.extend(request.fits_rooms(rooms.into_iter()).then_some(domain));
        }
        found
    }

    /// Up to `most` of those with this much room: in a range, or else the roomiest.
    pub fn list(&self, least: u8, range: Option<Range<u32>>, most: usize) -> Vec<RackId> {
        let Some(range) = range else {
            let roomiest = self.by_room.iter().rev().take_while(|(room, _)| *room >= least);
            return roomiest.take(most).map(|(_, rack)| *rack).collect();
        };
        let inside = self.by_rack.range(RackId(range.start)..RackId(range.end));
        inside.filter(|(_, (room, _))| *room >= least).take(most).map(|(rack, _)| *rack).collect()
    }
}

#[derive(Default)]
pub(super) struct Offers {
    /// How often each claim has given up early racks for later ones.
    pub postponements: BTreeMap<Turn, u8>,
    /// Those with room that is free now, which a claim may prefer to a hold that it has.
    pub freed: Racks,
    /// Those in which more can be reserved than before, for a claim that lacks holds.
    pub enlarged: Racks,
    /// All of them, by the room that preemption could make.
    pub clearable: Racks,
}
