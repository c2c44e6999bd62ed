"""The planner's probabilities, against slow and obvious twins."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rackslice
from rackslice import Topology
from rackslice._planner.sums import sum_distribution


def binomial_tail(count, chance, above):
    """The chance of more than `above`, summed term by term in logarithms."""
    whole = math.lgamma(count + 1)
    return math.fsum(
        math.exp(
            whole
            - math.lgamma(k + 1)
            - math.lgamma(count - k + 1)
            + k * math.log(chance)
            + (count - k) * math.log1p(-chance)
        )
        for k in range(above + 1, min(count, above + 20_000) + 1)
    )


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    chance=st.floats(0.001, 0.9),
    data=st.data(),
)
def test_small_fleets_match_every_state_enumerated(sizes, chance, data):
    whole = max(sizes)
    size = data.draw(st.integers(1, whole))
    spares = data.draw(st.integers(0, whole - size))
    tree = {f"r{r}": [f"r{r}n{n}" for n in range(nodes)] for r, nodes in enumerate(sizes)}
    sizing = rackslice.plan(
        Topology(tree), unavailability=chance, slice_size=size, spares=spares, risk=0.05
    ).recommended

    def slices(healthy):
        return min(healthy, whole - spares) // size

    usable = hits = misses = 0.0
    lost = np.zeros(sum(sizes) + 2)
    for state in itertools.product(*(range(nodes + 1) for nodes in sizes)):
        weight = math.prod(
            math.comb(nodes, up) * (1 - chance) ** up * chance ** (nodes - up)
            for nodes, up in zip(sizes, state, strict=True)
        )
        lost[sum(map(slices, sizes)) - sum(map(slices, state))] += weight
        for up in state:
            usable += weight * (up // size * size)
            hits += weight * slices(up) * size
            misses += weight * slices(up) * size * (up == slices(up) * size)
    standby = next(n for n in itertools.count() if lost[n + 1 :].sum() <= 0.05 + 1e-12)

    assert sizing.usable_nodes == pytest.approx(usable)
    assert sizing.no_spare_chance == pytest.approx(misses / hits)
    assert sizing.standby == standby
    assert sizing.stall_chance == pytest.approx(lost[standby + 1 :].sum(), abs=1e-12)


@pytest.mark.parametrize("racks", [1, 56, 56_000, 466_000])
@pytest.mark.parametrize("risk", [0.01, 1e-6])
@pytest.mark.parametrize(("slice_size", "spares"), [(16, 2), (18, 0)])
def test_standby_is_the_exact_quantile_at_any_size(racks, risk, slice_size, spares):
    sizing = rackslice.plan(racks, risk=risk, slice_size=slice_size).recommended
    short = binomial_tail(18, 0.02, spares)
    exact = binomial_tail(racks, short, sizing.standby)
    assert exact <= risk < binomial_tail(racks, short, sizing.standby - 1)
    assert sizing.stall_chance == pytest.approx(exact, rel=1e-6, abs=1e-9)
    assert sizing.short_racks == pytest.approx(racks * short)


def test_sums_match_direct_convolution_with_a_rare_huge_term():
    outage = np.zeros(129)
    outage[[0, 1, 128]] = 0.9, 0.0999, 0.0001
    terms = [(outage, 150), (np.array([0.2, 0.3, 0.5]), 4000)]
    direct = np.ones(1)
    for chances, count in terms:
        for _ in range(count):
            direct = np.convolve(direct, chances)
    low, cumulative = sum_distribution(terms)
    assert cumulative == pytest.approx(np.cumsum(direct)[low : low + len(cumulative)], abs=1e-11)


def test_a_perfect_fleet_needs_no_standby():
    plan = rackslice.plan(10, unavailability=0)
    assert plan.usable_nodes == {8: 160, 9: 180, 16: 160, 17: 170, 18: 180}
    assert [sizing.standby for sizing in plan.sizings.values()] == [0] * 5
    assert [sizing.spares for sizing in plan.sizings.values()] == [2, 0, 2, 1, 0]


def test_a_hopeless_fleet_is_promised_nothing():
    plan = rackslice.plan(10, unavailability=0.9)
    assert plan.recommended.protected_nodes == 0
    assert "No slice of 16" in plan.notes[-1]


def test_rates_are_an_unavailability():
    rates = rackslice.plan(128, mtbf_h=4900, repair_h=100)
    assert rates.sizings == rackslice.plan(128, unavailability=0.02).sizings


def test_whole_rack_outages_find_no_spare():
    # Nodes are repaired at once, so only the rack's outages, one for 16 node failures, can miss.
    sizing = rackslice.plan(
        100, mtbf_h=1000, repair_h=1e-3, rack_mtbf_h=1000, rack_repair_h=250
    ).recommended
    assert sizing.no_spare_chance == pytest.approx(1 / 17, rel=1e-4)
    assert sizing.usable_nodes == pytest.approx(1600 * 0.8)


def test_zones_cannot_share_their_standby():
    sizing = rackslice.plan(1000, zones=10).recommended
    one_zone = binomial_tail(100, binomial_tail(18, 0.02, 2), sizing.standby // 10)
    assert sizing.stall_chance == pytest.approx(1 - (1 - one_zone) ** 10)
    assert sizing.standby > rackslice.plan(1000).recommended.standby


def test_a_missing_node_spends_the_reserve():
    tree = {f"r{r}": [f"r{r}n{n}" for n in range(17)] for r in range(40)}
    plan = rackslice.plan(Topology(tree, rack_size=18))
    assert (plan.recommended.spares, plan.recommended.slices) == (2, 40)
    assert plan.recommended.short_racks == pytest.approx(40 * binomial_tail(17, 0.02, 1))
    assert plan.usable_nodes[18] == 0


def test_the_policy_leaves_the_scheduler_the_promised_nodes_on_a_usual_day():
    plan = rackslice.plan(1400, unavailability=0.05)
    topology = Topology.nvl72(1400)
    scheduler = rackslice.Scheduler(topology, plan.policy)
    short = round(1400 * binomial_tail(18, 0.05, 2))
    for nodes in list(topology.racks.values())[:short]:
        scheduler.fail(*nodes[:3])
    promised = plan.recommended.protected_nodes
    assert not scheduler.place(rackslice.Job("more", promised + 16))
    assert scheduler.place(rackslice.Job("all", promised))


@pytest.mark.parametrize("jobs", [1, 3, 40])
def test_without_a_risk_the_standby_gives_the_most_work(jobs):
    short = binomial_tail(18, 0.05, 2)
    lost = [math.comb(40, n) * short**n * (1 - short) ** (40 - n) for n in range(41)]

    def working(standby):
        running = (p * (1 - 1 / jobs) ** max(n - standby, 0) for n, p in enumerate(lost))
        return 16 * (40 - standby) * sum(running)

    plan = rackslice.plan(40, unavailability=0.05, training_jobs=jobs)
    assert (plan.goal, plan.recommended.standby) == ("work", max(range(41), key=working))
    assert plan.recommended.working_nodes == pytest.approx(working(plan.recommended.standby))
    assert plan.recommended.stall_chance <= plan.risk


def test_a_fitted_fleet_that_never_fails_needs_no_standby():
    plan = rackslice.plan(40, fault_model="fitted", mtbf_h=1e12, rack_mtbf_h="none")
    assert (plan.recommended.standby, round(plan.usable_nodes[18])) == (0, 720)
