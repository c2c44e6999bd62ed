"""The size of training jobs that are given none, and what is said of jobs that never start."""

import pytest

import rackslice
from rackslice import simulate
from rackslice._simulation.scenario import build_scenario
from tests.commands import run

NO_FAULTS = {"days": 1, "faults": {"model": "none"}, "borrowers": {"demand": "none"}}


def work(policy):
    return policy["percent"]["protected"]["mean"]


@pytest.mark.parametrize("racks", [22, 130])
@pytest.mark.parametrize("size", [8, 9, 16, 17, 18])
def test_jobs_have_the_size_that_the_planner_advises(racks, size):
    scenario = build_scenario({"fleet": {"racks": racks, "slice_size": size}})
    plan = rackslice.plan(racks, fault_model="fitted", slice_size=size)
    assert len(scenario.training.slices) == plan.training_jobs
    for contender in scenario.contenders:
        if not contender.elastic:
            assert size * sum(contender.training.slices) == plan.recommended.protected_nodes


@pytest.mark.parametrize("size", [6, 9, 18])
def test_slices_that_divide_a_rack_fill_the_fleet_under_every_preset(size):
    result = simulate({**NO_FAULTS, "fleet": {"racks": 66, "slice_size": size}})
    assert [work(policy) for policy in result["policies"]] == [100] * 8


def test_elastic_jobs_of_whole_racks_can_shrink_as_far_as_the_faults_go():
    scenario = {"runs": 2, "fleet": {"racks": 22, "slice_size": 18}, "policies": ["full"]}
    (full,) = simulate(scenario | {"borrowers": {"demand": "none"}})["policies"]
    assert full["stall_percent"]["mean"] < 0.5


def test_jobs_are_cut_to_what_a_policy_admits_and_the_heading_says_so():
    tables = {"wary": {"standby": 3}, "roomy": {"spares": 2}}
    scenario = {"fleet": {"racks": 10, "slice_size": 9}, "policies": list(tables), "policy": tables}
    result = simulate(NO_FAULTS | scenario)
    assert [work(policy) for policy in result["policies"]] == [70, 50]
    line = "Under wary, to suit its settings: 1 endless job of 14 slices of 9 nodes."
    assert line in result["description"]


def test_a_plan_for_another_slice_size_is_pointed_out(tmp_path):
    run("plan", "--racks", 4, "--slice-size", 8, "--save-policy", path := tmp_path / "eight.toml")
    command = ["simulate", "--racks", 4, "--days", 1, "--policy", path]
    assert "it is for slices of 8, but jobs have slices of 16" in run(*command).stderr
    assert run(*command, "--slice-size", 8).stderr == ""


def test_an_endless_job_that_never_starts_is_reported(tmp_path):
    (policy := tmp_path / "wary.toml").write_text("standby = 3\n")
    given = ["--racks", 10, "--training-jobs", 2, "--slices", 4, "--fault-model", "none"]
    output = run("simulate", *given, "--policy", policy, "--policy", "lending").stdout
    (warning,) = [line for line in output.splitlines() if line.startswith("Warning")]
    assert "Under wary.toml, 1 job never started" in warning


@pytest.mark.parametrize(
    ("gpus", "count", "words"),
    [(128, "never_fit", "never started"), (200, "too_large", "a job the fleet")],
)
def test_a_queued_job_that_can_never_start_is_reported(story, gpus, count, words):
    # The last job only waits for the first, which outlasts the run.
    jobs = story.jobs((0, 90_000, 64), (10, 100, gpus), (20, 100, 64))
    scenario = {"fleet": {"racks": 2}, "jobs": jobs, "policies": ["wary"]}
    result = simulate(NO_FAULTS | scenario | {"policy": {"wary": {"standby": 1}}})
    assert result["policies"][0]["counts"][count] == 1
    (warning,) = result["warnings"]
    assert "1 job" in warning
    assert words in warning
