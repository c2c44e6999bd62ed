"""Job logs and fault logs as columns, whatever format they came in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rackslice._formats.text.spelling import respellings


@dataclass(frozen=True, eq=False, kw_only=True)
class Log:
    """What every log tells of its reading."""

    source: str
    """The file's name."""
    skipped: Mapping[str, int]
    """How many rows were left out, by reason."""
    notes: tuple[str, ...]
    """What the user should be told, the skipped rows included."""
    reading: str = ""
    """Which column and unit gave each field."""
    origin_s: float | None = None
    """When its time 0 was, in seconds since 1970; None if the log has no dates."""

    def account(self) -> tuple[str, ...]:
        """How it was read, and then the notes."""
        return (self.reading, *self.notes) if self.reading else self.notes


@dataclass(frozen=True, eq=False, kw_only=True)
class JobLog(Log):
    """At least one job, in order of submission. Each has `nodes` or `gpus`, or both."""

    submit_s: NDArray[np.float64]
    """From the first submission."""
    duration_s: NDArray[np.float64]
    """How long it ran; may be 0."""
    nodes: NDArray[np.int64]
    """0 where the log does not say."""
    gpus: NDArray[np.int64]
    """Over all its nodes; 0 where the log does not say."""
    limit_s: NDArray[np.float64]
    """The time limit that was asked for, which a job may overrun; NaN where there is none."""
    priority: NDArray[np.int64]
    """0 where the log does not say."""
    slice_size: NDArray[np.int64]
    """0 where the log does not say."""
    preemptible: NDArray[np.bool_] | None
    """None where the log has no such column, and no QOS was named as the borrowers'."""

    def __len__(self) -> int:
        return len(self.submit_s)


@dataclass(frozen=True, eq=False, kw_only=True)
class JobSizes(Log):
    """Totals by job size, smallest first."""

    gpus: NDArray[np.int64]
    jobs: NDArray[np.int64]
    gpu_seconds: NDArray[np.float64]


@dataclass(frozen=True, eq=False, kw_only=True)
class FaultLog(Log):
    """At least one outage, in order of start. A node's outages never overlap, but may touch."""

    names: tuple[str, ...]
    """The nodes that appear, in order of first outage. Nodes that never failed are absent."""
    node: NDArray[np.int64]
    """Indexes into `names`."""
    start_s: NDArray[np.float64]
    """From the log's own zero, or from its first row where its times are dates."""
    end_s: NDArray[np.float64]
    """At least `start_s`. An outage that never ended lasts until `span_s`."""
    span_s: float
    """The latest time in the log."""
    faults: int
    """How many faults the file lists; those of one node that overlap make one outage."""

    def __len__(self) -> int:
        return len(self.node)

    def spelled_as(self, nodes: Iterable[str]) -> "FaultLog":
        """The same, with its names in the letter case that a topology gives them."""
        spellings = respellings(self.names, nodes)
        return replace(self, names=tuple(spellings.get(name, name) for name in self.names))
