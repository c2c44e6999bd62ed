//! Freeing a few GPUs of one shared node for a task, by moving or evicting other tasks.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::Goal;
use super::moves::join_node;
use super::reprieve::reprieve;
use super::survey::may_lift_job;
use crate::action::{ActionKind, Cause};
use crate::call::Call;
use crate::fleet::{Fleet, Slot};
use crate::index::View;
use crate::placement::{Request, fits, may_join};
use crate::policy::Victims;
use crate::topology::{NodeId, RackId};

/// How many racks are compared for the cheapest victims, and how many nodes tried for moves.
const RACKS_COMPARED: usize = 64;
const NODES_TRIED: usize = 64;

type Tasks = SmallVec<[Slot; 4]>;

/// Those of a node's protected tasks that `may_go` and that leave `gpus` free: with the fewest GPUs,
/// then the lowest priority, then the least unsaved work.
fn leavers(fleet: &Fleet, node: NodeId, gpus: u8, may_go: impl Fn(Slot) -> bool) -> Option<Tasks> {
    let held = fleet.gpus_of(node).protected;
    let in_use = held.count_ones() as u8;
    let missing =
        gpus.checked_sub(fleet.topology().gpus_per_node() - in_use).filter(|it| *it > 0)?;
    let price = |tasks: &Tasks| {
        let unsaved = |task: &Slot| {
            fleet.record(*task).unsaved_s(fleet.now()) * f64::from(fleet.gpus_held(*task))
        };
        let highest = tasks.iter().map(|task| fleet.priority_as_victim(*task)).max();
        (highest, tasks.iter().map(unsaved).sum::<f64>(), tasks.len())
    };
    // By the GPUs that they hold: the cheapest tasks so far.
    let mut best = vec![None; usize::from(in_use) + 1];
    best[0] = Some(Tasks::new());
    let tasks = fleet.tasks_on(node, held).into_iter();
    for task in tasks.filter(|task| fleet.job(*task).is_protected() && may_go(*task)) {
        let size = fleet.gpus_held(task) as usize;
        for total in (size..best.len()).rev() {
            let Some(mut tasks) = best[total - size].clone() else { continue };
            tasks.push(task);
            if best[total].as_ref().is_none_or(|known| price(&tasks) < price(known)) {
                best[total] = Some(tasks);
            }
        }
    }
    best.into_iter().skip(missing.into()).flatten().next()
}

fn gpus_of(fleet: &Fleet, tasks: &[Slot]) -> u32 {
    tasks.iter().map(|task| fleet.gpus_held(*task)).sum()
}

/// Moves tasks off one node to others that are partly used, until it has `gpus` free.
pub(super) fn move_tasks(call: &mut Call, goal: Goal, gpus: u8) -> bool {
    let (fleet, request) = (&*call.fleet, goal.request);
    let index = fleet.part_used(request.lane, request.view);
    let mut classes: Vec<_> = index.classes(1).collect();
    classes.sort_by_key(|class| Reverse(class.room()));
    let nodes = classes.into_iter().flat_map(|class| index.all(class).map(NodeId));
    let permitted = |node: &NodeId| {
        let rack = fleet.topology().rack_of(*node);
        request.permits(fleet.topology(), rack) && may_join(fleet, request, rack)
    };
    let with_leavers = |node| {
        let tasks = leavers(fleet, node, gpus, |task| may_lift_job(fleet, goal, task, 0))?;
        Some((tasks, node))
    };
    let mut options: Vec<_> =
        nodes.filter(permitted).take(NODES_TRIED).filter_map(with_leavers).collect();
    options.sort_by_key(|(tasks, _)| (gpus_of(fleet, tasks), tasks.len()));
    options.into_iter().any(|(mut tasks, node)| {
        tasks.sort_by_key(|task| Reverse(call.fleet.gpus_held(*task)));
        let why = Cause::Defrag.by(goal.slot);
        let join = |call: &mut Call| {
            tasks.iter().try_for_each(|task| join_node(call, why, *task, node, |_| true))
        };
        call.attempt(join).is_some()
    })
}

/// Evicts tasks of lower priority from one node, until it has `gpus` free.
pub fn evict_tasks(call: &mut Call, slot: Slot, request: &Request, gpus: u8) -> bool {
    call.fleet.catch_up_victims(View::Free);
    let (fleet, viewer) = (&*call.fleet, call.viewer());
    let priority = |task: Slot| match task {
        _ if task == slot => fleet.priority_to_preempt(slot),
        _ if fleet.are_siblings(slot, task) => i32::MAX,
        _ => fleet.priority_as_victim(task),
    };
    let wants_lowest = fleet.policy().victims == Victims::Lowest;
    let own_racks = fleet.all_racks_of(slot);
    let victims_on = |id: RackId, node: NodeId| {
        let held = fleet.gpus_of(node).protected;
        // Victims are sought below each of these priorities in turn.
        let mut ceilings = SmallVec::<[i32; 4]>::from_slice(&[priority(slot)]);
        if wants_lowest {
            let others = fleet.tasks_on(node, held).into_iter().map(priority);
            ceilings.extend(others.filter(|other| *other < priority(slot)));
            ceilings.sort_unstable();
        }
        let victims = ceilings
            .into_iter()
            .find_map(|below| leavers(fleet, node, gpus, |task| priority(task) < below))?;
        let freed = i64::from(gpus_of(fleet, &victims));
        let highest = i64::from(victims.iter().copied().map(priority).max()?);
        // A node that loses all its tasks must be taken anew, which the reserve may forbid.
        let rack = fleet.rack(id);
        let without = rack.load() - rack.load_on(rack.bit(node));
        let is_open = freed < held.count_ones().into()
            || own_racks.contains(&id)
            || fleet.rules().room(request.lane, rack.size, without) > 0;
        is_open.then_some((if wants_lowest { (highest, freed) } else { (freed, highest) }, victims))
    };
    let best_in = |id: RackId| {
        let rack = fleet.rack(id);
        let holds = viewer.into_iter().flat_map(|viewer| fleet.holds().binding(viewer, id));
        let closed = holds.fold(0, |mask, hold| mask | hold.closed);
        let nodes = rack.nodes(rack.shared & rack.protected & rack.usable & !closed);
        let (price, victims) =
            nodes.filter_map(|node| victims_on(id, node)).min_by_key(|it| it.0)?;
        Some((price, id, victims))
    };
    let racks = fleet.task_racks_below(priority(slot));
    let options = racks
        .filter(|rack| {
            request.permits(fleet.topology(), *rack)
                && !request.lane.is_exclusive()
                && may_join(fleet, request, *rack)
        })
        .filter_map(best_in);
    let Some((_, rack, victims)) = options.take(RACKS_COMPARED).min_by_key(|it| it.0) else {
        return false;
    };
    if let Some(viewer) = viewer {
        call.fleet.reveal(rack, viewer);
    }
    let evict = |call: &mut Call| {
        for &victim in &victims {
            if call.fleet.record(victim).is_running() {
                call.vacate(victim, ActionKind::Evict, Cause::Preemption.by(slot));
            }
        }
        Some(())
    };
    // One victim may take the rack's reserve or its group with it, and so make the others needless.
    let is_grouped = |victim: &Slot| call.fleet.record(*victim).group.is_some();
    if victims.len() == 1
        || call.fleet.rack(rack).askers.is_none() && !victims.iter().any(is_grouped)
    {
        return evict(call).is_some();
    }
    let Some(((), victims)) = super::Victims::of(call, evict) else { return false };
    reprieve(call, victims, |call| fits(call.fleet, slot, request)).displace(call, slot);
    true
}
