"""The racks of a `Scheduler`, drawn in the terminal with one character to a node."""

import os
import shutil
import sys
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from rackslice._core import Scheduler
from rackslice._formats.text.source import counted
from rackslice._printable import printable

# Each state has a character of its own, so that the map needs no colour.
_STATES = {
    "protected": ("#", "blue"),
    "borrowed": ("b", "magenta"),
    "spare": ("s", "green"),
    "free": (".", None),
    "draining": ("d", "yellow"),
    "down": ("x", "red"),
}
_GAP = "   "


def rack_map_data(scheduler: Scheduler, slice_size: int = 16) -> dict[str, Any]:
    """What the map shows, for JSON: totals, and each rack's nodes by state."""
    names = list(_STATES)
    states = _node_states(scheduler)
    racks = []
    remaining = iter(states.tolist())
    for (path, nodes), room in zip(
        scheduler.topology.racks.items(), scheduler.occupancy().room.tolist(), strict=True
    ):
        by_state: dict[str, list[str]] = {name: [] for name in names}
        for node, state in zip(nodes, remaining, strict=False):
            by_state[names[state]].append(node)
        racks.append({"rack": path, "room": room, **by_state})
    return {
        "slice_size": slice_size,
        "slices_fit": scheduler.capacity(slice_size),
        "nodes": _totals(states),
        "racks": racks,
    }


def echo_rack_map(scheduler: Scheduler, slice_size: int = 16) -> None:
    """Print the racks in columns that fit the terminal, then a legend and how many slices fit."""
    states = _node_states(scheduler)
    racks = scheduler.topology.racks
    plain = np.array([ord(symbol) for symbol, _ in _STATES.values()], np.uint8)[states]
    symbols = plain.tobytes().decode()
    labels = [printable(path) for path in racks]
    label_width = max(map(len, labels), default=0)
    rack_width = max(map(len, racks.values()), default=0)
    cells, start = [], 0
    for label, nodes, room in zip(labels, racks.values(), scheduler.occupancy().room, strict=True):
        drawn = _coloured(symbols[start : start + len(nodes)].ljust(rack_width))
        fit = int(room) // slice_size
        cells.append(f"{label.ljust(label_width)} {drawn} {f'+{fit}' if fit else '':<4}")
        start += len(nodes)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 0
    across = max((width + len(_GAP)) // (label_width + rack_width + 6 + len(_GAP)), 1)
    down = -(-len(cells) // across)
    lines = [_GAP.join(cells[row::down]).rstrip() for row in range(down)]
    legend = (
        f"{_coloured(_STATES[name][0])} {count:,} {name}" for name, count in _totals(states).items()
    )
    click.echo("\n".join([*lines, "", _GAP.join(legend), _summary(scheduler, slice_size)]))


def _node_states(scheduler: Scheduler) -> NDArray[np.int64]:
    """Each node's index into `_STATES`."""
    view = scheduler.occupancy()
    protected, borrowed = view.gpus_protected > 0, view.gpus_borrowed > 0
    idle = ~(view.failed | view.draining | protected | borrowed)
    # The reserve is a count and not a set of nodes. It is drawn as a rack's last idle nodes, as
    # many as protected work could not take even with every borrower gone.
    racks = len(view.room)
    idle_in_rack = np.bincount(view.rack[idle], minlength=racks)
    unheld = np.bincount(view.rack[~(view.failed | view.draining | protected)], minlength=racks)
    idle_after = np.cumsum(idle_in_rack)[view.rack] - np.cumsum(idle)
    spare = idle & (idle_after < (unheld - view.room)[view.rack])
    masks = {
        "down": view.failed,
        "protected": protected,
        "borrowed": borrowed,
        "draining": view.draining,
        "spare": spare,
    }
    indexes = [list(_STATES).index(name) for name in masks]
    return np.select(list(masks.values()), indexes, list(_STATES).index("free"))


def _totals(states: NDArray[np.int64]) -> dict[str, int]:
    return dict(zip(_STATES, np.bincount(states, minlength=len(_STATES)).tolist(), strict=True))


def _coloured(symbols: str) -> str:
    if os.environ.get("NO_COLOR") or not sys.stdout.isatty():
        return symbols
    styles = {ord(s): click.style(s, fg=colour) for s, colour in _STATES.values() if colour}
    return symbols.translate(styles)


def _summary(scheduler: Scheduler, slice_size: int) -> str:
    fit = scheduler.capacity(slice_size)
    room = int((scheduler.occupancy().room.astype(np.int64) // slice_size).sum())
    racks = len(scheduler.topology.racks)
    standby = f"; {room - fit:,} more are kept as standby" if room > fit else ""
    slices = counted(fit, "more slice")
    verb = "fits" if fit == 1 else "fit"
    return f"{slices} of {slice_size} {verb} on {counted(racks, 'rack')}{standby}."
