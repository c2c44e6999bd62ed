"""A workload's ranks, pod set by pod set, from its Workload and what its owner adds to that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rackslice._kube import names
from rackslice._kube.kinds.kind import Hint, Numbering, Owner
from rackslice._kube.kueue.workloads import KueueWorkload, PodSet


@dataclass(frozen=True, slots=True)
class Role:
    """Pods of one template, whose ranks run from `first`."""

    pod_set: PodSet
    first: int
    count: int
    replica_size: int
    numbering: Numbering
    annotations: Mapping[str, str]
    is_sweep: bool

    @property
    def ranks(self) -> range:
        return range(self.first, self.first + self.count)

    def rank_of(self, numbers: Mapping[str, int]) -> int | None:
        """By a pod's labels, if they say. It may lie outside the role."""
        index, replica, lowest, _ = self.numbering
        if not (index or replica) or any(it and it not in numbers for it in (index, replica)):
            return None
        before = numbers[replica] * self.replica_size if replica else 0
        return self.first + before + (numbers[index] - lowest if index else 0)


class Run(NamedTuple):
    """Roles whose ranks share slices, as a leader's and its workers' do."""

    name: str
    roles: tuple[Role, ...]

    @property
    def size(self) -> int:
        return sum(role.count for role in self.roles)


def runs_of(owner: Owner | None, claim: KueueWorkload) -> list[Run]:
    """In the order of their ranks."""
    members: dict[tuple[str, str], list[tuple[PodSet, Hint, Mapping[str, str]]]] = {}
    for pod_set in claim.pod_sets:
        hint = owner.hints.get(pod_set.name, Hint()) if owner else Hint()
        annotations = pod_set.annotations if hint.annotations is None else hint.annotations
        group = annotations.get(names.POD_SET_GROUP)
        key = ("group", group) if group else ("set", pod_set.name)
        key = ("", "") if owner and owner.is_joined else key
        members.setdefault(key, []).append((pod_set, hint, annotations))
    runs, first = [], 0
    for each in members.values():
        roles = []
        for pod_set, hint, annotations in each:
            count = pod_set.count if hint.count is None else hint.count
            size = hint.replica_size or max(1, count // pod_set.replicas)
            numbering = hint.numbering or pod_set.numbering
            roles.append(Role(pod_set, first, count, size, numbering, annotations, hint.is_sweep))
            first += count
        runs.append(Run("+".join(role.pod_set.name for role in roles)[:200], tuple(roles)))
    return runs
