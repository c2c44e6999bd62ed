"""Telling the reconciler about one workload, and working out what must then be done for it."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from rackslice import RacksliceError
from rackslice._kube import elastic, names
from rackslice._kube.cache import Cache
from rackslice._kube.kinds.kind import Owner
from rackslice._kube.kueue.answers import Verdict, requeue
from rackslice._kube.kueue.workloads import KueueWorkload
from rackslice._kube.pods import OWN_FAULTS, Pod
from rackslice._kube.pool import Pool
from rackslice._kube.ranks import Survey, survey
from rackslice._kube.request import Request, Requests
from rackslice._kube.settings import Settings
from rackslice._kube.state import State, digest
from rackslice._kube.workload import Workload
from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.work import SWAP_WINDOW_S, Ranks, Record, Seat, Standing, Stuck, Work
from rackslice.host import Health

# A taint or another pod that turns up between a placement and its pin may be gone as soon.
_UNFIT_S = 10


@dataclass
class Plan:
    """What is to be done for a workload, if nothing more is decided for it."""

    workload: Workload
    verdict: Verdict | None = None
    reactivate: bool = False
    size: tuple[int, int] | None = None
    """For an elastic Job: its parallelism, and the one that its user wants."""
    pin: dict[Seat, Pod] = field(default_factory=dict)
    retire: list[Pod] = field(default_factory=list)
    detach: list[Pod] = field(default_factory=list)
    has_free_choice: bool = False


class Observer:
    """Its timers live in memory: a new leader starts them again."""

    def __init__(
        self, cache: Cache, reconciler: Reconciler, pool: Pool, state: State, settings: Settings
    ) -> None:
        self._cache = cache
        self._reconciler = reconciler
        self._ledger = reconciler.ledger
        self._pool = pool
        self._settings = settings
        self._requests = Requests(cache, pool.fit, state.levels, settings)
        self._short_since: dict[str, float] = {}
        self._unadopted: set[str] = set()
        self.revisit: dict[str, float] = {}
        """When to look at workloads again though nothing has changed."""
        self.is_taking_over = True
        """True in a leader's first turn, when pods' annotations may stand in for lost records."""

    def observe(self, key: str) -> Plan:
        plan, record = Plan(self._cache.workload(key)), self._ledger.records.get(key)
        workload = plan.workload
        short_since = self._short_since.pop(key, self._ledger.now)
        self.revisit.pop(key, None)
        own = workload.pods_of(record.uid) if record and not _serves(record, workload) else []
        # One that has been taken from its Job is nobody else's to delete, whatever has come since.
        plan.retire = [pod for pod in workload.all_pods if pod.pinned and pod.retired and pod.live]
        if record and record.evicted:
            # An unknown kind might take a lost pod for a failure. Kueue has it end them itself.
            is_unknown = workload.is_fragile and not workload.is_plain_pods
            occupying = (pod for pod in workload.pods_of(record.uid) if pod.occupies)
            plan.retire += [pod for pod in occupying if pod.terminating or not is_unknown]
        holding = {(pod.rank or 0, pod.node) for pod in own if pod.live and pod.node}
        if holding and self._has_ended(workload, own):
            holding = set()
        if record and holding and (record.jobs or record.evicted):
            # Nodes stay held for as long as pods use them, even pods that have been orphaned.
            work: Work | None = Work(request=None, uid=record.uid, may_start=False, running=holding)
        elif workload.quota:
            work = self._with_quota(plan, workload.quota, short_since)
        else:
            work = self._without_quota(plan)
        if work is None or work.request is None:
            self._pool.fit.watch(key, ())
        if record or work is None:
            self._unadopted.discard(key)
        if record is None:
            # Whatever pods it still has are someone else's work.
            self._pool.review(pod for pod in workload.all_pods if pod.bound and pod.live)
        self._reconciler.see_work(key, work)
        return plan

    def _has_ended(self, workload: Workload, pods: list[Pod]) -> bool:
        """A PyTorchJob leaves workers running when it ends. A borrower's must stay evictable."""
        if workload.claim or workload.outsiders or (workload.owner and not workload.owner.finished):
            return False
        known = map(self._ledger.scheduler.jobs.get, self._ledger.records[workload.key].jobs)
        borrows = any(status and status.job.preemptible for status in known)
        return not borrows and any(pod.ended and not pod.terminating for pod in pods)

    def _finish_helpers(self, plan: Plan) -> None:
        """A group does not restart until its pods without GPUs have gone, dead node or not."""
        for pod in plan.workload.pods:
            if pod.terminating and pod.bound and not pod.gpus:
                self.revisit[plan.workload.key] = self._ledger.now + 1
                node = self._cache.nodes.items.get(str(pod.node))
                if node is None or (not node.ready and node.health is not Health.UNREADY):
                    plan.retire.append(pod)

    def _without_quota(self, plan: Plan) -> Work | None:
        workload, request = plan.workload, None
        if workload.uid is None or (workload.owner and workload.owner.finished):
            return None
        if parked := workload.parked:
            with suppress(RacksliceError):  # It is told when it returns.
                request = self._requests.read(workload)
            wait = self._reconciler.waits.get(workload.key)
            if (due := parked.parked_until or 0) > self._ledger.now:
                self.revisit[workload.key] = due
            else:
                # Kueue may preempt others for it, so it returns only if that can be of use.
                plan.reactivate = not request or bool(wait and wait.standing is Standing.WAITING)
        return Work(request=request and request.asked, uid=workload.uid, may_start=False)

    def _with_quota(self, plan: Plan, quota: KueueWorkload, short_since: float) -> Work:
        ledger, workload = self._ledger, plan.workload
        key, owner, record = workload.key, workload.owner, ledger.records.get(workload.key)
        record = record if record and record.uid == quota.owner_uid else None
        nodes = ledger.nodes_of(key) if record else ()
        found = survey(
            workload,
            nodes,
            may_be_alive=self._reconciler.may_be_alive,
            is_cordoned=ledger.cordoned.__contains__,
        )
        is_orphan = bool(found.running) and not quota.pending and record is None
        request = self._request(plan, runs=bool(nodes) or is_orphan)
        noted: Ranks = ()
        if is_orphan and (self.is_taking_over or key in self._unadopted):
            noted = _noted(found, quota.size)
            if request is None or self._lacks_labels(noted):
                # It runs on as someone else's work, until that is mended.
                request, noted = None, ()
                self._unadopted.add(key)
        roles = [role for run in workload.runs for role in run.roles]
        plan.has_free_choice = found.has_free_choice
        work = Work(
            request=request and request.asked,
            uid=quota.owner_uid,
            tenant=key.partition("/")[0],
            is_fresh=quota.pending and not found.running and not workload.is_resizable,
            is_fragile=workload.is_fragile,
            is_loose=bool(request and request.is_loose),
            done=found.done,
            ranks_needed=sum(it.count - it.pod_set.finished for it in roles if it.is_sweep),
            noted=noted,
            running=found.running,
            stuck=self._stuck(plan, found, request),
            checkpoint=digest(owner.annotations.get(names.CHECKPOINT)) if owner else None,
        )
        if record and not record.evicted:
            if not self._reconciler.training.is_saving(key):
                plan.retire += found.misplaced
            plan.detach = found.blameless
            self._finish_helpers(plan)
            self._report_failure(workload, record)
        is_overdue = ledger.now >= short_since + self._settings.quota_timeout_s
        is_short = False
        if record and record.evicted:
            plan.verdict = None if quota.pending else self._sent_back(quota, record, record.evicted)
        elif record and nodes:
            # Kueue would let such a pod go anywhere, unless it is pinned first.
            if not any(pod.missed_webhook and pod.waits for pod in workload.pods):
                plan.verdict = Verdict("Ready", f"placed on {len(set(nodes))} nodes")
            if owner and owner.resizable:
                is_short = owner.size > quota.size
                size = self._resize(plan, owner, record, found, overdue=is_overdue)
                work = replace(work, size=size)
        elif not quota.pod_sets:
            plan.verdict = plan.verdict or Verdict("Ready", "it uses no GPU")
        elif request:
            plan.verdict = self._while_waiting(quota)
        elif not plan.verdict and not is_orphan:
            is_short = True
            plan.verdict = (
                requeue(quota, "its pods or its owner are missing") if is_overdue else None
            )
        if is_short:
            self._short_since[key] = short_since
            if not is_overdue:
                self.revisit.setdefault(key, short_since + self._settings.quota_timeout_s)
        return work

    def _request(self, plan: Plan, *, runs: bool) -> Request | None:
        key = plan.workload.key
        try:
            return self._requests.read(plan.workload)
        except RacksliceError as error:
            outcome = "; it runs on as before" if runs else ""
            self._ledger.tell(key, "InvalidWorkload", f"{error}{outcome}", warning=True)
            plan.verdict = None if runs else Verdict("Rejected", str(error))
            return None

    def _lacks_labels(self, noted: Ranks) -> bool:
        """Whether it runs whole, and on a node that is there but in no rack."""
        nodes, knows = self._cache.nodes.items, self._reconciler.knows
        return all(noted) and any(node and node in nodes and not knows(node) for node in noted)

    def _while_waiting(self, quota: KueueWorkload) -> Verdict | None:
        key = quota.workload
        if (wait := self._reconciler.waits.get(key)) is None:
            return None
        if wait.standing is Standing.REFUSED:
            self._ledger.tell(key, "InvalidWorkload", f"it can never run: {wait.why}", warning=True)
            return Verdict("Rejected", wait.why)
        why = wait.why + self._pool.fit.summary(key)
        self._ledger.tell(key, "Waiting", why)
        return requeue(quota, why) if wait.standing is Standing.BLOCKED else None

    def _sent_back(self, quota: KueueWorkload, record: Record, why: str) -> Verdict:
        """Requeue it, and not before its swap budget has room again."""
        now = self._ledger.now
        is_spent = self._ledger.budget_spent(quota.workload)
        return requeue(
            quota, why, min(record.recent_swaps(now)) + SWAP_WINDOW_S - now if is_spent else 0
        )

    def _stuck(self, plan: Plan, found: Survey, request: Request | None) -> dict[Seat, Stuck]:
        """The ranks that do not start. Those that can be pinned go into the plan."""
        bind_s, whole = self._settings.bind_timeout_s, self._settings.gpus_per_node
        grace_s, stuck = self._ledger.scheduler.policy.eviction_grace_s, {}
        has_started = any(seat not in found.starting for seat in found.running)
        for seat, pod in found.starting.items():
            self._pool.trust(seat[1], pod)
            # A bad image is as bad on the next node, where others would be evicted for it.
            if pod.delay and (has_started or pod.delay.why not in OWN_FAULTS):
                attempt = f"{pod.uid} {pod.bound} {pod.delay.timeouts}"
                stuck[seat] = Stuck(pod.delay.why, pod.delay.timeouts * bind_s, attempt)
        for (rank, node), pod in found.pinnable.items():
            if (rank, node) in stuck or not self._ledger.is_open(node):
                continue
            if obstacle := request and self._pool.fit.obstacle(node, request.needs_at(rank)):
                stuck[rank, node] = Stuck(obstacle, min(_UNFIT_S, bind_s), f"{pod.uid} unfit")
                continue
            plan.pin[rank, node] = pod
            # A write that is in its way may end without a change to any pod.
            self.revisit[plan.workload.key] = self._ledger.now + 1
            if sum(other.gpus for other in self._pool.holders(node)) + pod.gpus > whole:
                stuck[rank, node] = Stuck("another pod does not leave", bind_s + grace_s, pod.uid)
        return stuck

    def _resize(
        self, plan: Plan, owner: Owner, record: Record, found: Survey, *, overdue: bool
    ) -> int:
        """Plan the Job's parallelism, and return the most nodes that it may have."""
        quota, status = plan.workload.quota, self._ledger.scheduler.job(plan.workload.key)
        assert quota is not None
        noted = elastic.noted_size(owner)
        # Anyone can write the note, and growth takes nodes before it has quota.
        is_own = noted == record.wanted or (self.is_taking_over and record.wanted is None)
        wanted = noted if noted and is_own else owner.size
        parallelism = elastic.parallelism_for(owner, quota, found, len(status.nodes))
        plan.size = parallelism, wanted
        plan.retire = [pod for pod in plan.retire if not elastic.is_left_over(pod, parallelism)]
        if record.wanted != (kept := 0 if parallelism == owner.size == wanted else wanted):
            record.wanted = kept
            self._ledger.revision += 1
        limit = status.job.nodes or 1
        return elastic.most_nodes(owner, quota, found, wanted=wanted, limit=limit, overdue=overdue)

    def _report_failure(self, workload: Workload, record: Record) -> None:
        if (workload.failed or None) != record.failed:
            record.failed = workload.failed or None
            self._ledger.revision += 1
            if record.failed:
                message = f"{record.failed} has failed for good; the other pods keep their nodes"
                self._ledger.tell(workload.key, "IndexFailed", message, warning=True)


def _serves(record: Record, workload: Workload) -> bool:
    """Whether the record is of this workload, and that may run."""
    quota = workload.quota
    return (
        quota is not None
        and quota.owner_uid == record.uid
        and not (record.evicted and quota.pending)
    )


def _noted(found: Survey, size: int) -> Ranks:
    nodes = dict(sorted(found.running))
    return tuple(map(nodes.get, range(size)))
