"""From what a job's owner gave to sbatch, and wrote in its comment, to a `Job`."""

import math
import re
from collections import Counter
from dataclasses import replace

from rackslice import InvalidValueError, Job
from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._formats.text.source import quote
from rackslice._reconcile.requests import DEFAULT_SLICE_SIZE, Options
from rackslice._slurm.jobs import SlurmJob
from rackslice._slurm.notes import Note, Terms, parse_note
from rackslice._slurm.pool import Pool
from rackslice._slurm.settings import OWN_RESERVATIONS, Settings

_OPT_IN = re.compile(r"rackslice(?:$|[\s:,])", re.IGNORECASE)
_FLAGS = ("spread", "movable", "exclusive")
_OPTIONS = ("slice_size", "within", "spares", *_FLAGS)
# What a rack keeps at most under a policy that chooses the number itself.
_USUAL_SPARES = 2


def opted_in(job: SlurmJob) -> bool:
    note = parse_note(job.admin_comment)
    return _OPT_IN.match(job.comment) is not None or (note is not None and note.terms.by_site)


def opt_in_later_parts(jobs: dict[str, SlurmJob]) -> None:
    """job_submit.lua knows a batch job by its script, which only a job's first part has."""
    for job in [it for it in jobs.values() if it.id != it.key and not it.admin_comment]:
        first = jobs.get(f"{job.key}+0")
        if first and terms_of(first).by_site:
            note = Note("waiting", "its first part has opted in", terms=Terms(by_site=True))
            jobs[job.id] = replace(job, admin_comment=str(note))


def terms_of(job: SlurmJob) -> Terms:
    """What the owner asked for. The note has what a pin or the queue has overwritten."""
    note = parse_note(job.admin_comment) or Note("waiting")
    terms = note.terms
    if job.reservation and not job.reservation.startswith(OWN_RESERVATIONS):
        terms = replace(terms, reservation=job.reservation)
    elif not job.reservation:
        terms = replace(terms, reservation="")
    if note.ranks:
        return terms
    node_range = job.node_count, job.max_node_count
    is_range = job.node_count < job.max_node_count and job.id == job.key
    return replace(terms, excluded=job.excluded, node_range=node_range if is_range else None)


def request_of(
    job: SlurmJob, terms: Terms, ranks: int, pool: Pool, settings: Settings, reserve: int | str
) -> Job:
    """`ranks` is 0 until it is placed. An `InvalidValueError` tells its owner what to change."""
    _check(job, ranks, settings)
    topology, whole = pool.topology, pool.topology.gpus_per_node
    # Slurm counts one node for --gpus=8 until it has placed the job.
    least, most = (
        max(count, math.ceil(job.gpus / whole))
        for count in terms.node_range or [job.node_count] * 2
    )
    # Slurm's count drops as a job leaves its nodes, and a job that runs cannot grow.
    nodes = ranks or most
    least = min(least, nodes) if terms.node_range else nodes
    given = _words(job.comment[len("rackslice") :]) if _OPT_IN.match(job.comment) else {}
    implied = _implied(job, least, most if terms.node_range else nodes, pool, reserve)
    if "slice_size" in given or "within" in given:
        implied = {name: text for name, text in implied.items() if name in ("within", "exclusive")}
    if least < nodes:
        implied["min_nodes"] = str(least)
    options = Options(implied | given, {it: it for it in topology.levels}, reserve=reserve)
    shares_a_node = nodes == 1 and not job.exclusive and 0 < job.gpus < whole
    request = options.job(job.id, nodes, gpus=job.gpus if shares_a_node else None)
    size, largest = min(request.slice_size, nodes), max(topology.rack_sizes)
    if size > largest:
        raise InvalidValueError(
            f"slice_size={request.slice_size} is more than the largest rack, of {largest} nodes"
        )
    if not ranks and job.segment and size % min(job.segment, nodes):
        raise InvalidValueError(f"slice_size={size} must be a multiple of --segment={job.segment}")
    return request.replace(
        preemptible=settings.is_borrower(job),
        racks=_racks(job, pool),
        avoid=_in_pool(terms.excluded, pool),
        duration_s=job.time_limit_s,
    )


def _check(job: SlurmJob, ranks: int, settings: Settings) -> None:
    if not job.requeueable:
        raise InvalidValueError("recovery requeues the job, so submit it with sbatch --requeue")
    if job.required and not ranks:
        raise InvalidValueError("rackslice chooses the nodes; remove --nodelist")
    if "," in job.reservation:
        raise InvalidValueError("name one reservation, and not several")
    kinds = {partition in settings.borrower_partitions for partition in job.partitions}
    if len(kinds) > 1 and job.qos not in settings.borrower_qos:
        # A running job lists one partition, so it could start on a spare and then be protected.
        raise InvalidValueError("name only partitions of borrowers, or none of them")
    if job.exclusive_racks and settings.is_borrower(job):
        raise InvalidValueError("a borrower cannot keep protected jobs out with --exclusive=topo")


def _implied(
    job: SlurmJob, least: int, most: int, pool: Pool, reserve: int | str
) -> dict[str, str]:
    """The options that follow from sbatch's own, and from what the block plugin insists on."""
    options = {"exclusive": "true"} if job.exclusive_racks else {}
    size = min(least, DEFAULT_SLICE_SIZE) if least < most else DEFAULT_SLICE_SIZE
    if job.segment:
        size = job.segment
    elif job.segment == 0 and pool.block_size and most > 1:
        # Without segments, a job must take the fewest racks and the smallest group of them.
        racks = math.ceil(most / pool.block_size)
        if racks > 1 or least == most:
            size = max(DEFAULT_SLICE_SIZE, math.ceil(most / racks))
        if (level := _smallest_level(racks, pool)) and most > size:
            options["within"] = level
    left = max(pool.topology.rack_sizes) - min(size, most)
    if size > DEFAULT_SLICE_SIZE and 0 <= left < (
        reserve if isinstance(reserve, int) else _USUAL_SPARES
    ):
        options["spares"] = str(left if isinstance(reserve, int) else 0)
    return options | {"slice_size": str(size)}


def _smallest_level(racks: int, pool: Pool) -> str | None:
    """The finest level at which a domain has so many racks."""
    levels, paths = pool.topology.levels, [path.split("/") for path in pool.topology.racks]
    for depth in range(len(levels), 0, -1):
        if max(Counter(tuple(path[:depth]) for path in paths).values()) >= racks:
            return levels[depth - 1]
    return None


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
                f"unknown option {quote(key)} in the comment; the options are "
                "slice_size=N, within=LEVEL, spread, spares=N, exclusive and movable"
            )
        given[key] = "true" if key in _FLAGS and not equals else value
    return given


def _in_pool(hostlist: str, pool: Pool) -> list[str] | None:
    return [node for node in expand_hostlist(hostlist) if node in pool.nodes] if hostlist else None


def _racks(job: SlurmJob, pool: Pool) -> tuple[str, ...] | None:
    """A swap may take any node of a rack, so a job gets the racks wholly in its partition."""
    racks = pool.racks_in(job.partitions)
    if not racks:
        partition = ",".join(job.partitions)
        raise InvalidValueError(f"partition {partition} holds no whole rack of the pool")
    return None if len(racks) == len(pool.topology.rack_sizes) else racks
