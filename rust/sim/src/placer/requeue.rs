//! What it takes to stop a protected job, with its group, before the scheduler can repair it.

use std::rc::Rc;

use rackslice_core::{Action, Group, Job, NodeId};

use super::shipped::{Submission, slot_of};
use crate::jobs::Slot;

pub(super) struct Requeue {
    /// By node: the protected jobs on it.
    holders: Vec<Vec<Slot>>,
    /// By slot: what is submitted again. The members of a group share it.
    again: Vec<Option<Rc<Submission>>>,
}

impl Requeue {
    pub fn new(nodes: u32) -> Self {
        Self { holders: vec![Vec::new(); nodes as usize], again: Vec::new() }
    }

    /// Doubles each job's priority, and adds one for when it is submitted again. A requeued job is
    /// then ahead of its equals in the queue, and still behind every higher priority.
    pub fn enter(&mut self, submission: &mut Submission) {
        let change = |submission: &mut Submission, priority: fn(i32) -> i32| {
            submission.jobs_mut().iter_mut().for_each(|job| job.priority = priority(job.priority));
        };
        change(submission, |priority| priority.saturating_mul(2));
        let mut again = submission.clone();
        change(&mut again, |priority| priority.saturating_add(1));
        let again = Rc::new(again);
        for job in submission.jobs_mut() {
            let slot = slot_of(&job.name);
            self.again.resize(self.again.len().max(slot + 1), None);
            self.again[slot] = Some(again.clone());
        }
    }

    pub fn follow(&mut self, slot: Slot, action: &Action) {
        let is_protected = |job: &Job| !job.preemptible && job.name == action.job;
        if !self.again[slot].as_ref().is_some_and(|again| again.jobs().iter().any(is_protected)) {
            return;
        }
        for old in action.transfers().filter_map(|transfer| transfer.old) {
            self.holders[old.0 as usize].retain(|&holder| holder != slot);
        }
        for new in action.transfers().filter_map(|transfer| transfer.new) {
            self.holders[new.0 as usize].push(slot);
        }
    }

    /// The job has finished, so its group goes on without it.
    pub fn forget(&mut self, slot: Slot) {
        self.again[slot] = None;
    }

    /// A protected job on this node, or its group, as it is to be submitted again.
    pub fn holder_of(&self, node: NodeId) -> Option<Submission> {
        let again = self.again[*self.holders[node.0 as usize].first()?].as_ref()?;
        let Submission::Group(group) = &**again else { return Some((**again).clone()) };
        let is_left = |job: &&Job| {
            self.again[slot_of(&job.name)].as_ref().is_some_and(|own| Rc::ptr_eq(own, again))
        };
        let jobs = group.jobs.iter().filter(is_left).cloned().collect();
        Some(Submission::Group(Group { jobs, ..group.clone() }))
    }
}
