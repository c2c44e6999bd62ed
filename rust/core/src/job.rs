//! What a job asks for.

use std::sync::Arc;

use crate::error::{Result, check_seconds, ensure};
use crate::load::MAX_OWN_SPARES;
use crate::names::{Name, check_name};
use crate::topology::{MAX_GPUS_PER_NODE, MAX_NODES, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    /// Whole nodes.
    Nodes(u32),
    /// GPUs of one node.
    Gpus(u8),
}

/// Where a job may run. It holds names, so that it outlives a change of topology.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub within: Option<String>,
    pub racks: Option<Vec<String>>,
    pub avoid: Option<Vec<String>>,
    /// The level of which no domain takes two of its slices. `Job::spread` is then set too.
    pub spread: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: Name,
    pub size: Size,
    pub slice_size: u32,
    pub min_nodes: Option<u32>,
    pub priority: i32,
    pub preemptible: bool,
    pub movable: bool,
    pub spread: bool,
    pub managed: bool,
    pub exclusive: bool,
    /// `None` is the policy's reserve.
    pub spares: Option<u8>,
    pub duration_s: Option<f64>,
    pub scope: Option<Arc<Scope>>,
}

impl Job {
    pub fn new(name: impl Into<Name>, size: Size) -> Self {
        Self {
            name: name.into(),
            size,
            slice_size: 16,
            min_nodes: None,
            priority: 0,
            preemptible: false,
            movable: false,
            spread: false,
            managed: true,
            exclusive: false,
            spares: None,
            duration_s: None,
            scope: None,
        }
    }

    /// Checks all that does not depend on a fleet.
    #[inline]
    pub fn check(&self) -> Result<()> {
        let Self { name, slice_size, .. } = self;
        check_name("job", name)?;
        ensure!(
            (1..=MAX_NODES).contains(slice_size),
            Invalid,
            "job {name:?}: slice_size must be from 1 to {MAX_NODES}, not {slice_size}"
        );
        match (self.size, self.min_nodes) {
            (Size::Nodes(nodes), least) => {
                ensure!(
                    (1..=MAX_NODES).contains(&nodes),
                    Invalid,
                    "job {name:?}: nodes must be from 1 to {MAX_NODES}, not {nodes}"
                );
                let least = least.unwrap_or(nodes);
                ensure!(
                    (1..=nodes).contains(&least),
                    Invalid,
                    "job {name:?}: min_nodes must be from 1 to its {nodes} nodes, not {least}"
                );
            }
            (Size::Gpus(gpus), least) => {
                ensure!(
                    (1..=MAX_GPUS_PER_NODE).contains(&gpus),
                    Invalid,
                    "job {name:?}: gpus must be from 1 to {MAX_GPUS_PER_NODE}, not {gpus}"
                );
                ensure!(least.is_none(), Invalid, "job {name:?}: min_nodes needs nodes, not gpus");
            }
        }
        let spares = self.spares.unwrap_or(0);
        ensure!(
            spares <= MAX_OWN_SPARES,
            Invalid,
            "job {name:?}: spares must be from 0 to {MAX_OWN_SPARES}, not {spares}"
        );
        if let Some(scope) = &self.scope {
            ensure!(
                scope.racks.as_ref().is_none_or(|racks| !racks.is_empty()),
                Invalid,
                "job {name:?}: racks is empty; leave it out to allow every rack"
            );
            ensure!(
                self.spread || scope.spread.is_none(),
                Invalid,
                "job {name:?} names a level to spread over, and is not spread"
            );
        }
        self.duration_s.map_or(Ok(()), |duration_s| check_seconds("duration_s", duration_s))
    }

    /// Checks the job, and that the level, racks and nodes that it names exist.
    #[inline]
    pub(crate) fn check_on(&self, topology: &Topology) -> Result<()> {
        self.check()?;
        if self.scope.is_some() { self.check_scope(topology) } else { Ok(()) }
    }

    #[cold]
    fn check_scope(&self, topology: &Topology) -> Result<()> {
        let name = &self.name;
        for level in self.within().into_iter().chain(self.spread_level()) {
            ensure!(
                topology.find_level(level).is_some(),
                Unknown,
                "job {name:?}: no level is named {level:?}; the levels are {:?}",
                topology.levels()
            );
        }
        for rack in self.racks().into_iter().flatten() {
            ensure!(
                topology.find_rack(rack).is_some(),
                Unknown,
                "job {name:?}: no rack has the path {rack:?}; paths look like {:?}",
                topology.rack_path(crate::RackId(0))
            );
        }
        self.check_avoid(topology, None)
    }

    /// Checks that the nodes of `avoid` exist, but for those that an earlier request had too.
    pub(crate) fn check_avoid(&self, topology: &Topology, earlier: Option<&Self>) -> Result<()> {
        let known = earlier.and_then(Self::avoid).unwrap_or_default();
        for node in self.avoid().into_iter().flatten() {
            ensure!(
                topology.find_node(node).is_some() || known.contains(node),
                Unknown,
                "job {:?}: avoid has {node:?}, and no node is named that",
                self.name
            );
        }
        Ok(())
    }

    pub fn avoid(&self) -> Option<&[String]> {
        self.scope.as_ref()?.avoid.as_deref()
    }

    pub fn within(&self) -> Option<&str> {
        self.scope.as_ref()?.within.as_deref()
    }

    pub fn spread_level(&self) -> Option<&str> {
        self.scope.as_ref()?.spread.as_deref()
    }

    pub fn racks(&self) -> Option<&[String]> {
        self.scope.as_ref()?.racks.as_deref()
    }

    /// Its ranks at full size. A job that asks for GPUs has one.
    #[inline]
    pub fn ranks(&self) -> u32 {
        match self.size {
            Size::Nodes(nodes) => nodes,
            Size::Gpus(_) => 1,
        }
    }

    /// The smallest size at which it starts: whole slices, or all of it.
    pub(crate) fn least_ranks(&self) -> u32 {
        self.min_nodes
            .map_or(self.ranks(), |least| least.next_multiple_of(self.slice_size).min(self.ranks()))
    }

    /// Unmanaged work is never evicted, so it is no borrower whatever it says.
    #[inline]
    pub(crate) fn borrows(&self) -> bool {
        self.preemptible && self.managed
    }

    /// Whether it has spares and is repaired.
    #[inline]
    pub(crate) fn is_protected(&self) -> bool {
        !self.preemptible && self.managed
    }

    /// Whether a lost node must be replaced from its own rack. Only such work needs pooled spares.
    #[inline]
    pub(crate) fn is_gang(&self) -> bool {
        self.is_protected() && self.ranks().min(self.slice_size) > 1
    }

    /// Whether it stalls when its rack runs out of spares. Only such work needs standby.
    #[inline]
    pub(crate) fn is_rigid_gang(&self) -> bool {
        self.is_gang() && (self.min_nodes.is_none() || self.least_ranks() == self.ranks())
    }
}
