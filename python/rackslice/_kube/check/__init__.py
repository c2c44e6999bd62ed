"""`rackslice kube check`: what in a cluster would not work. It writes nothing."""

from rackslice._kube import names
from rackslice._kube.check import fleet, installation, kueue
from rackslice._kube.check.finding import Finding
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.settings import Settings


def findings(api: Api, settings: Settings) -> list[Finding]:
    """Raises `ApiError` only if the cluster does not answer at all."""
    version = api.call("GET", "/version")["gitVersion"]
    if tuple(map(int, version.lstrip("v").split(".")[:2])) < (1, 30):
        found = [Finding("error", "kubernetes", f"{version} is older than 1.30")]
    else:
        found = [Finding("ok", "kubernetes", version)]
    checks = {"nodes": fleet.nodes}
    if api.find(names.KUEUE_API) is None:
        found.append(Finding("error", "kueue", f"{names.KUEUE_API} is not served; install Kueue"))
    else:
        checks |= {"queues": kueue.queues, "kueue": kueue.configuration}
        checks["controller"] = installation.controller
    for topic, check in checks.items():
        try:
            for level, message in check(api, settings):
                found.append(Finding(level, topic, message))
        except ApiError as error:
            found.append(Finding("warning", topic, f"could not be checked: {error}"))
    return found
