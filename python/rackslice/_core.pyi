from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self, final

from rackslice._enums import ActionKind, Cause, Reason
from rackslice._values import Claim, DefragPlan, Explanation, JobStatus, NodeStatus
from rackslice._views import Occupancy

__all__ = [
    "DEBUG_BUILD",
    "Action",
    "Decision",
    "Group",
    "Job",
    "Policy",
    "Refusal",
    "Scheduler",
    "Topology",
    "_Simulator",
    "__version__",
]

__version__: str
DEBUG_BUILD: bool

@final
class Topology:
    """A fleet's shape: nested mappings whose leaves are racks, each a list of node names."""

    def __new__(
        cls,
        tree: Mapping[str, Any],
        *,
        levels: Sequence[str] | None = None,
        gpus_per_node: int = 4,
        rack_size: int | Mapping[str, int] | Sequence[int] | None = None,
    ) -> Self: ...
    @staticmethod
    def nvl72(racks: int, *, racks_per_block: int = 16) -> Topology:
        """A generated fleet of 18-node racks, with the levels "block" and "rack"."""
    @property
    def racks(self) -> Mapping[str, tuple[str, ...]]:
        """Each rack's path, such as "block-0/rack-1", to its nodes, in input order."""
    @property
    def nodes(self) -> tuple[str, ...]:
        """Every node, in input order."""
    @property
    def levels(self) -> tuple[str, ...]: ...
    @property
    def gpus_per_node(self) -> int: ...
    @property
    def rack_sizes(self) -> tuple[int, ...]:
        """Each rack's size when whole, in the order of `racks`."""

@final
class Policy:
    """The fleet's rules. docs/policy.md describes each field."""

    def __new__(
        cls,
        *,
        spares: int | Literal["pooled", "auto"] = 2,
        lend: bool = True,
        standby: int | Literal["auto"] = 0,
        preempt: bool = False,
        move_slices: bool = True,
        standby_slice_size: int = 16,
        unavailability: float = 0.02,
        risk: float = 0.01,
        eviction_grace_s: float = 60.0,
        drain_deadline_s: float = 3600.0,
        stall_timeout_s: float | None = None,
        regrow_after_s: float = 600.0,
        checkpoint_wait_s: float = 3600.0,
        probation_s: float = 604800.0,
        repeat_failures: int | None = 3,
        backfill: bool = True,
        defrag: bool = False,
        defrag_max_nodes: int | None = None,
        move_cooldown_s: float = 3600.0,
        victims: Literal["fewest", "lowest"] = "fewest",
    ) -> Self: ...
    def replace(self, **changes: Any) -> Policy:
        """A copy with some fields changed."""
    def to_dict(self) -> dict[str, Any]:
        """Every field, so that `Policy(**policy.to_dict()) == policy`."""
    @property
    def spares(self) -> int | Literal["pooled", "auto"]: ...
    @property
    def lend(self) -> bool: ...
    @property
    def standby(self) -> int | Literal["auto"]: ...
    @property
    def preempt(self) -> bool: ...
    @property
    def move_slices(self) -> bool:
        """May recovery move a slice to another rack?"""
    @property
    def standby_slice_size(self) -> int: ...
    @property
    def unavailability(self) -> float:
        """The share of nodes that is down on average. It sizes "pooled" and "auto"."""
    @property
    def risk(self) -> float:
        """The accepted chance that "pooled" spares or "auto" standby are too few."""
    @property
    def eviction_grace_s(self) -> float:
        """The longest that a host lets an evicted job take to leave; at most 3,600."""
    @property
    def drain_deadline_s(self) -> float:
        """How long a rank on a draining node waits for a checkpoint."""
    @property
    def stall_timeout_s(self) -> float | None:
        """`cycle` evicts a job that has been stalled for this long."""
    @property
    def regrow_after_s(self) -> float:
        """How long after a change of size an elastic job may grow again."""
    @property
    def checkpoint_wait_s(self) -> float:
        """How long after its last checkpoint a job's regrowth still waits for the next."""
    @property
    def probation_s(self) -> float:
        """How long a repaired node is the last choice for protected work."""
    @property
    def repeat_failures(self) -> int | None:
        """This many failures, each within 30 days of the last repair, mark a repeat offender."""
    @property
    def backfill(self) -> bool: ...
    @property
    def defrag(self) -> bool:
        """May `cycle` move movable jobs to make room?"""
    @property
    def defrag_max_nodes(self) -> int | None:
        """The most nodes that one plan restarts; by default twice what it admits."""
    @property
    def move_cooldown_s(self) -> float:
        """How long defragmentation leaves a job alone after moving it."""
    @property
    def victims(self) -> Literal["fewest", "lowest"]:
        """Whether preemption takes the fewest GPUs, or first the lowest priorities."""

@final
class Job:
    """An immutable request: `nodes` whole nodes, or `gpus` GPUs of one node."""

    def __new__(
        cls,
        name: str,
        nodes: int | None = None,
        *,
        gpus: int | None = None,
        slice_size: int = 16,
        min_nodes: int | None = None,
        priority: int = 0,
        preemptible: bool = False,
        movable: bool = False,
        within: str | None = None,
        spread: bool | str = False,
        racks: Iterable[str] | None = None,
        duration_s: float | None = None,
        managed: bool = True,
        avoid: Iterable[str] | None = None,
        spares: int | None = None,
        exclusive: bool = False,
    ) -> Self: ...
    def replace(self, **changes: Any) -> Job:
        """A copy with some fields changed."""
    def to_dict(self) -> dict[str, Any]:
        """Every field, so that `Job(**job.to_dict()) == job`."""
    @property
    def name(self) -> str: ...
    @property
    def nodes(self) -> int | None: ...
    @property
    def gpus(self) -> int | None: ...
    @property
    def slice_size(self) -> int: ...
    @property
    def min_nodes(self) -> int | None: ...
    @property
    def priority(self) -> int: ...
    @property
    def preemptible(self) -> bool: ...
    @property
    def movable(self) -> bool: ...
    @property
    def within(self) -> str | None: ...
    @property
    def spread(self) -> bool | str: ...
    @property
    def racks(self) -> tuple[str, ...] | None: ...
    @property
    def duration_s(self) -> float | None: ...
    @property
    def managed(self) -> bool: ...
    @property
    def avoid(self) -> tuple[str, ...] | None:
        """The nodes that it is never given."""
    @property
    def spares(self) -> int | None:
        """The reserve that it asks for in each of its racks; `None` is the policy's."""
    @property
    def exclusive(self) -> bool:
        """Whether it shares its racks with no other job."""

@final
class Group:
    """Jobs that start together, or not at all."""

    def __new__(
        cls, name: str, jobs: Iterable[Job], *, within: str | None = None, spread: str | None = None
    ) -> Self: ...
    def replace(self, **changes: Any) -> Group:
        """A copy with some fields changed."""
    def to_dict(self) -> dict[str, Any]:
        """Its attributes as plain data, which `json.dumps` takes."""
    @property
    def name(self) -> str: ...
    @property
    def jobs(self) -> tuple[Job, ...]: ...
    @property
    def within(self) -> str | None:
        """The level of which one domain holds all its jobs."""
    @property
    def spread(self) -> str | None:
        """The level of which no domain holds two of its jobs."""

@final
class Action:
    """Rank `ranks[i]` of `job` goes from node `old[i]` to node `new[i]`."""

    @property
    def kind(self) -> ActionKind: ...
    @property
    def cause(self) -> Cause: ...
    @property
    def job(self) -> str: ...
    @property
    def ranks(self) -> tuple[int, ...]: ...
    @property
    def old(self) -> tuple[str | None, ...]: ...
    @property
    def new(self) -> tuple[str | None, ...]: ...
    @property
    def old_gpus(self) -> tuple[int, ...]:
        """The GPU indexes on `old[0]`; empty for a job of whole nodes."""
    @property
    def new_gpus(self) -> tuple[int, ...]: ...
    @property
    def by(self) -> str | None:
        """The job for which this one was evicted, moved or shrunk."""
    def to_dict(self) -> dict[str, Any]:
        """Its attributes as plain data, which `json.dumps` takes."""

@final
class Refusal:
    """Why a request was refused. It prints as a sentence."""

    @property
    def reason(self) -> Reason: ...
    @property
    def needed(self) -> int:
        """How many slices the request needs."""
    @property
    def fit(self) -> int:
        """How many of them fit."""
    def to_dict(self) -> dict[str, Any]:
        """Its attributes as plain data, which `json.dumps` takes."""

@final
class Decision:
    """The outcome of a call. It is falsy when the request was refused."""

    def __bool__(self) -> bool: ...
    @property
    def actions(self) -> tuple[Action, ...]: ...
    @property
    def refusal(self) -> Refusal | None: ...
    def to_dict(self) -> dict[str, Any]:
        """Its attributes as plain data, which `json.dumps` takes."""

@final
class Scheduler:
    """One pool of like hardware, as a deterministic state machine. Threads may share it."""

    def __new__(cls, topology: Topology, policy: Policy | None = None) -> Self: ...
    def place(self, job: Job | Group) -> Decision: ...
    def release(self, name: str) -> Decision: ...
    def resize(self, name: str, nodes: int) -> Decision: ...
    def update(self, job: Job) -> Decision: ...
    def adopt(
        self, job: Job, nodes: Iterable[str | None], *, gpus: Iterable[int] | None = None
    ) -> Decision: ...
    def submit(self, job: Job | Group) -> Decision: ...
    def advance(self, now: float) -> None: ...
    def cycle(self, now: float) -> Decision: ...
    def next_due(self) -> float | None: ...
    def waiting(self) -> tuple[Claim, ...]: ...
    def fail(self, *nodes: str) -> Decision: ...
    def repair(self, *nodes: str) -> Decision: ...
    def reject(self, name: str, *nodes: str) -> Decision: ...
    def drain(self, *nodes: str, at: float | None = None) -> Decision: ...
    def undrain(self, *nodes: str) -> Decision: ...
    def checkpointed(self, name: str) -> Decision: ...
    def set_topology(self, topology: Topology, *, closed: bool = False) -> Decision: ...
    def set_policy(self, policy: Policy) -> Decision: ...
    def plan_defrag(
        self, job: Job | Group | None = None, *, max_nodes: int | None = None
    ) -> DefragPlan: ...
    def apply(self, plan: DefragPlan) -> Decision: ...
    def nodes_of(self, name: str) -> tuple[str | None, ...]: ...
    def spares_of(self, name: str) -> tuple[str, ...]:
        """The healthy nodes of the job's racks that no protected job holds, lent or idle."""
    def job(self, name: str) -> JobStatus: ...
    def node(self, name: str) -> NodeStatus: ...
    def capacity(self, slice_size: int = 16) -> int:
        """How many more protected slices of this size could be placed now."""
    def occupancy(self) -> Occupancy: ...
    def explain(self, job: Job | Group | str) -> Explanation:
        """A dry run of `place`; for a known job, or its name, why it waits or where it runs."""
    def snapshot(self) -> bytes: ...
    @staticmethod
    def restore(data: bytes) -> Scheduler: ...
    def audit(self) -> None:
        """Check every index against the occupancy; raises `AuditError`."""
    @property
    def jobs(self) -> Mapping[str, JobStatus]:
        """A live view of the running, stalled and queued jobs, in order of arrival."""
    @property
    def topology(self) -> Topology: ...
    @property
    def policy(self) -> Policy: ...
    @property
    def now(self) -> float: ...
    def _has_job(self, name: str) -> bool: ...
    def _job_names(self) -> list[str]: ...
    def _job_count(self) -> int: ...

@final
class _Simulator:
    """One scenario, which threads may run at once. Settings and outcomes are JSON."""

    def __new__(cls, topology: Topology, scenario: str, logs: Sequence[bytes]) -> Self: ...
    def run(self, contender: str, policy: Policy, seed: int, borrowers: bool, map: bool) -> str: ...
    @staticmethod
    def outages(topology: Topology, faults: str, duration_s: float, seed: int) -> bytes: ...
    def cancel(self) -> None: ...
    @property
    def runs_done(self) -> float: ...
