//! One job's word that it cannot use some nodes.

use super::Scheduler;
use super::nodes::enter_losses;
use crate::action::{Cause, Decision};
use crate::claims::Change;
use crate::error::Result;
use crate::fleet::Slot;
use crate::recovery::lose_rejected;
use crate::topology::NodeId;

impl Scheduler {
    /// The job leaves these nodes now, and avoids them until their next repair or for `probation_s`.
    /// Other jobs may still use them.
    pub fn reject(&mut self, name: &str, nodes: &[NodeId]) -> Result<Decision> {
        let slot = self.fleet.jobs().slot_of(name)?;
        self.check_nodes(nodes.iter().copied())?;
        if nodes.is_empty() {
            return Ok(Decision::default());
        }
        let mut nodes = nodes.to_vec();
        nodes.sort_unstable();
        nodes.dedup();
        let mut decision = self.decide(|call, claims| {
            let is_queued = !call.fleet.record(slot).is_running();
            if is_queued {
                claims.leave_queue(call.fleet, slot);
            }
            call.fleet.life_mut(slot).has_rejected = true;
            call.fleet.set_rejected(slot, &nodes, Some(call.fleet.now()));
            if is_queued {
                return claims.attach(call.fleet, slot, Default::default());
            }
            let is_held = |node: &NodeId| call.fleet.holders(*node).iter().any(|it| it.0 == slot);
            let held: Vec<_> = nodes.iter().copied().filter(is_held).collect();
            let slices = lose_rejected(call, slot, &held);
            // Nobody is given a node until the job has been told to leave it.
            held.iter().for_each(|node| call.fleet.withhold(*node, true));
            claims.wake_job(call.fleet, slot);
            for node in &nodes {
                claims.note(call.fleet, call.fleet.topology().rack_of(*node), Change::Touched);
            }
            enter_losses(call, claims, &slices);
            if !slices.is_empty() {
                claims.recover_first(call, slot);
            }
            for node in held {
                call.fleet.withhold(node, false);
                claims.note(call.fleet, call.fleet.topology().rack_of(node), Change::Enlarged);
            }
        });
        // The ladder treats a rank alike however it lost its node.
        for action in decision.actions.iter_mut().filter(|it| it.cause == Cause::Failure) {
            let is_rejected = |node: NodeId| nodes.binary_search(&node).is_ok();
            if action.slot == slot && action.transfers().any(|it| it.old.is_some_and(is_rejected)) {
                action.cause = Cause::Rejection;
            }
        }
        Ok(decision)
    }

    /// Ends every rejection of these nodes, and returns whether there was any.
    pub(super) fn end_rejections_of(&mut self, nodes: &[NodeId]) -> bool {
        let rejecters = |node: &NodeId| {
            let node = *node;
            self.fleet.rejecters(node).map(move |slot| (slot, node))
        };
        let rejections: Vec<_> = nodes.iter().flat_map(rejecters).collect();
        rejections.iter().for_each(|&(slot, node)| self.end_rejection(slot, node));
        !rejections.is_empty()
    }

    #[inline]
    pub(super) fn end_old_rejections(&mut self) {
        while let Some((end, node, slot)) = self.fleet.oldest_rejection()
            && end <= self.fleet.now()
        {
            self.end_rejection(slot, node);
            self.revision += 1;
        }
    }

    #[cold]
    fn end_rejection(&mut self, slot: Slot, node: NodeId) {
        self.fleet.set_rejected(slot, &[node], None);
        self.claims.review_avoided(&self.fleet, slot, self.fleet.topology().rack_of(node));
    }
}
