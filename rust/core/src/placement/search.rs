//! From a request to a rack for each slice.

use smallvec::SmallVec;

use super::Request;
use super::capacity::{keeps_standby, most_in_fleet, spare_standby};
use super::domains::{Choice, Chooser};
use super::racks::{Offer, Placement, fill, list_offers, supply, tail_rack};
use super::standby::find_sparing_refuges;
use crate::fleet::Fleet;
use crate::index::{Class, FitTree, Tier, grade};

use crate::topology::RackId;

/// Finds a placement if there is one. It takes `&mut` only to bring caches up to date.
#[inline(always)]
pub fn find(fleet: &mut Fleet, request: &Request) -> Option<Placement> {
    if fleet.has_choosy_jobs() && request.standby > 0 {
        return find_sparing_refuges(fleet, request);
    }
    find_anywhere(fleet, request)
}

/// The same, whichever racks it leaves on standby.
#[inline(always)]
pub(super) fn find_anywhere(fleet: &mut Fleet, request: &Request) -> Option<Placement> {
    fleet.catch_up(request.lane, request.view);
    match plain_rack(fleet, request) {
        Some(rack) => Some(Placement::from_buf_and_len([rack; 4], 1)),
        None => search(fleet, request),
    }
}

/// The best rack for a lone slice that may go anywhere, if the index alone can tell.
#[inline(always)]
pub(super) fn plain_rack(fleet: &Fleet, request: &Request) -> Option<RackId> {
    let (index, size) = (request.index(fleet), request.slice_size);
    let is_lone = request.count() == 1 && request.takes_any_rack();
    if !is_lone || size > fleet.rules().largest_rack {
        return None;
    }
    let class = index.best(size, |class| request.rank(class, size))?;
    let breaks_standby = request.standby == fleet.totals().whole && request.standby > 0;
    let doubtful = grade::TAINTED | grade::CROWDED | if breaks_standby { grade::WHOLE } else { 0 };
    let is_tied = !request.spares_borrowers() && index.has_flag(grade::CROWDED);
    if !request.lane.borrows() && (class.is(doubtful) || is_tied) {
        return None;
    }
    Some(RackId(if request.takes_last(class) { index.last(class) } else { index.first(class) }))
}

#[inline(never)]
fn search(fleet: &mut Fleet, request: &Request) -> Option<Placement> {
    // The fleet's totals refuse most requests that cannot fit, whatever else they ask.
    if most_in_fleet(fleet, request) < request.slices {
        return None;
    }
    // Few racks are barred, so the best domains mostly do without the list.
    let is_only_barred = !request.barred.is_empty() && request.racks.is_none() && !request.spread;
    if is_only_barred
        && let Some(placement) = arrange(fleet, request, None)
        && keeps_standby(fleet, request, &placement)
    {
        return Some(placement);
    }
    let listed = needs_list(fleet, request).then(|| list_offers(fleet, request));
    let placement = arrange(fleet, request, listed.as_deref())?;
    if keeps_standby(fleet, request, &placement) {
        return Some(placement);
    }
    let offers = listed.unwrap_or_else(|| list_offers(fleet, request));
    // Each domain may spend the whole budget, so try to stay in one before spreading it over all.
    let is_free = request.within.is_none() && request.anchors.is_empty() && request.count() > 1;
    let levels = (0..if is_free { fleet.topology().rack_level() } else { 0 }).rev().map(Some);
    levels.chain([request.within]).find_map(|within| {
        let request = Request { within, ..request.clone() };
        arrange(fleet, &request, Some(&spare_standby(fleet, &request, &offers)))
    })
}

/// Whether the indexes count racks that the request may not use.
pub(super) fn needs_list(fleet: &Fleet, request: &Request) -> bool {
    let has_room = |rack: &RackId| request.room(fleet, *rack) >= request.least_size();
    request.racks.is_some()
        || request.apart.is_some()
        || !request.barred.is_empty()
        || request.spread && request.anchors.iter().any(has_room)
}

fn arrange(fleet: &mut Fleet, request: &Request, listed: Option<&[Offer]>) -> Option<Placement> {
    let depth = request.measure(fleet.topology(), Tier::default()).depth;
    let is_lone_slice = request.count() == 1 && request.anchors.is_empty();
    let ranges: Vec<_> = if depth == 0 || is_lone_slice {
        std::iter::once(0..fleet.topology().rack_count()).collect()
    } else {
        let domains = choose_domains(fleet, request, listed)?.domains;
        domains.into_iter().map(|domain| fleet.topology().racks_in(depth - 1, domain)).collect()
    };
    let supply = supply(fleet, request, listed);
    let mut placement = fill(fleet, request, supply, &ranges)?;
    if request.tail > 0 {
        placement.push(tail_rack(fleet, request, supply, &placement)?);
    }
    Some(placement)
}

/// The fewest domains; among those, the ones whose worst rack is best.
fn choose_domains(
    fleet: &mut Fleet,
    request: &Request,
    listed: Option<&[Offer]>,
) -> Option<Choice> {
    let widest = choose_in(fleet, request, listed, Tier::default())?;
    let mut tiers = tiers(fleet, request).into_iter();
    let better = tiers.find_map(|tier| {
        choose_in(fleet, request, listed, tier).filter(|choice| choice.span <= widest.span)
    });
    Some(better.unwrap_or(widest))
}

fn choose_in(
    fleet: &mut Fleet,
    request: &Request,
    listed: Option<&[Offer]>,
    tier: Tier,
) -> Option<Choice> {
    let measure = request.measure(fleet.topology(), tier);
    let own_tree =
        listed.map(|offers| FitTree::new(fleet.topology(), measure, offers.iter().copied()));
    let (fleet, tree) = match &own_tree {
        Some(tree) => (&*fleet, tree),
        None => fleet.fit_tree(measure),
    };
    Chooser { request, supply: supply(fleet, request, listed), tree }.choose()
}

/// Ever wider sets of racks, best first, leaving out those too small or no different.
fn tiers(fleet: &Fleet, request: &Request) -> SmallVec<[Tier; 8]> {
    let index = request.index(fleet);
    let classes: SmallVec<[Class; 32]> = index.classes(request.slice_size).collect();
    let mut tiers = SmallVec::<[Tier; 8]>::new();
    let mut add = |barred, spares| {
        let both = [barred | grade::CROWDED, barred].map(|barred| Tier { barred, spares });
        tiers.extend_from_slice(&both[usize::from(!request.spares_borrowers())..]);
    };
    if request.lane.borrows() {
        tiers.push(Tier { barred: grade::GUARDED, spares: 0 });
    } else {
        if request.slice_size < fleet.rules().standby_size {
            add(grade::TAINTED | grade::WHOLE, 0);
        }
        let fills_racks = request.nodes() >= fleet.rules().standby_size.into();
        let most = classes.iter().map(|class| class.grade() & grade::SPARES).max();
        let most = most.filter(|_| fills_racks).unwrap_or(0);
        (0..=most).rev().for_each(|spares| add(grade::TAINTED, spares));
    }
    let members = |tier: Tier| {
        let measure = request.measure(fleet.topology(), tier);
        classes.iter().filter(move |class| measure.fit(**class) > 0)
    };
    let mut previous = None;
    tiers.retain(|tier| {
        let slices: u32 =
            members(*tier).map(|class| request.fit(class.room()) * index.len_of(*class)).sum();
        let is_new =
            previous.replace(*tier).is_none_or(|before| members(before).ne(members(*tier)));
        is_new && slices >= request.slices && members(*tier).count() < classes.len()
    });
    tiers
}
