"""Telling the scheduler about nodes: their racks, their health, and other people's GPU pods."""

from collections.abc import Callable, Iterable, Sequence

from rackslice import InvalidValueError, Job, RacksliceError, Topology
from rackslice._formats.kubernetes.labels import RACK_LABELS, detect_levels, layout_of_nodes
from rackslice._kube.cache import Cache
from rackslice._kube.ledger import Ledger
from rackslice._kube.nodes import Node
from rackslice._kube.pods import Pod
from rackslice._kube.settings import Settings
from rackslice.host._health import sync_health

# A device plugin that restarts withdraws every GPU for some seconds, and harms no running pod.
_NO_GPUS_PATIENCE_S = 30
# When this much of a pool goes dark at once, the fault is unlikely to be in the nodes. The share
# is the one at which Kubernetes' own node controller slows its evictions.
_BLACKOUT_SHARE = 0.55
# Kubelets come back one by one, each within 10 s, and the last must not be taken for dead.
_BLACKOUT_TAIL_S = 20
_FOREIGN_PREFIX = "other-pods/"


def read_topology(
    nodes: Iterable[Node], levels: Sequence[str], settings: Settings
) -> tuple[tuple[str, ...], Topology]:
    """The racks by these labels, or by those that are detected. Raises if there are none."""
    objects = [
        {"metadata": {"name": node.name, "labels": node.labels}}
        for node in sorted(nodes, key=lambda node: node.name)
    ]
    levels = tuple(levels) or detect_levels(objects)
    if not objects:
        raise InvalidValueError(
            f"no node matches the selector and has at most {settings.gpus_per_node} GPUs"
        )
    if not levels:
        raise InvalidValueError(
            f"no node has a known rack label, such as {RACK_LABELS[0]}; name yours with --levels"
        )
    layout = layout_of_nodes(objects, levels)
    if not layout.racks:
        raise InvalidValueError(f"no node has the label {levels[-1]}")
    topology = layout.topology(gpus_per_node=settings.gpus_per_node, rack_size=settings.rack_size)
    return levels, topology


def _shape(topology: Topology) -> object:
    return dict(topology.racks), topology.rack_sizes, topology.gpus_per_node


class Fleet:
    """Keeps the scheduler's nodes in step with the cluster's."""

    def __init__(self, cache: Cache, ledger: Ledger, warn: Callable[[str], None]) -> None:
        self._cache = cache
        self._ledger = ledger
        self._scheduler = ledger.scheduler
        self._warn = warn
        self._names = set(self._scheduler.topology.nodes)
        self._no_gpus_since: dict[str, float] = {}
        self._health: tuple[set[str], set[str]] | None = None
        self._matching: dict[frozenset[tuple[str, str]], list[str]] = {}
        self._blackout_until = 0.0
        self.blackout = False

    def knows(self, node: str) -> bool:
        return node in self._names

    def follow(self, *, tick: bool) -> None:
        """Others' pods come before failures, so that a swap does not take a node just taken."""
        cache, ledger = self._cache, self._ledger
        if tick and (self._no_gpus_since or ledger.state.quarantined or self.blackout):
            cache.health_changed = True
        if cache.health_changed:
            self._check_blackout()
        if cache.labels_changed and not self.blackout:
            cache.labels_changed = False
            self._matching.clear()
            self._follow_racks()
        nodes = (cache.changed_occupants | ledger.touched_nodes) & self._names
        cache.changed_occupants.clear()
        ledger.touched_nodes.clear()
        for node in sorted(nodes):
            self._follow_occupants(node)
        if cache.health_changed:
            cache.health_changed = False
            self._follow_health()

    def racks_matching(self, selectors: Iterable[dict[str, str]]) -> list[str]:
        """The racks whose every node passes every node selector."""
        wanted = frozenset(pair for selector in selectors for pair in selector.items())
        nodes = self._cache.nodes.items
        if wanted not in self._matching:
            self._matching[wanted] = [
                rack
                for rack, members in self._scheduler.topology.racks.items()
                if all(wanted <= nodes[name].labels.items() for name in members if name in nodes)
            ]
        return self._matching[wanted]

    def _check_blackout(self) -> None:
        rack_label = self._ledger.state.levels[-1]
        known = [node for name, node in self._cache.nodes.items.items() if name in self._names]
        dark = sum(node.ready == "Unknown" or not node.labels.get(rack_label) for node in known)
        if dark > max(2, _BLACKOUT_SHARE * len(self._names)):
            self._blackout_until = self._ledger.now + _BLACKOUT_TAIL_S
        was, self.blackout = self.blackout, self._ledger.now < self._blackout_until
        if self.blackout and not was:
            self._warn(
                f"{dark} of {len(self._names)} nodes are silent or have lost {rack_label}: "
                "no more are counted as failed while there are so many"
            )

    def _follow_racks(self) -> None:
        ledger = self._ledger
        try:
            nodes = self._cache.nodes.items.values()
            _, topology = read_topology(nodes, ledger.state.levels, ledger.settings)
            if _shape(topology) == _shape(self._scheduler.topology):
                return
            for node in self._names.difference(topology.nodes):
                if ledger.placed(_FOREIGN_PREFIX + node):
                    ledger.apply(self._scheduler.release(_FOREIGN_PREFIX + node).actions)
            ledger.apply(self._scheduler.set_topology(topology).actions)
        except RacksliceError as error:
            self._warn(f"keeping the racks as they were: {error}")
            return
        self._names = set(topology.nodes)
        ledger.touched_nodes |= self._names
        self._health = None

    def _follow_health(self) -> None:
        ledger, now = self._ledger, self._ledger.now
        quarantined = ledger.state.quarantined
        for name in [name for name, until in quarantined.items() if until <= now]:
            del quarantined[name]
        failures: dict[str, str] = {}
        draining = set(quarantined)
        since, self._no_gpus_since = self._no_gpus_since, {}
        for name in self._names:
            node = self._cache.nodes.items.get(name)
            if node is None:
                failures[name] = "it has left the pool"
                continue
            if node.draining or node.no_gpus:
                draining.add(name)
            if node.failure:
                if not (self.blackout and node.ready == "Unknown") or self._failed(name):
                    failures[name] = node.failure
            elif node.no_gpus:
                self._no_gpus_since[name] = since.get(name, now)
                if now - self._no_gpus_since[name] >= _NO_GPUS_PATIENCE_S or self._failed(name):
                    failures[name] = "it offers no GPUs"
        ledger.node_failures = failures
        if self._health != (set(failures), draining):
            self._health = set(failures), draining
            self._evict_beyond_repair(failures)
            ledger.apply(sync_health(self._scheduler, failed=failures, draining=draining))
            for name in draining & self._names:
                ledger.touched_workloads.update(self._workloads_on(name))

    def _evict_beyond_repair(self, failures: dict[str, str]) -> None:
        """Before the scheduler hears of a failure, so that it spends no spare on these."""
        ledger = self._ledger
        for name, failure in sorted(failures.items()):
            for key in () if self._failed(name) else self._workloads_on(name):
                record, workload = ledger.records[key], self._cache.workload(key)
                if workload.plain and workload.holds_nodes(record.uid):
                    message = f"{name}: {failure}; plain pods are recovered as a whole group"
                    ledger.evict([key], "GroupEvicted", message)
                elif ledger.is_new_incident(key) and ledger.budget_spent(key):
                    count = len(record.recent_swaps(ledger.now))
                    message = f"{name}: {failure}; it has been repaired {count} times in an hour"
                    ledger.evict([key], "SwapBudgetSpent", message)

    def _follow_occupants(self, node: str) -> None:
        """Hold a node's GPUs for the pods that this controller did not place, as one job."""
        ledger, scheduler = self._ledger, self._scheduler
        # A pod that left may be what another waits for.
        ledger.touched_workloads.update(self._workloads_on(node))
        name, whole = _FOREIGN_PREFIX + node, ledger.settings.gpus_per_node
        occupants = self._cache.occupants(node)
        gpus = min(whole, sum(pod.gpus for pod in occupants if self._is_foreign(pod)))
        held = 0
        if ledger.placed(name):
            status = scheduler.job(name)
            held = (status.job.gpus or whole) if status.nodes == (node,) else -1
        if gpus == held:
            return
        if not gpus:
            ledger.apply(scheduler.release(name).actions)
            return
        if scheduler.node(node).failed and held <= 0:
            return
        settled = {pod.workload for pod in occupants if pod.bound and pod.live}
        # Drained meanwhile, so that those who make way are not given the same node again.
        drained_here = not scheduler.node(node).draining and self._lacks(node, gpus)
        if drained_here:
            ledger.apply(scheduler.drain(node).actions)
        for key in self._workloads_on(node):
            if self._lacks(node, gpus) and key not in settled and ledger.placed(key):
                ledger.tell(key, "NodeTaken", f"another pod has taken GPUs of {node}", True)
                ledger.vacate(key, [node])
        if not self._lacks(node, gpus):
            size = Job(name, 1) if gpus == whole else Job(name, gpus=gpus)
            ledger.apply(scheduler.adopt(size.replace(managed=False), [node]).actions)
        if drained_here:
            ledger.apply(scheduler.undrain(node).actions)

    def _lacks(self, node: str, gpus: int) -> bool:
        whole = self._ledger.settings.gpus_per_node
        taken = sum(self._scheduler.job(key).job.gpus or whole for key in self._workloads_on(node))
        return taken + gpus > whole

    def _is_foreign(self, pod: Pod) -> bool:
        if pod.workload is None:
            return True
        record = self._ledger.records.get(pod.workload)
        if pod.terminating or (record and record.uid == pod.owner_uid):
            return False
        # With quota and no record, it is about to be adopted.
        return pod.bound and pod.owner_uid not in self._cache.ticket_uids(pod.workload)

    def _workloads_on(self, node: str) -> list[str]:
        return [key for key in self._scheduler.node(node).jobs if key in self._ledger.records]

    def _failed(self, node: str) -> bool:
        return self._scheduler.node(node).failed
