"""Moves and preemption on fleets too large to search whole, where the best answer is planted."""

import random

import pytest

from rackslice import Cause, Group, Job
from tests.core.stories import fleet, path, put, racks_of

MEANS = ["defrag", "preempt"]


def littered(sizes, racks_per_block=16, **policy):
    """Each rack has one job of this size in the way, which may be moved or evicted."""
    scheduler = fleet(len(sizes), racks_per_block, **policy)
    for rack, size in enumerate(sizes):
        put(scheduler, rack, f"job-{rack}", size, movable=True)
    return scheduler


def start(scheduler, means, job):
    """Start the job by these means alone, and return the names of those who paid for it."""
    if means == "preempt":
        scheduler.set_policy(scheduler.policy.replace(preempt=True))
        decision = scheduler.place(job)
    else:
        decision = scheduler.apply(scheduler.plan_defrag(job))
    assert decision, decision.refusal
    scheduler.audit()
    return {it.job for it in decision.actions if it.cause in (Cause.DEFRAG, Cause.PREEMPTION)}


@pytest.mark.parametrize("means", MEANS)
@pytest.mark.parametrize("racks", [60, 200])
@pytest.mark.parametrize("slices", [1, 4, 5, 9, 17])
@pytest.mark.parametrize("free", [0, 1])
def test_the_cheapest_racks_are_cleared(means, racks, slices, free):
    rng = random.Random(slices)
    sizes = [rng.randint(4, 7) for _ in range(racks)]
    cheap = rng.sample(range(racks), slices + free)
    for rack in cheap:
        sizes[rack] = rng.randint(1, 3)
    scheduler = littered(sizes)
    for rack in cheap[slices:]:
        scheduler.release(f"job-{rack}")
    paid = start(scheduler, means, Job("train", 16 * len(cheap), priority=1))
    assert paid == {f"job-{rack}" for rack in cheap[:slices]}


@pytest.mark.parametrize("means", MEANS)
@pytest.mark.parametrize("racks", [60, 200])
@pytest.mark.parametrize("slices", [1, 4, 6, 18])
def test_a_short_last_slice_takes_a_rack_that_could_hold_no_full_one(means, racks, slices):
    scheduler = littered([2] * slices + [9] * (racks - slices - 1) + [1])
    put(scheduler, racks - 1, "fixed", 4, priority=9)
    paid = start(scheduler, means, Job("train", 16 * slices + 12, priority=1))
    assert paid == {f"job-{rack}" for rack in [*range(slices), racks - 1]}


@pytest.mark.parametrize("means", MEANS)
@pytest.mark.parametrize("racks", [60, 200])
@pytest.mark.parametrize("slices", [2, 6, 18])
def test_a_spread_job_clears_a_rack_for_each_slice_though_two_would_fit(means, racks, slices):
    scheduler = littered([12] * racks)
    for rack in range(racks):
        put(scheduler, rack, f"small-{rack}", 1, movable=True)
    for rack in range(slices):
        scheduler.resize(f"job-{rack}", 8)
    job = Job("train", 8 * slices, slice_size=8, spread=True, priority=1)
    assert start(scheduler, means, job) == {f"small-{rack}" for rack in range(slices)}
    assert sorted(racks_of(scheduler, "train")) == list(range(slices))


def pair(**fields):
    return Group("pair", [Job(name, 16, priority=1) for name in "ab"], **fields)


@pytest.mark.parametrize("means", MEANS)
@pytest.mark.parametrize("blocks", [12, 40])
@pytest.mark.parametrize(
    "work", [Job("train", 32, within="block", priority=1), pair(within="block")]
)
def test_the_cheapest_block_is_cleared_though_another_has_the_cheapest_rack(means, blocks, work):
    sizes = [7] * (4 * blocks)
    sizes[9], sizes[41], sizes[42] = 1, 2, 2
    assert start(littered(sizes, racks_per_block=4), means, work) == {"job-41", "job-42"}


@pytest.mark.parametrize("means", MEANS)
def test_only_the_racks_that_a_job_may_use_are_cleared(means):
    scheduler = littered([1] * 150 + [5, 4, 6])
    allowed = [path(scheduler, rack) for rack in (150, 151, 152)]
    assert start(scheduler, means, Job("train", 16, racks=allowed, priority=1)) == {"job-151"}


@pytest.mark.parametrize("means", MEANS)
def test_cheap_racks_that_cannot_be_cleared_do_not_hide_a_dear_one_that_can(means):
    scheduler = littered([1] * 150 + [8])
    for rack in range(150):
        put(scheduler, rack, f"fixed-{rack}", 1, priority=9)
    assert start(scheduler, means, Job("train", 16, priority=1)) == {"job-150"}


def test_racks_whose_jobs_are_too_dear_to_move_do_not_hide_one_whose_job_is_not():
    scheduler = fleet(200)
    held = [f"r{rack}-n00" for rack in range(199)]
    scheduler.adopt(Job("wide", 199, slice_size=1, movable=True), held)
    put(scheduler, 199, "narrow", 4, movable=True)
    assert start(scheduler, "defrag", Job("train", 16)) == {"narrow"}


@pytest.mark.parametrize("means", MEANS)
def test_racks_in_which_a_job_avoids_nodes_do_not_hide_the_others(means):
    scheduler = littered([1] * 150 + [5])
    avoid = [f"r{rack}-n{node}" for rack in range(150) for node in (15, 16, 17)]
    assert start(scheduler, means, Job("train", 16, avoid=avoid, priority=1)) == {"job-150"}


@pytest.mark.parametrize("means", MEANS)
@pytest.mark.parametrize("blocks", [8, 40])
def test_slices_that_are_spread_over_blocks_clear_one_rack_in_each(means, blocks):
    sizes = [1] * 4 + [2, 7, 7, 7] * 5 + [7] * 4 * (blocks - 6)
    scheduler = littered(sizes, racks_per_block=4)
    start(scheduler, means, Job("train", 96, spread="block", priority=1))
    assert sorted(racks_of(scheduler, "train"))[1:] == [4, 8, 12, 16, 20]


@pytest.mark.parametrize("racks", [60, 200])
def test_many_small_jobs_find_as_many_racks_to_go_to(racks):
    scheduler = fleet(racks)
    for at in range(16):
        put(scheduler, 0, f"small-{at}", 1, movable=True)
    for rack in range(1, racks):
        put(scheduler, rack, f"fixed-{rack}", 15)
    assert len(start(scheduler, "defrag", Job("train", 16))) == 16


def test_a_job_with_no_spares_has_a_rack_cleared_that_one_with_spares_could_not_use():
    scheduler = littered([3] * 100)
    for rack in range(100):
        put(scheduler, rack, f"fixed-{rack}", 2 if rack == 70 else 3, spares=0)
    assert start(scheduler, "defrag", Job("train", 16, spares=0)) == {"job-70"}


@pytest.mark.parametrize("means", MEANS)
@pytest.mark.parametrize("slices", [1, 5])
def test_a_spread_jobs_short_last_slice_has_a_rack_cleared_for_itself(means, slices):
    scheduler = littered([1] * slices + [2])
    put(scheduler, slices, "fixed", 12, priority=9)
    job = Job("train", 8 * slices + 4, slice_size=8, spread=True, within="block", priority=1)
    assert start(scheduler, means, job) == {f"job-{slices}"}
