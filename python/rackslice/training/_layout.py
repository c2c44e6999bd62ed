"""The layout file, as the job reads it."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

_log = logging.getLogger("rackslice.training")


class Rank(NamedTuple):
    node: str
    rack: str
    host: str
    port: int


@dataclass(frozen=True)
class Layout:
    job: str
    generation: int
    slice_size: int
    checkpoint_wanted: bool
    ranks: tuple[Rank | None, ...]
    digest: str
    """Equal on two nodes only if they agree on the job, the generation and every rank."""

    def rank_of(self, node: str) -> int | None:
        return next((i for i, rank in enumerate(self.ranks) if rank and rank.node == node), None)


def parse_layout(data: bytes) -> Layout:
    """Raises `ValueError` for anything but a sound layout."""
    fields = json.loads(data)
    if _field(fields, "version", int) != 1:
        raise ValueError(f"its version is {fields['version']}, and this rackslice reads version 1")
    job, generation = _field(fields, "job", str), _field(fields, "generation", int)
    slice_size = _field(fields, "slice_size", int)
    if slice_size < 1:
        raise ValueError("slice_size must be at least 1")
    ranks = tuple(None if rank is None else _rank(rank) for rank in _field(fields, "ranks", list))
    nodes = [rank.node for rank in ranks if rank]
    if len(set(nodes)) < len(nodes):
        raise ValueError("a node has two ranks")
    digest = hashlib.sha256(json.dumps([job, generation, ranks]).encode()).hexdigest()[:32]
    wanted = _field(fields, "checkpoint_wanted", bool)
    return Layout(job, generation, slice_size, wanted, ranks, digest)


def _rank(fields: object) -> Rank:
    address = _field(fields, "address", str)
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(f"an address must be host:port, not {address!r}")
    return Rank(
        _field(fields, "node", str), _field(fields, "rack", str), host.strip("[]"), int(port)
    )


def _field(fields: object, name: str, kind: type) -> Any:
    if not isinstance(fields, dict) or type(fields.get(name)) is not kind:
        raise ValueError(f"{name} is missing, or is no {kind.__name__}")
    return fields[name]


class LayoutFile:
    """Keeps the last sound layout, so that a host's trouble does not stop the training."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._data: bytes | None = None
        self._layout: Layout | None = None
        self._complaint = ""

    def read(self) -> Layout | None:
        try:
            data = self._path.read_bytes()
            if data != self._data:
                self._data = data
                self._accept(parse_layout(data))
        except (OSError, ValueError, RecursionError) as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                _log.warning("rackslice: cannot use the layout in %s: %s", self._path, error)
        return self._layout

    def _accept(self, layout: Layout) -> None:
        last = self._layout
        if last and layout.job != last.job:
            raise ValueError(f"it is for the job {layout.job!r}, and this is {last.job!r}")
        if last and layout.digest != last.digest and layout.generation <= last.generation:
            raise ValueError(f"generation {layout.generation} is not after {last.generation}")
        self._layout, self._complaint = layout, ""
