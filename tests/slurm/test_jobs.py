"""Owners, foreign jobs and restarts of the adapter, on the model of Slurm."""

import pytest

from rackslice._reconcile.workloads import Workloads
from tests.slurm.stage import Stage


@pytest.fixture
def stage(monkeypatch, tmp_path):
    return Stage(monkeypatch, state=tmp_path / "state")


def stall(stage, job, rank=0):
    """Take a node from the job, with every idle node drained."""
    used = {node for each in stage.slurm.jobs.values() for node in each.nodes}
    stage.slurm.drained.update(set(stage.slurm.nodes) - used)
    stage.slurm.set_down(job.ranks[rank])
    stage.wait(3)
    assert " stalled: " in job.note


@pytest.mark.parametrize(("size", "partition"), [(64, "train"), (32, "first")])
def test_a_job_that_is_too_large_is_refused_at_once_and_harms_nobody(stage, size, partition):
    borrower = stage.start(16, partition="borrow")
    job = stage.slurm.submit(size, partition=partition, qos="high")
    stage.wait(2)
    assert job.note.startswith("rackslice/1 refused: ")
    stage.slurm.changes.clear()
    stage.start(16)
    stage.wait(600, step_s=10)
    assert (job.state, borrower.restarts, stage.actions(job)) == ("PENDING", 0, [])
    assert not any(f"JobId={job.id}" in command for command in stage.slurm.changes)


def test_a_job_that_needs_a_repair_waits_and_keeps_nobody_out(stage):
    stage.slurm.set_down(*stage.slurm.racks["r0"])
    job = stage.slurm.submit(48, qos="high")
    small = stage.start(16)
    assert job.note.startswith("rackslice/1 waiting: ")
    stage.slurm.resume(*stage.slurm.nodes)
    stage.slurm.end(small)
    stage.wait(4)
    assert job.state == "RUNNING"


def test_a_job_for_which_deciding_raises_is_logged_and_the_others_go_on(stage, monkeypatch):
    bad, follow = stage.slurm.submit(1), Workloads.follow

    def follow_or_raise(self, key, held):
        if key == bad.id:
            raise ZeroDivisionError
        follow(self, key, held)

    monkeypatch.setattr(Workloads, "follow", follow_or_raise)
    stage.start(16)
    assert [entry["message"] for entry in stage.log("error")] == ["job 1: ZeroDivisionError()"]
    monkeypatch.setattr(Workloads, "follow", follow)
    stage.wait(3)
    assert bad.state == "RUNNING"


def test_a_running_job_may_opt_out_and_in_while_another_waits_for_a_node(stage):
    job, stalled = stage.start(16), stage.start(16)
    stall(stage, stalled)
    before = len(stage.slurm.changes)
    for comment in ("mine", "rackslice", "rackslice nonsense", "rackslice slice_size=8"):
        job.comment = comment
        stage.wait(3)
    assert stage.slurm.changes[before:] == []
    assert stage.actions(stalled) == ["start", "stall"]


def test_a_stalled_job_takes_a_smaller_slice_size_from_its_owner(stage):
    job = stage.start(16)
    stall(stage, job)
    stage.slurm.resume(*next(it for it in stage.slurm.racks.values() if job.ranks[1] not in it)[:4])
    stage.wait(3)
    assert job.state == "PENDING"
    job.comment = "rackslice slice_size=1"
    stage.wait(3)
    assert job.state == "RUNNING"


def test_a_job_that_waits_for_its_spare_is_not_started_on_its_old_nodes(stage):
    job = stage.slurm.submit(16)
    stage.turn()
    stage.turn()
    for node in set(stage.slurm.nodes) - set(job.pin):
        note = f"rackslice/1 placed ranks={node}"
        stage.slurm.submit(1, partition="borrow", state="RUNNING", nodes=[node], note=note)
    stage.slurm.silent.add(job.pin[0])
    stage.turn()
    stage.slurm.silent.clear()
    stage.slurm.tick()
    stage.wait(5)
    assert (job.state, job.restarts) == ("RUNNING", 0)


def test_a_restart_repairs_no_job_with_a_node_of_another(stage):
    first, second = stage.start(16), stage.start(2, comment="rackslice slice_size=1")
    kept = first.ranks[1:], second.ranks[1:]
    stage.slurm.set_down(first.ranks[0], second.ranks[0])
    stage.restart()
    stage.wait(4)
    assert (first.state, second.state) == ("RUNNING", "RUNNING")
    assert (first.ranks[1:], second.ranks[1:]) == kept


def test_after_a_restart_borrowers_give_way_to_a_job_between_two_runs(stage):
    job = stage.start(16)
    before = job.ranks
    stage.slurm.tick(600)  # The adapter is away, and its reservation ends.
    stage.slurm.requeue(job)
    foreign = stage.slurm.submit_foreign(before[2], partition="borrow")
    stale = stage.slurm.submit(1, partition="borrow", note=f"rackslice/1 placed ranks={before[3]}")
    stage.slurm.tick()
    assert foreign.state == "RUNNING"
    stage.restart()
    stage.wait(4)
    assert (job.state, job.ranks, foreign.restarts) == ("RUNNING", before, 1)
    assert stale.ranks != [before[3]]


def test_a_job_that_slurm_restarted_on_a_repaired_node_is_left_running(stage):
    job = stage.start(16)
    stage.slurm.set_down(job.ranks[0])
    stage.turn()
    stage.restart()
    stage.slurm.resume(*stage.slurm.nodes)
    for _ in range(2):
        stage.slurm.tick(600)
    assert job.state == "RUNNING"
    stage.wait(5)
    assert job.restarts == 1


def test_a_node_that_is_listed_in_another_rack_restarts_no_job(stage):
    job = stage.start(16)
    home, other, _ = sorted(stage.slurm.racks.values(), key=lambda it: job.ranks[0] not in it)
    index = home.index(job.ranks[0])
    home[index], other[0] = other[0], home[index]
    stage.wait(40)
    assert (len(stage.log("topology")), job.restarts) == (1, 0)


def test_a_dry_run_says_each_thing_once_and_changes_nothing(monkeypatch, tmp_path):
    stage = Stage(monkeypatch, dry_run=True, state=tmp_path / "state")
    job = stage.slurm.submit(16)
    stage.wait(10)
    assert [entry["command"][1] for entry in stage.log("command")] == ["update", "release"]
    assert (stage.actions(job), stage.slurm.changes) == (["start"], [])
    assert not (tmp_path / "state").exists()
