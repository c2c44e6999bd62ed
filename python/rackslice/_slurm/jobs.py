"""Slurm's jobs, as squeue lists them."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._slurm.commands import SlurmError, run

# `squeue --Format` has kept these names, while its JSON changes shape from version to version.
# A name that a version lacks is left empty: ExcNodes in 22.05, Exclusive and SegmentSize in 24.11.
FIELDS = (
    *("JobArrayID", "State", "Reason", "PriorityLong", "Partition", "QOS", "NumNodes", "MaxNodes"),
    *("NodeList", "ReqNodes", "ExcNodes", "OverSubscribe", "Exclusive", "SegmentSize"),
    *("BatchFlag", "Requeue", "RestartCnt", "TimeLimit", "SubmitTime", "EligibleTime"),
    *("StartTime", "AccrueTime", "Dependency", "NumTasks"),
    *("UserID", "GroupID", "Account", "AssocID"),
    *("Reservation", "Licenses", "tres-alloc", "tres-per-job", "tres-per-node", "tres-per-task"),
    *("Comment", "admin_comment"),
)
# A plain job, a task of an array, or a part of a heterogeneous job.
_ID = re.compile(r"[0-9]+(?:[_+][0-9]+)?")
_GPUS = re.compile(r"(?:gres[:/])?gpu(?:(?::[^:=]+)??[:=]([0-9]+)|:[^:=]+)?")
_RESOURCE = re.compile(r"([^,=]+)=([0-9]+(?:\.[0-9]+)?)([KMGTP]?)")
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
    """One job, one task of an array, or one part of a heterogeneous job."""

    id: str
    state: str
    reason: str
    priority: int
    partitions: tuple[str, ...]
    qos: str
    account: str
    association: str
    user_id: int | None
    group_id: int | None
    node_count: int
    max_node_count: int
    """More than `node_count` only if its owner gave a range."""
    nodes: tuple[str, ...]
    required: str
    excluded: str
    """A hostlist, as is `required`."""
    reservation: str
    exclusive: bool
    exclusive_racks: bool
    segment: int | None
    """0 if it has none, and None if that is not known."""
    requeueable: bool
    restarts: int
    time_limit_s: int | None
    end_time: int | None
    """When its time limit ends this run, if it runs."""
    submitted: int
    begin_time: int
    gains_age: bool
    dependency: str
    gpus: int
    """What it asked for in all, or else on each node."""
    resources: Mapping[str, float]
    """What it has or asks for, by Slurm's names for trackable resources. Memory is in MiB."""
    licenses: str
    comment: str
    admin_comment: str
    throttle: int = 0
    """The most tasks of its array that may run at once, or 0."""

    @property
    def key(self) -> str:
        """The id under which it is requeued and released: the parts of a job share one."""
        return self.id.partition("+")[0]

    @property
    def array(self) -> str | None:
        array, is_task, _ = self.id.partition("_")
        return array if is_task else None

    @property
    def held(self) -> bool:
        # A job that Slurm cannot fit has no priority either, and gets one back at any change.
        return self.priority == 0 and self.reason != "BadConstraints"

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
    cells = [cell.strip() for cell in cells]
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


def count_resources(text: str) -> dict[str, float]:
    """A list such as "cpu=4,mem=2G,gres/gpu=1"."""
    counts = {}
    for name, number, unit in _RESOURCE.findall(text):
        units = ("", "K", "M", "G", "T", "P")
        power = units.index(unit) - units.index("M" if name == "mem" and unit else "")
        counts[name] = float(number) * 1024.0**power
    return counts


def _job(printed: dict[str, str]) -> SlurmJob:
    row = {name: "" if cell in ("(null)", "N/A") else cell for name, cell in printed.items()}
    if not _ID.fullmatch(row["JobArrayID"]):
        raise SlurmError(f"squeue: {row['JobArrayID'][:40]!r} is not a job id")
    nodes, most, tasks = (_number(row[name]) for name in ("NumNodes", "MaxNodes", "NumTasks"))
    start, limit_s = _number(row["StartTime"]), seconds_in(row["TimeLimit"])
    # Where there is a field Exclusive, OverSubscribe is NO for an ordinary job too.
    sharing = row["Exclusive"] or {"NO": "NODE"}.get(row["OverSubscribe"], row["OverSubscribe"])
    return SlurmJob(
        id=row["JobArrayID"],
        state=row["State"],
        reason=row["Reason"],
        priority=_number(row["PriorityLong"]),
        partitions=tuple(row["Partition"].split(",")),
        qos=row["QOS"],
        account=row["Account"],
        association=row["AssocID"],
        user_id=int(row["UserID"]) if row["UserID"].isdecimal() else None,
        group_id=int(row["GroupID"]) if row["GroupID"].isdecimal() else None,
        node_count=nodes,
        # Given only a number of tasks, 26.05 allows up to a node for each.
        max_node_count=nodes if most == tasks else max(most, nodes),
        nodes=tuple(expand_hostlist(row["NodeList"])) if row["NodeList"] else (),
        required=row["ReqNodes"],
        excluded=row["ExcNodes"],
        reservation=row["Reservation"],
        exclusive=sharing in ("NODE", "TOPO"),
        exclusive_racks=sharing == "TOPO",
        segment=_number(row["SegmentSize"]) if printed["SegmentSize"] else None,
        requeueable=row["BatchFlag"] != "0" and row["Requeue"] != "0",
        restarts=_number(row["RestartCnt"]),
        time_limit_s=limit_s,
        end_time=start + limit_s if start and limit_s and row["State"] == "RUNNING" else None,
        submitted=_number(row["SubmitTime"]),
        begin_time=_number(row["EligibleTime"]),
        gains_age=bool(_number(row["AccrueTime"])),
        dependency=row["Dependency"],
        gpus=count_gpus(row["tres-per-job"])
        or count_gpus(row["tres-per-task"]) * max(tasks, 1)
        or count_gpus(row["tres-per-node"]),
        resources=count_resources(row["tres-alloc"]),
        licenses=row["Licenses"],
        comment=row["Comment"],
        admin_comment=row["admin_comment"],
    )


def _number(text: str) -> int:
    """The leading number: 16 of the range "16-32"."""
    match = re.match("[0-9]+", text)
    return int(match[0]) if match else 0


def seconds_in(text: str) -> int | None:
    """A time limit such as "1-02:03:04". None for any other text, such as UNLIMITED."""
    if not (match := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds or None
