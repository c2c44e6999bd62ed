//! The fleet's shape. Ids follow input order, so every domain is a range of racks and every rack a
//! range of nodes.

use std::fmt::Write;
use std::ops::Range;

use crate::error::{Error, Result, ensure};
use crate::names::{Directory, Names, check_name};

pub const MAX_NODES: u32 = 1 << 23;
pub const MAX_RACK_SIZE: u8 = 128;
pub const MAX_GPUS_PER_NODE: u8 = 16;
pub const MAX_LEVELS: usize = 16;
const MAX_RACKS: usize = 1 << 20;
const NVL72_NODES: u32 = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RackId(pub u32);

#[derive(Clone, Debug)]
pub struct RackSpec {
    /// The rack's domain at each level, coarse to fine, ending with its own name.
    pub path: Vec<String>,
    pub nodes: Names,
    /// Its size when whole; by default the largest rack given.
    pub size: Option<u8>,
}

/// The racks of one domain must be listed together.
#[derive(Clone, Debug)]
pub struct TopologySpec {
    pub racks: Vec<RackSpec>,
    pub levels: Option<Vec<String>>,
    pub gpus_per_node: u8,
}

/// The domains of one level. At the last level each is a rack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Level {
    names: Names,
    /// Each domain's first rack, and then the number of racks.
    starts: Vec<u32>,
    domain_of_rack: Vec<u32>,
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
    pub fn new(spec: TopologySpec) -> Result<Self> {
        let TopologySpec { racks, levels, gpus_per_node } = spec;
        ensure!(
            (1..=MAX_GPUS_PER_NODE).contains(&gpus_per_node),
            Invalid,
            "gpus_per_node must be from 1 to {MAX_GPUS_PER_NODE}, not {gpus_per_node}"
        );
        let node_count: usize = racks.iter().map(|rack| rack.nodes.len()).sum();
        check_extent(racks.len(), node_count)?;
        let level_names = name_levels(levels, racks[0].path.len())?;
        let largest = racks.iter().map(|rack| rack.nodes.len()).max().unwrap_or(0);

        let mut levels = vec![Level::default(); level_names.len()];
        let (mut paths, mut nodes) = (Names::default(), Names::default());
        let (mut starts, mut sizes) = (vec![0], Vec::with_capacity(racks.len()));
        let mut rack_of_node = Vec::with_capacity(node_count);
        let mut previous: &[String] = &[];
        for (id, rack) in (0..).zip(&racks) {
            let path = rack.path.join("/");
            check_rack(rack, &path, levels.len())?;
            let upper = &rack.path[..levels.len() - 1];
            let shared = upper.iter().zip(previous).take_while(|(new, old)| new == old).count();
            for (depth, level) in levels.iter_mut().enumerate() {
                if depth >= shared {
                    check_name("domain", &rack.path[depth])?;
                    level.names.push(&rack.path[depth]);
                    level.starts.push(id);
                }
                level.domain_of_rack.push(level.starts.len() as u32 - 1);
            }
            previous = upper;
            paths.push(&path);
            for node in rack.nodes.iter() {
                check_name("node", node)?;
                nodes.push(node);
                rack_of_node.push(RackId(id));
            }
            starts.push(nodes.len() as u32);
            sizes.push(rack.size.unwrap_or(largest as u8));
        }
        levels.iter_mut().for_each(|level| level.starts.push(racks.len() as u32));

        let path_of = |rack: u32| racks[rack as usize].path.join("/");
        let paths = Directory::new(paths).map_err(|[rack, _]| {
            Error::Invalid(format!("two racks have the path {:?}", path_of(rack)))
        })?;
        let nodes = Directory::new(nodes).map_err(|positions| {
            let [one, other] = positions.map(|node| rack_of_node[node as usize].0);
            let offset = positions[0] - starts[one as usize];
            let name = racks[one as usize].nodes.get(offset as usize);
            let (one, other) = (path_of(one), path_of(other));
            Error::Invalid(format!("node {name:?} is listed twice: in {one:?} and in {other:?}"))
        })?;
        Ok(Self { level_names, levels, paths, nodes, starts, rack_of_node, sizes, gpus_per_node })
    }

    pub fn nvl72(racks: u32, racks_per_block: u32) -> Result<Self> {
        ensure!(racks_per_block > 0, Invalid, "racks_per_block must be at least 1, not 0");
        check_extent(racks as usize, racks as usize * NVL72_NODES as usize)?;
        let mut name = String::new();
        let racks = (0..racks).map(|rack| {
            let mut nodes = Names::default();
            for node in 0..NVL72_NODES {
                name.clear();
                write!(name, "r{rack}-n{node:02}").expect("a string takes any text");
                nodes.push(&name);
            }
            let path = vec![format!("block-{}", rack / racks_per_block), format!("rack-{rack}")];
            RackSpec { path, nodes, size: None }
        });
        Self::new(TopologySpec { racks: racks.collect(), levels: None, gpus_per_node: 4 })
    }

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
        self.find_node(name).ok_or_else(|| Error::Unknown(format!("no node is named {name:?}")))
    }

    pub(crate) fn find_node(&self, name: &str) -> Option<NodeId> {
        self.nodes.find(name).map(NodeId)
    }

    pub fn find_rack(&self, path: &str) -> Option<RackId> {
        self.paths.find(path).map(RackId)
    }

    pub(crate) fn find_level(&self, name: &str) -> Option<usize> {
        self.level_names.iter().position(|level| level == name)
    }

    pub(crate) fn rack_level(&self) -> usize {
        self.levels.len() - 1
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

fn check_extent(racks: usize, nodes: usize) -> Result<()> {
    ensure!(nodes > 0, Invalid, "the topology has {racks} racks and no nodes");
    ensure!(
        nodes <= MAX_NODES as usize && racks <= MAX_RACKS,
        Invalid,
        "the topology has {racks} racks and {nodes} nodes; the limits are {MAX_RACKS} and {MAX_NODES}"
    );
    Ok(())
}

fn check_rack(rack: &RackSpec, path: &str, depth: usize) -> Result<()> {
    let (listed, found) = (rack.nodes.len(), rack.path.len());
    ensure!(found == depth, Invalid, "rack {path:?} is at depth {found}, and the first at {depth}");
    let size = rack.size.map_or(listed, usize::from);
    ensure!(
        size.max(listed) <= MAX_RACK_SIZE.into(),
        Invalid,
        "rack {path:?} has {} nodes; the limit is {MAX_RACK_SIZE}",
        size.max(listed)
    );
    ensure!(listed <= size, Invalid, "rack {path:?} lists {listed} nodes, but rack_size is {size}");
    Ok(())
}

fn name_levels(given: Option<Vec<String>>, depth: usize) -> Result<Vec<String>> {
    ensure!(
        (1..=MAX_LEVELS).contains(&depth),
        Invalid,
        "the topology has {depth} levels; it must have from 1 to {MAX_LEVELS}"
    );
    let default = |level: usize| match ["rack", "block", "zone"].get(depth - 1 - level) {
        Some(name) => (*name).to_owned(),
        None => format!("level-{level}"),
    };
    let names = given.unwrap_or_else(|| (0..depth).map(default).collect());
    ensure!(
        names.len() == depth,
        Invalid,
        "levels has {} names, but the tree has {depth} levels",
        names.len()
    );
    for (position, name) in names.iter().enumerate() {
        check_name("level", name)?;
        ensure!(!names[..position].contains(name), Invalid, "two levels are named {name:?}");
    }
    Ok(names)
}
