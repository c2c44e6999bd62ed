//! The racks' side of the accounts: GPUs that are down or idle, and why they are idle.

use rackslice_core::{NodeId, Policy, RackId, Topology};

use crate::map::{Mark, RackMap};
use crate::outcome::Buckets;
use crate::placer::Placer;

#[derive(Clone, Copy)]
pub(crate) enum Use {
    Protected,
    Borrowed,
    Down,
}

#[derive(Clone, Copy, Default)]
struct Rack {
    /// GPUs by `Use`.
    gpus: [i64; 3],
    idle: Idle,
    changed: bool,
}

/// In GPUs.
#[derive(Clone, Copy, Default)]
struct Idle {
    all: i64,
    reserve: i64,
    /// In free slices of the standby's size.
    in_slices: i64,
}

pub(crate) struct Fleet<'a> {
    topology: &'a Topology,
    lend: bool,
    standby_slice_size: i64,
    racks: Vec<Rack>,
    changed: Vec<RackId>,
    idle: Idle,
    down_gpus: i64,
    standby_gpus: i64,
    pub map: Option<RackMap>,
}

impl<'a> Fleet<'a> {
    pub fn new(topology: &'a Topology, policy: &Policy, map: Option<RackMap>) -> Self {
        Self {
            topology,
            lend: policy.lend,
            standby_slice_size: i64::from(policy.standby_slice_size),
            racks: vec![Rack { changed: true, ..Rack::default() }; topology.rack_count() as usize],
            changed: (0..topology.rack_count()).map(RackId).collect(),
            idle: Idle::default(),
            down_gpus: 0,
            standby_gpus: 0,
            map,
        }
    }

    pub fn add(&mut self, node: NodeId, usage: Use, gpus: i64) {
        let id = self.topology.rack_of(node);
        let rack = &mut self.racks[id.0 as usize];
        rack.gpus[usage as usize] += gpus;
        if !std::mem::replace(&mut rack.changed, true) {
            self.changed.push(id);
        }
        if matches!(usage, Use::Down) {
            self.down_gpus += gpus;
        }
    }

    /// Has `refresh` look at the node's rack, whose room has changed although its use has not.
    pub fn touch(&mut self, node: NodeId) {
        self.add(node, Use::Down, 0);
    }

    pub fn mark(&mut self, now: f64, node: NodeId, mark: Mark) {
        if let Some(map) = &mut self.map {
            map.mark(now, self.topology.rack_of(node), mark);
        }
    }

    /// Reclassifies the idle GPUs of the racks that changed, once an instant's events are over.
    pub fn refresh(&mut self, now: f64, placer: &dyn Placer) {
        let per_node = i64::from(self.topology.gpus_per_node());
        let slice_gpus = self.standby_slice_size * per_node;
        for id in self.changed.drain(..) {
            let rack = &mut self.racks[id.0 as usize];
            let [protected, borrowed, down] = rack.gpus;
            let size = self.topology.nodes_in(id).len() as i64 * per_node;
            let (unheld, room) = placer.unheld_and_room(id);
            let reserve = i64::from(unheld.saturating_sub(room)) * per_node;
            // The reserve is a count, not certain nodes. Borrowers are booked to it first.
            let lent = if self.lend { borrowed.min(reserve) } else { 0 };
            let all = size - protected - borrowed - down;
            let reserve = (reserve - lent).min(all);
            let in_slices =
                (i64::from(room) * per_node / slice_gpus * slice_gpus).min(all - reserve);
            self.idle.all += all - rack.idle.all;
            self.idle.reserve += reserve - rack.idle.reserve;
            self.idle.in_slices += in_slices - rack.idle.in_slices;
            rack.idle = Idle { all, reserve, in_slices };
            rack.changed = false;
            if let Some(map) = &mut self.map {
                map.set(now, id, rack.gpus.map(|gpus| gpus as f32 / size.max(1) as f32));
            }
        }
        self.standby_gpus = i64::from(placer.standby()) * slice_gpus;
    }

    /// Books a stretch of time in which nothing changed and the queue asked for `queued_gpus`.
    pub fn book(&self, elapsed_s: f64, queued_gpus: u64, buckets: &mut Buckets) {
        let reserve = self.idle.reserve + self.standby_gpus.min(self.idle.in_slices);
        let open = (self.idle.all - reserve) as f64;
        let stranded = open.min(queued_gpus as f64);
        buckets.reserve += elapsed_s * reserve as f64;
        buckets.stranded += elapsed_s * stranded;
        buckets.no_demand += elapsed_s * (open - stranded);
        buckets.down += elapsed_s * self.down_gpus as f64;
    }
}
