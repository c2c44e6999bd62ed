"""Which nodes a workload must avoid, kept current as nodes and other people's pods change."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from rackslice import Job, Scheduler
from rackslice._kube.cache import Cache
from rackslice._kube.needs import Needs

# With more nodes to avoid than this, it is cheaper to name the racks that are left.
_LONGEST_AVOID = 1024


@dataclass
class _Unfit:
    nodes: dict[str, str]
    """Each with its obstacle."""
    workloads: set[str] = field(default_factory=set)


class Fit:
    """Workloads with the same needs share one answer."""

    def __init__(self, cache: Cache, scheduler: Scheduler) -> None:
        self._cache = cache
        self._scheduler = scheduler
        self._unfit: dict[Needs, _Unfit] = {}
        self._needs: dict[str, frozenset[Needs]] = {}
        self._order: dict[str, int] = {}
        self._largest: dict[str, int] = {}

    def follow(self, nodes: Iterable[str]) -> set[str]:
        """Look at these nodes again, and return the workloads for which that changes anything."""
        workloads: set[str] = set()
        for name in nodes:
            if (node := self._cache.nodes.items.get(name)) is None or name not in self._order:
                continue
            for resource, amount in node.allocatable:
                self._largest[resource] = max(amount, self._largest.get(resource, 0))
            for needs, unfit in self._unfit.items():
                was_unfit = unfit.nodes.pop(name, None) is not None
                if obstacle := needs.obstacle(node, self._cache.used(name)):
                    unfit.nodes[name] = obstacle
                if was_unfit != bool(obstacle):
                    workloads |= unfit.workloads
        return workloads

    def follow_topology(self) -> set[str]:
        """Returns the workloads that must avoid a new node."""
        known = self._order
        self._order = {name: at for at, name in enumerate(self._scheduler.topology.nodes)}
        for unfit in self._unfit.values():
            unfit.nodes = {name: why for name, why in unfit.nodes.items() if name in self._order}
        return self.follow(self._order.keys() - known.keys())

    def watch(self, key: str, needs: Iterable[Needs]) -> None:
        """These are all that the workload has now."""
        earlier, wanted = self._needs.pop(key, frozenset()), frozenset(needs)
        for each in earlier - wanted:
            self._unfit[each].workloads.discard(key)
            if not self._unfit[each].workloads:
                del self._unfit[each]
        for each in wanted - earlier:
            if each not in self._unfit:
                self._unfit[each] = _Unfit(self._survey(each))
            self._unfit[each].workloads.add(key)
        if wanted:
            self._needs[key] = wanted

    def steer(self, job: Job, needs: Collection[Needs]) -> Job:
        """The job, kept off the nodes that fail any of these needs, which must be watched."""
        unfit = {name for each in needs for name in self._unfit[each].nodes}
        known, racks = self._scheduler.jobs.get(job.name), self._scheduler.topology.racks
        # A job's racks are fixed once it has started.
        if known and known.nodes:
            allowed = known.job.racks
        elif len(unfit) > _LONGEST_AVOID:
            allowed = tuple(rack for rack in racks if not unfit.issuperset(racks[rack])) or None
        else:
            allowed = None
        if allowed:
            unfit &= {name for rack in allowed for name in racks.get(rack, ())}
        return job.replace(racks=allowed, avoid=sorted(unfit, key=self._order.__getitem__))

    def obstacle(self, node: str, needs: Iterable[Needs]) -> str | None:
        return next(filter(None, (self._unfit[each].nodes.get(node) for each in needs)), None)

    def summary(self, key: str) -> str:
        """For a workload that waits: what keeps it off most nodes, as the end of a sentence."""
        nodes = (self._unfit[needs].nodes for needs in self._needs.get(key, ()))
        obstacles = Counter({name: why for each in nodes for name, why in each.items()}.values())
        return "".join(f"; on {count} nodes {why}" for why, count in obstacles.most_common(2))

    def share(self, needs: Needs, gpus: int, whole: int) -> int:
        """The GPUs to hold for a pod that shares a node, so that its CPUs and memory fit too."""
        largest = self._largest
        shares = (
            -(-whole * it // largest[name]) for name, it in needs.requests if largest.get(name)
        )
        return min(whole, max((gpus, *shares)))

    def _survey(self, needs: Needs) -> dict[str, str]:
        nodes, used = self._cache.nodes.items, self._cache.used
        return {
            name: obstacle
            for name in self._order
            if name in nodes and (obstacle := needs.obstacle(nodes[name], used(name)))
        }
