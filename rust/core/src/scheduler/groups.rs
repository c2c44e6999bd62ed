//! The calls that take a group. Each is the call for one job, made for the group's leader.

use super::{DefragPlan, Explanation, Scheduler, stop};
use crate::action::Decision;
use crate::error::{Result, ensure};
use crate::fleet::Slot;
use crate::group::Group;
use crate::names;

impl Scheduler {
    /// Starts all the jobs of a group now, or refuses them all.
    pub fn place_group(&mut self, group: &Group) -> Result<Decision> {
        let leader = self.enroll_group(group)?;
        Ok(self.place_any(leader))
    }

    /// Queues a group for `cycle`, as one.
    pub fn submit_group(&mut self, group: &Group) -> Result<Decision> {
        let leader = self.enroll_group(group)?;
        Ok(self.queue(leader))
    }

    pub fn explain_group(&mut self, group: &Group) -> Result<Explanation> {
        if self.fleet.find_group(&group.name).is_some() {
            return self.explain_known(&group.name);
        }
        let leader = self.enroll_group(group)?;
        Ok(self.explain_new(leader))
    }

    pub fn plan_defrag_for_group(
        &mut self,
        group: &Group,
        max_nodes: Option<u32>,
    ) -> Result<DefragPlan> {
        let plan = DefragPlan { group: Some(group.clone()), max_nodes, ..DefragPlan::default() };
        self.complete_plan(plan)
    }

    /// The leader of a group that is queued or new, and whether it is new.
    pub(super) fn group_to_admit(&mut self, group: &Group) -> Result<(Slot, bool)> {
        let Some(id) = self.fleet.find_group(&group.name) else {
            return Ok((self.enroll_group(group)?, true));
        };
        ensure!(
            !self.fleet.roster(id).is_started,
            Conflict,
            "group {:?} has started already",
            group.name
        );
        ensure!(
            self.fleet.group(id) == *group,
            Conflict,
            "a different group named {:?} is queued",
            group.name
        );
        Ok((self.fleet.leader(id), false))
    }

    #[cold]
    pub(super) fn release_group(&mut self, name: &str) -> Result<Decision> {
        let id = self.fleet.find_group(name).ok_or_else(|| names::unknown("job", name))?;
        let members = self.fleet.roster(id).members.clone();
        Ok(self
            .decide(|call, claims| members.into_iter().for_each(|slot| stop(call, claims, slot))))
    }

    fn enroll_group(&mut self, group: &Group) -> Result<Slot> {
        group.check_on(self.fleet.topology())?;
        let id = self.fleet.add_group(group)?;
        let leader = self.fleet.leader(id);
        self.review_spares(leader);
        Ok(leader)
    }
}
