//! Tasks that need only some GPUs of a node.

use smallvec::SmallVec;

use super::Request;
use super::borrowers::{Loss, cheapest, clear_node, loss_of, loss_of_all, make_way, suspicion};
use super::capacity::standby_budget;
use super::search::find;
use crate::action::{ActionKind, Cause};
use crate::bits;
use crate::call::Call;
use crate::fleet::{Fleet, Seat, Slice, Slot};
use crate::index::Class;
use crate::load::{Lane, Load};
use crate::topology::{NodeId, RackId};

/// How many partly used nodes a task passes over for being repeat offenders.
const OFFENDERS_SKIPPED: usize = 8;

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
        (fleet.rules().lend || !borrows || !is_on_reserve())
            && may_join(fleet, request, id)
            && !request.barred.iter().any(|range| range.contains(&id.0))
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

/// Which node an earlier task of this call opened depends on the borrowers, so a request that
/// ignores them joins it even if it is a repeat offender.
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
    if part_used.is_some_and(|node| !is_shunned(call.fleet, request, node)) {
        return part_used;
    }
    match find(call.fleet, request) {
        Some(racks) if part_used.is_none() || has_sound_node(call.fleet, racks[0]) => {
            Some(open_node(call, by, racks[0], request.lane, gpus, Some(Load::of(1, request.lane))))
        }
        _ => part_used,
    }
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
    cheapest_tasks(fleet, &fleet.tasks_on(node, fleet.gpus_of(node).borrowed), missing)
}

/// The tasks that lose least in giving up `gpus` between them.
pub fn cheapest_tasks(fleet: &Fleet, tasks: &[Slot], gpus: u8) -> SmallVec<[Slot; 4]> {
    let price =
        |slot: &Slot| (fleet.gpus_held(*slot) as u8, loss_of(fleet, *slot, fleet.gpus_held(*slot)));
    let prices: SmallVec<[(u8, Loss); 4]> = tasks.iter().map(price).collect();
    cheapest(&prices, gpus).into_iter().map(|position| tasks[position]).collect()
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
