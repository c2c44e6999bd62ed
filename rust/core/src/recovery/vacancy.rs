//! The ranks of one slice that need another node.

use smallvec::SmallVec;

use super::Rescue;
use crate::action::Cause;
use crate::bits;
use crate::fleet::{Fleet, Seat, Slice, Slot};
use crate::topology::RackId;

pub struct Vacancy {
    pub slot: Slot,
    pub index: u32,
    /// A failure, or a drain.
    pub cause: Cause,
    /// Their positions in the slice.
    pub seats: SmallVec<[usize; 4]>,
    /// How many of them belong in each rack. `None` if one has no rack.
    pub racks: Option<SmallVec<[(RackId, u8); 2]>>,
    pub length: u32,
}

impl Vacancy {
    /// `None` if the slice has no such ranks. One that has lost a node is mended before it is drained.
    pub fn of(fleet: &Fleet, slot: Slot, index: u32, cause: Cause) -> Option<Self> {
        let (record, topology) = (fleet.record(slot), fleet.topology());
        let slice = record.slices.get(index as usize).filter(|_| record.job.managed)?;
        let is_in_doubt = match *slice {
            Slice::Packed { rack, nodes } => nodes.mask() & !fleet.rack(rack).usable != 0,
            _ => true,
        };
        if !is_in_doubt || slice.is_damaged() != (cause == Cause::Failure) {
            return None;
        }
        let must_leave = |seat: Seat| {
            seat.held().is_none_or(|node| {
                let rack = fleet.rack(topology.rack_of(node));
                cause == Cause::Drain
                    && rack.draining_in_use() & rack.bit(node) != 0
                    && fleet.notice(slot, node).is_some()
            })
        };
        let all = slice.seats(topology);
        let seats: SmallVec<_> = (0..all.len()).filter(|at| must_leave(all[*at])).collect();
        let mut vacancy = Self { slot, index, cause, seats, racks: None, length: slice.len() };
        vacancy.count_racks(fleet);
        (!vacancy.seats.is_empty()).then_some(vacancy)
    }

    pub(super) fn slice<'a>(&self, fleet: &'a Fleet) -> &'a Slice {
        &fleet.record(self.slot).slices[self.index as usize]
    }

    pub(super) fn count_racks(&mut self, fleet: &Fleet) {
        let slice = self.slice(fleet);
        // A task that waits keeps no room, so an exclusive job may have come between it and its rack.
        if let Slice::Gpus { seat: Seat::Lost { rack: Some(id), .. }, .. } = *slice
            && fleet.rack(id).load().excludes(fleet.lane_of(self.slot))
        {
            self.racks = None;
            return;
        }
        let all = slice.seats(fleet.topology());
        self.racks = self.seats.iter().try_fold(SmallVec::new(), |mut racks, at| {
            let rack = all[*at].rack(fleet.topology())?;

            match racks.iter_mut().find(|(known, _): &&mut (RackId, u8)| *known == rack) {
                Some((_, count)) => *count = count.saturating_add(1),
                None => racks.push((rack, 1)),
            }
            Some(racks)
        });
    }

    pub(super) fn rescue(&self) -> Rescue {
        Rescue { slot: self.slot, cause: self.cause }
    }

    /// The one rack in which it could swap, and for how many nodes.
    pub fn home(&self) -> Option<(RackId, u8)> {
        match self.racks.as_deref()? {
            [home] => Some(*home),
            _ => None,
        }
    }

    /// A slice that has no rack at all can only be moved, whatever the policy.
    pub fn may_leave(&self, fleet: &Fleet) -> bool {
        fleet.policy().move_slices || self.racks.is_none()
    }

    /// Since when the first of its ranks has had to leave, and the first of their deadlines.
    pub fn notice(&self, fleet: &Fleet) -> (f64, f64) {
        let seats = self.slice(fleet).seats(fleet.topology());
        let notices =
            self.seats.iter().filter_map(|at| fleet.notice(self.slot, seats[*at].held()?));
        notices.fold((f64::INFINITY, f64::INFINITY), |first, next| {
            (first.0.min(next.0), first.1.min(next.1))
        })
    }

    /// If moving neighbours could free enough nodes: the least room that one of them needs in
    /// another rack, which for a task is none, and how many nodes must be freed.
    pub fn crowding(&self, fleet: &Fleet) -> Option<(u8, u8)> {
        let (id, count) = self.home()?;
        let rack = fleet.rack(id);
        let missing = count.checked_sub(bits::count(fleet.available_to(self.slot, id)))?;
        let usable = rack.usable & !fleet.avoided(self.slot, id);
        let (mut least, mut freed) = (u8::MAX, 0);
        for resident in fleet.residents(id, rack.movable, false) {
            let nodes = bits::count(resident.nodes);
            if resident.slots[0] != self.slot && u32::from(nodes) < self.length {
                least = least.min(if resident.index.is_some() { nodes } else { 0 });
                freed += bits::count(resident.nodes & usable);
            }
        }
        (missing > 0 && freed >= missing).then_some((least, missing))
    }
}
