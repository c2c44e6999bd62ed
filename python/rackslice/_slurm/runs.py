"""The layouts of running jobs. A repair is a restart, so each run has one list of ranks.

Its generation is the run's number. That needs no state, so a new adapter disturbs no worker.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.training import Training
from rackslice.host._reports import read_report

# A relay that calls repeats its last report, whose checkpoint may be hours old. No checkpoint is
# asked for until that has had time to arrive, or it would be taken for the answer.
_REPEAT_S = 2


@dataclass(eq=False)
class Run:
    """One job, from one start to its end or its requeue."""

    restarts: int
    user_id: int | None
    ranks: tuple[str, ...]
    addresses: Mapping[str, str]
    goes_on: bool = False
    """It is not suspended, and its ranks are to stay where they are for now."""
    called: set[int] = field(default_factory=set)
    """The ranks whose relays this adapter has met."""
    may_ask_from: float = 0
    is_asked: bool = False
    """Its last layout wanted a checkpoint."""
    unasked: dict[int, str | None] = field(default_factory=dict)
    """By rank, the last checkpoint that it reported when none was wanted."""
    first_ranks: object = None
    """As its first layout lists them. A rack may since have been renamed."""
    inner_generation: int = 0
    """The one under which `Training` knows the layout."""
    logged: set[str] = field(default_factory=set)
    """What the log has said of its silent ranks."""


class RunLayouts(Training):
    """A caller's `uid` is its count of restarts. Only a run that goes on is told, or heard."""

    def __init__(self, reconciler: Reconciler, stored: dict[str, Any]) -> None:
        self.runs: Mapping[str, Run] = {}
        self.stored = stored
        self.serve(reconciler)

    def serve(self, reconciler: Reconciler) -> None:
        """Take the place of this reconciler's own `Training`, and keep the runs."""
        super().__init__(reconciler.ledger, self.stored)
        reconciler.training, self.ledger = self, reconciler.ledger
        for run in self.runs.values():
            run.goes_on = False

    def job_of(self, key: str, uid: str, rank: int) -> str | None:
        run = self._run(key, uid)
        if not (run and run.goes_on):
            return None
        if rank not in run.called:
            run.called.add(rank)
            run.may_ask_from = self.ledger.now + _REPEAT_S
        return key

    def layout(self, job: str) -> dict[str, Any]:
        run, layout = self.runs[job], super().layout(job)
        run.inner_generation = layout["generation"]
        run.first_ranks = run.first_ranks or layout["ranks"]
        run.is_asked = layout["checkpoint_wanted"] and self.ledger.now >= run.may_ask_from
        return layout | {
            "generation": run.restarts + 1,
            "checkpoint_wanted": run.is_asked,
            "ranks": run.first_ranks,
        }

    def report(self, key: str, uid: str, rank: int, node: str, address: str, data: bytes) -> bool:
        run, report = self._run(key, uid), read_report(data, key)
        if not (run and report and report.generation == run.restarts + 1):
            return False
        if not run.is_asked:
            run.unasked[rank] = report.checkpoint
        is_answer = report.checkpoint != run.unasked.get(rank)
        fields = {
            "version": 1,
            "job": key,
            "generation": run.inner_generation,
            "beat": report.beat,
            "heard": sorted(report.heard),
            "silent": sorted(report.silent),
            "checkpoint": report.checkpoint if is_answer else None,
        }
        return super().report(key, uid, rank, node, address, json.dumps(fields).encode())

    def _run(self, key: str, uid: str) -> Run | None:
        run = self.runs.get(key)
        return run if run and str(run.restarts) == uid else None
