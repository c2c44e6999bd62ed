//! The jobs that arrive: endless ones, a replayed log, or a generated mix.

use rackslice_core::{Error, Topology};
use rand::distr::weighted::WeightedIndex;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, StandardNormal};
use serde::Deserialize;

use crate::scenario::Stream;
use crate::{Random, exponential};

/// What a job asks for.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct Shape {
    /// Less than a node's GPUs shares a node. More is rounded up to whole nodes.
    pub gpus: u32,
    pub slice_size: u32,
    #[serde(default)]
    pub min_nodes: Option<u32>,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub movable: bool,
    /// A borrower among the members of a group.
    #[serde(default)]
    pub preemptible: bool,
    #[serde(default)]
    pub spares: Option<u8>,
    #[serde(default)]
    pub exclusive: bool,
    #[serde(default)]
    pub bounds: Bounds,
}

/// Where a job's slices, or a group's jobs, may go. Each is an index into the topology's levels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct Bounds {
    pub within: Option<u8>,
    pub spread: Option<u8>,
}

impl Shape {
    /// Zero for a job that shares a node.
    pub(crate) fn whole_nodes(&self, gpus_per_node: u32) -> u32 {
        if self.gpus < gpus_per_node { 0 } else { self.gpus.div_ceil(gpus_per_node) }
    }

    pub(crate) fn gpus_per_rank(&self, gpus_per_node: u32) -> u32 {
        self.gpus.min(gpus_per_node)
    }

    pub(crate) fn gpus_held(&self, gpus_per_node: u32) -> u64 {
        u64::from(self.whole_nodes(gpus_per_node).max(1))
            * u64::from(self.gpus_per_rank(gpus_per_node))
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Jobs that are there from the start and never end.
    Endless {
        count: u64,
        shape: Shape,
    },
    Log {
        /// In order of submission. A log is too large for JSON, so the caller fills it in.
        #[serde(skip)]
        jobs: Vec<LoggedJob>,
        /// The log starts again after this long.
        period_s: Option<f64>,
        /// Jobs up to this size may be moved.
        movable_gpus: u32,
    },
    Mix {
        classes: Vec<Class>,
        pace: Pace,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct LoggedJob {
    pub submit_s: f64,
    pub run_s: f64,
    /// The run time that the user asked for; NaN if the log has none.
    pub limit_s: f64,
    pub gpus: u32,
    pub slice_size: u32,
    pub priority: i32,
}

/// Jobs of one shape, or groups of one make-up, with log-normal run times.
#[derive(Debug, Clone, Deserialize)]
pub struct Class {
    /// One, unless it is a group.
    pub shapes: Vec<Shape>,
    pub group: Option<Bounds>,
    pub weight: f64,
    pub median_s: f64,
    pub sigma: f64,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// Poisson arrivals that ask for this share of the fleet's GPU-hours.
    Load(f64),
    /// A job arrives whenever fewer than this many wait for their first start.
    Backlog(u64),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Request {
    pub shape: Shape,
    pub borrower: bool,
    /// Its stream, and its place in that stream.
    pub origin: (usize, u64),
    /// Infinite for a job that never ends.
    pub run_s: f64,
    /// What backfill is told.
    pub limit_s: Option<f64>,
}

/// A job, or the jobs of a group, which share a run time.
pub(crate) struct Arrival {
    pub requests: Vec<Request>,
    pub group: Option<Bounds>,
}

/// One source, being played.
pub(crate) struct Arrivals<'a> {
    source: &'a Source,
    index: usize,
    borrower: bool,
    random: Random,
    weights: Option<WeightedIndex<f64>>,
    gap_s: f64,
    taken: u64,
    next_s: f64,
}

impl<'a> Arrivals<'a> {
    pub fn new(
        stream: &'a Stream,
        index: usize,
        topology: &Topology,
        seed: u64,
    ) -> Result<Self, Error> {
        let (source, borrower) = (&stream.source, stream.borrower);
        // A generator of its own: changing the faults leaves the jobs as they were.
        let random = Random::seed_from_u64(!seed ^ ((index as u64) << 32));
        let mut arrivals = Self {
            source,
            index,
            borrower,
            random,
            weights: None,
            gap_s: 0.0,
            taken: 0,
            next_s: 0.0,
        };
        if let Source::Mix { classes, pace } = source {
            let weights = WeightedIndex::new(classes.iter().map(|class| class.weight))
                .map_err(|error| Error::Invalid(format!("the weights of the job mix: {error}")))?;
            if let Pace::Load(load) = pace {
                let gpus_per_node = u32::from(topology.gpus_per_node());
                let gpu_seconds = |class: &Class| {
                    let mean_s = class.median_s * (class.sigma * class.sigma / 2.0).exp();
                    let gpus = class.shapes.iter().map(|shape| shape.gpus_held(gpus_per_node));
                    class.weight * gpus.sum::<u64>() as f64 * mean_s
                };
                let mean = classes.iter().map(gpu_seconds).sum::<f64>() / weights.total_weight();
                arrivals.gap_s = mean / (load * f64::from(topology.node_count() * gpus_per_node));
            }
            arrivals.weights = Some(weights);
        }
        arrivals.schedule_next();
        Ok(arrivals)
    }

    pub fn is_borrower(&self) -> bool {
        self.borrower
    }

    /// Whether there are always more jobs behind those in the queue.
    pub fn is_bottomless(&self) -> bool {
        matches!(self.source, Source::Mix { pace: Pace::Backlog(_), .. })
    }

    /// When the next job arrives by the clock.
    pub fn next_s(&self) -> f64 {
        self.next_s
    }

    /// The next job, if it is due. `waiting` is how many jobs of its kind, protected or borrowing,
    /// have yet to start, from all the streams.
    pub fn take_due(&mut self, now: f64, waiting: u64) -> Option<Arrival> {
        let due = match self.source {
            Source::Mix { pace: Pace::Backlog(backlog), .. } => waiting < *backlog,
            _ => self.next_s <= now,
        };
        due.then(|| self.take())
    }

    fn take(&mut self) -> Arrival {
        let logged;
        let (shapes, group, run_s, limit_s): (&[Shape], _, _, _) = match self.source {
            Source::Endless { shape, .. } => {
                (std::slice::from_ref(shape), None, f64::INFINITY, None)
            }
            Source::Log { jobs, movable_gpus, .. } => {
                let job = jobs[self.taken as usize % jobs.len()];
                let movable = job.gpus <= *movable_gpus;
                logged = [Shape {
                    gpus: job.gpus,
                    slice_size: job.slice_size,
                    priority: job.priority,
                    movable,
                    ..Shape::default()
                }];
                (&logged, None, job.run_s, Some(job.run_s.max(job.limit_s)))
            }
            Source::Mix { classes, .. } => {
                let weights = self.weights.as_ref().expect("a mix has weights");
                let class = &classes[weights.sample(&mut self.random)];
                let normal: f64 = self.random.sample(StandardNormal);
                let run_s = class.median_s * (class.sigma * normal).exp();
                (&class.shapes, class.group, run_s, Some(run_s))
            }
        };
        // Logs hold jobs that ran for 0 s. Their limit is taken to be a second.
        let limit_s = limit_s.map(|limit_s| limit_s.max(1.0));
        let request = |&shape: &Shape| Request {
            shape,
            borrower: self.borrower || shape.preemptible,
            origin: (self.index, self.taken),
            run_s,
            limit_s,
        };
        let requests = shapes.iter().map(request).collect();
        self.taken += 1;
        self.schedule_next();
        Arrival { requests, group }
    }

    fn schedule_next(&mut self) {
        self.next_s = match self.source {
            Source::Endless { count, .. } if self.taken < *count => 0.0,
            Source::Log { jobs, period_s, .. } if !jobs.is_empty() => {
                let (lap, row) =
                    (self.taken as usize / jobs.len(), self.taken as usize % jobs.len());
                let offset_s =
                    if lap == 0 { 0.0 } else { lap as f64 * period_s.unwrap_or(f64::INFINITY) };
                jobs[row].submit_s + offset_s
            }
            Source::Mix { pace: Pace::Load(_), .. } => {
                self.next_s + exponential(self.gap_s, &mut self.random)
            }
            _ => f64::INFINITY,
        };
    }
}
