//! Working out why a request does not fit.

use std::ops::Range;

use super::Request;
use super::capacity::{could_ever_fit, fits, fits_if_empty, most};
use super::census::{Census, Obstacle};
use super::groups::{group_fits, in_order, member_request, start_member};
use super::packing::{Member, never_packs};
use super::request::{group_levels, growth_request, new_request, request};

use super::sizing::grow;
use crate::action::Cause;
use crate::call::{Call, Terms};
use crate::fleet::{Fleet, GroupId, Slot};

use crate::load::{Lane, Load};

use crate::job::Size;
use crate::refusal::{Detail, Reason, Refusal, Shortfall};
use crate::topology::RackId;

/// Why a job that holds nothing cannot start.
pub fn refuse_start(fleet: &mut Fleet, slot: Slot) -> Refusal {
    match fleet.waiting_group(slot) {
        Some(group) => refuse_group(fleet, group),
        None => refuse_alone(fleet, slot),
    }
}

/// Whether a job, or its waiting group, is sure not to fit even an empty, healthy fleet.
pub fn never_fits(fleet: &mut Fleet, slot: Slot) -> bool {
    let Some(group) = fleet.waiting_group(slot) else { return !could_ever_fit(fleet, slot) };
    let (fleet, sizes) = (&*fleet, in_order(fleet, group));
    let member = |&(slot, ranks): &(Slot, u32)| {
        let request = request(fleet, slot, ranks, Terms::DIRECT);
        Member { slot, request: Request { lane: fleet.waiting_lane(slot), ..request } }
    };
    let (members, topology) = (Vec::from_iter(sizes.iter().map(member)), fleet.topology());
    let whole = sizes.iter().filter(|(slot, _)| matches!(fleet.job(*slot).size, Size::Nodes(_)));
    let nodes: u64 = whole.map(|(_, ranks)| u64::from(*ranks)).sum();
    let protected = members.iter().filter(|it| {
        fleet.job(it.slot).is_protected() && matches!(fleet.job(it.slot).size, Size::Nodes(_))
    });
    let largest = u64::from(fleet.rules().largest_rack);
    // Each rack of a member keeps its spares.
    let spares = |Member { request, .. }: &Member| {
        let room = fleet.rules().empty_room(request.lane, largest as u8, largest as u8);
        (largest - u64::from(room)) * u64::from(request.nodes().div_ceil(room.max(1).into()))
    };
    let with_spares = protected.clone().map(|it| u64::from(it.request.nodes())).sum::<u64>()
        + protected.filter(|_| !fleet.rules().reserve.is_pooled()).map(spares).max().unwrap_or(0);
    let [within, spread] = group_levels(fleet, group);
    let is_too_small = |racks: Range<u32>| {
        let [first, last] = [racks.start, racks.end - 1].map(RackId);
        let domains =
            |level| topology.domain_of(level, last) - topology.domain_of(level, first) + 1;
        nodes > u64::from(topology.nodes_in(last).end - topology.nodes_in(first).start)
            || with_spares > largest * racks.len() as u64
            || spread.is_some_and(|level| (domains(level) as usize) < members.len())
            || never_packs(fleet, group, &members, racks)
    };
    sizes.iter().any(|(slot, _)| !could_ever_fit(fleet, *slot))
        || match within {
            Some(level) => (0..topology.domain_count(level) as u32)
                .all(|it| is_too_small(topology.racks_in(level, it))),
            None => is_too_small(0..topology.rack_count()),
        }
}

/// Names the first member that finds no room, or else the level that the group cannot keep to.
fn refuse_group(fleet: &mut Fleet, group: GroupId) -> Refusal {
    let sizes = in_order(fleet, group);
    let is_too_large = never_fits(fleet, sizes[0].0);
    let slices = |fleet: &Fleet, sizes: &[(Slot, u32)]| -> u32 {
        sizes.iter().map(|&(slot, ranks)| ranks.div_ceil(fleet.job(slot).slice_size)).sum()
    };
    let roster = fleet.roster_mut(group);
    let levels = (roster.within.take(), roster.spread.take());
    let mut call = Call::new(fleet, u64::MAX);
    let fits_freely = levels != (None, None) && group_fits(&mut call, group);
    let first_refusal = |call: &mut Call| {
        let mut members = sizes.iter().enumerate();
        members.find_map(|(at, &(slot, ranks))| {
            let is_started =
                start_member(call, slot, member_request(call, slot, ranks, None), Cause::Request);
            (!is_started).then(|| (at, refuse_alone(call.fleet, slot)))
        })
    };
    let refused = if fits_freely { None } else { call.dry_run(first_refusal) };
    let rules = [
        levels.0.as_ref().map(|level| format!("all in one {level}")),
        levels.1.as_ref().map(|level| format!("with no two in one {level}")),
    ];
    let roster = fleet.roster_mut(group);
    (roster.within, roster.spread) = levels;

    let needed = slices(fleet, &sizes);
    let (reason, fit, mut sentence) = match refused {
        Some((at, refusal)) => {
            let name = |at: usize| &fleet.job(sizes[at].0).name;
            let beside = match at {
                0 => String::new(),
                1 => format!("beside {:?}, ", name(0)),
                _ => format!("beside {:?} and {} more, ", name(0), at - 1),
            };
            let sentence = format!("starts all its jobs or none: {beside}{:?} {refusal}", name(at));
            (refusal.reason, slices(fleet, &sizes[..at]) + refusal.fit, sentence)
        }
        None if fits_freely => {
            let rules = Vec::from_iter(rules.into_iter().flatten()).join(" and ");
            (Reason::NoDomain, 0, format!("has room for its jobs, but not {rules}"))
        }
        None => (Reason::NoCapacity, 0, "has borrowers that would displace one another".into()),
    };
    if is_too_large && reason != Reason::TooLarge {
        sentence += "; the group would not fit an empty, healthy fleet";
    }
    Refusal::new(if is_too_large { Reason::TooLarge } else { reason }, needed, fit, sentence)
}

/// Where the running jobs of its group leave a job to go, in words.
#[cold]
pub fn group_bounds(fleet: &Fleet, slot: Slot) -> Option<String> {
    let roster = fleet.roster(fleet.record(slot).group?);
    fleet.siblings(slot).find(|other| fleet.record(*other).is_running())?;
    let within = roster.within.as_ref().map(|level| format!("in its group's {level}"));
    let spread = roster
        .spread
        .as_ref()
        .map(|level| format!("outside the {level}s of its group's other jobs"));
    within.into_iter().chain(spread).reduce(|within, spread| format!("{within} and {spread}"))
}

fn refuse_alone(fleet: &mut Fleet, slot: Slot) -> Refusal {
    let job = fleet.job(slot);
    let (size, least) = (job.size, job.least_ranks());
    let request = new_request(fleet, slot, least, Terms::DIRECT);
    let is_too_large = !fits_if_empty(fleet, slot, &request);
    let refusal = refuse(fleet, slot, &request, least, is_too_large);
    let Size::Gpus(gpus) = size else { return refusal };
    let needs = format!("needs {gpus} GPU{} on one node", if gpus == 1 { "" } else { "s" });
    let (reason, cause) = match (fleet.topology().gpus_per_node(), refusal.reason) {
        (most, _) if gpus > most => (Reason::TooLarge, format!("a node has {most}")),
        (_, Reason::TooLarge) => (Reason::TooLarge, "none of its racks could take it".into()),
        (_, Reason::Standby) => (Reason::Standby, "only standby racks have room".into()),
        (_, Reason::NoCapacity) if fleet.job(slot).exclusive => {
            (Reason::NoCapacity, "a rack to itself, and none is empty".into())
        }
        (_, Reason::NoCapacity) if fleet.avoids_any(slot) => {
            (Reason::NoCapacity, "no node has room, apart from any that it avoids".into())
        }
        _ if has_scattered_gpus(fleet, &request, gpus) => {
            (Reason::Fragmented, "the free GPUs are on different nodes".into())
        }
        _ => {
            let bounds = group_bounds(fleet, slot).unwrap_or("that it may use".into());
            (Reason::NoCapacity, format!("no node {bounds} has room"))
        }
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
    if filled > ranks && !call.dry_run(|call| grow(call, slot, filled, None, Cause::Request)) {
        let sentence =
            format!("its last slice needs {} more nodes, and its rack has no room", filled - ranks);
        return Refusal::new(Reason::NoCapacity, 1, 0, sentence);
    }
    call.dry_run(|call| {
        if filled > ranks {
            grow(call, slot, filled, None, Cause::Request);
        }
        // Under "auto" the standby grows with the job, so it may bar even a top-up that fits alone.
        let rest = if target > filled { target - filled } else { target - ranks };
        let request = growth_request(call.fleet, slot, request, rest);
        refuse(call.fleet, slot, &request, rest, !could_ever_fit(call.fleet, slot))
    })
}

fn refuse(
    fleet: &mut Fleet,
    slot: Slot,
    request: &Request,
    ranks: u32,
    is_too_large: bool,
) -> Refusal {
    fleet.catch_up(request.lane, request.view);
    let mut census = Census::of(fleet, request);
    let is_particular = fleet.avoids_any(slot) || fleet.has_windows_ahead();
    if is_particular {
        census.recount_for(fleet, slot, request);
    }
    let viewpoint = fleet.look_as(Some(slot));
    if is_particular {
        fleet.catch_up(request.lane, request.view);
        Census { nodes_free: census.nodes_free, lacks_only_spares: census.lacks_only_spares, .. } =
            Census::of(fleet, request);
    }
    let Census { racks, nodes_free, lacks_only_spares } = census;
    let relaxed = || Request { standby: 0, ..request.clone() };
    let reason = if is_too_large {
        Reason::TooLarge
    } else if request.standby > 0 && fits(fleet, slot, &relaxed()) {
        Reason::Standby
    } else if request.within.is_some() && fits(fleet, slot, &Request { within: None, ..relaxed() })
    {
        Reason::NoDomain
    } else if nodes_beyond_standby(fleet, request, nodes_free) >= ranks && request.slice_size > 1 {
        Reason::Fragmented
    } else {
        Reason::NoCapacity
    };
    let job = fleet.job(slot);
    let slice_size = job.slice_size.min(ranks);
    let count = |obstacle: Obstacle| racks[obstacle as usize];
    let racks_exclusive = fleet.totals().exclusive.min(count(Obstacle::InUse));
    let shortfall = Shortfall {
        slice_size,
        tail: ranks % slice_size,
        within: job.within().map(str::to_owned),
        spread: job.spread_level().map(str::to_owned),
        is_exclusive: job.exclusive,
        reserve: reserve_in_the_way(fleet, slot, request, reason, lacks_only_spares),
        racks_unhealthy: count(Obstacle::Unhealthy),
        racks_in_use: count(Obstacle::InUse) - racks_exclusive,
        racks_exclusive,
        racks_windowed: count(Obstacle::Window),
        racks_avoided: count(Obstacle::Avoided),
        bounds: fleet.record(slot).group.and_then(|_| group_bounds(fleet, slot)).map(Into::into),
        standby: request.standby,
        nodes_free,
    };
    let fit = if request.count() > 1 { most(fleet, request).min(request.count() - 1) } else { 0 };
    fleet.look_as(viewpoint);
    Refusal {
        reason,
        needed: request.count(),
        fit,
        detail: Detail::Slices(shortfall),
        behind: None,
    }
}

/// The spares that the job would have, if some rack has room for a slice only in its reserve.
fn reserve_in_the_way(
    fleet: &Fleet,
    slot: Slot,
    request: &Request,
    reason: Reason,
    lacks_only_spares: bool,
) -> Option<u8> {
    /// A rack with no room is in no index, so the first few stand for all.
    const SAMPLED: usize = 256;
    let (rules, size) = (fleet.rules(), request.slice_size);
    if request.lane.borrows() && rules.lend
        || request.lane.is_exclusive() && reason != Reason::TooLarge
    {
        return None;
    }
    let spares = request
        .lane
        .spares
        .unwrap_or_else(|| rules.reserve.spares(&Load::of(size.into(), request.lane)) as u8);
    let is_in_the_way = if reason == Reason::TooLarge {
        size <= rules.largest_rack
            && fits_if_empty(fleet, slot, &Request { lane: Lane::BARE, ..request.clone() })
    } else if size > spares.max(rules.spares_for(Lane::GANG) as u8) {
        lacks_only_spares
    } else {
        fleet.topology().racks().take(SAMPLED).any(|id| {
            let load = fleet.rack(id).load_for(request.lane.borrows());
            load.available >= size.into()
                && !load.excludes(request.lane)
                && request.room(fleet, id) < size
        })
    };
    is_in_the_way.then_some(spares)
}

fn nodes_beyond_standby(fleet: &Fleet, request: &Request, nodes_free: u32) -> u32 {
    nodes_free.saturating_sub(request.standby * u32::from(fleet.rules().standby_size))
}
