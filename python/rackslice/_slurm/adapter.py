"""The loop: look at Slurm, tell the scheduler, carry out what it says."""

import shlex
import threading
import time
from pathlib import Path

from rackslice import (
    Action,
    ActionKind,
    InputFileError,
    Policy,
    Scheduler,
    SnapshotError,
    Topology,
)
from rackslice._files import write_atomically
from rackslice._formats.text.source import counted
from rackslice._service.journal import Journal
from rackslice._slurm import commands, mirror
from rackslice._slurm.commands import Command, SlurmError
from rackslice._slurm.driver import Driver
from rackslice._slurm.fleet import read_fleet, read_health
from rackslice._slurm.jobs import read_jobs
from rackslice._slurm.patience import Patience
from rackslice._slurm.settings import Settings
from rackslice._slurm.survey import Survey, survey
from rackslice.host._backoff import Backoff

_FLEET_INTERVAL_S = 30.0
# The longest pause between two turns while a job is on its way off or onto its nodes.
_BUSY_INTERVAL_S = 0.25


class Adapter:
    """One pool of one Slurm cluster. Creating it reads the fleet, and raises if that fails."""

    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        journal: Journal,
        *,
        state: Path | None = None,
        dry_run: bool = False,
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._state = state
        self._dry_run = dry_run
        self._fleet = read_fleet(settings)
        self._fleet_due = time.monotonic() + _FLEET_INTERVAL_S
        self._scheduler = _open_scheduler(state, self._fleet.topology, policy)
        self._patience = Patience(settings.start_timeout_s)
        self._driver: Driver | None = None
        self._saved_health: object = None
        # What was last said of the things that hold from turn to turn, so that each is said once.
        self._said: set[object] = set()
        self._saying: set[object] = set()
        self._save_history(None)

    def run(self, stop: threading.Event, interval_s: float) -> None:
        """Take turns until `stop` is set, and outlast any time in which Slurm does not answer."""
        topology = self._fleet.topology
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
                is_busy = self._driver is not None and self._driver.busy
                stop.wait(min(interval_s, _BUSY_INTERVAL_S) if is_busy else interval_s)
            self._said, self._saying = self._saying, set()

    def turn(self) -> None:
        """Look once, and act on it."""
        # Jobs come first: a node that then turns out to be down is still seen to be in use.
        jobs, health = read_jobs(), read_health()
        if self._refresh_fleet():
            self._driver = None
        scheduler = self._scheduler
        now = max(time.time(), scheduler.now)
        scheduler.advance(now)
        set_aside = self._patience.set_aside(jobs, time.monotonic())
        found = survey(jobs, health, self._fleet, self._settings, set_aside, now)

        actions = mirror.follow(scheduler, found, self._driver.busy) if self._driver else None
        if actions is None or self._driver is None:
            actions = mirror.rebuild(scheduler, found)
            self._driver = Driver(scheduler, self._patience, self._execute)
        actions += mirror.admit(scheduler, found, now)
        actions = [action for action in actions if _is_work(action)]
        for action in actions:
            if not self._dry_run or self._is_news((action.job, action.kind, action.new)):
                self._journal.action(action)
        for failure in self._driver.drive(actions, found, self._fleet):
            self._journal.write("error", failure)
        try:
            self._save_history(found)
        except OSError as error:
            self._say_once("error", f"cannot save the nodes' history: {error}")
        if self._dry_run:
            # Slurm has not followed, so the next turn starts again from what is there.
            self._driver = None

    def _refresh_fleet(self) -> bool:
        """Read the fleet again if that is due, and say whether its racks have changed."""
        if time.monotonic() < self._fleet_due:
            return False
        self._fleet_due = time.monotonic() + _FLEET_INTERVAL_S
        try:
            self._fleet = read_fleet(self._settings)
        except (SlurmError, InputFileError) as error:
            self._journal.write("error", f"keeping the last topology: {error}")
        if self._fleet.topology == self._scheduler.topology:
            return False
        self._scheduler = _emptied(self._scheduler, self._fleet.topology, self._scheduler.policy)
        self._journal.write("topology", "the topology has changed")
        return True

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
        health = (found.failed, found.draining) if found else ()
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
    mirror.forget(scheduler)
    scheduler.set_topology(topology)
    scheduler.set_policy(policy)
    return scheduler


def _is_work(action: Action) -> bool:
    """False for mere bookkeeping: adoptions, and the end of work that the adapter did not place."""
    if action.job.startswith((mirror.STRANGERS, mirror.GUESTS)):
        return action.job.startswith(mirror.GUESTS) and action.kind == ActionKind.EVICT
    return action.kind != ActionKind.ADOPT
