//! A discrete-event simulator that drives the shipped `Scheduler` and accounts for every GPU-hour.
//!
//! A [`Scenario`] is a fleet with its faults and its work. [`run`] plays it under one
//! [`Contender`] with one seed. The seed alone decides the faults and the jobs, so contenders that
//! share a seed are compared on the same ones.

mod engine;
mod faults;
mod fleet;
mod jobs;
mod maintenance;
mod map;
mod outcome;
mod placer;
mod scenario;
mod waits;
mod workload;

pub use engine::{Control, run};
pub use faults::{Faults, Generator, Outage, Trace};
pub use maintenance::{Maintenance, Window};
pub use outcome::{Buckets, Outcome};
pub use placer::{slurm_rule, slurm_spread_rule};
pub use scenario::{Contender, Costs, Detail, Model, Recovery, Scenario, Stream};
pub use workload::{Bounds, Class, LoggedJob, Pace, Shape, Source};

/// Seeded generators whose output is the same on every platform.
type Random = rand_pcg::Pcg64Mcg;

const HOUR_S: f64 = 3_600.0;
const DAY_S: f64 = 86_400.0;

fn exponential(mean: f64, random: &mut Random) -> f64 {
    mean * rand::RngExt::sample::<f64, _>(random, rand_distr::Exp1)
}
