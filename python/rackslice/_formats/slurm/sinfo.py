"""Node health from Slurm: `sinfo` and `scontrol show nodes`, as text or JSON."""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from typing import Any

from rackslice._errors import InvalidValueError
from rackslice._formats.health import Health
from rackslice._formats.slurm.headless_sinfo import headless_rows
from rackslice._formats.slurm.hostlist import Hostlist, check_total
from rackslice._formats.states import StateRow, health_of_states, node_state
from rackslice._formats.text.documents import (
    is_json,
    load_documents,
    mapping_at,
    mappings_in,
    text_of,
)
from rackslice._formats.text.header import Header, column_key, find_header
from rackslice._formats.text.source import Source, quote
from rackslice._formats.text.table import read_table, reading_of

_NODE_COLUMNS = ("nodelist", "nodename", "node", "hostnames", "hostname", "host", "name")
_STATE_COLUMNS = ("state", "statecomplete", "statelong", "statecompact", "status")
_SCONTROL_FIELD = re.compile(r"(?<!\S)(NodeName|State)=(\S*)", re.IGNORECASE)


def parse_sinfo(source: Source, nodes: Set[str] = frozenset()) -> Health:
    """Read any of these outputs, or a table of node and state. `nodes` are the topology's."""
    if is_json(source):
        return health_from_json(source, load_documents(source))
    if re.search(r"(?im)^[^\S\n]*+NodeName=", source.text):
        if not (rows := list(_scontrol_rows(source))):
            raise source.error(None, "no node has a State: expected scontrol show nodes")
        return _health(source, rows)
    return _table_health(source, nodes)


def health_from_json(source: Source, documents: list[Any]) -> Health:
    """Read `sinfo --json` of any version, or `scontrol show nodes --json`."""
    rows = []
    for document in map(mapping_at, documents):
        for node in mappings_in(document.get("nodes")):
            state = _joined(node.get("state"), "+") + "+" + _joined(node.get("state_flags"), "+")
            rows.append(StateRow(text_of(node.get("name")), state))
        for group in mappings_in(document.get("sinfo")):
            names = _joined(mapping_at(group, "nodes").get("nodes"), ",")
            rows.append(StateRow(names, _joined(mapping_at(group, "node").get("state"), "+")))
    if not rows:
        raise source.error(None, "no nodes with a state: expected the output of sinfo --json")
    return _health(source, rows)


def _joined(value: object, separator: str) -> str:
    return separator.join(map(text_of, value)) if isinstance(value, list) else text_of(value)


def _scontrol_rows(source: Source) -> Iterator[StateRow]:
    name = None
    for number, text in enumerate(source.text.split("\n"), 1):
        for key, value in _SCONTROL_FIELD.findall(text):
            if key.lower() == "nodename":
                name = value
            elif name is not None:
                yield StateRow(name, value, number)
                name = None


def _columns(names: list[str]) -> dict[str, int]:
    """The columns of nodes and of states, or none. `sinfo -R` gives a reason and no state."""
    kinds = {"node": _NODE_COLUMNS, "state": _STATE_COLUMNS, "reason": ("reason",)}
    keys = [column_key(name) for name in names]
    found = {
        field: keys.index(heading)
        for field, headings in kinds.items()
        for heading in reversed(headings)
        if heading in keys
    }
    return found if "node" in found and len(found) > 1 else {}


def _table_health(source: Source, nodes: Set[str]) -> Health:
    header = find_header(source, _columns)
    if header is None:
        rows, reading = headless_rows(source, nodes)
        if not rows:
            raise source.error(None, "no nodes with a state: expected the output of sinfo")
        return replace(_health(source, rows), reading=reading)
    columns = _columns(header.names)
    used = {"node": columns["node"], "state": columns.get("state", columns.get("reason", 0))}
    reading = reading_of({field: header.names[index] for field, index in used.items()})
    return replace(_health_under(source, header, columns), reading=reading)


def _health_under(source: Source, header: Header, columns: dict[str, int]) -> Health:
    if header.delimiter == " " and not header.spans:
        return _health(source, _aligned_rows(source, header, columns))
    table = read_table(source, header, columns)
    table.skip([not cell for cell in table.columns["node"]], "no node")
    states = table.columns.get("state") or map(_state_for, table.columns.get("reason", ()))
    return _health(
        source, map(StateRow, table.columns["node"], states, table.lines), table.all_notes()
    )


def _state_for(reason: str) -> str:
    return "idle" if reason.lower() in ("", "none", "(null)") else "down"


def _aligned_rows(source: Source, header: Header, columns: dict[str, int]) -> Iterator[StateRow]:
    """sinfo's columns are not always filled, and a reason has spaces."""
    node, state, reason = columns["node"], columns.get("state"), columns.get("reason")
    for number, text in enumerate(source.text.split("\n")[header.line :], header.line + 1):
        words = text.split()
        surplus = len(words) - len(header.names)
        if not words or words == header.names or words[0].startswith(("#", "CLUSTER:")):
            continue
        if reason is not None and surplus > 0:
            words[reason : reason + surplus + 1] = [words[reason]]
        if state is not None and words[state : state + 1] in (["n/a"], ["N/A"]):
            continue  # A partition that has no nodes.
        last = max(node, columns.get("state", reason or 0))
        # Where a column is empty, a reason's words could pass for the columns after it.
        if len(words) <= last or (surplus < 0 and reason is not None and reason < last):
            raise source.error(number, f"expected a node list and a state in {quote(text.strip())}")
        meaning = _state_for(words[reason or 0]) if state is None else words[state]
        yield StateRow(words[node], meaning, number)


def _health(source: Source, rows: Iterable[StateRow], notes: tuple[str, ...] = ()) -> Health:
    # A node is listed once for each of its partitions, so equal rows are counted once.
    hostlists: dict[tuple[str, str], Hostlist] = {}
    count = characters = 0
    for row in rows:
        if (row.hostlist, row.state) not in hostlists:
            try:
                hostlist = hostlists[row.hostlist, row.state] = Hostlist(row.hostlist)
                count += hostlist.count
                characters += hostlist.characters
                check_total(count, characters, "the file")
            except InvalidValueError as error:
                raise source.error(row.line, str(error)) from None
    by_state: dict[str, set[str]] = {}
    for (_, state), hostlist in hostlists.items():
        by_state.setdefault(state, set()).update(hostlist.names())
    if by_state and not any(node_state(state).known for state in by_state):
        cause = f"no state is known, such as {quote(next(iter(by_state)))}"
        raise source.error(None, f"{cause}; expected words such as idle, allocated, drain or down")
    return health_of_states(by_state, notes or source.notes)
