"""Tables as people save them: any common delimiter, a title above, blank rows, aligned columns."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackslice._errors import InputFileError
from rackslice._readers.source import Source, counted, quote

_DELIMITERS = ("|", "\t", ";", ",", " ")
_HEADER_SEARCH_LINES = 100
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_COMMENT_MARK = re.compile(r"^\s*#\s*")
_WORD = re.compile(r'"((?:[^"]|"")*+)"(?!\S)|(\S+)')


def column_key(name: str) -> str:
    """A heading without case, spaces or punctuation, so that "Node Name" is "nodename"."""
    return _NOT_ALPHANUMERIC.sub("", name.casefold()) or name.strip()


class Header(NamedTuple):
    """Where a table's header is, and how its rows are cut."""

    names: list[str]
    line: int
    delimiter: str
    """A space stands for any run of white space."""
    spans: tuple[slice, ...] = ()
    """The columns' places, where a rule of dashes under the header shows them."""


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


def candidate_headers(source: Source) -> Iterator[Header]:
    """Each way to read each of the first lines as a header, the likeliest first."""
    head = source.text[:1_000_000].split("\n", _HEADER_SEARCH_LINES + 1)[:_HEADER_SEARCH_LINES]
    for number, (text, below) in enumerate(zip(head, [*head[1:], ""], strict=True), 1):
        if _is_rule(text):
            continue
        if _is_rule(below) and not set(below) - set("- ") and "|" not in text:
            # A cell may overhang its dashes on the left, so each column ends where they do.
            ends = [run.end() for run in re.finditer("-+", below)][:-1]
            if ends:
                spans = tuple(slice(a, b) for a, b in zip([0, *ends], [*ends, None], strict=True))
                yield Header([text[span].strip() for span in spans], number, " ", spans)
        text = _COMMENT_MARK.sub("", text)
        splits = []
        for delimiter in _DELIMITERS:
            try:
                names = [name.strip() for name in next(_cut([text + "\n"], delimiter), [])]
            except csv.Error:
                continue
            if sum(map(bool, names)) > 1:
                splits.append(Header(names, number, delimiter))
        yield from sorted(splits, key=lambda h: (h.delimiter == " ", -len(h.names)))


def find_header(
    source: Source, fits: Callable[[list[str]], object], above_rows: bool = False
) -> Header | None:
    """The first line whose cells `fits` accepts.

    With `above_rows`, the next rows must be about as wide, which tells a header from a title.
    """
    found = [header for header in candidate_headers(source) if fits(header.names)]
    if above_rows:
        texts = source.text[:1_000_000].split("\n")
        found.sort(key=lambda header: not _is_above_rows(source, header, texts))
    return found[0] if found else None


def likeliest_header(source: Source, score: Callable[[list[str]], int]) -> Header | None:
    """For a message about columns that are missing: the first of the best and widest lines."""
    return max(
        candidate_headers(source),
        key=lambda h: (h.delimiter != " " or bool(h.spans), score(h.names), len(h.names)),
        default=None,
    )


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
    above = [text for text in texts[: header.line - 1] if _has_words(text)]
    if titles := sum(not text.lower().lstrip('"').startswith("sep=") for text in above):
        table.skipped["above the header"] = titles
    width = len(header.names)
    needed = max(wanted.values()) + 1
    probe = min(wanted.values())
    sinks = [(index, table.columns[name].append) for name, index in wanted.items()]
    for line, cells in _rows(source, header, texts):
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
    return table


def _cut(texts: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        return (_words(text) for text in texts)
    # Slurm's parsable output never quotes, and a job's name may begin with a quotation mark.
    if delimiter == "|":
        return (text.rstrip("\n").split("|") for text in texts)
    return csv.reader(texts, delimiter=delimiter, skipinitialspace=True)


def _words(text: str) -> list[str]:
    if '"' not in text:
        return text.split()
    return [bare or quoted.replace('""', '"') for quoted, bare in _WORD.findall(text)]


def _rows(source: Source, header: Header, texts: list[str]) -> Iterator[tuple[int, list[str]]]:
    body = islice(texts, header.line, None)
    if header.spans:
        cut = ([text[span] for span in header.spans] for text in body)
        yield from enumerate(cut, header.line + 1)
    elif header.delimiter in " |":
        yield from enumerate(_cut(body, header.delimiter), header.line + 1)
    else:
        reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True)
        line = header.line + 1
        try:
            for cells in reader:
                yield line, cells
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise source.error(line, f"a quote may be unclosed: {error}") from None


def _is_rule(text: str) -> bool:
    return "---" in text and not text.strip("-=+|: \t")


def _has_words(text: str) -> bool:
    return bool(text.strip('-=+|:;," \t\xa0'))


def _is_filler(cells: list[str], header: Header, table: Table) -> bool:
    """Is this a blank row, a rule, a comment, or the header again?"""
    if not _has_words("".join(cells)):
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


def _is_above_rows(source: Source, header: Header, texts: list[str]) -> bool:
    near = texts[: header.line + 20]
    rows = [cells for _, cells in _rows(source, header, near) if _has_words("".join(cells))]
    return sum(len(cells) == len(header.names) for cells in rows[:5]) * 2 > len(rows[:5])
