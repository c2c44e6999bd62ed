"""A JobSet: its ranks run through its GPU roles, their replicas, and each replica's indexes."""

from rackslice._kube.client import Json
from rackslice._kube.kinds.job import index_of
from rackslice._kube.kinds.kind import Identity, Kind, Part, owner_of, reference_to
from rackslice._kube.settings import Settings
from rackslice._reconcile.requests import whole_number

_PREFIX = "jobset.sigs.k8s.io/"
_NAME = _PREFIX + "jobset-name"


def _identify(metadata: Json) -> Identity | None:
    labels = metadata.get("labels", {})
    if _NAME not in labels:
        return None
    return Identity(
        "jobset",
        labels[_NAME],
        labels.get(_PREFIX + "jobset-uid", ""),
        role=labels.get(_PREFIX + "replicatedjob-name", ""),
        replica=whole_number(labels.get(_PREFIX + "job-index")) or 0,
        position=index_of(metadata),
    )


def _read(raw: Json, settings: Settings) -> Part | None:
    jobs = [
        (job["name"], job.get("replicas", 1), job["template"].get("spec", {}))
        for job in raw.get("spec", {}).get("replicatedJobs", ())
    ]
    owner = owner_of(raw, reference_to(raw, "jobset.x-k8s.io/v1alpha2", "JobSet"), jobs, settings)
    return Part(owner.key, owner) if owner else None


KIND = Kind(
    group="jobset.x-k8s.io",
    version="v1alpha2",
    plural="jobsets",
    identify=_identify,
    template=("spec", "replicatedJobs", "*", "template", "spec", "template"),
    read=_read,
    verbs=("list", "watch"),
    optional=True,
    ownership_labels=(_NAME,),
)
