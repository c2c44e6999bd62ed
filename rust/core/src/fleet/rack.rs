//! One rack's occupancy, as masks, and the classes that follow from it.

use crate::bits::{self, Mask};
use crate::error::rarely;
use crate::index::{Class, Lane, grade};
use crate::policy::Policy;
use crate::risk::{Load, Reserve};
use crate::topology::{NodeId, Topology};

/// The policy, compiled for one topology.
#[derive(Clone, Debug)]
pub struct Rules {
    pub reserve: Reserve,
    pub lend: bool,
    /// The size of a standby slice: the policy's, or less if no rack could hold that.
    pub standby_size: u8,
    /// Whether any rack could hold single nodes beside one.
    pub shares_standby_racks: bool,
    pub largest_rack: u8,
    /// How many racks there are of each size when whole and number of nodes listed.
    pub shapes: Vec<([u8; 2], u32)>,
}

impl Rules {
    pub fn new(topology: &Topology, policy: &Policy) -> Self {
        let mut shapes = std::collections::BTreeMap::new();
        for rack in topology.racks() {
            let shape = [topology.rack_size(rack), topology.nodes_in(rack).len() as u8];
            *shapes.entry(shape).or_insert(0) += 1;
        }
        let largest_rack = shapes.last_key_value().map_or(0, |([size, _], _)| *size);
        let (reserve, shapes) = (Reserve::new(policy), shapes.into_iter().collect());
        let mut rules = Self {
            reserve,
            lend: policy.lend,
            standby_size: 0,
            shares_standby_racks: false,
            largest_rack,
            shapes,
        };
        let most = rules.empty_room(Lane::Gang, largest_rack, largest_rack);
        rules.standby_size = most.clamp(1, policy.standby_slice_size as u8);
        let empty = Load { available: largest_rack.into(), ..Load::default() };
        rules.shares_standby_racks = rules.room_beside_standby(largest_rack, empty) > 0;
        rules
    }

    /// The room for single nodes that a standby slice would leave in a rack.
    pub fn room_beside_standby(&self, size: u8, load: Load) -> u8 {
        self.reserve.room(size, load + Load::of(self.standby_size.into(), true), false)
    }

    /// On how many more nodes of a rack of `size` the lane's work may be placed. For borrowers the
    /// load is that of [`Rack::load_for`].
    #[inline]
    pub fn room(&self, lane: Lane, size: u8, load: Load) -> u8 {
        if lane == Lane::Borrow && self.lend {
            return load.available.clamp(0, size.into()) as u8;
        }
        self.reserve.room(size, load, lane == Lane::Gang)
    }

    /// The room in a rack that holds nothing.
    #[inline(always)]
    pub fn empty_room(&self, lane: Lane, size: u8, healthy: u8) -> u8 {
        self.room(lane, size, Load { available: healthy.into(), ..Load::default() })
    }

    /// The protected lane in which racks have the most room.
    pub fn widest_lane(&self) -> Lane {
        if self.reserve.is_pooled() { Lane::Single } else { Lane::Gang }
    }
}

/// Three cache lines. The fields that every decision reads come first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct Rack {
    /// The id of its first node, which is bit 0 of every mask.
    pub first: u32,
    /// Ranks that wait for a node here, and how many of them belong to gangs.
    pub lost: i32,
    pub gang_lost: i32,
    pub size: u8,

    /// Whether it is counted as holding a standby slice, and as being out of spares.
    pub has_standby_room: bool,
    pub is_exposed: bool,
    /// Bit `i`: the `i`-th of the indexes that lag has yet to hear of a change.
    pub stale: u8,
    /// How many of the gangs' nodes also need standby.
    pub rigid: u8,
    /// The owner of the nodes that are held whole and not `in_owner_table`. Most racks have only this one,
    /// and so never touch the table by node.
    pub tenant: Owner,
    /// Neither failed nor draining.
    pub usable: Mask,
    /// At least one GPU is held by a protected or unmanaged job; by a borrower.
    pub protected: Mask,
    pub borrowed: Mask,
    /// The parts of `protected` that need spares, and that may be moved.
    pub gang: Mask,
    pub movable: Mask,
    pub offenders: Mask,
    pub probation: Mask,
    /// Held GPU by GPU.
    pub shared: Mask,
    /// Held whole, by an owner that is in the table by node.
    pub in_owner_table: Mask,
    pub failed: Mask,
}

/// The slot of a job, and the index of its slice.
pub type Owner = [u32; 2];

/// A rack's entries in the indexes of protected work.
pub struct Grades {
    pub gang: Class,
    pub single: Class,
    pub has_standby_room: bool,
    pub is_exposed: bool,
}

impl Rack {
    #[inline]
    pub fn bit(&self, node: NodeId) -> Mask {
        1 << (node.0 - self.first)
    }

    #[inline]
    pub fn nodes(&self, mask: Mask) -> impl Iterator<Item = NodeId> + use<> {
        let first = self.first;
        bits::ones(mask).map(move |bit| NodeId(first + bit))
    }

    /// What protected work could take, evicting if need be.
    #[inline]
    pub fn available(&self) -> Mask {
        self.usable & !self.protected
    }

    #[inline]
    pub fn idle(&self) -> Mask {
        self.available() & !self.borrowed
    }

    /// What the protected work on these nodes adds to the rack's load.
    #[inline]
    pub fn load_on(&self, nodes: Mask) -> Load {
        let gang = i32::from(bits::count(nodes & self.gang));
        let available = -i32::from(bits::count(nodes & self.usable));
        Load { single: i32::from(bits::count(nodes)) - gang, gang, available }
    }

    #[inline]
    pub fn load(&self) -> Load {
        let gang = i32::from(bits::count(self.gang)) + self.gang_lost;
        let single = i32::from(bits::count(self.protected)) + self.lost - gang;
        Load { single, gang, available: i32::from(bits::count(self.available())) - self.lost }
    }

    pub fn load_if_empty(&self) -> Load {
        Load { available: bits::count(self.usable).into(), ..Load::default() }
    }

    /// The load as borrowers see it, who cannot evict one another, or else as other work does.
    pub fn load_for(&self, borrows: bool) -> Load {
        let load = self.load();
        if !borrows {
            return load;
        }
        let single = load.single + i32::from(bits::count(self.borrowed & !self.protected));
        Load { single, available: bits::count(self.idle()).into(), ..load }
    }

    /// The draining nodes that managed work may be on, which is never on a failed one.
    #[inline]
    pub fn draining_in_use(&self) -> Mask {
        (self.protected | self.borrowed) & !self.usable & !self.failed
    }

    /// How many more nodes borrowers may hold under `load` without lending; negative if too many.
    pub fn unlent_room(&self, rules: &Rules, load: Load) -> i32 {
        let borrowed = i32::from(bits::count(self.borrowed & !self.protected));
        i32::from(self.size) - rules.reserve.spares(load) - load.nodes() - borrowed
    }

    /// Chooses among `nodes`: the least trusted for a borrower, the most trusted for other work.
    #[inline(always)]
    pub fn pick(&self, nodes: Mask, wanted: u8, for_borrower: bool) -> Mask {
        let suspect = nodes & (self.probation | self.offenders);
        if suspect == 0 {
            return bits::lowest(nodes, wanted);
        }
        let mut tiers = [nodes & !suspect, suspect & !self.offenders, nodes & self.offenders];
        if for_borrower {
            tiers.reverse();
        }
        let add = |chosen, tier: &Mask| chosen | bits::lowest(*tier, wanted - bits::count(chosen));
        rarely(move || tiers.iter().fold(0, add))
    }

    /// How many of its available nodes cannot be counted on: one for each repeat offender. An offender
    /// in use will soon need a spare. Besides, which nodes are in use depends on the borrowers.
    #[inline]
    pub fn offender_count(&self) -> u8 {
        bits::count(self.usable & self.offenders)
    }

    /// How many more nodes borrowers may take.
    #[inline]
    fn lendable(&self, rules: &Rules, load: Load) -> u8 {
        let idle = bits::count(self.idle());
        if rules.lend { idle } else { self.unlent_room(rules, load).clamp(0, idle.into()) as u8 }
    }

    #[inline(always)]
    pub fn grades(&self, rules: &Rules) -> Grades {
        let load = self.load();
        let gang_room = rules.reserve.room(self.size, load, true);
        let has_standby_room = gang_room >= rules.standby_size;
        let (gang, single) = if rules.reserve.is_pooled() {
            let single_room = rules.reserve.room(self.size, load, false);
            let [gang, single] = [(gang_room, load.single), (single_room, load.gang)]
                .map(|(room, others)| self.class(rules, load, room, has_standby_room, others > 0));
            (gang, single)
        } else {
            (self.class(rules, load, gang_room, has_standby_room, false), Class::NONE)
        };
        Grades {
            gang,
            single,
            has_standby_room,
            is_exposed: self.rigid != 0 && load.available <= 0,
        }
    }

    /// Its class for protected work that has this much room in it.
    #[inline(always)]
    fn class(
        &self,
        rules: &Rules,
        load: Load,
        room: u8,
        has_standby_room: bool,
        is_mixed: bool,
    ) -> Class {
        if room == 0 {
            return Class::NONE;
        }
        let spares = load.available - i32::from(self.offender_count()) - i32::from(room);
        let grade = spares.clamp(0, grade::SPARES.into()) as u8
            | flag(self.borrowed != 0 && self.lendable(rules, load) < room, grade::CROWDED)
            | flag(has_standby_room, grade::WHOLE)
            | flag(is_mixed, grade::MIXED)
            | flag(spares < 0, grade::TAINTED);
        Class::new(room, grade)
    }

    pub fn class_for_borrowers(&self, rules: &Rules) -> Class {
        let load = self.load();
        let lendable = self.lendable(rules, load);
        // Idle nodes beyond the protected room are taken back only by a failure.
        let exposure =
            2 - lendable.saturating_sub(rules.reserve.room(self.size, load, true)).min(2);
        let guarded = load.gang > 0 && lendable == bits::count(self.idle());
        let large = guarded && 2 * load.gang > i32::from(self.size);
        let guards = flag(guarded, grade::GUARDED) | flag(large, grade::GUARDED_LARGE);
        Class::new(lendable, exposure | guards)
    }

    /// The room that it would have without its movable work, graded by how much of that there is.
    pub fn class_if_cleared(&self, rules: &Rules) -> Class {
        if self.movable == 0 {
            return Class::NONE;
        }
        let room = rules.reserve.room(self.size, self.load() - self.load_on(self.movable), false);
        Class::new(room, bits::count(self.movable).min(127))
    }
}

#[inline]
fn flag(is_set: bool, bit: u8) -> u8 {
    u8::from(is_set) * bit
}
