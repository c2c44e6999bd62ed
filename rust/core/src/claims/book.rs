//! Opening, waking and closing claims, so that they stay true to the fleet.

use super::claim::rescue;
use super::outlook::could_swap;
use super::{Change, Claim, Claims};
use crate::fleet::{ClaimKind, Fleet, Slot, Turn};
use crate::job::{Job, Size};
use crate::placement::group_levels;
use crate::topology::RackId;

/// Since when a running job has had each of [`ClaimKind::RUNNING`].
pub type Waits = [Option<f64>; 3];

impl Claims {
    /// Enters a job as its record says: queued, or running. O(its slices).
    pub fn attach(&mut self, fleet: &mut Fleet, slot: Slot, waits: Waits) {
        if !fleet.record(slot).is_running() {
            return self.enqueue(fleet, fleet.delegate(slot));
        }
        self.list(fleet, slot);
        for index in 0..fleet.record(slot).slices.len() as u32 {
            self.review_slice(fleet, slot, index);
        }
        for (kind, since) in ClaimKind::RUNNING.into_iter().zip(waits) {
            if let Some((claim, since)) =
                self.open.get_mut(&fleet.jobs().turn(slot, kind)).zip(since)
            {
                claim.since = since;
            }
        }
    }

    /// Undoes `attach`, before a change to the job's request or its removal.
    pub fn detach(&mut self, fleet: &mut Fleet, slot: Slot) -> Waits {
        if !fleet.record(slot).is_running() {
            self.leave_queue(fleet, slot);
            return Waits::default();
        }
        let waits = self.waits(fleet, slot);
        self.unlist(fleet, slot);
        waits
    }

    /// Takes a job out of the queue, or the whole of its waiting group.
    pub fn leave_queue(&mut self, fleet: &mut Fleet, slot: Slot) {
        let slot = fleet.delegate(slot);
        let next = self.dequeue(fleet, fleet.jobs().turn(slot, ClaimKind::Queued));
        self.woken.extend(next);
    }

    pub fn waits(&self, fleet: &Fleet, slot: Slot) -> Waits {
        ClaimKind::RUNNING.map(|kind| self.get(fleet, slot, kind).map(|claim| claim.since))
    }

    pub(super) fn enqueue(&mut self, fleet: &mut Fleet, slot: Slot) {
        let turn = fleet.jobs().turn(slot, ClaimKind::Queued);
        match self.queue.insert(fleet.record(slot), turn) {
            // With a duration it may be able to backfill, which is looked for when the first wakes.
            Some(first) if first < turn => {
                self.woken.extend(fleet.job(slot).duration_s.map(|_| first))
            }
            first => {
                if let Some(first) = first {
                    self.close(fleet, first);
                }
                self.woken.insert(turn);
            }
        }
    }

    /// Takes a job out of the queue. If it led its line, returns the next, which must be woken.
    #[inline(always)]
    pub(super) fn dequeue(&mut self, fleet: &mut Fleet, turn: Turn) -> Option<Turn> {
        if !(self.open.is_empty() && self.woken.is_empty() && self.deferred.is_empty()) {
            self.close(fleet, turn);
        }
        self.queue.remove(fleet.record(turn.slot), turn)
    }

    /// Enters a job that has started.
    #[inline(always)]
    pub fn book_start(&mut self, fleet: &mut Fleet, slot: Slot) {
        fleet.life_mut(slot).started_at = fleet.now();
        if is_listed(fleet.job(slot)) {
            self.list(fleet, slot);
        }
    }

    /// Takes out a job that has given up its nodes.
    #[inline(always)]
    pub fn book_stop(&mut self, fleet: &mut Fleet, slot: Slot) {
        if is_listed(fleet.job(slot)) || self.has_running_claims() {
            self.unlist(fleet, slot);
        }
    }

    #[inline(never)]
    fn list(&mut self, fleet: &mut Fleet, slot: Slot) {
        if let Some((side, key)) = ending_key(fleet, slot) {
            self.ending[side].insert(key);
        }
        self.review_size(fleet, slot);
    }

    #[inline(never)]
    fn unlist(&mut self, fleet: &mut Fleet, slot: Slot) {
        if let Some((side, key)) = ending_key(fleet, slot) {
            self.ending[side].remove(&key);
        }
        if self.has_running_claims() {
            for kind in ClaimKind::RUNNING {
                self.close(fleet, fleet.jobs().turn(slot, kind));
            }
        }
    }

    /// The claim of this turn, which is opened if it is not.
    pub fn open_claim(&mut self, fleet: &Fleet, turn: Turn) -> &mut Claim {
        self.open.get_or_insert_with(turn, || {
            if turn.kind == ClaimKind::Queued {
                return Claim::new(fleet.record(turn.slot).life.queued_at);
            }
            self.running[turn.side()] += 1;
            if turn.kind == ClaimKind::Stalled {
                self.stalled.insert(turn);
            }
            Claim::new(fleet.now())
        })
    }

    fn close(&mut self, fleet: &mut Fleet, turn: Turn) {
        self.woken.remove(&turn);
        self.deferred.remove(&turn);
        if !self.open.contains_key(&turn) {
            return;
        }
        self.set_timer(turn, None);
        self.set_watches(turn, Default::default());
        self.open.remove(&turn);
        self.running[turn.side()] -= usize::from(turn.kind != ClaimKind::Queued);
        self.stalled.remove(&turn);
        self.release_all(fleet, turn);
        if !self.open.has_side(turn.borrows()) {
            self.changes[turn.side()].clear();
            self.deferred_changes[turn.side()].clear();
        }
    }

    /// Opens or closes a running job's claim for the nodes that it is short of.
    pub fn review_size(&mut self, fleet: &mut Fleet, slot: Slot) {
        let (record, turn) = (fleet.record(slot), fleet.jobs().turn(slot, ClaimKind::Shrunk));
        if record.is_running() && record.job.managed && record.ranks() < record.job.ranks() {
            self.open_claim(fleet, turn);
            self.wake_job(fleet, slot);
        } else if record.job.min_nodes.is_some() {
            self.close(fleet, turn);
        }
    }

    /// Wakes a running job's claims, since what they ask for may have changed.
    pub fn wake_job(&mut self, fleet: &Fleet, slot: Slot) {
        for turn in ClaimKind::RUNNING.map(|kind| fleet.jobs().turn(slot, kind)) {
            if let Some(claim) = self.open.get_mut(&turn) {
                (claim.is_untried, claim.is_unplanned) = (true, true);
                self.woken.insert(turn);
            }
        }
    }

    /// Where a member runs may decide where the others of its group can.
    pub fn wake_siblings(&mut self, fleet: &Fleet, slot: Slot) {
        let group =
            fleet.record(slot).group.filter(|group| group_levels(fleet, *group) != [None; 2]);
        for other in fleet.siblings(slot).take_while(|_| group.is_some()) {
            self.wake_job(fleet, other);
            let queued = fleet.jobs().turn(other, ClaimKind::Queued);
            if let Some(claim) = self.open.get_mut(&queued) {
                (claim.is_untried, claim.is_unplanned) = (true, true);
                self.woken.insert(queued);
            }
        }
    }

    /// Wakes the claims of all running jobs, so that each works out again which others it is like:
    /// see `watch`.
    pub fn wake_running(&mut self) {
        self.woken.extend(
            self.open.range(..).map(|(turn, _)| turn).filter(|turn| turn.kind != ClaimKind::Queued),
        );
    }

    /// For a job that no longer avoids some node of this rack.
    pub fn review_avoided(&mut self, fleet: &Fleet, slot: Slot, id: RackId) {
        let draining = fleet.residents(id, fleet.rack(id).draining_in_use(), false);
        let draining =
            draining.filter(|it| it.slots.contains(&slot)).map(|it| it.index.unwrap_or(0));
        let stalled = fleet.vacancies_in(id).filter(|it| it.0 == slot).map(|it| it.1);
        draining.chain(stalled).for_each(|index| self.review_slice(fleet, slot, index));
        self.wake_job(fleet, slot);
        self.note(fleet, id, Change::Enlarged);
    }

    pub fn wake_stalled(&mut self) {
        self.woken.extend(&self.stalled);
    }

    /// Enters what a slice needs now, and wakes its claim. One that this leaves with no slice is
    /// closed when it is next looked at.
    pub fn review_slice(&mut self, fleet: &Fleet, slot: Slot, index: u32) {
        for kind in [ClaimKind::Stalled, ClaimKind::Draining] {
            let turn = fleet.jobs().turn(slot, kind);
            let was_needy = self.open.get_mut(&turn).is_some_and(|claim| claim.forget_slice(index));
            let vacancy = rescue(turn).and_then(|rescue| rescue.vacancy(fleet, index));
            if was_needy || vacancy.is_some() {
                self.woken.insert(turn);
            }
            let Some(vacancy) = vacancy else { continue };
            let seats = fleet.record(slot).slices[index as usize].listed();
            if !turn.borrows() && seats.iter().any(|seat| seat.held() != seat.shown()) {
                self.unreported.insert((turn, index));
            }
            let claim = self.open_claim(fleet, turn);
            claim.damage.all.insert(index);
            claim.damage.untried.insert(index);
            claim.changed.insert(index);
            if kind == ClaimKind::Draining {
                claim.set_notice(index, vacancy.notice(fleet));
            }
            if !turn.borrows() {
                claim.damage.movers.extend(vacancy.may_leave(fleet).then_some(index));
                claim.damage.stayers.extend(could_swap(fleet, &vacancy).then_some(index));
                claim.crowded.extend(vacancy.crowding(fleet).map(|crowding| (index, crowding)));
            }
        }
    }

    /// Closes a claim that has no slice left, and returns whether it is gone.
    pub(super) fn close_if_met(&mut self, fleet: &mut Fleet, turn: Turn) -> bool {
        if rescue(turn).is_some() && self.open.get(&turn).is_some_and(|it| it.damage.all.is_empty())
        {
            self.close(fleet, turn);
        }
        turn.kind != ClaimKind::Queued && !self.open.contains_key(&turn)
    }

    /// Notes a change to a rack's health or its protected work. Borrowers cannot count on the end
    /// of protected work, so to them anything beyond `Touched` is `Enlarged`.
    pub fn note(&mut self, fleet: &Fleet, rack: RackId, change: Change) {
        self.note_for(fleet, 0, rack, change);
        self.note_for(
            fleet,
            1,
            rack,
            if change == Change::Touched { change } else { Change::Enlarged },
        );
    }

    pub(super) fn note_for(&mut self, fleet: &Fleet, side: usize, id: RackId, change: Change) {
        let matters = || {
            change > Change::Touched
                || !fleet.holds().of_side(id, side == 1).is_empty()
                || side == 0 && fleet.vacancies_in(id).next().is_some()
                || fleet.rack(id).draining_in_use() != 0
        };
        if self.open.has_side(side == 1) && matters() {
            let known = self.changes[side].entry(id).or_insert(change);
            *known = change.max(*known);
        }
    }
}

/// Whether the job, while it runs, may be in `ending` or below its size.
#[inline]
fn is_listed(job: &Job) -> bool {
    job.duration_s.is_some() || job.min_nodes.is_some()
}

fn ending_key(fleet: &Fleet, slot: Slot) -> Option<(usize, (u64, u64, Slot))> {
    let record = fleet.record(slot);
    let end = record.ends_at().filter(|_| matches!(record.job.size, Size::Nodes(_)))?;
    Some((record.job.borrows().into(), (end.to_bits(), record.arrival, slot)))
}
