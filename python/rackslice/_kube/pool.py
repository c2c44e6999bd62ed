"""Telling the reconciler about nodes: their racks, their health, and other people's GPU pods."""

from collections.abc import Callable, Collection, Iterable

from rackslice import RacksliceError
from rackslice._kube.cache import Cache
from rackslice._kube.fit import Fit
from rackslice._kube.nodes import worst
from rackslice._kube.pods import Pod
from rackslice._kube.racks import Racks
from rackslice._kube.settings import Settings
from rackslice._kube.state import State
from rackslice._reconcile.reconciler import Reconciler
from rackslice.host import Health


class Pool:
    """Keeps the scheduler's nodes in step with the cluster's."""

    def __init__(
        self,
        cache: Cache,
        reconciler: Reconciler,
        state: State,
        settings: Settings,
        warn: Callable[[str], None],
    ) -> None:
        self._cache = cache
        self._reconciler = reconciler
        self._ledger = reconciler.ledger
        self._state = state
        self._warn = warn
        self._racks = Racks(cache, self._ledger, state.levels, settings)
        self._pinned: dict[str, set[str]] = {}
        self._to_review: set[str] = set()
        self.fit = Fit(cache, state.scheduler)
        self._see_all()
        cache.changed_labels.add("")  # As if a node had come, so that the racks are read again.

    def follow_nodes(self, *, tick: bool) -> None:
        cache, ledger, quarantined = self._cache, self._ledger, self._state.quarantined
        for name in [name for name, until in quarantined.items() if until <= ledger.now]:
            del quarantined[name]
            cache.changed_nodes.add(name)
        if tick:
            self._follow_racks()
        changed = sorted(filter(self._reconciler.knows, cache.changed_nodes))
        cache.changed_nodes.clear()
        for name in changed:
            node, finding = cache.nodes.items.get(name), self._racks.judge(name)
            if name in quarantined:
                finding = worst(finding, (Health.DOUBTFUL, "it is quarantined"))
            cordoned, window = (node.draining, node.window) if node else (False, None)
            self._reconciler.see_node(name, *finding, cordoned=cordoned, window=window)
            ledger.changed.update(pod.workload for pod in cache.occupants(name))
        cache.changed_workloads |= self.fit.follow({*changed, *cache.changed_use})
        cache.changed_use.clear()

    def follow_occupants(self) -> None:
        """After the workloads, some of which may be about to be adopted."""
        cache = self._cache
        changed = set(filter(self._reconciler.knows, cache.changed_occupants))
        cache.changed_occupants.clear()
        for node in sorted(changed | self._to_review):
            self._reconciler.see_foreign(node, sum(map(self._foreign_gpus, cache.occupants(node))))
        self._to_review.clear()
        for node in changed:
            # A pod that left may be what another waits for.
            self._ledger.changed.update(self._ledger.workloads_on(node))
            if node in self._pinned:
                self._pinned[node].intersection_update(pod.uid for pod in cache.occupants(node))

    def review(self, pods: Iterable[Pod]) -> None:
        """These pods have not changed, but whose work they are may have."""
        self._to_review.update(pod.node for pod in pods if pod.node)

    def trust(self, node: str, pod: Pod) -> None:
        """The pod says that it is pinned to this node, and its rank does have the node."""
        self._pinned.setdefault(node, set()).add(pod.uid)

    def holders(self, node: str) -> Collection[Pod]:
        """The pods that keep others off its GPUs. One that merely claims to be pinned does not."""
        pinned = self._pinned.get(node, ())
        return [pod for pod in self._cache.occupants(node) if pod.bound or pod.uid in pinned]

    def _foreign_gpus(self, pod: Pod) -> int:
        record, work = self._ledger.records.get(pod.workload), self._ledger.seen.get(pod.workload)
        is_recorded = record and record.uid == pod.identity.uid and work and work.running
        is_adopted = work and work.noted and work.uid == pod.identity.uid
        is_leaving = pod.pinned and pod.terminating
        return 0 if is_recorded or is_adopted or is_leaving or not pod.bound else pod.gpus

    def _follow_racks(self) -> None:
        labels = self._cache.changed_labels
        is_due = not labels.isdisjoint(("", *self._state.levels)) or self._racks.any_leaves()
        labels.clear()
        try:
            if is_due and (topology := self._racks.changed_topology()):
                self._reconciler.see_topology(topology)
                self._see_all()
        except RacksliceError as error:
            self._warn(f"keeping the racks as they were: {error}")

    def _see_all(self) -> None:
        nodes = self._state.scheduler.topology.nodes
        self._cache.changed_workloads |= self.fit.follow_topology()
        self._cache.changed_nodes.update(nodes)
        self._cache.changed_occupants.update(filter(self._cache.occupants, nodes))
