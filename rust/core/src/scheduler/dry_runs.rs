//! Asking what would happen: `explain`, and defragmentation plans.

use std::collections::BTreeSet;
use std::fmt;

use super::{JobState, Scheduler};
use crate::action::{Action, ActionKind, Cause, Decision};
use crate::clearing::Means;
use crate::error::{Result, ensure};
use crate::fleet::{Fleet, Record, Slot};
use crate::job::{Job, Size};
use crate::names::Name;
use crate::queue::Cycle;
use crate::refusal::{Reason, Refusal};
use crate::topology::NodeId;

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    /// Where the job would run, or runs.
    pub nodes: Vec<Option<NodeId>>,
    /// The jobs that would be evicted or shrunk.
    pub evicted: Vec<Name>,
    pub refusal: Option<Refusal>,
    is_running: bool,
    racks: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DefragPlan {
    pub job: Option<Job>,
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
    /// A dry run of `place`. For the name of a known job, see `explain_known`.
    pub fn explain(&mut self, job: &Job) -> Result<Explanation> {
        if self.has_job(&job.name) {
            return self.explain_known(&job.name);
        }
        let slot = self.enroll(job)?;
        let outcome = try_start(&mut self.fleet, slot, false);
        let explanation =
            outcome.unwrap_or_else(|| Explanation::refused(self.fleet.refuse_start(slot)));
        self.fleet.jobs.withdraw(slot);
        Ok(explanation)
    }

    /// Where a job runs, or why it waits.
    pub fn explain_known(&mut self, name: &str) -> Result<Explanation> {
        let slot = self.fleet.jobs.slot_of(name)?;
        let refusal = match self.state_of(slot) {
            JobState::Queued => return Ok(self.explain_queued(slot)),
            JobState::Running => None,
            JobState::Stalled => {
                let slices = &self.fleet.jobs[slot].slices;
                let whole = slices.iter().filter(|slice| !slice.is_damaged()).count();
                let lost = self.fleet.nodes_of(slot).iter().filter(|node| node.is_none()).count();
                let sentence = format!(
                    "is stalled: {lost} of its ranks {} no node; {}",
                    if lost == 1 { "has" } else { "have" },
                    why_stalled(&self.fleet, slot)
                );
                Some(Refusal::new(Reason::NoCapacity, slices.len() as u32, whole as u32, sentence))
            }
        };
        Ok(Explanation { refusal, is_running: true, ..Explanation::of(&self.fleet, slot) })
    }

    fn explain_queued(&mut self, slot: Slot) -> Explanation {
        let (turn, fleet) = (self.fleet.jobs.turn(slot), &mut self.fleet);
        let borrows = fleet.jobs[slot].job.borrows();
        let head = self.agenda.lines.firsts(borrows).min().filter(|head| *head != turn);
        let is_barred =
            !fleet.policy.backfill && head.is_some_and(|head| !fleet.could_start(head.slot));
        let in_turn = Cycle::new(fleet, &mut self.agenda)
            .in_turn(turn, |fleet| try_start(fleet, slot, head.is_none()));
        in_turn.filter(|_| !is_barred).unwrap_or_else(|| {
            let mut refusal = if fleet.could_start(slot) {
                let slices = fleet.request(slot, fleet.jobs[slot].job.least_ranks()).count();
                Refusal::new(
                    Reason::QueuedBehind,
                    slices,
                    slices,
                    "fits, but the room is kept for a job that has waited longer or ranks higher",
                )
            } else {
                fleet.refuse_start(slot)
            };
            refusal.behind = head.map(|head| fleet.jobs[head.slot].job.name.clone());
            Explanation::refused(refusal)
        })
    }

    /// The least disruptive moves found that admit a new or queued job or, with no job, that free
    /// the most racks. It changes nothing.
    pub fn plan_defrag(&mut self, job: Option<&Job>, max_nodes: Option<u32>) -> Result<DefragPlan> {
        let (slot, is_new) = self.slot_to_admit(job)?;
        let mut plan = DefragPlan {
            job: job.cloned(),
            max_nodes,
            revision: self.revision,
            ..DefragPlan::default()
        };
        let is_found = self.fleet.dry_run(|fleet| {
            let is_found = defragment(fleet, slot, max_nodes);
            (plan.restarted_nodes, plan.checksum) =
                (restarted_nodes(fleet), checksum(&fleet.actions));
            plan.actions = fleet.actions.to_vec();
            is_found
        });
        if !is_found {
            plan.refusal = Some(match slot {
                Some(slot) => self.fleet.refuse_start(slot),
                None => {
                    Refusal::new(Reason::NoPlan, 0, 0, "no rack can be freed within the budget")
                }
            });
        }
        slot.filter(|_| is_new).into_iter().for_each(|slot| self.fleet.jobs.withdraw(slot));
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
        let Ok((slot, is_new)) = self.slot_to_admit(plan.job.as_ref()) else { return stale() };
        let replay = |fleet: &mut Fleet| {
            (defragment(fleet, slot, plan.max_nodes) && checksum(&fleet.actions) == plan.checksum)
                .then_some(())
        };
        if self.fleet.attempt(replay).is_none() {
            slot.filter(|_| is_new).into_iter().for_each(|slot| self.fleet.jobs.withdraw(slot));
            return stale();
        }
        if let Some(slot) = slot.filter(|_| !is_new) {
            self.agenda.lines.remove(&self.fleet.jobs[slot].job, self.fleet.jobs.turn(slot));
        }
        Ok(self.finish())
    }

    /// The slot of a queued job, or a new one, and whether it is new.
    fn slot_to_admit(&mut self, job: Option<&Job>) -> Result<(Option<Slot>, bool)> {
        let Some(job) = job else { return Ok((None, false)) };
        let Some(slot) = self.fleet.jobs.find(&job.name) else {
            return Ok((Some(self.enroll(job)?), true));
        };
        let known = &self.fleet.jobs[slot];
        ensure!(!known.is_running(), Conflict, "job {:?} is running already", job.name);
        ensure!(known.job == *job, Conflict, "a different job named {:?} is queued", job.name);
        Ok((Some(slot), false))
    }
}

fn why_stalled(fleet: &Fleet, slot: Slot) -> String {
    let Record { job, slices, .. } = &fleet.jobs[slot];
    if !job.managed {
        return "an unmanaged job is never repaired".into();
    }
    let others: String = match (job.racks(), job.within().filter(|_| slices.len() > 1)) {
        _ if !fleet.policy.move_slices => {
            return "no spare is free, and the policy moves no slice".into();
        }
        (Some(_), _) => "none of its other racks".into(),
        (_, Some(level)) => format!("no other rack of its {level}"),
        _ if job.spread => "no rack without one of its slices".into(),
        _ => "no other rack".into(),
    };
    format!("no spare is free and {others} has room")
}

fn try_start(fleet: &mut Fleet, slot: Slot, is_head: bool) -> Option<Explanation> {
    fleet.dry_run(|fleet| {
        let starts = fleet.start(slot, Cause::Request)
            || is_head
                && fleet.policy.defrag
                && fleet.start_by(slot, fleet.moves_for(slot, None), Cause::Request)
            || fleet.policy.preempt && fleet.start_by(slot, Means::Evict, Cause::Request);
        starts.then(|| Explanation::of(fleet, slot))
    })
}

fn defragment(fleet: &mut Fleet, slot: Option<Slot>, max_nodes: Option<u32>) -> bool {
    match slot {
        Some(slot) => {
            fleet.start(slot, Cause::Request)
                || fleet.start_by(slot, fleet.moves_for(slot, max_nodes), Cause::Request)
        }
        None => {
            fleet.compact(max_nodes.or(fleet.policy.defrag_max_nodes));
            !fleet.actions.is_empty()
        }
    }
}

/// A move restarts its whole job. The tasks that leave one node count as that node.
fn restarted_nodes(fleet: &Fleet) -> u32 {
    let (mut jobs, mut nodes) = (BTreeSet::new(), BTreeSet::new());
    for action in fleet.actions.iter().filter(|action| action.cause == Cause::Defrag) {
        match fleet.jobs[action.slot].job.size {
            Size::Nodes(_) => jobs.extend([action.slot]),
            Size::Gpus(_) => nodes.extend(action.transfers().map(|transfer| transfer.old)),
        }
    }
    jobs.into_iter().map(|slot| fleet.jobs[slot].ranks()).sum::<u32>() + nodes.len() as u32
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

impl Explanation {
    fn refused(refusal: Refusal) -> Self {
        Self {
            nodes: Vec::new(),
            evicted: Vec::new(),
            refusal: Some(refusal),
            is_running: false,
            racks: 0,
        }
    }

    fn of(fleet: &Fleet, slot: Slot) -> Self {
        let mut seen = BTreeSet::new();
        let victims = fleet
            .actions
            .iter()
            .filter(|action| matches!(action.kind, ActionKind::Evict | ActionKind::Shrink));
        let evicted = victims
            .filter(|action| seen.insert(action.slot))
            .map(|action| action.job.clone())
            .collect();
        let racks = fleet.racks_of(slot, None).len();
        Self { nodes: fleet.nodes_of(slot), evicted, refusal: None, is_running: false, racks }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 5;
        if let Some(refusal) = &self.refusal {
            return refusal.fmt(out);
        }
        let counted =
            |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let verb = if self.is_running { "runs" } else { "would run" };
        write!(
            out,
            "{verb} on {} in {}",
            counted(self.nodes.len(), "node"),
            counted(self.racks, "rack")
        )?;
        for (position, name) in self.evicted.iter().take(NAMED).enumerate() {
            write!(out, "{} {name:?}", if position == 0 { ", displacing" } else { "," })?;
        }
        match self.evicted.len().saturating_sub(NAMED) {
            0 => Ok(()),
            more => write!(out, " and {more} more"),
        }
    }
}
