//! Starting and stopping one slice while nothing waits. There is then one action and nothing to
//! recover, so the decision is written straight to the caller.

use smallvec::SmallVec;

use super::Scheduler;
use crate::action::{Action, ActionKind, Cause, Change, Decision};
use crate::bits::Mask;
use crate::fleet::Slot;
use crate::job::Job;
use crate::names::Name;
use crate::topology::RackId;

impl Scheduler {
    /// Whether no job is stalled, and none has racks kept for it.
    #[inline(always)]
    pub(super) fn is_calm(&self) -> bool {
        self.fleet.damaged.is_empty() && self.agenda.reservations.is_empty()
    }

    #[inline(always)]
    pub(super) fn started(&mut self, slot: Slot, job: &Job, rack: RackId, nodes: Mask) -> Decision {
        self.agenda.book_start(&mut self.fleet, slot);
        self.only(ActionKind::Start, job.name.clone(), rack, nodes)
    }

    #[inline(always)]
    pub(super) fn stop(&mut self, slot: Slot, rack: RackId, nodes: Mask) -> Decision {
        self.fleet.pop_only(slot, rack, nodes);
        let name = self.agenda.book_stop(&mut self.fleet, slot);
        self.only(ActionKind::Stop, name, rack, nodes)
    }

    #[inline(always)]
    fn only(&mut self, kind: ActionKind, job: Name, rack: RackId, nodes: Mask) -> Decision {
        self.stir();
        let (first, taken) = (self.fleet.rack(rack).first, kind == ActionKind::Start);
        let changes = SmallVec::from_buf([Change::Run { rank: 0, first, nodes, taken }]);
        let cause = Cause::Request;
        let action = Action { kind, cause, job, old_gpus: 0, new_gpus: 0, slot: 0, changes };
        Decision { actions: SmallVec::from_buf([action]), refusal: None }
    }
}
