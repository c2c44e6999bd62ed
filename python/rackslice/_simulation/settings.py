"""A scenario's settings, layered from a preset, a file and flags, and read with checks.

An error names the flag, or the file and the line, that gave the value.
"""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rackslice._errors import InvalidValueError, RacksliceError
from rackslice._formats.text.source import quote
from rackslice._suggestion import suggestion
from rackslice._toml import TomlFile

_ALTERNATIVES: Mapping[str, list[tuple[str, ...]]] = {
    "fleet": [("racks", "topology")],
    "faults": [("trace", "model")],
    "jobs": [("trace", "sizes", "mix"), ("trace", "load", "backlog")],
    "borrowers": [("trace", "demand")],
}
"""Keys that exclude each other. Setting one drops the others from the layers below."""


@dataclass(frozen=True)
class Settings:
    """One table of a scenario. `section` is its dotted name."""

    table: Mapping[str, Any]
    file: TomlFile | None = None
    flags: Mapping[str, str] = field(default_factory=dict)
    """The dotted keys that came from the command line, each with its flag."""
    section: str = ""

    def __contains__(self, key: str) -> bool:
        return key in self.table

    def name_of(self, key: str) -> str:
        """The setting as its author wrote it."""
        return self.flags.get(self._dotted(key), self._dotted(key))

    def error(self, key: str, cause: str) -> RacksliceError:
        """An error to raise. `cause` goes on from the setting's name."""
        message = f"{self.name_of(key)} {cause}"
        if self.file is None or self._dotted(key) in self.flags:
            return InvalidValueError(message)
        return self.file.error(key, message, self.section)

    def check_keys(self, known: Collection[str]) -> None:
        """Refuse an unknown key, or two that exclude each other."""
        for key in map(str, self.table):
            if key not in known:
                raise self.error(key[:80], f"is an unknown key; {suggestion(key, known)}")
        for group in _ALTERNATIVES.get(self.section, ()):
            first, *others = [key for key in group if key in self] or [""]
            if others:
                raise self.error(others[0], f"cannot be given with {self.name_of(first)}")

    def refuse(self, keys: Collection[str], cause: str) -> None:
        """Refuse settings that would have no effect."""
        for key in keys:
            if key in self:
                raise self.error(key, cause)

    def part(self, key: str, known: Collection[str] | None = None) -> "Settings":
        """A table inside this one; empty if there is none."""
        return self.nested(key, self.table.get(key, {}), known)

    def nested(self, key: str, table: object, known: Collection[str] | None) -> "Settings":
        """`table`, which is the value of `key` or one of its values."""
        if not isinstance(table, Mapping):
            raise self.error(key, f"must be a table, not {quote(table)}")
        part = replace(self, table=table, section=self._dotted(key))
        if known is not None:
            part.check_keys(known)
        return part

    def number(self, key: str, default: float, low: float, high: float) -> float:
        """A number in a closed range."""
        value = self.table.get(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float):
            value = math.nan
        if not low <= value <= high:
            shown = quote(self.table.get(key, default))
            raise self.error(key, f"must be a number from {low:,g} to {high:,.0f}, not {shown}")
        return float(value)

    def whole(self, key: str, default: int, low: int, high: int) -> int:
        """A whole number in a closed range."""
        value = self.table.get(key, default)
        if type(value) is not int or not low <= value <= high:
            cause = f"must be a whole number from {low:,} to {high:,}, not {quote(value)}"
            raise self.error(key, cause)
        return value

    def switch(self, key: str, default: bool) -> bool:
        """True or false."""
        value = self.table.get(key, default)
        if not isinstance(value, bool):
            raise self.error(key, f"must be true or false, not {quote(value)}")
        return value

    def word(self, key: str, default: str, known: Collection[str] | None = None) -> str:
        """Text, or one of the `known` words."""
        value = self.table.get(key, default)
        if known is not None and not (isinstance(value, str) and value in known):
            raise self.error(key, f"cannot be {quote(value)}; {suggestion(str(value), known)}")
        if not isinstance(value, str):
            raise self.error(key, f"must be text, not {quote(value)}")
        return value

    def words(self, key: str) -> list[str]:
        """A name or a list of them; empty if the key is absent."""
        if key not in self:
            return []
        value = self.table[key]
        texts = list(value) if isinstance(value, list | tuple) else [value]
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise self.error(key, f"must be a name or a list of names, not {quote(value)}")
        return texts

    def path(self, key: str, value: object = None) -> Path:
        """A file, named by `key` or by one of its values. A scenario's are relative to it."""
        value = self.table[key] if value is None else value
        if not isinstance(value, str | os.PathLike):
            raise self.error(key, f"must be a file's path, not {quote(value)}")
        if self.file is None or self._dotted(key) in self.flags:
            return Path(value)
        return Path(self.file.source.name).parent / value

    def _dotted(self, key: str) -> str:
        return f"{self.section}.{key}" if self.section else key


def layer(below: Mapping[str, Any], above: Mapping[str, Any], section: str = "") -> dict[str, Any]:
    """Merge two tables. The one above wins."""
    replaced = {
        key
        for group in _ALTERNATIVES.get(section, ())
        if any(key in above for key in group)
        for key in group
    }
    merged = {key: value for key, value in below.items() if key not in replaced}
    for key, value in above.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = layer(merged[key], value, f"{section}.{key}".lstrip(".")) if both else value
    return merged
