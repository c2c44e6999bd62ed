"""Slurm's racks and partitions, from scontrol and sinfo."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rackslice import Topology
from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._formats.slurm.topology import is_slurm_topology, parse_slurm_topology
from rackslice._formats.text.source import Source, quote
from rackslice._reconcile.training import launcher_address
from rackslice._slurm.commands import SlurmError, run
from rackslice._slurm.jobs import count_gpus
from rackslice._slurm.settings import Settings


@dataclass(frozen=True)
class Pool:
    """What changes only when Slurm is reconfigured."""

    topology: Topology
    """The pool."""
    partitions: Mapping[str, frozenset[str]]
    """Every partition's nodes, in the pool or not."""
    whole_racks: Mapping[str, frozenset[str]]
    """For each partition, the racks of the pool that lie wholly in it."""
    block_size: int | None
    """With the block plugin, the size by which it plans a rack."""
    _racks: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def nodes(self) -> frozenset[str]:
        return frozenset(self.topology.nodes)

    def racks_in(self, partitions: tuple[str, ...]) -> tuple[str, ...]:
        """Slurm runs a job in one of its partitions, so these are the racks common to all."""
        if partitions not in self._racks:
            racks = [self.whole_racks.get(name, frozenset()) for name in partitions]
            self._racks[partitions] = tuple(sorted(frozenset.intersection(*racks)))
        return self._racks[partitions]

    def nodes_in(self, partitions: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(self.partitions.get(name, ()) for name in partitions))


def read_pool(settings: Settings) -> Pool:
    """Ask Slurm for its topology and partitions."""
    partitions = run(("sinfo", "--all", "--noheader", "--exact", "--format=%R|%N|%G"))
    return parse_pool(run(("scontrol", "show", "topology")), partitions, settings)


def parse_pool(topology_text: str, partition_text: str, settings: Settings) -> Pool:
    """`partition_text` has lines of partition, nodes and generic resources."""
    partitions: dict[str, frozenset[str]] = {}
    gpus: dict[str, int] = {}
    for line in partition_text.splitlines():
        if line.count("|") != 2:
            raise SlurmError(f"sinfo: expected a partition, nodes and GRES in {quote(line)}")
        name, hostlist, resources = line.split("|")
        nodes = expand_hostlist(hostlist) if hostlist else []
        partitions[name] = partitions.get(name, frozenset()).union(nodes)
        gpus.update(dict.fromkeys(nodes, count_gpus(resources)))
    for name in (*settings.partitions, *settings.borrower_partitions):
        if name not in partitions:
            known = ", ".join(partitions)
            raise SlurmError(f"Slurm has no partition {quote(name)}; it has {known}")
    pool = {node for name in settings.partitions or partitions for node in partitions[name]}

    source = Source("scontrol show topology", topology_text)
    if not is_slurm_topology(source):
        raise source.error(None, "no racks: set TopologyPlugin to topology/block or topology/tree")
    layout = parse_slurm_topology(source, keep_first=settings.keep_first)
    layout.racks = [
        rack._replace(nodes=nodes)
        for rack in layout.racks
        if (nodes := [node for node in rack.nodes if node in pool])
    ]
    most_gpus = max((gpus[node] for rack in layout.racks for node in rack.nodes), default=0)
    topology = layout.topology(
        gpus_per_node=most_gpus or None,
        rack_size=settings.rack_size,
        keep_first=settings.keep_first,
    )
    whole_racks = {
        name: frozenset(rack for rack, held in topology.racks.items() if members.issuperset(held))
        for name, members in partitions.items()
    }
    block_size = None
    if "BlockName=" in topology_text:
        sizes = map(int, re.findall(r"BlockSizes?=([1-9][0-9]*)", topology_text))
        block_size = min(sizes, default=max(topology.rack_sizes))
    return Pool(topology, partitions, whole_racks, block_size)


def read_addresses() -> dict[str, str]:
    """Where a launcher listens on each node. Nodes that share a NodeAddr get a port each."""
    text = run(("sinfo", "--all", "--noheader", "--Node", "--format=%N|%o"))
    hosts = dict(line.partition("|")[::2] for line in text.splitlines())
    addresses, earlier = {}, Counter[str]()
    for node, host in sorted(hosts.items()):
        addresses[node] = launcher_address(host, port_offset=earlier[host])
        earlier[host] += 1
    return addresses
