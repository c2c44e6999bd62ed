"""Tables as people save them: the rows under a header, past blank rows, rules and comments."""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from rackslice._errors import InputFileError
from rackslice._readers.header import Header, has_words
from rackslice._readers.source import Source, counted, quote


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
                self._count(reason, int(dropped.sum()), int(dropped.argmax()))
                usable &= ~mask
        if not usable.any():
            raise self.nothing_left(what)
        return usable

    def skip(self, unwanted: Sequence[object], reason: str) -> None:
        """Drop the rows for which `unwanted` is true, and count them under `reason`."""
        if any(unwanted):
            kept = [row for row, drop in enumerate(unwanted) if not drop]
            first = next(row for row, drop in enumerate(unwanted) if drop)
            self._count(reason, len(self.lines) - len(kept), first)
            self.lines = [self.lines[row] for row in kept]
            for name, cells in self.columns.items():
                self.columns[name] = [cells[row] for row in kept]

    def all_notes(self) -> tuple[str, ...]:
        """What the user should be told."""
        skips = (
            f"skipped {counted(rows, 'row')}: {reason}{self._first_lines.get(reason, '')}"
            for reason, rows in self.skipped.items()
        )
        return (*self.source.notes, *self.notes, *skips)

    def _count(self, reason: str, rows: int, first: int) -> None:
        self.skipped[reason] += rows
        if self.lines[first]:
            self._first_lines.setdefault(reason, f" (first on line {self.lines[first]})")


def read_table(
    source: Source, header: Header, wanted: Mapping[str, int], *, free_text: int | None = None
) -> Table:
    """Read the `wanted` columns, given by field and index, from the rows below the header.

    Column `free_text` takes up surplus cells, since Slurm does not quote a delimiter in a name.
    """
    headings = {name: header.names[index] for name, index in wanted.items()}
    lines: list[int] = []
    table = Table(source, headings, {name: [] for name in wanted}, lines, header.delimiter)
    texts = source.text.split("\n")
    above = [text for text in texts[: header.line - 1] if has_words(text)]
    if titles := sum(not text.lower().lstrip('"').startswith("sep=") for text in above):
        table.skipped["above the header"] = titles
    width = len(header.names)
    needed = max(wanted.values()) + 1
    probe = min(wanted.values())
    sinks = [(index, table.columns[name].append) for name, index in wanted.items()]
    spanning: list[int] = []
    for line, cells in _rows(source, header, texts, spanning):
        first = cells[probe].strip() if len(cells) == width else ""
        if first[:1] in ("", "-", "#", "=", ":") or first == header.names[probe] or "#" in cells[0]:
            if _is_filler(cells, header, table):
                continue
            if len(cells) > width and free_text is not None and any(cells[width:]):
                cells[free_text : free_text + len(cells) - width + 1] = [cells[free_text]]
            if _is_ragged(cells, needed, header):
                if _is_sentence(cells, header):
                    table.skipped["text among or below the rows"] += 1
                    continue
                cause = f"{counted(len(cells), 'cell')}, but the header has {width}"
                raise source.error(line, f"{cause}: {quote(texts[line - 1].strip())}")
            cells += [""] * (needed - len(cells))
        lines.append(line)
        for index, add in sinks:
            add(cells[index].strip())
    if spanning:
        where = f"{counted(len(spanning), 'row')} (first on line {spanning[0]})"
        table.notes.append(f"a quoted cell runs over several lines in {where}")
    return table


def _rows(
    source: Source, header: Header, texts: list[str], spanning: list[int]
) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line. The lines of rows that run over several are added to `spanning`."""
    body = islice(texts, header.line, None)
    if not header.is_csv:
        yield from enumerate(map(header.cut, body), header.line + 1)
    else:
        # Only a quote that is never closed reads on into the extra line.
        ended = chain((text + "\n" for text in body), [""])
        reader = csv.reader(ended, delimiter=header.delimiter, skipinitialspace=True)
        line = header.line + 1
        try:
            for cells in reader:
                after = header.line + reader.line_num + 1
                if after > line + 1:
                    if after > len(texts) + 1:
                        raise source.error(line, "a quote is not closed")
                    spanning.append(line)
                yield line, cells
                line = after
        except csv.Error as error:
            raise source.error(line, f"a quote may be unclosed: {error}") from None


def _is_filler(cells: list[str], header: Header, table: Table) -> bool:
    """Is this a blank row, a rule, a comment, or the header again?"""
    if not has_words("".join(cells)):
        return True
    if cells[0].lstrip().startswith("#"):
        table.skipped["a comment"] += 1
    elif [cell.strip() for cell in cells] == header.names:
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
