"""GPUs that come through DRA: a node's are in ResourceSlices, and a pod's in its claims."""

import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from rackslice._kube.client import Json
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.settings import Settings
from rackslice._kube.specs import gpus_of

DRA_API = "/apis/resource.k8s.io/v1"
# A template cannot change, but one may be deleted and made again.
_FRESH_S = 2
_MOST_KNOWN = 10_000

CountGpus = Callable[[str, Json], int]
"""From a namespace, and a pod or a pod template."""


class Devices(NamedTuple):
    """One ResourceSlice."""

    node: str
    generation: int
    usable: int
    total: int


def read_devices(raw: Json, settings: Settings) -> Devices | None:
    spec = raw["spec"]
    if spec["driver"] != settings.gpu_device_class or "nodeName" not in spec:
        return None
    # NVIDIA's driver also lists the partitions of each GPU, under other types.
    gpus = [
        device
        for device in spec.get("devices") or ()
        if device.get("attributes", {}).get("type", {}).get("string", "gpu") == "gpu"
    ]
    usable = sum(all(it["effect"] == "None" for it in gpu.get("taints", ())) for gpu in gpus)
    return Devices(spec["nodeName"], spec["pool"]["generation"], usable, len(gpus))


def offered(slices: Collection[Devices]) -> tuple[int, int]:
    """A node's usable GPUs and all of them. Older slices linger while a driver writes new ones."""
    generation = max((it.generation for it in slices), default=0)
    current = [it for it in slices if it.generation == generation]
    return sum(it.usable for it in current), sum(it.total for it in current)


class Claims:
    """Asks when it needs to know, so that no pod is judged before its claim is in sight."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api = api
        self._settings = settings
        self._known: dict[str, tuple[float, int | None]] = {}

    def count(self, namespace: str, pod: Json) -> int:
        """Raises `ApiError` if that cannot be told for now."""
        spec = pod.get("spec", {})
        if gpus := gpus_of(spec, self._settings.health.gpu_resource):
            return gpus
        statuses = pod.get("status", {}).get("resourceClaimStatuses", ())
        made = {it["name"]: it.get("resourceClaimName") for it in statuses}
        for claim in spec.get("resourceClaims") or ():
            sources = (
                ("resourceclaimtemplates", claim.get("resourceClaimTemplateName")),
                ("resourceclaims", claim.get("resourceClaimName") or made.get(claim["name"])),
            )
            paths = (
                f"{DRA_API}/namespaces/{namespace}/{it}/{name}" for it, name in sources if name
            )
            gpus += next((found for found in map(self._look_up, paths) if found is not None), 0)
        return gpus

    def _look_up(self, path: str) -> int | None:
        now, known = time.monotonic(), self._known.get(path)
        if known and known[1] is not None and now < known[0] + _FRESH_S:
            return known[1]
        try:
            spec = self._api.call("GET", path, timeout_s=5)["spec"]
        except ApiError as error:
            if known is None and not 400 <= error.status < 429:
                raise
            gpus = known[1] if known else None
        else:
            requests = spec.get("spec", spec).get("devices", {}).get("requests") or ()
            gpus = sum(map(self._asked, requests))
        if len(self._known) > _MOST_KNOWN:
            self._known = {}
        self._known[path] = now, gpus
        return gpus

    def _asked(self, request: Json) -> int:
        """Of several alternatives, the one with the most GPUs."""
        whole, choices = self._settings.gpus_per_node, request.get("firstAvailable")
        return max(
            (whole if it.get("allocationMode") == "All" else int(it.get("count", 1)))
            * bool(it.get("deviceClassName") == self._settings.gpu_device_class)
            for it in choices or [request.get("exactly", {})]
        )
