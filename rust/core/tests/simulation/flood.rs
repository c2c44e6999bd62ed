//! Liveness (rule 9): later work of equal or lower priority, if it ends, starves no claim.
//!
//! Random calls lead to some state. From then on some of its jobs never end, and the queue is kept
//! full of later jobs that do. Once those have filled the fleet, more claims arise. Each tick is longer than the one before, since the core's own
//! patience grows with a claim's age.

use std::collections::BTreeMap;

use rackslice_core::{Action, ActionKind, ClaimKind, Group, Job, Name, NodeId, Size};

use crate::call::Call;
use crate::draw::pick;
use crate::model::{Claim, Mirror, Record};
use crate::world::World;

/// The clock gains this share of itself at each tick, so it doubles in 23.
const GROWTH: f64 = 1.0 / 32.0;
/// The most ticks that a job runs for, unless it never ends.
const LONGEST_RUN: u64 = 5;
/// For how many ticks a claim may wait although it could be met, while no other is met.
const PATIENCE: u64 = 100;
const JUDGED_EVERY: u64 = 10;
/// The tick at which more claims arise, now that the fleet is full.
const TROUBLE_AT: u64 = 10;
const MOST_QUEUED: usize = 48;

struct Flood {
    world: World,
    priority: i32,
    borrows: bool,
    /// The percentage of later jobs that give their duration, and the shapes that they have.
    timed: u32,
    shapes: Vec<Job>,
    earlier: Vec<Name>,
    endless: Vec<Name>,
    /// For how many ticks each job that ends will run, and the tick at which a running one ends.
    lengths: BTreeMap<Name, u64>,
    ends: BTreeMap<Name, u64>,
    /// The tick since which each claim could be met, and how many steps such claims have taken.
    starved: BTreeMap<(Name, ClaimKind), u64>,
    steps: u64,
}

/// Runs one seed's flood, and returns how many steps earlier claims took during it.
pub fn run(seed: u64, ticks: u64, is_traced: bool) -> u64 {
    let mut flood = Flood::new(seed, is_traced);
    for tick in 0..ticks {
        flood.fill_queue(tick);
        flood.end_jobs(tick);
        if tick == TROUBLE_AT {
            (0..3).for_each(|_| flood.make_trouble());
        }
        flood.make(&Call::Cycle(flood.world.mirror.now * (1.0 + GROWTH)));
        if tick < TROUBLE_AT || tick % JUDGED_EVERY > 0 {
            continue;
        }
        let Some(could_be_met) = flood.could_be_met() else { break };
        flood.starved.retain(|claim, _| could_be_met.contains(claim));
        for claim in could_be_met {
            let since = *flood.starved.entry(claim.clone()).or_insert(tick);
            assert!(
                tick < since + PATIENCE,
                "rule 9: {claim:?} starves, since tick {since}: {}",
                flood.world.scheduler.explain_known(&claim.0).unwrap()
            );
        }
    }
    flood.steps
}

impl Flood {
    fn new(seed: u64, is_traced: bool) -> Self {
        let mut world = World::new(seed, is_traced);
        let calls = pick(&mut world.draw.rng, &[0, 5, 20, 200]);
        (0..calls).for_each(|_| world.step());
        let nodes = (0..world.mirror.topology.node_count()).map(NodeId);
        if world.draw.rng.bool() {
            world.make(&Call::Repair(nodes.clone().collect()));
            world.make(&Call::Undrain(nodes.collect()));
        }
        world.make(&Call::Advance(world.mirror.now + 3600.0));
        let World { draw, mirror, .. } = &mut world;
        let rival = draw.rng.choice(&mirror.jobs).map(|record| &record.job);
        let mut shapes: Vec<_> = (0..draw.rng.u32(..3)).map(|_| draw.job(mirror)).collect();
        let small = pick(&mut draw.rng, &[Size::Nodes(1), Size::Nodes(1), Size::Gpus(1)]);
        shapes.push(Job::new("", small));
        let share = pick(&mut draw.rng, &[0, 20, 50, 100]);
        let earlier: Vec<_> = mirror.jobs.iter().map(|record| record.job.name.clone()).collect();
        let mut flood = Self {
            priority: rival.map_or(0, |job| job.priority).saturating_sub(draw.rng.i32(0..2)),
            borrows: draw.chance(20),
            timed: pick(&mut draw.rng, &[0, 50, 100]),
            endless: earlier.iter().filter(|_| draw.chance(share)).cloned().collect(),
            lengths: BTreeMap::new(),
            ends: BTreeMap::new(),
            starved: BTreeMap::new(),
            steps: 0,
            shapes,
            earlier,
            world,
        };
        for _ in 0..flood.world.draw.rng.u32(1..4) {
            let job = flood.gang();
            flood.endless.push(job.name.clone());
            flood.world.make(&Call::Place(job));
        }
        flood
    }

    /// A job to be judged, of a slice or two that small jobs leave no room for by chance.
    fn gang(&mut self) -> Job {
        let World { draw, mirror, .. } = &mut self.world;
        let slice_size = draw.rng.u32(mirror.standby_size.div_ceil(2)..=mirror.standby_size);
        let job = Job {
            size: Size::Nodes(slice_size * draw.rng.u32(1..3)),
            min_nodes: draw.chance(40).then_some(1),
            priority: self.priority.saturating_add(draw.rng.i32(0..2)),
            preemptible: self.borrows,
            managed: true,
            slice_size,
            ..draw.job(mirror)
        };
        self.earlier.push(job.name.clone());
        job
    }

    fn is_judged(&self, record: &Record) -> bool {
        record.borrows() == self.borrows
            && record.job.priority >= self.priority
            && self.earlier.contains(&record.job.name)
    }

    /// One at a time, each with its own cycle, so that no rack empties by chance.
    fn end_jobs(&mut self, tick: u64) {
        let World { draw, mirror, .. } = &mut self.world;
        let mut ends = BTreeMap::new();
        for record in mirror.jobs.iter().filter(|record| !record.is_queued()) {
            let name = &record.job.name;
            if !self.endless.contains(name) {
                let length = self.lengths.get(name).copied();
                let length = length.unwrap_or_else(|| draw.rng.u64(1..=4 * LONGEST_RUN));
                ends.insert(
                    name.clone(),
                    self.ends.get(name).copied().unwrap_or(tick + length - 1),
                );
            }
        }
        for (name, _) in ends.iter().filter(|(_, end)| **end <= tick) {
            if self.world.mirror.position(name).is_some() {
                self.make(&Call::Release(name.clone()));
                self.make(&Call::Cycle(self.world.mirror.now));
            }
        }
        self.ends = ends;
    }

    /// Keeps jobs of each shape queued, and enough of the last and smallest to fill the fleet.
    fn fill_queue(&mut self, tick: u64) {
        let ending = self.ends.len();
        for (number, shape) in self.shapes.iter().enumerate() {
            let World { draw, mirror, .. } = &mut self.world;
            let prefix = format!("later{number}-");
            let like = mirror.jobs.iter().filter(|record| record.job.name.starts_with(&prefix));
            let queued = like.filter(|record| record.is_queued()).count();
            let is_last = number + 1 == self.shapes.len();
            let idle: i32 = mirror
                .census
                .racks
                .iter()
                .map(|rack| if self.borrows { rack.idle } else { rack.available })
                .sum();
            let wanted = if is_last { MOST_QUEUED.min(2 + idle as usize + ending) } else { 2 };
            let jobs: Vec<_> = (queued..wanted)
                .map(|count| {
                    let (name, length) =
                        (format!("{prefix}{tick}-{count}"), draw.rng.u64(1..=LONGEST_RUN));
                    let duration_s = mirror.now * ((1.0 + GROWTH).powi(length as i32 + 1) - 1.0);
                    self.lengths.insert(name.as_str().into(), length);
                    Job {
                        name: name.as_str().into(),
                        priority: self.priority,
                        preemptible: self.borrows,
                        managed: true,
                        duration_s: draw.chance(self.timed).then_some(duration_s),
                        ..shape.clone()
                    }
                })
                .collect();
            jobs.into_iter().for_each(|job| _ = self.world.make(&Call::Submit(job)));
        }
    }

    /// One of the endless jobs loses a slice or must leave its nodes, or a job arrives.
    fn make_trouble(&mut self) {
        let is_exposed = |record: &&Record| {
            self.is_judged(record) && !record.is_queued() && self.endless.contains(&record.job.name)
        };
        let exposed: Vec<_> = self.world.mirror.jobs.iter().filter(is_exposed).cloned().collect();
        let draw = &mut self.world.draw;
        let Some(record) = draw.rng.choice(&exposed).filter(|_| draw.chance(75)) else {
            let job = self.gang();
            let call = if self.world.draw.chance(30) {
                Call::SubmitGroup(Group::new(format!("g-{}", job.name), vec![job, self.gang()]))
            } else {
                Call::Submit(job)
            };
            self.world.make(&call);
            return;
        };
        let slice = record.slice(draw.rng.usize(..record.slices().len()));
        let nodes: Vec<_> = slice.iter().filter_map(|seat| seat.node).collect();
        let call = pick(&mut draw.rng, &[Call::Fail, Call::Drain]);
        self.world.make(&call(nodes));
    }

    /// When one of the judged claims takes a step, the others' time starts anew.
    fn make(&mut self, call: &Call) {
        let decision = self.world.make(call);
        let mirror = &self.world.mirror;
        let is_step = |action: &Action| {
            !matches!(action.kind, ActionKind::Evict | ActionKind::Stop)
                && action.by.is_none()
                && mirror.position(&action.job).is_some_and(|at| self.is_judged(&mirror.jobs[at]))
        };
        if decision.actions().iter().any(is_step) {
            self.starved.clear();
            self.steps += 1;
        }
    }

    /// The judged claims that would be met if only the endless work ran. `None` if none waits.
    fn could_be_met(&self) -> Option<Vec<(Name, ClaimKind)>> {
        if !self.world.mirror.is_exact() {
            return None;
        }
        let mut mirror = self.world.mirror.clone();
        mirror.jobs.retain(|record| record.is_queued() || self.endless.contains(&record.job.name));
        mirror.recount();
        let claims = mirror.claims();
        let mut judged =
            claims.iter().filter(|claim| self.is_judged(&mirror.jobs[claim.at])).peekable();
        judged.peek()?;
        let met = judged.filter(|claim| is_met(&mirror, **claim));
        Some(met.map(|claim| (mirror.jobs[claim.at].job.name.clone(), claim.kind)).collect())
    }
}

fn is_met(mirror: &Mirror, claim: Claim) -> bool {
    let record = &mirror.jobs[claim.at];
    if claim.kind != ClaimKind::Stalled {
        // A job that an emptied fleet could not take beside its standby reserves nothing.
        return mirror.is_due(claim, true)
            && (record.borrows() || mirror.has_hope(claim, true))
            && mirror.can_serve(claim, mirror.standby_bound());
    }
    // It reserves for all its slices or for none, and behind the earlier claims of its own priority.
    let ahead = &Vec::from_iter(mirror.claims().into_iter().take_while(|other| *other != claim));
    let slices: Vec<_> = mirror.damaged_slices(record).collect();
    let anchors = mirror.anchors(record, slices.first().copied());
    let ranks = slices.iter().map(|index| record.slice(*index).len() as u32).sum();
    let want = mirror.want(&record.job, ranks, &anchors, 0);
    let can_swap =
        matches!(slices[..], [index] if mirror.can_swap(record, &mirror.leavers(record, index)));
    can_swap && ahead.is_empty()
        || mirror.policy.move_slices && mirror.fit(&want).1 && mirror.fits_beside(ahead, &want)
}
