"""A saved `kubectl get nodes`, as JSON or YAML, and a saved Kueue Topology."""

from collections.abc import Mapping, Sequence
from typing import Any

from rackslice._errors import InvalidValueError
from rackslice._readers.documents import line_of, mapping_at
from rackslice._readers.health import Health
from rackslice._readers.kubernetes import (
    RACK_LABELS,
    detect_levels,
    kueue_levels,
    labels_of,
    layout_of_nodes,
    name_of,
)
from rackslice._readers.kubernetes_health import DEFAULT_RULES, Node, is_cordoned, node_failure
from rackslice._readers.layout import Layout
from rackslice._readers.source import Source, counted, option, quote
from rackslice._toml import suggestion

Object = Mapping[str, Any]


def objects_in(documents: list[Any]) -> list[Object]:
    """The Kubernetes objects in these documents and in their lists."""
    objects: list[Object] = []
    for document in documents:
        items = document.get("items", [document]) if isinstance(document, dict) else document
        if isinstance(items, list):
            objects += [item for item in items if isinstance(item, dict) and "metadata" in item]
    return objects


def nodes_in(objects: list[Object]) -> list[Node]:
    """The API leaves `kind` out of the items of a NodeList."""
    return [item for item in objects if item.get("kind", "Node") == "Node"]


def levels_from_kueue(
    source: Source, objects: list[Object], topology_name: str | None
) -> tuple[str, ...]:
    """The levels of the named Topology object, or of the only one."""
    topologies = [item for item in objects if item.get("kind") == "Topology"]
    found = [item for item in topologies if topology_name in (None, name_of(item))]
    listing = ", ".join(quote(name_of(item)) for item in topologies[:20]) or "none"
    if not found:
        wanted = "" if topology_name is None else f" named {quote(topology_name)}"
        raise source.error(None, f"no Kueue Topology{wanted}; the file has {listing}")
    if len(found) > 1:
        cause = f"several Kueue topologies: {listing}; choose one with {option('topology_name')}"
        raise source.error(line_of(found[1]), cause)
    try:
        return kueue_levels(found[0])
    except InvalidValueError as error:
        raise source.error(line_of(found[0]), str(error)) from None


def parse_node_list(
    source: Source, objects: list[Object], levels: Sequence[str], topology_name: str | None
) -> Layout:
    """Racks by `levels`, or else by a Topology in the same file, or else by known labels."""
    nodes = nodes_in(objects)
    topologies = sum(item.get("kind") == "Topology" for item in objects)
    if not nodes:
        hint = f"; give the nodes here, and this file with {option('kueue_topology')}"
        raise source.error(None, "no racks: the file has no Node" + (hint if topologies else ""))
    if not levels and (topologies or topology_name is not None):
        levels = levels_from_kueue(source, objects, topology_name)
    for key in levels:
        if not any(key in labels_of(node) for node in nodes):
            present = dict.fromkeys(key for node in nodes[:1000] for key in labels_of(node))
            hint = f"; {suggestion(key, list(present)[:200])}" if present else ""
            raise source.error(None, f"no node has the label {quote(key)}{hint}")
    levels = levels or detect_levels(nodes)
    if not levels:
        raise source.error(
            None,
            f"no node has a known rack label, such as {RACK_LABELS[0]}; name the labels, coarse "
            f"to fine, with {option('levels')}, or give {option('kueue_topology')}",
        )
    layout = layout_of_nodes(nodes, levels, source)
    layout.lines_of = lambda name: [
        ("/".join(str(labels_of(node).get(key, "")) for key in levels), line_of(node))
        for node in nodes
        if name_of(node) == name
    ]
    if others := len(objects) - len(nodes) - topologies:
        layout.notes.append(f"skipped {counted(others, 'object')} other than nodes")
    return layout


def health_of_nodes(nodes: list[Node], gpus_per_node: int | None = None) -> Health:
    """A list that was saved without any conditions shows cordons, and no failures."""
    names = [name_of(node) for node in nodes]
    named = list(zip(names, nodes, strict=True))
    judged = any(mapping_at(node, "status").get("conditions") for node in nodes)
    return Health(
        listed=frozenset(names),
        failed=frozenset(
            name
            for name, node in named
            if judged and node_failure(node, DEFAULT_RULES, gpus_per_node)
        ),
        draining=frozenset(name for name, node in named if is_cordoned(node)),
    )
