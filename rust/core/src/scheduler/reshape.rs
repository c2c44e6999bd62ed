//! Changing the topology or the policy under running jobs. Both rebuild the fleet: O(fleet).

use std::sync::Arc;

use super::{Scheduler, settle};
use crate::action::{ActionKind, Cause, Decision};
use crate::call::Call;
use crate::claims::{Change, Claims, Occasion};
use crate::error::{Result, ensure};
use crate::fleet::{Fleet, Seat, Slice};
use crate::job::{Job, Scope, Size};
use crate::names::Names;
use crate::policy::Policy;
use crate::recovery::displace_damaged;
use crate::topology::{NodeId, RackId, Topology};

impl Scheduler {
    pub fn set_policy(&mut self, policy: Policy) -> Result<Decision> {
        policy.check()?;
        if policy == *self.fleet.policy() {
            return Ok(Decision::default());
        }
        self.rebuild(self.fleet.topology().clone(), policy, Scope::clone, |slice, _| slice);
        Ok(self.decide(|_, _| {}))
    }

    /// Also returns the nodes that vanished from under jobs. The decision's node ids run on past
    /// the new topology's into that list. With `closed`, the nodes that it adds take nothing yet.
    pub fn set_topology(&mut self, new: Arc<Topology>, closed: bool) -> Result<(Decision, Names)> {
        let old = self.fleet.topology().clone();
        if new == old {
            self.fleet.share_topology(new);
            return Ok(Default::default());
        }
        self.check_gpus(new.gpus_per_node())?;
        let find = |node| new.find_node(old.node_name(node));
        let racks: Vec<_> = old.racks().map(|rack| same_rack(&old, &new, rack)).collect();
        let rename = |scope: &Scope| renamed(scope, &old, &new, &racks);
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
        self.rebuild(new.clone(), self.fleet.policy().clone(), rename, |slice, managed| {
            let seats: Vec<_> =
                slice.seats(&old).into_iter().map(|seat| translate(seat, managed)).collect();
            slice.reseated(&seats, &new)
        });
        for node in (0..new.node_count()).map(NodeId) {
            if closed && old.find_node(new.node_name(node)).is_none() {
                self.fleet.set_drained_at(node, Some(self.fleet.now()));
                self.fleet.set_window(node, Some(f64::INFINITY));
            }
        }

        let decision = self.decide(|call, claims| {
            // A node that changed rack is given to nobody until its job has been told to leave it.
            strayed.iter().for_each(|node| call.fleet.set_failed(*node, true));
            give_up_vanished(call);
            if strayed.is_empty() {
                return;
            }
            call.before_more_room(|call| settle(call, claims, Occasion::Event));
            claims.wake_stalled();
            for node in strayed {
                call.fleet.set_failed(node, false);
                claims.note(call.fleet, new.rack_of(node), Change::Enlarged);
            }
        });
        Ok((decision, vanished))
    }

    fn check_gpus(&self, per_node: u8) -> Result<()> {
        if per_node >= self.fleet.topology().gpus_per_node() {
            return Ok(());
        }
        for record in self.fleet.jobs().slots().into_iter().map(|slot| self.fleet.record(slot)) {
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

    /// Makes the fleet anew, with every claim awake and as old as it was.
    fn rebuild(
        &mut self,
        topology: Arc<Topology>,
        policy: Policy,
        rename: impl Fn(&Scope) -> Scope,
        mut translate: impl FnMut(Slice, bool) -> Slice,
    ) {
        let mut fleet = Fleet::new(topology, policy);
        fleet.inherit_health(&self.fleet);
        for (slot, slices) in fleet.inherit_jobs(&self.fleet) {
            let job = fleet.job(slot);
            let managed = job.managed;
            if let Some(scope) = &job.scope {
                fleet.set_job(slot, Job { scope: Some(Arc::new(rename(scope))), ..job.clone() });
            }
            slices.into_iter().for_each(|slice| fleet.push(slot, translate(slice, managed)));
        }
        for group in fleet.group_ids() {
            let roster = fleet.roster_mut(group);
            let scope = Scope {
                within: roster.within.take(),
                spread: roster.spread.take(),
                ..Scope::default()
            };
            let Scope { within, spread, .. } = rename(&scope);
            (roster.within, roster.spread) = (within, spread);
        }
        let mut claims = Claims::of(&mut fleet, |slot| self.claims.waits(&self.fleet, slot));
        claims.moved_at = self.claims.moved_at;
        (self.fleet, self.claims) = (fleet, claims);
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

/// Borrowers give up the slices that have lost a node. Nothing recovers unmanaged work, but the host
/// must still hear of a node that is gone.
fn give_up_vanished(call: &mut Call) {
    let mut damaged = Vec::new();
    for slot in call.fleet.jobs().slots() {
        let slices = (0..).zip(&call.fleet.record(slot).slices);
        damaged
            .extend(slices.filter(|(_, slice)| slice.is_damaged()).map(|(index, _)| (slot, index)));
    }
    for &(slot, index) in &damaged {
        if !call.fleet.job(slot).managed {
            let slice =
                call.fleet.record(slot).slices[index as usize].as_reported(call.fleet.topology());
            call.replace(slot, index, slice, ActionKind::Stall, Cause::Failure.into());
        }
    }
    displace_damaged(call, &damaged);
}

/// Jobs name racks and levels, and go on meaning the same ones when those are renamed.
fn renamed(scope: &Scope, old: &Topology, new: &Topology, racks: &[Option<RackId>]) -> Scope {
    let rack = |path: &String| {
        let id = old.find_rack(path).and_then(|rack| racks[rack.0 as usize]);
        id.map_or(path.as_str(), |id| new.rack_path(id)).to_owned()
    };
    let level = |name: &String| {
        let is_lost = new.find_level(name).is_none() && new.levels().len() == old.levels().len();
        let heir = old.find_level(name).filter(|_| is_lost).map(|level| &new.levels()[level]);
        heir.filter(|heir| old.find_level(heir).is_none()).unwrap_or(name).clone()
    };
    Scope {
        within: scope.within.as_ref().map(level),
        racks: scope.racks.as_ref().map(|paths| paths.iter().map(rack).collect()),
        avoid: scope.avoid.clone(),
        spread: scope.spread.as_ref().map(level),
    }
}
