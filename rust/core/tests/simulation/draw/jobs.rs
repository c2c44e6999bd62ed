//! Jobs of every kind, sized for the fleet, and records of them to adopt.

use fastrand::Rng;
use rackslice_core::{Group, Job, NodeId, RackId, Scope, Size};

use super::{Drawer, pick};
use crate::call::Call;
use crate::model::{Mirror, WHOLE_NODE};

/// The percentage of jobs that have each trait.
pub struct Tastes {
    task: u32,
    small: u32,
    elastic: u32,
    ranked: u32,
    borrower: u32,
    movable: u32,
    timed: u32,
    spread: u32,
    within: u32,
    listed: u32,
    avoiding: u32,
    unmanaged: u32,
    asking: u32,
    exclusive: u32,
    /// The same for the requests that are groups, and the drains that have a time.
    pub grouped: u32,
    pub windowed: u32,
}

impl Tastes {
    pub fn draw(rng: &mut Rng) -> Self {
        let [task, borrower] = [(); 2].map(|()| pick(rng, &[0, 10, 30, 60]));
        let [small, elastic, ranked, movable, timed] =
            [(); 5].map(|()| pick(rng, &[0, 20, 50, 90]));
        let [spread, within, listed, avoiding, unmanaged] =
            [(); 5].map(|()| pick(rng, &[0, 0, 5, 30]));
        let [asking, windowed] = [(); 2].map(|()| pick(rng, &[0, 0, 0, 30, 90]));
        let [exclusive, grouped] = [(); 2].map(|()| pick(rng, &[0, 0, 0, 10, 40]));
        Self {
            task,
            small,
            elastic,
            ranked,
            borrower,
            movable,
            timed,
            spread,
            within,
            listed,
            avoiding,
            unmanaged,
            asking,
            exclusive,
            grouped,
            windowed,
        }
    }
}

impl Drawer {
    pub fn job(&mut self, mirror: &Mirror) -> Job {
        self.names += 1;
        let topology = &mirror.topology;
        let mut job = Job::new(format!("j{}", self.names), Size::Nodes(1));
        if self.chance(self.tastes.task) {
            let most = topology.gpus_per_node() + u8::from(self.chance(3));
            job.size = Size::Gpus(self.rng.u8(1..=most.min(16)));
        } else {
            self.size(mirror, &mut job);
        }
        job.priority = if self.chance(self.tastes.ranked) { self.rng.i32(-2..3) } else { 0 };
        if self.chance(1) {
            job.priority = pick(&mut self.rng, &[i32::MIN, i32::MAX]);
        }
        job.preemptible = self.chance(self.tastes.borrower);
        job.movable = self.chance(self.tastes.movable);
        job.spread = self.chance(self.tastes.spread);
        job.managed = !self.chance(self.tastes.unmanaged);
        job.exclusive = self.chance(self.tastes.exclusive);
        job.spares = self
            .chance(self.tastes.asking)
            .then(|| pick(&mut self.rng, &[0, 0, 0, 1, 1, 2, 3, 4, 15]));
        let duration_s = self.tick_s * f64::from(self.rng.u32(..40));
        job.duration_s = self.chance(self.tastes.timed).then_some(duration_s);

        let within = self.level(mirror, self.tastes.within);
        let spread = self.level(mirror, 50).filter(|_| job.spread);
        let racks = self.chance(self.tastes.listed).then(|| {
            let count = self.rng.u32(1..=topology.rack_count().min(8));
            let racks = (0..count).map(|_| RackId(self.rng.u32(..topology.rack_count())));
            racks.map(|rack| topology.rack_path(rack).to_owned()).collect()
        });
        let scope = Scope { spread, within, racks, avoid: self.avoid(mirror) };
        job.scope = (scope != Scope::default()).then(|| scope.into());
        job
    }

    fn level(&mut self, mirror: &Mirror, percent: u32) -> Option<String> {
        let name = self.chance(percent).then(|| pick(&mut self.rng, mirror.topology.levels()))?;
        Some(if self.chance(10) { "rack".into() } else { name })
    }

    /// Most members have one slice, so that groups often fit.
    pub fn group(&mut self, mirror: &Mirror) -> Group {
        let mut jobs = Vec::new();
        for _ in 0..pick(&mut self.rng, &[1, 2, 2, 2, 3, 4]) {
            let mut job = Job { managed: true, ..self.job(mirror) };
            if job.ranks() > job.slice_size && self.chance(60) {
                (job.size, job.min_nodes) = (Size::Nodes(job.slice_size), job.min_nodes.map(|_| 1));
            }
            jobs.push(job);
        }
        let (within, spread) = (self.level(mirror, 30), self.level(mirror, 20));
        Group { within, spread, ..Group::new(format!("g{}", self.names), jobs) }
    }

    pub(super) fn avoid(&mut self, mirror: &Mirror) -> Option<Vec<String>> {
        let nodes = self.chance(self.tastes.avoiding).then(|| self.victims(mirror))?;
        let names = nodes.iter().map(|node| mirror.topology.node_name(*node).to_owned());
        (!nodes.is_empty()).then(|| names.collect())
    }

    fn size(&mut self, mirror: &Mirror, job: &mut Job) {
        let racks = mirror.topology.rack_count();
        let rack = mirror.topology.rack_size(RackId(self.rng.u32(..racks))).max(1).into();
        let filling = mirror.gang_room_if_empty(rack).max(1);
        let is_small = self.chance(self.tastes.small);
        job.slice_size = match self.rng.u32(..40) {
            0 => pick(&mut self.rng, &[16, rack + 1, 256, 257, 1000]),
            _ if is_small => self.rng.u32(1..=filling.div_ceil(3)),
            1..20 => filling,
            _ => self.rng.u32(1..=rack),
        };
        let most = if is_small { 2 } else { pick(&mut self.rng, &[1, 3, racks / 2 + 1, racks]) };
        let mut nodes = job.slice_size * self.rng.u32(1..=most);
        if self.chance(25) {
            nodes -= self.rng.u32(..job.slice_size);
        }
        job.size = Size::Nodes(nodes);
        let least = if self.rng.bool() { 1 } else { self.rng.u32(1..=nodes) };
        job.min_nodes = self.chance(self.tastes.elastic).then_some(least);
    }

    /// A job on whatever is free: on the reserve, across racks, on failed nodes, or on none.
    pub(super) fn adoption(&mut self, mirror: &Mirror) -> Option<Call> {
        let mut job = self.job(mirror);
        let known = self.known(mirror).filter(|_| self.chance(40));
        if let Some(known) = known {
            let Job { name, scope, .. } = job.clone();
            let spread = known.job.spread || job.spread_level().is_some();
            job = if self.chance(70) { Job { scope, spread, ..known.job.clone() } } else { job };
            job.name = if self.chance(95) { known.job.name.clone() } else { name };
        }
        let known = known.filter(|known| known.job.name == job.name);
        job.managed |= known.is_some_and(|known| known.group.is_some());
        let own = |node: NodeId| match known {
            Some(known) if known.nodes().any(|held| held == Some(node)) => known.mask(),
            _ => 0,
        };
        let taken = |node: NodeId| mirror.census.nodes[node.0 as usize].shown & !own(node);
        let (count, per_node) = (mirror.topology.node_count(), mirror.topology.gpus_per_node());
        let first = self.rng.u32(..count);
        let nodes = (first..count).chain(0..first).map(NodeId);

        if let Size::Gpus(gpus) = job.size {
            let free = |node| (0..per_node).filter(move |gpu| taken(node) >> gpu & 1 == 0);
            let node = nodes.into_iter().find(|node| free(*node).count() >= gpus.into())?;
            let indexes = self.rng.bool().then(|| free(node).rev().take(gpus.into()).collect());
            return Some(Call::Adopt(job, vec![self.chance(90).then_some(node)], indexes));
        }
        let most = job.ranks();
        if job.slice_size.min(most) > 128 || most > count + 4 {
            return None;
        }
        let ranks = self.rng.u32(job.min_nodes.unwrap_or(most)..=most) as usize;
        let mut given: Vec<_> = match known {
            Some(known) if known.mask() == WHOLE_NODE && self.rng.bool() => known.nodes().collect(),
            _ => nodes.filter(|node| taken(*node) == 0).take(ranks).map(Some).collect(),
        };
        if given.len() + 4 < ranks {
            return None;
        }
        given.resize(ranks, None);
        match self.rng.u32(..6) {
            0 => self.rng.shuffle(&mut given),
            1 => given[self.rng.usize(..ranks)] = None,
            _ => {}
        }
        Some(Call::Adopt(job, given, None))
    }
}
