//! Keeping the indexes of protected work true to the masks, at every change.

use super::Fleet;
use super::ledger::NodeGpus;
use super::rack::Grades;
use crate::index::{Class, Lane, grade};
use crate::topology::{NodeId, RackId};

impl Fleet {
    pub(super) fn reindex(&mut self, id: RackId) {
        let mut grades = self.rack(id).grades(&self.rules);
        if !self.avoidance.hidden.is_empty() {
            grades = self.with_true_standby(id, grades);
        }
        let rack = &mut self.racks[id.0 as usize];
        let totals = &mut self.totals;
        totals.whole =
            totals.whole + u32::from(grades.has_standby_room) - u32::from(rack.has_standby_room);
        totals.exposed = totals.exposed + u32::from(grades.is_exposed) - u32::from(rack.is_exposed);
        (rack.has_standby_room, rack.is_exposed) = (grades.has_standby_room, grades.is_exposed);
        let has_movable = rack.movable != 0;

        let [gang, single, ..] = &mut self.indexes;
        let is_pooled = self.rules.reserve.is_pooled();
        if gang.set(id.0, grades.gang) | (is_pooled && single.set(id.0, grades.single)) {
            self.fits.note(id);
        }
        if has_movable || self.clearable.has_members() {
            self.reindex_clearable(id);
        }
        self.mark_stale(id);
    }

    /// The standby is for other jobs, so it does not depend on the nodes that one avoids.
    #[cold]
    fn with_true_standby(&self, id: RackId, seen: Grades) -> Grades {
        let Some(rack) = self.unhidden(id) else { return seen };
        let Grades { has_standby_room, is_exposed, .. } = rack.grades(&self.rules);
        let whole = if has_standby_room { grade::WHOLE } else { 0 };
        let [gang, single] =
            [seen.gang, seen.single].map(|class| Class::new(class.room(), class.grade() | whole));
        Grades { gang, single, has_standby_room, is_exposed }
    }

    #[inline(never)]
    fn reindex_clearable(&mut self, id: RackId) {
        self.clearable.set(id.0, self.rack(id).class_if_cleared(&self.rules));
    }

    pub(super) fn reindex_node(&mut self, id: RackId, node: NodeId) {
        let NodeGpus { protected, borrowed, .. } = self.gpus_of(node);
        let rack = self.rack(id);
        let is_open = rack.usable & rack.shared & rack.bit(node) != 0;
        let unprotected = self.topology.gpus_per_node() - protected.count_ones() as u8;
        let free = unprotected - borrowed.count_ones() as u8;
        let class =
            |is_listed: bool, room, grade| Class::new(if is_listed { room } else { 0 }, grade);
        let for_protected = class(is_open && protected != 0, unprotected, free);
        self.part_used[0].set(node.0, for_protected);
        self.part_used[1].set(node.0, class(is_open, free, u8::from(protected != 0)));
        self.mark_stale(id);
    }

    /// Counts a rack with this many healthy nodes, and no longer with as many as it had.
    #[inline(always)]
    pub(super) fn count_empty_room(&mut self, size: u8, before: Option<u8>, healthy: u8) {
        let lanes = [Lane::Gang, Lane::Borrow, Lane::Single];
        for lane in lanes.into_iter().take(2 + usize::from(self.rules.reserve.is_pooled())) {
            let racks = &mut self.totals.by_empty_room[lane as usize];
            if let Some(before) = before {
                racks[usize::from(self.rules.empty_room(lane, size, before))] -= 1;
            }
            racks[usize::from(self.rules.empty_room(lane, size, healthy))] += 1;
        }
    }
}
