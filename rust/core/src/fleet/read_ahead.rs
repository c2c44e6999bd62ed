//! Reading what a run of decisions is about to use. On a large fleet little of it is in the cache,
//! and in a tight loop the misses overlap. Nothing here changes a decision.

use std::hint::black_box;

use super::{Fleet, Slot};
use crate::job::{Job, Size};
use crate::topology::{NodeId, RackId};

impl Fleet {
    /// Each of these reads one field in each cache line.
    pub fn warm_racks(&self, racks: impl Iterator<Item = RackId>) {
        for rack in racks.map(|id| self.rack(id)) {
            black_box((rack.first, rack.gang, rack.failed));
        }
    }

    pub fn warm_jobs(&self, slots: impl Iterator<Item = Slot>) {
        for record in slots.map(|slot| &self.jobs[slot]) {
            black_box((
                record.job.name.len(),
                record.job.slice_size,
                record.life.evictions,
                record.slices.len(),
            ));
        }
    }

    /// The partly used nodes that so many more tasks like `job` are likely to join.
    pub fn warm_nodes(&self, job: &Job, tasks: usize) {
        let Size::Gpus(gpus) = job.size else { return };
        let index = &self.part_used[usize::from(job.borrows())];
        let Some(class) = index.best(gpus, |class| class.room().into()) else { return };
        let nodes: Vec<_> = index.all(class).take(tasks).collect();
        let per_node = usize::from(self.topology.gpus_per_node());
        for &node in &nodes {
            let classes = self.part_used.each_ref().map(|it| it.class_of(node));
            black_box((
                classes,
                self.node_gpus[node as usize],
                self.gpu_owners[node as usize * per_node],
            ));
        }
        self.warm_racks(nodes.into_iter().map(|node| self.topology.rack_of(NodeId(node))));
    }
}
