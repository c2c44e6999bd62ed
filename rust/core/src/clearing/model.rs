//! A few racks and the work on them as plain counts, which a search can change cheaply.

use std::ops::Range;

use smallvec::SmallVec;

use super::Spot;
use crate::fleet::Rules;
use crate::load::{Lane, Load};
use crate::placement::Request;
use crate::topology::{RackId, Topology};

/// Costs count GPUs in their high bits. The low bits only break ties.
pub const GPU_COST: u64 = 1 << 28;

pub struct Site {
    pub rack: RackId,
    pub size: u8,
    pub load: Load,
    /// Its pieces, the cheapest for their size first.
    pub pieces: Range<usize>,
    /// Whether the goal's slices may go here.
    pub is_target: bool,
    /// The goal is a swap here: it may use the reserve, and nothing else may land.
    pub is_swap: bool,
}

/// What could leave a site as one.
pub struct Piece {
    pub spot: Spot,
    pub site: usize,
    pub tenant: usize,
    pub load: Load,
    /// The nodes that it needs elsewhere.
    pub size: u8,
    pub lane: Lane,
    /// Where it may go, for a piece that is not free to go anywhere or has a place to stay near.
    pub limits: Vec<Request>,
    /// The racks in which its jobs avoid any node, ascending.
    pub barred: Vec<RackId>,
    /// How many choices of the search have taken it away.
    pub lifts: u8,
}

impl Piece {
    pub fn may_go_anywhere(&self) -> bool {
        self.limits.is_empty() && self.barred.is_empty()
    }
}

/// A job, or the tasks of one node: what pays when any of its pieces leaves.
pub struct Tenant {
    pub cost: u64,
    /// For an elastic victim: how many slices it can lose without being evicted, at what cost each.
    pub slack: u32,
    pub slice_cost: u64,
    pub pieces: SmallVec<[usize; 1]>,
    pub lifted: u32,
}

impl Tenant {
    /// What it has cost once this many of its pieces have left.
    pub fn cost_at(&self, lifted: u32) -> u64 {
        if lifted > self.slack { self.cost } else { self.slice_cost * u64::from(lifted) }
    }
}

pub struct Model<'a> {
    pub topology: &'a Topology,
    pub rules: &'a Rules,
    pub evicts: bool,
    /// Whether a piece may be lifted to make room for another.
    pub allows_chains: bool,
    pub sites: Vec<Site>,
    pub pieces: Vec<Piece>,
    pub tenants: Vec<Tenant>,
    pub cost: u64,
}

impl Model<'_> {
    pub fn room_under(&self, site: usize, load: Load, lane: Lane) -> u8 {
        let site = &self.sites[site];
        if site.is_swap {
            load.available.max(0) as u8
        } else {
            self.rules.room(lane, site.size, load)
        }
    }

    pub fn room(&self, site: usize, lane: Lane) -> u8 {
        self.room_under(site, self.sites[site].load, lane)
    }

    pub fn add(&mut self, site: usize, load: Load) {
        self.sites[site].load = self.sites[site].load + load;
    }

    pub fn subtract(&mut self, site: usize, load: Load) {
        self.sites[site].load = self.sites[site].load - load;
    }

    /// Takes a piece off its site. An eviction takes the job's other pieces with it.
    pub fn lift(&mut self, piece: usize) {
        let tenant = &mut self.tenants[self.pieces[piece].tenant];
        tenant.lifted += 1;
        self.cost += tenant.cost_at(tenant.lifted) - tenant.cost_at(tenant.lifted - 1);
        for gone in self.leaving_with(piece) {
            self.pieces[gone].lifts += 1;
            if self.pieces[gone].lifts == 1 {
                self.subtract(self.pieces[gone].site, self.pieces[gone].load);
            }
        }
    }

    /// Takes back the latest `lift` of the piece's tenant.
    pub fn unlift(&mut self, piece: usize) {
        for gone in self.leaving_with(piece) {
            self.pieces[gone].lifts -= 1;
            if self.pieces[gone].lifts == 0 {
                self.add(self.pieces[gone].site, self.pieces[gone].load);
            }
        }
        let tenant = &mut self.tenants[self.pieces[piece].tenant];
        self.cost -= tenant.cost_at(tenant.lifted) - tenant.cost_at(tenant.lifted - 1);
        tenant.lifted -= 1;
    }

    /// The load that a lifted piece took off its site, with that of the pieces evicted with it.
    pub fn freed_by(&self, piece: usize) -> Load {
        let Piece { site, tenant, load, .. } = self.pieces[piece];
        let tenant = &self.tenants[tenant];
        if !self.evicts || tenant.lifted <= tenant.slack {
            return load;
        }
        let pieces = tenant.pieces.iter().map(|piece| &self.pieces[*piece]);
        pieces
            .filter(|piece| piece.site == site)
            .fold(Load::default(), |sum, piece| sum + piece.load)
    }

    fn leaving_with(&self, piece: usize) -> SmallVec<[usize; 1]> {
        let tenant = &self.tenants[self.pieces[piece].tenant];
        if self.evicts && tenant.lifted == tenant.slack + 1 {
            tenant.pieces.clone()
        } else {
            SmallVec::from_buf([piece])
        }
    }
}
