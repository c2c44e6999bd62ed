"""The adapter's end of the relays: who may call, and their part in each turn."""

import json
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rackslice import InvalidValueError, Scheduler, SnapshotError
from rackslice._files import write_atomically
from rackslice._reconcile.reconciler import Reconciler
from rackslice._service.courier import Courier
from rackslice._service.switchboard import Caller, Switchboard
from rackslice._slurm.credentials import read_credential
from rackslice._slurm.jobs import Phase
from rackslice._slurm.pool import read_addresses
from rackslice._slurm.runs import Run, RunLayouts
from rackslice._slurm.survey import Survey
from rackslice.host import Layouts


class Relays:
    """In each turn: `collect`, decide, `deliver`, `save`. Relays are answered in `switchboard`."""

    def __init__(
        self, address: tuple[str, int], reconciler: Reconciler, state: Path | None
    ) -> None:
        if shutil.which("unmunge") is None:
            raise InvalidValueError("--relay-listen needs MUNGE, and unmunge is not on PATH")
        # A file of its own, so that the other one stays a plain snapshot.
        self._path = state and state.with_name(f"{state.name}.layouts")
        self._saved = _read_state(self._path, reconciler.scheduler)
        self.layouts = RunLayouts(reconciler, dict(self._saved))
        self.has_news = threading.Event()
        self.switchboard = Switchboard(address, self._identify, self.has_news.set)
        self._courier = Courier(self.switchboard, self.layouts, self._addresses)

    def collect(self, survey: Survey, now: float) -> None:
        """Follow the runs, and take in what their relays have said."""
        known, runs = self.layouts.runs, {}
        addresses: dict[str, str] = {}
        for name, managed in survey.managed.items():
            job, ranks = managed.job, tuple(filter(None, managed.ranks))
            # A node that is still being powered up may have no address yet.
            if job.phase is not Phase.RUNNING or job.state == "CONFIGURING":
                continue
            run = known.get(name)
            if run is None or (run.restarts, run.ranks) != (job.restarts, ranks):
                addresses = addresses or read_addresses()
                own = {node: addresses[node] for node in ranks if node in addresses}
                run = Run(job.restarts, job.user_id, ranks, own)
            run.goes_on &= job.state == "RUNNING"
            if len(run.addresses) == len(ranks):
                runs[name] = run
        self.layouts.runs = runs
        for name in known:
            if runs.get(name) is not known[name]:
                self.layouts.forget(name)
        # Reports are dated by this clock, and the last turn may be long past.
        self.layouts.ledger.scheduler.advance(now)
        self.has_news.clear()
        self._courier.collect(now)

    def deliver(self, survey: Survey) -> None:
        """A run that is to be restarted gets no more layouts, so it waits at its checkpoint."""
        ledger, changed = self.layouts.ledger, []
        for name, run in self.layouts.runs.items():
            is_saving = self.layouts.is_saving(name)
            stays = is_saving or ledger.nodes_of(name) == run.ranks
            goes_on = stays and survey.jobs[name].state == "RUNNING"
            if is_saving or goes_on != run.goes_on:
                changed.append(name)
            run.goes_on = goes_on
        with ledger.guarding("the layouts"):
            self._courier.prepare(changed)
        # No generation rests on the stored state, so nothing has to be saved first.
        self._courier.deliver()

    def save(self) -> None:
        if self._path and self.layouts.stored != self._saved:
            write_atomically(self._path, json.dumps(self.layouts.stored).encode())
            self._saved = dict(self.layouts.stored)

    def _addresses(self, name: str) -> Mapping[str, str]:
        run = self.layouts.runs.get(name)
        return run.addresses if run else {}

    def _identify(self, credential: bytes) -> Caller:
        """Called from any thread, so it reads only what a run never changes."""
        user_id, task = read_credential(credential)
        run = self.layouts.runs.get(task.job)
        if run is None or run.user_id != user_id:
            raise InvalidValueError(f"this adapter placed no running job {task.job} of that user")
        if run.restarts != task.restarts:
            raise InvalidValueError(f"that is not the current run of job {task.job}")
        if task.node not in run.addresses:
            raise InvalidValueError(f"that node has no rank in job {task.job}")
        rank = run.ranks.index(task.node)
        return Caller(task.job, str(run.restarts), rank, task.node, run.addresses[task.node])


def _read_state(path: Path | None, scheduler: Scheduler) -> dict[str, Any]:
    if path is None or not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        return Layouts(scheduler, lambda job, node: None, state=stored or {}).state()
    except (SnapshotError, ValueError) as error:
        advice = "it holds only what jobs have reported lately, so it can be removed"
        raise SnapshotError(f"{path}: {error}; {advice}") from None
