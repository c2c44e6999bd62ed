"""What a check says."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

Messages = Iterator[tuple[str, str]]
"""What one check yields: pairs of a level and a message."""


class Finding(NamedTuple):
    level: str
    """One of "ok", "warning" and "error"."""
    topic: str
    message: str


def short_list(things: Collection[str]) -> str:
    """The first five in order, and how many more there are."""
    more = f" and {len(things) - 5} more" if len(things) > 5 else ""
    return ", ".join(sorted(things)[:5]) + more
