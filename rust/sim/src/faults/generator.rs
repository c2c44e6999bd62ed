//! Seeded faults: fitted to the InfiniteHBD trace, or plainly independent.

use rackslice_core::{RackId, Topology};
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_distr::{Distribution, Gamma};
use serde::Deserialize;

use super::Outage;
use crate::{DAY_S, HOUR_S, Random, exponential};

/// Generation starts this early, so that the run opens with its usual share of nodes down.
const WARM_UP_S: f64 = 365.0 * DAY_S;
const WEIBULL_SHAPE: f64 = 0.45;
/// The mean of a Weibull of that shape and scale 1: Γ(1 + 1/shape).
const WEIBULL_MEAN: f64 = 2.478_594;
/// After a repair: the length in days of each stage, and its extra failures per node-day.
const RELAPSE_STAGES: [(f64, f64); 3] = [(1.0, 0.273), (6.0, 0.017), (23.0, 0.005_5)];
/// Of all outages, relapses included.
const BURST_SHARE: f64 = 0.2;
const LARGEST_BURST: usize = 14;
/// Burst sizes follow a power law. This exponent gives the trace's mean of 3.1 nodes.
const BURST_EXPONENT: f64 = -2.5;
/// Bursts and bad spells strike groups of about the trace's size, scattered over the racks.
const COHORT_NODES: usize = 400;
/// A cohort's failure rate is scaled, for a spell at a time, by a gamma variate of mean 1.
const SPELL_S: f64 = 60.0 * DAY_S;
const SPELL_SHAPE: f64 = 2.0;

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Generator {
    /// Exponential times up and down, with no bursts, spells or relapses.
    pub independent: bool,
    /// The mean time from a node's repair to its next failure, whole-rack outages apart.
    pub mtbf_h: f64,
    /// The mean.
    pub repair_h: f64,
    pub rack_mtbf_h: Option<f64>,
    pub rack_repair_h: f64,
}

impl Generator {
    pub(super) fn generate(
        &self,
        topology: &Topology,
        end_s: f64,
        random: &mut Random,
    ) -> Vec<Outage> {
        let mut outages = Vec::new();
        let mut nodes: Vec<u32> = (0..topology.node_count()).collect();
        if self.independent {
            for node in nodes {
                let spells = alternate(self.mtbf_h * HOUR_S, self.repair_h * HOUR_S, end_s, random);
                outages.extend(spells.map(|(start_s, end_s)| Outage { node, start_s, end_s }));
            }
        } else {
            nodes.shuffle(random);
            let cohorts = nodes.len().div_ceil(COHORT_NODES);
            for cohort in nodes.chunks(nodes.len().div_ceil(cohorts)) {
                let first = self.first_failures(cohort, end_s, random);
                for of_node in first.chunk_by(|a, b| a.node == b.node) {
                    self.add_with_relapses(of_node, random, &mut outages);
                }
            }
        }
        if let Some(mtbf_h) = self.rack_mtbf_h {
            for rack in (0..topology.rack_count()).map(RackId) {
                let spells = alternate(mtbf_h * HOUR_S, self.rack_repair_h * HOUR_S, end_s, random);
                for (start_s, end_s) in spells {
                    outages.extend(topology.nodes_in(rack).map(|node| Outage {
                        node,
                        start_s,
                        end_s,
                    }));
                }
            }
        }
        outages
    }

    /// The failures that are no relapse, alone or in bursts, by node and then by time.
    fn first_failures(&self, cohort: &[u32], end_s: f64, random: &mut Random) -> Vec<Outage> {
        let rate_per_day = base_rate_per_day(self.mtbf_h / 24.0);
        let in_bursts = (BURST_SHARE * 24.0 / self.mtbf_h / rate_per_day).min(1.0);
        let sizes = 2..=LARGEST_BURST.min(cohort.len());
        let power = |size: usize| (size as f64).powf(BURST_EXPONENT);
        let burst_nodes: f64 = sizes.clone().map(|size| size as f64 * power(size)).sum();
        // Events of each size, from one node up, for each node that fails.
        let alone = if sizes.is_empty() { 1.0 } else { 1.0 - in_bursts };
        let bursts = sizes.map(|size| in_bursts * power(size) / burst_nodes);
        let weights =
            WeightedIndex::new(std::iter::once(alone).chain(bursts)).expect("positive weights");
        let gap_s = DAY_S / (rate_per_day * cohort.len() as f64 * weights.total_weight());
        let severity = Gamma::new(SPELL_SHAPE, 1.0 / SPELL_SHAPE).expect("constant parameters");

        let mut failures = Vec::new();
        let mut spell_s = -WARM_UP_S - random.random_range(0.0..SPELL_S);
        while spell_s < end_s {
            let spell_gap_s = gap_s / severity.sample(random);
            let mut start_s = spell_s + exponential(spell_gap_s, random);
            spell_s += SPELL_S;
            while start_s < spell_s {
                // As in the trace, nodes that fail together come back together.
                let end_s = start_s + self.repair_s(random);
                let size = 1 + weights.sample(random);
                failures.extend(cohort.sample(random, size).map(|&node| Outage {
                    node,
                    start_s,
                    end_s,
                }));
                start_s += exponential(spell_gap_s, random);
            }
        }
        failures.sort_by_key(|outage| outage.node);
        failures
    }

    fn add_with_relapses(&self, first: &[Outage], random: &mut Random, outages: &mut Vec<Outage>) {
        let mut repaired_s = f64::NEG_INFINITY;
        for (index, &failure) in first.iter().enumerate() {
            if failure.start_s <= repaired_s {
                continue;
            }
            outages.push(failure);
            repaired_s = failure.end_s;
            while let Some(delay_s) = relapse_s(random) {
                let start_s = repaired_s + delay_s;
                let next = first[index..].iter().find(|next| next.start_s > repaired_s);
                if next.is_some_and(|next| next.start_s < start_s) {
                    break;
                }
                repaired_s = start_s + self.repair_s(random);
                outages.push(Outage { node: failure.node, start_s, end_s: repaired_s });
            }
        }
    }

    fn repair_s(&self, random: &mut Random) -> f64 {
        self.repair_h * HOUR_S / WEIBULL_MEAN * exponential(1.0, random).powf(1.0 / WEIBULL_SHAPE)
    }
}

/// The steady hazard that, with relapses on top, keeps a node up for `up_days` on average.
fn base_rate_per_day(up_days: f64) -> f64 {
    let mean_up_days = |base: f64| {
        let (mut days, mut surviving) = (0.0, 1.0);
        for (length, extra) in RELAPSE_STAGES {
            let passing = (-(base + extra) * length).exp();
            days += surviving * (1.0 - passing) / (base + extra);
            surviving *= passing;
        }
        days + surviving / base
    };
    let (mut low, mut high) = (0.0, 1.0 / up_days);
    for _ in 0..50 {
        let middle = (low + high) / 2.0;
        if mean_up_days(middle) > up_days { low = middle } else { high = middle }
    }
    high
}

/// How long after its repair a node relapses, if it does.
fn relapse_s(random: &mut Random) -> Option<f64> {
    let mut passed_days = 0.0;
    for (length, extra) in RELAPSE_STAGES {
        let days = exponential(1.0 / extra, random);
        if days < length {
            return Some((passed_days + days) * DAY_S);
        }
        passed_days += length;
    }
    None
}

/// The down spells of something with exponential times up and down, from its steady state.
fn alternate(
    up_s: f64,
    down_s: f64,
    end_s: f64,
    random: &mut Random,
) -> impl Iterator<Item = (f64, f64)> {
    let starts_down = random.random_bool(down_s / (up_s + down_s));
    let mut next_s = if starts_down { 0.0 } else { exponential(up_s, random) };
    std::iter::from_fn(move || {
        let spell = (next_s, next_s + exponential(down_s, random));
        next_s = spell.1 + exponential(up_s, random);
        (spell.0 < end_s).then_some(spell)
    })
}
