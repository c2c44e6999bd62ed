"""Adopting a job's own record again, or updating the job, never fails and restarts no timer."""

import pytest

from rackslice import Job, Topology
from tests.core.stories import fleet, nodes, put, racks_of, states, told


def adopt_again(scheduler, name):
    status = scheduler.job(name)
    decision = scheduler.adopt(status.job, status.nodes, gpus=status.gpus or None)
    assert set(told(decision)) <= {f"adopt {name}"}
    assert scheduler.job(name) == status


def update(scheduler, name):
    assert told(scheduler.update(scheduler.job(name).job.replace(movable=True))) == []


def racks_by_name(scheduler):
    return {path.split("/")[-1]: names for path, names in scheduler.topology.racks.items()}


def drop_last_rack(scheduler):
    racks = racks_by_name(scheduler)
    racks.popitem()
    scheduler.set_topology(Topology({"block-0": racks}))


def drop_blocks(scheduler):
    scheduler.set_topology(Topology(racks_by_name(scheduler)))


CHANGES = {
    "same topology": lambda scheduler: None,
    "a rack is gone": drop_last_rack,
    "the level is gone": drop_blocks,
}


@pytest.fixture(params=CHANGES)
def change(request):
    return CHANGES[request.param]


@pytest.fixture(params=[adopt_again, update])
def restate(request, change):
    """At 500 s the topology changes, and the host tells the scheduler about "train" again."""

    def restate(scheduler):
        scheduler.advance(500)
        change(scheduler)
        request.param(scheduler, "train")
        scheduler.audit()

    return restate


def with_train(racks, size, policy=None, **fields):
    """Its `racks` name one rack more, which is dead, and its `within` a level. Either may go."""
    scheduler = fleet(racks + 1, **policy or {})
    scheduler.fail(*nodes(scheduler, racks))
    train = Job("train", size, racks=scheduler.topology.racks, within="block", **fields)
    assert scheduler.place(train)
    return scheduler


def assert_due(scheduler, due_s, outcome):
    assert told(scheduler.cycle(due_s - 1)) == []
    assert told(scheduler.cycle(due_s)) == [outcome]


@pytest.mark.parametrize("lost", [3, 18])
def test_the_stall_timeout_runs_on(lost, restate):
    scheduler = with_train(1, 16, {"stall_timeout_s": 1000})
    scheduler.fail(*nodes(scheduler, 0)[:lost])
    restate(scheduler)
    assert_due(scheduler, 1000, "evict train")


def test_the_regrowth_damper_runs_on(restate):
    scheduler = with_train(2, 32, min_nodes=16)
    assert told(scheduler.fail(*nodes(scheduler, 1))) == ["shrink train"]
    scheduler.repair(*nodes(scheduler, 1))
    restate(scheduler)
    assert_due(scheduler, 600, "grow train")


def test_a_damper_that_has_doubled_stays_doubled(restate):
    scheduler = with_train(2, 32, {"regrow_after_s": 200}, min_nodes=16)
    for now, outcome in [(0, []), (200, ["grow train"])]:
        assert told(scheduler.cycle(now)) == outcome
        scheduler.fail(*nodes(scheduler, 1))
        scheduler.repair(*nodes(scheduler, 1))
    restate(scheduler)
    assert_due(scheduler, 600, "grow train")


def test_the_drain_deadline_runs_on(restate):
    scheduler = with_train(1, 16)
    scheduler.drain(scheduler.nodes_of("train")[0])
    restate(scheduler)
    assert_due(scheduler, 3600, "swap train")


def test_the_duration_runs_on(restate):
    scheduler = with_train(1, 12, duration_s=1000)
    restate(scheduler)
    scheduler.submit(Job("head", 16))
    scheduler.submit(Job("too-long", 2, duration_s=501))
    scheduler.submit(Job("in-time", 2, duration_s=500))
    assert told(scheduler.cycle(500)) == ["start in-time"]


def test_a_claim_keeps_its_place_and_its_age(restate):
    scheduler = with_train(2, 16)
    scheduler.place(Job("later", 16))
    scheduler.fail(*nodes(scheduler, 0), *nodes(scheduler, 1))
    before = scheduler.waiting()
    restate(scheduler)
    assert scheduler.waiting() == before
    assert [claim.job for claim in before] == list(scheduler.jobs) == ["train", "later"]


def test_a_slice_that_has_lost_all_its_nodes_keeps_its_rack(restate):
    scheduler = with_train(2, 16, {"move_slices": False})
    (rack,) = racks_of(scheduler, "train")
    scheduler.fail(*nodes(scheduler, rack))
    restate(scheduler)
    assert states(scheduler) == {"train": "stalled"}

    scheduler.repair(*nodes(scheduler, rack)[:4])
    assert scheduler.capacity(4) == 4, "only the other rack has room"
    assert told(scheduler.repair(*nodes(scheduler, rack)[4:])) == ["swap train"]
    assert racks_of(scheduler, "train") == [rack]


@pytest.mark.parametrize(
    "shape",
    [{"gpus": 2}, {"nodes": 4, "preemptible": True}, {"nodes": 4, "managed": False}],
    ids=str,
)
def test_any_kind_of_job_is_adopted_again(shape, change):
    scheduler = fleet(2)
    scheduler.fail(*nodes(scheduler, 1))
    scheduler.place(Job("job", racks=scheduler.topology.racks, within="block", **shape))
    change(scheduler)
    adopt_again(scheduler, "job")
    assert states(scheduler) == {"job": "running"}


def test_a_job_whose_only_rack_is_gone_is_adopted_again_and_stays_off_the_others():
    scheduler = fleet(2)
    put(scheduler, 1, "train", 16, racks=["block-0/rack-1"])
    drop_last_rack(scheduler)
    adopt_again(scheduler, "train")
    assert told(scheduler.cycle(1)) == []
    assert states(scheduler) == {"train": "stalled"}
