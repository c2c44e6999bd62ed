"""The page for a plan."""

import numpy as np
import plotly.graph_objects as go

from rackslice._planner import wording
from rackslice._planner.result import Plan
from rackslice._planner.wording import percent
from rackslice._policy_file import policy_text
from rackslice._report.capacity import capacity_figure
from rackslice._report.page import Card, Section, Table, View, render
from rackslice._report.style import MUTED, new_figure, series_line
from rackslice._report.words import PLAN_WORDS, closing_sections
from rackslice._simulation.check import Check, check_wording

_MOST_POINTS = 400


def plan_page(plan: Plan, check: Check | None) -> str:
    """The page's HTML."""
    sizing = plan.recommended
    cards = [
        Card("Spares a rack", str(sizing.spares), f"for slices of {plan.slice_size}"),
        Card(
            "Standby slices",
            f"{sizing.standby:,}",
            f"too few {percent(sizing.stall_chance)} of the time",
        ),
        Card(
            "Protected nodes",
            f"{sizing.protected_nodes:,}",
            f"{sizing.protected_nodes / plan.nodes:.1%} of the fleet",
        ),
        Card(
            "Failures that find no spare",
            percent(sizing.no_spare_chance),
            "their slice must move or stall",
        ),
    ]
    sections = [_capacity(plan), _standby(plan)]
    if comparison := wording.trace_comparison(plan):
        holds, table, morals = comparison
        title = "What assuming independence would miss"
        sections.append(Section("bursts", title, " ".join([holds, *morals]), table=Table(*table)))
    if check:
        lead, table, verdict = check_wording(plan, check)
        sections.append(
            Section("check", "Checked by simulation", f"{verdict} {lead}", table=Table(*table))
        )
    sections.append(
        Section(
            "policy",
            "The policy",
            " ".join(
                ["Save this as a TOML file and pass it as --policy.", *wording.policy_remark(plan)]
            ),
            listing=policy_text(plan.policy).splitlines(),
        )
    )
    fleet, *assumptions = wording.assumptions(plan)
    sections += closing_sections(assumptions, PLAN_WORDS)
    summary = [fleet, *wording.recommendation(plan)[:1], *wording.better_size(plan)]
    return render("Capacity plan", summary, cards, sections)


def _capacity(plan: Plan) -> Section:
    figure = capacity_figure(plan._layouts[0].shape, plan.sizings, plan.unavailability)
    return Section(
        "capacity",
        "Capacity by slice size",
        "A slice needs all its nodes healthy in one rack, so the closer slices come to filling "
        "a rack, the more each failure costs.",
        [View("", figure, "The curves assume independent node failures; the table is this plan.")],
        table=Table(*wording.sizing_table(plan), list(plan.sizings).index(plan.slice_size)),
    )


def _standby(plan: Plan) -> Section:
    return Section(
        "standby",
        "How much standby is enough",
        "When a rack runs out of spares, its slice moves to a standby slice. "
        + " ".join(wording.standby_reasons(plan)),
        [View("", _standby_figure(plan))],
    )


def _standby_figure(plan: Plan) -> go.Figure:
    floor = plan.policy.risk / 100
    curves = [layout.stall_chances for layout in plan._layouts]
    last = max(int(np.argmax(curve < floor)) for curve in curves)
    # A large fleet is sure to need most of its standby; that flat stretch says nothing.
    first = min(int(np.argmax(curve < 0.999)) for curve in curves) // 10 * 9
    chosen = plan.recommended.standby // plan.zones
    standby = np.linspace(min(first, chosen), max(last, 2), _MOST_POINTS).round().astype(int)
    standby = np.union1d(standby, [chosen]) * plan.zones

    figure = new_figure(360)
    for index, (name, layout) in enumerate(zip(plan._models, plan._layouts, strict=True)):
        chances = np.array([layout.stall_chance(count) for count in standby])
        figure.add_scatter(
            x=standby,
            # A logarithmic axis has no zero, so the line leaves by the bottom edge.
            y=chances.clip(min=floor / 100),
            text=[percent(chance) for chance in chances],
            name=name,
            mode="lines+markers" if len(standby) <= 40 else "lines",
            line=series_line(index),
            hovertemplate="%{text}",
        )
    note = {"font": {"color": MUTED}, "showarrow": False}
    dotted = {"color": MUTED, "width": 1, "dash": "dot"}
    if plan.goal == "risk":
        figure.add_scatter(
            x=[standby[0], standby[-1]],
            y=[plan.risk] * 2,
            name=f"accepted risk, {100 * plan.risk:g}%",
            mode="lines",
            line={**dotted, "dash": "dash"},
            hoverinfo="skip",
        )
    figure.add_vline(
        plan.recommended.standby,
        line=dotted,
        opacity=1,
        annotation={"text": f" recommended: {plan.recommended.standby:,}", **note},
    )
    decades = range(int(np.floor(np.log10(floor))), 1)
    return figure.update_layout(
        hovermode="x unified",
        showlegend=True,
        xaxis={
            "title": "standby slices",
            "tickformat": ",d",
            "dtick": 1 if standby[-1] < 16 else None,
        },
        yaxis={
            "title": "time with too few",
            "type": "log",
            "range": [np.log10(floor) - 0.1, 0.1],
            "tickvals": [10.0**decade for decade in decades],
            "ticktext": [f"{10.0 ** (decade + 2):.{max(-decade - 2, 0)}f}%" for decade in decades],
        },
    )
