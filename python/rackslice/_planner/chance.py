"""Health in closed form: nodes fail independently, at a level that may vary over time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rackslice._planner.health import Failures
from rackslice._planner.shape import Counts, Floats, RackKind, Shape
from rackslice._planner.sums import sum_distribution


class Spells(NamedTuple):
    """Good and bad times: a node's chance of being down in each, and their weights."""

    unavailability: Floats
    weight: Floats

    @classmethod
    def steady(cls, unavailability: float) -> Self:
        return cls(np.array([unavailability], dtype=np.float64), np.ones(1))


@dataclass(frozen=True)
class ChanceHealth:
    """A mixture of binomials, with whole-rack outages on top."""

    shape: Shape
    zones: int
    over_time: Spells
    at_failures: Spells
    """The same spells, weighted by the failures in them: failures crowd into the bad ones."""
    rack_unavailability: float = 0.0
    rack_failure_ratio: float = 0.0
    """A rack's rate of whole outages, over one node's rate of failures."""

    @classmethod
    def independent(cls, shape: Shape, zones: int, unavailability: float) -> Self:
        steady = Spells.steady(unavailability)
        return cls(shape, zones, steady, steady)

    def down(self, kind: RackKind) -> Floats:
        return self.over_time.weight @ self._down_by_spell(kind)

    def failures(self, kind: RackKind) -> Failures:
        before = np.arange(kind.nodes, dtype=np.int64)
        others_down = _binomial(kind.nodes - 1, self.at_failures.unavailability)
        single = kind.nodes * (self.at_failures.weight @ others_down)
        # Node failures come only from healthy nodes, so rack outages are scaled to match.
        healthy_share = 1 - float(self.over_time.weight @ self.over_time.unavailability)
        down = self.over_time.weight @ _binomial(kind.nodes, self.over_time.unavailability)
        return Failures(
            np.concatenate([before, before]),
            np.concatenate([before + 1, np.full_like(before, kind.nodes)]),
            np.concatenate([single * healthy_share, self.rack_failure_ratio * down[:-1]]),
        )

    def lost(self, loss: Mapping[RackKind, Counts]) -> Floats:
        down = {kind: self._down_by_spell(kind) for kind in self.shape}
        windows = []
        for spell, weight in enumerate(self.over_time.weight):
            terms = [
                (np.bincount(loss[kind], down[kind][spell]).astype(np.float64), racks // self.zones)
                for kind, racks in self.shape.items()
            ]
            low, cumulative = sum_distribution(terms)
            windows.append((low, weight * np.diff(cumulative**self.zones, prepend=0)))
        shares = np.zeros(max(low + len(window) for low, window in windows))
        for low, window in windows:
            shares[low : low + len(window)] += window
        return shares

    def _down_by_spell(self, kind: RackKind) -> Floats:
        down = _binomial(kind.nodes, self.over_time.unavailability) * (1 - self.rack_unavailability)
        down[:, -1] += self.rack_unavailability
        return down


def _binomial(nodes: int, chances: Floats) -> Floats:
    """One row for each chance. Racks are small, so the plain formula cannot overflow."""
    down = np.arange(nodes + 1)
    ways = np.array([float(math.comb(nodes, count)) for count in range(nodes + 1)])
    rows: Floats = ways * chances[:, None] ** down * (1 - chances[:, None]) ** (nodes - down)
    return rows
