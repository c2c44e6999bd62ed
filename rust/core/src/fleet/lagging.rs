//! The indexes that catch up only when they are asked for. A rack that is emptied and filled again
//! in between costs them nothing, and a fleet in which nothing waits never pays for most of them.
//!
//! They are caches: how far one lags never changes a decision.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use smallvec::SmallVec;

use super::{Fleet, Hold, Rules, Turn, Viewer};
use crate::bits::Mask;
use crate::index::{Class, ClassIndex, Step, Steps, VictimIndex, View, index_number};
use crate::load::{Asks, Lane, Load, Work};
use crate::policy::Policy;
use crate::topology::{NodeId, RackId, Topology};

/// Indexes that catch up together. This is no group of jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Group {
    /// The borrowers' free room.
    Lendable,
    /// The unreserved and the eventual room, of protected work and of borrowers.
    Reserved,
    ReservedByBorrowers,
    Victims,
}

pub(super) const GROUPS: [Group; 4] =
    [Group::Lendable, Group::Reserved, Group::ReservedByBorrowers, Group::Victims];
pub(super) const ALL_STALE: u8 = 15;

/// What the indexes of one side, the borrowers or the rest, know of a rack.
#[derive(Clone, Debug, Default, PartialEq)]
struct Known {
    /// Its load once the side's managed work has left.
    eventual: Load,
    /// Its entries in `idle`.
    idle: Vec<(Turn, u8)>,
}

#[derive(Clone, Debug)]
pub struct Lagging {
    pub(super) stale: [Vec<RackId>; 4],
    /// The most racks by which each group may lag, which bounds what one call has to make up.
    limits: [usize; 4],
    known: [Vec<Known>; 2],
    /// (room, turn, rack) for each hold in a rack that has free room now.
    idle: BTreeSet<(u8, Turn, RackId)>,
    /// The partly used nodes that are not closed, for each side.
    pub(super) open_nodes: [ClassIndex; 2],
    /// The racks whose unreserved room is, for the moment, what one viewer may take.
    revealed: BTreeMap<RackId, Viewer>,
    /// Without reservations, and with each counted as work of its claim's priority.
    victims: [VictimIndex; 2],
    /// (priority, rack) for the lowest protected task of each rack, and the same by rack.
    task_racks: BTreeSet<(i32, RackId)>,
    lowest_tasks: BTreeMap<RackId, i32>,
}

impl Lagging {
    pub(super) fn new(topology: &Topology, policy: &Policy, rules: &Rules) -> Self {
        let racks = topology.rack_count();
        let victims = VictimIndex::new(if policy.preempt { racks } else { 0 }, rules.largest_rack);
        let nodes = || ClassIndex::new(topology.node_count(), topology.gpus_per_node());
        Self {
            stale: Default::default(),
            limits: [4096, usize::MAX, usize::MAX, if policy.preempt { 256 } else { usize::MAX }],
            known: Default::default(),
            idle: BTreeSet::new(),
            open_nodes: [nodes(), nodes()],
            revealed: BTreeMap::new(),
            victims: [victims.clone(), victims],
            task_racks: BTreeSet::new(),
            lowest_tasks: BTreeMap::new(),
        }
    }

    /// For two that have caught up.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        self.revealed.is_empty()
            && (&self.known, &self.idle) == (&other.known, &other.idle)
            && (0..2).all(|at| self.open_nodes[at].agrees_with(&other.open_nodes[at]))
            && (0..2).all(|at| self.victims[at].agrees_with(&other.victims[at]))
            && self.task_racks == other.task_racks
    }
}

impl Fleet {
    #[inline]
    pub(super) fn mark_stale(&mut self, id: RackId) {
        if self.rack(id).stale != ALL_STALE {
            self.list_as_stale(id);
        }
    }

    #[inline(never)]
    fn list_as_stale(&mut self, id: RackId) {
        let fresh = !self.rack(id).stale;
        for group in GROUPS.into_iter().filter(|group| fresh >> *group as u8 & 1 == 1) {
            let stale = &mut self.lagging.stale[group as usize];
            if stale.len() < self.lagging.limits[group as usize] {
                stale.push(id);
                self.racks[id.0 as usize].stale |= 1 << group as u8;
            } else {
                self.update(group, id);
            }
        }
    }

    /// Must come before the lane's index is read in this view.
    #[inline]
    pub fn catch_up(&mut self, lane: Lane, view: View) {
        if lane.borrows() {
            self.catch_up_group(Group::Lendable);
        }
        if view != View::Free {
            let borrows = lane.borrows();
            self.catch_up_group(if borrows { Group::ReservedByBorrowers } else { Group::Reserved });
        }
    }

    /// Must come before `victims` and `task_racks_below`, and only if the policy preempts.
    pub fn catch_up_victims(&mut self, view: View) {
        self.catch_up_group(Group::Victims);
        self.lagging.victims[view as usize].sum_up();
    }

    #[inline]
    pub(super) fn catch_up_group(&mut self, group: Group) {
        while let Some(id) = self.lagging.stale[group as usize].pop() {
            self.racks[id.0 as usize].stale &= !(1 << group as u8);
            self.update(group, id);
        }
    }

    #[inline(always)]
    fn update(&mut self, group: Group, id: RackId) {
        match group {
            Group::Lendable => self.update_lendable(id),
            Group::Reserved => self.update_reserved(id, false),
            Group::ReservedByBorrowers => self.update_reserved(id, true),
            Group::Victims => self.update_victims(id),
        }
    }

    fn update_lendable(&mut self, id: RackId) {
        let class = self.rack(id).class_for_borrowers(&self.rules, Lane::BORROW);
        self.set_class(Lane::BORROW, View::Free, id, class);
    }

    #[inline]
    fn set_class(&mut self, lane: Lane, view: View, id: RackId, class: Class) {
        if self.indexes[index_number(lane, view)].set(id.0, class) {
            self.fits.note(id);
        }
    }

    /// The rack's load once the side's managed work has left, and a grade that grows with the size
    /// of its largest job. A small job is likelier to end, and less likely to be the claim's own.
    fn after_departures(&self, id: RackId, borrows: bool) -> (Load, u8) {
        let (rack, nodes) = (self.rack(id), self.may_leave(id, borrows));
        // Tasks are many, and are read only to find the unmanaged ones. Those are askers, so there
        // are none unless `has_asking_tasks` is set.
        let unread = if self.has_asking_tasks { 0 } else { nodes & rack.shared };
        let (mut load, mut largest) = (rack.load_for(borrows) - rack.load_on(unread), 1);
        for resident in self.residents(id, nodes & !unread, borrows) {
            let jobs = || resident.slots.iter().map(|slot| self.job(*slot));
            if jobs().all(|job| job.managed) {
                load = load - rack.load_on(resident.nodes);
                largest = jobs().map(|job| job.ranks()).fold(largest, u32::max);
            }
        }
        (load, largest.ilog2() as u8)
    }

    fn update_reserved(&mut self, id: RackId, borrows: bool) {
        let side = usize::from(borrows);
        let (eventual, grade) = self.after_departures(id, borrows);
        let holds = self.holds.of_side(id, borrows);
        let unheld = holds.iter().fold(eventual, |load, hold| load + hold.load);
        let binding: SmallVec<[Hold; 2]> = match self.lagging.revealed.get(&id) {
            Some(viewer) if viewer.turn.borrows() == borrows => {
                self.holds.binding(*viewer, id).copied().collect()
            }
            _ => holds.into(),
        };
        let mut lanes: SmallVec<[Lane; 4]> = match borrows {
            true => [Lane::BORROW][..].into(),
            false => {
                [Lane::GANG, Lane::SINGLE][..=usize::from(self.rules.reserve.is_pooled())].into()
            }
        };
        lanes.extend(self.lanes.made.iter().copied().filter(|lane| lane.borrows() == borrows));
        let (size, load) = (self.rack(id).size, self.rack(id).load_for(borrows));
        for lane in lanes {
            let free = self.index(lane, View::Free).class_of(id.0);
            // Seen through an exclusive job's lens, that job's own racks have room.
            let own = Lane { owner: self.lens.owner(), ..lane };
            let is_own = lane.is_exclusive() && load.asks.exclusive > 0 && !load.excludes(own);
            let seen = if is_own { own } else { lane };
            let rooms = binding.iter().map(|hold| self.rules.room(seen, size, load + hold.kept));
            let unreserved = Class::new(rooms.fold(free.room(), u8::min), free.grade());
            self.set_class(lane, View::Unreserved, id, unreserved);
            let room = self.rules.room(lane, size, unheld);
            self.set_class(lane, View::Eventual, id, Class::new(room, grade));
        }
        self.update_open_nodes(id, side, binding.iter().fold(0, |mask, hold| mask | hold.closed));

        let Lagging { known, idle, .. } = &mut self.lagging;
        known[side].resize_with(self.racks.len(), Known::default);
        let known = &mut known[side][id.0 as usize];
        known.eventual = eventual;
        let entries = self.holds.of_side(id, borrows).iter();
        let rules = &self.rules;
        // An exclusive job has room in its own rack, whoever has reserved that.
        let load = Load { asks: Asks { exclusive: 0, owners: 0, ..load.asks }, ..load };
        let widest = Lane { work: if borrows { Work::Borrow } else { Work::Single }, ..Lane::BARE };
        let entries = entries.map(|hold| {
            (hold.turn, rules.room(widest, size, load).max(u8::from(hold.closed != 0)))
        });
        let entries = entries.filter(|(_, room)| *room > 0);
        if entries.clone().ne(known.idle.iter().copied()) {
            for (turn, room) in known.idle.drain(..) {
                idle.remove(&(room, turn, id));
            }
            known.idle.extend(entries);
            idle.extend(known.idle.iter().map(|&(turn, room)| (room, turn, id)));
        }
    }

    fn update_open_nodes(&mut self, id: RackId, side: usize, closed: Mask) {
        let (rack, open) = (&self.racks[id.0 as usize], &mut self.lagging.open_nodes[side]);
        if rack.shared != 0 || open.has_members() {
            for node in self.topology.nodes_in(id) {
                let is_open = rack.shared & !closed & rack.bit(NodeId(node)) != 0;
                open.set(
                    node,
                    if is_open { self.part_used[side].class_of(node) } else { Class::NONE },
                );
            }
        }
    }

    fn update_victims(&mut self, id: RackId) {
        let rack = self.rack(id);
        // (priority, load, nodes) for all that a job of higher priority could clear away.
        let mut leavers = SmallVec::<[(i32, Load, u32); 8]>::new();
        let mut lowest_task = None;
        for resident in self.evictable(id) {
            let jobs = || resident.slots.iter().map(|slot| self.job(*slot));
            let priorities = || jobs().filter(|job| job.managed).map(|job| job.priority);
            if resident.index.is_none() {
                lowest_task = priorities().chain(lowest_task).min();
            }
            if let Some(priority) = priorities().max().filter(|_| jobs().all(|job| job.managed)) {
                let job = self.job(resident.slots[0]);
                let nodes = if job.min_nodes.is_some() { job.slice_size } else { u32::MAX };
                leavers.push((priority, self.load_of(id, &resident), nodes.min(job.ranks())));
            }
        }
        leavers.sort_by_key(|(priority, ..)| *priority);
        let free = self.steps(id, rack.load(), &leavers);
        let holds = self.holds.of_side(id, false);
        let unreserved = holds.last().map_or_else(
            || free.clone(),
            |last| {
                let held = holds.iter().fold(Load::default(), |load, hold| load + hold.load);
                let at = leavers.partition_point(|leaver| leaver.0 <= last.turn.priority());
                leavers.insert(at, (last.turn.priority(), held, 0));
                self.steps(id, rack.load() + held, &leavers)
            },
        );
        let Lagging { victims, task_racks, lowest_tasks, .. } = &mut self.lagging;
        victims[View::Free as usize].set(id, free);
        victims[View::Unreserved as usize].set(id, unreserved);
        if let Some(priority) = lowest_tasks.remove(&id) {
            task_racks.remove(&(priority, id));
        }
        lowest_tasks.extend(lowest_task.map(|priority| (id, priority)));
        task_racks.extend(lowest_task.map(|priority| (priority, id)));
    }

    fn steps(&self, id: RackId, mut load: Load, leavers: &[(i32, Load, u32)]) -> Steps {
        let (mut steps, mut nodes, size) = (Steps::new(), 0, self.rack(id).size);
        let mut add = |priority, load, nodes| {
            let rooms = [Lane::GANG, Lane::BARE].map(|lane| self.rules.room(lane, size, load));
            if rooms != steps.last().map_or([0; 2], |step| step.rooms) {
                steps.push(Step { priority, rooms, nodes });
            }
        };
        add(i64::MIN, load, 0);
        for equals in leavers.chunk_by(|one, next| one.0 == next.0) {
            for leaver in equals {
                (load, nodes) = (load - leaver.1, nodes + leaver.2);
            }
            add(equals[0].0.into(), load, nodes);
        }
        steps
    }

    /// The rack's load once the side's managed work has left. Its side must have caught up.
    pub fn eventual_load(&self, id: RackId, borrows: bool) -> Load {
        self.lagging.known[usize::from(borrows)][id.0 as usize].eventual
    }

    /// (room, rack) for the holds of these claims in racks with this much free room: the tightest
    /// first, and among those the latest claims'.
    pub fn idle_holds(
        &self,
        turns: Range<Turn>,
        least: u8,
    ) -> impl Iterator<Item = (u8, RackId)> + '_ {
        let idle = &self.lagging.idle;
        let next_room =
            |least: u8| Some(idle.range((least, Turn::first(false), RackId(0))..).next()?.0);
        let most = idle.last().map_or(0, |(room, ..)| *room);
        let first =
            if least < most { next_room(least) } else { Some(least).filter(|_| least == most) };
        let rooms = std::iter::successors(first, move |room| {
            (*room < most).then(|| next_room(room + 1))?
        });
        rooms.flat_map(move |room| {
            let range = (room, turns.start, RackId(0))..(room, turns.end, RackId(0));
            idle.range(range).rev().map(|(room, _, rack)| (*room, *rack))
        })
    }

    /// Makes the rack's unreserved room what the viewer may take, until `conceal`.
    pub fn reveal(&mut self, id: RackId, viewer: Viewer) {
        if !self.holds.in_rack(id).is_empty() && self.lagging.revealed.insert(id, viewer).is_none()
        {
            self.mark_stale(id);
        }
    }

    #[inline]
    pub fn conceal(&mut self) {
        while let Some((id, _)) = self.lagging.revealed.pop_first() {
            self.mark_stale(id);
        }
    }

    pub fn victims(&self, view: View) -> &VictimIndex {
        &self.lagging.victims[view as usize]
    }

    /// The racks with a protected task of lower priority, the lowest first.
    pub fn task_racks_below(&self, priority: i32) -> impl Iterator<Item = RackId> + '_ {
        self.lagging.task_racks.range(..(priority, RackId(0))).map(|(_, rack)| *rack)
    }
}
