"""A Job: its ranks are its completion indexes."""

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import Identity, Kind, Part, owner_of, reference_to
from rackslice._kube.settings import Settings
from rackslice._kube.specs import workload_key
from rackslice._reconcile.requests import whole_number

_UID = "batch.kubernetes.io/controller-uid"


def index_of(metadata: Json) -> int | None:
    notes = metadata.get("annotations", {})
    return whole_number(notes.get("batch.kubernetes.io/job-completion-index"))


def _identify(metadata: Json) -> Identity | None:
    # The reference outlasts the labels for a moment.
    if names.RETIRED in metadata.get("annotations", {}) and _UID not in metadata.get("labels", {}):
        return None
    for owner in metadata.get("ownerReferences", ()):
        if owner.get("controller") and (owner["apiVersion"], owner["kind"]) == ("batch/v1", "Job"):
            return Identity("job", owner["name"], owner["uid"], position=index_of(metadata))
    return None


def _read(raw: Json, settings: Settings) -> Part | None:
    metadata, indexes = raw["metadata"], raw.get("status", {}).get("failedIndexes")
    failed = f"index {indexes[:100]} of {metadata['name']}" if indexes else ""
    for parent in metadata.get("ownerReferences", ()):
        if parent["kind"] == "JobSet":
            key = workload_key(metadata["namespace"], "jobset", parent["name"])
            return Part(key, None, failed) if failed else None
    owner = owner_of(raw, reference_to(raw, "batch/v1", "Job"), [("", 1, raw["spec"])], settings)
    return Part(owner.key, owner, failed) if owner else None


KIND = Kind(
    group="batch",
    version="v1",
    plural="jobs",
    identify=_identify,
    template=("spec", "template"),
    read=_read,
    verbs=("list", "watch", "patch"),
    # Without the first two the Job controller lets go of a pod. Services select on the others, and
    # must not publish two addresses for one rank.
    ownership_labels=(_UID, "controller-uid", "batch.kubernetes.io/job-name", "job-name"),
)
