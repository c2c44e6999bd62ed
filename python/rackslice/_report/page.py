"""A report's parts, and their assembly into one page."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from rackslice._core import __version__
from rackslice._printable import printable


class Card(NamedTuple):
    """A headline figure."""

    label: str
    value: str
    detail: str


class Table(NamedTuple):
    """The first column is a label and the others are figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked: int | None = None
    """The row to highlight."""


class View(NamedTuple):
    """A chart. Several in a section share one place, with a tab for each."""

    label: str
    figure: go.Figure
    caption: str = ""


@dataclass(frozen=True)
class Section:
    """One panel of the page. All its strings are plain text."""

    key: str
    title: str
    lead: str
    views: Sequence[View] = ()
    shown: int = 0
    """The view that is open at first."""
    table: Table | None = None
    listing: Sequence[str] = ()
    """Lines of a file, shown as they are."""
    points: Sequence[str] = ()
    definitions: Mapping[str, str] = field(default_factory=dict)
    footnote: str = ""


def render(
    title: str,
    description: Sequence[str],
    cards: Sequence[Card],
    sections: Sequence[Section],
    warnings: Sequence[str] = (),
) -> str:
    """The whole page, with Plotly inside it."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = printable
    figures: dict[str, list[Any]] = {
        section.key: [json.loads(view.figure.to_json()) for view in section.views]
        for section in sections
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_asset("page.html")).render(
        title=title,
        description=description,
        warnings=warnings,
        cards=cards,
        sections=sections,
        figures=figures,
        version=__version__,
        style=_asset("page.css"),
        plotly=get_plotlyjs(),
        script=_asset("page.js"),
    )


def _asset(name: str) -> str:
    return files("rackslice._report").joinpath(name).read_text(encoding="utf-8")
