"""Pods that Kueue holds one by one: alone, as a Deployment's are, or in a pod group.

It makes a group of a StatefulSet's pods too, and of each replica of a LeaderWorkerSet.
"""

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import Identity, Kind
from rackslice._reconcile.requests import whole_number

NAMES = ("pods", "pod")
_GROUP = "kueue.x-k8s.io/pod-group-name"
_INDEX = "kueue.x-k8s.io/pod-group-pod-index"


def _identify(metadata: Json) -> Identity | None:
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    if group := annotations.get(_GROUP) or labels.get(_GROUP):
        index = whole_number(labels.get(annotations.get(_INDEX + "-label", _INDEX)))
        role = annotations.get("kueue.x-k8s.io/role-hash", "")
        return Identity("pods", group[:253], "", role[:253], index)
    if names.RETIRED in annotations and "kueue.x-k8s.io/managed" not in labels:
        return None  # It was taken from its owner.
    return Identity("pod", metadata["name"], metadata["uid"])


KIND = Kind(
    group="",
    version="v1",
    name="Pod",
    hints=None,
    identify=_identify,
    template=(),
    verbs=(),
    integration="pod",
)
