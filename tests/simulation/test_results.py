"""The figures that docs/results.md rests on, from shorter runs."""

import json

import pytest

from rackslice import simulate
from tests.commands import run


def work(policy):
    return policy["percent"]["protected"]["mean"]


def by_name(result):
    return {policy["name"]: policy for policy in result["policies"]}


@pytest.fixture(scope="module")
def on_trace(data):
    trace = data / "faults" / "infinitehbd.json"
    result = run("simulate", "--racks", 22, "--faults", trace, "--fault-nodes", 400, "--json")
    return by_name(json.loads(result.stdout))


def test_swaps_and_slice_moves_agree_with_a_rough_model_of_the_trace(on_trace):
    assert work(on_trace["swap-only"]) == pytest.approx(64.6, abs=4)
    assert work(on_trace["spares"]) == pytest.approx(76.1, abs=2)
    assert on_trace["spares"]["percent"]["down"]["mean"] == pytest.approx(2.31, abs=0.05)


def test_an_elastic_job_with_borrowers_wins_the_reserve_back(on_trace):
    full = on_trace["full"]
    assert work(full) >= 85.5
    assert full["counts"]["stalls"] == 0
    assert sum(full["percent"][key]["mean"] for key in ("reserve", "stranded", "no_demand")) < 0.48
    assert work(on_trace["spares"]) - work(on_trace["lending"]) < 0.3


def test_the_trace_needs_its_fleet_size(data):
    result = run("simulate", "--faults", data / "faults" / "infinitehbd.json", status=2)
    assert "231 nodes that failed: give --fault-nodes" in result.stderr


def test_defragmentation_gains_in_a_strict_queue_with_no_reserve_on_either_side():
    policies = by_name(simulate({"preset": "shared-fleet", "days": 30, "runs": 1}))
    assert {name for name, it in policies.items() if it["settings"]["spares"]} == {"spares"}
    assert work(policies["slurm"]) == pytest.approx(88.9, abs=1)
    assert work(policies["best-fit"]) == pytest.approx(88.9, abs=1)
    assert work(policies["defrag"]) == pytest.approx(93.8, abs=1)
    assert work(policies["blind"]) > work(policies["defrag"])
    assert policies["slurm"]["percent"]["no_demand"]["mean"] == 0


def test_pooling_gains_two_points():
    fixed, pooled = simulate({"preset": "pooling", "days": 40, "runs": 4})["policies"]
    assert work(pooled) - work(fixed) >= 2


@pytest.mark.parametrize(
    ("flag", "name", "more", "bucket"),
    [
        ("--jobs", "theta-2022.swf", ("--job-scale", 0.125), "protected"),
        ("--job-sizes", "kalos-sizes.csv", (), "protected"),
        ("--borrowers", "philly.csv", (), "borrowed"),
    ],
)
def test_public_job_logs_run(data, flag, name, more, bucket):
    short = ("--racks", 34, "--days", 60, "--runs", 1, "--policy", "lending", "--json")
    result = json.loads(run("simulate", flag, data / "jobs" / name, *more, *short).stdout)
    assert result["policies"][0]["percent"][bucket]["mean"] > 0.5
