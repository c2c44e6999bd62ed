"""Situations that users of Kueue, KAI and Volcano reported, restated for 18-node racks."""

import random
from collections import Counter

import pytest

from rackslice import Job, Reason, Scheduler, Topology
from tests.core.stories import fleet, idle, nodes, put, rack_of, racks_of, states, told


def nodes_per_rack(scheduler, name):
    return list(Counter(rack_of(scheduler, node) for node in scheduler.nodes_of(name)).values())


def test_128_nodes_are_eight_slices_of_16():
    scheduler = fleet(8)
    assert scheduler.place(Job("train", 128))
    assert nodes_per_rack(scheduler, "train") == [16] * 8


def test_24_nodes_are_a_slice_of_16_and_one_of_8():
    scheduler = fleet(2)
    assert scheduler.place(Job("train", 24))
    assert nodes_per_rack(scheduler, "train") == [16, 8]


@pytest.mark.parametrize("healthy", [(18, 16, 17), (16, 18, 17), (17, 16, 18)])
def test_a_slice_takes_the_rack_with_the_most_spares(healthy):
    scheduler = fleet(3)
    for rack, count in enumerate(healthy):
        scheduler.fail(*nodes(scheduler, rack)[count:])
    scheduler.place(Job("train", 16))
    assert racks_of(scheduler, "train") == [healthy.index(18)]


@pytest.mark.parametrize("spares", [2, "pooled"])
def test_a_small_protected_job_does_not_take_a_slices_spares(spares):
    scheduler = fleet(3, spares=spares)
    scheduler.place(Job("train", 16))
    scheduler.place(Job("small", 2))
    assert racks_of(scheduler, "small") != racks_of(scheduler, "train")
    assert told(scheduler.fail(scheduler.nodes_of("train")[5])) == ["swap train"]


@pytest.mark.parametrize("ranks", [(3, 9), (3, 400)], ids=["one rack", "two racks"])
def test_two_nodes_that_fail_at_once_are_both_swapped(ranks):
    scheduler = fleet(34)
    scheduler.place(Job("train", 32 * 16))
    before, racks = scheduler.nodes_of("train"), racks_of(scheduler, "train")

    assert set(told(scheduler.fail(*(before[rank] for rank in ranks)))) == {"swap train"}
    after = scheduler.nodes_of("train")
    assert tuple(rank for rank in range(512) if before[rank] != after[rank]) == ranks
    assert None not in after
    assert racks_of(scheduler, "train") == racks


@pytest.mark.parametrize("spare", ["aaa", "zzz"])
def test_a_swap_changes_one_rank_however_the_spares_name_sorts(spare):
    names = [f"node-{number:02}" for number in range(16)]
    scheduler = Scheduler(Topology({"rack": [*names, spare]}, rack_size=18))
    scheduler.adopt(Job("train", 16), names)
    scheduler.fail("node-03")
    assert scheduler.nodes_of("train") == (*names[:3], spare, *names[4:])


@pytest.mark.parametrize(("racks", "outcome"), [(2, "move train"), (1, "stall train")])
def test_a_third_failure_in_a_rack_never_splits_the_slice(racks, outcome):
    scheduler = fleet(racks)
    scheduler.place(Job("train", 16))
    outcomes = [told(scheduler.fail(scheduler.nodes_of("train")[0])) for _ in range(3)]
    assert outcomes == [["swap train"], ["swap train"], [outcome]]
    assert racks_of(scheduler, "train") == [racks - 1]


def test_a_failure_evicts_the_borrowers_of_one_spare_only():
    scheduler = fleet(1)
    scheduler.place(Job("train", 16))
    for number in range(8):
        assert scheduler.place(Job(f"eval-{number}", gpus=1, preemptible=True))

    *evictions, swap = scheduler.fail(scheduler.nodes_of("train")[0]).actions
    assert [(action.kind, action.old) for action in evictions] == [("evict", swap.new)] * 4
    assert len(scheduler.jobs) == 5


def test_an_elastic_job_starts_on_the_three_racks_that_are_free():
    scheduler = fleet(4)
    scheduler.place(Job("other", 16))
    assert scheduler.place(Job("train", 64, min_nodes=32))
    assert nodes_per_rack(scheduler, "train") == [16] * 3


def test_growing_and_shrinking_within_a_block_keeps_the_first_ranks():
    scheduler = fleet(8, racks_per_block=4)
    scheduler.place(Job("train", 32, within="block"))
    first = scheduler.nodes_of("train")

    assert told(scheduler.resize("train", 64)) == ["grow train"]
    assert scheduler.nodes_of("train")[:32] == first
    assert len({rack // 4 for rack in racks_of(scheduler, "train")}) == 1
    assert scheduler.resize("train", 80).refusal.reason in (Reason.NO_DOMAIN, Reason.TOO_LARGE)
    assert told(scheduler.resize("train", 32)) == ["shrink train"]
    assert scheduler.nodes_of("train") == first


def test_one_move_admits_a_slice_that_two_small_jobs_block():
    scheduler = fleet(2, defrag=True)
    put(scheduler, 0, "a", 1, movable=True)
    put(scheduler, 1, "b", 1, movable=True)
    scheduler.submit(Job("train", 16))
    assert told(scheduler.cycle(0)) in (["move a", "start train"], ["move b", "start train"])


def scattered(sizes):
    """Two low-priority jobs on each rack, of these sizes together."""
    scheduler = fleet(len(sizes), preempt=True)
    for rack, size in enumerate(sizes):
        put(scheduler, rack, f"one-{rack}", 1)
        put(scheduler, rack, f"rest-{rack}", size - 1)
    return scheduler


def test_an_urgent_slice_clears_only_the_cheapest_rack_that_is_healthy_enough():
    scheduler = scattered([9, 7, 2, 8, 12, 5, 3, 6, 10, 4])
    scheduler.fail(*idle(scheduler, 2)[:3])
    *evictions, start = told(scheduler.place(Job("urgent", 16, priority=9)))
    assert (sorted(evictions), start) == (["evict one-6", "evict rest-6"], "start urgent")


def test_two_urgent_slices_clear_two_racks_and_no_more():
    scheduler = scattered([9, 7, 2, 8, 3, 5])
    before = set(scheduler.jobs)
    scheduler.submit(Job("first", 16, priority=9))
    scheduler.submit(Job("second", 16, priority=9))
    scheduler.cycle(0)
    assert (racks_of(scheduler, "first"), racks_of(scheduler, "second")) == ([2], [4])
    assert before - set(scheduler.jobs) == {"one-2", "rest-2", "one-4", "rest-4"}


def test_restarting_94_nodes_for_12_is_out_of_proportion():
    scheduler = fleet(7)
    # Eleven slices of 8 and one of 6. Racks 5 and 6 have room for 8 and for 10.
    seats = [node for rack in range(5) for node in nodes(scheduler, rack)[:16]]
    seats += nodes(scheduler, 5)[:8] + nodes(scheduler, 6)[:6]
    scheduler.adopt(Job("large", 94, slice_size=8, movable=True), seats)

    plan = scheduler.plan_defrag(Job("small", 12))
    assert not plan
    assert scheduler.apply(plan).refusal.reason is Reason.NO_PLAN
    assert scheduler.plan_defrag(Job("small", 12), max_nodes=94).restarted_nodes == 94


def test_defragmenting_twice_frees_the_most_racks_and_then_moves_nothing():
    scheduler = fleet(5)
    put(scheduler, 0, "fixed", 2)
    for rack, size in [(1, 4), (2, 1), (3, 3), (4, 2)]:
        put(scheduler, rack, f"movable-{size}", size, movable=True)

    assert scheduler.apply(scheduler.plan_defrag(max_nodes=10))
    assert scheduler.capacity() == 4
    assert racks_of(scheduler, "fixed") == [0]
    scheduler.advance(10 * scheduler.policy.move_cooldown_s)
    assert not scheduler.plan_defrag(max_nodes=10).actions


def test_the_cheapest_of_700_victims_on_112_racks_are_found():
    scheduler = fleet(112, preempt=True)
    for rack in range(112):
        for number in range(7 if rack < 28 else 6):
            put(scheduler, rack, f"low-{rack}-{number}", 1 if rack == 97 else 2)
    assert len(scheduler.jobs) == 700

    assert len(told(scheduler.place(Job("urgent", 16, priority=1)))) == 6 + 1
    assert racks_of(scheduler, "urgent") == [97]


def churn(scheduler, rng, steps):
    """A busy fleet's decisions."""
    every_node = scheduler.topology.nodes
    for _ in range(steps):
        job = Job(
            f"job-{rng.getrandbits(64)}",
            rng.choice([1, 2, 4, 8, 16, 40]),
            min_nodes=rng.choice([None, 1]),
            priority=rng.randrange(3),
            preemptible=rng.random() < 0.3,
            movable=rng.random() < 0.5,
            duration_s=rng.choice([None, 3000]),
        )
        yield scheduler.submit(job)
        if len(scheduler.jobs) > 40:
            yield scheduler.release(rng.choice(list(scheduler.jobs)))
        yield scheduler.fail(rng.choice(every_node))
        yield scheduler.repair(*rng.sample(every_node, 12))
        yield scheduler.cycle(scheduler.now + rng.randrange(600))


def test_after_long_churn_a_restored_scheduler_decides_alike():
    scheduler = fleet(20, 4, spares="pooled", standby="auto", preempt=True, defrag=True)
    kinds = {
        action.kind for step in churn(scheduler, random.Random(1), 1000) for action in step.actions
    }
    assert kinds >= {"start", "grow", "swap", "move", "shrink", "evict", "stop"}

    restored = Scheduler.restore(scheduler.snapshot())
    futures = [list(churn(each, random.Random(2), 300)) for each in (scheduler, restored)]
    assert futures[0] == futures[1]
    assert states(restored) == states(scheduler)


def test_a_node_that_fails_again_and_again_is_kept_from_protected_work():
    scheduler = fleet(2)
    lemon = nodes(scheduler, 0)[0]
    for day in range(3):
        scheduler.advance(day * 86_400)
        scheduler.fail(lemon)
        scheduler.repair(lemon)
    assert scheduler.node(lemon).repeat_offender

    scheduler.place(Job("first", 16))
    assert racks_of(scheduler, "first") == [1]
    scheduler.place(Job("second", 16))
    scheduler.fail(scheduler.nodes_of("second")[0])
    assert not scheduler.node(lemon).jobs
    # It is still better than a stall.
    assert scheduler.fail(scheduler.nodes_of("second")[0]).actions[0].new == (lemon,)


def test_after_a_burst_new_tasks_gather_on_few_racks_so_that_the_rest_empty():
    scheduler, rng = fleet(64), random.Random(0)
    tasks = [f"burst-{number}" for number in range(64 * 64)]
    for name in tasks:
        scheduler.place(Job(name, gpus=1))
    while len(tasks) > 195:
        scheduler.release(tasks.pop(rng.randrange(len(tasks))))
    assert scheduler.capacity() < 8
    for number in range(2000):
        scheduler.release(tasks.pop(rng.randrange(len(tasks))))
        tasks.append(f"later-{number}")
        assert scheduler.place(Job(tasks[-1], gpus=1))
    # They need 49 nodes, which is four racks.
    assert scheduler.capacity() >= 64 - 5
