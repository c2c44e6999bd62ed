//! Choosing the racks that are worth modelling, from the indexes, so that no plan reads the fleet.

use std::collections::BTreeSet;
use std::ops::Range;

use super::model::GPU_COST;
use super::{Goal, Means, Plan, search};

use crate::fleet::{Fleet, Resident, Rules, Slot};
use crate::index::{Class, Lane};

use crate::placement::Request;
use crate::risk::Load;
use crate::topology::RackId;

/// How many racks are candidates for clearing, besides a few for each slice wanted.
const RACKS_TO_MOVE_FROM: usize = 32;
const RACKS_TO_EVICT_FROM: usize = 128;
/// A fleet this small is modelled whole.
pub const SMALL_FLEET: u32 = 64;
/// For `within`: how many domains with a plan are compared.
const DOMAINS_COMPARED: usize = 4;

#[derive(Clone, Copy)]
pub struct Effort {
    racks: usize,
    /// Whether the racks that only take pieces have their own pieces modelled, for chains of moves.
    pub is_deep: bool,
    /// Whether tasks are expected to fit partly used nodes, rather than given a node of their own.
    pub packs_tasks: bool,
}

impl Fleet {
    /// The cheapest way found to make the room.
    pub fn plan_clearing(&self, goal: Goal) -> Option<Plan> {
        let request = goal.request;
        if request.slice_size > self.rules.largest_rack {
            return None;
        }
        let for_slices = 3 * request.count() as usize;
        let is_deep = self.topology.rack_count() <= SMALL_FLEET;
        let Means::Move { .. } = goal.means else {
            self.racks_below(self.jobs[goal.slot].job.priority).next()?;
            // Whether a job can preempt must not depend on which racks were tried.
            let mut racks = RACKS_TO_EVICT_FROM + for_slices;
            loop {
                let (plan, is_complete) =
                    self.plan_with(goal, Effort { racks, is_deep, packs_tasks: false });
                if plan.is_some() || is_complete {
                    return plan;
                }
                racks *= 8;
            }
        };
        // That index counts room for new work, which a rack that needs a swap may well lack.
        if goal.swap_in.is_none() && !self.clearable.has_members() {
            return None;
        }
        let racks = if is_deep { SMALL_FLEET as usize } else { RACKS_TO_MOVE_FROM + for_slices };
        let effort = Effort { racks, is_deep, packs_tasks: false };
        let with = |effort| self.plan_with(goal, effort).0;
        // Moving whole nodes frees none, so with too few free only packing tasks can help.
        let free = self.nodes_free(self.widest_lane());
        let wanted = if goal.swap_in.is_some() { 0 } else { self.nodes_wanted(request) };
        let has_room = free >= wanted;
        let wider = Effort { racks: 2 * racks, is_deep: true, ..effort };
        let plan =
            has_room.then(|| with(effort).or_else(|| (!is_deep).then(|| with(wider))?)).flatten();
        let packed = self.part_protected.total_room() / u32::from(self.topology.gpus_per_node());
        let packing_helps = packed > 0 && free + packed >= wanted;
        plan.or_else(|| packing_helps.then(|| with(Effort { packs_tasks: true, ..effort }))?)
    }

    /// The room that a request takes or must leave. A slice that fills a pooled rack takes its spares too.
    fn nodes_wanted(&self, request: &Request) -> u32 {
        let Rules { reserve, largest_rack, standby_size, .. } = &self.rules;
        let spares = |size: u8| reserve.spares(Load::of(size.into(), true)) as u32;
        let with_spares = |size: u8| {
            let is_alone =
                reserve.is_pooled() && u32::from(size) + spares(size) >= (*largest_rack).into();
            u32::from(size) + if is_alone { spares(size) } else { 0 }
        };
        let slice = if request.is_gang {
            with_spares(request.slice_size)
        } else {
            request.slice_size.into()
        };
        request.slices * slice
            + u32::from(request.tail)
            + request.standby * with_spares(*standby_size)
    }

    /// The protected lane in which racks have the most room.
    pub fn widest_lane(&self) -> Lane {
        if self.rules.reserve.is_pooled() { Lane::Single } else { Lane::Gang }
    }

    /// The best plan at this effort, and whether every candidate was tried.
    fn plan_with(&self, goal: Goal, effort: Effort) -> (Option<Plan>, bool) {
        let request = goal.request;
        let mut limit = match goal.means {
            Means::Move { max_nodes, .. } => {
                (u64::from(max_nodes.min(crate::MAX_NODES))
                    * u64::from(self.topology.gpus_per_node())
                    + 1)
                    * GPU_COST
            }
            Means::Evict => u64::MAX / 2,
        };
        let mut solve = |targets: &[RackId]| {
            let plan = search::solve(&mut self.model(goal, effort, targets), request, limit)?;
            limit = plan.cost;
            Some(plan)
        };
        if let Some(rack) = goal.swap_in {
            return (solve(&[rack]), true);
        }
        let whole = request.range(&self.topology);
        let (targets, is_complete) = self.targets(goal, whole, effort.racks);
        let Some(level) = request.open_level() else { return (solve(&targets), is_complete) };
        let mut seen = BTreeSet::new();
        let domains = targets.iter().map(|rack| self.topology.domain_of(level, *rack));
        let (mut best, mut compared) = (None, 0);
        for domain in domains.filter(|domain| seen.insert(*domain)) {
            let (targets, _) =
                self.targets(goal, self.topology.racks_in(level, domain), effort.racks);
            best = solve(&targets).or(best);
            compared += usize::from(best.is_some());
            if compared >= DOMAINS_COMPARED && !effort.is_deep {
                break;
            }
        }
        (best, is_complete)
    }

    /// Racks of the range for the goal's slices: the most promising to clear, then those with room.
    fn targets(&self, goal: Goal, range: Range<u32>, wanted: usize) -> (Vec<RackId>, bool) {
        let request = goal.request;
        let size = request.least_size();
        let mut seen = BTreeSet::new();
        let mut standby_left = self.standby_budget(request);
        let mut suits = |rack: &RackId| {
            let suits = range.contains(&rack.0)
                && !self.rack(*rack).withheld
                && self.empty_room(request.lane, *rack) >= size
                && request.permits(&self.topology, *rack)
                && seen.insert(*rack);
            suits && self.may_break(request, *rack, &mut standby_left)
        };
        let mut racks = Vec::new();
        if let Some(listed) = &request.racks {
            return (listed.iter().copied().filter(suits).collect(), true);
        }
        if range.len() <= wanted {
            return (range.clone().map(RackId).filter(suits).collect(), true);
        }
        let index = self.index(request.lane);
        let roomiest = |least: u8| {
            let mut classes: Vec<_> = index.classes(least).collect();
            classes.sort_unstable_by(|one, other| other.cmp(one));
            classes.into_iter().flat_map(|class| index.members(class, range.clone()).map(RackId))
        };
        match goal.means {
            Means::Move { .. } => {
                let mut classes: Vec<_> = self.clearable.classes(size).collect();
                // The grade counts the movable nodes, so this is the room that it has now.
                classes.sort_by_key(|class: &Class| {
                    i16::from(class.grade()) - i16::from(class.room())
                });
                let members = classes
                    .into_iter()
                    .flat_map(|class| self.clearable.members(class, range.clone()));
                let is_workable = |rack: &RackId| self.could_clear(goal, *rack);
                racks.extend(
                    members
                        .take(16 * wanted)
                        .map(RackId)
                        .filter(is_workable)
                        .filter(&mut suits)
                        .take(wanted),
                );
            }
            Means::Evict => {
                let below = self.racks_below(self.jobs[goal.slot].job.priority);
                racks.extend(below.filter(&mut suits).take(wanted));
            }
        }
        let is_complete = racks.len() < wanted;
        racks.extend(roomiest(size).filter(&mut suits).take(request.count() as usize + 1));
        if matches!(goal.means, Means::Evict) {
            racks.extend(roomiest(1).take(wanted / 2).filter(&mut suits));
        }
        (racks, is_complete)
    }

    /// Whether a model may hold this rack, which it may then fill. Counts the standby racks used.
    pub(super) fn may_break(
        &self,
        request: &Request,
        rack: RackId,
        standby_left: &mut u32,
    ) -> bool {
        if request.standby == 0 || !self.rack(rack).is_whole {
            return true;
        }
        standby_left.checked_sub(1).map(|left| *standby_left = left).is_some()
    }

    /// Whether the rack would have room for a slice without all that may be moved.
    fn could_clear(&self, goal: Goal, id: RackId) -> bool {
        let rack = self.rack(id);
        let has_room = |load| {
            self.rules.reserve.room(rack.size, load, goal.request.is_gang)
                >= goal.request.least_size()
        };
        let mut load = rack.load() - rack.load_on(rack.movable);
        let residents = self.residents(id, rack.movable, false);
        has_room(load)
            && residents.filter(|resident| !self.may_lift(goal, resident)).all(|resident| {
                load = load + rack.load_on(resident.nodes);
                has_room(load)
            })
    }

    pub(super) fn may_lift(&self, goal: Goal, resident: &Resident) -> bool {
        let priority = self.jobs[goal.slot].job.priority;
        resident.slots.iter().all(|slot| {
            let job = &self.jobs[*slot].job;
            *slot != goal.slot
                && match goal.means {
                    Means::Evict => job.is_protected() && job.priority < priority,
                    Means::Move { max_nodes, is_recovery } => {
                        self.may_move(*slot, resident.index.unwrap_or(0), is_recovery)
                            && self.jobs[*slot].ranks() <= max_nodes
                    }
                }
        })
    }

    pub(super) fn may_move(&self, slot: Slot, index: u32, is_recovery: bool) -> bool {
        let record = &self.jobs[slot];
        let slice = &record.slices[index as usize];
        record.job.movable
            && record.job.is_protected()
            && (is_recovery || self.now >= record.life.moved_at + self.policy.move_cooldown_s)
            && (slice.listed().is_empty()
                || !slice.is_damaged() && slice.racks(&self.topology).len() == 1)
            && !self.is_stalled(slot)
    }
}
