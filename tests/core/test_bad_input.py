"""Bad input raises a typed error that names the value. It never panics, and changes nothing."""

import math
from itertools import count, repeat

import numpy as np
import pytest

import rackslice
from rackslice import (
    ConflictError,
    InvalidTypeError,
    InvalidValueError,
    Job,
    Policy,
    RacksliceError,
    Scheduler,
    Topology,
    UnknownNameError,
)
from tests.core.stories import fleet, told

NUMBERS = [0, 1, -1, 3, 17, 127, 128, 129, 255, 256, 2**16, 2**23, 2**23 + 1, 2**31, -(2**31) - 1]
NUMBERS += [
    2**32 - 1,
    2**32,
    2**63,
    2**64,
    10**400,
    -(10**5000),
    True,
    np.int64(2),
    np.uint64(2**63),
]
NUMBERS += [0.5, 2.0, -0.0, 5e-324, 1e18, 1e308, math.nan, math.inf, -math.inf, np.float32(1), 1j]
TEXTS = ["", " ", "a/b", "\0", "\ud800", "é" * 600, "x" * 10**5, "16", "rack", "pooled", "auto"]
TEXTS += ["train", "queued", "r0-n00", "r2-n17", b"train", bytearray(b"x")]
OTHERS = [None, ..., object(), Job, [], [None], [[]], [""], [-1], [0, 0], ["r2-n00"], {}, {1: 2}]
OTHERS += [{"rack": []}, {"": ["a"]}, np.arange(3), np.array([]), Job("other", 1), Policy()]
ODD = NUMBERS + TEXTS + OTHERS


def busy():
    scheduler = fleet(3, preempt=True, defrag=True, standby="auto")
    scheduler.place(Job("train", 16, min_nodes=8, slice_size=8, movable=True))
    scheduler.place(Job("task", gpus=1, preemptible=True))
    scheduler.submit(Job("queued", 48))
    scheduler.advance(10)
    return scheduler


CALLS = {
    "place": lambda s, odd: s.place(odd),
    "submit": lambda s, odd: s.submit(odd),
    "release": lambda s, odd: s.release(odd),
    "resize name": lambda s, odd: s.resize(odd, 8),
    "resize nodes": lambda s, odd: s.resize("train", odd),
    "resize queued": lambda s, odd: s.resize("queued", odd),
    "adopt job": lambda s, odd: s.adopt(odd, ["r2-n00"]),
    "adopt nodes": lambda s, odd: s.adopt(Job("new", 1), odd),
    "adopt node": lambda s, odd: s.adopt(Job("new", 2), ["r2-n00", odd]),
    "adopt gpus": lambda s, odd: s.adopt(Job("new", gpus=2), ["r2-n00"], gpus=odd),
    "adopt gpu": lambda s, odd: s.adopt(Job("new", gpus=1), ["r2-n00"], gpus=[odd]),
    "advance": lambda s, odd: s.advance(odd),
    "cycle": lambda s, odd: s.cycle(odd),
    "fail": lambda s, odd: s.fail("r0-n01", odd),
    "repair": lambda s, odd: s.repair(odd),
    "drain": lambda s, odd: s.drain("r0-n01", odd),
    "undrain": lambda s, odd: s.undrain(odd),
    "checkpointed": lambda s, odd: s.checkpointed(odd),
    "set_topology": lambda s, odd: s.set_topology(odd),
    "set_policy": lambda s, odd: s.set_policy(odd),
    "plan_defrag job": lambda s, odd: s.plan_defrag(odd),
    "plan_defrag budget": lambda s, odd: s.plan_defrag(Job("new", 48), max_nodes=odd),
    "compaction budget": lambda s, odd: s.plan_defrag(max_nodes=odd),
    "apply": lambda s, odd: s.apply(odd),
    "nodes_of": lambda s, odd: s.nodes_of(odd),
    "spares_of": lambda s, odd: s.spares_of(odd),
    "job": lambda s, odd: s.job(odd),
    "in jobs": lambda s, odd: odd in s.jobs,
    "node": lambda s, odd: s.node(odd),
    "capacity": lambda s, odd: s.capacity(odd),
    "explain": lambda s, odd: s.explain(odd),
    "restore": lambda s, odd: Scheduler.restore(odd),
    "Scheduler topology": lambda s, odd: Scheduler(odd),
    "Scheduler policy": lambda s, odd: Scheduler(s.topology, odd),
    "tree": lambda s, odd: s.set_topology(Topology(odd)),
    "rack": lambda s, odd: s.set_topology(Topology({"rack": odd})),
    "node name": lambda s, odd: s.set_topology(Topology({"rack": ["a", odd]})),
    "levels": lambda s, odd: s.set_topology(Topology({"rack": ["a"]}, levels=odd)),
    "level": lambda s, odd: s.set_topology(Topology({"rack": ["a"]}, levels=[odd])),
    "gpus_per_node": lambda s, odd: s.set_topology(Topology({"rack": ["a"]}, gpus_per_node=odd)),
    "rack_size": lambda s, odd: s.set_topology(Topology({"rack": ["a"]}, rack_size=odd)),
    "racks_per_block": lambda s, odd: s.set_topology(Topology.nvl72(2, racks_per_block=odd)),
}


def is_accepted(call, scheduler, odd):
    """Any exception but ours fails the test, and so does one of ours that left a trace."""
    before = scheduler.snapshot()
    try:
        call(scheduler, odd)
    except RacksliceError:
        assert scheduler.snapshot() == before
        return False
    return True


def carry_on(scheduler):
    """What was accepted must not upset a later call."""
    scheduler.cycle(scheduler.now)
    scheduler.fail(*scheduler.topology.nodes[:12])
    scheduler.drain(*scheduler.topology.nodes[12:20])
    scheduler.place(Job("later", 4, priority=1))
    scheduler.repair(*scheduler.topology.nodes)
    scheduler.cycle(max(scheduler.now, 1e6))
    for name in scheduler.jobs:
        assert str(scheduler.explain(name))
    scheduler.audit()
    assert Scheduler.restore(scheduler.snapshot()).snapshot() == scheduler.snapshot()


@pytest.mark.parametrize("name", CALLS)
def test_no_argument_panics_or_does_half_a_job(name):
    for odd in ODD:
        if is_accepted(CALLS[name], scheduler := busy(), odd):
            carry_on(scheduler)


@pytest.mark.parametrize("field", Job("job", 1).to_dict())
@pytest.mark.parametrize("method", ["place", "submit", "plan_defrag"])
def test_no_field_of_a_job_panics(field, method):
    def call(scheduler, odd):
        usual = {"name": "new", "nodes": None if field == "gpus" else 20}
        getattr(scheduler, method)(Job(**usual | {field: odd}))

    for odd in ODD:
        if is_accepted(call, scheduler := busy(), odd):
            carry_on(scheduler)


@pytest.mark.parametrize("field", Policy().to_dict())
def test_no_field_of_a_policy_panics(field):
    def call(scheduler, odd):
        scheduler.set_policy(scheduler.policy.replace(**{"spares": "pooled", field: odd}))

    for odd in ODD:
        if is_accepted(call, scheduler := busy(), odd):
            carry_on(scheduler)


def self_containing():
    tree = {}
    tree["again"] = tree
    return tree


@pytest.mark.parametrize(
    ("error", "named", "call"),
    [
        (InvalidValueError, "0", lambda s: Job("job", 0)),
        (InvalidValueError, "-3", lambda s: Job("job", -3)),
        (InvalidValueError, str(2**70), lambda s: Job("job", 2**70)),
        (InvalidValueError, "slice_size", lambda s: Job("job", 4, slice_size=0)),
        (InvalidValueError, "5", lambda s: Job("job", 4, min_nodes=5)),
        (InvalidValueError, "gpus", lambda s: Job("job")),
        (InvalidValueError, "gpus", lambda s: Job("job", 1, gpus=1)),
        (InvalidValueError, "(?i)nan", lambda s: Job("job", 1, duration_s=math.nan)),
        (InvalidValueError, "empty", lambda s: Job("", 1)),
        (InvalidValueError, "racks", lambda s: Job("job", 1, racks=[])),
        (InvalidTypeError, "1.5", lambda s: Job("job", 1.5)),
        (InvalidTypeError, "True", lambda s: Job("job", True)),
        (InvalidTypeError, "'no'", lambda s: Job("job", 1, preemptible="no")),
        (InvalidTypeError, "rack-0", lambda s: Job("job", 1, racks="block-0/rack-0")),
        (InvalidTypeError, "priority", lambda s: Job("job", 1).replace(priorty=1)),
        (InvalidValueError, "-1", lambda s: Policy(spares=-1)),
        (InvalidValueError, "poled", lambda s: Policy(spares="poled")),
        (InvalidValueError, "3601", lambda s: Policy(eviction_grace_s=3601)),
        (InvalidValueError, "128", lambda s: Policy(spares=128)),
        (InvalidValueError, "risk", lambda s: Policy(risk=0)),
        (InvalidValueError, "risk", lambda s: Policy(risk=1)),
        (InvalidValueError, "checkpoint_wait_s", lambda s: Policy(checkpoint_wait_s=-1)),
        (InvalidValueError, "gpus_per_node", lambda s: Topology({"a": ["x"]}, gpus_per_node=17)),
        (InvalidValueError, "row", lambda s: Topology({"a": {"b": ["x"]}}, levels=["row"] * 2)),
        (InvalidValueError, "empty", lambda s: Topology({"a": ["x"]}, levels=[""])),
        (InvalidValueError, "no nodes", lambda s: Topology({"a": []})),
        (InvalidValueError, "racks_per_block", lambda s: Topology.nvl72(1, racks_per_block=0)),
        (InvalidValueError, "slice_size", lambda s: s.capacity(0)),
        (InvalidValueError, "twice", lambda s: Topology({"a": ["twice"], "b": ["twice"]})),
        (InvalidValueError, "deep", lambda s: Topology({"a": ["x"], "b": {"deep": ["y"]}})),
        (InvalidValueError, "128", lambda s: Topology({"a": map(str, count())})),
        (InvalidValueError, "levels", lambda s: Topology(self_containing())),
        (InvalidValueError, "no nodes", lambda s: Topology({})),
        (InvalidValueError, "rack_size", lambda s: Topology({"a": ["x", "y"]}, rack_size=1)),
        (InvalidValueError, "rack_size", lambda s: Topology({"a": ["x"]}, rack_size=repeat(1))),
        (InvalidValueError, str(10**9), lambda s: Topology.nvl72(10**9)),
        (InvalidTypeError, "xyz", lambda s: Topology({"a": "xyz"})),
        (InvalidValueError, "9", lambda s: s.advance(9)),
        (InvalidValueError, "9", lambda s: s.cycle(9)),
        (InvalidValueError, "inf", lambda s: s.cycle(math.inf)),
        (InvalidValueError, "7", lambda s: s.resize("train", 7)),
        (InvalidValueError, "task", lambda s: s.resize("task", 2)),
        (InvalidValueError, "new", lambda s: s.adopt(Job("new", 2), ["r2-n00"])),
        (InvalidValueError, "r2-n00", lambda s: s.adopt(Job("new", 2), ["r2-n00"] * 2)),
        (InvalidValueError, "twice", lambda s: s.adopt(Job("x", 2, slice_size=1), ["r2-n00"] * 2)),
        (InvalidValueError, "4", lambda s: s.adopt(Job("new", gpus=1), ["r2-n00"], gpus=[4])),
        (InvalidValueError, "gpus", lambda s: s.adopt(Job("x", gpus=1), [None], gpus=repeat(0))),
        (UnknownNameError, "ghost", lambda s: s.release("ghost")),
        (UnknownNameError, "ghost", lambda s: s.jobs["ghost"]),
        (UnknownNameError, "ghost", lambda s: s.fail("r0-n00", "ghost")),
        (UnknownNameError, "aisle", lambda s: s.place(Job("new", 1, within="aisle"))),
        (UnknownNameError, "rack-9", lambda s: s.submit(Job("new", 1, racks=["rack-9"]))),
        (ConflictError, "train", lambda s: s.place(Job("train", 1))),
        (ConflictError, "queued", lambda s: s.place(Job("queued", 1))),
        (ConflictError, "train", lambda s: s.submit(Job("train", 1))),
    ],
)
def test_the_error_has_the_right_type_and_names_the_value(error, named, call):
    scheduler = busy()
    before = scheduler.snapshot()
    with pytest.raises(error, match=named):
        call(scheduler)
    assert scheduler.snapshot() == before


@pytest.mark.parametrize("name", ["名前", " ", "a\nb", "\0", "a/b", "None", "🙂" * 256, '"'])
def test_an_odd_name_comes_back_as_it_was_given(name):
    scheduler = Scheduler(Topology({"rack": [name, "spare"]}), Policy(spares=1))
    assert told(scheduler.place(Job(name, 1))) == [f"start {name}"]
    assert Scheduler.restore(scheduler.snapshot()).fail(name).actions[0].old == (name,)


def test_racks_whose_paths_would_read_alike_are_refused():
    with pytest.raises(InvalidValueError, match="a/b"):
        Topology({"a/b": {"c": ["x"]}, "a": {"b/c": ["y"]}})


def test_numpys_numbers_and_strings_are_accepted():
    scheduler = fleet(np.int64(2))
    scheduler.advance(np.float32(5))
    assert scheduler.place(Job(np.str_("train"), np.int32(16), movable=np.True_))
    assert told(scheduler.fail(*np.array(["r0-n00"]))) == ["swap train"]


def test_an_argument_may_call_the_scheduler_or_fail_while_it_is_read():
    scheduler = fleet(1)

    def seats():
        yield scheduler.node("r0-n00").name
        raise OSError("the host's own")

    with pytest.raises(OSError, match="the host's own"):
        scheduler.adopt(Job("train", 2), seats())
    assert not scheduler.jobs


def test_every_error_is_a_rackslice_error():
    errors = [getattr(rackslice, name) for name in rackslice.__all__ if name.endswith("Error")]
    assert all(issubclass(error, RacksliceError) for error in errors)


@pytest.mark.parametrize("call", ["release", "fail"])
def test_an_endless_unknown_name_is_not_repeated_in_full(call):
    with pytest.raises(UnknownNameError, match=r'is named "xé{511}"\.\.\.$'):
        getattr(Scheduler(Topology.nvl72(1)), call)("x" + "é" * 10**6)
