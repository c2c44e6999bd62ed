"""What each kind of bad news about a node does to the job on it, on the model of Slurm."""

import pytest

from rackslice import Policy
from tests.slurm.stage import Stage


@pytest.fixture
def stage(monkeypatch):
    return Stage(monkeypatch, policy=Policy(spares=2, drain_deadline_s=100))


def changed(before, after):
    return [rank for rank, node in enumerate(before) if after[rank] != node]


def test_a_node_that_is_down_is_swapped_at_once(stage):
    job = stage.start(32)
    before = job.ranks
    stage.slurm.set_down(before[3])
    stage.wait(3)
    assert (job.state, job.restarts, changed(before, job.ranks)) == ("RUNNING", 1, [3])
    assert stage.actions(job) == ["start", "swap"]
    assert stage.log("brake") == []


@pytest.mark.parametrize("flag", ["silent", "failing"])
def test_a_doubtful_node_is_closed_and_keeps_its_job_past_the_drain_deadline(stage, flag):
    job = stage.start(1, gpus=1)
    getattr(stage.slurm, flag).update(job.nodes)
    assert stage.start(1, gpus=1).nodes != job.nodes
    stage.wait(1000, step_s=10)
    assert (job.state, job.restarts, stage.actions(job)) == ("RUNNING", 0, ["start"])


def test_a_doubtful_node_is_swapped_once_its_job_has_crashed(stage):
    job = stage.start(16)
    before = job.ranks
    stage.slurm.silent.add(before[5])
    stage.wait(10)
    stage.slurm.requeue(job)
    stage.wait(3)
    assert (job.state, changed(before, job.ranks)) == ("RUNNING", [5])


def test_a_job_is_not_pinned_to_a_doubtful_node_that_it_shares(stage):
    job, neighbour = stage.start(1, gpus=1), stage.start(1, gpus=1)
    assert job.nodes == neighbour.nodes
    stage.slurm.silent.update(job.nodes)
    stage.slurm.requeue(job)
    stage.wait(5)
    assert job.held
    assert "is not responding or failing" in job.note
    stage.wait(30)
    assert job.state == "RUNNING"
    assert job.nodes != neighbour.nodes
    assert neighbour.restarts == 0


def test_a_drained_node_is_left_at_the_deadline(stage):
    job = stage.start(16)
    before = job.ranks
    stage.slurm.drained.add(before[2])
    stage.wait(95)
    assert job.restarts == 0
    stage.wait(15)
    assert (job.state, job.restarts, changed(before, job.ranks)) == ("RUNNING", 1, [2])


def test_a_job_that_leaves_a_drained_node_does_not_hurry_its_neighbour(stage):
    job, neighbour = stage.start(1, gpus=1), stage.start(1, gpus=1)
    stage.slurm.drained.update(job.nodes)
    stage.slurm.requeue(job)
    stage.wait(10)
    assert (job.state, neighbour.restarts) == ("RUNNING", 0)
    assert job.nodes != neighbour.nodes


def test_a_foreign_borrower_may_finish_on_a_drained_node(stage):
    borrower = stage.slurm.submit_foreign("n001", partition="borrow")
    stage.wait(3)
    stage.slurm.drained.add("n001")
    stage.wait(200, step_s=10)
    assert (borrower.state, stage.slurm.changes) == ("RUNNING", [])


@pytest.fixture
def outage(monkeypatch):
    """Four of ten racks have gone down under a job."""
    stage = Stage(monkeypatch, racks=10)
    job = stage.start(64)
    lost = [node for it in stage.slurm.racks.values() if set(it) & set(job.nodes) for node in it]
    stage.slurm.set_down(*lost)
    return stage, job, lost


@pytest.mark.parametrize("also_drained", [False, True])
def test_the_brake_holds_the_job_with_its_ranks_and_an_outage_is_recovered(outage, also_drained):
    stage, job, lost = outage
    before = job.ranks
    stage.slurm.drained.update(lost if also_drained else ())
    stage.wait(50)
    assert (job.state, job.held, job.ranks) == ("PENDING", True, before)
    assert job.note.startswith("rackslice/1 stalled: ")
    assert "brake" in job.note
    (entry,) = stage.log("brake")
    assert "brake" in entry["message"]
    assert entry["nodes"] == lost

    stage.wait(70)
    assert (job.state, job.restarts) == ("RUNNING", 1)
    assert set(job.nodes).isdisjoint(lost)
    assert stage.log("brake")[-1]["nodes"] == []


@pytest.mark.parametrize("restart", [False, True])
def test_nodes_that_come_back_under_the_brake_get_their_own_ranks(outage, restart):
    stage, job, lost = outage
    before = job.ranks
    stage.wait(20)
    if restart:
        stage.restart()
    stage.wait(20)
    stage.slurm.resume(*lost)
    stage.wait(3)
    assert (job.state, job.ranks, stage.actions(job)) == ("RUNNING", before, ["start"])


def test_an_outage_that_keeps_spreading_is_still_recovered_in_two_minutes(outage):
    stage, job, _ = outage
    for node in stage.slurm.racks["r9"][:12]:
        stage.slurm.set_down(node)
        stage.wait(10)
    assert job.state == "RUNNING"


def test_while_most_of_every_rack_is_down_the_job_waits_for_its_nodes(stage):
    job = stage.start(4)
    before = job.ranks
    lost = {*before, *(node for nodes in stage.slurm.racks.values() for node in nodes[:10])}
    stage.slurm.set_down(*lost)
    stage.wait(600, step_s=10)
    assert job.held
    assert "brake" in job.note
    stage.slurm.resume(*lost)
    stage.wait(3)
    assert (job.state, job.ranks) == ("RUNNING", before)
