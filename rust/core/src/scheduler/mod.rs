//! The facade: it checks each call's input, runs the decision, and has the claims served.

mod adopt;
mod explain;
mod groups;
mod nodes;
mod plans;
mod reject;
mod reshape;
mod short_cuts;
mod update;
mod views;

use std::sync::Arc;

use smallvec::SmallVec;

pub use explain::Explanation;
pub use plans::DefragPlan;
pub use views::{Claim, JobState, JobStatus, NodeStatus, RackStatus};

use crate::action::{ActionKind, Cause, Decision};
use crate::call::Call;
use crate::claims::{Claims, Occasion, Pass, Waits, start_by_any_means};
use crate::error::{Result, check_seconds, ensure};
use crate::fleet::{Fleet, Slice, Slot};
use crate::job::Job;
use crate::placement::{never_fits, plain_seat, refuse_start};
use crate::policy::Policy;
use crate::topology::Topology;

/// One pool of like hardware, as a deterministic state machine: events in, actions out.
///
/// Calls may come in any order. One that returns an error or a refusal has changed nothing.
#[derive(Clone, Debug)]
pub struct Scheduler {
    pub(crate) fleet: Fleet,
    pub(crate) claims: Claims,
    /// Counts the calls that changed something, so that a plan can tell that it is stale.
    pub(crate) revision: u64,
    /// Counts the calls that decided anything, to tell them apart. It is no part of the state.
    calls: u64,
}

impl Scheduler {
    pub fn new(topology: Arc<Topology>, policy: Policy) -> Result<Self> {
        policy.check()?;
        let mut fleet = Fleet::new(topology, policy);
        let claims = Claims::of(&mut fleet, |_| Waits::default());
        Ok(Self::of(fleet, claims, 0))
    }

    pub(crate) fn of(fleet: Fleet, claims: Claims, revision: u64) -> Self {
        Self { fleet, claims, revision, calls: 0 }
    }

    /// Starts a job now, ahead of all that waits, or refuses it.
    #[inline]
    pub fn place(&mut self, job: &Job) -> Result<Decision> {
        let slot = self.enroll(job)?;
        if self.claims.nothing_sleeps()
            && let Some((rack, nodes)) = plain_seat(&self.fleet, slot)
        {
            return Ok(self.start_one_slice(slot, job, rack, nodes));
        }
        Ok(self.place_any(slot))
    }

    #[inline(never)]
    fn place_any(&mut self, slot: Slot) -> Decision {
        let started = self.decide_if(Occasion::Event, |call, _| start_now(call, slot));
        started.unwrap_or_else(|| self.refuse(slot))
    }

    /// Queues a job for `cycle`. One that could never fit is refused, or it would wait for ever.
    pub fn submit(&mut self, job: &Job) -> Result<Decision> {
        let slot = self.enroll(job)?;
        Ok(self.queue(slot))
    }

    /// Queues a job that has just been enrolled, with the other members of its group.
    #[inline]
    fn queue(&mut self, slot: Slot) -> Decision {
        if never_fits(&mut self.fleet, slot) {
            return self.refuse(slot);
        }
        let now = self.fleet.now();
        let members: SmallVec<[_; 2]> = self.fleet.siblings(slot).chain([slot]).collect();
        for member in members {
            let life = self.fleet.life_mut(member);
            (life.submitted, life.queued_at) = (true, now);
        }
        self.claims.attach(&mut self.fleet, slot, Waits::default());
        self.revision += 1;
        Decision::default()
    }

    /// Stops a job or all the jobs of a group, or takes them out of the queue.
    #[inline]
    pub fn release(&mut self, name: &str) -> Result<Decision> {
        let Some(slot) = self.fleet.jobs().find(name) else { return self.release_group(name) };
        if self.claims.nothing_sleeps()
            && let [Slice::Packed { rack, nodes }] = self.fleet.record(slot).slices[..]
        {
            return Ok(self.stop_one_slice(slot, rack, nodes.mask()));
        }
        Ok(self.release_any(slot))
    }

    #[inline(never)]
    fn release_any(&mut self, slot: Slot) -> Decision {
        self.decide(|call, claims| stop(call, claims, slot))
    }

    /// Tells the time, in seconds.
    #[inline]
    pub fn advance(&mut self, now: f64) -> Result<()> {
        check_seconds("now", now)?;
        let before = self.fleet.now();
        ensure!(now >= before, Invalid, "time went backwards, from {before:?} to {now:?}");
        // Times are sorted by their bits, where -0.0 would come last.
        self.fleet.advance(now.abs());
        self.end_old_rejections();
        if self.fleet.has_windows_ahead() {
            self.reach_windows();
        }
        Ok(())
    }

    /// Tells the time and does what is due. O(1) if nothing is.
    pub fn cycle(&mut self, now: f64) -> Result<Decision> {
        self.advance(now)?;
        if now < self.claims.next_due() {
            return Ok(Decision::default());
        }
        Ok(self.serve(Occasion::Cycle))
    }

    /// The earliest time at which `cycle` may have something to do.
    pub fn next_due(&self) -> Option<f64> {
        // A rejection that runs out may give a claim its node.
        let end = self.fleet.oldest_rejection().filter(|_| !self.claims.nothing_sleeps());
        let mut windows = self.fleet.health().windows.ahead_from(0.0);
        let window = windows.find(|(_, node)| {
            self.fleet.holders(*node).iter().any(|it| self.fleet.job(it.0).managed)
        });
        let times = end.map(|(end, ..)| end).into_iter().chain(window.map(|(time, _)| time));
        let due = times.fold(self.claims.next_due(), f64::min);
        Some(due.max(self.fleet.now())).filter(|time| time.is_finite())
    }

    /// The job has just saved its state: it leaves draining nodes, and regrows.
    pub fn checkpointed(&mut self, name: &str) -> Result<Decision> {
        let slot = self.fleet.jobs().slot_of(name)?;
        if !self.fleet.record(slot).is_running() {
            return Ok(Decision::default());
        }
        self.fleet.life_mut(slot).saved_at = self.fleet.now();
        if self.claims.waits(&self.fleet, slot) == Waits::default() {
            return Ok(Decision::default());
        }
        self.claims.wake_job(&self.fleet, slot);
        Ok(self.serve(Occasion::Checkpoint(slot)))
    }

    /// Checks every index against the occupancy. O(fleet).
    pub fn audit(&self) -> Result<()> {
        self.fleet.audit()?;
        self.claims.audit(&self.fleet)
    }

    #[inline(always)]
    fn enroll(&mut self, job: &Job) -> Result<Slot> {
        job.check_on(self.fleet.topology())?;
        let slot = self.fleet.add_job(job)?;
        if self.fleet.has_automatic_spares(slot) {
            self.review_spares(slot);
        }
        Ok(slot)
    }

    /// Automatic spares never keep a new job, or its group, from running at all.
    #[cold]
    fn review_spares(&mut self, slot: Slot) {
        let mut members = Vec::from_iter(self.fleet.siblings(slot).chain([slot]));
        members.retain(|member| self.fleet.has_automatic_spares(*member));
        if !members.is_empty() && never_fits(&mut self.fleet, slot) {
            members.into_iter().for_each(|member| self.fleet.forgo_automatic_spares(member));
        }
    }

    /// Refuses a job that has just been enrolled, and forgets it.
    fn refuse(&mut self, slot: Slot) -> Decision {
        let refusal = refuse_start(&mut self.fleet, slot);
        withdraw(&mut self.fleet, slot);
        Decision::refused(refusal)
    }

    #[inline(always)]
    fn begin(&mut self) -> (Call<'_>, &mut Claims) {
        self.calls += 1;
        (Call::new(&mut self.fleet, self.calls), &mut self.claims)
    }

    /// Makes a change, and then serves the claims that it concerns.
    #[inline(always)]
    fn decide(&mut self, change: impl FnOnce(&mut Call, &mut Claims)) -> Decision {
        let always = |call: &mut Call, claims: &mut Claims| {
            change(call, claims);
            true
        };
        self.decide_if(Occasion::Event, always).unwrap_or_default()
    }

    /// The same for a change that may fail, and has then changed nothing.
    #[inline(always)]
    fn decide_if(
        &mut self,
        occasion: Occasion,
        change: impl FnOnce(&mut Call, &mut Claims) -> bool,
    ) -> Option<Decision> {
        let (mut call, claims) = self.begin();
        if !change(&mut call, claims) {
            return None;
        }
        settle(&mut call, claims, occasion);
        let decision = Decision { actions: call.into_actions(), refusal: None };
        self.revision += u64::from(occasion == Occasion::Event || !decision.actions.is_empty());
        Some(decision)
    }

    #[inline(never)]
    fn serve(&mut self, occasion: Occasion) -> Decision {
        self.decide_if(occasion, |_, _| true).unwrap_or_default()
    }
}

/// Stops a job, or takes it out of the queue. The rest of a waiting group waits on.
#[inline(always)]
fn stop(call: &mut Call, claims: &mut Claims, slot: Slot) {
    if call.fleet.record(slot).is_running() {
        return call.vacate(slot, ActionKind::Stop, Cause::Request.into());
    }
    let other = call.fleet.waiting_group(slot).and_then(|_| call.fleet.siblings(slot).next());
    claims.detach(call.fleet, slot);
    call.fleet.remove_job(slot);
    if let Some(other) = other {
        claims.attach(call.fleet, other, Waits::default());
    }
}

/// Books what a call has done so far. While only queued jobs wait, the rest is left to `cycle`.
#[inline(always)]
fn settle(call: &mut Call, claims: &mut Claims, occasion: Occasion) {
    claims.book(call);
    if occasion == Occasion::Cycle || claims.has_running_claims() {
        Pass::run(call, claims, occasion);
    }
}

/// What `place` does: it may preempt, and never defragments.
#[inline]
fn start_now(call: &mut Call, slot: Slot) -> bool {
    let may_preempt = call.may_preempt();
    call.seen_by(slot, |call| {
        start_by_any_means(call, slot, Cause::Request, |_, _| false, (None, may_preempt))
    })
}

/// Forgets a job that has just been enrolled, with the other members of its group.
#[inline]
fn withdraw(fleet: &mut Fleet, slot: Slot) {
    match fleet.record(slot).group {
        Some(group) => fleet.withdraw_group(group),
        None => fleet.withdraw_job(slot),
    }
}
