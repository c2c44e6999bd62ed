//! Which node is down when: from a trace or a generator, as one ordered list of events.

mod generator;
mod trace;

use rackslice_core::{NodeId, Topology};
use rand::SeedableRng;
use serde::Deserialize;

pub use generator::Generator;
pub use trace::Trace;

use crate::Random;

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Faults {
    None,
    Trace(Trace),
    Generated(Generator),
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub struct Outage {
    pub node: u32,
    pub start_s: f64,
    pub end_s: f64,
}

impl Faults {
    /// The outages that touch the run, by node and then by time. Those of one node never meet.
    pub fn outages(&self, topology: &Topology, duration_s: f64, seed: u64) -> Vec<Outage> {
        let random = &mut Random::seed_from_u64(seed);
        let mut outages = match self {
            Self::None => Vec::new(),
            Self::Trace(trace) => trace.lay_out(topology.node_count(), duration_s, random),
            Self::Generated(generator) => generator.generate(topology, duration_s, random),
        };
        outages.retain(|outage| outage.end_s >= 0.0 && outage.start_s < duration_s);
        outages.sort_by(|a, b| a.node.cmp(&b.node).then(a.start_s.total_cmp(&b.start_s)));
        outages.dedup_by(|later, earlier| {
            let meet = later.node == earlier.node && later.start_s <= earlier.end_s;
            if meet {
                earlier.end_s = earlier.end_s.max(later.end_s);
            }
            meet
        });
        outages
    }
}

/// Failures and repairs still to come, each with the next one last.
pub(crate) struct Timeline {
    pub failures: Events,
    pub repairs: Events,
}

pub(crate) struct Events(Vec<(f64, NodeId)>);

impl Timeline {
    pub fn new(outages: &[Outage]) -> Self {
        let events = |time: fn(&Outage) -> f64| {
            let mut events: Vec<_> = outages.iter().map(|o| (time(o), NodeId(o.node))).collect();
            events.sort_by(|a, b| b.0.total_cmp(&a.0));
            Events(events)
        };
        Self { failures: events(|o| o.start_s.max(0.0)), repairs: events(|o| o.end_s) }
    }

    pub fn next_s(&self) -> f64 {
        self.failures.next_s().min(self.repairs.next_s())
    }
}

impl Events {
    fn next_s(&self) -> f64 {
        self.0.last().map_or(f64::INFINITY, |event| event.0)
    }

    pub fn take_due(&mut self, now: f64) -> Vec<NodeId> {
        std::iter::from_fn(|| self.0.pop_if(|event| event.0 <= now)).map(|event| event.1).collect()
    }
}
