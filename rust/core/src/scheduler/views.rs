//! Read-only views of the state.

use std::sync::Arc;

use super::Scheduler;
use crate::bits::{self, Mask};
use crate::error::{Result, ensure};
use crate::fleet::{ClaimKind, Slice, Slot, Turn};
use crate::index::View;
use crate::job::{Job, Size};
use crate::load::Lane;
use crate::names::Name;
use crate::placement::{Request, most_in_view, standby_with};
use crate::policy::Policy;
use crate::topology::{NodeId, RackId, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobState {
    Queued,
    Running,
    Stalled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobStatus {
    pub job: Job,
    pub state: JobState,
    pub nodes: Vec<Option<NodeId>>,
    /// Bit `i` is GPU `i`. Zero for a job of whole nodes.
    pub gpus: u16,
    pub evictions: u32,
    pub group: Option<Name>,
}

/// Something that waits.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub job: Name,
    pub kind: ClaimKind,
    pub since: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeStatus {
    pub failed: bool,
    pub draining: bool,
    pub jobs: Vec<Name>,
    pub gpus_protected: u8,
    pub gpus_borrowed: u8,
    pub failures: u32,
    pub on_probation: bool,
    pub repeat_offender: bool,
}

/// In the masks, bit `i` is the rack's `i`-th node. A node of tasks may be protected and borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RackStatus {
    pub protected: Mask,
    pub borrowed: Mask,
    pub failed: Mask,
    pub draining: Mask,
    /// The nodes that the policy keeps back, dead ones included.
    pub reserve: u8,
    /// On how many more nodes any protected work may be placed.
    pub room: u8,
}

impl Scheduler {
    pub fn topology(&self) -> &Arc<Topology> {
        self.fleet.topology()
    }

    pub fn policy(&self) -> &Policy {
        self.fleet.policy()
    }

    pub fn now(&self) -> f64 {
        self.fleet.now()
    }

    pub fn has_job(&self, name: &str) -> bool {
        self.fleet.jobs().find(name).is_some()
    }

    pub fn job_count(&self) -> usize {
        self.fleet.jobs().len()
    }

    /// In order of arrival.
    pub fn job_names(&self) -> Vec<Name> {
        self.fleet
            .jobs()
            .slots()
            .into_iter()
            .map(|slot| self.fleet.job(slot).name.clone())
            .collect()
    }

    /// The claims, in the order in which they are served.
    pub fn waiting(&self) -> Vec<Claim> {
        let claim = |(turn, since): (Turn, f64)| Claim {
            job: self.fleet.job(turn.slot).name.clone(),
            kind: turn.kind,
            since,
        };
        self.claims.all(&self.fleet).into_iter().map(claim).collect()
    }

    /// In rank order. Empty for a queued job.
    pub fn nodes_of(&self, name: &str) -> Result<Vec<Option<NodeId>>> {
        Ok(self.fleet.nodes_of(self.fleet.jobs().slot_of(name)?))
    }

    /// The nodes that a swap could use, lent or idle. Only protected jobs have any.
    pub fn spares_of(&self, name: &str) -> Result<Vec<NodeId>> {
        let (fleet, slot) = (&self.fleet, self.fleet.jobs().slot_of(name)?);
        let racks = fleet.all_racks_of(slot).into_iter().filter(|_| fleet.job(slot).is_protected());
        let until = fleet.first_to_leave(slot);
        let spares = |id| {
            let rack = fleet.rack(id);
            rack.nodes(
                (rack.usable | fleet.open_until(id, until))
                    & !rack.protected
                    & !fleet.avoided(slot, id),
            )
        };
        Ok(racks.flat_map(spares).collect())
    }

    pub fn job(&self, name: &str) -> Result<JobStatus> {
        let slot = self.fleet.jobs().slot_of(name)?;
        let record = self.fleet.record(slot);
        Ok(JobStatus {
            job: record.job.clone(),
            state: self.state_of(slot),
            nodes: self.fleet.nodes_of(slot),
            gpus: record.slices.first().map_or(0, Slice::gpus),
            evictions: record.life.evictions,
            group: record.group.map(|group| self.fleet.roster(group).name.clone()),
        })
    }

    pub(super) fn state_of(&self, slot: Slot) -> JobState {
        match &self.fleet.record(slot).slices[..] {
            [] => JobState::Queued,
            slices if slices.iter().any(Slice::is_damaged) => JobState::Stalled,
            _ => JobState::Running,
        }
    }

    pub fn node(&self, node: NodeId) -> NodeStatus {
        let (fleet, rack) = (&self.fleet, self.fleet.rack(self.fleet.topology().rack_of(node)));
        let is_in = |mask: Mask| mask & rack.bit(node) != 0;
        let [gpus_protected, gpus_borrowed] = self.gpus_held(node);
        NodeStatus {
            failed: is_in(rack.failed),
            draining: fleet.health().drained_at.contains_key(&node),
            jobs: fleet
                .holders(node)
                .into_iter()
                .map(|(slot, _)| fleet.job(slot).name.clone())
                .collect(),
            gpus_protected,
            gpus_borrowed,
            failures: fleet.health().histories.get(&node).map_or(0, |history| history.failures),
            on_probation: is_in(rack.probation),
            repeat_offender: is_in(rack.offenders),
        }
    }

    /// How many of a node's GPUs protected and unmanaged jobs hold, and how many borrowers do.
    pub fn gpus_held(&self, node: NodeId) -> [u8; 2] {
        let (topology, held) = (self.fleet.topology(), self.fleet.gpus_of(node));
        let rack = self.fleet.rack(topology.rack_of(node));
        [(rack.protected, held.protected), (rack.borrowed, held.borrowed)].map(|(nodes, gpus)| {
            let is_whole = nodes & !rack.shared & rack.bit(node) != 0;
            if is_whole { topology.gpus_per_node() } else { bits::count(gpus.into()) }
        })
    }

    pub fn rack(&self, id: RackId) -> RackStatus {
        let (rack, rules) = (self.fleet.rack(id), self.fleet.rules());
        RackStatus {
            protected: rack.protected,
            borrowed: rack.borrowed,
            failed: rack.failed,
            draining: self.fleet.draining(id),
            reserve: rules.spares(&rack.load()).min(rack.size.into()) as u8,
            room: rules.room(Lane::SINGLE, rack.size, rack.load()),
        }
    }

    /// The slices that the policy holds back now.
    pub fn standby(&self) -> u32 {
        standby_with(&self.fleet, 0).min(self.fleet.totals().whole)
    }

    /// How many more protected slices of this size could be placed.
    pub fn capacity(&self, slice_size: u32) -> Result<u32> {
        ensure!(slice_size > 0, Invalid, "slice_size must be at least 1, not 0");
        let (fleet, size) = (&self.fleet, slice_size.min(255));
        let job = Job { slice_size: size, ..Job::new("", Size::Nodes(size)) };
        let lane = fleet.plain_lane(&job);
        let fit_with = |slices: u32| {
            let standby = standby_with(fleet, if job.is_rigid_gang() { slices * size } else { 0 });
            let request = Request {
                standby: standby.min(fleet.totals().whole),
                ..Request::anywhere(lane, size as u8)
            };
            most_in_view(fleet, &request, View::Free)
        };
        // An "auto" standby grows with what is placed, so look for the most that leaves its own.
        let (mut fits, mut most) = (0, fit_with(0));
        if fit_with(most) >= most {
            return Ok(most);
        }
        while fits < most {
            let middle = (fits + most).div_ceil(2);
            if fit_with(middle) >= middle { fits = middle } else { most = middle - 1 }
        }
        Ok(fits)
    }
}
