"""From a workload's pod sets, annotations and queue to the scheduler's `Job` or `Group`."""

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
from rackslice._kube.options import OptionReader, agreed
from rackslice._kube.ranks import group_ranks, natural_order
from rackslice._kube.roles import Role, Run
from rackslice._kube.settings import Settings
from rackslice._kube.workload import Workload
from rackslice._reconcile.requests import DEFAULT_SLICE_SIZE, Options

# Each is tried on every node of the pool.
_MOST_RULES = 128
# Each is stored, and looked at whenever a pod of the workload changes.
_MOST_JOBS = 4096
# It may tolerate anything, so kube-scheduler is left to say.
_UNKNOWN_FLAVOR = Flavor({}, frozenset([Toleration("", None, "")]))


class Request(NamedTuple):
    asked: Job | Group
    needs: list[tuple[int, tuple[Needs, ...]]]
    """For each run, the first rank and what its pods need."""
    is_loose: bool

    def needs_at(self, rank: int) -> tuple[Needs, ...]:
        return self.needs[bisect_right(self.needs, rank, key=lambda it: it[0]) - 1][1]


class _Cut(NamedTuple):
    """One run of ranks, as so many jobs that differ only in their names and sizes."""

    job: Job
    sizes: list[int]
    is_by_pod: bool = False


class Requests:
    def __init__(self, cache: Cache, fit: Fit, labels: Sequence[str], settings: Settings) -> None:
        self._cache = cache
        self._fit = fit
        self._settings = settings
        self._options = OptionReader(labels, settings)

    def read(self, workload: Workload) -> Request | None:
        """None if there is nothing to place, or not yet. Errors are in words for its author."""
        claim, owner = workload.claim, workload.owner
        assert claim is not None
        _check_claim(claim, self._settings)
        queue = self._cache.queues.items.get(claim.cluster_queue)
        if not claim.pod_sets or queue is None or not _is_in_sight(workload):
            return None
        _check_shape(workload, claim, self._settings.gpus_per_node)
        needs = {pod_set.name: self._needs(pod_set) for pod_set in claim.pod_sets}
        self._fit.watch(workload.key, needs.values())
        terms = {"priority": _priority(claim, queue), "preemptible": not queue.protected}
        common = agreed([owner.annotations] if owner else [])
        runs = _runs(workload)
        together, by_rank, are_pods = [self._options.read(common)[0]], [], []
        jobs: list[Job] = []
        for run in runs:
            given = common | agreed(role.annotations for role in run.roles)
            options, outer = self._options.read(given)
            _check_options(workload, options)
            its_needs = tuple(needs[role.pod_set.name] for role in run.roles)
            cut = self._cut(run, options, outer, needs, is_one_of_many=_has_replicas(workload))
            if len(jobs) + len(cut.sizes) > _MOST_JOBS:
                raise InvalidValueError(
                    f"it has over {_MOST_JOBS:,} parts to place; run fewer at once"
                )
            together += [options] if len(cut.sizes) > 1 else []
            its_names = _names(workload.key, run.name, len(cut.sizes), is_alone=len(runs) == 1)
            job = cut.job.replace(name=its_names[0], duration_s=claim.duration_s, **terms)
            job = self._fit.steer(job, its_needs)
            for name, size in zip(its_names, cut.sizes, strict=True):
                jobs.append(
                    job.replace(name=name) if job.gpus else job.replace(name=name, nodes=size)
                )
            by_rank.append((run.roles[0].first, its_needs))
            are_pods.append(cut.is_by_pod)
        if len(jobs) == 1:
            return Request(jobs[0], by_rank, is_loose=False)
        within = next(filter(None, (options.level("within") for options in together)), None)
        spread = next(filter(None, (options.spread() for options in together)), None)
        is_loose = any(are_pods) and len(jobs) == claim.size and not workload.is_fragile
        return Request(Group(workload.key, jobs, within=within, spread=spread), by_rank, is_loose)

    def _cut(
        self,
        run: Run,
        options: Options,
        outer: tuple[str, int] | None,
        needs: Mapping[str, Needs],
        *,
        is_one_of_many: bool,
    ) -> _Cut:
        whole, count, first = self._settings.gpus_per_node, run.size, run.roles[0]
        is_part = all(role.pod_set.gpus < whole for role in run.roles)
        is_sliced = bool(outer or options.number("slice_size") or options.flag("exclusive"))
        if is_part and (count == 1 or not is_sliced):
            sets = (role.pod_set for role in run.roles)
            share = max(self._fit.share(needs[it.name], it.gpus, whole) for it in sets)
            job = options.job(run.name, 1, gpus=share)
            return _Cut(job, _pieces(count, 1), is_by_pod=count > 1)
        if first.sweeps and not (is_sliced or options.level("within")):
            return _Cut(options.job(run.name, 1), _pieces(count, 1), is_by_pod=True)
        each = first.each if is_one_of_many and len(run.roles) == 1 else 1
        usual = DEFAULT_SLICE_SIZE if each == 1 else min(each, DEFAULT_SLICE_SIZE)
        job = options.job(run.name, count, slice_size=usual)
        # One that is larger than the pool is refused, however it is cut.
        if count > len(self._cache.nodes.items):
            return _Cut(job, [count])
        if outer:
            return _Cut(job.replace(within=outer[0]), _pieces(count, outer[1]))
        # No slice may hold a part of two replicas.
        is_aligned = each % job.slice_size == 0 or job.slice_size % each == 0
        return _Cut(job, [count] if is_aligned else _pieces(count, each))

    def _needs(self, pod_set: PodSet) -> Needs:
        needs = pod_set.needs
        if needs.rules > _MOST_RULES:
            raise InvalidValueError(
                f"a pod has more than {_MOST_RULES} affinity rules, tolerations and resources"
            )
        known = self._cache.flavors.items if self._cache.flavors else {}
        for name in pod_set.flavors:
            needs = needs.with_flavor(*known.get(name, _UNKNOWN_FLAVOR))
        return needs


def _is_in_sight(workload: Workload) -> bool:
    """Whether the objects that bear its annotations are."""
    if workload.plain:
        return any(pod.rank is not None for pod in workload.pods) or bool(group_ranks(workload))
    return workload.owner is not None or workload.is_fragile


def _runs(workload: Workload) -> list[Run]:
    """A pod group is one run, whose options are on its pods."""
    if not workload.plain:
        return [run for run in workload.runs if run.size]
    pods = sorted((pod for pod in workload.pods if pod.gpus and pod.live), key=natural_order)
    agreed(pod.annotations for pod in pods)
    notes = {key: text for pod in pods for key, text in pod.annotations.items()}
    roles: list[Role] = [role for run in workload.runs for role in run.roles]
    return [Run("main", tuple(replace(role, annotations=notes) for role in roles))]


def _has_replicas(workload: Workload) -> bool:
    return not workload.plain and workload.key.split("/")[1] != "job"


def _pieces(count: int, size: int) -> list[int]:
    return [min(size, count - start) for start in range(0, count, size)[: _MOST_JOBS + 1]]


def _names(key: str, run: str, count: int, *, is_alone: bool) -> list[str]:
    if count > 1:
        return [f"{key}/{run}/{index}" for index in range(count)]
    return [key if is_alone else f"{key}/{run}"]


def _check_claim(claim: KueueWorkload, settings: Settings) -> None:
    """Raise for what is wrong whatever the annotations say."""
    if claim.check is None and claim.parked_until is None:
        raise InvalidValueError(
            f"the ClusterQueue {claim.cluster_queue} does not list the AdmissionCheck "
            f"{names.object_name(settings.pool)}"
        )
    if not settings.has_webhook and not all(pod_set.gated for pod_set in claim.pod_sets):
        # Left to run, such pods could never be evicted, whatever their queue.
        raise InvalidValueError(
            f"its GPU pods lack the scheduling gate {names.gate(settings.pool)}; create it with "
            f"the label {names.POOL_LABEL}={settings.pool}, or put the gate in its pod template"
        )
    if claim.pod_sets and claim.has_topology:
        raise InvalidValueError("its ResourceFlavor has a topology, so Kueue would place it too")


def _check_shape(workload: Workload, claim: KueueWorkload, whole: int) -> None:
    resizable = bool(workload.owner and workload.owner.resizable)
    if claim.is_elastic and not resizable:
        raise InvalidValueError(f"only a Job may have {names.KUEUE_ELASTIC} in this queue")
    for role in (role for run in workload.runs for role in run.roles):
        gpus = role.pod_set.gpus
        if gpus > whole:
            raise InvalidValueError(f"a pod asks for {gpus} GPUs, and a node has {whole}")
        if resizable and gpus < whole:
            raise InvalidValueError(
                f"each pod of an elastic Job takes a whole node, so it must ask for {whole} GPUs, "
                f"not {gpus}"
            )
        if resizable and role.count and not role.numbering.label:
            raise InvalidValueError(
                "ranks are completion indexes: an elastic Job needs completionMode Indexed, "
                "and completions equal to parallelism"
            )
        if not resizable and role.count > role.pod_set.count:
            raise InvalidValueError(
                f"Kueue gave quota for {role.pod_set.count} of its {role.count} GPU pods"
            )


def _check_options(workload: Workload, options: Options) -> None:
    resizable = bool(workload.owner and workload.owner.resizable)
    if options.number("min_nodes") and not resizable:
        raise InvalidValueError(f'{names.MIN_NODES} needs a Job with {names.KUEUE_ELASTIC}: "true"')
    if options.flag("movable") and workload.is_fragile:
        raise InvalidValueError(
            f"{names.MOVABLE} needs a kind that brings a pod back, such as a Job or JobSet"
        )


def _priority(claim: KueueWorkload, queue: Queue) -> int:
    """Anyone may name any priority class, so a queue can cap what that gains."""
    if queue.max_priority is None:
        return claim.priority
    if not re.fullmatch(r"-?[0-9]{1,10}", queue.max_priority):
        raise InvalidValueError(f"{names.MAX_PRIORITY} on the queue {queue.name} is not a number")
    return min(claim.priority, int(queue.max_priority))
