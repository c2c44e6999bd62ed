"""A workload's life: it waits, runs, follows changes to its request, and is released."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache

from rackslice import ClaimKind, ConflictError, Group, Job, JobState
from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.stuck import StuckRanks
from rackslice._reconcile.waiting import Waiting
from rackslice._reconcile.work import SWAP_WINDOW_S, Ranks, Record, Work, jobs_of, with_jobs

_TERMS = ("priority", "preemptible", "movable", "duration_s", "avoid")


class Workloads:
    """Decides for one workload at a time. Every call may be repeated."""

    def __init__(self, ledger: Ledger, waiting: Waiting) -> None:
        self._ledger = ledger
        self._scheduler = ledger.scheduler
        self._waiting = waiting
        self._stuck = StuckRanks(ledger)

    def end_if_over(self, key: str) -> None:
        """Release a workload that has gone, and drop a record that has nothing more to say."""
        ledger, work = self._ledger, self._ledger.seen.get(key)
        record = ledger.records.get(key)
        if record is None:
            return
        is_gone = work is None or work.uid != record.uid
        has_left = is_gone or (work is not None and not work.running and not work.may_start)
        if record.evicted and (has_left or (work and work.is_fresh and not work.running)):
            record.evicted = None
            ledger.touch(key)
        if has_left or record.evicted:
            ledger.release(key)
        # What still runs of it is the adapter's to stop, and not someone else's work.
        if record.jobs or record.evicted or (not is_gone and work and work.running):
            return
        # Its budget and the nodes that refused it matter when it comes again.
        may_return = not is_gone or (work is None and not record.uid)
        if may_return and (swaps := record.recent_swaps(ledger.now)):
            ledger.wake(key, max(swaps) + SWAP_WINDOW_S)
        elif is_gone or not record.wanted:
            del ledger.records[key]
            ledger.touch(key)

    def keep_off_unfit_nodes(self, key: str) -> None:
        """Add the nodes that its request now avoids to its jobs, before any rank is recovered.

        Those that it no longer avoids are left to `follow`.
        """
        ledger, work = self._ledger, self._ledger.seen.get(key)
        if not (work and work.request and key in ledger.records):
            return
        counterpart = _counterparts(work.request)
        for name in ledger.records[key].jobs:
            if status := self._scheduler.jobs.get(name):
                known, asked = status.job.avoid or (), counterpart(name).avoid or ()
                if known != asked and not set(known).issuperset(asked):
                    job = status.job.replace(avoid=dict.fromkeys((*known, *asked)))
                    ledger.apply(self._scheduler.update(job).actions)

    def follow(self, key: str, held: Collection[str]) -> None:
        """`held` are the nodes that the brake holds."""
        ledger, work = self._ledger, self._ledger.seen.get(key)
        self.end_if_over(key)
        record, nodes = ledger.records.get(key), ledger.nodes_of(key)
        if record and not (nodes and all(nodes)):
            self._stuck.expire_rejections(key)
        request = work.request if work and not (record and record.evicted) else None
        if record and request:
            request = _avoiding(request, record.rejected)
        if record and work and record.jobs:
            if self._must_start_over(record, work, request, is_placed=bool(nodes)):
                ledger.release(key)
            elif request:
                self._follow_terms(record, request)
                if nodes and work.can_reshape:
                    self._reshape(request)
                if nodes and work.leaves_avoided and not work.running:
                    self._leave_avoided(request)
        nodes = ledger.nodes_of(key)
        if work and request and not nodes:
            self._waiting.follow(key, work, request)
        else:
            self._waiting.forget(key)
        if not (record and work and nodes and work.may_start):
            self._stuck.forget(key)
        elif key not in ledger.changed:  # Otherwise the adapter is about to look again.
            self._follow_placed(key, record, work, nodes, held)

    def _must_start_over(
        self, record: Record, work: Work, request: Job | Group | None, *, is_placed: bool
    ) -> bool:
        if is_placed and not (work.is_fresh and request):
            return False
        known = [self._scheduler.jobs.get(name) for name in record.jobs]
        # A workload runs whole or not at all, though the scheduler may evict one job of it.
        if not is_placed and not all(it and it.state is JobState.QUEUED for it in known):
            return True
        if request is None or not work.may_start:
            return True
        wanted = jobs_of(request)
        return len(wanted) != len(known) or any(
            status is None or _on_terms(status.job, job) != job
            for status, job in zip(known, wanted, strict=True)
        )

    def _follow_terms(self, record: Record, request: Job | Group) -> None:
        counterpart = _counterparts(request)
        for name in record.jobs:
            if status := self._scheduler.jobs.get(name):
                job = _on_terms(status.job, counterpart(name))
                if job != status.job:
                    self._ledger.apply(self._scheduler.update(job).actions)

    def _reshape(self, request: Job | Group) -> None:
        for job in jobs_of(request):
            status = self._scheduler.jobs.get(job.name)
            if status and status.job != job and len(status.nodes) == (job.nodes or 1):
                # It keeps its old shape if it asks for GPUs that another job has.
                with suppress(ConflictError):
                    self._ledger.apply(self._scheduler.adopt(job, status.nodes).actions)

    def _leave_avoided(self, request: Job | Group) -> None:
        for job in jobs_of(request):
            status = self._scheduler.jobs.get(job.name)
            if status and (nodes := set(job.avoid or ()).intersection(status.nodes)):
                self._ledger.vacate(job.name, nodes)

    def _follow_placed(
        self, key: str, record: Record, work: Work, nodes: Ranks, held: Collection[str]
    ) -> None:
        ledger, running = self._ledger, work.running
        idle = [seat for seat in enumerate(nodes) if seat not in running]
        if record.is_loose:
            kept = self._let_go(record, work)
            idle = [seat for seat in idle if record.jobs[seat[0]] in kept]
        if work.is_fragile and len(running) > len(nodes) - len(idle):
            ledger.send_back(key, "GroupEvicted", "it can only be recovered as a whole")
            return
        self._stuck.follow(key, work, [(rank, node) for rank, node in idle if node], held)
        if not idle and record.disrupted:
            ledger.recoveries.append((record.disrupted[0], ledger.now - record.disrupted[1]))
            record.disrupted = None
            ledger.revision += 1
        if work.size is not None and key not in ledger.changed:
            self._resize(key, self._scheduler.job(record.jobs[0]).job, work.size)
        if work.checkpoint and work.checkpoint != record.checkpoint:
            record.checkpoint = work.checkpoint
            for name in record.jobs:
                if name in self._scheduler.jobs:
                    ledger.apply(self._scheduler.checkpointed(name).actions)

    def _let_go(self, record: Record, work: Work) -> set[str]:
        """Release the ranks that have nothing more to do, and return the jobs of the others."""
        scheduler = self._scheduler
        kept = {name for name in record.jobs if name in scheduler.jobs}
        done = [name for rank in work.done if (name := record.jobs[rank]) in kept]
        # One stays, or it would look like a workload that has yet to start.
        excess = max(0, len(kept) - max(work.ranks_needed, 1))
        for name in sorted(done, key=lambda name: any(scheduler.nodes_of(name)))[:excess]:
            kept.remove(name)
            self._ledger.apply(scheduler.release(name).actions)
        return kept

    def _resize(self, key: str, job: Job, size: int) -> None:
        if size == job.nodes:
            return
        if size > (job.nodes or 0) and (ahead := self._claim_ahead_of(job)):
            why = f"{ahead} has a higher priority, and waits"
        elif decision := self._scheduler.resize(job.name, size):
            self._ledger.apply(decision.actions)
            self._ledger.touch(key)
            return
        else:
            why = str(decision.refusal)
        self._ledger.tell(key, "CannotGrow", f"waiting to grow to {size}: {why}")
        self._ledger.wake(key, self._ledger.now + 1)

    def _claim_ahead_of(self, job: Job) -> str | None:
        """A waiting job of higher priority, if any. `resize` would take the room that it needs."""
        for claim in self._scheduler.waiting():
            other = self._scheduler.job(claim.job).job
            is_ahead = other.priority > job.priority and claim.kind is not ClaimKind.SHRUNK
            if is_ahead and other.preemptible == job.preemptible:
                return claim.job
        return None


def _on_terms(job: Job, wanted: Job) -> Job:
    """The job, with those fields of another that `update` can change."""
    return job if job == wanted else job.replace(**{it: getattr(wanted, it) for it in _TERMS})


def _counterparts(request: Job | Group) -> Callable[[str], Job]:
    """Finds the request's job by its name.

    A workload may have been placed as other jobs than it now asks for. For such a name, this gives
    the first job, which then avoids all that any of them avoids.
    """
    jobs = {job.name: job for job in jobs_of(request)}

    @cache
    def merged() -> Job:
        avoid = dict.fromkeys(node for job in jobs.values() for node in job.avoid or ())
        return next(iter(jobs.values())).replace(avoid=avoid)

    return lambda name: jobs.get(name) or merged()


def _avoiding(request: Job | Group, nodes: Collection[str]) -> Job | Group:
    """The request, kept off these nodes. The scheduler forgets a released job's rejections."""
    if not nodes:
        return request
    jobs = [
        job.replace(avoid=dict.fromkeys((*(job.avoid or ()), *nodes))) for job in jobs_of(request)
    ]
    return with_jobs(request, jobs)
