"""An .xlsx workbook as tab-separated text, in which a line is a row of the sheet."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from typing import Any

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from rackslice._errors import InputFileError
from rackslice._formats.text.limits import check_size

_MERGED = re.compile(rb'[<:]mergeCell ref="([A-Z0-9:]+)"')


def read_workbook(data: bytes, name: str) -> tuple[str, tuple[str, ...]]:
    """The first visible sheet that has any cells, and notes. A formula gives its saved value."""
    try:
        # openpyxl warns of styles and extensions that it drops, and no value depends on them.
        with warnings.catch_warnings(action="ignore"):
            return _first_sheet(data, name)
    except InputFileError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise.
        cause = (
            f"this is a zip archive, but no .xlsx workbook that can be read ({str(error)[:80]!r})"
        )
        raise InputFileError(f"{name}: {cause}: unpack it, or save the sheet as CSV") from None


def _first_sheet(data: bytes, name: str) -> tuple[str, tuple[str, ...]]:
    check_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()), name)
    workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs save a wrong size.
        rows: list[list[object]] = [list(row) for row in sheet.iter_rows(values_only=True)]
        if any(cell is not None for row in rows for cell in row):
            _fill_merged(sheet, rows)
            note = f"read only the sheet {sheet.title!r}, of {len(sheets)} sheets"
            return _text(rows, name), (note,) if len(sheets) > 1 else ()
    raise InputFileError(f"{name}: the workbook is empty")


def _fill_merged(sheet: Any, rows: list[list[object]]) -> None:
    """A cell that is merged downward, such as a rack's beside its nodes, holds for each row."""
    # A read-only sheet does not list its merged cells, and a whole one takes far more memory.
    with sheet._get_source() as source:
        ranges = _MERGED.findall(source.read())
    for cells in (CellRange(text.decode()) for text in ranges):
        column, merged = cells.min_col - 1, rows[cells.min_row - 1 : cells.max_row]
        if merged and column < len(merged[0]):
            for row in merged[1:]:
                if any(cell is not None for cell in row):
                    row += [None] * (column + 1 - len(row))
                    row[column] = merged[0][column]


def _text(rows: Sequence[Sequence[object]], name: str) -> str:
    """Rows of one width, as a spreadsheet would export them. Cells with only a style are cut."""
    width = 1 + max(index for row in rows for index, cell in enumerate(row) if cell is not None)
    check_size(width * len(rows), name)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([*row[:width], *[None] * (width - len(row))] for row in rows)
    return text.getvalue()
