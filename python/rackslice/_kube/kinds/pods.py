"""Plain pods, alone or in a Kueue pod group. Nothing in the cluster recreates them."""

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import Identity, Kind
from rackslice._reconcile.requests import whole_number

NAMES = ("pods", "pod")
_GROUP = "kueue.x-k8s.io/pod-group-name"
_INDEX = "kueue.x-k8s.io/pod-group-pod-index"


def _identify(metadata: Json) -> Identity | None:
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    if _GROUP in labels:
        index = whole_number(labels.get(annotations.get(_INDEX + "-label", _INDEX)))
        return Identity("pods", labels[_GROUP], "", position=index)
    if names.RETIRED in annotations and "kueue.x-k8s.io/managed" not in labels:
        return None  # It was taken from its Job.
    return Identity("pod", metadata["name"], metadata["uid"])


KIND = Kind(group="", version="v1", plural="pods", identify=_identify, template=())
