"""Health as it really was, for a fault log that names the nodes of the topology."""

from collections.abc import Mapping, Sequence

import numpy as np

from rackslice._planner.health import Failures
from rackslice._planner.history import History
from rackslice._planner.shape import Counts, Floats, RackKind


class ReplayHealth:
    """Counts over the log itself, so it sees whole-rack outages and racks that keep failing."""

    def __init__(self, history: History, rack: Counts, kinds: Sequence[RackKind]) -> None:
        """`rack[i]` is the rack of the history's change `i`, as an index into `kinds`."""
        self._history = history
        numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds))}
        kind_of_rack = np.array([numbers[kind] for kind in kinds])
        self._racks = dict(zip(numbers, np.bincount(kind_of_rack).tolist(), strict=True))

        by_rack = np.argsort(rack, kind="stable")
        # Every outage ends, so the running total is back at 0 where the next rack begins.
        self._down = np.empty_like(history.step)
        self._down[by_rack] = np.cumsum(history.step[by_rack])
        kind_of_change = kind_of_rack[rack[by_rack]]
        self._changes = {kind: by_rack[kind_of_change == n] for kind, n in numbers.items()}

    def down(self, kind: RackKind) -> Floats:
        changes = self._changes[kind]
        lasted_s = np.diff(self._history.time_s[changes], append=0.0)
        rack_s = np.bincount(self._down[changes], lasted_s, minlength=kind.nodes + 1)
        shares: Floats = rack_s / (self._history.span_s * self._racks[kind])
        # Differences that span two racks fell in this bin, as did no time before a first fault.
        shares[0] = 1 - shares[1:].sum()
        return shares

    def failures(self, kind: RackKind) -> Failures:
        changes = self._changes[kind]
        if not len(changes):
            return Failures(changes, changes, np.zeros(0))
        failed = self._history.step[changes] > 0
        # Nodes of one rack that fail at one instant are one failure, as they are to the scheduler.
        joined = failed[:-1] & failed[1:] & (np.diff(self._history.time_s[changes]) == 0)
        before = self._down[changes[failed & ~np.append(False, joined)]] - 1
        after = self._down[changes[failed & ~np.append(joined, False)]]
        return Failures(before, after, np.full(len(before), 1 / self._racks[kind]))

    def lost(self, loss: Mapping[RackKind, Counts]) -> Floats:
        step = np.zeros_like(self._down)
        for kind, changes in self._changes.items():
            after = self._down[changes]
            step[changes] = loss[kind][after] - loss[kind][after - self._history.step[changes]]
        return self._history.time_shares(step)
