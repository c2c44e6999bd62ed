"""A log's columns of moments and of durations, in seconds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rackslice._errors import InvalidValueError
from rackslice._formats.text.dates import (
    DATE_ORDERS,
    Moment,
    day_readings,
    iso_column,
    iso_moment,
    split_column,
    split_moment,
)
from rackslice._formats.text.numbers import DECIMALS, Floats, looked_up, numbers_in, plain_numbers
from rackslice._formats.text.source import quote
from rackslice._formats.text.table import Table
from rackslice._formats.text.units import UNIT_NAMES, UNIT_SECONDS, UNIT_WORDS, split_unit

TIME_UNITS = (*UNIT_SECONDS, "excel")
EPOCH_FROM_S = 1e8
"""A time later than this, 1973, counts from 1970 and not from the start of its log."""
ASSUMED = "seconds, assumed"
"""The unit of plain numbers when neither the file nor the user gives one."""

_EXCEL_DAY_OF_1970 = 25_569
_EXCEL_DAYS = (36_526, 55_153)  # The years 2000 to 2050.
_COMPACT_DATE = re.compile(r"(?:19|20)[0-9]{2}[01][0-9][0-3][0-9](?:[0-2][0-9](?:[0-5][0-9]){2})?")
_CLOCK = re.compile(
    r"(?:([0-9]{1,6})(?:-|\s*days?,?\s*|d\s*))?([0-9]{1,9}):([0-5][0-9])(?::([0-5][0-9]))?([.,][0-9]+)?"
)
_AMOUNT = re.compile(r"([0-9]{1,12}(?:[.,][0-9]+)?)\s*([a-z]+)[\s,]*")


@dataclass(frozen=True)
class Notation:
    """The user's word on what a file leaves open."""

    unit_flag: str
    date_order: str | None = None
    decimal: str | None = None
    time_unit: str | None = None

    def __post_init__(self) -> None:
        choices = {"date_order": DATE_ORDERS, "decimal": tuple(DECIMALS), "time_unit": TIME_UNITS}
        for name, known in choices.items():
            if getattr(self, name) not in (None, *known):
                shown = quote(getattr(self, name))
                raise InvalidValueError(f"{name} must be one of {', '.join(known)}, not {shown}")


def read_moments(
    table: Table, names: Sequence[str], notation: Notation, default_unit: str | None = None
) -> dict[str, Floats]:
    """Those of these columns that the table has. They share one order of day and month."""
    # The copy's columns may lose their times of day.
    reader = _Moments(replace(table, columns=dict(table.columns)), notation, default_unit)
    columns = {name: reader.quick(name) for name in names if name in table.columns}
    values = {name: reader.gather(name) for name, column in columns.items() if column is None}
    midnights = reader.midnights()
    for name, cell, moment in reader.pending:
        values[name][cell] = midnights[moment.day] + moment.seconds
    for name in columns:
        table.units.setdefault(name, "dates")
    if len(reader.zoned) > 1:
        table.notes.append("some times give a zone and some do not; those were read as UTC")
    return {
        name: reader.finish(name, values[name]) if column is None else column
        for name, column in columns.items()
    }


def read_durations(
    table: Table, name: str, notation: Notation, default_unit: str | None = None
) -> Floats:
    """Numbers, clock readings such as 2-03:00:00, or amounts such as 1h30m."""
    chosen = notation.time_unit if notation.time_unit != "excel" else None
    unit = split_unit(table.headings[name])[1] or default_unit or chosen
    scale = UNIT_SECONDS[unit or "s"]
    table.units[name] = UNIT_NAMES[unit] if unit else ASSUMED
    if (column := plain_numbers(table, name, notation.decimal)) is not None:
        return column * scale
    values = {c: v * scale for c, v in numbers_in(table, name, notation.decimal).items()}
    forms = {table.units[name]} if any(value > 0 for value in values.values()) else set()
    for cell in dict.fromkeys(table.columns[name]):
        if cell in values or len(cell) > 100:
            continue
        if clock := _CLOCK.fullmatch(cell):
            days, first, second, third, fraction = clock.groups()
            if not (third or days or fraction or unit):
                cause = f"is hours or minutes; settle it with {notation.unit_flag} h or min"
                raise table.value_error(name, cell, cause)
            hours_first = third or (not fraction and (days or unit == "h"))
            seconds = (int(first) * 60 + int(second)) * (60 if hours_first else 1)
            forms.add("h:m:s" if third else "h:m" if hours_first else "m:s")
            part = float(fraction.replace(",", ".")) if fraction else 0.0
            values[cell] = int(days or 0) * 86400 + seconds + int(third or 0) + part
        elif (amount := _amount(cell)) is not None:
            values[cell] = amount
            forms.add("units as written")
    table.units[name] = " or ".join(sorted(forms)) or "empty"
    return looked_up(table, name, values, "a duration")


def _amount(cell: str) -> float | None:
    text = cell.lower()
    if text.startswith("p") and not re.search("[ym]", text.partition("t")[0]):
        text = text[1:].replace("t", "")  # ISO 8601, where M before the T would be months.
    parts = _AMOUNT.findall(text)
    if not parts or _AMOUNT.sub("", text) or any(word not in UNIT_WORDS for _, word in parts):
        return None
    return sum(float(n.replace(",", ".")) * UNIT_SECONDS[UNIT_WORDS[word]] for n, word in parts)


class _Moments:
    def __init__(self, table: Table, notation: Notation, default_unit: str | None) -> None:
        self._table = table
        self._notation = notation
        self._default_unit = default_unit
        self.pending: list[tuple[str, str, Moment]] = []
        """Cells that wait for the order of day and month."""
        self.zoned: set[bool] = set()
        self._times_of_day: dict[str, Floats] = {}

    def quick(self, name: str) -> Floats | None:
        """A column of plain numbers, or of plain ISO times."""
        if self._is_compact(name):
            return None
        column = plain_numbers(self._table, name, self._notation.decimal)
        if column is not None:
            return self._to_seconds(name, column)
        if iso := iso_column(self._table.columns[name]):
            self.zoned.add(iso[1])
            return iso[0]
        return None

    def finish(self, name: str, values: dict[str, float]) -> Floats:
        """A gathered column, once every cell has its value."""
        return looked_up(self._table, name, values, "a time") + self._times_of_day.get(name, 0.0)

    def gather(self, name: str) -> dict[str, float]:
        """The value of each distinct cell, apart from those that join `pending`."""
        values: dict[str, float] = {}
        compact = self._is_compact(name)
        rest = []
        zoned: set[bool] = set()
        if split := split_column(self._table.columns[name]):
            self._table.columns[name], self._times_of_day[name], _ = split
        for cell in dict.fromkeys(self._table.columns[name]):
            text = f"{cell[:8]}T{cell[8:] or '00'}" if compact else cell
            # fromisoformat would take the number 20240101.5 for a date.
            if (compact or "-" in cell[4:5] or "T" in cell) and (iso := iso_moment(text)):
                values[cell] = iso[0]
                zoned.add(iso[1])
            else:
                rest.append(cell)
        numbers = numbers_in(self._table, name, self._notation.decimal, among=rest)
        seconds = self._to_seconds(name, np.array(list(numbers.values()), np.float64))
        values.update(zip(numbers, seconds.tolist(), strict=True))
        for cell in rest:
            if cell not in numbers and (moment := split_moment(cell)):
                self.pending.append((name, cell, moment))
                zoned.add(moment.zoned)
        self.zoned |= split[2] if split else zoned
        return values

    def midnights(self) -> dict[str, float]:
        """The start of each pending day, in the one order that suits them all."""
        chosen = self._notation.date_order
        # A year of two digits comes first only when the user says so.
        orders = [chosen] if chosen else ["dmy", "mdy"]
        days: dict[str, tuple[str, str, dict[str, float]]] = {}
        for name, cell, moment in self.pending:
            if moment.day in days:
                continue
            readings = day_readings(moment.day)
            days[moment.day] = name, cell, readings
            if not any(order in readings for order in orders):
                cause = f"is not a date in the order {' or '.join(orders)}; see --date-order"
                if not readings:
                    is_yearless = day_readings(f"{moment.day} 2000")
                    cause = "has no year; add it" if is_yearless else "is not a time"
                raise self._table.value_error(name, cell, cause)
            orders = [order for order in orders if order in readings]
        for name, cell, readings in days.values():
            if len({readings[order] for order in orders}) > 1:
                cause = (
                    "may have the day or the month first; settle it with --date-order dmy or mdy"
                )
                raise self._table.value_error(name, cell, cause)
        if len(orders) == 1:
            self._table.units.update((name, f"dates, {orders[0]}") for name, _, _ in self.pending)
        return {day: readings[orders[0]] for day, (_, _, readings) in days.items()}

    def _is_compact(self, name: str) -> bool:
        """Is every number of the column a date such as 20240131 or 20240131235959?"""
        numbers = (cell for cell in self._table.columns[name] if cell[:1].isdigit())
        first = next(numbers, "")
        unit = self._notation.time_unit or split_unit(self._table.headings[name])[1]
        dated = _COMPACT_DATE.fullmatch
        return bool(not unit and dated(first) and all(map(dated, numbers)))

    def _to_seconds(self, name: str, numbers: Floats) -> Floats:
        known = numbers[numbers > 0]
        heading_unit = split_unit(self._table.headings[name])[1]
        unit = heading_unit or self._notation.time_unit or self._default_unit
        if np.isfinite(numbers).any():
            names = {**UNIT_NAMES, "excel": "a spreadsheet's dates"}
            self._table.units[name] = names[unit] if unit else ASSUMED
        if not len(known):
            return numbers
        middle = float(np.median(known))
        if middle >= EPOCH_FROM_S and UNIT_SECONDS.get(unit or "s", 1) >= 1:
            # An epoch time's size gives its unit. Programs write 0 or -1 for "never".
            step = sum(middle >= size for size in (1e11, 1e14, 1e17))
            self._table.units[name] = f"{UNIT_NAMES[('s', 'ms', 'us', 'ns')[step]]} since 1970"
            seconds = numbers / 1e3**step
            return (
                np.where(numbers > 0, seconds, np.nan) if known.min() >= EPOCH_FROM_S else seconds
            )
        if unit == "excel":
            return np.round((numbers - _EXCEL_DAY_OF_1970) * 86400)
        serial = _EXCEL_DAYS[0] <= known.min() and known.max() < _EXCEL_DAYS[1]
        if unit is None and serial and len(known) == np.isfinite(numbers).sum():
            row = next(row for row, cell in enumerate(self._table.columns[name]) if cell)
            flag = self._notation.unit_flag
            cause = f"is seconds or a spreadsheet's date; settle it with {flag} s or {flag} excel"
            raise self._table.cell_error(name, row, cause)
        return numbers * UNIT_SECONDS[unit or "s"]
