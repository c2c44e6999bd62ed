//! How long a claim would wait for room in a rack, going by the jobs that are there.
//!
//! A job that gave no duration may never end. The best sign that a rack's jobs do end is that they
//! started while the claim was waiting, so such racks come first. One of those may be endless too.
//! So the wait is cut into periods that keep doubling, and only a start in the present period is
//! recent. Sooner or later a period outlasts every job that ends.

use smallvec::SmallVec;

use super::claim::rescue;
use crate::bits::{self, Mask};
use crate::fleet::{ClaimKind, Fleet, Hold, Part, Prospect, Resident, Slot, Turn, Wait};
use crate::job::Size;
use crate::load::{Lane, Load};
use crate::recovery::Vacancy;
use crate::topology::RackId;

const FIRST_PERIOD_S: f64 = 3600.0;
/// A known end is soon if it comes within this long of when the claim began to wait, or within the
/// present period.
const SOON_S: f64 = 86_400.0;

/// The number of the period that a wait of this length is in.
pub(super) fn period(waited_s: f64) -> u8 {
    ((waited_s / FIRST_PERIOD_S) as u64).checked_ilog2().map_or(0, |log| log as u8 + 1)
}

fn period_start_s(period: u8) -> f64 {
    FIRST_PERIOD_S * (1_u64 << period.min(62) >> 1) as f64
}

/// The lane in which a claim waits for one of its jobs.
pub(super) fn waiting_lane(fleet: &Fleet, turn: Turn, slot: Slot) -> Lane {
    rescue(turn).map_or_else(|| fleet.waiting_lane(slot), |rescue| rescue.lane(fleet))
}

/// All about a claim that decides how long it would wait in a rack.
#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub turn: Turn,
    /// The claim's job, or another member of its group.
    pub slot: Slot,
    pub lane: Lane,
    /// The GPUs that it needs of a node that tasks share.
    gpus: u8,
    recent_from: f64,
    soon_until: f64,
    /// When its job would be gone if it were served now.
    pub gone_by: f64,
}

/// The room that one hold is for.
#[derive(Clone, Copy)]
pub(super) struct Want {
    pub part: Part,
    pub nodes: u8,
    /// The slice that would swap, for a hold in its own rack.
    pub home: Option<u32>,
}

/// One resident's leaving.
#[derive(Clone, Copy)]
struct Exit {
    /// Its `gpus` are the resident's own.
    wait: Wait,
    load: Load,
    nodes: Mask,
    /// Its node, if that is shared by tasks.
    shared: Mask,
}

/// A rack's residents that may leave, the soonest first.
pub(super) struct Outlook {
    waiter: Waiter,
    rack: RackId,
    exits: SmallVec<[Exit; 8]>,
}

impl Waiter {
    pub fn new(fleet: &Fleet, turn: Turn, since: f64, period: u8) -> Self {
        Self::for_member(fleet, turn, turn.slot, since, period)
    }

    pub fn for_member(fleet: &Fleet, turn: Turn, slot: Slot, since: f64, period: u8) -> Self {
        let gpus = match fleet.job(slot).size {
            Size::Gpus(gpus) => gpus,
            Size::Nodes(_) => fleet.topology().gpus_per_node(),
        };
        let recent_from = since + period_start_s(period);
        let soon_until = since + period_start_s(period.saturating_add(1)).max(SOON_S);
        let lane = waiting_lane(fleet, turn, slot);
        // An exclusive task shares no node.
        let gpus = if lane.is_exclusive() { fleet.topology().gpus_per_node() } else { gpus };
        let gone_by = match rescue(turn).and_then(|rescue| rescue.floor(fleet)) {
            Some(floor) => fleet.earliest_window(slot, floor),
            None if fleet.has_windows_ahead() => fleet.gone_by(slot),
            None => f64::INFINITY,
        };
        Self { turn, slot, lane, gpus, recent_from, soon_until, gone_by }
    }

    /// The same in the lane with the most room, to learn what is left for any later claim.
    pub fn at_widest(self, fleet: &Fleet) -> Self {
        Self {
            lane: fleet.rules().widest_lane_of(self.turn.borrows()),
            gone_by: fleet.now(),
            ..self
        }
    }

    /// The nodes of a rack that await maintenance, and that it could still use after this wait.
    fn open_after(&self, fleet: &Fleet, rack: RackId, wait: Wait) -> Mask {
        let is_queued = self.turn.kind == ClaimKind::Queued;
        let wait_s = if is_queued { f64::from_bits(wait.until) - fleet.now() } else { 0.0 };
        fleet.open_until(rack, self.gone_by + wait_s.max(0.0))
    }

    /// `None` for a job that will not make way: unmanaged work, and the claim's own.
    pub fn wait_for(&self, fleet: &Fleet, slot: Slot, gpus: u32) -> Option<Wait> {
        let record = fleet.record(slot);
        let is_recent =
            (record.life.started_at, record.arrival) > (self.recent_from, self.turn.arrival);
        // A job that has outrun its duration is as one that gave none.
        let (prospect, until) = match record.ends_at().filter(|end| *end >= fleet.now()) {
            _ if !record.job.managed
                || slot == self.turn.slot
                || fleet.are_siblings(slot, self.turn.slot) && !record.job.borrows() =>
            {
                return None;
            }
            Some(end) if end <= self.soon_until => (Prospect::Soon, end.max(f64::MIN_POSITIVE)),
            Some(end) => (Prospect::Distant, end),
            None => (if is_recent { Prospect::Recent } else { Prospect::Unknown }, 0.0),
        };
        Some(Wait { prospect, until: until.to_bits(), gpus: gpus as u16 })
    }

    fn exit(&self, fleet: &Fleet, id: RackId, resident: &Resident) -> Option<Exit> {
        let (per_node, load) =
            (fleet.topology().gpus_per_node(), fleet.rack(id).load_on(resident.nodes));
        if resident.index.is_some() {
            let gpus = resident.nodes.count_ones() * u32::from(per_node);
            return Some(Exit {
                wait: self.wait_for(fleet, resident.slots[0], gpus)?,
                load,
                nodes: resident.nodes,
                shared: 0,
            });
        }
        // A shared node is of use once enough of its tasks have ended: all, if it may not join them.
        let held: u32 = resident.slots.iter().map(|task| fleet.gpus_held(*task)).sum();
        let wanted = if fleet.admits_task(self.lane, id) { self.gpus } else { per_node };
        let missing = (held + u32::from(wanted)).saturating_sub(per_node.into());
        let waits = resident
            .slots
            .iter()
            .filter_map(|task| self.wait_for(fleet, *task, fleet.gpus_held(*task)));
        let mut waits: SmallVec<[_; 4]> = waits.collect();
        waits.sort_unstable();
        let (mut wait, mut waits) = (Wait::default(), waits.into_iter());
        while u32::from(wait.gpus) < missing {
            wait = then(wait, waits.next()?);
        }
        Some(Exit { wait, load, nodes: resident.nodes, shared: resident.nodes })
    }

    pub fn outlook(&self, fleet: &Fleet, rack: RackId) -> Outlook {
        let borrows = self.turn.borrows();
        let residents = fleet.residents(rack, fleet.may_leave(rack, borrows), borrows);
        let mut exits: SmallVec<[_; 8]> =
            residents.filter_map(|resident| self.exit(fleet, rack, &resident)).collect();
        exits.sort_by_key(|exit| exit.wait);
        Outlook { waiter: *self, rack, exits }
    }

    /// The load of the holds in a rack that are its own or come before it.
    pub fn ahead(&self, fleet: &Fleet, rack: RackId) -> Load {
        let holds = fleet.holds().of_side(rack, self.turn.borrows()).iter();
        holds
            .take_while(|hold| hold.turn <= self.turn)
            .fold(Load::default(), |sum, hold| sum + hold.load)
    }

    /// At most how much more it could reserve in a rack. The eventual view must have caught up.
    pub fn eventual_room(&self, fleet: &Fleet, rack: RackId) -> u8 {
        let mut load = fleet.eventual_load(rack, self.turn.borrows()) + self.ahead(fleet, rack);
        load.available += i32::from(bits::count(fleet.open_until(rack, self.gone_by)));
        fleet.rules().room(self.lane, fleet.rack(rack).size, load)
    }
}

/// The wait for two things, of which the second comes later.
fn then(first: Wait, second: Wait) -> Wait {
    Wait { gpus: first.gpus + second.gpus, ..second }
}

impl Outlook {
    /// A hold behind others of load `ahead`, if the rack will ever have the room.
    pub fn hold(
        &self,
        fleet: &Fleet,
        ahead: Load,
        Want { part, nodes, home }: Want,
    ) -> Option<Hold> {
        let (Waiter { turn, slot, lane, .. }, rack) = (self.waiter, fleet.rack(self.rack));
        let lane = if part == Part::Standby { Lane::GANG } else { lane };
        // Nodes that the job avoids count as taken, whether they are free or will be.
        let avoided =
            if part == Part::Standby { 0 } else { fleet.avoided(slot, self.rack) & rack.usable };
        let taken = |nodes: Mask| Load {
            available: -i32::from(bits::count(nodes & avoided)),
            ..Load::default()
        };
        let unusable = taken(if turn.borrows() { rack.idle() } else { rack.available() });
        let freed_by = |exit: &Exit| exit.load - taken(exit.nodes);
        let (now, wanted) = (rack.load_for(turn.borrows()) + unusable, i32::from(nodes));
        // The nodes that await maintenance are in no load, since few jobs may have them.
        let brief = |wait: Wait, left: Mask| {
            if part == Part::Standby || !fleet.has_windows_ahead() {
                return Load::default();
            }
            let held = rack.protected | if turn.borrows() { rack.borrowed } else { 0 };
            let open =
                self.waiter.open_after(fleet, self.rack, wait) & !fleet.avoided(slot, self.rack);
            Load { available: bits::count(open & (left | !held)).into(), ..Load::default() }
        };
        let has_room = |freed: Load, wait, left| match home {
            // A swap may take any healthy node, whoever else waits for it.
            Some(_) => {
                i32::from(bits::count(rack.available() & !avoided)) - freed.available >= wanted
            }
            None => {
                fleet.rules().room(lane, rack.size, now + ahead - freed + brief(wait, left))
                    >= nodes
            }
        };
        let load = match home {
            // The rack's load counts a lost rank already.
            Some(_)
                if turn.kind == ClaimKind::Stalled
                    && matches!(fleet.job(turn.slot).size, Size::Nodes(_)) =>
            {
                Load::default()
            }
            Some(_) => Load { available: -wanted, ..Load::default() },
            None => Load::of(wanted, lane),
        };
        let (mut wait, mut freed, mut closed) = (Wait::default(), Load::default(), 0);
        let (mut exits, mut first_end, mut left) = (self.exits.iter(), u64::MAX, 0);
        while !has_room(freed, wait, left) {
            let exit = exits.next()?;
            left |= exit.nodes;
            if exit.wait.until != 0 {
                first_end = first_end.min(exit.wait.until);
            }
            (wait, freed, closed) =
                (then(wait, exit.wait), freed + freed_by(exit), closed | exit.shared);
        }
        // With no known ends, any resident may be the first to leave. So count on no more room than
        // the smallest would hand back.
        if matches!(wait.prospect, Prospect::Recent | Prospect::Unknown) {
            freed = self.exits.iter().map(freed_by).max_by_key(|load| load.available)?;
        }
        let first_end = if wait.until == 0 { 0 } else { first_end };
        // The free nodes that it avoids are kept too, or later work might leave it only those.
        let kept = ahead + load + unusable - freed;
        Some(Hold { turn, slot, part, home, nodes, load, wait, first_end, kept, closed })
    }
}

/// Whether the slice's own rack would have the nodes for a swap once other managed jobs had left.
pub(super) fn could_swap(fleet: &Fleet, vacancy: &Vacancy) -> bool {
    vacancy.home().is_some_and(|(rack, nodes)| {
        // The kind of claim makes no difference to a swap, and this kind's `Waiter` is quickest to
        // make.
        let turn = fleet.jobs().turn(vacancy.slot, ClaimKind::Shrunk);
        let want = Want { part: Part::Full, nodes, home: Some(vacancy.index) };
        let outlook = || Waiter::new(fleet, turn, 0.0, 0).outlook(fleet, rack);
        bits::count(fleet.available_to(vacancy.slot, rack)) >= nodes
            || outlook().hold(fleet, Load::default(), want).is_some()
    })
}
