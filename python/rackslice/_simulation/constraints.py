"""What a scenario's jobs and groups ask of their racks, beyond a size."""

from typing import Any

from rackslice._simulation.geometry import Geometry
from rackslice._simulation.settings import Settings

BOUND_KEYS = ("within", "spread")
CONSTRAINT_KEYS = ("spares", "exclusive", *BOUND_KEYS)
_MOST_SPARES = 15

Bounds = dict[str, int | None]
"""`within` and `spread`, each as an index into the topology's levels."""


def read_constraints(table: Settings, geometry: Geometry) -> dict[str, Any]:
    """A job's `CONSTRAINT_KEYS`, as fields of the simulator's shapes."""
    return {
        "spares": table.whole("spares", 0, 0, _MOST_SPARES) if "spares" in table else None,
        "exclusive": table.switch("exclusive", False),
        "bounds": read_bounds(table, geometry),
    }


def read_bounds(table: Settings, geometry: Geometry) -> Bounds:
    """A job's or a group's. As in `Job`, "rack" and a true spread mean the last level."""
    levels = geometry.topology.levels
    indexes = {"rack": len(levels) - 1} | {name: index for index, name in enumerate(levels)}
    bounds: Bounds = dict.fromkeys(BOUND_KEYS)
    for key in BOUND_KEYS:
        if key == "spread" and isinstance(table.table.get(key), bool):
            bounds[key] = len(levels) - 1 if table.table[key] else None
        elif key in table:
            bounds[key] = indexes[table.word(key, "", indexes)]
    return bounds
