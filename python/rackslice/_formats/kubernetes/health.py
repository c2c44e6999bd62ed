"""Whether a Kubernetes node can run GPU work, judged from its object."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from rackslice._formats.text.documents import is_true, mapping_at, mappings_in, text_of

Node = Mapping[str, Any]

# The node works, but takes no new pod, and may soon go.
_DRAIN_TAINTS = frozenset(
    (
        "node.kubernetes.io/unschedulable",
        "ToBeDeletedByClusterAutoscaler",
        "karpenter.sh/disrupted",
        "node.kubernetes.io/disk-pressure",
        "node.kubernetes.io/pid-pressure",
    )
)


@dataclass(frozen=True)
class HealthRules:
    """The signs of a failed node, beyond a Ready condition that is not True."""

    bad_when_true: frozenset[str] = frozenset(
        (
            "NetworkUnavailable",
            # NVSentinel's.
            "Gpu*Watch",
            "SysLogs*",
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
    ignored: frozenset[str] = frozenset()
    """Conditions that are no sign, though a pattern has them."""


DEFAULT_RULES = HealthRules()


def reports_failure(node: Node) -> bool:
    """Whether its conditions or its taints show a failure, by the default rules."""
    conditions = _conditions(node)
    return conditions.get("Ready") != "True" or any(_signs(node, conditions, DEFAULT_RULES))


def signs_of_failure(node: Node, rules: HealthRules) -> Iterator[tuple[str, str]]:
    """Each condition but Ready, and each taint, that means failure: its name, and a sentence."""
    return _signs(node, _conditions(node), rules)


@lru_cache(maxsize=1024)
def matches(name: str, patterns: frozenset[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _conditions(node: Node) -> dict[str, str]:
    return {
        text_of(condition.get("type")): text_of(condition.get("status")).capitalize()
        for condition in mappings_in(mapping_at(node, "status").get("conditions"))
    }


def _signs(node: Node, conditions: dict[str, str], rules: HealthRules) -> Iterator[tuple[str, str]]:
    for name, status in conditions.items():
        is_bad = status == "True" and matches(name, rules.bad_when_true)
        if (is_bad and name not in rules.ignored) or (
            status == "False" and name in rules.bad_when_false
        ):
            yield name, f"{name} is {status}"
    for key in _taint_keys(node):
        if key in rules.taints:
            yield key, f"it has the taint {key}"


def lacks_gpus(usable: int | None, expected: int | None) -> bool:
    """A node whose GPUs come through DRA has no such resource, and that is no fault."""
    return usable is not None and usable < (expected or 0)


def is_draining(node: Node) -> bool:
    """Is it cordoned, under pressure, or about to be removed by an autoscaler?"""
    if "spec" not in node:
        return False
    is_cordoned = is_true(mapping_at(node, "spec").get("unschedulable"))
    return is_cordoned or not _DRAIN_TAINTS.isdisjoint(_taint_keys(node))


def gpu_count(node: Node, field: str, resource: str = DEFAULT_RULES.gpu_resource) -> int | None:
    """The node's "capacity" or "allocatable" GPUs, if it lists them."""
    try:
        return _count(node["status"][field][resource])
    except (KeyError, TypeError):
        return None


@lru_cache(maxsize=64, typed=True)
def _count(quantity: object) -> int | None:
    text = text_of(quantity)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def _taint_keys(node: Node) -> list[str]:
    if not (taints := "spec" in node and mapping_at(node, "spec").get("taints")):
        return []
    hard = (taint for taint in mappings_in(taints) if taint.get("effect") != "PreferNoSchedule")
    return [text_of(taint.get("key")) for taint in hard]
