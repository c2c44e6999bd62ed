//! The policy, compiled for one topology: how much room a rack has for each kind of work.

use std::collections::BTreeMap;

use crate::load::{Lane, Load, Work};
use crate::policy::Policy;
use crate::risk::Reserve;
use crate::topology::Topology;

#[derive(Clone, Debug)]
pub struct Rules {
    pub reserve: Reserve,
    pub lend: bool,
    /// The size of a standby slice: the policy's, or less if no rack could hold that.
    pub standby_size: u8,
    pub largest_rack: u8,
    /// How many racks there are of each size when whole and number of nodes listed.
    pub shapes: Vec<([u8; 2], u32)>,
    /// Among the protected lanes of the fleet's jobs, the one in which racks have the most room.
    pub(super) widest_lane: Lane,
}

impl Rules {
    pub fn new(topology: &Topology, policy: &Policy) -> Self {
        let mut shapes = BTreeMap::new();
        for rack in topology.racks() {
            let shape = [topology.rack_size(rack), topology.nodes_in(rack).len() as u8];
            *shapes.entry(shape).or_insert(0) += 1;
        }
        let largest_rack = shapes.last_key_value().map_or(0, |([size, _], _)| *size);
        let (reserve, shapes) = (Reserve::new(policy), shapes.into_iter().collect());
        let widest_lane = if reserve.is_pooled() { Lane::SINGLE } else { Lane::GANG };
        let mut rules =
            Self { reserve, lend: policy.lend, standby_size: 0, largest_rack, shapes, widest_lane };
        let most = rules.empty_room(Lane::GANG, largest_rack, largest_rack);
        rules.standby_size = most.clamp(1, policy.standby_slice_size as u8);
        rules
    }

    /// On how many more nodes of a rack of `size` the lane's work may be placed. For borrowers the
    /// load is that of [`Rack::load_for`](super::Rack::load_for).
    #[inline(always)]
    pub fn room(&self, lane: Lane, size: u8, load: Load) -> u8 {
        if !(lane.is_plain() && load.asks.is_plain()) {
            return self.room_with_asks(lane, size, &load);
        }
        let allowed = match lane.work {
            Work::Borrow if self.lend => size.into(),
            work => self.reserve.allowance(size, &load, work == Work::Gang),
        };
        allowed.min(load.available).max(0) as u8
    }

    #[inline(never)]
    fn room_with_asks(&self, lane: Lane, size: u8, load: &Load) -> u8 {
        if load.excludes(lane) {
            return 0;
        }
        let allowed = match lane.work {
            Work::Borrow | Work::Escorted if self.lend => size.into(),
            _ => self.allowance(lane, size, load),
        };
        allowed.min(load.available).max(0) as u8
    }

    /// The nodes beyond the largest reserve that the lane or a resident asks for; negative if the
    /// rack cannot keep that.
    pub fn allowance(&self, lane: Lane, size: u8, load: &Load) -> i32 {
        let asked = load.asks.most_spares().max(lane.spares).unwrap_or(0);
        let allowed = i32::from(size) - i32::from(asked) - load.nodes();
        if lane.spares.is_some() && load.nodes() <= load.asks.own.into() {
            return allowed;
        }
        allowed.min(self.reserve.allowance(size, load, lane.work == Work::Gang))
    }

    /// How many nodes a rack with this load keeps back. One with no protected job keeps the policy's.
    pub fn spares(&self, load: &Load) -> i32 {
        match load.asks.most_spares().map(i32::from) {
            Some(asked) if load.nodes() <= load.asks.own.into() => asked,
            asked => self.reserve.spares(load).max(asked.unwrap_or(0)),
        }
    }

    /// The reserve that a lone node of this lane asks for.
    pub fn spares_for(&self, lane: Lane) -> i32 {
        lane.spares.map_or_else(|| self.reserve.spares(&Load::of(1, lane)), i32::from)
    }

    /// The room for the lane that a standby slice would leave in a rack.
    pub fn room_beside_standby(&self, lane: Lane, size: u8, load: Load) -> u8 {
        self.room(lane, size, load + Load::of(self.standby_size.into(), Lane::GANG))
    }

    /// Whether any rack could hold the lane's work beside a standby slice.
    pub fn shares_standby_racks(&self, lane: Lane) -> bool {
        let empty = Load { available: self.largest_rack.into(), ..Load::default() };
        self.room_beside_standby(lane, self.largest_rack, empty) > 0
    }

    /// The room in a rack that holds nothing.
    #[inline(always)]
    pub fn empty_room(&self, lane: Lane, size: u8, healthy: u8) -> u8 {
        self.room(lane, size, Load { available: healthy.into(), ..Load::default() })
    }

    #[inline]
    pub fn widest_lane(&self) -> Lane {
        self.widest_lane
    }

    /// The same among the borrowers' lanes, or else among the others.
    pub fn widest_lane_of(&self, borrows: bool) -> Lane {
        if borrows { Lane::BORROW } else { self.widest_lane }
    }
}
