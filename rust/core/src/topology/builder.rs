//! Building a topology rack by rack, and checking it. Names go straight to their final buffer, so a
//! million of them leave no garbage in the host's heap.

use std::fmt::Write;

use super::{Level, MAX_GPUS_PER_NODE, MAX_LEVELS, MAX_NODES, MAX_RACK_SIZE, RackId, Topology};
use crate::error::{Error, Result, ensure};
use crate::names::{Directory, Names};

const MAX_RACKS: usize = 1 << 20;
const NVL72_NODES: u32 = 18;

#[derive(Clone, Debug)]
pub struct RackSpec {
    /// The rack's domain at each level, coarse to fine, ending with its own name.
    pub path: Vec<String>,
    pub nodes: Names,
    /// Its size when whole; by default the largest rack given.
    pub size: Option<u8>,
}

/// A whole topology as one value, where memory does not matter.
#[derive(Clone, Debug)]
pub struct TopologySpec {
    pub racks: Vec<RackSpec>,
    pub levels: Option<Vec<String>>,
    pub gpus_per_node: u8,
}

/// The racks of one domain must be given together.
#[derive(Default)]
pub struct TopologyBuilder {
    levels: Vec<Level>,
    paths: Names,
    nodes: Names,
    /// Where each rack's nodes end.
    ends: Vec<u32>,
    /// Each rack's size when whole; by default the largest rack given.
    pub sizes: Vec<Option<u8>>,
}

impl TopologyBuilder {
    /// Adds a node to the rack that the next `end_rack` names.
    pub fn add_node(&mut self, name: &str) -> Result<()> {
        ensure!(
            self.nodes.len() < MAX_NODES as usize,
            Invalid,
            "the topology has over {MAX_NODES} nodes, which is the limit"
        );
        self.nodes.push_checked("node", name)
    }

    /// `path` is the rack's domain at each level, coarse to fine, ending with its own name.
    pub fn end_rack(&mut self, path: &[impl AsRef<str>], size: Option<u8>) -> Result<()> {
        let (id, depth) = (self.ends.len(), path.len());
        let joined = path.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("/");
        ensure!(
            id < MAX_RACKS,
            Invalid,
            "the topology has over {MAX_RACKS} racks, which is the limit"
        );
        if id == 0 {
            ensure!(
                (1..=MAX_LEVELS).contains(&depth),
                Invalid,
                "the topology has {depth} levels; it must have from 1 to {MAX_LEVELS}"
            );
            self.levels.resize(depth, Level::default());
        }
        let first = self.levels.len();
        ensure!(
            depth == first,
            Invalid,
            "rack {joined:?} is at depth {depth}, and the first at {first}"
        );
        let mut is_new = id == 0;
        for (at, (level, name)) in self.levels.iter_mut().zip(path).enumerate() {
            is_new = is_new
                || at + 1 == depth
                || level.names.get(level.names.len() - 1) != name.as_ref();
            if is_new {
                level.names.push_checked("domain", name.as_ref())?;
                level.starts.push(id as u32);
            }
            level.domain_of_rack.push(level.starts.len() as u32 - 1);
        }
        self.paths.check_space(&joined)?;
        self.paths.push(&joined);
        self.ends.push(self.nodes.len() as u32);
        self.sizes.push(size);
        Ok(())
    }

    pub fn paths(&self) -> &Names {
        &self.paths
    }

    pub fn build(self, level_names: Option<Vec<String>>, gpus_per_node: u8) -> Result<Topology> {
        let Self { mut levels, paths, nodes, ends: mut starts, sizes } = self;
        ensure!(
            (1..=MAX_GPUS_PER_NODE).contains(&gpus_per_node),
            Invalid,
            "gpus_per_node must be from 1 to {MAX_GPUS_PER_NODE}, not {gpus_per_node}"
        );
        ensure!(
            starts.last() > Some(&0),
            Invalid,
            "the topology has {} racks and no nodes",
            paths.len()
        );
        let level_names = name_levels(level_names, levels.len())?;
        for level in &mut levels {
            level.starts.push(paths.len() as u32);
            level.widest = lengths(&level.starts).max().unwrap_or(0);
        }
        starts.insert(0, 0);
        let largest = lengths(&starts).max().unwrap_or(0).min(MAX_RACK_SIZE.into()) as u8;
        let sizes: Vec<_> = sizes.into_iter().map(|size| size.unwrap_or(largest)).collect();
        let mut rack_of_node = Vec::with_capacity(nodes.len());
        for ((id, listed), (path, &size)) in
            (0..).zip(lengths(&starts)).zip(paths.iter().zip(&sizes))
        {
            let most = listed.max(size.into());
            ensure!(
                most <= MAX_RACK_SIZE.into(),
                Invalid,
                "rack {path:?} has {most} nodes; the limit is {MAX_RACK_SIZE}"
            );
            ensure!(
                listed <= size.into(),
                Invalid,
                "rack {path:?} lists {listed} nodes, but rack_size is {size}"
            );
            rack_of_node.extend(std::iter::repeat_n(RackId(id), listed as usize));
        }

        let paths = Directory::new(paths)
            .map_err(|(path, _)| Error::Invalid(format!("two racks have the path {path:?}")))?;
        let nodes = Directory::new(nodes).map_err(|(name, positions)| {
            let [one, other] =
                positions.map(|node| paths.names.get(rack_of_node[node as usize].0 as usize));
            Error::Invalid(format!("node {name:?} is listed twice: in {one:?} and in {other:?}"))
        })?;
        Ok(Topology {
            level_names,
            levels,
            paths,
            nodes,
            starts,
            rack_of_node,
            sizes,
            gpus_per_node,
        })
    }
}

impl Topology {
    pub fn new(spec: TopologySpec) -> Result<Self> {
        let mut builder = TopologyBuilder::default();
        for rack in &spec.racks {
            rack.nodes.iter().try_for_each(|node| builder.add_node(node))?;
            builder.end_rack(&rack.path, rack.size)?;
        }
        builder.build(spec.levels, spec.gpus_per_node)
    }

    pub fn nvl72(racks: u32, racks_per_block: u32) -> Result<Self> {
        ensure!(racks_per_block > 0, Invalid, "racks_per_block must be at least 1, not 0");
        let most = MAX_NODES / NVL72_NODES;
        ensure!(racks <= most, Invalid, "racks must be at most {most}, not {racks}");
        let (mut builder, mut name) = (TopologyBuilder::default(), String::new());
        for rack in 0..racks {
            for node in 0..NVL72_NODES {
                name.clear();
                write!(name, "r{rack}-n{node:02}").expect("a string takes any text");
                builder.add_node(&name)?;
            }
            builder.end_rack(
                &[format!("block-{}", rack / racks_per_block), format!("rack-{rack}")],
                None,
            )?;
        }
        builder.build(None, 4)
    }
}

fn lengths(starts: &[u32]) -> impl Iterator<Item = u32> {
    starts.windows(2).map(|pair| pair[1] - pair[0])
}

fn name_levels(given: Option<Vec<String>>, depth: usize) -> Result<Vec<String>> {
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
        crate::names::check_name("level", name)?;
        ensure!(!names[..position].contains(name), Invalid, "two levels are named {name:?}");
    }
    Ok(names)
}
