"""The words that decisions and views use. Later versions may add members."""

from enum import StrEnum, auto


class ActionKind(StrEnum):
    """What an action does to a job's ranks."""

    START = auto()
    GROW = auto()
    ADOPT = auto()
    SWAP = auto()
    MOVE = auto()
    SHRINK = auto()
    STALL = auto()
    STOP = auto()
    EVICT = auto()


class Cause(StrEnum):
    """Why an action was taken."""

    REQUEST = auto()
    """The host asked: `place`, `release`, `resize` or `adopt`."""
    ADMISSION = auto()
    """The job's turn came in the queue."""
    FAILURE = auto()
    """The job lost a node, in this call or earlier."""
    DRAIN = auto()
    """The job left a draining node."""
    RECLAIM = auto()
    """A borrower was in the way of protected work."""
    PREEMPTION = auto()
    """A protected job was in the way of one of higher priority."""
    DEFRAG = auto()
    """A movable job made room."""
    REGROWTH = auto()
    """An elastic job took free capacity."""
    TIMEOUT = auto()
    """The job was stalled for longer than the policy allows."""
    REJECTION = auto()
    """The job left a node that it has rejected."""


class Reason(StrEnum):
    """Why a request was refused."""

    NO_CAPACITY = auto()
    """Too few nodes or GPUs are free."""
    FRAGMENTED = auto()
    """Enough nodes are free, but not on the same racks. Defragmentation may help."""
    NO_DOMAIN = auto()
    """The job fits the fleet, but not with its `within`, or its group's `spread`."""
    STANDBY = auto()
    """The job fits only by using the fleet's standby slices."""
    TOO_LARGE = auto()
    """The job would not fit even if the fleet were empty and healthy."""
    QUEUED_BEHIND = auto()
    """The job fits, but waits for its turn in the queue."""
    STALE_PLAN = auto()
    """The state has changed since the plan was made."""
    NO_PLAN = auto()
    """The plan is empty."""


class JobState(StrEnum):
    """Where a job is in its life."""

    QUEUED = auto()
    RUNNING = auto()
    STALLED = auto()


class ClaimKind(StrEnum):
    """What a job waits for."""

    STALLED = auto()
    """A node, for a rank that has lost its own."""
    DRAINING = auto()
    """A node, for a rank that must leave a draining one."""
    SHRUNK = auto()
    """The nodes by which it is below its size."""
    QUEUED = auto()
    """Its first nodes, or new ones after an eviction."""
