"""What an adapter sees of a workload, what is remembered of it, and what becomes of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from rackslice import Group, Job

SWAP_WINDOW_S = 3600

Ranks = tuple[str | None, ...]
Seat = tuple[int, str]
"""A rank and a node. The ranks of a group run on from each of its jobs to the next."""


class Stuck(NamedTuple):
    """A rank does not start on its node."""

    why: str
    patience_s: float
    attempt: str
    """The wait is timed afresh when this changes."""


@dataclass(frozen=True, kw_only=True)
class Work:
    """One workload, as it is now."""

    request: Job | Group | None
    """With None, it keeps any nodes that it has, and asks for nothing."""
    uid: str = ""
    """Tells apart workloads that have had the same key. If it is empty, they count as one."""
    tenant: str | None = None
    """Whose it is. Each tenant has only so many places in the queue."""
    may_start: bool = True
    """If not, it stays out of the queue, and only learns whether it could be served."""
    is_fresh: bool = False
    """None of it can have started, so a new request costs nothing."""
    is_fragile: bool = False
    """Its ranks cannot be replaced one by one."""
    is_loose: bool = False
    """Each rank is a job of its own. They start together, and then come and go alone."""
    done: Collection[int] = ()
    """The ranks of a loose workload that may be let go, while it has over `ranks_needed`."""
    ranks_needed: int = 0
    can_reshape: bool = False
    """While it has nodes, a new slice size or domain holds for its repairs from then on."""
    leaves_avoided: bool = False
    """While none of it runs, it gives up the nodes that its request has come to avoid."""
    noted: Ranks = ()
    """The nodes that the cluster says it has. It is adopted there if the scheduler lacks it."""
    running: Collection[Seat] = frozenset()
    """The ranks that are on a node, or have finished there."""
    stuck: Mapping[Seat, Stuck] = field(default_factory=dict)
    size: int | None = None
    """The most nodes that a placed job may have now, if that can change."""
    checkpoint: str | None = None
    """A short mark, which changes when it has saved its state."""


@dataclass
class Record:
    """What the scheduler cannot say of a workload. Times are those of the scheduler's clock."""

    uid: str
    jobs: list[str] = field(default_factory=list)
    """Its names in the scheduler, in the order of its ranks."""
    is_loose: bool = False
    evicted: str | None = None
    """Why it is sent back. It stays set until it has left, and asks anew."""
    disrupted: tuple[str, float] | None = None
    """The first action since every rank last ran, and its time."""
    swaps: list[float] = field(default_factory=list)
    rejected: dict[str, float] = field(default_factory=dict)
    """Nodes on which it did not start, and from when it may try them again."""
    checkpoint: str | None = None
    wanted: int | None = None
    """The size that its owner wants, while it is made to ask for another; otherwise 0."""
    failed: str | None = None
    """What of it has failed for good."""

    def recent_swaps(self, now: float) -> list[float]:
        return [time for time in self.swaps if now - time < SWAP_WINDOW_S]


class Standing(Enum):
    """Where a workload stands that has no nodes."""

    WAITING = auto()
    """Only work that the scheduler manages is in its way."""
    BLOCKED = auto()
    """It cannot be served for now: it needs a repair, say, or someone else's work to end."""
    REFUSED = auto()
    """It can never be served."""


class Wait(NamedTuple):
    standing: Standing
    why: str


class Notice(NamedTuple):
    """Something that a workload's owner should hear."""

    workload: str
    reason: str
    message: str
    warning: bool = False
    of_action: bool = False
    """The log has the action itself, and need not repeat this."""


def keys_by_job(records: Mapping[str, Record]) -> dict[str, str]:
    """For each job's name in the scheduler, the key of its workload."""
    return {name: key for key, record in records.items() for name in record.jobs}


def jobs_of(request: Job | Group) -> tuple[Job, ...]:
    return request.jobs if isinstance(request, Group) else (request,)


def with_jobs(request: Job | Group, jobs: Collection[Job]) -> Job | Group:
    return request.replace(jobs=jobs) if isinstance(request, Group) else next(iter(jobs))
