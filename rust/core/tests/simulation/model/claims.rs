//! Everything that waits, in the order of service, and whether free room would serve it.

use rackslice_core::{ClaimKind, Job, Standby};

use super::{Mirror, Record, Want, is_rigid_gang};

/// The damper on regrowth doubles at most four times.
const LONGEST_DAMPER: f64 = 16.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim {
    /// The job's position in the mirror.
    pub at: usize,
    pub kind: ClaimKind,
}

impl Mirror {
    /// Less is sooner.
    pub fn turn(&self, Claim { at, kind }: Claim) -> (bool, i64, bool, usize, ClaimKind) {
        let record = &self.jobs[at];
        (record.borrows(), -i64::from(record.job.priority), kind == ClaimKind::Queued, at, kind)
    }

    pub fn claims(&self) -> Vec<Claim> {
        let mut claims = Vec::new();
        for (at, record) in self.jobs.iter().enumerate() {
            let kinds = [
                (ClaimKind::Stalled, self.census.damaged.contains(&at)),
                (ClaimKind::Draining, self.draining_slices(record).next().is_some()),
                (ClaimKind::Shrunk, record.is_shrunk()),
                (ClaimKind::Queued, self.is_in_line(record)),
            ];
            claims.extend(kinds.iter().filter(|it| it.1).map(|&(kind, _)| Claim { at, kind }));
        }
        claims.sort_by_key(|claim| self.turn(*claim));
        claims
    }

    /// Of the draining nodes that the job could leave: the first notice, and the first deadline.
    pub fn first_notice(&self, record: &Record) -> Option<(f64, f64)> {
        let seats = self.draining_slices(record).flat_map(|index| record.slice(index));
        let notices = seats.filter_map(|seat| self.notice(record, *seat));
        notices.reduce(|one, next| (one.0.min(next.0), one.1.min(next.1)))
    }

    /// Whether a cycle, or else the job's own checkpoint, must serve the claim if it can.
    pub fn is_due(&self, claim: Claim, is_cycle: bool) -> bool {
        let (record, policy) = (&self.jobs[claim.at], &self.policy);
        let has_passed = |time: f64| time <= self.now;
        match claim.kind {
            ClaimKind::Stalled => true,
            ClaimKind::Draining => !is_cycle || has_passed(self.first_notice(record).unwrap().1),
            ClaimKind::Shrunk => {
                !self.census.damaged.contains(&claim.at)
                    && has_passed(record.resized_at + LONGEST_DAMPER * policy.regrow_after_s)
                    && (!is_cycle || has_passed(record.saved_at + policy.checkpoint_wait_s))
            }
            ClaimKind::Queued => is_cycle && self.leads_line(claim),
        }
    }

    /// Whether no queued job of the same shape is ahead. A strict queue has one line for each side.
    pub fn leads_line(&self, claim: Claim) -> bool {
        let shape =
            |job: &Job| (job.size, job.slice_size.min(job.ranks()), job.min_nodes, job.spread);
        let own = &self.jobs[claim.at];
        let is_like = |Record { job, has_rejected, group, .. }: &Record| {
            (shape(job), job.managed, &job.scope)
                == (shape(&own.job), own.job.managed, &own.job.scope)
                && (job.exclusive, self.spares_asked(job))
                    == (own.job.exclusive, self.spares_asked(&own.job))
                && group.is_none()
                && own.group.is_none()
                && !has_rejected
                && !own.has_rejected
        };
        !self.jobs.iter().enumerate().any(|(at, other)| {
            self.is_in_line(other)
                && other.borrows() == own.borrows()
                && self.turn(Claim { at, ..claim }) < self.turn(claim)
                && (!self.policy.backfill || is_like(other))
        })
    }

    /// The most standby that the policy could want once the job is placed. Under "auto" a rigid gang
    /// adds to the risk, so only what fits beside every whole rack is sure to be placed.
    pub fn standby_at_most(&self, job: &Job, standby: u32) -> u32 {
        if self.policy.standby == Standby::Auto && is_rigid_gang(job) {
            self.whole_racks()
        } else {
            standby
        }
    }

    /// The standby in a state for which the scheduler has reported none.
    pub fn standby_bound(&self) -> u32 {
        match self.policy.standby {
            Standby::Count(0) => 0,
            Standby::Count(slices) => slices.min(self.whole_racks()),
            Standby::Auto => self.whole_racks(),
        }
    }

    /// The least that a job could start with.
    pub fn start_want(&self, job: &Job, standby: u32) -> Want {
        let least =
            job.min_nodes.map_or(job.ranks(), |least| least.next_multiple_of(job.slice_size));
        self.want(job, least.min(job.ranks()), &[], standby)
    }

    /// The next slice of a job that is below its size, or the rest of its short last one.
    pub fn growth_want(&self, record: &Record, standby: u32) -> Want {
        let (ranks, job) = (record.seats.len() as u32, &record.job);
        let more = (ranks + 1).next_multiple_of(job.slice_size).min(job.ranks()) - ranks;
        let mut want = self.want(job, more, &self.anchors(record, None), standby);
        if !ranks.is_multiple_of(job.slice_size) {
            let homes = record.slices().last().unwrap().iter().filter_map(|seat| seat.home);
            want.racks = homes.take(1).collect();
        }
        want
    }

    /// Whether free room gives the claim its next step, whatever earlier claims have reserved.
    pub fn can_serve(&self, claim: Claim, standby: u32) -> bool {
        let record = &self.jobs[claim.at];
        if let Some(group) = self.waiting_group(record) {
            return self.policy.standby == Standby::Count(0)
                && self.claims_ahead(claim).is_empty()
                && self.surely_fits(&self.group(group));
        }
        let standby = || self.standby_at_most(&record.job, standby);
        match claim.kind {
            ClaimKind::Stalled => {
                self.damaged_slices(record).any(|index| self.can_swap_or_move(claim, index))
            }
            ClaimKind::Draining => (self.draining_slices(record))
                .any(|index| record.borrows() || self.can_swap_or_move(claim, index)),
            ClaimKind::Shrunk => {
                let want = self.growth_want(record, standby());
                self.fit(&want).1 && self.is_unreserved(claim, &want)
            }
            ClaimKind::Queued => {
                self.ranks_that_fit(&record.job, standby()) > 0
                    && self.is_unreserved(claim, &self.start_want(&record.job, standby()))
            }
        }
    }
}
