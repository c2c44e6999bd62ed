"""What every topology format is read into, and its checks on the way to a `Topology`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rackslice._core import Topology
from rackslice._errors import InputFileError, InvalidValueError
from rackslice._formats.text import limits
from rackslice._formats.text.source import Source, counted, option, quote


class Rack(NamedTuple):
    """A rack as a file gives it."""

    path: tuple[str, ...]
    """Its domains, coarse to fine, ending in its own name."""
    nodes: list[str]
    source: Source
    line: int | None = None


@dataclass
class Layout:
    """Racks whose paths are distinct and all of one length, and what the user should be told."""

    source: Source
    racks: list[Rack]
    notes: list[str] = field(default_factory=list)
    gpus_per_node: int | None = None
    """Where the file says."""
    reading: str = ""
    """Which columns or labels were read, where there was a choice."""
    lines_of: Callable[[str], Sequence[tuple[str, int | None]]] | None = None
    """For formats with a line to each node: a node's racks, each with the line that says so."""

    def topology(
        self,
        *,
        gpus_per_node: int | None = None,
        rack_size: int | None = None,
        keep_first: bool = False,
    ) -> Topology:
        """Check the racks and build the topology. It may add to `notes`."""
        # The core refuses a repeated node far sooner than Python can look for one.
        with suppress(InputFileError):
            return self._built(self.racks, gpus_per_node, rack_size)
        return self._built(self._without_repeats(keep_first), gpus_per_node, rack_size)

    def _built(
        self, racks: list[Rack], gpus_per_node: int | None, rack_size: int | None
    ) -> Topology:
        if not racks:
            raise self.source.error(None, "no racks: the file lists no rack that has a node")
        depth = len(racks[0].path)
        tree: dict[str, Any] = {}
        for rack in racks:
            check_rack_size(rack.path[-1], len(rack.nodes), rack.source, rack.line)
            if isinstance(rack_size, int) and 0 < rack_size < len(rack.nodes):
                raise rack.source.error(
                    rack.line,
                    f"rack {quote(rack.path[-1])} has {len(rack.nodes)} nodes, "
                    f"but {option('rack_size')} is {rack_size}",
                )
            _check_names(rack)
            domain = tree
            for name in rack.path[:-1]:
                domain = domain.setdefault(name, {})
            domain[rack.path[-1]] = rack.nodes
        if gpus_per_node is None:
            gpus_per_node = self.gpus_per_node or 4
        try:
            return Topology(
                tree, levels=level_names(depth), gpus_per_node=gpus_per_node, rack_size=rack_size
            )
        except InvalidValueError as error:
            raise self.source.error(None, str(error)) from None

    def _without_repeats(self, keep_first: bool) -> list[Rack]:
        seen: set[str] = set()
        racks, repeats = [], 0
        for rack in self.racks:
            if seen.isdisjoint(rack.nodes):
                nodes = list(dict.fromkeys(rack.nodes))
            elif keep_first:
                nodes = [node for node in dict.fromkeys(rack.nodes) if node not in seen]
            else:
                raise self._in_two_racks(next(node for node in rack.nodes if node in seen))
            seen.update(nodes)
            if len(seen) > limits.MAX_NODES:
                cause = f"more than the limit of {limits.MAX_NODES:,} nodes"
                raise rack.source.error(rack.line, cause)
            repeats += len(rack.nodes) - len(nodes)
            if nodes:
                racks.append(Rack(rack.path, nodes, rack.source, rack.line))
        if repeats:
            self.notes.append(f"skipped {counted(repeats, 'repeat')} of nodes listed before")
        return racks

    def _in_two_racks(self, node: str) -> InputFileError:
        holders = [rack for rack in self.racks if node in rack.nodes]
        places = [("/".join(rack.path), rack.line) for rack in holders]
        if self.lines_of:
            places = list(self.lines_of(node))
        first, first_line = places[0]
        second, line = next((place for place in places if place[0] != first), places[-1])
        earlier = f" (line {first_line})" if first_line else ""
        return holders[1].source.error(
            line,
            f"node {quote(node)} is in two racks, {quote(first)}{earlier} and {quote(second)}; "
            f"remove one, or keep the first with {option('keep_first')}",
        )


def level_names(depth: int) -> tuple[str, ...]:
    """The names of `depth` levels, coarse to fine: ..., "level4", "zone", "block", "rack"."""
    upper = (f"level{number}" for number in range(depth, 3, -1))
    return (*upper, "zone", "block", "rack")[-depth:]


def check_rack_size(name: str, nodes: int, source: Source, line: int | None) -> None:
    """Refuse a rack that the core cannot hold."""
    if nodes > limits.MAX_RACK_NODES:
        raise source.error(
            line,
            f"rack {quote(name)} has {nodes:,} nodes, over the limit of {limits.MAX_RACK_NODES}; "
            "a rack is one NVLink domain, the lowest level of the topology",
        )


def _check_names(rack: Rack) -> None:
    names = (*rack.path, *rack.nodes)
    joined = "".join(names)
    if joined.isascii() and len(joined) <= limits.MAX_NAME_BYTES:
        return
    for name in names:
        try:
            size = len(name.encode())
        except UnicodeEncodeError:
            raise rack.source.error(rack.line, f"the name {quote(name)} is not Unicode") from None
        if size > limits.MAX_NAME_BYTES:
            cause = f"the name {quote(name)} is over the limit of {limits.MAX_NAME_BYTES:,} bytes"
            raise rack.source.error(rack.line, cause)
