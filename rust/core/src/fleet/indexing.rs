//! Keeping the indexes true to the masks.
//!
//! The borrowers' lane is brought up to date only when a borrower asks, so that a rack which is
//! emptied and filled again in between costs it nothing.

use super::Fleet;
use super::ledger::NodeGpus;
use crate::index::{Class, Lane};
use crate::topology::{NodeId, RackId};

/// The most racks by which that lane may lag, which bounds what one borrower has to wait.
const MAX_STALE: usize = 4096;

impl Fleet {
    pub(super) fn reindex(&mut self, id: RackId) {
        let rack = &mut self.racks[id.0 as usize];
        let grades = rack.grades(&self.rules);
        let totals = &mut self.totals;
        totals.whole = totals.whole + u32::from(grades.is_whole) - u32::from(rack.is_whole);
        totals.exposed = totals.exposed + u32::from(grades.is_exposed) - u32::from(rack.is_exposed);
        (rack.is_whole, rack.is_exposed) = (grades.is_whole, grades.is_exposed);
        let (was_stale, has_movable) = (rack.is_stale, rack.movable != 0);

        let [gang, single, _] = &mut self.lanes;
        let is_pooled = self.rules.reserve.is_pooled();
        if gang.set(id.0, grades.gang) | (is_pooled && single.set(id.0, grades.single)) {
            self.fits.note(id);
        }
        if has_movable || self.clearable.has_members() {
            self.reindex_clearable(id);
        }
        if !was_stale {
            self.mark_stale(id);
        }
    }

    #[inline(never)]
    fn reindex_clearable(&mut self, id: RackId) {
        self.clearable.set(id.0, self.rack(id).class_if_cleared(&self.rules));
    }

    #[inline(never)]
    fn mark_stale(&mut self, id: RackId) {
        if self.stale.len() < MAX_STALE {
            self.racks[id.0 as usize].is_stale = true;
            self.stale.push(id);
        } else {
            self.reindex_for_borrowers(id);
        }
    }

    /// Must come before the lane's index is read.
    #[inline]
    pub fn catch_up(&mut self, lane: Lane) {
        while lane == Lane::Borrow
            && let Some(id) = self.stale.pop()
        {
            self.reindex_for_borrowers(id);
        }
    }

    fn reindex_for_borrowers(&mut self, id: RackId) {
        let rack = &mut self.racks[id.0 as usize];
        rack.is_stale = false;
        if self.lanes[Lane::Borrow as usize].set(id.0, rack.class_for_borrowers(&self.rules)) {
            self.fits.note(id);
        }
    }

    pub(super) fn reindex_node(&mut self, id: RackId, node: NodeId) {
        let NodeGpus { protected, borrowed, .. } = self.gpus_of(node);
        let rack = self.rack(id);
        let is_open = rack.usable & rack.shared & rack.bit(node) != 0;
        let unprotected = self.topology.gpus_per_node() - protected.count_ones() as u8;
        let free = unprotected - borrowed.count_ones() as u8;
        let class =
            |is_listed: bool, room, grade| Class::new(if is_listed { room } else { 0 }, grade);
        let for_protected = class(is_open && protected != 0 && !rack.withheld, unprotected, free);
        self.part_protected.set(node.0, for_protected);
        self.part_borrowed.set(node.0, class(is_open, free, u8::from(protected != 0)));
    }

    #[inline]
    pub(super) fn count_empty_room(&mut self, rack: RackId, change: i32) {
        for lane in [Lane::Gang, Lane::Single, Lane::Borrow] {
            let room = usize::from(self.empty_room(lane, rack));
            let racks = &mut self.totals.by_empty_room[lane as usize][room];
            *racks = racks.wrapping_add_signed(change);
        }
    }
}
