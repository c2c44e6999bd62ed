"""An .xlsx workbook as tab-separated text, in which a line is a row of the sheet."""

import csv
import io
import warnings
import zipfile
from collections.abc import Sequence

import openpyxl

from rackslice._errors import InputFileError
from rackslice._formats.text.limits import check_size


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
        rows = list(sheet.iter_rows(values_only=True))
        if any(cell is not None for row in rows for cell in row):
            note = f"read only the sheet {sheet.title!r}, of {len(sheets)} sheets"
            return _text(rows, name), (note,) if len(sheets) > 1 else ()
    raise InputFileError(f"{name}: the workbook is empty")


def _text(rows: Sequence[Sequence[object]], name: str) -> str:
    """Rows of one width, as a spreadsheet would export them. Cells with only a style are cut."""
    width = 1 + max(index for row in rows for index, cell in enumerate(row) if cell is not None)
    check_size(width * len(rows), name)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([*row[:width], *[None] * (width - len(row))] for row in rows)
    return text.getvalue()
