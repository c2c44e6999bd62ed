//! Choosing the racks that are worth modelling, from the indexes, so that no plan reads the fleet.

use std::collections::BTreeSet;
use std::ops::Range;

use super::builder::model;
use super::model::GPU_COST;
use super::{Goal, Means, Plan, search};
use crate::fleet::{Fleet, Resident, Slot, Turn};
use crate::index::{Class, View};
use crate::load::{Lane, Load};
use crate::placement::{Request, standby_budget};
use crate::topology::RackId;

/// How many racks are candidates for clearing, besides a few for each slice wanted.
const RACKS_TO_MOVE_FROM: usize = 32;
const RACKS_TO_EVICT_FROM: u32 = 8;
/// A fleet this small is modelled whole.
pub const SMALL_FLEET: u32 = 64;
/// For `within`: how many domains with a plan are compared.
const DOMAINS_COMPARED: usize = 4;

#[derive(Clone, Copy)]
pub struct Effort {
    racks: usize,
    /// Whether the racks that only take pieces have their own pieces modelled, for chains of moves.
    pub is_deep: bool,
    /// Whether tasks are expected to fit partly used nodes, rather than given a node of their own.
    pub packs_tasks: bool,
    /// The most nodes in one piece that may be moved, if none may wait for others to make room.
    pub largest_piece: Option<u8>,
}

/// The cheapest way found to make the room. It takes `&mut` only to bring indexes up to date.
pub fn plan_clearing(fleet: &mut Fleet, goal: Goal) -> Option<Plan> {
    let (request, lane) = (goal.request, fleet.rules().widest_lane());
    if request.slice_size > fleet.rules().largest_rack {
        return None;
    }
    fleet.catch_up(lane, goal.terms.view);
    let for_slices = 3 * request.count() as usize;
    let is_deep = fleet.topology().rack_count() <= SMALL_FLEET;
    let Means::Move { .. } = goal.means else {
        fleet.catch_up_victims(View::Free);
        fleet.catch_up_victims(goal.terms.view);
        // Whether a job can preempt must not depend on which racks were tried.
        let mut racks =
            for_slices + if is_deep { SMALL_FLEET } else { RACKS_TO_EVICT_FROM } as usize;
        loop {
            let (plan, is_complete) = plan_with(
                fleet,
                goal,
                Effort { racks, is_deep, packs_tasks: false, largest_piece: None },
            );
            if plan.is_some() || is_complete {
                return plan;
            }
            racks *= 8;
        }
    };
    // `clearable` counts room for new work, which a rack that needs a swap may well lack.
    if goal.swap_in.is_none() && !fleet.clearable().has_members() {
        return None;
    }
    let racks = if is_deep { SMALL_FLEET as usize } else { RACKS_TO_MOVE_FROM + for_slices };
    // In a crowd of claims on a large fleet, a search that fails must fail soon.
    let is_hurried = !is_deep && goal.viewer.is_some() && goal.swap_in.is_none();
    let most_room = fleet.index(lane, goal.terms.view).classes(1).map(Class::room).max();
    let largest_piece = is_hurried.then(|| most_room.unwrap_or(0));
    let effort = Effort { racks, is_deep, packs_tasks: false, largest_piece };
    let with = |effort| plan_with(fleet, goal, effort).0;
    // Moving whole nodes frees none, so with too few free only packing tasks can help.
    let free = fleet.index(lane, View::Free).total_room();
    let wanted = if goal.swap_in.is_some() { 1 } else { nodes_wanted(fleet, request) };
    let has_room = free >= wanted;
    let wider = Effort { racks: 2 * racks, is_deep: true, ..effort };
    let plan = has_room
        .then(|| with(effort).or_else(|| (!is_deep && !is_hurried).then(|| with(wider))?))
        .flatten();
    let packed = packable_nodes(fleet);
    let packing_helps = packed > 0 && free + packed >= wanted;
    plan.or_else(|| packing_helps.then(|| with(Effort { packs_tasks: true, ..effort }))?)
}

/// At most how many nodes could be emptied by packing tasks onto others.
pub(super) fn packable_nodes(fleet: &Fleet) -> u32 {
    let gpus = fleet.part_used(Lane::GANG, View::Free).total_room();
    gpus / u32::from(fleet.topology().gpus_per_node())
}

/// At most how many of the request's full slices would fit without all its possible victims. It
/// stops counting at `enough`, and reads no rack but those reserved by the claim's equals.
pub fn most_if_evicting(fleet: &mut Fleet, goal: Goal, enough: u32) -> u32 {
    let (Means::Evict { below }, request) = (goal.means, goal.request) else { return 0 };
    let (size, is_gang) = (request.slice_size, request.lane.is_plain_gang());
    let count = |fleet: &mut Fleet, view| -> u32 {
        fleet.catch_up_victims(view);
        let counts = fleet.victims(view).counts(below, is_gang, size);
        counts.map(|(room, racks)| request.fit(room) * racks).sum()
    };
    let unbound = count(fleet, View::Free);
    if unbound < enough || goal.viewer.is_none() {
        return unbound;
    }
    let mut slices = count(fleet, View::Unreserved);
    for rack in reserved_by_equals(fleet, goal, below) {
        if slices >= enough {
            break;
        }
        slices += request.fit(fleet.victims(View::Free).room(rack, below, is_gang));
    }
    slices
}

/// The index of victims counts a reservation as work of its claim's priority. These racks are
/// those in which it counts one that does not bind the goal.
fn reserved_by_equals<'a>(
    fleet: &'a Fleet,
    goal: Goal,
    below: i32,
) -> impl Iterator<Item = RackId> + use<'a> {
    let turns = goal.viewer.map(|viewer| viewer.first_unbound..Turn::end_of_priority(below));
    let reservations = turns.into_iter().flat_map(|turns| fleet.holds().between(turns));
    reservations.flat_map(|(_, reservation)| reservation.racks())
}

/// The load that earlier claims have reserved in a rack.
pub(super) fn reserved(fleet: &Fleet, goal: Goal, rack: RackId) -> Load {
    let holds = goal.viewer.into_iter().flat_map(|viewer| fleet.holds().binding(viewer, rack));
    holds.fold(Load::default(), |load, hold| load + hold.load)
}

/// The room that a request takes or must leave.
pub(super) fn nodes_wanted(fleet: &Fleet, request: &Request) -> u32 {
    request.nodes() + request.standby * u32::from(fleet.rules().standby_size)
}

/// The best plan at this effort, and whether every candidate was tried.
fn plan_with(fleet: &Fleet, goal: Goal, effort: Effort) -> (Option<Plan>, bool) {
    let request = goal.request;
    let mut limit = match goal.means {
        Means::Move { max_nodes, .. } => {
            (u64::from(max_nodes.min(crate::MAX_NODES))
                * u64::from(fleet.topology().gpus_per_node())
                + 1)
                * GPU_COST
        }
        Means::Evict { .. } => u64::MAX / 2,
    };
    let mut solve = |targets: &[RackId]| {
        let plan = search::solve(&mut model(fleet, goal, effort, targets), request, limit)?;
        limit = plan.cost;
        Some(plan)
    };
    if let Some(rack) = goal.swap_in {
        return (solve(&[rack]), true);
    }
    let whole = request.range(fleet.topology());
    let (racks, is_complete) = targets(fleet, goal, whole, effort.racks);
    let Some(level) = request.open_level() else { return (solve(&racks), is_complete) };
    let mut seen = BTreeSet::new();
    let domains = racks.iter().map(|rack| fleet.topology().domain_of(level, *rack));
    let (mut best, mut compared) = (None, 0);
    let has_hope = |domain: &u32| {
        let Means::Evict { below } = goal.means else { return true };
        let room = |rack| {
            let cleared = fleet.victims(View::Free).room(rack, below, request.lane.is_plain_gang());
            cleared.min(room_if_empty(fleet, goal, rack))
        };
        request.fits_rooms(fleet.topology().racks_in(level, *domain).map(RackId).map(room))
    };
    for domain in domains.filter(|domain| seen.insert(*domain)).filter(has_hope) {
        let (targets, _) =
            targets(fleet, goal, fleet.topology().racks_in(level, domain), effort.racks);
        best = solve(&targets).or(best);
        compared += usize::from(best.is_some());
        if compared >= DOMAINS_COMPARED && !effort.is_deep {
            break;
        }
    }
    (best, is_complete)
}

/// Racks of the range for the goal's slices: the most promising to clear, then those with room.
fn targets(fleet: &Fleet, goal: Goal, range: Range<u32>, wanted: usize) -> (Vec<RackId>, bool) {
    let request = goal.request;
    let size = request.least_size();
    let mut seen = BTreeSet::new();
    let mut standby_left = standby_budget(fleet, request);
    let mut suits = |rack: &RackId| {
        let suits = range.contains(&rack.0)
            && room_if_empty(fleet, goal, *rack) >= size
            && request.permits(fleet.topology(), *rack)
            && seen.insert(*rack);
        suits && may_break(fleet, request, *rack, &mut standby_left)
    };
    let (mut racks, mut is_complete) = (Vec::new(), true);
    if let Some(listed) = &request.racks {
        return (listed.iter().copied().filter(suits).collect(), true);
    }
    if range.len() <= wanted.max(SMALL_FLEET as usize) {
        return (range.clone().map(RackId).filter(suits).collect(), true);
    }
    let index = fleet.index(request.lane, goal.terms.view);
    let roomiest = |least: u8| {
        let mut classes: Vec<_> = index.classes(least).collect();
        classes.sort_unstable_by(|one, other| other.cmp(one));
        classes.into_iter().flat_map(|class| index.members(class, range.clone()).map(RackId))
    };
    match goal.means {
        Means::Move { .. } => {
            // `clearable` counts the policy's reserve, which the goal may do without.
            let spared =
                fleet.rules().spares_for(Lane::SINGLE) - fleet.rules().spares_for(request.lane);
            let least = size.saturating_sub(spared.max(0) as u8).max(1);
            let mut classes: Vec<_> = fleet.clearable().classes(least).collect();
            // The grade counts the movable nodes, so this is the room that it has now.
            classes.sort_by_key(|class: &Class| i16::from(class.grade()) - i16::from(class.room()));
            let members = classes
                .into_iter()
                .flat_map(|class| fleet.clearable().members(class, range.clone()));
            let is_workable = |rack: &RackId| could_clear(fleet, goal, *rack);
            racks.extend(
                members
                    .take(16 * wanted)
                    .map(RackId)
                    .filter(is_workable)
                    .filter(&mut suits)
                    .take(wanted),
            );
        }
        Means::Evict { below } => {
            let (victims, is_gang) = (fleet.victims(goal.terms.view), request.lane.is_plain_gang());
            let could_clear =
                |rack: &RackId| fleet.victims(View::Free).room(*rack, below, is_gang) >= size;
            // A rack that takes only a short last slice must not crowd out those for full ones.
            for rooms in
                [request.slice_size..=fleet.rules().largest_rack, size..=request.slice_size - 1]
            {
                let mut cheapest = Vec::new();
                for room in rooms {
                    let in_range =
                        victims.racks(room, below).filter(|(_, rack)| range.contains(&rack.0));
                    cheapest.extend(in_range.take(wanted));
                }
                is_complete &= cheapest.len() < wanted;
                cheapest.sort_by_key(|(nodes, _)| *nodes);
                racks.extend(
                    cheapest.into_iter().map(|(_, rack)| rack).filter(&mut suits).take(wanted),
                );
            }
            let before = racks.len();
            let equals = reserved_by_equals(fleet, goal, below).filter(could_clear);
            racks.extend(equals.filter(&mut suits).take(wanted));
            is_complete &= racks.len() - before < wanted;
        }
    }

    racks.extend(roomiest(size).filter(&mut suits).take(request.count() as usize + 1));
    if matches!(goal.means, Means::Evict { .. }) {
        racks.extend(roomiest(1).take(wanted / 2).filter(&mut suits));
    }
    (racks, is_complete)
}

/// Whether a model may hold this rack, which it may then fill. Counts the standby racks used.
pub(super) fn may_break(
    fleet: &Fleet,
    request: &Request,
    rack: RackId,
    standby_left: &mut u32,
) -> bool {
    if request.standby == 0 || !fleet.rack(rack).has_standby_room() {
        return true;
    }
    standby_left.checked_sub(1).map(|left| *standby_left = left).is_some()
}

/// Whether the rack would have room for a slice without all that may be moved.
fn could_clear(fleet: &Fleet, goal: Goal, id: RackId) -> bool {
    let rack = fleet.rack(id);
    let has_room =
        |load| fleet.rules().room(goal.request.lane, rack.size, load) >= goal.request.least_size();
    let mut load = rack.load() - rack.load_on(rack.movable) + reserved(fleet, goal, id);
    let residents = fleet.residents(id, rack.movable, false);
    has_room(load)
        && residents.filter(|resident| !may_lift(fleet, goal, resident)).all(|resident| {
            load = load + rack.load_on(resident.nodes);
            has_room(load)
        })
}

/// The room that the rack would have if only earlier claims' reservations were there.
fn room_if_empty(fleet: &Fleet, goal: Goal, id: RackId) -> u8 {
    let rack = fleet.rack(id);
    fleet.rules().room(
        goal.request.lane,
        rack.size,
        rack.load_if_empty() + reserved(fleet, goal, id),
    )
}

pub(super) fn may_lift(fleet: &Fleet, goal: Goal, resident: &Resident) -> bool {
    resident.slots.iter().all(|slot| may_lift_job(fleet, goal, *slot, resident.index.unwrap_or(0)))
}

pub(super) fn may_lift_job(fleet: &Fleet, goal: Goal, slot: Slot, index: u32) -> bool {
    let record = fleet.record(slot);
    slot != goal.slot
        && match goal.means {
            Means::Evict { below } => {
                record.job.is_protected()
                    && fleet.priority_as_victim(slot) < below
                    && !fleet.are_siblings(slot, goal.slot)
            }
            Means::Move { max_nodes, is_recovery } => {
                may_move(fleet, slot, index, is_recovery)
                    && record.ranks() <= max_nodes
                    && record.seated_in != goal.call
                    && !goal.moved.contains(&slot)
                    // A member that has just started with the goal's group stays where it is.
                    && fleet.waiting_group(slot).is_none()
            }
        }
}

pub(super) fn may_move(fleet: &Fleet, slot: Slot, index: u32, is_recovery: bool) -> bool {
    let record = fleet.record(slot);
    let slice = &record.slices[index as usize];
    record.job.movable
        && record.job.is_protected()
        && (is_recovery || fleet.now() >= record.life.moved_at + fleet.policy().move_cooldown_s)
        && (slice.listed().is_empty()
            || !slice.is_damaged() && slice.racks(fleet.topology()).len() == 1)
}
