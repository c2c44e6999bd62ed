"""A user's fleet from a file of any known format, detected from its content."""

import warnings
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from rackslice._core import Topology
from rackslice._errors import InvalidTypeError, InvalidValueError
from rackslice._formats.health import Health
from rackslice._formats.kubernetes.files import Objects, levels_from_kueue, parse_node_list
from rackslice._formats.kubernetes.kubectl_table import kubectl_header, parse_kubectl_table
from rackslice._formats.layout import Layout
from rackslice._formats.slurm.sinfo import health_from_json, parse_sinfo
from rackslice._formats.slurm.topology import is_slurm_topology, parse_slurm_topology
from rackslice._formats.slurm.topology_yaml import is_slurm_yaml, parse_slurm_yaml
from rackslice._formats.text import limits
from rackslice._formats.text.documents import is_json, is_yaml, mapping_at, without_title
from rackslice._formats.text.records import records_in
from rackslice._formats.text.source import Source, StrPath, option, paused_collector, read_source
from rackslice._formats.topology_table import parse_topology_table


@dataclass(frozen=True)
class Fleet:
    """A topology, with what its file says about the nodes' health."""

    source: str
    topology: Topology
    health: Health
    notes: tuple[str, ...]
    """What was skipped or assumed."""
    reading: str = ""
    """Which columns or labels were read, where there was a choice."""

    def account(self) -> tuple[str, ...]:
        """How it was read, and then the notes."""
        return tuple(filter(None, (self.reading, *self.notes)))


@dataclass(frozen=True)
class Choices:
    """The arguments of `read_topology`, which settle what a file leaves open."""

    topology_name: str | None = None
    levels: Sequence[str] | None = None
    node_column: str | None = None
    kueue_topology: StrPath | None = None
    keep_first: bool = False
    rack_size: int | None = None
    gpus_per_node: int | None = None

    def __post_init__(self) -> None:
        for name in ("topology_name", "node_column"):
            if not isinstance(getattr(self, name), str | None):
                raise InvalidTypeError(f"{name} must be a string")
        largest = {"rack_size": limits.MAX_RACK_NODES, "gpus_per_node": limits.MAX_GPUS_PER_NODE}
        for name, most in largest.items():
            count = getattr(self, name)
            if not isinstance(count, Integral | None):
                raise InvalidTypeError(f"{name} must be an integer")
            if count is not None and not 1 <= int(count) <= most:
                raise InvalidValueError(f"{name} must be from 1 to {most}, not {count}")


def read_topology(
    path: StrPath,
    *,
    topology_name: str | None = None,
    levels: Sequence[str] | None = None,
    node_column: str | None = None,
    kueue_topology: StrPath | None = None,
    keep_first: bool = False,
    rack_size: int | None = None,
    gpus_per_node: int | None = None,
) -> Topology:
    """Read a Slurm topology, a Kubernetes node list, or a table of nodes and racks.

    The format is detected from the content. A wrong or ambiguous file raises `InputFileError`,
    and whatever was skipped or assumed is reported as a `UserWarning`.

    Args:
        topology_name: which topology of a topology.yaml, or which Kueue Topology object.
        levels: the node labels or the table's columns, coarse to fine. The last is the rack.
        node_column: the heading of a table's column of nodes.
        kueue_topology: a file with a Kueue Topology object, which names the labels.
        keep_first: leave a node in its first rack, and a switch under its first parent.
        rack_size: the nodes of a whole rack; by default those of the largest.
        gpus_per_node: by default what the file says, or else 4.
    """
    choices = Choices(
        topology_name, levels, node_column, kueue_topology, keep_first, rack_size, gpus_per_node
    )
    fleet = parse_fleet(read_source(path), choices, with_health=False)
    for note in fleet.notes:
        warnings.warn(f"{fleet.source}: {note}", stacklevel=2)
    return fleet.topology


def read_fleet(path: StrPath, *, with_health: bool = True, **choices: Any) -> Fleet:
    """As `read_topology`, with the nodes' health, and with notes in place of warnings."""
    return parse_fleet(read_source(path), Choices(**choices), with_health=with_health)


def parse_fleet(source: Source, choices: Choices, *, with_health: bool = True) -> Fleet:
    """As `read_fleet`, from text."""
    # The layout is freed before the collector resumes, which would otherwise walk all of it.
    with paused_collector():
        return _fleet(without_title(source), choices, with_health)


def _fleet(source: Source, choices: Choices, with_health: bool) -> Fleet:
    layout, health = _detect(source, _with_levels(choices), with_health)
    topology = layout.topology(
        gpus_per_node=choices.gpus_per_node,
        rack_size=choices.rack_size,
        keep_first=choices.keep_first,
    )
    notes = dict.fromkeys((*source.notes, *layout.notes, *health.notes))
    return Fleet(source.name, topology, health, tuple(notes), layout.reading)


def read_health(path: StrPath, nodes: Set[str] = frozenset()) -> Health:
    """Read a Kubernetes node list, or Slurm's `sinfo` or `scontrol show nodes`.

    The topology's `nodes` show which column names them, in a file that has no header.
    """
    return parse_health(read_source(path), nodes)


def parse_health(source: Source, nodes: Set[str] = frozenset()) -> Health:
    """As `read_health`, from text."""
    source = without_title(source)
    with paused_collector():
        if not (is_json(source) or is_yaml(source)):
            return parse_sinfo(source, nodes)
        objects = Objects(source, with_health=True)
        return objects.health() if objects.nodes else health_from_json(source, objects.documents)


def _with_levels(choices: Choices) -> Choices:
    """Check `levels`, or take them from the Kueue Topology."""
    levels = choices.levels
    if choices.kueue_topology is not None:
        if levels:
            raise InvalidValueError(
                f"give {option('levels')} or {option('kueue_topology')}, not both"
            )
        objects = Objects(without_title(read_source(choices.kueue_topology)))
        levels = levels_from_kueue(objects, choices.topology_name)
        return replace(choices, levels=levels, topology_name=None)
    if isinstance(levels, str):
        levels = [level.strip() for level in levels.split(",")]
    if not isinstance(levels, Sequence | None) or not all(isinstance(x, str) for x in levels or ()):
        raise InvalidTypeError("levels must be a sequence of label keys or of column headings")
    if levels and (len(levels) > limits.MAX_LEVELS or len(set(levels)) < len(levels)):
        raise InvalidValueError(f"{option('levels')} takes 1 to {limits.MAX_LEVELS} distinct names")
    return replace(choices, levels=levels)


def _detect(source: Source, choices: Choices, with_health: bool) -> tuple[Layout, Health]:
    levels, name, keep_first = choices.levels or (), choices.topology_name, choices.keep_first
    records = None
    if is_json(source) or is_yaml(source):
        objects = Objects(source, with_health=with_health)
        documents = objects.documents
        items = [item for top in documents for item in (top if isinstance(top, list) else [top])]
        first = mapping_at(next(iter(items), None))
        if is_slurm_yaml(first):
            _refuse_unused(source, choices, "a Slurm topology", "levels", "node_column")
            return parse_slurm_yaml(source, items, name, keep_first), Health()
        if objects.nodes or objects.others or "apiVersion" in first:
            _refuse_unused(source, choices, "a node list", "node_column")
            layout = parse_node_list(objects, levels, name)
            return layout, objects.health(choices.gpus_per_node or layout.gpus_per_node)
        if "meta" in first and first.keys() & {"nodes", "sinfo"}:
            raise source.error(None, "no racks: this lists Slurm's nodes; give it with --health")
        records = records_in(source, documents)
    elif is_slurm_topology(source):
        _refuse_unused(source, choices, "a Slurm topology", "levels", "node_column")
        return parse_slurm_topology(source, topology_name=name, keep_first=keep_first), Health()
    _refuse_unused(source, choices, "a table", "topology_name")
    if records is None and (header := kubectl_header(source)):
        return parse_kubectl_table(source, header, levels, choices.node_column)
    return parse_topology_table(source, records, levels, choices.node_column)


def _refuse_unused(source: Source, choices: Choices, kind: str, *names: str) -> None:
    for name in names:
        if getattr(choices, name):
            given = "kueue_topology" if name == "levels" and choices.kueue_topology else name
            raise source.error(None, f"this is {kind}, to which {option(given)} does not apply")
