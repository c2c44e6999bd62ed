//! From the current format to a scheduler. Nothing in it is trusted.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::v1::{self, copy, copy_policy};
use super::{v2, waiting};
use crate::claims::Claims;
use crate::error::{Result, check_seconds, check_window, ensure};
use crate::fleet::{Absentee, Fleet, History, Life, NEVER, Roster, Seat, Slice, Slot};
use crate::group::Group;
use crate::hazard::{Failures, Hazard};
use crate::job::{Job, Scope, Size};
use crate::policy::{Policy, Spares, Standby, Victims};
use crate::scheduler::Scheduler;
use crate::topology::{MAX_RACK_SIZE, NodeId, RackId, Topology, TopologyBuilder};

/// Counters stay far enough below their limit never to overflow.
const MAX_COUNTER: u64 = 1 << 62;

pub fn topology(saved: v1::Topology) -> Result<Topology> {
    let mut builder = TopologyBuilder::default();
    for rack in &saved.racks {
        rack.nodes.iter().try_for_each(|node| builder.add_node(node))?;
        builder.end_rack(&rack.path, Some(rack.size))?;
    }
    builder.build(Some(owned(&saved.levels)), saved.gpus_per_node)
}

pub fn state(whole: v2::State) -> Result<Scheduler> {
    let saved = whole.fleet;
    let victims = if whole.wants_lowest_victims { Victims::Lowest } else { Victims::Fewest };
    let spares = match saved.policy.spares {
        _ if whole.has_automatic_spares => Spares::Auto,
        spares => spares.map_or(Spares::Pooled, Spares::Count),
    };
    let standby = saved.policy.standby.map_or(Standby::Auto, Standby::Count);
    let policy = copy_policy!(saved.policy => Policy { spares, standby, victims });
    policy.check()?;
    check_seconds("now", saved.now)?;
    ensure!(
        saved.revision.max(saved.next_arrival) < MAX_COUNTER,
        Invalid,
        "a counter is out of range"
    );
    ensure!(whole.queued_at.len() == saved.jobs.len(), Invalid, "a job has no time of queueing");
    let mut fleet = Fleet::new(Arc::new(topology(saved.topology)?), policy);
    fleet.advance(saved.now.abs());

    for id in saved.failed {
        fleet.set_failed(node(&fleet, id)?, true);
    }
    for (id, time) in saved.drained_at {
        fleet.set_drained_at(node(&fleet, id)?, Some(drain_time(&fleet, time)?));
    }
    for (id, time) in whole.windows {
        let node = node(&fleet, id)?;
        check_window("a window", time)?;
        ensure!(fleet.health().drained_at.contains_key(&node), Invalid, "a window has no drain");
        fleet.set_window(node, Some(time));
    }
    let seen = whole.failures;
    ensure!(
        [seen.watched_s, seen.node_s, seen.down_s, seen.count]
            .iter()
            .all(|sum| (0.0..1e30).contains(sum)),
        Invalid,
        "the record of failures is out of range"
    );
    fleet.set_failures(copy!(seen => Failures { watched_s, node_s, down_s, count, is_counted; }));
    for history in saved.histories {
        let repaired_at = past_or_never(&fleet, history.repaired_at)?;
        fleet.set_history(
            node(&fleet, history.node)?,
            copy!(history => History { failures, streak; repaired_at }),
        );
    }
    for id in whole.excused {
        fleet.excuse(node(&fleet, id)?);
    }
    for saved in whole.absent {
        let is_absent = fleet.topology().find_node(saved.name).is_none();
        ensure!(is_absent, Invalid, "node {:?} is both absent and present", saved.name);
        let drained_at = saved.drained_at.map(|time| drain_time(&fleet, time)).transpose()?;
        let history = saved.history.map(|(failures, streak, repaired_at)| {
            Ok(History { failures, streak, repaired_at: past_or_never(&fleet, repaired_at)? })
        });
        let history = history.transpose()?;
        let window = saved.window.filter(|_| drained_at.is_some());
        check_window("a window", window.unwrap_or(0.0))?;
        fleet.restore_health(
            saved.name,
            copy!(saved => Absentee { failed, is_excused; drained_at, window, history }),
        );
    }
    let (mut stalled_at, mut avoiders) = (BTreeMap::new(), whole.avoiders.iter().peekable());
    let (mut extras, mut slots) = (whole.extras.iter().peekable(), BTreeMap::new());
    for (job, queued_at) in saved.jobs.iter().zip(whole.queued_at) {
        ensure!(
            (fleet.jobs().next_arrival..saved.next_arrival).contains(&job.arrival),
            Invalid,
            "the jobs are out of order"
        );
        let avoider = avoiders.next_if(|avoider| avoider.arrival == job.arrival);
        let extra = extras.next_if(|extra| extra.arrival == job.arrival);
        let slot =
            add_job(&mut fleet, job, queued_at, avoider, extra.unwrap_or(&v2::Extra::default()))?;
        slots.insert(job.arrival, slot);
        if let Some(time) = job.stalled_at {
            stalled_at.insert(slot, past(&fleet, time)?);
        }
    }
    ensure!(avoiders.next().is_none() && extras.next().is_none(), Invalid, "a field is of no job");
    whole.groups.iter().try_for_each(|group| add_group(&mut fleet, group, &mut slots))?;
    fleet.set_next_arrival(saved.next_arrival);
    // Claims can be worked out only for a sound fleet.
    fleet.audit_jobs()?;

    let mut claims = Claims::of(&mut fleet, |slot| [stalled_at.get(&slot).copied(), None, None]);
    claims.moved_at = past_or_never(&fleet, saved.moved_at)?;
    if let Some(saved) = whole.waiting {
        waiting::load(&mut fleet, &mut claims, saved)?;
    }
    let scheduler = Scheduler::of(fleet, claims, saved.revision);
    scheduler.audit()?;
    Ok(scheduler)
}

/// `slots` has the jobs that are in no group yet, by arrival.
fn add_group(fleet: &mut Fleet, saved: &v2::Group, slots: &mut BTreeMap<u64, Slot>) -> Result<()> {
    let name = saved.name;
    let members: Vec<_> =
        saved.members.iter().filter_map(|arrival| slots.remove(arrival)).collect();
    let records = || members.iter().map(|slot| fleet.record(*slot));
    Group::new(name, records().map(|record| record.job.clone()).collect()).check()?;
    let is_submitted = fleet.record(members[0]).life.submitted;
    ensure!(
        members.len() == saved.members.len()
            && fleet.find_group(name).is_none()
            && records()
                .all(|it| it.life.submitted == is_submitted
                    && (saved.is_started || !it.is_running())),
        Invalid,
        "group {name:?} disagrees with its jobs"
    );
    let [within, spread] = [saved.within, saved.spread].map(|level| level.map(str::to_owned));
    fleet.add_roster(Roster {
        name: name.into(),
        members,
        within,
        spread,
        is_started: saved.is_started,
    });
    Ok(())
}

/// Puts back the nodes that an empty name stands for.
fn in_full(topology: &Topology, names: &[&str]) -> Result<Vec<String>> {
    let id_at = |at: usize| Some(topology.find_node(names.get(at)?)?.0);
    let mut nodes = Vec::new();
    for (at, name) in names.iter().enumerate() {
        if name.is_empty() {
            let ends = id_at(at.wrapping_sub(1)).zip(id_at(at + 1));
            let inside = ends.map_or(0..0, |(first, last)| first + 1..last);
            ensure!(!inside.is_empty(), Invalid, "a run of avoided nodes lacks an end");
            nodes.extend(inside.map(|id| topology.node_name(NodeId(id)).to_owned()));
        } else {
            nodes.push((*name).to_owned());
        }
    }
    Ok(nodes)
}

fn add_job(
    fleet: &mut Fleet,
    saved: &v1::Job,
    queued_at: f64,
    avoider: Option<&v2::Avoider>,
    extra: &v2::Extra,
) -> Result<Slot> {
    let size = match saved.size {
        v1::Size::Nodes(nodes) => Size::Nodes(nodes),
        v1::Size::Gpus(gpus) => Size::Gpus(gpus),
    };
    let avoid = avoider.and_then(|it| it.avoid.as_deref());
    let scope = Scope {
        within: saved.within.map(str::to_owned),
        racks: saved.racks.as_deref().map(owned),
        avoid: avoid.map(|names| in_full(fleet.topology(), names)).transpose()?,
        spread: extra.spread_level.map(str::to_owned),
    };
    let job = copy!(saved => Job {
        slice_size, min_nodes, priority, preemptible, movable, spread, managed, duration_s;
        name: saved.name.into(), size, spares: extra.spares, exclusive: extra.exclusive, scope: (scope != Scope::default()).then(|| Arc::new(scope))
    });
    job.check()?;
    let name = &job.name;
    let ranks = saved.seats.len();
    ensure!(
        ranks <= job.ranks() as usize && ranks.min(job.slice_size as usize) <= MAX_RACK_SIZE.into(),
        Invalid,
        "job {name:?} holds too many nodes"
    );
    ensure!(ranks > 0 || saved.submitted, Invalid, "job {name:?} neither runs nor was submitted");
    let per_node = fleet.topology().gpus_per_node();
    ensure!(
        u32::from(saved.gpus) >> per_node == 0
            && !matches!(size, Size::Gpus(gpus) if gpus > per_node),
        Invalid,
        "job {name:?} has GPUs that do not exist"
    );

    fleet.set_next_arrival(saved.arrival);
    let slot = fleet.add_job(&job)?;
    let rejections = avoider.and_then(|it| it.rejected_at.as_ref());
    for &(id, time) in rejections.into_iter().flatten() {
        fleet.set_rejected(slot, &[node(fleet, id)?], Some(past(fleet, time)?));
    }
    let hazard = extra.hazard.map(|(rate, down)| Hazard { rate, down });
    ensure!(
        hazard.is_some() == (fleet.policy().spares == Spares::Auto)
            && hazard
                .is_none_or(|it| (0.0..=1.0).contains(&it.rate) && (0.0..=0.5).contains(&it.down)),
        Invalid,
        "job {name:?} has no sound failure rate"
    );
    let life = copy!(saved => Life { submitted, grew, evictions;
        hazard,
        has_rejected: rejections.is_some(),
        flaps: saved.flaps.min(127),
        queued_at: if ranks == 0 { past(fleet, queued_at)? } else { past_or_never(fleet, queued_at)? },
        started_at: if ranks > 0 { past(fleet, saved.started_at)? } else { past_or_never(fleet, saved.started_at)? },
        saved_at: past_or_never(fleet, saved.saved_at)?,
        resized_at: past_or_never(fleet, saved.resized_at)?,
        moved_at: past_or_never(fleet, saved.moved_at)?,
    });
    fleet.set_life(slot, life);
    for seats in saved.seats.chunks(job.slice_size as usize) {
        let seats = seats
            .iter()
            .map(|saved| seat(fleet, saved))
            .collect::<Result<crate::fleet::Seats>>()?;
        let slice = match size {
            Size::Nodes(_) => Slice::of(&seats, fleet.topology()),
            Size::Gpus(_) => Slice::Gpus { seat: seats[0], gpus: saved.gpus },
        };
        fleet.check_vacant(&slice, None)?;
        fleet.push(slot, slice);
    }
    Ok(slot)
}

fn seat(fleet: &Fleet, saved: &v1::Seat) -> Result<Seat> {
    Ok(match *saved {
        v1::Seat::Node(id) => Seat::Held(node(fleet, id)?),
        v1::Seat::Waiting(id) => {
            Seat::Lost { was: None, rack: id.map(|id| rack(fleet, id)).transpose()? }
        }
    })
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

fn node(fleet: &Fleet, id: u32) -> Result<NodeId> {
    ensure!(id < fleet.topology().node_count(), Invalid, "no node has the number {id}");
    Ok(NodeId(id))
}

pub fn rack(fleet: &Fleet, id: u32) -> Result<RackId> {
    ensure!(id < fleet.topology().rack_count(), Invalid, "no rack has the number {id}");
    Ok(RackId(id))
}

pub fn past(fleet: &Fleet, time: f64) -> Result<f64> {
    ensure!((0.0..=fleet.now()).contains(&time), Invalid, "the time {time:?} is not in the past");
    Ok(time.abs())
}

/// A drain may be dated back to before the clock's 0.
fn drain_time(fleet: &Fleet, time: f64) -> Result<f64> {
    if time.is_finite() && time < 0.0 { Ok(time) } else { past(fleet, time) }
}

fn past_or_never(fleet: &Fleet, time: f64) -> Result<f64> {
    if time == NEVER { Ok(time) } else { past(fleet, time) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::save;

    /// A job on nodes 0 to 3 and a task on node 4, in one rack of 18, at 100 s.
    #[track_caller]
    fn refuses(complaint: &str, damage: impl FnOnce(&mut v1::State)) {
        let topology = Topology::nvl72(1, 1).unwrap().into();
        let mut scheduler = Scheduler::new(topology, Policy::default()).unwrap();
        scheduler.place(&Job::new("gang", Size::Nodes(4))).unwrap();
        scheduler.place(&Job::new("task", Size::Gpus(2))).unwrap();
        scheduler.advance(100.0).unwrap();
        let mut saved = save::state(&scheduler);
        damage(&mut saved.fleet);
        let error = state(saved).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }

    #[test]
    fn an_impossible_fleet_is_refused() {
        refuses("risk", |saved| saved.policy.risk = 2.0);
        refuses("now", |saved| saved.now = f64::INFINITY);
        refuses("counter", |saved| saved.revision = MAX_COUNTER);
        refuses("counter", |saved| saved.next_arrival = MAX_COUNTER);
        refuses("no time of queueing", |saved| _ = saved.jobs.pop());
        refuses("not in the past", |saved| saved.drained_at.push((0, 101.0)));
        refuses("no node", |saved| saved.failed.push(18));
        refuses("no rack", |saved| saved.jobs[0].seats[0] = v1::Seat::Waiting(Some(1)));
        refuses("gpus_per_node", |saved| saved.topology.gpus_per_node = 0);
        refuses("the limit is 128", |saved| saved.topology.racks[0].size = 129);
    }

    #[test]
    fn an_impossible_job_is_refused() {
        refuses("out of order", |saved| saved.jobs.swap(0, 1));
        refuses("slice_size", |saved| saved.jobs[0].slice_size = 0);
        refuses("too many nodes", |saved| saved.jobs[0].seats.push(v1::Seat::Node(9)));
        refuses("too many nodes", |saved| {
            let job = &mut saved.jobs[0];
            (job.size, job.slice_size) = (v1::Size::Nodes(129), 129);
            job.seats.resize_with(129, || v1::Seat::Waiting(None));
        });
        refuses("neither runs", |saved| saved.jobs[0].seats.clear());
        refuses("not in the past", |saved| saved.jobs[0].started_at = NEVER);
        refuses("do not exist", |saved| saved.jobs[1].gpus = 0b1_0001);
        refuses("do not exist", |saved| saved.jobs[1].size = v1::Size::Gpus(5));
        refuses("is held by", |saved| saved.jobs[1].seats[0] = v1::Seat::Node(0));
        refuses("failed node", |saved| saved.failed.push(0));
        refuses("is stalled", |saved| {
            saved.jobs[0].preemptible = true;
            saved.jobs[0].seats[0] = v1::Seat::Waiting(Some(0));
        });
    }
}
