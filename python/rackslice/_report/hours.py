"""The chart and table of where each policy's GPU-hours went."""

from rackslice._report.page import Section, Table, View
from rackslice._report.style import BUCKET_COLOURS, INK, label, new_figure
from rackslice._simulation.results import BUCKETS, PolicyResult, SimulationResult

_DARK = ("protected", "stalled", "down")
# A narrower piece has no room for its figure.
_LEAST_LABELLED_PERCENT = 3.5
_LEAST_SEEN_PERCENT = 0.05


def hours_section(result: SimulationResult) -> Section:
    """One bar for each policy, and the same in figures."""
    policies = result.policies
    rows = list(range(len(policies)))
    figure = new_figure(110 + 50 * len(policies))
    for bucket, name in BUCKETS.items():
        shares = [policy.percent[bucket] for policy in policies]
        figure.add_bar(
            y=rows,
            x=[share.mean for share in shares],
            name=name,
            showlegend=any(share.mean >= _LEAST_SEEN_PERCENT for share in shares),
            orientation="h",
            marker={"color": BUCKET_COLOURS[bucket], "line": {"color": "white", "width": 0.5}},
            text=[f"{s.mean:.1f}" if s.mean >= _LEAST_LABELLED_PERCENT else "" for s in shares],
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            textfont={"color": "white" if bucket in _DARK else INK},
            hovertext=[_hover(policy, bucket, result.runs) for policy in policies],
            hoverinfo="text",
        )
    figure.update_layout(
        barmode="stack",
        bargap=0.28,
        legend={"traceorder": "normal", "itemclick": False, "itemdoubleclick": False},
        xaxis={"range": [0, 100], "ticksuffix": "%", "title": "share of the fleet's GPU-hours"},
        yaxis={
            "tickvals": rows,
            "ticktext": [label(policy.title, 34) for policy in policies],
            "ticklabelstandoff": 8,
            "autorange": "reversed",
            "fixedrange": True,
            "showgrid": False,
        },
    )
    several = result.runs > 1
    return Section(
        "hours",
        "Where the GPU-hours went",
        "Every policy ran the same jobs on the same faults. Each GPU-hour is counted once.",
        [View("", figure)],
        table=Table(
            ["% of GPU-hours", *BUCKETS.values()],
            [[policy.title, *_cells(policy, several)] for policy in policies],
        ),
        footnote=f"Means of {result.runs:,} runs; ± is the standard deviation." if several else "",
    )


def _cells(policy: PolicyResult, several: bool) -> list[str]:
    cells = {bucket: f"{policy.percent[bucket].mean:.1f}" for bucket in BUCKETS}
    if several:
        cells["protected"] += f" ± {policy.percent['protected'].stdev:.1f}"
    return list(cells.values())


def _hover(policy: PolicyResult, bucket: str, runs: int) -> str:
    share = policy.percent[bucket]
    lines = [
        f"<b>{BUCKETS[bucket]}: {share.mean:.2f}%</b>",
        f"{policy.gpu_hours[bucket]:,.0f} GPU-hours",
    ]
    if runs > 1:
        lines.append(f"{share.min:.2f}% to {share.max:.2f}% over the runs")
    return "<br>".join(lines)
