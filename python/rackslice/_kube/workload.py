"""One workload as the cluster shows it now: its owner, its quota, and its pods by rank."""

import re
from dataclasses import dataclass
from functools import cached_property

from rackslice._kube.client.api import Json
from rackslice._kube.kueue.workloads import Ticket
from rackslice._kube.owners import Owner
from rackslice._kube.pods import Pod


@dataclass
class Workload:
    """It lasts for one step of a turn."""

    key: str
    owner: Owner | None
    ticket: Ticket | None
    all_pods: list[Pod]
    """Those of an earlier workload of the same name too."""

    @property
    def kind(self) -> str:
        return self.key.split("/")[1]

    @property
    def plain(self) -> bool:
        """Whether it is made of plain pods, which nothing in the cluster recreates."""
        return self.kind in ("pods", "pod")

    @property
    def uid(self) -> str | None:
        if self.ticket:
            return self.ticket.owner_uid
        return self.owner.uid if self.owner else None

    @property
    def reference(self) -> Json | None:
        """The object that its Events go to."""
        if self.owner:
            return self.owner.reference
        return (self.ticket.owner_reference or self.ticket.reference) if self.ticket else None

    @cached_property
    def pods(self) -> list[Pod]:
        uid = self.uid
        return [pod for pod in self.all_pods if pod.owner_uid == uid]

    @cached_property
    def ranked(self) -> list[tuple[int, Pod]]:
        """Its GPU pods that have a rank. A rank has several while one replaces another."""
        pinned = [(pod.rank, pod) for pod in self.pods if pod.rank is not None]
        gated = [pod for pod in self.pods if pod.gates and pod.gpus and pod.live]
        if self.plain:
            return pinned + self._group_ranks(pinned, gated)
        if self.owner is None:
            return pinned
        starts, start = {}, 0
        for part in self.owner.parts:
            starts[part.name] = start, part.parallelism
            start += part.replicas * part.parallelism
        for pod in gated:
            if pod.replicated_job in starts:
                start, parallelism = starts[pod.replicated_job]
                # A Job of one pod at a time runs through its indexes on the same node.
                serial = parallelism == 1 and not self.owner.resizable
                index = 0 if serial else pod.index or 0
                pinned.append((start + pod.job_index * parallelism + index, pod))
        return pinned

    def holds_nodes(self, uid: str) -> bool:
        """Whether a pod that was pinned for the workload with this UID has yet to start leaving."""
        return any(pod.node and pod.live and pod.owner_uid == uid for pod in self.all_pods)

    def _group_ranks(
        self, pinned: list[tuple[int, Pod]], gated: list[Pod]
    ) -> list[tuple[int, Pod]]:
        """The free ranks, in order of index or name, once every pod of the group is in sight."""
        taken = {rank for rank, pod in pinned if pod.live or pod.phase == "Succeeded"}
        free = [rank for rank in range(self.ticket.size if self.ticket else 0) if rank not in taken]
        if not taken and len(gated) < len(free):
            return []
        if all(pod.index in free for pod in gated):
            return [(pod.index or 0, pod) for pod in gated]
        return list(zip(free, sorted(gated, key=natural_order), strict=False))


def natural_order(pod: Pod) -> tuple[int, list[str | int]]:
    """By index, then by name with "worker2" before "worker10"."""
    pieces = re.split(r"([0-9]+)", pod.name)
    return pod.index or 0, [int(piece) if odd % 2 else piece for odd, piece in enumerate(pieces)]
