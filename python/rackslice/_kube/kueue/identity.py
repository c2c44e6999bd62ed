"""Which workload a Kueue Workload stands for, and which object owns it."""

from typing import NamedTuple

from rackslice._kube.client import Json
from rackslice._kube.kinds import KINDS
from rackslice._kube.kinds.kind import Kind
from rackslice._kube.specs import workload_key

_KINDS = {(kind.group, kind.name): kind for kind in KINDS}


class Whose(NamedTuple):
    key: str
    uid: str
    """The one that its pods show, which is none where the key names the Workload."""
    reference: Json | None
    """To its owner."""
    kind: Kind | None


def whose(metadata: Json) -> Whose:
    namespace, name, owners = (
        metadata["namespace"],
        metadata["name"],
        metadata.get("ownerReferences"),
    )
    is_group = metadata.get("annotations", {}).get("kueue.x-k8s.io/is-group-workload") == "true"
    # A group's pods own its Workload too, and none is its controller.
    chosen = (
        it for it in owners or () if (it["kind"] != "Pod" if is_group else it.get("controller"))
    )
    owner, reference, kind = next(chosen, None), None, None
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind", "name", "uid")}
        reference["namespace"] = namespace
        kind = _KINDS.get((owner["apiVersion"].rpartition("/")[0], owner["kind"]))
    if owner and kind and kind.identify and not is_group:
        return Whose(
            workload_key(namespace, kind.name, owner["name"]), owner["uid"], reference, kind
        )
    key = workload_key(namespace, "pods" if is_group else "workload", name)
    return Whose(key, "", reference, kind)
