//! Starting all the jobs of a group, or none.
//!
//! The members take the best racks one after another, the largest slices first. Where that leaves
//! one without room, `packing` tries the other ways to share the racks.

use std::cmp::Reverse;
use std::ops::Range;

use super::Request;
use super::borrowers::clear_borrowers;
use super::capacity::{fits, most_in_view};
use super::packing::{Member, pack};
use super::request::{group_levels, new_request};
use super::reserved::open_room;
use super::search::find;
use super::seating::{seat, start_as};
use crate::action::{ActionKind, Cause};
use crate::bits::Mask;
use crate::call::Call;
use crate::fleet::{Fleet, GroupId, Slot};
use crate::index::{Measure, Tier, View};
use crate::job::Size;
use crate::load::{Lane, Load, Work};
use crate::topology::RackId;

/// For a group that must stay in one domain: in how many the search for a packing may fail.
const DOMAINS_PACKED: usize = 16;

/// The members with the ranks that each is to start with, in the order in which they take racks.
type Sizes = [(Slot, u32)];

/// The members at their least sizes: protected work first, since it may displace borrowers.
pub fn in_order(fleet: &Fleet, group: GroupId) -> Vec<(Slot, u32)> {
    let members = fleet.roster(group).members.iter();
    let mut sizes: Vec<_> = members.map(|slot| (*slot, fleet.job(*slot).least_ranks())).collect();
    sizes.sort_by_key(|&(slot, ranks)| {
        let job = fleet.job(slot);
        let size = (
            job.slice_size.min(ranks),
            matches!(job.size, Size::Nodes(_)),
            fleet.gpus_held(slot),
            ranks,
        );
        (job.borrows(), Reverse((job.exclusive, size)))
    });
    sizes
}

/// The request for a member of a group that starts, in the domain chosen for that.
pub fn member_request(call: &Call, slot: Slot, ranks: u32, domain: Option<&Range<u32>>) -> Request {
    let mut request = new_request(call.fleet, slot, ranks, call.terms());
    // No reservation binds it: protected claims do not wait for a borrower, and its group's turn
    // comes before every borrower's.
    if call.fleet.waiting_lane(slot).work == Work::Escorted {
        request.view = View::Free;
    }
    domain.into_iter().for_each(|domain| request.confine(domain.clone()));
    request
}

/// Starts a group on room that is free or lent. Its elastic jobs get what is left, in their order.
pub fn start_group(call: &mut Call, group: GroupId, cause: Cause) -> bool {
    let mut sizes = in_order(call.fleet, group);
    let full: Vec<_> =
        sizes.iter().map(|(slot, _)| (*slot, call.fleet.job(*slot).ranks())).collect();
    if start_at(call, group, &full, cause) {
        return true;
    }
    let fits =
        |call: &mut Call, sizes: &Sizes| call.dry_run(|call| start_at(call, group, sizes, cause));
    if sizes == full || !fits(call, &sizes) {
        return false;
    }
    for (at, (slot, most)) in full.into_iter().enumerate() {
        let slice_size = call.fleet.job(slot).slice_size;
        let (mut enough, mut too_many) =
            (sizes[at].1.div_ceil(slice_size), most.div_ceil(slice_size) + 1);
        while enough + 1 < too_many {
            let slices = enough.midpoint(too_many);
            sizes[at].1 = most.min(slices * slice_size);
            if fits(call, &sizes) { enough = slices } else { too_many = slices }
        }
        sizes[at].1 = most.min(enough * slice_size);
    }
    start_at(call, group, &sizes, cause)
}

/// Whether the group fits at its least size.
pub fn group_fits(call: &mut Call, group: GroupId) -> bool {
    let sizes = in_order(call.fleet, group);
    call.dry_run(|call| start_at(call, group, &sizes, Cause::Request))
}

fn start_at(call: &mut Call, group: GroupId, sizes: &Sizes, cause: Cause) -> bool {
    let [within, _] = group_levels(call.fleet, group);
    let in_turn = |call: &mut Call, domain: Option<&Range<u32>>| {
        let start = |call: &mut Call| {
            let mut members = sizes.iter();
            let are_started = members.all(|&(slot, ranks)| {
                start_member(call, slot, member_request(call, slot, ranks, domain), cause)
            });
            (are_started && members_fit(call.fleet, sizes)).then_some(())
        };
        call.attempt(start).is_some()
    };
    let Some(level) = within else {
        return in_turn(call, None)
            || each_fits(call, sizes) && start_packed(call, group, sizes, None, cause);
    };
    if !each_fits(call, sizes) {
        return false;
    }
    let (mut packed, mut after) = (0, None);
    let mut try_domain = |call: &mut Call, domain: u32| {
        let racks = call.fleet.topology().racks_in(level, domain);
        has_nodes(call.fleet, sizes, racks.clone())
            && (in_turn(call, Some(&racks)) || {
                packed += 1;
                packed <= DOMAINS_PACKED && start_packed(call, group, sizes, Some(&racks), cause)
            })
    };
    let held = held_racks(call).next().map(|rack| call.fleet.topology().domain_of(level, rack));
    if held.is_some_and(|domain| try_domain(call, domain)) {
        return true;
    }
    while let Some(next) = next_domain(call, sizes, level, after) {
        after = Some(next);
        if try_domain(call, next.1) {
            return true;
        }
    }
    false
}

/// Whether every member has its ranks. One that displaces borrowers may have displaced another.
pub fn members_fit(fleet: &Fleet, sizes: &Sizes) -> bool {
    sizes.iter().all(|(slot, ranks)| fleet.record(*slot).ranks() == *ranks)
}

/// The racks that the claim being served has reserved.
pub(super) fn held_racks<'a>(call: &'a Call) -> impl Iterator<Item = RackId> + 'a {
    let held = call.viewer().and_then(|viewer| call.fleet.holds().of(viewer.turn));
    held.into_iter().flat_map(|held| held.racks())
}

/// Whether each would fit if it were alone, and nothing were reserved.
fn each_fits(call: &mut Call, sizes: &Sizes) -> bool {
    sizes.iter().all(|&(slot, ranks)| {
        let request = member_request(call, slot, ranks, None);
        let request = Request { lane: call.fleet.waiting_lane(slot), view: View::Free, ..request };
        // Its totals are enough, where counting its domains would cost more than trying one.
        if request.within.is_some() && call.fleet.job(slot).size == Size::Nodes(ranks) {
            return call.seen_by(slot, |call| {
                call.fleet.catch_up(request.lane, View::Free);
                most_in_view(call.fleet, &request, View::Free) >= request.slices
            });
        }
        fits(call.fleet, slot, &request)
    })
}

/// The whole nodes that the members want, or with `is_protected` those of the protected ones.
fn nodes_wanted(fleet: &Fleet, sizes: &Sizes, is_protected: bool) -> u32 {
    let counts = |slot: Slot| {
        matches!(fleet.job(slot).size, Size::Nodes(_))
            && !(is_protected && fleet.job(slot).borrows())
    };
    sizes.iter().filter(|(slot, _)| counts(*slot)).map(|(_, ranks)| ranks).sum()
}

fn has_nodes(fleet: &Fleet, sizes: &Sizes, racks: Range<u32>) -> bool {
    let unheld = |rack| {
        let listed = fleet.topology().nodes_in(RackId(rack)).len() as u32;
        listed - (fleet.rack(RackId(rack)).protected | fleet.rack(RackId(rack)).failed).count_ones()
    };
    racks.map(unheld).sum::<u32>() >= nodes_wanted(fleet, sizes, false)
}

/// (fit, domain) for the next domain to try. First come those whose room for the first job's slices
/// would take all the group's nodes, the tightest first. Then come those that hold only its large
/// slices, since most of them fail. For tasks, which need no room, every domain has its turn.
fn next_domain(
    call: &mut Call,
    sizes: &Sizes,
    level: usize,
    after: Option<(u32, u32)>,
) -> Option<(u32, u32)> {
    let (fleet, (first, ranks)) = (&*call.fleet, sizes[0]);
    if matches!(fleet.job(first).size, Size::Gpus(_)) {
        let next = after.map_or(0, |(_, domain)| domain + 1);
        return ((next as usize) < fleet.topology().domain_count(level)).then_some((0, next));
    }
    let (request, borrows) = (member_request(call, first, ranks, None), fleet.job(first).borrows());
    let (size, slices) = if level == fleet.topology().rack_level() {
        (1, nodes_wanted(fleet, sizes, !borrows))
    } else {
        let alike = sizes.iter().filter(|(slot, _)| fleet.job(*slot).borrows() == borrows);
        let size = u32::from(request.slice_size);
        let slices = alike.map(|&(slot, ranks)| match fleet.job(slot).slice_size.min(ranks) {
            own if own >= size => ranks / own,
            _ => 0,
        });
        (request.slice_size, slices.sum())
    };
    let ample = nodes_wanted(fleet, sizes, !borrows).div_ceil(size.into()).max(slices);
    let lane = Lane { owner: 0, ..request.lane };
    let measure = Measure {
        lane,
        view: View::Free,
        slice_size: size,
        spread: false,
        tier: Tier::default(),
        depth: level + 1,
    };
    call.seen_by(first, |call| {
        call.fleet.catch_up(lane, View::Free);
        let ranked = call.fleet.fit_tree(measure).1.ranked(level);
        let from = after.map_or((ample, 0), |(fit, domain)| (fit, domain + 1));
        let scant = |from| ranked.range(from..(ample, 0)).next();
        match from.0 < ample {
            true => scant(from),
            false => ranked.range(from..).next().or_else(|| scant((slices, 0))),
        }
        .copied()
    })
}

/// Starts one member. A borrower that finds no idle room displaces others, if its group is protected.
pub fn start_member(call: &mut Call, slot: Slot, request: Request, cause: Cause) -> bool {
    call.seen_by(slot, |call| {
        let start = |call: &mut Call| {
            open_room(call, slot, &request, 0);
            let is_whole = start_as(call, slot, request.clone(), cause)
                && call.fleet.record(slot).ranks() == request.nodes();
            is_whole.then_some(())
        };
        if call.attempt(start).is_some() {
            return true;
        }
        let request = Request { lane: call.fleet.waiting_lane(slot), ..request };
        request.lane.work == Work::Escorted
            && find_beside_siblings(call.fleet, slot, &request)
                .is_some_and(|racks| start_in(call, slot, request, &racks, cause))
    })
}

/// Finds room that other borrowers may hold, but not those of the job's own group.
fn find_beside_siblings(fleet: &mut Fleet, slot: Slot, request: &Request) -> Option<Vec<RackId>> {
    let siblings = fleet.siblings(slot).filter(|other| fleet.job(*other).borrows());
    let slices = siblings.flat_map(|other| &fleet.record(other).slices);
    let taken: Vec<_> =
        slices.map(|slice| (slice.racks(fleet.topology())[0], slice.len() as i32)).collect();
    taken.iter().for_each(|&(rack, nodes)| fleet.pin(rack, Load::of(nodes, request.lane)));
    let placement = find(fleet, request);
    taken.iter().for_each(|&(rack, nodes)| fleet.pin(rack, Load::of(-nodes, request.lane)));
    Some(placement?.into_vec())
}

/// Starts a member with its slices in these racks. It may fail half way, so it belongs in an attempt.
fn start_in(
    call: &mut Call,
    slot: Slot,
    mut request: Request,
    racks: &[RackId],
    cause: Cause,
) -> bool {
    if request.lane.work == Work::Escorted {
        for &id in racks {
            let exclusive =
                call.fleet.rack(id).askers.as_ref().map_or(0, |askers| askers.borrowed());
            clear_borrowers(
                call,
                slot,
                id,
                if call.fleet.job(slot).exclusive { Mask::MAX } else { exclusive },
            );
        }
    }
    (request.view, request.racks) = (View::Free, Some(racks.to_vec()));
    call.fleet.catch_up(request.lane, View::Free);
    if matches!(call.fleet.job(slot).size, Size::Gpus(_)) {
        return start_as(call, slot, request, cause);
    }
    let wanted = |rack: &RackId| -> u32 {
        let slices = racks.iter().enumerate().filter(|(_, other)| *other == rack);
        slices.map(|(at, _)| u32::from(request.size_of(at))).sum()
    };
    if racks.iter().any(|rack| wanted(rack) > request.room(call.fleet, *rack).into()) {
        return false;
    }
    seat(call, slot, &request, racks);
    call.report_slices(slot, true, ActionKind::Start, cause.into());
    call.fleet.totals().whole >= request.standby
}

fn start_packed(
    call: &mut Call,
    group: GroupId,
    sizes: &Sizes,
    domain: Option<&Range<u32>>,
    cause: Cause,
) -> bool {
    let request = |call: &Call, &(slot, ranks): &(Slot, u32)| Request {
        lane: call.fleet.waiting_lane(slot),
        ..member_request(call, slot, ranks, domain)
    };
    let members: Vec<_> =
        sizes.iter().map(|size| Member { slot: size.0, request: request(call, size) }).collect();
    let packing = call.seen_by(sizes[0].0, |call| {
        let (viewer, held) = (call.viewer(), Vec::from_iter(held_racks(call)));
        pack(call.fleet, group, &members, (viewer, &held), domain)
    });
    let Some(packing) = packing else { return false };
    let start = |call: &mut Call| {
        let are_started = sizes.iter().zip(&packing).all(|(size, racks)| {
            call.seen_by(size.0, |call| start_in(call, size.0, request(call, size), racks, cause))
        });
        (are_started && members_fit(call.fleet, sizes)).then_some(())
    };
    call.attempt(start).is_some()
}
