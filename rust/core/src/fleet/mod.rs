//! Who holds what, and the indexes of it. Nothing here decides anything.
//!
//! Every change of a holding goes through `ledger`, whose [`Fleet::put`], [`Fleet::push`] and
//! [`Fleet::pop`] keep the indexes true.
//!
//! A rack is a handful of 128-bit masks. Its **room** is how many more nodes some kind of work may
//! take there, and a few bits of **grade** say how good a choice it is: its healthy spares, whether
//! borrowers or offenders are in the way. For each kind of work, or **lane**, a `ClassIndex` keeps
//! one hierarchical bitmap for each room and grade. The best rack for a slice is the first bit of
//! the best class, whatever the size of the fleet. The same structure indexes partly used nodes by
//! free GPUs.
//!
//! A job of several slices needs counts for each block and zone, and those depend on its slice
//! size. A `FitTree` is built the first time that a size is asked for, in one pass over the racks,
//! and then catches up only with the racks that have changed. The 32 most recently used are kept.
//!
//! Each lane has three **views**: the free room, the part of it that is not reserved, and the room
//! that will be unreserved once the work there has left. Only protected work's free room is kept up
//! to date at every change. The other indexes, and that of preemption's victims, catch up when they
//! are asked for. A rack keeps its first owner beside its masks, so a fleet of whole slices never
//! touches the table by node.
//!
//! A job with its own reserve, or an exclusive one, has a lane that is made when first needed. A
//! rack's load counts its nodes for each size of reserve, so that the largest can be read from a
//! sum.
//!
//! While room is sought for a job, the fleet is seen through its `lens`, which shows the nodes and
//! racks as that job may use them. A rack's holds are for several jobs, so they do without the lens
//! and count each job's nodes themselves.
//!
//! Other words that the whole crate uses:
//!
//! - A **gang** is a protected job whose slices have more than one node. It is **rigid** if it
//!   cannot shrink, and so stalls when it finds no node.
//! - A **seat** is one rank's place in a slice, with or without a node.
//! - A **turn** is a claim's place in the order of service. A **hold** is the room that a claim has
//!   reserved in one rack for one slice.
//! - There are two **sides**, borrowers and all other work. A hold binds only its own side.
//! - A **whole** rack has room for a standby slice, and work that takes that room **breaks** it.
//! - Sorted sets keep a time **by its bits**: `f64::to_bits` keeps the order of numbers that are
//!   not negative.

mod askers;
mod audit;
mod avoidance;
mod choosy;
mod groups;
mod health;
mod holds;
mod indexing;
mod jobs;
mod lagging;
mod lanes;
mod ledger;
mod lens;
mod rack;
mod read_ahead;
mod rules;
mod windows;

mod residents;
mod slice;
mod slot_table;
mod turn;
mod turn_map;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use groups::{GroupId, Roster};
pub use health::{Absentee, Health, History};
pub use holds::{Hold, Holds, Part, Prospect, Viewer, Wait};
pub use jobs::{Jobs, Life, NEVER, Record, Slot};
pub use rack::Rack;
pub use residents::Resident;
pub use rules::Rules;
pub use slice::{Seat, Seats, Slice};
pub use turn::{ClaimKind, Turn};
pub use turn_map::TurnMap;

use crate::bits;
use crate::error::Result;
use crate::index::{ClassIndex, FitCache, FitTree, Measure, VIEWS, View, index_number};
use crate::job::Job;
use crate::load::{Lane, Work};
use crate::names::Name;
use crate::policy::{Policy, Spares};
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
    /// Racks that a protected or unmanaged job has to itself.
    pub exclusive: u32,
    /// Racks with protected tasks, on no more than half their nodes.
    pub thin: u32,
    /// By plain lane and room: the racks that would have that room if they were empty.
    pub by_empty_room: [[u32; MAX_RACK_SIZE as usize + 1]; 3],
}

#[derive(Clone, Debug)]
pub struct Fleet {
    topology: Arc<Topology>,
    policy: Policy,
    rules: Rules,
    standby_model: StandbyModel,
    now: f64,
    jobs: Jobs,
    health: Health,
    holds: Holds,
    avoidance: avoidance::Avoidance,
    lens: lens::Lens,
    lanes: lanes::Lanes,
    /// Whether any task has ever been among its rack's askers.
    has_asking_tasks: bool,
    groups: groups::Groups,
    choosy: choosy::Choosy,

    racks: Vec<Rack>,
    /// By node that is in its rack's `in_owner_table`.
    owners: Vec<rack::Owner>,
    /// By node held GPU by GPU: its `NodeGpus`, and the slot on each GPU.
    node_gpus: Vec<[u16; 3]>,
    gpu_owners: Vec<Slot>,

    /// Racks by room, for each lane in each view.
    indexes: Vec<ClassIndex>,
    clearable: ClassIndex,
    /// Partly used nodes by free GPUs: for protected tasks, graded by how many of those are not
    /// lent; and for borrowers, graded by whether a protected task is there.
    part_used: [ClassIndex; 2],
    lagging: lagging::Lagging,
    fits: FitCache,
    totals: Totals,
    /// (rack, slot, slice) for the managed slices that wait for a node in a rack.
    vacancies: BTreeSet<(RackId, Slot, u32)>,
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
            holds: Holds::new(rack_count),
            avoidance: Default::default(),
            lens: Default::default(),
            lanes: Default::default(),
            has_asking_tasks: false,
            groups: Default::default(),
            choosy: Default::default(),
            racks: topology.racks().map(empty_rack).collect(),
            owners: vec![[0; 2]; node_count as usize],
            node_gpus: vec![[0; 3]; node_count as usize],
            gpu_owners: vec![0; node_count as usize * usize::from(gpus)],
            indexes: vec![rack_index(); VIEWS * usize::from(Lane::PLAIN)],
            clearable: rack_index(),
            part_used: std::array::from_fn(|_| ClassIndex::new(node_count, gpus)),
            lagging: lagging::Lagging::new(&topology, &policy, &rules),
            fits: FitCache::new(rack_count),
            totals: Totals {
                whole: 0,
                exposed: 0,
                rigid_nodes: 0,
                exclusive: 0,
                thin: 0,
                by_empty_room: [[0; _]; 3],
            },
            vacancies: BTreeSet::new(),
            rules,
            policy,
            topology,
        };
        for rack in fleet.topology.racks() {
            fleet.count_empty_room(
                fleet.rack(rack).size,
                None,
                bits::count(fleet.rack(rack).usable),
            );
            fleet.reindex(rack);
        }
        fleet.catch_up(Lane::BORROW, View::Free);
        fleet
    }

    #[inline]
    pub fn topology(&self) -> &Arc<Topology> {
        &self.topology
    }

    #[inline]
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    #[inline]
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    #[inline]
    pub fn standby_model(&self) -> &StandbyModel {
        &self.standby_model
    }

    #[inline]
    pub fn now(&self) -> f64 {
        self.now
    }

    #[inline]
    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    #[inline]
    pub fn record(&self, slot: Slot) -> &Record {
        &self.jobs[slot]
    }

    #[inline]
    pub fn job(&self, slot: Slot) -> &Job {
        &self.jobs[slot].job
    }

    #[inline]
    pub fn health(&self) -> &Health {
        &self.health
    }

    #[inline]
    pub fn holds(&self) -> &Holds {
        &self.holds
    }

    #[inline]
    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// The racks with movable work, by the room that they would have without it.
    pub fn clearable(&self) -> &ClassIndex {
        &self.clearable
    }

    #[inline]
    pub fn rack(&self, rack: RackId) -> &Rack {
        &self.racks[rack.0 as usize]
    }

    /// Racks by room. See [`Fleet::catch_up`].
    #[inline]
    pub fn index(&self, lane: Lane, view: View) -> &ClassIndex {
        &self.indexes[index_number(lane, view)]
    }

    /// Partly used nodes by free GPUs.
    #[inline]
    pub fn part_used(&self, lane: Lane, view: View) -> &ClassIndex {
        let indexes = if view == View::Free { &self.part_used } else { &self.lagging.open_nodes };
        &indexes[usize::from(lane.borrows())]
    }

    /// The slices that fit in each domain, with the fleet again for a caller that reads both.
    pub fn fit_tree(&mut self, measure: Measure) -> (&Self, &FitTree) {
        self.fits.tree(&self.topology, &self.indexes, measure);
        (self, self.fits.latest())
    }

    /// The room that the rack would have, as healthy as it is, if it were empty.
    pub fn empty_room(&self, lane: Lane, rack: RackId) -> u8 {
        let rack = self.rack(rack);
        self.rules.empty_room(lane, rack.size, bits::count(rack.usable))
    }

    /// Adds a job that holds nothing yet, as the latest arrival.
    #[inline(always)]
    pub fn add_job(&mut self, job: &Job) -> Result<Slot> {
        self.check_unclaimed(&job.name)?;
        let slot = self.jobs.insert(job)?;
        self.join_lane(slot);
        if job.avoid().is_some() {
            self.read_avoid(slot);
        }
        Ok(slot)
    }

    /// Takes back the last `add_job`, leaving no trace.
    pub fn withdraw_job(&mut self, slot: Slot) {
        self.forget_avoided(slot);
        self.leave_lane(slot);
        self.leave_group(slot);
        self.jobs.withdraw(slot);
    }

    /// Forgets a job that holds nothing, and returns its name.
    #[inline(always)]
    pub fn remove_job(&mut self, slot: Slot) -> Name {
        self.forget_avoided(slot);
        self.leave_lane(slot);
        self.leave_group(slot);
        self.jobs.remove(slot)
    }

    #[inline]
    pub fn life_mut(&mut self, slot: Slot) -> &mut Life {
        &mut self.jobs[slot].life
    }

    /// For a restore, before the job holds anything.
    pub fn set_life(&mut self, slot: Slot, life: Life) {
        self.leave_lane(slot);
        self.jobs[slot].life = life;
        self.join_lane(slot);
    }

    /// Notes the call that gave a job nodes.
    #[inline]
    pub fn mark_seated(&mut self, slot: Slot, call: u64) {
        self.jobs[slot].seated_in = call;
    }

    /// For a restore: the next job to be added gets this arrival.
    pub fn set_next_arrival(&mut self, arrival: u64) {
        self.jobs.next_arrival = arrival;
    }

    /// Takes over another fleet's jobs, and returns each one's slices for the caller to `push`.
    pub fn inherit_jobs(&mut self, old: &Self) -> Vec<(Slot, Vec<Slice>)> {
        self.jobs = old.jobs.clone();
        let slots = self.jobs.slots().into_iter();
        self.groups = old.groups.clone();
        // The same lanes keep their numbers, which an audit compares.
        let is_same = |lane: &&Lane| old.policy == self.policy || lane.work == Work::Escorted;
        for lane in Vec::from_iter(old.lanes.made.iter().filter(is_same)) {
            self.make_lane(*lane);
        }
        for slot in slots.clone() {
            self.inherit_avoided(old, slot);
            let record = &mut self.jobs[slot];
            record.life.hazard = record.life.hazard.filter(|_| self.policy.spares == Spares::Auto);
            record.forgoes_standby = false;
            self.join_lane(slot);
        }
        slots.map(|slot| (slot, std::mem::take(&mut self.jobs[slot].slices).into_vec())).collect()
    }

    /// Takes an equal topology in place of its own, so that the two are shared.
    pub fn share_topology(&mut self, topology: Arc<Topology>) {
        self.topology = topology;
    }
}
