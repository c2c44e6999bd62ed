"""`rackslice bench`, and the fleets and timing that it rests on."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from rackslice import JobState, _core
from rackslice._bench.fleets import STATES, Fleet
from rackslice._bench.operations import OPERATIONS, swap
from rackslice._bench.timing import BenchmarkError, Latency, Trial, endless, read_nothing, sample
from rackslice._cli.bench import command


def test_json_has_every_operation_at_every_size(cli):
    output = json.loads(
        cli("bench", "--racks", 56, "--racks", 64, "--samples", 50, "--json").stdout
    )
    results = output["results"]
    assert [(row["operation"], row["racks"]) for row in results] == [
        (operation, racks) for operation in OPERATIONS for racks in (56, 64)
    ]
    for row in results:
        assert row["nodes"] == 18 * row["racks"]
        assert 1 <= row["samples"] <= 50
        assert 0 < row["p50_us"] <= row["p99_us"] <= row["max_us"]


def test_a_job_with_no_room_gets_a_dash(cli):
    text = cli("bench", "--racks", 56, "--state", "full", "--samples", 5).stdout
    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    assert rows["place-256"] == ["56", "1,008", "-", "-", "-", "-"]
    assert "-" not in rows["swap"]
    assert "no room" in text


@pytest.mark.parametrize("option", ["--racks=0", "--racks=many", "--samples=0", "--state=empty"])
def test_bad_options_get_one_line(cli, option):
    (line,) = cli("bench", option, ok=False).stderr.splitlines()
    assert option.split("=")[0] in line


def test_a_debug_build_is_refused(monkeypatch):
    monkeypatch.setattr(_core, "DEBUG_BUILD", True)
    with pytest.raises(BenchmarkError, match=r"debug build.*--release"):
        CliRunner().invoke(command, catch_exceptions=False)


@pytest.mark.parametrize("state", STATES)
def test_a_fleet_is_as_full_as_it_says_and_repeatable(state):
    fleet = Fleet(560, state)
    fleet.scheduler.audit()
    occupancy = fleet.scheduler.occupancy()
    held = np.count_nonzero(occupancy.gpus_protected)
    assert held / (560 * 16) == pytest.approx(STATES[state], abs=0.02)
    assert occupancy.failed.mean() == pytest.approx(0.02 * (state == "fragmented"), abs=0.001)
    assert {job.state for job in fleet.scheduler.jobs.values()} == {JobState.RUNNING}
    assert Fleet(560, state).scheduler.snapshot() == fleet.scheduler.snapshot()


def test_the_fragmented_fleet_strands_nodes():
    room = Fleet(560, "fragmented").scheduler.occupancy().room
    assert np.count_nonzero((room > 0) & (room < 16)) > 50


def test_a_wrong_answer_stops_the_benchmark():
    fleet = Fleet(56, "half")
    trials = swap(fleet)
    (node,) = next(trials).arguments
    fleet.scheduler.fail(node)
    with pytest.raises(BenchmarkError, match="swap, not none"):
        trials.send(fleet.scheduler.fail(node))


def test_percentiles_are_by_nearest_rank():
    assert Latency.of(range(200, 0, -1)) == (200, 100, 198, 200)
    assert Latency.of([7]) == (1, 7, 7, 7)


def test_sampling_spans_rounds_and_hands_back_every_result():
    seen = []

    def one_round():
        for value in (-1, -2):
            seen.append((yield Trial(abs, (value,), read_nothing)))

    assert len(sample(endless(one_round), 5)) == 5
    assert seen == [1, 2, 1, 2, 1]
    assert len(sample(endless(one_round), 5, budget_s=0)) == 1
