//! Which jobs belong together, and what that leaves to each.

use std::cmp::Reverse;

use rackslice_core::{Group, Job, Name, Size};

use super::{Mirror, Record};

#[derive(Clone, Debug)]
pub struct Roster {
    pub within: Option<String>,
    pub spread: Option<String>,
    /// Whether all its members have started, or one has been adopted.
    pub is_started: bool,
}

impl Mirror {
    pub(super) fn add_group(&mut self, group: &Group, submitted: bool) {
        let Group { name, jobs, within, spread } = group.clone();
        self.groups.insert(name.clone(), Roster { within, spread, is_started: false });
        let queued_at = self.now;
        let member =
            |job| Record { group: Some(name.clone()), submitted, queued_at, ..Record::new(job) };
        self.jobs.extend(jobs.into_iter().map(member));
    }

    /// The group as it would be asked for now.
    pub fn group(&self, name: &Name) -> Group {
        let Roster { within, spread, .. } = self.groups[name].clone();
        let jobs = self.members(name).map(|record| record.job.clone()).collect();
        Group { name: name.clone(), jobs, within, spread }
    }

    pub fn members<'a>(&'a self, group: &'a Name) -> impl Iterator<Item = &'a Record> {
        self.jobs.iter().filter(move |record| record.group.as_ref() == Some(group))
    }

    pub fn siblings<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Record> {
        let members = record.group.iter().flat_map(|group| self.members(group));
        members.filter(|other| other.job.name != record.job.name)
    }

    pub fn has_groups(&self) -> bool {
        self.jobs.iter().any(|record| record.group.is_some())
    }

    /// The job's group, if that has still to start.
    pub fn waiting_group<'a>(&self, record: &'a Record) -> Option<&'a Name> {
        record.group.as_ref().filter(|group| !self.groups[*group].is_started)
    }

    /// The job whose turn this one takes: itself, or the leader of its waiting group.
    pub fn delegate<'a>(&'a self, record: &'a Record) -> &'a Record {
        let members = self.waiting_group(record).into_iter().flat_map(|group| self.members(group));
        members.min_by_key(|it| (it.borrows(), Reverse(it.job.priority))).unwrap_or(record)
    }

    /// Whether it is queued in its own turn.
    pub fn is_in_line(&self, record: &Record) -> bool {
        record.is_queued() && std::ptr::eq(self.delegate(record), record)
    }

    /// Whether it is protected, with no protected member of its group at this priority or above.
    pub fn is_below(&self, record: &Record, priority: i32) -> bool {
        let mut protected = self.siblings(record).filter(|other| other.is_protected());
        record.is_protected()
            && record.job.priority < priority
            && protected.all(|other| other.job.priority < priority)
    }

    /// The record of a job that is in a group, and the levels of that group's `within` and `spread`.
    pub(super) fn membership(&self, job: &Job) -> Option<(&Record, [Option<usize>; 2])> {
        if self.groups.is_empty() {
            return None;
        }
        let record = &self.jobs[self.position(&job.name)?];
        let Roster { within, spread, .. } = &self.groups[record.group.as_ref()?];
        Some((record, [within, spread].map(|name| self.level_named(name.as_deref()?))))
    }

    pub fn is_bound_to_a_rack(&self, job: &Job) -> bool {
        self.membership(job)
            .is_some_and(|(_, [within, _])| within == Some(self.topology.levels().len() - 1))
    }

    /// Whether the job's siblings leave it this rack. Where adoption has put them in several domains,
    /// the first binds.
    pub(super) fn siblings_permit(&self, job: &Job, rack: usize) -> bool {
        let Some((record, [within, spread])) = self.membership(job) else { return true };
        let racks = || {
            let slices = self.siblings(record).flat_map(Record::slices);
            slices.flatten().filter_map(|seat| seat.home)
        };
        let is_near = |level, other| self.domain(level, other) == self.domain(level, rack);
        within.is_none_or(|level| racks().take(1).all(|other| is_near(level, other)))
            && spread.is_none_or(|level| !racks().any(|other| is_near(level, other)))
    }

    /// The cases in which a group must be placed, with no standby: its one job fits, or there is an
    /// empty rack for each slice.
    pub fn surely_fits(&self, group: &Group) -> bool {
        let [within, spread] =
            [&group.within, &group.spread].map(|name| self.level_named(name.as_deref()?));
        if let ([job], None) = (&group.jobs[..], within) {
            return self.ranks_that_fit(job, 0) > 0;
        }
        let slices = |job: &Job| job.min_nodes.unwrap_or(job.ranks()).div_ceil(job.slice_size);
        let is_plain = |job: &Job| {
            job.scope.is_none()
                && !self.avoids_any(job)
                && (spread.is_none() || slices(job) == 1)
                && !matches!(job.size, Size::Gpus(gpus) if gpus > self.topology.gpus_per_node())
        };
        let suits = |id: &usize| {
            let rack = &self.census.racks[*id];
            let takes =
                |job: &Job| self.room_in(rack, self.terms(job)) >= job.slice_size.min(job.ranks());
            rack.tenants.is_empty() && rack.borrowers.is_empty() && group.jobs.iter().all(takes)
        };
        let domain = |level: Option<usize>, rack| level.map(|level| self.domain(level, rack));
        let mut racks: Vec<_> = self.racks().filter(suits).collect();
        racks.dedup_by(|one, next| {
            spread.is_some() && domain(spread, *one) == domain(spread, *next)
        });
        let needed = group.jobs.iter().map(slices).sum::<u32>() as usize;
        let mut domains = racks.chunk_by(|one, next| domain(within, *one) == domain(within, *next));
        group.jobs.iter().all(is_plain) && domains.any(|racks| racks.len() >= needed)
    }
}
