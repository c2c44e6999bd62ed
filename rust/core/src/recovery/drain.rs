//! Leaving draining nodes, at a moment that costs the job little.

use crate::action::Cause;
use crate::fleet::{Fleet, Seat, Slot};
use crate::topology::NodeId;

impl Fleet {
    fn is_draining(&self, seat: Seat) -> bool {
        seat.held().is_some_and(|node| self.health.drained_at.contains_key(&node))
    }

    /// Takes all of a job's ranks off draining nodes, where they have somewhere to go. A borrower
    /// has no spares, so it gives way.
    pub fn leave_draining(&mut self, slot: Slot) {
        if self.health.drained_at.is_empty() || !self.jobs[slot].job.managed {
            return;
        }
        // From the top, so that a slice that takes over another's ranks has been seen to.
        for index in (0..self.jobs[slot].slices.len() as u32).rev() {
            let Some(slice) = self.jobs[slot].slices.get(index as usize) else { continue };
            if slice.is_damaged()
                || slice.racks(&self.topology).iter().all(|rack| self.draining(*rack) == 0)
            {
                continue;
            }
            let mut vacancy =
                self.vacancy(slot, index, Cause::Drain, |seat| self.is_draining(seat));
            if vacancy.seats.is_empty() {
                continue;
            }
            if self.jobs[slot].job.borrows() {
                self.displace(slot, index, Cause::Drain);
            } else if self.swap(&vacancy).or_else(|| self.move_away(&vacancy)).is_none() {
                // Those that the rack has nodes for need not wait for the rest.
                while vacancy.seats.pop().is_some()
                    && !vacancy.seats.is_empty()
                    && self.swap(&vacancy).is_none()
                {}
            }
            // A stalled job has first claim on what that left behind.
            self.recover();
        }
    }

    /// The managed jobs on a node.
    pub fn managed_on(&self, node: NodeId) -> impl Iterator<Item = Slot> + '_ {
        self.holders(node)
            .into_iter()
            .map(|(slot, _)| slot)
            .filter(|slot| self.jobs[*slot].job.managed)
    }
}
