//! The one way in which holdings change.

use super::rack::Owner;
use super::{Fleet, Record, Seat, Slice, Slot};
use crate::bits::{self, Mask, Words};
use crate::error::rarely;
use crate::job::Job;
use crate::load::{Asks, Load, Work};
use crate::topology::{NodeId, RackId};

/// The GPUs of a node that tasks hold. Bit `i` is GPU `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeGpus {
    pub protected: u16,
    pub borrowed: u16,
    /// The part of `protected` that may not be moved.
    pub pinned: u16,
}

/// Which of a rack's masks a job's nodes belong to.
#[derive(Clone, Copy, PartialEq)]
struct Role {
    borrows: bool,
    is_protected: bool,
    is_gang: bool,
    is_rigid: bool,
    is_movable: bool,
    /// Whether it is among its racks' askers.
    asks: bool,
}

impl Role {
    #[inline]
    fn of(record: &Record) -> Self {
        let Record { job, lane, .. } = record;
        Self {
            borrows: job.borrows(),
            is_protected: job.is_protected(),
            is_gang: job.is_gang() && lane.work == Work::Gang,
            is_rigid: record.needs_standby(),
            asks: !(lane.is_plain() && job.managed),
            is_movable: job.movable && job.is_protected(),
        }
    }
}

impl Fleet {
    /// Replaces a slice, and returns the old one. The new one's nodes must be free by then.
    pub fn put(&mut self, slot: Slot, index: u32, slice: Slice) -> Slice {
        let old = std::mem::replace(&mut self.jobs[slot].slices[index as usize], Slice::none());
        let role = Role::of(&self.jobs[slot]);
        self.enter::<false>(role, slot, index, &old);
        let entered = slice.clone();
        self.jobs[slot].slices[index as usize] = slice;
        self.enter::<true>(role, slot, index, &entered);
        old
    }

    /// Gives a job its next slice.
    #[inline(always)]
    pub fn push(&mut self, slot: Slot, slice: Slice) {
        let record = &mut self.jobs[slot];
        let (role, index) = (Role::of(record), record.slices.len() as u32);
        record.slices.push(slice.clone());
        self.enter::<true>(role, slot, index, &slice);
        if index == 0 {
            self.review_choosy(slot);
        }
    }

    pub fn reserve_slices(&mut self, slot: Slot, more: usize) {
        self.jobs[slot].slices.reserve(more);
    }

    /// Takes a job's top slice from it.
    #[inline(always)]
    pub fn pop(&mut self, slot: Slot) -> Slice {
        let record = &mut self.jobs[slot];
        let slice = record.slices.pop().expect("the job has a slice");
        let (role, index) = (Role::of(record), record.slices.len() as u32);
        self.enter::<false>(role, slot, index, &slice);
        if index == 0 {
            self.review_choosy(slot);
        }
        slice
    }

    /// Changes what a job asks for. O(its slices), unless no index reads what has changed.
    pub fn set_job(&mut self, slot: Slot, job: Job) {
        let indexed = |job: &Job| {
            let size = if self.policy.preempt { job.ranks() } else { job.ranks().ilog2() };
            let (lane, is_needy) = self.lane_for(slot, job);
            let kind =
                (job.preemptible, job.managed, job.movable, job.is_gang(), job.is_rigid_gang());
            (kind, lane, is_needy, self.is_choosy(slot, job), job.priority, job.slice_size, size)
        };
        let record = &self.jobs[slot];
        let count = if indexed(&job) == indexed(&record.job) { 0 } else { record.slices.len() };
        let slices: Vec<_> = (0..count).map(|_| self.pop(slot)).collect();
        self.leave_lane(slot);
        let old = std::mem::replace(&mut self.jobs[slot].job, job);
        self.jobs[slot].forgoes_standby = false;
        self.join_lane(slot);
        if let Some(group) = self.jobs[slot].group {
            self.prepare_escort(group);
        }
        if old.avoid() != self.job(slot).avoid() {
            self.read_avoid(slot);
        }
        slices.into_iter().rev().for_each(|slice| self.push(slot, slice));
    }

    /// Counts work in a rack that holds no nodes yet, or with a negative load no longer counts it.
    pub fn pin(&mut self, id: RackId, load: Load) {
        let rack = &mut self.racks[id.0 as usize];
        rack.lost += load.nodes();
        rack.gang_lost += load.gang;
        if !load.asks.is_plain() {
            self.add_asks(id, load.asks);
        }
        self.reindex(id);
    }

    /// Gives the rank on `old` the idle node `new` of the same rack, and returns its job and its
    /// rank. It does what `put` would without reading the slice's other nodes.
    #[inline]
    pub fn exchange(&mut self, old: NodeId, new: NodeId) -> (Slot, u32) {
        let id = self.topology.rack_of(old);
        let (slot, index) = self.owner_in(id, old);
        let (record, rack) = (&mut self.jobs[slot], &self.racks[id.0 as usize]);
        let (role, first_rank) = (Role::of(record), index * record.job.slice_size);
        let (slice, old_bit, new_bit) =
            (&mut record.slices[index as usize], rack.bit(old), rack.bit(new));
        let position = if let Slice::Packed { nodes, .. } = *slice {
            let (position, spare) =
                (bits::count(nodes.mask() & (old_bit - 1)), (new.0 - rack.first) as u8);
            *slice = Slice::Swapped {
                rack: id,
                nodes: Words::of(nodes.mask() ^ old_bit ^ new_bit),
                spare,
                position,
            };
            position.into()
        } else {
            rarely(|| {
                let mut seats = slice.seats(&self.topology);
                let position = seats.iter().position(|seat| *seat == Seat::Held(old));
                let position = position.expect("the owner holds the node");
                seats[position] = Seat::Held(new);
                *slice = Slice::of(&seats, &self.topology);
                position as u32
            })
        };
        self.enter_nodes::<false>(role, [slot, index], id, old_bit);
        self.enter_nodes::<true>(role, [slot, index], id, new_bit);
        self.reindex(id);
        (slot, first_rank + position)
    }

    /// Adds a slice to the masks and indexes, or with `IN` false takes it out.
    #[inline(always)]
    fn enter<const IN: bool>(&mut self, role: Role, slot: Slot, index: u32, slice: &Slice) {
        match *slice {
            Slice::Packed { rack, nodes } | Slice::Swapped { rack, nodes, .. } => {
                self.enter_nodes::<IN>(role, [slot, index], rack, nodes.mask());
                self.reindex(rack);
            }
            Slice::Gpus { seat: Seat::Held(node), gpus } => {
                self.enter_gpus::<IN>(role, slot, node, gpus);
            }
            // A waiting task claims no node: it needs only part of one.
            Slice::Gpus { seat: Seat::Lost { rack: Some(id), .. }, .. } => {
                self.enter_vacancy::<IN>(role, id, slot, index);
            }
            Slice::Gpus { .. } => {}
            Slice::Listed(ref seats) => self.enter_seats::<IN>(role, slot, index, seats),
        }
    }

    #[inline(always)]
    fn enter_nodes<const IN: bool>(&mut self, role: Role, owner: Owner, id: RackId, nodes: Mask) {
        if role.asks {
            self.flip_asker(owner[0], id, nodes);
        }
        let rack = &mut self.racks[id.0 as usize];
        let held = rack.protected | rack.borrowed;
        if !IN {
            rack.in_owner_table &= !nodes;
        } else if held & !(rack.shared | rack.in_owner_table) == 0 {
            rack.tenant = owner;
        } else if rack.tenant != owner {
            rack.in_owner_table |= nodes;
            for run in bits::runs(nodes) {
                self.owners[(rack.first + run.start) as usize..(rack.first + run.end) as usize]
                    .fill(owner);
            }
        }
        assert!(!IN || held & nodes == 0, "a node was given twice");
        if role.borrows {
            rack.borrowed ^= nodes;
            return;
        }
        rack.protected ^= nodes;
        if role.is_gang {
            rack.gang ^= nodes;
        }
        if role.is_movable {
            rack.movable ^= nodes;
        }
        if role.is_rigid {
            let (count, total) = (bits::count(nodes), &mut self.totals.rigid_nodes);
            rack.rigid = if IN { rack.rigid + count } else { rack.rigid - count };
            *total = if IN { *total + u32::from(count) } else { *total - u32::from(count) };
        }
    }

    #[inline(never)]
    fn enter_seats<const IN: bool>(&mut self, role: Role, slot: Slot, index: u32, seats: &[Seat]) {
        let mut rest = seats;
        while let Some(seat) = rest.first() {
            let rack = seat.rack(&self.topology);
            let length = rest.iter().take_while(|seat| seat.rack(&self.topology) == rack).count();
            let (run, later) = rest.split_at(length);
            rest = later;
            let Some(id) = rack else { continue };
            let rack = &mut self.racks[id.0 as usize];
            let nodes = run
                .iter()
                .filter_map(|seat| seat.held())
                .fold(0, |mask, node| mask | rack.bit(node));
            if role.is_protected {
                let claims =
                    (length as i32 - i32::from(bits::count(nodes))) * if IN { 1 } else { -1 };
                rack.lost += claims;
                rack.gang_lost += claims * i32::from(role.is_gang);
                if role.asks {
                    self.add_asks(id, Asks::of(claims, self.jobs[slot].lane_as_resident()));
                }
            }
            if length > bits::count(nodes).into() {
                self.enter_vacancy::<IN>(role, id, slot, index);
            }
            self.enter_nodes::<IN>(role, [slot, index], id, nodes);
        }
        // Only now, since an index may read the slice in all its racks.
        for id in Slice::racks_of(seats, &self.topology) {
            self.reindex(id);
        }
    }

    #[inline(never)]
    fn enter_vacancy<const IN: bool>(&mut self, role: Role, id: RackId, slot: Slot, index: u32) {
        if IN && role.is_protected {
            self.vacancies.insert((id, slot, index));
        } else {
            self.vacancies.remove(&(id, slot, index));
        }
    }

    #[inline(never)]
    fn enter_gpus<const IN: bool>(&mut self, role: Role, slot: Slot, node: NodeId, gpus: u16) {
        let id = self.topology.rack_of(node);
        let rack = &mut self.racks[id.0 as usize];
        let bit = rack.bit(node);
        let [protected, borrowed, pinned] = &mut self.node_gpus[node.0 as usize];
        if IN {
            let held_whole = (rack.protected | rack.borrowed) & !rack.shared & bit != 0;
            assert!(!held_whole && (*protected | *borrowed) & gpus == 0, "a GPU was given twice");
            let first = node.0 as usize * usize::from(self.topology.gpus_per_node());
            bits::ones(gpus.into()).for_each(|gpu| self.gpu_owners[first + gpu as usize] = slot);
        }
        let flags = |protected: u16, borrowed: u16, pinned: u16| {
            [
                protected != 0,
                borrowed != 0,
                protected != 0 && pinned == 0,
                protected | borrowed != 0,
            ]
        };
        let before = flags(*protected, *borrowed, *pinned);
        *(if role.borrows { &mut *borrowed } else { &mut *protected }) ^= gpus;
        if !role.borrows && !role.is_movable {
            *pinned ^= gpus;
        }
        let after = flags(*protected, *borrowed, *pinned);
        if before != after {
            self.totals.thin -= u32::from(rack.has_few_tasks());
            let masks =
                [&mut rack.protected, &mut rack.borrowed, &mut rack.movable, &mut rack.shared];
            for (mask, is_set) in masks.into_iter().zip(after) {
                *mask = if is_set { *mask | bit } else { *mask & !bit };
            }
            self.totals.thin += u32::from(rack.has_few_tasks());
            self.reindex(id);
        }
        // The askers list only the strictest task of a node. So when a task with the policy's
        // reserve leaves, one that asks for less may have to be listed.
        let may_uncover = !IN && after[0] && self.has_asking_tasks;
        if role.asks || may_uncover || self.rack(id).askers.is_some() {
            self.has_asking_tasks |= role.asks;
            self.review_askers(id, node);
        }
        self.reindex_node(id, node);
    }

    #[inline]
    pub fn gpus_of(&self, node: NodeId) -> NodeGpus {
        let [protected, borrowed, pinned] = self.node_gpus[node.0 as usize];
        NodeGpus { protected, borrowed, pinned }
    }
}
