"""Slurm's topology.conf, block or tree, and the output of `scontrol show topology`."""

import re
from difflib import get_close_matches

from rackslice._formats.layout import Layout
from rackslice._formats.slurm.model import Entry, block_layout, parse_block_sizes, tree_layout
from rackslice._formats.slurm.text import Line, logical_lines
from rackslice._formats.text.source import Source, counted, option, quote

_FIRST_KEYS = "BlockName|BlockSizes|AggregatedBlock|SwitchName|RingName"
_RECORD = re.compile(
    rf"^[^\S\n]*+(?:#[^\S\n]*+)?(?:{_FIRST_KEYS})[^\S\n]*+=|^[^\S\n]*+Include[^\S\n]++\S++$",
    re.IGNORECASE | re.MULTILINE,
)
_SETTING = re.compile(rf"\w+\s*=|.*\b(?:{_FIRST_KEYS}|Nodes)\s*=", re.IGNORECASE)
_SIZE_KEYS = {"blocksizes", "blocksize"}
_KEYS = {
    key.lower(): key
    for key in (
        *("BlockName", "BlockSizes", "BlockIndex", "BlockSize", "AggregatedBlock"),
        *("SwitchName", "Switches", "LinkSpeed", "Level", "Nodes"),
    )
}


def is_slurm_topology(source: Source) -> bool:
    """Does any line, even one that is commented out, belong to these formats?"""
    # The search for one character spares a large table the slower search for a pattern.
    maybe = "=" in source.text or "include" in source.text[:100_000].lower()
    return maybe and _RECORD.search(source.text) is not None


def parse_slurm_topology(
    source: Source, *, topology_name: str | None = None, keep_first: bool = False
) -> Layout:
    """`topology_name` chooses "block" or "tree" in a file that has both."""
    file = _File()
    for line in logical_lines(source):
        file.add(line)
    kinds = [kind for kind, found in (("block", file.blocks), ("tree", file.switches)) if found]
    if not kinds:
        raise source.error(None, "no racks: no BlockName or SwitchName line outside comments")
    if topology_name is None and len(kinds) > 1:
        raise file.switches[0].error(
            f"the file has both blocks and switches; set {option('topology_name')} to block or tree"
        )
    if (topology_name or kinds[0]) not in kinds:
        raise source.error(
            None, f"no topology is named {quote(topology_name)}; the file has {' and '.join(kinds)}"
        )
    if (topology_name or kinds[0]) == "tree":
        layout = tree_layout(source, file.switches, keep_first)
    else:
        layout = block_layout(source, file.blocks, file.block_sizes())
    if file.title_lines:
        layout.notes.append(f"skipped {counted(file.title_lines, 'line')} above the first record")
    if file.unknown_keys:
        layout.notes.append(f"ignored the keys {quote(', '.join(file.unknown_keys))}")
    return layout


class _File:
    """Sorts lines into blocks, switches and sizes."""

    def __init__(self) -> None:
        self.blocks: list[Entry] = []
        self.switches: list[Entry] = []
        self.title_lines = 0
        self.unknown_keys: dict[str, None] = {}
        self._sizes: dict[str, Line] = {}

    def add(self, line: Line) -> None:
        if not (self.blocks or self.switches or self._sizes or _SETTING.match(line.text)):
            self.title_lines += 1
            return
        pairs = line.pairs()
        if "ringname" in pairs:
            raise line.error("a ring topology has no racks")
        if not pairs.keys() <= _KEYS.keys():
            self._check_keys(pairs, line)
        nodes = pairs.get("nodes", "")
        if "switchname" in pairs:
            children = pairs.get("switches", "")
            if children and "level" in pairs:
                nodes = ""  # scontrol repeats every node below an upper switch.
            entry = Entry(pairs["switchname"], nodes, line.source, line.number, children)
            self.switches.append(entry)
        elif "blockname" in pairs:
            index = pairs.get("blockindex")
            if index is not None and not re.fullmatch("[0-9]{1,9}", index):
                raise line.error(f"BlockIndex {quote(index)} is not a number")
            position = None if index is None else int(index)
            entry = Entry(pairs["blockname"], nodes, line.source, line.number, "", position)
            self.blocks.append(entry)
        elif (nodes and "aggregatedblock" not in pairs) or not pairs.keys() & _SIZE_KEYS:
            raise line.error("expected BlockName=, SwitchName= or BlockSizes= on this line")
        for key in pairs.keys() & _SIZE_KEYS:
            for size in pairs[key].split(","):
                self._sizes.setdefault(size, line)

    def block_sizes(self) -> list[int]:
        if not self._sizes:
            return []
        last = next(reversed(self._sizes.values()))
        return parse_block_sizes(self._sizes, last.source, last.number)

    def _check_keys(self, pairs: dict[str, str], line: Line) -> None:
        """A near miss is a slip that would lose nodes; anything else may be a newer Slurm's."""
        for key in pairs:
            if key not in _KEYS and key not in self.unknown_keys:
                if nearest := get_close_matches(key[:100], _KEYS, n=1, cutoff=0.75):
                    raise line.error(f"unknown key {quote(key)}; did you mean {_KEYS[nearest[0]]}?")
                self.unknown_keys[key] = None
