"""A fault log as a sequence of changes, and what it shows of good and bad spells."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from rackslice._planner.chance import ChanceHealth, Spells
from rackslice._planner.result import TraceSummary
from rackslice._planner.shape import Counts, Floats, Shape, nodes_of
from rackslice._planner.sums import sum_distribution

_MOST_SPELLS = 128
_GRID_STEPS = 512
_NEGLIGIBLE = 1e-10
_DAY_S = 86_400.0


class History(NamedTuple):
    """Nodes going down (+1) and coming back (-1), in order of time."""

    time_s: Floats
    node: Counts
    step: Counts
    span_s: float

    @classmethod
    def of(cls, node: Counts, start_s: Floats, end_s: Floats, span_s: float) -> Self:
        # At one instant: repairs, then outages of no length, each ended at once, then failures.
        # So a node whose outages touch is never counted twice.
        brief = end_s == start_s
        phase = np.stack([np.where(brief, 1, 2), np.where(brief, 1, 0)], axis=1).ravel()
        time_s = np.stack([start_s, end_s], axis=1).ravel()
        order = np.lexsort((phase, time_s))
        step = np.where(order % 2 == 0, 1, -1)
        return cls(time_s[order], node[order // 2], step, span_s)

    def time_shares(self, changes: Counts) -> Floats:
        """The share of the time that the running total of `changes` is 0, 1, 2, ..."""
        lasted_s = np.diff(self.time_s, prepend=0.0, append=self.span_s)
        return np.bincount(np.concatenate([[0], np.cumsum(changes)]), lasted_s) / self.span_s


def fit_spells(history: History, covered: int, shape: Shape, zones: int) -> ChanceHealth:
    """The health of a fleet that has the bad spells of the `covered` nodes, all at once."""
    others_down = np.bincount(np.cumsum(history.step)[history.step > 0] - 1)
    over_time = _spells(history.time_shares(history.step), covered)
    at_failures = _spells(others_down / others_down.sum(), max(covered - 1, 1))
    return ChanceHealth(shape, zones, over_time, at_failures)


def in_parts(health: ChanceHealth, covered: int) -> ChanceHealth:
    """The same, if each `covered` nodes have spells of their own, as in the simulator.

    Every rack has nodes of every part, so its nodes fail at the mean of the parts' levels.
    """
    parts = -(-nodes_of(health.shape) // covered)
    if parts == 1:
        return health
    others = (health.over_time, parts - 1)
    return replace(
        health,
        over_time=_mean_of([(health.over_time, parts)]),
        at_failures=_mean_of([(health.at_failures, 1), others]),
    )


def _mean_of(draws: Sequence[tuple[Spells, int]]) -> Spells:
    """The distribution of the mean level, over so many draws from each."""
    unit = max(float(spells.unavailability.max()) for spells, _ in draws) / _GRID_STEPS
    if not unit:
        return Spells.steady(0.0)
    terms = []
    for spells, count in draws:
        # A level is split between the two nearest steps, which keeps its mean.
        rest, below = np.modf(spells.unavailability / unit)
        steps = np.concatenate([below, below + 1]).astype(np.int64)
        weights = np.concatenate([spells.weight * (1 - rest), spells.weight * rest])
        terms.append((np.bincount(steps, weights).astype(np.float64), count))
    low, cumulative = sum_distribution(terms)
    first, last = np.searchsorted(cumulative, [_NEGLIGIBLE, 1 - _NEGLIGIBLE])
    shares = np.diff(cumulative, prepend=0)[first : last + 1]
    level = (low + np.arange(first, last + 1)) * unit / sum(count for _, count in draws)
    return _binned(level.clip(0, 1), shares)


def _spells(shares: Floats, covered: int) -> Spells:
    """Turn the distribution of nodes down into that of the chance behind it.

    Even independent failures scatter the count. The binomials add that scatter again, so it
    is taken out here: the levels are drawn towards their mean until the model's variance is
    the trace's. A trace of independent failures is left with one level.
    """
    level = np.arange(len(shares)) / covered
    mean = float(shares @ level)
    variance = float(shares @ (level - mean) ** 2)
    by_chance = mean * (1 - mean) / covered
    if covered == 1 or variance <= by_chance:
        return Spells.steady(mean)
    scale = np.sqrt((variance - by_chance) / (1 - 1 / covered) / variance)
    return _binned((mean + scale * (level - mean)).clip(0, 1), shares)


def _binned(level: Floats, shares: Floats) -> Spells:
    # Half of the bins are of equal weight and half of equal width, so that neither the usual
    # days nor one rare, huge outage is blurred.
    position = np.cumsum(shares) + np.arange(len(shares)) / len(shares)
    bins = np.minimum(position * (_MOST_SPELLS / 2), _MOST_SPELLS - 1).astype(np.int64)
    weight = np.bincount(bins, shares)
    used = weight > 0
    return Spells(
        np.bincount(bins, shares * level)[used] / weight[used], weight[used] / weight.sum()
    )


def summarise(history: History, covered: int) -> TraceSummary:
    """The trace's own figures, beside what independent failures would give."""
    shares = history.time_shares(history.step)
    mean = float(shares @ np.arange(len(shares)))
    chance = min(mean / covered, 1.0)
    low, independent = sum_distribution([(np.array([1 - chance, chance]), covered)])
    return TraceSummary(
        nodes=covered,
        days=history.span_s / _DAY_S,
        outages=len(history.step) // 2,
        down_mean=mean,
        down_p99=int(np.searchsorted(np.cumsum(shares), 0.99)),
        down_p99_if_independent=low + int(np.searchsorted(independent, 0.99)),
        down_peak=len(shares) - 1,
    )
