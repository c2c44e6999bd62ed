"""The requests that the Slurm model has no way to make."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rackslice._core import Policy
from rackslice._simulation.constraints import Bounds
from rackslice._simulation.geometry import Geometry
from rackslice._simulation.streams import Stream
from rackslice._simulation.training import Training


def beyond_slurm(
    policy: Policy, geometry: Geometry, training: Training | None, streams: Sequence[Stream]
) -> str | None:
    """The first such request of a scenario, by its key; `None` if the model can run it."""
    rack = len(geometry.topology.levels) - 1
    limits: list[str] = []
    if training is not None:
        jobs = [training.constraints]
        limits += _limits(policy, rack, jobs, "training", training.group, "training.group")
    for stream in streams:
        for entry in stream.source.get("mix", {}).get("classes", ()):
            section = "jobs.mix" if entry["group"] is None else "jobs.mix.group"
            limits += _limits(policy, rack, entry["shapes"], section, entry["group"], "jobs.mix")
    return limits[0] if limits else None


def _limits(
    policy: Policy,
    rack: int,
    jobs: Sequence[Mapping[str, Any]],
    section: str,
    group: Bounds | None,
    group_section: str,
) -> Iterator[str]:
    for job in jobs:
        for key, level in job["bounds"].items():
            if level not in (None, rack):
                yield f"{section}.{key} names a level above the rack"
        if job.get("preemptible"):
            yield f"{section}.preemptible puts a borrower in a group"
        if job["spares"] is not None and job["spares"] < int(policy.spares):
            yield f"{section}.spares is less than the {policy.spares} that it keeps in every rack"
    if group is None:
        return
    if group["spread"] is not None:
        yield f"{group_section}.spread keeps the jobs of a group apart"
    if group["within"] not in (None, rack):
        yield f"{group_section}.within names a level above the rack"
    has_own = any(job["exclusive"] or job["bounds"]["spread"] is not None for job in jobs)
    if group["within"] is not None and has_own:
        yield f"{group_section}.within puts exclusive or spread jobs in one rack"
