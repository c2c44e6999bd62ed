//! Taking lent nodes back, from the borrowers that lose least.

use smallvec::SmallVec;

use super::sizing::{drop_slice, ranks_without};
use crate::action::{ActionKind, Cause, Why};
use crate::bits::{self, Mask};
use crate::call::Call;
use crate::fleet::{Fleet, Resident, Slot};
use crate::load::Load;
use crate::topology::{NodeId, RackId};

/// What an eviction costs, in the order that matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Loss {
    /// How poor the node that it frees is: 1 on probation, 2 for a repeat offender.
    pub suspicion: u8,
    gpu_seconds: f64,
    gpus: f64,
    priority: i64,
}

impl Loss {
    fn plus(self, other: Self) -> Self {
        Self {
            suspicion: self.suspicion.max(other.suspicion),
            gpu_seconds: self.gpu_seconds + other.gpu_seconds,
            gpus: self.gpus + other.gpus,
            priority: self.priority + other.priority,
        }
    }

    fn per(self, gain: u8) -> Self {
        Self {
            gpu_seconds: self.gpu_seconds / f64::from(gain),
            gpus: self.gpus / f64::from(gain),
            ..self
        }
    }
}

/// The positions of victims whose gains add up to `wanted`, or of all. It takes the cheapest for
/// what it gains, and then reprieves any that a later choice made needless.
pub fn cheapest(victims: &[(u8, Loss)], wanted: u8) -> SmallVec<[usize; 8]> {
    let (mut chosen, mut gained) = (SmallVec::<[usize; 8]>::new(), 0);
    let mut rest: Mask = bits::first(victims.len() as u32);
    while gained < wanted {
        let price =
            |at: u32| victims[at as usize].1.per(victims[at as usize].0.min(wanted - gained));
        let Some(best) =
            bits::ones(rest).reduce(|best, at| if price(at) < price(best) { at } else { best })
        else {
            break;
        };
        rest ^= 1 << best;
        gained += victims[best as usize].0;
        chosen.push(best as usize);
    }
    for position in (0..chosen.len()).rev() {
        let gain = victims[chosen[position]].0;
        if gained - gain >= wanted {
            gained -= gain;
            chosen.remove(position);
        }
    }
    chosen
}

/// What the job loses if `gpus` of its GPUs stop now.
pub(super) fn loss_of(fleet: &Fleet, slot: Slot, gpus: u32) -> Loss {
    let (record, gpus) = (fleet.record(slot), f64::from(gpus));
    let priority = record.job.priority.into();
    Loss { suspicion: 0, gpu_seconds: record.unsaved_s(fleet.now()) * gpus, gpus, priority }
}

pub(super) fn loss_of_all(fleet: &Fleet, slots: &[Slot]) -> Loss {
    slots
        .iter()
        .fold(Loss::default(), |sum, slot| sum.plus(loss_of(fleet, *slot, fleet.gpus_held(*slot))))
}

pub(super) fn suspicion(fleet: &Fleet, id: RackId, nodes: Mask) -> u8 {
    let rack = fleet.rack(id);
    u8::from(nodes & !rack.offenders == 0)
        + u8::from(nodes & !(rack.offenders | rack.probation) == 0)
}

/// Evicts borrowers until `nodes` of the rack are idle. `placed` is the new work, unless this is
/// a swap: without lending, borrowers must also stay off the reserve that it leaves.
#[inline]
pub fn make_way(call: &mut Call, by: Slot, id: RackId, nodes: u8, placed: Option<Load>) {
    let rack = call.fleet.rack(id);
    if rack.borrowed == 0 {
        return;
    }
    if placed.is_some_and(|placed| placed.asks.exclusive > 0) {
        return clear_borrowers(call, by, id, Mask::MAX);
    }
    let idle = bits::count(rack.idle());
    let mut wanted = nodes.saturating_sub(idle);
    if let Some(placed) = placed.filter(|_| !call.fleet.rules().lend) {
        let excess = -rack.unlent_room(call.fleet.rules(), rack.load() + placed);
        wanted = wanted.max(excess.clamp(0, 128) as u8);
    }
    if wanted > 0 {
        reclaim(call, by, id, wanted, idle.saturating_add(wanted));
    }
}

/// Sends away the borrowers on these nodes of a rack.
pub(super) fn clear_borrowers(call: &mut Call, by: Slot, id: RackId, nodes: Mask) {
    let first = |fleet: &Fleet| fleet.residents(id, nodes, true).next();
    while let Some(Resident { slots, index, .. }) = first(call.fleet) {
        displace(call, slots[0], index.unwrap_or(0), Cause::Reclaim.by(by));
    }
}

fn reclaim(call: &mut Call, by: Slot, id: RackId, wanted: u8, idle_after: u8) {
    let available = call.fleet.rack(id).available();
    let mut victims = SmallVec::<[(Resident, Loss); 4]>::new();
    for mut resident in call.fleet.residents(id, available, true) {
        resident.nodes &= available;
        let slot = resident.slots[0];
        // A borrower that starts with a group displaces no other member of it.
        if call.fleet.job(by).borrows()
            && resident.slots.iter().any(|it| call.fleet.are_siblings(by, *it))
        {
            continue;
        }
        let mut loss = loss_of_all(call.fleet, &resident.slots);
        if let Some(index) = resident.index.filter(|_| call.fleet.record(slot).slices.len() > 1) {
            if let Some(ranks) = ranks_without(call.fleet, slot, index) {
                let dropped = call.fleet.record(slot).ranks() - ranks;
                loss = loss_of(
                    call.fleet,
                    slot,
                    dropped * u32::from(call.fleet.topology().gpus_per_node()),
                );
            } else if let Some((known, _)) =
                victims.iter_mut().find(|(known, _)| known.slots[0] == slot)
            {
                known.nodes |= resident.nodes;
                continue;
            }
        }
        loss.suspicion = suspicion(call.fleet, id, resident.nodes);
        victims.push((resident, loss));
    }
    let prices: SmallVec<[_; 4]> =
        victims.iter().map(|(resident, loss)| (bits::count(resident.nodes), *loss)).collect();
    for position in cheapest(&prices, wanted) {
        // By node, since a shrink renumbers a job's slices.
        for node in call.fleet.rack(id).nodes(victims[position].0.nodes) {
            if bits::count(call.fleet.rack(id).idle()) >= idle_after {
                return;
            }
            clear_node(call, node, Cause::Reclaim.by(by));
        }
    }
}

/// Sends away every job on a node.
pub fn clear_node(call: &mut Call, node: NodeId, why: Why) {
    for (slot, index) in call.fleet.holders(node) {
        displace(call, slot, index, why);
    }
}

/// Takes one slice from a job: it shrinks if it can, and is evicted if not.
pub fn displace(call: &mut Call, slot: Slot, index: u32, why: Why) {
    if !drop_slice(call, slot, index, why) {
        call.vacate(slot, ActionKind::Evict, why);
    }
}
