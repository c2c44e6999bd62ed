//! Who holds what. Later modules add the decisions, as methods of [`Fleet`].
//!
//! Every change of a holding goes through `ledger`, whose [`Fleet::put`], [`Fleet::push`] and
//! [`Fleet::pop`] keep the indexes true and can be undone. That is what makes dry runs and
//! all-or-nothing plans cheap.

mod audit;
mod health;
mod indexing;
mod jobs;
mod ledger;
mod rack;
mod read_ahead;
mod report;
mod residents;
mod slice;
mod slot_table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use health::{Health, History};
pub use jobs::{Jobs, Life, NEVER, Record, Slot, Turn};
pub use rack::{Rack, Rules};
pub use residents::Resident;
pub use slice::{Seat, Seats, Slice};

use crate::action::Actions;
use crate::bits;
use crate::index::{ClassIndex, FitCache, Lane};
use crate::job::Job;
use crate::policy::Policy;
use crate::risk::StandbyModel;
use crate::topology::{MAX_RACK_SIZE, RackId, Topology};

/// Sums over the racks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Totals {
    /// Racks with room for a standby slice.
    pub whole: u32,
    /// Racks where a rigid gang has no spare left, and the nodes of all rigid gangs.
    pub exposed: u32,
    pub rigid_nodes: u32,
    /// By lane and room: the racks that would have that room if they were empty.
    pub by_empty_room: [[u32; MAX_RACK_SIZE as usize + 1]; 3],
}

#[derive(Clone, Debug)]
pub struct Fleet {
    pub topology: Arc<Topology>,
    pub policy: Policy,
    pub rules: Rules,
    pub standby_model: StandbyModel,
    pub now: f64,
    pub jobs: Jobs,
    pub health: Health,
    /// What the call in progress has decided so far.
    pub actions: Actions,
    /// Other protected jobs are decided in this call too, so not even ties go by the borrowers.
    pub is_blind: bool,

    racks: Vec<Rack>,
    /// By node that its rack has `tabled`.
    owners: Vec<rack::Owner>,
    /// By node held GPU by GPU: its `NodeGpus`, and the slot on each GPU.
    node_gpus: Vec<[u16; 3]>,
    gpu_owners: Vec<Slot>,

    /// Racks by room, for each [`Lane`].
    pub lanes: [ClassIndex; 3],
    /// The racks that have changed since the borrowers' lane last caught up.
    stale: Vec<RackId>,
    pub clearable: ClassIndex,
    /// Partly used nodes by free GPUs: for protected tasks, graded by how many of those are not
    /// lent; and for borrowers, graded by whether a protected task is there.
    pub part_protected: ClassIndex,
    pub part_borrowed: ClassIndex,
    pub fits: FitCache,
    pub totals: Totals,
    /// The managed slices that lack a node, in the order of their recovery.
    pub damaged: BTreeSet<(Turn, u32)>,
    /// How many protected slices of each priority each rack holds. Kept only if the policy preempts.
    pub priorities: BTreeMap<(i32, RackId), u32>,

    journal: Vec<ledger::Undo>,
    open_trials: u32,
}

impl Fleet {
    /// An empty, healthy fleet.
    pub fn new(topology: Arc<Topology>, policy: Policy) -> Self {
        let (rack_count, node_count) = (topology.rack_count(), topology.node_count());
        let gpus = topology.gpus_per_node();
        let rules = Rules::new(&topology, &policy);
        let rack_index = || ClassIndex::new(rack_count, rules.largest_rack);
        let empty_rack = |rack| {
            let nodes = topology.nodes_in(rack);
            let (size, usable) = (topology.rack_size(rack), bits::first(nodes.len() as u32));
            Rack { first: nodes.start, size, usable, ..Rack::default() }
        };
        let mut fleet = Self {
            standby_model: StandbyModel::new(&policy, &rules.reserve, rules.standby_size),
            now: 0.0,
            jobs: Jobs::default(),
            health: Health::default(),
            actions: Actions::new(),
            is_blind: false,
            racks: topology.racks().map(empty_rack).collect(),
            owners: vec![[0; 2]; node_count as usize],
            node_gpus: vec![[0; 3]; node_count as usize],
            gpu_owners: vec![0; node_count as usize * usize::from(gpus)],
            lanes: std::array::from_fn(|_| rack_index()),
            stale: Vec::new(),
            clearable: rack_index(),
            part_protected: ClassIndex::new(node_count, gpus),
            part_borrowed: ClassIndex::new(node_count, gpus),
            fits: FitCache::new(rack_count),
            totals: Totals { whole: 0, exposed: 0, rigid_nodes: 0, by_empty_room: [[0; _]; 3] },
            damaged: BTreeSet::new(),
            priorities: BTreeMap::new(),
            journal: Vec::new(),
            open_trials: 0,
            rules,
            policy,
            topology,
        };
        for rack in fleet.topology.racks() {
            fleet.count_empty_room(rack, 1);
            fleet.reindex(rack);
        }
        fleet.catch_up(Lane::Borrow);
        fleet
    }

    #[inline]
    pub fn rack(&self, rack: RackId) -> &Rack {
        &self.racks[rack.0 as usize]
    }

    #[inline]
    pub fn lane_of(&self, job: &Job) -> Lane {
        if job.borrows() {
            Lane::Borrow
        } else if self.rules.reserve.is_pooled() && !job.is_gang() {
            Lane::Single
        } else {
            Lane::Gang
        }
    }

    #[inline]
    pub fn index(&self, lane: Lane) -> &ClassIndex {
        debug_assert!(lane != Lane::Borrow || self.stale.is_empty(), "the lane must catch up");
        &self.lanes[lane as usize]
    }

    pub fn room(&self, lane: Lane, rack: RackId) -> u8 {
        self.index(lane).class_of(rack.0).room()
    }

    /// The room that the rack would have, as healthy as it is, if it were empty.
    pub fn empty_room(&self, lane: Lane, rack: RackId) -> u8 {
        let rack = self.rack(rack);
        self.rules.empty_room(lane, rack.size, bits::count(rack.usable))
    }

    /// Hides these racks' room from protected work, or shows it again.
    pub fn withhold(&mut self, racks: &[RackId], withheld: bool) {
        for &rack in racks {
            self.racks[rack.0 as usize].withheld = withheld;
            self.reindex(rack);
            for node in self.rack(rack).nodes(self.rack(rack).shared) {
                self.reindex_node(rack, node);
            }
        }
    }
}
