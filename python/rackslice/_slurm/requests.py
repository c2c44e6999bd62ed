"""From a Slurm job that opted in, by its comment, to a `Job`."""

import re

from rackslice import InvalidValueError, Job
from rackslice._formats.text.source import quote
from rackslice._reconcile.requests import Options
from rackslice._slurm.jobs import SlurmJob
from rackslice._slurm.pool import Pool
from rackslice._slurm.settings import Settings

_OPT_IN = re.compile(r"rackslice(?:$|[\s:,])", re.IGNORECASE)
_FLAGS = ("spread", "movable")
_OPTIONS = ("slice_size", "within", *_FLAGS)


def opted_in(job: SlurmJob) -> bool:
    return _OPT_IN.match(job.comment) is not None


def request_of(job: SlurmJob, node_count: int, pool: Pool, settings: Settings) -> Job:
    """The job's request. An `InvalidValueError` tells its owner what to change."""
    if "+" in job.id:
        raise InvalidValueError("a heterogeneous job cannot be placed; submit its parts as jobs")
    if not job.requeueable:
        raise InvalidValueError("recovery requeues the job, so submit it with sbatch --requeue")
    kinds = {partition in settings.borrower_partitions for partition in job.partitions}
    if len(kinds) > 1 and job.qos not in settings.borrower_qos:
        # A running job lists one partition, so it could start on a spare and then be protected.
        raise InvalidValueError("name only partitions of borrowers, or none of them")
    topology = pool.topology
    levels = {level: level for level in topology.levels}
    options = Options(_words(job.comment[len("rackslice") :]), levels)
    shares_a_node = node_count == 1 and not job.exclusive and 0 < job.gpus < topology.gpus_per_node
    request = options.job(job.id, node_count, gpus=job.gpus if shares_a_node else None).replace(
        priority=settings.priority(job),
        preemptible=settings.is_borrower(job),
        racks=_racks(job, pool),
        duration_s=job.time_limit_s,
    )
    largest = max(topology.rack_sizes)
    if min(request.slice_size, node_count) > largest:
        raise InvalidValueError(
            f"slice_size={request.slice_size} is more than the largest rack, of {largest} nodes"
        )
    return request


def _words(text: str) -> dict[str, str]:
    """The options in a comment, as text. A flag alone means true."""
    given: dict[str, str] = {}
    for word in re.findall(r"[^\s:,]+", text):
        key, equals, value = word.partition("=")
        if key in given:
            raise InvalidValueError(f"the comment gives {key} twice")
        if key in ("priority", "preemptible"):
            raise InvalidValueError(f"{key} follows the job's partition and QOS, not its comment")
        if key not in _OPTIONS:
            raise InvalidValueError(
                f"unknown option {quote(key)} in the comment; "
                "the options are slice_size=N, within=LEVEL, spread and movable"
            )
        given[key] = "true" if key in _FLAGS and not equals else value
    return given


def _racks(job: SlurmJob, pool: Pool) -> tuple[str, ...] | None:
    """A swap may take any node of a rack, so a job gets the racks wholly in its partition."""
    racks = pool.racks_in(job.partitions)
    if not racks:
        partition = ",".join(job.partitions)
        raise InvalidValueError(f"partition {partition} holds no whole rack of the pool")
    return None if len(racks) == len(pool.topology.rack_sizes) else racks
