"""The suite in benches/speed runs, and rejects wrong answers."""

import json
import subprocess
import sys

import numpy as np
import pytest

from benches.speed import bad_states, hot, instructions
from benches.speed.answers import SHARED_OPERATIONS, Referee, Request, requests_for
from benches.speed.bad_fleets import BAD_FLEETS
from benches.speed.native import ROOT
from benches.speed.operations import OPERATIONS
from benches.speed.results import Cell, Results
from benches.speed.tables import page_tables, with_tables
from rackslice._bench.fleets import Fleet
from rackslice._bench.timing import BenchmarkError, Latency


def python(*arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)


def test_every_python_part_runs():
    options = "--skip kueue --skip rust -r 56 -r 2100 -s half -s fragmented --samples 3"
    options += " --tasks 8000 --churn-pairs 1000 --json"
    process = python("benches.speed", *options.split())
    assert process.returncode == 0, process.stderr
    output = json.loads(process.stdout)
    for peer, operations in (("rackslice", OPERATIONS), ("numpy", SHARED_OPERATIONS)):
        timed = {row["operation"] for row in output["latencies"] if row["peer"] == peer}
        assert timed == set(operations)
    assert len(output["pairs"]) == 4
    assert {"tasks-cycle-read", "tasks-idle", "victims-16"} <= set(output["scenarios"])
    assert output["figures"]["busy_node_bytes"] > 0


def test_the_pytest_benchmarks_run():
    process = python(
        "pytest", "benches/test_api.py", "-k", "half-56] or -560]", "--benchmark-disable"
    )
    assert process.returncode == 0, process.stdout


def test_a_partial_run_cannot_rewrite_the_docs():
    process = python("benches.speed", "import", "--write-docs")
    assert process.returncode == 2
    assert "whole suite" in process.stderr


def test_the_referee_rejects_wrong_answers():
    fleet = Fleet(56, "half")
    referee, swap = Referee(fleet), requests_for(fleet)["swap"]
    racks = list(fleet.scheduler.topology.racks.values())
    empty = [racks[index][:16] for index in np.flatnonzero(fleet.scheduler.occupancy().room == 16)]
    good, far = empty[0], empty[-1]
    referee.check("a peer", Request(16), good)
    kept = [node for node in swap.running if node != swap.failed]
    for request, nodes, expectation in [
        (Request(16), [], "every node once"),
        (Request(16), [good[0], *good[:15]], "every node once"),
        (Request(16), swap.running[:16], "only idle nodes"),
        (Request(16), [*good[:15], far[0]], "one rack"),
        (Request(32, within_block=True), good + far, "one block"),
        (Request(16, refused=True), good, "refuse"),
        (swap, swap.running, "replace the failed node"),
        (swap, [*kept, good[0]], "one rack"),
    ]:
        with pytest.raises(BenchmarkError, match=expectation):
            referee.check("a peer", request, nodes)


def test_the_page_shows_a_figure_in_its_own_row_and_column():
    results = Results()
    results.latencies[Cell("kueue", "swap", "half", 5_600)] = Latency.of([9_000_000])
    results.latencies[Cell("rackslice", "fail-rack", "fragmented", 56)] = Latency.of([2_000] * 100)
    shown = " ".join("".join(page_tables(results).values()).split())
    assert "| swap | Kueue | | 9,000 | |" in shown
    assert "| recover from a rack's failure | 2 / 2 | | |" in shown


def test_the_page_has_a_place_for_every_table():
    page = (ROOT / "docs" / "performance.md").read_text("utf-8")
    new = {name: f"| new {name} |\n" for name in page_tables(Results())}
    rewritten = with_tables(page, new)
    assert all(table in rewritten for table in new.values())
    assert with_tables(rewritten, new) == rewritten


def test_the_instruction_guard_fails_on_cost_and_on_growth():
    budget = instructions.BUDGETS["pair"]

    def faults(small, large):
        return list(instructions.faults({("pair", 56): small, ("pair", 5600): large}, "x86_64"))

    assert faults(budget, budget) == []
    assert "over" in faults(budget, budget + 1)[0]
    assert "2.0 times" in faults(budget // 2, budget)[0]


def test_a_bad_state_may_cost_three_times_as_much_on_ten_times_the_racks():
    def faults(small, large):
        counts = {("stalled", 256): small, ("stalled", 2560): large}
        return list(instructions.faults(counts, "aarch64"))

    assert faults(1000, 3000) == []
    assert faults(1000, 3100) == ["stalled costs 3.1 times as much on 2560 racks as on 256"]


def test_every_counted_loop_has_a_budget():
    assert list(instructions.BUDGETS) == [*hot.LOOPS, *hot.BAD_STATE_LOOPS]


@pytest.mark.parametrize("name", hot.BAD_STATE_LOOPS)
def test_a_bad_state_is_replayed_for_counting(name, capsys, monkeypatch):
    monkeypatch.setattr(hot, "ROUNDS", 3)
    hot.BAD_STATE_LOOPS[name](32)
    assert int(capsys.readouterr().out) >= 3


def test_every_bad_state_is_reached_and_reported_with_its_first_cycle():
    options = "-r 32 -r 64 --rounds 3 --entries 1"
    process = python("benches.speed.bad_states", *options.split())
    assert process.returncode == 0, process.stderr
    reports = process.stdout.strip().split("\n\n")
    assert [report.split()[0] for report in reports] == list(BAD_FLEETS)
    assert all("first cycle" in report for report in reports)


def test_a_bad_state_that_has_ended_stops_the_benchmark():
    fleet = BAD_FLEETS["stalled"](32)
    fleet.enter()
    fleet.scheduler.repair(*fleet.racks[0])
    with pytest.raises(BenchmarkError, match="8 jobs to wait, not 7"):
        fleet.leave(1)


def test_the_bad_states_report_growth_and_the_cost_of_an_action():
    small = [bad_states.Sample(1000, 1, 16)] * 100
    large = [bad_states.Sample(2000, 1, 16)] * 98 + [bad_states.Sample(153_000, 51, 816)] * 2
    first, second = bad_states.rows({320: {"cycle": large}, 32: {"cycle": small}})
    assert first == ["cycle", "32", "100", "1", "16", "1 µs", "1 µs", "", "", ""]
    assert second[:7] == ["cycle", "320", "100", "2", "32", "2 µs", "153 µs"]
    assert second[7:] == ["2\N{MULTIPLICATION SIGN}", "153\N{MULTIPLICATION SIGN}", "3"]
