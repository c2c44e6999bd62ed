"""Checks of the nodes: their racks and their GPUs."""

from collections import defaultdict

from rackslice import RacksliceError
from rackslice._kube.cache import Cache
from rackslice._kube.check.finding import Messages, short_list
from rackslice._kube.client.api import Api
from rackslice._kube.nodes import Node, judge_gpus, worst
from rackslice._kube.racks import read_topology
from rackslice._kube.settings import Settings


def gpu_nodes(api: Api, settings: Settings) -> list[Node]:
    """The pool's, as the controller would see them."""
    cache = _listed(api, settings)
    return [it for it in cache.nodes.items.values() if cache.in_pool(it) and cache.gpus(it)[1]]


def nodes(api: Api, settings: Settings) -> Messages:
    cache, whole = _listed(api, settings), settings.gpus_per_node
    selected = (cache.selected or cache.nodes).items
    known = {name: node for name, node in cache.nodes.items.items() if name in selected}
    if larger := [name for name, node in known.items() if not cache.in_pool(node)]:
        yield "warning", f"left out, with more than --gpus-per-node={whole}: {short_list(larger)}"
    try:
        levels, topology = read_topology(cache.pool_labels(), settings.levels, settings)
    except RacksliceError as error:
        yield "error", str(error)
        return
    racks, members = topology.racks, set(topology.nodes)
    yield "ok", f"{len(members)} nodes in {len(racks)} racks, by {', '.join(levels)}"
    others = known.keys() - members - set(larger)
    if astray := [name for name in others if cache.gpus(known[name])[1]]:
        yield "warning", f"have GPUs but not the label {levels[-1]}: {short_list(astray)}"
    unwell = defaultdict(list)
    for node in map(known.__getitem__, members):
        if why := worst((node.health, node.why), judge_gpus(*cache.gpus(node), whole))[1]:
            unwell[why].append(node.name)
    for why, its_nodes in sorted(unwell.items()):
        yield "warning", f"take no work, since {why}: {short_list(its_nodes)}"
    if sum(map(len, unwell.values())) == len(members):
        options = "--gpus-per-node, --gpu-resource and --gpu-device-class"
        yield "error", f"no node can take work; see {options}. DRA needs Kubernetes 1.34"


def _listed(api: Api, settings: Settings) -> Cache:
    cache = Cache(api, settings)
    for table in (cache.nodes, cache.selected, cache.devices):
        if table:
            table.fill(api)
    return cache
