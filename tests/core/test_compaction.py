"""Defragmentation for no job in particular, and for tasks."""

import pytest

from rackslice import Group, Job, Policy, Scheduler, Topology
from tests.core.stories import fleet, idle, one_rack, path, put, racks_of, told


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
    for rack in range(stuck):
        put(scheduler, rack, f"tied-{rack}", 1, movable=True, racks=[path(scheduler, rack)])
    put(scheduler, stuck, "free", 2, movable=True)
    put(scheduler, stuck + 1, "fixed", 8)
    assert len(scheduler.plan_defrag().actions) == moves


def shared_nodes(*tasks):
    """A node of 8 GPUs for each tuple of movable tasks."""
    scheduler = one_rack(len(tasks), gpus_per_node=8)
    for node, sizes in zip(scheduler.topology.nodes, tasks, strict=True):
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


@pytest.mark.parametrize("job", [Job("train", 16), None], ids=["for-a-job", "for-no-job"])
def test_a_moved_job_passes_over_a_rack_in_which_it_avoids_a_node(job):
    scheduler = fleet(3)
    put(scheduler, 0, "choosy", 2, movable=True, avoid=["r1-n17"])
    put(scheduler, 1, "tight", 14)
    put(scheduler, 2, "loose", 8)
    assert scheduler.apply(scheduler.plan_defrag(job))
    assert racks_of(scheduler, "choosy") == [2]


@pytest.mark.parametrize("bound", ["racks", "avoid"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_job_that_cannot_leave_does_not_hide_one_of_its_size_that_can(bound, order):
    scheduler = fleet(2)
    fields = {"racks": [path(scheduler, 0)]} if bound == "racks" else {"avoid": ["r1-n17"]}
    for name, more in [("tied", fields), ("free", {})][::order]:
        put(scheduler, 0, name, 2, movable=True, **more)
    put(scheduler, 1, "fixed", 8)
    assert told(scheduler.plan_defrag(Job("train", 14))) == ["move free", "start train"]


def test_two_moved_slices_of_a_spread_job_land_in_different_racks():
    scheduler = fleet(4)
    for rack in (2, 3):
        put(scheduler, rack, f"fixed-{rack}", 8)
    wide = Job("wide", 4, slice_size=2, spread=True, movable=True)
    scheduler.adopt(wide, ["r0-n00", "r0-n01", "r1-n00", "r1-n01"])
    assert scheduler.apply(scheduler.plan_defrag(Job("train", 32)))
    assert sorted(racks_of(scheduler, "wide")) == [2, 3]


def test_a_moved_slice_stays_in_its_jobs_block_though_another_has_a_tighter_rack():
    scheduler = fleet(4, racks_per_block=2)
    for rack, size in [(1, 8), (2, 14), (3, 14)]:
        put(scheduler, rack, f"fixed-{rack}", size)
    held = ["r0-n00", "r0-n01", *idle(scheduler, 1)[:2]]
    scheduler.adopt(Job("wide", 4, slice_size=2, movable=True), held)
    assert scheduler.apply(scheduler.plan_defrag(Job("train", 16)))
    assert racks_of(scheduler, "wide") == [1, 1]


def test_of_two_plans_that_restart_as_many_nodes_the_one_with_fewer_jobs_is_taken():
    scheduler = beside_fixed_work(1, 2)
    put(scheduler, 0, "another", 1, movable=True)
    assert told(scheduler.plan_defrag(Job("train", 16))) == ["move job-1", "start train"]


def test_a_slice_that_has_lost_a_node_is_not_moved_for_another_job():
    scheduler = fleet(2, spares=0, move_slices=False)
    put(scheduler, 0, "stalled", 2, movable=True)
    put(scheduler, 0, "filler", 16)
    put(scheduler, 1, "fixed", 8)
    assert told(scheduler.fail("r0-n00")) == ["stall stalled"]
    assert not scheduler.plan_defrag(Job("train", 1, racks=[path(scheduler, 0)]))


def test_tasks_move_only_off_a_node_that_the_waiting_task_may_use():
    tree = {"a": ["a0", "a1"], "b": ["b0"]}
    scheduler = Scheduler(Topology(tree, gpus_per_node=8), Policy(spares=0))
    for node, fixed, movable in [("a0", 5, 1), ("a1", 6, 0), ("b0", 5, 2)]:
        scheduler.adopt(Job(f"fixed-{node}", gpus=fixed), [node])
        if movable:
            scheduler.adopt(Job(f"on-{node}", gpus=movable, movable=True), [node])
    plan = scheduler.plan_defrag(Job("task", gpus=3, racks=["b"]))
    assert told(plan) == ["move on-b0", "start task"]


def test_a_small_budget_finds_the_cheapest_rack_behind_many_dear_ones():
    scheduler = beside_fixed_work(*[3] * 50, 2, *[4] * 50)
    assert told(scheduler.plan_defrag(max_nodes=2)) == ["move job-50"]


@pytest.mark.parametrize("slices", [1, 2, 3, 5])
def test_an_elastic_job_regrows_by_as_many_slices_as_moves_can_free(slices):
    scheduler = fleet(8, defrag=True, regrow_after_s=0)
    for rack in range(1, 8):
        put(scheduler, rack, f"job-{rack}", 2 if rack <= slices else 8, movable=rack <= slices)
    assert told(scheduler.place(Job("train", 120, min_nodes=16))) == ["start train"]
    scheduler.cycle(1)
    assert len(scheduler.nodes_of("train")) == 16 * (1 + slices)


@pytest.mark.parametrize(("size", "grown"), [(32, 32), (33, 16)])
def test_a_partial_regrowth_is_worth_twice_what_it_adds(size, grown):
    scheduler = fleet(6, defrag=True, regrow_after_s=0)
    for rack in range(2, 6):
        put(scheduler, rack, f"fixed-{rack}", 4)
    held = [node for rack in range(2, 6) for node in idle(scheduler, rack)[:8]]
    scheduler.adopt(Job("wide", size, slice_size=1, movable=True), ["r1-n00", *held[: size - 1]])
    scheduler.place(Job("train", 96, min_nodes=16))
    scheduler.cycle(1)
    assert len(scheduler.nodes_of("train")) == grown


@pytest.mark.parametrize("movable", [True, False])
def test_only_a_movable_task_is_moved_for_another(movable):
    scheduler = shared_nodes((5,), (6,))
    scheduler.adopt(Job("small", gpus=1, movable=movable), ["n0"])
    assert bool(scheduler.plan_defrag(Job("task", gpus=3))) == movable


def test_a_slice_that_was_adopted_across_racks_is_not_moved():
    scheduler = fleet(2)
    put(scheduler, 1, "fixed", 8)
    scheduler.adopt(Job("split", 2, movable=True), ["r0-n00", "r1-n08"])
    assert not scheduler.plan_defrag(Job("train", 16))


def test_two_jobs_do_not_trade_places_but_go_in_turn_if_there_is_room():
    for room, actions in [(2, []), (3, ["move three", "move five", "start train"])]:
        scheduler = fleet(3)
        put(scheduler, 0, "five", 5, movable=True)
        put(scheduler, 0, "fixed-0", 9)
        put(scheduler, 1, "three", 3, movable=True)
        put(scheduler, 1, "fixed-1", 11)
        put(scheduler, 2, "fixed-2", 16 - room)
        plan = scheduler.plan_defrag(
            Job("train", 7 if room == 3 else 4, racks=[path(scheduler, 0)])
        )
        assert [f"{action.kind} {action.job}" for action in plan.actions] == actions
