"""Taking a pool's controller out of a cluster, leaving no pod or Workload to wait for it."""

import time
from collections.abc import Iterator

from rackslice import RacksliceError
from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.inquiry import cluster_queues, leader_of
from rackslice._kube.install.manifests import manifests
from rackslice._kube.kinds.kind import true_conditions
from rackslice._kube.kueue.answers import reactivate_patch
from rackslice._kube.kueue.identity import whose
from rackslice._kube.specs import has_gate

_STOP_S = 120
# The API servers take a moment to forget a webhook.
_SETTLE_S = 2
_WORKLOADS = f"{names.KUEUE_API}/workloads"


def remove(api: Api, pool: str, namespace: str) -> Iterator[str]:
    """Says what it has done. After an error it can be run again. The namespace stays."""
    _refuse_gated_templates(api, pool)
    objects = _objects(pool, namespace)
    yield from _delete(api, (it for it in objects if it["kind"].startswith(("Mutating", "Deploy"))))
    time.sleep(_SETTLE_S)
    deadline = time.monotonic() + _STOP_S
    yield "waiting for the controller to give up its lease"
    while leader_of(api, namespace, pool).is_alive:
        if time.monotonic() > deadline:
            raise RacksliceError("a controller still holds the lease; stop it, and run this again")
        time.sleep(1)
    yield from _free_queues(api, pool)
    yield from _free_workloads(api, pool)
    yield from _free_pods(api, pool)
    yield from _delete(api, reversed(objects))


def _refuse_gated_templates(api: Api, pool: str) -> None:
    """With no controller, a pod from a template that has the gate would wait for ever."""
    stranded = [
        whose(raw["metadata"])
        for raw in api.items(_WORKLOADS)
        if "Finished" not in true_conditions(raw)
        and any(has_gate(it["template"].get("spec", {}), pool) for it in raw["spec"]["podSets"])
    ]
    if keys := [it.key for it in stranded if it.reference and it.reference["kind"] != "Pod"]:
        raise RacksliceError(
            f"nothing was changed: {len(keys)} workloads have the gate {names.gate(pool)} in their "
            f"pod templates. Let them end, or delete them: {', '.join(keys[:20])}"
        )


def _objects(pool: str, namespace: str) -> list[Json]:
    """Of any way to install, and what the controller makes itself."""
    printed = (
        each
        for way in ("webhook", "v1", "v1beta1")
        for each in manifests(
            pool=pool,
            namespace=namespace,
            image="",
            arguments=(),
            policy_text=None,
            admission_api=way,
        )
    )
    here = {"metadata": {"name": names.object_name(pool), "namespace": namespace}}
    kinds = ("v1", "ConfigMap"), ("v1", "Secret"), ("coordination.k8s.io/v1", "Lease")
    made = [{"apiVersion": version, "kind": kind, **here} for version, kind in kinds]
    return list({_path(it): it for it in (*made, *printed) if it["kind"] != "Namespace"}.values())


def _path(raw: Json) -> str:
    version, metadata, kind = raw["apiVersion"], raw["metadata"], raw["kind"].lower()
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    return f"/api{'s' * ('/' in version)}/{version}{scope}/{plural}/{metadata['name']}"


def _delete(api: Api, objects: Iterator[Json]) -> Iterator[str]:
    for each in objects:
        if _send(api, "DELETE", each, {"propagationPolicy": "Background"}):
            yield f"deleted the {each['kind']} {each['metadata']['name']}"


def _send(api: Api, method: str, raw: Json, body: object) -> bool:
    """False if the object is not there."""
    try:
        api.call(method, _path(raw), body)
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True


def _of_kueue(kind: str, raw: Json) -> Json:
    return {**raw, "apiVersion": names.KUEUE_API.removeprefix("/apis/"), "kind": kind}


def _free_queues(api: Api, pool: str) -> Iterator[str]:
    for raw in cluster_queues(api, pool):
        checks = raw["spec"]["admissionChecksStrategy"]["admissionChecks"]
        others = [it for it in checks if it["name"] != names.object_name(pool)]
        strategy = {"admissionChecks": others} if others else None
        patch = {"spec": {"admissionChecksStrategy": strategy}}
        if _send(api, "PATCH", _of_kueue("ClusterQueue", raw), patch):
            yield f"took the AdmissionCheck from the ClusterQueue {raw['metadata']['name']}"


def _free_workloads(api: Api, pool: str) -> Iterator[str]:
    for raw in api.items(_WORKLOADS):
        metadata, notes = raw["metadata"], raw["metadata"].get("annotations", {})
        if names.REQUEUE_AT in notes and notes.get(names.POOL_LABEL, pool) == pool:
            _send(api, "PATCH", _of_kueue("Workload", raw), reactivate_patch(metadata["uid"]))
            yield f"reactivated the Workload {metadata['namespace']}/{metadata['name']}"


def _free_pods(api: Api, pool: str) -> Iterator[str]:
    count, gate = 0, {"name": names.gate(pool)}
    for raw in api.items("/api/v1/pods"):
        pod: Json | None = {**raw, "apiVersion": "v1", "kind": "Pod"}
        # A pod that was taken from its Job has nobody else to delete it.
        notes = raw["metadata"].get("annotations", {})
        if pod and names.RETIRED in notes and notes.get(names.WORKLOAD, "").startswith(f"{pool}/"):
            yield from _delete(api, iter([pod]))
        while pod and has_gate(pod["spec"], pool):
            gates = [it for it in pod["spec"]["schedulingGates"] if it != gate]
            version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            try:
                count += _send(
                    api, "PATCH", pod, {"metadata": version, "spec": {"schedulingGates": gates}}
                )
                break
            except ApiError as error:
                if error.status != 409:
                    raise
                pod = api.find(_path(pod))
    yield f"ungated {count} pods"
