"""From a workload's pods, annotations and queue to the scheduler's `Job` or `Group`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rackslice import Group, InvalidValueError, Job
from rackslice._formats.layout import level_names
from rackslice._kube import names
from rackslice._kube.cache import Cache
from rackslice._kube.fit import Fit
from rackslice._kube.kinds.kind import Owner, Role
from rackslice._kube.kueue.queues import Flavor, Queue
from rackslice._kube.kueue.workloads import KueueWorkload, PodSet
from rackslice._kube.needs import Needs, Toleration
from rackslice._kube.ranks import group_ranks, natural_order
from rackslice._kube.settings import Settings
from rackslice._kube.workload import Workload
from rackslice._reconcile.requests import DEFAULT_SLICE_SIZE, Options
from rackslice._suggestion import suggestion

_FIELDS = {
    names.SLICE_SIZE: "slice_size",
    names.SLICE_LEVEL: "slice_level",
    names.WITHIN: "within",
    names.SPREAD: "spread",
    names.MOVABLE: "movable",
    names.MIN_NODES: "min_nodes",
}
_SPELLINGS = {field: key for key, field in _FIELDS.items()}
_KNOWN = (*_FIELDS, names.CHECKPOINT)
_OTHERS = (names.CHECKPOINT, names.RESIZED, names.NODE, names.RANK, names.WORKLOAD, names.RETIRED)
# Each is tried on every node of the pool.
_MOST_RULES = 128
# It may tolerate anything, so kube-scheduler is left to say.
_UNKNOWN_FLAVOR = Flavor({}, frozenset([Toleration("", None, "")]))


class Request(NamedTuple):
    asked: Job | Group
    needs: list[tuple[int, tuple[Needs, ...]]]
    """For each of its jobs, the first rank and what its pods need."""

    def needs_at(self, rank: int) -> tuple[Needs, ...]:
        return next(needs for first, needs in reversed(self.needs) if first <= rank)


class Requests:
    def __init__(self, cache: Cache, fit: Fit, labels: Sequence[str], settings: Settings) -> None:
        self._cache = cache
        self._fit = fit
        self._settings = settings
        self._rack_label = labels[-1]
        # A level is named by its node label, as in Kueue, or by its name in the topology.
        levels = level_names(len(labels))
        self._levels = dict(zip((*labels, *levels), levels * 2, strict=True))

    def read(self, workload: Workload, claim: KueueWorkload) -> Request | None:
        """None if there is nothing to place, or not yet. Errors are in words for its author."""
        _check_claim(workload, claim, self._settings)
        queue = self._cache.queues.items.get(claim.cluster_queue)
        has_pods = workload.plain and (
            any(pod.rank is not None for pod in workload.pods) or group_ranks(workload)
        )
        if not claim.pod_sets or queue is None or not (workload.owner or has_pods):
            return None
        _check_shape(workload.owner, claim, self._settings.gpus_per_node)
        needs = {pod_set.name: self._needs(pod_set) for pod_set in claim.pod_sets}
        self._fit.watch(workload.key, needs.values())
        if workload.kind == "jobset" and workload.owner:
            roles, whole = self._roles(workload.owner)
        else:
            roles, whole = [("", self._single(workload, claim, needs))], {}
        terms = {"priority": _priority(claim, queue), "preemptible": not queue.protected}
        jobs, first, by_rank = [], 0, []
        for role, job in roles:
            its_needs = (needs[role],) if role in needs else tuple(needs.values())
            name = job.name if len(roles) > 1 else workload.key
            jobs.append(self._fit.steer(job.replace(name=name, **terms), its_needs))
            by_rank.append((first, its_needs))
            first += job.nodes or 1
        return Request(Group(workload.key, jobs, **whole) if len(jobs) > 1 else jobs[0], by_rank)

    def _single(self, workload: Workload, claim: KueueWorkload, needs: Mapping[str, Needs]) -> Job:
        if owner := workload.owner:
            sources = [owner.annotations, *(role.annotations for role in owner.roles)]
        else:
            pods = sorted(
                (pod for pod in workload.pods if pod.gpus and pod.live), key=natural_order
            )
            sources = [pod.annotations for pod in pods]
        options = self._options(_agreed(sources), resizable=bool(owner and owner.resizable))
        if options.flag("movable") and workload.plain:
            raise InvalidValueError(
                f"{names.MOVABLE} needs a Job or JobSet: nothing recreates a pod"
            )
        pod_set, whole = claim.pod_sets[0], self._settings.gpus_per_node
        share = None
        if pod_set.gpus < whole:
            share = self._fit.share(needs[pod_set.name], pod_set.gpus, whole)
        return options.job(workload.key, claim.size, gpus=share)

    def _roles(self, owner: Owner) -> tuple[list[tuple[str, Job]], dict[str, str | None]]:
        """A JobSet's jobs, each with its role, and what holds for them together."""
        common = _agreed([owner.annotations])
        together, jobs = [self._options(common)], []
        for role in owner.roles:
            options = self._options(common | _agreed([role.annotations]))
            replicas = self._replicas(f"{owner.key}/{role.name}", role, options)
            together += [options] if len(replicas) > 1 else []
            jobs += [(role.name, job) for job in replicas]
        within = next(filter(None, (options.level("within") for options in together)), None)
        spread = "rack" if any(options.flag("spread") for options in together) else None
        return jobs, {"within": within, "spread": spread}

    def _replicas(self, name: str, role: Role, options: Options) -> list[Job]:
        """One job for the role, unless a slice would then hold a part of two replicas."""
        each, size = role.parallelism, role.replicas * role.parallelism
        gpus = role.gpus if role.gpus < self._settings.gpus_per_node else None
        usual = DEFAULT_SLICE_SIZE if each == 1 else min(each, DEFAULT_SLICE_SIZE)
        if not size:
            return []
        job = options.job(name, size, gpus=gpus, slice_size=usual)
        is_aligned = each % job.slice_size == 0 or job.slice_size % each == 0
        # One that is larger than the pool is refused, however it is cut.
        if is_aligned or size > len(self._cache.nodes.items):
            return [job]
        return [job.replace(name=f"{name}/{index}", nodes=each) for index in range(role.replicas)]

    def _options(self, given: Mapping[str, str], *, resizable: bool = False) -> Options:
        options = Options(given, self._levels, _SPELLINGS.__getitem__, self._settings.policy.spares)
        if options.number("min_nodes") and not resizable:
            raise InvalidValueError(
                f'{names.MIN_NODES} needs a Job with {names.KUEUE_ELASTIC}: "true"'
            )
        if options.level("slice_level") not in (None, "rack"):
            raise InvalidValueError(
                f"a slice lies in a rack: {names.SLICE_LEVEL} must be {self._rack_label}"
            )
        return options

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


def _check_claim(workload: Workload, claim: KueueWorkload, settings: Settings) -> None:
    """Raise for what is wrong whatever the annotations say."""
    if claim.check is None and claim.parked_until is None:
        raise InvalidValueError(
            f"the ClusterQueue {claim.cluster_queue} does not list the AdmissionCheck "
            f"{names.object_name(settings.pool)}"
        )
    if not claim.pod_sets:
        return
    if workload.kind not in ("job", "jobset", "pods", "pod"):
        raise InvalidValueError("this queue takes only Jobs, JobSets and plain pods")
    if not all(pod_set.gated for pod_set in claim.pod_sets):
        # Left to run, such pods could never be evicted, whatever their queue.
        raise InvalidValueError(
            f"its GPU pods lack the scheduling gate {names.gate(settings.pool)}; create it with "
            f"the label {names.POOL_LABEL}={settings.pool}, or put the gate in its pod template"
        )
    if claim.has_topology:
        raise InvalidValueError("its ResourceFlavor has a topology, so Kueue would place it too")


def _check_shape(owner: Owner | None, claim: KueueWorkload, whole: int) -> None:
    for pod_set in claim.pod_sets:
        if pod_set.gpus > whole:
            raise InvalidValueError(f"a pod asks for {pod_set.gpus} GPUs, and a node has {whole}")
        if pod_set.gpus < whole and (claim.size > 1 or (owner and owner.resizable)):
            raise InvalidValueError(
                f"each pod of a workload of several takes a whole node, so it must ask for "
                f"{whole} GPUs, not {pod_set.gpus}"
            )
    for role in owner.roles if owner else ():
        several = role.parallelism > 1 or (owner and owner.resizable)
        if several and not (role.indexed and role.completions == role.parallelism):
            raise InvalidValueError(
                "ranks are completion indexes: a Job of several pods needs completionMode Indexed, "
                "and completions equal to parallelism"
            )
    if owner and not owner.resizable and owner.size != claim.size:
        raise InvalidValueError(f"Kueue gave quota for {claim.size} of its {owner.size} GPU pods")


def _agreed(sources: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """The options in these annotations, which must not contradict each other."""
    given: dict[str, str] = {}
    for source in sources:
        for key, value in source.items():
            if key in _OTHERS:
                continue
            if key not in _FIELDS:
                raise InvalidValueError(f"unknown annotation {key}; {suggestion(key, _KNOWN)}")
            if (first := given.setdefault(_FIELDS[key], value)) != value:
                raise InvalidValueError(f"{key} is both {first[:60]!r} and {value[:60]!r}")
    return given


def _priority(claim: KueueWorkload, queue: Queue) -> int:
    """Anyone may name any priority class, so a queue can cap what that gains."""
    if queue.max_priority is None:
        return claim.priority
    if not re.fullmatch(r"-?[0-9]{1,10}", queue.max_priority):
        raise InvalidValueError(f"{names.MAX_PRIORITY} on the queue {queue.name} is not a number")
    return min(claim.priority, int(queue.max_priority))
