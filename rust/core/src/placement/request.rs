//! A job's wish for slices, with its names resolved.

use std::ops::Range;

use super::standby::standby_for;
use crate::call::{Terms, TieBreak};
use crate::fleet::{Fleet, GroupId, Slot};
use crate::index::{Class, ClassIndex, Measure, Tier, View, grade};
use crate::job::Job;
use crate::load::Lane;
use crate::topology::{RackId, Topology};

/// A new slice is placed near this many of its neighbours in rank, so that its cost does not grow
/// with its job.
const ANCHORS: usize = 64;

#[derive(Clone, Debug)]
pub struct Request {
    pub lane: Lane,
    pub view: View,

    /// `slices` of `slice_size` nodes, and then a shorter one if `tail` is not 0. A size that no
    /// rack could hold is cut to 255.
    pub slice_size: u8,
    pub slices: u32,
    pub tail: u8,
    /// One slice to a rack or, with `apart`, to a domain of that level.
    pub spread: bool,
    pub apart: Option<usize>,
    pub within: Option<usize>,
    /// Only these racks, ascending.
    pub racks: Option<Vec<RackId>>,
    /// None of these: the domains of the other jobs in a spread group.
    pub barred: Vec<Range<u32>>,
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

            slice_size,
            slices: 1,
            tail: 0,
            spread: false,
            apart: None,
            barred: Vec::new(),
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
        self.takes_any_rack() && self.apart.is_none() && self.open_level().is_none()
    }

    /// Whether its first slice may go anywhere.
    #[inline(always)]
    pub fn takes_any_rack(&self) -> bool {
        self.racks.is_none() && self.anchors.is_empty() && self.barred.is_empty()
    }

    /// For a spread request: the racks that may take no other slice once this one has any.
    pub fn kept_apart(&self, topology: &Topology, rack: RackId) -> Range<u32> {
        if self.apart.is_some() { topology.around(self.apart, rack) } else { rack.0..rack.0 + 1 }
    }

    /// Limits it to a range of racks.
    pub fn confine(&mut self, range: Range<u32>) {
        match &mut self.racks {
            Some(racks) => racks.retain(|rack| range.contains(&rack.0)),
            None => self.racks = Some(range.map(RackId).collect()),
        }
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
            && !self.barred.iter().any(|range| range.contains(&rack.0))
            && !(self.spread && {
                let near = self.kept_apart(topology, rack);
                let next =
                    self.anchors.get(self.anchors.partition_point(|other| other.0 < near.start));
                next.is_some_and(|other| other.0 < near.end)
            })
    }

    /// The `within` level, if the request has still to choose a domain of it.
    pub fn open_level(&self) -> Option<usize> {
        self.within.filter(|_| self.anchors.is_empty() && self.count() > 1)
    }

    pub fn measure(&self, topology: &Topology, tier: Tier) -> Measure {
        let depth = topology.rack_level().max(self.within.map_or(0, |level| level + 1));
        let Self { lane, view, slice_size, spread, .. } = *self;
        let lane = Lane { owner: 0, ..lane };
        Measure { lane, view, slice_size, spread, tier, depth }
    }

    /// Protected work takes the first of equal racks, so a borrower in its room takes the last.
    #[inline]
    pub fn takes_last(&self, class: Class) -> bool {
        self.lane.borrows() && (self.slice_size > 1 || class.grade() & grade::EXPOSURE == 2)
    }

    /// How good a rack of this class is for a slice of `size`. Less is better.
    #[inline(always)]
    pub fn rank(&self, class: Class, size: u8) -> u32 {
        let room = u32::from(class.room());
        let flag = |bit| u32::from(class.is(bit));
        if self.lane.borrows() {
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
    let mut request = lone_request(fleet, slot, ranks, terms);
    if fleet.record(slot).group.is_some() {
        keep_to_group(fleet, slot, &mut request);
    }
    request
}

/// The same, wherever the other jobs of its group are.
#[inline(always)]
pub fn lone_request(fleet: &Fleet, slot: Slot, ranks: u32, terms: Terms) -> Request {
    let job = fleet.job(slot);
    let mut request = Request::anywhere(fleet.lane_of(slot), 1);
    request.cut(ranks, job.slice_size);
    request.spread = job.spread;
    (request.view, request.tie_break) = (terms.view, terms.tie_break);
    if job.scope.is_some() {
        resolve_scope(fleet, job, &mut request);
    }
    request
}

#[cold]
fn resolve_scope(fleet: &Fleet, job: &Job, request: &mut Request) {
    // A name that a change of topology took away no longer matches anything.
    let level = |name: Option<&str>| fleet.topology().find_level(name?);
    request.within = level(job.within());
    request.apart =
        level(job.spread_level()).filter(|level| *level < fleet.topology().rack_level());
    request.racks = job.racks().map(|paths| {
        let mut racks: Vec<_> =
            paths.iter().filter_map(|path| fleet.topology().find_rack(path)).collect();
        racks.sort_unstable();
        racks.dedup();
        racks
    });
}

/// The levels of a group's `within` and `spread`.
pub fn group_levels(fleet: &Fleet, group: GroupId) -> [Option<usize>; 2] {
    let roster = fleet.roster(group);
    [&roster.within, &roster.spread].map(|name| fleet.topology().find_level(name.as_ref()?))
}

/// Keeps a member in the domain of its group's other jobs, or out of theirs. O(their slices).
#[cold]
fn keep_to_group(fleet: &Fleet, slot: Slot, request: &mut Request) {
    let Some(group) = fleet.record(slot).group else { return };
    let (topology, [within, spread]) = (fleet.topology(), group_levels(fleet, group));
    let racks = || {
        let slices = fleet.siblings(slot).flat_map(|other| &fleet.record(other).slices);
        slices.flat_map(|slice| slice.racks(topology))
    };
    request.within = request.within.max(within);
    if let Some(rack) = within.and_then(|_| racks().next()) {
        request.confine(topology.around(within, rack));
    }
    if let Some(level) = spread {
        let domains = topology.domains_of(level, racks()).into_iter();
        request.barred = domains.map(|domain| topology.racks_in(level, domain)).collect();
    }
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

/// For a member of a group that must stay in one rack: the request for another rack, with the least
/// room that could take all its protected jobs. `None` if it has one slice, which can go alone.
pub fn regroup_request(fleet: &Fleet, slot: Slot, terms: Terms) -> Option<Request> {
    let (group, topology) = (fleet.record(slot).group?, fleet.topology());
    group_levels(fleet, group)[0].filter(|level| *level == topology.rack_level())?;
    let members =
        || fleet.roster(group).members.iter().filter(|it| fleet.record(**it).is_running());
    let slices: usize = members().map(|it| fleet.record(*it).slices.len()).sum();
    (slices > 1 && fleet.policy().move_slices).then_some(())?;
    let gpus: u32 =
        members().filter(|it| fleet.job(**it).is_protected()).map(|it| fleet.gpus_held(*it)).sum();
    let nodes = gpus.div_ceil(topology.gpus_per_node().into());
    let mut request = lone_request(fleet, slot, 1, terms);
    request.cut(nodes, nodes);
    request.barred =
        members().flat_map(|it| fleet.all_racks_of(*it)).map(|id| id.0..id.0 + 1).collect();
    Some(request)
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
