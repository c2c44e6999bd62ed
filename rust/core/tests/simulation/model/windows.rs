//! Maintenance windows: who may still have a draining node, and when its ranks must leave.

use rackslice_core::{Job, Name};

use super::{Kind, Mirror, Record, Seat};

impl Mirror {
    pub fn has_windows(&self) -> bool {
        self.health.iter().any(|node| node.window.is_some_and(|at| self.now < at))
    }

    /// When the job can be off its nodes with no harm done: a borrower at once.
    fn gone_by(&self, job: &Job) -> f64 {
        if Kind::of(job) == Kind::Borrower {
            return self.now;
        }
        let Some(duration_s) = job.duration_s else { return f64::INFINITY };
        let record = self.position(&job.name).map(|at| &self.jobs[at]);
        record.filter(|it| !it.is_queued()).map_or(self.now, |it| it.started_at) + duration_s
    }

    /// Whether the node is draining, and the job may be given it all the same.
    pub fn is_free_in_time(&self, job: &Job, node: usize) -> bool {
        let health = &self.health[node];
        let until =
            self.until.as_ref().filter(|(name, _)| *name == job.name).map(|(_, time)| *time);
        let is_in_time = |at| self.now < at && until.unwrap_or_else(|| self.gone_by(job)) <= at;
        !health.failed && health.window.is_some_and(is_in_time)
    }

    /// The job's name and the first window among its nodes, if it has to leave for that.
    pub fn first_window(&self, record: &Record) -> Option<(Name, f64)> {
        let windows =
            record.nodes().flatten().filter_map(|node| self.health.get(node.0 as usize)?.window);
        let first = windows
            .filter(|at| self.now < *at && *at < self.gone_by(&record.job))
            .reduce(f64::min)?;
        Some((record.job.name.clone(), first))
    }

    /// The fleet as a job sees it that would otherwise stall, if that differs.
    pub fn until_window(&self, record: &Record) -> Option<Self> {
        self.first_window(record).map(|until| Self { until: Some(until), ..self.clone() })
    }

    pub fn is_usable_by(&self, job: &Job, node: usize) -> bool {
        self.health[node].is_usable() || self.is_free_in_time(job, node)
    }

    /// For a rank that must leave a draining node: since when it has had to, and its deadline.
    pub fn notice(&self, record: &Record, seat: Seat) -> Option<(f64, f64)> {
        self.notice_on(&record.job, self.held(&record.job, seat)?)
    }

    pub fn notice_on(&self, job: &Job, node: usize) -> Option<(f64, f64)> {
        let (since, deadline_s) = (self.health[node].drained_at?, self.policy.drain_deadline_s);
        let Some(at) = self.health[node].window else { return Some((since, since + deadline_s)) };
        let is_in_time = Kind::of(job) == Kind::Borrower || self.gone_by(job) <= at;
        let from = if is_in_time { at } else { at - deadline_s };
        (from <= self.now).then_some((since.max(from), at))
    }
}
