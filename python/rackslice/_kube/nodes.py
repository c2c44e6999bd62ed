"""A Node, cut down to what placement needs."""

import sys
from dataclasses import dataclass

from rackslice._formats.kubernetes.health import gpu_count, is_draining, node_failure
from rackslice._kube.client.api import Json
from rackslice._kube.settings import Settings


@dataclass(frozen=True, slots=True)
class Node:
    """It compares equal across heartbeats, so that they cause no work."""

    name: str
    labels: dict[str, str]
    failure: str | None
    draining: bool
    ready: str
    """The Ready condition: "True", "False", or "Unknown" when the kubelet is silent."""
    no_gpus: bool
    """Nothing is wrong but that it offers no GPU at all, as while its device plugin restarts."""


def read_node(raw: Json, settings: Settings) -> Node | None:
    """A node with more GPUs than the pool's is other hardware, and is left out."""
    resource = settings.health.gpu_resource
    if (gpu_count(raw, "capacity", resource) or 0) > settings.gpus_per_node:
        return None
    status = raw.get("status", {})
    no_gpus = not gpu_count(raw, "allocatable", resource)
    judged = {**raw, "status": {"conditions": status.get("conditions")}} if no_gpus else raw
    failure = node_failure(judged, settings.health, settings.gpus_per_node)
    conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
    labels = raw["metadata"].get("labels", {})
    return Node(
        name=raw["metadata"]["name"],
        # GPU nodes carry a hundred labels, nearly all of them shared.
        labels={sys.intern(key): sys.intern(value) for key, value in labels.items()},
        failure=failure,
        draining=is_draining(raw),
        ready=conditions.get("Ready", "Unknown"),
        no_gpus=no_gpus and failure is None,
    )
