"""Telling the reconciler how each survey differs from the last."""

import math
from collections import Counter
from dataclasses import replace
from functools import lru_cache

from rackslice import Group, Job
from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.work import Work
from rackslice._slurm.jobs import Phase
from rackslice._slurm.survey import ManagedJob, Survey
from rackslice.host import Health

# In the scheduler, foreign jobs are recorded node by node, under these prefixes.
FOREIGN = "others-on-"
FOREIGN_BORROWERS = "borrowers-on-"


class Observer:
    """It serves one reconciler."""

    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._topology = reconciler.scheduler.topology
        self._abnormal_nodes = frozenset(self._topology.nodes)
        self._foreign_nodes: set[str] = set()
        self._windows: dict[str, float] = {}
        self._starts: dict[str, float] = {}
        """When the scheduler started or adopted each job."""

    def report(self, survey: Survey) -> None:
        self._report_nodes(survey)
        self._report_foreign(survey)
        ledger, workloads = self._reconciler.ledger, survey.workloads()
        for name in [name for name in ledger.seen if name not in workloads]:
            self._reconciler.see_work(name, None)
            self._starts.pop(name, None)
        for name, parts in workloads.items():
            if not ledger.nodes_of(name):
                self._starts[name] = survey.site.now
            parts = [_timed(each, self._starts[name]) for each in parts]
            work = _work(name, parts, survey, self._abnormal_nodes)
            if name in ledger.changed or work != ledger.seen.get(name):
                self._reconciler.see_work(name, work)
        ledger.changed.clear()

    def _report_nodes(self, survey: Survey) -> None:
        see_node, abnormal = self._reconciler.see_node, survey.down | survey.doubtful
        site = survey.site
        # Until `drain_deadline_s` before their maintenance, nodes are only avoided, and so still
        # count toward the standby.
        # Maintenance that begins without notice is a drain, and jobs get time for a checkpoint.
        windows = self._windows = {
            node: start
            for node, start in site.reservations.windows(site.policy.drain_deadline_s).items()
            if site.now < start or self._windows.get(node) == start
        }
        abnormal = abnormal.union(survey.drained, windows)
        for node in sorted(abnormal | self._abnormal_nodes):
            if node in survey.down:
                # Not cordoned too, or its rank would leave as in a drain, whatever the brake says.
                see_node(node, Health.BROKEN, "it is down")
            elif node in survey.doubtful:
                why = "it does not respond, or is failing"
                see_node(node, Health.DOUBTFUL, why, cordoned=node in survey.drained)
            elif windows.get(node, math.inf) <= site.now:
                see_node(node, Health.OK, window=windows[node])
            else:
                see_node(node, Health.OK, cordoned=node in survey.drained, window=windows.get(node))
        self._abnormal_nodes = abnormal

    def _report_foreign(self, survey: Survey) -> None:
        """squeue does not say which GPUs a job has, so foreign jobs get all that ours leave."""
        whole = self._topology.gpus_per_node
        # A borrower on a drained node is in nobody's way, and must not be evicted at the deadline.
        nodes = survey.foreign_jobs.keys() | (survey.foreign_borrowers.keys() - survey.drained)
        ours = Counter[str]()
        for managed in survey.managed.values():
            if managed.job.phase is not Phase.PENDING:
                for node in nodes.intersection(managed.ranks):
                    ours[node] += managed.request.gpus or whole
        for node in sorted(nodes | self._foreign_nodes):
            gpus = max(whole - ours[node], 0) if node in nodes else 0
            self._reconciler.see_foreign(node, gpus, borrows=node not in survey.foreign_jobs)
        self._foreign_nodes = nodes


def _timed(managed: ManagedJob, start: float) -> ManagedJob:
    """Count its time limit from `start`, as the scheduler does. Slurm counts from each restart."""
    if managed.job.end_time is None:
        return managed
    request = managed.request.replace(duration_s=max(managed.job.end_time - start, 1))
    return replace(managed, request=request)


def _work(key: str, parts: list[ManagedJob], survey: Survey, abnormal: frozenset[str]) -> Work:
    # One that is leaving counts as running: it may have ended, and then needs no other node.
    is_pending = all(each.job.phase is Phase.PENDING for each in parts)
    ranks = tuple(node for each in parts for node in each.ranks)
    seats = () if is_pending else enumerate(ranks)
    # A whole fleet may be reserved, so only a job that may need nodes now is told which to avoid.
    stays = all(it.job.phase is Phase.RUNNING and not it.request.movable for it in parts)
    stays = stays and abnormal.isdisjoint(ranks)
    jobs = [it.request if stays else _avoiding(it.request, it.barred.nodes) for it in parts]
    return Work(
        request=Group(key, jobs) if jobs[0].name != key else jobs[0],
        is_fresh=is_pending and not ranks,
        can_reshape=True,
        leaves_avoided=True,
        noted=ranks,
        running=frozenset((rank, node) for rank, node in seats if node and node not in survey.down),
    )


@lru_cache(maxsize=1024)
def _avoiding(request: Job, nodes: frozenset[str]) -> Job:
    return request.replace(avoid=sorted(nodes.union(request.avoid or ()))) if nodes else request
