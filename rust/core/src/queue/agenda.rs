//! What is still to be done, kept up to date from the actions that the fleet takes.
//!
//! The fleet's decisions can be taken back; these books cannot. So they are written only from
//! actions that stand.

use std::collections::{BTreeMap, BTreeSet};

use super::deadlines::{MAX_FLAPS, damper_s};
use super::lines::Lines;
use super::{Reservation, Retry};
use crate::action::{Action, ActionKind, Cause};
use crate::error::{Result, ensure};
use crate::fleet::{Fleet, NEVER, Slot, Turn};
use crate::job::{Job, Size};
use crate::names::Name;
use crate::topology::NodeId;

#[derive(Clone, Debug)]
pub struct Agenda {
    pub lines: Lines,
    /// The elastic jobs that run below their size.
    pub shrunk: BTreeSet<Turn>,
    pub stalled_at: BTreeMap<Turn, f64>,
    /// The running jobs of whole nodes that gave a duration, by the bits of their end.
    pub ending: BTreeSet<(u64, Turn)>,
    /// Draining nodes that may hold a managed job, by the bits of the drain's start.
    pub leaving: BTreeSet<(u64, NodeId)>,
    pub reservations: Vec<Reservation>,
    /// Whether the cycle in progress has changed the racks of any.
    pub has_shifted: bool,
    pub retries: Vec<Retry>,
    /// When a job was last moved to make room.
    pub moved_at: f64,
    /// When `cycle` next has work: `NEVER` if something has changed since the last.
    pub due: f64,
    /// How many of the call's actions are in these books.
    booked: usize,
}

impl Agenda {
    /// The books for a fleet's present state, with no history.
    pub fn of(fleet: &Fleet) -> Self {
        let mut agenda = Self {
            lines: Lines::default(),
            shrunk: BTreeSet::new(),
            stalled_at: fleet.stalled_turns().into_iter().map(|turn| (turn, fleet.now)).collect(),
            ending: BTreeSet::new(),
            leaving: BTreeSet::new(),
            reservations: Vec::new(),
            has_shifted: false,
            retries: Vec::new(),
            moved_at: NEVER,
            due: NEVER,
            booked: 0,
        };
        fleet.jobs.slots().into_iter().for_each(|slot| agenda.enter(fleet, slot));
        agenda.relist_drains(fleet);
        agenda
    }

    pub fn relist_drains(&mut self, fleet: &Fleet) {
        self.leaving.clear();
        fleet.health.drained_at.keys().for_each(|node| self.note_drain(fleet, *node));
    }

    pub fn note_drain(&mut self, fleet: &Fleet, node: NodeId) {
        if let Some(time) = fleet.health.drained_at.get(&node)
            && fleet.managed_on(node).next().is_some()
        {
            self.leaving.insert((time.to_bits(), node));
        }
    }

    /// Lists a job as its record says: queued, or running.
    pub fn enter(&mut self, fleet: &Fleet, slot: Slot) {
        if fleet.jobs[slot].is_running() {
            self.list(fleet, slot);
        } else {
            self.lines.insert(&fleet.jobs[slot].job, fleet.jobs.turn(slot));
        }
    }

    /// Undoes `enter`, before the job's request changes.
    pub fn leave(&mut self, fleet: &Fleet, slot: Slot) {
        if fleet.jobs[slot].is_running() {
            self.stop(fleet, slot);
        } else {
            self.lines.remove(&fleet.jobs[slot].job, fleet.jobs.turn(slot));
        }
    }

    #[inline(always)]
    fn stop(&mut self, fleet: &Fleet, slot: Slot) {
        if is_listed(&fleet.jobs[slot].job) {
            self.unlist(fleet, slot);
        }
    }

    #[inline(never)]
    fn list(&mut self, fleet: &Fleet, slot: Slot) {
        self.ending.extend(ending_key(fleet, slot));
        self.note_size(fleet, slot);
    }

    #[inline(never)]
    fn unlist(&mut self, fleet: &Fleet, slot: Slot) {
        if let Some(key) = ending_key(fleet, slot) {
            self.ending.remove(&key);
        }
        self.shrunk.remove(&fleet.jobs.turn(slot));
    }

    fn note_size(&mut self, fleet: &Fleet, slot: Slot) {
        let record = &fleet.jobs[slot];
        if record.job.min_nodes.is_none() {
            return;
        }
        if record.is_running() && record.job.managed && record.ranks() < record.job.ranks() {
            self.shrunk.insert(fleet.jobs.turn(slot));
        } else {
            self.shrunk.remove(&fleet.jobs.turn(slot));
        }
    }

    /// Books the actions so far, recovers what they allow, and books that.
    #[inline(always)]
    pub fn settle(&mut self, fleet: &mut Fleet) {
        self.book(fleet);
        if !fleet.damaged.is_empty() || !self.stalled_at.is_empty() {
            self.settle_stalls(fleet);
        }
    }

    #[cold]
    fn settle_stalls(&mut self, fleet: &mut Fleet) {
        fleet.recover();
        self.book(fleet);
        let stalled = fleet.stalled_turns();
        self.stalled_at.retain(|turn, _| stalled.binary_search(turn).is_ok());
        for turn in stalled {
            self.stalled_at.entry(turn).or_insert(fleet.now);
        }
    }

    /// Hands over the call's actions, all of them booked.
    #[inline]
    pub fn take_actions(&mut self, fleet: &mut Fleet) -> crate::action::Actions {
        self.booked = 0;
        std::mem::take(&mut fleet.actions)
    }

    #[inline(always)]
    pub fn book(&mut self, fleet: &mut Fleet) {
        while let Some(action) = fleet.actions.get(self.booked) {
            let (slot, kind, cause) = (action.slot, action.kind, action.cause);
            self.booked += 1;
            if !self.reservations.is_empty() && kind != ActionKind::Start {
                self.note_vacated(fleet, action);
            }
            match kind {
                ActionKind::Start => self.book_start(fleet, slot),
                ActionKind::Stop => _ = self.book_stop(fleet, slot),
                ActionKind::Evict => self.book_eviction(fleet, slot),
                ActionKind::Grow | ActionKind::Shrink => self.book_resize(fleet, slot, kind, cause),
                _ if cause == Cause::Defrag => {
                    fleet.jobs[slot].life.moved_at = fleet.now;
                    self.moved_at = fleet.now;
                }
                _ => {}
            }
        }
    }

    #[inline(always)]
    pub fn book_start(&mut self, fleet: &mut Fleet, slot: Slot) {
        let record = &mut fleet.jobs[slot];
        record.life.started_at = fleet.now;
        if is_listed(&record.job) {
            self.list(fleet, slot);
        }
    }

    #[inline(always)]
    pub fn book_stop(&mut self, fleet: &mut Fleet, slot: Slot) -> Name {
        self.stop(fleet, slot);
        fleet.jobs.remove(slot)
    }

    #[inline(never)]
    fn note_vacated(&mut self, fleet: &Fleet, action: &Action) {
        if !fleet.jobs[action.slot].job.borrows() {
            let nodes = action.transfers().filter_map(|transfer| transfer.old);
            nodes.for_each(|node| self.note_change(fleet, node));
        }
    }

    #[inline(never)]
    fn book_eviction(&mut self, fleet: &mut Fleet, slot: Slot) {
        self.stop(fleet, slot);
        let life = &mut fleet.jobs[slot].life;
        if life.submitted {
            life.evictions = life.evictions.saturating_add(1);
            self.enter(fleet, slot);
        } else {
            fleet.jobs.remove(slot);
        }
    }

    #[cold]
    fn book_resize(&mut self, fleet: &mut Fleet, slot: Slot, kind: ActionKind, cause: Cause) {
        let (now, damper_s) = (fleet.now, damper_s(fleet, slot));
        let life = &mut fleet.jobs[slot].life;
        if kind == ActionKind::Shrink && life.grew {
            let is_flap = cause != Cause::Request && now < life.resized_at + 2.0 * damper_s;
            life.flaps = if is_flap { (life.flaps + 1).min(MAX_FLAPS) } else { 0 };
        }
        (life.grew, life.resized_at) = (kind == ActionKind::Grow, now);
        self.note_size(fleet, slot);
    }

    /// Tells the reservations that a node's rack may have become a better place to wait for.
    pub fn note_change(&mut self, fleet: &Fleet, node: NodeId) {
        for reservation in &mut self.reservations {
            reservation.changed.insert(fleet.topology.rack_of(node));
        }
    }

    pub fn audit(&self, fleet: &Fleet) -> Result<()> {
        let fresh = Self::of(fleet);
        ensure!(self.lines == fresh.lines, Audit, "the queue disagrees with the jobs");
        ensure!(self.shrunk == fresh.shrunk, Audit, "the list of shrunk jobs is wrong");
        ensure!(self.ending == fresh.ending, Audit, "the list of jobs' ends is wrong");
        ensure!(self.leaving.is_superset(&fresh.leaving), Audit, "a drain has been forgotten");
        ensure!(
            self.stalled_at.keys().eq(fresh.stalled_at.keys()),
            Audit,
            "the list of stalls is wrong"
        );
        Ok(())
    }
}

/// Whether the job, while it runs, may be in `ending` or `shrunk`.
#[inline]
fn is_listed(job: &Job) -> bool {
    job.duration_s.is_some() || job.min_nodes.is_some()
}

fn ending_key(fleet: &Fleet, slot: Slot) -> Option<(u64, Turn)> {
    let record = &fleet.jobs[slot];
    let end = record.ends_at()?;
    let counts = !record.job.borrows() && matches!(record.job.size, Size::Nodes(_));
    counts.then(|| (end.to_bits(), fleet.jobs.turn(slot)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Policy, Scheduler, Topology};

    #[track_caller]
    fn finds(complaint: &str, damage: impl FnOnce(&mut Agenda)) {
        let topology = Topology::nvl72(1, 1).unwrap().into();
        let mut scheduler = Scheduler::new(topology, Policy::default()).unwrap();
        let job = Job::new("shrunk", Size::Nodes(32));
        scheduler.place(&Job { min_nodes: Some(16), duration_s: Some(60.0), ..job }).unwrap();
        scheduler.submit(&Job::new("queued", Size::Nodes(1))).unwrap();
        scheduler.drain(&[NodeId(0)]).unwrap();
        scheduler.audit().unwrap();
        damage(&mut scheduler.agenda);
        let error = scheduler.audit().unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }

    #[test]
    fn books_that_are_out_of_step_are_found() {
        finds("the queue", |agenda| agenda.lines = Lines::default());
        finds("shrunk jobs", |agenda| agenda.shrunk.clear());
        finds("jobs' ends", |agenda| agenda.ending.clear());
        finds("a drain", |agenda| agenda.leaving.clear());
        finds("stalls", |agenda| _ = agenda.stalled_at.insert(Turn::FIRST, 0.0));
    }
}
