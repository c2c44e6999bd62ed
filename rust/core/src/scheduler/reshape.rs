//! Changing the topology or the policy under running jobs. Both rebuild the fleet: O(fleet).

use std::sync::Arc;

use super::Scheduler;
use crate::action::{ActionKind, Cause, Decision};
use crate::error::{Result, ensure};
use crate::fleet::{Fleet, Seat, Slice};
use crate::job::{Scope, Size};
use crate::names::Names;
use crate::policy::Policy;
use crate::topology::{NodeId, RackId, Topology};

impl Scheduler {
    pub fn set_policy(&mut self, policy: Policy) -> Result<Decision> {
        policy.check()?;
        if policy == self.fleet.policy {
            return Ok(Decision::default());
        }
        self.rebuild(self.fleet.topology.clone(), policy, Some, |slice, _| slice);
        Ok(self.finish())
    }

    /// Also returns the nodes that vanished from under jobs. The decision's node ids run on past
    /// the new topology's into that list.
    pub fn set_topology(&mut self, new: Arc<Topology>) -> Result<(Decision, Names)> {
        let old = self.fleet.topology.clone();
        if new == old {
            self.fleet.topology = new;
            return Ok(Default::default());
        }
        self.check_gpus(new.gpus_per_node())?;
        let find = |node| new.find_node(old.node_name(node));
        let racks: Vec<_> = old.racks().map(|rack| same_rack(&old, &new, rack)).collect();
        self.rename_scopes(&old, &new, &racks);
        let (mut vanished, mut strayed) = (Names::default(), Vec::new());
        let mut translate = |seat: Seat, managed: bool| {
            let rack = seat.rack(&old).and_then(|rack| racks[rack.0 as usize]);
            let Seat::Held(node) = seat else { return Seat::Lost { was: None, rack } };
            match find(node) {
                Some(node) if !managed || Some(new.rack_of(node)) == rack => Seat::Held(node),
                Some(node) => {
                    strayed.push(node);
                    Seat::Lost { was: Some(node), rack }
                }
                None => {
                    vanished.push(old.node_name(node));
                    Seat::Lost {
                        was: Some(NodeId(new.node_count() + vanished.len() as u32 - 1)),
                        rack,
                    }
                }
            }
        };
        self.rebuild(new.clone(), self.fleet.policy.clone(), find, |slice, managed| {
            let seats: Vec<_> =
                slice.seats(&old).into_iter().map(|seat| translate(seat, managed)).collect();
            slice.reseated(&seats, &new)
        });

        // A node that changed rack is given to nobody until its job has been told to leave it.

        strayed.iter().for_each(|node| self.fleet.set_failed(*node, true));
        self.agenda.settle(&mut self.fleet);
        strayed.iter().for_each(|node| self.fleet.set_failed(*node, false));
        Ok((self.finish(), vanished))
    }

    /// Jobs name racks and levels, and go on meaning the same ones when those are renamed.
    fn rename_scopes(&mut self, old: &Topology, new: &Topology, racks: &[Option<RackId>]) {
        let rack = |path: &String| {
            let id = old.find_rack(path).and_then(|rack| racks[rack.0 as usize]);
            id.map_or(path.as_str(), |id| new.rack_path(id)).to_owned()
        };
        let level = |name: &String| {
            let is_lost =
                new.find_level(name).is_none() && new.levels().len() == old.levels().len();
            let heir = old.find_level(name).filter(|_| is_lost).map(|level| &new.levels()[level]);
            heir.filter(|heir| old.find_level(heir).is_none()).unwrap_or(name).clone()
        };
        for slot in self.fleet.jobs.slots() {
            let Some(scope) = &self.fleet.jobs[slot].job.scope else { continue };
            let renamed = Scope {
                within: scope.within.as_ref().map(level),
                racks: scope.racks.as_ref().map(|paths| paths.iter().map(rack).collect()),
            };
            if renamed != **scope {
                self.agenda.leave(&self.fleet, slot);
                self.fleet.jobs[slot].job.scope = Some(Arc::new(renamed));
                self.agenda.enter(&self.fleet, slot);
            }
        }
    }

    fn check_gpus(&self, per_node: u8) -> Result<()> {
        if per_node >= self.fleet.topology.gpus_per_node() {
            return Ok(());
        }
        for record in self.fleet.jobs.slots().into_iter().map(|slot| &self.fleet.jobs[slot]) {
            let held = record.slices.first().map_or(0, Slice::gpus);
            ensure!(
                u32::from(held) >> per_node == 0
                    && !matches!(record.job.size, Size::Gpus(gpus) if gpus > per_node),
                Invalid,
                "job {:?} needs a GPU that nodes with gpus_per_node={per_node} do not have",
                record.job.name
            );
        }
        Ok(())
    }

    fn rebuild(
        &mut self,
        topology: Arc<Topology>,
        policy: Policy,
        find: impl Fn(NodeId) -> Option<NodeId>,
        mut translate: impl FnMut(Slice, bool) -> Slice,
    ) {
        let mut fleet = Fleet::new(topology, policy);
        fleet.inherit_health(&self.fleet, find);
        fleet.jobs = std::mem::take(&mut self.fleet.jobs);
        for slot in fleet.jobs.slots() {
            let managed = fleet.jobs[slot].job.managed;
            for (index, slice) in (0..).zip(std::mem::take(&mut fleet.jobs[slot].slices)) {
                fleet.put(slot, index, translate(slice, managed));
                let slice = &fleet.jobs[slot].slices[index as usize];
                // Nothing recovers unmanaged work, but the host must still hear of a node that is gone.
                if !managed && slice.is_damaged() {
                    fleet.replace(
                        slot,
                        index,
                        fleet.as_reported(slice),
                        ActionKind::Stall,
                        Cause::Failure,
                    );
                }
            }
        }
        self.agenda.reservations.clear();
        self.agenda.retries.clear();
        self.agenda.relist_drains(&fleet);
        self.fleet = fleet;
    }
}

/// The new id of a rack. One that was only renamed, or put under another block, is known by its nodes.
fn same_rack(old: &Topology, new: &Topology, rack: RackId) -> Option<RackId> {
    let homes = |from: &Topology, to: &Topology, rack: RackId| {
        let nodes =
            from.nodes_in(rack).filter_map(|node| to.find_node(from.node_name(NodeId(node))));
        let mut racks: Vec<_> = nodes.map(|node| to.rack_of(node)).collect();
        racks.dedup();
        racks
    };
    let by_path = new.find_rack(old.rack_path(rack));
    match homes(old, new, rack)[..] {
        [home] if Some(home) != by_path && homes(new, old, home) == [rack] => Some(home),
        _ => by_path,
    }
}
