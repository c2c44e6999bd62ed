//! The **choosy** jobs: those that run and count toward the standby, but could not move to just any
//! rack of it. One with `within` is an example. `placement::standby` keeps racks that suit them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Fleet, Slot};
use crate::job::Job;
use crate::policy::Standby;

/// By the logarithm of their size, and their arrival.
pub(super) type Choosy = BTreeSet<(Reverse<u32>, u64, Slot)>;

impl Fleet {
    #[inline(always)]
    pub fn has_choosy_jobs(&self) -> bool {
        !self.choosy.is_empty()
    }

    /// The largest first, roughly.
    pub fn choosy_jobs(&self) -> impl Iterator<Item = Slot> + '_ {
        self.choosy.iter().map(|(.., slot)| *slot)
    }

    /// Whether the slices of a known job with this request could not move to every standby rack.
    pub(super) fn is_choosy(&self, slot: Slot, job: &Job) -> bool {
        let roster = self.jobs[slot].group.map(|group| self.roster(group));
        job.scope.is_some()
            || job.slice_size.min(job.ranks()) > self.rules.standby_size.into()
            || roster.is_some_and(|roster| roster.within.is_some() || roster.spread.is_some())
    }

    /// Must follow a job's first slice coming or going.
    #[inline(always)]
    pub(super) fn review_choosy(&mut self, slot: Slot) {
        if self.policy.standby != Standby::Count(0) {
            self.list_if_choosy(slot);
        }
    }

    #[cold]
    fn list_if_choosy(&mut self, slot: Slot) {
        let record = &self.jobs[slot];
        let key = (Reverse(record.job.ranks().ilog2()), record.arrival, slot);
        if !record.is_running() {
            self.choosy.remove(&key);
        } else if record.needs_standby() && self.is_choosy(slot, &record.job) {
            self.choosy.insert(key);
        }
    }
}
