//! Times the core, and a bare bitset, on fleets of the sizes given. Prints a JSON record a line.

use std::hint::black_box;
use std::time::Instant;

use fastrand::Rng;
use rackslice_bench::bitset::{Bitset, Slice};
use rackslice_bench::{Fleet, job};
use rackslice_core::{ActionKind, Decision, Job};

const ROUNDS: usize = 101;
const PAIRS_PER_ROUND: usize = 2_000;
const SAMPLES: usize = 2_000;

fn timed<T>(work: impl FnOnce() -> T) -> (T, u128) {
    let start = Instant::now();
    let result = black_box(work());
    (result, start.elapsed().as_nanos())
}

fn median_ns_per_pair(mut rounds_ns: Vec<u128>) -> f64 {
    rounds_ns.sort_unstable();
    rounds_ns[rounds_ns.len() / 2] as f64 / PAIRS_PER_ROUND as f64
}

/// Release and place random slices. The two loops take turns, so that load touches both alike.
fn pairs(racks: u32, random: &mut Rng) {
    let mut fleet = Fleet::half_full(racks);
    let mut bitset = Bitset::new(racks as usize);
    let mut slices: Vec<Slice> = fleet.jobs.iter().map_while(|_| bitset.place()).collect();
    let (mut core_ns, mut floor_ns) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let picks: Vec<usize> =
            (0..PAIRS_PER_ROUND).map(|_| random.usize(..slices.len())).collect();
        let jobs: Vec<Job> = picks.iter().map(|&pick| fleet.jobs[pick].clone()).collect();
        let core = timed(|| {
            for job in &jobs {
                fleet.release(job);
                fleet.place(job);
            }
        });
        let floor = timed(|| {
            for &pick in &picks {
                black_box(&mut bitset).release(slices[pick]);
                slices[pick] = black_box(&mut bitset).place().expect("room for the slice");
            }
        });
        core_ns.push(core.1);
        floor_ns.push(floor.1);
    }
    fleet.scheduler.audit().expect("a sound state");
    let (pair_ns, floor_ns) = (median_ns_per_pair(core_ns), median_ns_per_pair(floor_ns));
    println!(r#"{{"operation":"pair","racks":{racks},"pair_ns":{pair_ns},"floor_ns":{floor_ns}}}"#);
}

/// Walk every transfer, as a host would, and return how many there were.
fn read(decision: &Decision) -> usize {
    decision.actions().iter().flat_map(|action| action.transfers()).map(black_box).count()
}

/// Waves of jobs take half of the free racks, so that each job lands on racks of its own.
fn placements(racks: u32, nodes: u32) -> Vec<u128> {
    let mut fleet = Fleet::half_full(racks);
    let wave_size = (racks / 2 / (nodes / 16)).div_ceil(2).min(SAMPLES as u32);
    let wave: Vec<Job> =
        (0..wave_size).map(|serial| job(&format!("new-{serial}"), nodes)).collect();
    let mut samples_ns = Vec::new();
    while !wave.is_empty() && samples_ns.len() < SAMPLES {
        for job in &wave {
            let (ranks, ns) = timed(|| read(&fleet.scheduler.place(job).expect("a new name")));
            assert_eq!(ranks, nodes as usize);
            samples_ns.push(ns);
        }
        wave.iter().for_each(|job| fleet.release(job));
    }
    samples_ns
}

fn swaps(racks: u32, random: &mut Rng) -> Vec<u128> {
    let mut samples_ns = Vec::new();
    while samples_ns.len() < SAMPLES {
        let mut fleet = Fleet::half_full(racks);
        let mut victims = fleet.victims();
        random.shuffle(&mut victims);
        for &node in victims.iter().take(SAMPLES) {
            let ((ranks, decision), ns) = timed(|| {
                let decision = fleet.scheduler.fail(&[node]).expect("a known node");
                (read(&decision), decision)
            });
            assert!(ranks == 1 && decision.actions()[0].kind == ActionKind::Swap);
            samples_ns.push(ns);
        }
    }
    samples_ns
}

fn print_samples(operation: &str, racks: u32, samples_ns: &[u128]) {
    if !samples_ns.is_empty() {
        println!(r#"{{"operation":"{operation}","racks":{racks},"samples_ns":{samples_ns:?}}}"#);
    }
}

fn main() -> Result<(), String> {
    if cfg!(debug_assertions) {
        return Err("the timings of a debug build mean nothing: pass --release".into());
    }
    let mut random = Rng::with_seed(0);
    for argument in std::env::args().skip(1) {
        let racks = argument.parse().ok().filter(|&racks| racks >= 2);
        let racks = racks.ok_or(format!("{argument} is not a number of racks, from 2 up"))?;
        pairs(racks, &mut random);
        for nodes in [16, 256, 16_384] {
            print_samples(&format!("place-{nodes}"), racks, &placements(racks, nodes));
        }
        print_samples("swap", racks, &swaps(racks, &mut random));
    }
    Ok(())
}
