//! Why a job that has started is stalled, on a draining node or below its size.

use super::{counted, reserved};
use crate::action::Cause;
use crate::call::{Call, Terms};
use crate::claims::{damped_until, due_at, in_turn, regrow};
use crate::fleet::{ClaimKind, Fleet, Record, Slice, Slot, Turn};
use crate::placement::{group_bounds, grow, move_request, refuse_growth, regroup_request, request};
use crate::recovery::{Rescue, climb};
use crate::refusal::{Reason, Refusal};
use crate::scheduler::Scheduler;
use crate::topology::RackId;

const NEXT_CYCLE: &str = "the next cycle finds it room";

impl Scheduler {
    pub(super) fn why_stalled(&mut self, slot: Slot) -> Refusal {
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

    pub(super) fn why_draining(&mut self, slot: Slot) -> Option<String> {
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
                if time.is_infinite() {
                    return Some(format!("{state}, and may stay"));
                }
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

    pub(super) fn why_shrunk(&mut self, slot: Slot) -> Option<String> {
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
