"""Defragmentation for no job in particular, and for tasks."""

import pytest

from rackslice import Group, Job, Policy, Scheduler, Topology
from tests.core.stories import fleet, idle, put, racks_of, told


def beside_fixed_work(*sizes, **policy):
    """Racks of movable jobs, and then two that can take 8 nodes each but never be freed."""
    scheduler = fleet(len(sizes) + 2, **policy)
    for rack, size in enumerate(sizes):
        put(scheduler, rack, f"job-{rack}", size, movable=True)
    for rack in range(len(sizes), len(sizes) + 2):
        put(scheduler, rack, f"fixed-{rack}", 8)
    return scheduler


@pytest.mark.parametrize(
    ("budget", "moved"), [(1, []), (2, [1]), (4, [1]), (5, [1, 2]), (9, [1, 2, 0])]
)
def test_the_budget_is_spent_to_the_node_and_no_further(budget, moved):
    plan = beside_fixed_work(4, 2, 3).plan_defrag(max_nodes=budget)
    assert [action.job for action in plan.actions] == [f"job-{rack}" for rack in moved]


@pytest.mark.parametrize(("size", "moves"), [(32, True), (33, False)])
def test_with_no_budget_a_rack_is_worth_twice_its_slice(size, moves):
    scheduler = fleet(4)
    put(scheduler, 3, "fixed", 8)
    held = [*idle(scheduler, 0)[:16], *idle(scheduler, 1)[:15], *idle(scheduler, 3)[: size - 32]]
    scheduler.adopt(Job("wide", size, slice_size=1, movable=True), [*held, "r2-n00"])
    assert bool(scheduler.plan_defrag().actions) == moves


def test_work_goes_to_a_rack_that_could_not_be_freed_though_another_is_tighter():
    scheduler = beside_fixed_work(1, 12)
    scheduler.apply(scheduler.plan_defrag(max_nodes=1))
    assert racks_of(scheduler, "job-0") == [2]


def test_no_empty_rack_is_broken_to_free_another():
    scheduler = fleet(2)
    put(scheduler, 0, "alone", 1, movable=True)
    assert not scheduler.plan_defrag().actions


def test_where_a_rack_has_room_to_spare_its_dearest_job_stays():
    tree = {rack: [f"{rack}-{node}" for node in range(20)] for rack in "ab"}
    scheduler = Scheduler(Topology(tree), Policy(spares=0))
    for name, size in [("one", 1), ("four", 4), ("two", 2)]:
        put(scheduler, 0, name, size, movable=True)
    put(scheduler, 1, "fixed", 10)
    assert told(scheduler.plan_defrag()) == ["move two", "move one"]


@pytest.mark.parametrize(("stuck", "moves"), [(31, 1), (32, 0)])
def test_the_search_ends_after_32_racks_in_a_row_that_cannot_be_freed(stuck, moves):
    scheduler = fleet(stuck + 2)
    for rack, path in enumerate(list(scheduler.topology.racks)[:stuck]):
        put(scheduler, rack, f"tied-{rack}", 1, movable=True, racks=[path])
    put(scheduler, stuck, "free", 2, movable=True)
    put(scheduler, stuck + 1, "fixed", 8)
    assert len(scheduler.plan_defrag().actions) == moves


def shared_nodes(*tasks, **policy):
    """A node of 8 GPUs for each tuple of movable tasks."""
    nodes = [f"n{at}" for at in range(len(tasks))]
    scheduler = Scheduler(Topology({"rack": nodes}, gpus_per_node=8), Policy(spares=0, **policy))
    for node, sizes in zip(nodes, tasks, strict=True):
        for at, gpus in enumerate(sizes):
            scheduler.adopt(Job(f"{node}-{at}", gpus=gpus, movable=True), [node])
    return scheduler


def test_the_fewest_gpus_move_for_a_task():
    scheduler = shared_nodes((3, 3), (4, 1, 1), (5, 2))
    assert told(scheduler.plan_defrag(Job("task", gpus=3))) == ["swap n1-1", "start task"]


def test_a_task_that_has_just_moved_stays_until_its_cooldown_ends():
    scheduler = shared_nodes((5, 1), (6,))
    assert told(scheduler.apply(scheduler.plan_defrag(Job("task", gpus=3))))[0] == "swap n0-1"
    scheduler.release("task")
    scheduler.adopt(Job("two", gpus=2), ["n0"])
    assert not scheduler.plan_defrag(Job("task", gpus=2))
    scheduler.cycle(scheduler.policy.move_cooldown_s)
    assert told(scheduler.plan_defrag(Job("task", gpus=2))) == ["swap n0-1", "start task"]


@pytest.mark.parametrize(("budget", "starts"), [(4, False), (5, True), (None, True)])
def test_the_members_of_a_group_share_one_budget(budget, starts):
    group = Group("pair", [Job("a", 16), Job("b", 16)])
    assert bool(beside_fixed_work(2, 3).plan_defrag(group, max_nodes=budget)) == starts


@pytest.mark.parametrize(("size", "starts"), [(8, True), (9, False)])
@pytest.mark.parametrize("work", [Job("a", 4), Group("alone", [Job("a", 4)])])
def test_by_default_moves_may_restart_twice_what_they_admit(size, starts, work):
    scheduler = fleet(3)
    put(scheduler, 0, "fixed", 12)
    put(scheduler, 1, "also-fixed", 16 - size)
    put(scheduler, 2, "third", 14)
    held = [*idle(scheduler, 0)[:2], *idle(scheduler, 1)[: size - 2]]
    scheduler.adopt(Job("wide", size, slice_size=1, movable=True), held)
    assert bool(scheduler.plan_defrag(work)) == starts


@pytest.mark.parametrize(("budget", "starts"), [(35, False), (36, True)])
def test_the_rounds_of_a_large_job_share_one_budget(budget, starts):
    scheduler = beside_fixed_work(*[2] * 24)
    assert bool(scheduler.plan_defrag(Job("train", 18 * 16), max_nodes=budget)) == starts


@pytest.mark.parametrize(("room", "starts"), [(2, True), (1, False)])
def test_neither_the_job_nor_what_is_moved_for_it_takes_the_standby(room, starts):
    scheduler = fleet(3, standby=1)
    put(scheduler, 0, "two", 2, movable=True)
    put(scheduler, 1, "fixed", 16 - room)
    assert bool(scheduler.apply(scheduler.plan_defrag(Job("train", 16)))) == starts
    assert len(idle(scheduler, 2)) == 18


def test_a_chain_of_moves_is_found_on_a_large_fleet():
    scheduler = fleet(100)
    put(scheduler, 0, "six", 6, movable=True)
    put(scheduler, 1, "fixed-10", 10)
    put(scheduler, 1, "two", 2, movable=True)
    for rack in range(2, 100):
        put(scheduler, rack, f"rack-{rack}", 14)
    assert told(scheduler.plan_defrag(Job("train", 16))) == ["move two", "move six", "start train"]
