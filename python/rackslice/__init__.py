"""A scheduling core for rack-scale GPU fleets: events in, actions out."""

from rackslice._core import (
    Action,
    Decision,
    Group,
    Job,
    Policy,
    Refusal,
    Scheduler,
    Topology,
    __version__,
)
from rackslice._enums import ActionKind, Cause, ClaimKind, JobState, Reason
from rackslice._errors import (
    AuditError,
    ConflictError,
    InputFileError,
    InvalidTypeError,
    InvalidValueError,
    RacksliceError,
    SnapshotError,
    UnknownNameError,
)
from rackslice._values import Claim, DefragPlan, Explanation, JobStatus, NodeStatus

# Loaded on first use, so that `import rackslice` stays quick.
_LAZY: dict[str, str] = {
    "Occupancy": "rackslice._views",
    "Plan": "rackslice._planner.result",
    "plan": "rackslice._planner.plan",
    "read_policy": "rackslice._policy_file",
    "read_snapshot": "rackslice._snapshot_file",
    "read_topology": "rackslice._formats.fleet",
    "simulate": "rackslice._simulation.api",
    "write_snapshot": "rackslice._snapshot_file",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rackslice._formats.fleet import read_topology
    from rackslice._planner.plan import plan
    from rackslice._planner.result import Plan
    from rackslice._policy_file import read_policy
    from rackslice._simulation.api import simulate
    from rackslice._snapshot_file import read_snapshot, write_snapshot
    from rackslice._views import Occupancy
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'rackslice' has no attribute {name!r}")
        return getattr(__import__(_LAZY[name], fromlist=[name]), name)

    def __dir__() -> list[str]:
        return [
            *__all__,
            *(name for name in globals() if name.startswith("__") and name not in __all__),
        ]


__all__ = [
    "Action",
    "ActionKind",
    "AuditError",
    "Cause",
    "Claim",
    "ClaimKind",
    "ConflictError",
    "Decision",
    "DefragPlan",
    "Explanation",
    "Group",
    "InputFileError",
    "InvalidTypeError",
    "InvalidValueError",
    "Job",
    "JobState",
    "JobStatus",
    "NodeStatus",
    "Occupancy",
    "Plan",
    "Policy",
    "RacksliceError",
    "Reason",
    "Refusal",
    "Scheduler",
    "SnapshotError",
    "Topology",
    "UnknownNameError",
    "__version__",
    "plan",
    "read_policy",
    "read_snapshot",
    "read_topology",
    "simulate",
    "write_snapshot",
]
