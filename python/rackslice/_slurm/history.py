"""The state file. Slurm keeps no count of a node's failures, so that alone needs one."""

from pathlib import Path

from rackslice import JobState, Policy, Scheduler, SnapshotError, Topology


def open_scheduler(state: Path | None, topology: Topology, policy: Policy) -> Scheduler:
    if state is None or not state.exists():
        return Scheduler(topology, policy)
    try:
        scheduler = Scheduler.restore(state.read_bytes())
    except SnapshotError as error:
        advice = "it holds only the nodes' history, so it can be removed"
        raise SnapshotError(f"{state}: {error}; {advice}") from None
    return emptied(scheduler, topology, policy)


def emptied(scheduler: Scheduler, topology: Topology, policy: Policy) -> Scheduler:
    """A scheduler with no jobs, that keeps the history of the nodes unless they are other ones."""
    if topology.gpus_per_node != scheduler.topology.gpus_per_node:
        return Scheduler(topology, policy)
    # Those that wait go first, or they would be given the nodes of the others.
    order = (JobState.QUEUED, JobState.STALLED, JobState.RUNNING)
    for status in sorted(scheduler.jobs.values(), key=lambda status: order.index(status.state)):
        if status.job.name in scheduler.jobs:
            scheduler.release(status.job.name)
    scheduler.set_topology(topology)
    scheduler.set_policy(policy)
    return scheduler
