"""Nobody is evicted or moved needlessly, and whoever is can tell for whom."""

import pickle
import random
from collections import Counter

import pytest

from rackslice import Action, InvalidValueError, Job, Policy, Scheduler, Topology
from tests.core.stories import fleet, idle, nodes, one_rack, path, put, states, told


def evicted_sizes(running, wanted):
    """Jobs of whole racks fill the fleet, so any victims that add up to `wanted` would do."""
    scheduler = fleet(sum(running) // 16, preempt=True)
    sizes = {f"low-{serial}": size for serial, size in enumerate(running)}
    for name, size in sizes.items():
        assert scheduler.place(Job(name, size))
    *evictions, start = scheduler.place(Job("urgent", wanted, priority=1)).actions
    assert start.kind == "start"
    return [sizes[action.job] for action in evictions]


@pytest.mark.parametrize(
    ("running", "wanted"), [([256, 512], 512), ([512, 256], 512), ([16, 16, 1024, 512, 1024], 1024)]
)
def test_a_victim_that_is_enough_goes_alone(running, wanted):
    assert evicted_sizes(running, wanted) == [wanted]


@pytest.mark.parametrize("wanted", [64, 128, 256, 512])
def test_no_victim_could_be_spared(wanted):
    rng = random.Random(wanted)
    for _ in range(50):
        running = []
        while sum(running) < 2048:
            running.append(rng.choice([16, 16, 32, 64, 128, 256]))
        victims = evicted_sizes(running, wanted)
        assert sum(victims) - min(victims) < wanted <= sum(victims), running


@pytest.mark.parametrize(
    ("victims", "running", "evicted"),
    [
        ("fewest", {"a": (5, 4), "b": (1, 5)}, ["a"]),
        ("lowest", {"a": (5, 4), "b": (1, 5)}, ["b"]),
        ("lowest", {"a": (5, 4), "b": (1, 6), "c": (1, 5)}, ["c"]),
        ("lowest", {"a": (5, 4), "b": (1, 2), "c": (2, 3)}, ["b", "c"]),
        ("lowest", {"a": (5, 8), "b": (1, 1)}, ["a"]),
    ],
    ids=["fewest", "lowest", "then the fewest", "two low for one high", "none that is of no use"],
)
def test_the_policy_chooses_between_the_fewest_gpus_and_the_lowest_priority(
    victims, running, evicted
):
    scheduler = one_rack(sum(size for _, size in running.values()), preempt=True, victims=victims)
    for name, (priority, size) in running.items():
        assert scheduler.place(Job(name, size, priority=priority))
    done = told(scheduler.place(Job("urgent", 4, priority=9)))
    assert sorted(done) == [*(f"evict {name}" for name in evicted), "start urgent"]


def test_victims_is_a_field_like_any_other():
    policy = Policy(victims="lowest")
    assert (Policy().victims, policy.victims) == ("fewest", "lowest")
    assert Policy(**policy.to_dict()) == pickle.loads(pickle.dumps(policy)) == policy != Policy()
    assert Scheduler.restore(fleet(1, victims="lowest").snapshot()).policy == policy
    with pytest.raises(InvalidValueError, match="victims"):
        Policy(victims="oldest")


def test_nobody_is_evicted_for_a_job_that_would_still_be_stalled():
    scheduler = fleet(3, preempt=True)
    put(scheduler, 2, "low", 16)
    scheduler.place(Job("train", 32, priority=5))
    first, second = nodes(scheduler, 0)[:3], nodes(scheduler, 1)[:3]
    done = told(scheduler.fail(*first, *second)) + told(scheduler.cycle(1))
    assert set(done) == {"stall train"}

    done = told(scheduler.repair(*first)) + told(scheduler.cycle(2))
    assert "evict low" in done
    assert states(scheduler) == {"train": "running"}


def test_four_scattered_tasks_take_three_moves_to_gather():
    scheduler = one_rack(4, defrag=True)
    for node in scheduler.topology.nodes:
        scheduler.adopt(Job(f"on-{node}", gpus=1, movable=True), [node], gpus=[0])
    scheduler.submit(train := Job("train", 3))
    assert scheduler.plan_defrag(train).restarted_nodes == 3
    *moves, start = told(scheduler.cycle(0))
    assert len(moves) == len(set(moves)) == 3
    assert start == "start train"


def test_a_task_moves_to_make_room_for_a_task():
    scheduler = one_rack(2, gpus_per_node=8, defrag=True)
    scheduler.adopt(Job("four", gpus=4), ["n0"], gpus=range(4))
    scheduler.adopt(Job("two", gpus=2, movable=True), ["n0"], gpus=[4, 5])
    scheduler.adopt(Job("six", gpus=6), ["n1"], gpus=range(6))
    scheduler.submit(Job("waits", gpus=4))
    move, start = scheduler.cycle(0).actions
    assert (move.job, move.new, start.job, start.new) == ("two", ("n1",), "waits", ("n0",))


def fragmented(rng, shapes):
    scheduler, names = fleet(rng.randint(3, 6)), []
    while scheduler.place(job := Job(f"job-{len(names)}", movable=True, **rng.choice(shapes))):
        names.append(job.name)
    for name in rng.sample(names, len(names) // 2):
        scheduler.release(name)
    return scheduler


def plans(shapes):
    """Plans for a job and for none, on many fleets, each with the scheduler that made it."""
    found = []
    for seed in range(60):
        scheduler = fragmented(random.Random(seed), shapes)
        slices = Job("train", 16 * (scheduler.capacity() + 1 + seed % 2))
        single_nodes = Job("sweep", scheduler.capacity(1) + 3, slice_size=1)
        for job in (slices, single_nodes, None):
            if plan := scheduler.plan_defrag(job, max_nodes=64):
                found.append((scheduler, plan))
    assert len(found) > 50
    return found


GANGS = [{"nodes": 1}, {"nodes": 2}, {"nodes": 5}, {"nodes": 7}, {"nodes": 6, "slice_size": 2}]
TASKS = [{"gpus": 1}, {"gpus": 2}]


@pytest.mark.parametrize("shapes", [GANGS, TASKS], ids=["gangs", "tasks"])
def test_a_decision_moves_no_rank_twice(shapes):
    for _, plan in plans(shapes):
        moves = Counter((action.job, rank) for action in plan.actions for rank in action.ranks)
        assert max(moves.values()) == 1, plan.actions


def test_restarted_nodes_are_the_nodes_of_the_jobs_that_move():
    for scheduler, plan in plans(GANGS):
        moved = {action.job for action in plan.actions if action.cause == "defrag"}
        assert plan.restarted_nodes == sum(len(scheduler.nodes_of(name)) for name in moved)


def blame(decision):
    return [(f"{action.kind} {action.job}", action.by) for action in decision.actions]


def test_a_victim_of_preemption_is_told_for_whom():
    scheduler = fleet(4, preempt=True)
    scheduler.place(Job("rigid", 16))
    scheduler.place(Job("elastic", 48, min_nodes=32))
    scheduler.submit(Job("urgent", 32, priority=1))
    assert dict(blame(scheduler.cycle(0))) == {
        "evict rigid": "urgent",
        "shrink elastic": "urgent",
        "start urgent": None,
    }


def test_each_victim_of_one_cycle_names_its_own_job():
    scheduler = fleet(2, preempt=True)
    for rack, only in enumerate(scheduler.topology.racks):
        put(scheduler, rack, f"low-{rack}", 16)
        scheduler.submit(Job(f"urgent-{rack}", 16, priority=1, racks=[only]))
    blamed = dict(blame(scheduler.cycle(0)))
    assert (blamed["evict low-0"], blamed["evict low-1"]) == ("urgent-0", "urgent-1")


def test_a_borrower_is_told_who_reclaimed_its_nodes():
    scheduler = fleet(1)
    put(scheduler, 0, "large", 18, slice_size=18, preemptible=True)
    assert blame(scheduler.place(Job("train", 16))) == [
        ("evict large", "train"),
        ("start train", None),
    ]
    put(scheduler, 0, "small", 2, preemptible=True)
    assert blame(scheduler.fail(scheduler.nodes_of("train")[0])) == [
        ("evict small", "train"),
        ("swap train", None),
    ]


def test_a_moved_job_is_told_for_whom_if_there_is_anyone():
    scheduler = fleet(2)
    put(scheduler, 0, "small", 1, movable=True)
    put(scheduler, 1, "fixed", 1)
    assert blame(scheduler.plan_defrag()) == [("move small", None)]
    plan = scheduler.plan_defrag(Job("train", 16))
    assert blame(plan) == [("move small", "train"), ("start train", None)]
    assert blame(scheduler.apply(plan)) == blame(plan)


def test_a_neighbour_that_makes_way_for_a_swap_is_told_for_whom():
    scheduler = fleet(2)
    put(scheduler, 0, "train", 12)
    put(scheduler, 0, "neighbour", 4, movable=True)
    scheduler.fail(*idle(scheduler, 0))
    assert blame(scheduler.fail("r0-n00")) == [("move neighbour", "train"), ("swap train", None)]


def test_nobody_is_blamed_for_a_failure_or_a_timeout():
    scheduler = fleet(3, stall_timeout_s=10)
    scheduler.place(Job("train", 32, min_nodes=16))
    done = []
    for _ in range(3):
        done += blame(scheduler.fail(*scheduler.nodes_of("train")[:3]))
    done += blame(scheduler.cycle(10))
    scheduler.place(Job("borrower", 1, preemptible=True))
    done += blame(scheduler.fail(*scheduler.nodes_of("borrower")))
    outcomes = ["move train", "shrink train", "stall train", "evict train", "evict borrower"]
    assert done == [(outcome, None) for outcome in outcomes]


def eviction_for(name):
    scheduler = fleet(1, preempt=True)
    scheduler.place(Job("low", 2))
    return scheduler.place(Job(name, 15, priority=1)).actions[0]


def test_by_is_part_of_an_actions_value():
    copy = pickle.loads(pickle.dumps(eviction_for("urgent")))
    assert copy.by == "urgent"
    assert copy == eviction_for("urgent") != eviction_for("other")


PICKLED_BY_0_1_0 = (
    b"c__builtin__\ngetattr\np0\n(crackslice\nAction\np1\nV_restore\np2\ntp3\nRp4\n"
    b"(crackslice._enums\nActionKind\np5\n(Vevict\np6\ntp7\nRp8\n"
    b"crackslice._enums\nCause\np9\n(Vpreemption\np10\ntp11\nRp12\n"
    b"Vlow\np13\n(I0\nI1\ntp14\n(Vr0-n00\np15\nVr0-n01\np16\ntp17\n(NNtp18\n(I0\nI0\ntp19\n"
    b"tp20\nRp21\n."
)


def test_an_action_that_was_pickled_before_it_had_by_still_loads():
    action = pickle.loads(PICKLED_BY_0_1_0)
    assert isinstance(action, Action)
    assert (action.kind, action.cause, action.job) == ("evict", "preemption", "low")
    assert (action.ranks, action.old, action.new) == ((0, 1), ("r0-n00", "r0-n01"), (None, None))
    assert action.by is None


def test_a_cycle_does_not_start_a_job_where_an_overrun_lets_an_earlier_one_preempt():
    scheduler = fleet(2, preempt=True, defrag=True)
    scheduler.submit(Job("running", 19, priority=2, movable=True, duration_s=5000))
    scheduler.submit(Job("head", 16, priority=2))
    scheduler.submit(Job("overrun", 6, movable=True, duration_s=500))
    scheduler.cycle(700)
    scheduler.submit(Job("urgent", 12, priority=2, movable=True))
    scheduler.submit(Job("backfill", 4, priority=1, duration_s=500))
    assert told(scheduler.cycle(1400)) == ["evict overrun", "start urgent"]


def test_a_cycle_does_not_start_a_borrower_on_room_that_a_timeout_gives_to_other_work():
    scheduler = fleet(2, stall_timeout_s=100)
    put(scheduler, 0, "stalls", 16)
    put(scheduler, 1, "other", 16)
    scheduler.fail("r0-n00", "r0-n01", "r0-n02", "r0-n03", "r0-n16")
    scheduler.submit(Job("next", 13))
    scheduler.submit(Job("borrower", 1, preemptible=True, racks=[path(scheduler, 0)]))
    assert told(scheduler.cycle(100)) == ["evict stalls", "start next"]


@pytest.mark.parametrize(("losses", "kind", "size"), [(1, "swap", 36), (3, "shrink", 16)])
def test_a_short_last_slice_is_mended_only_if_the_full_ones_are(losses, kind, size):
    scheduler = fleet(3)
    seats = [*nodes(scheduler, 0)[:16], *nodes(scheduler, 1)[:16], *nodes(scheduler, 2)[:4]]
    scheduler.adopt(Job("elastic", 36, min_nodes=16), seats)
    put(scheduler, 2, "neighbour", 4)
    assert told(scheduler.fail(*seats[:losses], seats[-1])) == [f"{kind} elastic"] * 2
    assert len(scheduler.nodes_of("elastic")) == size


def test_a_stalled_slice_with_no_node_left_gives_way_to_a_higher_priority():
    scheduler = fleet(1, preempt=True)
    put(scheduler, 0, "stalled", 16)
    scheduler.fail(*nodes(scheduler, 0))
    scheduler.repair(*nodes(scheduler, 0)[:10])
    assert not scheduler.place(Job("equal", 8))
    assert told(scheduler.place(Job("urgent", 8, priority=1))) == ["evict stalled", "start urgent"]


def test_nobody_is_evicted_for_a_rank_whose_node_only_changes_rack():
    before = Topology({"a": ["n0", "n1"], "b": ["n2"]})
    scheduler = Scheduler(before, Policy(spares=0, preempt=True))
    scheduler.adopt(Job("urgent", 1, priority=1), ["n0"])
    scheduler.adopt(Job("low", 1), ["n1"])
    scheduler.adopt(Job("other", 1, priority=1), ["n2"])
    scheduler.set_topology(Topology({"a": ["n1"], "b": ["n2", "n0"]}))
    assert set(states(scheduler).values()) == {"running"}
    assert scheduler.nodes_of("low") == ("n1",)
