"""Racks from the labels of Kubernetes node objects, detected or named by a Kueue Topology."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from rackslice._errors import InvalidValueError
from rackslice._formats.kubernetes.health import DEFAULT_RULES, Node, gpu_count
from rackslice._formats.layout import Layout, Rack
from rackslice._formats.text import limits
from rackslice._formats.text.documents import line_of, mapping_at, mappings_in, text_of
from rackslice._formats.text.source import Source, counted, quote

HOSTNAME_LABEL = "kubernetes.io/hostname"


class _Scheme(NamedTuple):
    rack: str
    above: tuple[str, ...] = ()
    """Fine to coarse."""
    nested: bool = False
    """Whether a rack's name need only be unique within the domain above it."""


def _labels(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names)


_SCHEMES = (
    _Scheme("nvidia.com/gpu.clique"),
    _Scheme("accelerator.topograph.run/domain", _labels("fabric.topograph.run/tier-", *"0123456")),
    _Scheme(
        "network.topology.nvidia.com/accelerator",
        _labels("network.topology.nvidia.com/", "leaf", "spine", "core"),
    ),
    _Scheme(
        "cloud.google.com/gce-topology-subblock",
        ("cloud.google.com/gce-topology-block",),
        nested=True,
    ),
    _Scheme(
        "topology.k8s.aws/ultraserver-id", _labels("topology.k8s.aws/network-node-layer-", *"4321")
    ),
    _Scheme(
        "oci.oraclecloud.com/host.gpu_memory_fabric_id",
        _labels("oci.oraclecloud.com/rdma.", "local_block_id", "network_block_id", "hpc_island_id"),
    ),
    _Scheme(
        "ds.coreweave.com/nvlink.domain",
        _labels("backend.coreweave.cloud/", "leafgroup", "superpod", "fabric"),
    ),
    _Scheme(
        "topology.nebius.com/nvl-instance-group-id",
        _labels("topology.nebius.com/", "tier-1", "tier-2", "gpu-cluster-id"),
    ),
)
RACK_LABELS = tuple(scheme.rack for scheme in _SCHEMES)
_API = Source("the cluster's nodes", "")
_GPU = DEFAULT_RULES.gpu_resource
_USUAL_COUNTS = {str(count): count for count in range(limits.MAX_GPUS_PER_NODE + 1)}


@dataclass(slots=True)
class Member:
    """What a topology needs of a node's object."""

    name: str
    labels: Mapping[str, Any]
    gpus: int | None
    line: int | None


def member_of(node: Node) -> Member:
    """Runs for every node of a file, so it tries JSON's usual shape before any accessor."""
    if type(node) is dict:
        try:
            metadata = node["metadata"]
            name, labels = metadata["name"], metadata["labels"]
            gpus = _USUAL_COUNTS[node["status"]["capacity"][_GPU]]
        except (KeyError, TypeError):
            pass
        else:
            if type(name) is str and type(labels) is dict:
                return Member(name, labels, gpus, None)
    labels = mapping_at(node, "metadata", "labels")
    return Member(name_of(node), labels, gpu_count(node, "capacity"), line_of(node))


def name_of(node: Node) -> str:
    return text_of(mapping_at(node, "metadata").get("name"))


def detect_levels(nodes: Iterable[Node]) -> tuple[str, ...]:
    """As `levels_of_members`, from the API's objects."""
    return levels_of_members(list(map(member_of, nodes)))


def layout_of_nodes(nodes: Iterable[Node], levels: Sequence[str]) -> Layout:
    """As `layout_of_members`, from the API's objects."""
    return layout_of_members(list(map(member_of, nodes)), levels, _API)


def levels_of_members(nodes: Sequence[Member]) -> tuple[str, ...]:
    """The label keys of the levels, coarse to fine; empty if no node has a known rack label.

    The rack's label is the known one that most nodes carry. A network level is kept only if no
    rack lies across two of its domains.
    """
    uses = Counter(chain.from_iterable([node.labels for node in nodes]))
    scheme = max(_SCHEMES, key=lambda scheme: uses[scheme.rack])
    if not uses[scheme.rack]:
        return ()
    # The clique label comes with no network, so that is taken from whoever labelled the most.
    network = max((scheme, *_SCHEMES), key=lambda other: sum(uses[key] for key in other.above))
    above = [key for key in reversed(network.above) if uses[key]]
    if above and not (scheme.nested and network is scheme):
        racks = _values(nodes, scheme.rack)
        above = [key for key in above if not _splits(racks, _values(nodes, key))]
    return (*above, scheme.rack)


def kueue_levels(topology: Mapping[str, Any]) -> tuple[str, ...]:
    """A Kueue Topology's labels down to the rack: a known rack label, or the last above hosts."""
    levels = mappings_in(mapping_at(topology, "spec").get("levels"))
    keys = [text_of(level.get("nodeLabel")) for level in levels]
    keys = [key for key in keys if key != HOSTNAME_LABEL]
    if not keys or not all(keys):
        raise InvalidValueError(
            f"the Kueue Topology {quote(name_of(topology))} needs a nodeLabel at every level, "
            f"and a level other than {HOSTNAME_LABEL}"
        )
    last = max((index for index, key in enumerate(keys) if key in RACK_LABELS), default=len(keys))
    return tuple(keys[: last + 1][-limits.MAX_LEVELS :])


def layout_of_members(nodes: Sequence[Member], levels: Sequence[str], source: Source) -> Layout:
    """Group nodes by these labels. Those without the last are left out, and counted in a note."""
    groups: dict[tuple[str, ...], list[Member]] = defaultdict(list)
    paths = zip(*(_values(nodes, key) for key in levels), strict=True)
    for path, node in zip(paths, nodes, strict=True):
        if not node.name:
            cause = f"node {nodes.index(node) + 1} of the list has no metadata.name"
            raise source.error(node.line, cause)
        groups[path].append(node)
    outside = [groups.pop(path) for path in list(groups) if not path[-1]]

    racks: dict[tuple[str, ...], Rack] = {}
    for path, whole in _completed(groups).items():
        names = [node.name for node in groups[path]]
        if whole in racks:
            racks[whole].nodes.extend(names)
        else:
            racks[whole] = Rack(whole, names, source, groups[path][0].line)
    layout = Layout(source, list(racks.values()))
    if outside:
        layout.notes.append(
            f"skipped {counted(sum(map(len, outside)), 'node')} without the label {levels[-1]}, "
            f"such as {quote(outside[0][0].name)}"
        )
    if partly := sum(len(group) for path, group in groups.items() if not all(path)):
        layout.notes.append(f"a label above the rack is missing on {counted(partly, 'node')}")
    _set_gpus(layout, Counter([node.gpus for group in groups.values() for node in group]))
    return layout


def _values(nodes: Sequence[Member], key: str) -> list[str]:
    """Each node's value of a label, or "" for none."""
    values = [node.labels.get(key, "") for node in nodes]
    return values if set(map(type, values)) == {str} else list(map(text_of, values))


def _splits(racks: list[str], domains: list[str]) -> bool:
    pairs = [pair for pair in set(zip(racks, domains, strict=True)) if all(pair)]
    return len(dict(pairs)) < len(pairs)


def _completed(paths: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Fill in missing upper labels from a node's rack mates, or else with the domain below."""
    if all(map(all, paths)):
        return {path: path for path in paths}
    known: dict[tuple[str, int], set[str]] = {}
    for path in paths:
        for level, domain in enumerate(path[:-1]):
            known.setdefault((path[-1], level), set()).update([domain] if domain else [])
    completed = {}
    for path in paths:
        whole = list(path)
        for level in reversed(range(len(path) - 1)):
            mates = known[path[-1], level]
            whole[level] = path[level] or (
                next(iter(mates)) if len(mates) == 1 else whole[level + 1]
            )
        completed[path] = tuple(whole)
    return completed


def _set_gpus(layout: Layout, gpus: Counter[int | None]) -> None:
    # Time-slicing multiplies the advertised count past anything that a node can hold.
    counts = {n: nodes for n, nodes in gpus.items() if n and n <= limits.MAX_GPUS_PER_NODE}
    if counts:
        layout.gpus_per_node = max(counts, key=lambda count: (counts[count], count))
    if len(counts) > 1:
        layout.notes.append(
            f"nodes differ in GPUs ({', '.join(map(str, sorted(counts)))}); "
            f"the commonest is {layout.gpus_per_node}"
        )
