"""Slurm's hostlists, such as `r[1-2]n[01-18]`: counting, expanding and writing them.

The Python packages that do this are under the GPL or the LGPL, and expand before they count.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from rackslice._errors import InvalidValueError
from rackslice._formats.text import limits
from rackslice._formats.text.source import quote

_ITEM = re.compile(r"(?:[^,\s\[\]]++|\[[^\[\]]*+\])++|[\[\]]")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*")
_NUMBERED = re.compile(r"(.*[^0-9]|)([0-9]{1,18})", re.DOTALL)
_UNWRITABLE = re.compile(r"[,\s\[\]]")
_SLURM_RANGE_NAMES = 65_536


class _Range(NamedTuple):
    low: int
    high: int
    width: int


class Hostlist:
    """A checked hostlist whose size is known before any name is built."""

    __slots__ = ("_items", "_plain", "characters", "count")

    def __init__(self, text: str) -> None:
        """Raises `InvalidValueError` for bad syntax, and for a list past the limits."""
        # Each item is the text before its first bracket, then each bracket with the text after it.
        self._items: list[tuple[str, list[tuple[list[_Range], str]]]] = []
        self._plain: list[str] = []
        self.count = 0
        self.characters = 0
        """An upper bound on the length of all the names."""
        if "[" in text or "]" in text or len(text) > limits.MAX_NAME_BYTES:
            for item in _ITEM.findall(text):
                self._add(item, text)
        else:
            self._plain = text.replace(",", " ").split()
            self.count, self.characters = len(self._plain), len(text)
        check_total(self.count, self.characters, "the hostlist")

    def _add(self, item: str, text: str) -> None:
        if item in "[]":
            raise InvalidValueError(f"the hostlist {quote(text)} has an unmatched {item!r}")
        prefix, *rest = _BRACKETS.split(item)
        brackets = []
        count, length = 1, len(prefix)
        for inside, suffix in zip(rest[::2], rest[1::2], strict=True):
            ranges = [_parse_range(piece, item) for piece in inside.split(",")]
            brackets.append((ranges, suffix))
            numbers = digits = 0
            for low, high, width in ranges:
                numbers += high - low + 1
                digits = max(digits, width, len(str(high)))
            count = min(count * numbers, limits.MAX_NODES + 1)
            length += digits + len(suffix)
        self.count += count
        self.characters += count * length
        if length > limits.MAX_NAME_BYTES:
            raise InvalidValueError(
                f"a name in {quote(item)} is over the limit of {limits.MAX_NAME_BYTES:,} bytes"
            )
        self._items.append((prefix, brackets))

    def names(self) -> list[str]:
        """Every name, in the order written, repeats included."""
        result = self._plain.copy()
        for prefix, brackets in self._items:
            names = [prefix]
            for ranges, suffix in brackets:
                stems, names = names, []
                for stem in stems:
                    for low, high, width in ranges:
                        # A %-template is applied without Python code for each name.
                        template = f"{stem.replace('%', '%%')}%0{width}d{suffix.replace('%', '%%')}"
                        names += map(template.__mod__, range(low, high + 1))
            result += names
        return result


def check_total(count: int, characters: int, what: str) -> None:
    """Refuse hostlists that together would expand past the limits."""
    if count > limits.MAX_NODES:
        raise InvalidValueError(f"{what} names more than the limit of {limits.MAX_NODES:,} nodes")
    if characters > limits.MAX_TEXT_BYTES:
        raise InvalidValueError(
            f"{what} expands to more than the limit of {limits.MAX_TEXT_BYTES:,} bytes"
        )


def expand_hostlist(text: str) -> list[str]:
    """The names in a hostlist, in order. Commas or white space separate its items."""
    return Hostlist(text).names()


def compress_hostlist(names: Iterable[str]) -> str:
    """A hostlist that expands to exactly these names in this order. Sort first for a short one."""
    items = []
    for (prefix, numbered), group in groupby(map(_split_name, names), key=_stem):
        digits = [number for _, number in group]
        if not numbered or len(digits) == 1:
            items += [prefix + number for number in digits]
        else:
            items.append(f"{prefix}[{','.join(_runs(digits))}]")
    return ",".join(items)


def _parse_range(piece: str, item: str) -> _Range:
    match = _RANGE.fullmatch(piece)
    if not match:
        raise InvalidValueError(
            f"{quote(piece)} in the hostlist {quote(item)} is not a number or a range of numbers"
        )
    low, high = int(match[1]), int(match[2] or match[1])
    if high < low:
        raise InvalidValueError(
            f"the range {match[1]}-{match[2]} in the hostlist {quote(item)} runs backwards"
        )
    return _Range(low, high, len(match[1]))


def _split_name(name: str) -> tuple[str, str]:
    if not name or _UNWRITABLE.search(name):
        raise InvalidValueError(f"the name {quote(name)} cannot be written in a hostlist")
    match = _NUMBERED.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


def _stem(parts: tuple[str, str]) -> tuple[str, bool]:
    return parts[0], bool(parts[1])


def _runs(numbers: list[str]) -> list[str]:
    """Join consecutive numbers. A range takes its padding from its low bound."""
    runs = [[numbers[0], numbers[0]]]
    for number in numbers[1:]:
        low, high = runs[-1]
        follows = number == str(int(high) + 1).zfill(len(low))
        if follows and int(number) - int(low) < _SLURM_RANGE_NAMES:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return [low if low == high else f"{low}-{high}" for low, high in runs]
