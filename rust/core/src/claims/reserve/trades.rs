//! Trading the holds of a whole reservation for ones that are ready sooner, or leave less idle.

use std::ops::Range;

use super::without_holds;
use crate::bits::Mask;
use crate::claims::Claims;
use crate::claims::candidates::{FEW_RACKS, sample};
use crate::claims::needs::{Needs, PARTS};
use crate::claims::offers::Offers;
use crate::claims::outlook::Want;
use crate::claims::picker::{Picker, Picks, hold_nearby, is_taken, longest_wait};
use crate::fleet::{ClaimKind, Fleet, Part, Prospect, Wait};
use crate::index::View;
use crate::load::Load;
use crate::topology::RackId;

/// How many other domains a job that must stay in one compares with its own, at one visit.
const DOMAINS_COMPARED: usize = 2;
/// How many racks of each promising kind it compares with a hold that has got worse.
const RACKS_COMPARED: usize = 4;

impl Claims {
    /// Trades the claim's worst holds for better ones among the offers and its slices' own racks.
    pub(super) fn improve(
        &mut self,
        fleet: &mut Fleet,
        needs: &Needs,
        offers: &mut Offers,
    ) -> bool {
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
        let (mut elsewhere, mut is_fixed) = (Vec::new(), None);
        for rack in offers.freed.list(needs.request.least_size(), range, most) {
            fleet.catch_up(needs.waiter.lane, View::Eventual);
            let (room, mut trades) = (needs.waiter.eventual_room(fleet, rack), None);
            for part in PARTS.into_iter().filter(|part| needs.count(*part) > 0) {
                let want = needs.want(fleet, part);
                if room >= want.nodes && needs.permits(fleet, part, &domain, rack) {
                    if part == Part::Full
                        && *is_fixed.get_or_insert_with(|| has_fixed_start(fleet, needs, &domain))
                    {
                        continue;
                    }
                    let trades = trades.get_or_insert(0);
                    while self.trade(fleet, needs, rack, want) {
                        *trades += 1;
                    }
                }
            }
            has_gained |= trades > Some(0);
            offers.freed.pass_on(
                rack,
                needs.waiter.at_widest(fleet).eventual_room(fleet, rack),
                trades == Some(0),
            );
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
    pub(super) fn look_again(&mut self, fleet: &mut Fleet, needs: &Needs) -> bool {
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
    pub(super) fn postpone(&mut self, fleet: &mut Fleet, needs: &Needs, has_traded: bool) -> bool {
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
            let is_open = permits(fleet, rack)
                && !is_taken(fleet, needs, rack, want)
                && rack != first.1
                && hold_nearby(fleet, needs, rack).is_none();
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
    pub(super) fn rearrange(&mut self, fleet: &mut Fleet, needs: &Needs) -> bool {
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
        let worst = held.prospect();
        let count = PARTS.map(|part| held.count(part)).iter().sum::<u32>() as usize;
        let picks = without_holds(fleet, turn, |fleet| self.pick_afresh(fleet, needs));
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
        let worst = match hold_nearby(fleet, needs, rack)
            .filter(|_| want.part != Part::Standby && want.home.is_none())
        {
            // A domain takes one slice, so only its own hold can be traded.
            Some((other, hold)) => (hold.part == want.part).then_some((hold.wait, other)),
            None => fleet.holds().of(waiter.turn).and_then(|held| held.worst(want.part)),
        };
        let Some((worst, old)) = worst.filter(|(wait, _)| wait.prospect > Prospect::Ready) else {
            return false;
        };
        let hold = waiter.outlook(fleet, rack).hold(fleet, waiter.ahead(fleet, rack), want);
        let Some(hold) =
            hold.filter(|hold| hold.wait < worst && !is_taken(fleet, needs, rack, want))
        else {
            return false;
        };
        self.release(fleet, waiter.turn, want.part, (worst, old));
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

/// Whether no trades could bring a queued job's start forward, so that `postpone` would only undo
/// them. It is worked out only where the racks are few enough to weigh them all.
fn has_fixed_start(fleet: &Fleet, needs: &Needs, domain: &Range<u32>) -> bool {
    let (waiter, want) = (&needs.waiter, needs.want(fleet, Part::Full));
    let Some((last, _)) = fleet.holds().of(waiter.turn).and_then(|held| held.worst(Part::Full))
    else {
        return false;
    };
    if waiter.turn.kind != ClaimKind::Queued
        || last.prospect != Prospect::Soon
        || needs.count(Part::Full) == 1
        || needs.request.apart.is_some()
        || domain.len() > FEW_RACKS
    {
        return false;
    }
    let is_sooner = |wait: Wait| wait < Wait { gpus: 0, ..last };
    let mut sooner = 0;
    for rack in domain.clone().map(RackId) {
        let holds = fleet.holds().in_rack(rack).iter();
        let own = holds.filter(|hold| (hold.turn, hold.part) == (waiter.turn, Part::Full));
        sooner += own.filter(|hold| is_sooner(hold.wait)).count() as u32;
        if waiter.eventual_room(fleet, rack) >= want.nodes
            && needs.permits(fleet, Part::Full, domain, rack)
        {
            let (outlook, mut ahead) = (waiter.outlook(fleet, rack), waiter.ahead(fleet, rack));
            while let Some(hold) = outlook.hold(fleet, ahead, want).filter(|it| is_sooner(it.wait))
            {
                (sooner, ahead) = (sooner + 1, ahead + hold.load);
            }
        }
    }
    sooner < needs.count(Part::Full)
}
