//! Changing what a known job asks for.

use super::Scheduler;
use super::nodes::enter_losses;
use crate::action::{Cause, Decision};
use crate::call::Call;
use crate::claims::{Change, Claims, Occasion, Waits};
use crate::error::{Result, ensure};
use crate::fleet::Slot;
use crate::job::{Job, Size};
use crate::placement::{grow, never_fits, refuse_growth, refuse_start, shrink};

impl Scheduler {
    /// Changes a job's priority, duration and avoided nodes, and whether it is preemptible or movable.
    /// It keeps its nodes, its arrival and its timers.
    pub fn update(&mut self, job: &Job) -> Result<Decision> {
        job.check()?;
        let slot = self.fleet.jobs().slot_of(&job.name)?;
        let old = self.fleet.job(slot);
        let size_field = if matches!(job.size, Size::Gpus(_)) { "gpus" } else { "nodes" };
        let fixed = [
            (size_field, job.size == old.size),
            ("slice_size", job.slice_size == old.slice_size),
            ("min_nodes", job.min_nodes == old.min_nodes),
            ("within", job.within() == old.within()),
            ("spread", (job.spread, job.spread_level()) == (old.spread, old.spread_level())),
            ("spares", job.spares == old.spares),
            ("exclusive", job.exclusive == old.exclusive),
            ("racks", job.racks() == old.racks()),
            ("managed", job.managed == old.managed),
        ];
        for (field, is_same) in fixed {
            ensure!(
                is_same,
                Invalid,
                "job {:?}: update cannot change {field}, only priority, preemptible, movable, duration_s and avoid",
                job.name
            );
        }
        job.check_avoid(self.fleet.topology(), Some(old))?;
        Ok(if job == old { Decision::default() } else { self.replace_request(slot, job) })
    }

    /// Gives a job of whole nodes exactly this size, which is then the size that it regrows to.
    pub fn resize(&mut self, name: &str, nodes: u32) -> Result<Decision> {
        let slot = self.fleet.jobs().slot_of(name)?;
        let (old, ranks) = (self.fleet.job(slot).clone(), self.fleet.record(slot).ranks());
        ensure!(
            matches!(old.size, Size::Nodes(_)),
            Invalid,
            "job {name:?} asked for gpus, so it has no nodes to resize"
        );
        let job = Job { size: Size::Nodes(nodes), ..old.clone() };
        job.check()?;
        if ranks == 0 {
            return Ok(self.replace_request(slot, &job));
        }
        let mut refusal = None;
        let resized = self.decide_if(Occasion::Event, |call, claims| {
            call.fleet.set_job(slot, job);
            if nodes < ranks {
                shrink(call, slot, nodes, Cause::Request);
            } else if nodes > ranks && !grow(call, slot, nodes, None, Cause::Request) {
                refusal = Some(refuse_growth(call, slot, nodes));
                call.fleet.set_job(slot, old);
                return false;
            }
            claims.review_size(call.fleet, slot);
            true
        });
        Ok(refusal.map(Decision::refused).or(resized).unwrap_or_default())
    }

    /// A queued job that would then never fit is refused, as by `submit`.
    fn replace_request(&mut self, slot: Slot, job: &Job) -> Decision {
        if !self.fleet.record(slot).is_running() {
            let old = self.fleet.job(slot).clone();
            self.fleet.set_job(slot, job.clone());
            let is_new_shape =
                (job.size, job.borrows(), job.avoid()) != (old.size, old.borrows(), old.avoid());
            let can_stay = !is_new_shape && *job != old || !never_fits(&mut self.fleet, slot);
            let refusal = (!can_stay).then(|| refuse_start(&mut self.fleet, slot));
            self.fleet.set_job(slot, old);
            if let Some(refusal) = refusal {
                return Decision::refused(refusal);
            }
        }
        self.decide(|call, claims| {
            let waits = detach(call, claims, slot);
            call.fleet.set_job(slot, job.clone());
            attach(call, claims, slot, waits);
        })
    }
}

/// Takes a job out of `Claims` before any change to it, which may matter to all in its racks.
pub(super) fn detach(call: &mut Call, claims: &mut Claims, slot: Slot) -> Waits {
    note_racks(call, claims, slot);
    claims.detach(call.fleet, slot)
}

/// Enters it again, and recovers the ranks that lack a node.
pub(super) fn attach(call: &mut Call, claims: &mut Claims, slot: Slot, waits: Waits) {
    note_racks(call, claims, slot);
    claims.attach(call.fleet, slot, waits);
    let slices: Vec<_> =
        (0..call.fleet.record(slot).slices.len() as u32).map(|index| (slot, index)).collect();
    enter_losses(call, claims, &slices);
}

fn note_racks(call: &Call, claims: &mut Claims, slot: Slot) {
    if !claims.nothing_sleeps() {
        claims.wake_siblings(call.fleet, slot);
        // A group is preempted at its highest priority, so the change matters in all its racks.
        for rack in
            call.fleet.siblings(slot).chain([slot]).flat_map(|slot| call.fleet.all_racks_of(slot))
        {
            claims.note(call.fleet, rack, Change::Enlarged);
        }
    }
}
