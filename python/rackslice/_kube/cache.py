"""The cluster as the watches show it, indexed, with a note of what has changed."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, TypeVar

from rackslice._kube import names
from rackslice._kube.client.watch import Table
from rackslice._kube.kinds import KINDS
from rackslice._kube.kinds.kind import Part
from rackslice._kube.kueue.queues import Check, Flavor, read_check, read_flavor, read_queue
from rackslice._kube.kueue.workloads import KueueWorkload, read_workload
from rackslice._kube.nodes import Node, read_node
from rackslice._kube.pods import Bystander, Pod, read_pod
from rackslice._kube.settings import Settings
from rackslice._kube.workload import Workload

_Item = TypeVar("_Item")
_NOTHING: Mapping[str, int] = {}


class Cache:
    """Whoever deals with a change clears its note."""

    def __init__(self, settings: Settings) -> None:
        self.nodes = Table("/api/v1/nodes", partial(read_node, settings=settings), self._node)
        # To a watch with a selector, a node that has lost a label looks deleted. So there are two.
        self.selected: Table[str] | None = None
        if settings.node_selector:
            self.selected = Table(
                self.nodes.path,
                lambda raw: raw["metadata"]["name"],
                self._selected,
                query={"labelSelector": settings.node_selector},
            )
        self.pods = Table("/api/v1/pods", partial(read_pod, settings=settings), self._pod)
        self.owners: dict[str, Table[Part]] = {
            kind.plural: Table(
                kind.path, partial(kind.read, settings=settings), self._part, optional=kind.optional
            )
            for kind in KINDS
            if kind.read
        }
        self.kueue_workloads = Table(
            f"{names.KUEUE_API}/workloads", partial(read_workload, settings=settings), self._quota
        )
        self.queues = Table(f"{names.KUEUE_API}/clusterqueues", read_queue, self._terms)
        self.flavors: Table[Flavor] | None = Table(
            f"{names.KUEUE_API}/resourceflavors", read_flavor, self._terms
        )
        self.checks: Table[Check] = Table(
            f"{names.KUEUE_API}/admissionchecks",
            read_check,
            lambda old, new: None,
            query={"fieldSelector": f"metadata.name={names.object_name(settings.pool)}"},
        )
        self.changed_labels: set[str] = set()
        """The keys that changed on any node. "" stands for a node that came or went."""
        self.changed_nodes: set[str] = set()
        self.changed_workloads: set[str] = set()
        self.changed_occupants: set[str] = set()
        """Nodes on which a GPU pod came, went or changed."""
        self.changed_use: set[str] = set()
        self._parts: dict[str, dict[str, Part]] = {}
        self._kueue_workloads: dict[str, dict[str, KueueWorkload]] = {}
        self._workload_pods: dict[str, dict[str, Pod]] = {}
        self._node_pods: dict[str, dict[str, Pod]] = {}
        self._used: dict[str, Counter[str]] = {}

    @property
    def tables(self) -> tuple[Table[Any], ...]:
        kueue = self.kueue_workloads, self.queues, self.flavors, self.checks
        tables = self.nodes, self.selected, self.pods, *self.owners.values(), *kueue
        return tuple(table for table in tables if table)

    @property
    def current(self) -> bool:
        return all(table.current for table in self.tables)

    def forget_past_changes(self) -> None:
        """For a follower, which deals with none. A new leader looks at every node and record."""
        self.changed_workloads.intersection_update(self._kueue_workloads)
        self.changed_nodes.clear()
        self.changed_occupants.clear()
        self.changed_use.clear()

    def in_pool(self, node: Node) -> bool:
        return not node.is_larger and (self.selected is None or node.name in self.selected.items)

    def pool_labels(self) -> dict[str, Mapping[str, str]]:
        return {name: node.labels for name, node in self.nodes.items.items() if self.in_pool(node)}

    def workload(self, key: str) -> Workload:
        return Workload.of(
            key,
            self._parts.get(key, {}).values(),
            self._kueue_workloads.get(key, {}).values(),
            list(self._workload_pods.get(key, {}).values()),
        )

    def occupants(self, node: str) -> Collection[Pod]:
        """The pods that use its GPUs, or say that they are about to."""
        return self._node_pods.get(node, {}).values()

    def used(self, node: str) -> Mapping[str, int]:
        """What the pods take that will not leave when its GPUs are given to a workload."""
        return self._used.get(node, _NOTHING)

    def _node(self, old: Node | None, new: Node | None) -> None:
        self.changed_nodes.update(node.name for node in (old, new) if node)
        if old is None or new is None or old.is_larger != new.is_larger:
            self.changed_labels.add("")
        elif old.labels != new.labels:
            self.changed_labels.update(key for key, _ in old.labels.items() ^ new.labels.items())

    def _selected(self, old: str | None, new: str | None) -> None:
        self.changed_nodes.update(filter(None, (old, new)))
        self.changed_labels.add("")

    def _pod(self, old: Pod | Bystander | None, new: Pod | Bystander | None) -> None:
        for pod, is_there in ((old, False), (new, True)):
            if isinstance(pod, Bystander):
                self._count(pod.node, pod, is_there=is_there)
            elif pod:
                _index(self._workload_pods, pod.workload, pod.uid, pod if is_there else None)
                self.changed_workloads.add(pod.workload)
                if pod.node and pod.occupies:
                    _index(self._node_pods, pod.node, pod.uid, pod if is_there else None)
                    self.changed_occupants.add(pod.node)
                    if not pod.pinned:
                        self._count(pod.node, pod, is_there=is_there)

    def _count(self, node: str, pod: Pod | Bystander, *, is_there: bool) -> None:
        used = self._used.setdefault(node, Counter())
        (used.update if is_there else used.subtract)(dict(pod.requests))
        if not used["pods"]:
            del self._used[node]
        self.changed_use.add(node)

    def _part(self, old: Part | None, new: Part | None) -> None:
        for part, value in ((old, None), (new, new)):
            if part:
                _index(self._parts, part.key, "" if part.owner else part.failed, value)
                self.changed_workloads.add(part.key)

    def _quota(self, old: KueueWorkload | None, new: KueueWorkload | None) -> None:
        for each, value in ((old, None), (new, new)):
            if each:
                _index(self._kueue_workloads, each.workload, each.key, value)
                self.changed_workloads.add(each.workload)

    def _terms(self, old: object, new: object) -> None:
        self.changed_workloads.update(self._kueue_workloads)


def _index(index: dict[str, dict[str, _Item]], group: str, key: str, item: _Item | None) -> None:
    if item is not None:
        index.setdefault(group, {})[key] = item
    elif group in index:
        index[group].pop(key, None)
        if not index[group]:
            del index[group]
