"""One turn of a leader's work: decide, store, act."""

import time
from collections.abc import Callable

from rackslice import RacksliceError, Scheduler
from rackslice._kube.apply import Effects
from rackslice._kube.cache import Cache
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.client.events import Events
from rackslice._kube.client.watch import Post
from rackslice._kube.client.writer import Write, Writer
from rackslice._kube.fleet import Fleet, read_topology
from rackslice._kube.ledger import Ledger, Notice
from rackslice._kube.metrics import Metrics
from rackslice._kube.observe import Admission
from rackslice._kube.quota import Quota
from rackslice._kube.settings import Settings
from rackslice._kube.state import State
from rackslice._kube.store import Store
from rackslice._kube.waiting import Waiting
from rackslice._service.journal import Journal

_TICK_S = 1
_MEASURE_S = 5
_RESYNC_S = 300
# One decision leads to another, as when an eviction needs an answer to Kueue. What is left after
# this many rounds waits for the next turn, so that no fault can keep the state from being stored.
_ROUNDS = 10


def open_state(stored: State | None, cache: Cache, settings: Settings) -> State:
    """The stored state, or a new one. Raises while the cluster has no racks."""
    if stored is None:
        levels, topology = read_topology(cache.nodes.items.values(), settings.levels, settings)
        return State(Scheduler(topology, settings.policy), levels)
    stored.levels = settings.levels or stored.levels
    return stored


class Controller:
    """Used by one thread."""

    def __init__(
        self,
        state: State,
        settings: Settings,
        *,
        api: Api,
        cache: Cache,
        store: Store,
        post: Post,
        events: Events,
        journal: Journal,
        metrics: Metrics,
        warn: Callable[[str, str], None],
    ) -> None:
        self._cache = cache
        self._store = store
        self._events = events
        self._journal = journal
        self._metrics = metrics
        self._warn = warn
        self._ledger = ledger = Ledger(state, settings)
        self._fleet = Fleet(cache, ledger, lambda message: warn("nodes", message))
        self._quota = Quota(ledger)
        self._waiting = Waiting(cache, ledger, self._fleet, self._quota)
        self._admission = Admission(cache, ledger, self._quota, self._waiting, metrics.note_bound)
        self.writer = Writer(
            post, journal, cache.changed_workloads.add, self._write_failed, dry_run=settings.dry_run
        )
        self._effects = Effects(api, cache, ledger, self.writer)
        self._to_carry_out: set[str] = set()
        self._due = dict.fromkeys((_TICK_S, _MEASURE_S, _RESYNC_S), 0.0)
        if state.scheduler.policy != settings.policy:
            ledger.apply(state.scheduler.set_policy(settings.policy).actions)

    def turn(self) -> None:
        """Raises `ApiError` if the state could not be stored. Nothing has been done then."""
        ledger = self._ledger
        tick = self._is_due(_TICK_S)
        self._decide(tick=tick)
        if ledger.unsaved and not ledger.settings.dry_run:
            self._store.save(ledger.state)
        ledger.unsaved = False
        if tick:
            self._effects.activate_check()
            self._effects.reactivate_parked()
        for key in self._to_carry_out:
            self._effects.carry_out(key, self._quota.verdicts.get(key))
        self._report()
        self._to_carry_out.clear()

    def _decide(self, *, tick: bool) -> None:
        cache, ledger, waiting = self._cache, self._ledger, self._waiting
        # A clock that steps back, or a new leader's that is behind, must not undo time.
        ledger.scheduler.advance(max(time.time(), ledger.now))
        if tick:
            cache.changed_workloads |= self._admission.unsettled
        if self._is_due(_RESYNC_S):
            cache.changed_workloads.update(ledger.records)
            self._events.forget_old()
        for _ in range(_ROUNDS):
            self._fleet.follow(tick=tick)
            keys = cache.changed_workloads | ledger.touched_workloads
            cache.changed_workloads.clear()
            ledger.touched_workloads.clear()
            for key in sorted(keys):
                self._follow(key)
            self._to_carry_out |= keys
            if tick and (actions := ledger.scheduler.cycle(ledger.now).actions):
                ledger.apply(actions)
            if waiting.keys and (tick or ledger.unsaved or waiting.keys & keys):
                before = set(waiting.keys)
                waiting.place(store_full=self._store.full)
                self._to_carry_out |= before - waiting.keys
            tick = False
            if not (ledger.touched_workloads or ledger.touched_nodes or cache.health_changed):
                return

    def _follow(self, key: str) -> None:
        try:
            self._admission.follow(key)
        except RacksliceError as error:
            # The call that raised changed nothing, so the other workloads can go on.
            self._warn("workload", f"{key}: {error}")

    def _report(self) -> None:
        ledger, metrics = self._ledger, self._metrics
        for action in ledger.actions:
            self._journal.action(action)
            metrics.actions.labels(action.kind, action.cause).inc()
        for key in self._to_carry_out:
            verdict = self._quota.verdicts.get(key)
            if verdict and verdict.state == "Requeue":
                ledger.tell(key, "Requeued", f"its quota goes back to Kueue: {verdict.message}")
        for notice in ledger.notices:
            self._publish(notice)
        ledger.actions.clear()
        ledger.notices.clear()
        metrics.blackout.set(self._fleet.blackout)
        metrics.state_bytes.set(self._store.size_bytes)
        metrics.workloads.labels("waiting").set(len(self._waiting.keys))
        if self._is_due(_MEASURE_S):
            metrics.measure(ledger)

    def _publish(self, notice: Notice) -> None:
        reference = self._cache.workload(notice.workload).reference
        if reference is None or not self._events.is_news(notice, reference["uid"]):
            return
        self._metrics.events.labels(notice.reason).inc()
        if not notice.of_action:
            message = f"{notice.workload}: {notice.reason}: {notice.message}"
            self._journal.write("event", message, job=notice.workload, reason=notice.reason)
        if not self._ledger.settings.dry_run:
            self._events.send(notice, reference)

    def _write_failed(self, write: Write, error: ApiError) -> None:
        self._warn("write", f"could not {write.summary}: {error}")
        if write.workload and 400 <= error.status < 500:
            self._ledger.tell(write.workload, "WriteFailed", str(error), warning=True)

    def _is_due(self, period_s: int) -> bool:
        now = time.monotonic()
        due = now >= self._due[period_s]
        if due:
            self._due[period_s] = now + period_s
        return due
