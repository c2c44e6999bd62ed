//! The room that is reserved for claims, rack by rack. `claims` decides what to reserve.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use super::{ClaimKind, Fleet, NEVER, Slot, Turn, TurnMap};
use crate::bits::Mask;
use crate::load::Load;
use crate::topology::RackId;

/// What a hold is for: a slice of full size, a short last one, or one of the standby's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Full,
    Tail,
    Standby,
}

/// What is known of the jobs that must leave before a rack has some room. Earlier is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    #[default]
    Ready,
    /// They gave durations, and end soon.
    Soon,
    /// They started while the claim waited, in a rack whose jobs come and go.
    Recent,
    /// They gave durations, and end much later.
    Distant,
    /// They have run for longer, and may never end.
    Unknown,
}

/// How long a wait for room promises to be. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub prospect: Prospect,
    /// The bits of the time at which the room will be free, or 0 if it is or nobody knows.
    pub until: u64,
    /// The GPUs that must be given up first.
    pub gpus: u16,
}

/// Room in one rack for one slice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub turn: Turn,
    pub part: Part,
    /// For a slice that waits to swap in its own rack: its index.
    pub home: Option<u32>,
    /// The job that it is for: the claim's own, or another member of its group.
    pub slot: Slot,
    pub nodes: u8,
    pub load: Load,
    pub wait: Wait,
    /// If `wait.until` is known, the bits of the earliest end among the jobs that it waits for, and
    /// otherwise 0. A job that outruns that end changes the wait.
    pub first_end: u64,
    /// What later claims must leave free now, for this hold and those ahead of it in the rack. It
    /// is less than their loads where the jobs that they wait for will hand back enough.
    pub kept: Load,
    /// The partly used nodes that it waits for, which later tasks may not join.
    pub closed: Mask,
}

/// The claim for which room is being sought. A hold **binds** it, and so keeps it off that room, if
/// the hold's turn is before `first_unbound` and its claim could start before `ends_at`.
#[derive(Clone, Copy, Debug)]
pub struct Viewer {
    pub turn: Turn,
    /// When its work will have ended; infinite if that is not known.
    pub ends_at: f64,
    /// The first turn whose reservation it may take.
    pub first_unbound: Turn,
}

impl Viewer {
    /// A stalled slice gives way only to a higher priority: a job that does no work at all comes
    /// before its equals' plans.
    pub fn new(turn: Turn, ends_at: f64) -> Self {
        let is_stalled = turn.kind == ClaimKind::Stalled;
        Self {
            turn,
            ends_at,
            first_unbound: if is_stalled { turn.first_of_priority() } else { turn },
        }
    }
}

/// One claim's holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    /// By part.
    holds: [BTreeMap<(Wait, RackId), u32>; 3],
    counts: [u32; 3],
    /// The first and the last end that each hold counts on, by their bits.
    dates: BTreeMap<(u64, RackId), u32>,
    /// The claim will not take the room before this time, even if it is free.
    not_before: f64,
}

impl Reservation {
    pub fn count(&self, part: Part) -> u32 {
        self.counts[part as usize]
    }

    pub fn racks(&self) -> impl Iterator<Item = RackId> + '_ {
        self.holds.iter().flat_map(|holds| holds.keys().map(|(_, rack)| *rack))
    }

    /// The racks in which it still waits for room, those with the longest wait first.
    pub fn awaited_racks(&self) -> impl Iterator<Item = RackId> + '_ {
        let holds = self.holds.iter().flat_map(|holds| {
            holds.keys().rev().take_while(|(wait, _)| wait.prospect > Prospect::Ready)
        });
        holds.map(|(_, rack)| *rack)
    }

    /// The racks of its holds for this part and the later ones.
    pub fn racks_from(&self, part: Part) -> impl Iterator<Item = RackId> + '_ {
        self.holds[part as usize..].iter().flat_map(|holds| holds.keys()).map(|(_, rack)| *rack)
    }

    pub fn worst(&self, part: Part) -> Option<(Wait, RackId)> {
        self.holds[part as usize].last_key_value().map(|(worst, _)| *worst)
    }

    pub fn best(&self, part: Part) -> Option<(Wait, RackId)> {
        self.holds[part as usize].first_key_value().map(|(best, _)| *best)
    }

    pub fn prospect(&self) -> Prospect {
        let waits = [Part::Full, Part::Tail, Part::Standby].map(|part| self.worst(part));
        waits.into_iter().flatten().map(|(wait, _)| wait.prospect).max().unwrap_or_default()
    }

    pub fn not_before(&self) -> f64 {
        self.not_before
    }

    /// The first end of a job that it counts on.
    pub fn first_date(&self) -> Option<f64> {
        self.dates.first_key_value().map(|((bits, _), _)| f64::from_bits(*bits))
    }

    /// The racks in which it counts on an end before this time.
    pub fn racks_dated_before(&self, time: f64) -> impl Iterator<Item = RackId> + '_ {
        self.dates.keys().take_while(move |(bits, _)| *bits < time.to_bits()).map(|(_, rack)| *rack)
    }

    /// Work that ends by this time does not delay the claim.
    pub fn starts_at(&self) -> f64 {
        let last =
            self.dates.last_key_value().map_or(NEVER, |((bits, _), _)| f64::from_bits(*bits));
        last.max(self.not_before)
    }
}

fn tally<K: Ord>(counts: &mut BTreeMap<K, u32>, key: K, change: i32) {
    use std::collections::btree_map::Entry;
    match counts.entry(key) {
        Entry::Vacant(entry) => _ = entry.insert(1),
        Entry::Occupied(entry) if change < 0 && *entry.get() == 1 => _ = entry.remove(),
        Entry::Occupied(mut entry) => *entry.get_mut() = entry.get().wrapping_add_signed(change),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holds {
    /// In the order of their turns.
    by_rack: Vec<Vec<Hold>>,
    by_turn: TurnMap<Reservation>,
    /// The reservations with a known start, by its bits.
    by_start: BTreeSet<(u64, Turn)>,
    with_standby: BTreeSet<Turn>,
}

impl Holds {
    pub(super) fn new(racks: u32) -> Self {
        Self {
            by_rack: vec![Vec::new(); racks as usize],
            by_turn: TurnMap::default(),
            by_start: BTreeSet::new(),
            with_standby: BTreeSet::new(),
        }
    }

    /// Whether borrowers hold any room, or else other work does.
    #[inline]
    pub fn has_any(&self, borrows: bool) -> bool {
        self.by_turn.has_side(borrows)
    }

    #[inline]
    pub fn in_rack(&self, rack: RackId) -> &[Hold] {
        &self.by_rack[rack.0 as usize]
    }

    /// The borrowers' holds in a rack, or else the others.
    #[inline]
    pub fn of_side(&self, rack: RackId, borrows: bool) -> &[Hold] {
        let holds = self.in_rack(rack);
        let (others, borrowers) =
            holds.split_at(holds.partition_point(|hold| !hold.turn.borrows()));
        if borrows { borrowers } else { others }
    }

    pub fn of(&self, turn: Turn) -> Option<&Reservation> {
        self.by_turn.get(&turn)
    }

    pub fn between(
        &self,
        turns: impl RangeBounds<Turn>,
    ) -> impl DoubleEndedIterator<Item = (Turn, &Reservation)> {
        self.by_turn.range(turns)
    }

    /// The claims that will not start before this time.
    pub fn starting_from(&self, time: f64) -> impl Iterator<Item = Turn> + '_ {
        self.by_start.range((time.abs().to_bits(), Turn::first(false))..).map(|(_, turn)| *turn)
    }

    /// Whether a claim before this one has reserved the standby.
    pub fn has_standby_before(&self, turn: Turn) -> bool {
        self.with_standby.first().is_some_and(|first| *first < turn)
    }

    /// The holds in a rack whose room the viewer may not take.
    pub fn binding(&self, viewer: Viewer, rack: RackId) -> impl Iterator<Item = &Hold> {
        let holds = self.of_side(rack, viewer.turn.borrows()).iter();
        holds.take_while(move |hold| hold.turn < viewer.first_unbound).filter(move |hold| {
            viewer.ends_at.is_infinite() || viewer.ends_at > self.by_turn[&hold.turn].starts_at()
        })
    }

    fn change(&mut self, turn: Turn, change: impl FnOnce(&mut Reservation)) {
        let reservation = self.by_turn.get_or_insert_with(turn, || Reservation {
            holds: Default::default(),
            counts: [0; 3],
            dates: BTreeMap::new(),
            not_before: NEVER,
        });
        let summary = |reservation: &Reservation| {
            let start = reservation.starts_at();
            let start = (start > 0.0 && reservation.counts != [0; 3]).then(|| start.to_bits());
            (start, reservation.count(Part::Standby) > 0)
        };
        let before = summary(reservation);
        change(reservation);
        let after = summary(reservation);
        if reservation.counts == [0; 3] {
            self.by_turn.remove(&turn);
        }
        if before.0 != after.0 {
            if let Some(start) = before.0 {
                self.by_start.remove(&(start, turn));
            }
            self.by_start.extend(after.0.map(|start| (start, turn)));
        }
        match (before.1, after.1) {
            (false, true) => _ = self.with_standby.insert(turn),
            (true, false) => _ = self.with_standby.remove(&turn),
            _ => {}
        }
    }

    fn count(&mut self, rack: RackId, hold: &Hold, change: i32) {
        self.change(hold.turn, |reservation| {
            tally(&mut reservation.holds[hold.part as usize], (hold.wait, rack), change);
            let count = &mut reservation.counts[hold.part as usize];
            *count = count.wrapping_add_signed(change);
            if hold.wait.until != 0 {
                tally(&mut reservation.dates, (hold.wait.until, rack), change);
            }
            if hold.first_end != hold.wait.until {
                tally(&mut reservation.dates, (hold.first_end, rack), change);
            }
        });
    }
}

impl Fleet {
    /// Replaces a rack's holds, which must be in the order of their turns.
    pub fn set_holds(&mut self, rack: RackId, holds: Vec<Hold>) {
        let old = std::mem::take(&mut self.holds.by_rack[rack.0 as usize]);
        let same = old.iter().zip(&holds).take_while(|(old, new)| old == new).count();
        holds[same..].iter().for_each(|hold| self.holds.count(rack, hold, 1));
        old[same..].iter().for_each(|hold| self.holds.count(rack, hold, -1));
        self.holds.by_rack[rack.0 as usize] = holds;
        self.mark_stale(rack);
    }

    pub fn postpone_reservation(&mut self, turn: Turn, not_before: f64) {
        self.holds.change(turn, |reservation| reservation.not_before = not_before);
    }
}
