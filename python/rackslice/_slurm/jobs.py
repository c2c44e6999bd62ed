"""Slurm's jobs, as squeue lists them."""

import re
import secrets
from dataclasses import dataclass
from enum import Enum, auto

from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._slurm.commands import SlurmError, run

# `squeue --Format` has kept these names, while its JSON changes shape from version to version.
# 22.05 does not know ExcNodes, and leaves it empty.
FIELDS = (
    *("JobArrayID", "State", "Reason", "PriorityLong", "Partition", "QOS", "NumNodes", "MaxNodes"),
    *("NodeList", "ReqNodes", "ExcNodes", "OverSubscribe", "BatchFlag", "Requeue", "RestartCnt"),
    *("TimeLimit", "StartTime", "Dependency", "NumTasks", "UserID"),
    *("tres-per-job", "tres-per-node", "tres-per-task", "Comment", "admin_comment"),
)
# A plain job, a task of an array, or a part of a heterogeneous job.
_ID = re.compile(r"[0-9]+(?:[_+][0-9]+)?")
_GPUS = re.compile(r"(?:gres[:/])?gpu(?:(?::[^:=]+)??[:=]([0-9]+)|:[^:=]+)?")
_DURATION = re.compile(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+)")
_ENDED = frozenset(
    (
        *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
        *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
    )
)
_PENDING = frozenset(
    (
        *("EXPEDITING", "PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD"),
        *("RESV_DEL_HOLD", "SPECIAL_EXIT"),
    )
)


class Phase(Enum):
    """What a job's state means for its nodes."""

    PENDING = auto()
    RUNNING = auto()
    """Any state in which it holds its nodes, suspended and configuring included."""
    LEAVING = auto()
    """It has ended or been requeued, and squeue does not say which until its nodes are free."""


@dataclass(frozen=True)
class SlurmJob:
    """One job, or one task of an array."""

    id: str
    state: str
    reason: str
    held: bool
    partitions: tuple[str, ...]
    qos: str
    node_count: int
    max_node_count: int
    nodes: tuple[str, ...]
    names_nodes: bool
    """It has a list of required or of excluded nodes."""
    exclusive: bool
    requeueable: bool
    restarts: int
    time_limit_s: int | None
    start_time: int | None
    """While it is held, the time before which it may not start."""
    dependency: str
    gpus: int
    """What it asked for, if it has one node."""
    comment: str
    admin_comment: str
    user_id: int | None = None

    @property
    def phase(self) -> Phase:
        if self.state in _PENDING:
            return Phase.PENDING
        return Phase.LEAVING if self.state in ("COMPLETING", "STAGE_OUT") else Phase.RUNNING


def read_jobs() -> dict[str, SlurmJob]:
    """Every job that has not ended, by id, in order of submission."""
    # Owners write the comment, line breaks and all. They cannot guess this, so cannot forge a row.
    separator = f"|{secrets.token_hex(8)}|"
    fields = ",".join(f"{field}:{separator}" for field in FIELDS)
    return parse_jobs(
        run(("squeue", "--all", "--array", "--noheader", f"--Format={fields}")), separator
    )


def parse_jobs(text: str, separator: str) -> dict[str, SlurmJob]:
    """Parse the output of squeue in which `separator` follows each of `FIELDS`."""
    *cells, rest = text.split(separator)
    if rest.strip() or len(cells) % len(FIELDS):
        raise SlurmError("squeue: its output is cut short, or not in the format asked for")
    cells = ["" if cell in ("(null)", "N/A") else cell for cell in map(str.strip, cells)]
    rows = (
        dict(zip(FIELDS, cells[start : start + len(FIELDS)], strict=True))
        for start in range(0, len(cells), len(FIELDS))
    )
    jobs = [_job(row) for row in rows if row["State"] not in _ENDED]
    jobs.sort(key=lambda job: [int(number) for number in re.findall("[0-9]+", job.id)])
    return {job.id: job for job in jobs}


def count_gpus(resources: str) -> int:
    """The GPUs in a list such as "gres:gpu:2", "gres/gpu:b200=2,gres/nic:1" or "gpu:4(S:0-1)"."""
    items = re.sub(r"\([^)]*\)", "", resources).split(",")
    return sum(int(match[1] or 1) for item in items if (match := _GPUS.fullmatch(item)))


def _job(row: dict[str, str]) -> SlurmJob:
    if not _ID.fullmatch(row["JobArrayID"]):
        raise SlurmError(f"squeue: {row['JobArrayID'][:40]!r} is not a job id")
    return SlurmJob(
        id=row["JobArrayID"],
        state=row["State"],
        reason=row["Reason"],
        held=row["PriorityLong"] == "0",
        partitions=tuple(row["Partition"].split(",")),
        qos=row["QOS"],
        node_count=_number(row["NumNodes"]),
        max_node_count=_number(row["MaxNodes"]),
        nodes=tuple(expand_hostlist(row["NodeList"])) if row["NodeList"] else (),
        names_nodes=bool(row["ReqNodes"] or row["ExcNodes"]),
        exclusive=row["OverSubscribe"] == "NO",
        requeueable=row["BatchFlag"] != "0" and row["Requeue"] != "0",
        restarts=_number(row["RestartCnt"]),
        time_limit_s=_seconds(row["TimeLimit"]),
        start_time=_number(row["StartTime"]) or None,
        dependency=row["Dependency"],
        gpus=count_gpus(row["tres-per-job"])
        or count_gpus(row["tres-per-node"])
        or count_gpus(row["tres-per-task"]) * max(_number(row["NumTasks"]), 1),
        comment=row["Comment"],
        admin_comment=row["admin_comment"],
        user_id=int(row["UserID"]) if row["UserID"].isdecimal() else None,
    )


def _number(text: str) -> int:
    """The leading number: 16 of the range "16-32"."""
    match = re.match("[0-9]+", text)
    return int(match[0]) if match else 0


def _seconds(text: str) -> int | None:
    if not (match := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds or None
