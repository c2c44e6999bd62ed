//! The next call, drawn to suit the state.

use fastrand::Rng;
use rackslice_core::{Group, Job, NodeId, RackId, Scope, Size};

use super::{Drawer, pick, policy};
use crate::call::Call;
use crate::model::{Mirror, Record};

type Draw = fn(&mut Drawer, &Mirror) -> Option<Call>;

/// Each kind of call, with its usual weight.
const CALLS: [(u32, Draw); 19] = [
    (200, |draw, mirror| {
        Some(
            draw.make_room(mirror)
                .unwrap_or_else(|| draw.request(mirror, Call::Place, Call::PlaceGroup)),
        )
    }),
    (100, |draw, mirror| {
        Some(
            draw.make_room(mirror)
                .unwrap_or_else(|| draw.request(mirror, Call::Submit, Call::SubmitGroup)),
        )
    }),
    (30, |draw, mirror| draw.make_room(mirror).or_else(|| draw.adoption(mirror))),
    (100, Drawer::release),
    (40, Drawer::resize),
    (30, Drawer::update),
    (10, Drawer::own_record),
    (20, |draw, mirror| Some(Call::Advance(draw.later(mirror)))),
    (100, |draw, mirror| Some(Call::Cycle(draw.later(mirror)))),
    (100, |draw, mirror| Some(draw.outage(mirror, true))),
    (60, |draw, mirror| Some(Call::Repair(draw.down(mirror, true)))),
    (30, |draw, mirror| Some(draw.outage(mirror, false))),
    (20, |draw, mirror| Some(Call::Undrain(draw.down(mirror, false)))),
    (50, |draw, mirror| Some(Call::Checkpointed(draw.known(mirror)?.job.name.clone()))),
    (15, Drawer::rejection),
    (3, |draw, _| Some(Call::SetPolicy(policy(&mut draw.rng)))),
    (4, |draw, _| Some(Call::SetTopology(draw.layout.edited(&mut draw.rng)))),
    (20, Drawer::plan),
    (20, Drawer::explanation),
];

pub fn weights(rng: &mut Rng) -> Vec<u32> {
    // One more, so that something can always be drawn.
    let weight = |(at, (usual, _)): (usize, &(u32, Draw))| {
        usual * pick(rng, &[0, 1, 2, 2, 6]) + u32::from(at == 0)
    };
    CALLS.iter().enumerate().map(weight).collect()
}

impl Drawer {
    pub fn call(&mut self, mirror: &Mirror) -> Call {
        loop {
            let mut ticket = self.rng.u32(..self.weights.iter().sum::<u32>());
            let mut at = 0;
            while ticket >= self.weights[at] {
                ticket -= self.weights[at];
                at += 1;
            }
            if let Some(call) = CALLS[at].1(self, mirror) {
                return call;
            }
        }
    }

    pub(super) fn known<'a>(&mut self, mirror: &'a Mirror) -> Option<&'a Record> {
        self.rng.choice(&mirror.jobs)
    }

    fn request(
        &mut self,
        mirror: &Mirror,
        alone: fn(Job) -> Call,
        grouped: fn(Group) -> Call,
    ) -> Call {
        if self.chance(self.tastes.grouped) {
            grouped(self.group(mirror))
        } else {
            alone(self.job(mirror))
        }
    }

    fn release(&mut self, mirror: &Mirror) -> Option<Call> {
        let known = self.known(mirror)?;
        let group = known.group.as_ref().filter(|_| self.rng.bool());
        Some(Call::Release(group.unwrap_or(&known.job.name).clone()))
    }

    fn explanation(&mut self, mirror: &Mirror) -> Option<Call> {
        let known = self.known(mirror)?;
        Some(match known.group.as_ref().filter(|_| self.rng.bool()) {
            Some(group) => Call::ExplainGroup(mirror.group(group)),
            None => Call::Explain(known.job.clone()),
        })
    }

    fn make_room(&mut self, mirror: &Mirror) -> Option<Call> {
        let known = self.known(mirror).filter(|_| mirror.jobs.len() >= self.most_jobs)?;
        Some(Call::Release(known.job.name.clone()))
    }

    fn resize(&mut self, mirror: &Mirror) -> Option<Call> {
        let job = &self.known(mirror)?.job;
        let Size::Nodes(nodes) = job.size else { return None };
        let least = job.min_nodes.unwrap_or(1);
        let nodes = match self.rng.u32(..3) {
            0 => self.rng.u32(least..=nodes),
            1 => nodes + self.rng.u32(1..=job.slice_size),
            _ => nodes.next_multiple_of(job.slice_size) + job.slice_size * self.rng.u32(..3),
        };
        Some(Call::Resize(job.name.clone(), nodes))
    }

    fn update(&mut self, mirror: &Mirror) -> Option<Call> {
        let (mut job, other) = (self.known(mirror)?.job.clone(), self.job(mirror));
        let Job { priority, preemptible, movable, duration_s, .. } = other;
        match self.rng.u32(..6) {
            5 => {
                let scope = job.scope.as_deref().cloned().unwrap_or_default();
                let scope = Scope { avoid: self.avoid(mirror), ..scope };
                job.scope = (scope != Scope::default()).then(|| scope.into());
            }
            0 => job.priority = priority,
            1 => job.preemptible = preemptible,
            2 => job.movable = movable,
            3 => job.duration_s = duration_s,
            _ => job = Job { priority, preemptible, movable, duration_s, ..job },
        }
        Some(Call::Update(job))
    }

    /// Mostly some of the job's own nodes.
    fn rejection(&mut self, mirror: &Mirror) -> Option<Call> {
        let known = self.known(mirror)?;
        let held: Vec<_> = known.nodes().flatten().collect();
        let own = (0..self.rng.u32(1..4)).filter_map(|_| self.rng.choice(&held).copied());
        let mut nodes: Vec<_> = own.collect();
        if self.chance(25) {
            nodes.extend(self.victims(mirror));
        }
        Some(Call::Reject(known.job.name.clone(), nodes))
    }

    /// What a host that has restarted does for each job.
    fn own_record(&mut self, mirror: &Mirror) -> Option<Call> {
        let known = self.known(mirror).filter(|known| !known.is_queued())?;
        Some(Call::Adopt(known.job.clone(), known.nodes().collect(), None))
    }

    fn plan(&mut self, mirror: &Mirror) -> Option<Call> {
        let most = self.chance(40).then(|| self.rng.u32(..20));
        if self.chance(self.tastes.grouped) {
            let waiting = self.known(mirror).and_then(|known| mirror.waiting_group(known));
            let group = waiting.map_or_else(|| self.group(mirror), |name| mirror.group(name));
            return Some(Call::PlanGroup(group, most));
        }
        let job = match self.rng.u32(..4) {
            0 => None,
            1 => Some(self.known(mirror).filter(|known| known.seats.is_empty())?.job.clone()),
            _ => Some(self.job(mirror)),
        };
        Some(Call::Plan(job, most))
    }

    /// Whole ticks, so that deadlines are often met to the second.
    fn later(&mut self, mirror: &Mirror) -> f64 {
        mirror.now + self.tick_s * pick(&mut self.rng, &[0.0, 1.0, 1.0, 2.0, 6.0])
    }

    fn outage(&mut self, mirror: &Mirror, is_failure: bool) -> Call {
        let down = mirror.health.iter().filter(|node| node.is_down(is_failure)).count();
        match (100 * down > self.most_down_percent * mirror.health.len(), is_failure) {
            (true, true) => Call::Repair(self.down(mirror, true)),
            (true, false) => Call::Undrain(self.down(mirror, false)),
            (false, true) => Call::Fail(self.victims(mirror)),
            (false, false) if self.chance(self.tastes.windowed) => {
                let ticks = pick(&mut self.rng, &[-1.0, 0.0, 1.0, 3.0, 10.0, 20.0, 40.0, 100.0]);
                let nodes = self.victims(mirror);
                let closes = nodes.first().is_some_and(|node| node.0 % 5 == 0);
                let at = if closes { f64::INFINITY } else { mirror.now + ticks * self.tick_s };
                Call::DrainAt(nodes, at.max(0.0))
            }
            (false, false) => Call::Drain(self.victims(mirror)),
        }
    }

    /// One node, a few neighbours, a rack, a job's nodes, or a storm across the fleet.
    pub(super) fn victims(&mut self, mirror: &Mirror) -> Vec<NodeId> {
        let topology = &mirror.topology;
        let count = topology.node_count();
        let node = self.rng.u32(..count);
        let nodes: Vec<u32> = match self.rng.u32(..40) {
            0 => topology.nodes_in(RackId(self.rng.u32(..topology.rack_count()))).collect(),
            1 => (0..count / 3).map(|_| self.rng.u32(..count)).collect(),
            2..8 => (node..count).take(self.rng.usize(2..5)).collect(),
            8..20 => {
                let held = self.known(mirror).into_iter().flat_map(Record::nodes).flatten();
                let (held, wanted): (Vec<_>, _) = (held.collect(), self.rng.usize(1..4));
                (0..wanted).filter_map(|_| self.rng.choice(&held)).map(|node| node.0).collect()
            }
            _ => vec![node],
        };
        nodes.into_iter().map(NodeId).collect()
    }

    /// Some of the nodes that are down, and now and then one that is not.
    fn down(&mut self, mirror: &Mirror, is_failure: bool) -> Vec<NodeId> {
        let count = mirror.topology.node_count();
        let (first, wanted) = (self.rng.u32(..count), pick(&mut self.rng, &[1, 1, 1, 2, 4, 99]));
        let is_any = self.chance(5);
        (first..count)
            .chain(0..first)
            .filter(|node| is_any || mirror.health[*node as usize].is_down(is_failure))
            .take(wanted)
            .map(NodeId)
            .collect()
    }
}
