"""A job's layout follows the scheduler, outlives the host, and asks for checkpoints."""

import json

import pytest

from rackslice import (
    InvalidTypeError,
    InvalidValueError,
    Job,
    Policy,
    Scheduler,
    SnapshotError,
    Topology,
    UnknownNameError,
)
from rackslice.host import Layouts

TOPOLOGY = Topology({"east": {rack: [f"{rack}{n}" for n in range(3)] for rack in "ab"}})


def address(job, node):
    return f"{node}.{job}:29400"


def start(job=None, **policy):
    scheduler = Scheduler(TOPOLOGY, Policy(spares=1, **policy))
    assert scheduler.place(job or Job("train", 2, slice_size=2))
    return scheduler, Layouts(scheduler, address)


def restart(scheduler, layouts):
    scheduler = Scheduler.restore(scheduler.snapshot())
    return scheduler, Layouts(scheduler, address, state=json.loads(json.dumps(layouts.state())))


def checkpoint(layouts, node, generation, token="first"):
    report = {"version": 1, "job": "train", "generation": generation, "checkpoint": token}
    layouts.report("train", node, json.dumps(report).encode())
    return [(action.kind, action.cause) for action in layouts.apply()]


def test_a_layout_has_each_rank_and_null_for_one_that_waits():
    scheduler, layouts = start(move_slices=False)
    scheduler.fail("a1", "a2")
    assert layouts.layout("train") == {
        "version": 1,
        "job": "train",
        "generation": 1,
        "slice_size": 2,
        "checkpoint_wanted": False,
        "ranks": [{"node": "a0", "rack": "east/a", "address": "a0.train:29400"}, None],
    }


def test_the_generation_rises_with_the_ranks_and_survives_a_restart():
    scheduler, layouts = start()
    assert layouts.layout("train")["generation"] == 1
    scheduler.fail("b0")
    scheduler, layouts = restart(scheduler, layouts)
    assert layouts.layout("train")["generation"] == 1
    scheduler.fail("a0")
    scheduler, layouts = restart(scheduler, layouts)
    assert layouts.layout("train")["generation"] == 2
    moved = Layouts(scheduler, lambda job, node: f"{node}:1", state=layouts.state())
    assert moved.layout("train")["generation"] == 3


def test_a_name_that_is_used_again_repeats_no_generation():
    scheduler, layouts = start()
    layouts.layout("train")
    scheduler.release("train")
    layouts.apply()
    assert layouts.state()["jobs"] == {}
    with pytest.raises(UnknownNameError):
        layouts.layout("train")
    scheduler.place(Job("train", 2, slice_size=2))
    assert layouts.layout("train")["generation"] == 2


def test_the_stored_state_of_version_1_opens():
    scheduler, _ = start()
    job = {
        "generation": 7,
        "digest": "1e856c27ef4fa01bc819d27c8aeb5ca1",
        "checkpoints": {"a0": "x"},
        "rejected_at": [1.5],
    }
    state = {"version": 1, "generation": 9, "jobs": {"train": job}}
    layouts = Layouts(scheduler, address, state=state)
    assert layouts.layout("train")["generation"] == 7
    assert layouts.state() == state


def test_a_drain_asks_for_a_checkpoint_and_moves_at_it():
    scheduler, layouts = start()
    scheduler.drain("a1")
    asking = layouts.layout("train")
    assert (asking["checkpoint_wanted"], asking["generation"]) == (True, 1)
    assert checkpoint(layouts, "a0", 0) == []
    assert checkpoint(layouts, "b0", 1) == []
    assert checkpoint(layouts, "a0", 1) == [("swap", "drain")]
    assert not layouts.layout("train")["checkpoint_wanted"]


@pytest.mark.parametrize("end", ["an answer", "the grace", "a failure"])
def test_a_regrowth_that_did_not_wait_keeps_the_old_layout_until(end):
    scheduler, layouts = start(Job("train", 4, slice_size=2, min_nodes=2), regrow_after_s=0)
    scheduler.fail("b0", "b1")
    small = layouts.layout("train")
    scheduler.repair("b0", "b1")
    layouts.ask_first(scheduler.cycle(100).actions)
    assert len(scheduler.nodes_of("train")) == 4
    scheduler.advance(159)
    assert layouts.layout("train") == small | {"checkpoint_wanted": True}
    assert layouts.is_saving("train")
    if end == "an answer":
        checkpoint(layouts, "a0", small["generation"])
    elif end == "the grace":
        scheduler.advance(160)
    else:
        scheduler.fail("a0")
    assert not layouts.is_saving("train")
    assert len(layouts.layout("train")["ranks"]) == 4


def test_an_old_checkpoint_does_not_answer_a_later_request():
    scheduler, layouts = start()
    layouts.layout("train")
    checkpoint(layouts, "a0", 1)
    scheduler.drain("a1")
    scheduler, layouts = restart(scheduler, layouts)
    assert checkpoint(layouts, "a0", 1) == []
    assert checkpoint(layouts, "a0", 1, "second") == [("swap", "drain")]


def test_no_checkpoint_is_wanted_before_it_would_help():
    scheduler, layouts = start(Job("train", 4, slice_size=2, min_nodes=2), regrow_after_s=100)
    scheduler.fail("b0", "b1")
    checkpoint(layouts, "a0", layouts.layout("train")["generation"])

    def is_wanted_at(now):
        assert not scheduler.cycle(now).actions
        return layouts.layout("train")["checkpoint_wanted"]

    assert not is_wanted_at(20)
    scheduler.repair("b0", "b1")
    assert not is_wanted_at(50)
    assert is_wanted_at(101)
    assert checkpoint(layouts, "a0", 1, "second") == [("grow", "regrowth")]


def test_a_distant_maintenance_window_wants_no_checkpoint_yet():
    scheduler, layouts = start(drain_deadline_s=100)
    scheduler.drain("a0", at=1000)
    assert not layouts.layout("train")["checkpoint_wanted"]
    scheduler.cycle(950)
    assert layouts.layout("train")["checkpoint_wanted"]


def test_bad_arguments_are_named():
    scheduler, layouts = start()
    with pytest.raises(InvalidValueError, match="host:port"):
        Layouts(scheduler, lambda job, node: node).layout("train")
    with pytest.raises(InvalidValueError, match="patience_s"):
        Layouts(scheduler, address, patience_s=0)
    with pytest.raises(InvalidTypeError, match="bytes"):
        layouts.report("train", "a0", {})
    for state in ({}, [], {"version": 2}, {"version": 1, "generation": 1, "jobs": {"x": 3}}):
        with pytest.raises(SnapshotError):
            Layouts(scheduler, address, state=state)
