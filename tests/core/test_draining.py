"""A rank that is due to leave a draining node climbs the ladder, but never stalls."""

import pytest

from rackslice import Cause, Job
from tests.core.stories import fleet, idle, nodes, put, racks_of, states, told


@pytest.fixture(params=["at a checkpoint", "at the deadline"])
def fall_due(request):
    def fall_due(scheduler):
        assert told(scheduler.cycle(3599)) == []
        if request.param == "at a checkpoint":
            return scheduler.checkpointed("train")
        return scheduler.cycle(3600)

    return fall_due


def test_it_moves_a_movable_neighbour_and_swaps(fall_due):
    scheduler = fleet(2)
    put(scheduler, 0, "train", 12)
    put(scheduler, 0, "neighbour", 4, movable=True)
    put(scheduler, 1, "fixed", 12)
    scheduler.fail(*idle(scheduler, 0))
    scheduler.drain("r0-n00")
    assert told(fall_due(scheduler)) == ["move neighbour", "swap train"]
    assert scheduler.node("r0-n00").jobs == ()


def test_it_shrinks_an_elastic_job_before_anyone_is_preempted(fall_due):
    scheduler = fleet(3, preempt=True)
    put(scheduler, 2, "low", 16, priority=-1)
    scheduler.place(Job("train", 32, min_nodes=16))
    scheduler.drain(*nodes(scheduler, 0))
    (action,) = fall_due(scheduler).actions
    assert (action.kind, action.cause, action.job) == ("shrink", Cause.DRAIN, "train")
    assert racks_of(scheduler, "train") == [1]
    assert "low" in scheduler.jobs


def test_it_preempts_if_the_policy_allows(fall_due):
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "train", 16, priority=1)
    put(scheduler, 1, "low", 16)
    scheduler.drain(*nodes(scheduler, 0))
    decision = fall_due(scheduler)
    assert told(decision) == ["evict low", "move train"]
    assert [(action.cause, action.by) for action in decision.actions] == [
        (Cause.PREEMPTION, "train"),
        (Cause.DRAIN, None),
    ]


@pytest.mark.parametrize(("preempt", "priority"), [(False, 1), (True, 0)])
@pytest.mark.parametrize("min_nodes", [None, 16])
def test_with_no_rung_left_it_runs_on_where_it_is(min_nodes, preempt, priority, fall_due):
    scheduler = fleet(2, preempt=preempt, stall_timeout_s=1)
    put(scheduler, 0, "train", 16, priority=priority, min_nodes=min_nodes)
    put(scheduler, 1, "other", 16)
    scheduler.drain(*nodes(scheduler, 0))
    assert told(fall_due(scheduler)) == told(scheduler.cycle(9000)) == []
    assert states(scheduler) == {"train": "running", "other": "running"}


@pytest.mark.parametrize(("is_in_use", "failures"), [(False, 0), (True, 1)])
def test_a_node_that_fails_while_drained_gets_a_mark_only_if_it_was_in_use(is_in_use, failures):
    scheduler = fleet(1, repeat_failures=1)
    if is_in_use:
        put(scheduler, 0, "train", 1)
    scheduler.drain("r0-n00")
    scheduler.fail("r0-n00")
    assert scheduler.node("r0-n00").failed
    scheduler.repair("r0-n00")
    scheduler.undrain("r0-n00")
    node = scheduler.node("r0-n00")
    assert (node.failures, node.on_probation, node.repeat_offender) == (
        failures,
        is_in_use,
        is_in_use,
    )
