"""One look at Slurm, sorted into nodes, the adapter's jobs and foreign jobs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rackslice import InvalidValueError, Job, Policy, RacksliceError
from rackslice._reconcile.work import Ranks
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.nodes import NodeStates
from rackslice._slurm.notes import Note, Terms, is_newer, parse_note
from rackslice._slurm.pool import Pool
from rackslice._slurm.requests import opted_in, request_of, terms_of
from rackslice._slurm.reservations import Barred, Reservations
from rackslice._slurm.settings import Settings

ARRIVING = "it is joining the queue"
"""While its note says so, a hold is still the one with which the job opted in."""
_NOT_PLACED = "Slurm started it and rackslice did not, so it has no spares; submit it with --hold"
# Holds that only an administrator should lift. The last is how squeue words JobHoldMaxRequeue.
_PAUSED = (
    *("JobHeldAdmin", "JobHoldMaxRequeue", "SPECIAL_EXIT", "RESV_DEL_HOLD"),
    "launch failure limit exceeded requeued held",
)


@dataclass(frozen=True)
class Site:
    """The setting in which jobs are judged."""

    pool: Pool
    settings: Settings
    policy: Policy
    reservations: Reservations
    now: float

    def is_gated(self, job: SlurmJob) -> bool:
        """Whether it waits in the reservation that never begins."""
        return job.reservation == self.settings.gate

    def is_ours(self, job: SlurmJob) -> bool:
        return opted_in(job) and self.settings.serves(job) and not is_newer(job.admin_comment)


@dataclass(frozen=True)
class ManagedJob:
    """A job that the adapter places, or one part of it."""

    job: SlurmJob
    request: Job
    ranks: Ranks
    """What its note says; empty if it has not been placed."""
    terms: Terms
    barred: Barred


@dataclass
class Survey:
    """What is really there. Jobs are listed by id."""

    site: Site
    jobs: Mapping[str, SlurmJob]
    down: frozenset[str]
    """Unusable nodes on which no job runs any more."""
    doubtful: frozenset[str]
    """Nodes that miss pings or are failing while a job still runs, and those in a strange state."""
    drained: frozenset[str]
    managed: dict[str, ManagedJob] = field(default_factory=dict)
    withheld: dict[str, Note] = field(default_factory=dict)
    """Jobs that opted in and cannot be placed now, with the reason."""
    foreign_jobs: dict[str, list[SlurmJob]] = field(default_factory=dict)
    """By node, the protected jobs that the adapter did not place."""
    foreign_borrowers: dict[str, list[SlurmJob]] = field(default_factory=dict)
    """By node, the borrowers that the adapter did not place."""

    @cached_property
    def parts(self) -> dict[str, list[SlurmJob]]:
        """By key. Only a heterogeneous job has several."""
        found: dict[str, list[SlurmJob]] = {}
        for job in self.jobs.values():
            found.setdefault(job.key, []).append(job)
        return found

    @cached_property
    def in_use(self) -> frozenset[str]:
        return frozenset(node for job in self.jobs.values() for node in job.nodes)

    @cached_property
    def being_left(self) -> frozenset[str]:
        leaving = (job for job in self.jobs.values() if job.phase is Phase.LEAVING)
        return frozenset(node for job in leaving for node in job.nodes)

    def workloads(self) -> dict[str, list[ManagedJob]]:
        """The managed jobs by key, each with its parts."""
        found: dict[str, list[ManagedJob]] = {}
        for managed in self.managed.values():
            found.setdefault(managed.job.key, []).append(managed)
        return found

    def withhold(self, key: str, kind: str, why: str) -> None:
        for job in self.parts[key]:
            self.managed.pop(job.id, None)
            self.withheld[job.id] = Note(kind, why, terms=terms_of(job))


def survey(
    jobs: Mapping[str, SlurmJob], states: NodeStates, site: Site, set_aside: Mapping[str, Note]
) -> Survey:
    """`set_aside` has, by key, the reason for each pending job that is not to be placed for now."""
    nodes = site.pool.nodes
    in_use = {node for job in jobs.values() if job.phase is Phase.RUNNING for node in job.nodes}
    bad = (states.failed | (nodes - states.listed)) & nodes
    # Slurm takes a node that is down from its jobs. Until then it has only missed a ping or been
    # marked as failing, which is no reason to restart a job: SlurmdTimeout decides.
    doubtful = (bad & in_use) | (states.strange & nodes - bad)
    result = Survey(site, jobs, bad - in_use, doubtful, states.drained & nodes)
    for key, parts in result.parts.items():
        verdict = _judge(parts, result.down, site, set_aside.get(key))
        if isinstance(verdict, list):
            result.managed.update((each.job.id, each) for each in verdict)
            continue
        if verdict:
            result.withhold(key, verdict.kind, verdict.message)
        for job in parts:
            _add_foreign(result, job, states.blocked)
    return result


def _add_foreign(result: Survey, job: SlurmJob, blocked: frozenset[str]) -> None:
    pool, is_borrower = result.site.pool, result.site.settings.is_borrower(job)
    nodes = set(pool.nodes.intersection(job.nodes)) if job.phase is not Phase.PENDING else set()
    if nodes and blocked:
        racks = [rack for rack in pool.topology.racks.values() if not nodes.isdisjoint(rack)]
        nodes.update(*map(blocked.intersection, racks))
    others = result.foreign_borrowers if is_borrower else result.foreign_jobs
    for node in nodes:
        others.setdefault(node, []).append(job)


def _judge(
    parts: list[SlurmJob], down: frozenset[str], site: Site, set_aside: Note | None
) -> list[ManagedJob] | Note | None:
    """A job to place, what its owner is told instead, or None for a job that is left alone."""
    if not site.is_ours(parts[0]):
        return None
    is_pending = all(job.phase is Phase.PENDING for job in parts)
    if not all(map(site.is_ours, parts)):
        advice = "all its parts must opt in, and be in the adapter's partitions"
        return Note("refused", advice) if is_pending else None
    noted = [note.ranks if (note := parse_note(job.admin_comment)) else () for job in parts]
    for job, ranks in zip(parts, noted, strict=True):
        if job.phase is Phase.RUNNING and not ranks:
            return Note("refused", _NOT_PLACED)
        if job.phase is not Phase.PENDING and not _is_where_noted(job, ranks, down):
            return None
        if job.phase is Phase.PENDING and job.held and site.is_gated(job):
            return Note("waiting", ARRIVING if is_held_for_us(job, site) else "it is held")
        if job.phase is Phase.PENDING and _is_paused(job):
            return None
    try:
        found = [
            _managed(job, ranks, all(noted), site) for job, ranks in zip(parts, noted, strict=True)
        ]
        if len({each.request.preemptible for each in found}) > 1:
            raise InvalidValueError("Slurm requeues all parts as one, so all must borrow, or none")
    except RacksliceError as error:
        return Note("refused", str(error)) if is_pending else None
    if set_aside and is_pending:
        return set_aside
    reasons = (_why_not_yet(each, site) for each in found if is_pending)
    return Note("waiting", why) if (why := next(filter(None, reasons), None)) else found


def _managed(job: SlurmJob, ranks: Ranks, is_placed: bool, site: Site) -> ManagedJob:
    terms = terms_of(job)
    request = request_of(job, terms, len(ranks), site.pool, site.settings, site.policy.spares)
    # A repair is a new start, for which Slurm counts the whole time limit again.
    barred = site.reservations.barred(terms.reservation, job.time_limit_s, site.pool.nodes)
    return ManagedJob(job, request, ranks if is_placed else (), terms, barred)


def _why_not_yet(managed: ManagedJob, site: Site) -> str | None:
    job = managed.job
    if why := site.reservations.why_closed(managed.terms.reservation):
        return why
    if job.dependency and not managed.ranks:
        return "its dependency is not met"
    if job.begin_time > site.now and not job.restarts and not managed.ranks:
        return "its begin time has not come"
    request, left = managed.request, len(site.pool.nodes) - len(managed.barred.nodes)
    if managed.barred.by and not managed.ranks and left < (request.min_nodes or request.nodes or 1):
        return f"too many {managed.barred}"
    return None


def is_held_for_us(job: SlurmJob, site: Site) -> bool:
    """Whether the hold on a pending job is the adapter's, or the one with which it opted in."""
    note = parse_note(job.admin_comment)
    is_arriving = note is not None and note.message == ARRIVING
    return job.held and not _is_paused(job) and (is_arriving or not site.is_gated(job))


def _is_paused(job: SlurmJob) -> bool:
    return job.state in _PAUSED or job.reason.replace("_", " ") in _PAUSED


def _is_where_noted(job: SlurmJob, ranks: Ranks, down: Collection[str]) -> bool:
    """False for a job that its owner released, moved or resized behind the adapter's back."""
    if not ranks or not set(job.nodes) <= set(ranks):
        return False
    return job.phase is Phase.LEAVING or all(it in down for it in set(ranks) - set(job.nodes))
