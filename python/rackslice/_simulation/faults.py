"""A scenario's `[faults]`: a trace, the fitted generator, independent failures, or none."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from rackslice._formats.logs.faults import read_faults
from rackslice._formats.logs.values import FaultLog
from rackslice._formats.text.limits import MAX_NODES
from rackslice._formats.text.source import counted
from rackslice._planner import sources
from rackslice._planner.health import Health
from rackslice._planner.rates import (
    LEAST_FITTED_MTBF_H,
    MTBF_H,
    RACK_MTBF_H,
    RACK_REPAIR_H,
    REPAIR_H,
    Rates,
)
from rackslice._simulation.geometry import Geometry
from rackslice._simulation.periods import Period
from rackslice._simulation.settings import Settings
from rackslice._simulation.traces import READER_KEYS, read_trace

MODELS = ("fitted", "independent", "none")

RATES = ("mtbf_h", "repair_h", "rack_mtbf_h", "rack_repair_h")
LONGEST_H = 1e9
_NEVER_AGAIN_S = 1e12
"""A trace's span that no run reaches the end of, so that it is not repeated."""

_Outage = tuple[int, float, float]


@dataclass(frozen=True)
class Faults:
    """Faults as the simulator takes them."""

    spec: Any
    description: str
    plan_source: Callable[[], sources.Source]
    """The same faults as the planner takes them. Only jobs with no size of their own need it."""
    outages_per_day: float = 0.0
    period: Period | None = None
    """Of a trace."""
    is_random: bool = True
    repeats: bool = True

    @cached_property
    def health(self) -> Health:
        return self.plan_source().health

    def timing_notes(self, run: Period | None, run_s: float) -> list[str]:
        """Where a trace is shifted, repeated or too short."""
        if self.period is None:
            return []
        if run is not None and not self.repeats:
            return self.period.gap_notes(run, run_s)
        return self.period.repeat_notes(run, run_s)


def build_faults(
    scenario: Settings, geometry: Geometry, run: Period | None, notes: list[str]
) -> Faults:
    """Read `[faults]`. `run` is the job log's period, if there is one."""
    faults = scenario.part("faults", ("trace", "nodes", *READER_KEYS, "model", *RATES))
    if "trace" in faults:
        faults.refuse(RATES, f"cannot be given with {faults.name_of('trace')}")
        log = read_trace(faults, FaultLog, read_faults, notes)
        return _traced(faults, log, geometry, run, notes)
    faults.refuse(("nodes", *READER_KEYS), f"needs {faults.name_of('trace')}")
    model = faults.word("model", "fitted", MODELS)
    if model == "none":
        faults.refuse(RATES, f"has no effect when {faults.name_of('model')} is 'none'")
        source = partial(sources.from_unavailability, geometry.shape, 1, 0.0)
        return Faults("none", "Faults: none.", source, is_random=False)
    return _generated(faults, model == "independent", geometry)


def _generated(faults: Settings, independent: bool, geometry: Geometry) -> Faults:
    mtbf_h = faults.number(
        "mtbf_h", MTBF_H, 0.01 if independent else LEAST_FITTED_MTBF_H, LONGEST_H
    )
    repair_h = faults.number("repair_h", REPAIR_H, 0, LONGEST_H)
    rack_repair_h = faults.number("rack_repair_h", RACK_REPAIR_H, 0, LONGEST_H)
    kind = "independent" if independent else "generated with bursts and repeat failures"
    description = f"Faults: {kind}; a node is up for {mtbf_h:,.0f} h and down for {repair_h:,g} h"
    per_hour = 1 / (mtbf_h + repair_h)
    rack_mtbf_h = None
    if faults.table.get("rack_mtbf_h", "none" if independent else None) != "none":
        rack_mtbf_h = faults.number("rack_mtbf_h", RACK_MTBF_H, 0.01, LONGEST_H)
        description += f", a whole rack for {rack_mtbf_h:,.0f} h and {rack_repair_h:,g} h"
        per_hour += 1 / (rack_mtbf_h + rack_repair_h)
    else:
        faults.refuse(["rack_repair_h"], f"needs {faults.name_of('rack_mtbf_h')}")
    rates = Rates(independent, mtbf_h, repair_h, rack_mtbf_h, rack_repair_h)
    source = partial(sources.from_rates, geometry.shape, 1, rates)
    return Faults(
        rates.spec(), f"{description}, on average.", source, 24 * per_hour * geometry.nodes
    )


def _traced(
    faults: Settings, log: FaultLog, geometry: Geometry, run: Period | None, notes: list[str]
) -> Faults:
    if log.span_s <= 0:
        raise faults.error("trace", f"spans no time: {log.source}")
    seats: list[int | None]
    if "nodes" in faults:
        servers = faults.whole("nodes", 0, len(log.names), MAX_NODES)
        seats = list(range(len(log.names)))
        copies = -(-geometry.nodes // servers)
        how = f"of {counted(servers, 'server')}, laid on the racks at random"
        how += ", and reused with shifts in time" if copies > 1 else ""
    else:
        servers, copies, how = None, 1, "on the nodes that it names"
        index = {name: number for number, name in enumerate(geometry.topology.nodes)}
        seats = [index.get(name) for name in log.spelled_as(index).names]
        if geometry.is_generated or all(seat is None for seat in seats):
            raise faults.error(
                "trace",
                f"lists only the {counted(len(log.names), 'node')} that failed: give "
                f"{faults.name_of('nodes')}, how many it covers, or a topology that has them",
            )
    rows = zip(log.node.tolist(), log.start_s.tolist(), log.end_s.tolist(), strict=True)
    outages = [(seat, start, end) for node, start, end in rows if (seat := seats[node]) is not None]
    if len(outages) < len(log):
        notes.append(
            f"{log.source}: left out {counted(len(log) - len(outages), 'outage')} on nodes that "
            f"the topology lacks, such as {log.names[seats.index(None)]!r}"
        )
    period = Period(log.source, log.origin_s, log.span_s)
    description = f"Faults: {Path(log.source).name}, {counted(len(outages), 'outage')} {how}"
    source = partial(sources.from_trace, geometry.shape, 1, geometry.topology, log, servers)
    # A log of these very nodes is their history. One that is dealt at random is a sample.
    if servers is None and (offset_s := period.offset_s(run)) is not None:
        trace = {"outages": _from(outages, offset_s), "span_s": _NEVER_AGAIN_S, "servers": None}
        description += " and on their own dates."
        return Faults(
            {"trace": trace}, description, source, 0.0, period, is_random=False, repeats=False
        )
    per_day = len(outages) * copies * 86_400 / log.span_s
    if phase_s := period.phase_s(run):
        earlier = [outage for outage in outages if outage[1] < phase_s]
        outages = _from(outages, phase_s) + _from(earlier, phase_s - log.span_s)
    trace = {"outages": outages, "span_s": log.span_s, "servers": servers}
    return Faults({"trace": trace}, f"{description}.", source, per_day, period, servers is not None)


def _from(outages: list[_Outage], zero_s: float) -> list[_Outage]:
    """What is left of the outages from `zero_s` on, with times that count from there."""
    return [
        (node, max(start - zero_s, 0.0), end - zero_s)
        for node, start, end in outages
        if end > zero_s or start >= zero_s
    ]
