//! Defragmentation plans: a dry run, and the same run again for good.

use std::collections::BTreeSet;

use super::{Scheduler, withdraw};
use crate::action::{Action, Cause, Decision};
use crate::call::Call;
use crate::claims::{Occasion, start_by_any_means};
use crate::clearing::compact;
use crate::error::{Result, ensure};
use crate::fleet::Slot;
use crate::group::Group;
use crate::job::{Job, Size};
use crate::placement::refuse_start;
use crate::refusal::{Reason, Refusal};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DefragPlan {
    /// What it admits: a job, a group, or neither.
    pub job: Option<Job>,
    pub group: Option<Group>,
    pub actions: Vec<Action>,
    pub restarted_nodes: u32,
    pub refusal: Option<Refusal>,
    /// `apply` plans again with this budget, and goes ahead if the state's revision and the
    /// actions' checksum are still these. So a plan holds nothing that must be trusted.
    pub max_nodes: Option<u32>,
    pub revision: u64,
    pub checksum: u32,
}

impl Scheduler {
    /// The least disruptive moves found that admit a new or queued job or, with no job, that free
    /// the most racks. It changes nothing.
    pub fn plan_defrag(&mut self, job: Option<&Job>, max_nodes: Option<u32>) -> Result<DefragPlan> {
        self.complete_plan(DefragPlan { job: job.cloned(), max_nodes, ..DefragPlan::default() })
    }

    /// Finds the moves for a plan that says only what it is for.
    pub(super) fn complete_plan(&mut self, mut plan: DefragPlan) -> Result<DefragPlan> {
        let ((slot, is_new), max_nodes) = (self.slot_to_admit(&plan)?, plan.max_nodes);
        plan.revision = self.revision;
        let is_found = self.begin().0.dry_run(|call| {
            let is_found = defragment(call, slot, max_nodes);
            (plan.restarted_nodes, plan.checksum) =
                (restarted_nodes(call), checksum(call.actions()));
            plan.actions = call.actions().to_vec();
            is_found
        });
        if !is_found {
            plan.refusal = Some(match slot {
                Some(slot) => refuse_start(&mut self.fleet, slot),
                None => {
                    Refusal::new(Reason::NoPlan, 0, 0, "no rack can be freed within the budget")
                }
            });
        }
        if let Some(slot) = slot.filter(|_| is_new) {
            withdraw(&mut self.fleet, slot);
        }
        Ok(plan)
    }

    /// Makes a plan's moves and starts its job, all or nothing.
    pub fn apply(&mut self, plan: &DefragPlan) -> Result<Decision> {
        let refused =
            |reason, sentence| Ok(Decision::refused(Refusal::new(reason, 0, 0, sentence)));
        let stale = || refused(Reason::StalePlan, "the state has changed since the plan was made");
        if plan.refusal.is_some() {
            return refused(Reason::NoPlan, "the plan is empty");
        }
        if plan.revision != self.revision {
            return stale();
        }
        let Ok((slot, is_new)) = self.slot_to_admit(plan) else { return stale() };
        let replay = |call: &mut Call| {
            (defragment(call, slot, plan.max_nodes) && checksum(call.actions()) == plan.checksum)
                .then_some(())
        };
        let applied = self.decide_if(Occasion::Event, |call, claims| {
            let is_applied = call.attempt(replay).is_some();
            match slot {
                Some(slot) if is_applied && !is_new => claims.leave_queue(call.fleet, slot),
                Some(slot) if !is_applied && is_new => withdraw(call.fleet, slot),
                _ => {}
            }
            is_applied
        });
        applied.map_or_else(stale, Ok)
    }

    /// The slot of a queued job, or a new one, and whether it is new.
    fn slot_to_admit(&mut self, plan: &DefragPlan) -> Result<(Option<Slot>, bool)> {
        if let Some(group) = &plan.group {
            return self.group_to_admit(group).map(|(leader, is_new)| (Some(leader), is_new));
        }
        let Some(job) = &plan.job else { return Ok((None, false)) };
        let Some(slot) = self.fleet.jobs().find(&job.name) else {
            return Ok((Some(self.enroll(job)?), true));
        };
        let known = self.fleet.record(slot);
        ensure!(!known.is_running(), Conflict, "job {:?} is running already", job.name);
        ensure!(known.job == *job, Conflict, "a different job named {:?} is queued", job.name);
        Ok((Some(self.fleet.delegate(slot)), false))
    }
}

fn defragment(call: &mut Call, slot: Option<Slot>, max_nodes: Option<u32>) -> bool {
    let Some(slot) = slot else {
        compact(call, max_nodes.or(call.fleet.policy().defrag_max_nodes));
        return !call.actions().is_empty();
    };
    call.seen_by(slot, |call| {
        start_by_any_means(
            call,
            slot,
            Cause::Request,
            |call, search| search(call),
            (max_nodes, false),
        )
    })
}

/// A move restarts its whole job. The tasks that leave one node count as that node.
fn restarted_nodes(call: &Call) -> u32 {
    let (mut jobs, mut nodes) = (BTreeSet::new(), BTreeSet::new());
    for action in call.actions().iter().filter(|action| action.cause == Cause::Defrag) {
        match call.fleet.job(action.slot).size {
            Size::Nodes(_) => jobs.extend([action.slot]),
            Size::Gpus(_) => nodes.extend(action.transfers().map(|transfer| transfer.old)),
        }
    }
    jobs.into_iter().map(|slot| call.fleet.record(slot).ranks()).sum::<u32>() + nodes.len() as u32
}

fn checksum(actions: &[Action]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for action in actions {
        hasher.update(action.job.as_bytes());
        let nodes = action.transfers().flat_map(|transfer| [transfer.old, transfer.new]);
        hasher.update(
            &nodes
                .flat_map(|node| node.map_or(u32::MAX, |node| node.0).to_le_bytes())
                .collect::<Vec<_>>(),
        );
    }
    hasher.finalize()
}
