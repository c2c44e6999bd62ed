"""A Kueue Workload that asks the scheduler for nothing now, and what became of it."""

import json
from datetime import datetime
from typing import NamedTuple

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.client.events import timestamp
from rackslice._kube.kinds.kind import true_conditions
from rackslice._kube.kueue.identity import whose
from rackslice._reconcile.status import Idle

# Kueue admits no Workload with one of these to a flavor that has no topology.
_TOPOLOGY_FIELDS = (
    *("required", "preferred", "unconstrained", "podSetGroupName", "podSetSliceSize"),
    *("podSetSliceRequiredTopology", "podsetSliceRequiredTopologyConstraints"),
)
_SENT_BACK = frozenset(("Evicted", "Retry", "Rejected"))


class Outsider(NamedTuple):
    """It waits for quota, was rejected, or runs without this pool's say."""

    workload: str
    key: str
    local_queue: str
    idle: Idle | None
    """None if it runs."""
    topology_paths: tuple[str, ...]
    """Its requests to Kueue's own placement. The annotations that they came from stay."""


def read_outsider(raw: Json, pool: str) -> Outsider | None:
    metadata, spec, conditions = raw["metadata"], raw["spec"], true_conditions(raw)
    # It stays Admitted for a moment after it has been sent back.
    answers = {it["state"] for it in raw.get("status", {}).get("admissionChecks", ())}
    is_sent_back = not spec.get("active", True) or (answers | conditions) & _SENT_BACK
    is_admitted = "Admitted" in conditions and not is_sent_back
    idle = None if is_admitted else idle_of(raw, pool)
    if "Finished" in conditions or not (idle or is_admitted):
        return None
    paths = tuple(
        f"/spec/podSets/{index}/topologyRequest/{field}"
        for index, pod_set in enumerate(spec["podSets"])
        for field in _TOPOLOGY_FIELDS
        if field in pod_set.get("topologyRequest", ()) and "QuotaReserved" not in conditions
    )
    namespace = metadata["namespace"]
    queue = f"{namespace}/{spec.get('queueName', '')}"
    return Outsider(whose(metadata).key, f"{namespace}/{metadata['name']}", queue, idle, paths)


def reason_note(pool: str, why: str) -> str:
    """An annotation that keeps the reason, as Kueue forgets a check's message when it evicts."""
    return json.dumps({"pool": pool, "since": timestamp(), "why": why[:1000]})


def idle_of(raw: Json, pool: str) -> Idle | None:
    """If it is "parked" or "rejected" by this pool, "unadmitted" by Kueue, or "waiting" here."""
    metadata, status, conditions = raw["metadata"], raw.get("status", {}), true_conditions(raw)
    notes, key = metadata.get("annotations", {}), whose(metadata).key
    if "Finished" in conditions:
        return None
    if not raw["spec"].get("active", True):
        try:
            note = json.loads(notes[names.REASON])
            state = "parked" if names.REQUEUE_AT in notes else "rejected"
            idle = Idle(key, state, str(note["why"])[:1000], seconds_of(note["since"]))
            return idle if note["pool"] == pool else None
        except (KeyError, ValueError, TypeError, OverflowError):
            return None
    found = (it for it in status.get("conditions", ()) if it["type"] == "QuotaReserved")
    quota: Json = next(found, {})
    since = seconds_of(quota.get("lastTransitionTime") or metadata["creationTimestamp"])
    if "QuotaReserved" not in conditions:
        return Idle(
            key, "unadmitted", quota.get("message", "Kueue has not got to it")[:1000], since
        )
    checks = {(it["name"], it["state"]) for it in status.get("admissionChecks", ())}
    if (names.object_name(pool), "Pending") in checks and conditions.isdisjoint(
        ("Admitted", "Evicted")
    ):
        return Idle(key, "waiting", "the controller has not placed it yet", since)
    return None


def seconds_of(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
