//! What a job asks of its racks beyond the policy: its own reserve, or to be alone there.

use rackslice_core::{Job, Size, Spares, Standby};

use super::census::Rack;
use super::{Kind, Mirror, Record};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub kind: Kind,
    /// `None` is the policy's reserve.
    pub spares: Option<i32>,
    /// For an exclusive job: its position in the mirror, or `usize::MAX` if it is new.
    pub exclusive: Option<usize>,
}

/// The jobs of one side that are in a rack.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tenants {
    first: Option<usize>,
    are_several: bool,
    has_exclusive: bool,
}

impl From<Kind> for Terms {
    fn from(kind: Kind) -> Self {
        Self { kind, spares: None, exclusive: None }
    }
}

impl Tenants {
    pub fn add(&mut self, at: usize, is_exclusive: bool) {
        self.are_several |= *self.first.get_or_insert(at) != at;
        self.has_exclusive |= is_exclusive;
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    fn exclude(&self, terms: Terms) -> bool {
        match terms.exclusive {
            Some(own) => self.are_several || self.first.is_some_and(|first| first != own),
            None => self.has_exclusive,
        }
    }
}

impl Rack {
    pub fn excludes(&self, terms: Terms) -> bool {
        match terms.kind {
            Kind::Borrower => self.tenants.has_exclusive || self.borrowers.exclude(terms),
            _ => self.tenants.exclude(terms),
        }
    }

    /// Enters the reserve that a protected resident asks for.
    pub fn ask(&mut self, spares: Option<i32>) {
        self.asked = self.asked.max(spares);
        self.follows_policy |= spares.is_none();
    }
}

/// Whether it stalls when its rack runs out of spares.
pub fn is_rigid_gang(job: &Job) -> bool {
    matches!(job.size, Size::Nodes(2..))
        && job.slice_size > 1
        && job.min_nodes.is_none_or(|least| least.next_multiple_of(job.slice_size) >= job.ranks())
        && job.managed
        && !job.preemptible
}

impl Mirror {
    pub fn terms(&self, job: &Job) -> Terms {
        let exclusive = job.exclusive.then(|| self.position(&job.name).unwrap_or(usize::MAX));
        Terms { kind: Kind::of(job), spares: self.spares_asked(job), exclusive }
    }

    /// Where the core chooses, the least that it may choose.
    pub fn spares_asked(&self, job: &Job) -> Option<i32> {
        let is_automatic = self.policy.spares == Spares::Auto && job.managed;
        let spares = job.spares.map(i32::from).or(is_automatic.then_some(0));
        let is_own =
            |spares: &i32| self.policy.spares == Spares::Pooled || *spares != self.spares[0];
        spares.filter(|spares| Kind::of(job) != Kind::Borrower && is_own(spares))
    }

    /// Whether the core chooses the job's reserve, which no view shows.
    pub fn hides_ask(&self, job: &Job) -> bool {
        self.policy.spares == Spares::Auto && job.spares.is_none() && is_rigid_gang(job)
    }

    /// Whether the mirror's room is the core's. Otherwise it is only an upper bound.
    pub fn is_exact(&self) -> bool {
        self.policy.spares != Spares::Auto
            || !self.jobs.iter().any(|record| {
                self.hides_ask(&record.job)
                    || self.policy.standby == Standby::Auto && is_rigid_gang(&record.job)
            })
    }

    /// Whether any job may take more of a rack's room than its own nodes.
    pub fn has_askers(&self) -> bool {
        self.jobs.iter().any(|it| it.job.exclusive || self.spares_asked(&it.job).is_some())
    }

    /// Whether it is a task that its reserve may keep from a node in use. Nobody is evicted for that.
    pub fn may_be_kept_from_nodes(&self, job: &Job) -> bool {
        matches!(job.size, Size::Gpus(_))
            && (job.spares.is_some() || !job.exclusive && self.has_askers())
    }

    /// The fleet without a job's possible victims. Room is made by whole nodes, so a task that shares
    /// one with a task that stays makes way only for another task.
    pub fn without_victims(&self, job: &Job, may_go: impl Fn(&Record) -> bool) -> Self {
        let stays = |record: &Record| !may_go(record) && !record.borrows();
        let shares_node = |task: &Record| {
            let mut others = self.jobs.iter().filter(|other| other.is_task() && stays(other));
            task.is_task()
                && !task.is_queued()
                && task.seats[0].node.is_some()
                && others.any(|other| other.seats == task.seats)
        };
        let mut cleared = self.clone();
        for (record, after) in self.jobs.iter().zip(&mut cleared.jobs) {
            if may_go(record) && (matches!(job.size, Size::Gpus(_)) || !shares_node(record)) {
                after.seats.clear();
            }
        }
        cleared.recount();
        cleared
    }

    /// What a rack keeps back once work that asks for `spares` has joined it.
    pub fn reserve_with(&self, rack: &Rack, spares: Option<i32>) -> i32 {
        let asked = rack.asked.max(spares).unwrap_or(0);
        if spares.is_some() && !rack.follows_policy {
            return asked;
        }
        asked.max(self.spares[(rack.gang as usize).min(self.spares.len() - 1)])
    }

    /// A rack with no protected job keeps the policy's reserve.
    pub fn reserve(&self, rack: &Rack) -> i32 {
        self.reserve_with(rack, rack.asked)
    }
}
