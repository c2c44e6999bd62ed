"""Dates and times as people write them, as seconds since 1970. One without a zone is UTC.

dateutil reads as many forms, but takes a minute for a million rows and guesses the day and month
anew for each one.
"""

import re
from datetime import date, datetime, timedelta
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from rackslice._formats.text.numbers import MISSING, Floats

DATE_ORDERS = ("dmy", "mdy", "ymd")

_CHUNK_CELLS = 1000
_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_ISO_SHAPE = re.compile(r"0000-00-00(?:[T ]00:00(?::00(?:\.0{1,9})?)?Z?)?")
_CLOCK = re.compile(
    r"(?<![0-9])([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))?(?![0-9:])"
    r"\s*(?:([ap])\.?m\b\.?)?\s*(z|utc|gmt|[a-z]{1,3}[sde]t)?\s*(?:([-+])([0-9]{1,2}):?([0-9]{2})?)?",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"([0-9]+)(?:st|nd|rd|th)?|([^\W\d_]+)")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# Names that mean two zones, such as CST, IST and BST, are left out.
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9},
    **{"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}


class Moment(NamedTuple):
    """A cell cut into its date, still as text, and its time of day."""

    day: str
    seconds: float
    zoned: bool


def iso_moment(cell: str) -> tuple[float, bool] | None:
    """An ISO 8601 time, and whether it gives a zone."""
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    if moment.tzinfo is None:
        return (moment - _EPOCH) / _SECOND, False
    return moment.timestamp(), True


def iso_column(cells: list[str]) -> tuple[Floats, bool] | None:
    """The quick way, for ISO times that all end in Z or all have no zone; and which it is."""
    shapes: set[str] = set()
    # In pieces, so that the same little memory serves every time.
    for start in range(0, len(cells), _CHUNK_CELLS):
        chunk = cells[start : start + _CHUNK_CELLS]
        text = "\n".join(chunk)
        if not text.isascii() or text.count("\n") != len(chunk) - 1:
            return None
        shapes.update(text.translate(_DIGITS_TO_ZERO).split("\n"))
    absent = {shape for shape in shapes if shape.lower() in MISSING}
    zoned = {shape.endswith("Z") for shape in shapes - absent}
    if len(zoned) != 1 or not all(map(_ISO_SHAPE.fullmatch, shapes - absent)):
        return None
    if True in zoned:
        cells = [cell.removesuffix("Z") for cell in cells]
    if absent:
        cells = ["NaT" if cell in absent else cell for cell in cells]
    try:
        moments = np.array(cells, "datetime64[us]")
    except ValueError:
        return None
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64) / 1e6), zoned.pop()


def split_column(cells: list[str]) -> tuple[list[str], Floats, set[bool]] | None:
    """Each cell's date, and its time of day, which a long log repeats; and whether zones appear.

    None unless every time of day follows the first space or T.
    """
    sample = next((cell for cell in cells if ":" in cell), "")
    separator = "T" if sample[10:11] == "T" else " "
    parts = list(map(str.partition, cells, repeat(separator)))
    clocks = list(map(itemgetter(2), parts))
    seconds, zoned = {"": 0.0}, set()
    for clock in dict.fromkeys(clocks):
        if clock:
            moment = split_moment(clock)
            if moment is None or moment.day.strip():
                return None
            seconds[clock] = moment.seconds
            zoned.add(moment.zoned)
    days = list(map(itemgetter(0), parts))
    if not zoned or not all(day_readings(day) or day.lower() in MISSING for day in set(days)):
        return None
    return days, np.fromiter(map(seconds.__getitem__, clocks), np.float64, len(cells)), zoned


def split_moment(cell: str) -> Moment | None:
    """None if the time of day is impossible."""
    clock = _CLOCK.search(cell) if len(cell) < 100 else None
    if not clock:
        return Moment(cell, 0.0, False)
    hours, minutes, seconds, half, zone, sign, zone_hours, zone_minutes = clock.groups()
    hour, second = int(hours), float((seconds or "0").replace(",", "."))
    if hour > (12 if half else 24) or int(minutes) > 59 or second >= 61:
        return None
    if half:
        hour = hour % 12 + (12 if half in "pP" else 0)
    offset_s = 0
    if sign:
        offset_s = (int(zone_hours) * 3600 + int(zone_minutes or 0) * 60) * int(sign + "1")
    elif zone:
        if zone.lower() not in _ZONE_HOURS:
            return None
        offset_s = _ZONE_HOURS[zone.lower()] * 3600
    day = f"{cell[: clock.start()]} {cell[clock.end() :]}"
    return Moment(day, hour * 3600 + int(minutes) * 60 + second - offset_s, bool(sign or zone))


def day_readings(text: str) -> dict[str, float]:
    """The start of the day under each order in which the text is a date."""
    numbers: list[str] = []
    month = None
    for digits, word in _TOKEN.findall(text.lower()) if len(text) < 100 else ():
        named = (n for n, name in enumerate(_MONTHS, 1) if len(word) > 2 and name.startswith(word))
        if digits:
            numbers.append(digits)
        elif month is None and (month := next(named, None)):
            continue
        elif word not in ("t", "at", "of") and not any(day.startswith(word) for day in _WEEKDAYS):
            return {}
    if month and len(numbers) == 2:
        day, year = numbers if len(numbers[0]) < 4 else numbers[::-1]
        fields = dict.fromkeys(DATE_ORDERS, (year, str(month), day))
    elif not month and len(numbers) == 3:
        first, second, third = numbers
        if len(first) == 4:
            fields = dict.fromkeys(DATE_ORDERS, (first, second, third))
        else:
            fields = {"dmy": (third, second, first), "mdy": (third, first, second)}
            fields["ymd"] = (first, second, third)
    else:
        return {}
    readings = ((order, _midnight(*parts)) for order, parts in fields.items())
    return {order: seconds for order, seconds in readings if seconds is not None}


def _midnight(year: str, month: str, day: str) -> float | None:
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    try:
        return (date(century + int(year), int(month), int(day)) - _EPOCH.date()).days * 86400.0
    except ValueError:
        return None
