"""A fleet as the planner sees it: how many racks there are of each kind."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rackslice._core import Topology

Floats: TypeAlias = NDArray[np.float64]
Counts: TypeAlias = NDArray[np.int64]


class RackKind(NamedTuple):
    """A rack's size when whole, and how many nodes it has. The missing ones never return."""

    size: int
    nodes: int

    def healthy(self) -> Counts:
        """The healthy nodes, by the number that are down."""
        return np.arange(self.nodes, -1, -1, dtype=np.int64)

    def slices(self, slice_size: int, spares: int) -> Counts:
        """The slices that it holds, by the number of nodes down. Dead nodes spend the reserve."""
        return np.minimum(self.healthy(), max(self.size - spares, 0)) // slice_size


Shape: TypeAlias = Mapping[RackKind, int]


def kinds_of(topology: Topology) -> list[RackKind]:
    """The kind of each rack, in order."""
    racks = zip(topology.rack_sizes, topology.racks.values(), strict=True)
    return [RackKind(size, len(nodes)) for size, nodes in racks]


def nodes_of(shape: Shape) -> int:
    """How many nodes the fleet has."""
    return sum(kind.nodes * racks for kind, racks in shape.items())


def commonest_size(shape: Shape) -> int:
    """The whole size of the racks that hold the most nodes."""
    nodes = Counter[int]()
    for kind, racks in shape.items():
        nodes[kind.size] += racks * kind.nodes
    return max(nodes, key=lambda size: (nodes[size], size))
