"""From a failure model to spares, standby and capacity, for one slice size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rackslice._planner.health import Health
from rackslice._planner.result import Sizing
from rackslice._planner.shape import Floats, Shape

# Rounding must not cost a slice when a chance is exactly the accepted risk.
_ROUNDING = 1e-9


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
    def stall_chances(self) -> Floats:
        """The chance that 0, 1, 2, ... standby slices a zone are too few. The last is 0."""
        held = {kind: kind.slices(self.slice_size, self.spares) for kind in self.shape}
        lost = self.health.lost({kind: slices[0] - slices for kind, slices in held.items()})
        # Summed from the far end, so that small chances keep their digits.
        return np.append(np.cumsum(lost[:0:-1])[::-1], 0.0).clip(0, 1)

    def stall_chance(self, standby: int) -> float:
        """The chance that this many standby slices, over all zones, are too few."""
        return float(self.stall_chances[min(standby // self.zones, len(self.stall_chances) - 1)])

    def sizing(self, risk: float) -> Sizing:
        standby = self.zones * int(np.argmax(self.stall_chances <= risk * (1 + _ROUNDING)))
        job_slices = self.slices - self.zones * np.arange(len(self.stall_chances))
        return Sizing(
            slice_size=self.slice_size,
            usable_nodes=usable_nodes(self.shape, self.health, self.slice_size),
            spares=self.spares,
            no_spare_chance=self._no_spare_chance(),
            short_racks=self._short_racks(),
            slices=self.slices,
            standby=standby,
            protected_nodes=(self.slices - standby) * self.slice_size,
            stall_chance=self.stall_chance(standby),
            one_job_standby=self.zones * int(np.argmax(job_slices * (1 - self.stall_chances))),
        )

    def _short_racks(self) -> float:
        short = 0.0
        for kind, racks in self.shape.items():
            held = kind.slices(self.slice_size, self.spares)
            short += racks * float(self.health.down(kind) @ (held < held[0]))
        return short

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
