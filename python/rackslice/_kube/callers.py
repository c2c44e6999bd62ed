"""Who a relay is, by its pod's service account token, and where a workload's ranks listen."""

from rackslice import InvalidValueError
from rackslice._kube import names
from rackslice._kube.cache import Cache
from rackslice._kube.client.api import Api
from rackslice._kube.pods import Pod
from rackslice._kube.workload import Workload
from rackslice._reconcile.training import launcher_address
from rackslice._reconcile.work import Ranks
from rackslice._service.switchboard import Caller

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"


def identify(api: Api, cache: Cache, token: bytes) -> Caller:
    """Called from any thread, so it only looks one pod up."""
    if not api.may_write():
        raise InvalidValueError("this controller does not lead")
    spec = {"token": token.decode(errors="replace").strip(), "audiences": [names.TOKEN_AUDIENCE]}
    status = api.call("POST", _REVIEWS, {"spec": spec}, timeout_s=5).get("status", {})
    extra = status.get("user", {}).get("extra", {})
    name, uid = (extra.get(f"authentication.kubernetes.io/pod-{it}") for it in ("name", "uid"))
    if not (status.get("authenticated") and name and uid):
        raise InvalidValueError(
            f"its token must be its pod's own, for the audience {names.TOKEN_AUDIENCE}"
        )
    namespace = status["user"]["username"].split(":")[2]
    pod = cache.pods.items.get(f"{namespace}/{name[0]}")
    if not (isinstance(pod, Pod) and pod.uid == uid[0] and pod.node and pod.rank is not None):
        raise InvalidValueError("this controller did not place its pod")
    if pod.ip is None:
        raise InvalidValueError("its pod has no IP address yet")
    return Caller(pod.workload, pod.identity.uid, pod.rank, pod.node, launcher_address(pod.ip))


def addresses(workload: Workload, nodes: Ranks) -> dict[str, str]:
    """A pod that is told to end has none, so that its peers go on without waiting for it."""
    return {
        pod.node: launcher_address(pod.ip)
        for pod in workload.pods
        if pod.ip and pod.node and pod.rank is not None and pod.live and not pod.retired
        if pod.node in nodes[pod.rank : pod.rank + 1]
    }
