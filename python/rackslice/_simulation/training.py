"""A scenario's `[training]`: large protected jobs that never end."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rackslice._readers.source import counted, quote
from rackslice._simulation.constraints import (
    BOUND_KEYS,
    CONSTRAINT_KEYS,
    Bounds,
    read_bounds,
    read_constraints,
)
from rackslice._simulation.geometry import Geometry
from rackslice._simulation.settings import Settings

# A failure pauses a whole job, so one job over a very large fleet would do little but restart.
_SLICES_PER_JOB = 64
_KEYS = ("jobs", "slice_size", "slices", "min_slices", "max_slices", "group", *CONSTRAINT_KEYS)


@dataclass(frozen=True)
class Training:
    """Equal jobs, sized in slices: `slices` each, or a range under a policy that is elastic."""

    jobs: int
    slice_size: int
    slices: int
    min_slices: int
    max_slices: int
    has_own_range: bool
    constraints: dict[str, Any]
    group: Bounds | None
    """If the jobs are one group."""

    def shapes(self, geometry: Geometry, elastic: bool, slice_size: int | None) -> list[Any]:
        """The jobs as a policy runs them. One with its own slice size gets about as many nodes."""
        size = slice_size or self.slice_size
        least, most = (self.min_slices, self.max_slices) if elastic else (self.slices,) * 2
        if size != self.slice_size:
            most = -(-most * self.slice_size // size)
            if elastic:
                least, most = 1, max(most, self.max_slices)
        shape = {
            "gpus": most * size * geometry.topology.gpus_per_node,
            "slice_size": size,
            "min_nodes": least * size if elastic else None,
            **self.constraints,
        }
        return [shape] * self.jobs

    def describe(self) -> str:
        return (
            f"Training: {counted(self.jobs, 'endless job')} of {counted(self.slices, 'slice')} of "
            f"{counted(self.slice_size, 'node')}; {self.min_slices:,} to {self.max_slices:,} "
            f"slices where the policy is elastic{'' if self.group is None else '; as one group'}."
        )


def build_training(scenario: Settings, geometry: Geometry) -> Training:
    """Read `[training]`. By default 22 racks run 20 slices, or 16 to 22, and others in scale."""
    table = scenario.part("training", _KEYS)
    slice_size = table.whole("slice_size", geometry.slice_size, 1, max(geometry.rack_nodes))
    constraints, group = read_constraints(table, geometry), _group(table, geometry)
    levels = [*constraints["bounds"].values(), *(group or {}).values()]
    if "slices" not in table and any(level is not None for level in levels):
        raise table.error("slices", "must be given with within or spread")
    spares = constraints["spares"]
    fit = geometry.slices(slice_size) if spares is None else geometry.slices(slice_size, spares)
    fit = fit or geometry.slices(slice_size, spares=0)
    is_sized = any(key in table for key in ("slices", "min_slices", "max_slices"))
    jobs = table.whole("jobs", 1 if is_sized else -(-fit // _SLICES_PER_JOB), 1, geometry.nodes)

    most = table.whole("max_slices", geometry.nodes, 1, geometry.nodes)
    room = geometry.slices(slice_size, spares=0)
    least = table.whole("min_slices", 1, 1, min(most, room))
    slices = min(max(fit * 10 // (11 * jobs), least), most)
    slices = table.whole("slices", slices, 1, room)
    if "max_slices" not in table:
        most = max(min(-(-fit // jobs), -(-slices * 9 // 8)), slices, least)
    if "min_slices" not in table:
        # Earlier jobs grow first, so the last must be able to run on what they leave.
        left = fit * 19 // 20 - (jobs - 1) * most
        least = max(min(slices * 4 // 5, most, left), 1)
    has_own_range = "min_slices" in table or "max_slices" in table
    return Training(jobs, slice_size, slices, least, most, has_own_range, constraints, group)


def _group(table: Settings, geometry: Geometry) -> Bounds | None:
    group = table.table.get("group", False)
    if group is False:
        return None
    if group is not True and not isinstance(group, Mapping):
        raise table.error("group", f"must be true, false or a table, not {quote(group)}")
    return read_bounds(table.nested("group", {} if group is True else group, BOUND_KEYS), geometry)
