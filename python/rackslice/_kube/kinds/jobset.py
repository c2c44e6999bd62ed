"""A JobSet: its ranks run through its GPU roles, their replicas, and each replica's indexes."""

from rackslice._kube.client import Json
from rackslice._kube.kinds.job import hint_of
from rackslice._kube.kinds.kind import Hint, Identity, Kind

_PREFIX = "jobset.sigs.k8s.io/"
NAME = _PREFIX + "jobset-name"


def name_in(metadata: Json) -> str | None:
    name: str | None = metadata.get("labels", {}).get(NAME)
    return name


def _identify(metadata: Json) -> Identity | None:
    if (name := name_in(metadata)) is None:
        return None
    uid, role = (
        metadata["labels"].get(_PREFIX + it) for it in ("jobset-uid", "replicatedjob-name")
    )
    return Identity("jobset", name, uid or "", role or "")


def _hints(spec: Json) -> dict[str, Hint]:
    return {
        it["name"]: hint_of(
            it["template"].get("spec", {}), it.get("replicas", 1), _PREFIX + "job-index"
        )
        for it in spec.get("replicatedJobs", ())
    }


KIND = Kind(
    group="jobset.x-k8s.io",
    version="v1alpha2",
    name="JobSet",
    hints=_hints,
    identify=_identify,
    owner_name=name_in,
    template=("spec", "replicatedJobs", "*", "template", "spec", "template"),
    ownership_labels=(NAME,),
    integration="jobset.x-k8s.io/jobset",
)
