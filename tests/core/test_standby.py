"""A standby counts only where the job that needs it could use it."""

import copy

import pytest

from rackslice import Group, Job, Reason
from tests.core.stories import fleet, idle, nodes, path, put, racks_of, told


def fill(scheduler, **fields):
    """Place single slices that need no standby until one is refused, and return the refusal."""
    for at in range(len(scheduler.topology.racks) + 1):
        decision = scheduler.place(Job(f"filler-{at}", **{"nodes": 16, "slice_size": 1, **fields}))
        if not decision:
            return decision.refusal
    raise AssertionError("the fleet never filled")


def racks_kept(scheduler):
    """How many whole racks stay idle when a copy of the fleet is filled."""
    scheduler = copy.deepcopy(scheduler)
    fill(scheduler)
    return sum(len(idle(scheduler, rack)) >= 16 for rack in range(len(scheduler.topology.racks)))


def kill_rack(scheduler, name):
    return told(scheduler.fail(*nodes(scheduler, racks_of(scheduler, name)[0])))


BOUND = {
    "within": lambda scheduler: Job("train", 32, within="block"),
    "racks": lambda scheduler: Job("train", 32, racks=[path(scheduler, at) for at in range(3)]),
    "avoid": lambda scheduler: Job("train", 32, avoid=list(scheduler.topology.nodes)[3 * 18 :]),
    "group": lambda scheduler: Group("g", [Job("train", 16), Job("other", 16)], within="block"),
}


@pytest.mark.parametrize("standby", [1, "auto"])
@pytest.mark.parametrize("kind", BOUND)
@pytest.mark.parametrize("filler", [{}, {"slice_size": 16, "min_nodes": 16}, {"nodes": 8}])
def test_the_rack_that_is_left_is_one_that_the_job_can_move_to(standby, kind, filler):
    scheduler = fleet(9, racks_per_block=3, standby=standby)
    assert scheduler.place(BOUND[kind](scheduler))
    if "nodes" in filler:
        for at in range(12):
            assert scheduler.place(Job(f"small-{at}", 8, slice_size=1))
    assert fill(scheduler, **filler).reason == Reason.STANDBY
    assert kill_rack(scheduler, "train") == ["move train"]
    scheduler.audit()


def test_a_slice_of_18_keeps_a_rack_that_has_18_nodes():
    scheduler = fleet(4, standby=1)
    scheduler.fail(nodes(scheduler, 2)[0], nodes(scheduler, 3)[0])
    scheduler.place(Job("train", 18, slice_size=18, spares=0))
    fill(scheduler, slice_size=16)
    assert kill_rack(scheduler, "train") == ["move train"]


def test_a_job_chooses_a_block_with_room_for_its_standby():
    scheduler = fleet(6, racks_per_block=3, standby=1)
    put(scheduler, 0, "old", 16)
    scheduler.place(Job("train", 32, within="block"))
    assert kill_rack(scheduler, "train") == ["move train"]


def test_no_rack_idles_for_a_job_that_fills_its_block():
    scheduler = fleet(32, standby="auto")
    for at in range(2):
        assert scheduler.place(Job(f"train-{at}", 256, within="block"))
        assert racks_kept(scheduler) == 0


def test_an_automatic_standby_follows_the_racks_that_the_job_could_use():
    scheduler = fleet(32, standby="auto")
    scheduler.place(Job("train", 240, within="block"))
    assert racks_kept(scheduler) == 1
    scheduler.fail(*nodes(scheduler, 15))
    assert racks_kept(scheduler) == 0
    scheduler.repair(*nodes(scheduler, 15))
    assert racks_kept(scheduler) == 1


@pytest.mark.parametrize(
    ("policy", "fields", "kept"),
    [
        ({}, {}, True),
        ({"move_slices": False}, {}, False),
        ({}, {"min_nodes": 16}, False),
        ({}, {"min_nodes": 64}, True),
        ({}, {"min_nodes": 49}, True),
        ({"spares": "auto"}, {"spares": 0}, False),
        ({"spares": "auto"}, {"spares": 2}, True),
    ],
)
def test_who_counts_toward_an_automatic_standby(policy, fields, kept):
    scheduler = fleet(8, standby="auto", **policy)
    scheduler.place(Job("train", 64, **fields))
    assert bool(racks_kept(scheduler)) is kept


def test_a_small_job_leaves_an_automatic_standby_to_the_job_that_it_is_kept_for():
    scheduler = fleet(50, spares="auto", standby="auto")
    put(scheduler, 48, "small", 9)
    put(scheduler, 48, "other", 9)
    scheduler.adopt(
        Job("train", 768), [n for rack in range(48) for n in nodes(scheduler, rack)[:16]]
    )
    assert told(scheduler.fail(scheduler.nodes_of("small")[0])) == ["stall small"]
    assert "the standby is kept for larger jobs" in str(scheduler.explain("small"))
    assert kill_rack(scheduler, "train") == ["move train"]
    assert told(scheduler.release("other")) == ["stop other", "swap small"]
