"""Whether a Kubernetes node can run GPU work, judged from its object."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rackslice._readers.documents import is_true, mapping_at, mappings_in, text_of

Node = Mapping[str, Any]

_CORDON_TAINT = "node.kubernetes.io/unschedulable"


@dataclass(frozen=True)
class HealthRules:
    """The signs of a failed node, beyond a Ready condition that is not True."""

    bad_when_true: frozenset[str] = frozenset(
        (
            "NetworkUnavailable",
            # NVSentinel's.
            "GpuMemWatch",
            "GpuNvlinkWatch",
            "SysLogsXIDError",
            "SysLogsGPUFallenOff",
            "NVSwitchDown",
        )
    )
    bad_when_false: frozenset[str] = frozenset(("AcceleratedHardwareReady",))
    taints: frozenset[str] = frozenset(
        (
            "node.kubernetes.io/unreachable",
            "node.kubernetes.io/out-of-service",
            "node.cloudprovider.kubernetes.io/shutdown",
        )
    )
    gpu_resource: str = "nvidia.com/gpu"


DEFAULT_RULES = HealthRules()


def node_failure(
    node: Node, rules: HealthRules = DEFAULT_RULES, gpus_per_node: int | None = None
) -> str | None:
    """Why the node counts as failed, or None if it does not."""
    conditions = {
        text_of(condition.get("type")): text_of(condition.get("status")).capitalize()
        for condition in mappings_in(mapping_at(node, "status").get("conditions"))
    }
    if conditions.get("Ready") != "True":
        return f"Ready is {conditions.get('Ready') or 'not reported'}"
    for name, status in conditions.items():
        if name in {"True": rules.bad_when_true, "False": rules.bad_when_false}.get(status, ()):
            return f"{name} is {status}"
    for key in _taint_keys(node):
        if key in rules.taints:
            return f"it has the taint {key}"
    # A node whose GPUs come through DRA has no such resource, and that is no fault.
    usable = gpu_count(node, "allocatable", rules.gpu_resource)
    expected = gpus_per_node or gpu_count(node, "capacity", rules.gpu_resource)
    if usable is not None and expected and usable < expected:
        return f"{usable} of {expected} GPUs are allocatable"
    return None


def is_cordoned(node: Node) -> bool:
    """A cordon is a drain."""
    cordoned = is_true(mapping_at(node, "spec").get("unschedulable"))
    return cordoned or _CORDON_TAINT in _taint_keys(node)


def gpu_count(node: Node, field: str, resource: str = DEFAULT_RULES.gpu_resource) -> int | None:
    """The node's "capacity" or "allocatable" GPUs, if it lists them."""
    text = text_of(mapping_at(node, "status", field).get(resource))
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def _taint_keys(node: Node) -> list[str]:
    taints = mappings_in(mapping_at(node, "spec").get("taints"))
    return [text_of(t.get("key")) for t in taints if t.get("effect") != "PreferNoSchedule"]
