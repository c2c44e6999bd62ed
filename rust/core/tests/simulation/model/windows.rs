//! Maintenance windows: who may still have a draining node, and when its ranks must leave.

use rackslice_core::Job;

use super::{Kind, Mirror, Record, Seat};

impl Mirror {
    pub fn has_windows(&self) -> bool {
        self.health.iter().any(|node| node.window.is_some_and(|at| self.now < at && at.is_finite()))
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
        let is_wider =
            |at: f64| self.floor.is_some_and(|floor| floor <= at && self.first_window(job) <= at);
        let is_in_time = |at| self.now < at && (self.gone_by(job) <= at || is_wider(at));
        !health.failed && health.window.filter(|at| at.is_finite()).is_some_and(is_in_time)
    }

    /// The first window among a job's nodes. A slice with none left has the last of its rack.
    fn first_window(&self, job: &Job) -> f64 {
        let window =
            |node: usize| self.health.get(node).and_then(|it| it.window).unwrap_or(f64::INFINITY);
        let of_slice = |seats: &[Seat]| {
            let own = seats.iter().filter_map(|seat| seat.node).map(|node| window(node.0 as usize));
            own.reduce(f64::min)
                .or_else(|| self.nodes_in(seats[0].home?).map(window).reduce(f64::max))
        };
        let slices = self.position(&job.name).into_iter().flat_map(|at| self.jobs[at].slices());
        slices.filter_map(of_slice).fold(f64::INFINITY, f64::min)
    }

    pub fn floor_for(&self, is_drain: bool) -> f64 {
        (self.now + if is_drain { self.policy.drain_deadline_s } else { 0.0 }).next_up()
    }

    /// The fleet as a job sees it that has no other rung, if that may differ.
    pub fn wider(&self, record: &Record, is_drain: bool) -> Option<Self> {
        let differs =
            self.has_windows() && self.first_window(&record.job) < self.gone_by(&record.job);
        differs.then(|| Self { floor: Some(self.floor_for(is_drain)), ..self.clone() })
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
        let Some(at) = self.health[node].window else {
            return Some((since.max(0.0), (since + deadline_s).max(0.0)));
        };
        let is_in_time = Kind::of(job) == Kind::Borrower || self.gone_by(job) <= at;
        let from = if is_in_time { at } else { at - deadline_s };
        (from <= self.now).then_some((since.max(from).max(0.0), at))
    }
}
