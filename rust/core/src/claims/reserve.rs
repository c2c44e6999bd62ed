//! Keeping each claim's reservation whole, and in the racks that will have room soonest.
//!
//! A reservation is made once and then compared only with the racks in which something has ended.
//! An earlier claim may take over a later one's hold, and the later one then looks for another.

use std::collections::BTreeSet;
use std::ops::Range;

use super::candidates::{FEW_RACKS, could_reserve, domains, sample};
use super::needs::{Needs, PARTS};
use super::offers::Offers;
use super::outlook::{Waiter, Want, period};
use super::picker::{Picker, Picks, is_taken, longest_wait};
use super::timers::{damped_until, reserves_from};
use super::{Change, Claims};
use crate::bits::Mask;
use crate::fleet::{ClaimKind, Fleet, Hold, Part, Prospect, Turn, Wait};
use crate::index::View;
use crate::risk::Load;
use crate::topology::RackId;

/// How many other domains a job that must stay in one compares with its own, at one visit.
const DOMAINS_COMPARED: usize = 2;
/// How many racks of each promising kind it compares with a hold that has got worse.
const RACKS_COMPARED: usize = 4;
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
        let count = holds.len();
        holds.retain_mut(|hold| {
            if hold.turn.side() != side {
                return true;
            }
            let (turn, claim) = (hold.turn, &self.open[&hold.turn]);
            let outlook = match known.take() {
                Some((known, outlook)) if known == turn => outlook,
                _ => Waiter::new(fleet, turn, claim.since, claim.period).outlook(fleet, rack),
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
            known = Some((turn, outlook));
            if new.map(|new| new.wait) != Some(hold.wait) {
                self.woken.insert(turn);
            }
            let date = |hold: Hold| (hold.wait.prospect, hold.wait.until);
            if new.is_some_and(|new| date(new) > date(*hold)) {
                self.open.get_mut(&turn).expect("the claim is open").is_unplanned = true;
            }
            *hold = new.unwrap_or(*hold);
            ahead = ahead + new.map_or(Load::default(), |new| new.load);
            new.is_some()
        });
        if holds.len() < count {
            self.note_for(fleet, side, rack, Change::Enlarged);
        }
        if holds != fleet.holds().in_rack(rack) {
            fleet.set_holds(rack, holds);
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
        let has_gained = match Needs::of(fleet, self, turn, &self.open[&turn]) {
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
        self.open.get_mut(&turn).expect("the claim is open").changed.clear();
        has_gained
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
        // One hold of each part speaks for all, but for the racks that a spread job has come to.
        let mut samples =
            PARTS.into_iter().filter_map(|part| held.worst(part)).map(|(_, rack)| rack);
        if is_unplanned
            && (samples.any(misfits) || needs.request.spread && held.racks().any(misfits))
        {
            return self.release_all(fleet, turn);
        }
        let mut racks: Vec<_> = match is_new_period {
            true => held.racks().collect(),
            false => held.racks_dated_before(fleet.now()).collect(),
        };
        racks.dedup();
        let start = held.starts_at();
        racks.iter().for_each(|rack| self.revise(fleet, *rack, turn.side(), |_| {}));
        // A later start leaves more time for backfill.
        if fleet.holds().of(turn).is_some_and(|held| held.starts_at() > start) {
            racks.iter().for_each(|rack| self.note_for(fleet, turn.side(), *rack, Change::Freed));
        }
        for part in PARTS {
            while fleet.holds().of(turn).is_some_and(|held| held.count(part) > needs.count(part)) {
                self.release_worst(fleet, turn, part);
            }
        }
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
        if has_failed && !offers.enlarged.any(least, |rack| needs.waiter.eventual_room(fleet, rack))
        {
            return false;
        }
        let has_hope = could_reserve(fleet, needs, claim.damage.all.len(), elsewhere);
        let had_some = held.is_some();
        let picks = match (needs.domain(fleet), needs.request.open_level()) {
            _ if !has_hope => None,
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

    fn pick_in(&self, fleet: &Fleet, needs: &Needs, domain: &Range<u32>) -> Option<Picks> {
        Picker::new(fleet, self, needs, domain).complete(PARTS.map(|part| needs.count(part)))
    }

    pub(super) fn pick_domain(
        &self,
        fleet: &mut Fleet,
        needs: &Needs,
        level: usize,
    ) -> Option<Picks> {
        let [promising, others] = domains(fleet, self, needs, level);
        let pick = |domain| self.pick_in(fleet, needs, &fleet.topology().racks_in(level, domain));
        let best = promising.into_iter().filter_map(pick).min_by_key(longest_wait);
        best.or_else(|| others.into_iter().find_map(pick))
    }

    /// Trades the claim's worst holds for better ones among the offers and its slices' own racks.
    fn improve(&mut self, fleet: &mut Fleet, needs: &Needs, offers: &mut Offers) -> bool {
        let turn = needs.waiter.turn;
        let is_waiting = |fleet: &Fleet| {
            fleet.holds().of(turn).is_some_and(|held| held.prospect() > Prospect::Ready)
        };
        let has_options = offers.freed.has_room(needs.request.least_size())
            || !self.open[&turn].changed.is_empty();
        if !has_options || !is_waiting(fleet) {
            return false;
        }
        let mut has_gained = false;
        for index in self.open[&turn].changed.clone() {
            if let Some((rack, want)) = needs.home(fleet, index) {
                has_gained |= self.trade(fleet, needs, rack, want);
            }
        }
        let Some(domain) = needs.domain(fleet) else { return has_gained };
        let is_bound = needs.request.open_level().is_none() && needs.standby == 0;
        let range = Some(domain.clone()).filter(|_| is_bound && needs.request.within.is_some());
        let most = FEW_RACKS + 2 * needs.request.count() as usize;
        let mut elsewhere = Vec::new();
        for rack in offers.freed.list(needs.request.least_size(), range, most) {
            fleet.catch_up(needs.waiter.lane, View::Eventual);
            let (room, mut trades) = (needs.waiter.eventual_room(fleet, rack), None);
            for part in PARTS.into_iter().filter(|part| needs.count(*part) > 0) {
                let want = needs.want(fleet, part);
                if room >= want.nodes && needs.permits(fleet, part, &domain, rack) {
                    let trades = trades.get_or_insert(0);
                    while self.trade(fleet, needs, rack, want) {
                        *trades += 1;
                    }
                }
            }
            has_gained |= trades > Some(0);
            offers.freed.pass_on(rack, needs.waiter.eventual_room(fleet, rack), trades == Some(0));
            if !domain.contains(&rack.0) && room >= needs.request.slice_size {
                elsewhere.push(rack);
            }
            if !is_waiting(fleet) {
                return has_gained;
            }
        }
        has_gained
            | needs
                .request
                .open_level()
                .is_some_and(|level| self.change_domain(fleet, needs, level, elsewhere))
    }

    /// Once a hold has got worse, a rack that was passed over may be better, though it is not offered.
    fn look_again(&mut self, fleet: &mut Fleet, needs: &Needs) -> bool {
        let held = fleet.holds().of(needs.waiter.turn).filter(|it| it.prospect() > Prospect::Ready);
        let Some(domain) = held.and_then(|_| needs.domain(fleet)) else { return false };
        let mut has_gained = false;
        for part in [Part::Full, Part::Tail].into_iter().filter(|part| needs.count(*part) > 0) {
            fleet.catch_up(needs.waiter.lane, View::Eventual);
            let (racks, _) = sample(fleet, self, (needs, part), &domain, (RACKS_COMPARED, false));
            for rack in racks {
                while needs.permits(fleet, part, &domain, rack)
                    && self.trade(fleet, needs, rack, needs.want(fleet, part))
                {
                    has_gained = true;
                }
            }
        }
        has_gained
    }

    /// The last job that a claim waits for may free more racks than it still needs. It then holds
    /// those, and leaves to others the ones that are free sooner: they would only stand idle.
    fn postpone(&mut self, fleet: &mut Fleet, needs: &Needs, has_traded: bool) -> bool {
        let (waiter, want) = (&needs.waiter, needs.want(fleet, Part::Full));
        let ends = |fleet: &Fleet| {
            let held = fleet.holds().of(waiter.turn)?;
            held.best(Part::Full)
                .zip(held.worst(Part::Full))
                .filter(|(_, (last, _))| last.prospect == Prospect::Soon)
        };
        let domain =
            needs.domain(fleet).filter(|_| !needs.is_divisible && needs.count(Part::Full) > 1);
        let Some(domain) = domain.filter(|_| ends(fleet).is_some()) else { return false };
        let permits = |fleet: &Fleet, rack| needs.permits(fleet, Part::Full, &domain, rack);
        if has_traded {
            // With the racks that it gave up before, it may now do without that job.
            fleet.catch_up(waiter.lane, View::Eventual);
            let breadth = FEW_RACKS.min(needs.count(Part::Full) as usize) / 4;
            for rack in sample(fleet, self, (needs, Part::Full), &domain, (breadth, false)).0 {
                while permits(fleet, rack) && self.trade(fleet, needs, rack, want) {}
            }
        }
        let Some((_, (last, rack))) = ends(fleet) else { return false };
        let residents = fleet.residents(rack, Mask::MAX, waiter.turn.borrows());
        let records = residents.map(|resident| fleet.record(resident.slots[0]));
        let ending =
            records.filter(|record| record.ends_at().map(f64::to_bits) == Some(last.until));
        let slices =
            ending.flat_map(|record| &record.slices).take(2 * needs.count(Part::Full) as usize);
        let mut has_postponed = false;
        for rack in slices.flat_map(|slice| slice.racks(fleet.topology())).collect::<Vec<_>>() {
            let Some((first, _)) = ends(fleet).filter(|((first, _), _)| first.until < last.until)
            else {
                break;
            };
            let hold = waiter.outlook(fleet, rack).hold(fleet, waiter.ahead(fleet, rack), want);
            let is_open =
                permits(fleet, rack) && !is_taken(fleet, needs, rack, want) && rack != first.1;
            if let Some(hold) = hold.filter(|hold| is_open && hold.wait.until == last.until) {
                self.release(fleet, waiter.turn, Part::Full, first);
                self.take(fleet, vec![(rack, hold)]);
                has_postponed = true;
            }
        }
        has_postponed
    }

    /// A hold for a short slice or for the standby may be in the only rack that a full slice could
    /// hope for. No trade mends that, so a claim that has waited long compares a fresh reservation.
    fn rearrange(&mut self, fleet: &mut Fleet, needs: &Needs) -> bool {
        let (waiter, turn) = (&needs.waiter, needs.waiter.turn);
        let held = fleet.holds().of(turn).filter(|_| self.open[&turn].period > 0);
        let worst = held.and_then(|held| held.worst(Part::Full)).map(|(wait, _)| wait.prospect);
        let Some((held, worst)) = held.zip(worst.filter(|it| *it > Prospect::Recent)) else {
            return false;
        };
        let is_better = |rack: RackId| {
            let holds = fleet.holds().of_side(rack, turn.borrows()).iter();
            let ahead = holds
                .filter(|hold| hold.turn < turn || hold.turn == turn && hold.part == Part::Full);
            let ahead = ahead.fold(Load::default(), |sum, hold| sum + hold.load);
            let hold =
                waiter.outlook(fleet, rack).hold(fleet, ahead, needs.want(fleet, Part::Full));
            needs.request.permits(fleet.topology(), rack)
                && hold.is_some_and(|it| it.wait.prospect < worst)
        };
        if !held.racks_from(Part::Tail).any(is_better) {
            return false;
        }
        let (worst, racks) = (held.prospect(), BTreeSet::from_iter(held.racks()));
        let count = PARTS.map(|part| held.count(part)).iter().sum::<u32>() as usize;
        let saved =
            Vec::from_iter(racks.into_iter().map(|id| (id, fleet.holds().in_rack(id).to_vec())));
        for (rack, holds) in &saved {
            fleet
                .set_holds(*rack, holds.iter().filter(|hold| hold.turn != turn).copied().collect());
        }
        fleet.catch_up(waiter.lane, View::Eventual);
        let picks = match needs.request.open_level() {
            Some(level) => self.pick_domain(fleet, needs, level),
            None => self.pick_in(fleet, needs, &needs.request.range(fleet.topology())),
        };
        saved.into_iter().for_each(|(rack, holds)| fleet.set_holds(rack, holds));
        let is_sooner =
            |picks: &Picks| picks.len() >= count && longest_wait(picks).prospect < worst;
        let Some(picks) = picks.filter(is_sooner) else { return false };
        self.release_all(fleet, turn);
        self.take(fleet, picks);
        true
    }

    /// Takes a hold in this rack in place of the worst of its part, if it is better.
    fn trade(&mut self, fleet: &mut Fleet, needs: &Needs, rack: RackId, want: Want) -> bool {
        let waiter = &needs.waiter;
        let worst = fleet.holds().of(waiter.turn).and_then(|held| held.worst(want.part));
        let Some((worst, _)) = worst.filter(|(wait, _)| wait.prospect > Prospect::Ready) else {
            return false;
        };
        let hold = waiter.outlook(fleet, rack).hold(fleet, waiter.ahead(fleet, rack), want);
        let Some(hold) =
            hold.filter(|hold| hold.wait < worst && !is_taken(fleet, needs, rack, want))
        else {
            return false;
        };
        self.release_worst(fleet, waiter.turn, want.part);
        self.take(fleet, vec![(rack, hold)]);
        true
    }

    /// Moves the whole reservation to the domain of one of these racks, if it would be ready sooner.
    fn change_domain(
        &mut self,
        fleet: &mut Fleet,
        needs: &Needs,
        level: usize,
        mut racks: Vec<RackId>,
    ) -> bool {
        let (waiter, want) = (&needs.waiter, needs.want(fleet, Part::Full));
        let Some(held) = fleet.holds().of(waiter.turn) else { return false };
        let waits = [Part::Full, Part::Tail].into_iter().filter_map(|part| held.worst(part));
        let worst = waits.map(|(wait, _)| wait).max().unwrap_or_default();
        racks.retain(|rack| {
            let hold = waiter.outlook(fleet, *rack).hold(fleet, waiter.ahead(fleet, *rack), want);
            hold.is_some_and(|hold| hold.wait < worst)
        });
        fleet.catch_up(waiter.lane, View::Eventual);
        let topology = fleet.topology();
        let missing = [needs.count(Part::Full), needs.count(Part::Tail), 0];
        let pick = |domain| {
            Picker::new(fleet, self, needs, &topology.racks_in(level, domain)).complete(missing)
        };
        let others = topology.domains_of(level, racks).into_iter().take(DOMAINS_COMPARED);
        let best = others.filter_map(pick).min_by_key(longest_wait);
        let Some(picks) = best.filter(|picks| longest_wait(picks) < worst) else { return false };
        for part in [Part::Full, Part::Tail] {
            (0..needs.count(part)).for_each(|_| self.release_worst(fleet, waiter.turn, part));
        }
        self.take(fleet, picks);
        true
    }
}
