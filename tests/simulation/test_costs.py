"""Costs that belong to one policy, and what is said of them."""

import json
from pathlib import Path

import pytest

from rackslice import RacksliceError, simulate
from tests.commands import error_of, run
from tests.simulation.stories import fleet, node, node_seconds

EXAMPLE = Path(__file__).parents[2] / "examples" / "simulation" / "recovery.toml"
SMALL = {"days": 5, "runs": 1, "fleet": {"racks": 4}}


def test_a_policy_has_its_own_costs_and_the_scenarios_for_the_rest(story):
    result = simulate(
        {
            "days": 1,
            "fleet": fleet(1),
            "training": {"slices": 1},
            "borrowers": {"demand": "none"},
            "faults": story.faults((node(0, 3), 1000, 9000)),
            "costs": {"detection_s": 7},
            "policies": ["quick", "spares"],
            "policy": {"quick": {"costs": {"restart_s": 20, "checkpoint_s": 300}}},
        }
    )
    quick, usual = result["policies"]
    assert node_seconds(quick, "restarting") == 16 * 27
    assert node_seconds(quick, "lost") == 16 * 100
    assert node_seconds(usual, "restarting") == 16 * 307
    assert node_seconds(usual, "lost") == 16 * 1000
    assert quick["costs"] == usual["costs"] | {"restart_s": 20, "checkpoint_s": 300}
    own, shared, *_ = result["assumptions"]
    assert own.startswith("Under quick: A failure takes 7 s to notice and a restart 20 s.")
    assert shared.startswith("Under 16+2, swaps and moves: A failure takes 7 s")


def test_costs_that_all_share_are_said_once():
    assert simulate(SMALL)["assumptions"][:2] == [
        "A failure takes 60 s to notice and a restart 300 s. A slice move adds 300 s, a requeue "
        "600 s and an eviction up to 60 s.",
        "Jobs save every 1,800 s, and a failure loses the work since.",
    ]


@pytest.mark.parametrize("name", ["full", "auto"])
def test_costs_alone_leave_a_preset_as_it_is(name):
    scenario = SMALL | {"policies": [name]}
    costs = {"costs": {"restart_s": 5}}
    assert simulate(scenario | {"policy": {name: costs}}) == simulate(scenario | costs)


def test_a_policy_that_requeues_goes_back_to_its_checkpoint():
    result = simulate(SMALL | {"costs": {"recovery": "slice"}})
    assert [policy["costs"]["recovery"] for policy in result["policies"][:3]] == [
        *("checkpoint", "checkpoint", "slice")
    ]
    requeued, others, *_ = result["assumptions"]
    assert requeued.startswith(
        "Under whole racks of 18; best fit, requeue; best fit, requeue, elastic: "
    )
    assert others.startswith("Under the other policies: ")
    assert "the job's other slices go on" in others


def test_the_flags_set_the_scenarios_costs():
    flags = ["--racks", 4, "--days", 5, "--runs", 1, "--json"]
    printed = run("simulate", *flags, "--recovery", "peer", "--checkpoint-pause-s", 9).stdout
    costs = {"recovery": "peer", "checkpoint_pause_s": 9}
    assert json.loads(printed) == simulate(SMALL | {"costs": costs})
    swept = json.loads(run("simulate", *flags, "--sweep", "recovery=peer,slice").stdout)
    assert swept["results"][1] == simulate(SMALL | {"costs": {"recovery": "slice"}})
    assert "--checkpoint-pause-s must be" in error_of("simulate", "--checkpoint-pause-s", -1)


def test_a_sweep_varies_one_policys_cost():
    sweep = {"setting": "policy.own.costs.restart_s", "values": [1, 2]}
    scenario = SMALL | {"policies": ["own", "full"], "policy": {"own": {}}, "sweep": sweep}
    restarts = [
        [policy["costs"]["restart_s"] for policy in result["policies"]]
        for result in simulate(scenario)["results"]
    ]
    assert restarts == [[1, 300], [2, 300]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[policy.a.costs]\nrestart = 1", "line 2: policy.a.costs.restart .* 'restart_s'"),
        ("[policy.a.costs]\nrestart_s = -1", "line 2: policy.a.costs.restart_s must be a number"),
        ("[policy.a.costs]\ncheckpoint_s = 0.5", "line 2: .* must be at least 1"),
        ("[policy.a]\ncosts = 3", "line 2: policy.a.costs must be a table"),
        ("[policy.a]\nrestart_s = 3", r"line 2: .* belongs in \[policy.a.costs\]"),
        ("[costs]\nrecovery = 'peers'", "line 2: costs.recovery .* did you mean 'peer'"),
        ("[costs]\ncheckpoint_pause_s = nan", "line 2: .* must be a number"),
        ("[policy.slurm.costs]\nrecovery = 'peer'", "line 2: .* slurm model stops the whole job"),
    ],
)
def test_bad_costs_name_their_line(tmp_path, text, message):
    (path := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(RacksliceError, match=message):
        simulate(path)


def test_the_example_ranks_the_ways_of_recovering_and_states_their_costs(tmp_path):
    command = ["simulate", EXAMPLE, "--racks", 600, "--days", 3, "--runs", 1]
    policies = json.loads(run(*command, "--json").stdout)["policies"]
    work = [policy["percent"]["protected"]["mean"] for policy in policies]
    assert work == sorted(set(work))
    printed = run(*command, "--report", tmp_path / "out.html").stdout
    for text in (printed, (tmp_path / "out.html").read_text()):
        for policy in policies:
            assert f"Under {policy['title']}: A failure takes" in text
