//! A job's wish for slices, with its names resolved.

use std::ops::Range;

use crate::call::{Terms, TieBreak};
use crate::fleet::{Fleet, Slot};
use crate::index::{Class, ClassIndex, Lane, Measure, Tier, View, grade};
use crate::job::Job;
use crate::policy::Standby;
use crate::topology::{RackId, Topology};

/// A new slice is placed near this many of its neighbours in rank, so that its cost does not grow
/// with its job.
const ANCHORS: usize = 64;

#[derive(Clone, Debug)]
pub struct Request {
    pub lane: Lane,
    pub view: View,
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
    /// The racks of the job's other slices, or of the nearest of very many, ascending.
    pub anchors: Vec<RackId>,
    /// How many standby slices must be left afterwards.
    pub standby: u32,
    pub tie_break: TieBreak,
}

impl Request {
    /// One slice that may go anywhere.
    #[inline(always)]
    pub fn anywhere(lane: Lane, slice_size: u8) -> Self {
        Self {
            lane,
            view: View::Free,
            is_gang: lane == Lane::Gang,
            slice_size,
            slices: 1,
            tail: 0,
            spread: false,
            within: None,
            racks: None,
            anchors: Vec::new(),
            standby: 0,
            tie_break: TieBreak::SpareBorrowers,
        }
    }

    #[inline(always)]
    pub fn spares_borrowers(&self) -> bool {
        self.tie_break == TieBreak::SpareBorrowers
    }

    /// Racks by the room that it may take.
    #[inline(always)]
    pub fn index<'a>(&self, fleet: &'a Fleet) -> &'a ClassIndex {
        fleet.index(self.lane, self.view)
    }

    #[inline]
    pub fn room(&self, fleet: &Fleet, rack: RackId) -> u8 {
        self.index(fleet).class_of(rack.0).room()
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
        let Self { lane, view, slice_size, spread, .. } = *self;
        Measure { lane, view, slice_size, spread, tier, depth }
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
        fit << 4 | health << 1 | flag(grade::CROWDED) & u32::from(self.spares_borrowers())
    }
}

/// The request for `ranks` of a job, as if it held nothing and there were no standby.
#[inline(always)]
pub fn request(fleet: &Fleet, slot: Slot, ranks: u32, terms: Terms) -> Request {
    let job = fleet.job(slot);
    let mut request = Request::anywhere(fleet.lane_of(job), 1);
    request.cut(ranks, job.slice_size);
    (request.is_gang, request.spread) = (job.is_gang(), job.spread);
    (request.view, request.tie_break) = (terms.view, terms.tie_break);
    if job.scope.is_some() {
        (request.within, request.racks) = resolve_scope(fleet, job);
    }
    request
}

#[cold]
fn resolve_scope(fleet: &Fleet, job: &Job) -> (Option<usize>, Option<Vec<RackId>>) {
    // A name that a change of topology took away no longer matches anything.
    let within = job.within().and_then(|level| fleet.topology().find_level(level));
    let racks = job.racks().map(|paths| {
        let mut racks: Vec<_> =
            paths.iter().filter_map(|path| fleet.topology().find_rack(path)).collect();
        racks.sort_unstable();
        racks.dedup();
        racks
    });
    (within, racks)
}

/// The request for `ranks` new ranks of a job, which must leave the standby alone.
#[inline(always)]
pub fn new_request(fleet: &Fleet, slot: Slot, ranks: u32, terms: Terms) -> Request {
    let mut request = request(fleet, slot, ranks, terms);
    request.standby = standby_for(fleet, slot, ranks).min(fleet.totals().whole);
    request
}

/// The request for a new home for one slice. It may use the standby: that is what it is for.
pub fn move_request(fleet: &Fleet, slot: Slot, index: u32, terms: Terms) -> Request {
    let request = request(fleet, slot, fleet.record(slot).slices[index as usize].len(), terms);
    Request { anchors: anchors(fleet, slot, index as usize), ..request }
}

/// The request for `ranks` more, in slices above those that the job has.
pub fn growth_request(fleet: &Fleet, slot: Slot, mut request: Request, ranks: u32) -> Request {
    request.cut(ranks, fleet.job(slot).slice_size);
    Request { anchors: anchors(fleet, slot, fleet.record(slot).slices.len()), ..request }
}

/// The racks of the slices around `index`. A spread job must keep off all its racks.
fn anchors(fleet: &Fleet, slot: Slot, index: usize) -> Vec<RackId> {
    let record = fleet.record(slot);
    let reach = if record.job.spread { record.slices.len() } else { ANCHORS };
    let around = index.saturating_sub(reach)..record.slices.len().min(index + reach + 1);
    fleet.racks_of(slot, around.filter(|other| *other != index))
}

/// The standby slices that the policy wants once the job has `ranks` more.
#[inline(always)]
pub fn standby_for(fleet: &Fleet, slot: Slot, ranks: u32) -> u32 {
    let job = fleet.job(slot);
    if job.borrows() {
        return 0;
    }
    standby_with(fleet, if job.is_rigid_gang() { ranks } else { 0 })
}

#[inline]
pub fn standby_with(fleet: &Fleet, more_rigid_nodes: u32) -> u32 {
    match fleet.policy().standby {
        Standby::Count(slices) => slices,
        Standby::Auto => {
            let nodes = fleet.totals().rigid_nodes + more_rigid_nodes;
            let slices = nodes.div_ceil(fleet.rules().standby_size.into());
            fleet.standby_model().slices(slices, fleet.totals().exposed)
        }
    }
}
