//! The recovery ladder: job by job in order of priority, and slice by slice.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::rungs::Vacancy;
use crate::action::{ActionKind, Cause, Change, Transfer};

use crate::fleet::{Fleet, Seat, Slot, Turn};
use crate::job::Size;
use crate::topology::{NodeId, RackId};

/// For no more waiting slices than this, a visit for each is the quicker way to shrink a job.
const FEW_SLICES: usize = 2;

impl Fleet {
    /// Takes those of the nodes that are failed from their jobs. Unmanaged work keeps its own.
    pub fn lose(&mut self, nodes: &[NodeId]) {
        let failed = nodes.iter().filter(|node| self.is_failed(**node));
        let mut slices: SmallVec<[(Slot, u32); 4]> =
            failed.flat_map(|node| self.holders(*node)).collect();
        slices.sort_unstable();
        slices.dedup();
        for (slot, index) in slices {
            self.lose_failed(slot, index);
        }
    }

    /// The ladder's first rung for the commonest case, a single failure beside an idle spare,
    /// without the bookkeeping of a slice that lacks a node. Returns whether this was that case.
    pub fn swap_at_once(&mut self, node: NodeId) -> bool {
        let id = self.topology.rack_of(node);
        let rack = self.rack(id);
        let is_whole_loss = rack.failed & rack.protected & !rack.shared & rack.bit(node) != 0;
        // Once another slice waits too, the order of jobs matters.
        if !is_whole_loss || !self.damaged.is_empty() {
            return false;
        }
        let Some(spare) = rack.nodes(rack.pick(rack.idle(), 1, false)).next() else { return false };
        let (slot, index) = self.owner(node);
        let record = &self.jobs[slot];
        if !record.job.managed {
            return false;
        }
        let rank = index * record.job.slice_size + self.exchange(node, spare);
        let change = Change::One(Transfer { rank, old: Some(node), new: Some(spare) });
        self.report(slot, ActionKind::Swap, Cause::Failure, change);
        true
    }

    fn lose_failed(&mut self, slot: Slot, index: u32) {
        if !self.jobs[slot].job.managed {
            return;
        }
        let slice = &self.jobs[slot].slices[index as usize];
        let mut seats = slice.seats(&self.topology);
        for seat in &mut seats {
            if let Some(node) = seat.held().filter(|node| self.is_failed(*node)) {
                *seat = Seat::Lost { was: Some(node), rack: Some(self.topology.rack_of(node)) };
            }
        }
        self.put(slot, index, slice.reseated(&seats, &self.topology));
    }

    /// Mends every slice that lacks a node, as far as can be, and reports the rest as stalled.
    /// Every call that frees anything ends with this, which gives stalled jobs their first claim.
    pub fn recover(&mut self) {
        if self.damaged.is_empty() {
            return;
        }
        let turns = self.stalled_turns();
        // Borrowers go first, so that the rest of what they held counts as idle.
        for turn in &turns {
            while self.jobs[turn.slot].job.borrows()
                && let Some(index) = self.last_damaged(turn.slot)
            {
                self.displace(turn.slot, index, Cause::Failure);
            }
        }
        let mut turns: VecDeque<_> = self.stalled_turns().into_iter().collect();
        let (mut position, mut is_retry_due) = (0, false);
        while let Some(turn) = turns.get(position).copied() {
            let (has_passed_over, damaged) = (position > 0, self.damaged.len());
            // If another job comes next, where the borrowers are must not decide what is left for it.
            let freed_nodes = self.recover_job(turn.slot, turns.len() > 1, position == 0);
            if self.is_stalled(turn.slot) {
                position += 1;
            } else {
                turns.remove(position);
            }
            // A job that is whole again can be moved or preempted for one that was passed over.
            let may_clear = self.policy.preempt || self.jobs[turn.slot].job.movable;
            is_retry_due |= may_clear && has_passed_over && self.damaged.len() < damaged;
            if freed_nodes || is_retry_due && position == turns.len() {
                (position, is_retry_due) = (0, false);
            }
        }
        for (turn, index) in self.damaged.iter().copied().collect::<SmallVec<[_; 4]>>() {
            let slice = &self.jobs[turn.slot].slices[index as usize];
            if slice.listed().iter().any(|seat| seat.held() != seat.shown()) {
                self.replace(
                    turn.slot,
                    index,
                    self.as_reported(slice),
                    ActionKind::Stall,
                    Cause::Failure,
                );
            }
        }
    }

    /// The jobs with a slice that lacks a node, in the order of their recovery.
    pub fn stalled_turns(&self) -> SmallVec<[Turn; 4]> {
        let mut turns: SmallVec<[Turn; 4]> = self.damaged.iter().map(|(turn, _)| *turn).collect();
        turns.dedup();
        turns
    }

    fn last_damaged(&self, slot: Slot) -> Option<u32> {
        self.damaged_slices(slot).next_back()
    }

    /// Shrinks a job by its top waiting slice, and then by the next for as long as what they leave
    /// behind is sure to mend nothing. Otherwise a wide outage would cost a visit for each slice.
    fn drop_damaged(&mut self, slot: Slot) -> bool {
        let (mut has_dropped, mut least_useful) = (false, None);
        while let Some(index) = self.last_damaged(slot) {
            let slices = &self.jobs[slot].slices;
            let racks = [&slices[index as usize], &slices[slices.len() - 1]]
                .map(|slice| slice.racks(&self.topology));
            if !self.drop_slice(slot, index, Cause::Failure) {
                break;
            }
            has_dropped = true;
            if least_useful.is_none() && self.damaged_slices(slot).nth(FEW_SLICES).is_none() {
                break;
            }
            let least = *least_useful.get_or_insert_with(|| self.least_useful_room());
            let may_mend = |id: &RackId| {
                let rack = self.rack(*id);
                rack.claims > 0 && rack.available() != 0
                    || self.room(self.widest_lane(), *id) >= least
            };
            // Its domain is set by its other slices, so fewer of them may open another.
            if self.jobs[slot].job.within().is_some() || racks.iter().flatten().any(may_mend) {
                break;
            }
        }
        has_dropped
    }

    /// The least room in another rack that might help any waiting slice.
    fn least_useful_room(&self) -> u8 {
        let needs = self.damaged.iter().map(|(turn, index)| {
            let slice = &self.jobs[turn.slot].slices[*index as usize];
            let has_movable =
                slice.racks(&self.topology).iter().any(|rack| self.rack(*rack).movable != 0);
            if has_movable { 1 } else { slice.len().min(255) as u8 }
        });
        needs.min().unwrap_or(1)
    }

    /// Returns whether others may now find room that they lacked.
    fn recover_job(&mut self, slot: Slot, is_blind: bool, is_first: bool) -> bool {
        let vacancy = |fleet: &Self, index| Vacancy { is_blind, ..fleet.losses(slot, index) };
        let damaged = |fleet: &Self| fleet.damaged_slices(slot).collect::<SmallVec<[u32; 4]>>();
        let mut freed_nodes = false;
        for index in damaged(self) {
            let vacancy = vacancy(self, index);
            if self.swap(&vacancy).is_none() {
                freed_nodes |= self
                    .swap_for_neighbours(&vacancy)
                    .or_else(|| self.move_away(&vacancy))
                    .is_some();
            } else {
                // A task may have opened a node of the reserve, which tasks of any rack can join.
                freed_nodes |= matches!(self.jobs[slot].job.size, Size::Gpus(_));
            }
            if freed_nodes && !is_first {
                return true;
            }
        }
        // What a move or a shrink leaves behind may mend another slice by a lower rung, so each ends
        // the visit. Shrinking goes from the top, so that a slice that takes over ranks is whole.
        freed_nodes
            || self.drop_damaged(slot)
            || self.policy.preempt
                && damaged(self)
                    .into_iter()
                    .any(|index| self.preempt_for(&vacancy(self, index)).is_some())
    }
}
