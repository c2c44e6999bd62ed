//! The nodes that single jobs avoid: those of their `avoid`, and those that they have rejected.

use std::collections::{BTreeMap, BTreeSet};

use super::{Fleet, Slot};
use crate::bits::Mask;
use crate::topology::{NodeId, RackId};

/// What one job avoids.
#[derive(Clone, Debug, Default, PartialEq)]
struct Avoided {
    /// The nodes of its `avoid`, and those together with the rejected ones.
    listed: BTreeMap<RackId, Mask>,
    all: BTreeMap<RackId, Mask>,
    /// When it rejected each.
    rejected_at: BTreeMap<NodeId, f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Avoidance {
    /// Only the jobs that avoid a node of the fleet.
    by_job: BTreeMap<Slot, Avoided>,
    /// The rejections by node, and by the bits of their times.
    by_node: BTreeSet<(NodeId, Slot)>,
    by_time: BTreeSet<(u64, NodeId, Slot)>,
}

impl Fleet {
    #[inline]
    pub fn has_avoiders(&self) -> bool {
        !self.avoidance.by_job.is_empty()
    }

    #[inline]
    pub fn avoids_any(&self, slot: Slot) -> bool {
        self.has_avoiders() && self.avoidance.by_job.contains_key(&slot)
    }

    /// The nodes of a rack that the job avoids.
    #[inline]
    pub fn avoided(&self, slot: Slot, id: RackId) -> Mask {
        self.avoidance.by_job.get(&slot).and_then(|it| it.all.get(&id)).copied().unwrap_or(0)
    }

    /// Those of them that it avoids for good.
    pub fn avoided_for_good(&self, slot: Slot, id: RackId) -> Mask {
        self.avoidance.by_job.get(&slot).and_then(|it| it.listed.get(&id)).copied().unwrap_or(0)
    }

    /// The racks in which it avoids any, ascending.
    pub fn avoided_racks(&self, slot: Slot) -> impl Iterator<Item = (RackId, Mask)> + '_ {
        let racks = self.avoidance.by_job.get(&slot).into_iter().flat_map(|it| &it.all);
        racks.map(|(rack, nodes)| (*rack, *nodes))
    }

    /// The nodes of a rack that a swap could give the job.
    #[inline]
    pub fn available_to(&self, slot: Slot, id: RackId) -> Mask {
        self.rack(id).available() & !self.avoided(slot, id)
    }

    /// Looks up the nodes of a job's `avoid`. A name that has left the topology matches nothing.
    #[cold]
    pub(super) fn read_avoid(&mut self, slot: Slot) {
        let names = self.job(slot).avoid().into_iter().flatten();
        let listed = self.masks(names.filter_map(|name| self.topology.find_node(name)));
        self.change_avoided(slot, |avoided| avoided.listed = listed);
    }

    #[inline(always)]
    pub(super) fn forget_avoided(&mut self, slot: Slot) {
        if self.avoids_any(slot) {
            crate::error::rarely(|| {
                self.change_avoided(slot, |avoided| *avoided = Avoided::default())
            });
        }
    }

    /// Has a job avoid these nodes from this time on, or with `None` no longer.
    pub fn set_rejected(&mut self, slot: Slot, nodes: &[NodeId], time: Option<f64>) {
        self.change_avoided(slot, |Avoided { rejected_at, .. }| match time {
            Some(time) => rejected_at.extend(nodes.iter().map(|node| (*node, time))),
            None => nodes.iter().for_each(|node| _ = rejected_at.remove(node)),
        });
    }

    /// A job's rejected nodes, ascending, each with the time of that.
    pub fn rejections(&self, slot: Slot) -> impl Iterator<Item = (NodeId, f64)> + '_ {
        let all = self.avoidance.by_job.get(&slot).into_iter().flat_map(|it| &it.rejected_at);
        all.map(|(node, time)| (*node, *time))
    }

    /// The jobs that have rejected a node.
    pub fn rejecters(&self, node: NodeId) -> impl Iterator<Item = Slot> + '_ {
        self.avoidance.by_node.range((node, 0)..=(node, Slot::MAX)).map(|(_, slot)| *slot)
    }

    /// The first rejection to run out, and when it does.
    #[inline]
    pub fn oldest_rejection(&self) -> Option<(f64, NodeId, Slot)> {
        let &(time, node, slot) = self.avoidance.by_time.first()?;
        Some((f64::from_bits(time) + self.policy.probation_s, node, slot))
    }

    /// Takes over what another fleet's job avoids. Nodes are known by their names.
    pub(super) fn inherit_avoided(&mut self, old: &Self, slot: Slot) {
        if self.job(slot).avoid().is_some() {
            self.read_avoid(slot);
        }
        for (node, time) in old.rejections(slot) {
            let node = self.topology.find_node(old.topology.node_name(node));
            self.set_rejected(slot, node.as_slice(), Some(time));
        }
    }

    fn change_avoided(&mut self, slot: Slot, change: impl FnOnce(&mut Avoided)) {
        let Avoidance { by_job, by_node, by_time, .. } = &mut self.avoidance;
        let mut avoided = by_job.remove(&slot).unwrap_or_default();
        for (node, time) in &avoided.rejected_at {
            by_node.remove(&(*node, slot));
            by_time.remove(&(time.to_bits(), *node, slot));
        }
        change(&mut avoided);
        for (node, time) in &avoided.rejected_at {
            by_node.insert((*node, slot));
            by_time.insert((time.to_bits(), *node, slot));
        }
        avoided.all = avoided.listed.clone();
        for (id, nodes) in self.masks(avoided.rejected_at.keys().copied()) {
            *avoided.all.entry(id).or_default() |= nodes;
        }
        if !avoided.all.is_empty() {
            self.avoidance.by_job.insert(slot, avoided);
        }
        self.review_lens();
    }

    pub fn masks(&self, nodes: impl Iterator<Item = NodeId>) -> BTreeMap<RackId, Mask> {
        let mut nodes = Vec::from_iter(nodes);
        nodes.sort_unstable();
        let placed =
            Vec::from_iter(nodes.into_iter().map(|node| (self.topology.rack_of(node), node)));
        self.warm_racks(placed.iter().map(|(id, _)| *id));
        let mask = |here: &[(RackId, NodeId)]| {
            here.iter().fold(0, |mask, (id, node)| mask | self.rack(*id).bit(*node))
        };
        placed.chunk_by(|one, next| one.0 == next.0).map(|here| (here[0].0, mask(here))).collect()
    }
}
