//! The event loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rackslice_core::{Error, NodeId, Policy, Topology};

use crate::faults::Timeline;
use crate::fleet::{Fleet, Use};
use crate::jobs::{Due, Jobs};
use crate::maintenance::Calendar;
use crate::map::{Mark, RackMap};
use crate::outcome::Outcome;
use crate::placer::{self, Changes, Placer};
use crate::scenario::{Contender, Detail, Model, Scenario};
use crate::workload::{Arrival, Arrivals, Request};

/// A backlog gives up, rather than spin, when this many of its jobs in a row are too large.
const MAX_REFUSALS_IN_A_ROW: u32 = 100_000;

/// Lets another thread watch and stop any number of runs.
#[derive(Debug, Default)]
pub struct Control {
    cancelled: AtomicBool,
    thousandths: AtomicU64,
}

impl Control {
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// How many runs' worth of simulated time has passed.
    pub fn runs_done(&self) -> f64 {
        self.thousandths.load(Ordering::Relaxed) as f64 / 1_000.0
    }
}

/// Plays the scenario once. Returns `None` if it was cancelled.
pub fn run(
    topology: &Arc<Topology>,
    scenario: &Scenario,
    (contender, policy): (&Contender, &Policy),
    seed: u64,
    detail: Detail,
    control: &Control,
) -> Result<Option<Outcome>, Error> {
    let end_s = scenario.duration_s;
    let mut engine = Engine::new(topology, scenario, (contender, policy), seed, detail)?;
    let mut reported = 0;
    while engine.now < end_s {
        if control.cancelled.load(Ordering::Relaxed) {
            return Ok(None);
        }
        engine.play_instant()?;
        engine.skip_to_next(end_s);
        let thousandths = (engine.now / end_s * 1_000.0) as u64;
        if thousandths > reported {
            control.thousandths.fetch_add(thousandths - reported, Ordering::Relaxed);
            reported = thousandths;
        }
    }
    engine.placer.audit()?;
    let (endless, finite): (Vec<_>, Vec<_>) =
        engine.jobs.unstarted().partition(|request| request.run_s.is_infinite());
    let mut outcome = engine.jobs.finish(end_s);
    outcome.counts.never_fit = endless.len() as u64 + engine.placer.count_barred(&finite)?;
    outcome.map = engine.fleet.map.map(|map| map.finish(end_s));
    Ok(Some(outcome))
}

struct Engine<'a> {
    now: f64,
    gpus_per_node: i64,
    slice_size: Option<u32>,
    placer: Box<dyn Placer>,
    changes: Changes,
    faults: Timeline,
    calendar: Calendar<'a>,
    /// By node: how many things keep it down. A fault and maintenance may overlap.
    outages: Vec<u8>,
    sources: Vec<Arrivals<'a>>,
    jobs: Jobs,
    fleet: Fleet<'a>,
}

impl<'a> Engine<'a> {
    fn new(
        topology: &'a Arc<Topology>,
        scenario: &'a Scenario,
        (contender, policy): (&Contender, &Policy),
        seed: u64,
        detail: Detail,
    ) -> Result<Self, Error> {
        let mut costs = contender.costs;
        costs.eviction_s = costs.eviction_s.min(policy.eviction_grace_s);
        if contender.model == Model::Blind {
            // Where racks do not matter, a node of another rack is as good as a spare.
            costs.slice_move_s = 0.0;
        }
        let sources = (scenario.streams.iter().enumerate())
            .map(|(index, stream)| Arrivals::new(stream, index, topology, seed))
            .collect::<Result<_, _>>()?;
        let map = detail.map.then(|| RackMap::new(topology.rack_count(), scenario.duration_s));
        let mut engine = Self {
            now: 0.0,
            gpus_per_node: topology.gpus_per_node().into(),
            slice_size: contender.slice_size,
            placer: placer::new(contender.model, topology, policy)?,
            changes: Changes::default(),
            faults: Timeline::new(&scenario.faults.outages(topology, scenario.duration_s, seed)),
            calendar: Calendar::new(&scenario.maintenance),
            outages: vec![0; topology.node_count() as usize],
            sources,
            jobs: Jobs::new(topology, costs, detail),
            fleet: Fleet::new(topology, policy, map),
        };
        let endless = |&shape| Request {
            shape,
            borrower: false,
            origin: (0, 0),
            run_s: f64::INFINITY,
            limit_s: None,
        };
        let group = contender.training_group;
        let together = if group.is_some() { usize::MAX } else { 1 };
        for shapes in contender.training.chunks(together) {
            engine.submit(Arrival { requests: shapes.iter().map(endless).collect(), group })?;
        }
        Ok(engine)
    }

    fn play_instant(&mut self) -> Result<(), Error> {
        self.placer.advance(self.now)?;
        while let Some(due) = self.jobs.take_due(self.now) {
            match due {
                Due::Finish(slot) => self.placer.release(slot, &mut self.changes)?,
                Due::Checkpoint(slot) => self.placer.checkpointed(slot, &mut self.changes)?,
            }
            self.apply_changes();
        }
        self.play_maintenance()?;
        self.play_faults()?;
        self.submit_arrivals()?;
        loop {
            self.placer.cycle(self.now, &mut self.changes)?;
            self.apply_changes();
            if !self.submit_arrivals()? {
                break;
            }
        }
        self.fleet.refresh(self.now, self.placer.as_ref());
        Ok(())
    }

    fn play_maintenance(&mut self) -> Result<(), Error> {
        if self.calendar.next_s() > self.now {
            return Ok(());
        }
        let news = self.calendar.take_due(self.now);
        for (nodes, window) in &news.notices {
            nodes.iter().for_each(|&node| self.fleet.touch(node));
            self.placer.announce(nodes, *window, &mut self.changes)?;
        }
        self.bring_up(news.reopened)?;
        self.apply_changes();
        let closed = self.take_down(news.closed);
        if !closed.is_empty() {
            self.placer.shut_down(&closed, &mut self.changes)?;
            self.changes.put_down_to_maintenance();
            self.apply_changes();
        }
        Ok(())
    }

    /// Failures come before repairs, since an outage may have no length.
    fn play_faults(&mut self) -> Result<(), Error> {
        let failed = self.faults.failures.take_due(self.now);
        // Nodes that are down when the run opens failed before it.
        if self.now > 0.0 {
            failed.iter().for_each(|&node| self.fleet.mark(self.now, node, Mark::Failure));
            self.jobs.outcome.counts.failures += failed.len() as u64;
        }
        let failed = self.take_down(failed);
        if !failed.is_empty() {
            self.placer.fail(&failed, &mut self.changes)?;
        }
        let repaired = self.faults.repairs.take_due(self.now);
        self.bring_up(repaired)?;
        self.apply_changes();
        Ok(())
    }

    /// Returns the nodes that were up until now.
    fn take_down(&mut self, mut nodes: Vec<NodeId>) -> Vec<NodeId> {
        nodes.iter().for_each(|node| self.outages[node.0 as usize] += 1);
        nodes.retain(|node| self.outages[node.0 as usize] == 1);
        nodes.iter().for_each(|&node| self.fleet.add(node, Use::Down, self.gpus_per_node));
        nodes
    }

    /// Repairs the nodes that are down for no other reason.
    fn bring_up(&mut self, mut nodes: Vec<NodeId>) -> Result<(), Error> {
        nodes.iter().for_each(|node| self.outages[node.0 as usize] -= 1);
        nodes.retain(|node| self.outages[node.0 as usize] == 0);
        if nodes.is_empty() {
            return Ok(());
        }
        nodes.iter().for_each(|&node| self.fleet.add(node, Use::Down, -self.gpus_per_node));
        self.placer.repair(&nodes, &mut self.changes)
    }

    /// Returns whether any job joined the queue.
    fn submit_arrivals(&mut self) -> Result<bool, Error> {
        let mut any = false;
        for index in 0..self.sources.len() {
            let borrower = self.sources[index].is_borrower();
            let mut refusals = 0;
            while let Some(mut arrival) =
                self.sources[index].take_due(self.now, self.jobs.waiting(borrower))
            {
                for request in arrival.requests.iter_mut().filter(|request| !request.borrower) {
                    request.shape.slice_size = self.slice_size.unwrap_or(request.shape.slice_size);
                }
                let queued = self.submit(arrival)?;
                any |= queued;
                refusals = if queued { 0 } else { refusals + 1 };
                if refusals == MAX_REFUSALS_IN_A_ROW {
                    return Err(Error::Invalid("the jobs are too large for this fleet".into()));
                }
            }
        }
        Ok(any)
    }

    fn submit(&mut self, arrival: Arrival) -> Result<bool, Error> {
        let jobs = Vec::from_iter(self.jobs.next_slots().zip(arrival.requests));
        let queued = self.placer.submit(&jobs, arrival.group)?;
        if queued {
            jobs.into_iter().for_each(|(_, request)| self.jobs.open(request, self.now));
        } else {
            self.jobs.outcome.counts.too_large += jobs.len() as u64;
        }
        Ok(queued)
    }

    fn apply_changes(&mut self) {
        for (change, transfers) in self.changes.iter() {
            self.jobs.apply(self.now, change, transfers, &mut self.fleet);
        }
        self.changes.clear();
    }

    fn skip_to_next(&mut self, end_s: f64) {
        let timed_s = self.placer.next_due().filter(|&due_s| due_s > self.now).unwrap_or(end_s);
        let next_s = [self.faults.next_s(), self.calendar.next_s(), self.jobs.next_s(), timed_s]
            .into_iter()
            .chain(self.sources.iter().map(Arrivals::next_s))
            .fold(end_s, f64::min);
        let bottomless = self.sources.iter().any(Arrivals::is_bottomless);
        let queued_gpus = if bottomless { u64::MAX } else { self.jobs.queued_gpus };
        self.fleet.book(next_s - self.now, queued_gpus, &mut self.jobs.outcome.gpu_seconds);
        self.now = next_s;
    }
}
