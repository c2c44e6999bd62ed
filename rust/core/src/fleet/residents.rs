//! From nodes to the jobs on them.

use smallvec::SmallVec;

use super::{Fleet, Seat, Slice, Slot};
use crate::bits::Mask;
use crate::job::Size;
use crate::load::Load;
use crate::topology::{NodeId, RackId};

/// What leaves a rack as one: a slice's nodes there, or the tasks of one kind on a shared node.
#[derive(Clone, Debug)]
pub struct Resident {
    pub nodes: Mask,
    pub slots: SmallVec<[Slot; 4]>,
    /// The slice's index in its job. `None` for tasks.
    pub index: Option<u32>,
}

impl Fleet {
    /// The job and slice on a node that is held whole.
    #[inline]
    pub fn owner(&self, node: NodeId) -> (Slot, u32) {
        self.owner_in(self.topology.rack_of(node), node)
    }

    #[inline]
    pub fn owner_in(&self, id: RackId, node: NodeId) -> (Slot, u32) {
        let rack = self.rack(id);
        let is_tabled = rack.in_owner_table & rack.bit(node) != 0;
        if is_tabled { self.owners[node.0 as usize] } else { rack.tenant }.into()
    }

    /// The tasks on these GPUs of a shared node, each once, in the order of their GPUs.
    pub fn tasks_on(&self, node: NodeId, gpus: u16) -> SmallVec<[Slot; 4]> {
        let mut slots = SmallVec::new();
        for slot in self.gpu_holders(node, gpus) {
            if !slots.contains(&slot) {
                slots.push(slot);
            }
        }
        slots
    }

    #[inline]
    fn gpu_holders(&self, node: NodeId, gpus: u16) -> impl Iterator<Item = Slot> + '_ {
        let count = usize::from(self.topology.gpus_per_node());
        let owners = self.gpu_owners[node.0 as usize * count..][..count].iter().enumerate();
        owners.filter(move |(gpu, _)| gpus >> gpu & 1 == 1).map(|(_, slot)| *slot)
    }

    /// Every job on a node, with the index of its slice there.
    pub fn holders(&self, node: NodeId) -> SmallVec<[(Slot, u32); 4]> {
        let rack = self.rack(self.topology.rack_of(node));
        if rack.shared & rack.bit(node) != 0 {
            let gpus = self.gpus_of(node);
            self.tasks_on(node, gpus.protected | gpus.borrowed)
                .iter()
                .map(|slot| (*slot, 0))
                .collect()
        } else if (rack.protected | rack.borrowed) & rack.bit(node) != 0 {
            SmallVec::from_slice(&[self.owner(node)])
        } else {
            SmallVec::new()
        }
    }

    /// The borrowers, or else the other residents, that hold any of these nodes of a rack.
    pub fn residents(
        &self,
        id: RackId,
        nodes: Mask,
        borrowers: bool,
    ) -> impl Iterator<Item = Resident> + '_ {
        let rack = self.rack(id);
        let mut rest = nodes & if borrowers { rack.borrowed } else { rack.protected };
        std::iter::from_fn(move || {
            let node = rack.nodes(rest).next()?;
            let resident = if rack.shared & rack.bit(node) != 0 {
                let gpus = self.gpus_of(node);
                let slots =
                    self.tasks_on(node, if borrowers { gpus.borrowed } else { gpus.protected });
                Resident { nodes: rack.bit(node), slots, index: None }
            } else {
                let (slot, index) = self.owner_in(id, node);
                let nodes = self.nodes_in_rack(slot, index, id);
                Resident { nodes, slots: SmallVec::from_slice(&[slot]), index: Some(index) }
            };
            rest &= !resident.nodes;
            Some(resident)
        })
    }

    /// What an eviction could take from a rack: its protected residents, and the stalled slices that
    /// keep room there without a node.
    pub fn evictable(&self, id: RackId) -> impl Iterator<Item = Resident> + '_ {
        let waiting = (self.rack(id).lost > 0).then(|| self.vacancies_in(id)).into_iter().flatten();
        let unseated = waiting.filter(move |&(slot, index)| {
            matches!(self.job(slot).size, Size::Nodes(_))
                && self.nodes_in_rack(slot, index, id) == 0
        });
        self.residents(id, Mask::MAX, false).chain(unseated.map(|(slot, index)| Resident {
            nodes: 0,
            slots: SmallVec::from_slice(&[slot]),
            index: Some(index),
        }))
    }

    /// The nodes that borrowers could leave empty, or else those that other work holds.
    pub fn may_leave(&self, id: RackId, borrows: bool) -> Mask {
        let rack = self.rack(id);
        if borrows { rack.borrowed & !rack.protected } else { rack.protected }
    }

    /// A protected resident's load in a rack, with the room that its lost ranks keep there.
    pub fn load_of(&self, id: RackId, resident: &Resident) -> Load {
        let load = self.rack(id).load_on(resident.nodes);
        let Some(index) = resident.index.filter(|_| self.rack(id).lost > 0) else { return load };
        let record = &self.jobs[resident.slots[0]];
        let is_lost = |seat: &&Seat| matches!(seat, Seat::Lost { rack, .. } if *rack == Some(id));
        let lost = record.slices[index as usize].listed().iter().filter(is_lost).count();
        load + Load::of(lost as i32 * i32::from(record.job.is_protected()), record.lane)
    }

    /// (slot, slice) for the protected slices that wait for a node in this rack.
    pub fn vacancies_in(&self, id: RackId) -> impl Iterator<Item = (Slot, u32)> + '_ {
        let range = (id, 0, 0)..=(id, Slot::MAX, u32::MAX);
        self.vacancies.range(range).map(|(_, slot, index)| (*slot, *index))
    }

    /// For each rank, the node that the host was last told it has.
    pub fn nodes_of(&self, slot: Slot) -> Vec<Option<NodeId>> {
        let mut nodes = Vec::with_capacity(self.jobs[slot].ranks() as usize);
        for slice in &self.jobs[slot].slices {
            nodes.extend(slice.seats(&self.topology).iter().map(|seat| seat.shown()));
        }
        nodes
    }

    /// The nodes that a slice holds whole in a rack.
    #[inline]
    pub fn nodes_in_rack(&self, slot: Slot, index: u32, id: RackId) -> Mask {
        match &self.jobs[slot].slices[index as usize] {
            Slice::Packed { nodes, .. } | Slice::Swapped { nodes, .. } => nodes.mask(),
            other => {
                let (rack, range) = (self.rack(id), self.topology.nodes_in(id));
                let held = other.listed().iter().filter_map(|seat| seat.held());
                held.filter(|node| range.contains(&node.0))
                    .fold(0, |mask, node| mask | rack.bit(node))
            }
        }
    }

    /// The GPUs that a job has now, counting ranks that wait for a node.
    pub fn gpus_held(&self, slot: Slot) -> u32 {
        match self.jobs[slot].job.size {
            Size::Gpus(gpus) => gpus.into(),
            Size::Nodes(_) => self.jobs[slot].ranks() * u32::from(self.topology.gpus_per_node()),
        }
    }

    /// The racks of some of a job's slices, ascending.
    pub fn racks_of(&self, slot: Slot, indexes: impl Iterator<Item = usize>) -> Vec<RackId> {
        let slices = &self.jobs[slot].slices;
        let mut racks: Vec<_> = indexes.flat_map(|at| slices[at].racks(&self.topology)).collect();
        racks.sort_unstable();
        racks.dedup();
        racks
    }

    pub fn all_racks_of(&self, slot: Slot) -> Vec<RackId> {
        self.racks_of(slot, 0..self.jobs[slot].slices.len())
    }
}
