"""Job logs: `sacct` output, the Standard Workload Format, and tables."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from rackslice._formats.logs.sacct import flat_jobs, is_sacct, read_tres, skip_steps
from rackslice._formats.logs.swf import is_swf, processors_per_node, start_time_s, swf_table
from rackslice._formats.logs.unit_check import check_duration_unit
from rackslice._formats.logs.values import JobLog, JobSizes
from rackslice._formats.text.documents import is_json, load_documents, without_title
from rackslice._formats.text.header import column_key
from rackslice._formats.text.limits import MAX_GPUS_PER_NODE
from rackslice._formats.text.numbers import MISSING, Floats, looked_up, read_counts, read_numbers
from rackslice._formats.text.records import Schema, open_table, records_in, table_of_records
from rackslice._formats.text.source import (
    Source,
    StrPath,
    counted,
    paused_collector,
    quote,
    read_source,
)
from rackslice._formats.text.table import Table
from rackslice._formats.text.times import EPOCH_FROM_S, Notation, read_durations, read_moments


def _missing(found: Mapping[str, int]) -> str | None:
    if not found.keys() & {"submit", "start"}:
        return "submit"
    if "duration" not in found and not found.keys() >= {"start", "end"}:
        return "duration"
    return None if found.keys() & {"nodes", "gpus", "tres"} else "nodes"


_GPUS = "gpus numgpus gpunum ngpus gpucount numgpu totalgpus numberofgpus gpu"
JOBS = Schema(
    fields={
        "id": "jobid jobidraw id job jobnumber",
        "submit": "submit submittime submitted submittedat submittedtime submission submissiontime "
        "timesubmit arrival arrivaltime queued queuedat created createdat creationtime eligible "
        "creationtimestamp timestamp time date",
        "start": "start starttime started startedat timestart begin begintime scheduledtime",
        "end": "end endtime ended endedat timeend finish finishtime finished finishedat "
        "completed completedat completiontime stop stoptime stopped stoppedat deleted "
        "deletedat deletiontime deletiontimestamp",
        "duration": "duration elapsedraw elapsed elapsedtime runtime run runningtime executiontime",
        "nodes": "nodes nnodes allocnodes numnodes nodenum nodecount numberofnodes nodesalloc "
        "reqnodes",
        "gpus": _GPUS,
        "tres": "alloctres tresalloc reqtres tres allocgres",
        "limit": "limit timelimit timelimitraw walltime requestedtime walltimelimit",
        "priority": "priority prio",
        "preemptible": "preemptible preemptable borrower spot",
        "slice_size": "slicesize segmentsize",
        "qos": "qos qosname",
    },
    missing=_missing,
    flag="--job-column",
    hint="; from Slurm: sacct -aXP -o JobID,Submit,Start,End,Elapsed,NNodes,AllocTRES,Timelimit",
    instead=(("duration", "start=COLUMN and end=COLUMN"), ("nodes", "gpus=COLUMN")),
)
_SIZES = Schema(
    fields={"gpus": _GPUS, "jobs": "jobs count", "gpu_seconds": "gpuseconds gputime"},
    missing=lambda found: next(
        (f for f in ("gpus", "jobs", "gpu_seconds") if f not in found), None
    ),
    flag="",
)
_SORT_KEYS = (
    *("submit", "start", "duration", "nodes", "gpus"),
    *("limit", "priority", "preemptible", "slice_size"),
)
_MOST_LISTED = 12
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "on", "x", "wahr", "vrai"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "off", "falsch", "faux", *MISSING), 0.0),
}


def read_jobs(
    path: StrPath,
    *,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    time_unit: str | None = None,
    borrower_qos: Collection[str] = (),
) -> JobLog:
    """Read a job log. `columns` maps a field of `JOBS` to the file's own heading.

    A job whose QOS is one of `borrower_qos` is preemptible.
    """
    notation = Notation("--job-time-unit", date_order, decimal, time_unit)
    with paused_collector():
        return parse_jobs(read_source(path), columns or {}, notation, borrower_qos)


def parse_jobs(
    source: Source,
    columns: Mapping[str, str],
    notation: Notation,
    borrower_qos: Collection[str] = (),
) -> JobLog:
    """As `read_jobs`, from text."""
    JOBS.check(columns)
    source, per_node, zero_s = without_title(source), 1, 0
    if is_json(source):
        documents = load_documents(source)
        records = flat_jobs(documents) or records_in(source, documents)
        table = table_of_records(source, records, JOBS, columns)
    elif not columns and is_swf(source):
        table, per_node = swf_table(source), processors_per_node(source)
        zero_s = start_time_s(source)
        if per_node > 1:
            table.notes.append(f"counted {per_node} processors as one node, as the header has it")
    else:
        table = open_table(source, JOBS, columns)
    if is_sacct(table):
        skip_steps(table)
        # Slurm's priority is a score that changes with age, and not a class of job.
        if "priority" not in columns:
            table.columns.pop("priority", None)
    values = _times(table, notation) | _sizes(table, notation)
    if borrower_qos:
        values["preemptible"] = np.fmax(values["preemptible"], _has_qos(table, borrower_qos))
    elif table.columns.pop("qos", None) and "qos" in columns:
        raise source.error(None, "a column of QOS has no effect without --borrower-qos")
    values["nodes"] = np.ceil(values["nodes"] / per_node)
    usable = _usable(table, values)
    if "gpus" in table.columns:
        _check_gpu_totals(table, values["nodes"], np.where(usable, values["gpus"], 0))
    return _log(table, values, usable, zero_s)


def read_job_sizes(path: StrPath) -> JobSizes:
    """Read a table of how many jobs, and how many GPU-seconds, each size of job had."""
    table = open_table(read_source(path), _SIZES)
    gpus, jobs = (read_counts(table, name, None) for name in ("gpus", "jobs"))
    seconds = read_numbers(table, "gpu_seconds", None)
    table.units["gpu_seconds"] = "seconds"
    unusable = {"no size or no jobs": ~((gpus > 0) & (jobs > 0)), "no GPU time": ~(seconds >= 0)}
    rows = np.flatnonzero(table.usable(unusable, "sizes"))
    rows = rows[np.argsort(gpus[rows], kind="stable")]
    return JobSizes(
        source=table.source.name,
        skipped=dict(table.skipped),
        notes=table.all_notes(),
        reading=table.reading(),
        gpus=gpus[rows].astype(np.int64),
        jobs=jobs[rows].astype(np.int64),
        gpu_seconds=seconds[rows],
    )


def _times(table: Table, notation: Notation) -> dict[str, Floats]:
    absent = np.full(len(table.lines), np.nan)
    moments = read_moments(table, ("submit", "start", "end"), notation)
    start, end = moments.get("start", absent), moments.get("end", absent)
    values = {"submit": moments.get("submit", start), "start": start, "end": end}
    for name, fallback in (("duration", end - start), ("limit", absent)):
        values[name] = fallback
        if name in table.columns:
            in_minutes = column_key(table.headings[name]) == "timelimitraw"
            unit = (
                "min" if in_minutes else "s" if is_sacct(table) and not notation.time_unit else None
            )
            given = read_durations(table, name, notation, unit)
            values[name] = np.where(np.isnan(given), fallback, given)
    check_duration_unit(table, "start" if "start" in moments else "submit", notation)
    values["limit"] = np.where(values["limit"] > 0, values["limit"], np.nan)
    return values


def _sizes(table: Table, notation: Notation) -> dict[str, Floats]:
    absent = np.full(len(table.lines), np.nan)
    if table.columns.keys() >= {"nodes", "gpus"}:
        table.columns.pop("tres", None)
    nodes, gpus = read_tres(table) if "tres" in table.columns else (absent, absent)
    values = dict.fromkeys(("priority", "preemptible", "slice_size"), absent)
    values |= {"nodes": nodes, "gpus": gpus}
    if not any(table.columns.get("slice_size", ())):
        table.columns.pop("slice_size", None)
    for name in ("nodes", "gpus", "slice_size"):
        if name in table.columns:
            # A share of a GPU takes a whole one.
            values[name] = read_counts(table, name, notation.decimal, fractions=name == "gpus")
    if "priority" in table.columns:
        values["priority"] = _priorities(table, notation)
    if "preemptible" in table.columns:
        cells = set(table.columns["preemptible"])
        truth = {cell: _TRUTH[cell.lower()] for cell in cells if cell.lower() in _TRUTH}
        values["preemptible"] = looked_up(table, "preemptible", truth, "true or false")
    return values


def _has_qos(table: Table, names: Collection[str]) -> Floats:
    """1 for each row with one of these, in any letter case, since Slurm ignores it."""
    if "qos" not in table.columns:
        cause = "--borrower-qos needs a column of QOS: add QOS to sacct's -o"
        raise table.source.error(None, f"{cause}, or give --job-column qos=COLUMN")
    cells = [cell.casefold() for cell in table.columns["qos"]]
    present, wanted = set(cells), {name.casefold() for name in names}
    for cell in table.columns["qos"]:
        if cell.endswith("+") and any(name.startswith(cell[:-1].casefold()) for name in wanted):
            raise table.value_error("qos", cell, "is cut short; run sacct with --parsable2")
    if unknown := sorted(wanted - present):
        listed = ", ".join(map(quote, sorted(present - {""})[:_MOST_LISTED])) or "none"
        raise table.source.error(None, f"no job has the QOS {quote(unknown[0])}; it has {listed}")
    return np.array([cell in wanted for cell in cells], dtype=np.float64)


def _check_gpu_totals(table: Table, nodes: Floats, gpus: Floats) -> None:
    """A column with fewer GPUs than nodes, and never more than one node's, is for each node."""
    if not (too_few := (gpus > 0) & (gpus < nodes)).any():
        return
    row = int(too_few.argmax())
    if np.nanmax(gpus) <= MAX_GPUS_PER_NODE:
        cause = f"cannot be the total GPUs of {nodes[row]:,.0f} nodes; if it counts those of each"
        raise table.cell_error("gpus", row, f"{cause}, multiply it by the nodes, or leave it out")
    table.notes.append(f"kept {counted(int(too_few.sum()), 'job')} with fewer GPUs than nodes")


def _priorities(table: Table, notation: Notation) -> Floats:
    cells = table.columns["priority"]
    if all(cell[:1].isalpha() or not cell for cell in cells):
        table.notes.append(f"ignored the column {table.headings['priority']!r}: it has no numbers")
        del table.columns["priority"]
        return np.zeros(len(cells))
    # Slurm's priorities are unsigned, and reach 2**32.
    return np.clip(np.round(read_numbers(table, "priority", notation.decimal)), -(2**31), 2**31 - 1)


def _usable(table: Table, values: dict[str, Floats]) -> NDArray[np.bool_]:
    duration, nodes, gpus = values["duration"], values["nodes"], values["gpus"]
    unstarted = np.isnan(values["start"]) & ("start" in table.columns)
    running = ~np.isnan(values["start"]) & np.isnan(values["end"]) & ("end" in table.columns)
    usable = table.usable(
        {
            "never started": unstarted & ~(duration > 0),
            "no submit time": np.isnan(values["submit"]),
            "still running": running & np.isnan(duration),
            "no run time": np.isnan(duration) | (duration == -1),
            "a negative run time": duration < 0,
            # In a log that never mentions GPUs, every job is taken to use them.
            "no GPUs": (gpus == 0) & (gpus > 0).any(),
            "no size": ~((nodes > 0) | (gpus > 0)),
        },
        "jobs",
    )
    if kept := int((usable & running).sum()):
        table.notes.append(f"kept {counted(kept, 'job')} still running, with the time run so far")
    return usable


def _id_ranks(table: Table, rows: NDArray[np.intp]) -> list[int]:
    """The order of these rows' ids; 9 comes before 10."""
    if not (ids := table.columns.get("id")):
        return [0] * len(rows)
    names = [ids[row] for row in rows.tolist()]
    ordered = sorted(sorted(dict.fromkeys(names)), key=len)
    return list(map(dict(zip(ordered, range(len(ordered)), strict=True)).__getitem__, names))


def _in_order(table: Table, values: dict[str, Floats], rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """By submit time. Every column breaks ties, so that the order of the file cannot matter."""
    rows = rows[np.argsort(values["submit"][rows])]
    same = np.diff(values["submit"][rows]) == 0
    tied = np.append(same, False) | np.append(False, same)
    if not tied.any():
        return rows
    ties = rows[tied]
    submit, *others = (np.nan_to_num(values[name][ties]) for name in _SORT_KEYS)
    ids = np.array(_id_ranks(table, ties))
    keys = [submit, *(key for key in (ids, *others) if key.min() < key.max())]
    order = np.lexsort(keys[::-1])
    rows[tied] = ties[order]
    if repeats := int(np.all([np.diff(key[order]) == 0 for key in keys], axis=0).sum()):
        table.notes.append(f"kept {counted(repeats, 'job')} that equal another in every field")
    return rows


def _log(table: Table, values: dict[str, Floats], usable: NDArray[np.bool_], zero_s: int) -> JobLog:
    rows = _in_order(table, values, np.flatnonzero(usable))
    column = {name: np.nan_to_num(values[name][rows]) for name in _SORT_KEYS if name != "start"}
    first_s = float(column["submit"][0])
    origin_s = first_s if first_s >= EPOCH_FROM_S else first_s + zero_s
    return JobLog(
        source=table.source.name,
        skipped=dict(table.skipped),
        notes=table.all_notes(),
        reading=table.reading(),
        origin_s=origin_s if origin_s >= EPOCH_FROM_S else None,
        submit_s=column["submit"] - first_s,
        duration_s=column["duration"],
        nodes=column["nodes"].clip(0).astype(np.int64),
        gpus=column["gpus"].clip(0).astype(np.int64),
        limit_s=np.where(column["limit"] > 0, column["limit"], np.nan),
        priority=column["priority"].astype(np.int64),
        slice_size=column["slice_size"].clip(0).astype(np.int64),
        preemptible=column["preemptible"] > 0
        if any(table.columns.get("preemptible", ())) or "qos" in table.columns
        else None,
    )
