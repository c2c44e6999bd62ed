"""A Pod, cut down to what placement needs, and the patches that pin and detach one."""

import copy
from dataclasses import dataclass

from kubernetes.utils import parse_quantity

from rackslice._kube import names
from rackslice._kube.client.api import Json
from rackslice._kube.settings import Settings

_JOBSET = "jobset.sigs.k8s.io/"
_GROUP = "kueue.x-k8s.io/pod-group-name"
_GROUP_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"
# Without the first two the Job controller lets go of a pod. Services select on the others, and
# must not publish two addresses for one rank.
_OWNERSHIP_LABELS = (
    "batch.kubernetes.io/controller-uid",
    "controller-uid",
    "batch.kubernetes.io/job-name",
    "job-name",
    _JOBSET + "jobset-name",
)


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod of this pool, or anyone's pod that holds GPUs."""

    namespace: str
    name: str
    uid: str
    gpus: int
    node: str | None
    """Where it is bound, or else pinned."""
    bound: bool
    phase: str
    unschedulable: str | None
    grace_s: int
    terminating: bool
    workload: str | None
    """Such as "team/job/pretrain"; None for a pod that is not this pool's."""
    owner_uid: str
    gates: int
    """How many scheduling gates it has; 0 once this pool's is gone."""
    retired: bool
    replicated_job: str
    job_index: int
    index: int | None
    rank: int | None
    """Written when it was pinned."""
    annotations: dict[str, str]
    affinity: Json | None

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def live(self) -> bool:
        return not self.ended and not self.terminating

    @property
    def occupies(self) -> bool:
        """Whether its node's GPUs are, or are about to be, in its use."""
        return bool(self.gpus and self.node) and (self.live or (self.bound and not self.ended))


def workload_key(namespace: str, kind: str, name: str) -> str:
    """A workload's name in the scheduler."""
    return f"{namespace}/{kind.lower()}/{name}"


def whole_number(text: str | None) -> int | None:
    """The number in a label or annotation, which anyone may have written."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None


def has_gate(spec: Json, pool: str) -> bool:
    return {"name": names.gate(pool)} in spec.get("schedulingGates", ())


def gpus_of(spec: Json, resource: str) -> int:
    """What kube-scheduler counts: containers and sidecars, or an init container if it is larger."""

    def asked(container: Json) -> int:
        resources = container.get("resources", {})
        amount = resources.get("requests", {}).get(resource)
        try:
            return max(
                0, int(parse_quantity(amount or resources.get("limits", {}).get(resource, 0)))
            )
        except (ValueError, ArithmeticError):
            return 0

    sidecars = peak = 0
    for container in spec.get("initContainers", ()):
        peak = max(peak, sidecars + asked(container))
        if container.get("restartPolicy") == "Always":
            sidecars += asked(container)
    return max(peak, sidecars + sum(map(asked, spec.get("containers", ()))))


def own_annotations(metadata: Json) -> dict[str, str]:
    """The annotations that speak to this controller, with Kueue's spellings translated."""
    given = metadata.get("annotations") or {}
    kueue = {ours: given[key] for key, ours in names.KUEUE_SPELLINGS.items() if key in given}
    return kueue | {key: value for key, value in given.items() if key.startswith("rackslice.io/")}


def read_pod(raw: Json, settings: Settings) -> Pod | None:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    gpus = gpus_of(spec, settings.health.gpu_resource)
    gated = has_gate(spec, settings.pool)
    owner = _owner(metadata) if gated else _pinned_owner(annotations, settings.pool)
    if owner is None and not (gpus and spec.get("nodeName")):
        return None
    kind, name, owner_uid = owner or ("", "", "")
    pinned = owner is not None and not gated
    waiting = (each for each in status.get("conditions", ()) if each["type"] == "PodScheduled")
    refused = next((each for each in waiting if each.get("reason") == "Unschedulable"), None)
    index_label = annotations.get(_GROUP_INDEX + "-label", _GROUP_INDEX)
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        gpus=gpus,
        node=spec.get("nodeName") or (annotations.get(names.NODE) if pinned else None),
        bound=bool(spec.get("nodeName")),
        phase=status.get("phase", "Pending"),
        unschedulable=refused.get("message", "") if refused else None,
        grace_s=metadata.get(
            "deletionGracePeriodSeconds", spec.get("terminationGracePeriodSeconds", 30)
        ),
        terminating="deletionTimestamp" in metadata,
        workload=workload_key(metadata["namespace"], kind, name) if owner else None,
        owner_uid=owner_uid,
        gates=len(spec["schedulingGates"]) if gated else 0,
        retired=names.RETIRED in annotations,
        replicated_job=labels.get(_JOBSET + "replicatedjob-name", ""),
        job_index=whole_number(labels.get(_JOBSET + "job-index")) or 0,
        index=whole_number(annotations.get(_JOB_INDEX) or labels.get(index_label)),
        rank=whole_number(annotations.get(names.RANK)) if pinned else None,
        annotations=own_annotations(metadata) if kind in ("pods", "pod") else {},
        affinity=spec.get("affinity", {}).get("nodeAffinity") if gated else None,
    )


def _owner(metadata: Json) -> tuple[str, str, str]:
    """The kind, name and UID of a gated pod's workload. A group of pods has no UID."""
    labels = metadata.get("labels", {})
    if _JOBSET + "jobset-name" in labels:
        return "jobset", labels[_JOBSET + "jobset-name"], labels.get(_JOBSET + "jobset-uid", "")
    for owner in metadata.get("ownerReferences", ()):
        if owner.get("controller") and (owner["apiVersion"], owner["kind"]) == ("batch/v1", "Job"):
            return "job", owner["name"], owner["uid"]
    if _GROUP in labels:
        return "pods", labels[_GROUP], ""
    return "pod", metadata["name"], metadata["uid"]


def _pinned_owner(annotations: dict[str, str], pool: str) -> tuple[str, str, str] | None:
    """As `_owner`, from the pin's own note, which outlives detaching."""
    match annotations.get(names.WORKLOAD, "").split("/"):
        case [its_pool, kind, name, uid] if its_pool == pool:
            return kind, name, uid
    return None


def ungate_patch(pod: Pod) -> Json:
    """For a pod whose only gate is this pool's. The UID keeps it off a namesake."""
    return {"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": None}}


def pin_patch(pod: Pod, pool: str, rank: int, node: str) -> Json:
    """Ungate the pod for one node. Terms are alternatives, so every one of them must name it."""
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = copy.deepcopy((pod.affinity or {}).get(required, {}).get("nodeSelectorTerms")) or [{}]
    for term in terms:
        pin = {"key": "metadata.name", "operator": "In", "values": [node]}
        term.setdefault("matchFields", []).append(pin)
    kind_and_name = str(pod.workload).partition("/")[2]
    patch = ungate_patch(pod)
    patch["metadata"]["annotations"] = {
        names.NODE: node,
        names.RANK: str(rank),
        names.WORKLOAD: f"{pool}/{kind_and_name}/{pod.owner_uid}",
    }
    patch["spec"]["affinity"] = {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}
    return patch


def detach_patch(pod: Pod) -> Json:
    """Take a pod from its Job, which then replaces it at once and counts no failure."""
    labels = dict.fromkeys(_OWNERSHIP_LABELS)
    return {"metadata": {"uid": pod.uid, "labels": labels, "annotations": {names.RETIRED: "true"}}}
