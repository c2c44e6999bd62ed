//! The three commonest calls, while no claim sleeps. Each has one action and nothing to serve
//! afterwards, so it needs no journal, and its decision is written straight to the caller.

use smallvec::SmallVec;

use super::Scheduler;
use crate::action::{Action, ActionKind, Cause, Change, Decision, Transfer};
use crate::bits::{Mask, Words};
use crate::fleet::{Slice, Slot};
use crate::job::Job;
use crate::names::Name;
use crate::topology::{NodeId, RackId};

impl Scheduler {
    #[inline(always)]
    pub(super) fn start_one_slice(
        &mut self,
        slot: Slot,
        job: &Job,
        rack: RackId,
        nodes: Mask,
    ) -> Decision {
        self.fleet.push(slot, Slice::packed(rack, nodes));
        self.claims.book_start(&mut self.fleet, slot);
        let change = Change::Run {
            rank: 0,
            first: self.fleet.rack(rack).first,
            nodes: Words::of(nodes),
            taken: true,
        };
        self.only(ActionKind::Start, Cause::Request, job.name.clone(), change)
    }

    #[inline(always)]
    pub(super) fn stop_one_slice(&mut self, slot: Slot, rack: RackId, nodes: Mask) -> Decision {
        self.fleet.pop(slot);
        self.claims.book_stop(&mut self.fleet, slot);
        let change = Change::Run {
            rank: 0,
            first: self.fleet.rack(rack).first,
            nodes: Words::of(nodes),
            taken: false,
        };
        let name = self.fleet.remove_job(slot);
        self.only(ActionKind::Stop, Cause::Request, name, change)
    }

    #[inline(always)]
    pub(super) fn swap_one_rank(&mut self, old: NodeId, new: NodeId) -> Decision {
        let (slot, rank) = self.fleet.exchange(old, new);
        let change = Change::One(Transfer { rank, old: Some(old), new: Some(new) });
        self.only(ActionKind::Swap, Cause::Failure, self.fleet.job(slot).name.clone(), change)
    }

    #[inline(always)]
    fn only(&mut self, kind: ActionKind, cause: Cause, job: Name, change: Change) -> Decision {
        self.revision += 1;
        let changes = SmallVec::from_buf([change]);
        let action =
            Action { kind, cause, job, by: None, old_gpus: 0, new_gpus: 0, slot: 0, changes };
        Decision { actions: SmallVec::from_buf([action]), refusal: None }
    }
}
