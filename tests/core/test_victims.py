"""Who pays for room, against every other choice: tasks, priorities, ties and crowded racks."""

import math
import random
from itertools import chain, combinations

import pytest

from rackslice import Cause, Group, Job, Policy, Scheduler, Topology
from tests.core.effort import EXAMPLES
from tests.core.stories import fleet, idle, path, put, told


def racks_of_size(*sizes, gpus_per_node=4, **policy):
    tree = {f"r{rack}": [f"r{rack}-n{n}" for n in range(size)] for rack, size in enumerate(sizes)}
    return Scheduler(Topology(tree, gpus_per_node=gpus_per_node), Policy(spares=0, **policy))


def subsets(items):
    return (chosen for count in range(len(items) + 1) for chosen in combinations(items, count))


def price(victims, jobs):
    """What the policy `victims` makes as small as it can."""
    size = sum(job.gpus or job.nodes for job in jobs)
    return (max(job.priority for job in jobs) if victims == "lowest" else 0, size)


def evicted(decision, jobs):
    names = {action.job for action in decision.actions if action.cause is Cause.PREEMPTION}
    return [job for job in jobs if job.name in names]


@pytest.mark.parametrize("victims", ["fewest", "lowest"])
@pytest.mark.parametrize("unit", ["gpus", "nodes"])
def test_no_other_victims_would_be_cheaper(victims, unit):
    """Four full nodes of 8 GPUs, or four full racks of 8 nodes."""
    preemptions = 0
    for seed in range(EXAMPLES or 150):
        rng = random.Random(seed)
        sizes = (2, 2) if unit == "gpus" else (8,) * 4
        scheduler = racks_of_size(*sizes, gpus_per_node=8, preempt=True, victims=victims)
        places = [[] for _ in range(4)]
        for at, jobs in enumerate(places):
            while (used := sum(job.gpus or job.nodes for job in jobs)) < 8:
                size = min(rng.randint(1, 4), 8 - used)
                job = Job(f"job-{at}-{used}", **{unit: size}, priority=rng.randint(0, 5))
                node = scheduler.topology.nodes[at]
                scheduler.adopt(job, [node] if unit == "gpus" else idle(scheduler, at)[:size])
                jobs.append(job)
        wanted = rng.randint(1, 7)
        ways = [
            price(victims, chosen)
            for jobs in places
            for chosen in subsets([job for job in jobs if job.priority < 5])
            if sum(job.gpus or job.nodes for job in chosen) >= wanted
        ]
        decision = scheduler.place(Job("urgent", **{unit: wanted}, priority=5))
        assert bool(decision) == bool(ways), f"seed {seed}"
        if decision:
            paid = price(victims, evicted(decision, chain(*places)))
            # Below the highest priority that must go, "lowest" spares that priority first.
            assert paid[0] == min(ways)[0], f"seed {seed}"
            assert paid == min(ways) or (victims, unit) == ("lowest", "nodes"), f"seed {seed}"
            preemptions += 1
    assert preemptions > 100


def test_the_lowest_victims_lose_more_to_spare_the_highest_that_must_pay():
    scheduler = racks_of_size(8, 8, preempt=True, victims="lowest")
    put(scheduler, 0, "high", 4, priority=2)
    put(scheduler, 0, "fixed", 4, priority=9)
    put(scheduler, 1, "one-high", 1, priority=2)
    put(scheduler, 1, "low", 3, priority=1)
    put(scheduler, 1, "also-fixed", 4, priority=9)
    done = told(scheduler.place(Job("urgent", 4, priority=5)))
    assert done == ["evict low", "evict one-high", "start urgent"]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(("lower", "higher"), [(1, 2), (-7, 2000), (5, 10**6), (10**6, 10**9)])
def test_of_two_victims_alike_the_lower_goes_whatever_it_has_not_saved(first, lower, higher):
    scheduler = fleet(3, preempt=True)
    put(scheduler, 2, "lowest", 16, priority=-8)
    put(scheduler, first, "lower", 8, priority=lower)
    scheduler.cycle(10**7)
    put(scheduler, 1 - first, "higher", 8, priority=higher)
    done = told(scheduler.place(Job("urgent", 16, priority=2 * 10**9)))
    assert done == ["evict lower", "start urgent"]


@pytest.mark.parametrize("saved", "ab")
def test_of_two_equals_the_one_with_less_unsaved_work_goes(saved):
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "a", 8)
    put(scheduler, 1, "b", 8)
    scheduler.cycle(3600)
    scheduler.checkpointed(saved)
    scheduler.cycle(3660)
    assert told(scheduler.place(Job("urgent", 16, priority=1))) == [
        f"evict {saved}",
        "start urgent",
    ]


@pytest.mark.parametrize("wanted", [40, 64, 100])
def test_a_rack_with_too_many_unlike_victims_to_try_every_choice_is_still_cleared(wanted):
    scheduler = racks_of_size(128, preempt=True)
    jobs = [Job(f"job-{at}", 2 * (1 + at % 3), slice_size=1 + at % 3) for at in range(32)]
    for job in [*jobs, Job("fixed", 2, priority=9)]:
        assert scheduler.place(job)
    decision = scheduler.place(Job("urgent", wanted, slice_size=wanted, priority=1))
    sizes = [job.nodes for job in evicted(decision, jobs)]
    assert sum(sizes) - min(sizes) < wanted <= sum(sizes)


@pytest.mark.parametrize(
    ("nodes", "least", "wanted", "left"),
    [(64, 16, 16, 48), (64, 16, 48, 16), (64, 32, 48, 0), (56, 16, 8, 48), (56, 16, 32, 16)],
)
def test_an_elastic_victim_keeps_all_that_it_can(nodes, least, wanted, left):
    scheduler = fleet(4, preempt=True)
    scheduler.place(Job("elastic", nodes, min_nodes=least))
    if room := scheduler.capacity(1):
        scheduler.place(Job("fixed", room, priority=9))
    assert scheduler.place(Job("urgent", wanted, priority=1))
    assert (len(scheduler.nodes_of("elastic")) if "elastic" in scheduler.jobs else 0) == left


@pytest.mark.parametrize("cheap", [0, 1])
def test_a_group_evicts_in_the_rack_where_that_costs_least(cheap):
    scheduler = fleet(2, preempt=True)
    put(scheduler, cheap, "cheap", 5)
    put(scheduler, 1 - cheap, "dear", 6)
    group = Group("pair", [Job(name, 8, priority=1) for name in "ab"], within="rack")
    assert told(scheduler.place(group)) == ["evict cheap", "start a", "start b"]


@pytest.mark.parametrize("slices", [2, 4, 5, 12])
def test_an_outage_of_many_slices_evicts_the_cheapest_racks_and_no_more(slices):
    scheduler = fleet(3 * slices, preempt=True)
    scheduler.place(Job("train", 16 * slices, priority=1))
    free = [rack for rack in range(3 * slices) if len(idle(scheduler, rack)) == 18]
    for at, rack in enumerate(free):
        put(scheduler, rack, f"{'cheap' if at % 2 else 'dear'}-{at}", 2 if at % 2 else 9)
    done = told(scheduler.fail(*scheduler.nodes_of("train")))
    evictions = [f"evict cheap-{at}" for at in range(1, 2 * slices, 2)]
    assert sorted(done) == sorted([*evictions, *["move train"] * slices])


@pytest.mark.parametrize(("wanted", "more"), [(60, []), (62, ["evict small-2"])])
def test_the_victims_that_are_enough_are_found_behind_a_thousand_other_choices(wanted, more):
    scheduler = racks_of_size(128, 60, preempt=True)
    held = idle(scheduler, 0)[:60] + idle(scheduler, 1)
    scheduler.adopt(Job("large", 120, slice_size=60), held)
    for size in range(1, 11):
        put(scheduler, 0, f"small-{size}", size)
    put(scheduler, 0, "fixed", 13, priority=9)
    urgent = Job("urgent", wanted, slice_size=wanted, priority=1, racks=["r0"])
    assert sorted(told(scheduler.place(urgent))) == ["evict large", *more, "start urgent"]


def test_a_group_with_one_victim_in_each_rack_is_charged_once():
    scheduler = fleet(4, preempt=True)
    pair = [Job(name, 3, racks=[path(scheduler, rack)]) for rack, name in enumerate("ab")]
    scheduler.place(Group("pair", pair))
    put(scheduler, 2, "c", 4)
    put(scheduler, 3, "d", 4)
    done = told(scheduler.place(Job("urgent", 32, priority=1)))
    assert sorted(done) == ["evict a", "evict b", "start urgent"]


def full_nodes(**policy):
    """Two racks of one node, each with two tasks of 2 GPUs. The first node's are the lower."""
    scheduler = racks_of_size(1, 1, preempt=True, **policy)
    for rack, priority in [(0, 0), (1, 1)]:
        for name in "ab":
            scheduler.adopt(Job(f"{name}{rack}", gpus=2, priority=priority), [f"r{rack}-n0"])
    return scheduler


@pytest.mark.parametrize("saved", ["a0", "b0"])
def test_of_two_equal_tasks_the_one_with_less_unsaved_work_goes(saved):
    scheduler = full_nodes()
    scheduler.cycle(100)
    scheduler.checkpointed(saved)
    done = told(scheduler.place(Job("urgent", gpus=2, priority=5)))
    assert done == [f"evict {saved}", "start urgent"]


@pytest.mark.parametrize("why", ["drain", "racks", "avoid"])
def test_a_task_evicts_only_where_it_may_then_run(why):
    scheduler = full_nodes()
    if why == "drain":
        scheduler.drain("r0-n0", at=math.inf)
    fields = {"racks": {"racks": ["r1"]}, "avoid": {"avoid": ["r0-n0"]}}.get(why, {})
    eviction, start = scheduler.place(Job("urgent", gpus=2, priority=5, **fields)).actions
    assert eviction.old == start.new == ("r1-n0",)


def test_a_task_does_not_evict_one_of_its_own_group():
    scheduler = racks_of_size(1, preempt=True)
    scheduler.place(Job("other", gpus=2, priority=3))
    group = Group("pair", [Job("high", gpus=1, priority=5), Job("low", gpus=2)])
    assert sorted(told(scheduler.place(group))) == ["evict other", "start high", "start low"]


@pytest.mark.parametrize(("neighbour", "victim"), [(0, "dear"), (1, "cheap")])
def test_a_task_does_not_empty_a_node_that_the_reserve_would_then_keep(neighbour, victim):
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "fixed", 16, priority=9)
    put(scheduler, 1, "also-fixed", 15, priority=9)
    scheduler.adopt(Job("cheap", gpus=3), ["r0-n16"])
    if neighbour:
        scheduler.adopt(Job("neighbour", gpus=1, priority=9), ["r0-n16"])
    scheduler.adopt(Job("dear", gpus=4), ["r1-n15"])
    done = told(scheduler.place(Job("urgent", gpus=2, priority=5)))
    assert done == [f"evict {victim}", "start urgent"]


def test_a_groups_task_that_loses_its_node_evicts_in_the_groups_rack():
    scheduler = racks_of_size(3, 1, preempt=True)
    jobs = [Job("trainer", 1, priority=5), Job("task", gpus=2, priority=5)]
    scheduler.place(Group("pair", jobs, within="rack"))
    for node, priority in [(*idle(scheduler, 0), 1), ("r1-n0", 0)]:
        for name in "ab":
            scheduler.adopt(Job(f"{name}{priority}", gpus=2, priority=priority), [node])
    eviction, swap = scheduler.fail(*scheduler.nodes_of("task")).actions
    assert (eviction.job[1], swap.kind, swap.new) == ("1", "swap", eviction.old)


@pytest.mark.parametrize("slices", [1, 2, 3, 5])
def test_an_elastic_job_regrows_by_as_many_slices_as_it_can_preempt(slices):
    scheduler = fleet(8, preempt=True, regrow_after_s=0)
    for rack in range(1, 8):
        put(scheduler, rack, f"job-{rack}", 4, priority=0 if rack <= slices else 9)
    assert told(scheduler.place(Job("train", 120, min_nodes=16, priority=5))) == ["start train"]
    done = told(scheduler.cycle(1))
    assert sum(each.startswith("evict") for each in done) == slices
    assert len(scheduler.nodes_of("train")) == 16 * (1 + slices)


def test_a_later_job_evicts_nobody_for_room_that_an_earlier_one_has_reserved():
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "equal", 8, priority=5)
    put(scheduler, 0, "cheap", 2)
    put(scheduler, 1, "fixed", 8, priority=9)
    put(scheduler, 1, "dear", 8)
    scheduler.submit(Job("first", 16, priority=5, racks=[path(scheduler, 0)]))
    scheduler.submit(Job("second", 8, priority=5))
    assert told(scheduler.cycle(0)) == ["evict dear", "start second"]


def test_a_partial_regrowth_spares_a_victim_that_a_later_one_makes_needless():
    scheduler = fleet(4, preempt=True, regrow_after_s=0)
    put(scheduler, 0, "fixed", 8, priority=9)
    held = [node for rack in (1, 2) for node in idle(scheduler, rack)[:8]]
    scheduler.adopt(Job("wide", 16, slice_size=8), held)
    put(scheduler, 1, "small", 1)
    put(scheduler, 2, "high", 8, priority=9)
    put(scheduler, 3, "full", 16, priority=9)
    job = Job("train", 64, slice_size=8, min_nodes=8, spread=True, priority=5)
    assert told(scheduler.place(job)) == ["start train"]
    assert [each for each in told(scheduler.cycle(1)) if "evict" in each] == ["evict wide"]


def test_a_later_job_evicts_for_its_own_room_beside_what_an_earlier_one_has_reserved():
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "two", 2)
    put(scheduler, 0, "six", 6)
    put(scheduler, 1, "full", 16, priority=9)
    scheduler.submit(Job("first", 16, slice_size=8, spread=True, priority=5))
    scheduler.submit(Job("second", 6, priority=5))
    assert told(scheduler.cycle(0)) == ["evict six", "start second"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_task_is_spared_if_another_victim_takes_its_group_with_it(order):
    scheduler = racks_of_size(1, preempt=True)
    pair = Group("pair", [Job(name, gpus=1) for name in "ab"])
    for work in [Job("alone", gpus=1), pair, Job("fixed", gpus=1, priority=9)][::order]:
        assert scheduler.place(work)
    done = told(scheduler.place(Job("urgent", gpus=2, priority=5)))
    assert sorted(done) == ["evict a", "evict b", "start urgent"]
