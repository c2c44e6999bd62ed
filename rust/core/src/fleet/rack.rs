//! One rack's occupancy, as masks, and the classes that follow from it.

use super::Rules;
use super::askers::Askers;
use crate::bits::{self, Mask};
use crate::error::rarely;
use crate::index::{Class, grade};
use crate::load::{Asks, Lane, Load};
use crate::topology::NodeId;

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

    /// How it is counted in the totals: see [`Grades`].
    pub standing: u8,
    /// Bit `i`: the `i`-th of the indexes that lag has yet to hear of a change.
    pub stale: u8,
    /// How many of the gangs' nodes also need standby.
    pub rigid: u8,
    /// The owner of the nodes that are held whole and not `in_owner_table`. Most racks have only this one,
    /// and so never touch the table by node.
    pub tenant: Owner,
    /// `None` while all its jobs leave the rack's terms to the policy.
    pub askers: Option<Box<Askers>>,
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
    /// Bit 0: it has room for a standby slice. Bit 1: a rigid gang in it is out of spares.
    pub standing: u8,
}

impl Rack {
    #[inline]
    pub fn has_standby_room(&self) -> bool {
        self.standing & 1 == 1
    }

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

    /// Whether it has protected tasks, on no more than half its nodes.
    #[inline]
    pub fn has_few_tasks(&self) -> bool {
        (1..=self.size / 2).contains(&bits::count(self.protected & self.shared))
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
        let asks =
            self.askers.as_ref().map_or_else(Asks::default, |it| it.on(nodes, self.protected));
        Load { single: i32::from(bits::count(nodes)) - gang, gang, available, asks }
    }

    #[inline]
    pub fn load(&self) -> Load {
        Load {
            asks: self.askers.as_ref().map_or_else(Asks::default, |it| it.protected),
            ..self.plain_load()
        }
    }

    /// Its load, if it has no askers.
    #[inline(always)]
    pub fn plain_load(&self) -> Load {
        let gang = i32::from(bits::count(self.gang)) + self.gang_lost;
        let single = i32::from(bits::count(self.protected)) + self.lost - gang;
        let available = i32::from(bits::count(self.available())) - self.lost;
        Load { single, gang, available, asks: Asks::default() }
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
        let unshared = load.nodes() - i32::from(bits::count(self.borrowed & self.protected));
        let mut asks = Asks { tolerated: unshared as i16 - load.asks.exclusive, ..load.asks };
        if let Some(askers) = &self.askers {
            asks = asks + askers.of_borrowers();
        }
        Load { single, available: bits::count(self.idle()).into(), asks, ..load }
    }

    /// The draining nodes that managed work may be on, which is never on a failed one.
    #[inline]
    pub fn draining_in_use(&self) -> Mask {
        (self.protected | self.borrowed) & !self.usable & !self.failed
    }

    /// How many more nodes borrowers may hold under `load` without lending; negative if too many.
    pub fn unlent_room(&self, rules: &Rules, load: Load) -> i32 {
        let borrowed = i32::from(bits::count(self.borrowed & !self.protected));
        rules.allowance(Lane::BORROW, self.size, &load) - borrowed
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

    /// How many of its usable nodes are repeat offenders. Each counts against its spares even while
    /// in use: it will soon need a spare, and which nodes are in use depends on the borrowers, who
    /// must have no say.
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
    pub fn grades(&self, rules: &Rules, load: Load) -> Grades {
        let gang_room = rules.room(Lane::GANG, self.size, load);
        let has_standby_room = gang_room >= rules.standby_size;
        let (gang, single) = if rules.reserve.is_pooled() {
            let single_room = rules.room(Lane::SINGLE, self.size, load);
            let [gang, single] = [(gang_room, load.single), (single_room, load.gang)]
                .map(|(room, others)| self.class(rules, load, room, has_standby_room, others > 0));
            (gang, single)
        } else {
            (self.class(rules, load, gang_room, has_standby_room, false), Class::NONE)
        };
        let is_exposed = self.rigid != 0 && load.available <= 0;
        Grades { gang, single, standing: u8::from(has_standby_room) | u8::from(is_exposed) << 1 }
    }

    /// Its class in a lane that is not plain. Its standing must be up to date.
    pub fn class_in(&self, rules: &Rules, lane: Lane) -> Class {
        if lane.borrows() {
            return self.class_for_borrowers(rules, lane);
        }
        let load = self.load();
        let is_mixed = rules.reserve.is_pooled() && load.gang > 0;
        let class = self.class(
            rules,
            load,
            rules.room(lane, self.size, load),
            self.has_standby_room(),
            is_mixed,
        );
        Class::new(
            class.room(),
            class.grade() | flag(lane.is_exclusive() && self.borrowed != 0, grade::CROWDED),
        )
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

    pub fn class_for_borrowers(&self, rules: &Rules, lane: Lane) -> Class {
        if (self.askers.is_some() || lane.is_exclusive()) && self.load_for(true).excludes(lane) {
            return Class::NONE;
        }
        let load = self.load();
        let lendable = self.lendable(rules, load);
        // Idle nodes beyond the protected room are taken back only by a failure.
        let exposure = 2 - lendable.saturating_sub(rules.room(Lane::GANG, self.size, load)).min(2);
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
        let room = rules.room(Lane::SINGLE, self.size, self.load() - self.load_on(self.movable));
        Class::new(room, bits::count(self.movable).min(127))
    }
}

#[inline]
fn flag(is_set: bool, bit: u8) -> u8 {
    u8::from(is_set) * bit
}
