"""The distributions of time spent in the queue."""

import numpy as np
import plotly.graph_objects as go

from rackslice._report.page import Section, Table, View
from rackslice._report.style import label, new_figure, series_line
from rackslice._simulation.results import SimulationResult, Waits

_TICKS = {
    1: "≤ 1 s",
    10: "10 s",
    60: "1 min",
    600: "10 min",
    3_600: "1 h",
    21_600: "6 h",
    86_400: "1 day",
    604_800: "1 week",
    2_592_000: "30 days",
    31_536_000: "1 year",
}


def waits_section(result: SimulationResult) -> Section | None:
    """A tab for each size of job, with a line for each policy."""
    by_policy = [{waits.size: waits for waits in policy.waits} for policy in result.policies]
    sizes = list(dict.fromkeys(size for waits in by_policy for size in waits))
    if not sizes:
        return None
    longest_s = max([60.0, *(s for by in by_policy for w in by.values() for s in w.percentiles_s)])
    views = [View(size, _figure(result, by_policy, size, longest_s)) for size in sizes]
    return Section(
        "waits",
        "How long jobs waited",
        "Protected jobs, from submission to first start. Higher and further left is better. "
        "A line that ends below 100% had jobs still queued when the run ended.",
        views,
        shown=len(sizes) - 1,
        table=Table(
            ["median / p99 wait", *sizes],
            [
                [policy.title, *(_cell(waits.get(size)) for size in sizes)]
                for policy, waits in zip(result.policies, by_policy, strict=True)
            ],
        ),
        footnote="The table counts only the jobs that started.",
    )


def _figure(
    result: SimulationResult, by_policy: list[dict[str, Waits]], size: str, longest_s: float
) -> go.Figure:
    figure = new_figure(380)
    shortest_s = longest_s / 100
    for index, (policy, by_size) in enumerate(zip(result.policies, by_policy, strict=True)):
        waits = by_size.get(size)
        if waits is None or not waits.percentiles_s:
            continue
        # The few jobs that found the fleet empty would squeeze the rest into a corner.
        shortest_s = min(shortest_s, waits.percentiles_s[5] / 2)
        started = waits.started / (waits.started + waits.still_queued)
        shares = np.linspace(0, started, len(waits.percentiles_s))
        figure.add_scatter(
            # The last point carries the line to the edge, so that no waiting at all still shows.
            x=np.append(np.maximum(waits.percentiles_s, 1.0), 1.5 * longest_s),
            y=np.append(shares, started),
            text=[*map(_duration, waits.percentiles_s), _duration(longest_s)],
            name=label(policy.title, 60),
            mode="lines",
            line=series_line(index),
            hovertemplate="%{y:.0%} started within %{text}",
        )
    return figure.update_layout(
        showlegend=True,
        xaxis={
            "title": "wait",
            "type": "log",
            "range": [np.log10(max(shortest_s, 1.0)) - 0.03, np.log10(1.5 * longest_s)],
            "tickvals": list(_TICKS),
            "ticktext": list(_TICKS.values()),
        },
        yaxis={"title": "jobs started", "tickformat": ".0%", "range": [0, 1.02]},
    )


def _cell(waits: Waits | None) -> str:
    if waits is None or not waits.percentiles_s:
        return "none started"
    return f"{_duration(waits.percentiles_s[50])} / {_duration(waits.percentiles_s[99])}"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5_400:
        return f"{seconds / 60:.0f} min"
    if seconds < 172_800:
        return f"{seconds / 3_600:.1f} h"
    return f"{seconds / 86_400:.1f} d"
