"""Maintenance windows, under every model."""

import pytest

from rackslice import InputFileError, simulate
from tests.simulation.stories import DAY_S, fleet, node, node_seconds

HOUR_S = 3600
MODELS = ["slurm", "best-fit", "lending", "blind"]
ONE_SLICE = {"slices": 1, "min_slices": 1, "max_slices": 1}


def window(at_h, duration_h, **rest):
    return {"racks": "r0", "at_h": at_h, "duration_h": duration_h, **rest}


def waits_s(result):
    return sum(size["mean_s"] * size["started"] for size in result["waits"])


@pytest.mark.parametrize("policy", MODELS)
def test_an_endless_job_runs_until_the_window_and_loses_no_work(story, policy):
    result = story.run(policy, training=ONE_SLICE, maintenance=[window(10.25, 2)])
    pause_s = 900 if policy in ("slurm", "best-fit") else 300
    assert node_seconds(result, "down") == 18 * 2 * HOUR_S
    assert node_seconds(result, "lost") == 0
    assert result["counts"]["failures"] == result["counts"]["interruptions"] == 0
    assert node_seconds(result, "protected") == 16 * (22 * HOUR_S - pause_s)


@pytest.mark.parametrize("policy", MODELS)
def test_only_work_that_ends_in_time_starts_before_the_window(story, policy):
    jobs = story.jobs((0, 11 * HOUR_S, 64), (60, 9 * HOUR_S, 64))
    result = story.run(policy, jobs=jobs, maintenance=[window(10, 2)])
    assert waits_s(result) == 12 * HOUR_S
    assert (result["counts"]["jobs_finished"], node_seconds(result, "restarting")) == (2, 0)


@pytest.mark.parametrize("policy", ["slurm", "best-fit", "lending"])
def test_a_long_job_keeps_clear_of_announced_nodes(story, policy):
    for rack in ("r0", "r1"):
        plan = [window(10, 2, racks=rack)]
        result = story.run(policy, racks=2, training=ONE_SLICE, maintenance=plan)
        assert node_seconds(result, "protected") == 16 * DAY_S


def test_a_running_job_moves_to_a_spare_where_a_baseline_requeues(story):
    plan = [{"nodes": node(0, 3), "at_h": 10.25, "duration_h": 2, "notice_h": 1}]
    for policy, swaps, requeues in (("spares", 1, 0), ("best-fit", 0, 1), ("slurm", 0, 1)):
        result = story.run(policy, training=ONE_SLICE, maintenance=plan)
        assert (result["counts"]["swaps"], result["counts"]["requeues"]) == (swaps, requeues)
        assert node_seconds(result, "protected") == 16 * (DAY_S - 300 - 600 * requeues)


def test_slurm_backfills_while_its_head_waits_for_a_window_to_end(story):
    # The second job keeps the head from nothing: the head cannot start before 12 h.
    jobs = story.jobs((0, HOUR_S, 4), (10, 11 * HOUR_S, 72), (20, 8 * HOUR_S, 16))
    fleet_ = {**fleet(1), "slice_size": 18}
    result = story.run("slurm", fleet=fleet_, jobs=jobs, maintenance=[window(10, 2)])
    assert waits_s(result) == pytest.approx(12 * HOUR_S - 10)


@pytest.mark.parametrize("policy", MODELS)
def test_borrowers_use_the_nodes_until_the_window(story, policy):
    scenario = {"jobs": story.jobs((0, 1, 4)), "borrowers": {"demand": "endless"}}
    result = story.run(policy, **scenario, maintenance=[window(10, 14)])
    assert result["gpu_hours"]["borrowed"] > 0.94 * 72 * 10


@pytest.mark.parametrize("policy", MODELS)
def test_windows_and_faults_that_overlap_count_once(story, policy):
    faults = story.faults((node(0, 0), 9 * HOUR_S, 11 * HOUR_S), (node(0, 1), 12 * HOUR_S, 54_000))
    plan = [window(10, 2), window(11, 2, notice_h=0), window(20, 1, notice_h=1)]
    result = story.run(policy, training=ONE_SLICE, faults=faults, maintenance=plan)
    assert node_seconds(result, "down") == (18 * 4 + 1 + 2) * HOUR_S
    assert result["gpu_hours"]["protected"] > 64 * 18.5


@pytest.mark.parametrize("policy", ["slurm", "best-fit", "blind"])
def test_a_baseline_runs_between_two_announced_windows(story, policy):
    result = story.run(policy, training=ONE_SLICE, maintenance=[window(2, 1), window(20, 1)])
    assert result["gpu_hours"]["protected"] > 64 * 21


def test_a_window_after_the_run_is_noted():
    result = simulate({"days": 1, "runs": 1, "fleet": fleet(1), "maintenance": [window(30, 1)]})
    assert "Maintenance: 1 window, on 18 nodes in all." in result["description"]
    assert "the run ends before the start of 1 maintenance window" in result["notes"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("racks = 'block-0/rack-0'\nduration_h = 1", "maintenance.at_h must be given"),
        ("at_h = 1\nduration_h = 1", "maintenance.racks or nodes must be given"),
        ("at_h = 1\nduration_h = 1\nracks = ['r9']", "line 4: maintenance.racks names no rack"),
        ("at_h = 1\nduration_h = 1\nracks = [0]", "maintenance.racks must be a name or"),
        ("at_h = 1\nduration_h = 1\nnodes = 'x[1-2]'", "maintenance.nodes names no node 'x1'"),
        ("at_h = 1\nduration_h = 1\nnodes = 'x[1-'", "maintenance.nodes is wrong"),
        ("at_h = 1\nduration_h = 0\nnodes = 'r0-n00'", "maintenance.duration_h must be a number"),
        ("notice = 1", "did you mean 'notice_h'"),
    ],
)
def test_a_wrong_window_is_named_with_its_cause(tmp_path, text, message):
    path = tmp_path / "wrong.toml"
    path.write_text(f"[[maintenance]]\n{text}")
    with pytest.raises(InputFileError, match=message):
        simulate(path)
