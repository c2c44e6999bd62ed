"""How a workload's pods differ from its ranks' nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rackslice._kube.pods import Pod
from rackslice._kube.workload import Workload


@dataclass
class Survey:
    """Deciding and acting read the same survey, so they cannot disagree."""

    settled: set[int] = field(default_factory=set)
    """Ranks whose pod is bound to the right node, or has succeeded."""
    binding: dict[int, Pod] = field(default_factory=dict)
    """Pinned to the right node, and up to kube-scheduler."""
    pinnable: dict[int, Pod] = field(default_factory=dict)
    held_back: set[int] = field(default_factory=set)
    """Ranks whose pod has someone else's gate too."""
    misplaced: list[Pod] = field(default_factory=list)
    """Pods that must go, or are going."""


def survey(workload: Workload, nodes: Sequence[str | None]) -> Survey:
    found = Survey()
    for rank, pod in workload.ranked:
        node = nodes[rank] if rank < len(nodes) else None
        if pod.gates:
            if node and pod.gates == 1:
                found.pinnable[rank] = pod
            elif node:
                found.held_back.add(rank)
        elif pod.ended:
            if pod.phase == "Succeeded" and not pod.terminating and not pod.retired:
                found.settled.add(rank)
        elif pod.retired or pod.node != node:
            found.misplaced.append(pod)
        elif pod.live and pod.bound:
            found.settled.add(rank)
        elif pod.live:
            found.binding[rank] = pod
    # A pod that follows one that succeeded, as in a Job of one pod at a time, starts afresh.
    found.settled -= found.binding.keys() | found.pinnable.keys()
    # Running pods of this workload that claim no rank were not pinned by this controller.
    found.misplaced += [
        pod for pod in workload.pods if pod.rank is None and pod.occupies and not pod.gates
    ]
    return found
