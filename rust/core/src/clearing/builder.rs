//! Copying the chosen racks, and racks for their work to go to, into a model.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::model::{GPU_COST, Model, Piece, Site, Tenant};
use super::survey::{Effort, SMALL_FLEET, may_break, may_lift, reserved};
use super::{Goal, Means, Spot};
use crate::bits;
use crate::fleet::{Fleet, GroupId, Resident, Slot};
use crate::index::View;
use crate::job::Size;
use crate::load::Lane;
use crate::placement::{Request, move_request, nearest_rack, standby_budget};
use crate::policy::Victims;
use crate::topology::RackId;

pub(super) fn model<'a>(
    fleet: &'a Fleet,
    goal: Goal,
    effort: Effort,
    targets: &[RackId],
) -> Model<'a> {
    let mut builder = Builder {
        fleet,
        goal,
        effort,
        model: Model {
            topology: fleet.topology(),
            rules: fleet.rules(),
            evicts: matches!(goal.means, Means::Evict { .. }),
            allows_chains: effort.largest_piece.is_none(),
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

struct Builder<'a, 'g> {
    fleet: &'a Fleet,
    goal: Goal<'g>,
    effort: Effort,
    model: Model<'a>,
    racks: BTreeSet<RackId>,
    /// The tenant of each job of several slices, and of each group.
    tenants: BTreeMap<Owner, usize>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Job(Slot),
    Group(GroupId),
}

impl Builder<'_, '_> {
    fn add_site(&mut self, id: RackId, is_target: bool) {
        let (fleet, goal, rack) = (self.fleet, self.goal, self.fleet.rack(id));
        if !self.racks.insert(id) {
            return;
        }
        let mut residents: SmallVec<[_; 8]> = match self.model.evicts {
            _ if !is_target && !self.effort.is_deep => SmallVec::new(),
            // A swap may take the nodes that another slice waits for.
            true if goal.swap_in.is_some() => fleet.residents(id, rack.protected, false).collect(),
            true => fleet.evictable(id).collect(),
            false => fleet.residents(id, rack.movable, false).collect(),
        };
        let largest = self.effort.largest_piece.map_or(u8::MAX, |nodes| nodes.max(1));
        residents.retain(|it| bits::count(it.nodes) <= largest && may_lift(fleet, goal, it));
        let mut residents: SmallVec<[_; 8]> =
            residents.into_iter().map(|resident| (self.tenant(&resident), resident)).collect();
        residents.sort_by_key(|(tenant, resident)| {
            let nodes = bits::count(resident.nodes).max(1);
            (self.model.tenants[*tenant].cost_at(1) / u64::from(nodes), std::cmp::Reverse(nodes))
        });
        let first = self.model.pieces.len();
        for (tenant, resident) in residents {
            self.model.tenants[tenant].pieces.push(self.model.pieces.len());
            let is_packed = resident.index.is_none() && self.effort.packs_tasks;
            self.model.pieces.push(Piece {
                spot: (rack.nodes(resident.nodes).next())
                    .map_or(Spot::Unseated(id, resident.slots[0]), Spot::Node),
                site: self.model.sites.len(),
                tenant,
                load: match goal.swap_in {
                    Some(_) => rack.load_on(resident.nodes),
                    None => fleet.load_of(id, &resident),
                },
                size: if is_packed { 0 } else { bits::count(resident.nodes) },
                lane: self.lane(&resident),
                limits: self.limits(&resident),
                barred: self.barred(&resident),
                lifts: 0,
            });
        }
        let (pieces, is_swap) = (first..self.model.pieces.len(), self.goal.swap_in == Some(id));
        let mut load = rack.load();
        if is_swap {
            // A swap may take any healthy node, whoever has a claim on the room.
            load.available += rack.lost;
        } else {
            load = load + reserved(fleet, goal, id);
        }
        self.model.sites.push(Site { rack: id, size: rack.size, load, pieces, is_target, is_swap });
    }

    /// Of a node's tasks, the one that asks for most decides where they may go.
    fn lane(&self, resident: &Resident) -> Lane {
        let lanes = resident.slots.iter().map(|slot| self.fleet.lane_of(*slot));
        lanes
            .max_by_key(|lane| (lane.is_exclusive(), self.fleet.rules().spares_for(*lane)))
            .expect("a resident has a job")
    }

    fn limits(&self, resident: &Resident) -> Vec<Request> {
        let is_limited = |slot: &&Slot| {
            let record = self.fleet.record(**slot);
            !self.model.evicts
                && (record.job.racks().is_some()
                    || record.slices.len() > 1
                    || record.group.is_some())
        };
        let limited = resident.slots.iter().filter(is_limited);
        limited
            .map(|slot| {
                move_request(self.fleet, *slot, resident.index.unwrap_or(0), self.goal.terms)
            })
            .collect()
    }

    fn barred(&self, resident: &Resident) -> Vec<RackId> {
        let slots = resident.slots.iter().filter(|_| !self.model.evicts);
        let racks = slots.flat_map(|slot| self.fleet.avoided_racks(*slot)).map(|(rack, _)| rack);
        let mut racks: Vec<_> = racks.collect();
        racks.sort_unstable();
        racks
    }

    fn tenant(&mut self, resident: &Resident) -> usize {
        let (fleet, slot) = (self.fleet, resident.slots[0]);
        let record = fleet.record(slot);
        let next = self.model.tenants.len();
        // The rigid jobs of a group go together, as the slices of one job do.
        let group = record.group.filter(|_| {
            self.model.evicts && record.job.min_nodes.is_none() && resident.index.is_some()
        });
        if record.slices.len() > 1 || group.is_some() {
            let key = group.map_or(Owner::Job(slot), Owner::Group);
            let known = *self.tenants.entry(key).or_insert(next);
            if known != next {
                return known;
            }
        }
        let gpus_per_node = u64::from(fleet.topology().gpus_per_node());
        let mut tenant =
            Tenant { cost: 0, slack: 0, slice_cost: 0, pieces: SmallVec::new(), lifted: 0 };
        if !self.model.evicts {
            // Among plans that restart as many nodes, the one that restarts the fewest jobs.
            tenant.cost =
                u64::from(record.ranks()) * gpus_per_node * GPU_COST + resident.slots.len() as u64;
        } else {
            let cost = |slot: &Slot| {
                let others =
                    fleet.evicted_with(*slot).filter(|other| fleet.job(*other).is_protected());
                let gpus: u32 = others.chain([*slot]).map(|slot| fleet.gpus_held(slot)).sum();
                u64::from(gpus) * self.gpu_cost(*slot) + self.reluctance(*slot)
            };
            tenant.cost = resident.slots.iter().map(cost).sum();
            if let (Some(least), Size::Nodes(_)) = (record.job.min_nodes, record.job.size) {
                let slice_size = record.job.slice_size;
                tenant.slack =
                    (record.ranks() / slice_size).saturating_sub(least.div_ceil(slice_size));
                // With no reluctance, so that a shrink comes before the eviction of as many nodes.
                tenant.slice_cost =
                    u64::from(slice_size.min(record.ranks())) * gpus_per_node * self.gpu_cost(slot);
            }
        }
        self.model.tenants.push(tenant);
        next
    }

    /// Where the lowest victims are wanted, a GPU of the highest priority that may go outweighs many
    /// below it.
    fn gpu_cost(&self, slot: Slot) -> u64 {
        let priority = self.fleet.priority_as_victim(slot);
        let is_highest = matches!(self.goal.means, Means::Evict { below } if below == priority + 1);
        if is_highest && self.fleet.policy().victims == Victims::Lowest {
            128 * GPU_COST
        } else {
            GPU_COST
        }
    }

    /// Breaks ties between victims of one size: lower priority first, then less unsaved work.
    fn reluctance(&self, slot: Slot) -> u64 {
        let record = self.fleet.record(slot);
        let lowest = self.fleet.victims(View::Free).priorities().next().unwrap_or(0);
        let above = u64::from(record.job.priority.max(lowest).abs_diff(lowest));
        // Exact for small differences, and still in order for the billions that Kubernetes uses.
        let rank = if above < 2048 { above } else { 2048 + u64::from(above.ilog2()) };
        let age =
            (record.unsaved_s(self.fleet.now()) as u64).checked_ilog2().map_or(0, |log| log + 1);
        1 + rank * 64 + u64::from(age.min(62))
    }

    /// Adds racks for the pieces to go to: of each room, enough to take all that could be lifted.
    fn add_destinations(&mut self) {
        let (fleet, request) = (self.fleet, self.goal.request);
        let whole_targets =
            self.model.sites.iter().filter(|site| fleet.rack(site.rack).has_standby_room()).count();
        let mut standby_left = standby_budget(fleet, request).saturating_sub(whole_targets as u32);
        let mut add = |builder: &mut Self, rack: RackId| {
            if !builder.racks.contains(&rack) && may_break(fleet, request, rack, &mut standby_left)
            {
                builder.add_site(rack, false);
            }
        };
        for piece in 0..self.model.pieces.len() {
            let piece = &self.model.pieces[piece];
            let from = self.model.sites[piece.site].rack;
            let near =
                piece.limits.iter().filter_map(|limit| nearest_rack(fleet, limit, Some(from)));
            near.collect::<Vec<_>>().into_iter().for_each(|rack| add(self, rack));
        }
        if fleet.topology().rack_count() <= SMALL_FLEET {
            return fleet.topology().racks().for_each(|rack| add(self, rack));
        }
        let index = fleet.index(fleet.rules().widest_lane(), self.goal.terms.view);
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
