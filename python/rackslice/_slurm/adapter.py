"""The loop: look at Slurm, tell the reconciler, carry out what it says."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rackslice import InputFileError, Policy, Scheduler
from rackslice._files import write_atomically
from rackslice._formats.text.source import counted
from rackslice._reconcile.reconciler import Reconciler
from rackslice._service.journal import Journal
from rackslice._slurm import commands, frozen
from rackslice._slurm.apply import Applier
from rackslice._slurm.commands import Command, SlurmError
from rackslice._slurm.details import Details
from rackslice._slurm.fence import Fence
from rackslice._slurm.gate import Gate
from rackslice._slurm.goals import Goals
from rackslice._slurm.history import emptied, open_scheduler
from rackslice._slurm.jobs import Phase, read_jobs
from rackslice._slurm.nodes import list_nodes, parse_nodes
from rackslice._slurm.notes import Note, lists_ranks
from rackslice._slurm.observe import FOREIGN, FOREIGN_BORROWERS, Observer
from rackslice._slurm.pace import Pace
from rackslice._slurm.pool import read_pool
from rackslice._slurm.queue import Queue
from rackslice._slurm.relays import Relays
from rackslice._slurm.reporter import Reporter
from rackslice._slurm.requests import opt_in_later_parts
from rackslice._slurm.reservations import Reservations, read_reservations
from rackslice._slurm.settings import Settings
from rackslice._slurm.survey import ARRIVING, Site, Survey, survey
from rackslice._slurm.timeouts import StartTimeouts
from rackslice.host._backoff import Backoff

if TYPE_CHECKING:
    from rackslice._service.metrics import Metrics

_POOL_INTERVAL_S = 30.0
# The longest pause between two turns while a job is on its way off or onto its nodes.
_BUSY_INTERVAL_S = 0.25
# A relay's news ends a pause, but only after this long, so that no job can flood slurmctld.
_NEWS_INTERVAL_S = 1.0
# The reservation that guards the nodes must be renewed in time, whatever the interval.
_LONGEST_PAUSE_S = 120.0
_STUCK_S = 600.0


class Adapter:
    """One pool of one Slurm cluster. Creating it reads the pool, and raises if that fails."""

    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        journal: Journal,
        *,
        state: Path | None = None,
        dry_run: bool = False,
        relay_address: tuple[str, int] | None = None,
        metrics: "Metrics | None" = None,
    ) -> None:
        self._settings = settings
        self._reporter = Reporter(journal, metrics, state, dry_run=dry_run)
        self._state = state
        self._dry_run = dry_run
        self._pool = read_pool(settings)
        self._pool_due = time.monotonic() + _POOL_INTERVAL_S
        self._details = Details()
        self._timeouts = StartTimeouts(settings.start_timeout_s, self._details.guess_again)
        self._queue = Queue(settings)
        self._gate = Gate(self._execute)
        self._fence = Fence(self._execute)
        self._relays: Relays | None = None
        self._start_over(open_scheduler(state, self._pool.topology, policy))
        if relay_address and not dry_run:
            self._relays = Relays(relay_address, self._reconciler, state)
        self._saved_health: object = None
        self._save_history(None)
        self._nodes_text = ""
        self._seen: object = None
        self._has_news = self._is_busy = False
        self._turned = time.monotonic()
        self.is_in_touch = False
        """Whether Slurm answered when it was last asked."""

    def is_turning(self) -> bool:
        return time.monotonic() < self._turned + _STUCK_S

    def serving(self) -> AbstractContextManager[object]:
        """Relays are answered while this is entered."""
        return self._relays.switchboard if self._relays else nullcontext()

    def run(self, stop: threading.Event, interval_s: float) -> None:
        """Take turns until `stop` is set, and outlast any time in which Slurm does not answer."""
        topology = self._pool.topology
        racks, nodes = counted(len(topology.racks), "rack"), counted(len(topology.nodes), "node")
        self._reporter.journal.write("ready", f"watching {nodes} in {racks}")
        interval_s = min(interval_s, _LONGEST_PAUSE_S)
        backoff, pace = Backoff(first_s=0.5, longest_s=5.0), Pace(interval_s, _LONGEST_PAUSE_S)
        while not stop.is_set():
            self._turned = time.monotonic()
            try:
                if pace.is_due(time.monotonic()) or self._has_cause_to_look():
                    self.turn()
                    pace.looked(time.monotonic(), found_news=self._has_news)
            except (SlurmError, InputFileError) as error:
                self.is_in_touch = False
                self._reporter.error("slurm", str(error))
                stop.wait(backoff.failed())
            else:
                self.is_in_touch = True
                backoff.reset()
                self._pause(
                    stop, min(interval_s, _BUSY_INTERVAL_S) if self._is_busy else interval_s
                )

    def turn(self) -> None:
        """Look once, and act on it."""
        self._reporter.begin_turn()
        found = self._look()
        reconciler, now = self._reconciler, found.site.now
        if not self._dry_run:
            with self._despite_failure("jobs wait held, in order of submission"):
                self._gate.keep(found.site)
        self._queue.arrange(found, reconciler, self._gate.takes)
        self._observer.report(found)
        if self._relays:
            self._relays.collect(found, now)
        reconciler.decide(now)
        if self._relays:
            self._relays.deliver(found)
        self._act(found)
        if self._dry_run:
            # Slurm has not followed, so the next turn starts again from what is there.
            self._start_over(emptied(self._scheduler, self._pool.topology, self._scheduler.policy))

    def _look(self) -> Survey:
        # Jobs come first: a node that then turns out to be down is still seen to be in use.
        jobs, self._nodes_text, listed = read_jobs(), list_nodes(), read_reservations()
        seen = dict(jobs), self._nodes_text
        self._has_news, self._seen = seen != self._seen, seen
        opt_in_later_parts(jobs)
        self._refresh_pool()
        now = max(time.time(), self._scheduler.now)
        policy = self._scheduler.policy
        site = Site(self._pool, self._settings, policy, Reservations(listed, now), now)
        unread = self._details.fill_in(jobs, list(filter(site.is_ours, jobs.values())), self._pool)
        set_aside = {
            jobs[name].key: Note("waiting", ARRIVING)
            for name in unread
            if not lists_ranks(jobs[name].admin_comment)
        }
        set_aside |= self._timeouts.set_aside(jobs, time.monotonic())
        return survey(jobs, parse_nodes(self._nodes_text), site, set_aside)

    def _act(self, found: Survey) -> None:
        reconciler, reporter = self._reconciler, self._reporter
        actions = list(reconciler.ledger.actions)
        reporter.decisions(reconciler, self._relays.layouts.runs if self._relays else {})
        goals = self._goals.of(found, time.monotonic())
        with self._despite_failure("other jobs are not kept off"):
            if not self._dry_run:
                self._fence.keep(found, reconciler.ledger)
        fence = self._settings.fence if self._fence.stands else ""
        for failure in self._applier.apply(actions, goals, found, fence):
            reporter.error("command", failure)
        for node in frozen.suspects(found, reconciler.ledger):
            with self._despite_failure(f"node {node}"):
                for command in frozen.to_set_down(node):
                    self._execute(command)
        for failure in self._gate.tend(goals, found):
            reporter.error("command", failure)
        arrivals = self._has_news and any(note.message == ARRIVING for note in goals.values())
        leaving = any(it.job.phase is Phase.LEAVING for it in found.managed.values())
        self._is_busy = bool(self._applier.busy) or arrivals or (leaving and self._has_news)
        self._has_news |= self._is_busy or bool(reconciler.held)
        try:
            self._save_history(found)
            reporter.status(reconciler, goals, found)
            if self._relays:
                self._relays.save()
        except OSError as error:
            reporter.error("state", f"cannot save the nodes' history: {error}")

    def _has_cause_to_look(self) -> bool:
        due = self._scheduler.next_due()
        return (
            (due is not None and due <= time.time())
            or bool(self._relays and self._relays.has_news.is_set())
            or list_nodes() != self._nodes_text
        )

    def _pause(self, stop: threading.Event, seconds: float) -> None:
        while seconds > 0 and not stop.wait(min(seconds, _NEWS_INTERVAL_S)):
            if self._relays and self._relays.has_news.is_set():
                return
            seconds -= _NEWS_INTERVAL_S

    def _start_over(self, scheduler: Scheduler) -> None:
        """The scheduler has no jobs. The next turn adopts each where its note says."""
        self._scheduler = scheduler
        self._reconciler = Reconciler(scheduler, {}, stand_ins=(FOREIGN, FOREIGN_BORROWERS))
        self._observer = Observer(self._reconciler)
        self._goals = Goals(self._reconciler)
        self._applier = Applier(self._reconciler, self._timeouts, self._execute)
        if self._relays:
            self._relays.layouts.serve(self._reconciler)

    def _refresh_pool(self) -> None:
        """Read the topology and the partitions again, if that is due."""
        if time.monotonic() < self._pool_due:
            return
        self._pool_due = time.monotonic() + _POOL_INTERVAL_S
        try:
            self._pool = read_pool(self._settings)
        except (SlurmError, InputFileError) as error:
            self._reporter.error("slurm", f"keeping the last topology: {error}")
        if self._pool.topology != self._scheduler.topology:
            # `see_topology` would restart a job whose node is merely listed in another rack.
            self._start_over(emptied(self._scheduler, self._pool.topology, self._scheduler.policy))
            self._reporter.journal.write("topology", "the topology has changed")

    def _execute(self, command: Command) -> None:
        self._reporter.command(command)
        if not self._dry_run:
            commands.run(command)

    @contextmanager
    def _despite_failure(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except SlurmError as error:
            self._reporter.error("command", f"{consequence}: {error}")

    def _save_history(self, found: Survey | None) -> None:
        health = (found.down, found.drained, self._reconciler.held) if found else ()
        if self._state and not self._dry_run and health != self._saved_health:
            write_atomically(self._state, self._scheduler.snapshot())
            self._saved_health = health
