"""A Node, cut down to what placement needs, and how sure its bad news is."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from rackslice._formats.kubernetes.health import gpu_count, is_draining, signs_of_failure
from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.settings import Settings
from rackslice._kube.specs import Amounts, amounts_of
from rackslice.host import Health

Taint = tuple[str, str, str]
"""Key, value and effect."""

# Kubernetes sets these from a node's conditions, which are judged here already.
_OWN_TAINTS = "node.kubernetes.io/"
# Any other sign of failure means BROKEN. A network plugin reports NetworkUnavailable each time that
# it restarts.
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
    gpus: tuple[int, int]
    """Those that its device plugin offers, and all that it knows."""
    window: float | None
    """The time of its maintenance."""
    taints: tuple[Taint, ...]
    """Those that keep pods off."""
    allocatable: Amounts


def read_node(raw: Json, settings: Settings) -> Node:
    status, labels = raw.get("status", {}), raw["metadata"].get("labels", {})
    conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
    ready = conditions.get("Ready", "Unknown")
    resource = settings.health.gpu_resource
    usable, capacity = (gpu_count(raw, it, resource) or 0 for it in ("allocatable", "capacity"))
    health, why = _judge(raw, ready, settings)
    try:
        window = window_of(raw)
    except ValueError as error:
        # Someone wants it empty, and it is not known when.
        window, (health, why) = None, worst((health, why), (Health.DOUBTFUL, str(error)))
    return Node(
        name=raw["metadata"]["name"],
        # GPU nodes carry a hundred labels, nearly all of them shared.
        labels={sys.intern(key): sys.intern(value) for key, value in labels.items()},
        health=health,
        why=why,
        draining=is_draining(raw),
        ready=ready == "True",
        gpus=(usable, capacity),
        window=window,
        taints=tuple(
            (taint["key"], taint.get("value", ""), taint["effect"])
            for taint in raw.get("spec", {}).get("taints") or ()
            if taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith(_OWN_TAINTS)
        ),
        allocatable=amounts_of(status.get("allocatable", {})),
    )


def worst(*findings: tuple[Health, str]) -> tuple[Health, str]:
    return max(findings, key=lambda finding: list(Health).index(finding[0]))


def window_of(raw: Json) -> float | None:
    if (text := raw["metadata"].get("annotations", {}).get(names.MAINTENANCE)) is None:
        return None
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text.strip())).tzinfo:
            return max(0.0, moment.timestamp())
    raise ValueError(
        f"{names.MAINTENANCE} must be a time such as 2027-01-31T08:00:00Z, not {text[:60]!r}"
    )


def judge_gpus(usable: int, capacity: int, whole: int) -> tuple[Health, str]:
    if not usable:
        # As while its device plugin or DRA driver restarts, which harms no running pod.
        return Health.DOUBTFUL, "it offers no GPUs"
    if usable >= whole:
        return Health.OK, ""
    # Only a GPU that is there and has been withdrawn is known to be bad.
    health = Health.BROKEN if usable < capacity else Health.UNREADY
    return health, f"{usable} of {whole} GPUs are allocatable"


def _judge(raw: Json, ready: str, settings: Settings) -> tuple[Health, str]:
    findings = [(Health.OK, "")]
    if ready != "True":
        findings.append(
            (Health.UNREADY if ready == "False" else Health.SILENT, f"Ready is {ready}")
        )
    for name, why in signs_of_failure(raw, settings.health):
        findings.append((_UNSURE.get(name, Health.BROKEN), why))
    return worst(*findings)
