"""`rackslice.plan`: size a fleet's spares and standby."""

import os
from collections import Counter
from typing import TYPE_CHECKING, Literal

from rackslice._core import Policy, Topology
from rackslice._errors import InvalidValueError
from rackslice._formats.text.limits import MAX_NODES, MAX_RACK_NODES
from rackslice._planner import checks, sources
from rackslice._planner.chance import ChanceHealth
from rackslice._planner.health import Health
from rackslice._planner.rates import checked_rates
from rackslice._planner.result import Plan
from rackslice._planner.shape import RackKind, Shape, commonest_size, kinds_of, nodes_of
from rackslice._planner.sizing import Layout, usual_jobs

if TYPE_CHECKING:
    from rackslice._formats.logs.values import FaultLog

SLICE_SIZES = (8, 9, 16, 17, 18)
_NVL72_NODES = 18
_INDEPENDENT = "if independent"
_FLEETWIDE = "if bad spells hit the whole fleet"
# Well above the rounding error of the largest fleet's distribution.
_LEAST_RISK = 1e-6
# A policy takes no more. With fixed spares and standby, its value has no effect.
_MOST_POLICY_UNAVAILABILITY = 0.5


def plan(
    racks: int | Topology,
    *,
    unavailability: float | None = None,
    mtbf_h: float | None = None,
    repair_h: float | None = None,
    rack_mtbf_h: float | Literal["none"] | None = None,
    rack_repair_h: float | None = None,
    fault_model: Literal["independent", "fitted"] | None = None,
    faults: "str | os.PathLike[str] | FaultLog | None" = None,
    fault_nodes: int | None = None,
    slice_size: int | None = None,
    spares: int | None = None,
    risk: float | None = None,
    training_jobs: int | None = None,
    rack_size: int | None = None,
    zones: int = 1,
) -> Plan:
    """Work out a fleet's usable nodes by slice size, and the spares and standby that it needs.

    `racks` is a `Topology`, or a number of racks of `rack_size` nodes (18) in equal `zones` that
    no slice may leave. Describe failures in one of three ways; by default 2% of nodes are down.

    - `unavailability`: the share of nodes that is down, on average.
    - `mtbf_h` and `repair_h`: a node's mean hours up (5,622) and down (133).
      `rack_mtbf_h` adds whole-rack outages, which last `rack_repair_h` (24). With
      `fault_model="fitted"` they come in bursts and bad spells, as the simulator's do by default.
    - `faults`: a fault log that covers `fault_nodes` nodes, or that names the topology's nodes.

    The recommendation is for slices of `slice_size`: 16, or the largest power of two that a
    smaller rack holds. `spares` fixes the reserve instead of choosing it. The standby gets
    the most work from `training_jobs` jobs of fixed size (one for every 64 racks). With `risk`, it
    is instead the least that is too small for at most that share of the time.
    """
    shape = _shape(racks, rack_size, zones)
    zones = int(zones)
    rack_size = commonest_size(shape)
    if risk is not None:
        risk = checks.share("risk", risk, _LEAST_RISK)
    jobs = usual_jobs(sum(shape.values()))
    if training_jobs is not None:
        jobs = checks.whole("training_jobs", training_jobs, 1, nodes_of(shape))
    if spares is not None:
        spares = checks.whole("spares", spares, 0, rack_size - 1)
    slice_size = _slice_size(shape, slice_size, spares or 0)

    rates = {
        "mtbf_h": mtbf_h,
        "repair_h": repair_h,
        "rack_mtbf_h": rack_mtbf_h,
        "rack_repair_h": rack_repair_h,
        "fault_model": fault_model,
    }
    # To say that racks never fail describes no failures, and goes with any way to do that.
    stated = rates | {"rack_mtbf_h": None} if rack_mtbf_h == "none" else rates
    rate = next((name for name, value in stated.items() if value is not None), None)
    ways = {"unavailability": unavailability, rate: rate, "faults": faults}
    given = [name for name, value in ways.items() if value is not None]
    if len(given) > 1:
        raise InvalidValueError(f"`{given[0]}` and `{given[1]}` both describe failures: give one")
    if fault_nodes is not None and faults is None:
        raise InvalidValueError("`fault_nodes` needs `faults`")
    if faults is not None:
        topology = racks if isinstance(racks, Topology) else None
        source = sources.from_trace(shape, zones, topology, faults, fault_nodes)
    elif rate:
        source = sources.from_rates(shape, zones, checked_rates(**rates))
    elif unavailability is not None:
        source = sources.from_unavailability(shape, zones, unavailability)
    else:
        source = sources.from_unavailability(shape, zones, Policy().unavailability)
        assumed = "No failure data was given, so the unavailability is a typical one."
        source = source._replace(notes=(assumed, *source.notes))
    return _build(shape, zones, source, slice_size, spares, risk, jobs)


def _shape(racks: int | Topology, rack_size: int | None, zones: int) -> Shape:
    zones = checks.whole("zones", zones, 1, MAX_NODES)
    if isinstance(racks, Topology):
        if rack_size is not None or zones != 1:
            name = "zones" if rack_size is None else "rack_size"
            raise InvalidValueError(f"`{name}` goes with a number of racks, not with a topology")
        return Counter(kinds_of(racks))
    size = _NVL72_NODES if rack_size is None else rack_size
    size = checks.whole("rack_size", size, 1, MAX_RACK_NODES)
    count = checks.whole("racks", racks, 1, MAX_NODES // size)
    if count % zones:
        raise InvalidValueError(f"{count:,} racks do not make {zones:,} equal `zones`")
    return {RackKind(size, size): count}


def _slice_size(shape: Shape, asked: int | None, spares: int) -> int:
    room = {kind: min(kind.nodes, kind.size - spares) for kind in shape}
    if asked is None:
        usual = max(nodes for kind, nodes in room.items() if kind.size == commonest_size(shape))
        return min(16, 1 << (max(usual, 1).bit_length() - 1))
    size = checks.whole("slice_size", asked, 1, MAX_RACK_NODES)
    if size > (most := max(room.values())):
        beside = f" beside {spares} spares" if spares else ""
        raise InvalidValueError(
            f"`slice_size` is {size}, but no rack holds more than {most} nodes{beside}"
        )
    return size


def _build(
    shape: Shape,
    zones: int,
    source: sources.Source,
    slice_size: int,
    spares: int | None,
    risk: float | None,
    jobs: int,
) -> Plan:
    rack_size = commonest_size(shape)

    def layouts(health: Health) -> dict[int, Layout]:
        # The nodes that slices leave over cost nothing to reserve. One more would cost a slice
        # in every rack, where standby costs one only for each rack that is really short.
        reserves = {size: rack_size % size * (size <= rack_size) for size in sizes}
        if spares is not None:
            reserves[slice_size] = spares
        return {size: Layout(shape, zones, health, size, reserves[size]) for size in sizes}

    sizes = sorted({*SLICE_SIZES, slice_size})
    models = {source.name: layouts(source.health)}
    if source.trace:
        independent = ChanceHealth.independent(shape, zones, source.unavailability)
        models[_INDEPENDENT] = layouts(independent)
    if source.fleetwide:
        models[_FLEETWIDE] = layouts(source.fleetwide)
    # A risk is a promise, so it must hold in the worst case that the trace leaves open.
    basis = _FLEETWIDE if source.fleetwide and risk is not None else source.name
    by_model = {
        name: {size: layout.sizing(risk, jobs) for size, layout in model.items()}
        for name, model in models.items()
    }
    chosen = by_model[basis][slice_size]

    notes = source.notes
    if_independent = by_model.get(_INDEPENDENT)
    if_misled = if_local = if_fleetwide = None
    if if_independent:
        if_misled = models[basis][slice_size].stall_chance(if_independent[slice_size].standby)
    if source.fleetwide:
        if_local = by_model[source.name][slice_size].standby
        if_fleetwide = models[_FLEETWIDE][slice_size].stall_chance(chosen.standby)
        reach = "all of it at once" if basis == _FLEETWIDE else "each part of that size separately"
        notes += (f"The fleet is larger than the trace; bad spells are taken to hit {reach}.",)
    if missing := sum((kind.size - kind.nodes) * racks for kind, racks in shape.items()):
        notes += (f"Nodes missing from their racks spend the reserve: {missing:,} in all.",)
    if not chosen.protected_nodes:
        notes += (f"No slice of {slice_size} can be promised.",)
    policy = Policy(
        spares=chosen.spares,
        standby=chosen.free_standby,
        standby_slice_size=slice_size,
        unavailability=min(float(f"{source.unavailability:.6g}"), _MOST_POLICY_UNAVAILABILITY),
        risk=risk or Policy().risk,
    )
    drawn = sorted(models, key=lambda name: name != basis)
    return Plan(
        racks=sum(shape.values()),
        nodes=nodes_of(shape),
        rack_size=rack_size,
        zones=zones,
        unavailability=source.unavailability,
        goal="work" if risk is None else "risk",
        risk=risk or max(policy.risk, chosen.stall_chance),
        training_jobs=jobs,
        slice_size=slice_size,
        sizings=by_model[basis],
        policy=policy,
        notes=notes,
        trace=source.trace,
        if_independent=if_independent,
        stall_chance_if_misled=if_misled,
        standby_if_local=if_local,
        stall_chance_if_fleetwide=if_fleetwide,
        _layouts=tuple(models[name][slice_size] for name in drawn),
        _models=tuple(drawn),
    )
