"""A scenario's `[jobs]` and `[borrowers]`: the work that comes and goes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rackslice._formats.logs.jobs import read_job_sizes, read_jobs
from rackslice._formats.logs.values import JobLog
from rackslice._formats.text.limits import MAX_NODES
from rackslice._formats.text.source import counted, quote
from rackslice._simulation.geometry import Geometry
from rackslice._simulation.mix import LONGEST_S, MOST_GPUS, read_class
from rackslice._simulation.periods import Period
from rackslice._simulation.settings import Settings
from rackslice._simulation.traces import READER_KEYS, read_trace

_DAY_S = 86_400.0
_LOG_KEYS = ("scale", "borrower_qos", *READER_KEYS)
_MIX_KEYS = ("mix", "sizes", "load", "backlog", "median_s", "sigma")


@dataclass(frozen=True)
class Stream:
    """Jobs from one place, as the simulator takes them."""

    source: dict[str, Any]
    borrower: bool
    description: str
    jobs_per_day: float = 0.0
    period: Period | None = None
    """Of a log."""
    log: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 6)))
    """A row for each job of a log: submit_s, run_s, limit_s, gpus, slice_size, priority."""
    rows: NDArray[np.intp] | None = None
    """Each of those jobs' place in the whole log."""
    file: str = ""
    assumptions: tuple[str, ...] = ()

    def name_of(self, ordinal: int) -> str:
        """What to call a job in a report."""
        if self.rows is None:
            return f"borrower {ordinal + 1}"
        lap, row = divmod(ordinal, len(self.rows))
        place = f"{self.file} job {self.rows[row] + 1} by submit time"
        return place + (f", pass {lap + 1}" if lap else "")


def build_jobs(scenario: Settings, geometry: Geometry, notes: list[str]) -> list[Stream]:
    """Read `[jobs]`. A log's preemptible jobs make a second stream, of borrowers."""
    jobs = scenario.part("jobs", ("trace", *_LOG_KEYS, "movable_nodes", *_MIX_KEYS))
    movable_nodes = jobs.whole("movable_nodes", geometry.slice_size // 2, 0, MOST_GPUS // 16)
    movable_gpus = movable_nodes * geometry.topology.gpus_per_node
    if "trace" in jobs:
        jobs.refuse(_MIX_KEYS, f"cannot be given with {jobs.name_of('trace')}")
        if isinstance(jobs.table["trace"], JobLog):
            jobs.refuse(
                ["borrower_qos"], "is for a scenario's own log: give --borrower-qos instead"
            )
        log = read_trace(jobs, JobLog, read_jobs, notes, borrower_qos=jobs.words("borrower_qos"))
        preemptible = np.zeros(len(log), bool) if log.preemptible is None else log.preemptible
        return [
            _replayed(jobs, log, np.flatnonzero(rows), geometry, borrower, movable_gpus)
            for borrower, rows in ((False, ~preemptible), (True, preemptible))
            if rows.any()
        ]
    jobs.refuse(_LOG_KEYS, f"needs {jobs.name_of('trace')}")
    if "mix" not in jobs and "sizes" not in jobs:
        jobs.refuse(jobs.table, f"needs a mix of jobs, from a preset or {jobs.name_of('sizes')}")
        return []
    return [_generated(jobs, geometry, movable_gpus, notes)]


def build_borrowers(
    scenario: Settings, geometry: Geometry, default: str, run: Period | None, notes: list[str]
) -> list[Stream]:
    """Read `[borrowers]`. `run` is the period of the log that dates the run, if one does."""
    table = scenario.part("borrowers", ("demand", "gpus", "trace", "scale", *READER_KEYS))
    if "trace" in table:
        table.refuse(["gpus"], f"cannot be given with {table.name_of('trace')}")
        log = read_trace(table, JobLog, read_jobs, notes)
        return [_replayed(table, log, np.arange(len(log)), geometry, True, 0, repeat=True, run=run)]
    table.refuse(("scale", *READER_KEYS), f"needs {table.name_of('trace')}")
    if isinstance(table.table.get("demand", default), str):
        if (word := table.word("demand", default)) not in ("none", "endless"):
            cause = f"must be 'none', 'endless' or a share from 0 to 1, not {quote(word)}"
            raise table.error("demand", cause)
        share = float(word == "endless")
    else:
        share = table.number("demand", 0, 0, 1)
    gpus = table.whole("gpus", geometry.topology.gpus_per_node, 1, geometry.gpus)
    if not (count := round(share * geometry.gpus / gpus)):
        return []
    demand = "an endless backlog" if share == 1 else f"{count:,} ({share:.1%} of the fleet)"
    source = {"endless": {"count": count, "shape": {"gpus": gpus, "slice_size": 1}}}
    return [Stream(source, True, f"Borrowers: {demand}, of {counted(gpus, 'GPU')} each.")]


def idle_notes(jobs: Sequence[Stream], run_s: float) -> list[str]:
    """A word on a log with a long lull, as when one job was held for months before the rest."""
    submits_s = np.sort(np.concatenate([[0.0], *(stream.log[:, 0] for stream in jobs)]))
    lull_s = float(np.diff(submits_s[submits_s < run_s]).max(initial=0))
    if lull_s < max(run_s / 4, 7 * _DAY_S):
        return []
    lull = f"{lull_s / _DAY_S:,.0f} days in a row, of the run's {run_s / _DAY_S:,.0f}"
    return [f"{jobs[0].file}: no job is submitted for {lull}; that dilutes every share"]


def _replayed(
    table: Settings,
    log: JobLog,
    rows: NDArray[np.intp],
    geometry: Geometry,
    borrower: bool,
    movable_gpus: int,
    repeat: bool = False,
    run: Period | None = None,
) -> Stream:
    per_node = geometry.topology.gpus_per_node
    scale = table.number("scale", 1, 1e-6, 1e6)
    # Rounding first keeps a product such as 30 * 0.1 from being rounded up to 4.
    nodes, gpus = (np.ceil(np.round(size * scale, 9)) for size in (log.nodes, log.gpus))
    gpus = np.clip(np.where(log.gpus > 0, gpus, np.maximum(nodes, 1) * per_node), 1, MOST_GPUS)
    # Only the order of priorities matters, and Slurm's do not fit in 31 bits.
    priority = np.unique(log.priority, return_inverse=True)[1]
    # Where the log does not say: borrowers take scraps, and other jobs the fleet's slices.
    usual_slice = 1 if borrower else geometry.slice_size
    slice_size = np.where(log.slice_size > 0, log.slice_size.clip(max=MAX_NODES), usual_slice)
    times = [log.submit_s, log.duration_s, log.limit_s]
    columns = np.column_stack([*times, gpus, slice_size, priority])[rows]
    period_s = max(float(log.submit_s[-1]), _DAY_S)
    span_s = period_s if repeat else max(float((log.submit_s + log.duration_s).max()), 1.0)
    period = Period(log.source, log.origin_s, span_s)
    if phase_s := period.phase_s(run):
        columns[:, 0] += np.where(columns[:, 0] < phase_s, period_s, 0.0) - phase_s
        order = np.argsort(columns[:, 0], kind="stable")
        columns, rows = columns[order], rows[order]
    source = {
        "period_s": period_s if repeat else None,
        "movable_gpus": 0 if borrower else movable_gpus,
    }
    file = Path(log.source).name
    description = f"{'Borrowers' if borrower else 'Jobs'}: {counted(len(rows), 'job')} of {file}"
    description += f", rescaled by {scale:g}" if scale != 1 else ""
    description += ", repeated as needed." if repeat else "."
    jobs_per_day = len(rows) * _DAY_S / period_s if repeat else 0.0
    assumed = {
        f"takes the {counted(per_node, 'GPU')} of each of its nodes": ~(log.gpus > 0),
        f"has slices of {usual_slice}": (log.slice_size <= 0) & (gpus > per_node),
        "tells backfill its true run time": np.isnan(log.limit_s),
    }
    assumptions = tuple(
        f"Where {file} does not say, a {'borrower' if borrower else 'job'} {what} "
        f"({count:,} of {len(rows):,})."
        for what, unsaid in assumed.items()
        if (count := int(unsaid[rows].sum()))
    )
    has_both = (log.gpus > 0) & (log.nodes > 0)
    if count := int((has_both & (np.ceil(log.gpus / per_node) != log.nodes))[rows].sum()):
        assumptions += (
            f"A job's size is its total of GPUs, at {per_node} to a node, so {count:,} of "
            f"{len(rows):,} have another number of nodes than in {file}. If it gives the GPUs of "
            "each node, multiply them by the nodes.",
        )
    if not borrower:
        assumptions += _movable(movable_gpus)
    return Stream(
        {"log": source},
        borrower,
        description,
        jobs_per_day,
        period,
        columns,
        rows,
        file,
        assumptions,
    )


def _generated(jobs: Settings, geometry: Geometry, movable_gpus: int, notes: list[str]) -> Stream:
    sigma = jobs.number("sigma", 1.3, 0, 5)
    if "sizes" in jobs:
        jobs.refuse(["median_s"], f"cannot be given with {jobs.name_of('sizes')}")
        sizes = read_job_sizes(jobs.path("sizes"))
        notes += (f"{sizes.source}: {note}" for note in sizes.account())
        mix = [
            {"gpus": gpus, "weight": count, "median_s": _median_s(total / gpus / count, sigma)}
            for gpus, count, total in zip(
                sizes.gpus.tolist(), sizes.jobs.tolist(), sizes.gpu_seconds.tolist(), strict=True
            )
        ]
        what = f"with the sizes of {Path(sizes.source).name}"
    else:
        mix, what = jobs.table["mix"], ""
    if not isinstance(mix, list) or not mix:
        raise jobs.error("sizes" if "sizes" in jobs else "mix", "must list at least one job size")
    classes = [read_class(jobs, entry, geometry, movable_gpus, sigma) for entry in mix]
    gpus = [sum(shape["gpus"] for shape in entry["shapes"]) for entry in classes]
    what = what or f"of {min(gpus):,} to {max(gpus):,} GPUs"
    pace: dict[str, float]
    if "backlog" in jobs:
        pace = {"backlog": jobs.whole("backlog", 0, 1, 1_000_000)}
        how = f"with {pace['backlog']:,} always waiting"
    else:
        pace = {"load": jobs.number("load", 0.8, 0.001, 10)}
        how = f"asking for {pace['load']:.0%} of the fleet"
    assumptions = ("Backfill is told each generated job's true run time.", *_movable(movable_gpus))
    source = {"mix": {"classes": classes, "pace": pace}}
    return Stream(source, False, f"Jobs: generated {what}, {how}.", assumptions=assumptions)


def _movable(gpus: int) -> tuple[str, ...]:
    return (f"By default, jobs of up to {counted(gpus, 'GPU')} may be moved.",) if gpus else ()


def _median_s(mean_s: float, sigma: float) -> float:
    return min(max(mean_s / math.exp(sigma**2 / 2), 1.0), LONGEST_S)
