"""One look at Slurm, sorted into the adapter's jobs and other people's work."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rackslice import InvalidValueError, Job, RacksliceError
from rackslice._formats.health import Health
from rackslice._slurm.fleet import Fleet
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.notes import Note, Ranks, is_newer, parse_note
from rackslice._slurm.requests import opted_in, request_of
from rackslice._slurm.settings import Settings

# Holds that only an administrator should lift.
_PAUSED = ("JobHeldAdmin", "JobHoldMaxRequeue", "SPECIAL_EXIT", "RESV_DEL_HOLD")


@dataclass(frozen=True)
class Claim:
    """A job that the adapter places."""

    job: SlurmJob
    request: Job
    ranks: Ranks
    """What its note says; empty if it has not been placed."""


@dataclass
class Survey:
    """What is really there."""

    jobs: Mapping[str, SlurmJob]
    failed: frozenset[str]
    draining: frozenset[str]
    claims: dict[str, Claim] = field(default_factory=dict)
    withheld: dict[str, Note] = field(default_factory=dict)
    """Jobs that opted in and cannot be placed now, with the reason."""
    strangers: dict[str, list[SlurmJob]] = field(default_factory=dict)
    """By node, the protected jobs that the adapter did not place."""
    guests: dict[str, list[SlurmJob]] = field(default_factory=dict)
    """By node, the borrowers that the adapter did not place."""


def survey(
    jobs: Mapping[str, SlurmJob],
    health: Health,
    fleet: Fleet,
    settings: Settings,
    set_aside: Mapping[str, str],
    now: float,
) -> Survey:
    """`set_aside` has the reason for each job that Slurm lately would not start."""
    pool = frozenset(fleet.topology.nodes)
    in_use = {node for job in jobs.values() if job.phase is Phase.RUNNING for node in job.nodes}
    bad = (health.failed | (pool - health.listed)) & pool
    # Slurm takes a node that is down from its jobs. Until then it has only missed a ping or been
    # marked as failing, which is no reason to restart a job: SlurmdTimeout decides.
    result = Survey(jobs, failed=bad - in_use, draining=(health.draining & pool) | (bad & in_use))
    for job in jobs.values():
        verdict = _judge(job, result.failed, fleet, settings, set_aside.get(job.id), now)
        if isinstance(verdict, Claim):
            result.claims[job.id] = verdict
        elif job.phase is Phase.PENDING:
            if verdict:
                result.withheld[job.id] = verdict
        else:
            others = result.guests if settings.is_borrower(job) else result.strangers
            for node in pool.intersection(job.nodes):
                others.setdefault(node, []).append(job)
    return result


def _judge(
    job: SlurmJob,
    failed: frozenset[str],
    fleet: Fleet,
    settings: Settings,
    set_aside: str | None,
    now: float,
) -> Claim | Note | None:
    """A claim, the reason why there is none yet, or None for a job that is not ours."""
    if not opted_in(job) or not settings.serves(job) or is_newer(job.admin_comment):
        return None
    note = parse_note(job.admin_comment)
    ranks = note.ranks if note else ()
    if job.phase is Phase.PENDING:
        if job.reason in _PAUSED or job.state in _PAUSED:
            return None
    elif not _is_where_noted(job, ranks, failed):
        return None
    try:
        if job.max_node_count > job.node_count and not ranks:
            raise InvalidValueError("a running job cannot grow on Slurm, so give one node count")
        # After any other note, the lists are the adapter's own.
        if job.names_nodes and (note is None or note.kind == "refused"):
            raise InvalidValueError("rackslice chooses the nodes; remove --nodelist and --exclude")
        # Slurm's count drops as a job leaves its nodes, or loses one under --no-kill.
        request = request_of(job, len(ranks) or job.node_count, fleet, settings)
    except RacksliceError as error:
        return Note("refused", str(error))
    if job.phase is Phase.PENDING:
        if set_aside:
            return Note("waiting", set_aside)
        if job.dependency and not ranks:
            return Note("waiting", "its dependency is not met")
        if (job.start_time or 0) > now and job.held and not job.restarts and not ranks:
            return Note("waiting", "its begin time has not come")
    return Claim(job, request, ranks)


def _is_where_noted(job: SlurmJob, ranks: Ranks, failed: frozenset[str]) -> bool:
    """False for a job that its owner released, moved or resized behind the adapter's back."""
    if not ranks or not set(job.nodes) <= set(ranks):
        return False
    return job.phase is Phase.LEAVING or set(ranks) - set(job.nodes) <= failed
