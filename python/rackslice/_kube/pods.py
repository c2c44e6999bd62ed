"""A Pod, cut down to what placement needs, and the patches that pin and detach one."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.devices import CountGpus
from rackslice._kube.kinds import KINDS, pods
from rackslice._kube.kinds.kind import Identity, true_conditions
from rackslice._kube.settings import Settings
from rackslice._kube.specs import Amounts, has_gate, own_annotations, requests_of, workload_key
from rackslice._reconcile.requests import whole_number

_ENDED = ("Succeeded", "Failed")
# Why a kubelet turns away a pod that is bound to it, besides "OutOfcpu" and the like.
_REFUSALS = (
    *("UnexpectedAdmissionError", "TopologyAffinityError", "SMTAlignmentError"),
    *("NodeAffinity", "AppArmor", "SysctlForbidden", "OutOf"),
)
OWN_FAULTS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")
"""Why a container waits, where the cause is more likely its workload than its node."""
# An image of many gigabytes takes minutes to arrive, and would on the next node too.
_PULL_TIMEOUTS = 5
_OWNERSHIP_LABELS = frozenset(label for kind in KINDS for label in kind.ownership_labels)


class Bystander(NamedTuple):
    """A pod without GPUs, which matters only for what it takes of its node."""

    node: str
    requests: Amounts


class Delay(NamedTuple):
    """Why a pod has not started, and how many bind time-outs to wait before it loses its node."""

    why: str
    timeouts: int


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod that has this pool's gate, or has GPUs, or is Kueue's and is being deleted."""

    namespace: str
    name: str
    uid: str
    gpus: int
    requests: Amounts
    node: str | None
    """Where it is bound, or else where it says that it is pinned."""
    bound: bool
    ip: str | None
    phase: str
    live: bool
    """It has not ended, and is not being deleted."""
    terminating: bool
    evicted: bool
    """Kubernetes is taking it off its node, as for kubectl drain."""
    delay: Delay | None
    grace_s: int
    finalizers: tuple[str, ...]
    workload: str
    """Such as "team/job/pretrain". Only a record says that this is one of the pool's."""
    identity: Identity
    gates: int
    """How many scheduling gates it has; 0 once this pool's is gone."""
    missed_webhook: bool
    """Kueue still holds it, but it was made while the webhook was away, and lacks the gate."""
    detachable: bool
    """Its owner would count its end as a failure."""
    numbers: dict[str, int]
    """Its labels that may say which rank it is, while it waits."""
    pinned: bool
    """It says that this pool's controller pinned it."""
    retired: bool
    """It has been detached from its owner, so only the controller will delete it."""
    rank: int | None
    annotations: dict[str, str]
    affinity: Json | None

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def waits(self) -> bool:
        """Whether it is yet to be given a rank's node."""
        return bool(self.gates or self.missed_webhook) and bool(self.gpus) and self.live

    @property
    def ended(self) -> bool:
        return self.phase in _ENDED

    @property
    def occupies(self) -> bool:
        """Whether its node's GPUs are, or may soon be, in its use."""
        return bool(self.gpus and self.node) and (self.live or (self.bound and not self.ended))


def read_pod(raw: Json, settings: Settings, count: CountGpus) -> Pod | Bystander | None:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    annotations, node = metadata.get("annotations", {}), spec.get("nodeName")
    phase, requests = status.get("phase", "Pending"), requests_of(spec)
    gated, labels = has_gate(spec, settings.pool), metadata.get("labels", {})
    noted = None if gated else _noted_identity(annotations, settings.pool)
    is_held = {"name": names.KUEUE_GATE} in spec.get("schedulingGates", ())
    missed_webhook = settings.has_webhook and is_held and not gated and not noted
    matters = gated or missed_webhook or noted or (node and phase not in _ENDED)
    gpus = count(metadata["namespace"], raw) if matters else 0
    terminating = "deletionTimestamp" in metadata
    if not (gated or gpus or (terminating and node and names.KUEUE_POD_SET in labels)):
        return Bystander(node, requests) if node and phase not in _ENDED else None
    identity = _identity(metadata, noted)
    numbers = ((key, whole_number(text)) for key, text in labels.items() if gated or missed_webhook)
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        gpus=gpus,
        requests=requests,
        node=node or (annotations.get(names.NODE, "")[:253] or None if noted else None),
        bound=bool(node),
        ip=status.get("podIP"),
        phase=phase,
        live=not terminating and phase not in _ENDED,
        terminating=terminating,
        evicted=terminating and "DisruptionTarget" in true_conditions(raw),
        delay=_delay(status, phase, bound=bool(node)),
        grace_s=metadata.get(
            "deletionGracePeriodSeconds", spec.get("terminationGracePeriodSeconds", 30)
        ),
        finalizers=tuple(metadata.get("finalizers") or ()),
        workload=workload_key(metadata["namespace"], identity.kind, identity.name),
        identity=identity,
        gates=len(spec["schedulingGates"]) if gated else 0,
        missed_webhook=missed_webhook,
        detachable=not _OWNERSHIP_LABELS.isdisjoint(labels),
        numbers={key: number for key, number in numbers if number is not None},
        pinned=noted is not None,
        retired=names.RETIRED in annotations,
        rank=whole_number(annotations.get(names.RANK)) if noted else None,
        annotations=own_annotations(metadata) if identity.kind in pods.NAMES else {},
        affinity=spec.get("affinity", {}).get("nodeAffinity") if gated or missed_webhook else None,
    )


def _identity(metadata: Json, noted: Identity | None) -> Identity:
    annotations = metadata.get("annotations", {})
    if names.ROLE in annotations and names.KUEUE_WORKLOAD in annotations:
        name, role = annotations[names.KUEUE_WORKLOAD][:253], annotations[names.ROLE][:253]
        return Identity("workload", name, "", role)
    # Anyone can write an annotation, so the pin's note counts only where nothing else is left.
    found = (kind.identify(metadata) for kind in KINDS if kind.identify)
    return next(filter(None, found), noted) or Identity("pod", metadata["name"], metadata["uid"])


def _noted_identity(annotations: dict[str, str], pool: str) -> Identity | None:
    """From the pin's own note, which outlives detaching."""
    match annotations.get(names.WORKLOAD, "")[:1000].split("/"):
        case [its_pool, kind, name, uid] if its_pool == pool:
            return Identity(kind, name, uid)
    return None


def _delay(status: Json, phase: str, *, bound: bool) -> Delay | None:
    if phase == "Failed" and status.get("reason", "").startswith(_REFUSALS):
        return Delay(f"{status['reason']}: {status.get('message', '')}"[:500], 0)
    if phase != "Pending":
        return None
    if not bound:
        refusals = (
            it for it in status.get("conditions", ()) if it.get("reason") == "Unschedulable"
        )
        return next((Delay(each.get("message", "")[:500], 1) for each in refusals), None)
    if "startTime" not in status:
        return Delay("the kubelet has not taken up its pod", 1)
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    states = [container.get("state", {}) for container in containers]
    if any("running" in state for state in states):
        return None
    reasons = (state["waiting"].get("reason") for state in states if "waiting" in state)
    return Delay(next(filter(None, reasons), "its containers are not created"), _PULL_TIMEOUTS)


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
    kind, name, uid = pod.identity[:3]
    patch: Json = (
        {"metadata": {"uid": pod.uid}, "spec": {}} if pod.missed_webhook else ungate_patch(pod)
    )
    patch["metadata"]["annotations"] = {
        names.NODE: node,
        names.RANK: str(rank),
        names.WORKLOAD: f"{pool}/{kind}/{name}/{uid}",
    }
    patch["spec"]["affinity"] = {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}
    return patch


def detach_patch(pod: Pod) -> Json:
    """Take a pod from its owner, which then replaces it at once and counts no failure.

    A Job that is deleted the next moment would never find the pod to remove its finalizer. And
    Kueue holds an elastic Job's new pod back for as long as the old one names the same Workload.
    """
    forgotten = dict.fromkeys((names.KUEUE_WORKLOAD, "kueue.x-k8s.io/workload-slice-name"))
    patch = untrack_patch(pod)
    patch["metadata"]["labels"] = dict.fromkeys(sorted(_OWNERSHIP_LABELS))
    patch["metadata"]["annotations"] = {names.RETIRED: "true", **forgotten}
    return patch


def untrack_patch(pod: Pod) -> Json:
    """Let a Job's pod vanish though no kubelet says that it has ended, which its Job may await."""
    others = [name for name in pod.finalizers if name != "batch.kubernetes.io/job-tracking"]
    return {"metadata": {"uid": pod.uid, "finalizers": others}}
