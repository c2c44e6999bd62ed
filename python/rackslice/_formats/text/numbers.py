"""Columns of numbers, with decimal commas and thousands separators settled by the evidence."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from rackslice._formats.text.table import Table

Floats = NDArray[np.float64]

MISSING = frozenset(
    (
        *("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "\\n", "#n/a", "<na>", "n/a", "na"),
        *("nan", "nat", "nil", "none", "null", "(null)", "<none>", "unknown", "ongoing", "open"),
        *("inf", "infinite", "invalid", "partition_limit", "partition+", "unlimited"),
    )
)
DECIMALS = {"point": ".", "comma": ","}
LARGEST = 1e19
"""Above an epoch time in nanoseconds, and so above anything real."""

_NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9][.,]?(?:[eE][-+]?[0-9]{1,3})?")
_DOTTED_DATE = re.compile(r"[0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}")
_AMBIGUOUS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = {
    ".": re.compile(r"[-+]?[0-9]{1,3}(?:,[0-9]{2,3})*,[0-9]{3}(?:\.[0-9]*)?"),
    ",": re.compile(r"[-+]?[0-9]{1,3}(?:\.[0-9]{3})+(?:,[0-9]*)?"),
}
_SPACED = re.compile(r"[-+]?[0-9]{1,3}(?:[ '\u2019][0-9]{3})+(?:[.,][0-9]*)?")


def bare_number(cell: str) -> str | None:
    """The cell without a spreadsheet's dressing, if it is a number in some notation."""
    if len(cell) > 60 or ":" in cell or _DOTTED_DATE.fullmatch(cell):
        return None
    if not _NUMBER.fullmatch(cell):
        cell = (
            unicodedata.normalize("NFKC", cell)
            .lstrip("'=")
            .strip('"')
            .replace("\N{MINUS SIGN}", "-")
        )
        if _SPACED.fullmatch(cell):
            cell = re.sub(r"[^-+0-9.,]", "", cell)
    return cell if _NUMBER.fullmatch(cell) else None


def plain_numbers(table: Table, name: str, decimal: str | None) -> Floats | None:
    """The quick way, for a column that holds nothing but numbers with decimal points."""
    cells = table.columns[name]
    doubtful = decimal == "comma" or (decimal is None and table.delimiter == ";")
    if doubtful and any("." in cell for cell in cells):
        return None
    try:
        values = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None
    # float() also takes "nan", "inf", and "12_3", which is a Slurm array task and no number.
    return values if (abs(values) < LARGEST).all() and "_" not in "".join(cells) else None


def numbers_in(
    table: Table,
    name: str,
    decimal: str | None,
    *,
    whole: bool = False,
    among: Iterable[str] | None = None,
) -> dict[str, float]:
    """The value of each distinct cell that is a number or stands for none (NaN)."""
    values: dict[str, float] = {}
    texts: dict[str, str] = {}
    for cell in dict.fromkeys(table.columns[name]) if among is None else among:
        if (text := bare_number(cell)) is not None:
            texts[cell] = text
        elif cell.lower() in MISSING:
            values[cell] = np.nan
    mark = DECIMALS[decimal] if decimal else _decimal_mark(table, name, texts, whole)
    group = "," if mark == "." else "."
    for cell, text in texts.items():
        if text.count(mark) > 1 or (group in text and not _GROUPED[mark].fullmatch(text)):
            cause = f"is not a number with the decimal mark {mark!r}; see --decimal"
            raise table.value_error(name, cell, cause)
        values[cell] = float(text.replace(group, "").replace(mark, "."))
        if abs(values[cell]) >= LARGEST:
            raise table.value_error(name, cell, "is too large")
    return values


def looked_up(table: Table, name: str, values: dict[str, float], expected: str) -> Floats:
    """The column by a table of its cells' values. A cell that has none is an error."""
    cells = table.columns[name]
    try:
        return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))
    except KeyError as error:
        raise table.value_error(name, error.args[0], f"is not {expected}") from None


def read_numbers(table: Table, name: str, decimal: str | None) -> Floats:
    """A column of numbers, with NaN where there is none."""
    values = plain_numbers(table, name, decimal)
    if values is None:
        values = looked_up(table, name, numbers_in(table, name, decimal), "a number")
    return values


def read_counts(table: Table, name: str, decimal: str | None, *, fractions: bool = False) -> Floats:
    """A column of whole numbers, with NaN where there is none. Slurm writes 1,024 as "1K"."""
    counts = plain_numbers(table, name, decimal)
    if counts is None or "." in "".join(table.columns[name]):
        values = numbers_in(table, name, decimal, whole=True)
        for cell in set(table.columns[name]) - values.keys():
            if match := re.fullmatch(r"([0-9]{1,4}(?:\.[0-9]{1,2})?)K", cell):
                values[cell] = round(float(match[1]) * 1024)
        counts = looked_up(table, name, values, "a whole number")
    if fractions:
        counts = np.ceil(counts)
    for wrong, cause in ((counts % 1 > 0, "is not whole"), (abs(counts) >= 2**31, "is too large")):
        if wrong.any():
            raise table.cell_error(name, int(wrong.argmax()), cause)
    return counts


def _marks(texts: Iterable[str]) -> str | None:
    """The decimal mark, from the first number that can be read in only one way."""
    for text in texts:
        marks = [char for char in text if char in ".,"] if not text.isdigit() else []
        if marks and not _AMBIGUOUS.fullmatch(text):
            grouping = len(marks) > 1 and len(set(marks)) == 1
            return {",": ".", ".": ","}[marks[0]] if grouping else marks[-1]
    return None


def _decimal_mark(table: Table, name: str, texts: dict[str, str], whole: bool) -> str:
    if mark := _marks(texts.values()):
        return mark
    doubtful = {cell: text for cell, text in texts.items() if _AMBIGUOUS.fullmatch(text)}
    if not doubtful:
        return "."
    cell, text = next(iter(doubtful.items()))
    # Counts that were printed with three decimals would all have them.
    if whole and any(map(str.isdigit, texts.values())):
        return "," if text[-4] == "." else "."
    # A job step's id, such as 12.0, looks like a number and is none.
    others = (
        cells[:10_000] for field, cells in table.columns.items() if field not in ("id", "node")
    )
    if mark := _marks(filter(None, (bare_number(cell) for cells in others for cell in cells))):
        return mark
    if text[-4] == "." and table.delimiter != ";":
        return "."
    cause = (
        f"is {text.replace(text[-4], '')} or {text.replace(',', '.')}; "
        "settle it with --decimal point or --decimal comma"
    )
    raise table.value_error(name, cell, cause)
