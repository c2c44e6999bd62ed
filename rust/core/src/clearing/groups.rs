//! Making room for a group: for one member after another, and only if all of them then start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::survey::SMALL_FLEET;
use super::{Extent, Victims, evict_for, move_for, reprieve};
use crate::action::Cause;
use crate::call::Call;
use crate::fleet::{Fleet, GroupId, Slot};
use crate::index::View;
use crate::placement::{
    Request, group_fits, group_levels, in_order, member_request, members_fit, start_group,
    start_member,
};
use crate::topology::RackId;

/// For a group that must stay in one domain of a large fleet: how many are tried, and how many of
/// those in which it could start are compared.
const DOMAINS_TRIED: usize = 32;
const DOMAINS_COMPARED: usize = 4;

/// What makes room for one member, and then starts it.
type Clear<'a> = &'a mut dyn FnMut(&mut Call, Slot, &Request, &dyn Fn(&mut Call) -> bool) -> bool;

/// Starts the members at their least sizes. It may fail half way, so it belongs in an attempt.
fn start_each(
    call: &mut Call,
    group: GroupId,
    domain: &Option<Range<u32>>,
    cause: Cause,
    clear: Clear,
) -> Option<()> {
    let sizes = in_order(call.fleet, group);
    let are_started = sizes.iter().all(|&(slot, ranks)| {
        let request = member_request(call, slot, ranks, domain.as_ref());
        let start = |call: &mut Call| start_member(call, slot, request.clone(), cause);
        start(call)
            || call.fleet.job(slot).is_protected()
                && call.seen_by(slot, |call| clear(call, slot, &request, &start))
    });
    (are_started && members_fit(call.fleet, &sizes)).then_some(())
}

/// The domains to try: on a large fleet, those of the `promising` racks. `None` is anywhere.
fn domains(
    fleet: &Fleet,
    group: GroupId,
    promising: impl Iterator<Item = RackId>,
) -> Vec<Option<Range<u32>>> {
    let ([Some(level), _], topology) = (group_levels(fleet, group), fleet.topology()) else {
        return vec![None];
    };
    let range = |domain| Some(topology.racks_in(level, domain));
    if topology.rack_count() <= SMALL_FLEET {
        return (0..topology.domain_count(level) as u32).map(range).collect();
    }
    let mut seen = BTreeSet::new();
    let domains = promising.map(|rack| topology.domain_of(level, rack));
    domains.filter(|domain| seen.insert(*domain)).take(DOMAINS_TRIED).map(range).collect()
}

/// The cheapest of the first few domains that have a `price`.
fn cheapest<T>(
    call: &mut Call,
    domains: Vec<Option<Range<u32>>>,
    mut price: impl FnMut(&mut Call, Option<Range<u32>>) -> Option<(u32, T)>,
) -> Option<T> {
    let most = if call.fleet.topology().rack_count() <= SMALL_FLEET {
        usize::MAX
    } else {
        DOMAINS_COMPARED
    };
    let prices = domains.into_iter().filter_map(|domain| price(call, domain));
    Some(prices.take(most).min_by_key(|(price, _)| *price)?.1)
}

/// Starts a group by moves that restart at most `max_nodes`: by default the policy's limit, or
/// twice what they admit.
pub fn move_for_group(
    call: &mut Call,
    group: GroupId,
    cause: Cause,
    max_nodes: Option<u32>,
) -> bool {
    let nodes: u32 = in_order(call.fleet, group).iter().map(|(_, ranks)| ranks).sum();
    let limit =
        max_nodes.or(call.fleet.policy().defrag_max_nodes).unwrap_or(nodes.saturating_mul(2));
    let first = call.actions().len();
    // The nodes that the moves so far restart, unless they move a job twice.
    let restarted = |call: &Call| {
        let mut movers = BTreeMap::new();
        let mut moves =
            call.actions()[first..].iter().filter(|action| action.cause == Cause::Defrag);
        let is_once =
            moves.all(|action| *movers.entry(action.slot).or_insert(&action.by) == &action.by);
        is_once.then(|| movers.keys().map(|slot| call.fleet.record(*slot).ranks()).sum::<u32>())
    };
    let start = |call: &mut Call, domain: &Option<Range<u32>>| {
        start_each(call, group, domain, cause, &mut |call, slot, request, start| {
            let left = restarted(call).map_or(0, |nodes| limit.saturating_sub(nodes));
            move_for(call, slot, request, (Extent::All, Some(left)), start)
        })?;
        restarted(call)
    };
    let clearable = call.fleet.clearable();
    let mut classes: Vec<_> = clearable.classes(1).collect();
    classes.sort_by_key(|class| (!class.room(), class.grade()));
    let mut domains = domains(
        call.fleet,
        group,
        classes.into_iter().flat_map(|it| clearable.all(it)).map(RackId),
    );
    if domains.len() > 1 {
        let price =
            |call: &mut Call, domain| Some((call.dry_run(|call| start(call, &domain))?, domain));
        domains = Vec::from_iter(cheapest(call, domains, price));
    }
    domains.first().is_some_and(|domain| call.attempt(|call| start(call, domain)).is_some())
}

/// Starts a group by preemption.
pub fn evict_for_group(call: &mut Call, group: GroupId, cause: Cause) -> bool {
    let start = |call: &mut Call, domain: &Option<Range<u32>>| {
        start_each(call, group, domain, cause, &mut |call, slot, request, start| {
            evict_for(call, slot, request, Extent::All, start)
        })
    };
    call.fleet.catch_up_victims(View::Free);
    let (fleet, leader) = (&*call.fleet, call.fleet.leader(group));
    let rooms = (1..=fleet.rules().largest_rack).rev();
    let racks =
        rooms.flat_map(|room| fleet.victims(View::Free).racks(room, fleet.job(leader).priority));
    let domains = domains(fleet, group, racks.map(|(_, rack)| rack));
    let price = |call: &mut Call, domain| {
        let ((), victims) = Victims::of(call, |call| start(call, &domain))?;
        // A victim of a later member may have made room for an earlier one too.
        let victims = reprieve(call, victims, |call| group_fits(call, group));
        Some((victims.gpus(call.fleet), (victims, domain)))
    };
    let Some((victims, domain)) = cheapest(call, domains, price) else { return false };
    let displace = |call: &mut Call| {
        victims.displace(call, leader);
        start_group(call, group, cause).then_some(())
    };
    call.attempt(displace).or_else(|| call.attempt(|call| start(call, &domain))).is_some()
}
