//! News of nodes: failures, repairs and drains.

use super::Scheduler;
use crate::action::Decision;
use crate::call::Call;
use crate::claims::{Change, Claims, loss_of_room};
use crate::error::{Result, ensure};
use crate::fleet::{Fleet, Slot};
use crate::recovery::{displace_damaged, lose, spare_for};
use crate::topology::NodeId;

impl Scheduler {
    #[inline(always)]
    pub fn fail(&mut self, nodes: &[NodeId]) -> Result<Decision> {
        if !self.mark(nodes, Change::Touched, |fleet, node| fleet.record_health(node, true))? {
            return Ok(Decision::default());
        }
        if let [node] = *nodes
            && self.claims.nothing_sleeps()
            && let Some(spare) = spare_for(&self.fleet, node)
        {
            return Ok(self.swap_one_rank(node, spare));
        }
        Ok(self.recover(nodes))
    }

    #[inline(never)]
    fn recover(&mut self, nodes: &[NodeId]) -> Decision {
        self.decide(|call, claims| {
            let slices = lose(call, nodes);
            enter_losses(call, claims, &slices);
        })
    }

    pub fn repair(&mut self, nodes: &[NodeId]) -> Result<Decision> {
        let is_news =
            self.mark(nodes, Change::Enlarged, |fleet, node| fleet.record_health(node, false))?;
        let is_news =
            is_news | (self.fleet.oldest_rejection().is_some() && self.end_rejections_of(nodes));
        Ok(if is_news { self.decide(|_, _| {}) } else { Decision::default() })
    }

    pub fn drain(&mut self, nodes: &[NodeId]) -> Result<Decision> {
        self.set_draining(nodes, true)
    }

    pub fn undrain(&mut self, nodes: &[NodeId]) -> Result<Decision> {
        self.set_draining(nodes, false)
    }

    fn set_draining(&mut self, nodes: &[NodeId], is_draining: bool) -> Result<Decision> {
        let change = if is_draining { Change::Touched } else { Change::Enlarged };
        let is_news = self.mark(nodes, change, |fleet, node| {
            let is_news = fleet.health().drained_at.contains_key(&node) != is_draining;
            if is_news {
                fleet.set_drained_at(node, is_draining.then_some(fleet.now()));
            }
            is_news
        })?;
        if !is_news {
            return Ok(Decision::default());
        }
        Ok(self.decide(|call, claims| {
            let mut slices: Vec<_> =
                nodes.iter().flat_map(|node| call.fleet.holders(*node)).collect();
            slices.dedup();
            for (slot, index) in slices {
                claims.review_slice(call.fleet, slot, index);
                // A slice that was adopted split may have reserved a spare in another of its racks.
                let slice = &call.fleet.record(slot).slices[index as usize];
                for rack in slice.racks(call.fleet.topology()) {
                    claims.note(call.fleet, rack, Change::Touched);
                }
            }
        }))
    }

    #[inline]
    pub(super) fn check_nodes(&self, nodes: impl IntoIterator<Item = NodeId>) -> Result<()> {
        for NodeId(id) in nodes {
            ensure!(id < self.fleet.topology().node_count(), Unknown, "no node has the id {id}");
        }
        Ok(())
    }

    /// Applies `set`, which says whether it was news, to all the nodes. Returns whether any was.
    #[inline(always)]
    fn mark(
        &mut self,
        nodes: &[NodeId],
        change: Change,
        set: impl Fn(&mut Fleet, NodeId) -> bool,
    ) -> Result<bool> {
        self.check_nodes(nodes.iter().copied())?;
        let mut is_news = false;
        for &node in nodes {
            if set(&mut self.fleet, node) {
                is_news = true;
                if !self.claims.nothing_sleeps() {
                    let rack = self.fleet.topology().rack_of(node);
                    self.claims.note(
                        &self.fleet,
                        rack,
                        change.max(loss_of_room(&self.fleet, rack, 1)),
                    );
                }
            }
        }
        Ok(is_news)
    }
}

/// Has borrowers give up those of these slices that lack a node, and opens claims for the others.
pub(super) fn enter_losses(call: &mut Call, claims: &mut Claims, slices: &[(Slot, u32)]) {
    for &(slot, index) in slices.iter().filter(|(slot, _)| !call.fleet.job(*slot).borrows()) {
        claims.review_slice(call.fleet, slot, index);
    }
    displace_damaged(call, slices);
}
