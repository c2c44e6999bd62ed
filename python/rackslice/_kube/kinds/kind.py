"""What a kind of workload must say of itself, and the shape that its objects are cut down to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.specs import own_annotations


class Numbering(NamedTuple):
    """The labels that give a pod's place in its pod set. With neither, any pod may have any."""

    label: str | None = None
    replica_label: str | None = None
    first: int = 0
    """The lowest index."""
    is_approximate: bool = False
    """The numbers may have gaps or repeats, and such a pod takes any free place."""


@dataclass(frozen=True, slots=True)
class Hint:
    """What an owner says of a pod set, beyond its Workload. None keeps the Workload's."""

    count: int | None = None
    replica_size: int | None = None
    """The pods of one replica."""
    numbering: Numbering | None = None
    annotations: Mapping[str, str] | None = None
    is_sweep: bool = False
    """Its pods have no ranks: each does a piece of work, and another takes its place."""


@dataclass(frozen=True, slots=True)
class Owner:
    """The object that a user made."""

    reference: Json
    hints: Mapping[str, Hint]
    """By the name of the pod set."""
    annotations: dict[str, str]
    is_joined: bool
    resizable: bool
    """It is a Job with Kueue's elastic annotation."""
    finished: bool

    @property
    def uid(self) -> str:
        return str(self.reference["uid"])

    @property
    def size(self) -> int:
        """The pods that an elastic Job asks for now."""
        return sum(hint.count or 0 for hint in self.hints.values())


class Part(NamedTuple):
    """What one object says of a workload: a JobSet's Jobs speak of their own failures."""

    key: str
    """The workload's, or else the owner's UID, by which its Workloads find it."""
    owner: Owner | None
    failed: str = ""


class Identity(NamedTuple):
    """A pod's workload, and its place there. `uid` is "" where `name` is a Kueue Workload's."""

    kind: str
    name: str
    uid: str
    role: str = ""
    position: int | None = None


@dataclass(frozen=True, kw_only=True)
class Kind:
    group: str
    version: str
    name: str
    hints: Callable[[Json], Mapping[str, Hint]] | None = field(default=lambda spec: {})
    """From an object's spec. None for plain pods, which have no owner to watch."""
    is_joined: bool = False
    """Its pod sets are one run of ranks, and not roles with slices of their own."""
    identify: Callable[[Json], Identity | None] | None = None
    """From a pod's metadata. Without it, a pod is known by its Workload's name."""
    owner_name: Callable[[Json], str | None] | None = None
    """From the metadata of a pod or Job that is made before admission, and may name no queue."""
    failure: Callable[[Json], Part | None] | None = None
    """From an object: what of it has failed for good, and for which workload."""
    template: tuple[str, ...] | None = None
    """For an admission policy, the path to a pod, in which "*" is each item of a list."""
    verbs: tuple[str, ...] = ("list", "watch")
    """What the controller does to such objects."""
    optional: bool = True
    """A cluster may lack it."""
    ownership_labels: tuple[str, ...] = ()
    """A pod that loses these is replaced, with no failure counted."""
    integration: str = ""
    """Its name among Kueue's frameworks."""

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}"

    def path(self, namespace: str | None = None) -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"/apis/{self.api_version}{scope}/{self.plural}"

    def owner(self, raw: Json) -> Owner:
        assert self.hints is not None
        elastic = raw["metadata"].get("annotations", {}).get(names.KUEUE_ELASTIC) == "true"
        return Owner(
            reference=reference_to(raw, self.api_version, self.name),
            hints=self.hints(raw.get("spec", {})),
            annotations=own_annotations(raw["metadata"]),
            is_joined=self.is_joined,
            resizable=elastic and self.name == "Job",
            finished=not true_conditions(raw).isdisjoint(("Complete", "Completed", "Failed")),
        )


def reference_to(raw: Json, api_version: str, kind: str) -> Json:
    """What an Event points at. The items of a list do not carry their own kind."""
    metadata = {key: raw["metadata"][key] for key in ("namespace", "name", "uid")}
    return {"apiVersion": api_version, "kind": kind, **metadata}


def true_conditions(raw: Json) -> set[str]:
    conditions = raw.get("status", {}).get("conditions", ())
    return {each["type"] for each in conditions if each["status"] == "True"}


def controller_of(metadata: Json, api_version: str, kind: str) -> Json | None:
    """The reference to an object's controller, if that is of this kind."""
    wanted = {"controller": True, "apiVersion": api_version, "kind": kind}.items()
    return next((it for it in metadata.get("ownerReferences", ()) if it.items() >= wanted), None)


def template_annotations(template: Json) -> dict[str, str]:
    return own_annotations(template.get("metadata") or {})
