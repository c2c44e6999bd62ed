//! Tasks that need only some GPUs of a node.

use smallvec::SmallVec;

use super::Request;
use super::borrowers::{Loss, cheapest, clear_node, loss_of, loss_of_all, make_way, suspicion};
use super::capacity::standby_budget;
use super::search::find;
use crate::action::{ActionKind, Cause};
use crate::bits;
use crate::call::Call;
use crate::error::rarely;
use crate::fleet::{Fleet, Seat, Slice, Slot};
use crate::index::Class;
use crate::load::{Lane, Load};
use crate::topology::{NodeId, RackId};

/// How many partly used nodes a task passes over for being repeat offenders.
const OFFENDERS_SKIPPED: usize = 8;
/// How many of each class it passes over for being in racks that could be left to empty.
const THIN_NODES_SKIPPED: usize = 16;

/// The partly used node with the fewest GPUs to spare, among those that `accept` allows.
#[inline]
pub fn part_used_node(
    fleet: &Fleet,
    request: &Request,
    gpus: u8,
    accept: impl Fn(NodeId) -> bool,
) -> Option<NodeId> {
    if request.lane.is_exclusive() {
        return None;
    }
    let borrows = request.lane.borrows();
    let index = fleet.part_used(request.lane, request.view);
    // A borrower keeps clear of protected tasks; a protected task prefers not to evict.
    let rank = |class: Class| {
        let clashes = if borrows {
            class.grade() > 0
        } else {
            request.spares_borrowers() && class.grade() < gpus
        };
        u32::from(clashes) << 8 | u32::from(class.room())
    };
    let allowed = |node: NodeId| {
        let id = fleet.topology().rack_of(node);
        let rack = fleet.rack(id);
        let is_on_reserve = || {
            rack.protected & rack.bit(node) == 0 && rack.unlent_room(fleet.rules(), rack.load()) < 0
        };
        let is_plain =
            request.lane.is_plain() && rack.askers.is_none() && request.barred.is_empty();
        let is_admitted = || {
            may_join(fleet, request, id)
                && !request.barred.iter().any(|range| range.contains(&id.0))
        };
        (fleet.rules().lend || !borrows || !rarely(is_on_reserve))
            && (is_plain || rarely(is_admitted))
            && accept(node)
    };
    let is_sound = |node: &NodeId| !is_shunned(fleet, request, *node);
    let best = index.best(gpus, rank)?;
    if let Some(racks) = &request.racks {
        let nodes = racks.iter().flat_map(|id| fleet.rack(*id).nodes(fleet.rack(*id).shared));
        let open = nodes.filter(|node| index.class_of(node.0).room() >= gpus && allowed(*node));
        return open.min_by_key(|node| (!is_sound(node), rank(index.class_of(node.0))));
    }
    let first = NodeId(index.first(best));
    if allowed(first) && is_sound(&first) {
        return Some(first);
    }
    let mut classes: Vec<_> = index.classes(gpus).collect();
    classes.sort_by_key(|class| rank(*class));
    let nodes = classes.into_iter().flat_map(|class| index.all(class).map(NodeId));
    let mut open = nodes.filter(|node| allowed(*node)).peekable();
    let first = *open.peek()?;
    open.take(OFFENDERS_SKIPPED).find(is_sound).or(Some(first))
}

/// Whether the rack admits the task to a node in use, and its reserve would break no standby slice
/// that must be kept.
#[inline]
pub fn may_join(fleet: &Fleet, request: &Request, id: RackId) -> bool {
    let breaks_standby = |spares: u8| {
        let rack = fleet.rack(id);
        let left = i32::from(rack.size) - i32::from(spares) - rack.load().nodes();
        request.standby > 0
            && standby_budget(fleet, request) == 0
            && rack.has_standby_room()
            && left < fleet.rules().standby_size.into()
    };
    fleet.admits_task(request.lane, id) && !request.lane.spares.is_some_and(breaks_standby)
}

/// Whether a protected task should pass over the node as a repeat offender. A request that ignores
/// borrowers does not, since they decide which node an earlier task of this call has opened.
#[inline]
fn is_shunned(fleet: &Fleet, request: &Request, node: NodeId) -> bool {
    !request.lane.borrows() && request.spares_borrowers() && {
        let rack = fleet.rack(fleet.topology().rack_of(node));
        rack.offenders & rack.bit(node) != 0
    }
}

/// The node for a new task: a partly used one, or else one of the best rack.
#[inline]
pub fn node_for_task(call: &mut Call, by: Slot, request: &Request, gpus: u8) -> Option<NodeId> {
    if gpus > call.fleet.topology().gpus_per_node() {
        return None;
    }
    let part_used = part_used_node(call.fleet, request, gpus, |_| true);
    if let Some(node) = part_used.filter(|node| !is_shunned(call.fleet, request, *node)) {
        // If only one rack is thinly used, it is just the one that is being filled.
        let may_empty = call.fleet.totals().thin > 1
            && !request.lane.borrows()
            && is_thinly_used(call.fleet, node);
        return may_empty
            .then(|| node_in_fuller_rack(call, by, request, gpus, node))
            .flatten()
            .or(part_used);
    }
    match find(call.fleet, request) {
        Some(racks) if part_used.is_none() || has_sound_node(call.fleet, racks[0]) => {
            Some(open_node(call, by, racks[0], request.lane, gpus, Some(Load::of(1, request.lane))))
        }
        _ => part_used,
    }
}

/// Whether the protected work in the node's rack is only tasks, on no more than half its nodes. The
/// rack is whole again as soon as they end, unless new ones keep taking their GPUs.
#[inline]
fn is_thinly_used(fleet: &Fleet, node: NodeId) -> bool {
    let rack = fleet.rack(fleet.topology().rack_of(node));
    rack.protected & !rack.shared == 0 && rack.has_few_tasks()
}

/// A node for a task that would otherwise join `thin`, in a thinly used rack.
#[inline(never)]
fn node_in_fuller_rack(
    call: &mut Call,
    by: Slot,
    request: &Request,
    gpus: u8,
    thin: NodeId,
) -> Option<NodeId> {
    let (fleet, index) = (&*call.fleet, call.fleet.part_used(request.lane, request.view));
    let suits = |node: &NodeId| {
        let rack = fleet.topology().rack_of(*node);
        !is_thinly_used(fleet, *node)
            && request.permits(fleet.topology(), rack)
            && fleet.admits_task(request.lane, rack)
            && !is_shunned(fleet, request, *node)
    };
    let nodes = index.classes(gpus).flat_map(|class| index.all(class).take(THIN_NODES_SKIPPED));
    if let Some(node) = nodes.map(NodeId).find(suits) {
        return Some(node);
    }
    let id = find(call.fleet, request)?[0];
    let used = |id| bits::count(call.fleet.rack(id).protected);
    if used(id) <= used(call.fleet.topology().rack_of(thin))
        || call.fleet.rack(id).offender_count() > 0
    {
        return None;
    }
    let there = Request { racks: Some(vec![id]), ..request.clone() };
    part_used_node(call.fleet, &there, gpus, |_| true).or_else(|| {
        Some(open_node(call, by, id, request.lane, gpus, Some(Load::of(1, request.lane))))
    })
}

fn has_sound_node(fleet: &Fleet, rack: RackId) -> bool {
    fleet.rack(rack).idle() & !fleet.rack(rack).offenders != 0
}

/// Chooses a node that no protected work holds, in a rack that has one, to share out by GPU.
pub fn open_node(
    call: &mut Call,
    by: Slot,
    id: RackId,
    lane: Lane,
    gpus: u8,
    placed: Option<Load>,
) -> NodeId {
    let rack = call.fleet.rack(id);
    if rack.idle() == 0
        && call.fleet.rules().lend
        && !lane.is_exclusive()
        && !could_evict_sibling(call.fleet, by)
    {
        // Making room for a few GPUs may cost less than clearing a node.
        let price = |node: NodeId| {
            let victims = match rack.shared & rack.bit(node) {
                0 => SmallVec::from_slice(&[call.fleet.owner(node).0]),
                _ => tasks_in_the_way(call.fleet, node, gpus),
            };
            let mut loss = loss_of_all(call.fleet, &victims);
            loss.suspicion = suspicion(call.fleet, id, rack.bit(node));
            loss
        };
        let priced = rack.nodes(rack.available()).map(|node| (price(node), node));
        let best = priced.reduce(|best, next| if next.0 < best.0 { next } else { best });
        let (_, node) = best.expect("the rack has an available node");
        if rack.shared & rack.bit(node) == 0 {
            clear_node(call, node, Cause::Reclaim.by(by));
        }
        return node;
    }
    if !lane.borrows() {
        make_way(call, by, id, 1, placed);
    }
    call.fleet
        .rack(id)
        .nodes(call.fleet.pick_idle(id, 1, lane.borrows()))
        .next()
        .expect("a node is idle")
}

/// Whether the job is a borrower that starts after another borrower of its group.
fn could_evict_sibling(fleet: &Fleet, slot: Slot) -> bool {
    let is_lent = |other: Slot| fleet.job(other).borrows() && fleet.record(other).is_running();
    fleet.job(slot).borrows() && fleet.siblings(slot).any(is_lent)
}

fn free_gpus(fleet: &Fleet, node: NodeId) -> u16 {
    let held = fleet.gpus_of(node);
    bits::first(fleet.topology().gpus_per_node().into()) as u16 & !(held.protected | held.borrowed)
}

/// The borrowers that must leave a shared node for `gpus` of its GPUs to be free.
fn tasks_in_the_way(fleet: &Fleet, node: NodeId, gpus: u8) -> SmallVec<[Slot; 4]> {
    let missing = gpus.saturating_sub(free_gpus(fleet, node).count_ones() as u8);
    let tasks = fleet.tasks_on(node, fleet.gpus_of(node).borrowed);
    let price =
        |slot: &Slot| (fleet.gpus_held(*slot) as u8, loss_of(fleet, *slot, fleet.gpus_held(*slot)));
    let prices: SmallVec<[(u8, Loss); 4]> = tasks.iter().map(price).collect();
    cheapest(&prices, missing).into_iter().map(|position| tasks[position]).collect()
}

/// Frees GPUs of a node, where protected work leaves enough, as a slice to `put`.
#[inline]
pub fn take_gpus(call: &mut Call, by: Slot, node: NodeId, gpus: u8) -> Slice {
    if free_gpus(call.fleet, node).count_ones() < gpus.into() {
        for slot in tasks_in_the_way(call.fleet, node, gpus) {
            call.vacate(slot, ActionKind::Evict, Cause::Reclaim.by(by));
        }
    }
    Slice::Gpus {
        seat: Seat::Held(node),
        gpus: bits::lowest(free_gpus(call.fleet, node).into(), gpus) as u16,
    }
}
