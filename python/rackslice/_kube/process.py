"""The controller's process: its watches, its campaign for the lease, and its loop."""

import contextlib
import copy
import queue
import threading
import time
from collections.abc import Callable
from functools import partial

from rackslice import InvalidValueError
from rackslice._kube import names
from rackslice._kube.cache import Cache
from rackslice._kube.callers import identify
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.client.events import Events
from rackslice._kube.client.lease import Lease
from rackslice._kube.controller import Controller, NoRacksError, open_state
from rackslice._kube.settings import Settings
from rackslice._kube.store import DeposedError, Store
from rackslice._kube.webhook.certificate import Certificate
from rackslice._kube.webhook.review import Reviewer
from rackslice._kube.webhook.server import serving_reviews
from rackslice._service.journal import Journal
from rackslice._service.metrics import Metrics, serving
from rackslice._service.signals import stop_on_signals
from rackslice._service.switchboard import Caller, Switchboard
from rackslice.host._backoff import Backoff

_IDLE_S = 0.25
# A turn costs as much for one pod of a workload as for all. While pods pour in, the loop rests for
# so many times its last turn, and leaves the processor to the webhook and the writes.
_REST_FACTOR = 30
_LONGEST_REST_S = 0.25
_HUNG_S = 120
_WARN_AGAIN_S = 30
_PATIENCE_S = 10
_CERTIFICATE_S = 10
_ADVICE = "apply the output of `rackslice kube manifests` again"
_Address = tuple[str, int]


class Process:
    """A follower keeps its cache warm, so that it can take over without listing the cluster."""

    def __init__(self, api: Api, settings: Settings, journal: Journal, *, identity: str) -> None:
        self._api = api
        self._settings = settings
        self._journal = journal
        self._cache = Cache(api, settings)
        self._metrics = Metrics()
        self._store = Store(api, settings.namespace, settings.pool)
        name = names.object_name(settings.pool)
        # Its own copy, since the lease must be written by a process that does not lead yet.
        self._lease = Lease(copy.copy(api), settings.namespace, name, identity, settings.lease_s)
        self._certificate = Certificate(copy.copy(api), settings.namespace, settings.pool)
        self._events = Events(api, identity)
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._controller: Controller | None = None
        self._switchboard: Switchboard | None = None
        self._warned: dict[str, float] = {}
        self._last_turn = time.monotonic()
        api.may_write = self._lease.held

    def run(
        self, address: _Address, relay_address: _Address | None, webhook_address: _Address | None
    ) -> None:
        """Until a signal. Raises `DeposedError` when the lease is lost."""
        hooked = None if self._settings.dry_run else webhook_address
        probes = {
            "/healthz": lambda: time.monotonic() - self._last_turn < _HUNG_S,
            "/readyz": lambda: self._cache.current and (not hooked or self._certificate.is_ready),
        }
        webhook: contextlib.AbstractContextManager[int | None] = contextlib.nullcontext()
        if hooked:
            review = Reviewer(self._api, self._cache.serves, self._settings).patches
            webhook = serving_reviews(hooked, self._certificate, review, self._review_failed)
        if relay_address:
            wake = partial(self._inbox.put, lambda: None)
            self._switchboard = Switchboard(relay_address, self._identify, wake)
        with (
            stop_on_signals() as stop,
            serving(address, self._metrics, probes) as port,
            self._switchboard or contextlib.nullcontext(),
            webhook,
        ):
            self._check_cluster(stop)
            self._journal.write("started", f"serving metrics on port {port}", port=port)
            for table in self._cache.tables:
                failed = partial(self._failed, "watch")
                self._spawn(partial(table.follow, self._api, self._inbox.put, stop, failed))
            if hooked:
                self._spawn(partial(self._keep_certificate, stop))
            campaign = None
            if not self._settings.dry_run:
                campaign = self._spawn(partial(self._campaign, stop))
            try:
                self._loop(stop)
            finally:
                stop.set()
                if self._controller:
                    self._controller.writer.close()
            if campaign:
                campaign.join()
                with contextlib.suppress(ApiError):
                    self._lease.resign()
            self._journal.write("stopped", "stopped")

    def _identify(self, token: bytes) -> Caller:
        try:
            return identify(self._api, self._cache, token)
        except ApiError as error:
            self._inbox.put(partial(self._failed, "relay", error))
            raise InvalidValueError("the controller cannot check its token") from error

    def _review_failed(self, error: Exception) -> None:
        self._inbox.put(partial(self._warn, "webhook", repr(error)[:1000]))

    def _keep_certificate(self, stop: threading.Event) -> None:
        wait_s = 0
        while not stop.wait(wait_s):
            try:
                self._certificate.refresh()
                wait_s = _CERTIFICATE_S
            except ApiError as error:
                wait_s = 1
                if error.status != 409:
                    self._inbox.put(partial(self._failed, "certificate", error))

    def _check_cluster(self, stop: threading.Event) -> None:
        """Say at once, and in one line, what would otherwise be retried for ever."""
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            try:
                if self._api.find(names.KUEUE_API, timeout_s=5) is None:
                    raise InvalidValueError(
                        f"{self._api.host} does not serve {names.KUEUE_API}; install Kueue first"
                    )
                (self._cache.selected or self._cache.nodes).check(self._api)
                self._check_flavors()
                return
            except ApiError as error:
                if 400 <= error.status < 429 or time.monotonic() > deadline or stop.wait(1):
                    raise

    def _check_flavors(self) -> None:
        """Go on without ResourceFlavors if they are forbidden, as by an older install's roles."""
        try:
            if self._cache.flavors:
                self._cache.flavors.check(self._api)
        except ApiError as error:
            if error.status != 403:
                raise
            self._cache.flavors = None
            self._warn("check", f"placing without regard to taints and flavors; {_ADVICE}: {error}")

    def _campaign(self, stop: threading.Event) -> None:
        # A process that cannot yet act must not keep the lease from one that can.
        while not self._cache.current and not stop.wait(0.05):
            pass
        self._lease.campaign(
            stop, lambda error: self._inbox.put(partial(self._failed, "lease", error))
        )

    def _spawn(self, body: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                body()
            except Exception as error:
                # A watch that died quietly would leave the controller blind.
                self._inbox.put(partial(_raise, error))

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _loop(self, stop: threading.Event) -> None:
        backoff = Backoff(longest_s=2)
        while not stop.is_set():
            self._last_turn = time.monotonic()
            retry_s = self._controller.writer.wake_due() if self._controller else None
            self._receive(0 if self._behind() else min(_IDLE_S, retry_s or _IDLE_S))
            if self._lease.won.is_set() and not self._lease.held():
                raise DeposedError("lost the lease; stopping, so that another process can lead")
            leads = self._lease.won.is_set() or self._settings.dry_run
            if self._controller is None:
                self._cache.forget_past_changes()
            if not leads or not self._cache.current:
                continue
            try:
                self._controller = self._controller or self._take_over()
                if self._controller:
                    began = time.thread_time()
                    self._controller.turn()
                    stop.wait(min(_REST_FACTOR * (time.thread_time() - began), _LONGEST_REST_S))
                backoff.reset()
            except ApiError as error:
                self._failed("state", error)
                stop.wait(backoff.failed())

    def _behind(self) -> bool:
        """Whether a back-off has just ended, and no watch event will prompt the retry."""
        return bool(self._controller and self._cache.current and self._cache.changed_workloads)

    def _receive(self, wait_s: float) -> None:
        """Everything that has arrived, so that failures that come together are seen together."""
        with contextlib.suppress(queue.Empty):
            self._inbox.get(timeout=wait_s)()
            for _ in range(self._inbox.qsize()):
                self._inbox.get_nowait()()

    def _take_over(self) -> Controller | None:
        stored = self._store.load()
        try:
            state = open_state(stored, self._cache, self._settings)
        except NoRacksError as error:
            self._warn("nodes", f"waiting for racks: {error}")
            time.sleep(_IDLE_S)
            return None
        pool, racks = self._settings.pool, len(state.scheduler.topology.racks)
        verb = "rehearsing for" if self._settings.dry_run else "leading"
        levels = ", ".join(state.levels)
        self._journal.write("leading", f"{verb} the pool {pool}: {racks} racks, by {levels}")
        if not self._cache.checks.items:
            self._warn("check", f"there is no AdmissionCheck {names.object_name(pool)} yet")
        if unseen := [it.path.rpartition("/")[2] for it in self._cache.tables if it.is_forbidden]:
            self._warn("roles", f"it may not list {', '.join(unseen)}; {_ADVICE}")
        self._metrics.leader.set(not self._settings.dry_run)
        return Controller(
            state,
            self._settings,
            api=self._api,
            cache=self._cache,
            store=self._store,
            post=self._inbox.put,
            events=self._events,
            journal=self._journal,
            metrics=self._metrics,
            warn=self._warn,
            switchboard=self._switchboard,
        )

    def _failed(self, source: str, error: ApiError) -> None:
        self._warn(source, str(error))

    def _warn(self, source: str, message: str) -> None:
        """Count every failure, but log one of each source every half minute."""
        self._metrics.errors.labels(source).inc()
        now = time.monotonic()
        if now >= self._warned.get(source, now):
            self._warned[source] = now + _WARN_AGAIN_S
            self._journal.write("warning", message, source=source)


def _raise(error: Exception) -> None:
    raise error
