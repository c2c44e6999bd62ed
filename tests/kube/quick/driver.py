"""The real controller, run on the model's clock in place of its process's threads."""

import json
import sys
import time
from concurrent.futures import Future
from datetime import datetime
from functools import partial
from types import SimpleNamespace

from rackslice._kube.cache import Cache
from rackslice._kube.client import events, writer
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.controller import Controller, open_state
from rackslice._kube.store import Store
from rackslice._service.journal import Journal
from rackslice._service.metrics import Metrics
from tests.kube.quick.model.clock import MOMENT_S

_IDLE_S = 0.5


class Killed(BaseException):
    """Raised from a write, it ends the process there. No handler of the controller's sees it."""


def take_over_time(monkeypatch, cluster):
    """Give the controller the cluster's clock, and work queues that need no thread."""
    clock = cluster.clock

    class Datetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(clock.now, tz)

    monkeypatch.setattr(time, "time", lambda: clock.now)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    for name, module in list(sys.modules.items()):
        if name.startswith("rackslice._kube") and vars(module).get("datetime") is datetime:
            monkeypatch.setattr(module, "datetime", Datetime)
    unstarted = SimpleNamespace(start=lambda: None)
    monkeypatch.setattr(events, "threading", SimpleNamespace(Thread=lambda **_: unstarted))
    monkeypatch.setattr(writer, "ThreadPoolExecutor", lambda *_, **__: cluster.process)


class Client(Api):
    """The real `find` and `pages`, on a function that answers calls."""

    def __init__(self, request):
        self._request = request
        self.host = "the model"

    def call(self, method, path, body=None, *, timeout_s=15):
        return self._request(method, path, json.loads(json.dumps(body)))


class _Log(Journal):
    def __init__(self, cluster):
        self._cluster = cluster

    def write(self, event, message, **fields):
        line = {"time": self._cluster.clock.now, "event": event, "message": message}
        self._cluster.log.append(line | fields)


class Process:
    """One life of a leader. What it had in memory or under way ends with it."""

    def __init__(self, cluster, settings):
        self._cluster, self._clock, self._settings = cluster, cluster.clock, settings
        self._api = Client(cluster.request)
        self._cache = Cache(self._api, settings)
        self._events = events.Events(self._api, "first")
        self._journal = _Log(cluster)
        self._inbox = []
        self._unsent = []
        self._tables = {}
        self._watches = []
        self._arrives_at = {}
        self.metrics = Metrics()
        self.alive = True

    def start(self):
        server, settings = self._cluster.server, self._settings
        for table in self._cache.tables:
            table.fill(self._api)
            table.current = True
            plural = server.locate(table.path)[0]
            self._tables[plural], watch = table, partial(self.see, plural)
            server.watchers[plural].append(watch)
            self._watches.append((server.watchers[plural], watch))
        store = Store(self._api, settings.namespace, settings.pool)
        self._controller = Controller(
            open_state(store.load(), self._cache, settings),
            settings,
            api=self._api,
            cache=self._cache,
            store=store,
            post=self._post,
            events=self._events,
            journal=self._journal,
            metrics=self.metrics,
            warn=self._warn,
            switchboard=self._cluster.relays and self._cluster.relays.connect_to(self._cache),
        )
        self._submit = self._controller.writer.submit
        self._controller.writer.submit = self._note_submit
        self._wake(MOMENT_S)

    def kill(self):
        self.alive = False
        while self._watches:
            watchers, watch = self._watches.pop()
            watchers.remove(watch)

    def submit(self, send):
        """As the Writer's executor: the write is sent a little later."""
        future = Future()

        def run():
            try:
                future.set_result(send())
            except Exception as error:
                future.set_exception(error)

        self._unsent.append((self._summary, run))
        return future

    def _note_submit(self, write, **options):
        self._summary = write.summary
        self._submit(write, **options)

    def see(self, plural, old, new):
        """Each watch is in order, but one may be behind another."""
        table = self._tables[plural]
        kind = "DELETED" if new is None else "MODIFIED" if old else "ADDED"
        receive = partial(table._receive, {"type": kind, "object": new or old}, self._post)
        due = max(self._clock.now + self._cluster.lag_s(), self._arrives_at.get(table.path, 0))
        self._arrives_at[table.path] = due
        self._clock.after(due - self._clock.now, self._guarded, receive)

    def _post(self, call):
        self._inbox.append(call)
        self._wake(MOMENT_S)

    def _wake(self, delay_s):
        self._clock.queue(delay_s, self._guarded, self._turn)

    def _guarded(self, call):
        try:
            if self.alive:
                call()
        except Killed:
            self.kill()

    def _turn(self):
        self._wake(_IDLE_S)
        self._controller.writer.wake_due()
        calls, self._inbox = self._inbox, []
        for call in calls:
            call()
        try:
            self._controller.turn()
        except ApiError as error:
            self._warn("state", str(error))
            return
        finally:
            # In an order of their own, so that a run does not depend on the order of a set.
            for _, run in sorted(self._unsent, key=lambda pair: pair[0]):
                self._clock.after(MOMENT_S + self._cluster.lag_s(), self._guarded, run)
            self._unsent.clear()
        while not self._events._outbox.empty():
            self._cluster.sent_events.append(self._events._outbox.get_nowait())
        if self._cache.changed_workloads:
            self._wake(MOMENT_S)

    def _warn(self, source, message):
        self._journal.write("warning", message, source=source)
