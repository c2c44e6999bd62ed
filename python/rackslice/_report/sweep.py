"""The page for a sweep over one setting."""

import plotly.graph_objects as go

from rackslice._report.page import Section, Table, View, render
from rackslice._report.style import label, new_figure, series_line
from rackslice._report.words import SIMULATION_WORDS, closing_sections
from rackslice._simulation.account import account_of
from rackslice._simulation.measures import Measure, measures
from rackslice._simulation.results import SweepResult
from rackslice._simulation.variants import value_label

_MARKS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "x", "cross")
_WORDS = ("slice", "spare", "standby", "elastic", "protected work", "borrowed work", "time stalled")


def sweep_page(sweep: SweepResult) -> str:
    """The page's HTML."""
    account = account_of(sweep)
    sections = []
    for measure in measures(sweep):
        _, header, rows = measure.table(sweep)
        views = [View("", _figure(sweep, measure))]
        lead = f"{measure.unit[0].upper()}{measure.unit[1:]}, as a mean of the runs."
        sections.append(Section(measure.key, measure.title, lead, views, table=Table(header, rows)))
    words = {word: SIMULATION_WORDS[word] for word in _WORDS}
    sections += closing_sections([*account.assumptions, *account.notes], words)
    title = f"Policies compared as {sweep.setting} varies"
    return render(title, account.description, [], sections, account.warnings)


def _figure(sweep: SweepResult, measure: Measure) -> go.Figure:
    values = sweep.values
    numbers = [float(value) for value in values if type(value) in (int, float)]
    places = numbers if len(numbers) == len(values) else list(map(float, range(len(values))))
    order = sorted(range(len(values)), key=places.__getitem__)
    figure = new_figure(340)
    for index, (title, figures) in enumerate(measure.series):
        figure.add_scatter(
            x=[places[each] for each in order],
            y=[figures[each] for each in order],
            name=label(title, 60),
            mode="lines+markers",
            line=series_line(index),
            # Policies often tie, and open marks of different shapes show through each other.
            marker={"symbol": f"{_MARKS[index % len(_MARKS)]}-open", "size": 10},
            hovertemplate=f"%{{y:,.{measure.decimals}f}}",
        )
    return figure.update_layout(
        showlegend=True,
        hovermode="x unified",
        xaxis={
            "title": label(sweep.setting),
            "type": "log" if 0 < 30 * min(places) < max(places) else "linear",
            "tickvals": places,
            "ticktext": [label(value_label(value), 16) for value in values],
        },
        yaxis={"title": measure.unit},
    )
