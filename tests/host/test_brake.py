"""The brake holds what hardware does not do, and nothing that it does."""

import random
import sys

import pytest

from rackslice import Job, Topology
from rackslice.host import Health
from tests.host.pool import Pool, slices

OK, DOUBTFUL, UNREADY, SILENT, BROKEN = Health
BORROWERS = [Job(f"eval{number}", 1, preemptible=True) for number in range(20)]
WORK = {
    "rigid": [Job("train", 160)],
    "free racks": slices(7),
    "small slices": slices(36, size=4),
    "elastic": [Job("train", 160, min_nodes=16)],
    "two elastic": [Job(name, 64, slice_size=8, min_nodes=8) for name in "ab"],
    "borrowers": [*slices(9), *BORROWERS],
    "elastic and borrowers": [Job("train", 160, min_nodes=16), *BORROWERS],
}
PACES = [(1, 1), (1, 7), (1, 29), (1, 30), (2, 30), (3, 5), (3, 30), (10, 1), (10, 30)]


def ordered(nodes, seed):
    """Rack by rack for the seed 0, and otherwise at random."""
    return random.Random(seed).sample(nodes, len(nodes)) if seed else nodes


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize(("at_once", "every_s"), PACES)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_pool_that_goes_silent_and_comes_back_disturbs_few_ranks(work, at_once, every_s, seed):
    pool = Pool(10, WORK[work])
    pool.spread(SILENT, ordered(pool.nodes, seed), at_once, every_s)
    pool.wait(300)
    assert len(pool.disturbed) <= 36
    assert pool.filter.held == set(pool.nodes) - pool.failed() != set()

    failed, disturbed = pool.failed(), set(pool.disturbed)
    stalled = {name for name, job in pool.scheduler.jobs.items() if job.state == "stalled"}
    for start in range(0, 180, at_once):
        pool.spread(OK, ordered(pool.nodes, seed * 2)[start : start + at_once], at_once, every_s)
        assert pool.failed() <= failed
    # A slice that has stalled moves to the first rack with room.
    assert {job for job, _ in pool.disturbed - disturbed} <= stalled
    assert len(pool.disturbed) <= 36
    assert not pool.filter.held
    assert all(job.state == "running" for job in pool.scheduler.jobs.values())


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("seed", range(6))
def test_an_uneven_pace_disturbs_few_ranks_too(work, seed):
    pool, chance = Pool(10, WORK[work]), random.Random(seed)
    nodes = ordered(pool.nodes, seed % 2 * seed)
    while nodes:
        count = chance.choice([1, 1, 10, chance.randint(1, 10)])
        pool.spread(SILENT, nodes[:count], count, chance.choice([1, 30, chance.randint(1, 30)]))
        nodes = nodes[count:]
    assert len(pool.disturbed) <= 36


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("before", [1, 2, 3, 10, 18, 20, 30, 90])
def test_a_restart_does_not_renew_the_allowance(work, seed, before):
    pool = Pool(10, WORK[work])
    nodes = ordered(pool.nodes, seed)
    pool.spread(SILENT, nodes[:before], 1, 5)
    pool.restart()
    pool.spread(SILENT, nodes[before:], 2, 5)
    pool.wait(100)
    pool.restart()
    pool.wait(100)
    assert len(pool.disturbed) <= 36


@pytest.mark.parametrize("at_once", [1, 18])
@pytest.mark.parametrize("before", [0, 18, 90, 162])
def test_a_pool_that_was_cut_off_at_once_comes_back_untouched(at_once, before):
    pool = Pool(10, WORK["borrowers"])
    pool.see(SILENT, *pool.nodes)
    pool.wait(600)
    pool.spread(OK, pool.nodes[:before], at_once, 10)
    pool.restart()
    pool.spread(OK, pool.nodes[before:], at_once, 10)
    assert pool.disturbed == pool.failed() == set()


def test_a_pool_that_goes_silent_twice_in_a_row_is_held_twice():
    pool = Pool(10, WORK["free racks"])
    for health in SILENT, OK, SILENT, OK:
        pool.spread(health, pool.nodes, 1, 1)
    assert len(pool.disturbed) <= 36


@pytest.mark.parametrize("health", [UNREADY, BROKEN])
def test_other_news_from_a_whole_pool_is_held_too(health):
    pool = Pool(10, WORK["rigid"])
    pool.spread(health, ordered(pool.nodes, 1), 3, 1)
    pool.wait(600)
    assert len(pool.disturbed) <= 36


def test_a_blackout_is_one_whatever_is_under_repair_or_renamed():
    pool = Pool(10, WORK["free racks"])
    pool.see(BROKEN, *pool.racks[9])
    pool.see(SILENT, *pool.nodes[:162])
    pool.scheduler.set_topology(Topology({f"new{it}": pool.racks[it] for it in range(10)}))
    pool.wait(600)
    assert not pool.disturbed


def lose_a_block(health, over_s, lone_every_s=None, flapping=0):
    """Return the seconds from the first bad news until all of a block's ranks run elsewhere."""
    pool = Pool(40, [Job("train", 320)])
    block, lone = set(pool.nodes[:288]), iter(pool.nodes[288::18] * 3)
    assert len(block & set(pool.scheduler.nodes_of("train"))) == 256
    nodes = ordered(pool.nodes[:288], 1)
    for second in range(600):
        if second < over_s:
            pool.report(health, *nodes[second::over_s])
        if lone_every_s and second % lone_every_s == lone_every_s - 1:
            pool.report(health, next(lone))
        for number, node in enumerate(pool.nodes[-1::-18][:flapping]):
            pool.report(OK if (second + 3 * number) // 5 % 2 else health, node)
        pool.wait(1)
        if second >= over_s and (block | {None}).isdisjoint(pool.scheduler.nodes_of("train")):
            return second + 1
    return None


@pytest.mark.parametrize("health", [SILENT, BROKEN, UNREADY])
@pytest.mark.parametrize("over_s", [1, 10, 30])
@pytest.mark.parametrize("lone_every_s", [None, 10, 30, 45, 85])
@pytest.mark.parametrize("flapping", [0, 4])
def test_a_real_outage_is_recovered_in_two_minutes(health, over_s, lone_every_s, flapping):
    assert lose_a_block(health, over_s, lone_every_s, flapping) <= 120


def test_broken_nodes_are_not_held_for_long_however_many_follow():
    assert lose_a_block(BROKEN, 100) <= 120


def test_half_of_a_pool_and_a_lone_failure_are_no_blackout():
    pool = Pool(2, [Job("train", 16)])
    pool.see(SILENT, *pool.racks[0], pool.racks[1][0])
    assert set(pool.scheduler.nodes_of("train")) < set(pool.racks[1])


@pytest.mark.parametrize("health", [SILENT, BROKEN])
@pytest.mark.parametrize("work", WORK)
class TestNeverHeld:
    def test_lone_failures(self, health, work):
        pool = Pool(10, WORK[work])
        pool.spread(health, ordered(pool.nodes, 1)[:60], 1, 40)
        assert not pool.was_held

    def test_a_few_quick_ones_in_different_racks(self, health, work):
        pool = Pool(10, WORK[work])
        pool.spread(health, pool.nodes[::18], 1, 1)
        assert not pool.was_held

    @pytest.mark.parametrize("racks", [1, 10])
    @pytest.mark.parametrize(("at_once", "every_s"), [(1, 1), (1, 30), (18, 1)])
    def test_one_dying_rack(self, health, work, racks, at_once, every_s):
        pool = Pool(racks, WORK[work] if racks > 1 else slices(1))
        pool.spread(health, pool.racks[0], at_once, every_s)
        assert not pool.was_held
        assert pool.failed() == set(pool.racks[0])


def test_old_failures_are_no_reason_to_hold_new_ones_after_a_restart():
    pool = Pool(10, WORK["rigid"])
    pool.spread(SILENT, pool.nodes[::18], 1, 100)
    pool.reports |= dict.fromkeys(pool.nodes[1::36], (SILENT, False))
    assert len(pool.restart()) == 5


def test_an_outage_is_no_reason_to_hold_the_next_failures():
    pool = Pool(20, slices(10))
    pool.see(SILENT, *pool.nodes[:72])
    pool.wait(60)
    assert len(pool.failed()) == 72
    pool.spread(SILENT, pool.nodes[72:144:18], 1, 1)
    assert not pool.filter.held


def test_nodes_that_flap_do_not_hold_up_a_lone_failure():
    pool = Pool(10, WORK["rigid"])
    for turn in range(200):
        pool.spread(OK if turn % 2 else SILENT, pool.nodes[:72:18], 1, 1)
        if turn % 40 == 39:
            pool.see(SILENT, pool.racks[5 + turn // 40][0])
    assert not pool.was_held


@pytest.mark.parametrize("silent", [0, 5, 5000, 25_200])
def test_a_turn_with_no_news_costs_next_to_nothing(silent):
    pool = Pool(1400, slices(1300))
    pool.report(OK, *pool.nodes)
    pool.report(UNREADY, *pool.nodes[-1000:])
    pool.see(SILENT, *pool.nodes[:silent])
    pool.scheduler.advance(1)
    held, lines = pool.filter.held, []

    def count(frame, event, argument):
        lines.append(event)
        return count

    earlier = sys.gettrace()
    sys.settrace(count)
    try:
        actions = pool.filter.apply()
    finally:
        sys.settrace(earlier)
    assert (actions, len(held)) == ((), silent if silent > 5 else 0)
    assert pool.filter.held is held
    assert len(lines) < 1000
