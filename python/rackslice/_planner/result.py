"""What the planner found."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from rackslice._core import Policy

if TYPE_CHECKING:
    from rackslice._planner.sizing import Layout


@dataclass(frozen=True, kw_only=True)
class Sizing:
    """The fleet, filled with slices of one size. A chance is a number from 0 to 1."""

    slice_size: int
    usable_nodes: float
    """The mean number of healthy nodes that make whole slices, with nothing held back."""
    spares: int
    """The reserve of each rack."""
    no_spare_chance: float
    """The share of the failures that hit a slice for which its rack has no spare left."""
    short_racks: float
    """The mean number of racks with too few healthy nodes for all their slices."""
    slices: int
    """How many fit outside the reserve when every node is healthy."""
    standby: int
    """How many of those to keep out of jobs, for slices whose racks run out of spares."""
    free_standby: int
    """How many of the standby are not in use on a usual day: what a `Policy` keeps free."""
    protected_nodes: int
    """The nodes of the other slices: what can be promised to jobs of fixed size."""
    working_nodes: float
    """The mean number of those in jobs that are not stalled."""
    stall_chance: float
    """The share of the time that more slices are lost than `standby` covers."""
    one_job_standby: int
    """The standby that gives the most running time to one job that fills the other slices."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1.0 kept the whole standby free, and planned for one job.
        working_nodes = state["protected_nodes"] * (1 - state["stall_chance"])
        added = {"free_standby": state["standby"], "working_nodes": working_nodes}
        vars(self).update(added | state)


@dataclass(frozen=True, kw_only=True)
class TraceSummary:
    """A fault trace: the nodes that it covers, and how many of them were down at once."""

    nodes: int
    days: float
    outages: int
    down_mean: float
    down_p99: int
    down_p99_if_independent: int
    down_peak: int


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Capacity, spares and standby for one fleet. A share is a number from 0 to 1."""

    racks: int
    nodes: int
    rack_size: int
    zones: int
    unavailability: float
    goal: Literal["work", "risk"]
    """The standby gives the most `working_nodes`, or is the least that stays within `risk`."""
    risk: float
    """The one that was given; otherwise 0.01, or the advice's stall chance if that is more."""
    training_jobs: int
    slice_size: int
    sizings: dict[int, Sizing]
    """By slice size."""
    policy: Policy
    """The recommendation, with `free_standby` as its standby."""
    notes: tuple[str, ...]
    """What was assumed or left out."""
    trace: TraceSummary | None
    if_independent: dict[int, Sizing] | None
    """With a trace: what independent failures of the same unavailability would give."""
    stall_chance_if_misled: float | None
    """With a trace: the real stall chance of the standby that independence recommends."""
    standby_if_local: int | None
    """For a fleet larger than its trace: the standby if each part has bad spells of its own."""
    stall_chance_if_fleetwide: float | None
    """For the same: the stall chance of the recommended standby if bad spells hit all of it."""
    _layouts: tuple["Layout", ...] = field(repr=False, compare=False)
    """For charts: the model behind `recommended`, and then the others that were weighed."""
    _models: tuple[str, ...] = field(repr=False, compare=False)
    """What to call each of those."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1.0 always planned for a risk, and its pickles lack these fields.
        added = {"goal": "risk", "training_jobs": 1, "stall_chance_if_fleetwide": None}
        vars(self).update(added | {"_models": ()} | state)

    @property
    def recommended(self) -> Sizing:
        """The sizing for `slice_size`, which `policy` puts into effect."""
        return self.sizings[self.slice_size]

    @property
    def usable_nodes(self) -> dict[int, float]:
        """Slice size to usable nodes."""
        return {size: sizing.usable_nodes for size, sizing in self.sizings.items()}

    @property
    def best_slice_size(self) -> int:
        """The size with the most `working_nodes`, if that beats `slice_size` by 1% of the fleet."""
        best = max(self.sizings.values(), key=lambda sizing: sizing.working_nodes)
        gain = best.working_nodes - self.recommended.working_nodes
        return best.slice_size if gain >= self.nodes / 100 else self.slice_size

    def to_dict(self) -> dict[str, Any]:
        """What `rackslice plan --json` prints. As in JSON, slice sizes are strings."""
        return {
            "racks": self.racks,
            "nodes": self.nodes,
            "rack_size": self.rack_size,
            "zones": self.zones,
            "unavailability": self.unavailability,
            "goal": self.goal,
            "risk": self.risk,
            "training_jobs": self.training_jobs,
            "slice_size": self.slice_size,
            "best_slice_size": self.best_slice_size,
            "usable_nodes": {str(size): nodes for size, nodes in self.usable_nodes.items()},
            "recommended": asdict(self.recommended),
            "sizings": _by_size(self.sizings),
            "trace": self.trace and asdict(self.trace),
            "if_independent": self.if_independent and _by_size(self.if_independent),
            "stall_chance_if_misled": self.stall_chance_if_misled,
            "standby_if_local": self.standby_if_local,
            "stall_chance_if_fleetwide": self.stall_chance_if_fleetwide,
            "policy": self.policy.to_dict(),
            "notes": list(self.notes),
        }


def _by_size(sizings: dict[int, Sizing]) -> dict[str, Any]:
    return {str(size): asdict(sizing) for size, sizing in sizings.items()}
