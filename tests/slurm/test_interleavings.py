"""Nodes flap, jobs fail, owners misbehave and the adapter dies, at random: it does no harm.

`RACKSLICE_SEEDS=500` runs more seeds.
"""

import os
import random
from collections import Counter

import pytest

from rackslice import Policy
from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._slurm.notes import parse_note
from tests.slurm.model import GPUS
from tests.slurm.stage import Killed, Stage

GOOD = ("rackslice slice_size=4", "rackslice slice_size=2 movable", "rackslice slice_size=1")
ODD = ("rackslice slice_size=2 spread within=rack", "rackslice nonsense", "mine again")


class Storm:
    def __init__(self, stage, seed):
        self.stage, self.slurm, self.chance = stage, stage.slurm, random.Random(seed)
        self.kill_rate = 0.03
        self.released = set()
        """Jobs that the adapter has let go, and that are neither running nor meddled with yet."""
        self.started_at = {}
        """How many actions had been logged when each job was last let go."""
        self.check_pin, stage.before_change = stage.before_change, self.before_change

    def before_change(self, command):
        if self.chance.random() < self.kill_rate:
            raise Killed
        self.check_pin(command)
        pins = [word[12:] for word in command if word.startswith("ReqNodeList=n")]
        for job in self.slurm.jobs_in(command):
            is_ours = job.comment.startswith("rackslice") or job.reservation
            assert is_ours or job.partition == "borrow", command
            if pins and not job.held:
                self.check_nodes_are_its_own(job, expand_hostlist(pins[0]))
            elif command[1] == "release" and job.pin:
                self.check_nodes_are_its_own(job, job.pin)
            elif command[1] == "release":
                assert job.reservation == "rackslice-queue", job
            elif command[1] == "requeuehold":
                self.check_there_is_a_cause(job)

    def check_nodes_are_its_own(self, job, pin):
        assert all(map(self.slurm.is_usable, pin)), job
        self.released.add(job.id)
        self.started_at[job.id] = len(self.stage.log("action"))
        used = Counter()
        for each in self.slurm.jobs.values():
            is_promised = each.id in self.released and each.state == "PENDING"
            is_promised &= not self.slurm.is_parked(each)
            is_protected = each.state == "RUNNING" and each.partition == "train"
            nodes = each.pin if is_promised else each.nodes * is_protected
            for node in pin if each is job else nodes:
                used[node] += each.gpus or GPUS
        assert all(used[node] <= GPUS for node in pin), job

    def check_there_is_a_cause(self, job):
        if len(job.nodes) < job.size:
            return
        log = self.stage.log("action")[self.started_at.get(job.id, 0) :]
        since_its_start = [entry for entry in log if entry["job"] == job.id]
        causes = {entry["cause"] for entry in since_its_start}
        assert causes & {"reclaim", "preemption", "defrag", "drain"}, (job, since_its_start)

    def step(self, lengths_s=(1, 1, 1, 20)):
        self.slurm.tick(self.chance.choice(lengths_s), is_slow=self.is_slow)
        self.released -= {job.id for job in self.slurm.jobs.values() if job.state != "PENDING"}
        try:
            self.stage.turn()
        except Killed:
            self.stage.restart()

    def is_slow(self):
        return self.chance.random() < 0.3

    def disturb(self):
        disturbances = (self.submit, self.break_nodes, self.mend_node, self.meddle)
        rare = (self.stage.restart, self.reserve)
        (disturb,) = self.chance.choices((*disturbances, *rare), (8, 5, 8, 9, 1, 1))
        disturb()

    def submit(self):
        choice = self.chance.choice
        size = choice((1, 1, 2, 4, 8, 40))
        fields = {"partition": choice(("train", "borrow")), "qos": choice(("", "high"))}
        fields["priority"] = self.chance.randrange(1, 10)
        if self.chance.random() < 0.25:
            self.slurm.submit_foreign(choice(self.slurm.nodes), gpus=choice((0, 1)), **fields)
        else:
            fields |= {"comment": choice(GOOD * 3 + ODD[:2]), "no_kill": choice((False, True))}
            fields |= {"time_limit_s": choice((0, 60)), "most": choice((0, 0, 2 * size))}
            fields["gpus"] = choice((0, 1, 2)) if size == 1 and not fields["most"] else 0
            self.slurm.submit_array(choice((1, 1, 1, 3)), size, throttle=choice((0, 1)), **fields)

    def reserve(self):
        rack = self.chance.choice(list(self.slurm.racks.values()))
        start_s, flags = self.chance.choice((0, 100, 400)), self.chance.choice(("", "MAINT"))
        self.slurm.reserve("site", rack, start_s, 200, flags)

    def break_nodes(self):
        slurm = self.slurm
        nodes = self.chance.sample(slurm.nodes, self.chance.choice((1,) * 12 + (11,)))
        ways = (slurm.drained.update, slurm.silent.update, slurm.failing.update)
        self.chance.choice((*ways, *[lambda nodes: slurm.set_down(*nodes)] * 3))(nodes)

    def mend_node(self):
        self.slurm.resume(*self.chance.sample(self.slurm.nodes, 4))

    def meddle(self):
        if not self.slurm.jobs:
            return
        job, roll = self.chance.choice(list(self.slurm.jobs.values())), self.chance.random()
        self.released.discard(job.id)
        if roll < 0.55:
            self.slurm.end(job)
        elif roll < 0.7 and job.state == "RUNNING":
            self.slurm.requeue(job)
        elif roll < 0.8 and job.state == "PENDING":
            job.held = not job.held
        elif job.comment:
            job.comment = self.chance.choice(GOOD + ODD)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RACKSLICE_SEEDS", "10"))))
def test_a_storm_harms_no_healthy_job_and_then_everything_settles(seed, monkeypatch, tmp_path):
    policy = Policy(spares=1, preempt=seed % 2 == 0, defrag=seed % 3 == 0, drain_deadline_s=60)
    state = tmp_path / "state" if seed % 4 < 2 else None
    stage = Stage(monkeypatch, racks=4, rack_size=5, policy=policy, state=state)
    storm, slurm = Storm(stage, seed), stage.slurm
    for _ in range(250):
        for _ in range(storm.chance.choice((0, 1, 1, 3))):
            storm.disturb()
        storm.step()

    storm.kill_rate = 0
    # The reason why a job waits can change for ten minutes after the last event.
    for seconds in (900, 400):
        before, end = len(slurm.changes), slurm.now + seconds
        while slurm.now < end:
            storm.step((1, 40))
    assert slurm.changes[before:] == []
    assert stage.log("error") == []
    for job in slurm.jobs.values():
        if job.comment.startswith("rackslice") and job.state == "PENDING":
            assert slurm.is_parked(job), job
            assert parse_note(job.note).kind != "placed", job
