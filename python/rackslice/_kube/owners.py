"""A Job or JobSet of this pool, cut down to its shape, and the patch that resizes a Job."""

from dataclasses import dataclass

from rackslice._kube import names
from rackslice._kube.client.api import Json
from rackslice._kube.pods import gpus_of, has_gate, own_annotations, whole_number, workload_key
from rackslice._kube.settings import Settings


@dataclass(frozen=True, slots=True)
class Part:
    """A Job, or one replicated job of a JobSet."""

    name: str
    replicas: int
    parallelism: int
    completions: int | None
    indexed: bool
    annotations: dict[str, str]


@dataclass(frozen=True, slots=True)
class Owner:
    """Only the parts that use GPUs have ranks, and only they are kept."""

    key: str
    reference: Json
    parts: tuple[Part, ...]
    annotations: dict[str, str]
    resizable: bool

    @property
    def uid(self) -> str:
        return str(self.reference["uid"])

    @property
    def size(self) -> int:
        return sum(part.replicas * part.parallelism for part in self.parts)

    @property
    def wanted(self) -> int:
        """The size that the user last set. The note counts only while the Job is as it was left."""
        left_at, _, wanted = self.annotations.get(names.RESIZED, "").partition("/")
        return (whole_number(wanted) if whole_number(left_at) == self.size else None) or self.size


def reference_to(raw: Json, api_version: str, kind: str) -> Json:
    """What an Event points at. The items of a list do not carry their own kind."""
    metadata = {key: raw["metadata"][key] for key in ("namespace", "name", "uid")}
    return {"apiVersion": api_version, "kind": kind, **metadata}


def read_job(raw: Json, settings: Settings) -> Owner | None:
    if any(owner["kind"] == "JobSet" for owner in raw["metadata"].get("ownerReferences", ())):
        return None
    return _owner(raw, reference_to(raw, "batch/v1", "Job"), [("", 1, raw["spec"])], settings)


def read_jobset(raw: Json, settings: Settings) -> Owner | None:
    jobs = [
        (job["name"], job.get("replicas", 1), job["template"].get("spec", {}))
        for job in raw.get("spec", {}).get("replicatedJobs", ())
    ]
    return _owner(raw, reference_to(raw, "jobset.x-k8s.io/v1alpha2", "JobSet"), jobs, settings)


def _owner(
    raw: Json, reference: Json, jobs: list[tuple[str, int, Json]], settings: Settings
) -> Owner | None:
    parts, gated = [], False
    for name, replicas, spec in jobs:
        template = spec.get("template", {})
        gated = gated or has_gate(template.get("spec", {}), settings.pool)
        if gpus_of(template.get("spec", {}), settings.health.gpu_resource):
            part = Part(
                name=name,
                replicas=replicas,
                parallelism=spec.get("parallelism", 1),
                completions=spec.get("completions"),
                indexed=spec.get("completionMode") == "Indexed",
                annotations=own_annotations(template.get("metadata", {})),
            )
            parts.append(part)
    if not gated:
        return None
    elastic = raw["metadata"].get("annotations", {}).get(names.KUEUE_ELASTIC) == "true"
    return Owner(
        key=workload_key(reference["namespace"], reference["kind"], reference["name"]),
        reference=reference,
        parts=tuple(parts),
        annotations=own_annotations(raw["metadata"]),
        resizable=elastic and reference["kind"] == "Job",
    )


def resize_patch(owner: Owner, size: int) -> list[Json] | None:
    """Set the Job's size and note the wanted one, unless its user has just changed it."""
    note = None if size == owner.wanted else f"{size}/{owner.wanted}"
    if (size, note) == (owner.size, owner.annotations.get(names.RESIZED)):
        return None
    note_path = "/metadata/annotations/" + names.RESIZED.replace("/", "~1")
    patch: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": owner.uid},
        {"op": "test", "path": "/spec/parallelism", "value": owner.size},
        # Together: parallelism alone would remove scattered indexes.
        {"op": "replace", "path": "/spec/parallelism", "value": size},
        {"op": "replace", "path": "/spec/completions", "value": size},
        {"op": "add", "path": note_path, "value": note or ""},
    ]
    return patch if note else [*patch, {"op": "remove", "path": note_path}]
