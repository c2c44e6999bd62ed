"""Fault logs: InfiniteHBD's events, `sacctmgr show event`, and tables of node, start and end."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rackslice._formats.logs.fault_rows import (
    is_sacctmgr,
    note_drains,
    rows_in_service,
    skip_other_events,
)
from rackslice._formats.logs.unit_check import check_duration_unit
from rackslice._formats.logs.values import FaultLog
from rackslice._formats.slurm.hostlist_cells import names_by_cell, refuse_counts
from rackslice._formats.text.header import column_key
from rackslice._formats.text.records import Schema, open_table
from rackslice._formats.text.source import Source, StrPath, counted, paused_collector, read_source
from rackslice._formats.text.table import Table
from rackslice._formats.text.times import EPOCH_FROM_S, Notation, read_durations, read_moments

_Fault = tuple[str, float, float]
"""A node, a start, and an end that is infinite if the log has none."""


def _missing(found: Mapping[str, int]) -> str | None:
    if "node" not in found:
        return "node"
    if not found.keys() & {"start", "time"}:
        return "start"
    return None if found.keys() & {"end", "duration", "event"} else "end"


FAULTS = Schema(
    fields={
        "node": "node nodename nodeid nodes nodelist host hostname server serverid machine name ip",
        "start": "start timestart starttime started startedat startdate begin from down downat "
        "downsince failed failedat faultstart failuretime eventstart eventstarttime tdrain",
        "end": "end timeend endtime ended endedat enddate to until up upat repaired repairedat "
        "resolved resolvedat recovered recoveredat faultend stop stoptime eventend eventendtime "
        "eventstoptime tundrain",
        "duration": "duration downtime repairtime",
        "time": "eventtime time timestamp date",
        "event": "eventtype event",
        "state": "state status type kind",
    },
    missing=_missing,
    flag="--fault-column",
    hint="; from Slurm: sacctmgr -P show event format=NodeName,TimeStart,TimeEnd,Duration,State",
    instead=(("end", "duration=COLUMN"),),
)
_BEGINS = {
    **dict.fromkeys(("faultstart", "start", "down", "fail", "failed", "failure", "fault"), True),
    **dict.fromkeys(("faultend", "end", "up", "repair", "repaired", "recovered", "resume"), False),
}


def read_faults(
    path: StrPath,
    *,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    time_unit: str | None = None,
) -> FaultLog:
    """Read a fault log. `columns` maps a field of `FAULTS` to the file's own heading."""
    notation = Notation("--fault-time-unit", date_order, decimal, time_unit)
    with paused_collector():
        return parse_faults(read_source(path), columns or {}, notation)


def parse_faults(source: Source, columns: Mapping[str, str], notation: Notation) -> FaultLog:
    """As `read_faults`, from text."""
    table = open_table(source, FAULTS, columns)
    skip_other_events(table)
    if "node" not in columns:
        refuse_counts(table, "node", f"{FAULTS.flag} node=COLUMN")
    begin = "start" if "start" in table.columns else "time"
    if begin == "start":
        table.columns.pop("time", None)
    if table.columns.keys() & {"end", "duration"}:
        return _log(table, *_intervals(table, begin, notation))
    faults = _paired_events(table, begin, notation)
    latest = max(start if end == math.inf else end for _, start, end in faults)
    return _log(table, faults, min(start for _, start, _ in faults), latest)


def _intervals(table: Table, begin: str, notation: Notation) -> tuple[list[_Fault], float, float]:
    """The faults, and the log's first and last times, to which time in service counts too."""
    moments = read_moments(table, (begin, "end"), notation)
    start = moments[begin]
    end = moments.get("end", np.full(len(start), np.nan))
    if "duration" in table.columns and np.isnan(end).any():
        end = np.where(np.isnan(end), start + read_durations(table, "duration", notation), end)
        check_duration_unit(table, begin, notation)
    else:
        table.columns.pop("duration", None)
    unusable = {"no start time": np.isnan(start), "it ends before it starts": end < start}
    timed = ~np.logical_or(*unusable.values())
    unusable["the node was up"] = np.array(rows_in_service(table), np.bool_)
    rows = np.flatnonzero(table.usable(unusable, "faults")).tolist()
    note_drains(table, rows)
    cells, names = table.columns["node"], names_by_cell(table, "node")
    starts, ends = start.tolist(), np.where(np.isnan(end), np.inf, end).tolist()
    faults = [(name, starts[row], ends[row]) for row in rows for name in names(cells[row])]
    return faults, float(start[timed].min()), float(np.fmax(start, end)[timed].max())


def _paired_events(table: Table, time: str, notation: Notation) -> list[_Fault]:
    """Each end closes its node's latest open fault. Events at one time keep the file's order."""
    infinitehbd = [column_key(table.headings[name]) for name in ("node", time)]
    unit = "d" if infinitehbd == ["nodeid", "eventtime"] else None
    moments = read_moments(table, (time,), notation, unit)[time]
    begins = {cell: _BEGINS.get(column_key(cell)) for cell in dict.fromkeys(table.columns["event"])}
    for cell, meaning in begins.items():
        if meaning is None:
            raise table.value_error("event", cell, "is neither fault_start nor fault_end")
    rows = np.flatnonzero(table.usable({"no time": np.isnan(moments)}, "faults"))
    times, names = moments.tolist(), names_by_cell(table, "node")
    faults: list[_Fault] = []
    opened: dict[str, list[float]] = {}
    early_ends: dict[tuple[str, float], int] = {}
    for row in rows[np.argsort(moments[rows], kind="stable")].tolist():
        now = times[row]
        for node in names(table.columns["node"][row]):
            if not begins[table.columns["event"][row]]:
                if opened.get(node):
                    faults.append((node, opened[node].pop(), now))
                else:
                    early_ends[node, now] = early_ends.get((node, now), 0) + 1
            elif early_ends.get((node, now)):
                # A fault of no length, whose two events were listed the wrong way round.
                early_ends[node, now] -= 1
                faults.append((node, now, now))
            else:
                opened.setdefault(node, []).append(now)
    faults += [(node, start, math.inf) for node, starts in opened.items() for start in starts]
    if unmatched := sum(early_ends.values()):
        table.skipped["the end of a fault that never started"] = unmatched
    if not faults:
        raise table.nothing_left("faults")
    return faults


def _log(table: Table, faults: list[_Fault], earliest: float, latest: float) -> FaultLog:
    # Slurm closes an event and opens another whenever a down node's state or reason changes.
    join_touching = is_sacctmgr(table)
    outages: list[_Fault] = []
    for node, start, end in sorted(faults):
        last_node, last_start, last_end = outages[-1] if outages else ("", 0.0, 0.0)
        joins = start < last_end or (start == last_end and (join_touching or end == last_start))
        if node == last_node and joins:
            outages[-1] = node, last_start, max(end, last_end)
        else:
            outages.append((node, start, end))
    outages.sort(key=lambda outage: outage[1])
    names = {node: None for node, _, _ in outages}
    indexes = {name: index for index, name in enumerate(names)}
    starts, ends = (np.array([outage[part] for outage in outages]) for part in (1, 2))
    origin = earliest if earliest >= EPOCH_FROM_S or earliest < 0 else 0.0
    if merged := len(faults) - len(outages):
        table.notes.append(f"merged {counted(merged, 'fault')} into another of the same node")
    if unended := int(np.isinf(ends).sum()):
        table.notes.append(
            f"took {counted(unended, 'outage')} with no end to last as long as the log"
        )
    table.notes += _quiet_end(starts - origin, latest - origin)
    return FaultLog(
        source=table.source.name,
        skipped=dict(table.skipped),
        notes=table.all_notes(),
        reading=table.reading(),
        origin_s=origin if origin > 0 else None,
        names=tuple(names),
        node=np.array([indexes[node] for node, _, _ in outages], np.int64),
        start_s=starts - origin,
        end_s=np.minimum(ends, latest) - origin,
        span_s=float(latest - origin),
        faults=len(faults),
    )


def _quiet_end(starts_s: NDArray[np.float64], span_s: float) -> list[str]:
    """One slow repair draws out a log of the faults that began in a period, and thins them out."""
    quiet_s = span_s - starts_s[-1]
    if quiet_s <= span_s / 5 or quiet_s * len(starts_s) <= 10 * span_s:
        return []
    days = f"{quiet_s / 86_400:,.4g} of its {span_s / 86_400:,.4g} days"
    return [
        f"no fault begins in the last {days}, which count as calm; "
        "if the log was meant to stop sooner, leave the later ends empty"
    ]
