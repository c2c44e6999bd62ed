"""A Job: its ranks are its completion indexes, if all of them run at once."""

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import (
    Hint,
    Identity,
    Kind,
    Numbering,
    Part,
    controller_of,
    template_annotations,
)
from rackslice._kube.specs import workload_key

_UID = "batch.kubernetes.io/controller-uid"
_INDEX = "batch.kubernetes.io/job-completion-index"


def hint_of(spec: Json, replicas: int = 1, replica_label: str | None = None) -> Hint:
    parallelism, completions = spec.get("parallelism", 1), spec.get("completions")
    replica_size = parallelism if completions is None else min(parallelism, completions)
    is_ranked = spec.get("completionMode") == "Indexed" and replica_size == completions
    numbering = Numbering()
    # A Job of one pod at a time runs through its indexes on the same node.
    if is_ranked or replica_size == 1:
        numbering = Numbering(_INDEX if is_ranked else None, replica_label)
    return Hint(
        count=replicas * replica_size,
        replica_size=replica_size,
        numbering=numbering,
        annotations=template_annotations(spec.get("template", {})),
        is_sweep=not is_ranked and replica_size > 1,
    )


def _identify(metadata: Json) -> Identity | None:
    # A pod that was detached from its Job keeps the owner reference for a moment.
    if names.RETIRED in metadata.get("annotations", {}) and _UID not in metadata.get("labels", {}):
        return None
    owner = controller_of(metadata, "batch/v1", "Job")
    return Identity("job", owner["name"], owner["uid"]) if owner else None


def _failure(raw: Json) -> Part | None:
    metadata, indexes = raw["metadata"], raw.get("status", {}).get("failedIndexes")
    parents = (it["name"] for it in metadata.get("ownerReferences", ()) if it["kind"] == "JobSet")
    parent = next(parents, None)
    kind, name = ("jobset", parent) if parent else ("job", metadata["name"])
    key = workload_key(metadata["namespace"], kind, name)
    return Part(key, None, f"index {indexes[:100]} of {metadata['name']}") if indexes else None


KIND = Kind(
    group="batch",
    version="v1",
    name="Job",
    hints=lambda spec: {"main": hint_of(spec)},
    identify=_identify,
    failure=_failure,
    template=("spec", "template"),
    verbs=("list", "watch", "patch"),
    optional=False,
    # Without the first two the Job controller lets go of a pod. Services select on the others, and
    # must not publish two addresses for one rank.
    ownership_labels=(_UID, "controller-uid", "batch.kubernetes.io/job-name", "job-name"),
    integration="batch/job",
)
