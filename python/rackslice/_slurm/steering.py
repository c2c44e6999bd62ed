"""The commands that take a Slurm job from where it is to where its note should say it is."""

from collections.abc import Collection, Iterable, Iterator

from rackslice._formats.slurm.hostlist import compress_hostlist
from rackslice._slurm.commands import Command
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.notes import Note, parse_note
from rackslice._slurm.pool import Pool
from rackslice._slurm.survey import Site

_MOST_IN_A_LIST = 200


def is_parked(job: SlurmJob, site: Site) -> bool:
    """Whether it has no nodes, and Slurm will give it none."""
    return job.phase is Phase.PENDING and (job.held or site.is_gated(job))


def is_settled(job: SlurmJob, goal: Note, site: Site, fence: str) -> bool:
    """Is there nothing to do but, perhaps, wait for Slurm to start the job?"""
    if not goal.ranks:
        # The gate sees to the rest.
        return is_parked(job, site)
    if job.admin_comment != str(goal):
        return False
    if goal.kind != "placed":
        return is_parked(job, site)
    # Slurm delays a job that it requeued by two minutes, with this reason.
    is_free = not job.held and job.reason != "BeginTime"
    is_inside = job.reservation == (goal.terms.reservation or fence)
    return job.phase is not Phase.PENDING or (is_free and is_inside)


def to_stop(parts: Collection[SlurmJob], site: Site) -> list[Command]:
    """Take the job off its nodes, and keep Slurm from starting it."""
    for job in parts:
        if job.phase is Phase.RUNNING:
            # Without "Incomplete", a job that has just finished would be run again.
            return [("scontrol", "requeuehold", "Incomplete", job.key)]
    for job in parts:
        if job.phase is Phase.PENDING and not any(is_parked(each, site) for each in parts):
            # A plain hold would stop the owner from releasing a job that has opted out again.
            return [("scontrol", "uhold", job.key)]
    return []


def to_pin(job: SlurmJob, goal: Note, pool: Pool, fence: str) -> Command:
    """Pin a parked job. It is never released without being pinned again."""
    nodes = {node for node in goal.ranks if node is not None}
    # scontrol takes neither required nodes nor their number for a part of a heterogeneous job.
    is_part = job.id != job.key
    if is_part or (pool.block_size and job.segment != 0):
        # The block plugin refuses required nodes together with --segment, and needs them without.
        changes = [
            f"ExcNodeList={compress_hostlist(sorted(pool.nodes_in(job.partitions) - nodes))}"
        ]
    else:
        changes = [f"ReqNodeList={compress_hostlist(sorted(nodes))}"]
        if pool.block_size and job.excluded != goal.terms.excluded:
            changes.insert(0, f"ExcNodeList={goal.terms.excluded}")
    changes.append(f"AdminComment={goal}")
    if not is_part and {job.node_count, job.max_node_count} != {len(nodes)}:
        changes.append(f"NumNodes={len(nodes)}-{len(nodes)}")
    if job.reservation != (reservation := goal.terms.reservation or fence):
        changes.append(f"Reservation={reservation}")
    if job.restarts:
        changes.append("StartTime=now")
    return ("scontrol", "update", f"JobId={job.id}", *changes)


def to_unpin(job: SlurmJob, pool: Pool) -> tuple[str, ...]:
    """The fields that give a job back what it asked for, if it has been pinned."""
    note = parse_note(job.admin_comment)
    if not (note and note.ranks):
        return ()
    fields = ["ReqNodeList="] if job.required else []
    if pool.block_size or job.id != job.key:
        fields.append(f"ExcNodeList={note.terms.excluded}")
    if note.terms.node_range:
        fields.append("NumNodes={}-{}".format(*note.terms.node_range))
    return tuple(fields)


def to_dismiss(borrowers: Iterable[SlurmJob]) -> list[Command]:
    """Hand borrowers that Slurm placed back to it, as its own PreemptMode=REQUEUE would."""
    # Slurm requeues a heterogeneous job only as a whole, and refuses the id of a part.
    running = {job.key: job for job in borrowers if job.phase is Phase.RUNNING}
    return [
        ("scontrol", "requeue", "Incomplete", name) if job.requeueable else ("scancel", name)
        for name, job in running.items()
    ]


def updates(jobs: Iterable[SlurmJob], fields: Collection[str]) -> list[Command]:
    """Set the same fields of many jobs."""
    # scontrol takes these for one job at a time.
    is_resize = any(field.startswith(("ReqNodeList=", "NumNodes=")) for field in fields)
    names = (job.id for job in jobs) if is_resize else lists(jobs)
    return [("scontrol", "update", f"JobId={name}", *fields) for name in names if fields]


def lists(jobs: Iterable[SlurmJob], *, whole: bool = False) -> Iterator[str]:
    """Their ids, in lists that scontrol takes. With `whole`, a job's parts are named as one."""
    names: dict[str, None] = {}
    tasks: dict[str, list[str]] = {}
    for job in jobs:
        if job.array:
            tasks.setdefault(job.array, []).append(job.id)
        elif job.id != job.key and not whole:
            yield job.id
        else:
            names[job.key] = None
    # Tasks that are named together stay one record in Slurm.
    for array, ids in tasks.items():
        numbers = compress_hostlist(ids).replace(f"{array}_", "").translate(dict.fromkeys(b"[]"))
        yield f"{array}_[{numbers}]" if len(ids) > 1 else ids[0]
    ordered = list(names)
    for start in range(0, len(ordered), _MOST_IN_A_LIST):
        yield ",".join(ordered[start : start + _MOST_IN_A_LIST])
