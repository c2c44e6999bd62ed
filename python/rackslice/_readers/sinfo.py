"""Node health from Slurm: `sinfo` and `scontrol show nodes`, as text or JSON."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rackslice._errors import InvalidValueError
from rackslice._readers.documents import is_json, load_documents, mapping_at, mappings_in, text_of
from rackslice._readers.header import Header, column_key, find_header
from rackslice._readers.health import Health
from rackslice._readers.hostlist import Hostlist, check_total
from rackslice._readers.source import Source, counted, quote
from rackslice._readers.table import read_table

_FAILED = frozenset(
    (
        *("down", "error", "err", "fail", "failing", "failg", "future", "futr"),
        *("inval", "invalid", "invalid_reg", "not_responding", "no_respond", "unknown", "unk"),
        *("reboot_issued", "notready", "failed", "offline", "unhealthy", "dead", "broken", "bad"),
    )
)
_DRAINING = frozenset(
    (
        *("drain", "drained", "draining", "drng", "maint", "maintenance", "reboot", "boot"),
        *("reboot_requested", "power_down", "pow_dn", "powering_down", "schedulingdisabled"),
        "cordoned",
    )
)
_BUSY = frozenset(
    (
        *("alloc", "allocated", "mix", "mixed", "comp", "completing", "draining", "drng"),
        *("failing", "failg", "resv", "reserved", "blocked", "block", "perfctrs", "npc"),
        "busy",
    )
)
_FREE = frozenset(
    (
        *("idle", "planned", "plnd", "cloud", "dynamic", "dynamic_norm", "dynamic_future"),
        *("powered_down", "powering_up", "power_up", "pow_up", "external", "ready", "up"),
        *("ok", "healthy", "online", "active", "available", "free", "good"),
    )
)
_KNOWN = _FAILED | _DRAINING | _BUSY | _FREE
# `sinfo --long` gives a state 11 characters.
_CUT_SHORT = {word[:11]: word for word in sorted(_KNOWN) if len(word) > 11}
# The suffixes of sinfo's states. The others, for power saving and backfill plans, change nothing.
_SUFFIXES = {
    "*": "not_responding",
    "$": "maint",
    "@": "reboot_requested",
    "^": "reboot_issued",
    "%": "powering_down",
    "!": "power_down",
}
_NODE_COLUMNS = ("nodelist", "nodename", "node", "hostnames", "hostname", "host", "name")
_STATE_COLUMNS = ("state", "statecomplete", "statelong", "statecompact", "status")
# The end of a line of `sinfo -R`: when the reason was set, with -l a state, and the nodes.
_AFTER_REASON = re.compile(r"\s\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\s++(?:(\S++)\s++)?(\S++)\s*+$")
_SCONTROL_FIELD = re.compile(r"(?<!\S)(NodeName|State)=(\S*)", re.IGNORECASE)


class NodeState(NamedTuple):
    """What a Slurm state means to a scheduler."""

    failed: bool
    draining: bool
    busy: bool
    known: bool = True
    """False if no word of the state is known. Such a node counts as failed."""


class _Row(NamedTuple):
    hostlist: str
    state: str
    line: int | None = None


def state_words(state: str) -> set[str]:
    """The words of a state in any spelling: "drain*", "mix-", "IDLE+DRAIN"."""
    words = {_CUT_SHORT.get(word, word) for word in re.findall(r"[a-z_]+", state.lower())}
    return words | {word for suffix, word in _SUFFIXES.items() if suffix in state}


def node_state(state: str) -> NodeState:
    """Judge a state. Join the flags of JSON output with "+"."""
    words = state_words(state)
    known = not words.isdisjoint(_KNOWN)
    failed, draining, busy = (not words.isdisjoint(kind) for kind in (_FAILED, _DRAINING, _BUSY))
    return NodeState(failed or not known, draining, busy, known)


def parse_sinfo(source: Source) -> Health:
    """Read any of these outputs, or a table of node and state."""
    if is_json(source):
        return health_from_json(source, load_documents(source))
    if re.search(r"(?im)^[^\S\n]*+NodeName=", source.text):
        return _health(source, _scontrol_rows(source))
    return _table_health(source)


def health_from_json(source: Source, documents: list[Any]) -> Health:
    """Read `sinfo --json` of any version, or `scontrol show nodes --json`."""
    rows = []
    for document in map(mapping_at, documents):
        for node in mappings_in(document.get("nodes")):
            state = _joined(node.get("state"), "+") + "+" + _joined(node.get("state_flags"), "+")
            rows.append(_Row(text_of(node.get("name")), state))
        for group in mappings_in(document.get("sinfo")):
            names = _joined(mapping_at(group, "nodes").get("nodes"), ",")
            rows.append(_Row(names, _joined(mapping_at(group, "node").get("state"), "+")))
    if not rows:
        raise source.error(None, "no nodes with a state: expected the output of sinfo --json")
    return _health(source, rows)


def _joined(value: object, separator: str) -> str:
    return separator.join(map(text_of, value)) if isinstance(value, list) else text_of(value)


def _scontrol_rows(source: Source) -> Iterator[_Row]:
    name = None
    for number, text in enumerate(source.text.split("\n"), 1):
        for key, value in _SCONTROL_FIELD.findall(text):
            if key.lower() == "nodename":
                name = value
            elif name is not None:
                yield _Row(name, value, number)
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


def _table_health(source: Source) -> Health:
    header = find_header(source, _columns)
    if header is None:
        return _health(source, _headless_rows(source))
    columns = _columns(header.names)
    if header.delimiter == " " and not header.spans:
        return _health(source, _aligned_rows(source, header, columns))
    table = read_table(source, header, columns)
    table.skip([not cell for cell in table.columns["node"]], "no node")
    states = table.columns.get("state") or map(_state_for, table.columns.get("reason", ()))
    return _health(source, map(_Row, table.columns["node"], states, table.lines), table.all_notes())


def _state_for(reason: str) -> str:
    return "idle" if reason.lower() in ("", "none", "(null)") else "down"


def _aligned_rows(source: Source, header: Header, columns: dict[str, int]) -> Iterator[_Row]:
    """sinfo's columns are not always filled, and a reason has spaces."""
    node, state, reason = columns["node"], columns.get("state"), columns.get("reason")
    for number, text in enumerate(source.text.split("\n")[header.line :], header.line + 1):
        words = text.split()
        surplus = len(words) - len(header.names)
        if not words or words == header.names or words[0].startswith(("#", "CLUSTER:")):
            continue
        if reason is not None and surplus > 0:
            words[reason : reason + surplus + 1] = [words[reason]]
        if state is not None and words[state : state + 1] == ["n/a"]:
            continue  # A partition that has no nodes.
        last = max(node, columns.get("state", reason or 0))
        # Where a column is empty, a reason's words could pass for the columns after it.
        if len(words) <= last or (surplus < 0 and reason is not None and reason < last):
            raise source.error(number, f"expected a node list and a state in {quote(text.strip())}")
        meaning = _state_for(words[reason or 0]) if state is None else words[state]
        yield _Row(words[node], meaning, number)


def _headless_rows(source: Source) -> Iterator[_Row]:
    """`sinfo --noheader`, whose node list comes first (with -N) or last."""
    for number, text in enumerate(source.text.split("\n"), 1):
        if not (words := text.replace("|", " ").split()):
            continue
        found = _AFTER_REASON.search(text)
        if found and not _is_state(found[2]):
            yield _Row(found[2], found[1] or "down", number)
            continue
        # From the right, since the column AVAIL says "up" or "down" too.
        states = list(filter(_is_state, words))
        if not states or len(words) < 2:
            cause = "expected the output of sinfo with a column of nodes and one of states"
            raise source.error(number, f"{cause}, as from: sinfo -N -o '%N %T'")
        yield _Row(words[0] if words[-1] == states[-1] else words[-1], states[-1], number)


def _is_state(word: str) -> bool:
    return re.fullmatch(r"[A-Za-z]\D*", word) is not None and state_words(word) <= _KNOWN


def _health(source: Source, rows: Iterable[_Row], notes: tuple[str, ...] = ()) -> Health:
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
    return health_of_states(by_state, notes or source.notes)


def health_of_states(by_state: dict[str, set[str]], notes: tuple[str, ...] = ()) -> Health:
    """Sort nodes, given by the text of their state."""
    groups = [(node_state(state), state, names) for state, names in by_state.items()]
    unknown = (
        f"counted {counted(len(names), 'node')} in the unknown state {quote(state)} as down"
        for meaning, state, names in groups
        if not meaning.known
    )
    return Health(
        listed=frozenset().union(*by_state.values()),
        failed=frozenset().union(*(names for meaning, _, names in groups if meaning.failed)),
        draining=frozenset().union(*(names for meaning, _, names in groups if meaning.draining)),
        busy=frozenset().union(*(names for meaning, _, names in groups if meaning.busy)),
        notes=(*notes, *unknown),
    )
