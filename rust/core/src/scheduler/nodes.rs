//! News of nodes: failures, repairs and drains.

use super::Scheduler;
use crate::action::Decision;
use crate::call::Call;
use crate::claims::{Change, Claims, loss_of_room};
use crate::error::{Result, check_window, ensure};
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
        self.set_draining(nodes, Change::Touched, |fleet, node| {
            // A drain from now puts off no window that is nearer than its deadline. It is dated back
            // for that, if need be to before the clock's 0.
            let by_window =
                fleet.health().windows.of(node).map(|time| time - fleet.policy().drain_deadline_s);
            let since = by_window.map(|since| since.min(fleet.now()));
            (since.or(fleet.health().drained_at.get(&node).copied()).or(Some(fleet.now())), None)
        })
    }

    /// The nodes must be empty by this time. Until then they take borrowers, and work that ends in time.
    /// With an infinite time they take nothing, and nobody has to leave.
    pub fn drain_at(&mut self, nodes: &[NodeId], time: f64) -> Result<Decision> {
        check_window("at", time)?;
        self.set_draining(nodes, Change::Enlarged, |fleet, node| {
            (fleet.health().drained_at.get(&node).copied().or(Some(fleet.now())), Some(time.abs()))
        })
    }

    pub fn undrain(&mut self, nodes: &[NodeId]) -> Result<Decision> {
        self.set_draining(nodes, Change::Enlarged, |_, _| (None, None))
    }

    /// `state` gives the time from which a node is draining, and its window.
    fn set_draining(
        &mut self,
        nodes: &[NodeId],
        change: Change,
        state: impl Fn(&Fleet, NodeId) -> (Option<f64>, Option<f64>),
    ) -> Result<Decision> {
        let had_windows = self.fleet.has_windows_ahead();
        let is_news = self.mark(nodes, change, |fleet, node| {
            let (since, window) = state(fleet, node);
            let is_news = (since, window)
                != (fleet.health().drained_at.get(&node).copied(), fleet.health().windows.of(node));
            if is_news {
                fleet.set_drained_at(node, since);
                fleet.set_window(node, window);
            }
            is_news
        })?;
        if !is_news {
            return Ok(Decision::default());
        }
        if had_windows != self.fleet.has_windows_ahead() {
            self.claims.wake_running();
        }
        Ok(self.decide(|call, claims| review_holders(call.fleet, claims, nodes)))
    }

    /// Opens the claims of the ranks that the clock has told to leave before a window.
    #[cold]
    pub(super) fn reach_windows(&mut self) {
        let nodes = Vec::from_iter(std::iter::from_fn(|| self.fleet.pop_window()));
        review_holders(&self.fleet, &mut self.claims, &nodes);
        for node in &nodes {
            self.claims.note(&self.fleet, self.fleet.topology().rack_of(*node), Change::Touched);
        }
        self.revision += nodes.len() as u64;
        if !self.fleet.has_windows_ahead() {
            self.claims.wake_running();
        }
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

/// Enters what the slices on these nodes need, now that their drains have changed.
fn review_holders(fleet: &Fleet, claims: &mut Claims, nodes: &[NodeId]) {
    let mut slices: Vec<_> = nodes.iter().flat_map(|node| fleet.holders(*node)).collect();
    slices.dedup();
    for (slot, index) in slices {
        claims.review_slice(fleet, slot, index);
        if fleet.has_windows_ahead() {
            claims.wake_job(fleet, slot);
        }
        // A slice that was adopted split may have reserved a spare in another of its racks.
        for rack in fleet.record(slot).slices[index as usize].racks(fleet.topology()) {
            claims.note(fleet, rack, Change::Touched);
        }
    }
}
