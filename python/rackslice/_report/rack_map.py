"""The rack-by-time map. Each rack is a band, filled in proportion to what it is doing."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from rackslice._planner.shape import Floats
from rackslice._report.page import Section, View
from rackslice._report.style import BUCKET_COLOURS, INK, label, new_figure
from rackslice._simulation.results import RackMap, SimulationResult

_BAND = 0.88
_LEVELS = 72
_TOTAL_PX = 130
# More racks get thin bands, which only the rare marks can be read on.
_MOST_ROOMY_RACKS = 32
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
        "Each band is a rack, filled in proportion to its GPUs, and the strip above them is "
        "their total. Choose a mark in the legend to show or hide it.",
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
    is_roomy = racks <= _MOST_ROOMY_RACKS
    bands_px = max(120, racks * 24) if is_roomy else 760
    figure = new_figure(70 + _TOTAL_PX + bands_px)
    split = bands_px / (bands_px + _TOTAL_PX)

    # Painted back to front, each up from the band's floor, so each needs only its upper edge.
    whole = np.ones_like(down)
    layers = [
        ("down", BUCKET_COLOURS["down"], whole),
        ("idle", BUCKET_COLOURS["no_demand"], whole - down),
        ("borrowed", BUCKET_COLOURS["borrowed"], protected + borrowed),
        ("protected", "#a9c6ec", protected),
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
        total = heights.mean(axis=0).round(4)
        figure.add_scatter(
            x=(np.arange(steps + 1) * step).astype(np.float32),
            y=np.append(total, total[-1]).astype(np.float32),
            yaxis="y2",
            name=f"{name}, in all",
            showlegend=False,
            mode="lines",
            line={"shape": "hv", "width": 0},
            fill="tozeroy",
            fillcolor=colour,
            hoverinfo="skip",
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
            visible=is_roomy or kind == "move" or "legendonly",
            # The page hides these too where it is narrow.
            meta=None if kind == "move" else "crowded",
            marker={
                "symbol": symbol,
                "color": colour,
                "line": outline,
                "size": 8 if kind == "move" else 5,
            },
            hovertemplate=f"<b>{kind}</b> on {unit} %{{x:.2f}}<br>%{{text}}<extra></extra>",
        )
    every = -(-racks // _MOST_ROOMY_RACKS)
    return figure.update_layout(
        uirevision="kept between tabs",
        legend={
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
            "tickvals": list(range(0, racks, every)),
            "ticktext": _short_names(grid.racks)[::every],
            "tickfont": {"size": 11},
            "ticklabelstandoff": 6,
            "range": [racks - 0.5, -0.7],
            "domain": [0, split],
            "showgrid": False,
        },
        yaxis2={
            "domain": [split + 0.12 * (1 - split), 1],
            "anchor": "x",
            "range": [0, 1],
            "fixedrange": True,
            "tickvals": [0, 0.5, 1],
            "tickformat": ".0%",
            "tickfont": {"size": 11},
            "showgrid": False,
        },
    )


def _short_names(paths: Sequence[str]) -> list[str]:
    """Without their blocks, where that leaves them distinct."""
    names = [path.rpartition("/")[2] for path in paths]
    names = names if len(set(names)) == len(names) else list(paths)
    return [label(name if len(name) <= 24 else f"…{name[-23:]}") for name in names]


def _outlines(heights: Floats) -> tuple[Floats, Floats]:
    """One stepped polygon for each rack, with a point only where the height changes."""
    xs, ys = [], []
    for rack, row in enumerate(np.round(heights.clip(0, 1) * _LEVELS) / _LEVELS):
        changes = np.flatnonzero(np.diff(row, prepend=np.nan) != 0)
        floor = rack + _BAND / 2
        xs.append(np.concatenate([[0], changes, [len(row), np.nan]]))
        ys.append(np.concatenate([[floor], floor - _BAND * row[changes], [floor, np.nan]]))
    return np.concatenate(xs), np.concatenate(ys)
