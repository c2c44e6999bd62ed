//! A job's wish for slices, with its names resolved.

use std::ops::Range;

use crate::fleet::{Fleet, Slot};
use crate::index::{Class, Lane, Measure, Tier, grade};
use crate::job::Job;
use crate::policy::Standby;
use crate::topology::{RackId, Topology};

#[derive(Clone, Debug)]
pub struct Request {
    pub lane: Lane,
    pub is_gang: bool,
    /// `slices` of `slice_size` nodes, and then a shorter one if `tail` is not 0. A size that no
    /// rack could hold is cut to 255.
    pub slice_size: u8,
    pub slices: u32,
    pub tail: u8,
    pub spread: bool,
    pub within: Option<usize>,
    /// Only these racks, ascending.
    pub racks: Option<Vec<RackId>>,
    /// The racks of the job's other slices, ascending.
    pub anchors: Vec<RackId>,
    /// How many standby slices must be left afterwards.
    pub standby: u32,
    /// Do not even break ties by where the borrowers are, or by what they may have swayed.
    pub is_blind: bool,
}

impl Request {
    /// One slice that may go anywhere.
    #[inline(always)]
    pub fn anywhere(lane: Lane, slice_size: u8) -> Self {
        Self {
            lane,
            is_gang: lane == Lane::Gang,
            slice_size,
            slices: 1,
            tail: 0,
            spread: false,
            within: None,
            racks: None,
            anchors: Vec::new(),
            standby: 0,
            is_blind: false,
        }
    }

    /// Cuts `ranks` into slices of `slice_size`.
    #[inline]
    pub fn cut(&mut self, ranks: u32, slice_size: u32) {
        let size = ranks.min(slice_size);
        let (slices, tail) = if size == ranks { (1, 0) } else { (ranks / size, ranks % size) };
        (self.slice_size, self.slices, self.tail) =
            (size.min(255) as u8, slices, tail.min(255) as u8);
    }

    #[inline]
    pub fn count(&self) -> u32 {
        self.slices + u32::from(self.tail > 0)
    }

    #[inline]
    pub fn nodes(&self) -> u32 {
        self.slices * u32::from(self.slice_size) + u32::from(self.tail)
    }

    #[inline]
    pub fn size_of(&self, index: usize) -> u8 {
        if index < self.slices as usize { self.slice_size } else { self.tail }
    }

    pub fn least_size(&self) -> u8 {
        if self.tail > 0 { self.tail } else { self.slice_size }
    }

    /// How many of its full slices a room takes.
    #[inline]
    pub fn fit(&self, room: u8) -> u32 {
        u32::from(if self.spread { room.min(self.slice_size) } else { room } / self.slice_size)
    }

    /// Whether racks with these rooms hold all of it. Stops reading as soon as they do.
    pub fn fits_rooms(&self, rooms: impl Iterator<Item = u8>) -> bool {
        self.fits_counts(rooms.map(|room| (room, 1)))
    }

    /// The same for so many racks of each room.
    pub fn fits_counts(&self, counts: impl Iterator<Item = (u8, u32)>) -> bool {
        let (mut slices, mut has_gap) = (0, false);
        counts.filter(|(_, racks)| *racks > 0).any(|(room, racks)| {
            let fit = self.fit(room);
            slices += fit * racks;
            let left = if self.spread && fit > 0 { 0 } else { room - fit as u8 * self.slice_size };
            has_gap |= left >= self.tail;
            slices > self.slices || slices == self.slices && has_gap
        })
    }

    /// Whether every rack is open to it, so that the fleet's totals say whether it fits.
    pub fn is_unconstrained(&self) -> bool {
        self.racks.is_none() && self.anchors.is_empty() && self.open_level().is_none()
    }

    /// The racks that `within` leaves to a job that already runs.
    pub fn range(&self, topology: &Topology) -> Range<u32> {
        match self.anchors.first() {
            Some(anchor) => topology.around(self.within, *anchor),
            None => 0..topology.rack_count(),
        }
    }

    pub fn permits(&self, topology: &Topology, rack: RackId) -> bool {
        self.racks.as_ref().is_none_or(|racks| racks.binary_search(&rack).is_ok())
            && (self.within.is_none() || self.range(topology).contains(&rack.0))
            && !(self.spread && self.anchors.binary_search(&rack).is_ok())
    }

    /// The `within` level, if the request has still to choose a domain of it.
    pub fn open_level(&self) -> Option<usize> {
        self.within.filter(|_| self.anchors.is_empty() && self.count() > 1)
    }

    pub fn measure(&self, topology: &Topology, tier: Tier) -> Measure {
        let depth = topology.rack_level().max(self.within.map_or(0, |level| level + 1));
        Measure { lane: self.lane, slice_size: self.slice_size, spread: self.spread, tier, depth }
    }

    /// Protected work takes the first of equal racks, so a borrower in its room takes the last.
    #[inline]
    pub fn takes_last(&self, class: Class) -> bool {
        self.lane == Lane::Borrow && (self.slice_size > 1 || class.grade() & grade::EXPOSURE == 2)
    }

    /// How good a rack of this class is for a slice of `size`. Less is better.
    #[inline(always)]
    pub fn rank(&self, class: Class, size: u8) -> u32 {
        let room = u32::from(class.room());
        let flag = |bit| u32::from(class.is(bit));
        if self.lane == Lane::Borrow {
            let takes_last = u32::from(class.room() == size);
            let harm = takes_last * (flag(grade::GUARDED) + flag(grade::GUARDED_LARGE));
            let exposure = if size == 1 { class.grade() & grade::EXPOSURE } else { 0 };
            return harm << 16 | u32::from(exposure) << 8 | room;
        }
        // A job that leaves part of a whole rack empty should not use up the healthiest one.
        let spares = class.grade() & grade::SPARES;
        let breaks_rack = class.is(grade::WHOLE) && self.nodes() < room;
        let health = u32::from(if breaks_rack { spares } else { grade::SPARES - spares });
        // Where there is an offender, more room means more choice of other nodes.
        let fit = if class.is(grade::TAINTED) {
            1 << 10 | (255 - room)
        } else {
            flag(grade::WHOLE) << 9 | flag(grade::MIXED) << 8 | room
        };
        fit << 4 | health << 1 | flag(grade::CROWDED) & u32::from(!self.is_blind)
    }
}

impl Fleet {
    /// The request for `ranks` of a job, as if it held nothing and there were no standby.
    #[inline(always)]
    pub fn request(&self, slot: Slot, ranks: u32) -> Request {
        let job = &self.jobs[slot].job;
        let mut request = Request::anywhere(self.lane_of(job), 1);
        request.cut(ranks, job.slice_size);
        (request.is_gang, request.spread) = (job.is_gang(), job.spread);
        request.is_blind = self.is_blind;
        if job.scope.is_some() {
            (request.within, request.racks) = self.resolve_scope(job);
        }
        request
    }

    #[cold]
    fn resolve_scope(&self, job: &Job) -> (Option<usize>, Option<Vec<RackId>>) {
        // A name that a change of topology took away no longer matches anything.
        let within = job.within().and_then(|level| self.topology.find_level(level));
        let racks = job.racks().map(|paths| {
            let mut racks: Vec<_> =
                paths.iter().filter_map(|path| self.topology.find_rack(path)).collect();
            racks.sort_unstable();
            racks.dedup();
            racks
        });
        (within, racks)
    }

    /// The request for `ranks` new ranks of a job, which must leave the standby alone.
    #[inline(always)]
    pub fn new_request(&self, slot: Slot, ranks: u32) -> Request {
        let mut request = self.request(slot, ranks);
        request.standby = self.standby_for(slot, ranks).min(self.totals.whole);
        request
    }

    /// The request for a new home for one slice. It may use the standby: that is what it is for.
    pub fn move_request(&self, slot: Slot, index: u32) -> Request {
        let request = self.request(slot, self.jobs[slot].slices[index as usize].len());
        Request { anchors: self.racks_of(slot, Some(index)), ..request }
    }

    /// The standby slices that the policy wants once the job has `ranks` more.
    #[inline(always)]
    pub fn standby_for(&self, slot: Slot, ranks: u32) -> u32 {
        let job = &self.jobs[slot].job;
        if job.borrows() {
            return 0;
        }
        self.standby_with(if job.is_rigid_gang() { ranks } else { 0 })
    }

    #[inline]
    pub fn standby_with(&self, more_rigid_nodes: u32) -> u32 {
        match self.policy.standby {
            Standby::Count(slices) => slices,
            Standby::Auto => {
                let nodes = self.totals.rigid_nodes + more_rigid_nodes;
                let slices = nodes.div_ceil(self.rules.standby_size.into());
                self.standby_model.slices(slices, self.totals.exposed)
            }
        }
    }
}
