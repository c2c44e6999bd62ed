//! Which jobs belong together. Groups and jobs share one set of names.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::{Fleet, Slot};
use crate::error::{Result, ensure};
use crate::group::Group;
use crate::load::{Lane, Work};
use crate::names::Name;

/// Ids are reused and not restored, so no decision may depend on one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(NonZeroU32);

#[derive(Clone, Debug, PartialEq)]
pub struct Roster {
    pub name: Name,
    /// In order of arrival.
    pub members: Vec<Slot>,
    pub within: Option<String>,
    pub spread: Option<String>,
    /// While it has not started, its leader is queued for all its members.
    pub is_started: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Groups {
    rosters: Vec<Option<Roster>>,
    vacant: Vec<GroupId>,
    by_name: BTreeMap<Name, GroupId>,
}

impl GroupId {
    fn position(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl Fleet {
    pub fn roster(&self, id: GroupId) -> &Roster {
        self.groups.rosters[id.position()].as_ref().expect("the id is in use")
    }

    /// The caller must leave `members` alone.
    pub fn roster_mut(&mut self, id: GroupId) -> &mut Roster {
        self.groups.rosters[id.position()].as_mut().expect("the id is in use")
    }

    pub fn find_group(&self, name: &str) -> Option<GroupId> {
        self.groups.by_name.get(name).copied()
    }

    /// In the order of their names.
    pub fn group_ids(&self) -> Vec<GroupId> {
        self.groups.by_name.values().copied().collect()
    }

    /// The job's group, if that has still to start.
    #[inline(always)]
    pub fn waiting_group(&self, slot: Slot) -> Option<GroupId> {
        self.jobs[slot].group.filter(|id| !self.roster(*id).is_started)
    }

    /// The member whose turn a waiting group takes: protected before borrowing, then of the highest
    /// priority, then the earliest.
    pub fn leader(&self, id: GroupId) -> Slot {
        let members = self.roster(id).members.iter().copied();
        let standing = |slot: &Slot| (self.job(*slot).borrows(), Reverse(self.job(*slot).priority));
        members.min_by_key(standing).expect("a group has members")
    }

    /// The job that is queued for this one: itself, or the leader of its waiting group.
    pub fn delegate(&self, slot: Slot) -> Slot {
        self.waiting_group(slot).map_or(slot, |id| self.leader(id))
    }

    /// The other members of the job's group.
    pub fn siblings(&self, slot: Slot) -> impl Iterator<Item = Slot> + '_ {
        let members = self.jobs[slot].group.into_iter().flat_map(|id| &self.roster(id).members);
        members.copied().filter(move |other| *other != slot)
    }

    #[inline]
    pub fn are_siblings(&self, one: Slot, other: Slot) -> bool {
        self.jobs[one].group.is_some() && self.jobs[one].group == self.jobs[other].group
    }

    /// The running jobs that an eviction of this one takes with it.
    pub fn evicted_with(&self, slot: Slot) -> impl Iterator<Item = Slot> + '_ {
        let is_protected = self.job(slot).is_protected();
        self.siblings(slot).filter(move |other| is_protected && self.jobs[*other].is_running())
    }

    /// The priority that a job must exceed to preempt this one.
    #[inline]
    pub fn priority_as_victim(&self, slot: Slot) -> i32 {
        let others =
            self.siblings(slot).map(|other| self.job(other)).filter(|job| job.is_protected());
        others.map(|job| job.priority).fold(self.job(slot).priority, i32::max)
    }

    /// The priority by which a job preempts. A group that starts has that of its leader.
    pub fn priority_to_preempt(&self, slot: Slot) -> i32 {
        self.job(self.delegate(slot)).priority
    }

    /// The lane in which a job waits. A borrower that is to start with protected jobs waits in the
    /// escorted lane, in which the nodes of other borrowers count as room.
    pub fn waiting_lane(&self, slot: Slot) -> Lane {
        let is_escorted = self.job(slot).borrows() && !self.job(self.delegate(slot)).borrows();
        if is_escorted { self.escorted_lane() } else { self.lane_of(slot) }
    }

    /// Checks that no group has the name.
    #[inline(always)]
    pub(super) fn check_unclaimed(&self, name: &str) -> Result<()> {
        let is_taken = !self.groups.by_name.is_empty() && self.find_group(name).is_some();
        ensure!(!is_taken, Conflict, "a group named {name:?} exists already");
        Ok(())
    }

    /// Adds a group whose jobs hold nothing yet, as the latest arrivals.
    pub fn add_group(&mut self, group: &Group) -> Result<GroupId> {
        for name in group.jobs.iter().map(|job| &job.name).chain([&group.name]) {
            self.check_unclaimed(name)?;
            ensure!(
                self.jobs.find(name).is_none(),
                Conflict,
                "a job named {name:?} exists already"
            );
        }
        let members = group.jobs.iter().map(|job| self.add_job(job)).collect::<Result<_>>()?;
        let (name, within, spread) =
            (group.name.clone(), group.within.clone(), group.spread.clone());
        Ok(self.add_roster(Roster { name, members, within, spread, is_started: false }))
    }

    /// Makes a group of known jobs that are in none.
    pub fn add_roster(&mut self, roster: Roster) -> GroupId {
        let Groups { rosters, vacant, by_name } = &mut self.groups;
        let id = vacant.pop().unwrap_or_else(|| {
            rosters.push(None);
            GroupId(NonZeroU32::new(rosters.len() as u32).expect("one was just added"))
        });
        by_name.insert(roster.name.clone(), id);
        roster.members.iter().for_each(|slot| self.jobs[*slot].group = Some(id));
        rosters[id.position()] = Some(roster);
        self.roster(id).members.clone().into_iter().for_each(|slot| self.review_choosy(slot));
        self.prepare_escort(id);
        id
    }

    /// Makes the lane that the group's borrowers will need to start.
    pub(super) fn prepare_escort(&mut self, id: GroupId) {
        if self.roster(id).members.iter().any(|slot| self.job(*slot).borrows()) {
            self.make_lane(Lane { work: Work::Escorted, ..Lane::GANG });
        }
    }

    /// Takes back the last `add_group`, leaving no trace.
    pub fn withdraw_group(&mut self, id: GroupId) {
        for slot in self.roster(id).members.clone().into_iter().rev() {
            self.withdraw_job(slot);
        }
    }

    /// A group ends with its last member.
    #[inline(always)]
    pub(super) fn leave_group(&mut self, slot: Slot) {
        let Some(id) = self.jobs[slot].group else { return };
        crate::error::rarely(|| {
            self.roster_mut(id).members.retain(|member| *member != slot);
            let Groups { rosters, vacant, by_name } = &mut self.groups;
            if let Some(roster) = rosters[id.position()].take_if(|it| it.members.is_empty()) {
                by_name.remove(&roster.name);
                vacant.push(id);
            }
        });
    }

    /// The group as it would be asked for now.
    pub fn group(&self, id: GroupId) -> Group {
        let Roster { name, members, within, spread, .. } = self.roster(id).clone();
        Group {
            name,
            jobs: members.iter().map(|slot| self.job(*slot).clone()).collect(),
            within,
            spread,
        }
    }

    pub(super) fn audit_groups(&self) -> Result<()> {
        let mut members = 0;
        for id in self.group_ids() {
            let Roster { name, is_started, .. } = self.roster(id);
            let records = || self.roster(id).members.iter().map(|slot| &self.jobs[*slot]);
            members += records().count();
            ensure!(
                self.jobs.find(name).is_none()
                    && records().is_sorted_by(|one, next| one.arrival < next.arrival)
                    && records()
                        .all(|it| it.group == Some(id) && (*is_started || !it.is_running())),
                Audit,
                "group {name:?} disagrees with its jobs"
            );
        }
        let grouped = self.jobs.slots().into_iter().filter(|slot| self.jobs[*slot].group.is_some());
        ensure!(grouped.count() == members, Audit, "a job is in no group that it names");
        Ok(())
    }
}
