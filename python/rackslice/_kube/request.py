"""From a workload's pods, annotations and queue to the scheduler's `Job`."""

import re
from collections.abc import Sequence

from rackslice import InvalidValueError, Job
from rackslice._formats.layout import level_names
from rackslice._kube import names
from rackslice._kube.kueue.workloads import Queue, Ticket
from rackslice._kube.pods import whole_number
from rackslice._kube.settings import Settings
from rackslice._kube.workload import Workload, natural_order
from rackslice._toml import suggestion

_REQUESTS = (
    names.SLICE_SIZE,
    names.SLICE_LEVEL,
    names.WITHIN,
    names.SPREAD,
    names.MOVABLE,
    names.MIN_NODES,
)
_OTHERS = (names.CHECKPOINT, names.RESIZED, names.NODE, names.RANK, names.WORKLOAD, names.RETIRED)
_DEFAULT_SLICE_SIZE = 16


def check_ticket(workload: Workload, ticket: Ticket, settings: Settings) -> None:
    """Raise for what is wrong whatever the annotations say."""
    if ticket.check is None:
        raise InvalidValueError(
            f"the ClusterQueue {ticket.cluster_queue} does not list the AdmissionCheck "
            f"{names.object_name(settings.pool)}"
        )
    if not ticket.pod_sets:
        return
    if workload.kind not in ("job", "jobset", "pods", "pod"):
        raise InvalidValueError("this queue takes only Jobs, JobSets and plain pods")
    if not all(pod_set.gated for pod_set in ticket.pod_sets):
        # Left to run, such pods could never be evicted, whatever their queue.
        raise InvalidValueError(
            f"its GPU pods lack the scheduling gate {names.gate(settings.pool)}; create it with "
            f"the label {names.POOL_LABEL}={settings.pool}, or put the gate in its pod template"
        )
    if ticket.has_topology:
        raise InvalidValueError("its ResourceFlavor has a topology, so Kueue would place it too")


def job_for(
    workload: Workload, ticket: Ticket, queue: Queue, levels: Sequence[str], settings: Settings
) -> Job:
    """Raises `InvalidValueError`, in words for the workload's author."""
    _check_shape(workload, ticket, settings)
    given = _annotations(workload)
    size, gpus = ticket.size, ticket.pod_sets[0].gpus
    movable = _flag(given, names.MOVABLE)
    if movable and workload.plain:
        raise InvalidValueError(f"{names.MOVABLE} needs a Job or JobSet: nothing recreates a pod")
    min_nodes = _number(given, names.MIN_NODES)
    if min_nodes and not (workload.owner and workload.owner.resizable):
        raise InvalidValueError(f'{names.MIN_NODES} needs a Job with {names.KUEUE_ELASTIC}: "true"')
    if _level(given, names.SLICE_LEVEL, levels) not in (None, "rack"):
        raise InvalidValueError(f"a slice lies in a rack: {names.SLICE_LEVEL} must be {levels[-1]}")
    within = _level(given, names.WITHIN, levels)
    slice_size = _number(given, names.SLICE_SIZE) or (
        size if within == "rack" else _DEFAULT_SLICE_SIZE
    )
    spread = _flag(given, names.SPREAD)
    if gpus < settings.gpus_per_node:
        job = Job(workload.key, gpus=gpus)
    else:
        job = Job(
            workload.key,
            size,
            slice_size=slice_size,
            min_nodes=min_nodes,
            within=within,
            spread=spread,
        )
    return job.replace(
        priority=_priority(ticket, queue), preemptible=not queue.protected, movable=movable
    )


def _check_shape(workload: Workload, ticket: Ticket, settings: Settings) -> None:
    owner = workload.owner
    whole = settings.gpus_per_node
    for pod_set in ticket.pod_sets:
        if pod_set.gpus > whole:
            raise InvalidValueError(f"a pod asks for {pod_set.gpus} GPUs, and a node has {whole}")
        if pod_set.gpus < whole and (ticket.size > 1 or (owner and owner.resizable)):
            raise InvalidValueError(
                f"each pod of a workload of several takes a whole node, so it must ask for "
                f"{whole} GPUs, not {pod_set.gpus}"
            )
    for part in owner.parts if owner else ():
        several = part.parallelism > 1 or (owner and owner.resizable)
        if several and not (part.indexed and part.completions == part.parallelism):
            raise InvalidValueError(
                "ranks are completion indexes: a Job of several pods needs completionMode Indexed, "
                "and completions equal to parallelism"
            )
    if owner and not owner.resizable and owner.size != ticket.size:
        raise InvalidValueError(f"Kueue gave quota for {ticket.size} of its {owner.size} GPU pods")


def _annotations(workload: Workload) -> dict[str, str]:
    """Those of the owner and of its GPU pods, which must not contradict each other."""
    if workload.owner:
        sources = [workload.owner.annotations, *(part.annotations for part in workload.owner.parts)]
    else:
        pods = sorted((pod for pod in workload.pods if pod.gpus and pod.live), key=natural_order)
        sources = [pod.annotations for pod in pods]
    given: dict[str, str] = {}
    for source in sources:
        for key, value in source.items():
            if key in _OTHERS:
                continue
            if key not in _REQUESTS:
                raise InvalidValueError(f"unknown annotation {key}; {suggestion(key, _REQUESTS)}")
            if given.setdefault(key, value) != value:
                raise InvalidValueError(f"{key} is both {given[key][:60]!r} and {value[:60]!r}")
    return given


def _number(given: dict[str, str], key: str) -> int | None:
    number = whole_number(given.get(key))
    if key in given and not number:
        raise InvalidValueError(f"{key} must be a whole number above 0, not {given[key][:60]!r}")
    return number


def _flag(given: dict[str, str], key: str) -> bool:
    if given.get(key, "false") not in ("true", "false"):
        raise InvalidValueError(f'{key} must be "true" or "false", not {given[key][:60]!r}')
    return given.get(key) == "true"


def _level(given: dict[str, str], key: str, labels: Sequence[str]) -> str | None:
    """A level is named by its node label, as in Kueue, or by its name in the topology."""
    if key not in given:
        return None
    levels = level_names(len(labels))
    known = dict(zip((*labels, *levels), levels * 2, strict=True))
    if given[key] not in known:
        raise InvalidValueError(f"{key} must be one of {', '.join(known)}, not {given[key][:80]!r}")
    return known[given[key]]


def _priority(ticket: Ticket, queue: Queue) -> int:
    """Anyone may name any priority class, so a queue can cap what that gains."""
    if queue.max_priority is None:
        return ticket.priority
    if not re.fullmatch(r"-?[0-9]{1,10}", queue.max_priority):
        raise InvalidValueError(f"{names.MAX_PRIORITY} on the queue {queue.name} is not a number")
    return min(ticket.priority, int(queue.max_priority))
