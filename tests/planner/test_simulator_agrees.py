"""The planner and the simulator agree, within about 1%."""

import json

import pytest

import rackslice
from tests.commands import run

FREE = ("detection_s", "restart_s", "eviction_s", "slice_move_s", "requeue_s", "checkpoint_s")
TWO_PERCENT = {"mtbf_h": 4900, "repair_h": 100}
RACK_OUTAGES = {"mtbf_h": 1900, "repair_h": 100, "rack_mtbf_h": 2000, "rack_repair_h": 50}


def simulate(rates, training, policy, days=1000):
    """One job on 128 racks. Pauses cost nothing, since the planner counts only capacity."""
    result = rackslice.simulate(
        {
            "days": days,
            "runs": 2,
            "fleet": {"racks": 128},
            "faults": {"model": "independent", **rates},
            "training": {"jobs": 1, **training},
            "borrowers": {"demand": "none"},
            "costs": dict.fromkeys(FREE, 0),
            "policies": ["planned"],
            "policy": {"planned": policy},
        }
    )
    outcome = result["policies"][0]
    return outcome["percent"]["protected"]["mean"] / 100 * result["nodes"], outcome


@pytest.mark.parametrize("rates", [TWO_PERCENT, RACK_OUTAGES], ids=["nodes", "racks"])
@pytest.mark.parametrize("size", [8, 9, 16, 17, 18])
def test_usable_nodes(rates, size):
    training = {"slice_size": size, "min_slices": 1, "max_slices": 128 * (18 // size)}
    working, _ = simulate(rates, training, {"spares": 0, "elastic": True, "regrow_after_s": 0})
    assert working == pytest.approx(rackslice.plan(128, **rates).usable_nodes[size], rel=0.01)


def test_a_job_of_the_planned_size_stalls_as_predicted():
    sizing = rackslice.plan(128, **TWO_PERCENT, risk=0.05).recommended
    training = {"slices": sizing.slices - sizing.standby}
    working, outcome = simulate(TWO_PERCENT, training, {"spares": sizing.spares}, days=5000)
    assert working == pytest.approx(sizing.protected_nodes * (1 - sizing.stall_chance), rel=0.01)
    assert outcome["stall_percent"]["mean"] / 100 == pytest.approx(sizing.stall_chance, rel=0.2)


def under_saved_policy(folder, given, *more):
    """A plan, and what `simulate` makes of its policy file with no word on the jobs."""
    path = folder / "policy.toml"
    plan = json.loads(run("plan", *given, *more, "--save-policy", path, "--json").stdout)
    quick = ("--borrowers", "none", "--runs", 2, "--json")
    return plan, json.loads(run("simulate", *given, "--policy", path, *quick).stdout)


def running_nodes(result):
    percent = result["policies"][0]["percent"]
    held = sum(percent[key]["mean"] for key in ("protected", "lost", "restarting"))
    return held / 100 * result["nodes"]


@pytest.mark.parametrize("risk", [(), ("--risk", 0.01)], ids=["work", "risk"])
def test_the_policy_for_the_real_trace_runs_what_was_planned(data, tmp_path, risk):
    given = ("--racks", 128, "--faults", data / "faults" / "infinitehbd.json", "--fault-nodes", 400)
    plan, result = under_saved_policy(tmp_path, given, *risk)
    assert plan["recommended"]["standby"] == (19 if risk else 5)
    assert result["policies"][0]["counts"]["never_fit"] == 0
    assert running_nodes(result) == pytest.approx(plan["recommended"]["working_nodes"], rel=0.02)


def test_the_policy_admits_the_planned_jobs_where_racks_are_always_short(tmp_path):
    given = ("--racks", 400, "--fault-model", "independent", "--mtbf-h", 2527)
    plan, result = under_saved_policy(tmp_path, given)
    assert plan["recommended"]["short_racks"] > 20
    assert running_nodes(result) == pytest.approx(plan["recommended"]["working_nodes"], rel=0.01)


@pytest.mark.parametrize(
    "failures", ["--fault-model fitted --mtbf-h 20000", "--unavailable 0.005 --risk 0.001"]
)
def test_a_check_finds_the_planned_work(failures):
    document = json.loads(run("plan", "--racks", 22, *failures.split(), "--check", "--json").stdout)
    advice, *others = document["check"]["trials"]
    assert document["check"]["agrees"]
    assert advice["standby"] == document["recommended"]["standby"]
    assert others[-1]["slice_size"] == document["best_slice_size"] != 16
    for trial in (advice, *others):
        assert trial["running_percent"] == pytest.approx(trial["planned_percent"], abs=1)


def test_a_check_of_a_fleet_that_never_fails():
    output = run("plan", "--racks", 3, "--rack-size", 6, "--unavailable", 0, "--check").stdout
    assert "The simulation agrees: no other standby did more work." in output
