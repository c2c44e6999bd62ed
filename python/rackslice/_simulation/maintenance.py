"""A scenario's `[[maintenance]]`: nodes that go down at a time that is known ahead."""

from dataclasses import dataclass
from typing import Any

from rackslice._core import Topology
from rackslice._errors import InvalidValueError
from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._formats.text.source import counted, quote
from rackslice._simulation.settings import Settings

_KEYS = ("racks", "nodes", "at_h", "duration_h", "notice_h")
_HOUR_S = 3600.0
_MOST_H = 36_500 * 24


@dataclass(frozen=True)
class Window:
    """`nodes` index the topology's."""

    nodes: tuple[int, ...]
    announced_s: float
    start_s: float
    end_s: float

    def spec(self) -> dict[str, Any]:
        """As the simulator takes it."""
        window = {"start_s": self.start_s, "end_s": self.end_s}
        return {"nodes": self.nodes, "announced_s": self.announced_s, "window": window}


def build_maintenance(
    scenario: Settings, topology: Topology, duration_s: float, notes: list[str]
) -> tuple[Window, ...]:
    """Read `[[maintenance]]`."""
    tables = scenario.table.get("maintenance", [])
    if not isinstance(tables, list | tuple):
        raise scenario.error("maintenance", "must be a list of tables: write [[maintenance]]")
    if not tables:
        return ()
    indexes = {node: index for index, node in enumerate(topology.nodes)}
    windows = tuple(
        _window(scenario.nested("maintenance", table, _KEYS), topology, indexes) for table in tables
    )
    if late := sum(window.start_s >= duration_s for window in windows):
        notes.append(f"the run ends before the start of {counted(late, 'maintenance window')}")
    return windows


def describe_maintenance(windows: tuple[Window, ...]) -> str:
    """A sentence for the scenario's description."""
    nodes = len({node for window in windows for node in window.nodes})
    return f"Maintenance: {counted(len(windows), 'window')}, on {counted(nodes, 'node')} in all."


def _window(table: Settings, topology: Topology, indexes: dict[str, int]) -> Window:
    for key in ("at_h", "duration_h"):
        if key not in table:
            raise table.error(key, "must be given for each window")
    if "racks" not in table and "nodes" not in table:
        raise table.error("racks", "or nodes must be given for each window")
    names: list[str] = []
    racks = topology.racks
    for path in table.words("racks"):
        if path not in racks:
            cause = f"names no rack {quote(path)}; racks have paths such as {quote(min(racks))}"
            raise table.error("racks", cause)
        names += racks[path]
    try:
        names += expand_hostlist(",".join(table.words("nodes")))
    except InvalidValueError as error:
        raise table.error("nodes", f"is wrong: {error}") from None
    if unknown := [name for name in names if name not in indexes]:
        cause = f"names no node {quote(unknown[0])}; nodes have names such as {quote(min(indexes))}"
        raise table.error("nodes", cause)
    start_s = table.number("at_h", 0, 0, _MOST_H) * _HOUR_S
    return Window(
        nodes=tuple(sorted({indexes[name] for name in names})),
        announced_s=max(start_s - table.number("notice_h", 24, 0, _MOST_H) * _HOUR_S, 0.0),
        start_s=start_s,
        end_s=start_s + table.number("duration_h", 0, 0.001, _MOST_H) * _HOUR_S,
    )
