"""What a command can learn of a pool without its controller."""

import time
from typing import NamedTuple

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.client.api import Api
from rackslice._kube.kueue.outside import idle_of, seconds_of
from rackslice._kube.kueue.queues import read_local_queue, read_queue
from rackslice._reconcile.status import Idle


class Leader(NamedTuple):
    is_alive: bool
    message: str


def leader_of(api: Api, namespace: str, pool: str) -> Leader:
    """Whether a controller holds the pool's Lease, judged by this machine's clock."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{names.object_name(pool)}"
    spec = (api.find(path) or {}).get("spec", {})
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return Leader(False, "NOT ALIVE: none holds the lease, so nothing is placed or repaired")
    silent_s = max(0.0, time.time() - seconds_of(spec["renewTime"]))
    last = f"{spec['holderIdentity']} renewed its lease {silent_s:.0f} s ago"
    if silent_s > spec.get("leaseDurationSeconds", 0):
        return Leader(False, f"NOT ALIVE: {last}, so nothing is placed or repaired")
    return Leader(True, f"alive; {last}")


def cluster_queues(api: Api, pool: str) -> list[Json]:
    queues = api.items(f"{names.KUEUE_API}/clusterqueues")
    return [raw for raw in queues if names.object_name(pool) in read_queue(raw).checks]


def local_queues(api: Api, pool: str) -> set[tuple[str, str]]:
    """Each as its namespace and name."""
    own = {raw["metadata"]["name"] for raw in cluster_queues(api, pool)}
    return {
        (raw["metadata"]["namespace"], raw["metadata"]["name"])
        for raw in api.items(f"{names.KUEUE_API}/localqueues")
        if read_local_queue(raw) in own
    }


def held_up(api: Api, pool: str) -> dict[str, Idle]:
    """The pool's workloads that do not run, as their Kueue Workloads say."""
    queues = local_queues(api, pool)
    found = (
        idle_of(raw, pool)
        for raw in api.items(f"{names.KUEUE_API}/workloads")
        if (raw["metadata"]["namespace"], raw["spec"].get("queueName")) in queues
    )
    return {idle.name: idle for idle in found if idle}
