//! An entry of the Slurm model's queue: a job, or a group as one heterogeneous job.

use std::cmp::Reverse;

use rackslice_core::NodeId;

use super::demand::Part;
use crate::jobs::Slot;
use crate::workload::{Bounds, Request};

/// Priority, then arrival. Last is the entry's index.
pub(super) type Turn = (Reverse<i32>, u64, usize);

#[derive(Clone, Default)]
pub(super) struct Entry {
    pub turn: Turn,
    /// Those that have not finished, in the order in which they are placed.
    pub members: Vec<Member>,
    pub parts: Vec<Part>,
    pub borrower: bool,
    pub gpus: u64,
    pub limit_s: Option<f64>,
    pub expected_end_s: f64,
    in_one_rack: bool,
}

#[derive(Clone)]
pub(super) struct Member {
    pub slot: Slot,
    pub request: Request,
    pub nodes: Vec<NodeId>,
}

impl Entry {
    /// The caller has refused any `within` or `spread` but the rack.
    pub fn new(
        jobs: &[(Slot, Request)],
        bounds: Option<Bounds>,
        (arrival, index): (u64, usize),
        gpus_per_node: u32,
    ) -> Self {
        let (_, first) = jobs[0];
        let member = |&(slot, request)| Member { slot, request, nodes: Vec::new() };
        let mut members = Vec::from_iter(jobs.iter().map(member));
        // Components are placed in the order given, and a user would give the hardest first.
        members.sort_by_key(|member: &Member| {
            let part = part_of(&member.request, gpus_per_node);
            Reverse((part.exclusive, part.segment.min(part.nodes)))
        });
        let mut entry = Self {
            turn: (Reverse(first.shape.priority), arrival, index),
            members,
            borrower: first.borrower,
            limit_s: first.limit_s,
            in_one_rack: bounds.is_some_and(|bounds| bounds.within.is_some()),
            ..Self::default()
        };
        entry.add_up(gpus_per_node);
        entry
    }

    /// Works out what the members ask for.
    pub fn add_up(&mut self, gpus_per_node: u32) {
        let requests = self.members.iter().map(|member| &member.request);
        self.gpus = requests.clone().map(|it| it.shape.gpus_held(gpus_per_node)).sum();
        self.parts = requests.map(|request| part_of(request, gpus_per_node)).collect();
        if self.in_one_rack {
            // Its user would submit one job of one segment, and divide that into steps.
            let nodes = self.parts.iter().map(|part| part.nodes).sum();
            self.parts = vec![Part { nodes, segment: nodes, spread: false, exclusive: false }];
        }
    }

    /// Each member with its share of the nodes that were found for `parts`.
    pub fn deal<'a>(
        &'a self,
        mut chosen: &'a [NodeId],
        gpus_per_node: u32,
    ) -> impl Iterator<Item = (&'a Member, &'a [NodeId])> {
        self.members.iter().map(move |member| {
            let count = member.request.shape.whole_nodes(gpus_per_node).max(1);
            (member, chosen.split_off(..count as usize).expect("every member was placed"))
        })
    }
}

fn part_of(request: &Request, gpus_per_node: u32) -> Part {
    let shape = request.shape;
    let nodes = shape.whole_nodes(gpus_per_node).max(1);
    Part {
        nodes,
        segment: if shape.bounds.within.is_some() { nodes } else { shape.slice_size },
        spread: shape.bounds.spread.is_some(),
        exclusive: shape.exclusive,
    }
}
