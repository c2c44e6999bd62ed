//! The shipped `Scheduler`, as it is or with one of its abilities taken away.

use std::sync::Arc;

use rackslice_core::{
    Action, ActionKind, Cause, Decision, Error, Job, NodeId, Policy, RackId, Scheduler, Size,
    Topology,
};

use super::{Changes, Placer};
use crate::jobs::Slot;
use crate::scenario::Model;
use crate::workload::Request;

pub(super) struct Shipped {
    scheduler: Scheduler,
    topology: Arc<Topology>,
    blind: bool,
    requeue: Option<Requeue>,
}

/// What it takes to stop a protected job before the scheduler can repair it.
struct Requeue {
    /// By node: the protected jobs on it.
    holders: Vec<Vec<Slot>>,
    /// By slot: the protected job, as it is submitted again.
    jobs: Vec<Option<Job>>,
}

impl Shipped {
    pub fn new(model: Model, topology: &Arc<Topology>, policy: &Policy) -> Result<Self, Error> {
        let requeue = || Requeue {
            holders: vec![Vec::new(); topology.node_count() as usize],
            jobs: Vec::new(),
        };
        Ok(Self {
            scheduler: Scheduler::new(topology.clone(), policy.clone())?,
            topology: topology.clone(),
            blind: model == Model::Blind,
            requeue: (model == Model::Requeue).then(requeue),
        })
    }

    fn job(&self, slot: Slot, request: &Request) -> Job {
        let shape = request.shape;
        let nodes = shape.whole_nodes(self.topology.gpus_per_node().into());
        let size = if nodes == 0 { Size::Gpus(shape.gpus as u8) } else { Size::Nodes(nodes) };
        let mut job = Job::new(itoa::Buffer::new().format(slot), size);
        if nodes > 0 {
            job.slice_size = if self.blind { 1 } else { shape.slice_size };
        }
        job.min_nodes = shape.min_nodes;
        job.priority = shape.priority;
        job.preemptible = request.borrower;
        job.movable = shape.movable;
        job.duration_s = request.limit_s;
        job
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
        let slot: Slot = action.job.parse().expect("jobs are named by their slots");
        changes.push(slot, kind, cause, action.transfers());
        let Some(requeue) = self.requeue.as_mut().filter(|requeue| requeue.jobs[slot].is_some())
        else {
            return;
        };
        for old in action.transfers().filter_map(|transfer| transfer.old) {
            requeue.holders[old.0 as usize].retain(|&holder| holder != slot);
        }
        for new in action.transfers().filter_map(|transfer| transfer.new) {
            requeue.holders[new.0 as usize].push(slot);
        }
    }

    /// Stops the protected jobs on these nodes, and returns them.
    fn stop_holders(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<Vec<Job>, Error> {
        let mut stopped = Vec::new();
        for node in nodes {
            while let Some(job) = self.requeue.as_ref().and_then(|requeue| {
                requeue.jobs[*requeue.holders[node.0 as usize].first()?].clone()
            }) {
                for action in self.scheduler.release(&job.name)?.actions() {
                    match action.kind {
                        ActionKind::Stop => {
                            self.record_as(action, ActionKind::Evict, Cause::Failure, changes)
                        }
                        kind => self.record_as(action, kind, action.cause, changes),
                    }
                }
                stopped.push(job);
            }
        }
        Ok(stopped)
    }
}

impl Placer for Shipped {
    fn submit(&mut self, slot: Slot, request: &Request) -> Result<bool, Error> {
        let mut job = self.job(slot, request);
        if let Some(requeue) = &mut self.requeue {
            // Half a step of priority puts a requeued job ahead of those that came after it.
            job.priority = job.priority.saturating_mul(2);
            let again = Job { priority: job.priority.saturating_add(1), ..job.clone() };
            requeue.jobs.resize(requeue.jobs.len().max(slot + 1), None);
            requeue.jobs[slot] = (!request.borrower).then_some(again);
        }
        Ok(self.scheduler.submit(&job)?.refusal().is_none())
    }

    fn cycle(&mut self, now: f64, changes: &mut Changes) -> Result<(), Error> {
        self.scheduler.cycle(now).map(|decision| self.record(&decision, changes))
    }

    fn release(&mut self, slot: Slot, changes: &mut Changes) -> Result<(), Error> {
        let decision = self.scheduler.release(itoa::Buffer::new().format(slot));
        decision.map(|decision| self.record(&decision, changes))
    }

    fn checkpointed(&mut self, slot: Slot, changes: &mut Changes) -> Result<(), Error> {
        let decision = self.scheduler.checkpointed(itoa::Buffer::new().format(slot));
        decision.map(|decision| self.record(&decision, changes))
    }

    fn fail(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error> {
        let stopped = self.stop_holders(nodes, changes)?;
        self.scheduler.fail(nodes).map(|decision| self.record(&decision, changes))?;
        stopped.iter().try_for_each(|job| self.scheduler.submit(job).map(drop))
    }

    fn repair(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error> {
        self.scheduler.repair(nodes).map(|decision| self.record(&decision, changes))
    }

    fn advance(&mut self, now: f64) -> Result<(), Error> {
        self.scheduler.advance(now)
    }

    fn unheld_and_room(&self, rack: RackId) -> (u32, u32) {
        let status = self.scheduler.rack(rack);
        let taken = (status.protected | status.failed).count_ones();
        (self.topology.nodes_in(rack).len() as u32 - taken, status.room.into())
    }

    fn next_due(&self) -> Option<f64> {
        self.scheduler.next_due()
    }

    fn standby(&self) -> u32 {
        self.scheduler.standby()
    }

    fn audit(&self) -> Result<(), Error> {
        self.scheduler.audit()
    }
}
