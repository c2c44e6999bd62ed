"""Tables as people save them: the rows under a header, past blank rows, rules and comments."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, islice, repeat
from operator import add
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rackslice._errors import InputFileError
from rackslice._formats.text.header import DELIMITERS, RULE, Header, column_key, has_words
from rackslice._formats.text.source import Source, counted, quote

if TYPE_CHECKING:
    from _csv import Reader

_CHUNK_LINES = 500
_MARKS = "#~^@!$%&*+=:;,|/\\<>"


@dataclass
class Table:
    """Some columns of a table, with each cell stripped."""

    source: Source
    headings: Mapping[str, str]
    """The file's own heading for each field."""
    columns: dict[str, list[str]]
    lines: Sequence[int]
    """Each row's line in the file; 0 where that is unknown."""
    delimiter: str = ""
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    """How each column of times was read, in words."""
    sample: "Callable[[], Table | None]" = lambda: None
    """The first rows with every column, those of no field included."""
    _first_lines: dict[str, str] = field(default_factory=dict)

    def error(self, row: int, cause: str) -> InputFileError:
        if not self.lines[row]:
            return self.source.error(None, f"record {row + 1}: {cause}")
        return self.source.error(self.lines[row], cause)

    def cell_error(self, name: str, row: int, cause: str) -> InputFileError:
        """An error whose `cause` continues a sentence that begins with the cell."""
        cell = self.columns[name][row]
        return self.error(row, f"{quote(cell)} in column {quote(self.headings[name])} {cause}")

    def value_error(self, name: str, cell: str, cause: str) -> InputFileError:
        """As `cell_error`, at the first row that holds `cell`."""
        return self.cell_error(name, self.columns[name].index(cell), cause)

    def nothing_left(self, what: str) -> InputFileError:
        skips = (f"; {note}" for note in self.all_notes() if note.startswith("skipped"))
        return self.source.error(None, f"no {what}{''.join(skips)}")

    def usable(self, faults: Mapping[str, NDArray[np.bool_]], what: str) -> NDArray[np.bool_]:
        """The rows that no mask marks. The others count as skipped, each for its first reason."""
        usable = np.ones(len(self.lines), np.bool_)
        for reason, mask in faults.items():
            if (dropped := usable & mask).any():
                self.count(reason, int(dropped.sum()), self.lines[int(dropped.argmax())])
                usable &= ~mask
        if not usable.any():
            raise self.nothing_left(what)
        return usable

    def skip(self, unwanted: Sequence[object], reason: str) -> None:
        """Drop the rows for which `unwanted` is true, and count them under `reason`."""
        if any(unwanted):
            kept = [not drop for drop in unwanted]
            self.count(reason, kept.count(False), self.lines[kept.index(False)])
            self.lines = list(compress(self.lines, kept))
            for name, cells in self.columns.items():
                self.columns[name] = list(compress(cells, kept))

    def all_notes(self) -> tuple[str, ...]:
        """What the user should be told."""
        skips = (
            f"skipped {counted(rows, 'row')}: {reason}{self._first_lines.get(reason, '')}"
            for reason, rows in self.skipped.items()
        )
        return (*self.source.notes, *self.notes, *skips)

    def reading(self) -> str:
        """Which column and unit gave each field. A reader drops the columns that it did not use."""
        return reading_of({name: self.headings[name] for name in self.columns}, self.units)

    def count(self, reason: str, rows: int, first_line: int) -> None:
        """Record rows as skipped."""
        self.skipped[reason] += rows
        if first_line:
            self._first_lines.setdefault(reason, f" (first on line {first_line})")


def reading_of(headings: Mapping[str, str], units: Mapping[str, str] | None = None) -> str:
    """Such as "read node from 'Host', duration from 'Down' (minutes)"."""
    in_units = {name: f" ({unit})" for name, unit in (units or {}).items()}
    parts = (
        f"{name} from {quote(text)}{in_units.get(name, '')}" for name, text in headings.items()
    )
    return f"read {', '.join(parts)}"


def read_table(
    source: Source, header: Header, wanted: Mapping[str, int], *, free_text: Sequence[int] = ()
) -> Table:
    """Read the `wanted` columns, given by field and index, from the rows below the header.

    The columns `free_text` take up surplus cells, since Slurm does not quote a delimiter in a name.
    """
    headings = {name: header.names[index] for name, index in wanted.items()}
    lines: list[int] = []
    table = Table(source, headings, {name: [] for name in wanted}, lines, header.delimiter)
    texts = source.text.split("\n")
    above = [text for text in texts[: header.line - 1] if has_words(text)]
    if titles := sum(not text.lower().lstrip('"').startswith("sep=") for text in above):
        table.skipped["above the header"] = titles
    while not texts[-1]:
        texts.pop()
    if len(texts) > header.line and _is_total(header.cut(texts[-1])):
        table.count("a total", 1, len(texts))
        texts.pop()
    _refuse_long_delimiter(source, header, texts)
    spanning: list[int] = []
    done = header.line
    while done < len(texts):
        chunk = texts[done : done + _CHUNK_LINES]
        if columns := _regular_columns(chunk, header, wanted):
            lines.extend(range(done + 1, done + len(chunk) + 1))
            for name, cells in columns.items():
                table.columns[name] += cells
            done += len(chunk)
            continue
        stop = done + len(chunk)
        for line, last, cells in _rows(source, header, texts, done):
            spanning += [line] if last > line else []
            if _fit_row(cells, line, header, wanted, free_text, table):
                lines.append(line)
                for name, index in wanted.items():
                    table.columns[name].append(cells[index].strip())
            if (done := last) >= stop:
                break
    if spanning:
        where = f"{counted(len(spanning), 'row')} (first on line {spanning[0]})"
        table.notes.append(f"a quoted cell runs over several lines in {where}")
    return table


def _regular_columns(
    chunk: list[str], header: Header, wanted: Mapping[str, int]
) -> dict[str, list[str]] | None:
    """The quick way, with no Python code for each row, for lines that are all ordinary rows."""
    width, delimiter = len(header.names), header.delimiter
    joined = delimiter.join(chunk)
    if "#" in joined and any(text.lstrip('" \t')[:1] == "#" for text in chunk):
        return None
    if delimiter != " " and not (header.is_csv and '"' in joined):
        regular = set(map(str.count, chunk, repeat(delimiter))) == {width - 1}
        cells = joined.split(delimiter)
    else:
        try:
            rows = list(_csv_rows(chunk, header) if header.is_csv else map(header.cut, chunk))
        except csv.Error:
            return None
        if header.is_csv and rows.pop():
            return None
        regular = len(rows) == len(chunk) and set(map(len, rows)) == {width}
        cells = list(chain.from_iterable(rows))
    if not regular:
        return None
    columns = {name: list(map(str.strip, cells[index::width])) for name, index in wanted.items()}
    # A blank row, a rule or a second header shows in every column, so one clean column will do.
    for name, column in columns.items():
        if header.names[wanted[name]] not in column and all(map(str.strip, column, repeat(RULE))):
            return columns
    return None


def _csv_rows(texts: Iterable[str], header: Header) -> "Reader":
    """The rows, and then an empty one, unless a quote was never closed and has swallowed it."""
    ended = chain(map(add, texts, repeat("\n")), [""])
    return csv.reader(ended, delimiter=header.delimiter, skipinitialspace=True)


def _rows(
    source: Source, header: Header, texts: list[str], done: int
) -> Iterator[tuple[int, int, list[str]]]:
    """The rows after line `done`, each with its first and its last line."""
    body = map(texts.__getitem__, range(done, len(texts)))
    if not header.is_csv:
        yield from ((line, line, header.cut(text)) for line, text in enumerate(body, done + 1))
        return
    reader, line = _csv_rows(body, header), done + 1
    try:
        for cells in reader:
            last = done + reader.line_num
            if last > len(texts):
                raise source.error(line, "a quote is not closed")
            yield line, last, cells
            line = last + 1
    except csv.Error as error:
        raise source.error(line, f"a quote may be unclosed: {error}") from None


def _fit_row(
    cells: list[str],
    line: int,
    header: Header,
    wanted: Mapping[str, int],
    free_text: Sequence[int],
    table: Table,
) -> bool:
    """Bring a row to the header's width. False if it holds no data."""
    if _is_filler(cells, header, table):
        return False
    width, needed = len(header.names), max(wanted.values()) + 1
    if len(cells) > width and free_text:
        first, last = min(free_text), max(free_text)
        if first < last and any(first <= index <= last for index in wanted.values()):
            table.count(f"a name or a comment has a {header.delimiter!r} in it", 1, line)
            return False
        surplus = slice(first, first + len(cells) - width + 1)
        cells[surplus] = [header.delimiter.join(cells[surplus])]
    if _is_ragged(cells, min(needed, width - header.last_may_lack), header):
        if _is_sentence(cells, header):
            table.skipped["text among or below the rows"] += 1
            return False
        cause = f"{counted(len(cells), 'cell')}, but the header has {width}"
        shown = quote(header.delimiter.join(cells))
        raise table.source.error(line, f"{cause}{_why_ragged(cells, header)}: {shown}")
    cells += [""] * (needed - len(cells))
    return True


def _why_ragged(cells: list[str], header: Header) -> str:
    width, text = len(header.names), header.delimiter.join(cells)
    for delimiter, name in DELIMITERS.items():
        if len(header._replace(delimiter=delimiter).cut(text)) == width:
            return (
                f" (the header is separated by {DELIMITERS[header.delimiter]}, the row by {name})"
            )
    if len(cells) > width and header.delimiter == " ":
        return " (a cell has a space in it, so separate the columns by tabs or commas)"
    if len(cells) > width and header.delimiter == "|":
        return " (if a name or a comment has a |, export the table without such columns)"
    return ""


def _refuse_long_delimiter(source: Source, header: Header, texts: list[str]) -> None:
    """With a delimiter such as "|#", one mark clings to every cell of the header and below."""
    row = next(filter(has_words, islice(texts, header.line, None)), "")
    cells = [header.names, [cell.strip() for cell in header.cut(row)]]
    after = {cell[:1] for line in cells for cell in line[1:]}
    before = {cell[-1:] for line in cells for cell in line[:-1]}
    for marks, form in ((after, "{delimiter}{mark}"), (before, "{mark}{delimiter}")):
        if row and len(marks) == 1 and (mark := marks.pop()) and mark in _MARKS:
            both = form.format(delimiter=header.delimiter, mark=mark)
            cause = f"the columns are separated by {both!r}; export the table with one character"
            raise source.error(header.line, f"{cause}, such as '|'")


def _is_total(cells: list[str]) -> bool:
    """Is this the sum that a spreadsheet puts under its rows?"""
    return bool(cells) and column_key(cells[0]) in ("total", "totals", "grandtotal")


def _is_filler(cells: list[str], header: Header, table: Table) -> bool:
    """Is this a blank row, a rule, a comment, or the header again?"""
    if not has_words("".join(cells)):
        return True
    if cells[0].lstrip().startswith("#"):
        table.skipped["a comment"] += 1
    elif list(map(str.strip, cells)) == header.names:
        table.skipped["the header again"] += 1
    else:
        return False
    return True


def _is_ragged(cells: list[str], needed: int, header: Header) -> bool:
    """Spreadsheets drop or add empty cells at the end of a row; any other width shifts columns."""
    width = len(header.names)
    if len(cells) > width:
        return any(cell.strip() for cell in cells[width:])
    return len(cells) < (needed if header.delimiter in " |" else min(2, needed))


def _is_sentence(cells: list[str], header: Header) -> bool:
    """Such as "(12 rows)", and not a row that was cut short or has another delimiter."""
    text = cells[0].strip()
    return (
        header.delimiter != " " and len(cells) == 1 and " " in text and not set(text) & set(",;|\t")
    )
