"""What Kueue is told."""

import math
from typing import NamedTuple

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.client.events import timestamp
from rackslice._kube.kueue.outside import Outsider, reason_note
from rackslice._kube.kueue.workloads import KueueWorkload, admission_note
from rackslice._kube.settings import Settings

_FIRST_RETRY_S = 4
_LONGEST_RETRY_S = 60


class Verdict(NamedTuple):
    """Ready, Rejected, or Requeue, for which the quota goes back."""

    state: str
    message: str
    delay_s: int | None = None


def requeue(workload: KueueWorkload, why: str, at_least_s: float = 0) -> Verdict:
    """It returns later each time."""
    delay_s = min(_FIRST_RETRY_S * 2 ** min(workload.requeues, 10), _LONGEST_RETRY_S)
    return Verdict("Requeue", why, max(delay_s, math.ceil(at_least_s)))


def activate_patch() -> Json:
    condition = {"type": "Active", "status": "True", "reason": "Active"}
    condition |= {"message": "The controller has started", "lastTransitionTime": timestamp()}
    return {"status": {"conditions": [condition]}}


def ready_patch(workload: KueueWorkload, version: int, why: str, settings: Settings) -> Json:
    """Pass this pool's check. The list is replaced whole, so the version guards the others."""
    assert workload.check is not None
    answer: Json = {"state": "Ready", "message": why}
    if workload.pod_sets:
        answer["podSetUpdates"] = [_marks(workload, name, settings) for name in workload.all_names]
    check = {**workload.check, **answer, "lastTransitionTime": timestamp()}
    checks = [check if each is workload.check else each for each in workload.checks]
    return {"metadata": {"resourceVersion": str(version)}, "status": {"admissionChecks": checks}}


def deactivate_patch(workload: KueueWorkload, pool: str, verdict: Verdict) -> Json:
    """Have Kueue evict the workload. With a delay it is parked, and otherwise it stays out.

    After a check's own Rejected, Kueue would never queue it again, however its owner mended it.
    """
    notes: Json = {names.REQUEUE_AT: None, names.REASON: reason_note(pool, verdict.message)}
    if verdict.delay_s is not None:
        notes |= {
            names.POOL_LABEL: pool,
            names.REQUEUE_AT: timestamp(after_s=verdict.delay_s),
            names.REQUEUES: str(workload.requeues + 1),
            names.ADMISSION: admission_note(workload),
        }
    return {
        "metadata": {"uid": workload.reference["uid"], "annotations": notes},
        "spec": {"active": False},
    }


def reactivate_patch(uid: str) -> Json:
    notes = dict.fromkeys((names.POOL_LABEL, names.REQUEUE_AT, names.ADMISSION, names.REASON))
    return {"metadata": {"uid": uid, "annotations": notes}, "spec": {"active": True}}


def topology_patch(workload: Outsider, version: int) -> list[Json]:
    """Take back what it asks of Kueue's own placement. Kueue does not compare these fields."""
    guard = {"op": "replace", "path": "/metadata/resourceVersion", "value": str(version)}
    return [guard, *({"op": "remove", "path": path} for path in workload.topology_paths)]


def _marks(workload: KueueWorkload, pod_set: str, settings: Settings) -> Json:
    """What Kueue adds to the pods: a label for the webhook, and where they belong."""
    marks: Json = {"name": pod_set}
    if settings.has_webhook and any(each.name == pod_set for each in workload.pod_sets):
        marks["labels"] = {names.POOL_LABEL: settings.pool}
    if workload.workload.split("/")[1] == "workload":
        own = workload.reference["name"]
        marks["annotations"] = {names.ROLE: pod_set, names.KUEUE_WORKLOAD: own}
    return marks
