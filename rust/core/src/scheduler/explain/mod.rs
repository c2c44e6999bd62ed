//! Saying where a job runs or would run, and why it waits.

mod running;

use std::collections::BTreeSet;
use std::fmt;

use super::{JobState, Scheduler, start_now, withdraw};
use crate::action::{ActionKind, Cause};
use crate::call::{Call, Terms};
use crate::claims::{awaited, in_turn, keeper, start_by_any_means};
use crate::error::Result;
use crate::fleet::{ClaimKind, GroupId, Slot, Turn};
use crate::job::Job;
use crate::names::Name;
use crate::placement::{could_start, refuse_start, request};
use crate::refusal::{Reason, Refusal};
use crate::topology::NodeId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Explanation {
    /// Where the job would run, or runs.
    pub nodes: Vec<Option<NodeId>>,
    /// The jobs that would be evicted or shrunk.
    pub evicted: Vec<Name>,
    pub refusal: Option<Refusal>,
    is_running: bool,
    racks: usize,
    /// Why a job that runs is below its size or on a draining node, and what a claim waits for.
    remarks: Vec<String>,
}

impl Scheduler {
    /// A dry run of `place`. For the name of a known job, see `explain_known`.
    pub fn explain(&mut self, job: &Job) -> Result<Explanation> {
        if self.has_job(&job.name) {
            return self.explain_known(&job.name);
        }
        let slot = self.enroll(job)?;
        Ok(self.explain_new(slot))
    }

    /// For a job or a group that has just been enrolled, and is then forgotten.
    pub(super) fn explain_new(&mut self, slot: Slot) -> Explanation {
        let outcome = self
            .begin()
            .0
            .dry_run(|call| start_now(call, slot).then(|| Explanation::of(call, slot)));
        let explanation =
            outcome.unwrap_or_else(|| Explanation::refused(refuse_start(&mut self.fleet, slot)));
        withdraw(&mut self.fleet, slot);
        explanation
    }

    /// Where a job runs, or why it waits.
    pub fn explain_known(&mut self, name: &str) -> Result<Explanation> {
        if let Some(group) = self.fleet.find_group(name) {
            return self.explain_members(group);
        }
        let slot = self.fleet.jobs().slot_of(name)?;
        let refusal = match self.state_of(slot) {
            JobState::Queued => {
                let mut explanation = self.explain_queued(self.fleet.delegate(slot));
                if let Some(group) = self.fleet.waiting_group(slot) {
                    explanation.remarks.push(format!(
                        "it starts with its group {:?}",
                        self.fleet.roster(group).name
                    ));
                }
                return Ok(explanation);
            }
            JobState::Running => None,
            JobState::Stalled => Some(self.why_stalled(slot)),
        };
        let remarks = match refusal {
            None => [
                self.why_draining(slot),
                self.reservation(slot, ClaimKind::Draining),
                self.why_shrunk(slot),
                self.reservation(slot, ClaimKind::Shrunk),
            ]
            .into_iter()
            .flatten()
            .collect(),
            Some(_) => [self.reservation(slot, ClaimKind::Stalled), self.why_draining(slot)]
                .into_iter()
                .flatten()
                .collect(),
        };
        Ok(Explanation {
            refusal,
            is_running: true,
            remarks,
            ..Explanation::of(&self.begin().0, slot)
        })
    }

    /// Where a group's jobs run, in their order, and what any of them waits for.
    fn explain_members(&mut self, group: GroupId) -> Result<Explanation> {
        if !self.fleet.roster(group).is_started {
            return Ok(self.explain_queued(self.fleet.leader(group)));
        }
        let members = self.fleet.roster(group).members.clone();
        let racks =
            BTreeSet::from_iter(members.iter().flat_map(|slot| self.fleet.all_racks_of(*slot)))
                .len();
        let mut all = Explanation { is_running: true, racks, ..Explanation::default() };
        for slot in members {
            let name = self.fleet.job(slot).name.clone();
            let own = self.explain_known(&name)?;
            all.nodes.extend(self.fleet.nodes_of(slot));
            match own.refusal.as_ref().filter(|_| own.is_running && all.refusal.is_none()) {
                Some(it) => {
                    all.refusal =
                        Some(Refusal::new(it.reason, it.needed, it.fit, format!("{name:?} {own}")))
                }
                None if !own.is_running => {
                    all.remarks.push(format!("{name:?} is queued, and {own}"))
                }
                None if own.refusal.is_some() || !own.remarks.is_empty() => {
                    all.remarks.push(format!("{name:?} {own}"))
                }
                None => {}
            }
        }
        Ok(all)
    }

    /// What a claim has reserved, if it waits for a job to leave that room.
    fn reservation(&self, slot: Slot, kind: ClaimKind) -> Option<String> {
        let (fleet, turn) = (&self.fleet, self.fleet.jobs().turn(slot, kind));
        let (rack, other) = awaited(fleet, &self.claims, turn)?;
        let racks = counted(BTreeSet::from_iter(fleet.holds().of(turn)?.racks()).len(), "rack");
        let (name, path) = (&fleet.job(other).name, fleet.topology().rack_path(rack));
        let end = match fleet.record(other).ends_at().map(|end| (end - fleet.now()).ceil()) {
            None => "gave no duration".to_owned(),
            Some(left_s) if left_s < 0.0 => "has outrun its duration".to_owned(),
            Some(left_s) => format!("should end in {left_s} s"),
        };
        Some(format!(
            "it has reserved room in {racks}, and waits in {path} for {name:?}, which {end}"
        ))
    }

    fn explain_queued(&mut self, slot: Slot) -> Explanation {
        let remarks = Vec::from_iter(self.reservation(slot, ClaimKind::Queued));
        let (mut call, claims) = self.begin();
        let turn = call.fleet.jobs().turn(slot, ClaimKind::Queued);
        let head = claims.queue.firsts(turn.borrows()).min().filter(|head| *head != turn);
        let leads = claims.queue.like(call.fleet.record(slot)).next() == Some(turn);
        let policy = call.fleet.policy().clone();
        let is_barred =
            !policy.backfill && head.is_some_and(|head| !could_start(call.fleet, head.slot));
        let retry_at = claims.open.get(&turn).and_then(|claim| Some(claim.retry?.due()));
        let outcome = in_turn(&mut call, claims, turn, |call| {
            let may_defragment = policy.defrag && leads;
            let defragment = |call: &mut Call, search: &mut dyn FnMut(&mut Call) -> bool| {
                may_defragment && search(call)
            };
            start_by_any_means(call, slot, Cause::Request, defragment, (None, policy.preempt)).then(
                || Explanation {
                    remarks: Vec::from_iter(moves_needed(call, retry_at)),
                    ..Explanation::of(call, slot)
                },
            )
        });
        outcome.filter(|_| !is_barred).unwrap_or_else(|| {
            let mut refusal = if could_start(call.fleet, slot) {
                let ranks = call.fleet.job(slot).least_ranks();
                let slices = request(call.fleet, slot, ranks, Terms::DIRECT).count();
                let kept = reserved(&mut call, turn, |call| {
                    start_by_any_means(call, slot, Cause::Request, |_, _| false, (None, false))
                });
                Refusal::new(Reason::QueuedBehind, slices, slices, format!("fits, but {kept}"))
            } else {
                refuse_start(call.fleet, slot)
            };
            refusal.behind = head.map(|head| call.fleet.job(head.slot).name.clone());
            Explanation { remarks, ..Explanation::refused(refusal) }
        })
    }
}

/// Says for whom the room is kept that `take` would give a claim.
fn reserved(call: &mut Call, turn: Turn, take: impl FnOnce(&mut Call) -> bool) -> String {
    let job = match keeper(call, turn, take) {
        Some(slot) => format!("{:?}, which", call.fleet.job(slot).name),
        None => "a job that".to_owned(),
    };
    format!("the room is kept for {job} has waited longer or ranks higher")
}

/// Says that a start takes moves, and from when `cycle` looks for them again.
fn moves_needed(call: &Call, retry_at: Option<f64>) -> Option<String> {
    let moves = call.actions().iter().filter(|action| action.cause == Cause::Defrag);
    let jobs = BTreeSet::from_iter(moves.map(|action| action.slot)).len();
    let wait_s = retry_at.map_or(0.0, |time| (time - call.fleet.now()).ceil());
    let delay = if wait_s > 0.0 {
        format!(", for which a cycle looks again in {wait_s} s")
    } else {
        String::new()
    };
    (jobs > 0).then(|| format!("that takes moving {}{delay}", counted(jobs, "job")))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Explanation {
    fn refused(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::default() }
    }

    fn of(call: &Call, slot: Slot) -> Self {
        let mut seen = BTreeSet::new();
        let actions = call.actions().iter();
        let victims =
            actions.filter(|action| matches!(action.kind, ActionKind::Evict | ActionKind::Shrink));
        let evicted =
            victims.filter(|action| seen.insert(action.slot)).map(|action| action.job.clone());
        let fleet = &*call.fleet;
        let slots = fleet
            .waiting_group(slot)
            .map_or(vec![slot], |group| fleet.roster(group).members.clone());
        let nodes = slots.iter().flat_map(|slot| fleet.nodes_of(*slot)).collect();
        let racks =
            BTreeSet::from_iter(slots.iter().flat_map(|slot| fleet.all_racks_of(*slot))).len();
        Self { nodes, racks, evicted: evicted.collect(), ..Self::default() }
    }

    fn describe_placement(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 5;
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
        if self.evicted.len() > NAMED {
            write!(out, " and {} more", self.evicted.len() - NAMED)?;
        }
        Ok(())
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.refusal {
            Some(refusal) => refusal.fmt(out)?,
            None => self.describe_placement(out)?,
        }
        self.remarks.iter().try_for_each(|remark| write!(out, "; {remark}"))
    }
}
