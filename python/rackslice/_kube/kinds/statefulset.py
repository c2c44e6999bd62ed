"""A StatefulSet: its ranks are its ordinals."""

from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import Hint, Kind, Numbering, controller_of, template_annotations


def _hints(spec: Json) -> dict[str, Hint]:
    first = spec.get("ordinals", {}).get("start", 0)
    numbering = Numbering("apps.kubernetes.io/pod-index", first=first)
    return {"main": Hint(numbering=numbering, annotations=template_annotations(spec["template"]))}


def _owner_name(metadata: Json) -> str | None:
    owner = controller_of(metadata, "apps/v1", "StatefulSet")
    return owner["name"] if owner else None


KIND = Kind(
    group="apps",
    version="v1",
    name="StatefulSet",
    hints=_hints,
    owner_name=_owner_name,
    integration="statefulset",
)
