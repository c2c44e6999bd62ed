"""Finding a table's header and its delimiter, below whatever title stands above it."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from rackslice._formats.text import limits
from rackslice._formats.text.source import Source

RULE = '-=+|:;," \t\xa0'
"""What a line may be made of and yet say nothing."""

DELIMITERS = {"|": "bars", "\t": "tabs", ";": "semicolons", ",": "commas", " ": "spaces"}
_HEADER_SEARCH_LINES = 100
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_DIGIT = re.compile(r"[0-9]")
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
    quoted: bool = False
    """Whether the header has quotes. Slurm never quotes, and a job's name may begin with one."""
    last_may_lack: bool = False
    """Whether a row may end before the last column, which is then empty."""

    def cut(self, text: str) -> list[str]:
        """The cells of one line."""
        if self.spans:
            return [text[span] for span in self.spans]
        if self.delimiter == " ":
            return _words(text)
        if not self.is_csv:
            return text.split(self.delimiter)
        try:
            return next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True), [])
        except csv.Error:
            return []

    @property
    def is_csv(self) -> bool:
        return self.delimiter != " " and (self.delimiter != "|" or self.quoted)


def _candidates(source: Source) -> Iterator[Header]:
    """Each way to read each of the first lines as a header, the likeliest first."""
    head = source.text[: 10 * limits.MAX_HEADER_CHARACTERS].split("\n", _HEADER_SEARCH_LINES + 1)[
        :_HEADER_SEARCH_LINES
    ]
    for number, text in enumerate(head, 1):
        if len(text) > limits.MAX_HEADER_CHARACTERS or not has_words(text):
            continue
        below = next(filter(str.strip, head[number:]), "")[: limits.MAX_HEADER_CHARACTERS]
        if _is_rule(below) and not set(below) - set("- ") and "|" not in text:
            # A cell may overhang its dashes on the left, so each column ends where they do.
            ends = [run.end() for run in re.finditer("-+", below)][:-1]
            if ends:
                spans = tuple(slice(a, b) for a, b in zip([0, *ends], [*ends, None], strict=True))
                yield Header([text[span].strip() for span in spans], number, " ", spans)
        text, commented = _COMMENT_MARK.subn("", text)
        splits = []
        for delimiter in DELIMITERS:
            header = Header([], number, delimiter, quoted='"' in text)
            names = [name.strip() for name in header.cut(text)]
            if commented and names[:1] == [""]:
                # In "#,node,rack" the mark either heads a column of row numbers or is a comment's.
                widths = {len(header.cut(row)) for row in head[number:] if has_words(row)}
                names = names[1:] if widths == {len(names) - 1} else names
            if sum(map(bool, names)) > 1:
                splits.append(header._replace(names=names))
        yield from sorted(splits, key=lambda h: (h.delimiter == " ", -len(h.names)))


def find_header(
    source: Source, fits: Callable[[list[str]], object], above_rows: bool = False
) -> Header | None:
    """The first line whose cells `fits` accepts.

    With `above_rows`, the next rows must be about as wide, which tells a header from a title.
    """
    found = [header for header in _candidates(source) if fits(header.names)]
    if above_rows:
        texts = source.text[:1_000_000].split("\n")
        found.sort(key=lambda header: not _is_above_rows(header, texts))
    return found[0] if found else None


def likeliest_header(source: Source, score: Callable[[list[str]], int]) -> Header | None:
    """For a message about columns that are missing: the first of the best and widest lines."""

    def rank(header: Header) -> tuple[bool, bool, int, int]:
        known = score(header.names)
        is_delimited = header.delimiter != " " or bool(header.spans)
        if known < 2 and looks_like_data(header.names):
            return False, is_delimited, 0, len(header.names)
        return True, is_delimited, known, len(header.names)

    # A row of data also splits at the spaces in its cells, into words that could be headings.
    best_by_line = (
        max(ways, key=lambda h: rank(h)[1:])
        for _, ways in groupby(_candidates(source), key=lambda header: header.line)
    )
    return max(best_by_line, key=rank, default=None)


def looks_like_data(cells: list[str]) -> bool:
    """Headings never begin with a digit, and seldom all have one."""
    filled = list(filter(None, cells))
    return any(cell[0].isdigit() for cell in filled) or all(map(_DIGIT.search, filled))


def _words(text: str) -> list[str]:
    if '"' not in text:
        return text.split()
    return [bare or quoted.replace('""', '"') for quoted, bare in _WORD.findall(text)]


def _is_rule(text: str) -> bool:
    return "---" in text and not text.strip("-=+|: \t")


def has_words(text: str) -> bool:
    """Is there more to this line than delimiters and a rule?"""
    return bool(text.strip(RULE))


def _is_above_rows(header: Header, texts: list[str]) -> bool:
    below = [text for text in texts[header.line : header.line + 20] if has_words(text)][:5]
    widths = [len(header.cut(text)) for text in below]
    return widths.count(len(header.names)) * 2 > len(widths)
