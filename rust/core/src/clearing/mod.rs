//! Making room by moving or evicting protected work.
//!
//! Defragmentation, preemption and the ladder's neighbour rung are one problem: which pieces to
//! lift from which racks so that some slices fit. `survey` copies a few promising racks into a
//! [`model`], and `search` solves that by branch and bound; `rounds` does so bit by bit for a large
//! request. `moves` and `evictions` carry plans out, and `reprieve` spares the needless victims.
//! `compact` frees whole racks when no job is waiting for them, and `ahead` empties a stalled job's
//! reserved racks while no whole plan exists.
//!
//! Room is made by whole nodes. So a search may miss room that only a lower reserve would give, as
//! when the task that asks for the most spares shares its node with one that must stay.

mod ahead;
mod builder;
mod choices;
mod compact;
mod evictions;
mod groups;
mod model;
mod moves;
mod options;
mod reprieve;
mod rounds;
mod search;
mod survey;
mod tasks;

use std::collections::BTreeSet;

pub use ahead::clear_ahead;
pub use compact::compact;
pub use evictions::{Victims, evict_for, with_lowest_victims};
pub use groups::{evict_for_group, move_for_group};
pub use moves::{could_move_for, move_for, relocate_all};
pub use reprieve::reprieve;
pub use survey::{most_if_evicting, plan_clearing};
pub use tasks::evict_tasks;

use crate::call::{Call, Terms};
use crate::fleet::{Slot, Viewer};
use crate::placement::Request;
use crate::topology::{NodeId, RackId};

#[derive(Clone, Copy, Debug)]
pub enum Means {
    /// Move movable jobs, restarting at most `max_nodes`. In defragmentation, a job that was moved
    /// lately is left alone; in recovery it is not.
    Move { max_nodes: u32, is_recovery: bool },
    /// Shrink or evict jobs whose priority is below this.
    Evict { below: i32 },
}

/// How much of a request is worth making room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    All,
    /// As many of its full slices as can be had.
    Any,
}

/// The room that is wanted.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    /// The job that wants it, whose own slices stay.
    slot: Slot,
    request: &'a Request,
    /// For a swap: the one rack, whose reserve may be used.
    swap_in: Option<RackId>,
    means: Means,
    viewer: Option<Viewer>,
    terms: Terms,
    /// A decision moves a job at most once: not one that this call has seated, nor one of these.
    call: u64,
    moved: &'a BTreeSet<Slot>,
}

impl<'a> Goal<'a> {
    pub fn new(call: &Call, slot: Slot, request: &'a Request, means: Means) -> Self {
        static NOBODY: BTreeSet<Slot> = BTreeSet::new();
        let (viewer, terms) = (call.viewer(), call.terms());
        let (call, moved) = (call.number(), &NOBODY);
        Self { slot, request, swap_in: None, means, viewer, terms, call, moved }
    }

    pub fn swapping_in(self, rack: RackId) -> Self {
        Self { swap_in: Some(rack), ..self }
    }
}

/// Names a piece of work by where it is, since a shrink renumbers slices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spot {
    Node(NodeId),
    /// A job's slice that keeps room in a rack and has no node there. Only an eviction takes one.
    Unseated(RackId, Slot),
}

/// One piece of work that leaves its rack.
#[derive(Clone, Copy, Debug)]
struct Step {
    spot: Spot,
    /// Its new rack. `None` for an eviction, and for tasks that all fit partly used nodes.
    to: Option<RackId>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// Comparable between plans of the same means.
    pub cost: u64,
    steps: Vec<Step>,
    /// The goal's slices: the rack and the size of each.
    placed: Vec<(RackId, u8)>,
}

impl Plan {
    /// The model counted on the room that the claim may take in these racks.
    fn reveal(&self, call: &mut Call) {
        let Some(viewer) = call.viewer() else { return };
        let destinations = self.steps.iter().filter_map(|step| step.to);
        for rack in self.placed.iter().map(|(rack, _)| *rack).chain(destinations) {
            call.fleet.reveal(rack, viewer);
        }
    }
}
