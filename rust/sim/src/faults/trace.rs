//! A recorded fault trace, laid on a fleet of any size for a run of any length.

use rand::RngExt;
use rand::seq::SliceRandom;
use serde::Deserialize;

use super::Outage;
use crate::Random;

#[derive(Debug, Clone, Deserialize)]
pub struct Trace {
    /// Times run from zero to `span_s`.
    pub outages: Vec<Outage>,
    pub span_s: f64,
    /// How many servers the trace covers, with those that never failed. `None` means that the
    /// outages already name the fleet's own nodes.
    pub servers: Option<u32>,
}

impl Trace {
    /// Deals the servers to the nodes at random. Each further copy that a larger fleet needs is
    /// rotated in time, so that copies do not fail in step. A longer run repeats the trace.
    pub(super) fn lay_out(&self, nodes: u32, duration_s: f64, random: &mut Random) -> Vec<Outage> {
        let servers = self.servers.unwrap_or(nodes);
        let copies = nodes.div_ceil(servers);
        let mut seats: Vec<u32> = (0..copies * servers).collect();
        if self.servers.is_some() {
            seats.shuffle(random);
        }
        let laps = (duration_s / self.span_s).ceil() as u32;
        let mut laid = Vec::new();
        for (copy, seats) in seats.chunks(servers as usize).enumerate() {
            let shift_s = if copy == 0 { 0.0 } else { random.random_range(0.0..self.span_s) };
            for lap in 0..=laps {
                let offset_s = f64::from(lap) * self.span_s - shift_s;
                let outages = self.outages.iter().map(|outage| Outage {
                    node: seats[outage.node as usize],
                    start_s: outage.start_s + offset_s,
                    end_s: outage.end_s + offset_s,
                });
                laid.extend(outages.filter(|outage| outage.node < nodes));
            }
        }
        laid
    }
}
