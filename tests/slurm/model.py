"""A small Slurm in memory, on a fake clock. It has only the rules that the real daemons showed."""

import re
from dataclasses import dataclass, field

from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._slurm.commands import SlurmRefusedError
from rackslice._slurm.notes import parse_note
from tests.slurm import printing

GPUS = 4
REQUEUE_DELAY_S = 120
YEAR_S = 365 * 86_400


@dataclass
class ModelJob:
    id: str
    size: int
    comment: str = "rackslice"
    partition: str = "train"
    qos: str = ""
    gpus: int = 0
    no_kill: bool = False
    state: str = "PENDING"
    held: bool = True
    pin: list[str] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    note: str = ""
    restarts: int = 0
    not_before: float = 0
    has_ended: bool = False
    user_id: int = 1000
    account: str = ""
    priority: int = 1000
    most: int = 0
    excluded: list[str] = field(default_factory=list)
    reservation: str = ""
    time_limit_s: int = 0
    started: float = 0
    throttle: int = 0
    gains_age: bool = False
    refusal: str = ""
    """The reason that Slurm gives when it is asked to start the job on a pin."""
    reason: str = ""
    printed: dict[str, str] = field(default_factory=dict)
    """Any further fields of squeue's."""

    @property
    def ranks(self):
        note = parse_note(self.note)
        return list(note.ranks) if note else []

    @property
    def key(self):
        return self.id.partition("+")[0]


@dataclass
class ModelReservation:
    nodes: list[str]
    start: float
    end: float
    flags: str = ""


class Slurm:
    """`run` answers Slurm's commands, and `time` and `monotonic` stand in for the clock."""

    def __init__(self, racks, rack_size):
        self.racks = {
            f"r{rack}": [f"n{rack * rack_size + index + 1:03}" for index in range(rack_size)]
            for rack in range(racks)
        }
        self.nodes = [node for nodes in self.racks.values() for node in nodes]
        self.jobs = {}
        self.down, self.drained, self.silent, self.failing = set(), set(), set(), set()
        self.frozen = set()
        """Nodes that never confirm a job's end, whether or not Slurm has noticed."""
        self.reasons, self.states = {}, {}
        self.reservations = {}
        self.refuses_reservations = False
        self.partitions = {"train": "", "borrow": "", "first": ""}
        """Their settings, and in `limits` the database's, as scontrol prints them."""
        self.limits = self.qos_flags = ""
        self.now = 1_800_000_000.0
        self.changes = []
        """The commands that changed a job or a node."""
        self.commands = []
        self._submitted = 0

    def time(self):
        return self.now

    monotonic = time

    def submit(self, size, **fields):
        return self._add([""], size, **fields)[0]

    def submit_array(self, tasks, size=1, **fields):
        return self._add([f"_{task + 1}" for task in range(tasks)], size, **fields)

    def submit_parts(self, *sizes, **fields):
        parts = self._add([f"+{part}" for part in range(len(sizes))], 0, **fields)
        for part, size in zip(parts, sizes, strict=True):
            part.size = size
        return parts

    def submit_foreign(self, node, **fields):
        return self.submit(1, comment="", held=False, pin=[node], **fields)

    def _add(self, suffixes, size, **fields):
        self._submitted += 1
        jobs = [ModelJob(f"{self._submitted}{suffix}", size, **fields) for suffix in suffixes]
        self.jobs.update((job.id, job) for job in jobs)
        return jobs

    def reserve(self, name, nodes, start_s=0, duration_s=3600, flags=""):
        start = self.now + start_s
        self.reservations[name] = ModelReservation(list(nodes), start, start + duration_s, flags)

    def end(self, job):
        job.has_ended = True
        if job.state == "PENDING":
            del self.jobs[job.id]
        job.state = "COMPLETING"

    def requeue(self, job, *, held=False):
        for part in self._named(job.key):
            part.state, part.held, part.not_before = "COMPLETING", held, self.now + REQUEUE_DELAY_S
            part.restarts += 1

    def set_down(self, *nodes):
        self.down.update(nodes)
        for job in self.jobs.values():
            if not self.down.isdisjoint(job.nodes):
                job.nodes = [node for node in job.nodes if node not in self.down]
                if job.state == "RUNNING" and not (job.no_kill and job.nodes):
                    self.requeue(job)

    def resume(self, *nodes):
        for each in (self.down, self.drained, self.silent, self.failing):
            each.difference_update(nodes)

    def is_usable(self, node):
        return not any(node in it for it in (self.down, self.drained, self.silent, self.failing))

    def is_parked(self, job):
        """Whether it is held, or waits for a reservation to begin."""
        reservation = self.reservations.get(job.reservation)
        return job.held or (reservation is not None and self.now < reservation.start)

    def tick(self, seconds=1, *, is_slow=lambda: False):
        self.now += seconds
        for name in [name for name, it in self.reservations.items() if it.end <= self.now]:
            del self.reservations[name]
            for job in self.jobs.values():
                job.reservation = "" if job.reservation == name else job.reservation
        for job in sorted(self.jobs.values(), key=lambda job: (not job.reservation, -job.priority)):
            if is_slow():
                continue
            if job.state == "COMPLETING" and not self.frozen.isdisjoint(job.nodes):
                job.nodes = [node for node in job.nodes if node in self.frozen]
            elif job.state == "COMPLETING" and job.has_ended:
                del self.jobs[job.id]
            elif job.state == "COMPLETING":
                job.state, job.nodes = "PENDING", []
            elif job.state == "PENDING":
                self._try_to_start(self._named(job.key))

    def _try_to_start(self, parts):
        if not all(map(self._is_eligible, parts)):
            return
        for job in parts:
            free = (node for node in self.nodes if self._may_have(node, job))
            nodes = job.pin or list(free)[: job.size]
            if job.pin and job.refusal:
                job.reason = job.refusal
            elif len(nodes) == job.size and all(self._may_have(node, job) for node in nodes):
                job.nodes, job.started = sorted(nodes), self.now
        is_whole = all(job.nodes for job in parts)
        for job in parts:
            job.state, job.nodes = ("RUNNING", job.nodes) if is_whole else ("PENDING", [])

    def _is_eligible(self, job):
        array = job.id.partition("_")[0] + "_"
        running = sum(
            it.id.startswith(array) for it in self.jobs.values() if job.throttle and it.nodes
        )
        return (
            job.state == "PENDING"
            and not self.is_parked(job)
            and self.now >= job.not_before
            and job.reason != "BadConstraints"
            and running < (job.throttle or 1)
        )

    def _may_have(self, node, job):
        used = sum(min(it.gpus or GPUS, GPUS) for it in self.jobs.values() if node in it.nodes)
        end, own = self.now + (job.time_limit_s or YEAR_S), self.reservations.get(job.reservation)
        is_reserved = any(
            node in it.nodes and it.start < end and it is not own
            for it in self.reservations.values()
            if not (own and "OVERLAP" in own.flags and "MAINT" not in it.flags)
        )
        has_room = used + min(job.gpus or GPUS, GPUS) <= GPUS
        return has_room and self.is_usable(node) and not is_reserved and node not in job.excluded

    def run(self, command):
        self.commands.append(command)
        if is_question(command):
            return printing.answer(self, command)
        if any(word.startswith("ReservationName=") for word in command):
            self._change_reservation(command[1], _fields(command))
            return ""
        self.changes.append(command)
        if command[2].startswith("NodeName="):
            self.set_down(_fields(command)["NodeName"])
            self.reasons[_fields(command)["NodeName"]] = _fields(command)["Reason"]
        # Of a list, it changes the jobs that it can.
        elif refusals := [
            it for job in self.jobs_in(command) if (it := self._change(command, job))
        ]:
            raise SlurmRefusedError(refusals[0])
        return ""

    def jobs_in(self, command):
        names = _fields(command).get("JobId", "") if command[1] == "update" else command[-1]
        ids = expand_hostlist(names) if names and "ReservationName" not in _fields(command) else []
        return [job for name in ids for job in self._named(name)]

    def _named(self, name):
        if name in self.jobs:
            return [self.jobs[name]]
        return [job for job in self.jobs.values() if job.key == name]

    def _change(self, command, job):
        fields = _fields(command)
        if command[1] in ("requeue", "requeuehold"):
            if job.state == "RUNNING":
                self.requeue(job, held=command[1] == "requeuehold")
        elif command[1] in ("uhold", "release"):
            job.held, job.reason = command[1] == "uhold", ""
            job.gains_age &= not job.held
        elif job.state != "PENDING" and fields.keys() - {"JobId", "AdminComment", "Reservation"}:
            return "Job is no longer pending execution"
        elif fields.keys() & {"ReqNodeList", "NumNodes"} and re.search(r"[+,\[]", fields["JobId"]):
            return "Job resizing not supported for job arrays"
        elif fields.get("Reservation") and fields["Reservation"] not in self.reservations:
            return "Requested reservation is invalid"
        else:
            self._update(job, fields)
        return None

    def _update(self, job, fields):
        # Any change gives a job that Slurm could not fit another try.
        job.reason = ""
        job.note = fields.get("AdminComment", job.note)
        job.reservation = fields.get("Reservation", job.reservation)
        if "ReqNodeList" in fields:
            job.pin = expand_hostlist(fields["ReqNodeList"]) if fields["ReqNodeList"] else []
        if "ExcNodeList" in fields:
            job.excluded = expand_hostlist(fields["ExcNodeList"]) if fields["ExcNodeList"] else []
        if "NumNodes" in fields:
            job.size, job.most = map(int, fields["NumNodes"].split("-"))
        if "StartTime" in fields:
            job.not_before, job.gains_age = 0, True

    def _change_reservation(self, verb, fields):
        name = fields["ReservationName"]
        if self.refuses_reservations or (name in self.reservations) == (verb == "create"):
            raise SlurmRefusedError("Access/permission denied")
        if verb == "delete":
            if any(job.reservation == name for job in self.jobs.values()):
                raise SlurmRefusedError("Requested reservation is in use")
            del self.reservations[name]
        elif verb == "create":
            start_s, duration_s = _offset_s(fields["StartTime"]), 60 * int(fields["Duration"])
            self.reserve(
                name, expand_hostlist(fields["Nodes"]), start_s, duration_s, fields["Flags"]
            )
        else:
            self.reservations[name].end = self.now + _offset_s(fields["EndTime"])
            if "Nodes" in fields:
                self.reservations[name].nodes = expand_hostlist(fields["Nodes"])


def is_question(command):
    return command[0] != "scontrol" or "show" in command


def _fields(command):
    return dict(word.split("=", 1) for word in command[2:] if "=" in word)


def _offset_s(text):
    count, unit = re.fullmatch(r"now(?:\+([0-9]+)(days|minutes))?", text).groups()
    return int(count or 0) * (86_400 if unit == "days" else 60)
