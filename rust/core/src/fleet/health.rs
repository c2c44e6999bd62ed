//! Which nodes are failed or draining, and which have a record that makes them a poor choice.

use std::collections::{BTreeMap, BTreeSet};

use super::windows::Windows;
use super::{Fleet, NEVER};
use crate::bits::{self, Mask};
use crate::hazard::Failures;
use crate::topology::{NodeId, RackId};

/// A failure this soon after a repair continues a streak, and an offender is one for this long.
/// In the InfiniteHBD trace a node fails at several times the usual rate for 30 days after a repair.
const REPEAT_WINDOW_S: f64 = 30.0 * 86_400.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct History {
    pub failures: u32,
    pub streak: u32,
    pub repaired_at: f64,
}

/// What is known of a node that has left the topology, for when it returns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Absentee {
    pub failed: bool,
    pub is_excused: bool,
    pub drained_at: Option<f64>,
    pub window: Option<f64>,
    pub history: Option<History>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// It has no order, so what reads all of it must sort.
    pub histories: foldhash::HashMap<NodeId, History>,
    pub drained_at: BTreeMap<NodeId, f64>,
    pub windows: Windows,
    pub failures: Failures,
    /// How many nodes are failed.
    down: u32,
    /// The nodes that failed while drained and empty. That is maintenance, and leaves no mark.
    pub excused: BTreeSet<NodeId>,
    /// By name. A sound node with no record has no entry.
    pub absent: BTreeMap<String, Absentee>,
    /// By the bits of their times: when a node's probation ends, or its time as a repeat offender.
    reviews: BTreeSet<(u64, NodeId)>,
}

fn assign(mask: &mut Mask, bit: Mask, is_set: bool) {
    *mask = if is_set { *mask | bit } else { *mask & !bit };
}

impl Fleet {
    pub fn is_failed(&self, node: NodeId) -> bool {
        let rack = self.rack(self.topology.rack_of(node));
        rack.failed & rack.bit(node) != 0
    }

    /// Sets the flag alone: the node's jobs and its history are the caller's to see to.
    #[inline]
    pub fn set_failed(&mut self, node: NodeId, failed: bool) {
        let id = self.topology.rack_of(node);
        let rack = &mut self.racks[id.0 as usize];
        let bit = rack.bit(node);
        self.health.down = self.health.down + u32::from(failed) - u32::from(rack.failed & bit != 0);
        assign(&mut rack.failed, bit, failed);
        self.set_usable(id, node, !failed && !self.health.drained_at.contains_key(&node));
    }

    /// Starts a drain at the given time, or ends it.
    pub fn set_drained_at(&mut self, node: NodeId, time: Option<f64>) {
        match time {
            Some(time) => self.health.drained_at.insert(node, time),
            None => self.health.drained_at.remove(&node),
        };
        self.set_usable(self.topology.rack_of(node), node, time.is_none() && !self.is_failed(node));
    }

    pub fn draining(&self, id: RackId) -> Mask {
        let nodes = self.topology.nodes_in(id);
        let drains = self.health.drained_at.range(NodeId(nodes.start)..NodeId(nodes.end));
        drains.fold(0, |mask, (node, _)| mask | self.rack(id).bit(*node))
    }

    /// Marks a node failed or repaired, in its history too. Returns whether that is news.
    #[inline]
    pub fn record_health(&mut self, node: NodeId, failed: bool) -> bool {
        if self.is_failed(node) == failed {
            return false;
        }
        self.set_failed(node, failed);
        let is_excused = if failed {
            self.health.drained_at.contains_key(&node)
                && self.health.windows.of(node).is_none_or(|time| time <= self.now)
                && self.holders(node).is_empty()
                && self.health.excused.insert(node)
        } else {
            self.health.excused.remove(&node)
        };
        if is_excused {
            return true;
        }
        let (fresh, now) = (History { failures: 0, streak: 0, repaired_at: NEVER }, self.now);
        let stored = self.health.histories.entry(node).or_insert(fresh);
        let mut history = *stored;
        if failed {
            self.health.failures.note();
            let repeats = now < history.repaired_at + REPEAT_WINDOW_S;
            history.streak = if repeats { history.streak.saturating_add(1) } else { 1 };
            history.failures = history.failures.saturating_add(1);
        } else {
            history.repaired_at = now;
        }
        // Only a repair starts a probation, so a node that has never had one needs no review.
        if history.repaired_at == NEVER {
            *stored = history;
        } else {
            self.set_history(node, history);
        }
        true
    }

    pub fn set_history(&mut self, node: NodeId, history: History) {
        if let Some(old) = self.health.histories.insert(node, history) {
            for time in self.suspect_until(old) {
                self.health.reviews.remove(&(time.to_bits(), node));
            }
        }
        self.review(node);
    }

    /// Moves the clock forward, ending the probations that are over.
    #[inline]
    pub fn advance(&mut self, now: f64) {
        if now > self.now {
            let (nodes, down) = (self.topology.node_count(), self.health.down);
            self.health.failures.watch(now - self.now, nodes, down);
        }
        self.now = now;
        while let Some(&(time, node)) = self.health.reviews.first()
            && f64::from_bits(time) <= now
        {
            self.health.reviews.pop_first();
            self.review(node);
        }
    }

    /// Until when a node is on probation, and until when it is a repeat offender.
    fn suspect_until(&self, history: History) -> [f64; 2] {
        let offends = self.policy.repeat_failures.is_some_and(|limit| history.streak >= limit);
        let offender_until = if offends { history.repaired_at + REPEAT_WINDOW_S } else { NEVER };
        [history.repaired_at + self.policy.probation_s, offender_until]
    }

    fn review(&mut self, node: NodeId) {
        let until = self.suspect_until(self.health.histories[&node]);
        let [on_probation, offends] = until.map(|time| self.now < time);
        let later = until.into_iter().filter(|time| self.now < *time);
        self.health.reviews.extend(later.map(|time| (time.to_bits(), node)));
        let id = self.topology.rack_of(node);
        let rack = &mut self.racks[id.0 as usize];
        let (bit, offenders) = (rack.bit(node), rack.offenders);
        assign(&mut rack.probation, bit, on_probation);
        assign(&mut rack.offenders, bit, offends);
        if rack.offenders != offenders {
            self.reindex(id);
        }
    }

    #[inline]
    fn set_usable(&mut self, id: RackId, node: NodeId, is_usable: bool) {
        let rack = &mut self.racks[id.0 as usize];
        let bit = rack.bit(node);
        let before = bits::count(rack.usable);
        assign(&mut rack.usable, bit, is_usable);
        let (size, healthy) = (rack.size, bits::count(rack.usable));
        let is_shared = rack.shared & bit != 0;
        // The health of a node that protected work holds changes no grade, unless the node is a
        // repeat offender or its work is movable.
        let is_graded = (!rack.protected | rack.offenders | rack.movable) & bit != 0;
        self.count_empty_room(size, Some(before), healthy);
        if is_graded {
            self.reindex(id)
        } else {
            self.mark_stale(id)
        }
        if is_shared {
            self.reindex_node(id, node);
        }
    }

    /// Makes a node unusable for a part of one call, or as usable again as its health allows.
    pub fn withhold(&mut self, node: NodeId, is_withheld: bool) {
        let is_sound = !self.is_failed(node) && !self.health.drained_at.contains_key(&node);
        self.set_usable(self.topology.rack_of(node), node, is_sound && !is_withheld);
    }

    /// For the lens: makes the usable ones of these nodes unusable, and the others usable.
    /// `Totals::by_empty_room` stays as it is.
    pub(super) fn flip_usable(&mut self, id: RackId, nodes: Mask) {
        self.racks[id.0 as usize].usable ^= nodes;
        self.reindex(id);
        for node in self.rack(id).nodes(nodes & self.rack(id).shared) {
            self.reindex_node(id, node);
        }
    }

    /// The failed nodes, ascending. O(racks).
    pub fn failed_nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.racks.iter().flat_map(|rack| rack.nodes(rack.failed))
    }

    /// For a restore.
    pub fn set_failures(&mut self, failures: Failures) {
        self.health.failures = failures;
    }

    pub fn excuse(&mut self, node: NodeId) {
        self.health.excused.insert(node);
    }

    /// Gives the node of this name its record, or keeps the record until there is such a node.
    pub fn restore_health(&mut self, name: &str, known: Absentee) {
        let Some(node) = self.topology.find_node(name) else {
            self.health.absent.insert(name.to_owned(), known);
            return;
        };
        self.set_failed(node, known.failed);
        self.set_drained_at(node, known.drained_at);
        self.set_window(node, known.window);
        if known.is_excused {
            self.excuse(node);
        }
        if let Some(history) = known.history {
            self.set_history(node, history);
        }
    }

    /// Takes over another fleet's clock and its nodes' health. Nodes are known by their names.
    pub fn inherit_health(&mut self, old: &Self) {
        (self.now, self.health.failures) = (old.now, old.health.failures);
        let Health { histories, drained_at, excused, absent, windows, .. } = &old.health;
        let marked = histories.keys().chain(drained_at.keys()).copied().chain(old.failed_nodes());
        for node in marked.collect::<BTreeSet<_>>() {
            let known = Absentee {
                failed: old.is_failed(node),
                is_excused: excused.contains(&node),
                drained_at: drained_at.get(&node).copied(),
                window: windows.of(node),
                history: histories.get(&node).copied(),
            };
            self.restore_health(old.topology.node_name(node), known);
        }
        absent.iter().for_each(|(name, known)| self.restore_health(name, *known));
    }
}
