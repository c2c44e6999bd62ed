"""Benchmarks with a fleet of their own: a million tasks, many victims, and a snapshot."""

from collections.abc import Iterator
from itertools import count, islice
from random import Random
from time import perf_counter_ns

from rackslice import ActionKind, Decision, Job, Policy, Scheduler, Topology
from rackslice._bench.fleets import SLICE_SIZE, Fleet
from rackslice._bench.timing import (
    Trial,
    Trials,
    endless,
    read_nothing,
    require,
    sample,
)
from rackslice._formats.text.source import paused_collector

TASKS_PER_CYCLE = 1_000
GPUS_PER_RACK = SLICE_SIZE * 4
IDLE_CYCLES = 100_000


def one_gpu_tasks() -> Iterator[Job]:
    return (Job(f"task-{serial}", gpus=1) for serial in count())


def scheduler_for_tasks(tasks: int) -> Scheduler:
    """A fleet that this many protected tasks fill exactly."""
    require(tasks % GPUS_PER_RACK == tasks % TASKS_PER_CYCLE == 0, "whole racks and cycles")
    return Scheduler(Topology.nvl72(tasks // GPUS_PER_RACK))


def _read_job_and_node(decision: Decision) -> None:
    for action in decision.actions:
        action.job, action.new  # noqa: B018


class TaskFlood:
    """As many one-GPU tasks in the queue as on the fleet, which is full. Random ones end."""

    def __init__(self, tasks: int) -> None:
        self._tasks = tasks
        self._scheduler = scheduler_for_tasks(tasks)
        self._arrivals = one_gpu_tasks()
        self._running: list[str] = []
        self._clock = map(float, count())
        self._random = Random(0)

    def _cycle(self, read=read_nothing) -> Trials:
        decision = yield Trial(self._scheduler.cycle, (next(self._clock),), read)
        started = [action.job for action in decision.actions if action.kind is ActionKind.START]
        require(len(started) == TASKS_PER_CYCLE, f"{TASKS_PER_CYCLE} starts, not {len(started)}")
        self._running += started

    def _submit_batch(self) -> None:
        for job in islice(self._arrivals, TASKS_PER_CYCLE):
            self._scheduler.submit(job)

    def filling(self) -> Trials:
        """From an empty fleet to a full one, through every growth of the core's tables."""
        while len(self._running) < self._tasks:
            self._submit_batch()
            yield from self._cycle()

    def queueing(self) -> Trials:
        for job in islice(self._arrivals, self._tasks):
            yield Trial(self._scheduler.submit, (job,), read_nothing)

    def turning_over(self, cycles: int) -> Trials:
        """Cycles whose actions are not read alternate with cycles whose actions are."""
        running = self._running
        for read in [read_nothing, _read_job_and_node] * cycles:
            for _ in range(TASKS_PER_CYCLE):
                index = self._random.randrange(len(running))
                running[index], running[-1] = running[-1], running[index]
                self._scheduler.release(running.pop())
            self._submit_batch()
            yield from self._cycle(read)

    def idling(self) -> Trials:
        require(len(self._scheduler.jobs) == 2 * self._tasks, "a full fleet and a full queue")
        while True:
            decision = yield Trial(self._scheduler.cycle, (next(self._clock),), read_nothing)
            require(not decision.actions, "an idle cycle to do nothing")


def task_flood(tasks: int, cycles: int) -> dict[str, list[int]]:
    flood = TaskFlood(tasks)
    times = {"tasks-fill": sample(flood.filling(), tasks)}
    times["tasks-submit"] = sample(flood.queueing(), tasks)
    both = sample(flood.turning_over(cycles), 2 * cycles)
    times["tasks-cycle"], times["tasks-cycle-read"] = both[::2], both[1::2]
    times["tasks-idle"] = sample(flood.idling(), IDLE_CYCLES)
    return times


def preemptions(slices: int) -> Trials:
    """112 full racks run 700 jobs of low priority, and an urgent job arrives."""
    topology, random = Topology.nvl72(112), Random(0)

    def one_round() -> Trials:
        scheduler = Scheduler(topology, Policy(preempt=True))
        for rack, nodes in enumerate(topology.racks.values()):
            cuts = sorted(random.sample(range(1, SLICE_SIZE), 6 if rack % 4 == 0 else 5))
            for first, end in zip([0, *cuts], [*cuts, SLICE_SIZE], strict=True):
                job = Job(f"low-{rack}-{first}", end - first, priority=random.randrange(3))
                scheduler.adopt(job, nodes[first:end])
        require(len(scheduler.jobs) == 700, "700 possible victims")
        decision = yield Trial(scheduler.place, (Job("urgent", slices * SLICE_SIZE, priority=9),))
        kinds = {action.kind for action in decision.actions}
        require(kinds == {ActionKind.EVICT, ActionKind.START}, "evictions and a start")

    return endless(one_round)


def snapshot_and_restore(racks: int) -> dict[str, float]:
    scheduler = Fleet(racks, "fragmented").scheduler
    with paused_collector():
        start = perf_counter_ns()
        data = scheduler.snapshot()
        middle = perf_counter_ns()
        restored = Scheduler.restore(data)
        end = perf_counter_ns()
    require(restored.snapshot() == data, "the restored scheduler to hold the same state")
    return {"snapshot_ns": middle - start, "restore_ns": end - middle, "snapshot_bytes": len(data)}
