"""Checks of the pool's queues, and of Kueue's own configuration."""

import re
from collections import Counter

import yaml

from rackslice._kube import names
from rackslice._kube.check.finding import Messages, short_list
from rackslice._kube.check.fleet import gpu_nodes
from rackslice._kube.client import Json
from rackslice._kube.client.api import Api
from rackslice._kube.devices import DRA_API
from rackslice._kube.inquiry import cluster_queues, local_queues
from rackslice._kube.kinds import KINDS
from rackslice._kube.kueue.queues import read_flavor, read_queue
from rackslice._kube.nodes import Node
from rackslice._kube.settings import Settings

_CONFIG_MAP = "kueue-manager-config"


def queues(api: Api, settings: Settings) -> Messages:
    own, check = cluster_queues(api, settings.pool), names.object_name(settings.pool)
    if not own:
        yield "warning", f"no ClusterQueue lists the AdmissionCheck {check}; see deploy/queues.yaml"
        return
    yield "ok", short_list([raw["metadata"]["name"] for raw in own])
    if not local_queues(api, settings.pool):
        yield "warning", "no LocalQueue leads to them"
    if not any(read_queue(raw).protected for raw in own):
        yield "warning", f'none has the label {names.PROTECTED}: "true", so no job is repaired'
    nodes, config = gpu_nodes(api, settings), _config(api) or {}
    flavors = {it["metadata"]["name"]: it for it in api.items(f"{names.KUEUE_API}/resourceflavors")}
    used = set()
    for raw in own:
        groups = raw["spec"].get("resourceGroups", ())
        used |= {flavor["name"] for group in groups for flavor in group["flavors"]}
        covered = {name for group in groups for name in group["coveredResources"]}
        if lacking := _offered(nodes, config) - covered:
            name = raw["metadata"]["name"]
            yield "warning", f"{name} never admits a pod that asks for {short_list(lacking)}"
    for name in sorted(used):
        if name not in flavors:
            yield "error", f"the ResourceFlavor {name} does not exist"
        elif flavors[name].get("spec", {}).get("topologyName"):
            yield "error", f"the ResourceFlavor {name} has a topology, so its work is rejected"
        else:
            yield from _flavor(name, flavors[name], nodes, settings)


def configuration(api: Api, settings: Settings) -> Messages:
    if (config := _config(api)) is None:
        yield "warning", f"found no readable ConfigMap {_CONFIG_MAP}, so its settings are unchecked"
        return
    frameworks = config.get("integrations", {}).get("frameworks") or ["batch/job"]
    yield "ok", f"it serves {', '.join(frameworks)}"
    for kind in KINDS:
        served = (
            (api.find(f"/apis/{kind.api_version}") or {}).get("resources", ()) if kind.group else ()
        )
        exists = not kind.group or any(it["name"] == kind.plural for it in served)
        if exists and kind.integration not in frameworks:
            yield (
                "warning",
                f"a {kind.name} passes by the queues: add the framework {kind.integration}",
            )
    recovery = (config.get("waitForPodsReady") or {}).get("recoveryTimeout")
    is_off = config.get("featureGates", {}).get("DisableWaitForPodsReady")
    if not is_off and not re.fullmatch(r"(0+[a-z]*)+", str(recovery)):
        after = recovery or "waitForPodsReady's timeout (from Kueue 0.19, 30m by default)"
        yield (
            "warning",
            f"it evicts a whole job that has lacked one pod for {after}; "
            "set waitForPodsReady.recoveryTimeout to 0s, as in deploy/kueue-config.yaml",
        )
    mapped = {name for it in _mappings(config) for name in it.get("deviceClassNames", ())}
    for raw in api.items(f"{DRA_API}/deviceclasses"):
        name = raw["metadata"]["name"]
        is_needed = name == settings.gpu_device_class or name.startswith("compute-domain-default")
        if is_needed and name not in mapped:
            yield "warning", f"from 0.18 it admits no claim on {name}: add deviceClassMappings"


def _config(api: Api) -> Json | None:
    for raw in api.items("/api/v1/configmaps", {"fieldSelector": f"metadata.name={_CONFIG_MAP}"}):
        try:
            config = yaml.safe_load(raw["data"]["controller_manager_config.yaml"])
        except (KeyError, yaml.YAMLError):
            continue
        if isinstance(config, dict):
            return config
    return None


def _mappings(config: Json) -> list[Json]:
    return list((config.get("resources") or {}).get("deviceClassMappings") or ())


def _offered(nodes: list[Node], config: Json) -> set[str]:
    """What a pod might ask for, and Kueue would count."""
    resources = config.get("resources") or {}
    if resources.get("quotaCheckStrategy") == "IgnoreUndeclared":
        return set()
    ignored = ("pods", "attachable-volumes-", *(resources.get("excludeResourcePrefixes") or ()))
    offered = {name for node in nodes for name, amount in node.allocatable if amount}
    offered |= {mapping["name"] for mapping in _mappings(config)}
    return {name for name in offered if not name.startswith(ignored)}


def _flavor(name: str, raw: Json, nodes: list[Node], settings: Settings) -> Messages:
    labels, tolerations = read_flavor(raw)
    matching = [node for node in nodes if node.labels.items() >= labels.items()]
    if nodes and not matching:
        yield "error", f"no node of the pool has the labels of the ResourceFlavor {name}"
    taints = Counter(
        taint[0]
        for node in matching
        for taint in node.taints
        if taint[0] != settings.health.gpu_resource
        and not any(toleration.covers(taint) for toleration in tolerations)
    )
    for key, count in sorted(taints.items()):
        yield "warning", f"the ResourceFlavor {name} does not tolerate {key}, on {count} nodes"
