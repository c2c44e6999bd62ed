//! The one way in which holdings change, and the journal that takes changes back.

use super::rack::Owner;
use super::{Fleet, Seat, Slice, Slot};
use crate::bits::{self, Mask};
use crate::error::rarely;
use crate::job::Job;
use crate::topology::{NodeId, RackId};

#[derive(Clone, Debug)]
pub enum Undo {
    Put { slot: Slot, index: u32, slice: Slice },
    Pop { slot: Slot },
}

/// The GPUs of a node that tasks hold. Bit `i` is GPU `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeGpus {
    pub protected: u16,
    pub borrowed: u16,
    /// The part of `protected` that may not be moved.
    pub pinned: u16,
}

/// Which of a rack's masks a job's nodes belong to.
#[derive(Clone, Copy)]
struct Role {
    borrows: bool,
    is_protected: bool,
    is_gang: bool,
    is_rigid: bool,
    is_movable: bool,
}

impl Role {
    #[inline]
    fn of(job: &Job) -> Self {
        Self {
            borrows: job.borrows(),
            is_protected: job.is_protected(),
            is_gang: job.is_gang(),
            is_rigid: job.is_rigid_gang(),
            is_movable: job.movable && job.is_protected(),
        }
    }
}

impl Fleet {
    /// Gives a job its next slice, or replaces one. The new slice's nodes must be free by then.
    pub fn put(&mut self, slot: Slot, index: u32, slice: Slice) {
        let Some(place) = self.jobs[slot].slices.get_mut(index as usize) else {
            return self.push(slot, slice);
        };
        let old = std::mem::replace(place, Slice::Listed(Box::default()));
        let role = Role::of(&self.jobs[slot].job);
        self.enter::<false>(role, slot, index, &old);
        self.enter::<true>(role, slot, index, &slice);
        self.jobs[slot].slices[index as usize] = slice;
        if self.open_trials > 0 {
            self.journal.push(Undo::Put { slot, index, slice: old });
        }
    }

    /// Gives a job its next slice.
    #[inline(always)]
    pub fn push(&mut self, slot: Slot, slice: Slice) {
        let record = &self.jobs[slot];
        self.enter::<true>(Role::of(&record.job), slot, record.slices.len() as u32, &slice);
        self.jobs[slot].slices.push(slice);
        if self.open_trials > 0 {
            rarely(|| self.journal.push(Undo::Pop { slot }));
        }
    }

    /// Takes a job's top slice from it, and returns how many are left.
    #[inline(always)]
    pub fn pop(&mut self, slot: Slot) -> u32 {
        let record = &mut self.jobs[slot];
        let slice = record.slices.pop().expect("the job has a slice");
        let (role, index) = (Role::of(&record.job), record.slices.len() as u32);
        self.enter::<false>(role, slot, index, &slice);
        if self.open_trials > 0 {
            self.journal.push(Undo::Put { slot, index, slice });
        }
        index
    }

    /// `pop` outside a trial, for a job whose only slice is these nodes.
    #[inline(always)]
    pub fn pop_only(&mut self, slot: Slot, rack: RackId, nodes: Mask) {
        let record = &mut self.jobs[slot];
        record.slices.clear();
        let role = Role::of(&record.job);
        self.enter::<false>(role, slot, 0, &Slice::packed(rack, nodes));
    }

    /// Gives the rank on `old` the idle node `new` of the same rack, and returns its place in the
    /// slice. It does what `put` would without reading the slice's other nodes, and is not journalled.
    pub fn exchange(&mut self, old: NodeId, new: NodeId) -> u32 {
        assert!(self.open_trials == 0);
        let (id, (slot, index)) = (self.topology.rack_of(old), self.owner(old));
        let record = &mut self.jobs[slot];
        let (role, slice) = (Role::of(&record.job), &mut record.slices[index as usize]);
        let rack = &self.racks[id.0 as usize];
        let position = match slice {
            Slice::Packed { nodes, .. } => {
                let nodes = nodes.mask();
                let position = bits::count(nodes & (rack.bit(old) - 1)).into();
                let mut seats = Vec::with_capacity(bits::count(nodes).into());
                for run in bits::runs(nodes) {
                    seats.extend(run.map(|bit| Seat::Held(NodeId(rack.first + bit))));
                }
                *slice = Slice::Listed(seats.into());
                Some(position)
            }
            _ => slice.listed().iter().position(|seat| *seat == Seat::Held(old)),
        };
        let (Slice::Listed(seats), Some(position)) = (slice, position) else {
            unreachable!("the owner holds the node whole")
        };
        seats[position] = Seat::Held(new);
        self.enter_nodes::<false>(role, [slot, index], id, self.rack(id).bit(old));
        self.enter_nodes::<true>(role, [slot, index], id, self.rack(id).bit(new));
        self.reindex(id);
        position as u32
    }

    /// Runs `change`, and takes back its holdings and actions if it returns `None`.
    pub fn attempt<T>(&mut self, change: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (journal_length, actions_length) = (self.journal.len(), self.actions.len());
        self.open_trials += 1;
        let outcome = change(self);
        let still_open = self.open_trials - 1;
        if outcome.is_none() {
            self.open_trials = 0;
            for undo in self.journal.split_off(journal_length).into_iter().rev() {
                match undo {
                    Undo::Put { slot, index, slice } => self.put(slot, index, slice),
                    Undo::Pop { slot } => _ = self.pop(slot),
                }
            }
            self.actions.truncate(actions_length);
        }
        self.open_trials = still_open;
        if still_open == 0 {
            self.journal.clear();
        }
        outcome
    }

    /// Runs `change` for its answer alone.
    pub fn dry_run<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let mut answer = None;
        self.attempt(|fleet| {
            answer = Some(change(fleet));
            None::<()>
        });
        answer.expect("the change has run")
    }

    /// Adds a slice to the masks and indexes, or with `IN` false takes it out.
    #[inline(always)]
    fn enter<const IN: bool>(&mut self, role: Role, slot: Slot, index: u32, slice: &Slice) {
        match *slice {
            Slice::Packed { rack, nodes } => {
                self.enter_nodes::<IN>(role, [slot, index], rack, nodes.mask());
                self.reindex(rack);
            }
            Slice::Gpus { seat: Seat::Held(node), gpus } => {
                self.enter_gpus::<IN>(role, slot, node, gpus);
            }
            // A waiting task claims no node: it needs only part of one.
            Slice::Gpus { .. } => self.enter_damage::<IN>(slot, index),
            Slice::Listed(ref seats) => self.enter_seats::<IN>(role, slot, index, seats),
        }
        if self.policy.preempt && role.is_protected {
            self.enter_priority::<IN>(slot, slice);
        }
    }

    #[inline(always)]
    fn enter_nodes<const IN: bool>(&mut self, role: Role, owner: Owner, id: RackId, nodes: Mask) {
        let rack = &mut self.racks[id.0 as usize];
        let held = rack.protected | rack.borrowed;
        if !IN {
            rack.tabled &= !nodes;
        } else if held & !(rack.shared | rack.tabled) == 0 {
            rack.tenant = owner;
        } else if rack.tenant != owner {
            rack.tabled |= nodes;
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
                rack.claims += claims;
                rack.gang_claims += claims * i32::from(role.is_gang);
            }
            self.enter_nodes::<IN>(role, [slot, index], id, nodes);
            self.reindex(id);
        }
        if seats.iter().any(|seat| seat.held().is_none()) {
            self.enter_damage::<IN>(slot, index);
        }
    }

    #[inline(never)]
    fn enter_damage<const IN: bool>(&mut self, slot: Slot, index: u32) {
        let key = (self.jobs.turn(slot), index);
        if IN && self.jobs[slot].job.managed {
            self.damaged.insert(key);
        } else {
            self.damaged.remove(&key);
        }
    }

    #[inline(never)]
    fn enter_priority<const IN: bool>(&mut self, slot: Slot, slice: &Slice) {
        for rack in slice.racks(&self.topology) {
            let key = (self.jobs[slot].job.priority, rack);
            let slices = self.priorities.entry(key).or_insert(0);
            *slices = if IN { *slices + 1 } else { *slices - 1 };
            if *slices == 0 {
                self.priorities.remove(&key);
            }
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
            let masks =
                [&mut rack.protected, &mut rack.borrowed, &mut rack.movable, &mut rack.shared];
            for (mask, is_set) in masks.into_iter().zip(after) {
                *mask = if is_set { *mask | bit } else { *mask & !bit };
            }
            self.reindex(id);
        }
        self.reindex_node(id, node);
    }

    #[inline]
    pub fn gpus_of(&self, node: NodeId) -> NodeGpus {
        let [protected, borrowed, pinned] = self.node_gpus[node.0 as usize];
        NodeGpus { protected, borrowed, pinned }
    }
}
