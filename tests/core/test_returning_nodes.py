"""A node that leaves the topology and returns is the node that it was."""

import pytest

from rackslice import Job, Scheduler, Topology, UnknownNameError

WHOLE = Topology({"left": ["a", "b", "c"], "right": ["x", "y", "z"]}, rack_size=3)
WITHOUT = {
    "the node": Topology({"left": ["b", "c"], "right": ["x", "y", "z"]}, rack_size=3),
    "its rack": Topology({"right": ["x", "y", "z"]}, rack_size=3),
}


@pytest.fixture(params=WITHOUT)
def gone(request):
    return WITHOUT[request.param]


@pytest.fixture(params=["kept in memory", "restored meanwhile"])
def leave_and_return(request, gone):
    def leave_and_return(scheduler):
        scheduler.set_topology(gone)
        with pytest.raises(UnknownNameError):
            scheduler.node("a")
        if request.param == "restored meanwhile":
            scheduler = Scheduler.restore(scheduler.snapshot())
        scheduler.set_topology(WHOLE)
        scheduler.audit()
        return scheduler

    return leave_and_return


def flapped(times):
    scheduler = Scheduler(WHOLE)
    scheduler.set_policy(scheduler.policy.replace(spares=0))
    for _ in range(times):
        scheduler.fail("a")
        scheduler.repair("a")
    return scheduler


def test_a_failed_node_is_still_failed_and_has_its_record(leave_and_return):
    scheduler = flapped(2)
    scheduler.fail("a")
    before = scheduler.node("a")
    scheduler = leave_and_return(scheduler)
    assert scheduler.node("a") == before
    assert (before.failed, before.failures) == (True, 3)
    assert not scheduler.place(Job("train", 6, slice_size=3))

    scheduler.repair("a")
    assert scheduler.node("a").repeat_offender
    assert scheduler.place(Job("train", 6, slice_size=3))


def test_a_repaired_node_is_still_on_probation(leave_and_return):
    node = leave_and_return(flapped(1)).node("a")
    assert (node.failed, node.failures, node.on_probation) == (False, 1, True)


def test_a_draining_node_is_still_draining(leave_and_return):
    scheduler = flapped(0)
    scheduler.drain("a")
    scheduler = leave_and_return(scheduler)
    node = scheduler.node("a")
    assert (node.draining, node.failed, node.failures) == (True, False, 0)
    assert not scheduler.place(Job("train", 6, slice_size=3))


def test_a_healthy_node_is_still_healthy(leave_and_return):
    scheduler = leave_and_return(flapped(0))
    assert scheduler.node("a") == flapped(0).node("a")
    assert scheduler.place(Job("train", 6, slice_size=3))
