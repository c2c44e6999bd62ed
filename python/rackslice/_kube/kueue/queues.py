"""What the administrator sets up in Kueue: ClusterQueues, ResourceFlavors and the pool's check."""

from typing import NamedTuple

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import true_conditions
from rackslice._kube.needs import Toleration, tolerations_of


class Queue(NamedTuple):
    name: str
    protected: bool
    max_priority: str | None
    checks: frozenset[str]


class Flavor(NamedTuple):
    """What Kueue adds to the pods of a workload that it admits."""

    labels: dict[str, str]
    tolerations: frozenset[Toleration]


class Check(NamedTuple):
    """The pool's AdmissionCheck. Kueue admits nothing to its queues until it is active."""

    active: bool


def read_queue(raw: Json) -> Queue:
    metadata = raw["metadata"]
    marks = {**metadata.get("annotations", {}), **metadata.get("labels", {})}
    strategy = raw.get("spec", {}).get("admissionChecksStrategy") or {}
    checks = frozenset(check["name"] for check in strategy.get("admissionChecks") or ())
    protected = marks.get(names.PROTECTED) == "true"
    return Queue(metadata["name"], protected, marks.get(names.MAX_PRIORITY), checks)


def read_local_queue(raw: Json) -> str:
    """The name of its ClusterQueue."""
    return str(raw.get("spec", {}).get("clusterQueue", ""))


def read_flavor(raw: Json) -> Flavor:
    spec = raw.get("spec", {})
    return Flavor(spec.get("nodeLabels", {}), tolerations_of(spec))


def read_check(raw: Json) -> Check:
    return Check("Active" in true_conditions(raw))
