//! One seed's run: a scheduler, its mirror, and at times a twin restored from its snapshot.

use fastrand::Rng;
use rackslice_core::{Decision, DefragPlan, Reason, Scheduler, Size};

use crate::call::Call;
use crate::draw::{self, Drawer};
use crate::model::{Mirror, Record};
use crate::tally::Tally;
use crate::{rules, trace};

pub struct World {
    pub scheduler: Scheduler,
    pub draw: Drawer,
    pub tally: Tally,
    pub mirror: Mirror,
    /// It hears none of the calls that should change nothing, so it also shows that they do not.
    twin: Option<Scheduler>,
    plan: Option<Pending>,
    /// Decides when to check, so that a new check does not change what a seed draws.
    dice: Rng,
    is_traced: bool,
}

struct Pending {
    plan: DefragPlan,
    /// Whether no call that could change anything has been made since, and whether one has acted.
    is_fresh: bool,
    is_stale: bool,
}

/// A trace ends with the state in which the rule was broken.
impl Drop for World {
    fn drop(&mut self) {
        if self.is_traced && std::thread::panicking() {
            trace::state(&self.mirror);
        }
    }
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut draw = Drawer::new(seed);
        let (topology, policy) = (draw.layout.topology(), draw::policy(&mut draw.rng));
        if is_traced {
            println!("{:?}\n{policy:?}", draw.layout);
        }
        Self {
            scheduler: Scheduler::new(topology.clone(), policy.clone()).unwrap(),
            mirror: Mirror::new(topology, policy),
            tally: Tally::default(),
            twin: None,
            plan: None,
            dice: draw.rng.fork(),
            is_traced,
            draw,
        }
    }

    pub fn step(&mut self) {
        if self.draw.chance(2)
            && let Some(call) = self.draw.bad_call(&self.mirror)
        {
            self.make_bad(&call);
        } else {
            let pending = self
                .plan
                .as_ref()
                .filter(|pending| self.draw.chance(if pending.is_fresh { 70 } else { 30 }));
            match pending.map_or_else(
                || self.draw.call(&self.mirror),
                |pending| Call::Apply(pending.plan.clone().into()),
            ) {
                call if self.takes_gpus_away(&call) => self.make_bad(&call),
                call => _ = self.make(&call),
            }
        }
        self.tally.operations += 1;

        if self.is_sampled(100) {
            self.inspect();
        }
        let is_due = if self.twin.is_some() { self.one_in(100) } else { self.is_sampled(300) };
        if is_due {
            self.restore();
        }
        if self.draw.rng.u32(..1000) == 0 {
            self.draw.remix();
        }
    }

    /// The checks that read the whole state.
    pub fn inspect(&mut self) {
        self.scheduler.audit().unwrap();
        rules::check_fleet(&self.mirror, &self.scheduler);
        let slice_size = self.dice.u32(1..=self.mirror.standby_size + 1);
        rules::check_capacity(&mut self.scheduler, slice_size);
        self.tally.audits += 1;
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.dice.u32(..count) == 0
    }

    /// For a check that reads the whole state: rarer in a large fleet, and late in a run.
    fn is_sampled(&mut self, one_in: u32) -> bool {
        let by_size = 1 + self.mirror.topology.node_count() / 128;
        self.one_in(one_in * by_size * if self.tally.operations < 1000 { 1 } else { 4 })
    }

    /// Starts a twin, or ends one. Half of the time the twin is the one that carries on.
    fn restore(&mut self) {
        let bytes = self.scheduler.snapshot();
        let Some(twin) = self.twin.take() else {
            self.twin = Some(Scheduler::restore(&bytes).unwrap());
            self.tally.restores += 1;
            return;
        };
        assert!(twin.snapshot() == bytes, "rule 8: the restored twin's state differs");
        if self.dice.bool() {
            self.scheduler = twin;
        }
    }

    fn takes_gpus_away(&self, call: &Call) -> bool {
        let Call::SetTopology(reshape) = call else { return false };
        let left = reshape.topology.gpus_per_node();
        self.mirror.jobs.iter().any(|record| {
            u32::from(record.gpus) >> left != 0
                || matches!(record.job.size, Size::Gpus(gpus) if gpus > left)
        })
    }

    fn make_bad(&mut self, call: &Call) {
        if self.is_traced {
            println!("{}: bad {call:?}", self.tally.operations);
        }
        let before = self.is_sampled(4).then(|| self.scheduler.snapshot());
        let error = call.make(&mut self.scheduler).err().expect("bad input was accepted");
        assert!(!error.to_string().is_empty());
        assert!(
            before.is_none_or(|bytes| bytes == self.scheduler.snapshot()),
            "an error changed the state"
        );
        self.tally.errors += 1;
    }

    pub fn make(&mut self, call: &Call) -> Decision {
        if self.is_traced {
            println!("{}: {call:?}", self.tally.operations);
        }
        let is_own_record = matches!(call, Call::Adopt(job, nodes, None)
            if self.mirror.jobs.iter().any(|it| it.job == *job && it.nodes().eq(nodes.iter().copied())));
        let before = self.is_sampled(60).then(|| self.scheduler.clone());
        // Releasing a borrower would change its group.
        let has_mixed_group = self.mirror.jobs.iter().any(|it| it.group.is_some() && it.borrows());
        let had_windows = before.is_some() && self.mirror.has_windows();
        let due = self.scheduler.next_due();
        let forecast = match call {
            Call::Place(job) if self.one_in(8) => Some((self.scheduler.explain(job).unwrap(), job)),
            _ => None,
        };
        let group_forecast = match call {
            Call::PlaceGroup(group) if self.one_in(4) => {
                Some(self.scheduler.explain_group(group).unwrap())
            }
            _ => None,
        };
        let standby = self.scheduler.standby();
        let answer = call.make(&mut self.scheduler).expect("good input was an error");
        let decision = &answer.decision;
        if self.is_traced {
            trace::decision(decision);
        }
        self.tally.count(decision);

        if is_own_record && due != Some(self.mirror.now) {
            let effects = (decision.actions().len(), self.scheduler.next_due());
            assert_eq!(effects, (1, due), "adopting a job's own record changed something");
        }

        let is_idle = call.is_read_only() || decision.refusal().is_some();
        if !call.is_read_only() {
            let is_cycle_due = self.scheduler.next_due() == Some(self.scheduler.now());
            rules::follow(&mut self.mirror, call, &answer, standby, is_cycle_due);
        }
        assert_eq!(
            self.scheduler.job_count(),
            self.mirror.jobs.len(),
            "a job is lost, or left over"
        );
        for name in decision.actions().iter().map(|action| &action.job) {
            rules::check_job(&self.mirror, &self.scheduler, name);
        }
        if let Some((explanation, job)) = forecast {
            rules::check_explanation(&explanation, job, decision);
        }
        if let Some(explanation) = group_forecast {
            rules::check_group_explanation(&explanation, decision);
        }
        if let Some(twin) = self.twin.as_mut().filter(|_| !is_idle) {
            assert_eq!(
                call.make(twin).unwrap().decision,
                *decision,
                "rule 8: the restored twin differs"
            );
        }
        if let Some(before) = before {
            assert!(
                !is_idle || before.snapshot() == self.scheduler.snapshot(),
                "the state changed"
            );
            // Borrowers decide which nodes of a rack a job gets, and so which are left for one that
            // avoids some, or that may have those which await maintenance.
            let is_particular =
                |record: &Record| record.has_rejected || record.job.avoid().is_some();
            let is_plain = !had_windows
                && !self.mirror.has_windows()
                && !self.mirror.jobs.iter().any(is_particular);
            if !has_mixed_group && (matches!(call, Call::Place(_)) || is_plain) {
                rules::check_no_say(before, call);
            }
        }
        match call {
            Call::SetTopology(reshape) => self.draw.layout = reshape.layout.clone(),
            Call::Explain(job) if self.one_in(2) => {
                rules::check_known(&self.mirror, &self.scheduler.explain(job).unwrap(), &job.name);
            }
            _ => {}
        }
        self.check_rest(call, decision);
        self.follow_plan(call, answer.plan, decision, is_idle, standby);
        answer.decision
    }

    /// Judges what `next_due` says.
    fn check_rest(&mut self, call: &Call, decision: &Decision) {
        let is_cycle = matches!(call, Call::Cycle(_));
        if self.scheduler.next_due() == Some(self.mirror.now) {
            let is_idle = is_cycle && decision.actions().is_empty();
            assert!(!is_idle || self.mirror.policy.defrag, "rule 11: an idle cycle is due again");
            if is_cycle && self.is_sampled(4) {
                rules::check_comes_to_rest(&self.scheduler);
            }
        } else if is_cycle || self.one_in(16) {
            rules::check_nothing_is_due(&self.mirror, self.scheduler.standby());
            if self.is_sampled(10) {
                rules::check_still_queued(&self.mirror, &mut self.scheduler);
                rules::check_first_preempts(&self.mirror);
                rules::check_may_sleep(&self.mirror, &self.scheduler);
            }
        }
    }

    fn follow_plan(
        &mut self,
        call: &Call,
        plan: Option<DefragPlan>,
        decision: &Decision,
        is_idle: bool,
        standby: u32,
    ) {
        let (actions, refusal) = (decision.actions(), decision.refusal());
        if let Some(plan) = plan {
            rules::check_plan(&self.mirror, &plan, standby);
            let is_kept = plan.refusal.is_none() || self.draw.chance(10);
            self.plan = is_kept.then_some(Pending { plan, is_fresh: true, is_stale: false });
        } else if let Call::Apply(plan) = call {
            let Pending { is_fresh, is_stale, .. } = self.plan.take().unwrap();
            match refusal.map(|refusal| refusal.reason) {
                None => {
                    assert!(!is_stale && actions.starts_with(&plan.actions), "apply left the plan")
                }
                Some(Reason::StalePlan) => assert!(!is_fresh, "a fresh plan was refused"),
                Some(reason) => assert!(reason == Reason::NoPlan && plan.refusal.is_some()),
            }
        } else if let Some(pending) = &mut self.plan {
            pending.is_fresh &= is_idle;
            pending.is_stale |= !actions.is_empty();
        }
    }
}
