//! Whether a request fits, by trying every way to share it out among the racks.

use rackslice_core::{Job, Size};

use super::avoided::Sight;
use super::census::Rack;
use super::{Kind, Mirror, Record, Terms};

#[derive(Clone, Debug)]
pub struct Want {
    pub terms: Terms,
    /// `slices` of `size` nodes, and then one of `tail` nodes if that is not 0.
    pub size: u32,
    pub slices: u32,
    pub tail: u32,
    /// The level of which no domain takes two of its slices.
    pub spread: Option<usize>,
    /// The racks that it may use, ascending.
    pub racks: Vec<usize>,
    pub sight: Sight,
    /// The level of which it must choose one domain.
    pub within: Option<usize>,
    /// How many racks must still have room for a standby slice.
    pub standby: u32,
}

impl Mirror {
    pub fn level_named(&self, name: &str) -> Option<usize> {
        let levels = self.topology.levels();
        levels.iter().position(|level| level == name).or((name == "rack").then(|| levels.len() - 1))
    }

    /// The level of which one domain holds all the job, by its own `within` or its group's.
    pub fn level_of(&self, job: &Job) -> Option<usize> {
        let own = job.within().and_then(|name| self.level_named(name));
        own.max(self.membership(job).and_then(|(_, [within, _])| within))
    }

    fn spread_of(&self, job: &Job) -> Option<usize> {
        let named = job.spread_level().and_then(|name| self.level_named(name));
        job.spread.then(|| named.unwrap_or(self.topology.levels().len() - 1))
    }

    /// Whether the job's `racks` allow this one.
    pub fn is_listed(&self, job: &Job, rack: usize) -> bool {
        let path = || self.topology.rack_path(rackslice_core::RackId(rack as u32));
        job.racks().is_none_or(|paths| paths.iter().any(|listed| listed == path()))
    }

    /// Whether a job whose other slices are in `anchors`, ascending, may put one in this rack.
    pub fn permits(&self, job: &Job, anchors: &[usize], rack: usize) -> bool {
        self.is_listed(job, rack)
            && self.spread_of(job).is_none_or(|level| {
                anchors.iter().all(|anchor| self.domain(level, *anchor) != self.domain(level, rack))
            })
            && self.siblings_permit(job, rack)
            && (self.level_of(job).zip(anchors.first())).is_none_or(|(level, anchor)| {
                self.domain(level, rack) == self.domain(level, *anchor)
            })
    }

    /// The racks that bind one of a job's slices, or else its next: those of the others, ascending.
    /// In a job that was adopted across domains it matters that only the nearest in rank count.
    pub fn anchors(&self, record: &Record, except: Option<usize>) -> Vec<usize> {
        let own = except.unwrap_or(record.slices().len());
        let reach = if record.job.spread { usize::MAX } else { 64 };
        let slices = record.slices().enumerate();
        let slices = slices.filter(|(index, _)| (1..=reach).contains(&index.abs_diff(own)));
        let mut racks: Vec<_> =
            slices.flat_map(|(_, seats)| seats).filter_map(|seat| seat.home).collect();
        racks.dedup();
        racks.sort_unstable();
        racks.dedup();
        racks
    }

    pub fn want(&self, job: &Job, ranks: u32, anchors: &[usize], standby: u32) -> Want {
        let (kind, size) = (Kind::of(job), job.slice_size.min(ranks));
        Want {
            terms: self.terms(job),
            size,
            slices: ranks / size,
            tail: ranks % size,
            spread: self.spread_of(job),
            racks: self.racks().filter(|rack| self.permits(job, anchors, *rack)).collect(),
            sight: self.sight(job, 0..self.health.len()),
            within: self.level_of(job).filter(|_| anchors.is_empty()),
            standby: if kind == Kind::Borrower { 0 } else { standby },
        }
    }

    /// How many ranks a job that holds nothing would start with. 0 is a refusal.
    pub fn ranks_that_fit(&self, job: &Job, standby: u32) -> u32 {
        let want = self.want(job, job.ranks(), &[], standby);
        if let Size::Gpus(gpus) = job.size {
            if gpus > self.topology.gpus_per_node() {
                return 0;
            }
            if want.racks.iter().any(|rack| self.may_join(*rack, job, gpus, want.standby)) {
                return 1;
            }
        }
        let (most, fits) = self.fit(&want);
        let fewer = most.min(want.slices) * want.size;
        match job.min_nodes {
            _ if fits => job.ranks(),
            Some(least) if fewer >= least => fewer,
            _ => 0,
        }
    }

    /// Whether a new task has a node to join in the rack, where its reserve leaves the standby.
    pub fn may_join(&self, id: usize, job: &Job, gpus: u8, standby: u32) -> bool {
        let breaks_standby = || {
            let mut rack = self.census.racks[id];
            rack.ask(self.spares_asked(job));
            let is_whole = |rack: &Rack| self.room_in(rack, Kind::Gang) >= self.standby_size;
            is_whole(&self.census.racks[id]) && !is_whole(&rack) && self.whole_racks() <= standby
        };
        self.has_part_used(id, job, gpus) && !breaks_standby()
    }

    pub fn has_part_used(&self, rack: usize, job: &Job, gpus: u8) -> bool {
        let has_gpus = |node: &usize| self.has_gpus(rack, *node, job, gpus);
        self.nodes_in(rack).filter(has_gpus).any(|node| !self.avoided(job).contains(&node))
    }

    /// Whether the job would start if the fleet were empty and healthy, and kept no standby.
    pub fn could_ever_fit(&self, job: &Job) -> bool {
        let mut empty = self.shell();
        let listed = |rack| self.nodes_in(rack).len() as i32;
        let racks = self.census.racks.iter().enumerate();
        empty.census.racks = racks.map(|(id, rack)| Rack::empty(rack.size, listed(id))).collect();
        empty.census.nodes.resize(self.health.len(), Default::default());
        empty.health.resize(self.health.len(), Default::default());
        empty.rejections.clear();
        empty.ranks_that_fit(job, 0) > 0
    }

    /// The same fleet and policy, with no nodes' health and no jobs.
    pub(super) fn shell(&self) -> Self {
        Self {
            topology: self.topology.clone(),
            policy: self.policy.clone(),
            spares: self.spares.clone(),
            health: Vec::new(),
            absent: self.absent.clone(),
            jobs: Vec::new(),
            groups: self.groups.clone(),
            rejections: self.rejections.clone(),
            census: Default::default(),
            floor: None,
            ..*self
        }
    }

    /// The most full slices that fit, and whether all of the request does.
    pub fn fit(&self, want: &Want) -> (u32, bool) {
        let budget =
            if want.standby == 0 { 0 } else { self.whole_racks().saturating_sub(want.standby) };
        let domain = |rack: usize| want.within.map(|level| self.domain(level, rack));
        let groups = want.racks.chunk_by(|one, next| domain(*one) == domain(*next));
        groups
            .map(|racks| self.fit_in(want, racks, budget as usize))
            .fold((0, false), |best, next| (best.0.max(next.0), best.1 || next.1))
    }

    /// The same in these racks, of which `budget` may lose their room for a standby slice.
    pub fn fit_in(&self, want: &Want, racks: &[usize], budget: usize) -> (u32, bool) {
        const IMPOSSIBLE: i32 = i32::MIN / 2;
        // The most full slices in a room, without the tail and with it.
        let options = |room: u32| {
            let fit = |room: u32, most| {
                (room / want.size).min(if want.spread.is_some() { most } else { room })
            };
            let with_tail = room.checked_sub(want.tail).filter(|_| want.tail > 0);
            [fit(room, 1) as i32, with_tail.map_or(IMPOSSIBLE, |room| fit(room, 0) as i32)]
        };
        let add = |[without, with]: [i32; 2], [plain, tailed]: [i32; 2]| {
            [without + plain, (with + plain).max(without + tailed).max(IMPOSSIBLE)]
        };
        // By how many racks may be broken.
        let mut best = vec![[0, IMPOSSIBLE]; budget + 1];
        let are_together = |one: &usize, next: &usize| {
            want.spread.is_some_and(|level| self.domain(level, *one) == self.domain(level, *next))
        };
        for racks in racks.chunk_by(are_together) {
            // Of the racks that take one slice between them, the roomiest counts.
            let (mut kept, mut most) = (0, 0);
            for &rack in racks {
                let room = self.room_in(&self.rack_seen(rack, &want.sight), want.terms);
                (kept, most) =
                    (kept.max(self.room_beside_standby(want, rack, room)), most.max(room));
            }
            let (keeping, breaking) = (options(kept), options(most));
            for broken in (0..=budget).rev() {
                let kept = add(best[broken], keeping);
                let other = if broken > 0 { add(best[broken - 1], breaking) } else { kept };
                best[broken] = [kept[0].max(other[0]), kept[1].max(other[1])];
            }
        }
        let [most, with_tail] = best[budget];
        (most as u32, if want.tail > 0 { with_tail } else { most } >= want.slices as i32)
    }

    fn room_beside_standby(&self, want: &Want, rack: usize, room: u32) -> u32 {
        if want.standby == 0 {
            return room;
        }
        // What a job takes beside a standby slice is counted without the nodes that it avoids, and
        // those that await maintenance.
        let sight = Sight { avoided: want.sight.avoided.clone(), opened: Vec::new() };
        let seen = self.rack_seen(rack, &sight);
        let leaves_standby = |nodes: &u32| {
            let after = seen.with(*nodes as i32, want.terms);
            self.room_in(&after, Kind::Gang) >= self.standby_size
        };
        let is_whole = self.room(rack, Kind::Gang) >= self.standby_size;
        if is_whole { (0..=room).rev().find(leaves_standby).unwrap_or(0) } else { room }
    }
}
