"""The commands that take a Slurm job from where it is to where its note should say it is."""

from collections.abc import Iterable

from rackslice._formats.slurm.hostlist import compress_hostlist
from rackslice._slurm.commands import Command
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.notes import Note, parse_note
from rackslice._slurm.pool import Pool


def is_settled(job: SlurmJob, goal: Note) -> bool:
    """Is there nothing to do but, perhaps, wait for Slurm to start the job?"""
    if job.admin_comment != str(goal):
        return False
    if goal.kind != "placed":
        return job.phase is Phase.PENDING and job.held
    # Slurm delays a job that it requeued by two minutes, with this reason.
    return job.phase is not Phase.PENDING or not (job.held or job.reason == "BeginTime")


def to_stop(job: SlurmJob) -> list[Command]:
    """Take the job off its nodes, and keep Slurm from starting it."""
    if job.phase is Phase.RUNNING:
        # Without "Incomplete", a job that has just finished would be run again.
        return [("scontrol", "requeuehold", "Incomplete", job.id)]
    if job.phase is Phase.PENDING and not job.held:
        # A plain hold would stop the owner from releasing a job that has opted out again.
        return [("scontrol", "uhold", job.id)]
    return []


def to_start(job: SlurmJob, goal: Note, pool: Pool) -> list[Command]:
    """Pin a held job and release it. It is never released without being pinned again."""
    nodes = {node for node in goal.ranks if node is not None}
    if pool.uses_blocks:
        # The block plugin refuses required nodes together with --segment.
        pin = f"ExcNodeList={compress_hostlist(sorted(pool.nodes_in(job.partitions) - nodes))}"
    else:
        pin = f"ReqNodeList={compress_hostlist(sorted(nodes))}"
    changes = [pin, f"AdminComment={goal}"]
    if job.node_count != len(nodes):
        changes.append(f"NumNodes={len(nodes)}-{len(nodes)}")
    if job.restarts or job.start_time:
        changes.append("StartTime=now")
    return [("scontrol", "update", f"JobId={job.id}", *changes), ("scontrol", "release", job.id)]


def to_explain(job: SlurmJob, goal: Note, pool: Pool) -> list[Command]:
    """Write why a held job waits, and take away a pin that is no longer its own."""
    if job.admin_comment == str(goal):
        return []
    changes = [f"AdminComment={goal}"]
    if (note := parse_note(job.admin_comment)) and note.kind != "refused" and not goal.ranks:
        changes.append("ExcNodeList=" if pool.uses_blocks else "ReqNodeList=")
    return [("scontrol", "update", f"JobId={job.id}", *changes)]


def to_dismiss(borrowers: Iterable[SlurmJob]) -> list[Command]:
    """Hand borrowers that Slurm placed back to it, as its own PreemptMode=REQUEUE would."""
    # Slurm requeues a heterogeneous job only as a whole, and refuses the id of a part.
    running = {job.id.partition("+")[0]: job for job in borrowers if job.phase is Phase.RUNNING}
    return [
        ("scontrol", "requeue", "Incomplete", name) if job.requeueable else ("scancel", name)
        for name, job in running.items()
    ]
