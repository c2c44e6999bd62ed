"""What a simulation found. Every policy ran the same jobs on the same faults."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

Value = bool | int | float | str

BUCKETS = {
    "protected": "protected work",
    "borrowed": "borrowed work",
    "lost": "lost since the last checkpoint",
    "restarting": "restarting",
    "stalled": "stalled",
    "reserve": "idle in reserve",
    "stranded": "idle but stranded",
    "no_demand": "idle for lack of demand",
    "down": "down",
}
"""Every GPU-hour lands in exactly one of these. Key to label, in the order to show them."""


@dataclass(frozen=True)
class Spread:
    """One figure over the runs, which differ in their seed."""

    mean: float
    stdev: float
    min: float
    max: float


@dataclass(frozen=True)
class Waits:
    """How long protected jobs of one size class queued before their first start, in all runs."""

    size: str
    """A label, such as "2-4 nodes"."""
    started: int
    still_queued: int
    """Jobs that had not started when their run ended. The other figures leave them out."""
    mean_s: float
    percentiles_s: tuple[float, ...]
    """101 values, from the shortest wait to the longest; empty if no job started."""


@dataclass(frozen=True)
class Borrower:
    """What giving way cost one borrower."""

    name: str
    gpus: int
    evictions: int
    lost_gpu_hours: float
    work_gpu_hours: float


@dataclass(frozen=True)
class MapEvent:
    """A mark on the map. `rack` indexes `RackMap.racks`; for a move it is the destination."""

    time_s: float
    rack: int
    kind: Literal["failure", "swap", "move"]


@dataclass(frozen=True)
class RackMap:
    """The first racks over time. Each grid is [rack][time step], as a share of the rack's GPUs.

    What the three grids leave of 1 is idle.
    """

    racks: tuple[str, ...]
    step_s: float
    protected: list[list[float]]
    """Held by protected jobs, whether working or paused."""
    borrowed: list[list[float]]
    down: list[list[float]]
    events: tuple[MapEvent, ...]
    events_omitted: int
    """Events on these racks that were thinned out, evenly in time, to bound the map."""


@dataclass(frozen=True)
class PolicyResult:
    """One policy over all runs."""

    name: str
    title: str
    """A short description for tables and legends. A baseline's ends in "(model)"."""
    settings: dict[str, Any]
    costs: dict[str, float | str] = field(default_factory=dict, kw_only=True)
    """Those that it ran with: its own, and the scenario's for the rest."""
    percent: dict[str, Spread]
    """Each key of `BUCKETS`, as a percentage of the fleet's GPU-hours. The means sum to 100."""
    gpu_hours: dict[str, float]
    """The same buckets in GPU-hours, as a mean over the runs."""
    stall_percent: Spread
    """The share of started protected jobs' time, by size, spent stalled or back in the queue."""
    counts: dict[str, float]
    """Means over the runs of failures, swaps, slice_moves, defrag_moves, stalls and the like."""
    borrower_lost_gpu_hours: float = field(default=0.0, kw_only=True)
    """The borrowers' part of the "lost" bucket."""
    worth: dict[str, float] | None = field(default=None, kw_only=True)
    """`gpu_hours` in money, if the scenario has prices."""
    waits: tuple[Waits, ...]
    """Empty when the workload is only endless training jobs."""
    borrowers: tuple[Borrower, ...]
    """Every borrower that was evicted in the first run, most lost work first."""
    map: RackMap | None
    """The first run, when a map was asked for."""


@dataclass(frozen=True)
class SimulationResult:
    """A comparison of policies."""

    description: tuple[str, ...]
    """Plain sentences: the fleet, the faults, the work. They may hold users' file names."""
    racks: int
    nodes: int
    gpus: int
    rack_size: int
    """The commonest number of nodes in a whole rack."""
    days: float
    seed: int
    runs: int
    policies: tuple[PolicyResult, ...]
    notes: tuple[str, ...] = ()
    """How the scenario's files were read, and what was shifted, repeated, resized or left out."""
    assumptions: tuple[str, ...] = ()
    """Sentences on what the figures rest on, beyond the description: the pauses, above all."""
    warnings: tuple[str, ...] = ()
    """Sentences on jobs that never ran, without which the figures would mislead."""

    def to_dict(self) -> dict[str, Any]:
        """What `rackslice simulate --json` prints: everything but the maps."""
        policies = tuple(replace(policy, map=None) for policy in self.policies)
        document = asdict(replace(self, policies=policies))
        for policy in document["policies"]:
            del policy["map"]
        return document


@dataclass(frozen=True)
class SweepResult:
    """A comparison of policies at each value of one setting."""

    setting: str
    values: tuple[Value, ...]
    results: tuple[SimulationResult, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `rackslice simulate --sweep --json` prints."""
        return {
            "sweep": {"setting": self.setting, "values": self.values},
            "results": [result.to_dict() for result in self.results],
        }
