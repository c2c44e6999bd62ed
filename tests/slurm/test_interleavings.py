"""Random failures, users and crashes against a small model of Slurm: the adapter always settles.

The real daemons are too slow for thousands of turns. The model has only the rules that they showed.
"""

import random
from dataclasses import replace

import pytest

from rackslice import Policy
from rackslice._formats.health import Health
from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._service.journal import Journal
from rackslice._slurm import adapter, commands, patience
from rackslice._slurm.commands import SlurmRefusedError
from rackslice._slurm.fleet import parse_fleet
from rackslice._slurm.jobs import FIELDS, parse_jobs
from rackslice._slurm.notes import parse_note
from rackslice._slurm.settings import Settings

SETTINGS = Settings(borrower_partitions=("borrow",), priorities={"high": 1})
FLEET = parse_fleet(
    "SwitchName=a Nodes=n[10-14]\nSwitchName=b Nodes=n[15-19]\nSwitchName=c Nodes=n[20-24]\n",
    "train|n[10-24]|gpu:4\nborrow|n[10-24]|gpu:4\n",
    SETTINGS,
)
NODES = FLEET.topology.nodes
BLANK = parse_jobs("1|" * len(FIELDS), "|")["1"]
OPTIONS = ("slice_size=4", "slice_size=2 movable", "slice_size=2 spread within=rack", "nonsense")


class Killed(BaseException):
    """The adapter died before this command."""


class Model:
    def __init__(self, chance):
        self.chance = chance
        self.jobs, self.pins = {}, {}
        self.down, self.drained = set(), set()
        self.commands = self.submitted = 0
        self.kill_rate = 0.05

    def change(self, name, **fields):
        self.jobs[name] = replace(self.jobs[name], **fields)

    def requeue(self, name, *, held):
        job = self.jobs[name]
        nodes = tuple(node for node in job.nodes if node not in self.down)
        reason = "JobHeldUser" if held else "BeginTime"
        self.change(name, state="COMPLETING", nodes=nodes, held=held, reason=reason)
        self.change(name, restarts=job.restarts + 1)

    def run(self, command):
        if self.chance.random() < self.kill_rate:
            raise Killed
        self.commands += 1
        verb = command[1]
        if verb in ("requeue", "requeuehold"):
            job = self.jobs[command[-1]]
            assert job.comment or job.partitions == ("borrow",), "touched someone else's job"
            self.requeue(job.id, held=verb == "requeuehold")
        elif verb in ("uhold", "release"):
            self.change(command[-1], held=verb == "uhold")
        else:
            fields = dict(word.split("=", 1) for word in command[2:])
            name = fields["JobId"]
            if self.jobs[name].state != "PENDING":
                raise SlurmRefusedError("Job is no longer pending execution")
            self.change(name, admin_comment=fields["AdminComment"])
            if "ReqNodeList" in fields:
                self.pins[name] = expand_hostlist(fields["ReqNodeList"])
            if "StartTime" in fields:
                self.change(name, reason="None")

    def tick(self):
        for name, job in list(self.jobs.items()):
            if job.state == "COMPLETING" and self.chance.random() < 0.6:
                self.change(name, state="PENDING", nodes=())
            elif job.state == "PENDING" and not job.held and job.reason != "BeginTime":
                pin = self.pins[name]
                if all(self.has_room(node, job.gpus or 4) for node in pin):
                    self.change(name, state="RUNNING", nodes=tuple(sorted(pin)))

    def has_room(self, node, gpus):
        used = sum(job.gpus or 4 for job in self.jobs.values() if node in job.nodes)
        return used + gpus <= 4 and node not in self.down | self.drained

    def submit(self, node):
        choice = self.chance.choice
        self.submitted += 1
        name, ours = str(self.submitted), self.chance.random() < 0.75
        count = choice((1, 1, 2, 4, 8)) if ours else 1
        self.pins[name] = [] if ours else [node]
        self.jobs[name] = replace(
            BLANK,
            **{"id": name, "state": "PENDING", "held": ours, "names_nodes": False, "restarts": 0},
            **{"nodes": (), "node_count": count, "max_node_count": count, "dependency": ""},
            partitions=(choice(("train", "borrow")),),
            qos=choice(("", "high")),
            gpus=choice((0, 1, 2)) if count == 1 else 0,
            comment=f"rackslice {choice(OPTIONS[:2] * 4 + OPTIONS)}" if ours else "",
        )

    def disturb(self):
        node, roll = self.chance.choice(NODES), self.chance.random()
        job = self.chance.choice([*self.jobs.values(), None])
        if roll < 0.3:
            self.submit(node)
        elif roll < 0.45:
            self.down.add(node)
            for each in list(self.jobs.values()):
                if node in each.nodes and each.state == "RUNNING":
                    self.requeue(each.id, held=False)
        elif roll < 0.5:
            self.drained.add(node)
        elif roll < 0.75:
            self.down.discard(node)
            self.drained.discard(node)
        elif job and roll < 0.95:
            del self.jobs[job.id]
        elif job and job.comment:
            self.change(job.id, comment=f"rackslice {self.chance.choice(OPTIONS)}")

    def health(self):
        return Health(frozenset(NODES), frozenset(self.down), frozenset(self.drained), frozenset())


@pytest.mark.parametrize("seed", range(12))
def test_it_settles_with_every_placed_job_running_on_its_ranks(seed, monkeypatch):
    model = Model(random.Random(seed))
    monkeypatch.setattr(adapter, "read_fleet", lambda settings: FLEET)
    monkeypatch.setattr(adapter, "read_jobs", lambda: dict(model.jobs))
    monkeypatch.setattr(adapter, "read_health", model.health)
    monkeypatch.setattr(commands, "run", model.run)
    monkeypatch.setattr(patience, "_REVOCATION_S", 0)
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    policy = Policy(spares=1, preempt=seed % 2 == 0, defrag=seed % 3 == 0)

    def start():
        return adapter.Adapter(SETTINGS, policy, Journal(as_json=False))

    running = start()
    for _ in range(200):
        model.disturb()
        model.tick()
        try:
            running.turn()
        except Killed:
            running = start()

    model.kill_rate = 0
    for _ in range(2):
        before = model.commands
        for _ in range(15):
            model.tick()
            running.turn()
    assert model.commands == before
    for job in model.jobs.values():
        if job.comment and job.state == "PENDING":
            assert job.held, job
            assert parse_note(job.admin_comment).kind != "placed", job
        elif job.comment:
            assert sorted(parse_note(job.admin_comment).ranks) == list(job.nodes), job
