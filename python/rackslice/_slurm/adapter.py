"""The loop: look at Slurm, tell the reconciler, carry out what it says."""

import shlex
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from rackslice import (
    Action,
    InputFileError,
    JobState,
    Policy,
    Scheduler,
    SnapshotError,
    Topology,
)
from rackslice._files import write_atomically
from rackslice._formats.text.source import counted
from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.wording import brake_news
from rackslice._service.journal import Journal
from rackslice._slurm import commands, frozen
from rackslice._slurm.apply import Applier
from rackslice._slurm.commands import Command, SlurmError
from rackslice._slurm.jobs import read_jobs
from rackslice._slurm.observe import FOREIGN, FOREIGN_BORROWERS, Observer, Survey, survey
from rackslice._slurm.pool import read_health, read_pool
from rackslice._slurm.relays import Relays
from rackslice._slurm.settings import Settings
from rackslice._slurm.timeouts import StartTimeouts
from rackslice.host._backoff import Backoff

_POOL_INTERVAL_S = 30.0
# The longest pause between two turns while a job is on its way off or onto its nodes.
_BUSY_INTERVAL_S = 0.25
# A relay's news ends a pause, but only after this long, so that no job can flood slurmctld.
_NEWS_INTERVAL_S = 1.0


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
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._state = state
        self._dry_run = dry_run
        self._pool = read_pool(settings)
        self._pool_due = time.monotonic() + _POOL_INTERVAL_S
        self._timeouts = StartTimeouts(settings.start_timeout_s)
        self._relays: Relays | None = None
        self._start_over(_open_scheduler(state, self._pool.topology, policy))
        if relay_address and not dry_run:
            self._relays = Relays(relay_address, self._reconciler, state)
        self._is_braked = False
        self._saved_health: object = None
        # What was last said of the things that hold from turn to turn, so that each is said once.
        self._said: set[object] = set()
        self._saying: set[object] = set()
        self._save_history(None)

    def serving(self) -> AbstractContextManager[object]:
        """Relays are answered while this is entered."""
        return self._relays.switchboard if self._relays else nullcontext()

    def run(self, stop: threading.Event, interval_s: float) -> None:
        """Take turns until `stop` is set, and outlast any time in which Slurm does not answer."""
        topology = self._pool.topology
        racks, nodes = counted(len(topology.racks), "rack"), counted(len(topology.nodes), "node")
        self._journal.write("ready", f"watching {nodes} in {racks}")
        backoff = Backoff(first_s=0.5, longest_s=5.0)
        while not stop.is_set():
            try:
                self.turn()
            except (SlurmError, InputFileError) as error:
                self._say_once("error", str(error))
                stop.wait(backoff.failed())
            else:
                backoff.reset()
                is_busy = bool(self._applier.busy)
                self._pause(stop, min(interval_s, _BUSY_INTERVAL_S) if is_busy else interval_s)

    def turn(self) -> None:
        """Look once, and act on it."""
        self._said, self._saying = self._saying, set()
        # Jobs come first: a node that then turns out to be down is still seen to be in use.
        jobs, states = read_jobs(), read_health()
        self._refresh_pool()
        now = max(time.time(), self._scheduler.now)
        set_aside = self._timeouts.set_aside(jobs, time.monotonic())
        found = survey(jobs, states, self._pool, self._settings, set_aside, now)
        self._observer.report(found)
        if self._relays:
            self._relays.collect(found, now)
        self._reconciler.decide(now)
        if self._relays:
            self._relays.deliver(found)
        for failure in self._applier.apply(self._take_decisions(), found, self._pool):
            self._journal.write("error", failure)
        self._set_down_frozen(found)
        try:
            self._save_history(found)
            if self._relays:
                self._relays.save()
        except OSError as error:
            self._say_once("error", f"cannot save the nodes' history: {error}")
        if self._dry_run:
            # Slurm has not followed, so the next turn starts again from what is there.
            self._start_over(_emptied(self._scheduler, self._pool.topology, self._scheduler.policy))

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
        self._applier = Applier(self._reconciler, self._timeouts, self._execute)
        if self._relays:
            self._relays.layouts.serve(self._reconciler)

    def _set_down_frozen(self, found: Survey) -> None:
        for node in frozen.suspects(found, self._reconciler.ledger):
            try:
                for command in frozen.to_set_down(node):
                    self._execute(command)
            except SlurmError as error:
                self._say_once("error", f"node {node}: {error}")

    def _take_decisions(self) -> list[Action]:
        """Log what the reconciler has to say, and return its actions."""
        reconciler, ledger = self._reconciler, self._reconciler.ledger
        for error in ledger.errors:
            self._say_once("error", f"job {error}")
        if self._is_braked != bool(reconciler.held):
            self._is_braked = bool(reconciler.held)
            self._journal.write("brake", brake_news(reconciler.held), nodes=sorted(reconciler.held))
        for name, reason, message, *_ in ledger.notices:
            run = self._relays.layouts.runs.get(name) if self._relays else None
            if reason in ("Silent", "Unanswered") and run and message not in run.logged:
                run.logged.add(message)
                self._journal.write("silent", f"job {name}: {message}", job=name)
        actions = list(ledger.actions)
        for action in actions:
            if not self._dry_run or self._is_news((action.job, action.kind, action.new)):
                self._journal.action(action)
        # An owner reads the job's note, so the other notices have no reader.
        for used in (ledger.errors, ledger.actions, ledger.notices, ledger.recoveries):
            used.clear()
        return actions

    def _refresh_pool(self) -> None:
        """Read the topology and the partitions again, if that is due."""
        if time.monotonic() < self._pool_due:
            return
        self._pool_due = time.monotonic() + _POOL_INTERVAL_S
        try:
            self._pool = read_pool(self._settings)
        except (SlurmError, InputFileError) as error:
            self._journal.write("error", f"keeping the last topology: {error}")
        if self._pool.topology != self._scheduler.topology:
            # `see_topology` would restart a job whose node is merely listed in another rack.
            self._start_over(_emptied(self._scheduler, self._pool.topology, self._scheduler.policy))
            self._journal.write("topology", "the topology has changed")

    def _execute(self, command: Command) -> None:
        if self._dry_run:
            self._say_once("command", f"would run: {shlex.join(command)}", command=command)
            return
        self._journal.write("command", shlex.join(command), command=command)
        commands.run(command)

    def _say_once(self, event: str, message: str, **fields: object) -> None:
        if self._is_news(message):
            self._journal.write(event, message, **fields)

    def _is_news(self, key: object) -> bool:
        self._saying.add(key)
        return key not in self._said

    def _save_history(self, found: Survey | None) -> None:
        """Slurm keeps no count of a node's failures, so that alone needs a file."""
        health = (found.down, found.drained, self._reconciler.held) if found else ()
        if self._state and not self._dry_run and health != self._saved_health:
            write_atomically(self._state, self._scheduler.snapshot())
            self._saved_health = health


def _open_scheduler(state: Path | None, topology: Topology, policy: Policy) -> Scheduler:
    if state is None or not state.exists():
        return Scheduler(topology, policy)
    try:
        scheduler = Scheduler.restore(state.read_bytes())
    except SnapshotError as error:
        advice = "it holds only the nodes' history, so it can be removed"
        raise SnapshotError(f"{state}: {error}; {advice}") from None
    return _emptied(scheduler, topology, policy)


def _emptied(scheduler: Scheduler, topology: Topology, policy: Policy) -> Scheduler:
    """A scheduler with no jobs, that keeps the history of the nodes unless they are other ones."""
    if topology.gpus_per_node != scheduler.topology.gpus_per_node:
        return Scheduler(topology, policy)
    # Those that wait go first, or they would be given the nodes of the others.
    order = (JobState.QUEUED, JobState.STALLED, JobState.RUNNING)
    for status in sorted(scheduler.jobs.values(), key=lambda status: order.index(status.state)):
        if status.job.name in scheduler.jobs:
            scheduler.release(status.job.name)
    scheduler.set_topology(topology)
    scheduler.set_policy(policy)
    return scheduler
