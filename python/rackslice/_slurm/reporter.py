"""What the adapter tells the administrator: its log, its metrics and its status."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.wording import brake_news
from rackslice._service.journal import Journal
from rackslice._slurm.commands import Command
from rackslice._slurm.notes import Note
from rackslice._slurm.runs import Run
from rackslice._slurm.status import held_up, write_status
from rackslice._slurm.survey import Survey

if TYPE_CHECKING:
    from rackslice._service.metrics import Metrics

_STATUS_S = 1.0


class Reporter:
    """A dry run decides the same again at each turn, so all that it logs is said once."""

    def __init__(
        self, journal: Journal, metrics: "Metrics | None", state: Path | None, *, dry_run: bool
    ) -> None:
        self.journal = journal
        self._metrics = metrics
        self._state = None if dry_run else state
        self._dry_run = dry_run
        self._is_braked = False
        self._status_due = float("-inf")
        # What was last said of the things that hold from turn to turn, so that each is said once.
        self._said: set[object] = set()
        self._saying: set[object] = set()
        if metrics:
            metrics.leader.set(not dry_run)

    def begin_turn(self) -> None:
        self._said, self._saying = self._saying, set()

    def error(self, source: str, message: str) -> None:
        if self._metrics:
            self._metrics.errors.labels(source).inc()
        if self._is_news(message):
            self.journal.write("error", message)

    def command(self, command: Command) -> None:
        if not self._dry_run:
            self.journal.write("command", shlex.join(command), command=command)
        elif self._is_news(command):
            self.journal.write("command", f"would run: {shlex.join(command)}", command=command)

    def decisions(self, reconciler: Reconciler, runs: Mapping[str, Run]) -> None:
        """Say what the ledger holds, and empty it."""
        ledger, metrics = reconciler.ledger, None if self._dry_run else self._metrics
        for error in ledger.errors:
            self.error("workload", f"job {error}")
        if self._is_braked != bool(reconciler.held):
            self._is_braked = bool(reconciler.held)
            self.journal.write("brake", brake_news(reconciler.held), nodes=sorted(reconciler.held))
        # An owner reads the job's note, so the other notices have no reader.
        for name, reason, message, *_ in ledger.notices:
            run = runs.get(name)
            if reason in ("Silent", "Unanswered") and run and message not in run.logged:
                run.logged.add(message)
                self.journal.write("silent", f"job {name}: {message}", job=name)
        for action in ledger.actions:
            if not self._dry_run or self._is_news((action.job, action.kind, action.new)):
                self.journal.action(action)
            if metrics:
                metrics.actions.labels(action.kind, action.cause).inc()
        for kind, seconds in ledger.recoveries:
            if metrics:
                metrics.note_bound(kind, seconds)
        for used in (ledger.errors, ledger.actions, ledger.notices, ledger.recoveries):
            used.clear()

    def status(self, reconciler: Reconciler, goals: Mapping[str, Note], survey: Survey) -> None:
        now = survey.site.now
        if now < self._status_due or not (self._metrics or self._state):
            return
        self._status_due = now + _STATUS_S
        idle = held_up(goals, survey, reconciler.ledger)
        if self._metrics:
            self._metrics.blackout.set(self._is_braked)
            self._metrics.last_turn.set(now)
            self._metrics.measure(reconciler.ledger, (), idle)
        if self._state:
            write_status(self._state, idle, survey, reconciler.ledger)

    def _is_news(self, key: object) -> bool:
        is_news = key not in self._said and key not in self._saying
        self._saying.add(key)
        return is_news
