"""Holding failures back while nodes go bad faster than hardware does."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import islice, pairwise, takewhile
from typing import TypeVar

from rackslice import Action, ActionKind, Scheduler

# A burst ends after this long without news. Kubernetes marks a dead block's nodes within half a
# minute, so that block is recovered within two.
_CALM_S = 60
# How long a change is remembered. Nodes that go bad at a steady pace may be reported a little late.
_MEMORY_S = 70
# What one burst may disturb before the brake comes on: the ranks of two whole racks.
_MOST_RANKS = 36

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Brake:
    """Watches one kind of bad news.

    A burst lasts while more than a few nodes a minute get that news or lose it. Within a burst,
    failures pass until they would disturb too many ranks. The brake is then on until it ends.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._rack_of: dict[str, str] = {}
        self.bad_in: Counter[str] = Counter()
        """How many nodes of each rack have this news."""
        # These three are oldest first. The changes are by node and by whether it went bad.
        self._changes: dict[tuple[str, bool], tuple[float, str]] = {}
        self._disturbed: dict[tuple[str, int], float] = {}
        self._passed: dict[str, float] = {}
        # A node counts once each way, so that nodes which flap cannot keep a burst going.
        self._counted: set[tuple[str, bool]] = set()
        self._inherited_at = -math.inf
        self._in_burst = self._is_on = False

    def follow_topology(self) -> None:
        """Racks may have changed. `came_back` must have been told of the nodes that have left."""
        self._rack_of = {node: self._scheduler.node(node).rack for node in self._rack_of}
        self.bad_in = Counter(self._rack_of.values())
        self._changes = {
            key: (time, self._rack_of.get(key[0], rack))
            for key, (time, rack) in self._changes.items()
        }

    def went_bad(self, node: str, rack: str, now: float, *, is_news: bool) -> None:
        self._rack_of[node] = rack
        self.bad_in[rack] += 1
        if is_news:
            self._note((node, True), now, rack)

    def came_back(self, node: str, now: float) -> None:
        rack = self._rack_of.pop(node)
        self.bad_in[rack] -= 1
        self._note((node, False), now, rack)

    def inherit(self, node: str, now: float, *, is_failed: bool) -> None:
        """Before a restart, this node was failed or held. How many ranks that cost is unknown."""
        self._note((node, True), now, self._rack_of[node])
        self._inherited_at = now
        if is_failed:
            self._passed[node] = now
        else:
            self._is_on = True

    def passed(self, nodes: Iterable[str], actions: Iterable[Action], now: float) -> None:
        """It let these nodes fail without holding them, and these actions followed."""
        for node in nodes:
            self._passed.pop(node, None)
            self._passed[node] = now
        for rank in self._ranks(actions):
            self._disturbed.pop(rank, None)
            self._disturbed[rank] = now

    def remembers(self, node: str) -> bool:
        """Whether the node's failure still counts toward a burst."""
        return node in self._passed

    def false_alarm(self) -> None:
        """All that it held has come back. If the same nodes go bad again, that is news."""
        self._counted.clear()

    def review(self, now: float) -> list[str]:
        """Forget what belongs to no burst, and return the failed nodes that are forgotten."""
        few = max(2, len(self._scheduler.topology.nodes) // 2000)
        # A node has at most two entries, so this many are of more than a few nodes.
        latest: dict[str, float] = {}
        for (node, _), (time, _) in islice(reversed(self._changes.items()), 2 * few + 1):
            latest.setdefault(node, time)
        times = [now, *latest.values()][: few + 2]
        self._in_burst = len(latest) > few and (
            now < times[-1] + _CALM_S
            # One node every half minute goes on being a burst between two of them.
            or all(later - earlier < _MEMORY_S / few for later, earlier in pairwise(times))
        )
        if self._in_burst:
            return []
        self._is_on = False
        oldest = now - _MEMORY_S
        if self._inherited_at <= oldest:
            self._inherited_at = -math.inf
        self._counted.difference_update(_forget(self._changes, lambda it: it[0] <= oldest))
        _forget(self._disturbed, lambda time: time <= oldest)
        return _forget(self._passed, lambda time: time <= oldest)

    def holds(
        self,
        due: Collection[str],
        now: float,
        rehearse: Callable[[], Iterable[Action]],
        *,
        blackout: bool,
    ) -> bool:
        """Whether to hold these failures. `rehearse` tries them out on a copy."""
        if self._is_on and not blackout and self._is_settled_outage(due, now):
            self._in_burst = self._is_on = False
            self._changes, self._counted = {}, set()
        if self._in_burst and not self._is_on:
            self._is_on = blackout or (self._spans_racks(due) and self._harms_too_many(rehearse))
        return self._is_on or blackout

    def _note(self, change: tuple[str, bool], now: float, rack: str) -> None:
        if change not in self._counted:
            self._counted.add(change)
            self._changes.pop(change, None)
            self._changes[change] = now, rack

    def _is_settled_outage(self, due: Collection[str], now: float) -> bool:
        """Whether most of these are of dead racks, and only lone nodes have changed of late."""
        racks = self._scheduler.topology.racks

        def is_dead(rack: str) -> bool:
            return self.bad_in[rack] > 0.75 * len(racks.get(rack, ()))

        changed_in: dict[str, str] = {}
        for (node, _), (time, rack) in reversed(self._changes.items()):
            if time + _MEMORY_S <= now:
                return 2 * sum(is_dead(self._rack_of[node]) for node in due) > len(due)
            if changed_in.setdefault(rack, node) != node or self.bad_in[rack] > 2:
                break
        return False

    def _spans_racks(self, due: Collection[str]) -> bool:
        racks = {rack for _, rack in self._changes.values()}
        return len(racks.union(self._rack_of[node] for node in due)) > 1

    def _harms_too_many(self, rehearse: Callable[[], Iterable[Action]]) -> bool:
        limit = max(_MOST_RANKS, len(self._scheduler.topology.nodes) // 100)
        ranks = self._ranks(rehearse())
        if self._inherited_at > -math.inf:
            # The count from before the restart is lost. Take the limit to be spent, unless the pool
            # is too small ever to reach it.
            return bool(ranks) and limit < len(self._scheduler.topology.nodes)
        return len(self._disturbed.keys() | ranks) > limit

    def _ranks(self, actions: Iterable[Action]) -> set[tuple[str, int]]:
        """The ranks that lose their node, or will once their stalled slice has room to move."""
        ranks: set[tuple[str, int]] = set()
        for action in actions:
            for rank, old in zip(action.ranks, action.old, strict=True):
                if old is None:
                    continue
                ranks.add((action.job, rank))
                is_lone = self.bad_in[self._rack_of.get(old, "")] <= 1
                if action.kind == ActionKind.STALL and not is_lone:
                    ranks.update((action.job, it) for it in self._slice_of(action.job, rank))
        return ranks

    def _slice_of(self, job: str, rank: int) -> range:
        if (status := self._scheduler.jobs.get(job)) is None:
            return range(0)
        first = rank - rank % status.job.slice_size
        return range(first, min(first + status.job.slice_size, len(status.nodes)))


def _forget(entries: dict[_Key, _Value], is_old: Callable[[_Value], bool]) -> list[_Key]:
    """Take the old ones from the front, and return their keys."""
    old = list(takewhile(lambda key: is_old(entries[key]), entries))
    for key in old:
        del entries[key]
    return old
