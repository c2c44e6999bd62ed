"""Seeded fleets under the default policy: half full, 95% full, or fragmented after churn."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from random import Random

from rackslice import Job, JobState, Scheduler, Topology

RACKS = (56, 560, 5_600, 56_000)
RACK_SIZE = 18
RACKS_PER_BLOCK = 16
SLICE_SIZE = 16

STATES = {"half": 0.5, "full": 0.95, "fragmented": 0.8}
"""The share of the nodes outside the reserve that jobs hold in each state."""

SHARED_MIX = (1,) * 40 + (2,) * 20 + (4,) * 15 + (8,) * 10 + (16,) * 8 + (64,) * 5 + (128,) * 2
"""Job sizes on a shared fleet, each as often as it occurs in a hundred jobs."""

_DOWN_SHARE = 0.02


@cache
def _topology(racks: int) -> Topology:
    return Topology.nvl72(racks, racks_per_block=RACKS_PER_BLOCK)


@cache
def node_names(racks: int) -> tuple[str, ...]:
    """Every node. The names come from a twin topology, so that reading them warms nothing."""
    return Topology.nvl72(racks, racks_per_block=RACKS_PER_BLOCK).nodes


class Fleet:
    """A scheduler in one of the `STATES`. The same arguments always give the same fleet."""

    def __init__(self, racks: int, state: str, sizes: Sequence[int] = SHARED_MIX) -> None:
        self.racks = racks
        self.state = state
        self.scheduler = Scheduler(_topology(racks))
        self.random = Random(0)
        self.running: list[Job] = []
        self._sizes = sizes
        self._names: Iterator[str] = (f"job-{serial}" for serial in count())
        wanted = round(racks * SLICE_SIZE * STATES[state])
        if state == "fragmented":
            self._churn(wanted)
        else:
            self._fill(wanted)

    def fresh_name(self) -> str:
        return next(self._names)

    def new_job(self, nodes: int | None = None, duration_s: float | None = None) -> Job:
        """A job of this size, or of one drawn from the mix. Those under a slice are movable."""
        nodes = nodes or self.random.choice(self._sizes)
        return Job(self.fresh_name(), nodes, movable=nodes < SLICE_SIZE, duration_s=duration_s)

    def release_one(self) -> int:
        """End a random job, and return how many nodes it had."""
        running = self.running
        index = self.random.randrange(len(running))
        running[index], running[-1] = running[-1], running[index]
        job = running.pop()
        self.scheduler.release(job.name)
        return job.nodes or 0

    def _start(self, nodes: int) -> bool:
        job = self.new_job(nodes)
        placed = bool(self.scheduler.place(job))
        if placed:
            self.running.append(job)
        return placed

    def _fill(self, wanted: int) -> None:
        smallest = min(self._sizes)
        while wanted >= smallest:
            nodes = self.random.choice(self._sizes)
            if nodes <= wanted and self._start(nodes):
                wanted -= nodes
            elif nodes == smallest:
                return

    def _churn(self, wanted: int) -> None:
        """Turn a full fleet's jobs over, fail some nodes, then end jobs all over the fleet.

        Churn with room to spare would pack the jobs tight again, and leave the holes in one place.
        """
        self._fill(self.racks * SLICE_SIZE)
        for _ in range(len(self.running)):
            nodes = self.random.choice(self._sizes)
            while not self._start(nodes) and self.running:
                self.release_one()
        names = node_names(self.racks)
        for node in self.random.sample(names, round(len(names) * _DOWN_SHARE)):
            self.scheduler.fail(node)
        held = sum(job.nodes or 0 for job in self.running)
        while held > wanted:
            held -= self.release_one()
        self._end_stalled_jobs()

    def _end_stalled_jobs(self) -> None:
        """A stalled job would claim what an operation releases, and so change its answer."""
        jobs, self.running = self.running, []
        for job in jobs:
            if self.scheduler.job(job.name).state is JobState.STALLED:
                self.scheduler.release(job.name)
            else:
                self.running.append(job)
