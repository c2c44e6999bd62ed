"""Moving jobs to make room, in stories and against an exact solver."""

import pytest

from rackslice import Cause, Job, Reason
from tests.core.effort import EXAMPLES
from tests.core.exact import compare
from tests.core.stories import fleet, path, put, racks_of, states, told


def test_plans_are_found_and_are_the_cheapest_on_small_tight_fleets():
    counts, misses = compare(EXAMPLES or 500)
    print(dict(counts), "missed (seed, cost, best):", misses)
    assert counts["chains"] > 0.05 * counts["solvable"], "the instances are too easy"
    assert counts["found"] >= 0.99 * counts["solvable"]
    assert counts["cheapest"] >= 0.98 * counts["solvable"]


def blocked(**policy):
    """A slice of 16 is kept out by a job of 3 nodes, or by one of 2."""
    scheduler = fleet(2, **policy)
    put(scheduler, 0, "three", 3, movable=True)
    put(scheduler, 1, "two", 2, movable=True)
    return scheduler


def test_a_plan_changes_nothing_until_it_is_applied():
    scheduler = blocked()
    before = scheduler.snapshot()
    plan = scheduler.plan_defrag(Job("train", 16))
    assert (plan.restarted_nodes, scheduler.snapshot()) == (2, before)

    decision = scheduler.apply(plan)
    assert decision.actions == plan.actions
    assert told(decision) == ["move two", "start train"]
    assert decision.actions[0].cause is Cause.DEFRAG


@pytest.mark.parametrize(
    "change",
    [
        lambda scheduler, _: scheduler.release("two"),
        lambda scheduler, _: scheduler.fail("r0-n03"),
        lambda scheduler, _: scheduler.drain("r1-n09"),
        lambda scheduler, _: scheduler.place(Job("train", 1)),
        lambda scheduler, _: scheduler.set_policy(scheduler.policy.replace(spares=3)),
        lambda scheduler, plan: scheduler.apply(plan),
    ],
)
def test_a_stale_plan_is_refused(change):
    scheduler = blocked()
    plan = scheduler.plan_defrag(Job("train", 16))
    change(scheduler, plan)
    before = scheduler.snapshot()
    assert scheduler.apply(plan).refusal.reason is Reason.STALE_PLAN
    assert scheduler.snapshot() == before


def test_another_fleets_plan_is_refused():
    other = fleet(2)
    put(other, 0, "x", 3, movable=True)
    put(other, 1, "y", 2, movable=True)
    plan = other.plan_defrag(Job("train", 16))
    assert blocked().apply(plan).refusal.reason is Reason.STALE_PLAN


def test_a_plan_survives_time_passing_and_an_idle_cycle():
    scheduler = blocked()
    scheduler.submit(job := Job("train", 16))
    plan = scheduler.plan_defrag(job)
    assert told(scheduler.cycle(60)) == []
    assert scheduler.apply(plan)
    assert states(scheduler)["train"] == "running"


def test_the_budget_binds_in_a_call_and_in_the_policy():
    assert not blocked().plan_defrag(Job("train", 16), max_nodes=1)
    for budget, actions in [(1, []), (2, ["move two", "start train"])]:
        scheduler = blocked(defrag=True, defrag_max_nodes=budget)
        scheduler.submit(Job("train", 16))
        assert told(scheduler.cycle(0)) == actions


def test_a_move_costs_the_whole_job_and_not_only_the_slice():
    scheduler = fleet(3)
    scheduler.adopt(
        Job("wide", 6, slice_size=1, movable=True), ["r0-n00", *(f"r2-n0{n}" for n in range(5))]
    )
    put(scheduler, 1, "narrow", 4, movable=True)
    assert told(scheduler.apply(scheduler.plan_defrag(Job("train", 16))))[0] == "move narrow"


def test_a_chain_makes_room_for_the_job_that_makes_room():
    scheduler = fleet(3)
    put(scheduler, 0, "six", 6, movable=True)
    put(scheduler, 1, "fixed-10", 10)
    put(scheduler, 1, "two", 2, movable=True)
    put(scheduler, 2, "fixed-14", 14)
    decision = scheduler.apply(scheduler.plan_defrag(Job("train", 16)))
    assert told(decision) == ["move two", "move six", "start train"]


def test_tasks_are_packed_together_to_free_a_node():
    scheduler = fleet(2)
    put(scheduler, 1, "fixed", 15)
    scheduler.adopt(Job("stays", gpus=2), ["r1-n15"])
    scheduler.adopt(Job("goes", gpus=2, movable=True), ["r0-n00"])
    assert scheduler.apply(scheduler.plan_defrag(Job("train", 16)))
    assert scheduler.nodes_of("goes") == scheduler.nodes_of("stays")


def test_a_job_is_not_moved_back_and_forth():
    scheduler = fleet(2, defrag=True)
    left, right = scheduler.topology.racks
    put(scheduler, 0, "pawn", 1, movable=True)
    scheduler.submit(Job("left", 16, racks=[left]))
    assert told(scheduler.cycle(0)) == ["move pawn", "start left"]
    scheduler.release("left")
    scheduler.submit(Job("right", 16, racks=[right]))
    assert told(scheduler.cycle(60)) == []
    assert told(scheduler.cycle(scheduler.policy.move_cooldown_s)) == ["move pawn", "start right"]


def test_with_no_job_the_budget_goes_to_the_cheapest_racks():
    scheduler = fleet(5)
    for rack, size in enumerate([5, 1, 6, 2, 3]):
        put(scheduler, rack, f"job-{size}", size, movable=True)
    plan = scheduler.plan_defrag(max_nodes=6)
    assert sorted(told(scheduler.apply(plan))) == ["move job-1", "move job-2", "move job-3"]
    assert scheduler.capacity() == 3


def test_the_cheapest_rack_of_a_large_fleet_is_found():
    scheduler = fleet(300)
    for rack in range(300):
        put(scheduler, rack, f"job-{rack}", 2 if rack == 271 else 3 + rack % 5, movable=True)
    assert scheduler.apply(scheduler.plan_defrag(Job("train", 16)))
    assert racks_of(scheduler, "train") == [271]


def stuck():
    """A slice is kept out by jobs that may not move, beside one that has nowhere to go."""
    scheduler = fleet(3, defrag=True)
    for rack, (name, size) in enumerate([("two", 2), ("three", 3), ("full", 16)]):
        put(scheduler, rack, name, size, movable=name == "full")
    scheduler.submit(Job("train", 16))
    return scheduler


def make_movable(scheduler, name):
    held = scheduler.nodes_of(name)
    scheduler.adopt(Job(name, len(held), movable=True), held)


def stir(scheduler):
    scheduler.drain("r2-n17")
    scheduler.undrain("r2-n17")


@pytest.mark.parametrize(("failures", "minutes"), [(1, 1), (2, 2), (3, 4), (5, 16), (7, 16)])
def test_a_failed_search_is_repeated_after_a_change_and_a_wait_that_doubles(failures, minutes):
    scheduler = stuck()
    for hour in range(failures):
        stir(scheduler)
        assert told(scheduler.cycle(hour * 3600)) == []
    assert scheduler.next_due() is None
    stir(scheduler)
    assert told(scheduler.cycle(scheduler.now)) == []
    assert scheduler.next_due() == scheduler.now + minutes * 60


def test_a_failed_search_is_repeated_at_once_when_more_work_may_move():
    scheduler = stuck()
    scheduler.cycle(0)
    make_movable(scheduler, "two")
    assert told(scheduler.cycle(1)) == ["move two", "start train"]


def test_a_failed_search_is_repeated_at_once_when_more_nodes_are_free():
    scheduler = fleet(3, defrag=True)
    for rack, (name, size) in enumerate([("six", 6), ("twelve", 12), ("other", 12)]):
        put(scheduler, rack, name, size, movable=rack == 0)
    scheduler.submit(Job("train", 16))
    assert told(scheduler.cycle(0)) == []
    scheduler.resize("twelve", 10)
    assert told(scheduler.cycle(1)) == ["move six", "start train"]


def test_explain_foresees_the_moves_for_the_head_of_the_queue():
    scheduler = blocked(defrag=True)
    scheduler.submit(Job("train", 16))
    foreseen = scheduler.explain("train")
    assert told(scheduler.cycle(0)) == ["move two", "start train"]
    assert foreseen.nodes == scheduler.nodes_of("train")


def test_a_job_behind_the_head_has_jobs_moved_for_it_too_before_any_is_preempted():
    scheduler = fleet(3, defrag=True, preempt=True)
    put(scheduler, 0, "two", 2, movable=True)
    put(scheduler, 1, "three", 3)
    put(scheduler, 1, "low", 1, priority=-1)
    put(scheduler, 2, "full", 16)
    scheduler.submit(Job("head", 16, racks=[path(scheduler, 2)]))
    scheduler.submit(Job("next", 16))
    assert told(scheduler.cycle(0)) == ["move two", "start next"]


@pytest.mark.parametrize("defrag", [True, False])
def test_a_cycle_moves_jobs_for_a_stalled_one_if_the_policy_allows(defrag):
    scheduler = fleet(3, defrag=defrag)
    put(scheduler, 0, "train", 16)
    put(scheduler, 1, "two", 2, movable=True)
    put(scheduler, 2, "three", 3)
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["stall train"]
    assert told(scheduler.cycle(0)) == ["move two", "move train"] * defrag


@pytest.mark.parametrize("job", [Job("train", 16), None], ids=["for-a-job", "for-no-job"])
def test_a_moved_job_passes_over_a_tighter_rack_that_it_may_not_use(job):
    scheduler = fleet(3)
    put(scheduler, 0, "tied", 2, movable=True, racks=[path(scheduler, 0), path(scheduler, 2)])
    put(scheduler, 1, "tight", 14)
    put(scheduler, 2, "loose", 8)
    assert scheduler.apply(scheduler.plan_defrag(job))
    assert racks_of(scheduler, "tied") == [2]


def test_a_moved_slice_of_a_spread_job_keeps_away_from_the_others():
    scheduler = fleet(3)
    put(scheduler, 1, "tight", 12)
    put(scheduler, 2, "loose", 8)
    wide = Job("wide", 4, slice_size=2, spread=True, movable=True)
    scheduler.adopt(wide, ["r0-n00", "r0-n01", "r1-n12", "r1-n13"])
    assert scheduler.apply(scheduler.plan_defrag(Job("train", 16)))
    assert racks_of(scheduler, "wide") == [2, 1]


def test_a_job_that_leaves_two_racks_is_charged_for_one_restart():
    scheduler = fleet(3)
    put(scheduler, 2, "fixed", 8)
    scheduler.adopt(Job("wide", 2, slice_size=1, movable=True), ["r0-n00", "r1-n00"])
    for job in (Job("train", 32), None):
        plan = scheduler.plan_defrag(job, max_nodes=3)
        assert plan.restarted_nodes == 2
        assert [action.job for action in plan.actions].count("wide") == 2


def test_with_no_job_tasks_join_a_node_of_another_rack():
    scheduler = fleet(2)
    put(scheduler, 1, "fixed", 15)
    scheduler.adopt(Job("stays", gpus=2), ["r1-n15"])
    scheduler.adopt(Job("goes", gpus=2, movable=True), ["r0-n00"])
    assert told(scheduler.apply(scheduler.plan_defrag())) == ["move goes"]


def test_failed_nodes_count_as_a_pooled_rack_s_spares_in_a_plan():
    scheduler = fleet(2, spares="pooled")
    scheduler.fail("r0-n16", "r0-n17")
    put(scheduler, 0, "small", 1, movable=True)
    put(scheduler, 1, "large", 15)
    assert told(scheduler.plan_defrag(Job("train", 16))) == ["move small", "start train"]


def stalled_beside_a_backlog(size, **fields):
    """Two racks of pairs, a queue of more, and a job that has lost a rack."""
    scheduler = fleet(size // 16 + 2, defrag=True)
    scheduler.place(Job("train", size))
    for at in range(32):
        scheduler.submit(Job(f"pair-{at}", 2, **{"movable": True, **fields}))
    scheduler.cycle(0)
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["stall train"]
    return scheduler


def end_the_pairs_of_one_rack(scheduler):
    """All that happens meanwhile. The first pair to end draws the reservation to the other rack."""
    actions = []
    for at in (0, *range(8, 15)):
        scheduler.release(f"pair-{at}")
        actions += scheduler.cycle(0).actions
    scheduler.audit()
    return [(action.kind, action.cause, action.by) for action in actions]


def test_room_that_comes_free_bit_by_bit_goes_to_empty_a_rack_for_a_stalled_job():
    actions = end_the_pairs_of_one_rack(stalled_beside_a_backlog(64))
    assert actions[:8] == [("move", "defrag", "train")] * 7 + [("move", "failure", None)]


@pytest.mark.parametrize(("size", "fields"), [(48, {}), (64, {"movable": False})])
def test_no_job_is_moved_ahead_for_a_small_gain_or_if_it_may_not_be(size, fields):
    actions = end_the_pairs_of_one_rack(stalled_beside_a_backlog(size, **fields))
    assert ("move", "defrag", "train") not in actions
