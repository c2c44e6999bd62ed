"""Kueue's Workload, cut down: a claim on quota."""

import json
from dataclasses import dataclass
from datetime import datetime

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import reference_to, true_conditions
from rackslice._kube.needs import Needs, needs_of
from rackslice._kube.settings import Settings
from rackslice._kube.specs import gpus_of, has_gate, workload_key
from rackslice._reconcile.requests import whole_number


@dataclass(frozen=True, slots=True)
class PodSet:
    """Like pods that use GPUs."""

    name: str
    count: int
    gpus: int
    gated: bool
    needs: Needs
    flavors: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class KueueWorkload:
    """One that holds quota and that Kueue has not evicted, or one that is parked.

    A parked one has given its quota back, and is deactivated until it could be served. An
    AdmissionCheck's Retry would not do: with a delay, Kueue 0.17 evicts only when the delay is
    over, and without one, the same Workload takes the quota again.
    """

    workload: str
    owner_uid: str
    reference: Json
    owner_reference: Json | None
    pod_sets: tuple[PodSet, ...]
    priority: int
    cluster_queue: str
    has_topology: bool
    checks: list[Json]
    check: Json | None
    """The state of this pool's AdmissionCheck; None if the ClusterQueue does not list it."""
    requeues: int
    parked_until: float | None
    """The earliest time for its return."""

    @property
    def key(self) -> str:
        return f"{self.reference['namespace']}/{self.reference['name']}"

    @property
    def path(self) -> str:
        return "{}/namespaces/{namespace}/workloads/{name}".format(
            names.KUEUE_API, **self.reference
        )

    @property
    def size(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)

    @property
    def pending(self) -> bool:
        """Kueue waits for this controller's answer."""
        return self.check is not None and self.check["state"] == "Pending"


def read_workload(raw: Json, settings: Settings) -> KueueWorkload | None:
    spec, conditions = raw["spec"], true_conditions(raw)
    notes, active = raw["metadata"].get("annotations", {}), spec.get("active", True)
    templates = (each["template"].get("spec", {}) for each in spec["podSets"])
    gated = any(has_gate(template, settings.pool) for template in templates)
    if "Finished" in conditions:
        return None
    if "QuotaReserved" not in conditions:
        if names.REQUEUE_AT not in notes or not gated:
            return None
        # Someone who reactivates it early leaves only the annotations to be removed.
        return _read_parked(raw, {} if active else notes, settings)
    if not active or "Evicted" in conditions or "admission" not in raw["status"]:
        return None
    found = _read(raw, raw["status"]["admission"], settings, parked_until=None)
    if "Admitted" in conditions:
        # Kueue adds a queue's new check to what already runs, which is someone else's work.
        if not gated:
            return None
    elif found.check is None:
        return None  # Kueue may simply not have copied the queue's checks yet.
    return None if found.check and found.check["state"] in ("Retry", "Rejected") else found


def admission_note(workload: KueueWorkload) -> str:
    """What a parked Workload no longer says of itself."""
    assigned = [
        {"name": it.name, "flavors": dict(enumerate(it.flavors))} for it in workload.pod_sets
    ]
    return json.dumps({"clusterQueue": workload.cluster_queue, "podSetAssignments": assigned})


def _read_parked(raw: Json, notes: dict[str, str], settings: Settings) -> KueueWorkload:
    due = 0.0
    try:
        due = datetime.fromisoformat(notes[names.REQUEUE_AT]).timestamp()
        return _read(raw, json.loads(notes[names.ADMISSION]), settings, parked_until=due)
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError):
        # With no queue it makes no request, and returns when it is due.
        return _read(raw, {"clusterQueue": "", "podSetAssignments": ()}, settings, parked_until=due)


def _read(
    raw: Json, admission: Json, settings: Settings, *, parked_until: float | None
) -> KueueWorkload:
    metadata, resource = raw["metadata"], settings.health.gpu_resource
    assigned = {each["name"]: each for each in admission["podSetAssignments"]}
    pod_sets = []
    for each in raw["spec"]["podSets"]:
        template, count = each["template"].get("spec", {}), each["count"]
        assignment = assigned.get(each["name"], {})
        # Only partial admission makes a workload smaller. Kueue also assigns fewer to one that
        # returns with some pods finished, but those keep their ranks.
        if "minCount" in each:
            count = min(count, assignment.get("count", count))
        if count and (gpus := gpus_of(template, resource)):
            gated, needs = has_gate(template, settings.pool), needs_of(template, resource)
            flavors = tuple(sorted(set(map(str, assignment.get("flavors", {}).values()))))
            pod_sets.append(PodSet(each["name"], count, gpus, gated, needs, flavors))
    checks, own = raw.get("status", {}).get("admissionChecks", []), names.object_name(settings.pool)
    owner = _owner_reference(metadata)
    kind, name, owner_uid = _identity(metadata, owner)
    return KueueWorkload(
        workload=workload_key(metadata["namespace"], kind, name),
        owner_uid=owner_uid,
        reference=reference_to(raw, names.KUEUE_API.removeprefix("/apis/"), "Workload"),
        owner_reference=owner,
        pod_sets=tuple(pod_sets),
        priority=raw["spec"].get("priority", 0),
        cluster_queue=str(admission["clusterQueue"]),
        has_topology=any("topologyAssignment" in each for each in assigned.values()),
        checks=checks,
        check=next((each for each in checks if each["name"] == own), None),
        requeues=whole_number(metadata.get("annotations", {}).get(names.REQUEUES)) or 0,
        parked_until=parked_until,
    )


def _owner_reference(metadata: Json) -> Json | None:
    """A pod group's Workload has many owners, and none is its controller."""
    for owner in metadata.get("ownerReferences", ()):
        if owner.get("controller"):
            fields = {key: owner[key] for key in ("apiVersion", "kind", "name", "uid")}
            return {**fields, "namespace": metadata["namespace"]}
    return None


def _identity(metadata: Json, owner: Json | None) -> tuple[str, str, str]:
    if metadata.get("annotations", {}).get("kueue.x-k8s.io/is-group-workload") == "true":
        return "pods", metadata["name"], ""
    if owner is None:
        return "workload", metadata["name"], metadata["uid"]
    # Other projects have a kind named Job too.
    foreign = owner["kind"] == "Job" and owner["apiVersion"] != "batch/v1"
    return ("other-job" if foreign else owner["kind"]), owner["name"], owner["uid"]
