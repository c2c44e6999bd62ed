"""`rackslice plan` as a user runs it, and the function's bad arguments."""

import json
import pickle

import numpy as np
import pytest

import rackslice
from rackslice import InvalidTypeError, InvalidValueError, Policy, Topology
from rackslice._policy_file import read_policy
from tests.commands import error_of, run


def test_the_table_and_the_advice(cli):
    lines = cli("plan", "--racks", 128, "--unavailable", 0.02).stdout.splitlines()
    rows = [line.split()[:2] for line in lines]
    assert ["16", "2,037"] in rows
    assert ["18", "1,602"] in rows
    assert "For slices of 16, keep 2 spares a rack and 3 standby slices." in lines


def test_json_is_the_functions_result_and_the_policy_file_reads_back(tmp_path):
    path = tmp_path / "policy.toml"
    arguments = ["--racks", 56, "--rack-size", 36, "--mtbf-h", 9700, "--repair-h", 300]
    document = json.loads(run("plan", *arguments, "--save-policy", path, "--json").stdout)
    plan = rackslice.plan(56, rack_size=36, mtbf_h=9700, repair_h=300)
    assert document == plan.to_dict()
    assert list(document["usable_nodes"]) == ["8", "9", "16", "17", "18"]
    assert read_policy(path) == plan.policy == Policy(**document["policy"])
    assert plan.policy.spares == 4


def test_a_topology_with_its_own_fault_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "topology.conf").write_text(
        "BlockName=a Nodes=n[01-18]\nBlockName=b Nodes=n[19-36]\n"
    )
    rows = [f"n0{node},2026-01-01T00:00:00,2026-01-11T00:00:00" for node in (1, 2, 3)]
    rows.append("n20,2026-04-10T00:00:00,2026-04-11T00:00:00")
    (tmp_path / "faults.csv").write_text("\n".join(["node,start,end", *rows]))
    arguments = ["plan", "--topology", "topology.conf", "--faults", "faults.csv", "--risk", 0.01]
    document = json.loads(run(*arguments, "--json").stdout)
    assert document["usable_nodes"]["16"] == pytest.approx(16 * 1.9)
    assert document["recommended"]["standby"] == 1
    assert "if independent" in run(*arguments).stdout


def test_it_names_a_slice_size_that_would_do_better():
    assert "Slices of 8, with 2 spares" in run("plan", "--racks", 128, "--slice-size", 18).stdout
    assert "Slices of" not in run("plan", "--racks", 128, "--slice-size", 8).stdout
    # Where next to nothing fails, spares are a waste.
    reliable = rackslice.plan(128, unavailability=0.0004)
    assert reliable.best_slice_size == 9
    assert reliable.sizings[18].working_nodes > reliable.recommended.working_nodes + 0.06 * 2304


def test_racks_too_small_for_the_usual_slices():
    assert "For slices of 4, keep 2 spares" in run("plan", "--racks", 9, "--rack-size", 6).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "either --racks or --topology"),
        ("--racks 0", "--racks must be from 1"),
        ("--racks 8 --unavailable 2", "--unavailable must be at least 0 and under 1"),
        ("--racks 8 --unavailable 0.1 --mtbf-h 9", "--unavailable and --mtbf-h both"),
        ("--racks 8 --fault-nodes 9", "--fault-nodes needs --faults"),
        ("--racks 8 --rack-mtbf-h never", "--rack-mtbf-h must be a number"),
        (
            "--racks 8 --fault-model fitted --unavailable 0.1",
            "--unavailable and --fault-model both",
        ),
        ("--racks 8 --fault-model fitted --mtbf-h 9", "--mtbf-h must be at least 100"),
        ("--racks 8 --training-jobs 0", "--training-jobs must be from 1"),
        ("--racks 8 --zones 2 --check", "--check cannot be given with --zones"),
    ],
)
def test_bad_input_is_one_line(arguments, cause):
    assert cause in error_of("plan", *arguments.split())


def test_a_file_that_cannot_be_written(tmp_path):
    path = tmp_path / "absent" / "policy.toml"
    line = error_of("plan", "--racks", 8, "--save-policy", path, status=1)
    assert line == f"rackslice: {path}: No such file or directory\n"


@pytest.mark.parametrize(
    "rates",
    ["--mtbf-h 900", "--repair-h 400 --rack-mtbf-h none", "--repair-h 400 --rack-mtbf-h 100"],
)
def test_rates_mean_what_they_mean_to_the_simulator(rates):
    given = ["--racks", 20, *rates.split(), "--json"]
    planned = json.loads(run("plan", *given).stdout)["unavailability"]
    quick = "--fault-model independent --policy spares --borrowers none --slices 1 --runs 2"
    (policy,) = json.loads(run("simulate", *given, *quick.split()).stdout)["policies"]
    assert policy["percent"]["down"]["mean"] == pytest.approx(100 * planned, rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"racks": 10**30}, InvalidValueError, "racks"),
        ({"racks": 1.5}, InvalidTypeError, "racks"),
        ({"racks": True}, InvalidTypeError, "racks"),
        ({"racks": Topology.nvl72(2), "zones": 2}, InvalidValueError, "zones"),
        ({"racks": Topology.nvl72(2), "rack_size": 2}, InvalidValueError, "rack_size"),
        ({"unavailability": float("nan")}, InvalidValueError, "unavailability"),
        ({"unavailability": -0.1}, InvalidValueError, "unavailability"),
        ({"unavailability": "2%"}, InvalidTypeError, "unavailability"),
        ({"repair_h": -1}, InvalidValueError, "repair_h"),
        ({"mtbf_h": 0, "repair_h": 1}, InvalidValueError, "mtbf_h"),
        ({"mtbf_h": 10**400, "repair_h": 1}, InvalidValueError, "mtbf_h"),
        ({"mtbf_h": 9, "repair_h": 1, "rack_repair_h": 1}, InvalidValueError, "rack_mtbf_h"),
        ({"fault_model": "none"}, InvalidValueError, "fault_model"),
        ({"mtbf_h": "none"}, InvalidTypeError, "mtbf_h"),
        ({"faults": 3}, InvalidTypeError, "faults"),
        ({"risk": 0}, InvalidValueError, "risk"),
        ({"slice_size": 19}, InvalidValueError, "more than 18 nodes"),
        ({"slice_size": 16, "spares": 3}, InvalidValueError, "beside 3 spares"),
        ({"spares": 18}, InvalidValueError, "spares"),
        ({"zones": 3}, InvalidValueError, "equal"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, error, cause):
    with pytest.raises(error, match=cause):
        rackslice.plan(**{"racks": 8, **arguments})


def test_numpy_numbers_go_in_and_plain_data_comes_out():
    plan = rackslice.plan(np.int64(8), unavailability=np.float32(0.25), zones=np.int32(2))
    assert json.loads(json.dumps(plan.to_dict())) == plan.to_dict()
    assert pickle.loads(pickle.dumps(plan)) == plan
