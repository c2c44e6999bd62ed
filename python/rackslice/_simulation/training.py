"""A scenario's `[training]`: large protected jobs that never end."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rackslice._core import Policy, Scheduler
from rackslice._formats.text.source import counted, quote
from rackslice._planner.health import Health
from rackslice._planner.sizing import Layout, usual_jobs
from rackslice._simulation.constraints import (
    BOUND_KEYS,
    CONSTRAINT_KEYS,
    Bounds,
    read_bounds,
    read_constraints,
)
from rackslice._simulation.faults import Faults
from rackslice._simulation.geometry import Geometry
from rackslice._simulation.settings import Settings

_KEYS = ("jobs", "slice_size", "slices", "min_slices", "max_slices", "group", *CONSTRAINT_KEYS)
# Elastic jobs can by default shrink far enough for all but this share of the time.
_ELASTIC_RISK = 0.001


@dataclass(frozen=True)
class Training:
    """Jobs that are alike but for a slice or so: of fixed size, or a range where elastic."""

    slice_size: int
    slices: tuple[int, ...]
    """The fixed size of each."""
    min_slices: int
    max_slices: int
    has_own_range: bool
    constraints: dict[str, Any]
    group: Bounds | None
    """If the jobs are one group."""
    health: Health | None
    """If the scenario gives no size: the failures that the jobs are sized for."""

    def under(
        self, geometry: Geometry, policy: Policy, elastic: bool, slice_size: int | None
    ) -> "Training":
        """The jobs as one policy runs them, which may have a slice size of its own."""
        size, jobs = slice_size or self.slice_size, len(self.slices)
        if elastic:
            if size == self.slice_size:
                return self
            # As many racks as the others take.
            own, usual = (max(geometry.rack_size // each, 1) for each in (size, self.slice_size))
            most = -(-self.max_slices * own // usual)
            return replace(self, slice_size=size, min_slices=1, max_slices=most)
        if self.health is None:
            slices = tuple(-(-count * self.slice_size // size) for count in self.slices)
        else:
            if self.constraints["spares"] is not None:
                policy = policy.replace(spares=self.constraints["spares"])
            slices = share(_planned(geometry, self.health, policy, size, jobs), jobs)
        return replace(self, slice_size=size, slices=slices)

    def shapes(self, geometry: Geometry, elastic: bool) -> list[Any]:
        """As the simulator takes them."""
        return [
            {
                "gpus": slices * self.slice_size * geometry.topology.gpus_per_node,
                "slice_size": self.slice_size,
                "min_nodes": self.min_slices * self.slice_size if elastic else None,
                **self.constraints,
            }
            for slices in ([self.max_slices] * len(self.slices) if elastic else self.slices)
        ]

    def describe_size(self) -> str:
        least, most = min(self.slices), max(self.slices)
        slices = ("" if least == most else f"{least:,} or ") + counted(most, "slice")
        nodes = counted(self.slice_size, "node")
        return f"{counted(len(self.slices), 'endless job')} of {slices} of {nodes}"

    def describe(self) -> str:
        planned = "" if self.health is None else ", as planned for these faults"
        return (
            f"Training: {self.describe_size()}{planned}; {self.min_slices:,} to "
            f"{self.max_slices:,} slices where the policy is elastic"
            f"{'' if self.group is None else '; as one group'}."
        )


def share(slices: int, jobs: int) -> tuple[int, ...]:
    """As evenly as may be, and at least one to each."""
    return tuple(max((slices + job) // jobs, 1) for job in reversed(range(jobs)))


def build_training(scenario: Settings, geometry: Geometry, faults: Faults) -> Training:
    """Read `[training]`. Jobs with no size fill the fleet as the planner advises."""
    table = scenario.part("training", _KEYS)
    slice_size = table.whole("slice_size", geometry.slice_size, 1, max(geometry.rack_nodes))
    constraints, group = read_constraints(table, geometry), _group(table, geometry)
    levels = [*constraints["bounds"].values(), *(group or {}).values()]
    if "slices" not in table and any(level is not None for level in levels):
        raise table.error("slices", "must be given with within or spread")
    policy = geometry.suited(Policy(), slice_size)
    if constraints["spares"] is not None:
        policy = policy.replace(spares=constraints["spares"])
    room = geometry.slices(slice_size, spares=0)
    fit = geometry.slices(slice_size, int(policy.spares)) or room
    has_own_range = "min_slices" in table or "max_slices" in table
    is_sized = has_own_range or "slices" in table
    jobs = 1 if is_sized else min(usual_jobs(len(geometry.rack_nodes)), fit)
    jobs = table.whole("jobs", jobs, 1, geometry.nodes)

    most = table.whole("max_slices", geometry.nodes, 1, geometry.nodes)
    least = table.whole("min_slices", 1, 1, min(most, room))
    if "slices" in table:
        slices = (table.whole("slices", 1, 1, room),) * jobs
        fair, sure = min(-(-fit // jobs), -(-slices[0] * 9 // 8)), fit * 19 // 20
    else:
        planned = share(_planned(geometry, faults.health, policy, slice_size, jobs), jobs)
        slices = tuple(min(max(count, least), most) for count in planned)
        layout = _layout(geometry, faults.health, policy, slice_size)
        fair, sure = -(-fit // jobs), fit - layout.standby_within(_ELASTIC_RISK)
    if "max_slices" not in table:
        most = max(fair, slices[0], least)
    if "min_slices" not in table:
        # Earlier jobs grow first, so the last must be able to run on what they leave.
        least = max(min(slices[-1] * 4 // 5, most, sure - (jobs - 1) * most), 1)
    health = None if is_sized else faults.health
    return Training(slice_size, slices, least, most, has_own_range, constraints, group, health)


def _layout(geometry: Geometry, health: Health, policy: Policy, slice_size: int) -> Layout:
    spares = policy.spares
    if isinstance(spares, str):
        spares = geometry.rack_size - slice_size * geometry.rack_slices(policy, slice_size)
    return Layout(geometry.shape, 1, health, slice_size, spares)


def _planned(geometry: Geometry, health: Health, policy: Policy, slice_size: int, jobs: int) -> int:
    """The slices that do the most work, or those that the policy admits on a usual day if fewer."""
    layout = _layout(geometry, health, policy, slice_size)
    kept_free = layout.slices - Scheduler(geometry.topology, policy).capacity(slice_size)
    standby = max(layout.standby_for_most_work(jobs), kept_free + round(layout.lost_slices))
    return layout.slices - standby


def _group(table: Settings, geometry: Geometry) -> Bounds | None:
    group = table.table.get("group", False)
    if group is False:
        return None
    if group is not True and not isinstance(group, Mapping):
        raise table.error("group", f"must be true, false or a table, not {quote(group)}")
    return read_bounds(table.nested("group", {} if group is True else group, BOUND_KEYS), geometry)
