"""One turn of a leader's work: decide, store, act."""

import time
from collections.abc import Callable
from functools import partial

from rackslice import InvalidValueError, RacksliceError, Scheduler
from rackslice._kube.apply import Applier
from rackslice._kube.cache import Cache
from rackslice._kube.callers import addresses
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.client.events import Events
from rackslice._kube.client.watch import Post
from rackslice._kube.client.writer import Write, Writer
from rackslice._kube.observe import Observer, Plan
from rackslice._kube.pool import Pool
from rackslice._kube.racks import read_topology
from rackslice._kube.settings import Settings
from rackslice._kube.state import State
from rackslice._kube.store import Store
from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.status import unbound
from rackslice._reconcile.wording import brake_news
from rackslice._reconcile.work import Notice, Work
from rackslice._service.courier import Courier
from rackslice._service.journal import Journal
from rackslice._service.metrics import Metrics
from rackslice._service.switchboard import Switchboard

_TICK_S = 1
_MEASURE_S = 5
_RESYNC_S = 300
_RETRY_S = 5
# How many waiting workloads have their Event renewed in one tick.
_REMINDERS = 5
# One decision leads to another, as when an eviction needs an answer to Kueue. What is left after
# this many rounds waits for the next turn, so that no fault can keep the state from being stored.
_ROUNDS = 10
# After so much of a turn, new workloads are left to the next, so that a flood cannot delay a swap.
_UNHURRIED_S = 0.1
_STAND_INS = "other-pods/", "other-borrowers/"


class NoRacksError(InvalidValueError):
    """No node has a rack label yet."""


def open_state(stored: State | None, cache: Cache, settings: Settings) -> State:
    """The stored state, or a new one."""
    if stored and stored.scheduler.topology.gpus_per_node != settings.gpus_per_node:
        if any(record.jobs for record in stored.records.values()):
            raise InvalidValueError(
                f"--gpus-per-node is {settings.gpus_per_node}, but workloads are placed on nodes "
                f"of {stored.scheduler.topology.gpus_per_node}; change it once they have ended"
            )
        stored = None
    if stored:
        stored.levels = settings.levels or stored.levels
        return stored
    try:
        levels, topology = read_topology(cache.pool_labels(), settings.levels, settings)
    except RacksliceError as error:
        raise NoRacksError(str(error)) from error
    return State(Scheduler(topology, settings.policy), levels)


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
        switchboard: Switchboard | None = None,
    ) -> None:
        self._state = state
        self._settings = settings
        self._cache = cache
        self._store = store
        self._events = events
        self._journal = journal
        self._metrics = metrics
        self._warn = warn
        self._reconciler = reconciler = Reconciler(
            state.scheduler,
            state.records,
            stand_ins=_STAND_INS,
            patience_s=settings.quota_timeout_s,
            swap_budget=settings.swap_budget,
            layouts=state.layouts,
        )
        self._ledger = ledger = reconciler.ledger
        self._pool = pool = Pool(cache, reconciler, state, settings, partial(warn, "nodes"))
        self._observer = Observer(cache, reconciler, pool, state, settings)
        self.writer = Writer(
            post, journal, cache.changed_workloads.add, self._write_failed, dry_run=settings.dry_run
        )
        self._applier = Applier(api, cache, ledger, pool, self.writer, settings)
        self._courier = switchboard and Courier(
            switchboard,
            reconciler.training,
            lambda key: addresses(cache.workload(key), ledger.nodes_of(key)),
        )
        self._plans: dict[str, Plan] = {}
        self._stored_revision = -1
        self._to_remind: list[str] = []
        self._measured: object = None
        self._was_braking = False
        self._due = dict.fromkeys((_TICK_S, _MEASURE_S, _RESYNC_S), 0.0)
        if state.scheduler.policy != settings.policy:
            ledger.apply(state.scheduler.set_policy(settings.policy).actions)

    def turn(self) -> None:
        """Raises `ApiError` if the state could not be stored. Nothing has been done then."""
        ledger, tick = self._ledger, self._is_due(_TICK_S)
        if self._courier:
            self._courier.collect(ledger.now)
        self._decide(tick=tick)
        if self._courier:
            with ledger.guarding("the layouts"):
                self._courier.prepare(self._plans)
        if (held := self._reconciler.held) != self._state.braked:
            self._state.braked = held
            ledger.revision += 1
        if ledger.revision != self._stored_revision and not self._settings.dry_run:
            self._store.save(self._state)
        self._stored_revision = ledger.revision
        if self._courier:
            self._courier.deliver()
        if tick:
            self._applier.activate_check()
        plans, self._plans = self._plans, {}
        for key, plan in plans.items():
            if key not in ledger.changed and key not in self._cache.changed_workloads:
                with self._ledger.guarding(key):
                    self._applier.carry_out(plan)
                if plan.verdict and plan.verdict.state == "Requeue":
                    ledger.tell(
                        key, "Requeued", f"its quota goes back to Kueue: {plan.verdict.message}"
                    )
        self._cache.changed_workloads |= ledger.changed
        self._report()

    def _decide(self, *, tick: bool) -> None:
        cache, ledger, observer = self._cache, self._ledger, self._observer
        began = time.monotonic()
        # A clock that steps back, or a new leader's that is behind, must not undo time.
        ledger.scheduler.advance(max(time.time(), ledger.now))
        if tick:
            cache.changed_workloads.update(
                key for key, at in observer.revisit.items() if at <= ledger.now
            )
        if self._is_due(_RESYNC_S):
            self._to_remind = list(self._reconciler.waits)
            self._events.forget_old()
        if tick:
            # Those that wait are told so again, before Kubernetes forgets their last Event.
            cache.changed_workloads.update(self._to_remind[-_REMINDERS:])
            del self._to_remind[-_REMINDERS:]
        self._reconciler.waiting.is_full = self._store.full
        postponed = set()
        for _ in range(_ROUNDS):
            # A workload that has only lost a node is looked at once, when that has been decided.
            keys = set(ledger.changed)
            self._pool.follow_nodes(tick=tick)
            keys |= cache.changed_workloads
            cache.changed_workloads.clear()
            for key in sorted(keys):
                is_late = time.monotonic() > began + _UNHURRIED_S and not observer.is_taking_over
                if is_late and key not in ledger.records and key not in ledger.changed:
                    postponed.add(key)
                else:
                    self._observe(key)
            self._pool.follow_occupants()
            self._reconciler.decide(ledger.now)
            tick = False
            if not ledger.changed:
                break
        cache.changed_workloads |= postponed
        observer.is_taking_over = False

    def _observe(self, key: str) -> None:
        ledger = self._ledger
        self._plans.pop(key, None)
        ledger.changed.discard(key)
        with self._ledger.guarding(key):
            self._plans[key] = self._observer.observe(key)
        if key in self._plans:
            return
        self._observer.revisit[key] = ledger.now + _RETRY_S
        if key in ledger.records and key not in ledger.seen:
            seats = {(rank, node) for rank, node in enumerate(ledger.nodes_of(key)) if node}
            unread = Work(request=None, uid=ledger.records[key].uid, running=seats)
            self._reconciler.see_work(key, unread)

    def _report(self) -> None:
        ledger, metrics, reconciler = self._ledger, self._metrics, self._reconciler
        for action in ledger.actions:
            self._journal.action(action)
            metrics.actions.labels(action.kind, action.cause).inc()
        for notice in ledger.notices:
            with self._ledger.guarding(notice.workload):
                self._publish(notice)
        for kind, seconds in ledger.recoveries:
            metrics.note_bound(kind, seconds)
        for table in self._cache.tables:
            while table.unreadable:
                self._warn("watch", table.unreadable.popleft())
        for error in ledger.errors:
            self._warn("workload", error)
        for told in (ledger.actions, ledger.notices, ledger.recoveries, ledger.errors):
            told.clear()
        if bool(reconciler.held) != self._was_braking:
            self._was_braking = bool(reconciler.held)
            self._journal.write("warning", brake_news(reconciler.held), source="brake")
        metrics.blackout.set(self._was_braking)
        metrics.state_bytes.set(self._store.size_bytes)
        metrics.last_turn.set(ledger.now)
        if self._is_due(_MEASURE_S):
            held_up = [*self._cache.held_up(), *unbound(ledger.records, ledger.now).values()]
            if self._measured != (state := (ledger.revision, len(reconciler.waits), held_up)):
                self._measured = state
                metrics.measure(ledger, reconciler.waits, held_up)

    def _publish(self, notice: Notice) -> None:
        reference = self._cache.workload(notice.workload).reference
        if reference is None or not self._events.is_news(notice, reference["uid"]):
            return
        self._metrics.events.labels(notice.reason).inc()
        if not notice.of_action:
            message = f"{notice.workload}: {notice.reason}: {notice.message}"
            self._journal.write("event", message, job=notice.workload, reason=notice.reason)
        if not self._settings.dry_run:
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
