"""From what a host sees of its nodes to `fail`, `repair` and `drain`, with judgement."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from rackslice import Action, InvalidTypeError, InvalidValueError, Scheduler, UnknownNameError
from rackslice.host._brake import Brake

# A node that says itself that it is broken is seldom wrong, even when many do.
_LONGEST_HOLD_OF_BROKEN_S = 90
_LATEST_TIME_S = 1e18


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
    window: float | None


@dataclass
class _Kind:
    """One kind of bad news. Its unfailed nodes are listed with when they got it, oldest first."""

    wait_s: float
    brake: Brake
    waiting: dict[str, float] = field(default_factory=dict)
    due: dict[str, float] = field(default_factory=dict)


class HealthFilter:
    """Owns the failed and draining flags of the nodes that are reported to it.

    A node that has failed stays so until it is reported `OK`. While nodes go bad faster than
    hardware does, a brake lets them disturb 36 ranks, or 1% of a large pool, and only closes the
    rest. It reads the scheduler's clock, and keeps nothing that a host would need to store: after
    a restart, report every node to a new one. Call it from one thread.
    """

    def __init__(self, scheduler: Scheduler, *, patience_s: float = 60.0) -> None:
        if not patience_s >= 0:
            raise InvalidValueError(f"patience_s must be at least 0, not {patience_s!r}")
        self._scheduler = scheduler
        self._topology = scheduler.topology
        self._reports: dict[str, _Report] = {}
        self._news: dict[str, _Report] = {}
        waits_s = {Health.BROKEN: 0, Health.SILENT: 0, Health.UNREADY: patience_s}
        self._kinds = {
            health: _Kind(wait_s, Brake(scheduler)) for health, wait_s in waits_s.items()
        }
        self._held: frozenset[str] | None = None
        self._blackouts: Collection[Health] = ()

    @property
    def held(self) -> frozenset[str]:
        """The nodes that the last `apply` would have failed, but for the brake."""
        if self._held is None:
            self._held = frozenset().union(*(kind.due for kind in self._kinds.values()))
        return self._held

    def report(
        self, node: str, health: Health, *, draining: bool = False, window: float | None = None
    ) -> None:
        """Note a node's state, for the next `apply`. One outside the topology is ignored.

        `window` is the time by which it must be empty for maintenance.
        """
        if window is not None and not _is_time(window):
            raise InvalidValueError(f"window must be a time in seconds or None, not {window!r}")
        if not isinstance(node, str):
            raise InvalidTypeError(f"a node's name must be a str, not {node!r}")
        try:
            self._news[node] = _Report(Health(health), bool(draining), window)
        except ValueError:
            message = f"health must be one of {', '.join(Health)}, not {health!r}"
            raise InvalidValueError(message) from None

    def apply(self, *, give_up: Callable[[str], bool] | None = None) -> tuple[Action, ...]:
        """Tell the scheduler what is due, and return the actions. Call it every second or so.

        A job for which `give_up(name)` is true is released when it loses a node, and not repaired.
        The brake asks that too, so it must change nothing.
        """
        actions = self._open_and_close(self._take_news())
        for health, kind in self._kinds.items():
            actions += self._fail_due(health, kind, give_up)
        return tuple(actions)

    def _fail_due(
        self, health: Health, kind: _Kind, give_up: Callable[[str], bool] | None
    ) -> list[Action]:
        now, brake = self._scheduler.now, kind.brake
        actions = self._clear_marks(brake.review(now))
        fresh = list(takewhile(lambda it: kind.waiting[it] + kind.wait_s <= now, kind.waiting))
        for node in fresh:
            kind.due[node] = kind.waiting.pop(node)
            self._held = None
        if not kind.due:
            return actions
        blackout = health in self._blackouts
        rehearse = partial(self._rehearse, kind.due, give_up)
        is_held = brake.holds(kind.due, now, rehearse, blackout=blackout)
        if health is Health.BROKEN and not blackout:
            is_held &= now < next(iter(kind.due.values())) + _LONGEST_HOLD_OF_BROKEN_S
        if is_held:
            return actions
        followed = _fail(self._scheduler, kind.due, give_up)
        if len(kind.due) == len(fresh):
            brake.passed(fresh, followed, now)
        else:  # A real outage, whose harm is no reason to hold the next failure.
            followed += self._clear_marks(kind.due)
        kind.due, self._held = {}, None
        return actions + followed

    def _clear_marks(self, nodes: Collection[str]) -> list[Action]:
        """Undrain failed nodes that no longer count toward a burst.

        Until then they stay marked as draining, which is how a new filter learns of the burst.
        """
        marked = [
            node
            for node in nodes
            if (report := self._reports.get(node))
            and not report.draining
            and self._scheduler.node(node).failed
        ]
        return list(self._scheduler.undrain(*marked).actions) if marked else []

    def _take_news(self) -> dict[str, _Report]:
        """The reports that differ from the last, once the brakes have heard of them."""
        scheduler, given = self._scheduler, self._news
        self._news = {}
        is_reshaped, news = scheduler.topology is not self._topology, {}
        added = self._follow_topology() if is_reshaped else ()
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
            if kind := self._kinds.get(report.health):
                kind.brake.went_bad(node, status.rack, scheduler.now, is_news=not status.failed)
                if not status.failed:
                    kind.waiting[node] = scheduler.now
                # A node that is closed before its first report was closed by an earlier filter.
                is_planned = report.draining or (report.window is not None and not status.failed)
                is_closed = not earlier and status.draining and not is_planned
                if is_closed and node not in added and (status.failed or not kind.wait_s):
                    kind.brake.inherit(node, scheduler.now, is_failed=status.failed)
        if news or is_reshaped:
            self._blackouts = [health for health in self._kinds if self._is_blackout(health)]
        return news

    def _follow_topology(self) -> set[str]:
        """Forget the nodes that have left, and return the new. Others may have changed racks."""
        earlier, self._topology = self._topology, self._scheduler.topology
        for node in sorted(self._reports.keys() - set(self._topology.nodes)):
            self._end(node, self._reports.pop(node).health)
        for kind in self._kinds.values():
            kind.brake.follow_topology()
        return set(self._topology.nodes).difference(earlier.nodes)

    def _end(self, node: str, health: Health) -> None:
        if kind := self._kinds.get(health):
            kind.brake.came_back(node, self._scheduler.now)
            kind.waiting.pop(node, None)
            if kind.due.pop(node, None) is not None:
                self._held = None
                if not kind.due:
                    kind.brake.false_alarm()

    def _is_blackout(self, health: Health) -> bool:
        """Whether most nodes have this news, in every rack. A real outage spares some racks."""
        bad_in, topology = self._kinds[health].brake.bad_in, self._topology
        if len(topology.racks) == 1 or bad_in.total() <= max(2, len(topology.nodes) / 2):
            return False
        # A lone failure or two do not draw a rack in, and one that is down anyway proves nothing.
        return all(
            bad_in[rack] > 2
            or 2 * sum(kind.brake.bad_in[rack] for kind in self._kinds.values()) >= len(nodes)
            for rack, nodes in topology.racks.items()
        )

    def _open_and_close(self, news: dict[str, _Report]) -> list[Action]:
        """No rank may land on a node whose bad news is still to be told, so those close first."""
        if not news:
            return []
        scheduler = self._scheduler
        close, drain, repair, undrain = [], [], [], []
        windows: dict[float, list[str]] = {}
        for node, (health, draining, window) in sorted(news.items()):
            status = scheduler.node(node)
            # `repair` also ends rejections, which a node that was never failed has not earned.
            if health is Health.OK and status.failed:
                repair.append(node)
            if draining:
                drain.append(node)
            elif health is not Health.OK and not status.failed:
                close.append(node)
            elif window is not None and health is Health.OK:
                windows.setdefault(window, []).append(node)
            elif status.draining and not self._is_marked(node):
                undrain.append(node)
        return [
            *scheduler.drain(*close, at=math.inf).actions,
            *scheduler.drain(*drain).actions,
            *(it for at, nodes in windows.items() for it in scheduler.drain(*nodes, at=at).actions),
            *scheduler.repair(*repair).actions,
            *scheduler.undrain(*undrain).actions,
        ]

    def _is_marked(self, node: str) -> bool:
        kind = self._kinds.get(self._reports[node].health)
        return kind is not None and kind.brake.remembers(node)

    def _rehearse(
        self, nodes: Collection[str], give_up: Callable[[str], bool] | None
    ) -> list[Action]:
        return _fail(Scheduler.restore(self._scheduler.snapshot()), nodes, give_up)


def _is_time(value: object) -> bool:
    """Whether `drain` takes it. A refusal there would end `apply` half done."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return 0 <= value <= _LATEST_TIME_S or value == math.inf


def _fail(
    scheduler: Scheduler, nodes: Collection[str], give_up: Callable[[str], bool] | None
) -> list[Action]:
    """Those that are given up go first, so that no spare is spent on them."""
    actions: list[Action] = []
    if give_up:
        for name in sorted({name for node in nodes for name in scheduler.node(node).jobs}):
            if name in scheduler.jobs and give_up(name):
                actions += scheduler.release(name).actions
    return [*actions, *scheduler.fail(*sorted(nodes)).actions]
