//! Making room by moving or evicting protected work.
//!
//! Defragmentation, preemption and the ladder's neighbour rung are one problem: which pieces to
//! lift from which racks so that some slices fit. `survey` copies a few promising racks into a
//! [`model`], `search` solves that by branch and bound, and the plan is then carried out on the
//! fleet inside an attempt. `compact` frees whole racks when no job is waiting for them.

mod builder;
mod choices;
mod compact;
mod model;
mod options;
mod search;
mod survey;

use crate::action::{ActionKind, Cause};
use crate::fleet::{Fleet, Slot};
use crate::job::Size;
use crate::placement::Request;
use crate::topology::{NodeId, RackId};

/// How many racks are searched for a task's cheapest victims.
const TASK_RACKS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Means {
    /// Move movable jobs, restarting at most `max_nodes`. In defragmentation, a job that was moved
    /// lately is left alone; in recovery it is not.
    Move { max_nodes: u32, is_recovery: bool },
    /// Shrink or evict jobs of lower priority.
    Evict,
}

/// The room that is wanted.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    /// The job that wants it, whose own slices stay.
    pub slot: Slot,
    pub request: &'a Request,
    /// For a swap: the one rack, whose reserve may be used.
    pub swap_in: Option<RackId>,
    pub means: Means,
}

/// One piece of work that leaves its rack. It is named by a node, since a shrink renumbers slices.
#[derive(Clone, Copy, Debug)]
struct Step {
    node: NodeId,
    /// Its new rack. `None` for an eviction, and for tasks that all fit partly used nodes.
    to: Option<RackId>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// Comparable between plans of the same means.
    pub cost: u64,
    steps: Vec<Step>,
    /// Further nodes of the victims, which the plan counts on. An elastic one may only have shrunk.
    also_freed: Vec<NodeId>,
    /// The racks being cleared, which take no tasks.
    cleared: Vec<RackId>,
    evicts: bool,
}

impl Fleet {
    /// Starts a job that does not fit by making room for it. All or nothing.
    pub fn start_by(&mut self, slot: Slot, means: Means, cause: Cause) -> bool {
        let job = &self.jobs[slot].job;
        let (size, least, full) = (job.size, job.least_ranks(), job.ranks());
        if !job.is_protected()
            || matches!(size, Size::Gpus(gpus) if gpus > self.topology.gpus_per_node())
        {
            return false;
        }
        let request = self.new_request(slot, least);
        let whole = Request { standby: request.standby, ..self.request(slot, full) };
        let start = |fleet: &mut Self| fleet.start_as(slot, whole.clone(), cause).then_some(());
        if let (Size::Gpus(gpus), Means::Evict) = (size, means)
            && self
                .attempt(|fleet| {
                    fleet.preempt_tasks(slot, &request, gpus).and_then(|()| start(fleet))
                })
                .is_some()
        {
            return true;
        }
        self.clear_then(Goal { slot, request: &request, swap_in: None, means }, start)
    }

    /// Defragmentation for a job, with the given budget, the policy's, or twice what it admits.
    pub fn moves_for(&self, slot: Slot, max_nodes: Option<u32>) -> Means {
        let max_nodes = max_nodes.or(self.policy.defrag_max_nodes);
        Means::Move {
            max_nodes: max_nodes.unwrap_or(2 * self.jobs[slot].job.least_ranks()),
            is_recovery: false,
        }
    }

    pub fn has_lower_priority(&self, slot: Slot) -> bool {
        self.racks_below(self.jobs[slot].job.priority).next().is_some()
    }

    /// Makes the room, and keeps the result only if `then` succeeds.
    pub fn clear_then(&mut self, goal: Goal, then: impl Fn(&mut Self) -> Option<()>) -> bool {
        self.plan_clearing(goal).is_some_and(|plan| self.carry_out(&plan, then))
    }

    pub fn carry_out(&mut self, plan: &Plan, then: impl Fn(&mut Self) -> Option<()>) -> bool {
        let done = self.attempt(|fleet| {
            for step in &plan.steps {
                if plan.evicts {
                    fleet.preempt_node(step.node);
                } else {
                    fleet.relocate(step.node, step.to, |rack| !plan.cleared.contains(&rack))?;
                }
            }
            then(fleet).or_else(|| {
                plan.also_freed.iter().find_map(|node| {
                    fleet.preempt_node(*node);
                    then(fleet)
                })
            })
        });
        done.is_some()
    }

    fn preempt_node(&mut self, node: NodeId) {
        for (slot, index) in self.holders(node) {
            if self.jobs[slot].job.is_protected() {
                self.displace(slot, index, Cause::Preemption);
            }
        }
    }

    /// Moves the protected work on a node: a slice to the rack `to`, and tasks to partly used nodes
    /// in racks that are `open`, or else to one node of `to`.
    fn relocate(
        &mut self,
        node: NodeId,
        to: Option<RackId>,
        open: impl Fn(RackId) -> bool,
    ) -> Option<()> {
        let from = self.topology.rack_of(node);
        let mut holders = self.holders(node);
        holders.retain(|(slot, _)| self.jobs[*slot].job.is_protected());
        holders.sort_by_key(|(slot, _)| std::cmp::Reverse(self.gpus_held(*slot)));
        for (slot, index) in holders {
            let request = self.move_request(slot, index);
            if let Size::Gpus(gpus) = self.jobs[slot].job.size {
                let accept = |other: NodeId| {
                    let rack = self.topology.rack_of(other);
                    other != node
                        && (Some(rack) == to || to.is_none() && rack == from || open(rack))
                };
                if let Some(other) = self.part_used_node(&request, gpus, accept) {
                    let kind = if self.topology.rack_of(other) == from {
                        ActionKind::Swap
                    } else {
                        ActionKind::Move
                    };
                    let slice = self.take_gpus(other, gpus);
                    self.replace(slot, 0, slice, kind, Cause::Defrag);
                    continue;
                }
            }
            let rack = to.filter(|rack| {
                self.room(request.lane, *rack) >= request.slice_size
                    && request.permits(&self.topology, *rack)
            })?;
            self.move_slice(slot, index, &request, rack, Cause::Defrag);
        }
        Some(())
    }

    /// Frees `gpus` of one shared node by evicting the fewest GPUs' worth of lower tasks.
    pub fn preempt_tasks(&mut self, slot: Slot, request: &Request, gpus: u8) -> Option<()> {
        let priority = self.jobs[slot].job.priority;
        let victims_on = |node: NodeId| {
            let held = self.gpus_of(node).protected;
            let missing =
                gpus.checked_sub(self.topology.gpus_per_node() - held.count_ones() as u8)?;
            let mut tasks = self.tasks_on(node, held);
            tasks.retain(|other| {
                self.jobs[*other].job.is_protected() && self.jobs[*other].job.priority < priority
            });
            let victims = self.cheapest_tasks(&tasks, missing);
            let freed: u32 = victims.iter().map(|victim| self.gpus_held(*victim)).sum();
            let highest = victims.iter().map(|victim| self.jobs[*victim].job.priority).max()?;
            // A node that loses all its tasks must be taken anew, which the reserve may forbid.
            let rack = self.rack(self.topology.rack_of(node));
            let without = rack.load() - rack.load_on(rack.bit(node));
            let is_open = freed < held.count_ones()
                || self.jobs[slot].slices.first().is_some_and(|slice| {
                    slice.racks(&self.topology).contains(&self.topology.rack_of(node))
                })
                || self.rules.reserve.room(rack.size, without, false) > 0;
            (freed >= missing.into() && is_open).then_some(((freed, highest), victims))
        };
        let racks =
            self.racks_below(priority).filter(|rack| request.permits(&self.topology, *rack));
        let best_in = |id: RackId| {
            let rack = self.rack(id);
            let nodes = rack.nodes(rack.shared & rack.protected & rack.usable);
            nodes.filter(|_| !rack.withheld).filter_map(victims_on).min_by_key(|(price, _)| *price)
        };
        let (_, victims) =
            racks.filter_map(best_in).take(TASK_RACKS).min_by_key(|(price, _)| *price)?;
        victims
            .into_iter()
            .for_each(|victim| self.vacate(victim, ActionKind::Evict, Cause::Preemption));
        Some(())
    }

    /// The racks with protected work of lower priority, the lowest first. A rack may repeat.
    fn racks_below(&self, priority: i32) -> impl Iterator<Item = RackId> + '_ {
        self.priorities.range(..(priority, RackId(0))).map(|((_, rack), _)| *rack)
    }
}
