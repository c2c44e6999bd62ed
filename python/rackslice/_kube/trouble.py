"""Ranks that cannot reach their node: it was cordoned, never empties, or refuses the pod."""

from collections.abc import Sequence

from rackslice._kube.cache import Cache
from rackslice._kube.ledger import Ledger
from rackslice._kube.survey import Survey
from rackslice._kube.workload import Workload

_QUARANTINE_S = 600


class Trouble:
    """Its timers live in memory: a restart only lengthens a wait."""

    def __init__(self, cache: Cache, ledger: Ledger) -> None:
        self._cache = cache
        self._ledger = ledger
        self._since: dict[str, dict[tuple[str, str], float]] = {}

    def forget(self, key: str) -> None:
        self._since.pop(key, None)

    def check(self, workload: Workload, nodes: Sequence[str | None], found: Survey) -> None:
        ledger, key = self._ledger, workload.key
        overdue = self._overdue(workload, nodes, found)
        refused = {rank: pod for rank, pod in found.binding.items() if rank in overdue}
        if refused:
            rank, pod = next(iter(refused.items()))
            message = f"kube-scheduler will not bind rank {rank} to {pod.node}: {pod.unschedulable}"
            # Unless most of its pods are bound, the fault may be the workload's own, and that
            # must not take nodes from everyone else.
            hopeless = len(refused) >= len(found.settled) or ledger.budget_spent(key)
            ledger.count_swap(key)
            if hopeless:
                record = ledger.records[key]
                racks = {ledger.scheduler.node(str(pod.node)).rack for pod in refused.values()}
                record.avoided_racks = sorted(racks.union(record.avoided_racks))
                ledger.evict([key], "Unschedulable", message)
                return
            ledger.tell(key, "Unschedulable", message, warning=True)
        for rank in overdue:
            node = str(nodes[rank])
            ledger.state.quarantined[node] = ledger.now + _QUARANTINE_S
            ledger.tell(key, "NodeQuarantined", f"{node} did not take rank {rank} in time", True)
            ledger.apply(ledger.scheduler.drain(node).actions)
            self._cache.health_changed = True
        if ledger.placed(key):
            self._leave_drained_nodes(key, found)

    def _leave_drained_nodes(self, key: str, found: Survey) -> None:
        """A running rank may wait for a checkpoint. One without a pod has nothing to wait for."""
        scheduler = self._ledger.scheduler
        drained = [
            node
            for rank, node in enumerate(scheduler.nodes_of(key))
            if node and rank not in found.settled and scheduler.node(node).draining
        ]
        if drained:
            self._ledger.vacate(key, drained)

    def _overdue(self, workload: Workload, nodes: Sequence[str | None], found: Survey) -> list[int]:
        ledger = self._ledger
        bind_s = ledger.settings.bind_timeout_s
        vacate_s = bind_s + ledger.scheduler.policy.eviction_grace_s
        whole = ledger.settings.gpus_per_node
        stuck = [(rank, pod, bind_s) for rank, pod in found.binding.items() if pod.unschedulable]
        for rank, pod in found.pinnable.items():
            if (
                sum(each.gpus for each in self._cache.occupants(str(nodes[rank]))) + pod.gpus
                > whole
            ):
                stuck.append((rank, pod, vacate_s))
        earlier, since, overdue = self._since.pop(workload.key, {}), {}, []
        for rank, pod, timeout_s in stuck:
            # A pod's wait to be pinned and its wait to be bound are timed apart.
            wait = pod.uid, f"{nodes[rank]} {pod.gates}"
            since[wait] = earlier.get(wait, ledger.now)
            if ledger.now - since[wait] >= timeout_s:
                overdue.append(rank)
        if since:
            self._since[workload.key] = since
        return overdue
