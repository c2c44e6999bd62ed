//! The shipped `Scheduler`, as it is or with one of its abilities taken away.

use std::sync::Arc;

use rackslice_core::{
    Action, ActionKind, Cause, Decision, Error, Group, Job, JobState, NodeId, Policy, RackId,
    Scheduler, Scope, Size, Spares, Topology,
};

use super::requeue::Requeue;
use super::{Changes, Placer};
use crate::jobs::Slot;
use crate::maintenance::Window;
use crate::scenario::Model;
use crate::workload::{Bounds, Request};

pub(super) struct Shipped {
    scheduler: Scheduler,
    topology: Arc<Topology>,
    model: Model,
    requeue: Option<Requeue>,
    groups: u64,
    /// The protected jobs that never end.
    endless: Vec<Slot>,
    /// When the announced windows start.
    windows_s: Vec<f64>,
}

#[derive(Clone)]
pub(super) enum Submission {
    Job(Job),
    Group(Group),
}

impl Submission {
    pub fn jobs(&self) -> &[Job] {
        match self {
            Self::Job(job) => std::slice::from_ref(job),
            Self::Group(group) => &group.jobs,
        }
    }

    pub fn jobs_mut(&mut self) -> &mut [Job] {
        match self {
            Self::Job(job) => std::slice::from_mut(job),
            Self::Group(group) => &mut group.jobs,
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Job(job) => &job.name,
            Self::Group(group) => &group.name,
        }
    }
}

pub(super) fn slot_of(name: &str) -> Slot {
    name.parse().expect("jobs are named by their slots")
}

impl Shipped {
    pub fn new(model: Model, topology: &Arc<Topology>, policy: &Policy) -> Result<Self, Error> {
        Ok(Self {
            scheduler: Scheduler::new(topology.clone(), policy.clone())?,
            topology: topology.clone(),
            model,
            requeue: (model == Model::Requeue).then(|| Requeue::new(topology.node_count())),
            groups: 0,
            endless: Vec::new(),
            windows_s: Vec::new(),
        })
    }

    fn job(&self, slot: Slot, request: &Request) -> Job {
        let (shape, blind) = (request.shape, self.model == Model::Blind);
        let nodes = shape.whole_nodes(self.topology.gpus_per_node().into());
        let size = if nodes == 0 { Size::Gpus(shape.gpus as u8) } else { Size::Nodes(nodes) };
        let mut job = Job::new(itoa::Buffer::new().format(slot), size);
        if nodes > 0 {
            job.slice_size = if blind { 1 } else { shape.slice_size };
        }
        job.min_nodes = shape.min_nodes;
        job.priority = shape.priority;
        job.preemptible = request.borrower;
        job.movable = shape.movable;
        job.duration_s = request.limit_s;
        job.exclusive = shape.exclusive && !blind;
        job.spares = match (self.model, self.scheduler.policy().spares) {
            // These models have no use for a spare in the rack, so a job may ask only for fewer.
            (Model::Requeue | Model::Blind, Spares::Count(most)) => {
                shape.spares.filter(|&own| own < most)
            }
            _ => shape.spares,
        };
        let [within, spread] = self.levels(shape.bounds);
        job.spread = spread.is_some();
        let spread = spread.filter(|level| Some(level) != self.topology.levels().last());
        if within.is_some() || spread.is_some() {
            job.scope = Some(Arc::new(Scope { within, spread, ..Scope::default() }));
        }
        job
    }

    /// The names of the levels for `within` and `spread`.
    fn levels(&self, bounds: Bounds) -> [Option<String>; 2] {
        [bounds.within, bounds.spread].map(|level| {
            let level = level.filter(|_| self.model != Model::Blind)?;
            self.topology.levels().get(usize::from(level)).cloned()
        })
    }

    fn queue(&mut self, submission: &Submission) -> Result<bool, Error> {
        let decision = match submission {
            Submission::Job(job) => self.scheduler.submit(job)?,
            Submission::Group(group) => self.scheduler.submit_group(group)?,
        };
        Ok(decision.refusal().is_none())
    }

    /// An endless job that cannot start clear of the windows runs until them, as its user would
    /// have it: it asks for a time that fits, and stays on. So does a stalled one in the
    /// blind model, which is a ceiling.
    fn start_until_windows(&mut self, now: f64, changes: &mut Changes) -> Result<(), Error> {
        self.windows_s.retain(|&start_s| start_s > now);
        let Some(start_s) = self.windows_s.iter().copied().reduce(f64::min) else { return Ok(()) };
        let mut waiting = Vec::new();
        for &slot in &self.endless {
            let status = self.scheduler.job(itoa::Buffer::new().format(slot))?;
            let waits = status.state == JobState::Queued
                || status.state == JobState::Stalled && self.model == Model::Blind;
            waiting.extend(waits.then_some(status.job));
        }
        if waiting.is_empty() {
            return Ok(());
        }
        // Half, so that rounding cannot carry its end past the start.
        for duration_s in [Some((start_s - now) / 2.0), None] {
            for job in &waiting {
                let decision = self.scheduler.update(&Job { duration_s, ..job.clone() })?;
                self.record(&decision, changes);
            }
            self.scheduler.cycle(now).map(|decision| self.record(&decision, changes))?;
        }
        Ok(())
    }

    fn record(&mut self, decision: &Decision, changes: &mut Changes) {
        for action in decision.actions() {
            self.record_as(action, action.kind, action.cause, changes);
        }
    }

    fn record_as(
        &mut self,
        action: &Action,
        kind: ActionKind,
        cause: Cause,
        changes: &mut Changes,
    ) {
        let slot = slot_of(&action.job);
        changes.push(slot, kind, cause, action.transfers());
        if let Some(requeue) = &mut self.requeue {
            requeue.follow(slot, action);
        }
    }

    /// In the requeue model, stops the protected jobs on these nodes, and returns them.
    fn stop_holders(
        &mut self,
        nodes: &[NodeId],
        changes: &mut Changes,
    ) -> Result<Vec<Submission>, Error> {
        let mut stopped = Vec::new();
        for &node in nodes {
            while let Some(holder) = self.requeue.as_ref().and_then(|it| it.holder_of(node)) {
                for action in self.scheduler.release(holder.name())?.actions() {
                    match action.kind {
                        ActionKind::Stop => {
                            self.record_as(action, ActionKind::Evict, Cause::Failure, changes)
                        }
                        kind => self.record_as(action, kind, action.cause, changes),
                    }
                }
                stopped.push(holder);
            }
        }
        Ok(stopped)
    }
}

impl Placer for Shipped {
    fn submit(&mut self, jobs: &[(Slot, Request)], group: Option<Bounds>) -> Result<bool, Error> {
        let job = |(slot, request): &(Slot, Request)| self.job(*slot, request);
        let mut submission = match group {
            None => Submission::Job(job(&jobs[0])),
            Some(bounds) => {
                let [within, spread] = self.levels(bounds);
                let name = format!("group {}", self.groups);
                let group = Group::new(name.as_str(), jobs.iter().map(job).collect());
                self.groups += 1;
                Submission::Group(Group { within, spread, ..group })
            }
        };
        if let Some(requeue) = &mut self.requeue {
            requeue.enter(&mut submission);
        }
        let queued = self.queue(&submission)?;
        let endless =
            jobs.iter().filter(|(_, it)| queued && !it.borrower && it.run_s.is_infinite());
        self.endless.extend(endless.map(|(slot, _)| slot));
        Ok(queued)
    }

    fn cycle(&mut self, now: f64, changes: &mut Changes) -> Result<(), Error> {
        self.scheduler.cycle(now).map(|decision| self.record(&decision, changes))?;
        self.start_until_windows(now, changes)
    }

    fn release(&mut self, slot: Slot, changes: &mut Changes) -> Result<(), Error> {
        let decision = self.scheduler.release(itoa::Buffer::new().format(slot))?;
        self.record(&decision, changes);
        if let Some(requeue) = &mut self.requeue {
            requeue.forget(slot);
        }
        Ok(())
    }

    fn checkpointed(&mut self, slot: Slot, changes: &mut Changes) -> Result<(), Error> {
        let decision = self.scheduler.checkpointed(itoa::Buffer::new().format(slot));
        decision.map(|decision| self.record(&decision, changes))
    }

    fn fail(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error> {
        let stopped = self.stop_holders(nodes, changes)?;
        self.scheduler.fail(nodes).map(|decision| self.record(&decision, changes))?;
        stopped.iter().try_for_each(|holder| self.queue(holder).map(drop))
    }

    fn repair(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error> {
        self.scheduler.repair(nodes).map(|decision| self.record(&decision, changes))
    }

    fn announce(
        &mut self,
        nodes: &[NodeId],
        window: Option<Window>,
        changes: &mut Changes,
    ) -> Result<(), Error> {
        self.windows_s.extend(window.map(|window| window.start_s));
        let decision = match window {
            // `shut_down` follows at once, and the requeue model must stop its jobs first.
            Some(window) if window.start_s <= self.scheduler.now() => return Ok(()),
            Some(window) => self.scheduler.drain_at(nodes, window.start_s)?,
            None => self.scheduler.undrain(nodes)?,
        };
        self.record(&decision, changes);
        Ok(())
    }

    fn shut_down(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error> {
        let (stopped, now) = (self.stop_holders(nodes, changes)?, self.scheduler.now());
        // Ranks leave first, so that the nodes go down empty and get no mark against them.
        self.scheduler.drain_at(nodes, now).map(|decision| self.record(&decision, changes))?;
        if self.requeue.is_none() {
            self.scheduler.cycle(now).map(|decision| self.record(&decision, changes))?;
        }
        self.fail(nodes, changes)?;
        stopped.iter().try_for_each(|holder| self.queue(holder).map(drop))
    }

    fn advance(&mut self, now: f64) -> Result<(), Error> {
        self.scheduler.advance(now)
    }

    fn unheld_and_room(&self, rack: RackId) -> (u32, u32) {
        let status = self.scheduler.rack(rack);
        let taken = (status.protected | status.failed | status.draining).count_ones();
        (self.topology.nodes_in(rack).len() as u32 - taken, status.room.into())
    }

    fn next_due(&self) -> Option<f64> {
        self.scheduler.next_due()
    }

    fn standby(&self) -> u32 {
        self.scheduler.standby()
    }

    fn count_barred(&self, requests: &[Request]) -> Result<u64, Error> {
        let mut empty = Scheduler::new(self.topology.clone(), self.scheduler.policy().clone())?;
        let mut barred = 0;
        for request in requests {
            barred += u64::from(empty.explain(&self.job(0, request))?.refusal.is_some());
        }
        Ok(barred)
    }

    fn audit(&self) -> Result<(), Error> {
        self.scheduler.audit()
    }
}
