//! How often this fleet's nodes really fail, and how many spares that makes worth a job's while.
//!
//! Automatic spares give a job a spare in each rack for as long as that saves more node-time than
//! it costs. A stall is taken to last two hours, or the job's `duration_s` if that is less. Only a
//! job that could do with two spares, or asks for as many, counts toward an automatic standby. Any
//! other that is no larger than a standby slice leaves that standby alone when it loses a node: on
//! a busy fleet the rack that it broke would be filled for good.
//!
//! The rates start from `unavailability`. Failures at one moment count as one, and what has been
//! seen loses half its weight every 30 days. A job's reserve is set from what was known when it
//! came, and is never so large that a quarter fewer of its slices would fit.

use crate::job::Job;
use crate::load::MAX_OWN_SPARES;
use crate::policy::Policy;
use crate::risk::chance_of_more;

const DAY_S: f64 = 86_400.0;
/// Until a fleet has shown its own, the policy's `unavailability` is taken to come from repairs of
/// this length, and weighs as much as so many node-days of watching.
const ASSUMED_REPAIR_S: f64 = 4.0 * DAY_S;
const ASSUMED_NODE_S: f64 = 1000.0 * DAY_S;
/// When `watched_s` passes this, all the sums are halved. After the first time, that is every 30
/// days.
const MEMORY_S: f64 = 60.0 * DAY_S;
/// How long a job with no spare is taken to wait for a repair or for room in another rack.
const STALL_S: f64 = 2.0 * 3600.0;

/// What has been seen of the fleet's failures.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Failures {
    pub watched_s: f64,
    /// The same summed over the nodes, and over those that were down.
    pub node_s: f64,
    pub down_s: f64,
    pub count: f64,
    /// Whether one has been counted at the present time. No spare helps against the rest of an outage.
    pub is_counted: bool,
}

/// A node's failures in a second, and the share of the time for which it is down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hazard {
    pub rate: f32,
    pub down: f32,
}

impl Failures {
    #[inline]
    pub fn note(&mut self) {
        self.count += f64::from(!std::mem::replace(&mut self.is_counted, true));
    }

    /// A gap counts for a day at most, since a host's first time may be any.
    #[inline]
    pub fn watch(&mut self, gap_s: f64, nodes: u32, down: u32) {
        let gap_s = gap_s.min(DAY_S);
        self.is_counted = false;
        self.watched_s += gap_s;
        self.node_s += gap_s * f64::from(nodes);
        self.down_s += gap_s * f64::from(down);
        if self.watched_s > MEMORY_S {
            for sum in [&mut self.watched_s, &mut self.node_s, &mut self.down_s, &mut self.count] {
                *sum /= 2.0;
            }
        }
    }

    pub fn hazard(&self, policy: &Policy) -> Hazard {
        let (node_s, assumed_down_s) =
            (self.node_s + ASSUMED_NODE_S, policy.unavailability * ASSUMED_NODE_S);
        Hazard {
            rate: ((self.count + assumed_down_s / ASSUMED_REPAIR_S) / node_s).min(1.0) as f32,
            down: ((self.down_s + assumed_down_s) / node_s).min(0.5) as f32,
        }
    }
}

impl Hazard {
    /// A spare costs one node. It is worth that while it saves more: all the job's nodes, for a stall,
    /// whenever a slice loses a node with the earlier spares used up. An elastic job does not stall.
    pub fn spares_for(self, job: &Job) -> u8 {
        if !job.is_rigid_gang() {
            return 0;
        }
        let size = job.slice_size.min(job.ranks()).min(128);
        let stall_s = job.duration_s.map_or(STALL_S, |duration_s| duration_s.min(STALL_S));
        let loss = f64::from(job.ranks()) * f64::from(size) * f64::from(self.rate) * stall_s;
        let at_least = |down: u32| match down {
            0 => 1.0,
            _ => chance_of_more(down - 1, size + down, self.down.into()),
        };
        (0..MAX_OWN_SPARES).take_while(|spares| loss * at_least((*spares).into()) > 1.0).count()
            as u8
    }
}
