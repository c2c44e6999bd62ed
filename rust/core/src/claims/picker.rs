//! Choosing the holds that a claim lacks. Nothing here changes anything.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Claims;
use super::candidates::sample;
use super::needs::{Needs, PARTS};
use super::outlook::Want;
use crate::fleet::{Fleet, Hold, Part, Wait};
use crate::load::Load;
use crate::topology::RackId;

/// How many racks of each promising kind are weighed, besides one for each slice.
const BREADTH: usize = 4;

/// Holds, and the racks that they are in.
pub(super) type Picks = Vec<(RackId, Hold)>;

/// What ranks a hold among the options: see `add_options`.
type Order = (Wait, bool, bool, u8);

pub(super) fn longest_wait(picks: &Picks) -> Wait {
    picks.iter().map(|(_, hold)| hold.wait).max().unwrap_or_default()
}

pub(super) struct Picker<'a> {
    fleet: &'a Fleet,
    claims: &'a Claims,
    needs: &'a Needs,
    domain: &'a Range<u32>,
    picks: Picks,
    /// By rack: the load of the picks there, and whether any is for the job and for the standby.
    added: BTreeMap<RackId, (Load, [bool; 2])>,
}

impl<'a> Picker<'a> {
    pub fn new(
        fleet: &'a Fleet,
        claims: &'a Claims,
        needs: &'a Needs,
        domain: &'a Range<u32>,
    ) -> Self {
        Self { fleet, claims, needs, domain, picks: Picks::new(), added: BTreeMap::new() }
    }

    /// The holds that promise the shortest waits, `missing` of each part. A claim gets all or none,
    /// unless it is divisible.
    pub fn complete(mut self, missing: [u32; 3]) -> Option<Picks> {
        // The job and its standby may want the same racks, and only one of them have a choice.
        let orders = [PARTS, [Part::Standby, Part::Full, Part::Tail]];
        let is_whole = orders.iter().take(if missing[2] > 0 { 2 } else { 1 }).any(|parts| {
            (self.picks, self.added) = Default::default();
            parts.iter().all(|part| self.pick(*part, missing[*part as usize]))
        });
        let has_standby = self.count(Part::Standby) == missing[2];
        let is_worth =
            self.needs.is_divisible && has_standby && self.picks.len() as u32 > missing[2];
        (is_whole || is_worth).then_some(self.picks)
    }

    fn count(&self, part: Part) -> u32 {
        self.picks.iter().filter(|(_, hold)| hold.part == part).count() as u32
    }

    /// Picks so many holds, or as many as there are. It looks further until it has them all.
    fn pick(&mut self, part: Part, wanted: u32) -> bool {
        if wanted == 0 {
            return true;
        }
        let (fleet, needs) = (self.fleet, self.needs);
        let claim = self.claims.open.get(&needs.waiter.turn).filter(|_| part != Part::Standby);
        let range =
            if part == Part::Standby { &(0..fleet.topology().rack_count()) } else { self.domain };
        let mut effort = (BREADTH + wanted as usize, false);
        let mut options = loop {
            let (racks, is_complete) = match needs.may_leave {
                true => sample(fleet, self.claims, (needs, part), range, effort),
                false => (Vec::new(), effort.1),
            };
            let mut options = Vec::new();
            for rack in racks.into_iter().filter(|rack| needs.permits(fleet, part, range, *rack)) {
                self.add_options(&mut options, rack, needs.want(fleet, part), wanted);
            }
            if let Some(claim) = claim {
                let all = &claim.damage.stayers;
                let slices = if effort.1 || all.len() <= effort.0 { all } else { &claim.changed };
                let homes = slices.iter().filter_map(|index| needs.home(fleet, *index));
                for (rack, want) in homes.filter(|(_, want)| want.part == part) {
                    self.add_options(&mut options, rack, want, 1);
                }
            }
            options.sort_by_key(|(order, ..)| *order);
            if needs.request.apart.is_some() && part != Part::Standby {
                self.keep_apart(&mut options);
            }
            if options.len() >= wanted as usize || is_complete && (effort.1 || claim.is_none()) {
                break options;
            }
            effort = (effort.0 * if effort.1 { 8 } else { 2 }, true);
        };
        options.truncate(wanted as usize);
        let is_enough = options.len() == wanted as usize;
        for (_, rack, hold) in options {
            let (load, kinds) = self.added.entry(rack).or_default();
            *load = *load + hold.load;
            kinds[usize::from(part == Part::Standby)] = true;
            self.picks.push((rack, hold));
        }
        is_enough
    }

    /// Keeps the first option in each domain in which a job that is spread over them holds nothing.
    fn keep_apart(&self, options: &mut Vec<(Order, RackId, Hold)>) {
        let domain =
            |rack: RackId| self.needs.request.kept_apart(self.fleet.topology(), rack).start;
        let picked =
            self.picks.iter().filter(|(_, hold)| hold.part != Part::Standby && hold.home.is_none());
        let mut taken = BTreeSet::from_iter(picked.map(|(rack, _)| domain(*rack)));
        options.retain(|(_, rack, hold)| {
            hold.home.is_some()
                || hold_nearby(self.fleet, self.needs, *rack).is_none()
                    && taken.insert(domain(*rack))
        });
    }

    /// Adds up to `most` holds in a rack, each behind the one before. Among equal waits, a swap comes
    /// first, then a rack that no later claim must give up, and then the tightest.
    fn add_options(
        &self,
        options: &mut Vec<(Order, RackId, Hold)>,
        rack: RackId,
        want: Want,
        most: u32,
    ) {
        let (fleet, waiter) = (self.fleet, &self.needs.waiter);
        let (added, kinds) = self.added.get(&rack).copied().unwrap_or_default();
        let is_alone = want.home.is_none() && self.needs.is_one_to_a_rack(want.part);
        if is_taken(fleet, self.needs, rack, want)
            || is_alone && kinds[usize::from(want.part == Part::Standby)]
        {
            return;
        }
        let holds = fleet.holds().of_side(rack, waiter.turn.borrows());
        let displaces = holds.last().is_some_and(|hold| hold.turn > waiter.turn);
        let free = fleet.index(waiter.lane, crate::index::View::Free).class_of(rack.0).room();
        let (outlook, mut ahead) = (waiter.outlook(fleet, rack), waiter.ahead(fleet, rack) + added);
        for _ in 0..if is_alone { 1 } else { most } {
            let Some(hold) = outlook.hold(fleet, ahead, want) else { break };
            options.push(((hold.wait, want.home.is_none(), displaces, free), rack, hold));
            ahead = ahead + hold.load;
        }
    }
}

/// Whether one of the claim's holds in the rack rules out this one.
pub(super) fn is_taken(fleet: &Fleet, needs: &Needs, rack: RackId, want: Want) -> bool {
    let own = fleet
        .holds()
        .in_rack(rack)
        .iter()
        .filter(|hold| hold.turn == needs.waiter.turn && hold.slot == needs.waiter.slot);
    let is_standby = want.part == Part::Standby;
    own.into_iter().any(|hold| match want.home {
        Some(_) => hold.home == want.home,
        None => needs.is_one_to_a_rack(want.part) && (hold.part == Part::Standby) == is_standby,
    })
}

/// For a job that is spread over domains: its hold in another rack of this one's.
pub(super) fn hold_nearby(fleet: &Fleet, needs: &Needs, rack: RackId) -> Option<(RackId, Hold)> {
    let racks =
        needs.request.kept_apart(fleet.topology(), rack).map(RackId).filter(|other| *other != rack);
    let mut holds =
        racks.flat_map(|id| fleet.holds().in_rack(id).iter().map(move |hold| (id, *hold)));
    holds.find(|(_, hold)| {
        (hold.turn, hold.slot, hold.home) == (needs.waiter.turn, needs.waiter.slot, None)
            && hold.part != Part::Standby
    })
}
