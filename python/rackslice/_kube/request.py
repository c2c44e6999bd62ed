"""From a workload's pod sets, annotations and queue to the scheduler's `Job` or `Group`.

Each `Run` of the workload's ranks becomes one job, or is split into several. A workload of more
than one job is a `Group`.
"""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rackslice import Group, InvalidValueError, Job
from rackslice._kube import names
from rackslice._kube.cache import Cache
from rackslice._kube.fit import Fit
from rackslice._kube.kueue.queues import Flavor, Queue
from rackslice._kube.kueue.workloads import KueueWorkload, PodSet
from rackslice._kube.needs import Needs, Toleration
from rackslice._kube.options import OptionReader, OuterSlice, agreed
from rackslice._kube.ranks import group_ranks, natural_order
from rackslice._kube.roles import Run
from rackslice._kube.settings import Settings
from rackslice._kube.validation import check_claim, check_options, check_shape
from rackslice._kube.workload import Workload
from rackslice._reconcile.requests import DEFAULT_SLICE_SIZE, Options

# Each of a pod's rules is tried on every node of the pool.
_MOST_RULES = 128
# Each of a workload's jobs is stored, and looked at whenever one of its pods changes.
_MOST_JOBS = 4096
# A flavor that cannot be read may tolerate any taint, so kube-scheduler is left to say.
_UNKNOWN_FLAVOR = Flavor({}, frozenset([Toleration("", None, "")]))


class Request(NamedTuple):
    asked: Job | Group
    needs: list[tuple[int, tuple[Needs, ...]]]
    """For each run, the first rank and what its pods need."""
    is_loose: bool
    """As `Work.is_loose`: each pod is a job of its own."""

    def needs_at(self, rank: int) -> tuple[Needs, ...]:
        return self.needs[bisect_right(self.needs, rank, key=lambda it: it[0]) - 1][1]


class _Split(NamedTuple):
    """One run of ranks, as copies of `template` that differ only in their names and sizes."""

    template: Job
    sizes: list[int]
    is_by_pod: bool = False


class Requests:
    def __init__(self, cache: Cache, fit: Fit, labels: Sequence[str], settings: Settings) -> None:
        """`labels` are the node labels that name the topology's levels."""
        self._cache = cache
        self._fit = fit
        self._settings = settings
        self._options = OptionReader(labels, settings)

    def read(self, workload: Workload) -> Request | None:
        """None if there is nothing to place, or not yet. Errors are in words for its author."""
        claim = workload.claim
        assert claim is not None
        check_claim(claim, self._settings)
        queue = self._cache.queues.items.get(claim.cluster_queue)
        if not claim.pod_sets or queue is None or not _can_read_annotations(workload):
            return None
        check_shape(workload, claim, self._settings.gpus_per_node)
        needs = {pod_set.name: self._needs(pod_set) for pod_set in claim.pod_sets}
        self._fit.watch(workload.key, needs.values())
        fields = {
            "priority": _priority(claim, queue),
            "preemptible": not queue.protected,
            "duration_s": claim.duration_s,
        }
        return self._request(workload, claim, needs, fields)

    def _request(
        self,
        workload: Workload,
        claim: KueueWorkload,
        needs: Mapping[str, Needs],
        fields: Mapping[str, object],
    ) -> Request:
        """`needs` are by pod set, and `fields` are set on every job."""
        common = agreed([workload.owner.annotations] if workload.owner else [])
        runs = _runs(workload)
        # A group's `within` and `spread` are the workload's, or else those of a run that is split.
        group_options = [self._options.read(common)[0]]
        jobs: list[Job] = []
        needs_by_run, is_by_pod = [], False
        for run in runs:
            options, outer = self._options.read(common | agreed(it.annotations for it in run.roles))
            check_options(workload, options)
            split = self._split(workload, run, options, outer, needs)
            if len(jobs) + len(split.sizes) > _MOST_JOBS:
                raise InvalidValueError(
                    f"it has over {_MOST_JOBS:,} parts to place; run fewer at once"
                )
            run_needs = tuple(needs[role.pod_set.name] for role in run.roles)
            job_names = _job_names(workload.key, run, len(split.sizes), is_only_run=len(runs) == 1)
            # Under the first job's name, `steer` finds the racks of a run that has started.
            template = split.template.replace(name=job_names[0], **fields)
            template = self._fit.steer(template, run_needs)
            for name, size in zip(job_names, split.sizes, strict=True):
                jobs.append(template.replace(name=name, nodes=None if template.gpus else size))
            needs_by_run.append((run.roles[0].first, run_needs))
            is_by_pod |= split.is_by_pod
            if len(split.sizes) > 1:
                group_options.append(options)
        if len(jobs) == 1:
            return Request(jobs[0], needs_by_run, is_loose=False)
        within = next(filter(None, (options.level("within") for options in group_options)), None)
        spread = next(filter(None, (options.spread() for options in group_options)), None)
        group = Group(workload.key, jobs, within=within, spread=spread)
        is_loose = is_by_pod and len(jobs) == claim.size and not workload.is_fragile
        return Request(group, needs_by_run, is_loose)

    def _split(
        self,
        workload: Workload,
        run: Run,
        options: Options,
        outer: OuterSlice | None,
        needs: Mapping[str, Needs],
    ) -> _Split:
        """Small pods and a sweep's pods are a job each, unless the annotations ask for slices."""
        gpus_per_node, pod_sets = self._settings.gpus_per_node, [it.pod_set for it in run.roles]
        are_small = all(pod_set.gpus < gpus_per_node for pod_set in pod_sets)
        wants_slices = bool(outer or options.number("slice_size") or options.flag("exclusive"))
        if are_small and (run.size == 1 or not wants_slices):
            gpus = max(self._fit.share(needs[it.name], it.gpus, gpus_per_node) for it in pod_sets)
            template = options.job(run.name, 1, gpus=gpus)
            return _Split(template, _pieces(run.size, 1), is_by_pod=run.size > 1)
        if run.roles[0].is_sweep and not (wants_slices or options.level("within")):
            return _Split(options.job(run.name, 1), _pieces(run.size, 1), is_by_pod=True)
        return self._split_sliced(run, options, outer, _replica_size(workload, run))

    def _split_sliced(
        self, run: Run, options: Options, outer: OuterSlice | None, replica_size: int
    ) -> _Split:
        """One job; or one for each outer slice; or one for each replica."""
        slice_size = DEFAULT_SLICE_SIZE
        if replica_size != 1:
            slice_size = min(replica_size, DEFAULT_SLICE_SIZE)
        job = options.job(run.name, run.size, slice_size=slice_size)
        # A run that is larger than the pool is refused, however it is split.
        if run.size > len(self._cache.nodes.items):
            return _Split(job, [run.size])
        if outer:
            return _Split(job.replace(within=outer.level), _pieces(run.size, outer.size))
        # No slice may hold a part of two replicas.
        is_aligned = replica_size % job.slice_size == 0 or job.slice_size % replica_size == 0
        return _Split(job, [run.size] if is_aligned else _pieces(run.size, replica_size))

    def _needs(self, pod_set: PodSet) -> Needs:
        """Its template's, with what Kueue adds for its flavors."""
        needs = pod_set.needs
        if needs.rules > _MOST_RULES:
            raise InvalidValueError(
                f"a pod has more than {_MOST_RULES} affinity rules, tolerations and resources"
            )
        known = self._cache.flavors.items if self._cache.flavors else {}
        for name in pod_set.flavors:
            needs = needs.with_flavor(*known.get(name, _UNKNOWN_FLAVOR))
        return needs


def _can_read_annotations(workload: Workload) -> bool:
    """Whether the watches have shown the objects that bear them: its owner, or all its pods."""
    if workload.is_plain_pods:
        return any(pod.rank is not None for pod in workload.pods) or bool(group_ranks(workload))
    return workload.owner is not None or workload.is_fragile


def _runs(workload: Workload) -> list[Run]:
    """A pod group is one run, whose options are on its pods."""
    if not workload.is_plain_pods:
        return [run for run in workload.runs if run.size]
    pods = sorted((pod for pod in workload.pods if pod.gpus and pod.live), key=natural_order)
    agreed(pod.annotations for pod in pods)  # Raises if two pods contradict each other.
    annotations = {key: text for pod in pods for key, text in pod.annotations.items()}
    roles = (role for run in workload.runs for role in run.roles)
    return [Run("main", tuple(replace(role, annotations=annotations) for role in roles))]


def _replica_size(workload: Workload, run: Run) -> int:
    """The pods of one replica, or 1 for a run that is not made of replicas."""
    is_job = workload.key.split("/")[1] == "job"
    return (
        1 if workload.is_plain_pods or is_job or len(run.roles) > 1 else run.roles[0].replica_size
    )


def _pieces(count: int, size: int) -> list[int]:
    """`count` in pieces of `size`. It stops one past the limit, which is enough to be refused."""
    return [min(size, count - start) for start in range(0, count, size)[: _MOST_JOBS + 1]]


def _job_names(key: str, run: Run, count: int, *, is_only_run: bool) -> list[str]:
    if count > 1:
        return [f"{key}/{run.name}/{index}" for index in range(count)]
    return [key if is_only_run else f"{key}/{run.name}"]


def _priority(claim: KueueWorkload, queue: Queue) -> int:
    """Anyone may name any priority class, so a queue can cap what that gains."""
    if queue.max_priority is None:
        return claim.priority
    if not re.fullmatch(r"-?[0-9]{1,10}", queue.max_priority):
        raise InvalidValueError(f"{names.MAX_PRIORITY} on the queue {queue.name} is not a number")
    return min(claim.priority, int(queue.max_priority))
