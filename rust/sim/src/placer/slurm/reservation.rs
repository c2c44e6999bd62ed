//! EASY backfill for the Slurm model: later jobs may not delay the head of the queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rackslice_core::{NodeId, RackId};

use super::demand::{Part, can_place};
use super::nodes::Nodes;

pub(super) struct Reservation {
    pub head: usize,
    /// Infinite if the head has to wait for a repair, which nobody can plan for.
    pub start_s: f64,
    parts: Vec<Part>,
    limit_s: f64,
    /// By rack, as expected at `start_s`: the room, and the nodes that protected jobs hold.
    room: Vec<u32>,
    held: Vec<u32>,
}

/// What the clock will do to a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    JobsEnd,
    /// From then on, the head would not end before the node's maintenance.
    TooLate,
    MaintenanceEnds,
}

impl Reservation {
    pub fn new(nodes: &Nodes, head: usize, parts: &[Part], limit_s: f64, now: f64) -> Self {
        let mut events = Vec::new();
        let mut free = nodes.unheld.clone();
        // By node: how many things keep the head from it.
        let mut obstacles = vec![0_u8; nodes.all.len()];
        for (id, node) in (0..).zip(&nodes.all) {
            let mut expect = |time_s: f64, event| {
                if time_s.is_finite() {
                    events.push(Reverse((time_s.max(now).to_bits(), event, id)));
                }
            };
            if node.is_protected() {
                obstacles[id as usize] += 1;
                expect(node.busy_until_s, Event::JobsEnd);
            }
            let Some(window) = node.window else { continue };
            expect(window.end_s, Event::MaintenanceEnds);
            if window.start_s <= now {
                obstacles[id as usize] += 1;
            } else {
                obstacles[id as usize] += u8::from(node.failed);
                expect((window.start_s - limit_s).next_up(), Event::TooLate);
            }
        }
        let mut events = BinaryHeap::from(events);
        let (mut room, mut held) = (nodes.room.clone(), nodes.held.clone());
        let mut start_s = f64::INFINITY;
        while let Some(Reverse((time, event, node))) = events.pop() {
            let id = nodes.topology.rack_of(NodeId(node));
            let (rack, obstacles) = (id.0 as usize, &mut obstacles[node as usize]);
            if event == Event::TooLate {
                free[rack] -= u32::from(*obstacles == 0);
                *obstacles += 1;
            } else {
                *obstacles -= 1;
                free[rack] += u32::from(*obstacles == 0);
                held[rack] -= u32::from(event == Event::JobsEnd);
            }
            let is_taken = nodes.is_exclusive[rack] && held[rack] > 0;
            room[rack] = if is_taken { 0 } else { free[rack].min(nodes.limit(id) - held[rack]) };
            if events.peek().is_none_or(|next| next.0.0 > time)
                && can_place(parts, &room, |rack| held[rack] == 0)
            {
                start_s = f64::from_bits(time);
                break;
            }
        }
        Self { head, start_s, parts: parts.to_vec(), limit_s, room, held }
    }

    /// May a job hold `chosen` until `end_s`, and close these racks? If so, it is counted in.
    pub fn admit(
        &mut self,
        nodes: &Nodes,
        chosen: &[NodeId],
        closed: &[RackId],
        end_s: f64,
    ) -> bool {
        if end_s <= self.start_s {
            return true;
        }
        let (mut room, mut held) = (self.room.clone(), self.held.clone());
        for &id in chosen {
            let (node, rack) = (&nodes.all[id.0 as usize], nodes.topology.rack_of(id).0 as usize);
            let is_of_use = node.window.is_none_or(|window| {
                self.start_s + self.limit_s <= window.start_s || window.end_s <= self.start_s
            });
            if !node.is_protected() || node.busy_until_s <= self.start_s {
                room[rack] = room[rack].saturating_sub(is_of_use.into());
                held[rack] += 1;
            }
        }
        closed.iter().for_each(|rack| room[rack.0 as usize] = 0);
        let admitted = can_place(&self.parts, &room, |rack| held[rack] == 0);
        if admitted {
            (self.room, self.held) = (room, held);
        }
        admitted
    }
}
