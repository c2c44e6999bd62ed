"""A workload's life: placed when Kueue gives it quota, and released when that ends."""

import math
from collections.abc import Callable
from typing import NamedTuple

from rackslice import Job, JobState, RacksliceError, Reason
from rackslice._kube import names
from rackslice._kube.cache import Cache
from rackslice._kube.elastic import follow_size
from rackslice._kube.fleet import Fleet
from rackslice._kube.kueue import Ticket
from rackslice._kube.ledger import Ledger
from rackslice._kube.request import check_ticket, job_for
from rackslice._kube.settings import SWAP_WINDOW_S
from rackslice._kube.state import Record
from rackslice._kube.survey import survey
from rackslice._kube.trouble import Trouble
from rackslice._kube.workload import Workload

_FIRST_RETRY_S = 4
_LONGEST_RETRY_S = 60


class Verdict(NamedTuple):
    """What Kueue is told: Ready, Rejected, or Requeue, for which the quota goes back."""

    state: str
    message: str
    delay_s: int | None = None


class Admission:
    """Decides for one workload at a time. Every call may be repeated."""

    def __init__(
        self, cache: Cache, ledger: Ledger, fleet: Fleet, bound: Callable[[str, float], None]
    ) -> None:
        self._cache = cache
        self._ledger = ledger
        self._scheduler = ledger.scheduler
        self._fleet = fleet
        self._bound = bound
        self._trouble = Trouble(cache, ledger)
        self._short_since: dict[str, float] = {}
        self.waiting: set[str] = set()
        self.verdicts: dict[str, Verdict] = {}
        self.unsettled: set[str] = set()
        """Workloads with a timer running, which are looked at every second."""

    def follow(self, key: str) -> None:
        """Bring the scheduler in step with one workload, but for placing it."""
        ledger, workload = self._ledger, self._cache.workload(key)
        self.verdicts.pop(key, None)
        self.waiting.discard(key)
        self.unsettled.discard(key)
        ticket = workload.ticket
        if ticket is None:
            self._short_since.pop(key, None)
        if key in ledger.records and not self._retire_record(workload):
            return
        if ticket is None:
            # Whatever pods it still has are now someone else's work.
            ledger.touched_nodes.update(pod.node for pod in workload.all_pods if pod.node)
        elif ledger.placed(key):
            self._follow_placed(workload, ticket)
        else:
            self.waiting.add(key)

    def place_waiting(self, *, store_full: bool) -> None:
        """Running workloads that lack a record go first; then protected work, by priority."""
        ready = []
        for key in sorted(self.waiting, key=lambda key: self._short_since.get(key, math.inf)):
            workload = self._cache.workload(key)
            assert workload.ticket is not None
            try:
                if job := self._request(workload, workload.ticket):
                    ready.append((workload, job))
            except RacksliceError as error:
                self._reject(workload, error)
        ready.sort(key=lambda pair: (_missing(*pair), pair[1].preemptible, -pair[1].priority))
        for workload, job in ready:
            try:
                if _missing(workload, job) < math.inf:
                    self._adopt(workload, job)
                elif store_full:
                    self._wait(workload, "the controller's stored state is at its size limit")
                else:
                    self._place(workload, job)
            except RacksliceError as error:
                self._reject(workload, error)

    def _retire_record(self, workload: Workload) -> bool:
        """Release and forget what is over. False while the workload's pods have yet to leave."""
        ledger, key, ticket = self._ledger, workload.key, workload.ticket
        record = ledger.records[key]
        holding = workload.holds_nodes(record.uid)
        same = workload.uid == record.uid
        if record.evicted:
            if holding or (same and ticket and not ticket.pending):
                if same and ticket:
                    self._give_back(workload, ticket, record.evicted)
                return False
            record.evicted, ledger.unsaved = None, True
        if ledger.placed(key) and not (same and ticket and self._still_fits(workload, ticket)):
            # Nodes stay held for as long as pods use them, even pods that have been orphaned.
            if holding:
                return False
            ledger.apply(self._scheduler.release(key).actions)
        if not ledger.placed(key):
            self._trouble.forget(key)
            gone = workload.uid is not None or not workload.plain
            if (gone and not same) or not record.recent_swaps(ledger.now):
                del ledger.records[key]
                ledger.unsaved = True
        return True

    def _still_fits(self, workload: Workload, ticket: Ticket) -> bool:
        """Whether a placement serves this ticket, which may be a later one than it was made for."""
        if not ticket.pending or (workload.owner and workload.owner.resizable):
            return True
        status = self._scheduler.job(workload.key)
        gpus = status.job.gpus or self._ledger.settings.gpus_per_node
        return (
            status.state is JobState.RUNNING
            and len(status.nodes) == ticket.size
            and all(pod_set.gpus == gpus and pod_set.gated for pod_set in ticket.pod_sets)
        )

    def _follow_placed(self, workload: Workload, ticket: Ticket) -> None:
        ledger, key, owner = self._ledger, workload.key, workload.owner
        record = ledger.records[key]
        nodes = self._scheduler.nodes_of(key)
        found = survey(workload, nodes)
        if workload.plain and any(pod.live for pod in found.misplaced):
            ledger.evict([key], "GroupEvicted", "plain pods are recovered as a whole group")
            return
        self.verdicts[key] = Verdict("Ready", f"placed on {len(nodes)} nodes")
        if len(found.settled) < len(nodes):
            self.unsettled.add(key)
            self._trouble.check(workload, nodes, found)
        elif record.disrupted:
            self._bound(record.disrupted[0], ledger.now - record.disrupted[1])
            record.disrupted, record.avoided_racks, ledger.unsaved = None, [], True
            self._trouble.forget(key)
        if key in ledger.touched_workloads or not ledger.placed(key):
            return  # The survey is out of date, and this workload's turn comes again.
        try:
            if owner and owner.resizable:
                if owner.size <= ticket.size:
                    self._short_since.pop(key, None)
                if not len(nodes) == owner.size == owner.wanted == ticket.size:
                    self.unsettled.add(key)
                asked_for_s = self._short_for_s(key) if owner.size > ticket.size else 0
                follow_size(ledger, owner, ticket, found, asked_for_s)
            self._follow_terms(workload, ticket)
        except RacksliceError as error:
            ledger.tell(key, "InvalidWorkload", f"{error}; it runs on as before", warning=True)
        checkpoint = owner.annotations.get(names.CHECKPOINT) if owner else None
        if checkpoint and checkpoint != record.checkpoint and ledger.placed(key):
            record.checkpoint = checkpoint
            ledger.apply(self._scheduler.checkpointed(key).actions)

    def _follow_terms(self, workload: Workload, ticket: Ticket) -> None:
        """A running workload follows its queue, its priority and its wish to be movable."""
        queue = self._cache.queues.items.get(ticket.cluster_queue)
        if queue is None or workload.owner is None or not self._ledger.placed(workload.key):
            return
        ledger = self._ledger
        job = job_for(workload, ticket, queue, ledger.state.levels, ledger.settings)
        status = self._scheduler.job(workload.key)
        job = status.job.replace(
            priority=job.priority, preemptible=job.preemptible, movable=job.movable
        )
        if job != status.job and status.state is JobState.RUNNING:
            ledger.apply(self._scheduler.adopt(job, status.nodes, gpus=status.gpus or None).actions)

    def _request(self, workload: Workload, ticket: Ticket) -> Job | None:
        """None if there is nothing to place, or not yet."""
        settings = self._ledger.settings
        check_ticket(workload, ticket, settings)
        queue = self._cache.queues.items.get(ticket.cluster_queue)
        if not ticket.pod_sets:
            self.waiting.discard(workload.key)
            self.verdicts[workload.key] = Verdict("Ready", "it uses no GPU")
        elif queue is None or not (workload.ranked if workload.plain else workload.owner):
            self._wait(workload, None)
        else:
            return job_for(workload, ticket, queue, self._ledger.state.levels, settings)
        return None

    def _place(self, workload: Workload, job: Job) -> None:
        ledger, scheduler, key = self._ledger, self._scheduler, workload.key
        assert workload.ticket is not None
        record = ledger.records.get(key)
        racks = self._fleet.racks_matching(each.node_selector for each in workload.ticket.pod_sets)
        if not racks:
            self._wait(workload, "no rack matches its nodeSelector")
            return
        if len(racks) < len(scheduler.topology.racks):
            job = job.replace(racks=racks)
        if record and (others := [rack for rack in racks if rack not in record.avoided_racks]):
            elsewhere = job.replace(racks=others) if len(others) < len(racks) else job
            job = elsewhere if scheduler.explain(elsewhere) else job
        decision = scheduler.place(job)
        refusal = decision.refusal
        crowded = refusal is not None and refusal.reason is not Reason.TOO_LARGE
        if crowded and scheduler.policy.defrag and not job.preemptible:
            plan = scheduler.plan_defrag(job)
            decision = scheduler.apply(plan) if plan else decision
        if decision:
            self._open_record(workload)
            ledger.apply(decision.actions)
        else:
            self._wait(workload, str(refusal))

    def _adopt(self, workload: Workload, job: Job) -> None:
        """Rebuild a lost record from the pods."""
        nodes: list[str | None] = [None] * (job.nodes or 1)
        for rank, pod in workload.ranked:
            if pod.live and pod.node and rank < len(nodes) and self._fleet.knows(pod.node):
                nodes[rank] = pod.node
        self._open_record(workload)
        try:
            self._ledger.apply(self._scheduler.adopt(job, nodes).actions)
            self._ledger.tell(workload.key, "Adopted", "its record was rebuilt from its pods")
        except RacksliceError as error:
            self._ledger.records[workload.key].evicted = f"its nodes cannot be kept: {error}"

    def _open_record(self, workload: Workload) -> None:
        ledger, key = self._ledger, workload.key
        record = ledger.records.setdefault(key, Record(str(workload.uid)))
        if workload.owner:
            record.checkpoint = workload.owner.annotations.get(names.CHECKPOINT)
        self.waiting.discard(key)
        self._short_since.pop(key, None)
        self.verdicts.pop(key, None)
        ledger.touched_workloads.add(key)
        ledger.unsaved = True

    def _wait(self, workload: Workload, why: str | None) -> None:
        """Keep the quota for a while, since those whom Kueue preempted may still be leaving."""
        assert workload.ticket is not None
        if why:
            self._ledger.tell(workload.key, "Waiting", why)
        if self._short_for_s(workload.key) >= self._ledger.settings.quota_timeout_s:
            self._give_back(workload, workload.ticket, why or "its pods or its owner are missing")

    def _short_for_s(self, key: str) -> float:
        return self._ledger.now - self._short_since.setdefault(key, self._ledger.now)

    def _give_back(self, workload: Workload, ticket: Ticket, why: str) -> None:
        ledger, key = self._ledger, workload.key
        retries = min(ticket.requeues, 10)
        delay_s = min(_FIRST_RETRY_S * 2**retries, _LONGEST_RETRY_S)
        if key in ledger.records and ledger.records[key].evicted and ledger.budget_spent(key):
            oldest = min(ledger.records[key].recent_swaps(ledger.now))
            delay_s = max(delay_s, math.ceil(oldest + SWAP_WINDOW_S - ledger.now))
        self._conclude(key, Verdict("Requeue", why, delay_s))

    def _reject(self, workload: Workload, error: RacksliceError) -> None:
        self._ledger.tell(workload.key, "InvalidWorkload", str(error), warning=True)
        self._conclude(workload.key, Verdict("Rejected", str(error)))

    def _conclude(self, key: str, verdict: Verdict) -> None:
        self.waiting.discard(key)
        self.verdicts[key] = verdict


def _missing(workload: Workload, job: Job) -> float:
    """How many ranks of a running workload have no pod; infinite for one that is not running."""
    running = {rank for rank, pod in workload.ranked if pod.live and pod.node}
    return (job.nodes or 1) - len(running) if running else math.inf
