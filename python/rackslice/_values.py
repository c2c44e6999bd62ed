"""The results that are off the hot path, as plain immutable values that compare and pickle."""

from __future__ import annotations

# Importing `typing` would take longer than all of rackslice.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, NoReturn

    from rackslice._core import Action, Group, Job, Refusal
    from rackslice._enums import ClaimKind, JobState


class FrozenDict(dict[str, tuple[str, ...]]):
    """The type of `Topology.racks`. Unlike a mapping proxy, it pickles and is valid JSON."""

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("a topology cannot be changed; copy its racks with dict()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[object, ...]:
        return FrozenDict, (dict(self),)


def plain_fields(value: object, names: Iterable[str]) -> dict[str, Any]:
    """These attributes of a result, as the types that JSON has."""
    return {name: _plain(getattr(value, name)) for name in names}


def _plain(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return {name: _plain(field) for name, field in value.to_dict().items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    # A member of an enum becomes its text.
    return str(value) if isinstance(value, str) else value


class _Value:
    """What a frozen dataclass would give, without the 15 ms that importing `dataclasses` takes."""

    def __init__(self, *values: object) -> None:
        self.__dict__.update(zip(type(self).__annotations__, values, strict=True))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(fields)})"

    def to_dict(self) -> dict[str, Any]:
        """Its attributes as plain data, which `json.dumps` takes."""
        return plain_fields(self, (name for name in vars(self) if name[0] != "_"))


class Explanation(_Value):
    """A dry run. It is falsy when the job would not run, and prints as a sentence."""

    nodes: tuple[str | None, ...]
    """Where the job would run, or runs, in rank order."""
    evicted: tuple[str, ...]
    """The jobs that would be evicted or shrunk."""
    refusal: Refusal | None
    _sentence: str

    def __bool__(self) -> bool:
        return self.refusal is None

    def __str__(self) -> str:
        return self._sentence


class Claim(_Value):
    """Something that a job waits for."""

    job: str
    kind: ClaimKind
    since: float
    """When it began to wait. For a drain, that is when the node began to drain."""


class DefragPlan(_Value):
    """Moves that admit a job or free racks. It is falsy when none were found."""

    job: Job | Group | None
    actions: tuple[Action, ...]
    """What `apply` would do."""
    restarted_nodes: int
    refusal: Refusal | None
    _ticket: tuple[int | None, int, int]

    def __bool__(self) -> bool:
        return self.refusal is None


class JobStatus(_Value):
    """A job at the moment of asking."""

    job: Job
    """The request, with the size that the last `resize` gave it."""
    state: JobState
    nodes: tuple[str | None, ...]
    gpus: tuple[int, ...]
    evictions: int
    """How often it has been evicted and requeued."""
    group: str | None
    """The name of the group that it came with."""

    def __setstate__(self, state: dict[str, object]) -> None:
        # A pickle from version 0.1.0 has no group.
        self.__dict__.update(state, group=state.get("group"))


class NodeStatus(_Value):
    """A node at the moment of asking."""

    name: str
    rack: str
    failed: bool
    draining: bool
    jobs: tuple[str, ...]
    gpus_free: int
    """The GPUs that no job holds, whether or not the node is healthy."""
    failures: int
    on_probation: bool
    repeat_offender: bool
