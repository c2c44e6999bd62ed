"""What a kind of workload must say of itself, and the shape that its objects are cut down to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.settings import Settings
from rackslice._kube.specs import gpus_of, has_gate, own_annotations, workload_key


@dataclass(frozen=True, slots=True)
class Role:
    """A Job, or one replicated job of a JobSet."""

    name: str
    replicas: int
    parallelism: int
    completions: int | None
    indexed: bool
    gpus: int
    annotations: dict[str, str]


@dataclass(frozen=True, slots=True)
class Owner:
    """Only the roles that use GPUs have ranks, and only they are kept."""

    key: str
    reference: Json
    roles: tuple[Role, ...]
    annotations: dict[str, str]
    resizable: bool
    finished: bool

    @property
    def uid(self) -> str:
        return str(self.reference["uid"])

    @property
    def size(self) -> int:
        return sum(role.replicas * role.parallelism for role in self.roles)


class Part(NamedTuple):
    """What one object says of a workload: a JobSet's Jobs speak of their own failures."""

    key: str
    owner: Owner | None
    failed: str = ""


class Identity(NamedTuple):
    """A pod's workload, and its place there. A group of pods has no UID."""

    kind: str
    name: str
    uid: str
    role: str = ""
    replica: int = 0
    position: int | None = None


@dataclass(frozen=True, kw_only=True)
class Kind:
    group: str
    version: str
    plural: str
    identify: Callable[[Json], Identity | None]
    """From a pod's metadata."""
    template: tuple[str, ...]
    """The path to a pod's metadata and spec, in which "*" is each item of a list."""
    read: Callable[..., Part | None] | None = None
    """From an object and `settings`. None for plain pods, which have no owner to watch."""
    verbs: tuple[str, ...] = ()
    """What the controller does to such objects."""
    optional: bool = False
    """A cluster may lack it."""
    ownership_labels: tuple[str, ...] = ()
    """A pod that loses these is replaced, with no failure counted."""

    @property
    def path(self) -> str:
        return f"/apis/{self.group}/{self.version}/{self.plural}"


def reference_to(raw: Json, api_version: str, kind: str) -> Json:
    """What an Event points at. The items of a list do not carry their own kind."""
    metadata = {key: raw["metadata"][key] for key in ("namespace", "name", "uid")}
    return {"apiVersion": api_version, "kind": kind, **metadata}


def true_conditions(raw: Json) -> set[str]:
    conditions = raw.get("status", {}).get("conditions", ())
    return {each["type"] for each in conditions if each["status"] == "True"}


def owner_of(
    raw: Json, reference: Json, jobs: Iterable[tuple[str, int, Json]], settings: Settings
) -> Owner | None:
    """From the name, replicas and Job spec of each role. None if it is not this pool's."""
    roles, gated = [], False
    for name, replicas, spec in jobs:
        template = spec.get("template", {})
        gated = gated or has_gate(template.get("spec", {}), settings.pool)
        if gpus := gpus_of(template.get("spec", {}), settings.health.gpu_resource):
            role = Role(
                name=name,
                replicas=replicas,
                parallelism=spec.get("parallelism", 1),
                completions=spec.get("completions"),
                indexed=spec.get("completionMode") == "Indexed",
                gpus=gpus,
                annotations=own_annotations(template.get("metadata", {})),
            )
            roles.append(role)
    if not gated:
        return None
    elastic = raw["metadata"].get("annotations", {}).get(names.KUEUE_ELASTIC) == "true"
    return Owner(
        key=workload_key(reference["namespace"], reference["kind"], reference["name"]),
        reference=reference,
        roles=tuple(roles),
        annotations=own_annotations(raw["metadata"]),
        resizable=elastic and reference["kind"] == "Job",
        finished=not true_conditions(raw).isdisjoint(("Complete", "Completed", "Failed")),
    )
