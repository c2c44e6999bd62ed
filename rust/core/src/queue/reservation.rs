//! The racks that are kept for a job that waits, so that backfill cannot starve it.
//!
//! They are the racks that will have the room soonest. Where jobs gave no duration, a rack in which
//! only later jobs are in the way comes before one in which an earlier job is. So a rack takes later
//! jobs only while they cannot be what delays the job, and stops once they could be.
//!
//! A reservation is kept between cycles and compared only with the racks that have changed since.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::Agenda;
use crate::fleet::{Fleet, Turn};
use crate::index::Lane;
use crate::placement::Request;
use crate::risk::Load;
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

/// What must happen before a rack has some room. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// The bits of the time by which the jobs in the way will have ended, which may be infinite.
    pub until: u64,
    /// Whether one with no known end was there first.
    pub is_behind_earlier: bool,
    nodes: u8,
}

/// A rack's load as its jobs end, soonest first.
struct Outlook {
    rack: RackId,
    stages: SmallVec<[(Wait, Load); 4]>,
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
        let by_room = &fleet.totals.by_empty_room[Lane::Gang as usize];
        let standby = standby.min(by_room[fleet.rules.standby_size.into()..].iter().sum());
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

    /// The racks to keep, and what must happen before the job can start in them.
    pub fn reserve(&self, fleet: &Fleet, agenda: &mut Agenda) -> Option<(Wait, Vec<RackId>)> {
        let earlier =
            agenda.reservations.iter().position(|known| known.arrival == self.turn.arrival);
        let mut racks = BTreeSet::new();
        let mut chosen = None;
        if let Some(earlier) = earlier.map(|position| agenda.reservations.remove(position)) {
            racks = earlier.changed;
            racks.extend(earlier.racks);
            chosen = self.choose(fleet, &racks);
        }
        let (wait, racks) = chosen.or_else(|| {
            racks.extend(self.promising(fleet, agenda));
            self.choose(fleet, &racks).or_else(|| {
                racks.extend(self.healthy(fleet));
                self.choose(fleet, &racks)
            })
        })?;
        let (arrival, changed) = (self.turn.arrival, BTreeSet::new());
        agenda.reservations.push(Reservation { arrival, racks: racks.clone(), changed });
        Some((wait, racks))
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

    fn is_later(&self, turn: Turn) -> bool {
        turn.arrival > self.turn.arrival && turn > self.turn
    }

    /// With `only_later`, the jobs that were there first are taken to stay.
    fn outlook(&self, fleet: &Fleet, id: RackId, only_later: bool) -> Outlook {
        let rack = fleet.rack(id);
        let wait_for = |slot| {
            let (record, turn) = (&fleet.jobs[slot], fleet.jobs.turn(slot));
            // A job that has outrun its duration may run for ever.
            let end = record.ends_at().filter(|end| *end >= fleet.now);

            Wait {
                until: end.unwrap_or(f64::INFINITY).to_bits(),
                is_behind_earlier: end.is_none() && !self.is_later(turn),
                nodes: 0,
            }
        };
        let others = fleet.residents(id, rack.protected, false).filter(|resident| {
            resident.slots.iter().all(|slot| {
                if only_later {
                    self.is_later(fleet.jobs.turn(*slot))
                } else {
                    *slot != self.turn.slot
                }
            })
        });
        let mut stages: SmallVec<[_; 4]> = others
            .map(|resident| {
                let wait =
                    resident.slots.iter().map(|slot| wait_for(*slot)).max().unwrap_or_default();
                (wait, rack.load_on(resident.nodes))
            })
            .collect();
        stages.sort_by_key(|(wait, load)| (*wait, load.nodes()));
        stages.insert(0, Default::default());
        let (mut load, mut nodes) = (rack.load(), 0);
        for stage in &mut stages {
            (load, nodes) = (load - stage.1, nodes + stage.1.nodes() as u8);
            *stage = (Wait { nodes, ..stage.0 }, load);
        }
        Outlook { rack: id, stages }
    }

    fn choose(&self, fleet: &Fleet, racks: &BTreeSet<RackId>) -> Option<(Wait, Vec<RackId>)> {
        let topology = &fleet.topology;
        let level = self.request.open_level();
        let racks: Vec<_> = match level {
            None => racks.iter().copied().collect(),
            Some(level) => (topology.domains_of(level, racks.iter().copied()).into_iter())
                .flat_map(|domain| topology.racks_in(level, domain).map(RackId))
                .collect(),
        };
        let outlooks = |only_later| -> Vec<_> {
            let open = racks.iter().filter(|rack| !fleet.rack(**rack).withheld);
            open.map(|rack| self.outlook(fleet, *rack, only_later)).collect()
        };
        let all = outlooks(false);
        let (wait, mut chosen) = self.choose_among(fleet, &all)?;
        // An earlier job may run for weeks, whatever end it gave. If the room could be had from later
        // jobs alone, those that gave no duration must not keep it meanwhile.
        let is_undated = |wait: &Wait| wait.until == f64::INFINITY.to_bits();
        let waits = || all.iter().flat_map(|outlook| &outlook.stages[1..]).map(|(wait, _)| wait);
        let is_mixed = waits().any(is_undated) && !waits().all(is_undated);
        if (is_mixed || wait.is_behind_earlier && self.standby > 0)
            && let Some((other, racks)) = self.choose_among(fleet, &outlooks(true))
            && (is_undated(&other) || is_undated(&wait))
        {
            if is_undated(&wait) {
                chosen.clear();
            }
            chosen.extend(racks);
            return Some((other, chosen));
        }
        Some((wait, chosen))
    }

    fn choose_among(&self, fleet: &Fleet, outlooks: &[Outlook]) -> Option<(Wait, Vec<RackId>)> {
        let (topology, level) = (&fleet.topology, self.request.open_level());
        let domain = |outlook: &Outlook| level.map(|level| topology.domain_of(level, outlook.rack));
        let for_job = |taken: &[RackId]| {
            let groups = outlooks.chunk_by(|one, next| domain(one) == domain(next));
            groups.filter_map(|group| soonest(fleet, &self.request, group, taken)).min()
        };
        if self.standby == 0 {
            return for_job(&[]);
        }
        // Without its own standby kept too, the job would wait on racks that it may not have.
        let whole = Request::anywhere(Lane::Gang, fleet.rules.standby_size);
        let request = Request { slices: self.standby, spread: true, ..whole };
        let for_standby = |taken: &[RackId]| soonest(fleet, &request, outlooks, taken);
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
type Pick<'a> = &'a dyn Fn(&[RackId]) -> Option<(Wait, Vec<RackId>)>;

/// The racks, ascending, that will hold the request soonest, and the longest of their waits.
fn soonest(
    fleet: &Fleet,
    request: &Request,
    outlooks: &[Outlook],
    taken: &[RackId],
) -> Option<(Wait, Vec<RackId>)> {
    let wait_for = |outlook: &Outlook, nodes: u32| {
        let size = fleet.rack(outlook.rack).size;
        let is_enough =
            |load: Load| u32::from(fleet.rules.reserve.room(size, load, request.is_gang)) >= nodes;
        let stage = outlook.stages.iter().find(|(_, load)| is_enough(*load));
        stage
            .filter(|_| {
                request.permits(&fleet.topology, outlook.rack)
                    && taken.binary_search(&outlook.rack).is_err()
            })
            .map(|(wait, _)| (*wait, outlook.rack))
    };
    let (size, most) =
        (u32::from(request.slice_size), if request.spread { 1 } else { request.slices });
    let mut berths: Vec<_> = (outlooks.iter())
        .flat_map(|outlook| (1..=most).map_while(|slices| wait_for(outlook, slices * size)))
        .collect();
    berths.sort_unstable();
    berths.get(..request.slices as usize)?;
    berths.truncate(request.slices as usize);
    let mut wait = berths.last().map_or(Wait::default(), |(wait, _)| *wait);
    let mut racks: Vec<_> = berths.into_iter().map(|(_, rack)| rack).collect();
    racks.sort_unstable();
    if request.tail > 0 {
        let with_tail = |outlook: &Outlook| {
            let slices = racks.partition_point(|id| *id <= outlook.rack)
                - racks.partition_point(|id| *id < outlook.rack);
            wait_for(outlook, slices as u32 * size + u32::from(request.tail))
                .filter(|_| slices == 0 || !request.spread)
        };
        let (tail_wait, rack) = outlooks.iter().filter_map(with_tail).min()?;
        wait = wait.max(tail_wait);
        racks.insert(racks.partition_point(|id| *id < rack), rack);
    }
    racks.dedup();
    Some((wait, racks))
}
