//! Everything that waits: a queued job, a stalled slice, a job below its size, and a rank that must
//! leave a draining node. Each is a claim, and all go through the same steps.
//!
//! 1. `journal` reads what a call has changed and notes the racks, and `book` opens and closes claims.
//! 2. `pass` wakes the claims that those racks could serve, which `watch` finds, in their turns.
//! 3. `serve` tries to meet a claim.
//! 4. If it cannot, `reserve` keeps room for it, and the claim sleeps again.
//!
//! A sleeping claim keeps a hold for each slice: a count of nodes in a rack, and what must leave
//! first. A waiting group is one claim, that of its leader, whose holds each name the member that
//! they are for. If nothing has changed and no timer is due, `cycle` reads nothing.
//!
//! - A job that gave no duration, or has outrun it, may never end. So a claim prefers racks whose
//!   jobs have come and gone while it waited, and looks again each time that its wait has doubled.
//!   A known end within a day comes before that hope.
//! - A drain and a regrowth reserve before they are due, so that the room is there at the
//!   checkpoint.
//! - A stalled or draining job whose end an earlier claim waits for recovers in that claim's turn,
//!   on the reserved room too. Otherwise neither would ever run: see `inversion`.
//! - A queued job that is unmanaged never backfills, since no claim counts on its end.
//! - A failed search for moves is repeated at once when more room is free or movable, and after any
//!   other change once a wait is over that doubles from 1 to 16 minutes. When two have failed in
//!   one cycle, the rest are left to the next.

mod book;
mod candidates;
mod claim;
mod forecast;
mod inversion;
mod journal;
mod losses;
mod needs;
mod offers;
mod outlook;
mod pass;
mod picker;
mod queue;
mod reserve;
mod retry;
mod serve;
mod timers;
mod watch;

use std::collections::{BTreeMap, BTreeSet};

pub use book::Waits;
pub use claim::Claim;
pub use forecast::{awaited, in_turn, keeper};
pub use journal::loss_of_room;
pub use pass::{Occasion, Pass};
pub use retry::Retry;
pub use serve::{regrow, start_by_any_means};
pub use timers::{damped_until, due_at};

use crate::error::{Result, ensure};
use crate::fleet::{ClaimKind, Fleet, NEVER, Slot, Turn, TurnMap};
use crate::topology::RackId;

/// What has happened in a rack. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Its reservations and its waiting slices may be affected.
    Touched,
    /// Work has left it.
    Freed,
    /// More of it could be reserved than before: a repair, unmanaged work gone, a hold given up.
    Enlarged,
}

/// Changed racks, as protected work sees them and as borrowers do.
pub type Changes = [BTreeMap<RackId, Change>; 2];

#[derive(Clone, Debug)]
pub struct Claims {
    pub queue: queue::Queue,
    /// The claims of running jobs, and those of the queued jobs that lead a line and did not fit.
    pub open: TurnMap<Claim>,
    /// The claims to look at in the next pass, and those that only a cycle can serve.
    pub woken: BTreeSet<Turn>,
    pub deferred: BTreeSet<Turn>,
    /// What has changed since the last pass, and what deferred claims have yet to be offered.
    pub changes: Changes,
    pub deferred_changes: Changes,
    /// When a job was last moved to make room.
    pub moved_at: f64,

    /// Set when taking room has opened other room, to earlier claims too. A pass clears it.
    has_opened_room: bool,
    /// How many of the open claims are of running jobs, for each side.
    running: [usize; 2],
    stalled: BTreeSet<Turn>,
    watchers: watch::Watchers,
    /// By the bits of their times.
    timers: BTreeSet<(u64, Turn)>,
    /// The running jobs of whole nodes that gave a duration, by the bits of their end, for each side.
    ending: [BTreeSet<(u64, u64, Slot)>; 2],
    /// The slices with a lost node of which the host has not been told. Empty between calls.
    unreported: BTreeSet<(Turn, u32)>,
}

impl Claims {
    /// The claims of a fleet's present state, all awake. A job's are as old as `waits` says.
    pub fn of(fleet: &mut Fleet, mut waits: impl FnMut(Slot) -> Waits) -> Self {
        let mut claims = Self {
            queue: queue::Queue::new(fleet.policy().backfill),
            open: TurnMap::default(),
            woken: BTreeSet::new(),
            deferred: BTreeSet::new(),
            changes: Changes::default(),
            deferred_changes: Changes::default(),
            moved_at: NEVER,
            has_opened_room: false,
            running: [0; 2],
            stalled: BTreeSet::new(),
            watchers: watch::Watchers::default(),
            timers: BTreeSet::new(),
            ending: Default::default(),
            unreported: BTreeSet::new(),
        };
        for slot in fleet.jobs().slots() {
            if fleet.delegate(slot) == slot {
                claims.attach(fleet, slot, waits(slot));
            }
        }
        claims
    }

    /// For a restore: puts the claims back to sleep, with these timers.
    pub fn resume(&mut self, fleet: &mut Fleet, timers: Vec<(Turn, Option<f64>)>) {
        for (turn, time) in timers {
            if turn.kind == ClaimKind::Shrunk {
                fleet.postpone_reservation(turn, damped_until(fleet, turn.slot));
            }
            self.watch(fleet, turn);
            self.set_timer(turn, time);
            self.open_claim(fleet, turn).changed.clear();
        }
    }

    /// Whether no claim sleeps, so that no change needs noting.
    #[inline(always)]
    pub fn nothing_sleeps(&self) -> bool {
        self.open.is_empty()
    }

    #[inline]
    pub fn has_running_claims(&self) -> bool {
        self.running != [0; 2]
    }

    pub fn get(&self, fleet: &Fleet, slot: Slot, kind: ClaimKind) -> Option<&Claim> {
        self.open.get(&fleet.jobs().turn(slot, kind))
    }

    pub fn is_stalled(&self, fleet: &Fleet, slot: Slot) -> bool {
        self.stalled.contains(&fleet.jobs().turn(slot, ClaimKind::Stalled))
    }

    /// Every claim, with the time since which it has waited, in the order of service.
    pub fn all(&self, fleet: &Fleet) -> Vec<(Turn, f64)> {
        let running = self.open.range(..).filter(|(turn, _)| turn.kind != ClaimKind::Queued);
        let running =
            running.map(|(turn, claim)| (turn, claim.drained_at().unwrap_or(claim.since)));
        let queued = self.queue.all().map(|turn| (turn, fleet.record(turn.slot).life.queued_at));
        let mut all: Vec<_> = running.chain(queued).collect();
        all.sort_unstable_by_key(|(turn, _)| *turn);
        // The members of a waiting group all stand in its leader's place.
        let members = |(turn, since): (Turn, f64)| {
            let group =
                fleet.waiting_group(turn.slot).map(|group| fleet.roster(group).members.clone());
            group
                .unwrap_or_else(|| vec![turn.slot])
                .into_iter()
                .map(move |slot| (fleet.jobs().turn(slot, turn.kind), since))
        };
        all.into_iter().flat_map(members).collect()
    }

    /// Whether any claim is awake, or any change has still to be looked at.
    #[inline]
    fn has_news(&self) -> bool {
        !self.woken.is_empty() || self.changes.iter().any(|racks| !racks.is_empty())
    }

    /// When `cycle` next has something to do: `NEVER` if it has now, and infinity if nothing is due.
    #[inline]
    pub fn next_due(&self) -> f64 {
        let has_offers = || self.deferred_changes.iter().any(|racks| !racks.is_empty());
        if self.has_news() || !self.deferred.is_empty() || has_offers() {
            return NEVER;
        }
        self.timers.first().map_or(f64::INFINITY, |(time, _)| f64::from_bits(*time))
    }

    pub fn audit(&self, fleet: &Fleet) -> Result<()> {
        let fresh = Self::of(&mut fleet.clone(), |_| Waits::default());
        ensure!(self.queue == fresh.queue, Audit, "the queue disagrees with the jobs");
        ensure!(self.ending == fresh.ending, Audit, "the list of jobs' ends is wrong");
        let running = self.open.range(..).filter(|(turn, _)| turn.kind != ClaimKind::Queued);
        ensure!(
            (self.running, &self.stalled) == (fresh.running, &fresh.stalled)
                && running.clone().count() == fresh.open.range(..).count()
                && running
                    .zip(fresh.open.range(..))
                    .all(|(own, other)| own.0 == other.0 && own.1.agrees_with(other.1)),
            Audit,
            "the claims of running jobs are wrong"
        );
        let is_seen_to = |turn: &Turn| {
            self.open.contains_key(turn)
                || self.woken.contains(turn)
                || self.deferred.contains(turn)
        };
        let is_claim = |turn: &Turn| fresh.woken.contains(turn);
        ensure!(
            fresh.woken.iter().all(is_seen_to)
                && self.open.range(..).all(|(turn, _)| is_claim(&turn))
                && self.woken.iter().chain(&self.deferred).all(is_claim),
            Audit,
            "a claim has been forgotten, or left over"
        );
        ensure!(
            fleet.holds().between(..).all(|(turn, _)| self.open.contains_key(&turn)),
            Audit,
            "room is reserved for no claim"
        );
        ensure!(self.unreported.is_empty(), Audit, "a stall has not been reported");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Job, NodeId, Policy, Scheduler, Size, Topology};

    #[track_caller]
    fn finds(complaint: &str, damage: impl FnOnce(&mut Claims)) {
        let topology = Topology::nvl72(1, 1).unwrap().into();
        let mut scheduler = Scheduler::new(topology, Policy::default()).unwrap();
        let job = Job::new("shrunk", Size::Nodes(32));
        scheduler.place(&Job { min_nodes: Some(16), duration_s: Some(60.0), ..job }).unwrap();
        scheduler.drain(&[NodeId(0)]).unwrap();
        scheduler.submit(&Job::new("queued", Size::Nodes(1))).unwrap();
        scheduler.audit().unwrap();
        damage(&mut scheduler.claims);
        let error = scheduler.audit().unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }

    #[test]
    fn books_that_are_out_of_step_are_found() {
        finds("the queue", |claims| claims.queue = queue::Queue::new(true));
        finds("jobs' ends", |claims| claims.ending[0].clear());
        let first = |claims: &Claims| claims.open.range(..).next().unwrap().0;
        finds("running jobs", |claims| claims.open.remove(&first(claims)));
        finds("running jobs", |claims| {
            claims.open.get_mut(&first(claims)).unwrap().damage.all.clear()
        });
        finds("forgotten", |claims| claims.woken.clear());
        finds("not been reported", |claims| _ = claims.unreported.insert((Turn::first(false), 0)));
    }
}
