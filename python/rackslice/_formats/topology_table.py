"""A table of nodes with their racks and higher levels, and perhaps their states and GPUs."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from rackslice._errors import InputFileError
from rackslice._formats.health import Health
from rackslice._formats.layout import Layout, Rack, level_names
from rackslice._formats.slurm.hostlist_cells import names_by_cell, refuse_counts
from rackslice._formats.states import health_of_states, node_state
from rackslice._formats.text import limits
from rackslice._formats.text.header import (
    Header,
    column_key,
    find_header,
    likeliest_header,
    looks_like_data,
)
from rackslice._formats.text.numbers import MISSING
from rackslice._formats.text.records import (
    NO_HEADER,
    SEPARATORS,
    listing,
    record_columns,
    record_names,
)
from rackslice._formats.text.source import Source, counted, option, quote
from rackslice._formats.text.table import Table, read_table, reading_of

_NODES = (
    *("node", "nodename", "nodes", "nodelist", "hostname", "host", "hosts", "hostlist", "nodeid"),
    *("server", "machine", "instance", "name", "ip"),
)
_RACKS = ("rack", "nvlinkdomain", "nvldomain", "clique", "gpuclique", "subblock", "ultraserver")
# Coarse to fine.
_LEVELS = (
    *("region", "site", "zone", "datacenter", "datacentre", "dc", "building", "hall", "room"),
    *("fabric", "core", "island", "superblock", "superpod", "pod", "spine", "su", "scalableunit"),
    *("block", "row", "leafgroup", "leaf", "switch", "tor"),
)
_ATTRIBUTES = {"state": ("state", "status", "health"), "gpus": ("gpus", "gpucount", "numgpus")}
KUBECTL_COLUMNS = frozenset(
    (
        *("roles", "age", "version", "labels", "internalip", "externalip"),
        *("osimage", "kernelversion", "containerruntime"),
    )
)
_NOT_LEVELS = frozenset(
    (
        *("", "index", "id", "unnamed0", "slot", "tray", "position", "serial", "address", "mac"),
        *("cpus", "memory", "model", "type", "partition", "owner", "comment", "notes", "note"),
        *_NODES,
        *KUBECTL_COLUMNS,
    )
)

Reader = Callable[[Mapping[str, int]], Table]


def parse_topology_table(
    source: Source,
    records: Sequence[Mapping[str, Any]] | None,
    levels: Sequence[str],
    node_column: str | None,
) -> tuple[Layout, Health]:
    """Read delimited text, or else `records`. `levels` are headings, coarse to fine."""
    wanted = _node_headings(node_column)
    named = [*levels, *filter(None, [node_column])]

    def fits(names: list[str]) -> bool:
        keys = [column_key(name) for name in names]
        return _find(keys, wanted) is not None and all(column_key(x) in keys for x in levels)

    if records is not None:
        names = record_names(records)
        if not fits(names):
            if len(records) == 1 and not named:
                cause = f"no racks: expected a header, and not pairs for {listing(names[:3])}"
                raise source.error(None, f"{cause}; write a table of node,rack")
            raise _unrecognised(source, None, names, named)

        def read(found: Mapping[str, int]) -> Table:
            return record_columns(source, records, {f: names[i] for f, i in found.items()})

        return _layout(*_read(read, names, levels, node_column, source, None))
    # A title such as "Node list" must not pass for a header, so a known level counts first.
    header = find_header(source, lambda names: fits(names) and _known_levels(names), True)
    header = header or find_header(source, fits, True)
    if header is None:
        header = likeliest_header(source, fits)
        names, line = (header.names, header.line) if header else ([], None)
        raise _unrecognised(source, line, names, named)
    return layout_of_table(source, header, levels, node_column)


def layout_of_table(
    source: Source, header: Header, levels: Sequence[str], node_column: str | None
) -> tuple[Layout, Health]:
    """As `parse_topology_table`, under a header that is already found."""
    named = [*levels, *filter(None, [node_column])]
    if not set(map(column_key, named)) <= set(map(column_key, header.names)):
        raise _unrecognised(source, header.line, header.names, named)
    read = partial(read_table, source, header)
    return _layout(*_read(read, header.names, levels, node_column, source, header.line))


def _node_headings(node_column: str | None) -> Sequence[str]:
    return (column_key(node_column),) if node_column else _NODES


def _find(keys: list[str], wanted: Sequence[str]) -> int | None:
    return next((keys.index(key) for key in wanted if key in keys), None)


def _stems(names: list[str]) -> list[str]:
    return [column_key(name).removesuffix("id").removesuffix("name") for name in names]


def _known_levels(names: list[str]) -> list[int]:
    """The columns whose headings are known levels, coarse to fine, if one can be the rack."""
    keys = _stems(names)
    above = [keys.index(key) for key in _LEVELS if key in keys]
    rack = _find(keys, _RACKS)
    return above if rack is None else [*above, rack]


def _read(
    read: Reader,
    names: list[str],
    levels: Sequence[str],
    node_column: str | None,
    source: Source,
    line: int | None,
) -> tuple[Table, list[str]]:
    """The table, and its fields that are levels, coarse to fine."""
    keys = [column_key(name) for name in names]
    found = {"node": _find(keys, _node_headings(node_column)) or 0}
    named = [keys.index(column_key(level)) for level in levels] or _known_levels(names)
    for field, headings in _ATTRIBUTES.items():
        if (index := _find(keys, headings)) is not None and index not in named:
            found[field] = index
    unknown = [
        i for i, key in enumerate(keys) if key not in _NOT_LEVELS and i not in found.values()
    ]
    # Without a heading that says "rack", any column might be one.
    guessed = not levels and _find(_stems(names), _RACKS) is None and not set(unknown) <= set(named)
    indexes = [index for index in (unknown if guessed else named) if index != found["node"]]
    if not 0 < len(indexes) <= limits.MAX_LEVELS:
        raise source.error(
            line,
            f"expected 1 to {limits.MAX_LEVELS} columns of racks and higher levels among "
            f"{listing(names)}; name them, coarse to fine, with {option('levels')}",
        )
    fields = [f"level {index}" for index in indexes]
    table = read(found | dict(zip(fields, indexes, strict=True)))
    if not MISSING.isdisjoint(map(str.lower, table.columns["node"])):
        table.skip([cell.lower() in MISSING for cell in table.columns["node"]], "no node")
    if not node_column:
        refuse_counts(table, "node", option("node_column"))
    for field in fields:
        _unify_spellings(table, field)
    if guessed and len(fields) > 1:
        fields = _coarse_to_fine(table, fields, line)
    if guessed:
        order = listing([table.headings[field] for field in fields])
        table.notes.append(f"read the columns {order} as levels, the last being the rack")
    ignored = [names[index] for index in unknown if index not in indexes]
    if ignored and not levels:
        table.notes.append(f"ignored the columns {listing(ignored)}; see {option('levels')}")
    return table, fields


def _unify_spellings(table: Table, field: str) -> None:
    """A domain typed as both "East" and "east" is one domain, under its commonest spelling."""
    usual: dict[str, str] = {}
    others = {}
    for name, _ in Counter(table.columns[field]).most_common():
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if usual.setdefault(key, name) != name:
            others[name] = usual[key]
    if others:
        table.columns[field] = [others.get(name, name) for name in table.columns[field]]
        name, spelling = next(iter(others.items()))
        table.notes.append(
            f"merged {counted(len(others), 'other spelling')} in column "
            f"{quote(table.headings[field])}, such as {quote(name)} into {quote(spelling)}"
        )


def _coarse_to_fine(table: Table, fields: list[str], line: int | None) -> list[str]:
    """Order levels of unknown names by how many domains each has, if the file bears that out."""
    sizes = {field: len(set(table.columns[field])) for field in fields}
    order = sorted(fields, key=sizes.__getitem__)
    nested = all(
        len(set(zip(table.columns[coarse], table.columns[fine], strict=True))) == sizes[fine]
        for coarse, fine in pairwise(order)
    )
    # A column that differs on every row is a serial number, or the like.
    if (order != fields and not nested) or sizes[order[-1]] == len(table.lines) > 1:
        raise table.source.error(
            line,
            f"it is not clear which of {listing([table.headings[field] for field in fields])} is "
            f"the rack; name the levels, coarse to fine, with {option('levels')}",
        )
    return order


def _layout(table: Table, fields: list[str]) -> tuple[Layout, Health]:
    absent = {cell for cell in set(table.columns[fields[-1]]) if cell.lower() in MISSING}
    if absent:
        table.skip([cell in absent for cell in table.columns[fields[-1]]], "no rack")
    if not table.lines:
        raise table.nothing_left("racks")
    cells, names = table.columns["node"], names_by_cell(table, "node", racks=True)

    def rows() -> "zip[tuple[tuple[str, ...], str, int]]":
        paths = zip(*(table.columns[field] for field in fields), strict=True)
        return zip(paths, cells, table.lines, strict=True)

    racks: dict[tuple[str, ...], Rack] = {}
    for path, cell, line in rows():
        rack = racks.get(path)
        if rack is None:
            if not all(path):
                heading = quote(table.headings[fields[path.index("")]])
                cause = f"node {quote(cell)} has nothing in column {heading}"
                hint = f"fill it in, or leave that level out with {option('levels')}"
                raise table.source.error(line or None, f"{cause}; {hint}")
            rack = racks[path] = Rack(path, [], table.source, line or None)
        if "[" in cell or "," in cell:
            rack.nodes.extend(names(cell))
        else:
            rack.nodes.append(cell)
    layout = Layout(table.source, list(racks.values()), gpus_per_node=_gpus(table))
    layout.lines_of = lambda node: [
        ("/".join(path), line or None) for path, cell, line in rows() if node in names(cell)
    ]
    health = _health(table, names)
    layout.notes += table.all_notes()
    levels = dict(zip(fields, level_names(len(fields)), strict=True))
    used = [
        "node",
        *fields,
        *["state"] * bool(health.listed),
        *["gpus"] * bool(layout.gpus_per_node),
    ]
    layout.reading = reading_of(
        {levels.get(f, f): table.headings[f] for f in used if f in table.headings}
    )
    return layout, health


def _gpus(table: Table) -> int | None:
    usable = {str(count): count for count in range(1, limits.MAX_GPUS_PER_NODE + 1)}
    cells = Counter(cell.removesuffix(".0") for cell in table.columns.get("gpus", ()))
    counts = [usable[cell] for cell, _ in cells.most_common() if cell in usable]
    if len(counts) > 1:
        table.notes.append(f"nodes differ in GPUs; the commonest is {counts[0]}")
    return counts[0] if counts else None


def _health(table: Table, names: Callable[[str], Sequence[str]]) -> Health:
    by_state: dict[str, set[str]] = {}
    for state, cell in zip(table.columns.get("state", ()), table.columns["node"], strict=False):
        by_state.setdefault(state, set()).update(names(cell))
    unstated = by_state.pop("", set())
    if by_state and not any(node_state(state).known for state in by_state):
        table.notes.append(f"ignored the column {quote(table.headings['state'])}: no known state")
        return Health()
    return health_of_states(by_state | {"idle": unstated | by_state.get("idle", set())})


def _unrecognised(
    source: Source, line: int | None, names: list[str], named: list[str]
) -> InputFileError:
    if not names:
        return source.error(
            None,
            "no racks: expected Slurm's topology.conf or topology.yaml, a Kubernetes node list, "
            f"or a table of nodes and racks with a header, {SEPARATORS}",
        )
    if line and looks_like_data(names):
        cause = f"{NO_HEADER}: {listing(names)}; add a header such as node,rack"
        return source.error(line, f"{cause}, or name a column with {option('node_column')}")
    keys = [column_key(name) for name in names]
    for name in named:
        if column_key(name) not in keys:
            return source.error(line, f"no column is named {quote(name)} among {listing(names)}")
    return source.error(
        line,
        f"no column of nodes among {listing(names)}; name it with {option('node_column')}, "
        "or add a header such as node,rack",
    )
