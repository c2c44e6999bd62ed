//! Who is on each node in the Slurm model. Protected jobs and borrowers never share one.

use std::collections::BTreeSet;
use std::sync::Arc;

use rackslice_core::{NodeId, RackId, Topology};

use super::rule::slurm_rule;
use crate::jobs::Slot;

#[derive(Clone, Default)]
pub(super) struct Node {
    pub jobs: Vec<Slot>,
    /// When its protected jobs are expected to have ended.
    pub busy_until_s: f64,
    gpus_used: u32,
    borrowed: bool,
    failed: bool,
}

impl Node {
    pub fn is_protected(&self) -> bool {
        self.gpus_used > 0 && !self.borrowed
    }
}

pub(super) struct Nodes {
    pub topology: Arc<Topology>,
    pub all: Vec<Node>,
    spares: u32,
    /// By rack: healthy nodes that no protected job holds.
    pub unheld: Vec<u32>,
    /// By rack: nodes that a protected job may take, evicting borrowers if need be.
    pub room: Vec<u32>,
    /// By rack: healthy nodes with no job.
    idle: Vec<u32>,
    /// Partly used nodes by their free GPUs: protected ones, then borrowed ones.
    partial: [BTreeSet<(u32, u32)>; 2],
}

impl Nodes {
    pub fn new(topology: &Arc<Topology>, spares: u32) -> Self {
        let racks = vec![0; topology.rack_count() as usize];
        let mut nodes = Self {
            topology: topology.clone(),
            all: vec![Node::default(); topology.node_count() as usize],
            spares,
            unheld: racks.clone(),
            room: racks.clone(),
            idle: racks,
            partial: Default::default(),
        };
        (0..topology.rack_count()).for_each(|rack| nodes.recount(RackId(rack)));
        nodes
    }

    /// The most nodes of the rack that protected jobs may hold.
    pub fn limit(&self, rack: RackId) -> u32 {
        let limit = u32::from(self.topology.rack_size(rack)).saturating_sub(self.spares);
        limit.min(self.topology.nodes_in(rack).len() as u32)
    }

    /// The most GPUs that any one job of this kind could get now.
    pub fn gpus_on_offer(&self, borrower: bool) -> u64 {
        let nodes: u32 = if borrower { &self.idle } else { &self.room }.iter().sum();
        let partial = self.partial[usize::from(borrower)].last().map_or(0, |&(free, _)| free);
        (u64::from(nodes) * u64::from(self.topology.gpus_per_node())).max(partial.into())
    }

    /// The fullest partly used node with `gpus` free.
    pub fn find_partial(&self, gpus: u32, borrower: bool) -> Option<NodeId> {
        self.partial[usize::from(borrower)].range((gpus, 0)..).next().map(|&(_, node)| NodeId(node))
    }

    /// Like Slurm, tries idle nodes alone before it considers evicting anyone.
    pub fn find_whole(&self, count: u32, segment: u32, borrower: bool) -> Option<Vec<NodeId>> {
        let segments = if borrower {
            slurm_rule(&self.idle, count, segment)?
        } else {
            let evicting = slurm_rule(&self.room, count, segment)?;
            let idle: Vec<u32> =
                self.idle.iter().zip(&self.room).map(|(idle, room)| *idle.min(room)).collect();
            if idle == self.room {
                evicting
            } else {
                slurm_rule(&idle, count, segment).unwrap_or(evicting)
            }
        };
        let mut chosen = Vec::with_capacity(count as usize);
        let mut by_rack = segments;
        by_rack.sort_unstable();
        for segments in by_rack.chunk_by(|a, b| a.0 == b.0) {
            let nodes = self.topology.nodes_in(RackId(segments[0].0 as u32));
            let healthy = nodes.filter(|&node| !self.all[node as usize].failed);
            let idle = healthy.clone().filter(|&node| self.all[node as usize].gpus_used == 0);
            let lent = healthy.filter(|&node| self.all[node as usize].borrowed);
            let count: u32 = segments.iter().map(|segment| segment.1).sum();
            chosen.extend(idle.chain(lent).take(count as usize).map(NodeId));
        }
        Some(chosen)
    }

    pub fn take(&mut self, node: NodeId, slot: Slot, gpus: u32, borrower: bool, until_s: f64) {
        self.change(node, |node| {
            node.busy_until_s =
                if node.jobs.is_empty() { until_s } else { node.busy_until_s.max(until_s) };
            node.jobs.push(slot);
            node.gpus_used += gpus;
            node.borrowed = borrower;
        });
    }

    pub fn vacate(&mut self, node: NodeId, slot: Slot, gpus: u32) {
        self.change(node, |node| {
            node.jobs.retain(|&job| job != slot);
            node.gpus_used -= gpus;
            node.borrowed &= node.gpus_used > 0;
        });
    }

    pub fn set_failed(&mut self, node: NodeId, failed: bool) {
        self.change(node, |node| node.failed = failed);
    }

    fn change(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let gpus = u32::from(self.topology.gpus_per_node());
        let node = &mut self.all[id.0 as usize];
        self.partial[usize::from(node.borrowed)].remove(&(gpus - node.gpus_used, id.0));
        change(node);
        if (1..gpus).contains(&node.gpus_used) {
            self.partial[usize::from(node.borrowed)].insert((gpus - node.gpus_used, id.0));
        }
        self.recount(self.topology.rack_of(id));
    }

    fn recount(&mut self, rack: RackId) {
        let (mut protected, mut unheld, mut idle) = (0, 0, 0);
        for node in self.topology.nodes_in(rack).map(|node| &self.all[node as usize]) {
            protected += u32::from(node.is_protected());
            unheld += u32::from(!node.failed && !node.is_protected());
            idle += u32::from(!node.failed && node.gpus_used == 0);
        }
        let index = rack.0 as usize;
        self.room[index] = unheld.min(self.limit(rack) - protected);
        (self.unheld[index], self.idle[index]) = (unheld, idle);
    }
}
