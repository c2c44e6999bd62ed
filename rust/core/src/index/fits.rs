//! How many slices fit in each block and zone.
//!
//! The counts depend on the slice size, so there is a tree for each question that has been asked.
//! A change of a rack is only noted, and the trees catch up when one is next used: work on single
//! slices, which needs no tree, does not pay for them.

use std::collections::BTreeSet;

use super::{Class, ClassIndex, View, grade, index_number};
use crate::load::Lane;
use crate::topology::{RackId, Topology};

const MAX_TREES: usize = 32;

/// The racks that count: those with none of the `barred` grade bits, and this many spares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tier {
    pub barred: u8,
    pub spares: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measure {
    pub lane: Lane,
    pub view: View,
    pub slice_size: u8,
    pub spread: bool,
    pub tier: Tier,
    /// How many levels to count, from the coarsest.
    pub depth: usize,
}

impl Measure {
    /// How many slices a rack of this class takes.
    #[inline]
    pub fn fit(&self, class: Class) -> u8 {
        if class.is(self.tier.barred) || class.grade() & grade::SPARES < self.tier.spares {
            return 0;
        }
        // Most racks take one slice or none, and a division costs more than all the rest.
        match class.room().checked_sub(self.slice_size) {
            None => 0,
            Some(left) if self.spread || left < self.slice_size => 1,
            Some(_) => class.room() / self.slice_size,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Level {
    fits: Vec<u32>,
    /// (fit, domain) for every domain that takes a slice.
    ranked: BTreeSet<(u32, u32)>,
    /// The domains whose entries in `ranked` are out of date, with the fit given there.
    stale: Vec<(u32, u32)>,
    is_stale: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FitTree {
    racks: Vec<u8>,
    levels: Vec<Level>,
}

impl FitTree {
    pub fn new(
        topology: &Topology,
        measure: Measure,
        racks: impl Iterator<Item = (RackId, Class)>,
    ) -> Self {
        let level = |level| Level {
            fits: vec![0; topology.domain_count(level)],
            ranked: BTreeSet::new(),
            stale: Vec::new(),
            is_stale: vec![false; topology.domain_count(level)],
        };
        let mut tree = Self {
            racks: vec![0; topology.rack_count() as usize],
            levels: (0..measure.depth).map(level).collect(),
        };
        racks.for_each(|(rack, class)| tree.set(topology, rack, measure.fit(class)));
        tree.rerank();
        tree
    }

    fn of_fleet(topology: &Topology, measure: Measure, lanes: &[ClassIndex]) -> Self {
        let index = &lanes[index_number(measure.lane, measure.view)];
        Self::new(topology, measure, topology.racks().map(|rack| (rack, index.class_of(rack.0))))
    }

    #[inline]
    fn set(&mut self, topology: &Topology, rack: RackId, fit: u8) {
        let old = std::mem::replace(&mut self.racks[rack.0 as usize], fit);
        if old == fit {
            return;
        }
        for (depth, level) in self.levels.iter_mut().enumerate() {
            let domain = topology.domain_of(depth, rack);
            let total = &mut level.fits[domain as usize];
            if !std::mem::replace(&mut level.is_stale[domain as usize], true) {
                level.stale.push((*total, domain));
            }
            *total = *total + u32::from(fit) - u32::from(old);
        }
    }

    fn rerank(&mut self) {
        for level in &mut self.levels {
            for (old, domain) in level.stale.drain(..) {
                level.is_stale[domain as usize] = false;
                let fit = level.fits[domain as usize];
                if fit != old && old > 0 {
                    level.ranked.remove(&(old, domain));
                }
                if fit != old && fit > 0 {
                    level.ranked.insert((fit, domain));
                }
            }
        }
    }

    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    pub fn fit(&self, level: usize, domain: u32) -> u32 {
        self.levels[level].fits[domain as usize]
    }

    /// (fit, domain) for every domain of the level that takes a slice.
    pub fn ranked(&self, level: usize) -> &BTreeSet<(u32, u32)> {
        &self.levels[level].ranked
    }
}

/// The trees in use. It is only a cache: what it holds never changes a decision.
#[derive(Clone, Debug)]
pub struct FitCache {
    /// The most recently used comes last.
    trees: Vec<(Measure, FitTree)>,
    changed: Vec<RackId>,
    is_changed: Vec<bool>,
}

impl FitCache {
    pub fn new(racks: u32) -> Self {
        Self { trees: Vec::new(), changed: Vec::new(), is_changed: vec![false; racks as usize] }
    }

    #[inline]
    pub fn note(&mut self, rack: RackId) {
        if !self.trees.is_empty() && !std::mem::replace(&mut self.is_changed[rack.0 as usize], true)
        {
            self.changed.push(rack);
        }
    }

    /// The tree for `measure`, up to date. O(racks changed), or O(fleet) for a new question.
    pub fn tree(
        &mut self,
        topology: &Topology,
        lanes: &[ClassIndex],
        measure: Measure,
    ) -> &FitTree {
        for (measure, tree) in &mut self.trees {
            let index = &lanes[index_number(measure.lane, measure.view)];
            for rack in &self.changed {
                tree.set(topology, *rack, measure.fit(index.class_of(rack.0)));
            }
        }
        self.changed.drain(..).for_each(|rack| self.is_changed[rack.0 as usize] = false);
        match self.trees.iter().rposition(|(known, _)| *known == measure) {
            Some(position) => self.trees[position..].rotate_left(1),
            None => {
                if self.trees.len() == MAX_TREES {
                    self.trees.remove(0);
                }
                self.trees.push((measure, FitTree::of_fleet(topology, measure, lanes)));
            }
        }
        let (_, tree) = self.trees.last_mut().expect("it was just put last");
        tree.rerank();
        tree
    }

    /// The tree that `tree` gave last.
    pub fn latest(&self) -> &FitTree {
        &self.trees.last().expect("a tree has been asked for").1
    }

    /// Whether every tree, once it has caught up, equals a new one.
    pub fn is_consistent(&self, topology: &Topology, lanes: &[ClassIndex]) -> bool {
        let mut copy = self.clone();
        self.trees.iter().all(|(measure, _)| {
            *copy.tree(topology, lanes, *measure) == FitTree::of_fleet(topology, *measure, lanes)
        })
    }
}
