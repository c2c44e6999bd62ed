"""From a failure model to spares, standby and capacity, for one slice size."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from rackslice._planner.health import Health
from rackslice._planner.result import Sizing
from rackslice._planner.shape import Counts, Floats, RackKind, Shape

# Rounding must not cost a slice when a chance is exactly the accepted risk.
_ROUNDING = 1e-9
# A failure pauses a whole job, so one job over a very large fleet would do little but restart.
_RACKS_PER_JOB = 64


def usual_jobs(racks: int) -> int:
    """How many training jobs are taken to fill a fleet, where nobody says."""
    return -(-racks // _RACKS_PER_JOB)


def usable_nodes(shape: Shape, health: Health, slice_size: int) -> float:
    """The mean number of healthy nodes that make whole slices."""
    return slice_size * sum(
        racks * float(health.down(kind) @ kind.slices(slice_size, 0))
        for kind, racks in shape.items()
    )


@dataclass(frozen=True)
class Layout:
    """A fleet filled with slices of one size, up to its reserve."""

    shape: Shape
    zones: int
    health: Health
    slice_size: int
    spares: int

    @cached_property
    def slices(self) -> int:
        """How many fit when every node is healthy."""
        return sum(
            racks * int(kind.slices(self.slice_size, self.spares)[0])
            for kind, racks in self.shape.items()
        )

    @cached_property
    def lost_slices(self) -> float:
        """The mean number of those that failures have broken."""
        return sum(
            racks * float(self.health.down(kind) @ self._loss[kind])
            for kind, racks in self.shape.items()
        )

    @cached_property
    def stall_chances(self) -> Floats:
        """The chance that 0, 1, 2, ... standby slices a zone are too few. The last is 0."""
        lost = self.health.lost(self._loss)
        # Summed from the far end, so that small chances keep their digits.
        return np.append(np.cumsum(lost[:0:-1])[::-1], 0.0).clip(0, 1)

    def stall_chance(self, standby: int) -> float:
        """The chance that this many standby slices, over all zones, are too few."""
        return float(self.stall_chances[self._index(standby)])

    def working_nodes(self, standby: int, jobs: int) -> float:
        """The mean number of nodes in running jobs, if `jobs` share the slices beside `standby`."""
        running = self._running_shares(jobs)[self._index(standby)]
        return float((self.slices - standby) * self.slice_size * running)

    def standby_within(self, risk: float) -> int:
        """The fewest standby slices that are too few for at most this share of the time."""
        return self.zones * int(np.argmax(self.stall_chances <= risk * (1 + _ROUNDING)))

    def standby_for_most_work(self, jobs: int) -> int:
        """The standby that gives the most `working_nodes`. Of equals, the safest."""
        running = self._running_shares(jobs)
        work = (self.slices - self.zones * np.arange(len(running))) * running
        return self.zones * int(np.flatnonzero(work >= work.max() - _ROUNDING)[-1])

    def sizing(self, risk: float | None, jobs: int) -> Sizing:
        """Within `risk`, or without one for the most work."""
        standby = self.standby_for_most_work(jobs) if risk is None else self.standby_within(risk)
        return Sizing(
            slice_size=self.slice_size,
            usable_nodes=usable_nodes(self.shape, self.health, self.slice_size),
            spares=self.spares,
            no_spare_chance=self._no_spare_chance(),
            short_racks=self._short_racks(),
            slices=self.slices,
            standby=standby,
            free_standby=self.free_standby(standby),
            protected_nodes=(self.slices - standby) * self.slice_size,
            working_nodes=self.working_nodes(standby, jobs),
            stall_chance=self.stall_chance(standby),
            one_job_standby=self.standby_for_most_work(1),
        )

    def free_standby(self, standby: int) -> int:
        """The part of `standby` that is not in use on a usual day.

        A `Policy` keeps its standby free beside the slices that are broken at that moment. Given
        the whole count, it would refuse jobs of the planned size on all but a perfect day.
        """
        return max(standby - round(self.lost_slices), 0)

    @cached_property
    def _loss(self) -> dict[RackKind, Counts]:
        """The slices that a rack has lost, by the number of nodes down."""
        held = {kind: kind.slices(self.slice_size, self.spares) for kind in self.shape}
        return {kind: slices[0] - slices for kind, slices in held.items()}

    def _index(self, standby: int) -> int:
        return min(standby // self.zones, len(self.stall_chances) - 1)

    def _running_shares(self, jobs: int) -> Floats:
        """By standby a zone. Each slice beyond it stalls one of the jobs, any one alike."""
        jobs = max(min(jobs, self.slices), 1)
        spared = 1 - 1 / jobs
        # A job is stalled by the first slice beyond the standby, or else by one of the rest.
        stalled = accumulate(
            (self.stall_chances[::-1] / jobs).tolist(), lambda rest, first: first + spared * rest
        )
        return np.subtract(1, np.fromiter(stalled, np.float64)[::-1], dtype=np.float64)

    def _short_racks(self) -> float:
        return sum(
            racks * float(self.health.down(kind) @ (self._loss[kind] > 0))
            for kind, racks in self.shape.items()
        )

    def _no_spare_chance(self) -> float:
        hits = misses = 0.0
        for kind, racks in self.shape.items():
            before, after, weight = self.health.failures(kind)
            healthy = kind.healthy()
            working = self.slice_size * kind.slices(self.slice_size, self.spares)
            # The chance that every node lost was idle: a product of (idle - i) / (healthy - i).
            harmless = np.ones(len(before))
            for lost in range(int((after - before).max(initial=0))):
                going = after - before > lost
                left = healthy[before[going]] - lost
                harmless[going] *= (left - working[before[going]]).clip(min=0) / left
            hit = racks * weight * (1 - harmless)
            hits += float(hit.sum())
            misses += float(hit @ (healthy[after] < working[before]))
        return min(misses / hits, 1.0) if hits else 0.0
