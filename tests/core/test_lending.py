"""Winning the reserve back: borrowers, pooled spares, standby, and nodes with a record."""

from itertools import accumulate
from math import comb, exp, factorial

import pytest

from rackslice import Cause, Job, Reason
from tests.core.stories import fleet, idle, nodes, path, put, racks_of, told

DAY_S = 86_400


def lend(scheduler, name, size=1, **fields):
    return scheduler.place(Job(name, size, preemptible=True, **fields))


def fill(scheduler, size, **fields):
    """Place jobs until one is refused, and count them."""
    count = 0
    while scheduler.place(Job(f"job-{len(scheduler.jobs)}", size, **fields)):
        count += 1
    return count


@pytest.mark.parametrize(("may_lend", "borrowers"), [(True, 2 + 18), (False, 16)])
def test_borrowers_fill_the_reserve_only_if_the_policy_lends_it(may_lend, borrowers):
    scheduler = fleet(2, lend=may_lend)
    scheduler.place(Job("train", 16))
    assert fill(scheduler, 1, preemptible=True) == borrowers
    assert scheduler.capacity() == 1


def test_without_lending_a_start_leaves_no_borrower_on_the_reserve():
    scheduler = fleet(1, lend=False)
    lend(scheduler, "eval", 2)
    assert told(scheduler.place(Job("train", 16))) == ["evict eval", "start train"]


def test_a_failure_takes_the_idle_spare_before_the_lent_one():
    scheduler = fleet(1)
    scheduler.place(Job("train", 16))
    lend(scheduler, "eval")
    assert told(scheduler.fail("r0-n00")) == ["swap train"]
    evict, swap = scheduler.fail("r0-n01").actions
    assert (evict.job, evict.cause, evict.old) == ("eval", Cause.RECLAIM, swap.new)


@pytest.mark.parametrize(("has_saved", "victim"), [(False, "young"), (True, "old")])
def test_the_borrower_that_loses_least_work_is_evicted(has_saved, victim):
    scheduler = fleet(1)
    scheduler.place(Job("train", 16))
    lend(scheduler, "old")
    scheduler.advance(5000)
    lend(scheduler, "young")
    scheduler.advance(6000)
    if has_saved:
        scheduler.checkpointed("old")
    assert told(scheduler.fail("r0-n00")) == [f"evict {victim}", "swap train"]


def test_neither_age_nor_priority_protects_a_borrower():
    scheduler = fleet(1)
    lend(scheduler, "grandee", 18, slice_size=18, priority=2**31 - 1)
    scheduler.advance(1000 * DAY_S)
    decision = scheduler.place(Job("humble", gpus=1, priority=-(2**31)))
    assert told(decision) == ["evict grandee", "start humble"]


def test_a_borrower_leaves_a_slices_last_idle_spare_while_there_is_other_room():
    scheduler = fleet(2)
    scheduler.place(Job("train", 16))
    for number in range(19):
        assert lend(scheduler, f"eval-{number}")
        assert idle(scheduler, 0)
    assert lend(scheduler, "last")


def test_protected_work_takes_the_rack_without_borrowers_among_equals():
    scheduler = fleet(2)
    put(scheduler, 0, "eval", 8, preemptible=True)
    assert told(scheduler.place(Job("train", 16))) == ["start train"]


def test_a_borrower_that_loses_a_node_is_evicted_or_shrinks():
    scheduler = fleet(2)
    lend(scheduler, "rigid", 4)
    lend(scheduler, "elastic", 4, slice_size=1, min_nodes=2)
    assert told(scheduler.fail(scheduler.nodes_of("rigid")[1])) == ["evict rigid"]
    outcomes = [told(scheduler.fail(scheduler.nodes_of("elastic")[0])) for _ in range(3)]
    assert outcomes == [["shrink elastic"], ["shrink elastic"], ["evict elastic"]]


def test_a_protected_task_evicts_only_the_tasks_on_the_gpus_that_it_needs():
    scheduler = fleet(1)
    assert fill(scheduler, None, gpus=1, preemptible=True) == 72
    assert len(told(scheduler.place(Job("serve", gpus=2)))) == 2 + 1


@pytest.mark.parametrize(("size", "jobs"), [(1, 18), (4, 4), (8, 2), (16, 1), (17, 0)])
def test_pooled_slices_share_spares_and_single_nodes_need_none(size, jobs):
    assert fill(fleet(1, spares="pooled"), size, slice_size=size) == jobs


def test_the_pooled_reserve_follows_the_residents_and_the_risk():
    scheduler = fleet(3, spares="pooled")
    for rack, size in enumerate([1, 4, 12]):
        put(scheduler, rack, f"job-{size}", size)
    assert scheduler.occupancy().reserve.tolist() == [0, 1, 2]
    scheduler.set_policy(scheduler.policy.replace(risk=1e-4))
    assert scheduler.occupancy().reserve.tolist() == [0, 3, 4]


def test_standby_is_kept_from_new_work_but_lent_and_used_for_recovery():
    scheduler = fleet(3, standby=1)
    scheduler.place(Job("train", 32))
    assert scheduler.capacity() == 0
    assert scheduler.place(Job("small", 1)).refusal.reason is Reason.STANDBY
    assert scheduler.resize("train", 48).refusal.reason is Reason.STANDBY
    assert lend(scheduler, "eval", 16)
    assert told(scheduler.fail(*nodes(scheduler, 0))) == ["evict eval", "move train"]


def test_spent_standby_does_not_bar_room_that_could_never_be_standby():
    scheduler = fleet(2, standby=1)
    put(scheduler, 0, "a", 8)
    put(scheduler, 1, "b", 8)
    assert scheduler.place(Job("small", 4))


def test_automatic_standby_grows_with_the_fleet_and_with_racks_out_of_spares():
    def standby(racks, exposed=0):
        scheduler = fleet(racks, standby="auto")
        for rack in range(exposed):
            put(scheduler, rack, f"exposed-{rack}", 16)
            scheduler.fail(*idle(scheduler, rack))
        return racks - exposed - fill(scheduler, 16)

    assert 0 < standby(20) < standby(400) < standby(400, exposed=40) < 40


def test_automatic_standby_keeps_nothing_for_a_job_that_can_shrink():
    scheduler = fleet(22, standby="auto")
    scheduler.place(Job("train", 22 * 16, min_nodes=16 * 16))
    assert len(racks_of(scheduler, "train")) == 22


@pytest.mark.parametrize(("fresh", "sound"), [("r0-n16", "r0-n17"), ("r0-n17", "r0-n16")])
def test_a_node_fresh_from_repair_is_lent_first_and_swapped_in_last(fresh, sound):
    scheduler = fleet(1)
    put(scheduler, 0, "train", 16)
    scheduler.fail(fresh)
    scheduler.repair(fresh)
    assert scheduler.explain(Job("eval", 1, preemptible=True)).nodes == (fresh,)
    assert scheduler.fail("r0-n00").actions[0].new == (sound,)


def test_a_borrower_that_pushes_one_job_onto_an_offender_does_not_sway_the_next():
    def started(has_borrower):
        scheduler = fleet(2, spares=0, repeat_failures=1)
        scheduler.fail("r0-n00")
        scheduler.repair("r0-n00")
        if has_borrower:
            scheduler.adopt(
                Job("eval", 17, slice_size=17, preemptible=True), idle(scheduler, 0)[1:]
            )
        scheduler.submit(Job("first", 1, racks=[path(scheduler, 0)]))
        scheduler.submit(Job("second", 17, slice_size=17))
        scheduler.submit(Job("third", 18, slice_size=18))
        return [row for row in told(scheduler.cycle(0)) if row.startswith("start")]

    assert started(has_borrower=True) == started(has_borrower=False)


def test_single_nodes_take_the_room_beside_a_pooled_standby_slice():
    scheduler = fleet(1, spares="pooled", standby=1, standby_slice_size=8)
    # The slice and its two spares leave 8 of the 18.
    assert scheduler.capacity(1) == 8
    assert scheduler.place(Job("sweep", 8, slice_size=1))
    assert scheduler.place(Job("more", 1)).refusal.reason is Reason.STANDBY


def test_a_record_fades_and_a_drain_leaves_none():
    scheduler = fleet(1)
    for _ in range(3):
        scheduler.fail("r0-n00")
        scheduler.repair("r0-n00")
        scheduler.drain("r0-n01")
        scheduler.undrain("r0-n01")

    def record(name, day):
        scheduler.advance(day * DAY_S)
        node = scheduler.node(name)
        return node.failures, node.on_probation, node.repeat_offender

    assert record("r0-n01", 0) == (0, False, False)
    assert record("r0-n00", 6) == (3, True, True)
    assert record("r0-n00", 8) == (3, False, True)
    assert record("r0-n00", 31) == (3, False, False)


@pytest.mark.parametrize(("racks", "exposed"), [(20, 0), (200, 0), (60, 10), (60, 30)])
def test_automatic_standby_is_the_poisson_quantile_of_displaced_slices(racks, exposed):
    def quantile(slices):
        short = sum(comb(18, down) * 0.02**down * 0.98 ** (18 - down) for down in range(3, 19))
        mean = (slices - exposed) * short + exposed * 16 * 0.02 / (16 * 0.02 + 2)
        chances = accumulate(exp(-mean) * mean**n / factorial(n) for n in range(100))
        return next(n for n, chance in enumerate(chances) if chance >= 0.99)

    scheduler = fleet(racks, standby="auto")
    for rack in range(exposed):
        put(scheduler, rack, f"exposed-{rack}", 16)
        scheduler.fail(*idle(scheduler, rack))
    most = max(slices for slices in range(exposed, racks) if slices + quantile(slices) <= racks)
    assert scheduler.capacity() == most - exposed
    assert scheduler.place(Job("train", 16 * (most - exposed + 1))).refusal.reason == "standby"
    assert scheduler.place(Job("train", 16 * (most - exposed)))


def test_a_borrower_sees_every_rack_that_changed_in_a_very_large_fleet():
    scheduler = fleet(4200)
    scheduler.place(Job("train", 4200 * 16))
    assert lend(scheduler, "wide", 4200 * 2, slice_size=2)


@pytest.mark.parametrize("racks", [None, ["block-0/rack-0", "block-0/rack-1"]])
def test_a_borrower_does_not_push_one_job_into_the_rack_that_the_next_needs(racks):
    scheduler = fleet(2)
    put(scheduler, 0, "eval", 4, preemptible=True)
    scheduler.submit(Job("first", 16, racks=racks))
    scheduler.submit(Job("second", 16, racks=[path(scheduler, 1)]))
    assert told(scheduler.cycle(0)) == ["evict eval", "start first", "start second"]


def test_a_borrower_does_not_push_one_moving_slice_into_the_rack_that_the_next_needs():
    scheduler = fleet(4)
    put(scheduler, 0, "first", 16)
    put(scheduler, 1, "second", 16, racks=[path(scheduler, 1), path(scheduler, 3)])
    put(scheduler, 2, "eval", 4, preemptible=True)
    decision = scheduler.fail(*nodes(scheduler, 0), *nodes(scheduler, 1))
    assert told(decision) == ["evict eval", "move first", "move second"]


def test_a_rack_out_of_spares_adds_no_standby_if_its_job_can_shrink():
    scheduler = fleet(40, standby="auto")
    scheduler.place(Job("elastic", 20 * 16, min_nodes=16))
    before = scheduler.capacity()
    for rack in racks_of(scheduler, "elastic"):
        scheduler.fail(*idle(scheduler, rack))
    assert scheduler.capacity() == before
