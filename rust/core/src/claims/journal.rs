//! Booking what a call has done: which jobs came and went, and what that means for each rack.
//!
//! To **book** a change is to enter it in `Claims` and in the job's `Life`. A call's decisions can
//! be taken back, but a booking cannot, so only the changes that stand are booked.

use super::timers::{MAX_FLAPS, damper_s};
use super::{Change, Claims, Waits};
use crate::action::{ActionKind, Cause};
use crate::call::{Call, Entry};
use crate::fleet::{ClaimKind, Fleet, GroupId, Seat, Slice, Slot};
use crate::job::Job;
use crate::load::Lane;
use crate::policy::Standby;
use crate::topology::{MAX_RACK_SIZE, RackId};
use smallvec::SmallVec;

impl Claims {
    /// Books what the call has done since the last booking. That can no longer be taken back.
    #[inline(always)]
    pub fn book(&mut self, call: &mut Call) {
        if !self.nothing_sleeps() {
            self.read_journal(call);
        }
        call.forget_journal();
        while let Some(action) = call.take_news() {
            let (slot, kind, cause) = (action.slot, action.kind, action.cause);
            match kind {
                ActionKind::Start => {
                    self.book_start(call.fleet, slot);
                    if let Some(group) = call.fleet.record(slot).group {
                        call.fleet.roster_mut(group).is_started = true;
                    }
                }
                ActionKind::Stop | ActionKind::Evict => self.book_departure(call.fleet, slot, kind),
                ActionKind::Grow | ActionKind::Shrink => {
                    self.book_resize(call.fleet, slot, kind, cause)
                }
                _ if cause == Cause::Defrag => {
                    self.moved_at = call.fleet.now();
                    call.fleet.life_mut(slot).moved_at = self.moved_at;
                }
                _ => {}
            }
            if matches!(
                kind,
                ActionKind::Start | ActionKind::Grow | ActionKind::Swap | ActionKind::Move
            ) {
                call.fleet.mark_seated(slot, call.number());
            }
        }
    }

    #[inline(never)]
    fn read_journal(&mut self, call: &Call) {
        let (fleet, topology) = (&*call.fleet, call.fleet.topology());
        for entries in call.journal().chunk_by(|one, next| one.slot == next.slot) {
            let (slot, job) = (entries[0].slot, fleet.job(entries[0].slot));
            let has_claims =
                self.has_running_claims() && self.waits(fleet, slot) != Waits::default();
            if has_claims {
                self.wake_job(fleet, slot);
            }
            if fleet.record(slot).group.is_some() {
                self.wake_siblings(fleet, slot);
            }
            for Entry { index, old, .. } in entries {
                let new = fleet.record(slot).slices.get(*index as usize);
                let taken = new
                    .into_iter()
                    .flat_map(|slice| slice.racks(topology).into_iter().map(move |id| (slice, id)));
                let mut changes: SmallVec<[_; 2]> =
                    taken.map(|(slice, id)| (id, arrival(call, job, slice, id))).collect();
                self.has_opened_room |= changes.iter().any(|(_, change)| *change > Change::Touched);
                for (old, id) in old
                    .iter()
                    .flat_map(|old| old.racks(topology).into_iter().map(move |id| (old, id)))
                {
                    changes.push((id, departure(fleet, job, old, new, id)));
                }
                for (id, change) in changes {
                    if job.borrows() {
                        self.note_for(fleet, 1, id, change);
                    } else {
                        self.note(fleet, id, change);
                    }
                }
                if has_claims {
                    self.review_slice(fleet, slot, *index);
                }
            }
        }
    }

    #[inline]
    fn book_departure(&mut self, fleet: &mut Fleet, slot: Slot, kind: ActionKind) {
        self.book_stop(fleet, slot);
        let now = fleet.now();
        let life = fleet.life_mut(slot);
        if kind == ActionKind::Evict && life.submitted {
            (life.evictions, life.queued_at) = (life.evictions.saturating_add(1), now);
            match fleet.record(slot).group {
                // The eviction of the first member has queued them all.
                Some(group) if !fleet.roster(group).is_started => {}
                Some(group) if fleet.job(slot).is_protected() => self.requeue_group(fleet, group),
                _ => self.enqueue(fleet, slot),
            }
        } else {
            fleet.remove_job(slot);
        }
    }

    #[cold]
    fn requeue_group(&mut self, fleet: &mut Fleet, group: GroupId) {
        for slot in fleet.roster(group).members.clone() {
            if self.queue.contains(fleet.record(slot), fleet.jobs().turn(slot, ClaimKind::Queued)) {
                self.leave_queue(fleet, slot);
            }
            fleet.life_mut(slot).queued_at = fleet.now();
        }
        fleet.roster_mut(group).is_started = false;
        self.enqueue(fleet, fleet.leader(group));
    }

    #[cold]
    fn book_resize(&mut self, fleet: &mut Fleet, slot: Slot, kind: ActionKind, cause: Cause) {
        let (now, damper_s) = (fleet.now(), damper_s(fleet, slot));
        let life = fleet.life_mut(slot);
        if kind == ActionKind::Shrink && life.grew {
            let is_flap = cause != Cause::Request && now < life.resized_at + 2.0 * damper_s;
            life.flaps = if is_flap { (life.flaps + 1).min(MAX_FLAPS) } else { 0 };
        }
        (life.grew, life.resized_at) = (kind == ActionKind::Grow, now);
        self.review_size(fleet, slot);
    }
}

/// What it means for a rack that a slice is there. A task that opens a node opens it to other tasks.
fn arrival(call: &Call, job: &Job, slice: &Slice, id: RackId) -> Change {
    let fleet = &*call.fleet;
    if let Slice::Gpus { seat: Seat::Held(node), gpus } = *slice {
        let held = fleet.gpus_of(node);
        let held = if job.borrows() { held.borrowed } else { held.protected };
        let has_more = held.count_ones() < fleet.topology().gpus_per_node().into();
        // In a rack this full, preemption may not take all of a node's tasks: the node could not be
        // taken again. With this task staying, the others may now be preempted.
        let is_full = || {
            let rack = fleet.rack(id);
            let without = rack.load() - rack.load_on(rack.bit(node));
            fleet.rules().room(fleet.rules().widest_lane(), rack.size, without) == 0
        };
        if has_more && held.trailing_zeros() == gpus.trailing_zeros()
            || fleet.policy().preempt && !job.borrows() && is_full()
        {
            return Change::Freed;
        }
    }
    // Other slices may have come to the rack with it.
    let at_most = if call.journal().len() == 1 { slice.len() } else { MAX_RACK_SIZE.into() };
    if job.borrows() { Change::Touched } else { loss_of_room(fleet, id, at_most) }
}

/// What it means for a rack to have lost so much room. If it can no longer be on standby, the rest
/// of its room is free for work that had to keep the standby.
pub fn loss_of_room(fleet: &Fleet, id: RackId, nodes: u32) -> Change {
    if fleet.policy().standby == Standby::Count(0) {
        return Change::Touched;
    }
    let (rack, rules) = (fleet.rack(id), fleet.rules());
    let room = |lane| u32::from(rules.room(lane, rack.size, rack.load()));
    // Work that raises the rack's reserve takes more room than its nodes.
    let nodes = if rack.askers.is_some() { MAX_RACK_SIZE.into() } else { nodes };
    let was_whole =
        (room(Lane::GANG) + 1..=room(Lane::GANG) + nodes).contains(&rules.standby_size.into());
    let has_more = room(rules.widest_lane()) > 0 || fleet.policy().preempt;
    // An "auto" standby may shrink with the racks that some job could use.
    let was_refuge = fleet.has_choosy_jobs()
        && fleet.policy().standby == Standby::Auto
        && (was_whole || rack.has_standby_room());
    if was_whole && has_more || was_refuge { Change::Freed } else { Change::Touched }
}

/// What it means for a rack that a slice which was there is now `new`.
fn departure(fleet: &Fleet, job: &Job, old: &Slice, new: Option<&Slice>, id: RackId) -> Change {
    let (topology, rack) = (fleet.topology(), fleet.rack(id));
    let here = |slice: &Slice| {
        let mut seats = slice.seats(topology);
        seats.retain(|seat| seat.rack(topology) == Some(id));
        seats
    };
    let (before, after) = (here(old), new.map(here).unwrap_or_default());
    let taken = if job.borrows() { rack.borrowed | rack.protected } else { rack.protected };
    let is_taken = |seat: &Seat| seat.held().is_some_and(|node| taken & rack.bit(node) != 0);
    // A slice that lacked a node kept room that nobody could count on. One that has left the rack
    // is also no longer in the way of its own job's claims.
    let was_staying = !job.managed || job.exclusive || old.is_damaged() || job.min_nodes.is_some();
    // A lost rank that takes a node which another job avoids leaves that job more of the rest.
    let may_help_avoider = fleet.has_avoiders() && old.is_damaged();
    // An exclusive borrower may have the rest of a rack whose last borrower has left.
    let was_last = job.borrows() && rack.borrowed == 0;
    if after.len() < before.len() && (was_staying || was_last) {
        Change::Enlarged
    } else if may_help_avoider
        || old.gpus() != 0
        || after.len() < before.len() && !before.iter().all(is_taken)
    {
        Change::Freed
    } else {
        Change::Touched
    }
}
