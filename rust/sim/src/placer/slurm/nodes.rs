//! Who is on each node in the Slurm model. Protected jobs and borrowers never share one.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use rackslice_core::{NodeId, RackId, Topology};

use super::demand::{Part, place};
use crate::jobs::Slot;
use crate::maintenance::Window;
use crate::workload::Request;

#[derive(Clone, Default)]
pub(super) struct Node {
    pub jobs: Vec<Slot>,
    /// When its protected jobs are expected to have ended.
    pub busy_until_s: f64,
    /// Its next maintenance reservation.
    pub window: Option<Window>,
    pub failed: bool,
    gpus_used: u32,
    borrowed: bool,
    exclusive: bool,
}

impl Node {
    pub fn is_protected(&self) -> bool {
        self.gpus_used > 0 && !self.borrowed
    }

    fn is_up_until(&self, end_s: f64) -> bool {
        !self.failed && self.window.is_none_or(|window| end_s <= window.start_s)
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
    /// By rack: nodes that protected jobs hold.
    pub held: Vec<u32>,
    /// By rack: whether an exclusive job has it.
    pub is_exclusive: Vec<bool>,
    /// The racks in which any node has a window.
    announced: BTreeSet<u32>,
    /// By rack: healthy nodes with no job, unless an exclusive job has the rack.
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
            held: racks.clone(),
            is_exclusive: vec![false; racks.len()],
            announced: BTreeSet::new(),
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

    /// The fullest partly used node with `gpus` free until `end_s`.
    pub fn find_partial(&self, gpus: u32, borrower: bool, end_s: f64) -> Option<NodeId> {
        let nodes = self.partial[usize::from(borrower)].range((gpus, 0)..);
        nodes.map(|&(_, node)| NodeId(node)).find(|&node| {
            self.all[node.0 as usize].is_up_until(end_s)
                && !self.is_exclusive[self.topology.rack_of(node).0 as usize]
        })
    }

    /// Nodes that stay up until `end_s`, part by part. Like Slurm, tries idle nodes alone before
    /// it considers evicting anyone.
    pub fn find_whole(&self, parts: &[Part], borrower: bool, end_s: f64) -> Option<Vec<NodeId>> {
        let (room, idle) = self.room_and_idle_until(end_s);
        let mut segments = if borrower {
            place(parts, &idle, |_| false)?
        } else {
            let evicting = place(parts, &room, |rack| self.held[rack] == 0)?;
            let idle: Vec<u32> =
                idle.iter().zip(&*room).map(|(idle, room)| *idle.min(room)).collect();
            if idle == *room {
                evicting
            } else {
                let is_empty = |rack| self.held[rack] == 0 && self.idle[rack] == self.unheld[rack];
                place(parts, &idle, is_empty).unwrap_or(evicting)
            }
        };
        if parts.len() == 1 {
            segments.sort_unstable();
        }
        let mut chosen = Vec::new();
        let mut taken = vec![0; room.len()];
        for (rack, size) in segments {
            let nodes = self.topology.nodes_in(RackId(rack as u32));
            let healthy = nodes.filter(|&node| self.all[node as usize].is_up_until(end_s));
            let idle = healthy.clone().filter(|&node| self.all[node as usize].gpus_used == 0);
            let lent = healthy.filter(|&node| self.all[node as usize].borrowed);
            chosen.extend(idle.chain(lent).skip(taken[rack]).take(size as usize).map(NodeId));
            taken[rack] += size as usize;
        }
        Some(chosen)
    }

    fn room_and_idle_until(&self, end_s: f64) -> (Cow<'_, [u32]>, Cow<'_, [u32]>) {
        let (mut room, mut idle) = (Cow::from(&self.room[..]), Cow::from(&self.idle[..]));
        for &rack in &self.announced {
            let nodes = self.topology.nodes_in(RackId(rack)).map(|node| &self.all[node as usize]);
            let open = nodes.filter(|node| node.is_up_until(end_s) && !node.is_protected());
            let rack = rack as usize;
            room.to_mut()[rack] = self.room[rack].min(open.clone().count() as u32);
            idle.to_mut()[rack] =
                self.idle[rack].min(open.filter(|node| !node.borrowed).count() as u32);
        }
        (room, idle)
    }

    pub fn take(&mut self, node: NodeId, slot: Slot, request: &Request, until_s: f64) {
        let gpus = request.shape.gpus_per_rank(self.topology.gpus_per_node().into());
        self.change(node, |node| {
            node.busy_until_s =
                if node.jobs.is_empty() { until_s } else { node.busy_until_s.max(until_s) };
            node.jobs.push(slot);
            node.gpus_used += gpus;
            node.borrowed = request.borrower;
            node.exclusive = request.shape.exclusive;
        });
    }

    pub fn vacate(&mut self, node: NodeId, slot: Slot, gpus: u32) {
        self.change(node, |node| {
            node.jobs.retain(|&job| job != slot);
            node.gpus_used -= gpus;
            node.borrowed &= node.gpus_used > 0;
            node.exclusive = false;
        });
    }

    pub fn set_failed(&mut self, node: NodeId, failed: bool) {
        self.change(node, |node| node.failed = failed);
    }

    pub fn set_window(&mut self, node: NodeId, window: Option<Window>) {
        self.all[node.0 as usize].window = window;
        let rack = self.topology.rack_of(node);
        if self.topology.nodes_in(rack).any(|node| self.all[node as usize].window.is_some()) {
            self.announced.insert(rack.0);
        } else {
            self.announced.remove(&rack.0);
        }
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
        let (mut protected, mut unheld, mut idle, mut exclusive) = (0, 0, 0, false);
        for node in self.topology.nodes_in(rack).map(|node| &self.all[node as usize]) {
            protected += u32::from(node.is_protected());
            unheld += u32::from(!node.failed && !node.is_protected());
            idle += u32::from(!node.failed && node.gpus_used == 0);
            exclusive |= node.exclusive;
        }
        let index = rack.0 as usize;
        let room = unheld.min(self.limit(rack) - protected);
        (self.room[index], self.idle[index]) = if exclusive { (0, 0) } else { (room, idle) };
        (self.unheld[index], self.held[index]) = (unheld, protected);
        self.is_exclusive[index] = exclusive;
    }
}
