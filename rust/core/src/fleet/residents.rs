//! From nodes to the jobs on them.

use smallvec::SmallVec;

use super::{Fleet, Slice, Slot};
use crate::bits::Mask;
use crate::topology::{MAX_GPUS_PER_NODE, NodeId, RackId};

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
        let is_tabled = rack.tabled & rack.bit(node) != 0;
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

    /// Calls `visit` with the nodes and the jobs of each protected resident of a rack, where a task
    /// comes once for each of its GPUs. It is `residents` for a caller that reads many racks.
    #[inline]
    pub fn each_protected(&self, id: RackId, mut visit: impl FnMut(Mask, &[Slot])) {
        let rack = self.rack(id);
        let mut rest = rack.protected;
        while let Some(node) = rack.nodes(rest).next() {
            let mut nodes = rack.bit(node);
            if rack.shared & nodes == 0 {
                let (slot, index) = self.owner_in(id, node);
                nodes = self.nodes_in_rack(slot, index, id);
                visit(nodes, &[slot]);
            } else {
                let (mut slots, mut count) = ([0; MAX_GPUS_PER_NODE as usize], 0);
                for slot in self.gpu_holders(node, self.gpus_of(node).protected) {
                    slots[count] = slot;
                    count += 1;
                }
                visit(nodes, &slots[..count]);
            }
            rest &= !nodes;
        }
    }

    #[inline]
    fn nodes_in_rack(&self, slot: Slot, index: u32, id: RackId) -> Mask {
        match &self.jobs[slot].slices[index as usize] {
            Slice::Packed { nodes, .. } => nodes.mask(),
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
            crate::Size::Gpus(gpus) => gpus.into(),
            crate::Size::Nodes(_) => {
                self.jobs[slot].ranks() * u32::from(self.topology.gpus_per_node())
            }
        }
    }

    /// The racks of a job's slices, ascending, leaving out the slice `except`.
    pub fn racks_of(&self, slot: Slot, except: Option<u32>) -> Vec<RackId> {
        let slices = (0..).zip(&self.jobs[slot].slices).filter(|(index, _)| Some(*index) != except);
        let mut racks: Vec<_> = slices.flat_map(|(_, slice)| slice.racks(&self.topology)).collect();
        racks.sort_unstable();
        racks.dedup();
        racks
    }

    pub fn is_stalled(&self, slot: Slot) -> bool {
        !self.damaged.is_empty() && self.damaged_slices(slot).next().is_some()
    }

    /// The indexes of a job's slices that lack a node, ascending.
    pub fn damaged_slices(&self, slot: Slot) -> impl DoubleEndedIterator<Item = u32> + '_ {
        let turn = self.jobs.turn(slot);
        self.damaged.range((turn, 0)..=(turn, u32::MAX)).map(|(_, index)| *index)
    }
}
