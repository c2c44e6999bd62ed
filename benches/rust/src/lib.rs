//! The fleet that the Rust benchmarks and the allocation guard share.

pub mod bitset;

use std::sync::Arc;

use rackslice_core::{Job, NodeId, Policy, Scheduler, Size, Topology};

pub fn job(name: &str, nodes: u32) -> Job {
    Job::new(name, Size::Nodes(nodes))
}

/// A fleet under the default policy, in which half of the racks run a job of one slice.
pub struct Fleet {
    pub scheduler: Scheduler,
    pub jobs: Vec<Job>,
}

impl Fleet {
    pub fn half_full(racks: u32) -> Self {
        let topology = Arc::new(Topology::nvl72(racks, 16).expect("a valid fleet"));
        let scheduler = Scheduler::new(topology, Policy::default()).expect("a valid policy");
        let mut fleet = Self { scheduler, jobs: Vec::new() };
        for serial in 0..racks / 2 {
            let job = job(&format!("job-{serial}"), 16);
            fleet.place(&job);
            fleet.jobs.push(job);
        }
        fleet
    }

    #[inline]
    pub fn place(&mut self, job: &Job) {
        assert!(self.scheduler.place(job).expect("a new name").refusal().is_none());
    }

    #[inline]
    pub fn release(&mut self, job: &Job) {
        self.scheduler.release(&job.name).expect("a running job");
    }

    /// One node of each job.
    pub fn victims(&self) -> Vec<NodeId> {
        let nodes_of = |job: &Job| self.scheduler.nodes_of(&job.name).expect("a running job");
        self.jobs.iter().filter_map(|job| nodes_of(job)[3]).collect()
    }
}
