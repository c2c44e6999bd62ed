"""`sinfo --noheader` in any format, whose columns are told apart by what they hold."""

import re
from collections.abc import Iterator, Set
from functools import cache
from typing import NamedTuple

from rackslice._errors import InvalidValueError
from rackslice._formats.slurm.hostlist import Hostlist
from rackslice._formats.states import StateRow, is_state, state_words
from rackslice._formats.text.header import has_words
from rackslice._formats.text.source import Source

_SAMPLE_ROWS = 200
_MOST_COLUMNS = 64
_MOST_NAMES = 200_000
"""Of one cell that is looked up in the topology."""
# The end of a line of `sinfo -R`: when the reason was set, with -l a state, and the nodes.
_AFTER_REASON = re.compile(r"\s\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d\s++(?:(\S++)\s++)?(\S++)\s*+$")
_BETWEEN_SPACES = re.compile(r'[^\s|;"]+')
_BETWEEN_COMMAS = re.compile(r'(?:\[[^\[\]]*+\]|[^\s,"])++')
_HOST_LIKE = re.compile(r"[^\W\d][\w.,\[\]-]*")
_USUAL_STATES = frozenset(
    (
        *("idle", "alloc", "allocated", "mix", "mixed", "comp", "completing"),
        *("down", "drain", "drained", "drng", "draining", "fail", "failing"),
    )
)
_ADVICE = "as from: sinfo -N -o '%N %T'"


class _Columns(NamedTuple):
    """A reason has any number of words, so a column may be counted from the right, from -1."""

    cells: re.Pattern[str]
    node: int
    state: int


def headless_rows(source: Source, nodes: Set[str]) -> tuple[list[StateRow], str]:
    """The rows, and which columns gave them. `nodes` are the topology's, if it is known."""
    rows, lines = [], {}
    for number, text in enumerate(source.text.split("\n"), 1):
        if (found := _AFTER_REASON.search(text)) and not is_state(found[2]):
            rows.append(StateRow(found[2], found[1] or "down", number))
        elif has_words(text):
            lines[number] = text
    if not lines:
        return rows, "read as sinfo -R, whose nodes are out of service"
    lowered = {node.lower() for node in nodes}
    columns = _choose(source, lines, lowered)
    rows += _rows(source, lines, columns, lowered)
    return rows, f"read node from {_place(columns.node)}, state from {_place(columns.state)}"


def _choose(source: Source, lines: dict[int, str], nodes: Set[str]) -> _Columns:
    texts = list(lines.values())
    # A row of each width shows from which side the columns are in line.
    widths = {len(_BETWEEN_SPACES.findall(text)): text for text in texts}
    sample = [*texts[:: -(-len(texts) // _SAMPLE_ROWS)], *widths.values()]
    # Hostlists have commas too, so commas part the cells only where that shows more states.
    splits = {cells: _columns_of(sample, cells) for cells in (_BETWEEN_SPACES, _BETWEEN_COMMAS)}
    cells = max(splits, key=lambda way: max(map(_as_states, splits[way].values()))[:2])
    columns = splits[cells]
    # Of equals, the state is the one further right, since a partition and its AVAIL come first.
    state = max(columns, key=lambda index: (_as_states(columns[index]), index >= 0, index))
    last = -1 if -1 in columns else len(columns) - 1
    named = cache(lambda cell: _names_any(cell, nodes))

    def as_nodes(index: int) -> tuple[int, int, bool]:
        """A partition, a feature or a reason repeats, and the names of nodes mostly have digits."""
        names = {cell for cell in columns[index] if _HOST_LIKE.fullmatch(cell)}
        numbered = sum(any(map(str.isdigit, name)) for name in names)
        return sum(map(named, columns[index])), numbered + len(names), index in (0, last)

    others = [index for index in columns if columns[index] != columns[state]]
    if not others or not any(map(is_state, columns[state])):
        raise _no_state(source, next(iter(lines)))
    node = max(others, key=as_nodes)
    rivals = (i for i in others if columns[i] != columns[node] and as_nodes(i) == as_nodes(node))
    if not as_nodes(node)[0] and (rival := next(rivals, None)) is not None:
        cause = f"the nodes may be in {_place(node)} or {_place(rival)}; keep the header, {_ADVICE}"
        raise source.error(next(iter(lines)), cause)
    return _Columns(cells, node, state)


def _columns_of(texts: list[str], cells: re.Pattern[str]) -> dict[int, list[str]]:
    rows = [cells.findall(text) for text in texts]
    width = min(max(1, *map(len, rows)), _MOST_COLUMNS)
    first = 0 if all(len(row) == width for row in rows) else -width
    return {i: [_cell(row, i) for row in rows] for i in (*range(width), *range(first, 0))}


def _as_states(column: list[str]) -> tuple[bool, int, int]:
    """AVAIL says "up" or "down" too, and a partition may be named "cloud" or "maint"."""
    states = list(filter(is_state, column))
    words = set().union(*map(state_words, states))
    return "up" not in words and not words.isdisjoint(_USUAL_STATES), len(states), len(set(states))


def _rows(
    source: Source, lines: dict[int, str], columns: _Columns, nodes: Set[str]
) -> Iterator[StateRow]:
    is_known_state = cache(is_state)
    for number, text in lines.items():
        cells = columns.cells.findall(text)
        hostlist, state = _cell(cells, columns.node), _cell(cells, columns.state)
        if not is_known_state(state) and cells and cells[-1].lower() == "n/a":
            continue  # A partition that has no nodes.
        if hostlist in ("", state) or not is_known_state(state):
            raise _no_state(source, number)
        if columns.cells is _BETWEEN_COMMAS:
            hostlist = ",".join(c for c in cells if c == hostlist or _names_any(c, nodes))
        yield StateRow(hostlist, state, number)


def _cell(row: list[str], index: int) -> str:
    return row[index] if -len(row) <= index < len(row) else ""


def _names_any(cell: str, nodes: Set[str]) -> bool:
    if not nodes or ("[" not in cell and "," not in cell):
        return cell.lower() in nodes
    try:
        hostlist = Hostlist(cell.lower())
    except InvalidValueError:
        return False
    return hostlist.count > _MOST_NAMES or not nodes.isdisjoint(hostlist.names())


def _place(index: int) -> str:
    return f"column {index + 1}" if index >= 0 else f"column {-index} from the right"


def _no_state(source: Source, line: int) -> Exception:
    cause = "expected the output of sinfo with a column of nodes and one of states"
    return source.error(line, f"{cause}, {_ADVICE}")
