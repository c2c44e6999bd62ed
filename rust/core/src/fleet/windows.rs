//! Maintenance windows: the drains that have a time by which their nodes must be empty.
//!
//! Such a node is unusable, as any draining one is. The lens shows it to the jobs that may have it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Fleet, Slice, Slot};
use crate::bits::Mask;
use crate::topology::{NodeId, RackId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Windows {
    by_node: BTreeMap<NodeId, f64>,
    /// By the bits of their times: those still to come, and those for which no rank leaves yet.
    ahead: BTreeSet<(u64, NodeId)>,
    distant: BTreeSet<(u64, NodeId)>,
}

impl Windows {
    /// When a draining node must be empty, if that was given.
    pub fn of(&self, node: NodeId) -> Option<f64> {
        self.by_node.get(&node).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (NodeId, f64)> + '_ {
        self.by_node.iter().map(|(node, time)| (*node, *time))
    }

    /// Those that are still to come, and no earlier than `time`, the soonest first.
    pub fn ahead_from(&self, time: f64) -> impl Iterator<Item = (f64, NodeId)> + '_ {
        let later = self.ahead.range((time.max(0.0).abs().to_bits(), NodeId(0))..);
        later.map(|(time, node)| (f64::from_bits(*time), *node))
    }
}

impl Fleet {
    #[inline]
    pub fn has_windows_ahead(&self) -> bool {
        !self.health.windows.ahead.is_empty()
    }

    /// Gives a draining node its time, or takes that away.
    pub fn set_window(&mut self, node: NodeId, time: Option<f64>) {
        let Windows { by_node, ahead, distant } = &mut self.health.windows;
        if let Some(old) = by_node.remove(&node) {
            ahead.remove(&(old.to_bits(), node));
            distant.remove(&(old.to_bits(), node));
        }
        if let Some(time) = time.map(f64::abs) {
            by_node.insert(node, time);
            // A node that need never be empty is shown to nobody.
            let is_ahead = self.now < time && time.is_finite();
            ahead.extend(is_ahead.then_some((time.to_bits(), node)));
            let is_distant = is_ahead && self.now < time - self.policy.drain_deadline_s;
            distant.extend(is_distant.then_some((time.to_bits(), node)));
        }
        self.review_lens();
    }

    /// Takes the next node whose window has come within `drain_deadline_s`, so that the ranks which
    /// would not end in time must leave, or whose window has begun, so that all must.
    pub fn pop_window(&mut self) -> Option<NodeId> {
        let Windows { ahead, distant, .. } = &mut self.health.windows;
        let (windows, _) = [(distant, self.policy.drain_deadline_s), (ahead, 0.0)]
            .into_iter()
            .find(|(windows, notice_s)| {
                windows
                    .first()
                    .is_some_and(|(time, _)| f64::from_bits(*time) - notice_s <= self.now)
            })?;
        let (_, node) = windows.pop_first()?;
        self.review_lens();
        Some(node)
    }

    /// When a job can be off its nodes with no harm done: a borrower at once.
    pub fn gone_by(&self, slot: Slot) -> f64 {
        let record = &self.jobs[slot];
        // The members of a group that is starting hold nodes before their start is booked.
        let has_started = record.is_running() && self.waiting_group(slot).is_none();
        let start = if has_started { record.life.started_at } else { self.now };
        if record.job.borrows() {
            self.now
        } else {
            start + record.job.duration_s.unwrap_or(f64::INFINITY)
        }
    }

    /// When a running job has to leave some node: for the first of its windows, or at its end. A slice
    /// with no node left has the window of its rack, if all of that has one. O(its ranks).
    pub fn first_to_leave(&self, slot: Slot) -> f64 {
        let window = |node| self.health.windows.of(node).unwrap_or(f64::INFINITY);
        let of_slice = |slice: &Slice| {
            let seats = slice.seats(&self.topology);
            let of_rack = |id| self.topology.nodes_in(id).map(NodeId).map(window).reduce(f64::max);
            let shown = seats.iter().filter_map(|seat| seat.shown()).map(window).reduce(f64::min);
            shown.or_else(|| of_rack(seats.first()?.rack(&self.topology)?))
        };
        let slices = self.jobs[slot].slices.iter().take_while(|_| self.has_windows_ahead());
        slices.filter_map(of_slice).fold(self.gone_by(slot), f64::min)
    }

    /// The earliest window of the nodes that recovery may give a job which has to leave others anyway.
    /// None is sooner than `floor`, unless the job ends before.
    pub fn earliest_window(&self, slot: Slot, floor: f64) -> f64 {
        self.first_to_leave(slot).max(floor).min(self.gone_by(slot))
    }

    /// The first time at which a queued job could no longer start and end before some window.
    pub fn too_late_at(&self, slot: Slot) -> Option<f64> {
        let duration_s = self.job(slot).duration_s.filter(|_| !self.job(slot).borrows())?;
        let (window, _) = self.health.windows.ahead_from(self.gone_by(slot)).next()?;
        let mut times =
            std::iter::successors(Some(window.next_up() - duration_s), |it| Some(it.next_up()));
        times.find(|time| time + duration_s > window)
    }

    /// By rack: the draining nodes that work may be given if it is gone by this time.
    pub fn all_open_until(&self, time: f64) -> BTreeMap<RackId, Mask> {
        let nodes = self.health.windows.ahead_from(time).map(|(_, node)| node);
        self.masks(nodes.filter(|node| !self.is_failed(*node)))
    }

    /// The same in one rack.
    #[inline]
    pub fn open_until(&self, id: RackId, time: f64) -> Mask {
        if !self.has_windows_ahead() {
            return 0;
        }
        let (rack, nodes) = (self.rack(id), self.topology.nodes_in(id));
        let windows = self.health.windows.by_node.range(NodeId(nodes.start)..NodeId(nodes.end));
        let open = windows.filter(|(_, end)| end.is_finite() && self.now < **end && time <= **end);
        open.fold(0, |mask, (node, _)| mask | rack.bit(*node)) & !rack.failed
    }

    /// For a rank that must leave a draining node: since when it has had to, and its deadline.
    pub fn notice(&self, slot: Slot, node: NodeId) -> Option<(f64, f64)> {
        let (since, deadline_s) =
            (*self.health.drained_at.get(&node)?, self.policy.drain_deadline_s);
        let Some(time) = self.health.windows.of(node) else {
            return Some((since.max(0.0), (since + deadline_s).max(0.0)));
        };
        let is_in_time = self.job(slot).borrows() || self.gone_by(slot) <= time;
        let from = if is_in_time { time } else { time - deadline_s };
        (from <= self.now).then_some((since.max(from).max(0.0), time))
    }
}
