//! Making room disturbs no more than it must, in the cases where the best is easy to find.

use rackslice_core::{Action, ActionKind, Cause, DefragPlan, Job, Size, Victims};

use super::Step;
use crate::model::{Mirror, Record};

/// A swap of one rank, in a rack whose borrowers each hold one whole node, takes the most trusted
/// node, and among those the one with the least unsaved work.
pub fn check_reclaim(step: &Step) {
    let Step { mirror, action, record, transfers, .. } = *step;
    let is_small_swap = |next: &Action| {
        next.kind == ActionKind::Swap && next.new_gpus == 0 && next.transfers().len() == 1
    };
    if action.cause != Cause::Reclaim || !step.later.first().is_some_and(is_small_swap) {
        return;
    }
    let avoided = mirror.avoided(&mirror.job(&step.later[0].job).job);
    let rack = mirror.seat_on(step.later[0].transfers().next().unwrap().new).home;
    let is_here = |other: &&Record| other.seats.iter().any(|seat| seat.home == rack);
    let borrowers = || mirror.jobs.iter().filter(|other| other.borrows()).filter(is_here);
    let usable_node = |other: &Record| {
        mirror.held(&other.job, other.seats[0]).filter(|node| {
            mirror.is_usable_by(&mirror.job(&step.later[0].job).job, *node)
                && !avoided.contains(node)
        })
    };
    if transfers.len() > 1 || borrowers().any(|other| other.is_task() || other.seats.len() > 1) {
        return;
    }
    let loss = |other: &Record| {
        let unsaved_s = mirror.now - other.started_at.max(other.saved_at);
        usable_node(other).map(|node| (mirror.doubt(node), unsaved_s, other.job.priority))
    };
    let chosen = loss(record).unwrap();
    assert!(borrowers().filter_map(loss).all(|other| other >= chosen), "another would lose less");
}

/// The running, protected jobs of one packed slice, each with the fleet as it would be without it.
fn each_absence(mirror: &Mirror, suits: impl Fn(&Record) -> bool, check: impl Fn(usize, &Mirror)) {
    let mut without = mirror.clone();
    for (at, record) in mirror.jobs.iter().enumerate() {
        let is_packed =
            |seats: &[crate::model::Seat]| seats.iter().all(|seat| seat.home == seats[0].home);
        if record.is_protected()
            && !record.is_task()
            && record.slices().len() == 1
            && is_packed(&record.seats)
            && suits(record)
        {
            without.jobs[at].seats.clear();
            without.recount();
            check(at, &without);
            without.jobs[at].seats.clone_from(&record.seats);
        }
    }
}

/// The search is exact only on a small model.
fn is_simple(mirror: &Mirror, job: &Job) -> bool {
    matches!(job.size, Size::Nodes(nodes) if nodes <= job.slice_size)
        && job.managed
        && !job.preemptible
        && mirror.census.damaged.is_empty()
        && !mirror.has_groups()
        && mirror.racks().len() <= 10
        && mirror.jobs.len() <= 16
        && mirror.policy.standby == rackslice_core::Standby::Count(0)
}

/// If one victim would do, the victims are together no larger. Where the policy wants the lowest
/// victims, lower ones would not do.
pub fn check_preemption(mirror: &Mirror, job: &Job, earlier: &[Action]) {
    let victims = earlier.iter().filter(|action| action.cause == Cause::Preemption);
    let is_plain = |action: &Action| mirror.job(&action.job).job.min_nodes.is_none();
    if !is_simple(mirror, job) {
        return;
    }
    let highest = victims.clone().map(|action| mirror.job(&action.job).job.priority).max().unwrap();
    let wants_lowest = mirror.policy.victims == Victims::Lowest;
    if wants_lowest {
        let cleared = mirror.without_victims(job, |other| mirror.is_below(other, highest));
        assert_eq!(cleared.ranks_that_fit(job, 0), 0, "victims of lower priority would do");
    }
    if !victims.clone().all(is_plain) {
        return;
    }
    let per_node = usize::from(mirror.topology.gpus_per_node());
    let gpus = |action: &Action| match action.old_gpus {
        0 => action.transfers().len() * per_node,
        gpus => gpus.count_ones() as usize,
    };
    let is_cheaper = |other: &Record| {
        // The lowest victims are as few as can be of the highest priority among them.
        let counts = |victim: &&Action| {
            !wants_lowest || mirror.job(&victim.job).job.priority >= other.job.priority
        };
        other.job.priority < job.priority
            && other.seats.len() * per_node < victims.clone().filter(counts).map(gpus).sum()
    };
    each_absence(mirror, is_cheaper, |at, without| {
        assert_eq!(
            without.ranks_that_fit(job, 0),
            0,
            "evicting {} would do",
            mirror.jobs[at].job.name
        );
    });
}

/// If one move would do, there is a plan, and it restarts no more.
pub fn check_defragmentation(mirror: &Mirror, job: &Job, plan: &DefragPlan) {
    // No move is planned onto a node that the job avoids.
    if !is_simple(mirror, job) || mirror.avoids_any(job) {
        return;
    }
    let budget = plan.max_nodes.or(mirror.policy.defrag_max_nodes).unwrap_or(2 * job.ranks());
    let is_cheaper = |other: &Record| {
        let nodes = other.seats.len() as u32;
        other.job.movable
            && !mirror.avoids_any(&other.job)
            && other.moved_at + mirror.policy.move_cooldown_s <= mirror.now
            && if plan.refusal.is_some() { nodes <= budget } else { nodes < plan.restarted_nodes }
    };
    each_absence(mirror, is_cheaper, |at, without| {
        let record = &mirror.jobs[at];
        let can_move =
            mirror.destinations(record, 0).iter().any(|rack| Some(*rack) != record.seats[0].home);
        // No move is planned only for the room that a lower reserve would give.
        let reserve = |mirror: &Mirror| {
            let rack = record.seats[0].home.map(|id| &mirror.census.racks[id]);
            rack.map(|rack| mirror.reserve_with(rack, mirror.spares_asked(job)))
        };
        let lowers_reserve = mirror.has_askers() && reserve(without) < reserve(mirror);
        assert!(
            !can_move || lowers_reserve || without.ranks_that_fit(job, 0) == 0,
            "moving {} would do",
            record.job.name
        );
    });
}
