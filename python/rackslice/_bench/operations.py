"""Placement, release and hot swap as trials. Each uses up the fleet that it is given."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from rackslice import ActionKind, Decision, Job
from rackslice._bench.fleets import RACK_SIZE, RACKS_PER_BLOCK, SLICE_SIZE, Fleet, node_names
from rackslice._bench.timing import Trial, Trials, endless, require

Operation = Callable[[Fleet], Trials]

_VICTIMS_AT_MOST = 10_000


def trials_of(operation: Operation, racks: int, state: str) -> Trials:
    """The operation's trials, on as many copies of the fleet as it takes."""
    return endless(lambda: operation(Fleet(racks, state)))


def require_kinds(decision: Decision, *kinds: ActionKind) -> None:
    found = tuple(action.kind for action in decision.actions)
    require(found == kinds, f"the actions {', '.join(kinds)}, not {', '.join(found) or 'none'}")


def _jobs_that_fit(fleet: Fleet, nodes: int, within: str | None) -> int:
    racks = np.flatnonzero(fleet.scheduler.occupancy().room >= SLICE_SIZE)
    by_domain = np.bincount(racks // RACKS_PER_BLOCK) if within else np.array([len(racks)])
    return int((by_domain // (nodes // SLICE_SIZE)).sum())


def _waves(fleet: Fleet, nodes: int, within: str | None) -> Iterator[list[Job]]:
    """Jobs that together take half of the room, so that each lands on racks of its own."""
    size = min((_jobs_that_fit(fleet, nodes, within) + 1) // 2, 2_000)
    while size:
        yield [Job(fleet.fresh_name(), nodes, within=within) for _ in range(size)]


def place(fleet: Fleet, nodes: int, within: str | None = None) -> Trials:
    scheduler = fleet.scheduler
    for wave in _waves(fleet, nodes, within):
        for job in wave:
            require_kinds((yield Trial(scheduler.place, (job,))), ActionKind.START)
        for job in wave:
            scheduler.release(job.name)


def release(fleet: Fleet, nodes: int) -> Trials:
    scheduler = fleet.scheduler
    for wave in _waves(fleet, nodes, None):
        for job in wave:
            scheduler.place(job)
        fleet.random.shuffle(wave)
        for job in wave:
            require_kinds((yield Trial(scheduler.release, (job.name,))), ActionKind.STOP)


def _slice_nodes(fleet: Fleet) -> Iterator[tuple[Job, str]]:
    """One random node of each whole slice, job by job in random order."""
    for job in fleet.random.sample(fleet.running, len(fleet.running)):
        if (job.nodes or 0) >= SLICE_SIZE:
            nodes = fleet.scheduler.nodes_of(job.name)
            for first in range(0, len(nodes), SLICE_SIZE):
                if node := nodes[first + fleet.random.randrange(SLICE_SIZE)]:
                    yield job, node


def victims(fleet: Fleet) -> list[tuple[Job, str]]:
    """Nodes to fail, with their jobs: each in a slice of its own, whose rack has a spare."""
    names = node_names(fleet.racks)
    down = fleet.scheduler.occupancy().failed.reshape(-1, RACK_SIZE).sum(axis=1)
    firsts = np.flatnonzero(down >= RACK_SIZE - SLICE_SIZE) * RACK_SIZE
    spareless = {name for first in firsts for name in names[first : first + RACK_SIZE]}
    candidates = (pair for pair in _slice_nodes(fleet) if pair[1] not in spareless)
    chosen = list(islice(candidates, _VICTIMS_AT_MOST))
    fleet.random.shuffle(chosen)
    return chosen


def swap(fleet: Fleet) -> Trials:
    for _, node in victims(fleet):
        require_kinds((yield Trial(fleet.scheduler.fail, (node,))), ActionKind.SWAP)


OPERATIONS: dict[str, Operation] = {
    "place-16": partial(place, nodes=16),
    "release-16": partial(release, nodes=16),
    "place-256": partial(place, nodes=256),
    "release-256": partial(release, nodes=256),
    "swap": swap,
}
