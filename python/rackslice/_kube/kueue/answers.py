"""What Kueue is told."""

import math
from typing import NamedTuple

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.client.events import timestamp
from rackslice._kube.kueue.workloads import KueueWorkload, admission_note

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


def answer_patch(workload: KueueWorkload, version: int, verdict: Verdict) -> Json:
    """Set this pool's check. The list is replaced whole, so the version guards the others."""
    assert workload.check is not None
    answer = {"state": verdict.state, "message": verdict.message[:1000]}
    check = {**workload.check, **answer, "lastTransitionTime": timestamp()}
    checks = [check if each is workload.check else each for each in workload.checks]
    return {"metadata": {"resourceVersion": str(version)}, "status": {"admissionChecks": checks}}


def deactivate_patch(workload: KueueWorkload, delay_s: int | None) -> Json:
    """Have Kueue evict the workload. With a delay it is parked, and otherwise it stays out."""
    notes: Json = {names.REQUEUE_AT: None}
    if delay_s is not None:
        notes = {
            names.REQUEUE_AT: timestamp(after_s=delay_s),
            names.REQUEUES: str(workload.requeues + 1),
            names.ADMISSION: admission_note(workload),
        }
    return {
        "metadata": {"uid": workload.reference["uid"], "annotations": notes},
        "spec": {"active": False},
    }


def reactivate_patch(workload: KueueWorkload) -> Json:
    notes = {names.REQUEUE_AT: None, names.ADMISSION: None}
    metadata = {"uid": workload.reference["uid"], "annotations": notes}
    return {"metadata": metadata, "spec": {"active": True}}
