"""A small Slurm in memory, on a fake clock. It has only the rules that the real daemons showed."""

import json
from dataclasses import dataclass, field

from rackslice._formats.slurm.hostlist import compress_hostlist, expand_hostlist
from rackslice._slurm.commands import SlurmRefusedError
from rackslice._slurm.jobs import FIELDS
from rackslice._slurm.notes import parse_note

GPUS = 4
REQUEUE_DELAY_S = 120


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

    @property
    def ranks(self):
        note = parse_note(self.note)
        return list(note.ranks) if note else []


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
        self.reasons = {}
        self.now = 1_800_000_000.0
        self.changes = []
        """The commands that changed something."""
        self._submitted = 0

    def time(self):
        return self.now

    monotonic = time

    def submit(self, size, **fields):
        self._submitted += 1
        job = ModelJob(str(self._submitted), size, **fields)
        self.jobs[job.id] = job
        return job

    def submit_foreign(self, node, **fields):
        return self.submit(1, comment="", held=False, pin=[node], **fields)

    def end(self, job):
        job.has_ended = True
        if job.state == "PENDING":
            del self.jobs[job.id]
        job.state = "COMPLETING"

    def requeue(self, job, *, held=False):
        job.state, job.held, job.not_before = "COMPLETING", held, self.now + REQUEUE_DELAY_S
        job.restarts += 1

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

    def tick(self, seconds=1, *, is_slow=lambda: False):
        self.now += seconds
        for job in list(self.jobs.values()):
            if is_slow():
                continue
            if job.state == "COMPLETING" and not self.frozen.isdisjoint(job.nodes):
                job.nodes = [node for node in job.nodes if node in self.frozen]
            elif job.state == "COMPLETING" and job.has_ended:
                del self.jobs[job.id]
            elif job.state == "COMPLETING":
                job.state, job.nodes = "PENDING", []
            elif job.state == "PENDING" and not job.held and self.now >= job.not_before:
                free = (node for node in self.nodes if self._has_room(node, job))
                nodes = job.pin or list(free)[: job.size]
                if len(nodes) == job.size and all(self._has_room(node, job) for node in nodes):
                    job.state, job.nodes = "RUNNING", sorted(nodes)

    def _has_room(self, node, job):
        used = sum(each.gpus or GPUS for each in self.jobs.values() if node in each.nodes)
        return used + (job.gpus or GPUS) <= GPUS and self.is_usable(node)

    def run(self, command):
        if command[0] == "squeue":
            separator = command[-1].rpartition(":")[2]
            rows = map(self._row, self.jobs.values())
            return "".join(f"{row.get(name, '')}{separator}" for row in rows for name in FIELDS)
        if "--json" in command:
            nodes = [{"name": node, "state": self._state(node)} for node in self.nodes]
            return json.dumps({"nodes": nodes})
        if "--format=%N|%o" in command:
            # The nodes of a rack share a host.
            racks = self.racks.items()
            return "".join(f"{node}|{rack}.test\n" for rack, nodes in racks for node in nodes)
        if "--format=%T|%E" in command:
            node = command[-2].removeprefix("--nodes=")
            return f"completing{'*' * (node in self.silent)}|{self.reasons.get(node, 'none')}\n"
        if command[0] == "sinfo":
            partitions = {"train": self.nodes, "borrow": self.nodes, "first": self.racks["r0"]}
            return "".join(f"{name}|{','.join(it)}|gpu:4\n" for name, it in partitions.items())
        if command[1] == "show":
            racks = self.racks.items()
            return "".join(f"SwitchName={rack} Nodes={','.join(it)}\n" for rack, it in racks)
        self.changes.append(command)
        self._change(command)
        return ""

    def _change(self, command):
        if command[1] in ("requeue", "requeuehold"):
            self.requeue(self.jobs[command[-1]], held=command[1] == "requeuehold")
        elif command[1] in ("uhold", "release"):
            self.jobs[command[-1]].held = command[1] == "uhold"
        elif command[2].startswith("NodeName="):
            node = command[2].removeprefix("NodeName=")
            self.set_down(node)
            self.reasons[node] = command[-1].removeprefix("Reason=")
        else:
            fields = dict(word.split("=", 1) for word in command[2:])
            job = self.jobs[fields["JobId"]]
            if job.state != "PENDING":
                raise SlurmRefusedError("Job is no longer pending execution")
            job.note = fields["AdminComment"]
            if "ReqNodeList" in fields:
                job.pin = expand_hostlist(fields["ReqNodeList"]) if fields["ReqNodeList"] else []
            if "StartTime" in fields:
                job.not_before = 0

    def _state(self, node):
        flags = {"DRAIN": self.drained, "NOT_RESPONDING": self.silent, "FAIL": self.failing}
        base = "DOWN" if node in self.down else "IDLE"
        return [base, *(flag for flag, nodes in flags.items() if node in nodes)]

    def _row(self, job):
        reason = "BeginTime" if job.state == "PENDING" and self.now < job.not_before else "None"
        if job.held:
            reason = "JobHeldUser"
        return {
            **{"JobArrayID": job.id, "State": job.state, "Reason": reason, "QOS": job.qos},
            **{"Partition": job.partition, "NumNodes": job.size, "RestartCnt": job.restarts},
            **{"Comment": job.comment, "admin_comment": job.note, "UserID": job.user_id},
            "PriorityLong": 0 if job.held else 1,
            "NodeList": compress_hostlist(job.nodes) if job.nodes else "",
            "ReqNodes": ",".join(job.pin),
            "tres-per-job": f"gres/gpu:{job.gpus}" if job.gpus else "",
        }
