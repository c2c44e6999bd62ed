"""Read-only views that are built in Python from what the Rust module hands over."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from rackslice._core import Scheduler
    from rackslice._values import JobStatus


@dataclass(frozen=True, eq=False)
class Occupancy:
    """The fleet as arrays: by node in the order of `topology.nodes`, then by rack."""

    rack: NDArray[np.uint32]
    """By node: the index of its rack in `topology.racks`."""
    failed: NDArray[np.bool_]
    draining: NDArray[np.bool_]
    gpus_protected: NDArray[np.uint8]
    """By node: the GPUs that protected and unmanaged jobs hold."""
    gpus_borrowed: NDArray[np.uint8]
    reserve: NDArray[np.uint8]
    """By rack: how many nodes the policy keeps back, dead ones included."""
    room: NDArray[np.uint8]
    """By rack: on how many more nodes protected jobs may be placed."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Occupancy) and self._bytes() == other._bytes()

    def __hash__(self) -> int:
        return hash(self._bytes())

    def _bytes(self) -> tuple[bytes, ...]:
        return tuple(array.tobytes() for array in vars(self).values())


def occupancy_from(columns: list[bytes]) -> Occupancy:
    """Wrap the core's columns without copying them."""
    import numpy as np

    rack, failed, draining, protected, borrowed, reserve, room = columns
    return Occupancy(
        np.frombuffer(rack, np.uint32),
        np.frombuffer(failed, np.bool_),
        np.frombuffer(draining, np.bool_),
        np.frombuffer(protected, np.uint8),
        np.frombuffer(borrowed, np.uint8),
        np.frombuffer(reserve, np.uint8),
        np.frombuffer(room, np.uint8),
    )


class Jobs(Mapping[str, "JobStatus"]):
    """A scheduler's jobs by name. It is safe to release jobs while iterating."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def __getitem__(self, name: str) -> JobStatus:
        return self._scheduler.job(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._scheduler._has_job(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._scheduler._job_names())

    def __len__(self) -> int:
        return self._scheduler._job_count()

    def items(self) -> ItemsView[str, JobStatus]:
        return self._copy().items()

    def values(self) -> ValuesView[JobStatus]:
        return self._copy().values()

    def _copy(self) -> dict[str, JobStatus]:
        statuses = {}
        for name in self:
            # Another thread may release it in the meantime.
            with suppress(KeyError):
                statuses[name] = self[name]
        return statuses

    def __repr__(self) -> str:
        return f"<{len(self)} jobs>"
