"""Protected jobs displacing protected jobs of lower priority."""

import random
from itertools import combinations, product

from rackslice import Cause, Job, JobState
from tests.core.effort import EXAMPLES
from tests.core.mirror import Mirror
from tests.core.model import cut
from tests.core.stories import fleet, idle, put, racks_of, states, told


def test_nobody_is_displaced_unless_the_policy_allows():
    scheduler = fleet(1)
    scheduler.place(Job("low", 1))
    assert not scheduler.place(Job("urgent", 16, priority=9))


def test_equals_someone_elses_work_and_higher_jobs_are_never_displaced():
    scheduler = fleet(3, preempt=True)
    put(scheduler, 0, "equal", 1, priority=5)
    put(scheduler, 1, "foreign", 1, priority=-5, managed=False)
    put(scheduler, 2, "higher", 1, priority=6)
    assert not scheduler.place(Job("urgent", 16, priority=5))


def test_a_borrower_displaces_nobody_whatever_its_priority():
    scheduler = fleet(1, preempt=True)
    scheduler.place(Job("low", 16, priority=-9))
    assert not scheduler.place(Job("eval", 3, priority=9, preemptible=True))


def test_nobody_is_evicted_unless_the_job_then_starts():
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "low", 4)
    put(scheduler, 1, "high", 1, priority=9)
    before = scheduler.snapshot()
    assert not scheduler.place(Job("urgent", 32, priority=5))
    assert scheduler.snapshot() == before


def test_an_elastic_victim_shrinks_before_anyone_is_evicted():
    scheduler = fleet(3, preempt=True)
    scheduler.place(Job("rigid", 16))
    scheduler.place(Job("elastic", 32, min_nodes=16))
    assert told(scheduler.place(Job("urgent", 16, priority=1))) == [
        "shrink elastic",
        "start urgent",
    ]
    assert len(scheduler.nodes_of("elastic")) == 16


def test_a_victim_with_two_slices_in_the_rack_goes_though_one_would_be_enough():
    scheduler = fleet(1, preempt=True)
    scheduler.place(Job("low", 8, slice_size=4))
    scheduler.place(Job("high", 8, priority=5))
    assert told(scheduler.place(Job("urgent", 2, priority=2))) == ["evict low", "start urgent"]


def test_of_two_victims_alike_the_lower_goes():
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "middle", 8, priority=2)
    put(scheduler, 1, "low", 8, priority=1)
    assert told(scheduler.place(Job("urgent", 16, priority=3))) == ["evict low", "start urgent"]


def test_a_task_evicts_only_the_gpus_that_it_needs():
    scheduler = fleet(1, preempt=True)
    scheduler.place(Job("train", 15, priority=9))
    scheduler.place(Job("three", gpus=3))
    scheduler.place(Job("one", gpus=1))
    assert told(scheduler.place(Job("urgent", gpus=1, priority=1))) == ["evict one", "start urgent"]


def test_a_submitted_victim_waits_its_turn_again_and_a_placed_one_is_gone():
    scheduler = fleet(1, preempt=True)
    scheduler.place(Job("placed", 8))
    scheduler.submit(Job("submitted", 8))
    scheduler.cycle(0)
    scheduler.place(Job("urgent", 16, priority=1))
    assert states(scheduler) == {"submitted": "queued", "urgent": "running"}
    assert scheduler.job("submitted").evictions == 1


def test_recovery_preempts_only_when_it_would_otherwise_stall():
    scheduler = fleet(3, preempt=True)
    put(scheduler, 0, "train", 16, priority=1)
    put(scheduler, 1, "low", 4)
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["move train"]
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["evict low", "move train"]
    assert racks_of(scheduler, "train") == [1]
    assert scheduler.job("train").state is JobState.RUNNING


def crowded(rng):
    """Up to nine jobs, rigid and elastic, of one slice or several, on three or four racks."""
    scheduler = fleet(rng.randint(3, 4), preempt=True)
    model = Mirror(scheduler.topology, scheduler.policy)
    model.failed.update(rng.sample(scheduler.topology.nodes, rng.randint(0, 6)))
    scheduler.fail(*model.failed)
    for number in range(9):
        size, slices = rng.choice([1, 2, 3, 4, 6, 8]), rng.choice([1, 1, 1, 2, 3])
        least = rng.choice([None, size]) if slices > 1 else None
        priority = rng.choice([0, 0, 0, 1, 1, 2])
        job = Job(
            f"job-{number}", size * slices, slice_size=size, min_nodes=least, priority=priority
        )
        berths = [rack for rack, room in model.rooms(2).items() for _ in range(room // size)]
        if len(berths) >= slices:
            free = {rack: sorted(model.idle(rack)) for rack in berths}
            seats = [free[rack].pop() for rack in rng.sample(berths, slices) for _ in range(size)]
            model.expect_adoption(job, seats)
            model.follow(scheduler.adopt(job, seats).actions)
    return scheduler, model


def least_loss(model, job):
    """The fewest nodes that lower jobs must lose, by trying every shrink and eviction of each."""

    def losses(victim):
        slices = cut(victim, victim.nodes)
        slack = (victim.nodes - (victim.min_nodes or victim.nodes)) // victim.slice_size
        for count in [*range(slack + 1), len(slices)]:
            for dropped in combinations(slices, count):
                yield [model.homes[victim.name][rank] for ranks in dropped for rank in ranks]

    victims = [other for other in model.jobs.values() if other.priority < job.priority]
    before = model.rooms(2)
    for choice in sorted(product(*map(losses, victims)), key=lambda lost: sum(map(len, lost))):
        freed = [rack for lost in choice for rack in lost]
        rooms = {rack: room + freed.count(rack) for rack, room in before.items()}
        if any(model.placements(job, job.nodes, rooms)):
            return len(freed)
    return None


def test_the_cheapest_victims_are_chosen():
    preemptions = 0
    for seed in range(EXAMPLES or 200):
        rng = random.Random(seed)
        scheduler, mirror = crowded(rng)
        size, slice_size = rng.choice([(16, 16), (12, 16), (24, 16), (32, 16), (16, 8), (20, 10)])
        job = Job("urgent", size, slice_size=slice_size, priority=2)
        best = least_loss(mirror, job)

        decision = scheduler.place(mirror.jobs.setdefault(job.name, job))
        mirror.follow(decision.actions)
        victims = [action for action in decision.actions if action.cause is Cause.PREEMPTION]
        lost = sum(action.new.count(None) for action in victims) if decision else None
        assert lost == best, f"seed {seed}"
        preemptions += bool(lost)
    assert preemptions > 100


def test_recovery_preempts_a_neighbour_and_swaps():
    scheduler = fleet(1, preempt=True)
    put(scheduler, 0, "train", 8, priority=1)
    put(scheduler, 0, "low", 8)
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["evict low", "swap train"]


def test_recovery_preempts_in_another_rack_if_that_is_cheaper():
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "train", 8, priority=1)
    put(scheduler, 0, "large", 8)
    put(scheduler, 1, "high", 7, priority=9)
    put(scheduler, 1, "small", 2)
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["evict small", "move train"]


def test_a_small_job_is_evicted_before_an_elastic_one_loses_a_large_slice():
    scheduler = fleet(3, preempt=True)
    scheduler.place(Job("elastic", 32, min_nodes=16))
    scheduler.place(Job("small", 8))
    assert told(scheduler.place(Job("urgent", 16, priority=1))) == ["evict small", "start urgent"]


def test_a_small_victim_is_spared_once_a_wide_one_must_go_for_another_slice():
    scheduler = fleet(2, preempt=True)
    scheduler.adopt(Job("wide", 16, slice_size=8), idle(scheduler, 0)[:8] + idle(scheduler, 1)[:8])
    put(scheduler, 0, "small", 2)
    put(scheduler, 1, "high", 8, priority=9)
    urgent = Job("urgent", 16, slice_size=8, priority=1, spread=True)
    assert told(scheduler.place(urgent)) == ["evict wide", "start urgent"]
