"""What `rackslice slurm status` shows: a file beside the state file, which the adapter replaces."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rackslice import InvalidValueError, RacksliceError, Scheduler
from rackslice._files import write_atomically
from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.status import Idle, in_queue, workloads
from rackslice._reconcile.work import Record
from rackslice._slurm.jobs import Phase
from rackslice._slurm.notes import Note
from rackslice._slurm.survey import Survey

_VERSION = 1
# In the words that the same states have on Kubernetes.
_STATES = {"waiting": "waiting", "stalled": "stalled", "refused": "rejected"}


@dataclass(frozen=True)
class Status:
    time: float
    scheduler: Scheduler
    workloads: list[dict[str, Any]]
    idle: list[Idle]


def held_up(goals: Mapping[str, Note], survey: Survey, ledger: Ledger) -> list[Idle]:
    """The jobs that have opted in and do not run, each with what its note says."""
    claims, found = in_queue(ledger.scheduler, ledger.records), {}
    for name, goal in goals.items():
        job = survey.jobs[name]
        if goal.kind in _STATES and (job.phase is Phase.PENDING or goal.ranks):
            # Slurm gives a requeued job a new time of submission.
            since = claims[job.key].since if goal.ranks and job.key in claims else job.submitted
            found[job.key] = Idle(job.key, _STATES[goal.kind], goal.message, since)
    return list(found.values())


def write_status(state: Path, idle: list[Idle], survey: Survey, ledger: Ledger) -> None:
    stored = {
        "version": _VERSION,
        "time": survey.site.now,
        "scheduler": base64.b64encode(ledger.scheduler.snapshot()).decode(),
        "jobs": {
            key: [record.jobs, survey.site.settings.priority(survey.parts[key][0])]
            for key, record in ledger.records.items()
            if record.jobs and key in survey.parts
        },
        "idle": idle,
    }
    write_atomically(_path(state), json.dumps(stored).encode())


def read_status(state: Path) -> Status:
    path = _path(state)
    if not path.exists():
        raise InvalidValueError(f"{path} does not exist: no adapter has run with this --state")
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != _VERSION:
            raise InvalidValueError("another version of rackslice wrote it")
        scheduler = Scheduler.restore(base64.b64decode(stored["scheduler"]))
        jobs = stored["jobs"]
        described = workloads(scheduler, {key: Record("", list(jobs[key][0])) for key in jobs})
        return Status(
            _moment(stored["time"]),
            scheduler,
            # The scheduler's own priorities are only places in the queue.
            [each | {"priority": int(jobs[each["name"]][1])} for each in described],
            [Idle(str(a), str(b), str(c), _moment(since)) for a, b, c, since in stored["idle"]],
        )
    except (
        RacksliceError,
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        RecursionError,
    ) as error:
        why = error if isinstance(error, RacksliceError) else "it is not an adapter's status"
        raise InvalidValueError(f"{path}: {why}; a running adapter replaces it") from None


def _moment(value: float) -> float:
    if not 0 <= value < 2**36:
        raise ValueError(value)
    return value


def _path(state: Path) -> Path:
    return state.with_name(f"{state.name}.status")
