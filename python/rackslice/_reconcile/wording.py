"""Actions, in words for a log and for a workload's owner."""

from collections.abc import Collection

from rackslice import Action, ActionKind

REASONS = {
    ActionKind.START: "Placed",
    ActionKind.GROW: "Grown",
    ActionKind.SWAP: "Swapped",
    ActionKind.MOVE: "SliceMoved",
    ActionKind.SHRINK: "Shrunk",
    ActionKind.STALL: "Stalled",
    ActionKind.STOP: "Released",
    ActionKind.EVICT: "Evicted",
}
_MOST_RANKS = 3


def describe(action: Action) -> str:
    """An action in one short line, such as "swap 7 (failure): rank 3 n004 -> n017"."""
    changes = [
        f"rank {rank} {old or 'none'} -> {new or 'none'}"
        for rank, old, new in zip(action.ranks[:_MOST_RANKS], action.old, action.new, strict=False)
    ]
    if len(action.ranks) > _MOST_RANKS:
        changes.append(f"and {len(action.ranks) - _MOST_RANKS} more")
    summary = f"{action.kind} {action.job} ({action.cause})"
    return f"{summary}: {', '.join(changes)}" if changes else summary


def brake_news(held: Collection[str]) -> str:
    """For the log, when the brake begins to hold these nodes or ceases to hold any."""
    if not held:
        return "the brake is off"
    return (
        f"the brake is on: nodes are silent or failing faster than hardware does, so it "
        f"holds the repair of {len(held)}, such as {min(held)}"
    )
