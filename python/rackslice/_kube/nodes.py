"""A Node, cut down to what placement needs, and how sure its bad news is."""

import sys
from dataclasses import dataclass

from rackslice._formats.kubernetes.health import gpu_count, is_draining, signs_of_failure
from rackslice._kube.client import Json
from rackslice._kube.settings import Settings
from rackslice._kube.specs import Amounts, amounts_of
from rackslice.host import Health

Taint = tuple[str, str, str]
"""Key, value and effect."""

# Kubernetes sets these from a node's conditions, which are judged here already.
_OWN_TAINTS = "node.kubernetes.io/"
# Any other sign of failure is sure. A network plugin reports this one each time that it restarts.
_UNSURE = {
    "node.kubernetes.io/unreachable": Health.SILENT,
    "NetworkUnavailable": Health.UNREADY,
}


@dataclass(frozen=True, slots=True)
class Node:
    """It compares equal across heartbeats, so that they cause no work."""

    name: str
    labels: dict[str, str]
    health: Health
    why: str
    draining: bool
    ready: bool
    is_larger: bool
    """It has more GPUs than the pool's nodes, and so is other hardware."""
    taints: tuple[Taint, ...]
    """Those that keep pods off."""
    allocatable: Amounts


def read_node(raw: Json, settings: Settings) -> Node:
    status, labels = raw.get("status", {}), raw["metadata"].get("labels", {})
    conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
    ready = conditions.get("Ready", "Unknown")
    capacity = gpu_count(raw, "capacity", settings.health.gpu_resource) or 0
    health, why = _judge(raw, ready, capacity, settings)
    return Node(
        name=raw["metadata"]["name"],
        # GPU nodes carry a hundred labels, nearly all of them shared.
        labels={sys.intern(key): sys.intern(value) for key, value in labels.items()},
        health=health,
        why=why,
        draining=is_draining(raw),
        ready=ready == "True",
        is_larger=capacity > settings.gpus_per_node,
        taints=tuple(
            (taint["key"], taint.get("value", ""), taint["effect"])
            for taint in raw.get("spec", {}).get("taints") or ()
            if taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith(_OWN_TAINTS)
        ),
        allocatable=amounts_of(status.get("allocatable", {})),
    )


def worst(*findings: tuple[Health, str]) -> tuple[Health, str]:
    return max(findings, key=lambda finding: list(Health).index(finding[0]))


def _judge(raw: Json, ready: str, capacity: int, settings: Settings) -> tuple[Health, str]:
    findings = [(Health.OK, "")]
    if ready != "True":
        findings.append(
            (Health.UNREADY if ready == "False" else Health.SILENT, f"Ready is {ready}")
        )
    for name, why in signs_of_failure(raw, settings.health):
        findings.append((_UNSURE.get(name, Health.BROKEN), why))
    usable = gpu_count(raw, "allocatable", settings.health.gpu_resource)
    if not usable:
        # As while its device plugin restarts, which harms no running pod.
        findings.append((Health.DOUBTFUL, "it offers no GPUs"))
    elif usable < settings.gpus_per_node:
        # Only a GPU that is there and has been withdrawn is known to be bad.
        health = Health.BROKEN if usable < capacity else Health.UNREADY
        findings.append((health, f"{usable} of {settings.gpus_per_node} GPUs are allocatable"))
    return worst(*findings)
