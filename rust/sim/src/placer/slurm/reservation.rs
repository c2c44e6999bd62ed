//! EASY backfill for the Slurm model: later jobs may not delay the head of the queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rackslice_core::{NodeId, RackId};

use super::nodes::Nodes;
use super::rule::fits;
use crate::jobs::Slot;

pub(super) struct Reservation {
    pub head: Slot,
    /// Infinite if the head has to wait for a repair, which nobody can plan for.
    pub start_s: f64,
    count: u32,
    segment: u32,
    /// By rack: the room expected at `start_s`.
    room: Vec<u32>,
}

impl Reservation {
    pub fn new(nodes: &Nodes, head: Slot, count: u32, segment: u32, now: f64) -> Self {
        let held = (0..)
            .zip(&nodes.all)
            .filter(|(_, node)| node.is_protected() && node.busy_until_s.is_finite());
        let mut ends: BinaryHeap<_> =
            held.map(|(id, node)| Reverse((node.busy_until_s.max(now).to_bits(), id))).collect();
        let mut room = nodes.room.clone();
        let mut start_s = f64::INFINITY;
        while let Some(Reverse((end, node))) = ends.pop() {
            let RackId(rack) = nodes.topology.rack_of(NodeId(node));
            room[rack as usize] += 1;
            if ends.peek().is_none_or(|next| next.0.0 > end) && fits(&room, count, segment) {
                start_s = f64::from_bits(end);
                break;
            }
        }
        Self { head, start_s, count, segment, room }
    }

    /// May a job hold `chosen` until `end_s`? If so, it is counted in.
    pub fn admit(&mut self, nodes: &Nodes, chosen: &[NodeId], end_s: f64) -> bool {
        if end_s <= self.start_s {
            return true;
        }
        let mut room = self.room.clone();
        for &id in chosen {
            let node = &nodes.all[id.0 as usize];
            if !node.is_protected() || node.busy_until_s <= self.start_s {
                let room = &mut room[nodes.topology.rack_of(id).0 as usize];
                *room = room.saturating_sub(1);
            }
        }
        let admitted = fits(&room, self.count, self.segment);
        if admitted {
            self.room = room;
        }
        admitted
    }
}
