"""The rack-by-time map. Each rack is a band, filled in proportion to what it is doing."""

import numpy as np
import plotly.graph_objects as go

from rackslice._planner.shape import Floats
from rackslice._report.page import Section, View
from rackslice._report.style import BUCKET_COLOURS, INK, label, new_figure
from rackslice._simulation.results import RackMap, SimulationResult

_BAND = 0.88
_LEVELS = 72
# Each kind has its own height in the band, since a failure and its swap share an instant.
_MARKS = {
    "failure": ("x-thin", "#d3202a", 0.25),
    "swap": ("circle", "#ffffff", -0.12),
    "move": ("diamond", "#ffc933", -0.12),
}


def map_section(result: SimulationResult) -> Section | None:
    """A tab for each policy that has a map. The one with the most protected work is open."""
    mapped = [(policy, policy.map) for policy in result.policies if policy.map and policy.map.racks]
    if not mapped:
        return None
    # A baseline that only models another scheduler is never the first thing shown.
    merits = [(not p.title.endswith("(model)"), p.percent["protected"].mean) for p, _ in mapped]
    return Section(
        "map",
        "Racks over time",
        "Each band is a rack, filled in proportion to its GPUs. Drag to zoom, and double-click "
        "to zoom out. The zoom stays when you switch policy.",
        [View(policy.title, _figure(grid), _caption(grid, result)) for policy, grid in mapped],
        shown=merits.index(max(merits)),
    )


def _caption(grid: RackMap, result: SimulationResult) -> str:
    parts = ["A move is marked on the rack that the slice went to."]
    if result.runs > 1:
        parts.append(f"This is the first of {result.runs:,} runs.")
    if len(grid.racks) < result.racks:
        parts.append(f"It shows the first {len(grid.racks):,} of {result.racks:,} racks.")
    if grid.events_omitted:
        events = len(grid.events) + grid.events_omitted
        parts.append(f"{len(grid.events):,} of {events:,} events are marked, evenly in time.")
    return " ".join(parts)


def _figure(grid: RackMap) -> go.Figure:
    racks = len(grid.racks)
    protected, borrowed, down = map(np.array, (grid.protected, grid.borrowed, grid.down))
    steps = protected.shape[1]
    unit, unit_s = ("day", 86_400) if steps * grid.step_s >= 3 * 86_400 else ("hour", 3_600)
    step = grid.step_s / unit_s
    figure = new_figure(90 + max(120, racks * (24 if racks <= 32 else 15)))

    # Painted back to front, each up from the band's floor, so each needs only its upper edge.
    whole = np.ones_like(down)
    layers = [
        ("down", BUCKET_COLOURS["down"], whole),
        ("idle", BUCKET_COLOURS["no_demand"], whole - down),
        ("borrowed", "#7fd6c6", protected + borrowed),
        ("protected", "#8fb4e3", protected),
    ]
    for rank, (name, colour, heights) in enumerate(layers):
        x, y = _outlines(heights)
        figure.add_scatter(
            x=(x * step).astype(np.float32),
            y=y.astype(np.float32),
            name=name,
            mode="lines",
            line={"shape": "hv", "width": 0, "simplify": False},
            fill="toself",
            fillcolor=colour,
            hoverinfo="skip",
            legendrank=len(layers) - rank,
        )

    names = [label(name) for name in grid.racks]
    for kind, (symbol, colour, lift) in _MARKS.items():
        events = [event for event in grid.events if event.kind == kind]
        outline = (
            {"color": colour, "width": 1.6} if kind == "failure" else {"color": INK, "width": 0.8}
        )
        figure.add_scatter(
            # Plotly leaves a trace with no points out of the legend.
            x=[round(event.time_s / unit_s, 5) for event in events] or [np.nan],
            y=[round(event.rack - lift, 2) for event in events] or [np.nan],
            text=[names[event.rack] for event in events],
            name=kind,
            mode="markers",
            marker={
                "symbol": symbol,
                "color": colour,
                "line": outline,
                "size": 8 if kind == "move" else 5,
            },
            hovertemplate=f"<b>{kind}</b> on {unit} %{{x:.2f}}<br>%{{text}}<extra></extra>",
        )
    return figure.update_layout(
        uirevision="kept between tabs",
        legend={
            "itemclick": False,
            "itemdoubleclick": False,
            "itemsizing": "constant",
            "y": 1,
            "traceorder": "normal",
        },
        hoverlabel={"bgcolor": "white", "font": {"color": INK}},
        xaxis={
            "title": f"{unit}s",
            "range": [0, steps * step],
            "showgrid": False,
            "ticks": "outside",
        },
        yaxis={
            "tickvals": list(range(racks)),
            "ticktext": [
                label(name if len(name) <= 32 else f"…{name[-31:]}") for name in grid.racks
            ],
            "tickfont": {"size": 11},
            "ticklabelstandoff": 6,
            "range": [racks - 0.5, -0.7],
            "showgrid": False,
        },
    )


def _outlines(heights: Floats) -> tuple[Floats, Floats]:
    """One stepped polygon for each rack, with a point only where the height changes."""
    xs, ys = [], []
    for rack, row in enumerate(np.round(heights.clip(0, 1) * _LEVELS) / _LEVELS):
        changes = np.flatnonzero(np.diff(row, prepend=np.nan) != 0)
        floor = rack + _BAND / 2
        xs.append(np.concatenate([[0], changes, [len(row), np.nan]]))
        ys.append(np.concatenate([[floor], floor - _BAND * row[changes], [floor, np.nan]]))
    return np.concatenate(xs), np.concatenate(ys)
