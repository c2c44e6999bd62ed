//! The fleet's shape. Ids follow input order, so every domain is a range of racks and every rack a
//! range of nodes.

mod builder;

use std::ops::Range;

pub use builder::{RackSpec, TopologyBuilder, TopologySpec};

use crate::error::Result;
use crate::names::{self, Directory, Names};

pub const MAX_NODES: u32 = 1 << 23;
pub const MAX_RACK_SIZE: u8 = 128;
pub const MAX_GPUS_PER_NODE: u8 = 16;
pub const MAX_LEVELS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RackId(pub u32);

/// The domains of one level. At the last level each is a rack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Level {
    names: Names,
    /// Each domain's first rack, and then the number of racks.
    starts: Vec<u32>,
    domain_of_rack: Vec<u32>,
    /// The most racks in one domain.
    widest: u32,
}

#[derive(Clone, Debug)]
pub struct Topology {
    level_names: Vec<String>,
    levels: Vec<Level>,
    paths: Directory,
    nodes: Directory,
    /// Each rack's first node, and then the number of nodes.
    starts: Vec<u32>,
    rack_of_node: Vec<RackId>,
    sizes: Vec<u8>,
    gpus_per_node: u8,
}

impl Topology {
    pub fn node_count(&self) -> u32 {
        self.rack_of_node.len() as u32
    }

    pub fn rack_count(&self) -> u32 {
        self.sizes.len() as u32
    }

    pub fn gpus_per_node(&self) -> u8 {
        self.gpus_per_node
    }

    /// The levels' names, coarse to fine. The last level is the rack.
    pub fn levels(&self) -> &[String] {
        &self.level_names
    }

    pub fn racks(&self) -> impl Iterator<Item = RackId> + use<> {
        (0..self.rack_count()).map(RackId)
    }

    #[inline]
    pub fn rack_of(&self, node: NodeId) -> RackId {
        self.rack_of_node[node.0 as usize]
    }

    #[inline]
    pub fn nodes_in(&self, rack: RackId) -> Range<u32> {
        self.starts[rack.0 as usize]..self.starts[rack.0 as usize + 1]
    }

    /// The rack's size when whole, which may be more than it lists.
    pub fn rack_size(&self, rack: RackId) -> u8 {
        self.sizes[rack.0 as usize]
    }

    #[inline]
    pub fn node_name(&self, node: NodeId) -> &str {
        self.nodes.names.get(node.0 as usize)
    }

    pub fn rack_path(&self, rack: RackId) -> &str {
        self.paths.names.get(rack.0 as usize)
    }

    pub fn node_id(&self, name: &str) -> Result<NodeId> {
        self.find_node(name).ok_or_else(|| names::unknown("node", name))
    }

    pub(crate) fn find_node(&self, name: &str) -> Option<NodeId> {
        self.nodes.find(name).map(NodeId)
    }

    pub fn find_rack(&self, path: &str) -> Option<RackId> {
        self.paths.find(path).map(RackId)
    }

    /// The last level answers to "rack" as well as to its own name.
    pub(crate) fn find_level(&self, name: &str) -> Option<usize> {
        let named = self.level_names.iter().position(|level| level == name);
        named.or_else(|| (name == "rack").then(|| self.rack_level()))
    }

    pub(crate) fn rack_level(&self) -> usize {
        self.levels.len() - 1
    }

    /// The most racks in one domain of `level`; with no level, in the whole fleet.
    pub(crate) fn widest(&self, level: Option<usize>) -> u32 {
        level.map_or(self.rack_count(), |level| self.levels[level].widest)
    }

    pub(crate) fn domain_count(&self, level: usize) -> usize {
        self.levels[level].names.len()
    }

    #[inline]
    pub fn domain_of(&self, level: usize, rack: RackId) -> u32 {
        self.levels[level].domain_of_rack[rack.0 as usize]
    }

    pub(crate) fn domain_name(&self, level: usize, rack: RackId) -> &str {
        self.levels[level].names.get(self.domain_of(level, rack) as usize)
    }

    #[inline]
    pub(crate) fn racks_in(&self, level: usize, domain: u32) -> Range<u32> {
        let starts = &self.levels[level].starts;
        starts[domain as usize]..starts[domain as usize + 1]
    }

    /// The racks that share a domain of `level` with `rack`; with no level, the whole fleet.
    pub(crate) fn around(&self, level: Option<usize>, rack: RackId) -> Range<u32> {
        level
            .map_or(0..self.rack_count(), |level| self.racks_in(level, self.domain_of(level, rack)))
    }

    /// The domains of `level` that hold these racks, ascending.
    pub(crate) fn domains_of(
        &self,
        level: usize,
        racks: impl IntoIterator<Item = RackId>,
    ) -> Vec<u32> {
        let mut domains: Vec<u32> =
            racks.into_iter().map(|rack| self.domain_of(level, rack)).collect();
        domains.sort_unstable();
        domains.dedup();
        domains
    }
}

impl PartialEq for Topology {
    fn eq(&self, other: &Self) -> bool {
        (self.gpus_per_node, &self.level_names, &self.sizes, &self.starts)
            == (other.gpus_per_node, &other.level_names, &other.sizes, &other.starts)
            && self.levels == other.levels
            && self.nodes.names == other.nodes.names
    }
}
