//! Keeping each claim's reservation whole, and in the racks that will have room soonest.
//!
//! A reservation is made once and then compared only with the racks in which something has ended.
//! An earlier claim may take over a later one's hold, and the later one then looks for another.

mod groups;
mod trades;

use std::collections::BTreeSet;
use std::ops::Range;

use super::candidates::{FEW_RACKS, could_reserve, domains};
use super::needs::{Needs, PARTS};
use super::offers::Offers;
use super::outlook::{Waiter, Want, period};
use super::picker::{Picker, Picks, longest_wait};
use super::timers::{damped_until, reserves_from};
use super::{Change, Claims};
use crate::fleet::{ClaimKind, Fleet, Hold, Part, Turn, Wait};
use crate::index::View;
use crate::load::Load;
use crate::topology::RackId;

/// How often in one pass a claim may give up early racks for later ones.
const MAX_POSTPONEMENTS: u8 = 4;

impl Claims {
    /// Changes a rack's holds, and works out again what those of one side wait for. A claim whose
    /// hold changes or no longer fits is woken.
    pub(super) fn revise(
        &mut self,
        fleet: &mut Fleet,
        rack: RackId,
        side: usize,
        change: impl FnOnce(&mut Vec<Hold>),
    ) {
        let mut holds = fleet.holds().in_rack(rack).to_vec();
        change(&mut holds);
        let (mut ahead, mut known) = (Load::default(), None);
        let (mut losers, mut keeps_less) = (Vec::new(), false);
        holds.retain_mut(|hold| {
            if hold.turn.side() != side {
                return true;
            }
            let (turn, claim) = (hold.turn, &self.open[&hold.turn]);
            let outlook = match known.take() {
                Some((known, outlook)) if known == (turn, hold.slot) => outlook,
                _ => Waiter::for_member(fleet, turn, hold.slot, claim.since, claim.period)
                    .outlook(fleet, rack),
            };
            let nodes = match hold.home {
                None => Some(hold.nodes),
                Some(index) => {
                    let vacancy =
                        super::claim::rescue(turn).and_then(|it| it.vacancy(fleet, index));
                    vacancy
                        .and_then(|it| it.home())
                        .filter(|home| home.0 == rack)
                        .map(|home| home.1)
                }
            };
            let want = nodes.map(|nodes| Want { part: hold.part, nodes, home: hold.home });
            let new = want.and_then(|want| outlook.hold(fleet, ahead, want));
            known = Some(((turn, hold.slot), outlook));
            if new.map(|new| (new.wait, new.first_end)) != Some((hold.wait, hold.first_end)) {
                self.woken.insert(turn);
            }
            let date = |hold: Hold| (hold.wait.prospect, hold.wait.until);
            if new.is_some_and(|new| date(new) > date(*hold)) {
                self.open.get_mut(&turn).expect("the claim is open").is_unplanned = true;
            }
            keeps_less |= new.is_some_and(|new| {
                new.kept != hold.kept && room_left(fleet, rack, &new) > room_left(fleet, rack, hold)
            });
            losers.extend(new.is_none().then_some(turn));
            *hold = new.unwrap_or(*hold);
            ahead = ahead + new.map_or(Load::default(), |new| new.load);
            new.is_some()
        });
        if !losers.is_empty() {
            self.note_for(fleet, side, rack, Change::Enlarged);
        } else if keeps_less {
            // After a backfill a hold may wait for a job that hands back more than it needs.
            self.note_for(fleet, side, rack, Change::Freed);
        }
        if holds != fleet.holds().in_rack(rack) {
            fleet.set_holds(rack, holds);
        }
        // One that is left with no hold must not be taken for one whose search has failed.
        for turn in losers.into_iter().filter(|turn| fleet.holds().of(*turn).is_none()) {
            self.open.get_mut(&turn).expect("the claim is open").is_unplanned = true;
        }
    }

    pub(super) fn release_all(&mut self, fleet: &mut Fleet, turn: Turn) {
        let racks: Vec<_> =
            fleet.holds().of(turn).into_iter().flat_map(|held| held.racks()).collect();
        for rack in racks {
            let others = fleet.holds().in_rack(rack).iter().filter(|hold| hold.turn != turn);
            fleet.set_holds(rack, others.copied().collect());
            self.note_for(fleet, turn.side(), rack, Change::Enlarged);
        }
    }

    fn release_worst(&mut self, fleet: &mut Fleet, turn: Turn, part: Part) {
        if let Some(worst) = fleet.holds().of(turn).and_then(|held| held.worst(part)) {
            self.release(fleet, turn, part, worst);
        }
    }

    fn release(&mut self, fleet: &mut Fleet, turn: Turn, part: Part, (wait, rack): (Wait, RackId)) {
        let is_it = |hold: &Hold| (hold.turn, hold.part, hold.wait) == (turn, part, wait);
        let mut holds = fleet.holds().in_rack(rack).to_vec();
        holds.remove(holds.iter().rposition(is_it).expect("the reservation lists its holds"));
        fleet.set_holds(rack, holds);
        self.note_for(fleet, turn.side(), rack, Change::Enlarged);
    }

    fn take(&mut self, fleet: &mut Fleet, mut picks: Picks) {
        // A hold for a move was weighed without those for swaps, and might not fit behind them.
        picks.sort_by_key(|(rack, hold)| (*rack, hold.home.is_some()));
        for together in picks.chunk_by(|one, next| one.0 == next.0) {
            let (rack, Hold { turn, .. }) = together[0];
            self.revise(fleet, rack, turn.side(), |holds| {
                let at = holds.partition_point(|hold| hold.turn <= turn);
                holds.splice(at..at, together.iter().map(|(_, hold)| *hold));
            });
            self.wake_awaited(fleet, turn, rack);
        }
    }

    /// Brings a claim's reservation up to date, and returns whether it took any new hold.
    pub(super) fn reserve(&mut self, fleet: &mut Fleet, turn: Turn, offers: &mut Offers) -> bool {
        let claim = self.open.get_mut(&turn).expect("the claim is open");
        if fleet.now() < reserves_from(turn, claim) {
            claim.changed.clear();
            return false;
        }
        let is_unplanned = std::mem::take(&mut claim.is_unplanned);
        let now = period(fleet.now() - claim.since);
        let is_new_period = std::mem::replace(&mut claim.period, now) != now;
        let start = fleet.holds().of(turn).map(|held| held.starts_at());
        let group = fleet.waiting_group(turn.slot);
        let has_gained = match Needs::of(fleet, self, turn, &self.open[&turn]) {
            Some(_) if group.is_some() => {
                self.revise_dated(fleet, turn, is_new_period);
                self.reserve_for_group(fleet, turn, offers, is_unplanned || is_new_period)
            }
            Some(needs) => {
                fleet.catch_up(needs.waiter.lane, View::Eventual);
                self.review(fleet, &needs, is_new_period, is_unplanned);
                // What it gives up by postponing is offered to it again, so that must come to an end.
                let may_trade = offers.postponements.get(&turn) < Some(&MAX_POSTPONEMENTS);
                let has_traded = may_trade && is_unplanned && self.look_again(fleet, &needs);
                let has_filled = self.fill(fleet, &needs, offers, is_unplanned);
                let has_traded = (may_trade && self.improve(fleet, &needs, offers))
                    | has_traded
                    | self.rearrange(fleet, &needs);
                if may_trade
                    && (has_filled || has_traded)
                    && self.postpone(fleet, &needs, has_traded)
                {
                    *offers.postponements.entry(turn).or_default() += 1;
                }
                has_filled || has_traded
            }
            None => {
                self.release_all(fleet, turn);
                false
            }
        };
        if turn.kind == ClaimKind::Shrunk {
            fleet.postpone_reservation(turn, damped_until(fleet, turn.slot));
        }
        self.offer_if_later(fleet, turn, start);
        self.open.get_mut(&turn).expect("the claim is open").changed.clear();
        has_gained
    }

    /// A later start than `before` leaves more time for backfill, wherever the claim keeps room idle.
    pub(super) fn offer_if_later(&mut self, fleet: &mut Fleet, turn: Turn, before: Option<f64>) {
        let start = fleet.holds().of(turn).map(|held| held.starts_at());
        if before.is_some() && start > before && start > Some(fleet.now()) {
            fleet.catch_up(fleet.lane_of(turn.slot), View::Unreserved);
            for (_, rack) in fleet.idle_holds(turn..turn.next(), 1).take(FEW_RACKS) {
                self.note_for(fleet, turn.side(), rack, Change::Freed);
            }
        }
    }

    /// Gives up the holds that no longer suit the claim, and works out those that time has changed.
    fn review(
        &mut self,
        fleet: &mut Fleet,
        needs: &Needs,
        is_new_period: bool,
        is_unplanned: bool,
    ) {
        let turn = needs.waiter.turn;
        let Some(held) = fleet.holds().of(turn) else { return };
        let domain = needs.domain(fleet).unwrap_or_default();
        let misfits = |rack: RackId| {
            let own = fleet.holds().in_rack(rack).iter().filter(|hold| hold.turn == turn);
            own.filter(|hold| hold.home.is_none()).any(|hold| {
                let size = needs.want(fleet, hold.part).nodes;
                size > 0 && hold.nodes != size || !needs.permits(fleet, hold.part, &domain, rack)
            })
        };
        // It is enough to check one hold of each part, unless the job is spread or barred from some
        // racks. Any one of its racks may then have been ruled out.
        let mut samples =
            PARTS.into_iter().filter_map(|part| held.worst(part)).map(|(_, rack)| rack);
        if is_unplanned
            && (samples.any(misfits)
                || (needs.request.spread || !needs.request.barred.is_empty())
                    && held.racks().any(misfits))
        {
            return self.release_all(fleet, turn);
        }
        self.revise_dated(fleet, turn, is_new_period);
        for part in PARTS {
            while fleet.holds().of(turn).is_some_and(|held| held.count(part) > needs.count(part)) {
                self.release_worst(fleet, turn, part);
            }
        }
    }

    /// Works out again the holds that time has changed.
    fn revise_dated(&mut self, fleet: &mut Fleet, turn: Turn, is_new_period: bool) {
        let Some(held) = fleet.holds().of(turn) else { return };
        let may_be_too_late = fleet.has_windows_ahead() && turn.kind == ClaimKind::Queued;
        let mut racks: Vec<_> = match is_new_period || may_be_too_late {
            true => held.racks().collect(),
            false => held.racks_dated_before(fleet.now()).collect(),
        };
        racks.sort_unstable();
        racks.dedup();
        racks.iter().for_each(|rack| self.revise(fleet, *rack, turn.side(), |_| {}));
    }

    /// Takes the holds that the claim lacks. If it cannot have all that it needs, it holds nothing.
    fn fill(
        &mut self,
        fleet: &mut Fleet,
        needs: &Needs,
        offers: &mut Offers,
        is_unplanned: bool,
    ) -> bool {
        let turn = needs.waiter.turn;
        let held = fleet.holds().of(turn);
        let missing = PARTS.map(|part| needs.count(part) - held.map_or(0, |held| held.count(part)));
        if missing == [0; 3] {
            return false;
        }
        fleet.catch_up(needs.waiter.lane, View::Eventual);
        let (held, claim) = (fleet.holds().of(turn), &self.open[&turn]);
        let least = needs.request.least_size();
        let wanted = if needs.is_divisible { missing[0].min(1) } else { missing[0] };
        let elsewhere = wanted.saturating_sub(claim.damage.stayers.len() as u32);
        let has_failed = held.is_none() && !is_unplanned && claim.changed.is_empty();
        let widest = needs.waiter.at_widest(fleet);
        let room_in = |rack| widest.eventual_room(fleet, rack);
        if has_failed && !needs.waiter.lane.is_exclusive() && !offers.enlarged.any(least, room_in) {
            return false;
        }
        let has_hope = could_reserve(fleet, needs, claim.damage.all.len(), elsewhere);
        let had_some = held.is_some();
        let picks = match (needs.domain(fleet), needs.request.open_level()) {
            _ if !has_hope => None,
            // Only a domain with an enlarged rack can be better than when all failed.
            (None, Some(level)) if has_failed && needs.standby == 0 && !needs.is_divisible => {
                let domains =
                    offers.enlarged.domains_for(fleet.topology(), (&needs.request, level), room_in);
                domains
                    .into_iter()
                    .find_map(|domain| self.pick_if_roomy(fleet, needs, level, domain))
            }
            (None, Some(level)) => self.pick_domain(fleet, needs, level),
            (domain, _) => {
                Picker::new(fleet, self, needs, &domain.unwrap_or_default()).complete(missing)
            }
        };
        let Some(picks) = picks else {
            let has_slices = fleet.holds().of(turn).is_some_and(|held| held.count(Part::Full) > 0);
            if needs.is_divisible && has_slices && missing[2] == 0 {
                return false;
            }
            self.release_all(fleet, turn);
            // Another domain, or other racks for the standby, may do where these did not.
            return had_some && has_hope && self.fill(fleet, needs, offers, true);
        };
        self.take(fleet, picks);
        true
    }

    /// A whole reservation, for a claim that holds nothing.
    pub(super) fn pick_afresh(&self, fleet: &mut Fleet, needs: &Needs) -> Option<Picks> {
        fleet.catch_up(needs.waiter.lane, View::Eventual);
        match needs.request.open_level() {
            Some(level) => self.pick_domain(fleet, needs, level),
            None => self.pick_in(fleet, needs, &needs.request.range(fleet.topology())),
        }
    }

    fn pick_in(&self, fleet: &Fleet, needs: &Needs, domain: &Range<u32>) -> Option<Picks> {
        Picker::new(fleet, self, needs, domain).complete(PARTS.map(|part| needs.count(part)))
    }

    fn pick_if_roomy(
        &self,
        fleet: &Fleet,
        needs: &Needs,
        level: usize,
        domain: u32,
    ) -> Option<Picks> {
        let racks = fleet.topology().racks_in(level, domain);
        let rooms = racks.clone().map(|rack| needs.waiter.eventual_room(fleet, RackId(rack)));
        let is_roomy = needs.is_divisible || needs.request.fits_rooms(rooms);
        is_roomy.then(|| self.pick_in(fleet, needs, &racks))?
    }

    fn pick_domain(&self, fleet: &mut Fleet, needs: &Needs, level: usize) -> Option<Picks> {
        let [promising, others] = domains(fleet, self, needs, level);
        let pick = |domain| self.pick_if_roomy(fleet, needs, level, domain);
        let best = promising.into_iter().filter_map(pick).min_by_key(longest_wait);
        best.or_else(|| others.into_iter().find_map(pick))
    }
}

/// Runs `pick` as if the claim held nothing, and then gives it back its holds.
fn without_holds<T>(fleet: &mut Fleet, turn: Turn, pick: impl FnOnce(&mut Fleet) -> T) -> T {
    let racks =
        BTreeSet::from_iter(fleet.holds().of(turn).into_iter().flat_map(|held| held.racks()));
    let saved =
        Vec::from_iter(racks.into_iter().map(|id| (id, fleet.holds().in_rack(id).to_vec())));
    for (rack, holds) in &saved {
        fleet.set_holds(*rack, holds.iter().filter(|hold| hold.turn != turn).copied().collect());
    }
    let picks = pick(fleet);
    saved.into_iter().for_each(|(rack, holds)| fleet.set_holds(rack, holds));
    picks
}

/// The most room that a hold leaves to later claims.
fn room_left(fleet: &Fleet, id: RackId, hold: &Hold) -> u8 {
    let (rack, borrows) = (fleet.rack(id), hold.turn.borrows());
    let lane = fleet.rules().widest_lane_of(borrows);
    fleet.rules().room(lane, rack.size, rack.load_for(borrows) + hold.kept)
}
