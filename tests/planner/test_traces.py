"""Planning from a fault trace."""

import math

import numpy as np
import pytest

import rackslice
from rackslice import InvalidValueError, Topology
from rackslice._formats.logs.faults import read_faults
from tests.planner.traces import fault_log, independent_log

TWO_RACKS = {"a": ["a0", "a1", "a2"], "b": ["b0", "b1", "b2"]}


def replay(*outages, span_s=100):
    log = fault_log(outages, span_s)
    return rackslice.plan(Topology(TWO_RACKS), faults=log, slice_size=2, risk=0.01)


def test_a_log_of_the_fleet_is_replayed_on_its_racks():
    # Rack a is short from 20 to 30, and rack b from 25 to 45.
    plan = replay(("a0", 10, 30), ("a1", 20, 60), ("b0", 25, 45), ("b1", 25, 45), ("b2", 25, 45))
    sizing = plan.recommended
    assert sizing.usable_nodes == pytest.approx(2 * (0.9 + 0.8))
    assert sizing.short_racks == pytest.approx(0.3)
    assert (sizing.spares, sizing.standby) == (1, 2)
    # The first failure hits a working node two times in three; the others always do, and miss.
    assert sizing.no_spare_chance == pytest.approx(2 / (2 + 2 / 3))
    assert (plan.unavailability, plan.trace.down_peak) == (pytest.approx(0.2), 5)


def test_outages_that_touch_or_have_no_length_are_not_counted_twice():
    plan = replay(("a0", 0, 50), ("a0", 50, 50), ("a0", 50, 100), ("a0", 100, 100))
    assert plan.trace.down_peak == 1
    assert (plan.recommended.standby, plan.recommended.no_spare_chance) == (0, 0)


def test_nodes_outside_the_topology_are_reported():
    plan = replay(("a0", 10, 30), ("login", 0, 100))
    assert plan.trace.outages == 1
    assert any("1 of its 2 outages" in note and "'login'" in note for note in plan.notes)


@pytest.mark.parametrize(
    ("fleet", "fault_nodes", "span_s", "cause"),
    [
        (22, None, 9, "give `fault_nodes`"),
        (Topology(TWO_RACKS), None, 9, "give `fault_nodes`"),
        (22, 1, 9, "names 2 nodes"),
        (22, 400, 0, "spans no time"),
    ],
)
def test_a_trace_that_cannot_be_used(fleet, fault_nodes, span_s, cause):
    log = fault_log([("x", 0, span_s), ("y", 0, span_s)], span_s)
    with pytest.raises(InvalidValueError, match=cause):
        rackslice.plan(fleet, faults=log, fault_nodes=fault_nodes)


@pytest.mark.parametrize("fault_nodes", [None, 720])
def test_an_independent_trace_shows_no_bursts(fault_nodes):
    topology = Topology.nvl72(40)
    log = independent_log(topology.nodes, up_s=960, down_s=40, span_s=80_000, seed=1)
    traced = rackslice.plan(topology, faults=log, fault_nodes=fault_nodes).recommended
    exact = rackslice.plan(topology, unavailability=0.04).recommended
    assert traced.usable_nodes == pytest.approx(exact.usable_nodes, rel=0.002)
    assert traced.no_spare_chance == pytest.approx(exact.no_spare_chance, rel=0.05)
    assert traced.standby == exact.standby


def test_one_huge_outage_is_not_averaged_away():
    log = fault_log([(f"n{node}", 0, 2) for node in range(5000)], span_s=100)
    plan = rackslice.plan(56_000, faults=log, fault_nodes=5000, risk=0.01)
    assert plan.recommended.standby > 55_900
    assert plan.stall_chance_if_misled == pytest.approx(0.02)
    assert rackslice.plan(56_000, faults=log, fault_nodes=5000, risk=0.03).policy.standby == 0


def test_local_bad_spells_average_out():
    # 180 nodes are all down for a tenth of the time, and the fleet has 100 such parts.
    log = fault_log([(f"n{node}", 0, 10) for node in range(180)], span_s=100)
    random = np.random.default_rng(0)
    down = random.binomial(100, 0.1, 200_000) / 100
    whole = sum(math.comb(18, n) * down**n * (1 - down) ** (18 - n) for n in range(3))
    lost = random.binomial(1000, 1 - whole)

    plan = rackslice.plan(1000, faults=log, fault_nodes=180, risk=0.01)
    assert plan.recommended.standby == 1000
    assert plan.standby_if_local == pytest.approx(np.quantile(lost, 0.99), rel=0.02)
    hopeful = rackslice.plan(1000, faults=log, fault_nodes=180)
    assert hopeful.recommended.short_racks == pytest.approx(lost.mean(), rel=0.01)
    assert hopeful.stall_chance_if_fleetwide == pytest.approx(0.1)
    assert rackslice.plan(10, faults=log, fault_nodes=180).standby_if_local is None


def test_the_real_trace_needs_more_than_independence_says(data):
    path = data / "faults" / "infinitehbd.json"
    plan = rackslice.plan(22, faults=path, fault_nodes=400, risk=0.01)
    trace, real, naive = plan.trace, plan.recommended, plan.if_independent[16]
    assert (trace.outages, round(100 * plan.unavailability, 2)) == (582, 2.31)
    assert (trace.down_p99, trace.down_p99_if_independent, trace.down_peak) == (31, 17, 35)
    assert [round(100 * each.short_racks / 22, 1) for each in (real, naive)] == [1.7, 0.8]
    assert real.standby > naive.standby
    assert real.stall_chance <= plan.risk < plan.stall_chance_if_misled


def test_the_closed_form_matches_replays_of_the_real_trace_on_random_racks(data):
    log = read_faults(data / "faults" / "infinitehbd.json")
    fitted = rackslice.plan(22, faults=log, fault_nodes=400)
    names = [*log.names, *(f"never-failed-{n}" for n in range(400 - len(log.names)))]
    random = np.random.default_rng(0)
    replays = []
    for _ in range(150):
        racks = random.permutation(names)[: 22 * 18].reshape(22, 18).tolist()
        topology = Topology({f"r{index}": nodes for index, nodes in enumerate(racks)})
        replays.append(rackslice.plan(topology, faults=log))

    for size, usable in fitted.usable_nodes.items():
        assert usable == pytest.approx(np.mean([r.usable_nodes[size] for r in replays]), rel=0.005)
    assert fitted.recommended.no_spare_chance == pytest.approx(
        np.mean([r.recommended.no_spare_chance for r in replays]), rel=0.1
    )
    for standby in range(4):
        replayed = np.mean([r._layouts[0].stall_chance(standby) for r in replays])
        assert fitted._layouts[0].stall_chance(standby) == pytest.approx(replayed, rel=0.2)
