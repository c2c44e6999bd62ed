"""Kueue's objects, cut down. Its Workload is a `Ticket` here: a claim on quota."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from rackslice._kube import names
from rackslice._kube.client.api import Json
from rackslice._kube.owners import reference_to
from rackslice._kube.pods import gpus_of, has_gate, whole_number, workload_key
from rackslice._kube.settings import Settings


@dataclass(frozen=True, slots=True)
class PodSet:
    """Like pods that use GPUs."""

    count: int
    gpus: int
    gated: bool
    node_selector: dict[str, str]


@dataclass(frozen=True, slots=True)
class Ticket:
    """A Workload that holds quota, and that Kueue has not evicted."""

    workload: str
    owner_uid: str
    reference: Json
    pod_sets: tuple[PodSet, ...]
    priority: int
    cluster_queue: str
    has_topology: bool
    checks: list[Json]
    check: Json | None
    """The state of this pool's AdmissionCheck; None if the ClusterQueue does not list it."""
    requeues: int = 0
    owner_reference: Json | None = None

    @property
    def key(self) -> str:
        return f"{self.reference['namespace']}/{self.reference['name']}"

    @property
    def path(self) -> str:
        return _path(self.reference)

    @property
    def size(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)

    @property
    def pending(self) -> bool:
        """Kueue waits for this controller's answer."""
        return self.check is not None and self.check["state"] == "Pending"


@dataclass(frozen=True, slots=True)
class Parked:
    """A Workload that has given its quota back, and waits to rejoin its queue.

    It is deactivated meanwhile. An AdmissionCheck's Retry would not do: with a delay, Kueue 0.17
    evicts only when the delay is over, and without one, the same Workload takes the quota again.
    """

    path: str
    uid: str
    due: float


@dataclass(frozen=True, slots=True)
class Queue:
    """A ClusterQueue."""

    name: str
    protected: bool
    max_priority: str | None


@dataclass(frozen=True, slots=True)
class Check:
    """The pool's AdmissionCheck. Kueue admits nothing to its queues until it is active."""

    active: bool


def _path(metadata: Json) -> str:
    return f"{names.KUEUE_API}/namespaces/{metadata['namespace']}/workloads/{metadata['name']}"


def _true_conditions(raw: Json) -> set[str]:
    conditions = raw.get("status", {}).get("conditions", ())
    return {each["type"] for each in conditions if each["status"] == "True"}


def read_workload(raw: Json, settings: Settings) -> Ticket | Parked | None:
    metadata, active = raw["metadata"], raw["spec"].get("active", True)
    conditions = _true_conditions(raw)
    if "Finished" in conditions:
        return None
    if "QuotaReserved" in conditions:
        return _ticket(raw, settings) if active and "Evicted" not in conditions else None
    due = metadata.get("annotations", {}).get(names.REQUEUE_AT)
    templates = (each["template"].get("spec", {}) for each in raw["spec"]["podSets"])
    if due is None or not any(has_gate(template, settings.pool) for template in templates):
        return None
    try:
        # Someone who reactivates it early leaves only the annotation to be removed.
        due_s = 0 if active else datetime.fromisoformat(due).timestamp()
    except (ValueError, OverflowError):
        due_s = 0
    return Parked(_path(metadata), metadata["uid"], due_s)


def _ticket(raw: Json, settings: Settings) -> Ticket | None:
    spec, status = raw["spec"], raw["status"]
    if "admission" not in status:
        return None
    checks = status.get("admissionChecks", [])
    check = next(
        (each for each in checks if each["name"] == names.object_name(settings.pool)), None
    )
    templates = {each["name"]: each["template"].get("spec", {}) for each in spec["podSets"]}
    if "Admitted" in _true_conditions(raw):
        # Kueue adds a queue's new check to what already runs, which is someone else's work.
        if not any(has_gate(template, settings.pool) for template in templates.values()):
            return None
    elif check is None:
        return None  # Kueue may simply not have copied the queue's checks yet.
    if check and check["state"] in ("Retry", "Rejected"):
        return None

    assigned = {each["name"]: each for each in status["admission"]["podSetAssignments"]}
    pod_sets = []
    for each in spec["podSets"]:
        template, count = templates[each["name"]], each["count"]
        # Only partial admission makes a workload smaller. Kueue also assigns fewer to one that
        # returns with some pods finished, but those keep their ranks.
        if "minCount" in each:
            count = min(count, assigned.get(each["name"], each).get("count", count))
        if count and (gpus := gpus_of(template, settings.health.gpu_resource)):
            gated = has_gate(template, settings.pool)
            pod_sets.append(PodSet(count, gpus, gated, template.get("nodeSelector", {})))
    owner = _owner_reference(raw["metadata"])
    kind, name, owner_uid = _identity(raw["metadata"], owner)
    return Ticket(
        workload=workload_key(raw["metadata"]["namespace"], kind, name),
        owner_uid=owner_uid,
        reference=reference_to(raw, names.KUEUE_API.removeprefix("/apis/"), "Workload"),
        pod_sets=tuple(pod_sets),
        priority=spec.get("priority", 0),
        cluster_queue=status["admission"]["clusterQueue"],
        has_topology=any("topologyAssignment" in each for each in assigned.values()),
        checks=checks,
        check=check,
        owner_reference=owner,
        requeues=whole_number(raw["metadata"].get("annotations", {}).get(names.REQUEUES)) or 0,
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


def read_queue(raw: Json) -> Queue:
    metadata = raw["metadata"]
    marks = {**metadata.get("annotations", {}), **metadata.get("labels", {})}
    return Queue(
        metadata["name"], marks.get(names.PROTECTED) == "true", marks.get(names.MAX_PRIORITY)
    )


def read_check(raw: Json) -> Check:
    return Check("Active" in _true_conditions(raw))


def timestamp(*, after_s: float = 0) -> str:
    return (datetime.now(UTC) + timedelta(seconds=after_s)).strftime("%Y-%m-%dT%H:%M:%SZ")


def activate_patch() -> Json:
    condition = {"type": "Active", "status": "True", "reason": "Active"}
    condition |= {"message": "The controller has started", "lastTransitionTime": timestamp()}
    return {"status": {"conditions": [condition]}}


def answer_patch(ticket: Ticket, version: int, state: str, message: str) -> Json:
    """Set this pool's check. The list is replaced whole, so the version guards the others."""
    assert ticket.check is not None
    check = {**ticket.check, "state": state, "message": message, "lastTransitionTime": timestamp()}
    checks = [check if each is ticket.check else each for each in ticket.checks]
    return {"metadata": {"resourceVersion": str(version)}, "status": {"admissionChecks": checks}}


def deactivate_patch(ticket: Ticket, delay_s: int | None) -> Json:
    """Have Kueue evict the workload. With a delay it is parked, and otherwise it stays out."""
    notes: Json = {names.REQUEUE_AT: None}
    if delay_s is not None:
        notes = {
            names.REQUEUE_AT: timestamp(after_s=delay_s),
            names.REQUEUES: str(ticket.requeues + 1),
        }
    return {
        "metadata": {"uid": ticket.reference["uid"], "annotations": notes},
        "spec": {"active": False},
    }


def reactivate_patch(parked: Parked) -> Json:
    metadata = {"uid": parked.uid, "annotations": {names.REQUEUE_AT: None}}
    return {"metadata": metadata, "spec": {"active": True}}
