"""The loops whose instructions are counted. It avoids NumPy, which loads slowly under Valgrind."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import Any

from benches.speed.bad_fleets import BAD_FLEETS, BadFleet
from rackslice import ActionKind, Decision, Job, Scheduler, Topology
from rackslice._bench.fleets import SLICE_SIZE, Fleet
from rackslice._bench.timing import read_actions, require
from rackslice._formats.text.source import paused_collector

CALLS = 200
ROUNDS = 50

Calls = list[tuple[Callable[..., Decision], tuple[Any, ...]]]


@contextmanager
def counted(calls: int) -> Iterator[None]:
    os.getppid()
    yield
    os.getppid()
    print(calls)


def pair(fleet: Fleet) -> None:
    """A slice's release and place, with nothing read."""
    release, place = fleet.scheduler.release, fleet.scheduler.place
    pairs = [(job.name, job) for job in fleet.random.choices(fleet.running, k=CALLS)]
    with counted(CALLS):
        for name, job in pairs:
            release(name)
            place(job)
    require(len(fleet.scheduler.jobs) == len(fleet.running), "every slice to be placed again")


def _place(fleet: Fleet, nodes: int) -> None:
    """A placement with its actions read, and the release that undoes it."""
    release, place, job = fleet.scheduler.release, fleet.scheduler.place, Job("hot", nodes)
    with counted(CALLS):
        for _ in range(CALLS):
            read_actions(place(job))
            release("hot")


def swap(fleet: Fleet) -> None:
    scheduler = fleet.scheduler
    jobs = fleet.random.sample(fleet.running, min(CALLS, len(fleet.running)))
    first, *nodes = (scheduler.nodes_of(job.name)[3] for job in jobs)
    (action,) = scheduler.fail(first).actions
    require(action.kind is ActionKind.SWAP, "a swap")
    with counted(len(nodes)):
        for node in nodes:
            read_actions(scheduler.fail(node))


def refuse(fleet: Fleet) -> None:
    place = fleet.scheduler.place
    job = Job("hot", (fleet.scheduler.capacity() + 1) * SLICE_SIZE)
    with counted(CALLS):
        for _ in range(CALLS):
            decision = place(job)
    require(not decision, "a refusal")


def task(fleet: Fleet) -> None:
    """One task's share of a cycle that admits many."""
    for serial in range(CALLS):
        fleet.scheduler.submit(Job(f"task-{serial}", gpus=1))
    with counted(CALLS):
        decision = fleet.scheduler.cycle(1.0)
    require(len(decision.actions) == CALLS, "every task to start")


def idle_cycle(fleet: Fleet) -> None:
    """The queue is as long as the fleet has racks, and none of it fits."""
    scheduler = fleet.scheduler
    for _ in range(scheduler.capacity() + fleet.racks):
        scheduler.submit(fleet.new_job(SLICE_SIZE))
    scheduler.cycle(0.0)
    times = [float(now) for now in range(CALLS)]
    with counted(CALLS):
        for now in times:
            decision = scheduler.cycle(now)
    require(not decision.actions, "an idle cycle to do nothing")


LOOPS = {
    "pair": pair,
    "place-16": lambda fleet: _place(fleet, 16),
    "place-256": lambda fleet: _place(fleet, 256),
    "swap": swap,
    "refuse": refuse,
    "task": task,
    "idle-cycle": idle_cycle,
}


def _record(rehearsal: BadFleet, twin: BadFleet) -> tuple[Calls, list[Decision]]:
    """From now on, list the rehearsal's calls, as calls of the twin, and its decisions.

    Replaying them leaves the benchmark's own choices and checks out of the count. A restored
    snapshot would not do for the twin, since it need not remember which searches have failed.
    """
    calls: Calls = []
    decisions: list[Decision] = []

    def observer(
        row: str | None, method: Callable[..., Decision], arguments: tuple[Any, ...]
    ) -> Decision:
        calls.append((getattr(twin.scheduler, method.__name__), arguments))
        decisions.append(method(*arguments))
        return decisions[-1]

    rehearsal.observer = observer
    return calls, decisions


def _replay(calls: Calls, units: int, rehearsal: BadFleet, twin: BadFleet) -> None:
    with counted(units):
        for method, arguments in calls:
            read_actions(method(*arguments))
    require(twin.scheduler.snapshot() == rehearsal.scheduler.snapshot(), "a faithful replay")


def in_bad_state(state: str, racks: int) -> None:
    """The mean call of the state's rounds, with its actions read."""
    rehearsal, twin = BAD_FLEETS[state](racks), BAD_FLEETS[state](racks)
    for fleet in (rehearsal, twin):
        fleet.enter()
        fleet.round()
    calls, _ = _record(rehearsal, twin)
    for _ in range(ROUNDS):
        rehearsal.round()
    _replay(calls, len(calls), rehearsal, twin)


def outage(state: str, racks: int) -> None:
    """One action's share of the outage that brings the state about, and of the first cycle."""
    rehearsal, twin = BAD_FLEETS[state](racks), BAD_FLEETS[state](racks)
    calls, decisions = _record(rehearsal, twin)
    rehearsal.enter()
    _replay(calls, sum(len(decision.actions) for decision in decisions), rehearsal, twin)


def task_backlog(racks: int) -> None:
    """One task's share of a cycle that refills a fleet full of tasks, with more still queued."""
    scheduler, running = Scheduler(Topology.nvl72(racks)), racks * SLICE_SIZE * 4
    for serial in range(running + 2 * CALLS):
        scheduler.submit(Job(f"task-{serial}", gpus=1))
    scheduler.cycle(0.0)
    for serial in Random(0).sample(range(running), CALLS):
        scheduler.release(f"task-{serial}")
    with counted(CALLS):
        decision = scheduler.cycle(1.0)
    require(len(decision.actions) == CALLS, "a task to start for each that has ended")


BAD_STATE_LOOPS: dict[str, Callable[[int], None]] = {
    "stalled": partial(in_bad_state, "stalled"),
    "shrunk": partial(in_bad_state, "shrunk"),
    "draining": partial(in_bad_state, "draining"),
    "useless-victims": partial(in_bad_state, "useless-victims"),
    "queue-preempt-defrag": partial(in_bad_state, "queue-preempt-defrag"),
    "repairs": partial(in_bad_state, "repairs"),
    "huge-job": partial(in_bad_state, "huge-job"),
    "huge-job-outage": partial(outage, "huge-job"),
    "mixed-outage": partial(outage, "mixed-outage"),
    "task-backlog": task_backlog,
}

if __name__ == "__main__":
    with paused_collector():
        for case in sys.argv[1:]:
            name, racks = case.split(":")
            if name in BAD_STATE_LOOPS:
                BAD_STATE_LOOPS[name](int(racks))
            else:
                LOOPS[name](Fleet(int(racks), "half", sizes=[SLICE_SIZE]))
