"""Layouts, reports and checkpoints, on the model of Slurm."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from rackslice import InvalidValueError, Policy, Scheduler, SnapshotError
from rackslice._cli.slurm import command
from rackslice._slurm.credentials import Task, own_task
from tests.slurm.wires import Relay, TrainingStage


@pytest.fixture
def stage(monkeypatch):
    stage = TrainingStage(monkeypatch)
    yield stage
    assert stage.log("error") == []


def nodes_in(layout):
    return [rank["node"] for rank in layout["ranks"]]


def set_down(stage):
    return [change[2:] for change in stage.slurm.changes if "State=DOWN" in change]


def test_a_reported_rank_is_replaced_and_each_run_has_one_layout(stage):
    job = stage.start(12)
    before, relays = job.ranks, stage.connect(job)
    assert relays[0].layout["ranks"][:2] == [
        {"node": "n001", "rack": "r0", "address": "r0.test:29400"},
        {"node": "n002", "rack": "r0", "address": "r0.test:29401"},
    ]
    stage.silence(relays, 3)
    stage.wait(5)
    assert (job.state, job.restarts) == ("RUNNING", 1)
    assert job.ranks == [*before[:3], "n013", *before[4:]]
    assert len(stage.log("silent")) == 1
    assert set_down(stage) == []

    # The old relays go on accusing, and are neither heard nor told.
    layout = stage.connect(job)[0].layout
    stage.wait(30)
    assert (nodes_in(layout), layout["generation"], job.restarts) == (job.ranks, 2, 1)
    assert {len(relay.layouts) for relay in relays} == {1}


def test_only_the_owner_may_call_and_only_for_this_run_and_its_nodes(stage):
    job, other = stage.start(4), stage.start(4, user_id=1001)
    stage.slurm.requeue(job)
    stage.wait(5)
    waiting = stage.slurm.submit(54)
    stage.wait(1)
    node = job.ranks[0]
    for relay, why in [
        (Relay(replace(job, user_id=other.user_id), node), "no running job 1 of that user"),
        (Relay(replace(job, restarts=0), node), "not the current run"),
        (Relay(job, other.ranks[0]), "has no rank"),
        (Relay(waiting, node), "no running job"),
    ]:
        with pytest.raises(InvalidValueError, match=why):
            stage.wires.connect(relay)
    with pytest.raises(InvalidValueError, match="not a relay's"):
        stage.wires.identify(f"1000:1 1 {node}".encode())
    stage.wires.connect(Relay(job, node))


def test_a_rank_that_is_cut_off_replaces_nobody(stage):
    job = stage.start(4)
    stage.connect(job)[0].silent = [1, 2, 3]
    stage.wait(30)
    assert job.restarts == 0


@pytest.mark.parametrize("state", ["COMPLETING", "SUSPENDED"])
def test_ranks_that_slurm_itself_stops_are_not_replaced(stage, state):
    job = stage.start(4)
    relays = stage.connect(job)
    stage.slurm.frozen.update(job.nodes)
    job.state = state
    stage.silence(relays, 0)
    stage.wait(30)
    assert stage.actions(job) == ["start"]
    assert len(relays[1].layouts) == 1


def test_with_nowhere_to_go_a_silent_rank_stays(monkeypatch):
    stage = TrainingStage(monkeypatch, racks=1)
    job = stage.start(16)
    stage.slurm.set_down("n017", "n018")
    stage.silence(stage.connect(job), 5)
    stage.wait(30)
    assert job.restarts == 0
    (entry,) = stage.log("silent")
    assert "nowhere else to go" in entry["message"]


@pytest.mark.parametrize("reason", [None, "a bad fan"])
def test_a_frozen_node_is_set_down_once_slurm_cannot_reach_it_either(stage, reason):
    job = stage.start(4)
    stage.slurm.frozen.add(node := job.ranks[2])
    if reason:
        stage.slurm.reasons[node] = reason
    stage.silence(stage.connect(job), 2)
    stage.wait(20)
    stage.slurm.failing.add(node)
    stage.wait(20)
    assert (job.state, set_down(stage)) == ("COMPLETING", [])
    stage.slurm.silent.add(node)
    stage.wait(4)
    why = reason or "Not responding"
    assert set_down(stage) == [(f"NodeName={node}", "State=DOWN", f"Reason={why}")]
    assert (job.state, job.restarts) == ("RUNNING", 1)


def test_a_node_that_nobody_reported_is_left_to_slurm(stage):
    job = stage.start(4)
    stage.connect(job)
    stage.slurm.frozen.add(job.ranks[2])
    stage.slurm.silent.add(job.ranks[2])
    stage.slurm.requeue(job)
    stage.wait(60)
    assert set_down(stage) == []


def test_a_job_has_32_nodes_replaced_in_an_hour_over_restarts_of_the_adapter(monkeypatch, tmp_path):
    stage = TrainingStage(monkeypatch, state=tmp_path / "state")
    job = stage.start(3)
    for _ in range(34):
        stage.restart()
        relays = stage.connect(job)
        stage.silence(relays, 1)
        stage.wait(6)
    assert (job.state, job.restarts) == ("RUNNING", 32)
    scheduler = Scheduler.restore((tmp_path / "state").read_bytes())
    assert not any(scheduler.node(node).failures for node in stage.slurm.nodes)
    stage.slurm.tick(3600)
    stage.wait(6)
    assert job.restarts == 33


def test_a_drain_waits_for_the_checkpoint_that_it_asks_for(stage):
    job = stage.start(4)
    before, relays = job.ranks, stage.connect(job)
    relays[0].checkpoint = "periodic"
    stage.wait(5)
    stage.slurm.drained.add(before[1])
    stage.wait(30)
    assert job.restarts == 0
    relays[0].checkpoint = "answer"
    stage.wait(5)
    assert job.restarts == 1
    assert job.ranks == [before[0], "n005", *before[2:]]
    # Any further layout would let rank 0 make another step.
    assert [layout["checkpoint_wanted"] for layout in relays[0].layouts] == [False, True]
    assert not stage.connect(job)[0].layout["checkpoint_wanted"]


@pytest.mark.parametrize("outcome", ["answers", "ignores", "crashes"])
def test_a_defragmenting_move_waits_for_a_checkpoint_or_the_grace(monkeypatch, outcome):
    stage = TrainingStage(monkeypatch, racks=2, policy=Policy(defrag=True, eviction_grace_s=30))
    small, filler = stage.start(2, comment="rackslice movable"), stage.start(14)
    stage.start(4)
    before, relays = small.ranks, stage.connect(small)
    stage.slurm.end(filler)
    stage.wait(5)
    large = stage.slurm.submit(16)
    stage.wait(10)
    assert (small.restarts, large.state) == (0, "PENDING")
    if outcome == "answers":
        relays[0].checkpoint = "answer"
    elif outcome == "crashes":
        stage.slurm.requeue(small)
    stage.wait(5 if outcome == "answers" else 25)
    assert (small.state, small.restarts, large.state) == ("RUNNING", 1, "RUNNING")
    assert [layout["checkpoint_wanted"] for layout in relays[0].layouts] == [False, True]
    assert nodes_in(stage.connect(small)[0].layout) == small.ranks != before


@pytest.mark.parametrize("has_state", [True, False])
def test_a_new_adapter_repeats_the_layout_and_asks_anew(monkeypatch, tmp_path, has_state):
    stage = TrainingStage(monkeypatch, state=tmp_path / "state" if has_state else None)
    job = stage.start(4)
    relays = stage.connect(job)
    first = relays[0].layout
    stage.restart()
    relays[0].checkpoint = "while it was away"
    stage.slurm.drained.add(job.ranks[1])
    stage.slurm.tick(100)
    stage.connect(job, relays)
    stage.wait(30)
    assert relays[0].layouts == [first, first, first | {"checkpoint_wanted": True}]
    assert job.restarts == 0
    relays[0].checkpoint = "answer"
    stage.wait(5)
    assert job.restarts == 1


def test_a_new_topology_changes_no_layout_and_reports_still_count(stage):
    stage.start(16)
    job = stage.start(4)
    relays = stage.connect(job)
    assert relays[0].layout["ranks"][0]["rack"] == "r1"
    stage.slurm.racks["renamed"] = stage.slurm.racks.pop("r1")
    stage.wait(40)
    assert stage.log("topology")
    assert len(relays[0].layouts) == 1
    stage.silence(relays, 0)
    stage.wait(5)
    assert job.restarts == 1


@pytest.mark.parametrize("text", ["", "[]", "null", '{"version": 2}'])
def test_a_damaged_file_of_layouts_is_named(monkeypatch, tmp_path, text):
    (tmp_path / "state.layouts").write_text(text)
    with pytest.raises(SnapshotError, match=r"state\.layouts: .* can be removed"):
        TrainingStage(monkeypatch, state=tmp_path / "state").turn()


def test_a_relay_knows_its_task_from_srun(monkeypatch, tmp_path):
    def complaint():
        arguments = ["relay", "--adapter=127.0.0.1:0", "--", "true"]
        return str(CliRunner().invoke(command, arguments).exception)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    assert "runs under srun" in complaint()
    for name, value in {"ARRAY_JOB_ID": "7", "ARRAY_TASK_ID": "0", "RESTART_COUNT": "2"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("SLURMD_NODENAME", "n001")
    assert own_task() == Task("7_0", 2, "n001")
    assert "install MUNGE" in complaint()
