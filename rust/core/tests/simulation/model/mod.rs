//! A host's mirror of the state, kept from calls and actions alone, and what follows from it.
//!
//! It is slow and obvious on purpose: plain lists, counted afresh after every change.

mod avoided;
mod census;
mod claims;
mod events;
mod fit;
mod groups;
mod record;
mod recovery;
mod reserved;
mod terms;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use rackslice_core::{Job, Name, NodeId, Policy, RackId, Scheduler, Topology};

pub use census::{Census, Kind};
pub use claims::Claim;
pub use fit::Want;
pub use record::{Record, Seat, WHOLE_NODE};
pub use terms::{Terms, is_rigid_gang};

/// How long after a repair a failure counts as a repeat.
const REPEAT_WINDOW_S: f64 = 30.0 * 86_400.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub failed: bool,
    pub drained_at: Option<f64>,
    /// When a draining node must be empty, if that was given.
    pub window: Option<f64>,
    pub failures: u32,
    /// It failed while drained and empty, which leaves no mark.
    is_excused: bool,
    streak: u32,
    repaired_at: Option<f64>,
}

impl Health {
    pub fn is_usable(&self) -> bool {
        !self.failed && self.drained_at.is_none()
    }

    pub fn is_down(&self, by_failure: bool) -> bool {
        if by_failure { self.failed } else { self.drained_at.is_some() }
    }

    fn was_repaired_within(&self, seconds: f64, now: f64) -> bool {
        self.repaired_at.is_some_and(|time| now < time + seconds)
    }
}

#[derive(Clone)]
pub struct Mirror {
    pub topology: Arc<Topology>,
    pub policy: Policy,
    pub now: f64,
    pub health: Vec<Health>,
    /// The nodes that have left the topology, by name.
    absent: Arc<BTreeMap<String, Health>>,
    /// In order of arrival.
    pub jobs: Vec<Record>,
    /// It may still have groups whose last member has left.
    pub groups: BTreeMap<Name, groups::Roster>,
    pub rejections: Vec<avoided::Rejection>,
    pub census: Census,
    /// By gang nodes in a rack: how many nodes the policy keeps back there.
    spares: Vec<i32>,
    pub standby_size: u32,
    /// Set for the rungs that give a job nodes which await maintenance: the soonest such window.
    pub floor: Option<f64>,
}

impl Mirror {
    pub fn new(topology: Arc<Topology>, policy: Policy) -> Self {
        let mut mirror = Self {
            health: vec![Health::default(); topology.node_count() as usize],
            absent: Arc::default(),
            now: 0.0,
            jobs: Vec::new(),
            groups: BTreeMap::new(),
            rejections: Vec::new(),
            census: Census::default(),
            spares: Vec::new(),
            standby_size: 0,
            floor: None,
            topology,
            policy,
        };
        mirror.compile_policy();
        mirror.recount();
        mirror
    }

    /// As much as the views show: enough to draw calls from, but not to judge them.
    pub fn reread(&mut self, scheduler: &Scheduler) {
        if !Arc::ptr_eq(&self.topology, scheduler.topology()) || self.policy != *scheduler.policy()
        {
            *self = Self::new(scheduler.topology().clone(), scheduler.policy().clone());
        }
        self.now = scheduler.now();
        for (node, health) in (0..).zip(&mut self.health) {
            let status = scheduler.node(NodeId(node));
            (health.failed, health.drained_at) = (status.failed, status.draining.then_some(0.0));
        }
        self.jobs.clear();
        for name in scheduler.job_names() {
            let status = scheduler.job(&name).unwrap();
            let seats = status.nodes.iter().map(|node| self.seat_on(*node)).collect();
            self.jobs.push(Record { seats, gpus: status.gpus, ..Record::new(status.job) });
        }
        self.recount();
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.jobs.iter().position(|record| record.job.name == name)
    }

    pub fn job(&self, name: &str) -> &Record {
        &self.jobs[self.position(name).unwrap_or_else(|| panic!("the host knows no job {name}"))]
    }

    pub fn racks(&self) -> std::ops::Range<usize> {
        0..self.topology.rack_count() as usize
    }

    pub fn nodes_in(&self, rack: usize) -> std::ops::Range<usize> {
        let nodes = self.topology.nodes_in(RackId(rack as u32));
        nodes.start as usize..nodes.end as usize
    }

    /// `None` for a node that has left the topology.
    pub fn rack_of(&self, node: NodeId) -> Option<usize> {
        (node.0 < self.topology.node_count()).then(|| self.topology.rack_of(node).0 as usize)
    }

    pub fn domain(&self, level: usize, rack: usize) -> u32 {
        self.topology.domain_of(level, RackId(rack as u32))
    }

    pub fn seat_on(&self, node: Option<NodeId>) -> Seat {
        Seat { node, home: node.and_then(|node| self.rack_of(node)), is_rejected: false }
    }

    /// The seat's node, unless the job has lost it.
    pub fn held(&self, job: &Job, seat: Seat) -> Option<usize> {
        let node = seat.node.filter(|_| !seat.is_rejected)?;
        let (rack, node) = (self.rack_of(node)?, node.0 as usize);
        (!job.managed || !self.health[node].failed && seat.home == Some(rack)).then_some(node)
    }

    pub fn is_offender(&self, node: usize) -> bool {
        let health = &self.health[node];
        self.policy.repeat_failures.is_some_and(|limit| health.streak >= limit)
            && health.was_repaired_within(REPEAT_WINDOW_S, self.now)
    }

    /// How poor a choice the node's record makes it.
    pub fn doubt(&self, node: usize) -> i32 {
        if self.is_offender(node) { 2 } else { self.is_on_probation(node).into() }
    }

    pub fn is_on_probation(&self, node: usize) -> bool {
        self.health[node].was_repaired_within(self.policy.probation_s, self.now)
    }
}
