"""The cluster as the watches show it, indexed, with a note of what has changed."""

from collections.abc import Collection
from functools import partial
from typing import Any, TypeVar

from rackslice._kube import names
from rackslice._kube.client.watch import Table
from rackslice._kube.kueue.workloads import (
    Check,
    Parked,
    Queue,
    Ticket,
    read_check,
    read_queue,
    read_workload,
)
from rackslice._kube.nodes import Node, read_node
from rackslice._kube.owners import Owner, read_job, read_jobset
from rackslice._kube.pods import Pod, read_pod
from rackslice._kube.settings import Settings
from rackslice._kube.workload import Workload

_Item = TypeVar("_Item")


class Cache:
    """Whoever deals with a change clears its note."""

    def __init__(self, settings: Settings) -> None:
        selector = {"labelSelector": settings.node_selector} if settings.node_selector else {}
        self.nodes = Table(
            "/api/v1/nodes", partial(read_node, settings=settings), self._node, query=selector
        )
        self.pods = Table("/api/v1/pods", partial(read_pod, settings=settings), self._pod)
        self.jobs = Table("/apis/batch/v1/jobs", partial(read_job, settings=settings), self._owner)
        self.jobsets = Table(
            "/apis/jobset.x-k8s.io/v1alpha2/jobsets",
            partial(read_jobset, settings=settings),
            self._owner,
            optional=True,
        )
        self.tickets = Table(
            f"{names.KUEUE_API}/workloads", partial(read_workload, settings=settings), self._ticket
        )
        self.queues = Table(f"{names.KUEUE_API}/clusterqueues", read_queue, self._queue)
        self.checks: Table[Check] = Table(
            f"{names.KUEUE_API}/admissionchecks",
            read_check,
            lambda old, new: None,
            query={"fieldSelector": f"metadata.name={names.object_name(settings.pool)}"},
        )
        self.labels_changed = True
        self.health_changed = True
        self.changed_workloads: set[str] = set()
        self.changed_occupants: set[str] = set()
        """Nodes on which a GPU pod came, went or changed."""
        self.parked: dict[str, Parked] = {}
        self._owners: dict[str, Owner] = {}
        self._tickets: dict[str, dict[str, Ticket]] = {}
        self._workload_pods: dict[str, dict[str, Pod]] = {}
        self._node_pods: dict[str, dict[str, Pod]] = {}

    @property
    def tables(self) -> tuple[Table[Any], ...]:
        kueue = self.tickets, self.queues, self.checks
        return self.nodes, self.pods, self.jobs, self.jobsets, *kueue

    @property
    def current(self) -> bool:
        return all(table.current for table in self.tables)

    def forget_past_changes(self) -> None:
        """For a follower, which deals with none. A new leader looks at every record anyway."""
        self.changed_workloads.intersection_update(self._tickets)

    def workload(self, key: str) -> Workload:
        owner = self._owners.get(key)
        tickets = list(self._tickets.get(key, {}).values())
        if key.split("/")[1] in ("job", "jobset"):
            tickets = [ticket for ticket in tickets if not owner or ticket.owner_uid == owner.uid]
        # An elastic Job has two for a moment, while the larger replaces the smaller.
        ticket = max(tickets, key=lambda each: (each.pending, each.size), default=None)
        return Workload(key, owner, ticket, list(self._workload_pods.get(key, {}).values()))

    def ticket_uids(self, key: str) -> set[str]:
        """The owners of this name that hold quota."""
        return {ticket.owner_uid for ticket in self._tickets.get(key, {}).values()}

    def occupants(self, node: str) -> Collection[Pod]:
        return self._node_pods.get(node, {}).values()

    def _node(self, old: Node | None, new: Node | None) -> None:
        self.health_changed = True
        if old is None or new is None or old.labels != new.labels:
            self.labels_changed = True
        if node := new or old:
            self.changed_workloads.update(
                pod.workload for pod in self.occupants(node.name) if pod.workload
            )

    def _pod(self, old: Pod | None, new: Pod | None) -> None:
        for pod, value in ((old, None), (new, new)):
            if pod and pod.workload:
                _index(self._workload_pods, pod.workload, pod.uid, value)
                self.changed_workloads.add(pod.workload)
            if pod and pod.node and pod.occupies:
                _index(self._node_pods, pod.node, pod.uid, value)
                self.changed_occupants.add(pod.node)

    def _owner(self, old: Owner | None, new: Owner | None) -> None:
        if old:
            del self._owners[old.key]
            self.changed_workloads.add(old.key)
        if new:
            self._owners[new.key] = new
            self.changed_workloads.add(new.key)

    def _ticket(self, old: Ticket | Parked | None, new: Ticket | Parked | None) -> None:
        if isinstance(old, Parked):
            del self.parked[old.path]
        if isinstance(new, Parked):
            self.parked[new.path] = new
        for ticket, held in ((old, False), (new, True)):
            if isinstance(ticket, Ticket):
                _index(self._tickets, ticket.workload, ticket.key, ticket if held else None)
                self.changed_workloads.add(ticket.workload)

    def _queue(self, old: Queue | None, new: Queue | None) -> None:
        self.changed_workloads.update(self._tickets)


def _index(index: dict[str, dict[str, _Item]], group: str, key: str, item: _Item | None) -> None:
    if item is not None:
        index.setdefault(group, {})[key] = item
    elif group in index:
        index[group].pop(key, None)
        if not index[group]:
            del index[group]
