"""Slurm's blocks and switches as racks, whichever of its formats listed them."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from rackslice._errors import InputFileError, InvalidValueError
from rackslice._formats.layout import Layout, Rack, check_rack_size, level_names
from rackslice._formats.slurm.hostlist import Hostlist, check_total
from rackslice._formats.text import limits
from rackslice._formats.text.source import Source, counted, option, quote


class Entry(NamedTuple):
    """A block or a switch. `nodes` and `children` are hostlists, and may be empty."""

    name: str
    nodes: str
    source: Source
    line: int | None
    children: str = ""
    position: int | None = None
    """Among the blocks, where the file gives it and may leave gaps."""

    def error(self, cause: str) -> InputFileError:
        return self.source.error(self.line, cause)


def parse_block_sizes(texts: Iterable[str], source: Source, line: int | None) -> list[int]:
    """Check the planning size of a block and of each group of blocks."""
    sizes = []
    for text in map(str.strip, texts):
        if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) > 0):
            raise source.error(line, f"the block size {quote(text)} is not a positive number")
        sizes.append(int(text))
    sizes = sorted(set(sizes))
    for small, large in pairwise(sizes):
        if large % small or (large // small).bit_count() != 1:
            raise source.error(line, f"the block size {large} is not {small} times a power of two")
    return sizes


def block_layout(source: Source, blocks: Sequence[Entry], sizes: Sequence[int]) -> Layout:
    """Each size above the first groups aligned runs of blocks, padding included."""
    _by_name(blocks, "block")
    layout = Layout(source, [])
    depth = _kept_levels(max(len(sizes), 1), layout)
    spans = [size // sizes[0] for size in reversed(sizes[1:depth])]
    groups = list(zip(level_names(depth)[:-1], spans, strict=True))
    for order, (block, nodes) in enumerate(zip(blocks, _nodes_of(blocks), strict=True)):
        position = order if block.position is None else block.position
        above = (f"{level}-{position // span}" for level, span in groups)
        if nodes:
            layout.racks.append(Rack((*above, block.name), nodes, block.source, block.line))
    if empty := len(blocks) - len(layout.racks):
        layout.notes.append(f"left out {counted(empty, 'empty block')}")
    return layout


def tree_layout(source: Source, switches: Sequence[Entry], keep_first: bool) -> Layout:
    """Each leaf switch is a rack. One that hangs high is its own domain at the levels it lacks."""
    layout = Layout(source, [])
    named = _by_name(switches, "switch")
    children = _children_of(named)
    upward = _children_first(named, children)
    parents = _parents(named, _without_twins(upward, children, layout), keep_first, layout)
    depths: dict[str, int] = {}
    for name in reversed(upward):
        depths[name] = depths[parents[name]] + 1 if name in parents else 1

    bottom = [switch for switch in switches if not children[switch.name]]
    leaves = [pair for pair in zip(bottom, _nodes_of(bottom), strict=True) if pair[1]]
    if empty := len(bottom) - len(leaves):
        layout.notes.append(f"left out empty switches: {empty:,}")
    deepest = max((depths[leaf.name] for leaf, _ in leaves), default=1)
    depth = _kept_levels(deepest, layout)
    for leaf, nodes in leaves:
        path = [leaf.name] * min(deepest - depths[leaf.name] + 1, depth)
        while len(path) < depth:
            path.append(parents[path[-1]])
        layout.racks.append(Rack(tuple(reversed(path)), nodes, leaf.source, leaf.line))
    return layout


def _kept_levels(depth: int, layout: Layout) -> int:
    if depth > limits.MAX_LEVELS:
        layout.notes.append(f"kept the lowest {limits.MAX_LEVELS} of {depth:,} levels")
    return min(depth, limits.MAX_LEVELS)


def _by_name(entries: Sequence[Entry], kind: str) -> dict[str, Entry]:
    named: dict[str, Entry] = {}
    for entry in entries:
        if not entry.name:
            raise entry.error(f"a {kind} has no name")
        if first := named.get(entry.name):
            earlier = f", first on line {first.line}" if first.line else ""
            raise entry.error(f"{kind} {quote(entry.name)} is defined twice{earlier}")
        named[entry.name] = entry
    return named


def _counted(entries: Iterable[Entry], field: str) -> list[Hostlist]:
    """Parse a hostlist of each entry, refusing too large a total before any is expanded."""
    hostlists = []
    count = characters = 0
    for entry in entries:
        try:
            hostlist = Hostlist(getattr(entry, field))
            count += hostlist.count
            characters += hostlist.characters
            check_total(count, characters, "the file")
        except InvalidValueError as error:
            raise entry.error(str(error)) from None
        if field == "nodes":
            check_rack_size(entry.name, hostlist.count, entry.source, entry.line)
        hostlists.append(hostlist)
    return hostlists


def _nodes_of(racks: Sequence[Entry]) -> list[list[str]]:
    return [hostlist.names() for hostlist in _counted(racks, "nodes")]


def _children_of(named: dict[str, Entry]) -> dict[str, list[str]]:
    children = {}
    for switch, hostlist in zip(named.values(), _counted(named.values(), "children"), strict=True):
        about = f"switch {quote(switch.name)}"
        if switch.nodes and switch.children:
            raise switch.error(f"{about} has both nodes and switches; give its nodes a leaf switch")
        if hostlist.count > 2 * len(named) + 1000:
            raise switch.error(f"{about} names {hostlist.count:,} switches of {len(named):,}")
        children[switch.name] = list(dict.fromkeys(hostlist.names()))
        for child in children[switch.name]:
            if child not in named:
                raise switch.error(f"{about} names the switch {quote(child)}, which is not defined")
    return children


def _children_first(named: dict[str, Entry], children: dict[str, list[str]]) -> list[str]:
    """A depth-first walk with a stack of its own, since a file may chain switches without end."""
    finished: dict[str, None] = {}
    for start in named:
        trail = {start: iter(children[start])} if start not in finished else {}
        while trail:
            name, rest = next(reversed(trail.items()))
            child = next((child for child in rest if child not in finished), None)
            if child is None:
                finished[trail.popitem()[0]] = None
            elif child in trail:
                cycle = [*list(trail)[list(trail).index(child) :], child]
                shown = cycle if len(cycle) <= 8 else [*cycle[:4], "...", *cycle[-3:]]
                links = " -> ".join(map(quote, shown))
                raise named[name].error(f"a cycle of switches, {links}; remove one of its links")
            else:
                trail[child] = iter(children[child])
    return list(finished)


def _without_twins(
    upward: list[str], children: dict[str, list[str]], layout: Layout
) -> dict[str, list[str]]:
    """A fat tree's redundant switches have the same children, and are one domain."""
    standing_for: dict[str, str] = {}
    by_children: dict[frozenset[str], str] = {}
    kept = {}
    for name in upward:
        below = list(dict.fromkeys(standing_for[child] for child in children[name]))
        standing_for[name] = by_children.setdefault(frozenset(below), name) if below else name
        if standing_for[name] == name:
            kept[name] = below
    if twins := len(upward) - len(kept):
        layout.notes.append(f"merged switches that have the same children as another: {twins:,}")
    return kept


def _parents(
    named: dict[str, Entry], children: dict[str, list[str]], keep_first: bool, layout: Layout
) -> dict[str, str]:
    parents: dict[str, str] = {}
    ignored = 0
    for name, switch in named.items():
        for child in children.get(name, ()):
            first = named[parents.setdefault(child, name)]
            if first is switch:
                continue
            if not keep_first:
                earlier = f" (line {first.line})" if first.line else ""
                raise switch.error(
                    f"switch {quote(child)} has two parents that cover different racks, "
                    f"{quote(first.name)}{earlier} and {quote(name)}; "
                    f"keep the first with {option('keep_first')}"
                )
            ignored += 1
    if ignored:
        layout.notes.append(f"skipped {counted(ignored, 'link')} to a second parent switch")
    return parents
