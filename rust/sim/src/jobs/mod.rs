//! The jobs' side of the accounts: what each action costs the job that it changes.

mod account;
mod checkpoints;
mod replicas;
mod timers;

use rackslice_core::{ActionKind, Cause, Topology, Transfer};

use self::account::Account;
use self::timers::Timers;
use crate::fleet::{Fleet, Use};
use crate::map::Mark;
use crate::outcome::{Borrower, Counts, Outcome};
use crate::placer::Change;
use crate::scenario::{Costs, Detail};
use crate::workload::Request;

/// A job's number. It is used again once the job has ended.
pub(crate) type Slot = usize;

pub(crate) enum Due {
    Finish(Slot),
    Checkpoint(Slot),
}

pub(crate) struct Jobs {
    costs: Costs,
    detail: Detail,
    gpus_per_node: u32,
    accounts: Vec<Option<Account>>,
    vacant: Vec<Slot>,
    timers: Timers,
    /// By node: when an evicted job will have left it.
    cleared_s: Vec<f64>,
    /// Finite jobs that have yet to start: protected ones, then borrowers.
    waiting: [u64; 2],
    due_gpu_seconds: f64,
    absent_gpu_seconds: f64,
    pub queued_gpus: u64,
    pub outcome: Outcome,
}

impl Jobs {
    pub fn new(topology: &Topology, costs: Costs, detail: Detail) -> Self {
        Self {
            costs,
            detail,
            gpus_per_node: topology.gpus_per_node().into(),
            accounts: Vec::new(),
            vacant: Vec::new(),
            timers: Timers::default(),
            cleared_s: vec![0.0; topology.node_count() as usize],
            waiting: [0; 2],
            due_gpu_seconds: 0.0,
            absent_gpu_seconds: 0.0,
            queued_gpus: 0,
            outcome: Outcome::default(),
        }
    }

    /// The slots that `open` will use next, in order.
    pub fn next_slots(&self) -> impl Iterator<Item = Slot> {
        self.vacant.iter().rev().copied().chain(self.accounts.len()..)
    }

    pub fn open(&mut self, request: Request, now: f64) {
        let account = Account::new(request, self.gpus_per_node, &self.costs, now);
        self.queued_gpus += account.gpus();
        self.waiting[usize::from(request.borrower)] += u64::from(request.run_s.is_finite());
        match self.vacant.pop() {
            Some(slot) => self.accounts[slot] = Some(account),
            None => self.accounts.push(Some(account)),
        }
    }

    pub fn waiting(&self, borrower: bool) -> u64 {
        self.waiting[usize::from(borrower)]
    }

    /// The protected jobs that have yet to start for the first time.
    pub fn unstarted(&self) -> impl Iterator<Item = Request> {
        let accounts = self.accounts.iter().flatten();
        accounts.filter(|it| !it.started && !it.request.borrower).map(|it| it.request)
    }

    pub fn next_s(&mut self) -> f64 {
        self.timers.next_s()
    }

    pub fn take_due(&mut self, now: f64) -> Option<Due> {
        loop {
            let slot = self.timers.take_due(now)?;
            let account = self.accounts[slot].as_mut().expect("a timer belongs to an open account");
            let reports = account.next_report_s() <= now;
            if reports && account.request.run_s.is_finite() {
                return Some(Due::Finish(slot));
            }
            account.settle(now);
            account.take_back_slices(now);
            if reports {
                // The pause is over. This only keeps rounding from leaving a sliver unsaved.
                account.save();
            }
            self.timers.set(slot, account.next_event_s());
            if reports {
                return Some(Due::Checkpoint(slot));
            }
        }
    }

    pub fn apply(&mut self, now: f64, change: &Change, transfers: &[Transfer], fleet: &mut Fleet) {
        let costs = self.costs;
        let account = self.accounts[change.slot].as_mut().expect("an action names an open account");
        account.settle(now);
        let failed = change.cause == Cause::Failure;
        count(change, account, &mut self.outcome.counts);
        let is_whole = account.is_whole_around(transfers.first().map_or(0, |first| first.rank));
        if failed && is_whole && account.failed_s < now {
            account.failed_s = now;
            self.outcome.counts.interruptions += u64::from(!account.request.borrower);
        }
        let ranks = ranks_after(change.kind, transfers, account.ranks);
        let restart = account.follow(change.kind, transfers, ranks, failed.then_some(now));
        // A protected job has had notice of maintenance, and saves before it stops.
        let is_warned = change.cause == Cause::Drain && !account.request.borrower;
        let is_sudden = failed || change.kind == ActionKind::Evict && !is_warned;
        let mut save_s = 0.0;
        match (restart.from_peer, is_sudden) {
            (true, _) => {}
            (false, true) => account.roll_back(),
            (false, false) => save_s = account.save(),
        }

        let usage = if account.request.borrower { Use::Borrowed } else { Use::Protected };
        let displaced = matches!(change.cause, Cause::Reclaim | Cause::Preemption);
        let mut cleared_s = now;
        for transfer in transfers {
            if let Some(old) = transfer.old {
                fleet.add(old, usage, -i64::from(account.gpus_per_rank));
                account.ranks_held -= 1;
                if displaced {
                    self.cleared_s[old.0 as usize] = now + costs.eviction_s;
                }
            }
            if let Some(new) = transfer.new {
                fleet.add(new, usage, account.gpus_per_rank.into());
                account.ranks_held += 1;
                cleared_s = cleared_s.max(self.cleared_s[new.0 as usize]);
            }
        }

        let mut pause_s = costs.restart_s + save_s;
        match change.kind {
            ActionKind::Start => {
                self.queued_gpus -= account.gpus();
                account.ranks = account.ranks_held;
                account.resumes_s = now;
                pause_s += costs.requeue_s;
                if !std::mem::replace(&mut account.started, true) {
                    pause_s = 0.0;
                    let request = account.request;
                    self.waiting[usize::from(request.borrower)] -=
                        u64::from(request.run_s.is_finite());
                    if let Some(nodes) = wait_class(&request, self.gpus_per_node) {
                        self.outcome.waits.started(nodes, now - account.submitted_s);
                    }
                }
            }
            ActionKind::Grow | ActionKind::Shrink => account.resize(ranks),
            ActionKind::Swap | ActionKind::Move => {
                let moved = change.kind == ActionKind::Move;
                if moved && failed {
                    pause_s += costs.slice_move_s;
                }
                // Defragmentation's many moves would hide the map's few recoveries.
                if failed && let Some(node) = transfers.first().and_then(|transfer| transfer.new) {
                    fleet.mark(now, node, if moved { Mark::Move } else { Mark::Swap });
                }
            }
            ActionKind::Evict => {
                account.evictions += 1;
                account.ranks = account.request.shape.whole_nodes(self.gpus_per_node).max(1);
                self.queued_gpus += account.gpus();
            }
            ActionKind::Stop => return self.close(change.slot),
            ActionKind::Stall | ActionKind::Adopt => {}
        }
        let slices = restart.slices.as_deref();
        let resumes_s =
            |failed_s: f64| now.max(failed_s + costs.detection_s) + (cleared_s - now) + pause_s;
        account.pause(slices, resumes_s);
        if slices.is_some() && save_s > 0.0 {
            // The slices that left earlier must wait for this checkpoint too.
            account.pause(None, |_| now + save_s + costs.restart_s);
        }
        self.timers.set(change.slot, account.next_event_s());
    }

    fn close(&mut self, slot: Slot) {
        let Some(account) = self.accounts[slot].take() else { return };
        self.vacant.push(slot);
        self.timers.set(slot, f64::INFINITY);
        account.add_to(&mut self.outcome.gpu_seconds);
        let (request, spent) = (account.request, account.gpu_seconds);
        if !request.borrower {
            self.due_gpu_seconds += spent.due;
            self.absent_gpu_seconds += spent.absent;
            if let Some(nodes) =
                wait_class(&request, self.gpus_per_node).filter(|_| !account.started)
            {
                self.outcome.waits.never_started(nodes);
            }
            return;
        }
        self.outcome.borrower_lost_gpu_seconds += spent.lost;
        if self.detail.borrowers && account.evictions > 0 {
            self.outcome.borrowers.push(Borrower {
                origin: request.origin,
                gpus: account.gpus(),
                evictions: account.evictions,
                lost_gpu_seconds: spent.lost,
                work_gpu_seconds: spent.work,
            });
        }
    }

    pub fn finish(mut self, now: f64) -> Outcome {
        for slot in 0..self.accounts.len() {
            if let Some(account) = &mut self.accounts[slot] {
                account.settle(now);
            }
            self.close(slot);
        }
        if self.due_gpu_seconds > 0.0 {
            self.outcome.stall_share = self.absent_gpu_seconds / self.due_gpu_seconds;
        }
        self.outcome
    }
}

/// The size of a running job after an action.
fn ranks_after(kind: ActionKind, transfers: &[Transfer], ranks: u32) -> u32 {
    match kind {
        ActionKind::Grow => ranks + transfers.len() as u32,
        ActionKind::Shrink => {
            ranks - transfers.iter().filter(|transfer| transfer.new.is_none()).count() as u32
        }
        _ => ranks,
    }
}

/// The size under which a job's wait is reported, if it is.
fn wait_class(request: &Request, gpus_per_node: u32) -> Option<u32> {
    (!request.borrower && request.run_s.is_finite())
        .then(|| request.shape.whole_nodes(gpus_per_node))
}

fn count(change: &Change, before: &Account, counts: &mut Counts) {
    let borrower = before.request.borrower;
    let counter = match (change.kind, change.cause) {
        (ActionKind::Stop, _) if borrower => &mut counts.borrowers_finished,
        (ActionKind::Stop, _) => &mut counts.jobs_finished,
        (ActionKind::Evict, _) if borrower => &mut counts.evictions,
        (ActionKind::Evict, Cause::Preemption) => &mut counts.preemptions,
        (ActionKind::Evict, _) => &mut counts.requeues,
        (_, Cause::Defrag) => &mut counts.defrag_moves,
        (ActionKind::Swap, _) => &mut counts.swaps,
        (ActionKind::Move, _) => &mut counts.slice_moves,
        (ActionKind::Stall, _) if before.is_whole() => &mut counts.stalls,
        (ActionKind::Shrink, _) => &mut counts.shrinks,
        (ActionKind::Grow, _) => &mut counts.regrowths,
        _ => return,
    };
    *counter += 1;
}
