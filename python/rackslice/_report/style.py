"""The look that all charts share, and users' names as chart text."""

import html
import textwrap

import plotly.graph_objects as go

from rackslice._printable import printable

INK = "#1c2533"
MUTED = "#556173"
BUCKET_COLOURS = {
    "protected": "#2463b0",
    "borrowed": "#35b5a0",
    "lost": "#ee8a3c",
    "restarting": "#f5cf5b",
    "stalled": "#cf3f45",
    "reserve": "#aab4c3",
    "stranded": "#9a7bc8",
    "no_demand": "#e3e7ee",
    "down": "#2b3240",
}
_SERIES = ("#2463b0", "#ee8a3c", "#1f9e89", "#9a7bc8", "#cf3f45", "#7a8698", "#c9a018", "#e377b4")
_AXIS = {
    "gridcolor": "#e8ecf2",
    "zeroline": False,
    "automargin": True,
    "ticklabelstandoff": 6,
    "title": {"standoff": 10, "font": {"size": 13, "color": MUTED}},
}
_TEMPLATE = {
    "layout": {
        "font": {"family": "Segoe UI, Helvetica, Arial, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 10, "r": 20, "t": 30, "b": 10},
        "hoverlabel": {"namelength": -1},
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1.01,
            "yanchor": "bottom",
            "font": {"size": 12},
        },
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def new_figure(height: int) -> go.Figure:
    """An empty figure in the report's style."""
    return go.Figure(layout={"template": _TEMPLATE, "height": height})


def series_line(index: int) -> dict[str, object]:
    """The line of the `index`th of several series. Dashes set in when the colours run out."""
    turn, colour = divmod(index, len(_SERIES))
    return {"color": _SERIES[colour], "width": 2, "dash": ("solid", "dash", "dot")[turn % 3]}


def label(text: str, width: int | None = None, lines: int = 3) -> str:
    """`text` for Plotly, which reads tags and entities in it. `width` wraps it in `lines`."""
    parts = [printable(text)]
    if width:
        parts = textwrap.wrap(parts[0], width, max_lines=lines, placeholder="…")
    return "<br>".join(html.escape(line, quote=False) for line in parts)
