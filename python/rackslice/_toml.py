"""Loading the project's own TOML files, with errors that point at the line."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from rackslice._errors import InputFileError
from rackslice._formats.text.source import Source, StrPath, quote, read_source
from rackslice._suggestion import suggestion

_HEADER = re.compile(r"\s*\[\[?([^\[\]]+)\]")


@dataclass(frozen=True)
class TomlFile:
    """A parsed file. A `section` is a table's dotted name, and "" is the top level."""

    source: Source
    table: dict[str, Any]

    def error(self, key: str | None, cause: str, section: str = "") -> InputFileError:
        """An error to raise, naming the line that sets `key`."""
        return self.source.error(self._line_of(key, section) if key else None, cause)

    def check_keys(self, known: Collection[str]) -> None:
        """Refuse an unknown key at the top level, and suggest the nearest."""
        for key in self.table:
            if key not in known:
                raise self.error(key, f"unknown key {quote(key)}; {suggestion(key, known)}")

    def check_version(self, newest: int) -> None:
        """Refuse a `version` that this release cannot read. Without one, a file is version 1."""
        version = self.table.get("version", 1)
        if type(version) is not int or version < 1:
            raise self.error("version", f"version must be a number from 1, not {quote(version)}")
        if version > newest:
            cause = f"format version {version} needs a newer rackslice; this one reads {newest}"
            raise self.error("version", cause)

    def _line_of(self, key: str, section: str) -> int | None:
        """Found by search, since tomllib keeps no positions."""
        setting = re.compile(rf"""(?:^|[\s.{{,\[])["']?{re.escape(key)}["']?\s*[=.\]]""")
        current, elsewhere = "", None
        for number, line in enumerate(self.source.text.split("\n"), 1):
            if setting.search(line.partition("#")[0]):
                if current == section:
                    return number
                elsewhere = elsewhere or number
            if header := _HEADER.match(line):
                current = re.sub(r"""["'\s]""", "", header[1])
        return elsewhere


def load_toml(path: StrPath) -> TomlFile:
    """Read a TOML file in any encoding that `read_source` knows."""
    return parse_toml(read_source(path))


def parse_toml(source: Source) -> TomlFile:
    """Parse TOML text."""
    try:
        return TomlFile(source, tomllib.loads(source.text))
    except RecursionError:
        raise source.error(None, "not valid TOML: nested too deeply") from None
    except ValueError as error:
        cause, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = int(found[1]) if found else source.line_at(len(source.text.rstrip()))
        shown = quote(source.text.split("\n")[line - 1].strip())
        raise source.error(line, f"not valid TOML: {cause}, in {shown}") from None
