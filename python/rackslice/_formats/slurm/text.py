"""The `Key=value` lines of Slurm's configuration files, with comments and continuations."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from rackslice._errors import InputFileError
from rackslice._formats.text.source import Source, quote, read_source

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"""include\s++["']?([^="']++)["']?""", re.IGNORECASE)
# After "Nodes=" and a space, the next word is the value unless it is itself a key.
_PAIR = re.compile(
    r"""\s*+(\w++)\s*+=(?:\s++(?!\w++\s*+=))?+("[^"]*+"|'[^']*+'|\S*+(?:(?<=,)\s++(?!\w++=)\S++)*+)"""
)
_MAX_INCLUDE_DEPTH = 32


class Line(NamedTuple):
    """A logical line that is neither blank nor a comment, numbered by where it starts."""

    source: Source
    number: int
    text: str

    def error(self, cause: str) -> InputFileError:
        return self.source.error(self.number, cause)

    def pairs(self) -> dict[str, str]:
        """The line's values by lower-case key."""
        pairs: dict[str, str] = {}
        position = 0
        while position < len(self.text):
            match = _PAIR.match(self.text, position)
            if not match:
                raise self.error(f"expected Key=value, not {quote(self.text[position:].strip())}")
            key, value = match[1].lower(), match[2]
            if key in pairs:
                raise self.error(f"{quote(match[1])} is given twice")
            if value[:1] in ('"', "'"):
                if len(value) < 2 or value[-1] != value[0]:
                    raise self.error(f"the quote in {quote(value)} is not closed")
                value = value[1:-1].strip()
            pairs[key] = "" if value == "(null)" else value
            position = match.end()
        return pairs


def logical_lines(source: Source) -> Iterator[Line]:
    """The lines of a file, and of the files that it includes."""
    seen = {os.path.realpath(source.name)} if source.is_file else set()
    return _lines(source, seen, 0)


def _lines(source: Source, seen: set[str], depth: int) -> Iterator[Line]:
    pieces: list[str] = []
    # The extra line ends a continuation that the file left open.
    for number, text in enumerate([*source.text.split("\n"), ""], 1):
        if "#" in text:
            text = _COMMENT.sub("", text).replace("\\#", "#")
        text = text.rstrip()
        pieces.append(text.removesuffix("\\"))
        if text.endswith("\\"):
            continue
        line = Line(source, number - len(pieces) + 1, "".join(pieces).strip())
        pieces.clear()
        if include := _INCLUDE.fullmatch(line.text):
            for included in _included(line, include[1], seen, depth):
                yield from _lines(included, seen, depth + 1)
        elif line.text:
            yield line


def _included(line: Line, name: str, seen: set[str], depth: int) -> Iterator[Source]:
    if not line.source.is_file:
        raise line.error("Include works only in a file")
    if depth >= _MAX_INCLUDE_DEPTH:
        raise line.error(f"Include is nested more than {_MAX_INCLUDE_DEPTH} deep")
    folder = os.path.dirname(line.source.name)
    names = sorted(glob.glob(name, root_dir=folder or None)) if "*" in name else [name]
    for path in (os.path.join(folder, name) for name in names):
        if not os.path.isfile(path):
            raise line.error(f"the included file {quote(path)} does not exist")
        if os.path.realpath(path) in seen:
            raise line.error(f"the file {quote(path)} is included twice, or includes itself")
        seen.add(os.path.realpath(path))
        if os.path.getsize(path):
            yield read_source(path)
