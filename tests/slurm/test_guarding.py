"""Reservations, ranges and heterogeneous jobs through failures, on the model of Slurm."""

import json
import threading

import pytest
from click.testing import CliRunner

from rackslice import InvalidValueError, Policy
from rackslice._cli.slurm import command
from rackslice._slurm.status import read_status
from tests.slurm.stage import Killed, Stage

HOUR_S = 3600


@pytest.fixture
def stage(monkeypatch, tmp_path):
    stage = Stage(monkeypatch, state=tmp_path / "state")
    yield stage
    assert stage.log("error") == []


def fenced(stage):
    fence = stage.slurm.reservations.get("rackslice-nodes")
    return fence.nodes if fence else []


def test_only_a_jobs_nodes_and_its_racks_reserve_are_fenced_and_only_while_it_lasts(stage):
    job = stage.start(4)
    stage.start(16, partition="borrow")
    stage.wait(1800, step_s=60)
    assert (len(fenced(stage)), job.reservation) == (6, "")
    assert set(job.nodes) < set(fenced(stage))
    stage.slurm.end(job)
    stage.wait(2)
    assert list(stage.slurm.reservations) == ["rackslice-queue"]


def test_other_jobs_wait_for_the_lease_of_a_dead_adapter_and_no_longer(stage):
    job = stage.start(16)
    other = stage.slurm.submit_foreign(fenced(stage)[-1])
    stage.slurm.tick(500)
    assert other.state == "PENDING"
    stage.slurm.tick(101)
    assert (other.state, job.state) == ("RUNNING", "RUNNING")


def test_a_repair_leaves_a_rack_whose_maintenance_the_next_run_would_reach(stage):
    job = stage.start(32, time_limit_s=24 * HOUR_S)
    before = job.ranks
    stage.slurm.reserve("repairs", stage.slurm.racks["r0"], 12 * HOUR_S, flags="MAINT")
    stage.wait(5)
    assert job.restarts == 0
    stage.slurm.set_down(before[20])
    stage.wait(4)
    assert (job.state, job.restarts) == ("RUNNING", 1)
    assert set(job.nodes).isdisjoint(stage.slurm.racks["r0"])
    assert job.ranks[21:] == before[21:]


def test_a_job_that_would_run_into_maintenance_leaves_as_it_begins(stage):
    job = stage.start(16)
    stage.slurm.reserve("repairs", stage.slurm.racks["r0"], 2 * HOUR_S, flags="MAINT,IGNORE_JOBS")
    stage.wait(2 * HOUR_S - 100, step_s=100)
    assert (job.restarts, job.nodes[0]) == (0, "n001")
    stage.wait(110, step_s=2)
    assert (job.state, job.restarts) == ("RUNNING", 1)
    assert set(job.nodes).isdisjoint(stage.slurm.racks["r0"])


def test_a_new_adapter_knows_that_a_job_ends_before_the_maintenance(stage, tmp_path):
    job = stage.start(16, time_limit_s=HOUR_S)
    stage.slurm.tick(HOUR_S - 600)
    stage.slurm.reserve("repairs", stage.slurm.racks["r0"], 700, flags="MAINT")
    stage.restart()
    stage.wait(3)
    scheduler = read_status(tmp_path / "state").scheduler
    assert (scheduler.job(job.id).job.duration_s, scheduler.waiting()) == (599, ())


def test_maintenance_without_notice_leaves_a_job_the_time_of_a_drain(stage):
    job = stage.start(16)
    stage.slurm.reserve("now", stage.slurm.racks["r0"], 0, 2 * HOUR_S, flags="MAINT,IGNORE_JOBS")
    stage.wait(HOUR_S - 100, step_s=100)
    assert job.restarts == 0
    stage.wait(200, step_s=10)
    assert (job.state, job.restarts) == ("RUNNING", 1)


def test_before_the_whole_fleets_maintenance_only_jobs_that_end_in_time_start(stage):
    stage.slurm.reserve("all", stage.slurm.nodes, HOUR_S // 2, flags="MAINT")
    long = stage.slurm.submit(16, time_limit_s=HOUR_S, priority=9999)
    borrower = stage.slurm.submit(1, partition="borrow")
    stage.start(48, time_limit_s=600)
    for job in (long, borrower):
        assert job.note.startswith("rackslice/1 waiting: ")
        assert (job.note.endswith("by all"), stage.actions(job)) == (True, [])


def test_a_job_waits_for_its_own_reservation_and_is_repaired_inside_it(stage):
    stage.slurm.reserve("team", stage.slurm.racks["r1"], start_s=100)
    job = stage.slurm.submit(16, reservation="team", time_limit_s=600)
    stage.wait(90, step_s=10)
    assert job.note == "rackslice/2 reservation=team waiting: its reservation team has not begun"
    stage.wait(15)
    stage.slurm.set_down(job.ranks[0])
    stage.wait(4)
    assert (job.state, job.reservation, fenced(stage)) == ("RUNNING", "team", [])
    assert set(job.nodes) < set(stage.slurm.racks["r1"])


def test_a_range_is_never_restarted_to_grow(stage):
    other, job = stage.start(16), stage.start(16, most=48)
    stage.slurm.end(other)
    stage.wait(2 * HOUR_S, step_s=200)
    assert (len(job.nodes), job.restarts) == (32, 0)


def test_the_parts_of_a_job_wait_together_and_are_preempted_together(monkeypatch):
    stage = Stage(monkeypatch, policy=Policy(spares=2, preempt=True))
    blocker, parts = stage.start(32), stage.slurm.submit_parts(16, 2)
    stage.wait(5)
    assert [part.ranks for part in parts] == [[], []]
    stage.slurm.end(blocker)
    stage.wait(3)
    assert [part.nodes == part.ranks != [] for part in parts] == [True, True]
    urgent = stage.slurm.submit(48, qos="high")
    stage.wait(6)
    assert urgent.state == "RUNNING"
    assert [(it.reservation, it.excluded) for it in parts] == [("rackslice-queue", [])] * 2
    assert stage.log("error") == []


@pytest.mark.parametrize("crash_at", range(16))
def test_a_crash_before_any_command_loses_no_job_and_no_request(stage, crash_at):
    slurm, given = stage.slurm, []
    ranged, parts = slurm.submit(16, most=32, excluded=["n001"]), slurm.submit_parts(4, 2)

    def count(command):
        given.append(command)
        if len(given) == crash_at + 1:
            raise Killed

    stage.before_change = count
    for second in range(16):
        if second == 8:
            slurm.set_down(ranged.ranks[0], parts[1].ranks[0])
        try:
            stage.wait(1)
        except Killed:
            stage.restart()
    assert len(given) > crash_at
    for job in (ranged, *parts):
        assert (job.state, job.restarts, job.nodes) == ("RUNNING", 1, sorted(job.ranks))
    assert ranged.note.startswith("rackslice/2 exclude=n001 nodes=16-32 placed ranks=")


def test_a_degraded_node_takes_no_new_job_and_keeps_its_own(stage):
    job = stage.start(1, gpus=1)
    stage.slurm.states[job.nodes[0]] = "degraded"
    assert stage.start(1, gpus=1).nodes != job.nodes
    stage.wait(2 * HOUR_S, step_s=200)
    assert job.restarts == 0


def test_while_nothing_happens_jobs_are_read_less_often_and_a_failure_is_seen_at_once(stage):
    job, slurm = stage.start(16), stage.slurm

    def run(seconds):
        stop, end = threading.Event(), slurm.now + seconds
        stop.is_set = lambda: slurm.now >= end
        stop.wait = slurm.tick
        slurm.commands.clear()
        stage.adapter.run(stop, 1)

    events = {slurm.now + 1000: lambda: slurm.set_down(job.ranks[0])}
    tick = slurm.tick
    slurm.tick = lambda seconds: tick(seconds) or events.pop(slurm.now, lambda: None)()
    run(1003)
    assert (job.state, job.restarts) == ("RUNNING", 1)
    assert sum(command[0] == "squeue" for command in slurm.commands) < 140


def test_the_status_has_each_job_with_its_priority_and_why_it_is_held_up(stage, tmp_path):
    stage.start(48, qos="high")
    for comment in ("rackslice", "rackslice \x1b[2J"):
        stage.slurm.submit(16, comment=comment)
    stage.wait(3)
    arguments = ["status", "--state", str(tmp_path / "state")]
    shown = json.loads(CliRunner().invoke(command, [*arguments, "--json"]).output)
    assert [(it["name"], it["priority"], it["state"]) for it in shown["workloads"]] == [
        ("1", 1, "running"),
        ("2", 0, "queued"),
    ]
    assert [(it["name"], it["state"]) for it in shown["held_up"]] == [
        ("2", "waiting"),
        ("3", "rejected"),
    ]
    text = CliRunner().invoke(command, arguments).output
    assert "48/48" in text
    assert "needs 1 slice of 16" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("content", [None, b"", b"[]", b'{"version": 2}', b'{"version": 1}'])
def test_a_status_that_is_missing_or_damaged_is_a_clear_error(tmp_path, content):
    if content is not None:
        (tmp_path / "state.status").write_bytes(content)
    with pytest.raises(InvalidValueError, match=r"state\.status"):
        read_status(tmp_path / "state")
