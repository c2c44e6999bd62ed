//! Who holds each node, and how much room that leaves in each rack.

use rackslice_core::{Job, RackId, Size, Spares};

use super::terms::Tenants;
use super::{Mirror, Terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Protected, with slices of several nodes and no reserve of its own: pooled spares are for this.
    Gang,
    /// Other protected work, and unmanaged work.
    Single,
    Borrower,
}

impl Kind {
    pub fn of(job: &Job) -> Self {
        match job.size {
            _ if !job.managed => Self::Single,
            _ if job.preemptible => Self::Borrower,
            Size::Nodes(2..) if job.slice_size > 1 && job.spares.is_none() => Self::Gang,
            _ => Self::Single,
        }
    }
}

/// Masks of GPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    pub protected: u16,
    pub borrowed: u16,
    /// Those two, and what a job has lost but has yet to be told to leave.
    pub shown: u16,
    is_whole: bool,
    is_gang: bool,
}

/// Counts of nodes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rack {
    pub size: i32,
    /// Held or claimed by work that does not borrow, and by the gangs among it.
    pub protected: i32,
    pub gang: i32,
    pub claims: i32,
    /// Usable and not held by protected work; and not held at all.
    pub available: i32,
    pub idle: i32,
    /// Held by borrowers alone.
    pub lent: i32,
    /// The largest reserve that a protected resident names, and whether any leaves it to the policy.
    pub asked: Option<i32>,
    pub follows_policy: bool,
    pub tenants: Tenants,
    pub borrowers: Tenants,
}

#[derive(Clone, Default)]
pub struct Census {
    pub nodes: Vec<Node>,
    pub racks: Vec<Rack>,
    /// The positions of the managed jobs that lack a node.
    pub damaged: Vec<usize>,
}

impl Node {
    pub fn is_shared(&self) -> bool {
        !self.is_whole && self.protected | self.borrowed != 0
    }
}

impl Mirror {
    /// Counts everything afresh, and checks that no GPU is given twice.
    pub fn recount(&mut self) {
        let Census { mut nodes, mut racks, mut damaged } = std::mem::take(&mut self.census);
        nodes.clear();
        nodes.resize(self.health.len(), Node::default());
        racks.clear();
        racks.resize(self.racks().len(), Rack::default());
        damaged.clear();
        for (at, record) in self.jobs.iter().enumerate() {
            let (mask, is_gang) = (record.mask(), record.kind == Kind::Gang);
            let spares = self.spares_asked(&record.job);
            let enter = |rack: &mut Rack| {
                let side = if record.borrows() { &mut rack.borrowers } else { &mut rack.tenants };
                side.add(at, record.job.exclusive);
                if record.is_protected() {
                    rack.ask(spares);
                }
            };
            for seat in &record.seats {
                if let Some(node) = seat.node.and_then(|node| nodes.get_mut(node.0 as usize)) {
                    assert!(node.shown & mask == 0, "{:?} is given twice", seat.node);
                    node.shown |= mask;
                }
                if let Some(node) = self.held(&record.job, *seat) {
                    enter(&mut racks[seat.home.unwrap()]);
                    let node = &mut nodes[node];
                    *(if record.borrows() { &mut node.borrowed } else { &mut node.protected }) |=
                        mask;
                    (node.is_whole, node.is_gang) = (!record.is_task(), is_gang);
                    continue;
                }
                if record.job.managed && damaged.last() != Some(&at) {
                    damaged.push(at);
                }
                if let Some(home) = seat.home.filter(|_| record.is_protected() && !record.is_task())
                {
                    enter(&mut racks[home]);
                    racks[home].claims += 1;
                    racks[home].protected += 1;
                    racks[home].gang += i32::from(is_gang);
                }
            }
        }
        for (id, rack) in racks.iter_mut().enumerate() {
            rack.size = self.topology.rack_size(RackId(id as u32)).into();
            for (node, health) in
                nodes[self.nodes_in(id)].iter().zip(&self.health[self.nodes_in(id)])
            {
                let (is_open, is_lent) = (node.protected == 0, node.borrowed != 0);
                rack.protected += i32::from(!is_open);
                rack.gang += i32::from(node.is_gang);
                rack.available += i32::from(is_open & health.is_usable());
                rack.idle += i32::from(is_open & !is_lent & health.is_usable());
                rack.lent += i32::from(is_open & is_lent);
            }
        }
        self.census = Census { nodes, racks, damaged };
    }

    pub(super) fn compile_policy(&mut self) {
        let sizes = self.topology.racks().map(|rack| self.topology.rack_size(rack));
        let largest = i32::from(sizes.max().unwrap());
        let (down, risk) = (self.policy.unavailability, self.policy.risk);
        // The chance that at most `spares` of the gang's nodes and its spares are down.
        let suffices = |gang: i32, spares: i32| {
            let (nodes, mut ways, mut chance) = (gang + spares, 1.0, 0.0);
            for count in 0..=spares {
                chance += ways * down.powi(count) * (1.0 - down).powi(nodes - count);
                ways *= f64::from(nodes - count) / f64::from(count + 1);
            }
            1.0 - chance <= risk
        };
        let spares = |gang| match self.policy.spares {
            Spares::Count(spares) => spares.into(),
            Spares::Auto => 2,
            Spares::Pooled => (0..128).find(|spares| suffices(gang, *spares)).unwrap_or(128),
        };
        self.spares = (0..=largest).map(spares).collect();
        let most = self.gang_room_if_empty(largest as u32);
        self.standby_size = most.clamp(1, self.policy.standby_slice_size);
    }

    /// How many more nodes could be held in the rack before the reserve is touched.
    pub fn beyond_reserve(&self, rack: &Rack) -> i32 {
        rack.size - rack.protected - self.reserve_with(rack, None)
    }

    pub fn room_in(&self, rack: &Rack, terms: impl Into<Terms>) -> u32 {
        let terms = terms.into();
        let unclaimed = rack.available - rack.claims;
        let room = match terms.kind {
            _ if rack.excludes(terms) => 0,
            Kind::Borrower if self.policy.lend => rack.idle,
            Kind::Borrower => rack.idle.min(self.beyond_reserve(rack) - rack.lent),
            Kind::Single => {
                unclaimed.min(rack.size - rack.protected - self.reserve_with(rack, terms.spares))
            }
            Kind::Gang => {
                let fits = |nodes: &i32| {
                    let rack = rack.with(*nodes, terms);
                    rack.size - rack.protected >= self.reserve_with(&rack, terms.spares)
                };
                (0..=unclaimed).rev().find(fits).unwrap_or(0)
            }
        };
        room.max(0) as u32
    }

    pub fn room(&self, rack: usize, terms: impl Into<Terms>) -> u32 {
        self.room_in(&self.census.racks[rack], terms)
    }

    pub fn gang_room_if_empty(&self, size: u32) -> u32 {
        self.room_in(&Rack::empty(size as i32, size as i32), Kind::Gang)
    }

    /// How many racks have room for a standby slice.
    pub fn whole_racks(&self) -> u32 {
        self.racks().filter(|rack| self.room(*rack, Kind::Gang) >= self.standby_size).count() as u32
    }

    /// Whether a task may join those on a node, which for protected work takes no more room.
    pub fn has_gpus(&self, rack: usize, node: usize, job: &Job, gpus: u8) -> bool {
        let (held, rack) = (&self.census.nodes[node], &self.census.racks[rack]);
        if !held.is_shared() || job.exclusive {
            return false;
        }
        let terms = self.terms(job);
        let (is_open, in_the_way) = if terms.kind == Kind::Borrower {
            let is_lendable = self.policy.lend || self.beyond_reserve(rack) >= rack.lent;
            (held.protected != 0 || is_lendable, held.protected | held.borrowed)
        } else {
            let reserve = self.reserve_with(rack, terms.spares);
            let is_kept = reserve <= self.reserve(rack) || reserve <= rack.size - rack.protected;
            (held.protected != 0 && is_kept, held.protected)
        };
        is_open
            && !rack.excludes(terms)
            && self.is_usable_by(job, node)
            && in_the_way.count_ones() + u32::from(gpus) <= self.topology.gpus_per_node().into()
    }
}

impl Rack {
    pub fn empty(size: i32, healthy: i32) -> Self {
        Self { size, available: healthy, idle: healthy, ..Self::default() }
    }

    /// The rack with more protected nodes.
    pub fn with(&self, nodes: i32, terms: Terms) -> Self {
        let mut rack = Self {
            protected: self.protected + nodes,
            gang: self.gang + if terms.kind == Kind::Gang { nodes } else { 0 },
            available: self.available - nodes,
            ..*self
        };
        if nodes > 0 {
            rack.ask(terms.spares);
            rack.tenants.add(terms.exclusive.unwrap_or(usize::MAX), terms.exclusive.is_some());
        }
        rack
    }
}
