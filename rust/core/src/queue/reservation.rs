//! The racks that are kept for a job that waits, so that backfill cannot starve it.
//!
//! They are the racks that will have the room soonest. Where jobs gave no duration, a rack in which
//! only later jobs are in the way comes before one in which an earlier job is. So a rack takes later
//! jobs only while they cannot be what delays the job, and stops once they could be.
//!
//! A reservation is kept between cycles and compared only with the racks that have changed since.

use std::collections::BTreeSet;

use super::Agenda;
use super::outlook::{Choice, Outlook, Outlooks, Wait};
use crate::fleet::{Fleet, Turn};
use crate::index::Lane;
use crate::placement::Request;

use crate::topology::RackId;

/// A new reservation compares this many racks of each promising kind, besides two for each slice.
const CANDIDATES: usize = 24;

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    /// The arrival of the job that it is for.
    pub arrival: u64,
    pub racks: Vec<RackId>,
    pub changed: BTreeSet<RackId>,
}

/// A job's wait for room.
pub struct Waiter {
    pub turn: Turn,
    pub request: Request,
    /// The standby slices that must be free as well.
    pub standby: u32,
}

impl Waiter {
    /// For a queued job, or a stalled one's first waiting slice. `None` if waiting is no use, because
    /// too few nodes are healthy.
    pub fn new(fleet: &Fleet, turn: Turn) -> Option<Self> {
        let damaged = fleet.damaged_slices(turn.slot).next();
        let (request, standby) = match damaged {
            Some(index) => (fleet.move_request(turn.slot, index), 0),
            None => {
                let least = fleet.jobs[turn.slot].job.least_ranks();
                (fleet.request(turn.slot, least), fleet.standby_for(turn.slot, least))
            }
        };
        let standby = if standby > 0 { standby.min(fleet.whole_if_empty()) } else { 0 };
        let waiter = Self { turn, request, standby };
        let (request, room) = (&waiter.request, |rack| waiter.final_room(fleet, rack));
        let has_hope = fleet.most_if_empty(request, standby) >= request.slices
            && (request.is_unconstrained() && request.tail == 0
                || fleet.domain_that_fits(request, room).is_some());
        has_hope.then_some(waiter)
    }

    /// The rack's room once all else has left it. A job's own slices will not leave.
    fn final_room(&self, fleet: &Fleet, rack: RackId) -> u8 {
        let is_closed =
            fleet.rack(rack).withheld || self.request.anchors.binary_search(&rack).is_ok();
        if is_closed { 0 } else { fleet.empty_room(self.request.lane, rack) }
    }

    /// The racks to keep, and the earliest end among the jobs that were weighed.
    pub fn reserve(&self, fleet: &Fleet, agenda: &mut Agenda) -> Option<(Choice, f64)> {
        let earlier =
            agenda.reservations.iter().position(|known| known.arrival == self.turn.arrival);
        let (mut racks, before) = match earlier.map(|position| agenda.reservations.remove(position))
        {
            Some(earlier) => (earlier.changed, earlier.racks),
            None => Default::default(),
        };
        racks.extend(&before);
        let chosen = earlier.and_then(|_| self.choose(fleet, &racks));
        let ((wait, racks), first_end) = chosen.or_else(|| {
            racks.extend(self.promising(fleet, agenda));
            self.choose(fleet, &racks).or_else(|| {
                racks.extend(self.healthy(fleet));
                self.choose(fleet, &racks)
            })
        })?;
        agenda.has_shifted |= racks != before;
        let (arrival, changed) = (self.turn.arrival, BTreeSet::new());
        agenda.reservations.push(Reservation { arrival, racks: racks.clone(), changed });
        Some(((wait, racks), first_end))
    }

    fn breadth(&self) -> usize {
        CANDIDATES + 2 * (self.request.count() as usize).saturating_add(self.standby as usize)
    }

    /// The racks with most room, and those whose jobs end soonest.
    fn promising(&self, fleet: &Fleet, agenda: &Agenda) -> Vec<RackId> {
        if let Some(racks) = &self.request.racks {
            return racks.clone();
        }
        if fleet.topology.rack_count() as usize <= self.breadth() {
            return fleet.topology.racks().collect();
        }
        let index = fleet.index(self.request.lane);
        let mut classes: Vec<_> = index.classes(1).collect();
        classes.sort_unstable_by(|one, other| other.cmp(one));
        let roomiest = classes.into_iter().flat_map(|class| index.all(class).map(RackId));
        let ending = agenda.ending.range((fleet.now.to_bits(), Turn::FIRST)..);
        let slices = ending.flat_map(|(_, turn)| &fleet.jobs[turn.slot].slices);
        let soonest = slices.flat_map(|slice| slice.racks(&fleet.topology));
        roomiest.take(self.breadth()).chain(soonest.take(self.breadth())).collect()
    }

    /// Racks that are sure to hold the job in the end.
    fn healthy(&self, fleet: &Fleet) -> Vec<RackId> {
        let range = fleet
            .domain_that_fits(&self.request, |rack| self.final_room(fleet, rack))
            .unwrap_or(0..0);
        let with_room = |size: u8| {
            let racks = range
                .clone()
                .map(RackId)
                .filter(|rack| self.request.permits(&fleet.topology, *rack));
            racks.filter(move |rack| self.final_room(fleet, *rack) >= size).take(self.breadth())
        };
        let is_whole =
            |rack: &RackId| fleet.empty_room(Lane::Gang, *rack) >= fleet.rules.standby_size;
        let standby = fleet.topology.racks().filter(is_whole).take(if self.standby > 0 {
            self.breadth()
        } else {
            0
        });
        with_room(self.request.slice_size)
            .chain(with_room(self.request.least_size()))
            .chain(standby)
            .collect()
    }

    fn choose(&self, fleet: &Fleet, racks: &BTreeSet<RackId>) -> Option<(Choice, f64)> {
        let topology = &fleet.topology;
        let level = self.request.open_level();
        let racks: Vec<_> = match level {
            None => racks.iter().copied().collect(),
            Some(level) => (topology.domains_of(level, racks.iter().copied()).into_iter())
                .flat_map(|domain| topology.racks_in(level, domain).map(RackId))
                .collect(),
        };
        let open = racks.iter().filter(|rack| !fleet.rack(**rack).withheld);
        let all = Outlooks::new(fleet, self.turn, open.copied());
        let (wait, mut chosen) = self.choose_among(fleet, &all)?;
        // An earlier job may run for weeks, whatever end it gave. If the room could be had from later
        // jobs alone, those that gave no duration must not keep it meanwhile.
        let is_mixed = all.waits().any(Wait::is_undated) && !all.waits().all(Wait::is_undated);
        if (is_mixed || wait.is_behind_earlier && self.standby > 0)
            && let Some((other, racks)) = self.choose_among(fleet, &all.of_later_jobs())
            && (other.is_undated() || wait.is_undated())
        {
            if wait.is_undated() {
                chosen.clear();
            }
            chosen.extend(racks);
            return Some(((other, chosen), all.first_end()));
        }
        Some(((wait, chosen), all.first_end()))
    }

    fn choose_among(&self, fleet: &Fleet, outlooks: &Outlooks) -> Option<Choice> {
        let (topology, level) = (&fleet.topology, self.request.open_level());
        let domain = |outlook: &Outlook| level.map(|level| topology.domain_of(level, outlook.rack));
        let for_job = |taken: &[RackId]| {
            let groups = outlooks.racks.chunk_by(|one, next| domain(one) == domain(next));
            groups.filter_map(|group| outlooks.soonest(fleet, &self.request, group, taken)).min()
        };
        if self.standby == 0 {
            return for_job(&[]);
        }
        // Without its own standby kept too, the job would wait on racks that it may not have.
        let whole = Request::anywhere(Lane::Gang, fleet.rules.standby_size);
        let request = Request { slices: self.standby, spread: true, ..whole };
        let for_standby =
            |taken: &[RackId]| outlooks.soonest(fleet, &request, &outlooks.racks, taken);
        let in_order = |first: Pick, second: Pick| {
            let (wait, racks) = first(&[])?;
            let (other_wait, others) = second(&racks)?;
            Some((wait.max(other_wait), [racks, others].concat()))
        };
        [in_order(&for_job, &for_standby), in_order(&for_standby, &for_job)]
            .into_iter()
            .flatten()
            .min()
    }
}

/// Chooses racks, apart from those given.
type Pick<'a> = &'a dyn Fn(&[RackId]) -> Option<Choice>;
