//! Seeing the fleet as one job does.
//!
//! While room is sought for a job, that job **looks**: the nodes that it avoids are unusable, those
//! that it would leave before their maintenance are usable, and the racks that it has to itself
//! have room. Placement, clearing and recovery then need know nothing of these, and other jobs pay
//! nothing for them.

use std::collections::BTreeMap;

use super::{Fleet, Rack, Slot};
use crate::bits::Mask;
use crate::load::Lane;
use crate::topology::RackId;

#[derive(Clone, Debug, Default)]
pub(super) struct Lens {
    /// Whether any job may see the fleet differently from the others.
    is_needed: bool,
    viewpoint: Option<Slot>,
    /// See `look_wider`.
    floor: Option<f64>,
    owner: u32,
    /// The nodes whose `usable` bit is not their own.
    flipped: BTreeMap<RackId, Mask>,
}

impl Lens {
    #[inline(always)]
    pub fn has_flipped(&self) -> bool {
        !self.flipped.is_empty()
    }

    /// The mark of the exclusive job that looks, if one does.
    pub fn owner(&self) -> u32 {
        if self.owner == 0 { Lane::NOBODY } else { self.owner }
    }
}

impl Fleet {
    /// Returns the viewpoint to go back to. O(the racks that either job sees differently).
    #[inline(always)]
    pub fn look_as(&mut self, slot: Option<Slot>) -> Option<Slot> {
        if self.lens.is_needed { self.change_viewpoint(slot) } else { None }
    }

    /// Shows jobs all the nodes that `earliest_window` allows them, or with `None` no longer.
    pub fn look_wider(&mut self, floor: Option<f64>) {
        let slot = self.look_as(None);
        self.lens.floor = floor;
        self.look_as(slot);
    }

    /// The racks that the job that looks sees differently.
    pub fn racks_in_lens(&self) -> impl Iterator<Item = RackId> + '_ {
        self.lens.flipped.keys().copied()
    }

    /// Must follow any change to what jobs see differently, which no job may be looking at.
    pub(super) fn review_lens(&mut self) {
        self.lens.is_needed = self.has_avoiders()
            || self.has_windows_ahead()
            || self.lanes.made.iter().any(|lane| lane.is_exclusive());
    }

    #[inline(never)]
    fn change_viewpoint(&mut self, slot: Option<Slot>) -> Option<Slot> {
        let before = std::mem::replace(&mut self.lens.viewpoint, slot);
        if before == slot {
            return before;
        }
        for (id, nodes) in std::mem::take(&mut self.lens.flipped) {
            self.flip_usable(id, nodes);
        }
        if let Some(slot) = slot {
            let mut flips = self.all_open_until(match self.lens.floor {
                Some(floor) => self.earliest_window(slot, floor),
                None => self.gone_by(slot),
            });
            let hidden = |(id, avoided): (RackId, Mask)| {
                let shown = flips.get(&id).copied().unwrap_or(0);
                (id, shown & !avoided | avoided & self.rack(id).usable)
            };
            flips.append(&mut self.avoided_racks(slot).map(hidden).collect());
            let changed = Vec::from_iter(flips.iter().map(|(id, nodes)| (*id, *nodes)));
            self.lens.flipped = flips;
            changed.into_iter().for_each(|(id, nodes)| self.flip_usable(id, nodes));
        }
        self.lens.owner = slot.map_or(0, |slot| self.lane_of(slot).owner);
        for slot in before.into_iter().chain(slot) {
            if self.lane_of(slot).is_exclusive() {
                self.all_racks_of(slot).into_iter().for_each(|id| self.reindex(id));
            }
        }
        before
    }

    /// Whether the job that looks may have been shown nodes that await maintenance.
    #[inline]
    pub fn may_see_windows(&self) -> bool {
        self.lens.has_flipped() && self.has_windows_ahead()
    }

    /// The available nodes of a rack that await maintenance, and that the lens shows to the job
    /// that looks.
    pub fn briefly_available(&self, id: RackId) -> Mask {
        self.rack(id).available() & self.lens.flipped.get(&id).copied().unwrap_or(0)
    }

    /// The rack as it is for other jobs, if that differs.
    pub fn without_lens(&self, id: RackId) -> Option<Rack> {
        let (rack, flipped) = (self.rack(id), self.lens.flipped.get(&id)?);
        Some(Rack { usable: rack.usable ^ flipped, ..rack.clone() })
    }

    /// Chooses among a rack's idle nodes. Those that await maintenance go first, since few jobs may
    /// have them.
    #[inline(always)]
    pub fn pick_idle(&self, id: RackId, wanted: u8, for_borrower: bool) -> Mask {
        let rack = self.rack(id);
        if !self.lens.has_flipped() {
            return rack.pick(rack.idle(), wanted, for_borrower);
        }
        crate::error::rarely(|| {
            let brief = rack.idle() & self.briefly_available(id);
            let first = rack.pick(brief, wanted, for_borrower);
            first
                | rack.pick(rack.idle() & !brief, wanted - crate::bits::count(first), for_borrower)
        })
    }
}
