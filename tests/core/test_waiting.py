"""What a host can see of the work that waits: `waiting`, `next_due` and `explain`."""

import pickle

import pytest

import rackslice
from rackslice import Job, Scheduler
from tests.core.stories import fleet, nodes, put, told


def claims(scheduler):
    return [f"{claim.kind} {claim.job}" for claim in scheduler.waiting()]


def elastic_on(scheduler, name, racks, **fields):
    held = [node for rack in racks for node in nodes(scheduler, rack)[:16]]
    assert scheduler.adopt(Job(name, len(held), min_nodes=16, **fields), held)


def one_of_each(**priorities):
    """Jobs a to d arrive in the reverse of the order in which their claims are served."""
    scheduler = fleet(4)
    scheduler.advance(10)
    scheduler.submit(Job("a", 16, priority=priorities.get("a", 0)))
    elastic_on(scheduler, "b", [0, 1], priority=priorities.get("b", 0))
    put(scheduler, 2, "c", 16, priority=priorities.get("c", 0))
    put(scheduler, 3, "d", 16, priority=priorities.get("d", 0))
    scheduler.advance(20)
    scheduler.fail(*nodes(scheduler, 1))
    scheduler.advance(30)
    scheduler.drain(*nodes(scheduler, 2))
    scheduler.advance(40)
    scheduler.fail(*nodes(scheduler, 3))
    assert told(scheduler.cycle(4000)) == []
    return scheduler


def test_nothing_waits_on_a_calm_fleet():
    scheduler = fleet(1)
    scheduler.place(Job("train", 16, duration_s=100))
    assert scheduler.waiting() == ()
    assert scheduler.next_due() is None


def test_a_claim_is_a_value_with_a_job_a_kind_and_a_time():
    scheduler = one_of_each()
    waiting = scheduler.waiting()
    assert {type(claim) for claim in waiting} == {rackslice.Claim}
    assert {type(claim.kind) for claim in waiting} == {rackslice.ClaimKind}
    assert set(rackslice.ClaimKind) == {"queued", "stalled", "shrunk", "draining"}
    assert {claim.job: claim.since for claim in waiting} == {"a": 10, "b": 20, "c": 30, "d": 40}
    assert pickle.loads(pickle.dumps(waiting)) == waiting
    assert Scheduler.restore(scheduler.snapshot()).waiting() == waiting


def test_at_equal_priority_running_work_comes_first_and_then_the_earlier_arrival():
    assert claims(one_of_each()) == ["shrunk b", "draining c", "stalled d", "queued a"]


def test_priority_comes_before_the_kind():
    scheduler = one_of_each(a=3, b=2, c=1)
    assert claims(scheduler) == ["queued a", "shrunk b", "draining c", "stalled d"]


def test_claims_of_one_kind_and_priority_go_by_their_jobs_arrival():
    scheduler = fleet(2)
    put(scheduler, 1, "older", 16)
    put(scheduler, 0, "newer", 16)
    scheduler.submit(Job("z", 16))
    scheduler.submit(Job("y", 1))
    scheduler.fail(*nodes(scheduler, 0))
    scheduler.advance(10)
    scheduler.fail(*nodes(scheduler, 1))
    assert claims(scheduler) == ["stalled older", "stalled newer", "queued z", "queued y"]


def test_borrowers_come_after_every_protected_claim():
    scheduler = one_of_each(a=-9)
    scheduler.submit(Job("modest", 16, preemptible=True))
    scheduler.submit(Job("eager", 16, preemptible=True, priority=99))
    assert claims(scheduler)[-3:] == ["queued a", "queued eager", "queued modest"]


def test_a_job_has_one_claim_of_a_kind_however_many_of_its_slices_wait():
    scheduler = fleet(4)
    scheduler.adopt(Job("train", 64), [n for rack in range(4) for n in nodes(scheduler, rack)[:16]])
    scheduler.fail(*nodes(scheduler, 0), *nodes(scheduler, 1))
    scheduler.drain(*nodes(scheduler, 2), *nodes(scheduler, 3))
    scheduler.cycle(3600)
    assert claims(scheduler) == ["stalled train", "draining train"]


def test_a_claim_ends_when_it_is_served_withdrawn_or_needless():
    scheduler = one_of_each()
    scheduler.undrain(*nodes(scheduler, 2))
    assert claims(scheduler) == ["shrunk b", "stalled d", "queued a"]
    scheduler.repair(*nodes(scheduler, 3))
    assert claims(scheduler) == ["shrunk b", "queued a"]
    scheduler.resize("b", 16)
    assert claims(scheduler) == ["queued a"]
    scheduler.release("a")
    assert claims(scheduler) == []


def test_an_elastic_job_that_starts_below_its_size_has_a_claim():
    scheduler = fleet(2)
    put(scheduler, 0, "old", 16)
    scheduler.place(Job("train", 32, min_nodes=16))
    assert claims(scheduler) == ["shrunk train"]


def drained():
    scheduler = fleet(2)
    put(scheduler, 0, "train", 16)
    scheduler.advance(100)
    scheduler.drain("r0-n00")
    return scheduler


def stalled():
    scheduler = fleet(1, stall_timeout_s=900)
    put(scheduler, 0, "train", 16)
    scheduler.advance(100)
    scheduler.fail(*nodes(scheduler, 0))
    return scheduler


def shrunk(is_repaired=True):
    scheduler = fleet(2)
    elastic_on(scheduler, "train", [0, 1])
    scheduler.advance(100)
    scheduler.fail(*nodes(scheduler, 1))
    if is_repaired:
        scheduler.repair(*nodes(scheduler, 1))
    return scheduler


@pytest.mark.parametrize(
    ("story", "due_s", "outcome"),
    [(drained, 3700, "swap train"), (stalled, 1000, "evict train"), (shrunk, 700, "grow train")],
)
def test_next_due_is_when_the_cycle_acts(story, due_s, outcome):
    scheduler = story()
    assert told(scheduler.cycle(due_s - 1)) == []
    assert scheduler.next_due() == due_s
    assert Scheduler.restore(scheduler.snapshot()).next_due() == due_s
    assert told(scheduler.cycle(due_s)) == [outcome]
    assert scheduler.next_due() is None


def test_next_due_is_the_earliest_of_several():
    scheduler = drained()
    put(scheduler, 1, "other", 16)
    scheduler.advance(200)
    scheduler.drain("r1-n00")
    scheduler.cycle(200)
    assert scheduler.next_due() == 3700
    scheduler.undrain("r0-n00")
    scheduler.cycle(200)
    assert scheduler.next_due() == 3800


def test_a_cycle_is_due_at_once_when_a_queued_job_could_start():
    scheduler = fleet(1)
    put(scheduler, 0, "old", 16)
    scheduler.submit(Job("next", 16))
    scheduler.cycle(50)
    assert scheduler.next_due() is None
    scheduler.release("old")
    assert scheduler.next_due() <= 50
    assert told(scheduler.cycle(50)) == ["start next"]


def test_overdue_claims_that_nothing_could_serve_do_not_keep_a_host_awake():
    assert one_of_each().next_due() is None


def sentence(scheduler):
    """What `explain` says of a job that runs, though not as it should."""
    explanation = scheduler.explain("train")
    assert explanation
    assert explanation.refusal is None
    assert explanation.nodes == scheduler.nodes_of("train")
    return str(explanation)


def test_explain_says_why_a_job_is_below_its_size():
    too_soon, no_room, content = shrunk(), shrunk(is_repaired=False), fleet(2)
    no_room.cycle(1000)
    put(content, 0, "train", 16)
    assert len({sentence(too_soon), sentence(no_room), sentence(content)}) == 3
    assert "32" in sentence(too_soon)
    assert "32" in sentence(no_room)


def test_explain_says_why_a_job_is_still_on_a_draining_node():
    not_due, no_room = drained(), drained()
    no_room.fail("r0-n16", "r0-n17", *nodes(no_room, 1))
    assert told(no_room.cycle(4000)) == []
    assert "drain" in sentence(not_due)
    assert "drain" in sentence(no_room)
    assert sentence(not_due) != sentence(no_room)

    not_due.undrain("r0-n00")
    assert "drain" not in sentence(not_due)


@pytest.mark.parametrize(
    ("duration_s", "end"),
    [(1000, "should end in 900 s"), (50, "has outrun its duration"), (None, "gave no duration")],
)
def test_explain_names_the_job_that_a_claim_waits_for_and_the_one_that_keeps_room(duration_s, end):
    scheduler = fleet(2)
    put(scheduler, 1, "old", 16, duration_s=duration_s)
    scheduler.submit(Job("gang", 32))
    scheduler.submit(Job("later", 4))
    assert told(scheduler.cycle(100)) == []
    assert str(scheduler.explain("gang")).endswith(
        f'; it has reserved room in 2 racks, and waits in block-0/rack-1 for "old", which {end}'
    )
    assert str(scheduler.explain("later")).startswith('fits, but the room is kept for "gang"')


def test_a_stalled_slice_moves_its_neighbour_in_the_call_in_which_its_timer_rings():
    scheduler = fleet(2, spares=0)
    put(scheduler, 0, "train", 17, slice_size=17)
    put(scheduler, 0, "neighbour", 1, movable=True, duration_s=100)
    put(scheduler, 1, "large", 16)
    put(scheduler, 1, "small", 2)
    assert told(scheduler.fail("r0-n00")) == ["stall train"]
    scheduler.advance(200)
    assert told(scheduler.release("small")) == ["stop small", "move neighbour", "swap train"]


def test_explain_says_that_a_stalled_slice_is_still_on_a_draining_node():
    scheduler = fleet(1)
    put(scheduler, 0, "train", 16)
    scheduler.fail("r0-n00", "r0-n16", "r0-n17")
    scheduler.drain("r0-n05")
    assert str(scheduler.explain("train")).endswith(
        "1 rank is on a draining node, in a slice that must be mended first"
    )


def test_explain_says_that_an_elastic_job_has_outgrown_its_block():
    scheduler = fleet(5, racks_per_block=3)
    seats = [*nodes(scheduler, 3)[:16], *nodes(scheduler, 4)[:16]]
    scheduler.adopt(Job("train", 48, min_nodes=16, within="block"), seats)
    assert "its block is too small for more" in sentence(scheduler)


def test_explain_says_that_a_start_takes_moves():
    scheduler = fleet(2, defrag=True)
    put(scheduler, 0, "a", 1, movable=True)
    put(scheduler, 1, "b", 1, movable=True)
    scheduler.submit(Job("train", 16))
    assert str(scheduler.explain("train")).endswith("in 1 rack; that takes moving 1 job")
