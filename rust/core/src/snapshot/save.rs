//! From a scheduler to the current format.

use std::collections::BTreeMap;

use super::v1::{self, copy, copy_policy};
use super::{v2, waiting};
use crate::fleet::{ClaimKind, Fleet, Record, Seat, Slice, Slot};
use crate::job::Size;
use crate::policy::{Spares, Standby, Victims};
use crate::scheduler::Scheduler;
use crate::topology::{NodeId, Topology};

pub fn state(scheduler: &Scheduler) -> v2::State<'_> {
    let (fleet, slots) = (&scheduler.fleet, scheduler.fleet.jobs().slots());
    let absent = fleet.health().absent.iter().map(|(name, known)| {
        let history = known.history.map(|it| (it.failures, it.streak, it.repaired_at));
        copy!(known => v2::Absentee { failed, is_excused, drained_at, window; name, history })
    });
    v2::State {
        wants_lowest_victims: fleet.policy().victims == Victims::Lowest,
        queued_at: slots.iter().map(|slot| fleet.record(*slot).life.queued_at).collect(),
        avoiders: slots.iter().filter_map(|slot| avoider(fleet, *slot)).collect(),
        excused: fleet.health().excused.iter().map(|node| node.0).collect(),
        absent: absent.collect(),
        has_automatic_spares: fleet.policy().spares == Spares::Auto,
        extras: slots.iter().filter_map(|slot| extra(fleet.record(*slot))).collect(),
        groups: groups(fleet),
        windows: fleet.health().windows.all().map(|(node, time)| (node.0, time)).collect(),
        failures: copy!(fleet.health().failures => v2::Failures { watched_s, node_s, down_s, count, is_counted; }),
        waiting: Some(waiting::save(fleet, &scheduler.claims)),
        fleet: fleet_state(scheduler, &slots),
    }
}

fn extra(Record { job, life, arrival, .. }: &Record) -> Option<v2::Extra<'_>> {
    let extra = copy!(job => v2::Extra { spares, exclusive; arrival: 0, spread_level: job.spread_level(), hazard: life.hazard.map(|it| (it.rate, it.down)) });
    (extra != v2::Extra::default()).then_some(v2::Extra { arrival: *arrival, ..extra })
}

fn groups(fleet: &Fleet) -> Vec<v2::Group<'_>> {
    let rosters = fleet.group_ids().into_iter().map(|id| fleet.roster(id));
    let mut groups = Vec::from_iter(rosters.map(|roster| v2::Group {
        name: &roster.name,
        members: roster.members.iter().map(|slot| fleet.record(*slot).arrival).collect(),
        within: roster.within.as_deref(),
        spread: roster.spread.as_deref(),
        is_started: roster.is_started,
    }));
    groups.sort_by_key(|group| group.members[0]);
    groups
}

fn avoider(fleet: &Fleet, slot: Slot) -> Option<v2::Avoider<'_>> {
    let Record { job, life, arrival, .. } = fleet.record(slot);
    let rejections = fleet.rejections(slot).map(|(node, time)| (node.0, time));
    (job.avoid().is_some() || life.has_rejected).then(|| v2::Avoider {
        arrival: *arrival,
        avoid: job.avoid().map(|nodes| abridged(fleet.topology(), nodes)),
        rejected_at: life.has_rejected.then(|| rejections.collect()),
    })
}

/// Leaves out the inside of each run of consecutive nodes, as when a whole pool is tainted.
fn abridged<'a>(topology: &Topology, mut nodes: &'a [String]) -> Vec<&'a str> {
    let mut names = Vec::new();
    while let Some(first) = nodes.first() {
        let later = topology.find_node(first).map_or(0..0, |id| id.0 + 1..topology.node_count());
        let pairs = later.zip(&nodes[1..]);
        let inside = pairs.take_while(|(id, name)| topology.node_name(NodeId(*id)) == *name);
        let (run, rest) = nodes.split_at(1 + inside.count());
        match run {
            [first, _, .., last] => names.extend([first, "", last]),
            _ => names.extend(run.iter().map(String::as_str)),
        }
        nodes = rest;
    }
    names
}

fn fleet_state<'a>(scheduler: &'a Scheduler, slots: &[Slot]) -> v1::State<'a> {
    let Scheduler { fleet, claims, revision, .. } = scheduler;
    let spares = match fleet.policy().spares {
        Spares::Count(count) => Some(count),
        Spares::Auto => Some(crate::risk::FULL_RESERVE),
        Spares::Pooled => None,
    };
    let standby = match fleet.policy().standby {
        Standby::Count(count) => Some(count),
        Standby::Auto => None,
    };
    let histories = BTreeMap::from_iter(&fleet.health().histories).into_iter();
    let histories = histories.map(|(node, history)| {
        copy!(history => v1::History { failures, streak, repaired_at; node: node.0 })
    });
    v1::State {
        topology: topology(fleet.topology()),
        policy: copy_policy!(fleet.policy() => v1::Policy { spares, standby }),
        now: fleet.now(),
        revision: *revision,
        next_arrival: fleet.jobs().next_arrival,
        cycle_due: 0.0,
        moved_at: claims.moved_at,
        failed: fleet.failed_nodes().map(|node| node.0).collect(),
        drained_at: fleet.health().drained_at.iter().map(|(node, time)| (node.0, *time)).collect(),
        histories: histories.collect(),
        jobs: slots.iter().map(|slot| job(scheduler, *slot)).collect(),
        reservations: Vec::new(),
        retries: Vec::new(),
    }
}

pub fn topology(topology: &Topology) -> v1::Topology<'_> {
    let levels: Vec<_> = topology.levels().iter().map(String::as_str).collect();
    let racks = topology.racks().map(|rack| v1::Rack {
        path: (0..levels.len()).map(|level| topology.domain_name(level, rack)).collect(),
        size: topology.rack_size(rack),
        nodes: topology.nodes_in(rack).map(|node| topology.node_name(NodeId(node))).collect(),
    });
    v1::Topology { racks: racks.collect(), gpus_per_node: topology.gpus_per_node(), levels }
}

fn job(Scheduler { fleet, claims, .. }: &Scheduler, slot: Slot) -> v1::Job<'_> {
    let record = fleet.record(slot);
    let (job, life) = (&record.job, &record.life);
    let seats =
        record.slices.iter().flat_map(|slice| slice.seats(fleet.topology())).map(
            |seat| match seat {
                Seat::Held(node) => v1::Seat::Node(node.0),
                Seat::Lost { rack, .. } => v1::Seat::Waiting(rack.map(|rack| rack.0)),
            },
        );
    let size = match job.size {
        Size::Nodes(nodes) => v1::Size::Nodes(nodes),
        Size::Gpus(gpus) => v1::Size::Gpus(gpus),
    };
    copy!(job => v1::Job {
        slice_size, min_nodes, priority, preemptible, movable, spread, managed, duration_s;
        name: &job.name,
        size,
        within: job.within(),
        racks: job.racks().map(|racks| racks.iter().map(String::as_str).collect()),
        arrival: record.arrival,
        submitted: life.submitted,
        grew: life.grew,
        flaps: life.flaps,
        evictions: life.evictions,
        started_at: life.started_at,
        saved_at: life.saved_at,
        resized_at: life.resized_at,
        moved_at: life.moved_at,
        stalled_at: claims.get(fleet, slot, ClaimKind::Stalled).map(|claim| claim.since),
        seats: seats.collect(),
        gpus: record.slices.first().map_or(0, Slice::gpus),
    })
}
