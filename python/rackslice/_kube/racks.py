"""The racks, from node labels. Labels come and go while jobs run, so a node keeps its place."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rackslice import InvalidValueError, Topology
from rackslice._formats.kubernetes.labels import RACK_LABELS, detect_levels, layout_of_nodes
from rackslice._kube.cache import Cache
from rackslice._kube.nodes import Node, judge_gpus, worst
from rackslice._kube.settings import Settings
from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.outlook import DOUBT_S
from rackslice.host import Health

Labels = Mapping[str, str]


def read_topology(
    nodes: Mapping[str, Labels], levels: Sequence[str], settings: Settings
) -> tuple[tuple[str, ...], Topology]:
    """The racks by these labels, or by those that are detected. Raises if there are none."""
    objects = [{"metadata": {"name": name, "labels": nodes[name]}} for name in sorted(nodes)]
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


class Racks:
    """A node leaves its rack once it has failed, or has been idle and astray for some minutes."""

    def __init__(
        self, cache: Cache, ledger: Ledger, levels: Sequence[str], settings: Settings
    ) -> None:
        self._cache = cache
        self._ledger = ledger
        self._levels = levels
        self._settings = settings
        self._astray: set[str] = set()
        """Nodes that are deleted or out of the pool, or whose label no longer names their rack."""

    def judge(self, name: str) -> tuple[Health, str]:
        """The health of a node of the topology, given what its labels now say."""
        node, key = self._cache.nodes.items.get(name), self._levels[-1]
        if node is None:
            finding = Health.BROKEN, "it has been deleted"
        elif not self._cache.in_pool(node):
            finding = Health.DOUBTFUL, "it has left the pool"
        elif not (label := node.labels.get(key)):
            finding = Health.DOUBTFUL, f"it has lost the label {key}"
        elif label != self._ledger.scheduler.node(name).rack.rpartition("/")[2]:
            finding = Health.UNREADY, f"its label {key} has changed"
        else:
            self._astray.discard(name)
            return self._own_health(node)
        self._astray.add(name)
        return worst(finding, self._own_health(node)) if node else finding

    def any_leaves(self) -> bool:
        return any(map(self._leaves, self._astray))

    def changed_topology(self) -> Topology | None:
        """Raises `RacksliceError` if the labels make none."""
        known = self._ledger.scheduler.topology
        leaving = set(filter(self._leaves, self._astray))
        self._astray -= leaving
        labels = self._cache.pool_labels()
        old = {rack: tuple(rack.split("/")) for rack in known.racks}
        new = {rack: self._path(old[rack], known.racks[rack], labels) for rack in old}
        wanted = Counter(new.values())
        for rack, members in known.racks.items():
            # Racks do not merge: a label that several of them have been given is a mistake.
            path = new[rack] if wanted[new[rack]] == 1 else old[rack]
            place = dict(zip(reversed(self._levels), reversed(path), strict=False))
            labels.update((name, place) for name in members if name not in leaving)
        _, topology = read_topology(labels, self._levels, self._settings)
        return None if _shape(topology) == _shape(known) else topology

    def _own_health(self, node: Node) -> tuple[Health, str]:
        gpus = judge_gpus(*self._cache.gpus(node), self._settings.gpus_per_node)
        return worst((node.health, node.why), gpus)

    def _leaves(self, name: str) -> bool:
        ledger = self._ledger
        status, (_, since) = ledger.scheduler.node(name), ledger.unwell.get(name, ("", ledger.now))
        is_idle = not ledger.workloads_on(name)
        if (node := self._cache.nodes.items.get(name)) is None:
            return status.failed or is_idle
        if status.failed:
            return node.ready  # Otherwise its rank may yet come back with it.
        return is_idle and ledger.now >= since + DOUBT_S

    def _path(
        self, old: tuple[str, ...], members: Iterable[str], labels: Mapping[str, Labels]
    ) -> tuple[str, ...]:
        """At each level, what most of the rack's nodes say, or else what it was."""
        present = [labels[name] for name in members if name in labels]
        earlier = (("",) * len(self._levels) + old)[-len(self._levels) :]
        path = []
        for key, name in zip(self._levels, earlier, strict=True):
            values = Counter(each[key] for each in present if each.get(key)).most_common(1)
            path.append(values[0][0] if values and values[0][1] > len(present) / 2 else name)
        return tuple(path)


def _shape(topology: Topology) -> object:
    return dict(topology.racks), topology.rack_sizes, topology.gpus_per_node
