//! Recording what is really running.

use super::Scheduler;
use super::update::{attach, detach};
use crate::action::{ActionKind, Cause, Change, Decision, Transfer};
use crate::bits;
use crate::error::{Result, ensure};
use crate::fleet::{Seat, Slice, Slot};
use crate::job::{Job, Size};
use crate::recovery::lose;
use crate::topology::{MAX_RACK_SIZE, NodeId, RackId};

impl Scheduler {
    /// Records a job on these nodes, whatever the rules, in place of any earlier record. Ranks that
    /// are `None` or on failed nodes are then recovered. Its timers run on.
    pub fn adopt(
        &mut self,
        job: &Job,
        nodes: &[Option<NodeId>],
        gpus: Option<&[u8]>,
    ) -> Result<Decision> {
        let known = self.fleet.jobs().find(&job.name);
        // The racks or the level that a known job names may have left the topology since.
        match known.filter(|slot| self.fleet.job(*slot).scope == job.scope) {
            Some(_) => job.check()?,
            None => job.check_on(self.fleet.topology())?,
        }
        self.check_nodes(nodes.iter().flatten().copied())?;
        let slices = self.slices_for(job, nodes, gpus, known)?;
        slices.iter().try_for_each(|slice| self.fleet.check_vacant(slice, known))?;

        let is_member = known.is_some_and(|slot| self.fleet.record(slot).group.is_some());
        ensure!(
            job.managed || !is_member,
            Invalid,
            "job {:?} is in a group, so it cannot be unmanaged",
            job.name
        );
        let slot = known.map_or_else(|| self.fleet.add_job(job), Ok)?;
        Ok(self.decide(|call, claims| {
            let (record, before) = (call.fleet.record(slot), call.fleet.nodes_of(slot));
            let mut action = call.action(slot, ActionKind::Adopt, Cause::Request.into());
            (action.old_gpus, action.new_gpus) =
                (record.slices.first().map_or(0, Slice::gpus), slices[0].gpus());
            action.changes.extend((0..before.len().max(nodes.len())).map(|rank| {
                let [old, new] =
                    [&before[..], nodes].map(|nodes| nodes.get(rank).copied().flatten());
                Change::One(Transfer { rank: rank as u32, old, new })
            }));
            let content = |slice: &Slice| (slice.seats(call.fleet.topology()), slice.gpus());
            let is_same = record.job == *job
                && record.slices.iter().map(content).eq(slices.iter().map(content));
            call.add(action);
            if is_same {
                return;
            }
            let waits = known.map(|slot| detach(call, claims, slot)).unwrap_or_default();
            // A group has started once any of its jobs runs, and the others then wait on their own.
            if let Some(group) = call.fleet.waiting_group(slot) {
                call.fleet.roster_mut(group).is_started = true;
                for other in Vec::from_iter(call.fleet.siblings(slot)) {
                    claims.attach(call.fleet, other, Default::default());
                }
            }
            if before.is_empty() {
                call.fleet.life_mut(slot).started_at = call.fleet.now();
            }
            while call.fleet.record(slot).is_running() {
                call.fleet.pop(slot);
            }
            call.fleet.set_job(slot, job.clone());
            slices.into_iter().for_each(|slice| call.fleet.push(slot, slice));
            lose(call, &nodes.iter().flatten().copied().collect::<Vec<_>>());
            attach(call, claims, slot, waits);
            if job.is_protected() {
                claims.count_as_just_lost(call.fleet, slot);
            }
        }))
    }

    fn slices_for(
        &self,
        job: &Job,
        nodes: &[Option<NodeId>],
        gpus: Option<&[u8]>,
        known: Option<Slot>,
    ) -> Result<Vec<Slice>> {
        let (name, topology) = (&job.name, self.fleet.topology());
        let (least, most) = (job.min_nodes.unwrap_or(job.ranks()), job.ranks());
        ensure!(
            (least as usize..=most as usize).contains(&nodes.len()),
            Invalid,
            "job {name:?} has {} ranks, but {} nodes were given",
            if least == most { most.to_string() } else { format!("{least} to {most}") },
            nodes.len()
        );
        if let Size::Gpus(count) = job.size {
            return Ok(vec![self.task_slice(job, count, nodes[0], gpus, known)?]);
        }
        ensure!(gpus.is_none(), Invalid, "job {name:?} holds whole nodes, so it takes no gpus");
        ensure!(
            job.slice_size.min(most) <= MAX_RACK_SIZE.into(),
            Invalid,
            "job {name:?}: no rack holds a slice of {}; the limit is {MAX_RACK_SIZE}",
            job.slice_size.min(most)
        );
        let mut sorted: Vec<_> = nodes.iter().flatten().collect();
        sorted.sort_unstable();
        let repeated = sorted
            .windows(2)
            .find(|pair| pair[0] == pair[1])
            .map(|pair| topology.node_name(*pair[0]));
        ensure!(
            repeated.is_none(),
            Invalid,
            "job {name:?}: node {:?} is given twice",
            repeated.unwrap_or("")
        );

        let slice = |(index, nodes): (usize, &[Option<NodeId>])| {
            self.unchanged(known, index, nodes)
                .filter(|slice| matches!(slice, Slice::Listed(_)))
                .cloned()
                .unwrap_or_else(|| {
                    let rack = nodes.contains(&None).then(|| self.main_rack(nodes)).flatten();
                    let seat = |node: &Option<NodeId>| {
                        node.map_or(Seat::Lost { was: None, rack }, Seat::Held)
                    };
                    Slice::of(&nodes.iter().map(seat).collect::<Vec<_>>(), topology)
                })
        };
        Ok(nodes.chunks(job.slice_size as usize).enumerate().map(slice).collect())
    }

    /// The earlier record of a slice that lacks nodes, if it lacks the same. It knows their rack.
    fn unchanged(
        &self,
        known: Option<Slot>,
        index: usize,
        nodes: &[Option<NodeId>],
    ) -> Option<&Slice> {
        let slice = self.fleet.record(known?).slices.get(index)?;
        let is_same = slice.listed().iter().map(|seat| seat.held()).eq(nodes.iter().copied());
        (is_same && slice.is_damaged()).then_some(slice)
    }

    /// The rack that holds most of a slice, where its missing ranks belong.
    fn main_rack(&self, nodes: &[Option<NodeId>]) -> Option<RackId> {
        let mut racks: Vec<_> =
            nodes.iter().flatten().map(|node| self.fleet.topology().rack_of(*node)).collect();
        racks.sort_unstable();
        racks
            .chunk_by(|one, next| one == next)
            .rev()
            .max_by_key(|same| same.len())
            .map(|same| same[0])
    }

    /// With no `gpus` given, a task keeps the ones that it had on the node, or takes the lowest free.
    fn task_slice(
        &self,
        job: &Job,
        count: u8,
        node: Option<NodeId>,
        gpus: Option<&[u8]>,
        known: Option<Slot>,
    ) -> Result<Slice> {
        let (name, fleet, per_node) =
            (&job.name, &self.fleet, self.fleet.topology().gpus_per_node());
        ensure!(
            count <= per_node,
            Invalid,
            "job {name:?} asks for {count} GPUs, and a node has {per_node}"
        );
        let Some(node) = node else {
            let earlier = self
                .unchanged(known, 0, &[None])
                .filter(|slice| matches!(slice, Slice::Gpus { .. }));
            return Ok(earlier
                .cloned()
                .unwrap_or(Slice::Gpus { seat: Seat::Lost { was: None, rack: None }, gpus: 0 }));
        };
        let mask = if let Some(gpus) = gpus {
            let mask =
                gpus.iter().filter(|gpu| **gpu < per_node).fold(0_u16, |mask, gpu| mask | 1 << gpu);
            ensure!(
                gpus.len() == count.into() && mask.count_ones() == count.into(),
                Invalid,
                "job {name:?} needs {count} different GPU indexes below {per_node}, not {gpus:?}"
            );
            mask
        } else {
            let earlier = known.and_then(|slot| fleet.record(slot).slices.first());
            let own =
                earlier.filter(|slice| slice.listed() == [Seat::Held(node)]).map_or(0, Slice::gpus);
            let all = bits::first(per_node.into()) as u16;
            let free = all & !(fleet.gpus_of(node).protected | fleet.gpus_of(node).borrowed);
            // Held GPUs come last, so that the conflict names the job that has them.
            let take = |mask: u16, from: u16| {
                mask | bits::lowest((from & !mask).into(), count - mask.count_ones() as u8) as u16
            };
            [own, free, all].into_iter().fold(0, take)
        };
        Ok(Slice::Gpus { seat: Seat::Held(node), gpus: mask })
    }
}
