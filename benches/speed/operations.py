"""The operations that the suite times on every fleet, beyond those of `rackslice bench`."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np

from rackslice import ActionKind, Decision, Group, Job, Reason
from rackslice._bench import operations as basic
from rackslice._bench.fleets import (
    RACK_SIZE,
    RACKS_PER_BLOCK,
    SLICE_SIZE,
    STATES,
    Fleet,
    node_names,
)
from rackslice._bench.operations import Operation, place, require_kinds, trials_of, victims
from rackslice._bench.timing import Trial, Trials, read_nothing, require

JOBS_PER_CYCLE = 10
DEFRAG_BUDGET_NODES = 64


def idle_nodes(fleet: Fleet) -> np.ndarray:
    """By rack and node: is it healthy and free?"""
    occupancy = fleet.scheduler.occupancy()
    return (~occupancy.failed & (occupancy.gpus_protected == 0)).reshape(-1, RACK_SIZE)


def too_many_nodes(fleet: Fleet) -> int:
    """The smallest request that even a scheduler which keeps no spares must refuse."""
    return (int((idle_nodes(fleet).sum(axis=1) >= SLICE_SIZE).sum()) + 1) * SLICE_SIZE


def _read_reason(decision: Decision) -> Reason | None:
    return decision.refusal and decision.refusal.reason


def _refusals(fleet: Fleet, job: Job) -> Trials:
    while True:
        require(not (yield Trial(fleet.scheduler.place, (job,), _read_reason)), "a refusal")


def refuse(fleet: Fleet) -> Trials:
    return _refusals(fleet, Job("refused", too_many_nodes(fleet)))


def refuse_block(fleet: Fleet) -> Trials:
    """One slice more than the emptiest block has room for."""
    racks = np.flatnonzero(fleet.scheduler.occupancy().room >= SLICE_SIZE)
    slices = int(np.bincount(racks // RACKS_PER_BLOCK, minlength=1).max()) + 1
    return _refusals(fleet, Job("refused", slices * SLICE_SIZE, within="block"))


def place_group(fleet: Fleet, within: str | None = None) -> Trials:
    """Eight jobs of the fleet's usual sizes, up to a slice."""
    scheduler, sizes = fleet.scheduler, (16, 16, 8, 8, 4, 2, 1, 1)

    def new_group() -> Group:
        jobs = [Job(fleet.fresh_name(), nodes) for nodes in sizes]
        return Group(fleet.fresh_name(), jobs, within=within)

    # Like `place`, it leaves its groups for a while, so that each lands on racks of its own.
    while not scheduler.explain(new_group()).refusal:
        wave = [new_group() for _ in range(min(scheduler.capacity() // 16 + 1, 500))]
        for group in wave:
            if (yield Trial(scheduler.place, (group,))).refusal:
                break
        for group in wave:
            if group.jobs[0].name in scheduler.jobs:
                scheduler.release(group.name)


def place_avoiding(fleet: Fleet) -> Trials:
    """A slice that avoids 100 random nodes, so nearly as many racks."""
    scheduler, names = fleet.scheduler, node_names(fleet.racks)
    while scheduler.capacity():
        job = Job(fleet.fresh_name(), SLICE_SIZE, avoid=fleet.random.sample(names, 100))
        if (yield Trial(scheduler.place, (job,))):
            scheduler.release(job.name)


def swap_unread(fleet: Fleet) -> Trials:
    for _, node in victims(fleet):
        require_kinds((yield Trial(fleet.scheduler.fail, (node,), read_nothing)), ActionKind.SWAP)


def swap_lent(fleet: Fleet) -> Trials:
    """Every spare of the victim's job runs one borrower of four GPUs."""
    scheduler = fleet.scheduler
    chosen = victims(fleet)
    for name in dict.fromkeys(job.name for job, _ in chosen):
        for spare in scheduler.spares_of(name):
            scheduler.adopt(Job(fleet.fresh_name(), gpus=4, preemptible=True), [spare])
    for _, node in chosen:
        decision = yield Trial(scheduler.fail, (node,))
        require_kinds(decision, ActionKind.EVICT, ActionKind.SWAP)


def fail_rack(fleet: Fleet) -> Trials:
    """Every healthy node of a rack in use fails at once, whether it holds a slice or many jobs."""
    scheduler, names = fleet.scheduler, node_names(fleet.racks)
    occupancy = scheduler.occupancy()
    racks = np.flatnonzero(occupancy.gpus_protected.reshape(-1, RACK_SIZE).any(axis=1)).tolist()
    fleet.random.shuffle(racks)
    for rack in racks:
        indexes = range(rack * RACK_SIZE, (rack + 1) * RACK_SIZE)
        nodes = tuple(names[index] for index in indexes if not occupancy.failed[index])
        decision = yield Trial(scheduler.fail, nodes)
        lost = {node for action in decision.actions for node in action.old}
        require(lost & set(nodes), "jobs to leave the failed rack")
        scheduler.repair(*nodes)


def defrag(fleet: Fleet, nodes: int) -> Trials:
    """Plan for a job that only fragmentation blocks. Each plan is applied, so no two are alike."""
    scheduler = fleet.scheduler
    for _ in range(scheduler.capacity()):
        scheduler.place(fleet.new_job(SLICE_SIZE))
    # A plan that finds nothing is timed too, unless the fleet has no holes to start with.
    if not scheduler.plan_defrag(Job("probe", nodes)):
        return
    while plan := (yield Trial(scheduler.plan_defrag, (fleet.new_job(nodes),))):
        require(scheduler.apply(plan), "a fresh plan to apply")


def defrag_racks(fleet: Fleet) -> Trials:
    """Plan with no job: free as many racks as the budget allows."""
    scheduler = fleet.scheduler
    plan_defrag = partial(scheduler.plan_defrag, max_nodes=DEFRAG_BUDGET_NODES)
    if not plan_defrag():
        return
    while plan := (yield Trial(plan_defrag, ())):
        before = scheduler.capacity()
        require(scheduler.apply(plan) and scheduler.capacity() > before, "a plan to free a rack")


def cycle(fleet: Fleet) -> Trials:
    """Ten jobs have ended and ten of the same sizes have arrived."""
    scheduler = fleet.scheduler
    for now in count(1):
        sizes = [fleet.release_one() for _ in range(min(JOBS_PER_CYCLE, len(fleet.running)))]
        arrivals = [fleet.new_job(nodes) for nodes in sorted(sizes, reverse=True)]
        for job in arrivals:
            scheduler.submit(job)
        decision = yield Trial(scheduler.cycle, (float(now),))
        require(decision.actions, "the cycle to start a job")
        fleet.running += arrivals


def cycle_backlog(fleet: Fleet) -> Trials:
    """A full fleet with a queue of one job a rack, so the head is blocked and backfill is at work.

    The jobs that ran before give way to jobs with durations, since backfill needs those.
    """
    scheduler, waiting = fleet.scheduler, {}

    def submit(nodes: int | None = None) -> None:
        job = fleet.new_job(nodes, duration_s=fleet.random.lognormvariate(8.3, 1.3))
        scheduler.submit(job)
        waiting[job.name] = job

    def started(decision: Decision) -> list[Job]:
        return [waiting.pop(action.job) for action in decision.actions]

    while fleet.running:
        submit(fleet.release_one())
    while jobs := started(scheduler.cycle(0.0)):
        fleet.running += jobs
        while len(waiting) < fleet.racks:
            submit()
    for now in count(1):
        for _ in range(min(JOBS_PER_CYCLE, len(fleet.running))):
            fleet.release_one()
        while len(waiting) < fleet.racks:
            submit()
        fleet.running += started((yield Trial(scheduler.cycle, (float(now),))))


OPERATIONS: dict[str, Operation] = {
    **basic.OPERATIONS,
    "swap-unread": swap_unread,
    "swap-lent": swap_lent,
    "place-16384": partial(place, nodes=16_384),
    "place-block": partial(place, nodes=64, within="block"),
    "place-group": place_group,
    "place-group-block": partial(place_group, within="block"),
    "place-avoiding": place_avoiding,
    "refuse": refuse,
    "refuse-block": refuse_block,
    "fail-rack": fail_rack,
    "defrag-16": partial(defrag, nodes=16),
    "defrag-64": partial(defrag, nodes=64),
    "defrag-racks": defrag_racks,
    "cycle": cycle,
    "cycle-backlog": cycle_backlog,
}


def states_for(operation: str) -> tuple[str, ...]:
    """A fleet filled in one go has nothing to defragment, and a backlog fills any fleet."""
    reshapes_fleet = operation.startswith("defrag") or operation == "cycle-backlog"
    return ("fragmented",) if reshapes_fleet else tuple(STATES)


def trials_on(names: list[str], racks: int, state: str) -> Iterator[tuple[str, Trials]]:
    """Each operation's trials. Those that only add jobs share a fleet, which is slow to build."""
    shared = None
    for name in names:
        if not name.startswith(("place", "release", "refuse")):
            yield name, trials_of(OPERATIONS[name], racks, state)
            continue
        shared = shared or Fleet(racks, state)
        yield name, OPERATIONS[name](shared)
        own = {job.name for job in shared.running}
        for added in shared.scheduler.jobs:
            if added not in own:
                shared.scheduler.release(added)
