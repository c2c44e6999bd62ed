"""Refusing durations that were taken for seconds when the rest of the file says otherwise."""

from contextlib import suppress

import numpy as np

from rackslice._errors import InputFileError
from rackslice._formats.text.numbers import Floats
from rackslice._formats.text.source import quote
from rackslice._formats.text.table import Table
from rackslice._formats.text.times import (
    ASSUMED,
    EPOCH_FROM_S,
    Notation,
    read_durations,
    read_moments,
)
from rackslice._formats.text.units import UNIT_NAMES, UNIT_SECONDS

_TOLERANCE = 0.1
_SHARE_OF_ROWS = 0.75


def check_duration_unit(table: Table, begin: str, notation: Notation) -> None:
    """Compare the first durations with the time from `begin` to each other column of times."""
    if table.units.get("duration") != ASSUMED or (sample := table.sample()) is None:
        return
    try:
        durations = read_durations(sample, "duration", notation)
    except InputFileError:
        return  # In a row that the log skips.
    if not (durations > 0).any():
        return
    heading, flag = quote(table.headings["duration"]), notation.unit_flag
    if np.median(durations[durations > 0]) >= EPOCH_FROM_S:
        cause = f"column {heading} is too large for durations in seconds; if it has moments,"
        raise table.source.error(None, f"{cause} map it as end, or else give {flag}")
    ends: dict[str, str] = {}
    for name in sample.columns:
        with suppress(InputFileError):  # Most columns hold no times.
            moments = read_moments(sample, (begin, name), notation)
            # Between small numbers, a ratio of 60 could be chance.
            gaps = np.where(moments[begin] >= EPOCH_FROM_S, moments[name] - moments[begin], np.nan)
            if unit := _unit_of(durations, gaps):
                ends.setdefault(unit, sample.headings[name])
    if ends and "s" not in ends:
        unit, end = next(iter(ends.items()))
        raise table.source.error(
            None,
            f"column {heading} gives no unit, and seems to be {UNIT_NAMES[unit]} from "
            f"{quote(table.headings[begin])} to {quote(end)}; settle it with {flag} {unit} or s",
        )


def _unit_of(durations: Floats, gaps_s: Floats) -> str | None:
    known = (durations > 0) & (gaps_s > 0)
    for unit, seconds in UNIT_SECONDS.items() if known.any() else ():
        errors = abs(gaps_s[known] / durations[known] / seconds - 1)
        if (errors <= _TOLERANCE).mean() >= _SHARE_OF_ROWS:
            return unit
    return None
