"""Telling the scheduler what a survey found.

A turn usually brings a few events. When Slurm contradicts the scheduler instead, every job is
adopted afresh, exactly as after a restart, so there is one way of recovering and not many.
"""

from collections.abc import Collection
from contextlib import suppress

from rackslice import Action, ConflictError, Job, JobState, RacksliceError, Scheduler
from rackslice._slurm.jobs import Phase
from rackslice._slurm.notes import Note, Ranks
from rackslice._slurm.survey import Claim, Survey
from rackslice.host._health import sync_health

# Slurm lets jobs share nodes in ways that a `Job` cannot express, so work that the adapter did not
# place is recorded node by node, under these prefixes.
STRANGERS = "others-on-"
GUESTS = "borrowers-on-"


def follow(scheduler: Scheduler, survey: Survey, busy: Collection[str]) -> list[Action] | None:
    """Pass on what has changed, or return None if it is time to `rebuild`.

    `busy` names the jobs with unfinished actions, for which Slurm is expected to lag.
    """
    for name, claim in survey.claims.items():
        if name not in scheduler.jobs:
            if claim.ranks and name not in busy:
                return None
        elif not _same(scheduler.job(name).job, claim.request):
            return None
    strangers, guests = _stand_ins(scheduler, survey)
    present = survey.claims.keys() | strangers.keys() | guests.keys()
    actions = _release(scheduler, [name for name in scheduler.jobs if name not in present])
    try:
        _adopt_stand_ins(scheduler, strangers, STRANGERS)
    except ConflictError:
        return None
    _adopt_guests(scheduler, guests)
    return actions + sync_health(scheduler, failed=survey.failed, draining=survey.draining)


def forget(scheduler: Scheduler) -> None:
    """Drop every job, and keep the nodes' history."""
    _release(scheduler, list(scheduler.jobs))


def rebuild(scheduler: Scheduler, survey: Survey) -> list[Action]:
    """Start again from the jobs that Slurm has."""
    forget(scheduler)
    sync_health(scheduler, failed=survey.failed, draining=survey.draining)
    strangers, guests = _stand_ins(scheduler, survey)
    placed = [claim for claim in survey.claims.values() if claim.ranks]
    placed.sort(key=lambda claim: (claim.request.preemptible, -claim.request.priority))
    # Where two disagree, the first keeps the node: what runs comes before what is only noted.
    damaged = []
    for phase in (Phase.RUNNING, Phase.LEAVING, Phase.PENDING):
        if phase is Phase.PENDING:
            _adopt_stand_ins(scheduler, strangers, STRANGERS)
        damaged += [_adopt(scheduler, claim) for claim in placed if claim.job.phase is phase]
    _adopt_guests(scheduler, guests)
    # Recovery starts only now that every other node's holder is known. Borrowers go first, as
    # they would otherwise stand in the way.
    actions: list[Action] = []
    for request, ranks in sorted(
        filter(None, damaged), key=lambda pair: (not pair[0].preemptible, -pair[0].priority)
    ):
        actions += scheduler.adopt(request, ranks).actions
    return actions


def admit(scheduler: Scheduler, survey: Survey, now: float) -> list[Action]:
    """Queue the jobs that are new, and do what is due. A refusal goes to `survey.withheld`."""
    actions: list[Action] = []
    for name, claim in list(survey.claims.items()):
        if name not in scheduler.jobs:
            if claim.job.phase is Phase.PENDING:
                actions += _submit(scheduler, survey, claim)
        elif claim.job.phase is Phase.PENDING and not survey.draining.isdisjoint(
            scheduler.nodes_of(name)
        ):
            # It is between two runs, and Slurm would not start it on a draining node.
            actions += scheduler.checkpointed(name).actions
    return [*actions, *scheduler.cycle(now).actions]


def _submit(scheduler: Scheduler, survey: Survey, claim: Claim) -> tuple[Action, ...]:
    try:
        decision = scheduler.submit(claim.request)
    except RacksliceError as error:
        cause = str(error)
    else:
        if claim.job.id in scheduler.jobs:
            return decision.actions
        cause = str(decision.refusal)
    del survey.claims[claim.job.id]
    survey.withheld[claim.job.id] = Note("refused", cause)
    return ()


def _same(known: Job, request: Job) -> bool:
    """Slurm may rewrite the time limit as it starts a job, and that is no reason to rebuild."""
    return known == request or known.replace(duration_s=request.duration_s) == request


def _release(scheduler: Scheduler, names: list[str]) -> list[Action]:
    # Those that wait go first, or they would be given the nodes of the others.
    order = (JobState.QUEUED, JobState.STALLED, JobState.RUNNING)
    actions: list[Action] = []
    for name in sorted(names, key=lambda name: order.index(scheduler.job(name).state)):
        if name in scheduler.jobs:
            actions += scheduler.release(name).actions
    return actions


def _adopt(scheduler: Scheduler, claim: Claim) -> tuple[Job, Ranks] | None:
    """Adopt a whole job. Of one that has lost nodes, hold the rest, and return what to adopt."""
    request, topology = claim.request, scheduler.topology

    def is_usable(node: str | None) -> bool:
        with suppress(KeyError):
            if node is not None:
                status = scheduler.node(node)
                in_use = topology.gpus_per_node - status.gpus_free if status.jobs else 0
                wanted = request.gpus or topology.gpus_per_node
                return not status.failed and in_use + wanted <= topology.gpus_per_node
        return False

    ranks = tuple(node if is_usable(node) else None for node in claim.ranks)
    kept = [node for node in ranks if node is not None]
    if len(kept) == len(ranks):
        scheduler.adopt(request, ranks)
        return None
    if kept:
        scheduler.adopt(Job(request.name, len(kept), slice_size=1, managed=False), kept)
    return request, ranks


def _stand_ins(scheduler: Scheduler, survey: Survey) -> tuple[dict[str, Job], dict[str, Job]]:
    """For strangers and for guests, jobs that hold what the claims running there do not."""
    whole = scheduler.topology.gpus_per_node
    free = dict.fromkeys(sorted(survey.strangers.keys() | survey.guests.keys()), whole)
    for claim in survey.claims.values():
        if claim.job.phase is not Phase.PENDING:
            for node in claim.ranks:
                if node in free:
                    free[node] -= claim.request.gpus or whole
    strangers, guests = {}, {}
    for node, gpus in free.items():
        if gpus <= 0 or node in survey.failed:
            continue
        job = Job(STRANGERS + node, 1) if gpus == whole else Job(STRANGERS + node, gpus=gpus)
        if node in survey.strangers:
            strangers[job.name] = job.replace(managed=False)
        elif node not in survey.draining:
            guests[GUESTS + node] = job.replace(name=GUESTS + node, preemptible=True)
    return strangers, guests


def _adopt_stand_ins(scheduler: Scheduler, jobs: dict[str, Job], prefix: str) -> None:
    for name, job in jobs.items():
        if name not in scheduler.jobs or scheduler.job(name).job != job:
            scheduler.adopt(job, [name.removeprefix(prefix)])


def _adopt_guests(scheduler: Scheduler, guests: dict[str, Job]) -> None:
    for name, job in guests.items():
        # A guest has no say. If the node is promised to a job, that job's start requeues it.
        with suppress(ConflictError):
            _adopt_stand_ins(scheduler, {name: job}, GUESTS)
