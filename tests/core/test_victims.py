"""Who pays for room, against every other choice: tasks, priorities, ties and crowded racks."""

import random
from itertools import chain, combinations

import pytest

from rackslice import Cause, Group, Job, Policy, Scheduler, Topology
from tests.core.effort import EXAMPLES
from tests.core.stories import fleet, idle, put, told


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
