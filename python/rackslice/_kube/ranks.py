"""Which rank each of a workload's pods is, and how they differ from their ranks' nodes."""

import re
from collections.abc import Callable, Collection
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
    has_free_choice: bool = False
    """Some of `pinnable` could as well have been given each other's ranks."""
    done: set[int] = field(default_factory=set)
    """Ranks that no pod uses or is about to, and that may have had their last."""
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
    running, succeeded, taken = found.running, [], set()
    for pod in workload.pods:
        rank, node = pod.rank, pod.node
        given = nodes[rank] if rank is not None and rank < size else None
        if rank is None or node is None:
            if pod.waits:
                gated.append(pod)
            elif pod.occupies:
                found.misplaced.append(pod)
        elif pod.live and node == given and not pod.retired:
            taken.add(rank)
            if pod.bound:
                running.add((rank, node))
            if pod.phase == "Pending":
                found.starting[rank, node] = pod
        elif pod.live:
            if pod.bound or workload.is_plain_pods:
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
    for rank, pod, is_own in _ranks_of_gated(workload, gated, nodes, taken):
        found.has_free_choice |= not is_own
        if rank < size and (node := nodes[rank]):
            taken.add(rank)
            if pod.gates > 1:
                found.held_back.add(rank)
            elif (rank, node) not in running:
                found.pinnable[rank, node] = pod
    is_sweep = any(role.is_sweep for run in workload.runs for role in run.roles)
    found.done = set(range(size) if is_sweep else (it for it, _ in succeeded if it < size)) - taken
    # A pod that follows one that succeeded, as in a Job of one pod at a time, starts afresh.
    for rank, node in succeeded:
        if node and (rank, node) not in found.starting and (rank, node) not in found.pinnable:
            running.add((rank, node))
    return found


def group_ranks(workload: Workload) -> list[tuple[int, Pod]]:
    """A group's free ranks, in order of index or name, once every pod of it is in sight."""
    gated = [pod for pod in workload.pods if pod.waits]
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


def _ranks_of_gated(
    workload: Workload, gated: list[Pod], nodes: Ranks, taken: Collection[int]
) -> list[tuple[int, Pod, bool]]:
    """Each pod that has a rank, and whether that is the only one that it could have."""
    if not gated or (workload.owner is None and not workload.is_fragile):
        return []
    if workload.is_plain_pods:
        return [(rank, pod, True) for rank, pod in group_ranks(workload)]
    roles, found = [role for run in workload.runs for role in run.roles], []
    for role in roles:
        used, unranked = set(taken), []
        for pod in gated:
            if len(roles) > 1 and pod.identity.role != role.pod_set.name:
                continue
            rank = role.rank_of(pod.numbers)
            if rank is None or (
                role.numbering.is_approximate and (rank in used or rank not in role.ranks)
            ):
                unranked.append(pod)
            elif rank in role.ranks:
                used.add(rank)
                found.append((rank, pod, True))
        free = (it for it in role.ranks[: len(nodes)] if it not in used and any(nodes[it : it + 1]))
        pairs = zip(free, sorted(unranked, key=natural_order), strict=False) if unranked else ()
        found += [(rank, pod, False) for rank, pod in pairs]
    return found
