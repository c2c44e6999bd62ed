//! The facade: it checks each call's input, runs the decision, and settles the books.

mod adopt;
mod dry_runs;
mod reshape;
mod short_cuts;
mod views;

use std::sync::Arc;

pub use dry_runs::{DefragPlan, Explanation};
pub use views::{JobState, JobStatus, NodeStatus, RackStatus};

use crate::action::{ActionKind, Cause, Decision};
use crate::clearing::Means;
use crate::error::{Result, check_seconds, ensure};
use crate::fleet::{Fleet, NEVER, Slice, Slot};
use crate::job::{Job, Size};
use crate::policy::Policy;
use crate::queue::{Agenda, Cycle};
use crate::topology::{NodeId, Topology};

/// One pool of like hardware, as a deterministic state machine: events in, actions out.
///
/// Calls may come in any order. One that returns an error or a refusal has changed nothing.
#[derive(Clone, Debug)]
pub struct Scheduler {
    pub(crate) fleet: Fleet,
    pub(crate) agenda: Agenda,
    /// Counts the calls that changed something, so that a plan can tell that it is stale.
    pub(crate) revision: u64,
}

impl Scheduler {
    pub fn new(topology: Arc<Topology>, policy: Policy) -> Result<Self> {
        policy.check()?;
        let fleet = Fleet::new(topology, policy);
        Ok(Self { agenda: Agenda::of(&fleet), fleet, revision: 0 })
    }

    /// Starts a job now, ahead of the queue, or refuses it.
    #[inline]
    pub fn place(&mut self, job: &Job) -> Result<Decision> {
        let slot = self.enroll(job)?;
        if self.is_calm()
            && let Some((rack, nodes)) = self.fleet.seat_plain(slot)
        {
            return Ok(self.started(slot, job, rack, nodes));
        }
        self.place_any(slot)
    }

    #[inline(never)]
    fn place_any(&mut self, slot: Slot) -> Result<Decision> {
        if self.fleet.start(slot, Cause::Request) || self.preempt(slot) {
            return Ok(self.finish());
        }
        Ok(self.turn_away(slot))
    }

    /// Queues a job for `cycle`. One that could never fit is refused, or it would wait for ever.
    pub fn submit(&mut self, job: &Job) -> Result<Decision> {
        let slot = self.enroll(job)?;
        if !self.fleet.could_ever_fit(slot) {
            return Ok(self.turn_away(slot));
        }
        self.fleet.jobs[slot].life.submitted = true;
        self.agenda.enter(&self.fleet, slot);
        self.stir();
        Ok(Decision::default())
    }

    #[inline]
    pub fn release(&mut self, name: &str) -> Result<Decision> {
        let slot = self.fleet.jobs.slot_of(name)?;
        if self.is_calm()
            && let [Slice::Packed { rack, nodes }] = self.fleet.jobs[slot].slices[..]
        {
            return Ok(self.stop(slot, rack, nodes.mask()));
        }
        self.release_any(slot)
    }

    #[inline(never)]
    fn release_any(&mut self, slot: Slot) -> Result<Decision> {
        if self.fleet.jobs[slot].is_running() {
            self.fleet.vacate(slot, ActionKind::Stop, Cause::Request);
        } else {
            self.agenda.leave(&self.fleet, slot);
            self.fleet.jobs.remove(slot);
        }
        Ok(self.finish())
    }

    /// Gives a job of whole nodes exactly this size, which is then the size that it regrows to.
    pub fn resize(&mut self, name: &str, nodes: u32) -> Result<Decision> {
        let slot = self.fleet.jobs.slot_of(name)?;
        let record = &self.fleet.jobs[slot];
        let (old_size, ranks) = (record.job.size, record.ranks());
        ensure!(
            matches!(old_size, Size::Nodes(_)),
            Invalid,
            "job {name:?} asked for gpus, so it has no nodes to resize"
        );
        Job { size: Size::Nodes(nodes), ..record.job.clone() }.check()?;

        self.set_size(slot, Size::Nodes(nodes));
        let refusal = if ranks == 0 {
            (!self.fleet.could_ever_fit(slot)).then(|| self.fleet.refuse_start(slot))
        } else if nodes > ranks {
            (!self.fleet.grow(slot, nodes, false, Cause::Request))
                .then(|| self.fleet.refuse_growth(slot, nodes))
        } else {
            (nodes < ranks).then(|| self.fleet.shrink(slot, nodes, Cause::Request));
            None
        };
        if let Some(refusal) = refusal {
            self.set_size(slot, old_size);
            return Ok(Decision::refused(refusal));
        }
        Ok(self.finish())
    }

    /// Tells the time, in seconds.
    #[inline]
    pub fn advance(&mut self, now: f64) -> Result<()> {
        check_seconds("now", now)?;
        let before = self.fleet.now;
        ensure!(now >= before, Invalid, "time went backwards, from {before:?} to {now:?}");
        // Times are sorted by their bits, where -0.0 would come last.
        self.fleet.advance(now.abs());
        Ok(())
    }

    /// Tells the time and does what is due. O(1) if nothing is.
    pub fn cycle(&mut self, now: f64) -> Result<Decision> {
        self.advance(now)?;
        if now < self.agenda.due {
            return Ok(Decision::default());
        }
        Cycle::new(&mut self.fleet, &mut self.agenda).run();
        self.revision += u64::from(!self.fleet.actions.is_empty());
        Ok(Decision { actions: self.agenda.take_actions(&mut self.fleet), refusal: None })
    }

    /// The earliest time at which `cycle` may have something to do.
    pub fn next_due(&self) -> Option<f64> {
        Some(self.agenda.due.max(self.fleet.now)).filter(|time| time.is_finite())
    }

    pub fn fail(&mut self, nodes: &[NodeId]) -> Result<Decision> {
        self.change_nodes(nodes, |fleet, _, node| fleet.record_health(node, true))
    }

    pub fn repair(&mut self, nodes: &[NodeId]) -> Result<Decision> {
        self.change_nodes(nodes, |fleet, _, node| fleet.record_health(node, false))
    }

    pub fn drain(&mut self, nodes: &[NodeId]) -> Result<Decision> {
        self.change_nodes(nodes, |fleet, agenda, node| {
            let is_news = !fleet.health.drained_at.contains_key(&node);
            if is_news {
                fleet.set_drained_at(node, Some(fleet.now));
                agenda.note_drain(fleet, node);
            }
            is_news
        })
    }

    pub fn undrain(&mut self, nodes: &[NodeId]) -> Result<Decision> {
        self.change_nodes(nodes, |fleet, agenda, node| {
            let Some(time) = fleet.health.drained_at.get(&node) else { return false };
            agenda.leaving.remove(&(time.to_bits(), node));
            fleet.set_drained_at(node, None);
            true
        })
    }

    /// The job has just saved its state: it leaves draining nodes, and regrows.
    pub fn checkpointed(&mut self, name: &str) -> Result<Decision> {
        let slot = self.fleet.jobs.slot_of(name)?;
        if !self.fleet.jobs[slot].is_running() {
            return Ok(Decision::default());
        }
        self.fleet.jobs[slot].life.saved_at = self.fleet.now;
        // Where its ranks go may decide whether it regrows, or a stalled job recovers.
        self.fleet.is_blind = !self.fleet.damaged.is_empty()
            || self.agenda.shrunk.contains(&self.fleet.jobs.turn(slot));
        self.fleet.leave_draining(slot);
        if !self.fleet.actions.is_empty() {
            self.agenda.settle(&mut self.fleet);
        }
        self.fleet.is_blind = false;
        if let Some(slot) = self.fleet.jobs.find(name) {
            Cycle::new(&mut self.fleet, &mut self.agenda).regrow_at_checkpoint(slot);
            if self.agenda.shrunk.contains(&self.fleet.jobs.turn(slot)) {
                // If its reports stop, `cycle` regrows it later than it would have.
                let wait_over = self.fleet.now + self.fleet.policy.checkpoint_wait_s;
                self.agenda.due = self.agenda.due.min(wait_over);
            }
        }
        Ok(if self.fleet.actions.is_empty() { Decision::default() } else { self.finish() })
    }

    /// Checks every index against the occupancy. O(fleet).
    pub fn audit(&self) -> Result<()> {
        self.fleet.audit()?;
        self.agenda.audit(&self.fleet)
    }

    #[inline(always)]
    fn enroll(&mut self, job: &Job) -> Result<Slot> {
        job.check_on(&self.fleet.topology)?;
        self.fleet.jobs.insert(job)
    }

    fn preempt(&mut self, slot: Slot) -> bool {
        self.fleet.policy.preempt && self.fleet.start_by(slot, Means::Evict, Cause::Request)
    }

    fn turn_away(&mut self, slot: Slot) -> Decision {
        let refusal = self.fleet.refuse_start(slot);
        self.fleet.jobs.withdraw(slot);
        Decision::refused(refusal)
    }

    /// Changes the size that a job asks for. Between one node and two, it changes kind.
    fn set_size(&mut self, slot: Slot, size: Size) {
        self.agenda.leave(&self.fleet, slot);
        let job = &self.fleet.jobs[slot].job;
        let changes_kind = job.is_gang() != Job { size, ..job.clone() }.is_gang();
        let slices = if changes_kind { self.fleet.jobs[slot].slices.to_vec() } else { Vec::new() };
        slices.iter().for_each(|_| _ = self.fleet.pop(slot));
        self.fleet.jobs[slot].job.size = size;
        slices.into_iter().for_each(|slice| self.fleet.push(slot, slice));
        self.agenda.enter(&self.fleet, slot);
    }

    fn check_nodes(&self, nodes: impl IntoIterator<Item = NodeId>) -> Result<()> {
        for NodeId(id) in nodes {
            ensure!(id < self.fleet.topology.node_count(), Unknown, "no node has the id {id}");
        }
        Ok(())
    }

    /// Applies `change`, which says whether it was news, to all the nodes before anything recovers.
    fn change_nodes(
        &mut self,
        nodes: &[NodeId],
        change: impl Fn(&mut Fleet, &mut Agenda, NodeId) -> bool,
    ) -> Result<Decision> {
        self.check_nodes(nodes.iter().copied())?;
        let mut is_news = false;
        for &node in nodes {
            if change(&mut self.fleet, &mut self.agenda, node) {
                is_news = true;
                self.agenda.note_change(&self.fleet, node);
            }
        }
        if !is_news {
            return Ok(Decision::default());
        }
        if !matches!(nodes, [node] if self.fleet.swap_at_once(*node)) {
            self.fleet.lose(nodes);
        }
        Ok(self.finish())
    }

    #[inline]
    fn stir(&mut self) {
        self.revision += 1;
        self.agenda.due = NEVER;
    }

    /// Ends a call that changed something.
    #[inline(always)]
    fn finish(&mut self) -> Decision {
        self.agenda.settle(&mut self.fleet);
        self.stir();
        Decision { actions: self.agenda.take_actions(&mut self.fleet), refusal: None }
    }
}
