//! Working out why a request does not fit.

use super::Request;
use super::capacity::{could_ever_fit, fits, most};
use super::request::{growth_request, new_request};
use super::search::find;
use super::sizing::grow;
use crate::call::{Call, Terms};
use crate::fleet::{Fleet, Slot};

use crate::job::Size;
use crate::refusal::{Detail, Reason, Refusal, Shortfall};
use crate::topology::RackId;

/// Why a job that holds nothing cannot start.
pub fn refuse_start(fleet: &mut Fleet, slot: Slot) -> Refusal {
    let job = fleet.job(slot);
    let (size, least) = (job.size, job.least_ranks());
    let request = new_request(fleet, slot, least, Terms::DIRECT);
    let refusal = refuse(fleet, slot, &request, least);
    let Size::Gpus(gpus) = size else { return refusal };
    let needs = format!("needs {gpus} GPU{} on one node", if gpus == 1 { "" } else { "s" });
    let (reason, cause) = match (fleet.topology().gpus_per_node(), refusal.reason) {
        (most, _) if gpus > most => (Reason::TooLarge, format!("a node has {most}")),
        (_, Reason::TooLarge) => (Reason::TooLarge, "none of its racks could take it".into()),
        (_, Reason::Standby) => (Reason::Standby, "only standby racks have room".into()),
        (_, Reason::NoCapacity) if fleet.avoids_any(slot) => {
            (Reason::NoCapacity, "no node has room, apart from any that it avoids".into())
        }
        _ if has_scattered_gpus(fleet, &request, gpus) => {
            (Reason::Fragmented, "the free GPUs are on different nodes".into())
        }
        _ => (Reason::NoCapacity, "no node that it may use has room".into()),
    };
    Refusal::new(reason, 1, 0, format!("{needs} and {cause}"))
}

fn has_scattered_gpus(fleet: &Fleet, request: &Request, gpus: u8) -> bool {
    let index = fleet.part_used(request.lane, request.view);
    request.racks.is_none() && index.total_room() >= gpus.into()
}

/// Why a running job cannot grow to `target`.
pub fn refuse_growth(call: &mut Call, slot: Slot, target: u32) -> Refusal {
    let record = call.fleet.record(slot);
    let ranks = record.ranks();
    let filled = ranks.next_multiple_of(record.job.slice_size).min(target);
    let request = new_request(call.fleet, slot, target - ranks, Terms::DIRECT);
    if filled > ranks && !call.dry_run(|call| grow(call, slot, filled, None, crate::Cause::Request))
    {
        let sentence =
            format!("its last slice needs {} more nodes, and its rack has no room", filled - ranks);
        return Refusal::new(Reason::NoCapacity, 1, 0, sentence);
    }
    call.dry_run(|call| {
        if filled > ranks {
            grow(call, slot, filled, None, crate::Cause::Request);
        }
        // Under "auto" the standby grows with the job, so it may bar even a top-up that fits alone.
        let rest = if target > filled { target - filled } else { target - ranks };
        let request = growth_request(call.fleet, slot, request, rest);
        refuse(call.fleet, slot, &request, rest)
    })
}

fn refuse(fleet: &mut Fleet, slot: Slot, request: &Request, ranks: u32) -> Refusal {
    fleet.catch_up(request.lane, request.view);
    let (racks_unhealthy, racks_in_use, mut nodes_free) = census(fleet, request);
    let avoided = fleet.avoided_racks(slot).map(|(rack, _)| rack);
    let mut avoided: Vec<_> =
        avoided.filter(|rack| request.room(fleet, *rack) >= request.slice_size).collect();
    let viewpoint = fleet.look_as(Some(slot));
    if fleet.avoids_any(slot) {
        fleet.catch_up(request.lane, request.view);
        nodes_free = census(fleet, request).2;
        avoided.retain(|rack| {
            request.permits(fleet.topology(), *rack)
                && request.room(fleet, *rack) < request.slice_size
        });
    }
    let relaxed = Request { standby: 0, ..request.clone() };
    let reason = if !could_ever_fit(fleet, slot) {
        Reason::TooLarge
    } else if request.standby > 0 && find(fleet, &relaxed).is_some() {
        Reason::Standby
    } else if request.within.is_some() && fits(fleet, slot, &Request { within: None, ..relaxed }) {
        Reason::NoDomain
    } else if nodes_beyond_standby(fleet, request, nodes_free) >= ranks && request.slice_size > 1 {
        Reason::Fragmented
    } else {
        Reason::NoCapacity
    };
    let job = fleet.job(slot);
    let slice_size = job.slice_size.min(ranks);
    let shortfall = Shortfall {
        slice_size,
        tail: ranks % slice_size,
        within: job.within().map(str::to_owned),
        racks_unhealthy,
        racks_in_use,
        racks_avoided: avoided.len() as u32,
        standby: request.standby,
        nodes_free,
    };
    let fit = most(fleet, request).min(request.count() - 1);
    fleet.look_as(viewpoint);
    Refusal {
        reason,
        needed: request.count(),
        fit,
        detail: Detail::Slices(shortfall),
        behind: None,
    }
}

fn nodes_beyond_standby(fleet: &Fleet, request: &Request, nodes_free: u32) -> u32 {
    nodes_free.saturating_sub(request.standby * u32::from(fleet.rules().standby_size))
}

/// The racks too unhealthy for a slice, those too full for one, and the room in all.
fn census(fleet: &Fleet, request: &Request) -> (u32, u32, u32) {
    let (lane, size) = (request.lane, request.slice_size);
    if let Some(racks) = &request.racks {
        let count =
            |test: &dyn Fn(RackId) -> bool| racks.iter().filter(|rack| test(**rack)).count() as u32;
        let unhealthy = count(&|rack| fleet.empty_room(lane, rack) < size);
        let short = count(&|rack| request.room(fleet, rack) < size);
        let free = racks.iter().map(|rack| u32::from(request.room(fleet, *rack))).sum();
        return (unhealthy, short.saturating_sub(unhealthy), free);
    }
    let largest = fleet.rules().largest_rack;
    if size > fleet.rules().empty_room(lane, largest, largest) {
        return (0, 0, request.index(fleet).total_room());
    }
    let unhealthy = fleet.totals().by_empty_room[lane as usize].iter().take(size.into()).sum();
    let index = request.index(fleet);
    let open: u32 = index.classes(size).map(|class| index.len_of(class)).sum();
    (
        unhealthy,
        (fleet.topology().rack_count() - open).saturating_sub(unhealthy),
        request.index(fleet).total_room(),
    )
}
