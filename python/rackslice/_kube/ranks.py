"""Which rank each of a workload's pods is, and how they differ from their ranks' nodes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rackslice._kube.pods import Pod
from rackslice._kube.workload import Workload
from rackslice._reconcile.work import Ranks, Seat


@dataclass
class Survey:
    """Deciding and acting read the same survey, so they cannot disagree."""

    running: set[Seat] = field(default_factory=set)
    """Where a pod is bound, rightly or not, or has succeeded."""
    starting: dict[Seat, Pod] = field(default_factory=dict)
    """On the right node, and up to kube-scheduler or the kubelet, which may have refused it."""
    pinnable: dict[Seat, Pod] = field(default_factory=dict)
    held_back: set[int] = field(default_factory=set)
    """Ranks whose pod has someone else's gate too."""
    misplaced: list[Pod] = field(default_factory=list)
    """Pods that must go, or are going."""
    blameless: list[Pod] = field(default_factory=list)
    """Pods that end through no fault of their own, and that their Job would count as failed."""


def survey(
    workload: Workload,
    nodes: Ranks,
    *,
    may_be_alive: Callable[[str], bool],
    is_cordoned: Callable[[str], bool],
) -> Survey:
    found, size, gated = Survey(), len(nodes), []
    running, succeeded = found.running, []
    for pod in workload.pods:
        rank, node = pod.rank, pod.node
        given = nodes[rank] if rank is not None and rank < size else None
        if rank is None or node is None:
            if pod.gates and pod.gpus and pod.live:
                gated.append(pod)
            elif pod.occupies:
                found.misplaced.append(pod)
        elif pod.live and node == given and not pod.retired:
            if pod.bound:
                running.add((rank, node))
            if pod.phase == "Pending":
                found.starting[rank, node] = pod
        elif pod.live:
            if pod.bound or workload.plain:
                running.add((rank, node))
            # Its rank has nowhere else to go, and the pod may be running on.
            is_kept = rank < size and given is None and pod.bound and may_be_alive(node)
            if pod.retired or not is_kept:
                found.misplaced.append(pod)
        elif pod.phase == "Succeeded" and not (pod.terminating or pod.retired):
            succeeded.append((rank, given))
        else:
            is_refused = pod.ended and pod.delay is not None
            if is_refused and node == given:
                found.starting.setdefault((rank, node), pod)
            is_moved = pod.terminating and (node != given or is_cordoned(node))
            if is_refused or pod.evicted or is_moved:
                found.blameless.append(pod)
            if not pod.ended and (pod.retired or node != given):
                found.misplaced.append(pod)
    for rank, pod in _ranks_of_gated(workload, gated):
        if rank < size and (node := nodes[rank]):
            if pod.gates > 1:
                found.held_back.add(rank)
            elif (rank, node) not in running:
                found.pinnable[rank, node] = pod
    # A pod that follows one that succeeded, as in a Job of one pod at a time, starts afresh.
    for rank, node in succeeded:
        if node and (rank, node) not in found.starting and (rank, node) not in found.pinnable:
            running.add((rank, node))
    return found


def group_ranks(workload: Workload) -> list[tuple[int, Pod]]:
    """A group's free ranks, in order of index or name, once every pod of it is in sight."""
    gated = [pod for pod in workload.pods if pod.gates and pod.gpus and pod.live]
    taken = {pod.rank for pod in workload.pods if pod.live or pod.phase == "Succeeded"} - {None}
    free = [
        rank for rank in range(workload.quota.size if workload.quota else 0) if rank not in taken
    ]
    if not taken and len(gated) < len(free):
        return []
    if {pod.identity.position for pod in gated} <= set(free):
        return [(pod.identity.position or 0, pod) for pod in gated]
    return list(zip(free, sorted(gated, key=natural_order), strict=False))


def natural_order(pod: Pod) -> tuple[int, list[str | int]]:
    """By index, then by name with "worker2" before "worker10"."""
    pieces = re.split(r"([0-9]+)", pod.name)
    words = [int(piece) if odd % 2 else piece for odd, piece in enumerate(pieces)]
    return pod.identity.position or 0, words


def _ranks_of_gated(workload: Workload, gated: list[Pod]) -> Iterator[tuple[int, Pod]]:
    if gated and workload.plain:
        yield from group_ranks(workload)
    if workload.owner is None:
        return
    starts, start = {}, 0
    for role in workload.owner.roles:
        starts[role.name] = start, role.parallelism
        start += role.replicas * role.parallelism
    for pod in gated:
        if pod.identity.role in starts:
            start, parallelism = starts[pod.identity.role]
            # A Job of one pod at a time runs through its indexes on the same node.
            serial = parallelism == 1 and not workload.owner.resizable
            index = 0 if serial else pod.identity.position or 0
            yield start + pod.identity.replica * parallelism + index, pod
