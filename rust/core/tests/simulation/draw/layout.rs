//! Fleets of every shape, and the edits that turn one into the next.

use std::sync::Arc;

use fastrand::Rng;
use rackslice_core::{RackSpec, Topology, TopologySpec};

use super::{chance, pick};
use crate::call::Reshape;

#[derive(Clone, Debug)]
struct Rack {
    /// What it is known by here, whatever its path.
    key: u32,
    name: u32,
    domains: Vec<u8>,
    nodes: Vec<u32>,
    size: usize,
}

#[derive(Clone, Debug)]
pub struct Layout {
    racks: Vec<Rack>,
    gpus_per_node: u8,
    usual_size: usize,
    usual_racks: usize,
    is_uneven: bool,
    fan_out: u8,
    names: u32,
    /// The nodes that have left, and may return.
    absent: Vec<u32>,
}

impl Layout {
    /// Mostly small, for speed. The rest cross the sizes at which the core changes method: a word
    /// of nodes in a rack, and more racks than it will read one by one.
    pub fn draw(rng: &mut Rng) -> Self {
        let (usual_racks, usual_size) = match rng.u32(..100) {
            0..2 => (rng.usize(70..200), rng.usize(2..5)),
            2..4 => (rng.usize(1..4), pick(rng, &[64, 65, 72, 127, 128])),
            4..12 => (rng.usize(12..30), rng.usize(2..7)),
            12..32 => (rng.usize(2..7), 18),
            _ => (rng.usize(1..11), rng.usize(1..10)),
        };
        let mut layout = Self {
            racks: Vec::new(),
            gpus_per_node: pick(rng, &[4, 4, 4, 1, 2, 8, 16]),
            usual_size,
            usual_racks,
            is_uneven: rng.bool(),
            fan_out: rng.u8(2..5) + (usual_racks / 16) as u8,
            names: 0,
            absent: Vec::new(),
        };
        let depth = pick(rng, &[0, 1, 1, 1, 2, 2, 3, 5]);
        (0..usual_racks).for_each(|_| layout.add_rack(rng, depth));
        layout.tidy();
        layout
    }

    pub fn rack_count(&self) -> usize {
        self.racks.len()
    }

    pub fn topology(&self) -> Arc<Topology> {
        let spec = |rack: &Rack| RackSpec {
            path: (rack.domains.iter().map(|domain| format!("d{domain}")))
                .chain([format!("r{}", rack.name)])
                .collect(),
            nodes: rack.nodes.iter().map(|node| format!("n{node}")).collect(),
            size: Some(rack.size as u8),
        };
        let (racks, gpus_per_node) = (self.racks.iter().map(spec).collect(), self.gpus_per_node);
        Topology::new(TopologySpec { racks, levels: None, gpus_per_node }).unwrap().into()
    }

    /// One edit at a time, so that there is no doubt about which rack is which.
    pub fn edited(&self, rng: &mut Rng) -> Reshape {
        let mut layout = self.clone();
        layout.edit(rng);
        layout.tidy();
        let is_same = |old: &Rack, new: &Rack| {
            let keeps_path = (old.name, &old.domains) == (new.name, &new.domains);
            old.key == new.key && (keeps_path || !old.nodes.is_empty())
        };
        let renumber = |old| layout.racks.iter().position(|new| is_same(old, new));
        let racks = self.racks.iter().map(renumber).collect();
        Reshape { topology: layout.topology(), racks, layout }
    }

    fn edit(&mut self, rng: &mut Rng) {
        let (name, count, depth) = (self.name(), self.racks.len(), self.racks[0].domains.len());
        let (at, other) = (rng.usize(..count), rng.usize(..count));
        let has_gap = self.racks[other].nodes.len() < self.racks[other].size;
        let rack = &mut self.racks[at];
        let listed = rack.nodes.len();
        match rng.u32(..12) {
            0 if listed > 0 => self.absent.push(rack.nodes.remove(rng.usize(..listed))),
            1 | 2 if listed < rack.size => {
                let returning = self.absent.pop_if(|_| chance(rng, 70));
                rack.nodes.insert(rng.usize(..=listed), returning.unwrap_or(name));
            }
            3 if listed > 1 && has_gap => {
                let node = rack.nodes.remove(rng.usize(..listed));
                self.racks[other].nodes.push(node);
            }
            4 | 5 if count > self.usual_racks => self.absent.extend(self.racks.remove(at).nodes),
            4 | 5 => self.add_rack(rng, depth),
            6 => rack.name = name,
            7 => rack.domains.fill_with(|| rng.u8(..self.fan_out)),
            8 => {
                rng.shuffle(&mut rack.nodes);
                rng.shuffle(&mut self.racks);
            }
            9 => rack.size = (listed + rng.usize(..3)).clamp(1, 128),
            10 => self.gpus_per_node = pick(rng, &[2, 4, 4, 8]),
            11 => {
                let depth = rng.usize(..4);
                for rack in &mut self.racks {
                    rack.domains.resize_with(depth, || rng.u8(..self.fan_out));
                }
            }
            _ => {}
        }
    }

    fn add_rack(&mut self, rng: &mut Rng, depth: usize) {
        let mut odd = |percent| self.is_uneven && chance(rng, percent);
        let (is_small, lacks_one, lacks_many) = (odd(30), odd(30), odd(5));
        let size = if is_small { rng.usize(1..=self.usual_size) } else { self.usual_size };
        let listed = if lacks_many { rng.usize(..size) } else { size - usize::from(lacks_one) };
        let (name, nodes) = (self.name(), (0..listed).map(|_| self.name()).collect());
        let domains = (0..depth).map(|_| rng.u8(..self.fan_out)).collect();
        self.racks.push(Rack { key: name, name, domains, nodes, size });
    }

    /// A topology lists each domain's racks together, and has a node.
    fn tidy(&mut self) {
        self.racks.sort_by(|one, other| one.domains.cmp(&other.domains));
        if self.racks.iter().all(|rack| rack.nodes.is_empty()) {
            let node = self.name();
            self.racks[0].nodes.push(node);
        }
    }

    fn name(&mut self) -> u32 {
        self.names += 1;
        self.names
    }
}
