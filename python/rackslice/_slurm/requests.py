"""From a Slurm job that opted in, by its comment, to a `Job`."""

import re
from typing import Any

from rackslice import InvalidValueError, Job
from rackslice._formats.text.source import quote
from rackslice._slurm.fleet import Fleet
from rackslice._slurm.jobs import SlurmJob
from rackslice._slurm.settings import Settings

_OPT_IN = re.compile(r"rackslice(?:$|[\s:,])", re.IGNORECASE)
_FLAGS = ("spread", "movable")
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def opted_in(job: SlurmJob) -> bool:
    return _OPT_IN.match(job.comment) is not None


def request_of(job: SlurmJob, node_count: int, fleet: Fleet, settings: Settings) -> Job:
    """The job's request. An `InvalidValueError` tells its owner what to change."""
    if "+" in job.id:
        raise InvalidValueError("a heterogeneous job cannot be placed; submit its parts as jobs")
    if not job.requeueable:
        raise InvalidValueError("recovery requeues the job, so submit it with sbatch --requeue")
    kinds = {partition in settings.borrower_partitions for partition in job.partitions}
    if len(kinds) > 1 and job.qos not in settings.borrower_qos:
        # A running job lists one partition, so it could start on a spare and then be protected.
        raise InvalidValueError("name only partitions of borrowers, or none of them")
    topology = fleet.topology
    options = _options(job.comment[len("rackslice") :], topology.levels)
    shares_a_node = node_count == 1 and not job.exclusive and 0 < job.gpus < topology.gpus_per_node
    size: dict[str, Any] = {"gpus": job.gpus} if shares_a_node else {"nodes": node_count, **options}
    request = Job(
        job.id,
        **{"movable": options.get("movable", False), **size},
        priority=settings.priority(job),
        preemptible=settings.is_borrower(job),
        racks=_racks(job, fleet),
        duration_s=job.time_limit_s,
    )
    largest = max(topology.rack_sizes)
    if min(request.slice_size, node_count) > largest:
        raise InvalidValueError(
            f"slice_size={request.slice_size} is more than the largest rack, of {largest} nodes"
        )
    return request


def _options(text: str, levels: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for word in re.findall(r"[^\s:,]+", text):
        key, equals, value = word.partition("=")
        if key in options:
            raise InvalidValueError(f"the comment gives {key} twice")
        if key == "slice_size":
            if not re.fullmatch("[1-9][0-9]{0,5}", value):
                raise InvalidValueError(f"slice_size must be a number of nodes, not {quote(value)}")
            options[key] = int(value)
        elif key == "within":
            if value not in levels:
                raise InvalidValueError(f"within must be {' or '.join(levels)}, not {quote(value)}")
            options[key] = value
        elif key in _FLAGS:
            if equals and value.lower() not in _TRUTH:
                raise InvalidValueError(f"{key} must be true or false, not {quote(value)}")
            options[key] = not equals or _TRUTH[value.lower()]
        elif key in ("priority", "preemptible"):
            raise InvalidValueError(f"{key} follows the job's partition and QOS, not its comment")
        else:
            raise InvalidValueError(
                f"unknown option {quote(key)} in the comment; "
                "the options are slice_size=N, within=LEVEL, spread and movable"
            )
    return options


def _racks(job: SlurmJob, fleet: Fleet) -> tuple[str, ...] | None:
    """A swap may take any node of a rack, so a job gets the racks wholly in its partition."""
    racks = fleet.racks_in(job.partitions)
    if not racks:
        partition = ",".join(job.partitions)
        raise InvalidValueError(f"partition {partition} holds no whole rack of the pool")
    return None if len(racks) == len(fleet.topology.rack_sizes) else racks
