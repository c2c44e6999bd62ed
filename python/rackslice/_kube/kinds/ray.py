"""Ray: the ranks run through the worker groups, their replicas, and each replica's hosts."""

from functools import partial

from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import Hint, Kind, Numbering


def _hints(field: str | None, spec: Json) -> dict[str, Hint]:
    hints = {}
    for group in (spec.get(field) or {} if field else spec).get("workerGroupSpecs") or ():
        hosts = group.get("numOfHosts") or 1
        host_label = "ray.io/replica-host-index" if hosts > 1 else None
        numbering = Numbering(host_label, "ray.io/worker-group-replica-index", is_approximate=True)
        hints[group["groupName"].lower()] = Hint(replica_size=hosts, numbering=numbering)
    return hints


KINDS = tuple(
    Kind(
        group="ray.io",
        version="v1",
        name=name,
        hints=partial(_hints, field),
        integration=f"ray.io/{name.lower()}",
    )
    for name, field in (
        ("RayCluster", None),
        ("RayJob", "rayClusterSpec"),
        ("RayService", "rayClusterConfig"),
    )
)
