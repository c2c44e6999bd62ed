//! When racks will have room for a waiting job, going by the durations of the jobs in them.

use std::ops::Range;

use crate::fleet::{Fleet, Slot, Turn};
use crate::placement::Request;
use crate::risk::Load;
use crate::topology::RackId;

/// What must happen before a rack has some room. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// The bits of the time by which the jobs in the way will have ended, which may be infinite.
    pub until: u64,
    /// Whether one with no known end was there first.
    pub is_behind_earlier: bool,
    nodes: u8,
}

impl Wait {
    pub fn is_undated(self) -> bool {
        self.until == f64::INFINITY.to_bits()
    }
}

/// Racks, and what must happen before a job can start in them.
pub type Choice = (Wait, Vec<RackId>);

/// One resident's leaving.
#[derive(Clone, Copy)]
struct Exit {
    /// Its `nodes` are the resident's own.
    wait: Wait,
    load: Load,
    /// Whether it came after the waiting job, and ranks below it.
    is_later: bool,
}

pub struct Outlook {
    pub rack: RackId,
    exits: Range<usize>,
}

pub struct Outlooks {
    pub racks: Vec<Outlook>,
    /// Rack by rack, soonest first.
    exits: Vec<Exit>,
    first_end: f64,
}

impl Outlooks {
    pub fn new(fleet: &Fleet, waiter: Turn, racks: impl Iterator<Item = RackId>) -> Self {
        let wait_for = |slot: Slot| {
            let (record, turn) = (&fleet.jobs[slot], fleet.jobs.turn(slot));
            // A job that has outrun its duration may run for ever.
            let end = record.ends_at().filter(|end| *end >= fleet.now);
            let is_later = turn.arrival > waiter.arrival && turn > waiter;
            (end.unwrap_or(f64::INFINITY).to_bits(), end.is_none() && !is_later, is_later)
        };
        let mut first_end = f64::INFINITY.to_bits();
        let capacity = racks.size_hint().1.unwrap_or(0);
        let (mut outlooks, mut exits) =
            (Vec::with_capacity(capacity), Vec::with_capacity(8 * capacity));
        for id in racks {
            let (rack, start) = (fleet.rack(id), exits.len());
            fleet.each_protected(id, |nodes, slots| {
                if slots.contains(&waiter.slot) {
                    return;
                }
                let (mut latest, mut is_later) = ((0, false), true);
                for (until, is_behind_earlier, later) in slots.iter().map(|slot| wait_for(*slot)) {
                    first_end = first_end.min(until);
                    (latest, is_later) =
                        (latest.max((until, is_behind_earlier)), is_later && later);
                }
                let load = rack.load_on(nodes);
                let wait = Wait {
                    until: latest.0,
                    is_behind_earlier: latest.1,
                    nodes: load.nodes() as u8,
                };
                exits.push(Exit { wait, load, is_later });
            });
            exits[start..].sort_by_key(|exit| exit.wait);
            outlooks.push(Outlook { rack: id, exits: start..exits.len() });
        }
        Self { racks: outlooks, exits, first_end: f64::from_bits(first_end) }
    }

    /// The same if the jobs that were there first stay.
    pub fn of_later_jobs(&self) -> Self {
        let mut exits = Vec::new();
        let keep_later = |outlook: &Outlook| {
            let start = exits.len();
            exits.extend(self.exits[outlook.exits.clone()].iter().filter(|exit| exit.is_later));
            Outlook { rack: outlook.rack, exits: start..exits.len() }
        };
        Self { racks: self.racks.iter().map(keep_later).collect(), exits, ..*self }
    }

    /// Infinite if no job has an end that is still to come.
    pub fn first_end(&self) -> f64 {
        self.first_end
    }

    pub fn waits(&self) -> impl Iterator<Item = Wait> + '_ {
        self.exits.iter().map(|exit| exit.wait)
    }

    /// A rack's room now, and after each exit.
    #[inline]
    fn rooms<'a>(
        &'a self,
        fleet: &'a Fleet,
        request: &Request,
        outlook: &Outlook,
    ) -> impl Iterator<Item = (Wait, u32)> + use<'a> {
        let (rack, is_gang) = (fleet.rack(outlook.rack), request.is_gang);
        let mut exits = self.exits[outlook.exits.clone()].iter();
        let next = move |&(wait, load): &(Wait, Load)| {
            let exit = exits.next()?;
            Some((Wait { nodes: wait.nodes + exit.wait.nodes, ..exit.wait }, load - exit.load))
        };
        std::iter::successors(Some((Wait::default(), rack.load())), next).map(
            move |(wait, load)| (wait, fleet.rules.reserve.room(rack.size, load, is_gang).into()),
        )
    }

    /// Those of the racks that will hold the request soonest, ascending, and the longest of their waits.
    pub fn soonest(
        &self,
        fleet: &Fleet,
        request: &Request,
        among: &[Outlook],
        taken: &[RackId],
    ) -> Option<Choice> {
        let open = || {
            among.iter().filter(|outlook| {
                request.permits(&fleet.topology, outlook.rack)
                    && taken.binary_search(&outlook.rack).is_err()
            })
        };
        let (size, most) =
            (u32::from(request.slice_size), if request.spread { 1 } else { request.slices });
        // (wait, rack, slices): each is the room for so many more slices.
        let mut berths = Vec::with_capacity(among.len());
        for outlook in open() {
            let mut listed = 0;
            for (wait, room) in self.rooms(fleet, request, outlook) {
                if room >= (listed + 1) * size {
                    let fit = (room / size).min(most);
                    berths.push((wait, outlook.rack, fit - listed));
                    listed = fit;
                    if listed == most {
                        break;
                    }
                }
            }
        }
        if berths.len() > request.slices as usize {
            berths.select_nth_unstable(request.slices as usize);
            berths.truncate(request.slices as usize);
        }
        berths.sort_unstable();
        let (mut wait, mut racks) = (Wait::default(), Vec::with_capacity(request.count() as usize));
        for (until, rack, slices) in berths {
            let wanted = request.slices as usize - racks.len();
            if wanted > 0 {
                racks.extend(std::iter::repeat_n(rack, wanted.min(slices as usize)));
                wait = until;
            }
        }
        (racks.len() == request.slices as usize).then_some(())?;
        racks.sort_unstable();
        if request.tail > 0 {
            let with_tail = |outlook: &Outlook| {
                let slices = racks.partition_point(|id| *id <= outlook.rack)
                    - racks.partition_point(|id| *id < outlook.rack);
                let nodes = slices as u32 * size + u32::from(request.tail);
                let (wait, _) =
                    self.rooms(fleet, request, outlook).find(|(_, room)| *room >= nodes)?;
                (slices == 0 || !request.spread).then_some((wait, outlook.rack))
            };
            let (tail_wait, rack) = open().filter_map(with_tail).min()?;
            wait = wait.max(tail_wait);
            racks.insert(racks.partition_point(|id| *id < rack), rack);
        }
        racks.dedup();
        Some((wait, racks))
    }
}
