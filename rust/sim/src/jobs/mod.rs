//! The jobs' side of the accounts: what each action costs the job that it changes.

mod account;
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
        let account = Account::new(request, self.gpus_per_node, now);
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
        let slot = self.timers.take_due(now)?;
        let account = self.accounts[slot].as_mut().expect("a timer belongs to an open account");
        if account.request.run_s.is_finite() {
            return Some(Due::Finish(slot));
        }
        account.settle(now, self.costs.checkpoint_s);
        account.save();
        self.timers.set(slot, next_event_s(account, self.costs));
        Some(Due::Checkpoint(slot))
    }

    pub fn apply(&mut self, now: f64, change: &Change, transfers: &[Transfer], fleet: &mut Fleet) {
        let costs = self.costs;
        let account = self.accounts[change.slot].as_mut().expect("an action names an open account");
        account.settle(now, costs.checkpoint_s);
        let failed = change.cause == Cause::Failure;
        count(change, account, &mut self.outcome.counts);
        // A protected job has had notice of maintenance, and saves before it stops.
        let is_warned = change.cause == Cause::Drain && !account.request.borrower;
        if failed || change.kind == ActionKind::Evict && !is_warned {
            account.roll_back();
        } else {
            account.save();
        }
        if failed && account.is_whole() && account.failed_s < now {
            account.failed_s = now;
            self.outcome.counts.interruptions += u64::from(!account.request.borrower);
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

        let mut pause_s = costs.restart_s;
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
            ActionKind::Grow => account.ranks += transfers.len() as u32,
            ActionKind::Shrink => {
                account.ranks -=
                    transfers.iter().filter(|transfer| transfer.new.is_none()).count() as u32;
            }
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
        let resumes_s = now.max(account.failed_s + costs.detection_s) + (cleared_s - now) + pause_s;
        account.resumes_s = account.resumes_s.max(resumes_s);
        self.timers.set(change.slot, next_event_s(account, costs));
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
                account.settle(now, self.costs.checkpoint_s);
            }
            self.close(slot);
        }
        if self.due_gpu_seconds > 0.0 {
            self.outcome.stall_share = self.absent_gpu_seconds / self.due_gpu_seconds;
        }
        self.outcome
    }
}

/// Only an elastic job's checkpoints matter to the scheduler. The others' are worked out when
/// they are needed, which saves an event every half hour for each job.
fn next_event_s(account: &Account, costs: Costs) -> f64 {
    let (finish_s, checkpoint_s) = account.finish_and_checkpoint_s(costs.checkpoint_s);
    let reports = account.request.shape.min_nodes.is_some() && costs.checkpoint_s > 0.0;
    match account.is_whole() {
        false => f64::INFINITY,
        true if reports && finish_s.is_infinite() => checkpoint_s,
        true => finish_s,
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
