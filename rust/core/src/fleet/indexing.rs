//! Keeping the indexes of protected work true to the masks, at every change.

use super::Fleet;
use super::ledger::NodeGpus;
use super::rack::Grades;
use crate::index::{Class, grade};
use crate::load::Lane;
use crate::topology::{NodeId, RackId};

impl Fleet {
    pub(super) fn reindex(&mut self, id: RackId) {
        let rack = self.rack(id);
        let grades = match rack.askers.is_none() && !self.lens.has_flipped() {
            true => rack.grades(&self.rules, rack.plain_load()),
            false => self.grades_of(id),
        };
        let rack = &mut self.racks[id.0 as usize];
        let (totals, [new, old]) =
            (&mut self.totals, [grades.standing, rack.standing].map(u32::from));
        totals.whole = totals.whole + (new & 1) - (old & 1);
        totals.exposed = totals.exposed + (new >> 1) - (old >> 1);
        rack.standing = grades.standing;
        let has_movable = rack.movable != 0;

        let [gang, _, _, single, ..] = &mut self.indexes[..] else { unreachable!() };
        let is_pooled = self.rules.reserve.is_pooled();
        if gang.set(id.0, grades.gang) | (is_pooled && single.set(id.0, grades.single)) {
            self.fits.note(id);
        }
        if !self.lanes.made.is_empty() {
            self.reindex_lanes(id);
        }
        if has_movable || self.clearable.has_members() {
            self.reindex_clearable(id);
        }
        self.mark_stale(id);
    }

    /// The standby is for other jobs, so it does not depend on how one sees the fleet.
    #[inline(never)]
    fn grades_of(&self, id: RackId) -> Grades {
        let seen = self.rack(id).grades(&self.rules, self.rack(id).load());
        let Some(rack) = self.without_lens(id) else { return seen };
        let Grades { standing, .. } = rack.grades(&self.rules, rack.load());
        let whole = (standing & 1) * grade::WHOLE;
        let [gang, single] = [seen.gang, seen.single]
            .map(|class| Class::new(class.room(), class.grade() & !grade::WHOLE | whole));
        Grades { gang, single, standing }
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
        let lanes = [Lane::GANG, Lane::BORROW, Lane::SINGLE];
        for lane in lanes.into_iter().take(2 + usize::from(self.rules.reserve.is_pooled())) {
            let racks = &mut self.totals.by_empty_room[usize::from(lane.number)];
            if let Some(before) = before {
                racks[usize::from(self.rules.empty_room(lane, size, before))] -= 1;
            }
            racks[usize::from(self.rules.empty_room(lane, size, healthy))] += 1;
        }
    }
}
