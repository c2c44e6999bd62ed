"""The three ways to describe failures: an unavailability, rates, or a fault trace."""

import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rackslice._core import Topology
from rackslice._errors import InvalidTypeError, InvalidValueError
from rackslice._formats.logs.values import FaultLog
from rackslice._formats.text.limits import MAX_NODES
from rackslice._planner import checks
from rackslice._planner.chance import ChanceHealth
from rackslice._planner.health import Health
from rackslice._planner.history import History, fit_spells, in_parts, summarise
from rackslice._planner.rates import Rates
from rackslice._planner.replay import ReplayHealth
from rackslice._planner.result import TraceSummary
from rackslice._planner.sample import COHORT_NODES, sample_history
from rackslice._planner.shape import Shape, kinds_of, nodes_of

_SHORT_TRACE_DAYS = 30
_TRACE = "this trace"
_INDEPENDENT = "Failures are taken as independent. Real ones bunch, and need more standby."


class Source(NamedTuple):
    """A failure model, and the sentences that say what it assumes."""

    name: str
    health: Health
    unavailability: float
    notes: tuple[str, ...]
    trace: TraceSummary | None = None
    fleetwide: Health | None = None
    """For a fleet larger than its trace: the same, if a bad spell hits all of it at once."""


def from_unavailability(shape: Shape, zones: int, unavailability: object) -> Source:
    """Independent failures."""
    chance = checks.share("unavailability", unavailability)
    health = ChanceHealth.independent(shape, zones, chance)
    return Source("independent failures", health, chance, (_INDEPENDENT,))


def from_rates(shape: Shape, zones: int, rates: Rates) -> Source:
    """Failures of nodes and of whole racks, as the simulator generates them."""
    mtbf_h, repair_h = rates.mtbf_h, rates.repair_h
    node_down = repair_h / (mtbf_h + repair_h)
    notes = [f"A node fails every {mtbf_h:,.6g} h and is back after {repair_h:,g} h, on average."]
    rack_down = ratio = 0.0
    if (every_h := rates.rack_mtbf_h) is not None:
        back_h = rates.rack_repair_h
        rack_down, ratio = back_h / (every_h + back_h), mtbf_h / every_h
        notes.append(f"A whole rack fails every {every_h:,g} h and is back after {back_h:,g} h.")
    health = ChanceHealth.independent(shape, zones, node_down)
    if rates.independent:
        name = "independent failures"
        notes.append(_INDEPENDENT)
    else:
        name = "fitted failures"
        notes.append("Failures come in bursts and bad spells, as on the InfiniteHBD trace.")
        cohort = min(nodes_of(shape), COHORT_NODES)
        if len((history := sample_history(rates, cohort)).step):
            health = in_parts(fit_spells(history, cohort, shape, zones), cohort)
    return Source(
        name,
        replace(health, rack_unavailability=rack_down, rack_failure_ratio=ratio),
        node_down + rack_down - node_down * rack_down,
        tuple(notes),
    )


def from_trace(
    shape: Shape, zones: int, topology: Topology | None, faults: object, fault_nodes: object
) -> Source:
    """A trace of this very fleet is replayed. One of another fleet gives the odds."""
    notes: tuple[str, ...] = ()
    if isinstance(faults, str | os.PathLike):
        from rackslice._formats.logs.faults import read_faults

        faults = read_faults(faults)
        notes = faults.account()
    if not isinstance(faults, FaultLog):
        raise InvalidTypeError(f"`faults` must be the path of a fault log, not {faults!r}")
    if faults.span_s <= 0:
        raise InvalidValueError(f"{faults.source}: the log spans no time")

    if topology is not None:
        faults = faults.spelled_as(topology.nodes)
    if fault_nodes is not None:
        source = _fitted(
            shape, zones, faults, checks.whole("fault_nodes", fault_nodes, 1, MAX_NODES)
        )
    elif topology is not None and not set(faults.names).isdisjoint(topology.nodes):
        source = _replayed(topology, faults)
    else:
        raise InvalidValueError(
            f"{faults.source} lists only the {len(faults.names):,} nodes that failed: give "
            "`fault_nodes`, the number that it covers, or a topology that has those nodes"
        )
    notes += source.notes
    if (days := faults.span_s / 86_400) < _SHORT_TRACE_DAYS:
        notes += (f"The log spans only {days:.3g} days, too few to show a rare bad spell.",)
    return source._replace(notes=notes)


def _fitted(shape: Shape, zones: int, log: FaultLog, covered: int) -> Source:
    if covered < len(log.names):
        raise InvalidValueError(
            f"`fault_nodes` is {covered:,}, but {log.source} names {len(log.names):,} nodes"
        )
    history = History.of(log.node, log.start_s, log.end_s, log.span_s)
    trace = summarise(history, covered)
    note = "The trace's nodes are taken as spread over racks at random, so no rack fails whole."
    together = fit_spells(history, covered, shape, zones)
    health, fleetwide = in_parts(together, covered), together if nodes_of(shape) > covered else None
    return Source(_TRACE, health, trace.down_mean / covered, (note,), trace, fleetwide)


def _replayed(topology: Topology, log: FaultLog) -> Source:
    rack_of = {node: rack for rack, nodes in enumerate(topology.racks.values()) for node in nodes}
    racks = np.array([rack_of.get(name, -1) for name in log.names], dtype=np.int64)
    known = racks[log.node] >= 0
    history = History.of(log.node[known], log.start_s[known], log.end_s[known], log.span_s)
    trace = summarise(history, len(rack_of))
    notes = ["The log names the topology's nodes, so it is replayed on their real racks."]
    if not known.all():
        notes.append(
            f"Left out {np.count_nonzero(~known):,} of its {len(log):,} outages, on nodes that the "
            f"topology lacks, such as {log.names[int(np.argmin(racks))]!r}."
        )
    health = ReplayHealth(history, racks[history.node], kinds_of(topology))
    return Source(_TRACE, health, trace.down_mean / len(rack_of), tuple(notes), trace)
