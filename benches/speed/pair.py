"""A slice's release and place, beside the floor for Python: a dict's pop and insert."""

from collections.abc import Callable
from statistics import median
from time import perf_counter_ns
from typing import NamedTuple

from rackslice import Job
from rackslice._bench.fleets import SLICE_SIZE, Fleet
from rackslice._bench.timing import require
from rackslice._formats.text.source import paused_collector

PAIRS_PER_ROUND = 2_000

Pairs = list[tuple[str, Job]]


class PairCost(NamedTuple):
    pair_ns: float
    floor_ns: float


class PairBench:
    """A fleet of one-slice jobs, and a dict of their names, each visited in random order."""

    def __init__(self, racks: int, state: str) -> None:
        self._fleet = Fleet(racks, state, sizes=[SLICE_SIZE])
        self._names = [job.name for job in self._fleet.running]
        # With jobs as its values, the dict would pay for freeing them.
        self._table = dict.fromkeys(self._names)

    def draw(self) -> Pairs:
        # A host has the request in hand, so the job is new; the scheduler's own data stays cold.
        names = self._fleet.random.choices(self._names, k=PAIRS_PER_ROUND)
        return [(name, Job(name, SLICE_SIZE)) for name in names]

    def release_and_place(self, pairs: Pairs) -> None:
        release, place = self._fleet.scheduler.release, self._fleet.scheduler.place
        for name, job in pairs:
            release(name)
            place(job)

    def pop_and_insert(self, pairs: Pairs) -> None:
        table = self._table
        pop = table.pop
        for name, _ in pairs:
            pop(name)
            table[name] = None

    def check(self) -> None:
        scheduler = self._fleet.scheduler
        require(set(scheduler.jobs) == set(self._table), "every slice to be placed again")
        scheduler.audit()


def _each_ns(loop: Callable[[Pairs], None], pairs: Pairs) -> float:
    start = perf_counter_ns()
    loop(pairs)
    return (perf_counter_ns() - start) / len(pairs)


def measure(benches: dict[int, PairBench], rounds: int) -> dict[int, PairCost]:
    """The median round. The loops take turns, so that a change in load touches them all alike."""
    times: dict[int, list[PairCost]] = {racks: [] for racks in benches}
    with paused_collector():
        for _ in range(rounds // 10 or 1):
            for racks, bench in benches.items():
                for _ in range(10):
                    pairs = bench.draw()
                    pair_ns = _each_ns(bench.release_and_place, pairs)
                    floor_ns = _each_ns(bench.pop_and_insert, pairs)
                    times[racks].append(PairCost(pair_ns, floor_ns))
    for bench in benches.values():
        bench.check()
    return {
        racks: PairCost(*map(median, zip(*costs, strict=True))) for racks, costs in times.items()
    }
