//! Saying where a job runs or would run, and why it waits.

use std::collections::BTreeSet;
use std::fmt;

use super::{JobState, Scheduler, start_now, withdraw};
use crate::action::{ActionKind, Cause};
use crate::call::{Call, Terms};
use crate::claims::{awaited, damped_until, due_at, in_turn, keeper, regrow, start_by_any_means};
use crate::error::Result;
use crate::fleet::{ClaimKind, Fleet, GroupId, Record, Slice, Slot, Turn};
use crate::job::Job;
use crate::names::Name;
use crate::placement::{
    could_start, group_bounds, grow, move_request, refuse_growth, refuse_start, regroup_request,
    request,
};
use crate::recovery::{Rescue, climb};
use crate::refusal::{Reason, Refusal};
use crate::topology::{NodeId, RackId};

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

    fn why_stalled(&mut self, slot: Slot) -> Refusal {
        let lost = self.fleet.nodes_of(slot).iter().filter(|node| node.is_none()).count();
        let obstacle = match self.fleet.job(slot).managed {
            true => self.obstacle(self.fleet.jobs().turn(slot, ClaimKind::Stalled), Cause::Failure),
            false => Some("an unmanaged job is never repaired".into()),
        };
        let (have, obstacle) =
            (if lost == 1 { "has" } else { "have" }, obstacle.unwrap_or(NEXT_CYCLE.into()));
        let sentence = format!("is stalled: {lost} of its ranks {have} no node; {obstacle}");
        let slices = &self.fleet.record(slot).slices;
        let whole = slices.iter().filter(|slice| !slice.is_damaged()).count();
        Refusal::new(Reason::NoCapacity, slices.len() as u32, whole as u32, sentence)
    }

    /// What keeps a job's stalled or draining slices from every rung of the ladder, if anything.
    fn obstacle(&mut self, turn: Turn, cause: Cause) -> Option<String> {
        let (mut call, claims) = self.begin();
        let damage = &claims.open.get(&turn)?.damage;
        let can_climb = |call: &mut Call| {
            let mut damage = damage.clone();
            damage.untried.clone_from(&damage.all);
            climb(call, Rescue { slot: turn.slot, cause }, &mut damage, [], |_, _| false)
        };
        if in_turn(&mut call, claims, turn, can_climb) {
            return None;
        }
        Some(if call.seen_by(turn.slot, |call| call.dry_run(can_climb)) {
            format!("no spare is free, and {}", reserved(&mut call, turn, can_climb))
        } else {
            no_room(call.fleet, turn.slot)
                + &apart_from_avoided(call.fleet, turn.slot)
                + &other_obstacles(call.fleet, turn.slot)
        })
    }

    fn why_draining(&mut self, slot: Slot) -> Option<String> {
        let turn = self.fleet.jobs().turn(slot, ClaimKind::Draining);
        let (fleet, drains) = (&self.fleet, &self.fleet.health().drained_at);
        let nodes: Vec<_> = fleet
            .nodes_of(slot)
            .into_iter()
            .flatten()
            .filter(|node| drains.contains_key(node))
            .collect();
        let ranks = nodes.len();
        let state = match ranks {
            0 => return None,
            1 => "1 rank is on a draining node".to_owned(),
            _ => format!("{ranks} ranks are on draining nodes"),
        };
        let Some(claim) = self.claims.open.get(&turn) else {
            let windows = nodes.iter().filter(|node| fleet.notice(slot, **node).is_none());
            if let Some(time) =
                windows.filter_map(|node| fleet.health().windows.of(*node)).reduce(f64::min)
            {
                return Some(format!(
                    "{state}, with a maintenance window in {} s",
                    (time - fleet.now()).ceil()
                ));
            }
            return Some(match fleet.job(slot).managed {
                true => format!("{state}, in a slice that must be mended first"),
                false => format!("{state}: an unmanaged job is never moved"),
            });
        };
        let wait_s = (due_at(fleet, turn, claim) - fleet.now()).ceil();
        Some(match self.obstacle(turn, Cause::Drain) {
            None if wait_s > 0.0 => {
                format!("{state}, until its next checkpoint or the deadline in {wait_s} s")
            }
            None => format!("{state}, until the next cycle"),
            Some(obstacle) if wait_s > 0.0 => {
                format!("{state}, with a deadline in {wait_s} s: {obstacle}")
            }
            Some(obstacle) => format!("{state}, past the deadline: {obstacle}"),
        })
    }

    fn why_shrunk(&mut self, slot: Slot) -> Option<String> {
        let (mut call, claims) = self.begin();
        let (turn, now) = (call.fleet.jobs().turn(slot, ClaimKind::Shrunk), call.fleet.now());
        let wait_s = (due_at(call.fleet, turn, claims.open.get(&turn)?) - now).ceil();
        let damper_s = (damped_until(call.fleet, slot) - now).ceil();
        let (record, policy) = (call.fleet.record(slot), call.fleet.policy().clone());
        let size = record.job.ranks();
        let next = (record.ranks() + 1).next_multiple_of(record.job.slice_size).min(size);
        let can_grow = in_turn(&mut call, claims, turn, |call| {
            regrow(call, turn, |call, search| policy.defrag && search(call), policy.preempt)
        });
        let grow = |call: &mut Call| grow(call, slot, next, None, Cause::Request);
        let reason = if !can_grow && call.dry_run(grow) {
            reserved(&mut call, turn, grow)
        } else if let Some(level) = outgrown_level(call.fleet, slot, next) {
            format!("its {level} is too small for more, and only a restart takes it to another")
        } else if !can_grow {
            format!("to grow it {}", refuse_growth(&mut call, slot, next))
        } else if damper_s > 0.0 {
            format!("it changed size lately, and may grow again in {damper_s} s")
        } else if wait_s > 0.0 {
            format!("it grows at its next checkpoint, or in {wait_s} s")
        } else {
            NEXT_CYCLE.to_owned()
        };
        Some(format!("it is below its {size} nodes: {reason}"))
    }
}

const NEXT_CYCLE: &str = "the next cycle finds it room";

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

/// The level of a job's `within`, if its domain could not hold its next slice even when empty.
fn outgrown_level(fleet: &Fleet, slot: Slot, ranks: u32) -> Option<&str> {
    let request = request(fleet, slot, ranks, Terms::DIRECT);
    let domain = fleet.topology().around(Some(request.within?), *fleet.all_racks_of(slot).first()?);
    let room = |rack| {
        let size = fleet.topology().rack_size(RackId(rack));
        fleet.rules().empty_room(request.lane, size, size)
    };
    fleet.job(slot).within().filter(|_| !request.fits_rooms(domain.map(room)))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn apart_from_avoided(fleet: &Fleet, slot: Slot) -> String {
    let free = fleet.avoided_racks(slot).map(|(rack, nodes)| fleet.rack(rack).available() & nodes);
    match free.map(|nodes| nodes.count_ones() as usize).sum() {
        0 => String::new(),
        nodes => {
            format!(", apart from {} that it avoids or has rejected", counted(nodes, "free node"))
        }
    }
}

/// What else keeps a job's slices from nodes that are free. O(racks).
fn other_obstacles(fleet: &Fleet, slot: Slot) -> String {
    let (record, lane) = (fleet.record(slot), fleet.lane_of(slot));
    let needy = record.slices.iter().position(Slice::is_damaged).unwrap_or(0);
    let request = move_request(fleet, slot, needy as u32, Terms::DIRECT);
    let (mut has_reserve, mut has_exclusive) = (false, false);
    for id in fleet
        .topology()
        .racks()
        .filter(|id| fleet.policy().move_slices && request.permits(fleet.topology(), *id))
    {
        let (size, load) = (fleet.rack(id).size, fleet.rack(id).load());
        if load.available >= request.slice_size.into()
            && fleet.rules().room(lane, size, load) < request.slice_size
        {
            *(if load.excludes(lane) { &mut has_exclusive } else { &mut has_reserve }) = true;
        }
    }
    let mut windows = fleet.health().windows.ahead_from(0.0);
    let has_window = windows.any(|(time, node)| {
        time < fleet.gone_by(slot) && !fleet.is_failed(node) && fleet.holders(node).is_empty()
    });
    let has_standby = Rescue { slot, cause: Cause::Failure }.standby(fleet) > 0
        && record.slices.iter().any(Slice::is_damaged);
    let causes = [
        (has_standby, "; the standby is kept for larger jobs"),
        (has_reserve, "; a rack has the nodes, but only with its reserve of spares"),
        (
            has_exclusive && lane.is_exclusive(),
            "; it is exclusive, and the racks with room have other jobs",
        ),
        (
            has_exclusive && !lane.is_exclusive(),
            "; a rack has the nodes, but an exclusive job holds it",
        ),
        (has_window, "; some free nodes have a maintenance window before it would end"),
    ];
    causes.into_iter().filter_map(|(holds, words)| holds.then_some(words)).collect()
}

fn no_room(fleet: &Fleet, slot: Slot) -> String {
    let Record { job, slices, .. } = fleet.record(slot);
    let bounds = group_bounds(fleet, slot);
    let others: String = match (job.racks(), job.within().filter(|_| slices.len() > 1)) {
        _ if !fleet.policy().move_slices => {
            return "no spare is free, and the policy moves no slice".into();
        }
        _ if regroup_request(fleet, slot, Terms::DIRECT).is_some() => {
            return "no spare is free and no other rack has room for all of its group".into();
        }
        _ if bounds.is_some() => format!("no other rack {}", bounds.unwrap_or_default()),
        (Some(_), _) => "no other rack that it is limited to".into(),
        (_, Some(level)) => format!("no other rack of its {level}"),
        _ if job.spread => {
            format!("no {} without one of its slices", job.spread_level().unwrap_or("rack"))
        }
        _ => "no other rack".into(),
    };
    format!("no spare is free and {others} has room")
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
