//! The generator against the figures measured on the InfiniteHBD trace, and traces laid on fleets.

use std::collections::BTreeSet;

use rackslice_core::{NodeId, Topology};
use rackslice_sim::{Faults, Generator, Outage, Trace};

const DAY_S: f64 = 86_400.0;
const HOUR_S: f64 = 3_600.0;
/// 22 racks are about the trace's 400 servers. Two centuries leave little to chance.
const NODES: f64 = 396.0;
const DAYS: f64 = 73_000.0;

const FITTED: Generator = Generator {
    independent: false,
    mtbf_h: 5_622.0,
    repair_h: 133.0,
    rack_mtbf_h: None,
    rack_repair_h: 24.0,
};
const INDEPENDENT: Generator = Generator { independent: true, ..FITTED };

fn fleet(racks: u32) -> Topology {
    Topology::nvl72(racks, 16).unwrap()
}

fn generate(generator: Generator) -> Vec<Outage> {
    Faults::Generated(generator).outages(&fleet(22), DAYS * DAY_S, 1)
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not near {expected}");
}

fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn down_each_day(outages: &[Outage]) -> Vec<f64> {
    let mut down = vec![0.0; DAYS as usize];
    for outage in outages {
        let (first, beyond) = ((outage.start_s / DAY_S).ceil(), (outage.end_s / DAY_S).ceil());
        down[first as usize..beyond.min(DAYS) as usize].iter_mut().for_each(|count| *count += 1.0);
    }
    down
}

/// The sizes of the groups of outages that start at most a minute apart.
fn bursts(outages: &[Outage]) -> Vec<usize> {
    let mut starts: Vec<f64> =
        outages.iter().map(|outage| outage.start_s).filter(|&start| start > 0.0).collect();
    starts.sort_by(f64::total_cmp);
    starts.chunk_by(|a, b| b - a <= 60.0).map(<[f64]>::len).filter(|&size| size > 1).collect()
}

/// Outages per 1,000 days up, between `from` and `to` days after a repair.
fn rate_after_repair(outages: &[Outage], from: f64, to: f64) -> f64 {
    let pairs = outages.windows(2).filter(|pair| pair[0].node == pair[1].node);
    let ups: Vec<f64> = pairs.map(|pair| (pair[1].start_s - pair[0].end_s) / DAY_S).collect();
    let exposure: f64 = ups.iter().map(|up| up.clamp(from, to) - from).sum();
    1_000.0 * ups.iter().filter(|up| (from..to).contains(up)).count() as f64 / exposure
}

#[test]
fn both_modes_have_the_traces_rate_and_unavailability() {
    for outages in [generate(FITTED), generate(INDEPENDENT)] {
        assert_near(1_000.0 * outages.len() as f64 / (NODES * DAYS), 4.17, 0.05);
        assert_near(mean(&down_each_day(&outages)) / NODES, 0.0231, 0.06);
    }
}

#[test]
fn repairs_have_a_long_tail() {
    let hours: Vec<f64> =
        generate(FITTED).iter().map(|outage| (outage.end_s - outage.start_s) / HOUR_S).collect();
    assert_near(mean(&hours), 133.0, 0.05);
    for (percent, measured, tolerance) in [(50, 20.0, 0.25), (90, 312.0, 0.15), (99, 1_968.0, 0.25)]
    {
        assert_near(percentile(hours.clone(), percent), measured, tolerance);
    }
}

#[test]
fn a_fifth_of_outages_come_in_bursts() {
    let outages = generate(FITTED);
    let sizes = bursts(&outages);
    assert_near(sizes.iter().sum::<usize>() as f64 / outages.len() as f64, 0.2, 0.1);
    assert!((14..20).contains(sizes.iter().max().unwrap()));
    assert!(bursts(&generate(INDEPENDENT)).len() < outages.len() / 200);
}

#[test]
fn a_repaired_node_fails_again_soon() {
    let outages = generate(FITTED);
    for (from, to, measured) in
        [(0.0, 1.0, 276.0), (1.0, 7.0, 20.0), (7.0, 30.0, 8.6), (30.0, DAYS, 3.1)]
    {
        assert_near(rate_after_repair(&outages, from, to), measured, 0.2);
    }
    assert_near(rate_after_repair(&generate(INDEPENDENT), 0.0, 7.0), 4.27, 0.1);
}

#[test]
fn bad_days_are_far_worse_than_independence_allows() {
    assert_near(percentile(down_each_day(&generate(FITTED)), 99), 31.0, 0.15);
    assert_near(percentile(down_each_day(&generate(INDEPENDENT)), 99), 17.0, 0.07);
}

#[test]
fn whole_racks_go_down_together() {
    let topology = fleet(22);
    let mut outages =
        generate(Generator { mtbf_h: 1e12, rack_mtbf_h: Some(10_000.0), ..INDEPENDENT });
    assert_near(mean(&down_each_day(&outages)) / NODES, 24.0 / 10_024.0, 0.1);
    outages.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
    for together in outages.chunk_by(|a, b| a.start_s == b.start_s) {
        let racks: BTreeSet<u32> =
            together.iter().map(|outage| topology.rack_of(NodeId(outage.node)).0).collect();
        assert_eq!((together.len(), racks.len()), (18, 1));
    }
}

#[test]
fn a_run_opens_with_its_usual_share_of_nodes_down() {
    for generator in [FITTED, INDEPENDENT] {
        let outages = Faults::Generated(generator).outages(&fleet(5_000), 1.0, 1);
        assert_near(outages.len() as f64 / 90_000.0, 0.0231, 0.15);
    }
}

/// Each of 18 servers is down for one of 100 days.
fn trace(servers: Option<u32>) -> Faults {
    let outage = |node| Outage {
        node,
        start_s: f64::from(node) * DAY_S,
        end_s: f64::from(node + 1) * DAY_S,
    };
    Faults::Trace(Trace { outages: (0..18).map(outage).collect(), span_s: 100.0 * DAY_S, servers })
}

#[test]
fn the_seed_lays_a_trace_out_and_keeps_its_times() {
    let [first, again, other] =
        [1, 1, 2].map(|seed| trace(Some(18)).outages(&fleet(1), 100.0 * DAY_S, seed));
    assert_eq!(first, again);
    assert_ne!(first, other);
    let days: BTreeSet<u32> = other.iter().map(|outage| (outage.start_s / DAY_S) as u32).collect();
    assert_eq!(days, (0..18).collect());
}

#[test]
fn a_larger_fleet_and_a_longer_run_keep_the_traces_unavailability() {
    let end_s = 300.0 * DAY_S;
    let outages = trace(Some(18)).outages(&fleet(10), end_s, 3);
    let down_s: f64 =
        outages.iter().map(|outage| outage.end_s.min(end_s) - outage.start_s.max(0.0)).sum();
    assert_near(down_s / (180.0 * end_s), 0.01, 1e-9);
    assert!(bursts(&outages).is_empty(), "the copies are shifted in time");
}

#[test]
fn a_trace_of_the_fleets_own_nodes_stays_on_them() {
    let outages = trace(None).outages(&fleet(2), 100.0 * DAY_S, 7);
    assert_eq!(outages.len(), 18);
    assert!(outages.iter().all(|outage| outage.start_s == f64::from(outage.node) * DAY_S));
}
