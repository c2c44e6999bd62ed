"""The cluster as the watches show it, indexed, with a note of what has changed."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, TypeVar

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.client.api import Api
from rackslice._kube.client.watch import Table
from rackslice._kube.devices import DRA_API, Claims, Devices, offered, read_devices
from rackslice._kube.kinds import KINDS
from rackslice._kube.kinds.kind import Kind, Part
from rackslice._kube.kueue.outside import Outsider
from rackslice._kube.kueue.queues import (
    Check,
    Flavor,
    read_check,
    read_flavor,
    read_local_queue,
    read_queue,
)
from rackslice._kube.kueue.workloads import KueueWorkload, read_workload
from rackslice._kube.nodes import Node, read_node
from rackslice._kube.pods import Bystander, Pod, read_pod
from rackslice._kube.settings import Settings
from rackslice._kube.specs import workload_key
from rackslice._kube.workload import Workload
from rackslice._reconcile.status import Idle

_Known = KueueWorkload | Outsider
_Item = TypeVar("_Item")
_NOTHING: Mapping[str, int] = {}


class Cache:
    """Whoever deals with a change clears its note."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self._settings = settings
        reading: Json = {"settings": settings, "count": Claims(api, settings).count}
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
        self.devices = Table(
            f"{DRA_API}/resourceslices",
            partial(read_devices, settings=settings),
            self._devices,
            optional=True,
        )
        self.pods = Table("/api/v1/pods", partial(read_pod, **reading), self._pod)
        self.owners: dict[str, Table[Part]] = {
            kind.plural: Table(
                kind.path(), partial(_read_part, kind), self._part, optional=kind.optional
            )
            for kind in KINDS
            if kind.hints
        }
        self.kueue_workloads: Table[_Known] = Table(
            f"{names.KUEUE_API}/workloads", partial(read_workload, **reading), self._quota
        )
        self.local_queues = Table(
            f"{names.KUEUE_API}/localqueues", read_local_queue, self._terms, optional=True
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
        self._kueue_workloads: dict[str, dict[str, _Known]] = {}
        self._owned: dict[str, dict[str, KueueWorkload]] = {}
        """By the UID of an owner whose workloads are not named after it."""
        self._slices: dict[str, Counter[Devices]] = {}
        self._workload_pods: dict[str, dict[str, Pod]] = {}
        self._node_pods: dict[str, dict[str, Pod]] = {}
        self._used: dict[str, Counter[str]] = {}

    @property
    def tables(self) -> tuple[Table[Any], ...]:
        kueue = self.kueue_workloads, self.local_queues, self.queues, self.flavors, self.checks
        tables = self.nodes, self.selected, self.devices, self.pods, *self.owners.values(), *kueue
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

    def gpus(self, node: Node) -> tuple[int, int]:
        """Those that it offers, and all that it has."""
        slices = self._slices.get(node.name)
        return offered(list(slices.elements())) if slices and not node.gpus[0] else node.gpus

    def in_pool(self, node: Node) -> bool:
        """A node with more GPUs is other hardware."""
        is_selected = self.selected is None or node.name in self.selected.items
        return is_selected and self.gpus(node)[1] <= self._settings.gpus_per_node

    def serves(self, local_queue: str) -> bool:
        """Whether "namespace/name" is one of the pool's queues. Any thread may ask."""
        queue = self.queues.items.get(self.local_queues.items.get(local_queue, ""))
        return queue is not None and names.object_name(self._settings.pool) in queue.checks

    def held_up(self) -> list[Idle]:
        """What Kueue's Workloads say of those of the pool's that do not run."""
        return [
            it.idle
            for it in self.kueue_workloads.items.values()
            if it.idle and (isinstance(it, KueueWorkload) or self.serves(it.local_queue))
        ]

    def pool_labels(self) -> dict[str, Mapping[str, str]]:
        return {name: node.labels for name, node in self.nodes.items.items() if self.in_pool(node)}

    def workload(self, key: str) -> Workload:
        known, parts = (
            self._kueue_workloads.get(key, {}).values(),
            [*self._parts.get(key, {}).values()],
        )
        for uid in filter(None, map(_unnamed_owner, known)):
            parts += self._parts.get(uid, {}).values()
        return Workload.of(key, parts, known, list(self._workload_pods.get(key, {}).values()))

    def occupants(self, node: str) -> Collection[Pod]:
        """The pods that use its GPUs, or say that they are about to."""
        return self._node_pods.get(node, {}).values()

    def used(self, node: str) -> Mapping[str, int]:
        """What the pods take that will not leave when its GPUs are given to a workload."""
        return self._used.get(node, _NOTHING)

    def _node(self, old: Node | None, new: Node | None) -> None:
        self.changed_nodes.update(node.name for node in (old, new) if node)
        if old is None or new is None or old.gpus[1] != new.gpus[1]:
            self.changed_labels.add("")
        elif old.labels != new.labels:
            self.changed_labels.update(key for key, _ in old.labels.items() ^ new.labels.items())

    def _devices(self, old: Devices | None, new: Devices | None) -> None:
        for each, change in ((old, -1), (new, 1)):
            if each:
                counts = self._slices.pop(each.node, Counter())
                counts[each] += change
                if left := +counts:
                    self._slices[each.node] = left
                self.changed_nodes.add(each.node)
        self.changed_labels.add("")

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
                owned = (it.workload for it in self._owned.get(part.key, {}).values())
                self.changed_workloads.update([part.key] if "/" in part.key else owned)

    def _quota(self, old: _Known | None, new: _Known | None) -> None:
        for each, value in ((old, None), (new, new)):
            if each:
                _index(self._kueue_workloads, each.workload, each.key, value)
                self.changed_workloads.add(each.workload)
                if isinstance(each, KueueWorkload) and (uid := _unnamed_owner(each)):
                    _index(self._owned, uid, each.key, each if value else None)

    def _terms(self, old: object, new: object) -> None:
        self.changed_workloads.update(self._kueue_workloads)


def _read_part(kind: Kind, raw: Json) -> Part | None:
    metadata, failure = raw["metadata"], kind.failure and kind.failure(raw)
    own = workload_key(metadata["namespace"], kind.name, metadata["name"])
    if names.KUEUE_QUEUE not in metadata.get("labels", {}) or (failure and failure.key != own):
        return failure
    key = own if kind.identify else metadata["uid"]
    return Part(key, kind.owner(raw), failure.failed if failure else "")


def _unnamed_owner(known: _Known) -> str | None:
    if isinstance(known, KueueWorkload) and known.owner_reference and not known.owner_uid:
        return str(known.owner_reference["uid"])
    return None


def _index(index: dict[str, dict[str, _Item]], group: str, key: str, item: _Item | None) -> None:
    if item is not None:
        index.setdefault(group, {})[key] = item
    elif group in index:
        index[group].pop(key, None)
        if not index[group]:
            del index[group]
