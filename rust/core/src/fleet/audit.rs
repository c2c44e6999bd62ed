//! Checks every mask and index against a fleet that is built afresh from the jobs' records.

use super::lagging::GROUPS;
use super::{Fleet, Rack, Seat, Slice, Slot};
use crate::bits::{self, Mask};
use crate::error::{Result, ensure};
use crate::index::ClassIndex;
use crate::job::Size;
use crate::topology::{NodeId, RackId};

impl Fleet {
    /// Checks that a slice could be `put`, once the job `except` has left: its nodes differ, and are free.
    pub fn check_vacant(&self, slice: &Slice, except: Option<Slot>) -> Result<()> {
        if self.is_vacant(slice) {
            return Ok(());
        }
        let mut nodes: Vec<_> =
            slice.seats(&self.topology).iter().filter_map(|seat| seat.held()).collect();
        nodes.sort_unstable();
        for (position, &node) in nodes.iter().enumerate() {
            let name = self.topology.node_name(node);
            ensure!(
                nodes.get(position + 1) != Some(&node),
                Invalid,
                "node {name:?} is given twice"
            );
            for (slot, _) in
                self.holders(node).into_iter().filter(|(slot, _)| Some(*slot) != except)
            {
                let other = &self.jobs[slot];
                let [mine, theirs] = [slice.gpus(), other.slices[0].gpus()];
                ensure!(
                    mine != 0 && theirs != 0 && mine & theirs == 0,
                    Conflict,
                    "node {name:?} is held by job {:?}",
                    other.job.name
                );
            }
        }
        Ok(())
    }

    /// O(fleet).
    pub fn audit(&self) -> Result<()> {
        ensure!(self.jobs.is_consistent(), Audit, "the name table disagrees with the jobs");

        self.audit_jobs()?;
        let mut fresh = Self::new(self.topology.clone(), self.policy.clone());
        fresh.inherit_health(self);
        for (slot, slices) in fresh.inherit_jobs(self) {
            for slice in slices {
                fresh
                    .check_vacant(&slice, None)
                    .map_err(|error| crate::Error::Audit(error.to_string()))?;
                fresh.push(slot, slice);
            }
        }

        for id in self.topology.racks() {
            fresh.set_holds(id, self.holds.in_rack(id).to_vec());
        }
        for (turn, reservation) in self.holds.between(..) {
            fresh.postpone_reservation(turn, reservation.not_before());
        }
        ensure!(self.holds == fresh.holds, Audit, "the reservations disagree with their holds");
        for (group, stale) in self.lagging.stale.iter().enumerate() {
            let is_stale = |id: &RackId| self.rack(*id).stale >> group & 1 == 1;
            ensure!(
                stale.iter().all(is_stale)
                    && self.topology.racks().filter(is_stale).count() == stale.len(),
                Audit,
                "the list of changed racks is wrong"
            );
        }

        for id in self.topology.racks() {
            let (rack, path) = (self.rack(id), self.topology.rack_path(id));
            // These depend on the order of events.
            let Rack { stale, tenant, in_owner_table, .. } = *rack;
            let expected = Rack { stale, tenant, in_owner_table, ..fresh.rack(id).clone() };
            ensure!(*rack == expected, Audit, "the masks of rack {path:?} are wrong");
            let same = |node: NodeId| self.holders(node) == fresh.holders(node);
            let held = rack.protected | rack.borrowed;
            ensure!(rack.nodes(held).all(same), Audit, "the owners in rack {path:?} are wrong");
        }
        let lane = |fleet: &Self, slot| (fleet.jobs[slot].lane, fleet.jobs[slot].forgoes_standby);
        ensure!(
            self.jobs.slots().into_iter().all(|slot| lane(self, slot) == lane(&fresh, slot))
                && self.rules.widest_lane == fresh.rules.widest_lane,
            Audit,
            "a job is in the wrong lane"
        );
        self.audit_groups()?;
        ensure!(self.node_gpus == fresh.node_gpus, Audit, "the GPU masks are wrong");
        ensure!(self.totals == fresh.totals, Audit, "the fleet's totals are wrong");
        ensure!(self.health == fresh.health, Audit, "the probation timers are wrong");
        ensure!(self.avoidance == fresh.avoidance, Audit, "the avoided nodes are wrong");
        ensure!(
            self.choosy == fresh.choosy,
            Audit,
            "the list of jobs with their own standby is wrong"
        );
        ensure!(self.vacancies == fresh.vacancies, Audit, "the list of stalled slices is wrong");
        self.clone().audit_indexes(fresh)
    }

    fn audit_indexes(mut self, mut fresh: Self) -> Result<()> {
        for group in GROUPS.into_iter().take(if self.policy.preempt { 4 } else { 3 }) {
            self.catch_up_group(group);
            fresh.catch_up_group(group);
        }
        for ((name, index), (_, expected)) in self.named_indexes().zip(fresh.named_indexes()) {
            ensure!(
                index.is_consistent() && index.agrees_with(expected),
                Audit,
                "an index of {name} is wrong"
            );
        }
        ensure!(self.lagging.agrees_with(&fresh.lagging), Audit, "an index for claims is wrong");
        ensure!(
            self.fits.is_consistent(&self.topology, &self.indexes),
            Audit,
            "the counts by domain are wrong"
        );
        Ok(())
    }

    /// A quick yes for the usual case; `check_vacant` settles the rest.
    fn is_vacant(&self, slice: &Slice) -> bool {
        let taken = |rack| self.rack(rack).protected | self.rack(rack).borrowed;
        match *slice {
            Slice::Packed { rack, nodes } => taken(rack) & nodes.mask() == 0,
            Slice::Gpus { seat: Seat::Held(node), gpus } => {
                let (id, held) = (self.topology.rack_of(node), self.gpus_of(node));
                let whole: Mask = taken(id) & !self.rack(id).shared;
                whole & self.rack(id).bit(node) == 0 && (held.protected | held.borrowed) & gpus == 0
            }
            _ => false,
        }
    }

    fn named_indexes(&self) -> impl Iterator<Item = (&'static str, &ClassIndex)> {
        let racks = self.indexes.iter().map(|index| ("racks", index));
        let nodes = self.part_used.iter().map(|index| ("partly used nodes", index));
        racks.chain(nodes).chain([("movable work", &self.clearable)])
    }

    /// Checks each job's holdings against what it asked for.
    pub fn audit_jobs(&self) -> Result<()> {
        self.jobs.slots().into_iter().try_for_each(|slot| self.audit_shape(slot))
    }

    fn audit_shape(&self, slot: Slot) -> Result<()> {
        let record = &self.jobs[slot];
        let (job, name) = (&record.job, &record.job.name);
        let Some((top, lower)) = record.slices.split_last() else { return Ok(()) };
        ensure!(
            lower.iter().all(|slice| slice.len() == job.slice_size)
                && (1..=job.slice_size).contains(&top.len())
                && (job.min_nodes.unwrap_or(job.ranks())..=job.ranks()).contains(&record.ranks()),
            Audit,
            "job {name:?} has slices of the wrong size"
        );
        for slice in &record.slices {
            let gpus = match job.size {
                Size::Gpus(gpus) if !slice.is_damaged() => gpus,
                _ => 0,
            };
            ensure!(
                matches!(job.size, Size::Gpus(_)) == matches!(slice, Slice::Gpus { .. })
                    && bits::count(slice.gpus().into()) == gpus
                    && u32::from(slice.gpus()) >> self.topology.gpus_per_node() == 0,
                Audit,
                "job {name:?} holds the wrong GPUs"
            );
            ensure!(!job.borrows() || !slice.is_damaged(), Audit, "borrower {name:?} is stalled");
            let is_sound = |seat: &Seat| match *seat {
                Seat::Held(node) => !job.managed || !self.is_failed(node),
                Seat::Lost { was, .. } => was.is_none(),
            };
            ensure!(
                slice.seats(&self.topology).iter().all(is_sound),
                Audit,
                "job {name:?} is on a failed node"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{Health, History};
    use crate::index::{Class, Measure, Tier, View};
    use crate::load::Lane;
    use crate::{Job, Policy, Scheduler, Topology};

    const GANG: Slot = 0;
    const TASK: Slot = 1;
    const FREE_RACK: RackId = RackId(3);

    fn sound_fleet() -> Fleet {
        let topology = Topology::nvl72(4, 2).unwrap().into();
        let mut scheduler = Scheduler::new(topology, Policy::default()).unwrap();
        scheduler.place(&Job::new("gang", Size::Nodes(32))).unwrap();
        scheduler.place(&Job::new("task", Size::Gpus(2))).unwrap();
        scheduler.fleet
    }

    /// Damage to an index that lags would be mended when the audit brings it up to date.
    fn catch_up(fleet: &mut Fleet) {
        GROUPS.into_iter().take(3).for_each(|group| fleet.catch_up_group(group));
    }

    #[track_caller]
    fn finds(complaint: &str, damage: impl FnOnce(&mut Fleet)) {
        let mut fleet = sound_fleet();
        fleet.audit().unwrap();
        damage(&mut fleet);
        let error = fleet.audit().unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }

    #[test]
    fn a_record_that_cannot_be_is_found() {
        finds("name table", |fleet| fleet.jobs[GANG].job.name = "other".into());
        finds("name table", |fleet| fleet.jobs[TASK].arrival = 0);
        finds("name table", |fleet| fleet.jobs.next_arrival = 1);
        finds("wrong size", |fleet| fleet.jobs[GANG].job.slice_size = 17);
        finds("wrong size", |fleet| fleet.jobs[GANG].job.size = Size::Nodes(33));
        finds("wrong size", |fleet| {
            fleet.jobs[GANG].job.min_nodes = Some(1);
            fleet.jobs[GANG].slices[0] = Slice::packed(RackId(0), 1);
        });
        finds("wrong GPUs", |fleet| fleet.jobs[TASK].job.size = Size::Gpus(3));
        finds("wrong GPUs", |fleet| fleet.jobs[TASK].job.size = Size::Nodes(1));
        finds("failed node", |fleet| fleet.set_failed(NodeId(0), true));
        finds("given twice", |fleet| {
            let seats = [Seat::Held(NodeId(0)); 16];
            fleet.jobs[GANG].slices[0] = Slice::of(&seats, &fleet.topology);
        });
        finds("is held by", |fleet| {
            fleet.jobs[GANG].slices[1] = fleet.jobs[GANG].slices[0].clone();
        });
    }

    #[test]
    fn an_index_that_is_out_of_step_is_found() {
        finds("changed racks", |fleet| fleet.lagging.stale[0].push(FREE_RACK));
        finds("changed racks", |fleet| fleet.lagging.stale[0][0] = FREE_RACK);
        finds("changed racks", |fleet| fleet.lagging.stale[0].clear());
        finds("masks of rack", |fleet| fleet.racks[0].gang ^= 1);
        finds("owners", |fleet| fleet.racks[0].tenant = fleet.racks[1].tenant);
        finds("GPU masks", |fleet| fleet.node_gpus[0][0] = 1);
        finds("index of racks", |fleet| _ = fleet.indexes[0].set(FREE_RACK.0, Class::NONE));
        finds("by domain", |fleet| {
            catch_up(fleet);
            let mut other = Fleet::new(fleet.topology.clone(), Policy::default());
            let tier = Tier::default();
            let measure = Measure {
                lane: Lane::GANG,
                view: View::Free,
                slice_size: 16,
                spread: false,
                tier,
                depth: 1,
            };
            other.fits.tree(&other.topology, &other.indexes, measure);
            fleet.fits = other.fits;
        });
        finds("totals", |fleet| fleet.totals.whole += 1);
        finds("timers", |fleet| {
            fleet.set_history(NodeId(71), History { failures: 1, streak: 1, repaired_at: 0.0 });
            let histories = std::mem::take(&mut fleet.health.histories);
            fleet.health = Health::default();
            fleet.health.histories = histories;
        });
        finds("stalled slices", |fleet| _ = fleet.vacancies.insert((FREE_RACK, GANG, 0)));
        finds("for claims", |fleet| {
            catch_up(fleet);
            fleet.lagging.open_nodes[0].set(71, Class::new(1, 0));
        });
    }
}
