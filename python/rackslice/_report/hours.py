"""The chart and table of where each policy's GPU-hours went."""

from rackslice._report.page import Section, Table, View
from rackslice._report.style import BUCKET_COLOURS, INK, label, new_figure
from rackslice._simulation.results import BUCKETS, PolicyResult, SimulationResult

_DARK = ("protected", "stalled", "down")
_BAR = 0.54
_LEAST_SEEN_PERCENT = 0.05


def hours_section(result: SimulationResult) -> Section:
    """One bar for each policy, and the same in figures."""
    policies = result.policies
    rows = list(range(len(policies)))
    figure = new_figure(50 + 56 * len(policies))
    for bucket, name in BUCKETS.items():
        shares = [policy.percent[bucket] for policy in policies]
        figure.add_bar(
            y=rows,
            x=[share.mean for share in shares],
            name=name,
            showlegend=any(share.mean >= _LEAST_SEEN_PERCENT for share in shares),
            orientation="h",
            marker={"color": BUCKET_COLOURS[bucket], "line": {"color": "white", "width": 0.5}},
            text=[f"{share.mean:.1f}" for share in shares],
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            textfont={"color": "white" if bucket in _DARK else INK},
            hovertext=[_hover(policy, bucket, result.runs) for policy in policies],
            hoverinfo="text",
        )
    figure.update_layout(
        barmode="stack",
        bargap=1 - _BAR,
        uniformtext={"minsize": 11, "mode": "hide"},
        legend={"traceorder": "normal", "itemclick": False, "itemdoubleclick": False},
        xaxis={
            "range": [0, 100],
            "title": "percent of the fleet's GPU-hours",
            "showticklabels": False,
            "showgrid": False,
        },
        yaxis={
            # Each title stands above its bar, which leaves the bars the whole of a narrow page.
            "tickvals": [row - (1 - _BAR) + 0.03 for row in rows],
            "ticktext": [label(policy.title, 44, lines=1) for policy in policies],
            "ticklabelposition": "inside",
            "ticklabelstandoff": 0,
            "range": [len(rows) - 0.6, -0.7],
            "fixedrange": True,
            "showgrid": False,
        },
    )
    several = result.runs > 1
    return Section(
        "hours",
        "Where the GPU-hours went",
        "Every policy met the same faults, and the work above. Each GPU-hour is counted once.",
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
