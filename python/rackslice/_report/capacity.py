"""The chart of capacity against unavailability, by slice size."""

from collections.abc import Iterable

import numpy as np
import plotly.graph_objects as go

from rackslice._planner.chance import ChanceHealth
from rackslice._planner.shape import Shape, nodes_of
from rackslice._planner.sizing import usable_nodes
from rackslice._planner.wording import percent
from rackslice._report.style import MUTED, new_figure, series_line


def capacity_figure(shape: Shape, slice_sizes: Iterable[int], unavailability: float) -> go.Figure:
    """Usable nodes with independent failures, and a mark at the fleet's own unavailability."""
    nodes = nodes_of(shape)
    chances = np.linspace(0, min(max(0.1, 1.5 * unavailability), 1), 101)
    models = [ChanceHealth.independent(shape, 1, chance) for chance in chances]
    figure = new_figure(400)
    for index, size in enumerate(slice_sizes):
        if all(kind.nodes < size for kind in shape):
            continue
        usable = np.array([usable_nodes(shape, model, size) for model in models])
        figure.add_scatter(
            x=chances,
            y=usable / nodes,
            customdata=usable,
            name=f"slices of {size}",
            mode="lines",
            line=series_line(index),
            hovertemplate="%{customdata:,.0f} nodes, %{y:.1%}",
        )
    figure.add_vline(
        unavailability,
        line={"color": MUTED, "width": 1, "dash": "dot"},
        opacity=1,
        annotation={"text": f" this fleet: {percent(unavailability)}", "font": {"color": MUTED}},
        annotation_position="bottom right",
    )
    return figure.update_layout(
        hovermode="x unified",
        showlegend=True,
        xaxis={"title": "nodes down, on average", "tickformat": ".0%", "hoverformat": ".1%"},
        yaxis={
            "title": "usable nodes, share of the fleet",
            "tickformat": ".0%",
            "range": [0, 1.01],
        },
    )
