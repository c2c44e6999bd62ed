"""The table that `kubectl get nodes` prints, with `--label-columns` or `--show-labels`."""

import re
from collections.abc import Sequence

from rackslice._formats.health import Health
from rackslice._formats.kubernetes.files import layout_by_labels
from rackslice._formats.kubernetes.labels import RACK_LABELS, Member, levels_of_members
from rackslice._formats.layout import Layout
from rackslice._formats.states import health_of_states
from rackslice._formats.text.header import Header, column_key, find_header
from rackslice._formats.text.source import Source, quote
from rackslice._formats.text.table import read_table
from rackslice._formats.topology_table import KUBECTL_COLUMNS, layout_of_table

_ALWAYS = {"name", "status", "roles", "age", "version"}
_LABEL = re.compile(r'([^\s,;|="]++)=([^\s,;|"]*+)')
_HEADING = re.compile(r"\S+")


def kubectl_header(source: Source) -> Header | None:
    """The header, if this is such a table."""
    header = find_header(source, lambda names: set(map(column_key, names)) >= _ALWAYS)
    return None if header is None else _aligned(source, header)


def parse_kubectl_table(
    source: Source, header: Header, levels: Sequence[str], node_column: str | None
) -> tuple[Layout, Health]:
    """Racks from the column LABELS, as for a node list, or else from the labels' columns."""
    keys = list(map(column_key, header.names))
    label_columns = [key for key in keys if key and key not in _ALWAYS | KUBECTL_COLUMNS]
    if "labels" in keys:
        wanted = {key: keys.index(key) for key in ("name", "status", "labels")}
        table = read_table(source, header, wanted, free_text=[wanted["labels"]])
        names, states, cells = table.columns.values()
        rows = zip(names, cells, table.lines, strict=True)
        nodes = [Member(name, _labels(cell, levels), None, line) for name, cell, line in rows]
        rack_label = (levels or levels_of_members(nodes) or [""])[-1]
        if not label_columns or any(rack_label in node.labels for node in nodes):
            layout = layout_by_labels(source, nodes, levels)
            layout.notes += table.all_notes()
            layout.reading += f", state from {quote(table.headings['status'])}"
            by_state: dict[str, set[str]] = {}
            for name, state in zip(names, states, strict=True):
                by_state.setdefault(state, set()).add(name)
            return layout, health_of_states(by_state)
    if not label_columns and not levels:
        cause = "no racks: this table of kubectl's has no labels"
        raise source.error(header.line, f"{cause}; add -o json, or -L {RACK_LABELS[0]}")
    # kubectl heads a label's column with what follows the slash.
    headings = [key if column_key(key) in keys else key.rpartition("/")[2] for key in levels]
    header = header._replace(last_may_lack=len(label_columns) == 1)
    return layout_of_table(source, header, headings, node_column)


def _aligned(source: Source, header: Header) -> Header:
    """kubectl starts each cell under its heading. A cell may be empty, or have spaces."""
    if header.delimiter != " " or header.spans:
        return header
    texts = source.text.split("\n")[header.line - 1 :]
    starts = [heading.start() for heading in _HEADING.finditer(texts[0])]
    gaps = {text[start - 2 : start] for text in texts for start in starts[1:]}
    if len(starts) != len(header.names) or "".join(gaps).strip():
        return header
    return header._replace(spans=tuple(map(slice, starts, [*starts[1:], None])))


def _labels(cell: str, levels: Sequence[str]) -> dict[str, str]:
    """The known labels are all in lower case."""
    return {key if key in levels else key.lower(): value for key, value in _LABEL.findall(cell)}
