"""Slurm's topology.yaml: a list of named topologies, of which blocks and trees have racks."""

from collections.abc import Mapping
from typing import Any

from rackslice._formats.layout import Layout
from rackslice._formats.slurm.model import Entry, block_layout, parse_block_sizes, tree_layout
from rackslice._formats.text.documents import is_true, line_of, text_of
from rackslice._formats.text.source import Source, option, quote
from rackslice._suggestion import suggestion

_KINDS = ("block", "tree", "flat", "ring", "torus3d")


def is_slurm_yaml(item: object) -> bool:
    """Is this an item of such a list?"""
    return isinstance(item, dict) and any(key.lower() == "topology" for key in item)


def parse_slurm_yaml(
    source: Source, items: list[Any], topology_name: str | None, keep_first: bool
) -> Layout:
    """The racks of the named topology, or of the only one that has any."""
    chosen = _choose(source, items, topology_name)
    fields = _fields(source, chosen)
    if _kind(fields) == "tree":
        tree = _fields(source, fields["tree"], ("switches",))
        return tree_layout(source, _entries(source, tree.get("switches"), "switch"), keep_first)
    block = _fields(source, fields["block"], ("block_sizes", "blocks"))
    line = line_of(fields["block"])
    texts = _joined(source, block.get("block_sizes"), line)
    sizes = parse_block_sizes(texts.split(",") if texts else [], source, line)
    return block_layout(source, _entries(source, block.get("blocks"), "block"), sizes)


def _choose(source: Source, items: list[Any], wanted: str | None) -> Any:
    topologies = [(item, _fields(source, item)) for item in items]
    if wanted is None:
        found = [item for item, fields in topologies if _kind(fields) in ("block", "tree")]
    else:
        found = [item for item, fields in topologies if text_of(fields.get("topology")) == wanted]
    listing = ", ".join(_describe(item, fields) for item, fields in topologies[:20])
    if not found:
        cause = "no racks" if wanted is None else f"no topology is named {quote(wanted)}"
        raise source.error(None, f"{cause}; the file has {listing}")
    if len(found) > 1 and wanted is None:
        cause = f"several topologies: {listing}; choose one with {option('topology_name')}"
        raise source.error(line_of(found[1]), cause)
    if len(found) > 1:
        raise source.error(line_of(found[1]), f"topology {quote(wanted)} is defined twice")
    if (kind := _kind(_fields(source, found[0]))) not in ("block", "tree"):
        cause = f"no racks: topology {quote(wanted)} is {kind}; the file has {listing}"
        raise source.error(line_of(found[0]), cause)
    return found[0]


def _kind(fields: Mapping[str, Any]) -> str:
    return next((kind for kind in _KINDS if fields.get(kind)), "of no known kind")


def _describe(item: object, fields: Mapping[str, Any]) -> str:
    facts = [_kind(fields)]
    if is_true(fields.get("cluster_default")):
        facts.append("the default")
    if line := line_of(item):
        facts.append(f"line {line}")
    return f"{quote(text_of(fields.get('topology')))} ({', '.join(facts)})"


def _fields(source: Source, value: object, known: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else quote(value)
        raise source.error(None, f"expected a mapping of a Slurm topology, not {found}")
    fields = {key.lower(): item for key, item in value.items()}
    for key in fields:
        if known and key not in known:
            cause = f"unknown key {quote(key)}; {suggestion(key, known)}"
            raise source.error(line_of(value), cause)
    return fields


def _entries(source: Source, items: object, kind: str) -> list[Entry]:
    known = (kind, "nodes", "children") if kind == "switch" else (kind, "nodes")
    entries = []
    for item in items if isinstance(items, list) else []:
        fields, line = _fields(source, item, known), line_of(item)
        nodes = _joined(source, fields.get("nodes"), line)
        children = _joined(source, fields.get("children"), line)
        entries.append(Entry(text_of(fields.get(kind)).strip(), nodes, source, line, children))
    return entries


def _joined(source: Source, value: object, line: int | None) -> str:
    """A comma-separated text, which people also write as a list."""
    values = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in values):
        raise source.error(line, "expected a text or a list of texts, not a nested collection")
    return ",".join(map(text_of, values)).strip()
