//! Whoever decides where jobs run: the shipped scheduler, or a model of another.

mod requeue;
mod shipped;
mod slurm;

use std::ops::Range;
use std::sync::Arc;

use rackslice_core::{ActionKind, Cause, Error, NodeId, Policy, RackId, Topology, Transfer};

pub use self::slurm::{slurm_rule, slurm_spread_rule};
use crate::jobs::Slot;
use crate::maintenance::Window;
use crate::scenario::Model;
use crate::workload::{Bounds, Request};

/// The calls of `Scheduler` that the simulator makes, with jobs by number.
pub(crate) trait Placer {
    /// Queues one job, or a group. Returns false if the fleet could never hold it.
    fn submit(&mut self, jobs: &[(Slot, Request)], group: Option<Bounds>) -> Result<bool, Error>;
    fn cycle(&mut self, now: f64, changes: &mut Changes) -> Result<(), Error>;
    fn release(&mut self, slot: Slot, changes: &mut Changes) -> Result<(), Error>;
    fn fail(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error>;
    fn repair(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error>;
    /// Gives the nodes their next maintenance window, or says that they have none.
    fn announce(
        &mut self,
        nodes: &[NodeId],
        window: Option<Window>,
        changes: &mut Changes,
    ) -> Result<(), Error>;
    /// Their window starts: empties the nodes and takes them down, until `repair`.
    fn shut_down(&mut self, nodes: &[NodeId], changes: &mut Changes) -> Result<(), Error>;
    fn advance(&mut self, now: f64) -> Result<(), Error>;
    /// The rack's healthy nodes that no protected job holds, and how many of them one may take.
    fn unheld_and_room(&self, rack: RackId) -> (u32, u32);

    fn checkpointed(&mut self, _slot: Slot, _changes: &mut Changes) -> Result<(), Error> {
        Ok(())
    }
    fn next_due(&self) -> Option<f64> {
        None
    }
    fn standby(&self) -> u32 {
        0
    }
    /// How many of these queued jobs would not start even on an empty, healthy fleet.
    fn count_barred(&self, _requests: &[Request]) -> Result<u64, Error> {
        Ok(0)
    }
    fn audit(&self) -> Result<(), Error> {
        Ok(())
    }
}

pub(crate) fn new(
    model: Model,
    topology: &Arc<Topology>,
    policy: &Policy,
) -> Result<Box<dyn Placer>, Error> {
    Ok(match model {
        Model::Slurm => Box::new(slurm::Slurm::new(topology, policy)?),
        _ => Box::new(shipped::Shipped::new(model, topology, policy)?),
    })
}

/// An action, in a form that any placer can make.
pub(crate) struct Change {
    pub slot: Slot,
    pub kind: ActionKind,
    pub cause: Cause,
    transfers: Range<usize>,
}

/// Changes in order. The buffers are reused, so a step allocates nothing.
#[derive(Default)]
pub(crate) struct Changes {
    changes: Vec<Change>,
    transfers: Vec<Transfer>,
}

impl Changes {
    fn push(
        &mut self,
        slot: Slot,
        kind: ActionKind,
        cause: Cause,
        transfers: impl Iterator<Item = Transfer>,
    ) {
        let first = self.transfers.len();
        self.transfers.extend(transfers);
        self.changes.push(Change { slot, kind, cause, transfers: first..self.transfers.len() });
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Change, &[Transfer])> {
        self.changes.iter().map(|change| (change, &self.transfers[change.transfers.clone()]))
    }

    /// A placer sees nodes that are shut down as failed. Their jobs knew, and pay for no failure.
    pub fn put_down_to_maintenance(&mut self) {
        for change in self.changes.iter_mut().filter(|change| change.cause == Cause::Failure) {
            change.cause = Cause::Drain;
        }
    }

    pub fn clear(&mut self) {
        self.changes.clear();
        self.transfers.clear();
    }
}
