"""The fleet that a scenario runs on, and the slice size that suits it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from statistics import mode

from rackslice._core import Policy, Scheduler, Topology
from rackslice._formats.fleet import Fleet, read_fleet
from rackslice._formats.text.limits import MAX_NODES, MAX_RACK_NODES
from rackslice._formats.text.source import counted
from rackslice._planner.shape import Shape, kinds_of
from rackslice._simulation.settings import Settings

_READER_KEYS = (
    *("topology_name", "levels", "node_column", "kueue_topology"),
    *("keep_first", "rack_size", "gpus_per_node"),
)
_USUAL_SPARES = 2


@dataclass(frozen=True)
class Geometry:
    """A topology and the figures that defaults are worked out from."""

    topology: Topology
    rack_nodes: tuple[int, ...]
    rack_size: int
    """The commonest number of nodes in a rack."""
    slice_size: int
    is_generated: bool

    @property
    def nodes(self) -> int:
        return sum(self.rack_nodes)

    @property
    def gpus(self) -> int:
        return self.nodes * self.topology.gpus_per_node

    @cached_property
    def shape(self) -> Shape:
        return Counter(kinds_of(self.topology))

    def rack_slices(self, policy: Policy, slice_size: int) -> int:
        """How many slices the usual rack holds beside the policy's spares."""
        rack = Topology({"rack": [str(node) for node in range(self.rack_size)]})
        return Scheduler(rack, policy.replace(standby=0)).capacity(slice_size)

    def suited(self, policy: Policy, slice_size: int) -> Policy:
        """Spares that would cost a rack a quarter of its slices become what the slices leave."""
        most, left = divmod(self.rack_size, slice_size)
        if 4 * self.rack_slices(policy, slice_size) > 3 * most:
            return policy
        return policy.replace(spares=left if most else 0)

    def slices(self, slice_size: int, spares: int) -> int:
        """How many slices the whole, healthy fleet holds."""
        racks = zip(self.rack_nodes, self.topology.rack_sizes, strict=True)
        return sum(max(0, min(nodes, size - spares)) // slice_size for nodes, size in racks)

    def describe(self) -> str:
        racks, nodes = counted(len(self.rack_nodes), "rack"), counted(self.nodes, "node")
        return f"Fleet: {racks}, {nodes}, {counted(self.gpus, 'GPU')}."


def build_geometry(scenario: Settings, notes: list[str]) -> Geometry:
    """Read `[fleet]`."""
    fleet = scenario.part("fleet", ("racks", "topology", "slice_size", *_READER_KEYS))
    if "topology" in fleet:
        topology = _topology(fleet, notes)
    else:
        fleet.refuse(_READER_KEYS, f"needs {fleet.name_of('topology')}")
        topology = Topology.nvl72(fleet.whole("racks", 56, 1, MAX_NODES // 18))
    rack_nodes = tuple(map(len, topology.racks.values()))
    racks = [pair for pair in zip(rack_nodes, topology.rack_sizes, strict=True) if pair[0]]
    usable = mode(min(nodes, size - _USUAL_SPARES) for nodes, size in racks)
    slice_size = fleet.whole("slice_size", max(1, usable), 1, min(max(rack_nodes), MAX_RACK_NODES))
    rack_size = mode(nodes for nodes, _ in racks)
    return Geometry(topology, rack_nodes, rack_size, slice_size, "topology" not in fleet)


def _topology(fleet: Settings, notes: list[str]) -> Topology:
    given = fleet.table["topology"]
    if isinstance(given, Topology):
        return given
    if not isinstance(given, Fleet):
        options = {key: fleet.table[key] for key in _READER_KEYS if key in fleet}
        if "kueue_topology" in options:
            options["kueue_topology"] = fleet.path("kueue_topology")
        given = read_fleet(fleet.path("topology"), with_health=False, **options)
    notes += (f"{given.source}: {note}" for note in given.account())
    return given.topology
