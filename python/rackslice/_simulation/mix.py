"""The entries of a scenario's `jobs.mix`: each is a size of job, or a group of jobs."""

from typing import Any

from rackslice._formats.text.source import quote
from rackslice._simulation.constraints import (
    BOUND_KEYS,
    CONSTRAINT_KEYS,
    read_bounds,
    read_constraints,
)
from rackslice._simulation.geometry import Geometry
from rackslice._simulation.settings import Settings

LONGEST_S = 1e9
MOST_GPUS = 2**30
_MOST_PRIORITY = 2**30 - 1
_JOB_KEYS = ("nodes", "slice_size", "movable", *CONSTRAINT_KEYS)
_KEYS = (*_JOB_KEYS, "gpus", "group", "weight", "median_s", "sigma", "priority")


def read_class(
    jobs: Settings, entry: object, geometry: Geometry, movable_gpus: int, sigma: float
) -> dict[str, Any]:
    """One entry of the mix of `jobs`, as the simulator takes it."""
    table = jobs.nested("mix", entry, _KEYS)
    if sum(key in table for key in ("nodes", "gpus", "group")) != 1:
        raise table.error("nodes", "or gpus or group must be given for each size, and only one")
    priority = table.whole("priority", 0, -_MOST_PRIORITY, _MOST_PRIORITY)
    members = _members(table) if "group" in table else [table]
    median_s = jobs.number("median_s", 4000, 1, LONGEST_S)
    return {
        "shapes": [_shape(member, geometry, movable_gpus, priority) for member in members],
        "group": read_bounds(table, geometry) if "group" in table else None,
        "weight": table.number("weight", 1, 1e-9, 1e15),
        "median_s": table.number("median_s", median_s, 1, LONGEST_S),
        "sigma": table.number("sigma", sigma, 0, 5),
    }


def _members(table: Settings) -> list[Settings]:
    own_keys = [key for key in _JOB_KEYS if key not in BOUND_KEYS]
    table.refuse(own_keys, "belongs to each job of the group, and not beside it")
    listed = table.table["group"]
    if not isinstance(listed, list | tuple) or not listed:
        raise table.error("group", f"must list at least one job, not {quote(listed)}")
    members = [table.nested("group", job, (*_JOB_KEYS, "preemptible")) for job in listed]
    for member in members:
        if "nodes" not in member:
            raise member.error("nodes", "must be given for each job of a group")
    if all(member.switch("preemptible", False) for member in members):
        raise table.error("group", "must have a job that is not preemptible")
    return members


def _shape(table: Settings, geometry: Geometry, movable_gpus: int, priority: int) -> dict[str, Any]:
    nodes = table.whole("nodes", 1, 1, MOST_GPUS // 16)
    gpus = table.whole("gpus", nodes * geometry.topology.gpus_per_node, 1, MOST_GPUS)
    return {
        "gpus": gpus,
        "slice_size": table.whole("slice_size", geometry.slice_size, 1, max(geometry.rack_nodes)),
        "priority": priority,
        "movable": table.switch("movable", gpus <= movable_gpus),
        "preemptible": table.switch("preemptible", False),
        **read_constraints(table, geometry),
    }
