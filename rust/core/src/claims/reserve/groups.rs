//! Reserving for a group that waits: for all its members at once, in the turn of its leader.
//!
//! Its members' racks depend on one another, so it trades no single hold. It compares its whole
//! reservation with a fresh one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use super::without_holds;
use crate::call::Terms;
use crate::claims::candidates::domains;
use crate::claims::needs::{Needs, PARTS};
use crate::claims::offers::Offers;
use crate::claims::outlook::Waiter;
use crate::claims::picker::Picks;
use crate::claims::{Claim, Claims};
use crate::fleet::{Fleet, Hold, Part, Prospect, Slot, Turn, Wait};
use crate::index::View;
use crate::placement::{
    Request, group_levels, in_order, request, standby_with, wants_standby, whole_if_empty,
};
use crate::topology::RackId;

/// The waits of some holds, the longest first. Less is better.
fn waits(holds: impl Iterator<Item = Hold>) -> Vec<Wait> {
    let mut waits: Vec<_> = holds.map(|hold| hold.wait).collect();
    waits.sort_unstable_by_key(|wait| Reverse(*wait));
    waits
}

/// What each member needs. The last protected one reserves the standby for all.
fn member_needs(fleet: &Fleet, turn: Turn, claim: &Claim) -> Vec<Needs> {
    let sizes =
        fleet.waiting_group(turn.slot).map(|group| in_order(fleet, group)).unwrap_or_default();
    let rigid = sizes.iter().filter(|(slot, _)| wants_standby(fleet, *slot));
    let standby = match turn.borrows() || fleet.holds().has_standby_before(turn) {
        true => 0,
        false => {
            standby_with(fleet, rigid.map(|(_, ranks)| ranks).sum()).min(whole_if_empty(fleet))
        }
    };
    let last = sizes.iter().rfind(|(slot, _)| !fleet.job(*slot).borrows()).map(|(slot, _)| *slot);
    let needs = |&(slot, ranks): &(Slot, u32)| {
        let waiter = Waiter::for_member(fleet, turn, slot, claim.since, claim.period);
        let request = Request { lane: waiter.lane, ..request(fleet, slot, ranks, Terms::DIRECT) };
        let standby = if Some(slot) == last { standby } else { 0 };
        Needs { waiter, request, standby, may_leave: true, is_divisible: false, moves_group: false }
    };
    sizes.iter().map(needs).collect()
}

impl Claims {
    /// Returns whether it took a new reservation.
    pub(super) fn reserve_for_group(
        &mut self,
        fleet: &mut Fleet,
        turn: Turn,
        offers: &Offers,
        is_unplanned: bool,
    ) -> bool {
        let needs = member_needs(fleet, turn, &self.open[&turn]);
        let held = fleet.holds().of(turn);
        let is_whole = held.is_some_and(|held| {
            PARTS
                .iter()
                .all(|part| held.count(*part) >= needs.iter().map(|it| it.count(*part)).sum())
        });
        let has_news = match held {
            Some(held) if is_whole && held.prospect() == Prospect::Ready => false,
            Some(_) => is_unplanned || !is_whole || offers.freed.has_room(1),
            None => is_unplanned || offers.enlarged.has_room(1),
        };
        if !has_news {
            return false;
        }
        let racks = BTreeSet::from_iter(held.into_iter().flat_map(|held| held.racks()));
        let holds = racks.into_iter().flat_map(|id| fleet.holds().in_rack(id));
        let own = waits(holds.copied().filter(|hold| hold.turn == turn));
        let picks =
            without_holds(fleet, turn, |fleet| self.pick_for_group(fleet, turn, &self.open[&turn]));
        let picks =
            picks.filter(|picks| !is_whole || waits(picks.iter().map(|(_, hold)| *hold)) < own);
        if picks.is_some() || !is_whole {
            self.release_all(fleet, turn);
        }
        picks.map(|picks| self.take(fleet, picks)).is_some()
    }

    /// A whole reservation, for a group that holds nothing.
    pub(in crate::claims) fn pick_for_group(
        &self,
        fleet: &mut Fleet,
        turn: Turn,
        claim: &Claim,
    ) -> Option<Picks> {
        let [within, spread] = group_levels(fleet, fleet.waiting_group(turn.slot)?);
        let pick = |fleet: &mut Fleet, domain| {
            self.pick_each(fleet, member_needs(fleet, turn, claim), domain, spread)
        };
        let Some(level) = within else { return pick(fleet, None) };
        let first = member_needs(fleet, turn, claim).swap_remove(0);
        fleet.catch_up(first.waiter.lane, View::Eventual);
        let [promising, others] = domains(fleet, self, &first, level);
        let mut pick_in = |domain| pick(fleet, Some(fleet.topology().racks_in(level, domain)));
        let best = promising.into_iter().filter_map(&mut pick_in);
        let best = best.min_by_key(|picks| waits(picks.iter().map(|(_, hold)| *hold)));
        best.or_else(|| others.into_iter().find_map(pick_in))
    }

    /// Picks for one member after another, each behind the holds of those before it.
    fn pick_each(
        &self,
        fleet: &mut Fleet,
        members: Vec<Needs>,
        domain: Option<Range<u32>>,
        spread: Option<usize>,
    ) -> Option<Picks> {
        let (mut all, mut saved) = (Picks::new(), Vec::<(RackId, Vec<Hold>)>::new());
        let is_whole = members.into_iter().all(|mut needs| {
            domain.iter().for_each(|domain| needs.request.confine(domain.clone()));
            let taken =
                all.iter().filter(|(_, hold)| spread.is_some() && hold.part != Part::Standby);
            needs.request.barred =
                taken.map(|(rack, _)| fleet.topology().around(spread, *rack)).collect();
            fleet.catch_up(needs.waiter.lane, View::Eventual);
            let picks = match &domain {
                Some(domain)
                    if fleet.topology().around(needs.request.within, RackId(domain.start))
                        == *domain =>
                {
                    self.pick_in(fleet, &needs, domain)
                }
                _ => self.pick_afresh(fleet, &needs),
            };
            for &(rack, hold) in picks.iter().flatten() {
                let mut holds = fleet.holds().in_rack(rack).to_vec();
                saved.push((rack, holds.clone()));
                holds.insert(holds.partition_point(|known| known.turn <= hold.turn), hold);
                fleet.set_holds(rack, holds);
            }
            picks.map(|picks| all.extend(picks)).is_some()
        });
        saved.into_iter().rev().for_each(|(rack, holds)| fleet.set_holds(rack, holds));
        is_whole.then_some(all)
    }
}
