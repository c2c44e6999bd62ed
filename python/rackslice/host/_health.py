"""Telling a scheduler which nodes are failed and draining, when a host sees states, not events."""

from collections.abc import Collection

from rackslice import Action, Scheduler


def sync_health(
    scheduler: Scheduler, *, failed: Collection[str], draining: Collection[str]
) -> list[Action]:
    """Make these the only failed and draining nodes, and return the actions that follow.

    No rank may land on a node whose bad news is still to be told, and recovery should see every
    node that is back. Nodes outside the topology are ignored.
    """
    nodes = [scheduler.node(name) for name in scheduler.topology.nodes]
    fail = [node.name for node in nodes if node.name in failed and not node.failed]
    repair = [node.name for node in nodes if node.failed and node.name not in failed]
    drain = [node.name for node in nodes if node.name in draining and not node.draining]
    undrain = [node.name for node in nodes if node.draining and node.name not in draining]
    # A stalled job claims whatever comes back, so nodes that hold no job fail first. Those that
    # hold one cannot be claimed, and fail last, when the most spares are to be had.
    held = {node.name for node in nodes if node.jobs}
    calls = (
        (scheduler.drain, drain),
        (scheduler.fail, [name for name in fail if name not in held]),
        (scheduler.repair, repair),
        (scheduler.undrain, undrain),
        (scheduler.fail, [name for name in fail if name in held]),
    )
    return [action for call, names in calls if names for action in call(*names).actions]
