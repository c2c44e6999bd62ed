"""Which racks are kept for a job that waits, and until when."""

import pytest

from rackslice import Job, Reason, Scheduler
from tests.core.stories import fleet, idle, nodes, path, put, told


def busy(ends_s, size=12, racks_per_block=16, **policy):
    """A rack for each end, with one job that runs until then."""
    scheduler = fleet(len(ends_s), racks_per_block, **policy)
    for rack, end_s in enumerate(ends_s):
        put(scheduler, rack, f"old-{rack}", size, duration_s=end_s)
    return scheduler


def kept(scheduler, duration_s=None):
    """The racks in which a later job of one node may not start."""
    copy, racks = Scheduler.restore(scheduler.snapshot()), range(len(scheduler.topology.racks))
    for rack in racks:
        copy.submit(Job(f"probe-{rack}", 1, racks=[path(copy, rack)], duration_s=duration_s))
    copy.cycle(copy.now)
    return [rack for rack in racks if copy.job(f"probe-{rack}").state == "queued"]


@pytest.mark.parametrize(
    ("head", "policy", "racks", "ready_s"),
    [
        (Job("one-rack", 16), {}, [0], 100),
        (Job("short-last-slice", 24), {}, [0], 200),
        (Job("two-slices-in-a-rack", 16, slice_size=8), {}, [0], 100),
        (Job("last-slice-beside-the-first", 16, slice_size=10), {}, [0], 100),
        (Job("spread", 16, slice_size=8, spread=True), {}, [], 200),
        (Job("spread-last-slice", 16, slice_size=10, spread=True), {}, [], 200),
        (Job("spread-full-slices", 32, spread=True), {}, [0, 2], 200),
        (Job("one-block", 32, within="block"), {}, [2, 3], 300),
        (Job("with-its-standby", 16), {"standby": 1}, [0, 2], 200),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_racks_that_will_have_room_soonest_are_kept(head, policy, racks, ready_s):
    """A slice of 10 or fewer needs none of a rack's 4 free nodes: its job of 12 leaves enough."""
    scheduler = busy([100, 9000, 200, 300], racks_per_block=2, **policy)
    scheduler.submit(head)
    assert kept(scheduler) == kept(scheduler, duration_s=ready_s + 1) == racks
    assert kept(scheduler, duration_s=ready_s) == []


def test_a_job_that_has_outrun_its_duration_is_not_waited_for():
    scheduler = busy([50, 500])
    scheduler.advance(100)
    scheduler.submit(Job("head", 16))
    assert kept(scheduler) == [1]


def test_the_soonest_rack_of_a_large_fleet_is_found():
    scheduler = busy([100 if rack == 57 else 9000 for rack in range(60)])
    scheduler.submit(Job("head", 16))
    assert kept(scheduler) == [57]


def test_the_only_healthy_rack_of_a_large_fleet_is_found_though_it_is_the_fullest():
    scheduler = fleet(60)
    for rack in range(59):
        scheduler.fail(*idle(scheduler, rack)[:3])
    put(scheduler, 59, "old", 12)
    scheduler.submit(Job("head", 16))
    assert kept(scheduler) == [59]


def test_a_repair_moves_the_wait_to_a_sooner_rack():
    scheduler = busy([500, 100])
    scheduler.fail(*(dead := idle(scheduler, 1)[:3]))
    scheduler.submit(Job("head", 16))
    scheduler.submit(Job("small", 4, racks=[path(scheduler, 0)]))
    assert told(scheduler.cycle(0)) == []
    scheduler.repair(*dead)
    assert told(scheduler.cycle(1)) == ["start small"]


@pytest.mark.parametrize("earlier_ends_s", [[9000], [None] * 2, [None] * 3])
def test_every_job_reserves_whatever_those_before_it_wait_for(earlier_ends_s):
    scheduler = fleet(5)
    for rack, end_s in enumerate(earlier_ends_s):
        put(scheduler, rack, f"earlier-{rack}", 12, duration_s=end_s)
    for rack in range(4):
        scheduler.submit(Job(f"waits-{rack}", 16, racks=[path(scheduler, rack)]))
    for rack in range(len(earlier_ends_s), 5):
        put(scheduler, rack, f"later-{rack}", 12)
    assert kept(scheduler) == [0, 1, 2, 3]


@pytest.mark.parametrize("move_slices", [True, False])
def test_a_rack_is_kept_for_a_stalled_job_only_if_it_may_move(move_slices):
    scheduler = fleet(2, move_slices=move_slices)
    put(scheduler, 0, "train", 16)
    put(scheduler, 1, "old", 12)
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["stall train"]
    scheduler.submit(Job("small", 4))
    refusal = scheduler.explain("small").refusal
    assert (refusal and refusal.reason) == (Reason.QUEUED_BEHIND if move_slices else None)
    assert told(scheduler.cycle(0)) == ["start small"] * (not move_slices)


def test_one_cycle_backfills_every_short_job_of_a_shape():
    scheduler = busy([100])
    scheduler.submit(Job("head", 16))
    for name in "abc":
        scheduler.submit(Job(name, 2, duration_s=50))
    assert told(scheduler.cycle(0)) == ["start a", "start b"]


def test_a_job_behind_the_head_may_preempt_in_racks_that_are_not_kept():
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "high", 16, priority=9)
    put(scheduler, 1, "low", 16, priority=-1)
    scheduler.submit(Job("head", 16, racks=[path(scheduler, 0)]))
    scheduler.submit(Job("next", 16))
    assert told(scheduler.cycle(0)) == ["evict low", "start next"]


def test_a_job_that_waits_for_a_repair_keeps_no_room_and_reserves_again_after_it():
    scheduler, flapping = busy([1000, 1000]), ["r1-n15", "r1-n16", "r1-n17"]
    scheduler.submit(Job("gang", 32))
    assert kept(scheduler) == [0, 1]
    scheduler.fail(*flapping)
    assert kept(scheduler) == []
    scheduler.repair(*flapping)
    assert kept(scheduler) == [0, 1]


def test_unmanaged_work_does_not_backfill():
    scheduler = busy([1000])
    scheduler.submit(Job("head", 16))
    scheduler.submit(Job("foreign", 1, managed=False, duration_s=10))
    scheduler.submit(Job("short", 1, duration_s=10))
    assert told(scheduler.cycle(0)) == ["start short"]


def test_a_claim_whose_only_reserved_rack_fails_reserves_another():
    scheduler = fleet(2)
    put(scheduler, 0, "soon", 8, duration_s=100)
    put(scheduler, 1, "late", 8, duration_s=200)
    put(scheduler, 1, "short", 8, duration_s=10)
    scheduler.submit(Job("gang", 16))
    scheduler.cycle(0)
    scheduler.fail(*nodes(scheduler, 0)[8:])
    scheduler.cycle(0)
    scheduler.release("short")
    scheduler.submit(Job("later", 8))
    assert told(scheduler.cycle(10)) == []


def test_a_task_reserves_no_gpus_beside_tasks_that_it_may_not_join():
    scheduler = fleet(2)
    scheduler.place(Job("alone", gpus=1, exclusive=True))
    for at in range(64):
        assert scheduler.place(Job(f"old-{at}", gpus=1, duration_s=100))
    scheduler.submit(Job("pair", gpus=2))
    scheduler.submit(Job("later", gpus=1))
    scheduler.cycle(0)
    scheduler.release("old-0")
    assert told(scheduler.cycle(50)) == []
