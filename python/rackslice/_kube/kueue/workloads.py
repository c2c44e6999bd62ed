"""Kueue's Workload, cut down: a claim on quota."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.devices import CountGpus
from rackslice._kube.kinds.kind import (
    Numbering,
    reference_to,
    template_annotations,
    true_conditions,
)
from rackslice._kube.kueue.identity import whose
from rackslice._kube.kueue.outside import Outsider, idle_of, read_outsider, seconds_of
from rackslice._kube.needs import Needs, needs_of
from rackslice._kube.settings import Settings
from rackslice._kube.specs import has_gate
from rackslice._reconcile.requests import whole_number
from rackslice._reconcile.status import Idle


@dataclass(frozen=True, slots=True)
class PodSet:
    """The pods of one template, if they use GPUs."""

    name: str
    count: int
    gpus: int
    gated: bool
    needs: Needs
    flavors: tuple[str, ...]
    annotations: dict[str, str]
    numbering: Numbering
    replicas: int
    finished: int
    """How many of its places no pod will take again."""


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
    has_owner: bool
    """It belongs to a known kind, which replaces a pod that has gone."""
    pod_sets: tuple[PodSet, ...]
    all_names: tuple[str, ...]
    """Of its pod sets, with GPUs or without."""
    is_elastic: bool
    duration_s: int | None
    priority: int
    cluster_queue: str
    has_topology: bool
    checks: list[Json]
    check: Json | None
    """The state of this pool's AdmissionCheck; None if the ClusterQueue does not list it."""
    requeues: int
    parked_until: float | None
    """The earliest time for its return."""
    idle: Idle | None
    has_reason: bool
    """It bears a note of why it was parked or rejected."""

    @property
    def key(self) -> str:
        return f"{self.reference['namespace']}/{self.reference['name']}"

    @property
    def size(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)

    @property
    def pending(self) -> bool:
        """Kueue waits for this controller's answer."""
        return self.check is not None and self.check["state"] == "Pending"


def read_workload(
    raw: Json, settings: Settings, count: CountGpus
) -> KueueWorkload | Outsider | None:
    return _read_claim(raw, settings, count) or read_outsider(raw, settings.pool)


def _read_claim(raw: Json, settings: Settings, count: CountGpus) -> KueueWorkload | None:
    spec, conditions, pool = raw["spec"], true_conditions(raw), settings.pool
    notes, active = raw["metadata"].get("annotations", {}), spec.get("active", True)
    gated = any(has_gate(each["template"].get("spec", {}), pool) for each in spec["podSets"])
    read = partial(_read, raw, settings, count)
    if "Finished" in conditions:
        return None
    if "QuotaReserved" not in conditions:
        if names.REQUEUE_AT not in notes or not (gated or notes.get(names.POOL_LABEL) == pool):
            return None
        due = 0.0
        # Someone who reactivates it early leaves only the annotations to be removed.
        if not active:
            with suppress(KeyError, ValueError, TypeError, AttributeError, OverflowError):
                due = seconds_of(notes[names.REQUEUE_AT])
                return read(json.loads(notes[names.ADMISSION]), due)
        # With no queue it makes no request, and returns when it is due.
        return read({"clusterQueue": "", "podSetAssignments": ()}, due)
    if not active or "Evicted" in conditions or "admission" not in raw["status"]:
        return None
    checks = raw["status"].get("admissionChecks", ())
    check: Json = next((each for each in checks if each["name"] == names.object_name(pool)), {})
    if "Admitted" in conditions:
        # Kueue adds a queue's new check to what already runs, which is someone else's work. So
        # is a pod that the webhook gated, and that Kueue gave a flavor without the check.
        is_pods = whose(raw["metadata"]).key.split("/")[1] in ("pod", "pods")
        by_webhook = settings.has_webhook and is_pods and check.get("state") != "Ready"
        if not check.get("podSetUpdates") and (by_webhook or not gated):
            return None
    elif not check:
        return None  # Kueue may simply not have copied the queue's checks yet.
    is_refused = check.get("state") in ("Retry", "Rejected")
    return None if is_refused else read(raw["status"]["admission"], None)


def admission_note(workload: KueueWorkload) -> str:
    """What a parked Workload no longer says of itself."""
    assigned = [
        {"name": it.name, "flavors": dict(enumerate(it.flavors))} for it in workload.pod_sets
    ]
    return json.dumps({"clusterQueue": workload.cluster_queue, "podSetAssignments": assigned})


def _read(
    raw: Json, settings: Settings, count: CountGpus, admission: Json, parked_until: float | None
) -> KueueWorkload:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    assigned = {each["name"]: each for each in admission["podSetAssignments"]}
    finished = {each["name"]: each["count"] for each in status.get("reclaimablePods", ())}
    pod_sets = (
        _pod_set(each, assigned.get(each["name"], {}), gpus, finished, settings)
        for each in spec["podSets"]
        if (gpus := count(metadata["namespace"], each["template"]))
    )
    checks, own = status.get("admissionChecks", []), names.object_name(settings.pool)
    owner, notes = whose(metadata), metadata.get("annotations", {})
    return KueueWorkload(
        workload=owner.key,
        owner_uid=owner.uid,
        reference=reference_to(raw, names.KUEUE_API.removeprefix("/apis/"), "Workload"),
        owner_reference=owner.reference,
        has_owner=bool(owner.kind and owner.kind.hints),
        pod_sets=tuple(each for each in pod_sets if each.count),
        all_names=tuple(each["name"] for each in spec["podSets"]),
        is_elastic=notes.get(names.KUEUE_ELASTIC) == "true",
        duration_s=spec.get("maximumExecutionTimeSeconds"),
        priority=spec.get("priority", 0),
        cluster_queue=str(admission["clusterQueue"]),
        has_topology=any("topologyAssignment" in each for each in assigned.values()),
        checks=checks,
        check=next((each for each in checks if each["name"] == own), None),
        requeues=whole_number(notes.get(names.REQUEUES)) or 0,
        parked_until=parked_until,
        idle=idle_of(raw, settings.pool),
        has_reason=names.REASON in notes,
    )


def _pod_set(
    raw: Json, assignment: Json, gpus: int, finished: dict[str, int], settings: Settings
) -> PodSet:
    template, count, request = raw["template"], raw["count"], raw.get("topologyRequest", {})
    # Only partial admission makes a workload smaller. Kueue also assigns fewer to one that
    # returns with some pods finished, but those keep their ranks.
    if "minCount" in raw:
        count = min(count, int(assignment.get("count") or count))
    notes = (template.get("metadata") or {}).get("annotations") or {}
    first = whole_number(notes.get("kueue.x-k8s.io/pod-index-offset")) or 0
    return PodSet(
        name=raw["name"],
        count=count,
        gpus=gpus,
        gated=has_gate(template["spec"], settings.pool),
        needs=needs_of(template["spec"], settings.health.gpu_resource),
        flavors=tuple(sorted(set(map(str, assignment.get("flavors", {}).values())))),
        annotations=template_annotations(template),
        numbering=Numbering(request.get("podIndexLabel"), request.get("subGroupIndexLabel"), first),
        replicas=request.get("subGroupCount") or 1,
        finished=finished.get(raw["name"], 0),
    )
