"""Holding failures back while nodes go bad faster than hardware does."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice

from rackslice import Action, Topology

# Kubernetes marks a dead block's nodes within half a minute, which is then recovered in two.
_CALM_S = 60


class Brake:
    """Watches one kind of bad news.

    A burst lasts while more than a few nodes a minute get that news or lose it. Each counts once,
    so that nodes which flap cannot keep a burst going.
    """

    def __init__(self, most_ranks: int) -> None:
        self._most_ranks = most_ranks
        self._rack_of: dict[str, str] = {}
        self._bad_in: Counter[str] = Counter()
        self._changes: dict[tuple[str, bool], tuple[float, str]] = {}
        self._disturbed: dict[tuple[str, int], float] = {}
        self._is_on = False

    def went_bad(self, node: str, rack: str, now: float, *, is_news: bool) -> None:
        self._rack_of[node] = rack
        self._bad_in[rack] += 1
        if is_news:
            self._changes.setdefault((node, True), (now, rack))

    def came_back(self, node: str, now: float) -> None:
        rack = self._rack_of.pop(node)
        self._bad_in[rack] -= 1
        if not self._bad_in[rack]:
            del self._bad_in[rack]
        self._changes.setdefault((node, False), (now, rack))

    def count(self, actions: Iterable[Action], now: float) -> None:
        """These followed from failures that it let pass."""
        self._disturbed.update(dict.fromkeys(_ranks(actions), now))

    def is_blackout(self, topology: Topology) -> bool:
        """A real outage follows the racks. What is in all of them has some other cause."""
        everywhere = len(self._bad_in) >= len(topology.racks)
        return everywhere and len(self._rack_of) > max(2, len(topology.nodes) / 2)

    def review(self, topology: Topology, now: float) -> bool:
        """Forget a burst that is over, and say whether there is one."""
        if not self._changes and not self._disturbed:
            self._is_on = False
            return False
        few = max(2, len(topology.nodes) // 2000)
        # A node has at most two entries, so this many are of more than a few nodes.
        latest = islice(reversed(self._changes.items()), 2 * few + 1)
        if len({node for (node, _), (time, _) in latest if now < time + _CALM_S}) > few:
            return True
        self._changes = {key: it for key, it in self._changes.items() if now < it[0] + _CALM_S}
        self._disturbed = {key: it for key, it in self._disturbed.items() if now < it + _CALM_S}
        self._is_on = False
        return False

    def holds(self, topology: Topology, rehearse: Callable[[], Iterable[Action]]) -> bool:
        """In a burst: would the failures that `rehearse` tries out do too much harm?"""
        if not self._is_on and len({rack for _, rack in self._changes.values()}) > 1:
            limit = max(self._most_ranks, len(topology.nodes) // 100)
            self._is_on = len(self._disturbed.keys() | _ranks(rehearse())) > limit
        self._is_on = self._is_on or self.is_blackout(topology)
        return self._is_on


def _ranks(actions: Iterable[Action]) -> set[tuple[str, int]]:
    """The ranks that lose their node."""
    return {
        (action.job, rank)
        for action in actions
        for rank, old in zip(action.ranks, action.old, strict=True)
        if old is not None
    }
