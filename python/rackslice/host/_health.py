"""From what a host sees of its nodes to `fail`, `repair` and `drain`, with judgement."""

import math
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum, auto
from functools import partial
from typing import NamedTuple

from rackslice import Action, InvalidValueError, Scheduler, UnknownNameError
from rackslice.host._brake import Brake

# A node that says itself that it is broken is seldom wrong, even when many do.
_LONGEST_HOLD_OF_BROKEN_S = 90


class Health(StrEnum):
    """What is known of a node. Anything but `OK` stops new work there at once."""

    OK = auto()
    DOUBTFUL = auto()
    """Something is amiss that does no harm to a running rank. It never counts as failed."""
    UNREADY = auto()
    """It may be back in a moment. It has failed once this has lasted for `patience_s`."""
    SILENT = auto()
    """It is dead or cut off, and has failed."""
    BROKEN = auto()
    """It has a fault, or is gone, and has failed."""


class _Report(NamedTuple):
    health: Health
    draining: bool


class HealthFilter:
    """Owns the failed and draining flags of the nodes that are reported to it.

    It reads the scheduler's clock, and keeps nothing that a host would need to store.
    """

    def __init__(
        self, scheduler: Scheduler, *, patience_s: float = 60.0, brake_ranks: int = 36
    ) -> None:
        if not (patience_s >= 0 and brake_ranks >= 0):
            raise InvalidValueError("patience_s and brake_ranks must be at least 0")
        self._scheduler = scheduler
        self._patience_s = patience_s
        self._reports: dict[str, _Report] = {}
        self._news: dict[str, _Report] = {}
        self._topology = scheduler.topology
        failures = Health.UNREADY, Health.SILENT, Health.BROKEN
        self._brakes = {health: Brake(brake_ranks) for health in failures}
        # Since when each node has had such news without being failed.
        self._unfailed: dict[Health, dict[str, float]] = {health: {} for health in failures}
        self._held: frozenset[str] = frozenset()

    @property
    def held(self) -> frozenset[str]:
        """The nodes that the last `apply` would have failed, but for the brake."""
        return self._held

    def report(self, node: str, health: Health, *, draining: bool = False) -> None:
        """Note a node's state, for the next `apply`. One outside the topology is ignored."""
        if health not in Health.__members__.values():
            raise InvalidValueError(f"health must be one of {', '.join(Health)}, not {health!r}")
        self._news[node] = _Report(Health(health), draining)

    def apply(self, *, give_up: Callable[[str], bool] | None = None) -> tuple[Action, ...]:
        """Tell the scheduler what is due, and return the actions. Call it every second or so.

        A job for which `give_up(name)` is true is released when it loses a node, and not repaired.
        """
        scheduler, now = self._scheduler, self._scheduler.now
        actions = self._open_and_close(self._take_news())
        held: set[str] = set()
        for health, brake in self._brakes.items():
            in_burst, unfailed = brake.review(self._topology, now), self._unfailed[health]
            wait_s = self._patience_s if health is Health.UNREADY else 0
            due = sorted(node for node, since in unfailed.items() if since + wait_s <= now)
            if not due:
                continue
            rehearse = partial(self._rehearse, due, give_up)
            is_held = in_burst and brake.holds(self._topology, rehearse)
            if health is Health.BROKEN:
                is_held &= now < min(unfailed.values()) + _LONGEST_HOLD_OF_BROKEN_S
            if is_held or brake.is_blackout(self._topology):
                held.update(due)
                continue
            followed = _fail(scheduler, due, give_up)
            brake.count(followed, now)
            actions += followed
            for node in due:
                del unfailed[node]
            scheduler.undrain(*(node for node in due if not self._reports[node].draining))
        self._held = frozenset(held)
        return tuple(actions)

    def _take_news(self) -> dict[str, _Report]:
        """The reports that differ from the last, once the brakes have heard of them."""
        scheduler, given, news = self._scheduler, self._news, {}
        self._news = {}
        if scheduler.topology is not self._topology:
            self._topology = scheduler.topology
            for node in self._reports.keys() - set(self._topology.nodes):
                self._end(node, self._reports.pop(node).health)
        for node, report in given.items():
            if report == (earlier := self._reports.get(node)):
                continue
            try:
                status = scheduler.node(node)
            except UnknownNameError:
                continue
            news[node] = self._reports[node] = report
            if earlier and earlier.health is report.health:
                continue
            if earlier:
                self._end(node, earlier.health)
            if brake := self._brakes.get(report.health):
                brake.went_bad(node, status.rack, scheduler.now, is_news=not status.failed)
                if not status.failed:
                    self._unfailed[report.health][node] = scheduler.now
        return news

    def _end(self, node: str, health: Health) -> None:
        if health in self._brakes:
            self._brakes[health].came_back(node, self._scheduler.now)
            self._unfailed[health].pop(node, None)

    def _open_and_close(self, news: dict[str, _Report]) -> list[Action]:
        """No rank may land on a node whose bad news is still to be told, so those close first."""
        if not news:
            return []
        scheduler = self._scheduler
        calls: dict[str, list[str]] = {"drain": [], "close": [], "repair": [], "undrain": []}
        for node, (health, draining) in sorted(news.items()):
            is_usable = health is Health.OK
            is_closed = not is_usable and not scheduler.node(node).failed
            calls["drain" if draining else "close" if is_closed else "undrain"].append(node)
            # `repair` also ends rejections, which a node that was never failed has not earned.
            if is_usable and scheduler.node(node).failed:
                calls["repair"].append(node)
        return [
            *scheduler.drain(*calls["drain"]).actions,
            *scheduler.drain(*calls["close"], at=math.inf).actions,
            *scheduler.repair(*calls["repair"]).actions,
            *scheduler.undrain(*calls["undrain"]).actions,
        ]

    def _rehearse(
        self, nodes: Sequence[str], give_up: Callable[[str], bool] | None
    ) -> list[Action]:
        return _fail(Scheduler.restore(self._scheduler.snapshot()), nodes, give_up)


def _fail(
    scheduler: Scheduler, nodes: Collection[str], give_up: Callable[[str], bool] | None
) -> list[Action]:
    """Those that are given up go first, so that no spare is spent on them."""
    actions: list[Action] = []
    if give_up:
        for name in sorted({name for node in nodes for name in scheduler.node(node).jobs}):
            if name in scheduler.jobs and give_up(name):
                actions += scheduler.release(name).actions
    return [*actions, *scheduler.fail(*nodes).actions]
