//! The nodes that single jobs avoid, and what a rack is to such a job.

use rackslice_core::{Job, Name};

use super::Mirror;
use super::census::Rack;

#[derive(Clone, Debug)]
pub struct Rejection {
    pub job: Name,
    pub node: usize,
    pub time: f64,
}

/// The nodes that are down for one job alone, and the draining ones that it may have.
#[derive(Clone, Debug)]
pub struct Sight {
    pub avoided: Vec<usize>,
    pub opened: Vec<usize>,
}

impl Mirror {
    pub fn sight(&self, job: &Job, nodes: std::ops::Range<usize>) -> Sight {
        let avoided = self.avoided(job);
        let is_opened = |node: &usize| self.is_free_in_time(job, *node) && !avoided.contains(node);
        Sight { opened: nodes.filter(is_opened).collect(), avoided }
    }

    /// The nodes of its `avoid`, and those that it has rejected, ascending.
    pub fn avoided(&self, job: &Job) -> Vec<usize> {
        let listed = job.avoid().into_iter().flatten();
        let listed = listed.filter_map(|name| self.topology.node_id(name).ok());
        let rejected = self.rejections.iter().filter(|it| it.job == job.name).map(|it| it.node);
        let mut nodes: Vec<_> = listed.map(|node| node.0 as usize).chain(rejected).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    pub fn avoids_any(&self, job: &Job) -> bool {
        !self.avoided(job).is_empty()
    }

    /// A rack's counts, as one job sees them.
    pub fn rack_seen(&self, id: usize, Sight { avoided, opened }: &Sight) -> Rack {
        let mut rack = self.census.racks[id];
        for &at in avoided.iter().filter(|node| self.nodes_in(id).contains(node)) {
            let node = &self.census.nodes[at];
            let is_open = self.health[at].is_usable() && node.protected == 0;
            rack.available -= i32::from(is_open);
            rack.idle -= i32::from(is_open && node.borrowed == 0);
        }
        for &at in opened.iter().filter(|node| self.nodes_in(id).contains(node)) {
            let node = &self.census.nodes[at];
            rack.available += i32::from(node.protected == 0);
            rack.idle += i32::from(node.protected | node.borrowed == 0);
        }
        rack
    }

    pub fn rack_for(&self, job: &Job, id: usize) -> Rack {
        self.rack_seen(id, &self.sight(job, self.nodes_in(id)))
    }

    pub fn room_for(&self, job: &Job, id: usize) -> u32 {
        self.room_in(&self.rack_for(job, id), self.terms(job))
    }
}
