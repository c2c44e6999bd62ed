//! Which lane a job is in, and the indexes of the lanes that only some jobs need.
//!
//! A lane's indexes are built when its first job comes, in one pass over the racks, and then stay.

use super::{Fleet, Life, Record, Slot};
use crate::error::rarely;
use crate::hazard::Hazard;

use crate::index::{ClassIndex, VIEWS, View, index_number};
use crate::job::Job;
use crate::load::{Lane, Work};
use crate::policy::Spares;
use crate::risk::{FULL_RESERVE, Reserve};
use crate::topology::RackId;

#[derive(Clone, Debug, Default)]
pub(super) struct Lanes {
    /// The lanes beyond the three plain ones. Exclusive jobs share theirs, so it is listed with the
    /// owner `Lane::NOBODY`.
    pub made: Vec<Lane>,
    /// How many jobs ask for less than the policy's count of spares.
    lenient_jobs: u32,
}

impl Fleet {
    #[inline(always)]
    pub fn lane_of(&self, slot: Slot) -> Lane {
        self.jobs[slot].lane
    }

    /// The lane of a job that leaves its racks' terms to the policy.
    #[inline(always)]
    pub fn plain_lane(&self, job: &Job) -> Lane {
        if job.borrows() {
            Lane::BORROW
        } else if self.rules.reserve.is_pooled() && !job.is_gang() {
            Lane::SINGLE
        } else {
            Lane::GANG
        }
    }

    /// The lane of a borrower that starts with protected jobs. Such a group must have been added.
    pub fn escorted_lane(&self) -> Lane {
        let lane = self.lanes.made.iter().find(|lane| lane.work == Work::Escorted);
        *lane.expect("the lane is made with its first group")
    }

    /// Whether the policy has given a job spares that it did not ask for.
    #[inline]
    pub fn has_automatic_spares(&self, slot: Slot) -> bool {
        let Record { job, life, lane, .. } = &self.jobs[slot];
        life.hazard.is_some()
            && job.spares.is_none()
            && job.is_protected()
            && lane.spares != Some(0)
    }

    /// Takes the automatic spares from a job that holds nothing, as if it had come to a fleet that
    /// never fails.
    pub fn forgo_automatic_spares(&mut self, slot: Slot) {
        let hazard = Some(Hazard { rate: 0.0, down: 0.0 });
        self.set_life(slot, Life { hazard, ..self.jobs[slot].life });
    }

    /// The lane of a job's stalled slices. Automatic spares are there to save it from stalls, so it
    /// does not stall for them.
    pub fn stalled_lane(&self, slot: Slot) -> Lane {
        if !self.has_automatic_spares(slot) || self.job(slot).exclusive {
            return self.lane_of(slot);
        }
        let bare = self.lanes.made.iter().find(|it| it.spares == Some(0) && !it.is_exclusive());
        *bare.expect("the lane is made with the first such job")
    }

    /// Gives a job that holds nothing its lane.
    #[inline(always)]
    pub(super) fn join_lane(&mut self, slot: Slot) {
        let job = self.job(slot);
        if job.exclusive || job.spares.is_some() || self.policy.spares == Spares::Auto {
            return self.join_own_lane(slot);
        }
        self.jobs[slot].lane = self.plain_lane(job);
    }

    #[inline(never)]
    fn join_own_lane(&mut self, slot: Slot) {
        if self.policy.spares == Spares::Auto {
            let Self { jobs, health, policy, .. } = self;
            jobs[slot].life.hazard.get_or_insert_with(|| health.failures.hazard(policy));
            self.make_lane(Lane { spares: Some(0), ..Lane::GANG });
        }
        let (lane, is_needy) = self.lane_for(slot, self.job(slot));
        let lane = self.make_lane(lane);
        (self.jobs[slot].lane, self.jobs[slot].forgoes_standby) = (lane, !is_needy);
        self.count_lenient(lane, 1);
    }

    /// The lane that a known job would have with this request, but for its number, and whether it
    /// would count toward the standby.
    pub(super) fn lane_for(&self, slot: Slot, job: &Job) -> (Lane, bool) {
        let (plain, record) = (self.plain_lane(job), &self.jobs[slot]);
        let wanted = record.life.hazard.filter(|_| job.is_protected()).map(|it| it.spares_for(job));
        let automatic = || wanted.map(|wanted| self.automatic_spares(job, wanted));
        let spares = job.spares.or_else(automatic).filter(|spares| {
            !job.borrows() && !matches!(self.rules.reserve, Reserve::Count(count) if count == i32::from(*spares))
        });
        let work = if spares.is_some() && self.rules.reserve.is_pooled() {
            Work::Single
        } else {
            plain.work
        };
        let owner = if job.exclusive { Lane::owner_for(record.arrival) } else { 0 };
        let is_needy =
            wanted.is_none_or(|wanted| wanted.max(job.spares.unwrap_or(0)) >= FULL_RESERVE);
        (Lane { work, spares, owner, ..plain }, is_needy)
    }

    /// How many of the spares that it could do with a job is given under "auto": no more than its
    /// slices leave over in a rack, nor so many that it could never run.
    fn automatic_spares(&self, job: &Job, wanted: u8) -> u8 {
        let size = job.slice_size.min(job.ranks());
        let slices_in = |spares: u8| {
            let lane = Lane { spares: Some(spares), ..Lane::BARE };
            let shapes = self.rules.shapes.iter();
            let fit = |&([whole, listed], racks): &([u8; 2], u32)| {
                let slices = u32::from(self.rules.empty_room(lane, whole, listed)) / size;
                slices.min(if job.spread { 1 } else { job.ranks().div_ceil(size) }) * racks
            };
            shapes.map(fit).sum::<u32>()
        };
        let given = (1..=wanted).rev().find(|spares| {
            let (with, without) = (slices_in(*spares), slices_in(0));
            with >= job.ranks().div_ceil(size).min(without) && 4 * with > 3 * without
        });
        given.unwrap_or(0)
    }

    #[inline(always)]
    pub(super) fn leave_lane(&mut self, slot: Slot) {
        if !self.jobs[slot].lane.is_plain() {
            self.count_lenient(self.jobs[slot].lane, -1);
        }
    }

    #[inline(never)]
    fn count_lenient(&mut self, lane: Lane, change: i32) {
        if self.rules.spares_for(lane) < self.rules.spares_for(Lane::GANG)
            && !self.rules.reserve.is_pooled()
        {
            self.lanes.lenient_jobs = self.lanes.lenient_jobs.wrapping_add_signed(change);
            let spares = (self.lanes.lenient_jobs > 0).then_some(0);
            self.rules.widest_lane = self.make_lane(Lane { spares, ..Lane::GANG });
        }
    }

    /// Gives a lane its number, and builds its indexes if it is new.
    pub(super) fn make_lane(&mut self, lane: Lane) -> Lane {
        if lane.spares.is_none() && !lane.is_exclusive() && lane.work != Work::Escorted {
            return lane;
        }
        let kind = |lane: &Lane| (lane.work, lane.spares, lane.is_exclusive());
        if let Some(known) = self.lanes.made.iter().find(|known| kind(known) == kind(&lane)) {
            return Lane { number: known.number, ..lane };
        }
        let lane = Lane { number: Lane::PLAIN + self.lanes.made.len() as u8, ..lane };
        self.lanes
            .made
            .push(Lane { owner: if lane.is_exclusive() { Lane::NOBODY } else { 0 }, ..lane });
        let index = ClassIndex::new(self.topology.rack_count(), self.rules.largest_rack);
        self.indexes.extend(std::iter::repeat_n(index, VIEWS));
        self.topology.racks().for_each(|id| self.reindex(id));
        self.review_lens();
        lane
    }

    #[inline(never)]
    pub(super) fn reindex_lanes(&mut self, id: RackId) {
        for &lane in &self.lanes.made {
            let owner = if lane.is_exclusive() { self.lens.owner() } else { 0 };
            let class = self.racks[id.0 as usize].class_in(&self.rules, Lane { owner, ..lane });
            if self.indexes[index_number(lane, View::Free)].set(id.0, class) {
                self.fits.note(id);
            }
        }
    }

    /// Whether a task may join a node that is in use. That takes no room, but it may neither raise
    /// the reserve beyond what the rack has left, nor share an exclusive job's rack.
    #[inline(always)]
    pub fn admits_task(&self, lane: Lane, id: RackId) -> bool {
        let rack = self.rack(id);
        lane.is_plain() && rack.askers.is_none()
            || rarely(|| {
                let load = rack.load_for(lane.borrows());
                !load.excludes(lane)
                    && (matches!(lane.work, Work::Borrow | Work::Escorted)
                        || self.rules.spares_for(lane) <= self.rules.spares(&load)
                        || self.rules.allowance(lane, rack.size, &load) >= 0)
            })
    }
}
