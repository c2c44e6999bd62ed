//! Choosing the racks that are worth modelling, from the indexes, so that no plan reads the fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use smallvec::SmallVec;

use super::model::{GPU_COST, Model, Piece, Site, Tenant};
use super::{Goal, Means, Plan, search};
use crate::bits;
use crate::fleet::{Fleet, Resident, Slot};
use crate::index::{Class, Lane};
use crate::job::Size;
use crate::placement::Request;
use crate::topology::RackId;

/// How many racks are candidates for clearing, besides a few for each slice wanted.
const RACKS_TO_MOVE_FROM: usize = 32;
const RACKS_TO_EVICT_FROM: usize = 128;
/// A fleet this small is modelled whole.
const SMALL_FLEET: u32 = 64;
/// For `within`: how many domains with a plan are compared.
const DOMAINS_COMPARED: usize = 4;

#[derive(Clone, Copy)]
struct Effort {
    racks: usize,
    /// Whether the racks that only take pieces have their own pieces modelled, for chains of moves.
    is_deep: bool,
    /// Whether tasks are expected to fit partly used nodes, rather than given a node of their own.
    packs_tasks: bool,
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
        let standby_nodes = request.standby * u32::from(self.rules.standby_size);
        let free = self.nodes_free(self.widest_lane()).saturating_sub(standby_nodes);
        let has_room = goal.swap_in.is_some() || free >= request.nodes();
        let wider = Effort { racks: 2 * racks, is_deep: true, ..effort };
        let plan =
            has_room.then(|| with(effort).or_else(|| (!is_deep).then(|| with(wider))?)).flatten();
        plan.or_else(|| {
            self.part_protected
                .has_members()
                .then(|| with(Effort { packs_tasks: true, ..effort }))?
        })
    }

    /// The protected lane in which racks have the most room.
    pub(super) fn widest_lane(&self) -> Lane {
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
    fn may_break(&self, request: &Request, rack: RackId, standby_left: &mut u32) -> bool {
        if request.standby == 0 || !self.rack(rack).is_whole {
            return true;
        }
        standby_left.checked_sub(1).map(|left| *standby_left = left).is_some()
    }

    /// Whether the rack would have room for a slice without all that may be moved.
    fn could_clear(&self, goal: Goal, id: RackId) -> bool {
        let rack = self.rack(id);
        let liftable = self
            .residents(id, rack.movable, false)
            .filter(|resident| self.may_lift(goal, resident));
        let load = liftable.fold(rack.load(), |load, resident| load - rack.load_on(resident.nodes));
        self.rules.reserve.room(rack.size, load, goal.request.is_gang) >= goal.request.least_size()
    }

    fn may_lift(&self, goal: Goal, resident: &Resident) -> bool {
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

    pub fn is_stalled(&self, slot: Slot) -> bool {
        !self.damaged.is_empty() && self.damaged_slices(slot).next().is_some()
    }

    /// The indexes of a job's slices that lack a node, ascending.
    pub fn damaged_slices(&self, slot: Slot) -> impl DoubleEndedIterator<Item = u32> + '_ {
        let turn = self.jobs.turn(slot);
        self.damaged.range((turn, 0)..=(turn, u32::MAX)).map(|(_, index)| *index)
    }

    fn model(&self, goal: Goal, effort: Effort, targets: &[RackId]) -> Model<'_> {
        let mut builder = Builder {
            fleet: self,
            goal,
            effort,
            model: Model {
                topology: &self.topology,
                reserve: &self.rules.reserve,
                evicts: matches!(goal.means, Means::Evict),
                sites: Vec::new(),
                pieces: Vec::new(),
                tenants: Vec::new(),
                cost: 0,
            },
            racks: BTreeSet::new(),
            tenants: BTreeMap::new(),
        };
        targets.iter().for_each(|rack| builder.add_site(*rack, true));
        if !builder.model.evicts && !builder.model.pieces.is_empty() {
            builder.add_destinations();
        }
        builder.model
    }
}

struct Builder<'a, 'g> {
    fleet: &'a Fleet,
    goal: Goal<'g>,
    effort: Effort,
    model: Model<'a>,
    racks: BTreeSet<RackId>,
    /// The tenant of each job of several slices.
    tenants: BTreeMap<Slot, usize>,
}

impl Builder<'_, '_> {
    fn add_site(&mut self, id: RackId, is_target: bool) {
        let (fleet, goal, rack) = (self.fleet, self.goal, self.fleet.rack(id));
        if !self.racks.insert(id) {
            return;
        }
        let nodes = if self.model.evicts { rack.protected } else { rack.movable };
        let nodes = if is_target || self.effort.is_deep { nodes } else { 0 };
        let mut residents: SmallVec<[_; 8]> = (fleet.residents(id, nodes, false))
            .filter(|resident| fleet.may_lift(goal, resident))
            .map(|resident| (self.tenant(&resident), resident))
            .collect();
        residents.sort_by_key(|(tenant, resident)| {
            let nodes = bits::count(resident.nodes);
            (self.model.tenants[*tenant].cost_at(1) / u64::from(nodes), std::cmp::Reverse(nodes))
        });
        let first = self.model.pieces.len();
        for (tenant, resident) in residents {
            self.model.tenants[tenant].pieces.push(self.model.pieces.len());
            let is_packed = resident.index.is_none() && self.effort.packs_tasks;
            self.model.pieces.push(Piece {
                node: rack.nodes(resident.nodes).next().expect("a resident holds a node"),
                site: self.model.sites.len(),
                tenant,
                load: rack.load_on(resident.nodes),
                size: if is_packed { 0 } else { bits::count(resident.nodes) },
                is_gang: resident.nodes & rack.gang != 0,
                limits: self.limits(&resident),
                lifts: 0,
            });
        }
        let (pieces, is_swap) = (first..self.model.pieces.len(), self.goal.swap_in == Some(id));
        let mut load = rack.load();
        if is_swap {
            // A swap may take any healthy node, whoever has a claim on the room.
            load.available += rack.claims;
        }
        self.model.sites.push(Site { rack: id, size: rack.size, load, pieces, is_target, is_swap });
    }

    fn limits(&self, resident: &Resident) -> Vec<Request> {
        let is_limited = |slot: &&Slot| {
            let record = &self.fleet.jobs[**slot];
            !self.model.evicts && (record.job.racks().is_some() || record.slices.len() > 1)
        };
        let limited = resident.slots.iter().filter(is_limited);
        limited.map(|slot| self.fleet.move_request(*slot, resident.index.unwrap_or(0))).collect()
    }

    fn tenant(&mut self, resident: &Resident) -> usize {
        let (fleet, slot) = (self.fleet, resident.slots[0]);
        let record = &fleet.jobs[slot];
        let next = self.model.tenants.len();
        if record.slices.len() > 1 {
            let known = *self.tenants.entry(slot).or_insert(next);
            if known != next {
                return known;
            }
        }
        let gpus_per_node = u64::from(fleet.topology.gpus_per_node());
        let mut tenant =
            Tenant { cost: 0, slack: 0, slice_cost: 0, pieces: SmallVec::new(), lifted: 0 };
        if !self.model.evicts {
            // Among plans that restart as many nodes, the one that restarts the fewest jobs.
            tenant.cost =
                u64::from(record.ranks()) * gpus_per_node * GPU_COST + resident.slots.len() as u64;
        } else {
            let cost =
                |slot: &Slot| u64::from(fleet.gpus_held(*slot)) * GPU_COST + self.reluctance(*slot);
            tenant.cost = resident.slots.iter().map(cost).sum();
            if let (Some(least), Size::Nodes(_)) = (record.job.min_nodes, record.job.size) {
                let slice_size = record.job.slice_size;
                tenant.slack =
                    (record.ranks() / slice_size).saturating_sub(least.div_ceil(slice_size));
                // With no reluctance, so that a shrink comes before the eviction of as many nodes.
                tenant.slice_cost =
                    u64::from(slice_size.min(record.ranks())) * gpus_per_node * GPU_COST;
            }
        }
        self.model.tenants.push(tenant);
        next
    }

    /// Breaks ties between victims of one size: lower priority first, then less unsaved work.
    fn reluctance(&self, slot: Slot) -> u64 {
        let record = &self.fleet.jobs[slot];
        let lowest =
            self.fleet.priorities.first_key_value().map_or(0, |((priority, _), _)| *priority);
        let above = u64::from(record.job.priority.abs_diff(lowest));
        // Exact for small differences, and still in order for the billions that Kubernetes uses.
        let rank = if above < 2048 { above } else { 2048 + u64::from(above.ilog2()) };
        let age =
            (record.unsaved_s(self.fleet.now) as u64).checked_ilog2().map_or(0, |log| log + 1);
        1 + rank * 64 + u64::from(age.min(62))
    }

    /// Adds racks for the pieces to go to: of each room, enough to take all that could be lifted.
    fn add_destinations(&mut self) {
        let (fleet, request) = (self.fleet, self.goal.request);
        let whole_targets =
            self.model.sites.iter().filter(|site| fleet.rack(site.rack).is_whole).count();
        let mut standby_left = fleet.standby_budget(request).saturating_sub(whole_targets as u32);
        let mut add = |builder: &mut Self, rack: RackId| {
            if !builder.racks.contains(&rack) && fleet.may_break(request, rack, &mut standby_left) {
                builder.add_site(rack, false);
            }
        };
        for piece in 0..self.model.pieces.len() {
            let piece = &self.model.pieces[piece];
            let from = self.model.sites[piece.site].rack;
            let near =
                piece.limits.iter().filter_map(|limit| fleet.nearest_rack(limit, Some(from)));
            near.collect::<Vec<_>>().into_iter().for_each(|rack| add(self, rack));
        }
        if fleet.topology.rack_count() <= SMALL_FLEET {
            let open = fleet.topology.racks().filter(|rack| !fleet.rack(*rack).withheld);
            return open.for_each(|rack| add(self, rack));
        }
        let index = fleet.index(fleet.widest_lane());
        let mut taken = [0; 129];
        for class in index.classes(1) {
            let enough = request.nodes() as usize / usize::from(class.room()) + 1;
            let taken = &mut taken[usize::from(class.room())];
            let racks = index.all(class).map(RackId).filter(|rack| !self.racks.contains(rack));
            for rack in racks.take(enough - *taken).collect::<Vec<_>>() {
                *taken += 1;
                add(self, rack);
            }
        }
    }
}
