"""Workloads that hold quota and no nodes: each is placed, adopted, rejected or left to wait."""

import math

from rackslice import Job, RacksliceError, Reason
from rackslice._kube import names
from rackslice._kube.cache import Cache
from rackslice._kube.fleet import Fleet
from rackslice._kube.kueue.workloads import Ticket
from rackslice._kube.ledger import Ledger
from rackslice._kube.quota import Quota, Verdict
from rackslice._kube.request import check_ticket, job_for
from rackslice._kube.state import Record
from rackslice._kube.workload import Workload


class Waiting:
    """A workload leaves `keys` when it gets a record or a verdict."""

    def __init__(self, cache: Cache, ledger: Ledger, fleet: Fleet, quota: Quota) -> None:
        self._cache = cache
        self._ledger = ledger
        self._scheduler = ledger.scheduler
        self._fleet = fleet
        self._quota = quota
        self.keys: set[str] = set()

    def place(self, *, store_full: bool) -> None:
        """Running workloads that lack a record go first; then protected work, by priority."""
        ready = []
        for key in sorted(self.keys, key=lambda key: self._quota.short_since.get(key, math.inf)):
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

    def _request(self, workload: Workload, ticket: Ticket) -> Job | None:
        """None if there is nothing to place, or not yet."""
        settings = self._ledger.settings
        check_ticket(workload, ticket, settings)
        queue = self._cache.queues.items.get(ticket.cluster_queue)
        if not ticket.pod_sets:
            self._conclude(workload.key, Verdict("Ready", "it uses no GPU"))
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
        self.keys.discard(key)
        self._quota.short_since.pop(key, None)
        ledger.touched_workloads.add(key)
        ledger.unsaved = True

    def _wait(self, workload: Workload, why: str | None) -> None:
        """Keep the quota for a while, since those whom Kueue preempted may still be leaving."""
        assert workload.ticket is not None
        if why:
            self._ledger.tell(workload.key, "Waiting", why)
        if self._quota.short_for_s(workload.key) >= self._ledger.settings.quota_timeout_s:
            self.keys.discard(workload.key)
            self._quota.give_back(workload.ticket, why or "its pods or its owner are missing")

    def _reject(self, workload: Workload, error: RacksliceError) -> None:
        self._ledger.tell(workload.key, "InvalidWorkload", str(error), warning=True)
        self._conclude(workload.key, Verdict("Rejected", str(error)))

    def _conclude(self, key: str, verdict: Verdict) -> None:
        self.keys.discard(key)
        self._quota.verdicts[key] = verdict


def _missing(workload: Workload, job: Job) -> float:
    """How many ranks of a running workload have no pod; infinite for one that is not running."""
    running = {rank for rank, pod in workload.ranked if pod.live and pod.node}
    return (job.nodes or 1) - len(running) if running else math.inf
