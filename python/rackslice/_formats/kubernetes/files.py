"""A saved `kubectl get nodes`, as JSON or YAML, and a saved Kueue Topology."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rackslice._errors import InvalidValueError
from rackslice._formats.health import Health
from rackslice._formats.kubernetes.health import (
    Node,
    gpu_count,
    is_draining,
    lacks_gpus,
    reports_failure,
)
from rackslice._formats.kubernetes.labels import (
    RACK_LABELS,
    Member,
    kueue_levels,
    layout_of_members,
    levels_of_members,
    member_of,
    name_of,
)
from rackslice._formats.layout import Layout, level_names
from rackslice._formats.text.documents import Hook, line_of, load_documents, mapping_at
from rackslice._formats.text.source import Source, counted, option, quote
from rackslice._formats.text.table import reading_of
from rackslice._suggestion import suggestion


class Objects:
    """A file's documents, and the Kubernetes objects in them and in their lists."""

    def __init__(self, source: Source, *, with_health: bool = False) -> None:
        self.source = source
        self.nodes: list[Member] = []
        self.others: list[Mapping[str, Any]] = []
        self._with_health = with_health
        self._has_conditions = False
        self._failed: set[str] = set()
        self._draining: set[str] = set()
        self._allocatable: dict[str, int | None] = {}
        """Where that differs from the node's capacity."""
        # Most of a node's object is of no use here, and keeping it all would double the time.
        # Any other file stays whole, since its records too may have a field named "metadata".
        is_listing = "apiVersion" in source.text[:200]
        member = self._judged_member if with_health else member_of
        self.documents = load_documents(source, _node_hook(member) if is_listing else None)
        for document in self.documents:
            items = document.get("items", [document]) if isinstance(document, dict) else document
            for item in items if isinstance(items, list) else [items]:
                if type(item) is Member:
                    self.nodes.append(item)
                elif isinstance(item, dict) and "metadata" in item:
                    # The API leaves `kind` out of the items of a NodeList.
                    if item.get("kind", "Node") == "Node":
                        self.nodes.append(member(item))
                    else:
                        self.others.append(item)

    def health(self, gpus_per_node: int | None = None) -> Health:
        """A list that was saved without any conditions shows drains, and no failures."""
        if not self._with_health:
            return Health()
        listed = frozenset([node.name for node in self.nodes])
        failed: frozenset[str] = frozenset()
        if self._has_conditions:
            failed = listed.intersection(self._failed).union(
                node.name
                for node in self.nodes
                if lacks_gpus(
                    self._allocatable.get(node.name, node.gpus), gpus_per_node or node.gpus
                )
            )
        return Health(listed, failed, listed.intersection(self._draining))

    def _judged_member(self, node: Node) -> Member:
        member = member_of(node)
        if not self._has_conditions:
            self._has_conditions = bool(mapping_at(node, "status").get("conditions"))
        if reports_failure(node):
            self._failed.add(member.name)
        if is_draining(node):
            self._draining.add(member.name)
        if (usable := gpu_count(node, "allocatable")) != member.gpus:
            self._allocatable[member.name] = usable
        return member


def _node_hook(member: Callable[[Node], Member]) -> Hook:
    def hook(item: dict[str, Any]) -> object:
        if "metadata" not in item or "items" in item or item.get("kind", "Node") != "Node":
            return item
        # A label too may be named "metadata".
        return member(item) if isinstance(item["metadata"], dict) else item

    return hook


def levels_from_kueue(objects: Objects, topology_name: str | None) -> tuple[str, ...]:
    """The levels of the named Topology object, or of the only one."""
    source = objects.source
    topologies = [item for item in objects.others if item.get("kind") == "Topology"]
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


def parse_node_list(objects: Objects, levels: Sequence[str], topology_name: str | None) -> Layout:
    """Racks by `levels`, or else by a Topology in the same file, or else by known labels."""
    source, nodes = objects.source, objects.nodes
    topologies = sum(item.get("kind") == "Topology" for item in objects.others)
    if not nodes:
        hint = f"; give the nodes here, and this file with {option('kueue_topology')}"
        raise source.error(None, "no racks: the file has no Node" + (hint if topologies else ""))
    if not levels and (topologies or topology_name is not None):
        levels = levels_from_kueue(objects, topology_name)
    layout = layout_by_labels(source, nodes, levels)
    if others := len(objects.others) - topologies:
        layout.notes.append(f"skipped {counted(others, 'object')} other than nodes")
    return layout


def layout_by_labels(source: Source, nodes: Sequence[Member], levels: Sequence[str]) -> Layout:
    """Racks by `levels`, or else by known labels."""
    for key in levels:
        if not any(key in node.labels for node in nodes):
            present = dict.fromkeys(key for node in nodes[:1000] for key in node.labels)
            hint = f"; {suggestion(key, list(present)[:200])}" if present else ""
            raise source.error(None, f"no node has the label {quote(key)}{hint}")
    levels = levels or levels_of_members(nodes)
    if not levels:
        raise source.error(
            None,
            f"no node has a known rack label, such as {RACK_LABELS[0]}; name the labels, coarse "
            f"to fine, with {option('levels')}, or give {option('kueue_topology')}",
        )
    layout = layout_of_members(nodes, levels, source)
    layout.lines_of = lambda name: [
        ("/".join(str(node.labels.get(key, "")) for key in levels), node.line)
        for node in nodes
        if node.name == name
    ]
    layout.reading = reading_of(dict(zip(level_names(len(levels)), levels, strict=True)))
    return layout
