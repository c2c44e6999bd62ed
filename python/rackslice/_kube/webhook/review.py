"""What the webhook does to a new pod or Job."""

from collections.abc import Callable

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.client.api import Api
from rackslice._kube.kinds import KINDS
from rackslice._kube.settings import Settings
from rackslice._kube.specs import gpus_of, has_gate

_TIMEOUT_S = 2


class Reviewer:
    """Used by many threads."""

    def __init__(self, api: Api, serves: Callable[[str], bool], settings: Settings) -> None:
        self._api = api
        self._serves = serves
        self._settings = settings

    def patches(self, namespace: str, raw: Json) -> list[Json]:
        """Raises `ApiError` if its owner cannot be looked up."""
        metadata, spec = raw.get("metadata", {}), raw["spec"]
        is_pod = raw["kind"] == "Pod"
        patches = _gate(spec, self._settings.pool) if is_pod else _ignore_disruptions(spec)
        if not patches or metadata.get("labels", {}).get(names.POOL_LABEL) == self._settings.pool:
            return patches
        pod = spec if is_pod else spec["template"]["spec"]
        may_use_gpus = gpus_of(pod, self._settings.health.gpu_resource) or pod.get("resourceClaims")
        is_ours = may_use_gpus and self._serves(f"{namespace}/{self._queue(namespace, metadata)}")
        return patches if is_ours else []

    def _queue(self, namespace: str, metadata: Json) -> str:
        """Its own, or its owner's. That may be too new for a watch to show."""
        queue = metadata.get("labels", {}).get(names.KUEUE_QUEUE, "")
        for kind in KINDS:
            if not queue and kind.owner_name and (name := kind.owner_name(metadata)):
                owner = self._api.find(f"{kind.path(namespace)}/{name}", timeout_s=_TIMEOUT_S)
                queue = owner and owner["metadata"].get("labels", {}).get(names.KUEUE_QUEUE)
        return str(queue)


def _gate(spec: Json, pool: str) -> list[Json]:
    gates = [*spec.get("schedulingGates", ()), {"name": names.gate(pool)}]
    patch = {"op": "add", "path": "/spec/schedulingGates", "value": gates}
    return [] if has_gate(spec, pool) else [patch]


def _ignore_disruptions(spec: Json) -> list[Json]:
    """Have a Job with no failure policy count no failure for a pod that Kubernetes evicts."""
    if "podFailurePolicy" in spec or spec["template"]["spec"].get("restartPolicy") != "Never":
        return []
    rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    return [
        {"op": "add", "path": "/spec/podFailurePolicy", "value": {"rules": [rule]}},
        # No other goes with a failure policy.
        {"op": "add", "path": "/spec/podReplacementPolicy", "value": "Failed"},
    ]
