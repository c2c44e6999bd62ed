"""`rackslice.plan`: size a fleet's spares and standby."""

import os
from collections import Counter
from typing import TYPE_CHECKING

from rackslice._core import Policy, Topology
from rackslice._errors import InvalidValueError
from rackslice._planner import checks, sources
from rackslice._planner.chance import ChanceHealth
from rackslice._planner.health import Health
from rackslice._planner.result import Plan
from rackslice._planner.shape import RackKind, Shape, commonest_size, kinds_of
from rackslice._planner.sizing import Layout
from rackslice._readers.limits import MAX_NODES, MAX_RACK_NODES

if TYPE_CHECKING:
    from rackslice._readers.logs import FaultLog

SLICE_SIZES = (8, 9, 16, 17, 18)
_NVL72_NODES = 18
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
    rack_mtbf_h: float | None = None,
    rack_repair_h: float | None = None,
    faults: "str | os.PathLike[str] | FaultLog | None" = None,
    fault_nodes: int | None = None,
    slice_size: int | None = None,
    spares: int | None = None,
    risk: float = 0.01,
    rack_size: int | None = None,
    zones: int = 1,
) -> Plan:
    """Work out a fleet's usable nodes by slice size, and the spares and standby that it needs.

    `racks` is a `Topology`, or a number of racks of `rack_size` nodes (18) in equal `zones` that
    no slice may leave. Describe failures in one of three ways; by default 2% of nodes are down.

    - `unavailability`: the share of nodes that is down, on average.
    - `mtbf_h` and `repair_h`: a node's mean hours up (5,622) and down (133).
      `rack_mtbf_h` adds whole-rack outages, which last `rack_repair_h` (24).
    - `faults`: a fault log that covers `fault_nodes` nodes, or that names the topology's nodes.

    The recommendation is for slices of `slice_size`: 16, or the largest power of two that a
    smaller rack holds. `spares` fixes the reserve instead of choosing it. `risk` is the accepted
    share of the time that the standby is too small.
    """
    shape = _shape(racks, rack_size, zones)
    zones = int(zones)
    rack_size = commonest_size(shape)
    risk = checks.share("risk", risk, _LEAST_RISK)
    if spares is not None:
        spares = checks.whole("spares", spares, 0, rack_size - 1)
    slice_size = _slice_size(shape, slice_size, spares or 0)

    rates = {
        "mtbf_h": mtbf_h,
        "repair_h": repair_h,
        "rack_mtbf_h": rack_mtbf_h,
        "rack_repair_h": rack_repair_h,
    }
    rate = next((name for name, value in rates.items() if value is not None), None)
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
        source = sources.from_rates(shape, zones, **rates)
    elif unavailability is not None:
        source = sources.from_unavailability(shape, zones, unavailability)
    else:
        source = sources.from_unavailability(shape, zones, Policy().unavailability)
        assumed = "No failure data was given, so the unavailability is a typical one."
        source = source._replace(notes=(assumed, *source.notes))
    return _build(shape, zones, source, slice_size, spares, risk)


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
    risk: float,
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
    real = layouts(source.health)
    sizings = {size: layout.sizing(risk) for size, layout in real.items()}
    drawn = [real[slice_size]]
    if_independent = if_misled = if_local = None
    if source.trace:
        naive = layouts(ChanceHealth.independent(shape, zones, source.unavailability))
        if_independent = {size: layout.sizing(risk) for size, layout in naive.items()}
        if_misled = real[slice_size].stall_chance(if_independent[slice_size].standby)
        drawn.append(naive[slice_size])
    if source.local:
        drawn.append(layouts(source.local)[slice_size])
        if_local = drawn[-1].sizing(risk).standby

    chosen = sizings[slice_size]
    notes = source.notes
    if missing := sum((kind.size - kind.nodes) * racks for kind, racks in shape.items()):
        notes += (f"Nodes missing from their racks spend the reserve: {missing:,} in all.",)
    if not chosen.protected_nodes:
        notes += (f"No slice of {slice_size} can be promised at this risk.",)
    return Plan(
        racks=sum(shape.values()),
        nodes=sum(kind.nodes * racks for kind, racks in shape.items()),
        rack_size=rack_size,
        zones=zones,
        unavailability=source.unavailability,
        risk=risk,
        slice_size=slice_size,
        sizings=sizings,
        policy=Policy(
            spares=chosen.spares,
            standby=chosen.standby,
            standby_slice_size=slice_size,
            unavailability=min(float(f"{source.unavailability:.6g}"), _MOST_POLICY_UNAVAILABILITY),
            risk=risk,
        ),
        notes=notes,
        trace=source.trace,
        if_independent=if_independent,
        stall_chance_if_misled=if_misled,
        standby_if_local=if_local,
        _layouts=tuple(drawn),
    )
