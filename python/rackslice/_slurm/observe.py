"""One look at Slurm, sorted into nodes, the adapter's jobs and foreign jobs, for the reconciler."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from rackslice import InvalidValueError, Job, RacksliceError
from rackslice._formats.health import Health as NodeStates
from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.work import Ranks, Work
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.notes import Note, is_newer, parse_note
from rackslice._slurm.pool import Pool
from rackslice._slurm.requests import opted_in, request_of
from rackslice._slurm.settings import Settings
from rackslice.host import Health

# In the scheduler, foreign jobs are recorded node by node, under these prefixes.
FOREIGN = "others-on-"
FOREIGN_BORROWERS = "borrowers-on-"
# Holds that only an administrator should lift.
_PAUSED = ("JobHeldAdmin", "JobHoldMaxRequeue", "SPECIAL_EXIT", "RESV_DEL_HOLD")


@dataclass(frozen=True)
class ManagedJob:
    """A job that the adapter places."""

    job: SlurmJob
    request: Job
    ranks: Ranks
    """What its note says; empty if it has not been placed."""


@dataclass
class Survey:
    """What is really there."""

    jobs: Mapping[str, SlurmJob]
    down: frozenset[str]
    """Unusable nodes on which no job runs any more."""
    doubtful: frozenset[str]
    """Nodes that have missed a ping or are marked as failing, and on which a job still runs."""
    drained: frozenset[str]
    managed: dict[str, ManagedJob] = field(default_factory=dict)
    withheld: dict[str, Note] = field(default_factory=dict)
    """Jobs that opted in and cannot be placed now, with the reason."""
    foreign_jobs: dict[str, list[SlurmJob]] = field(default_factory=dict)
    """By node, the protected jobs that the adapter did not place."""
    foreign_borrowers: dict[str, list[SlurmJob]] = field(default_factory=dict)
    """By node, the borrowers that the adapter did not place."""


class Observer:
    """Tells one reconciler how each survey differs from the last."""

    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._topology = reconciler.scheduler.topology
        self._abnormal_nodes = frozenset(self._topology.nodes)
        self._foreign_nodes: set[str] = set()

    def report(self, survey: Survey) -> None:
        self._report_nodes(survey)
        self._report_foreign(survey)
        ledger = self._reconciler.ledger
        for name in [name for name in ledger.seen if name not in survey.managed]:
            self._reconciler.see_work(name, None)
        for name, managed in survey.managed.items():
            work = _work(managed, survey)
            if name in ledger.changed or work != ledger.seen.get(name):
                self._reconciler.see_work(name, work)
        ledger.changed.clear()

    def _report_nodes(self, survey: Survey) -> None:
        see_node, abnormal = self._reconciler.see_node, survey.down | survey.doubtful
        abnormal |= survey.drained
        for node in sorted(abnormal | self._abnormal_nodes):
            if node in survey.down:
                # Not cordoned too, or its rank would leave as in a drain, whatever the brake says.
                see_node(node, Health.BROKEN, "it is down")
            elif node in survey.doubtful:
                why = "it does not respond, or is failing"
                see_node(node, Health.DOUBTFUL, why, cordoned=node in survey.drained)
            else:
                see_node(node, Health.OK, cordoned=node in survey.drained)
        self._abnormal_nodes = abnormal

    def _report_foreign(self, survey: Survey) -> None:
        """squeue does not say which GPUs a job has, so foreign jobs get all that ours leave."""
        whole = self._topology.gpus_per_node
        # A borrower on a drained node is in nobody's way, and must not be evicted at the deadline.
        nodes = survey.foreign_jobs.keys() | (survey.foreign_borrowers.keys() - survey.drained)
        ours = Counter[str]()
        for managed in survey.managed.values():
            if managed.job.phase is not Phase.PENDING:
                for node in nodes.intersection(managed.ranks):
                    ours[node] += managed.request.gpus or whole
        for node in sorted(nodes | self._foreign_nodes):
            gpus = max(whole - ours[node], 0) if node in nodes else 0
            self._reconciler.see_foreign(node, gpus, borrows=node not in survey.foreign_jobs)
        self._foreign_nodes = nodes


def survey(
    jobs: Mapping[str, SlurmJob],
    states: NodeStates,
    pool: Pool,
    settings: Settings,
    set_aside: Mapping[str, str],
    now: float,
) -> Survey:
    """`set_aside` has the reason for each job that Slurm lately would not start."""
    nodes = frozenset(pool.topology.nodes)
    in_use = {node for job in jobs.values() if job.phase is Phase.RUNNING for node in job.nodes}
    bad = (states.failed | (nodes - states.listed)) & nodes
    # Slurm takes a node that is down from its jobs. Until then it has only missed a ping or been
    # marked as failing, which is no reason to restart a job: SlurmdTimeout decides.
    result = Survey(jobs, down=bad - in_use, doubtful=bad & in_use, drained=states.draining & nodes)
    for job in jobs.values():
        verdict = _judge(job, result.down, pool, settings, set_aside.get(job.id), now)
        if isinstance(verdict, ManagedJob):
            result.managed[job.id] = verdict
        elif job.phase is Phase.PENDING:
            if verdict:
                result.withheld[job.id] = verdict
        else:
            others = result.foreign_borrowers if settings.is_borrower(job) else result.foreign_jobs
            for node in nodes.intersection(job.nodes):
                others.setdefault(node, []).append(job)
    return result


def _work(managed: ManagedJob, survey: Survey) -> Work:
    # One that is leaving counts as running: it may have ended, and then needs no other node.
    is_pending = managed.job.phase is Phase.PENDING
    seats = () if is_pending else enumerate(managed.ranks)
    return Work(
        request=managed.request,
        is_fresh=is_pending and not managed.ranks,
        can_reshape=True,
        noted=managed.ranks,
        running=frozenset((rank, node) for rank, node in seats if node and node not in survey.down),
    )


def _judge(
    job: SlurmJob,
    down: frozenset[str],
    pool: Pool,
    settings: Settings,
    set_aside: str | None,
    now: float,
) -> ManagedJob | Note | None:
    """A job to place, the reason why it is not placed yet, or None for a job that is not ours."""
    if not opted_in(job) or not settings.serves(job) or is_newer(job.admin_comment):
        return None
    note = parse_note(job.admin_comment)
    ranks = note.ranks if note else ()
    if job.phase is Phase.PENDING:
        if job.reason in _PAUSED or job.state in _PAUSED:
            return None
    elif not _is_where_noted(job, ranks, down):
        return None
    try:
        if job.max_node_count > job.node_count and not ranks:
            raise InvalidValueError("a running job cannot grow on Slurm, so give one node count")
        # After any other note, the lists are the adapter's own.
        if job.names_nodes and (note is None or note.kind == "refused"):
            raise InvalidValueError("rackslice chooses the nodes; remove --nodelist and --exclude")
        # Slurm's count drops as a job leaves its nodes, or loses one under --no-kill.
        request = request_of(job, len(ranks) or job.node_count, pool, settings)
    except RacksliceError as error:
        return Note("refused", str(error))
    if job.phase is Phase.PENDING:
        if set_aside:
            return Note("waiting", set_aside)
        if job.dependency and not ranks:
            return Note("waiting", "its dependency is not met")
        if (job.start_time or 0) > now and job.held and not job.restarts and not ranks:
            return Note("waiting", "its begin time has not come")
    return ManagedJob(job, request, ranks)


def _is_where_noted(job: SlurmJob, ranks: Ranks, down: frozenset[str]) -> bool:
    """False for a job that its owner released, moved or resized behind the adapter's back."""
    if not ranks or not set(job.nodes) <= set(ranks):
        return False
    return job.phase is Phase.LEAVING or set(ranks) - set(job.nodes) <= down
