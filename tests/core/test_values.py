"""The public names, and values that compare, copy and pickle."""

import copy
import json
import pickle
import subprocess
import sys

import pytest

import rackslice
from rackslice import Job, Policy, Scheduler, Topology
from tests.core.stories import fleet, put, rows, told

PUBLIC = """
    Action ActionKind AuditError Cause Claim ClaimKind ConflictError Decision DefragPlan
    Explanation Group InputFileError
    InvalidTypeError InvalidValueError Job JobState JobStatus NodeStatus Occupancy Plan Policy
    RacksliceError Reason Refusal Scheduler SnapshotError Topology UnknownNameError __version__
    plan read_policy read_snapshot read_topology simulate write_snapshot
"""


def test_the_public_names_are_these():
    """A released name stays for good, so adding one should be a decision."""
    assert set(rackslice.__all__) == set(PUBLIC.split())
    assert all(getattr(rackslice, name) for name in rackslice.__all__)
    assert set(rackslice.__all__) <= set(dir(rackslice))


def test_importing_and_deciding_load_no_numpy_click_or_adapter():
    program = """if True:
        import sys
        before = set(sys.modules)
        from rackslice import Job, Scheduler, Topology
        scheduler = Scheduler(Topology.nvl72(1))
        scheduler.place(Job("train", 16)).actions[0].kind, scheduler.jobs["train"]
        print(*set(sys.modules) - before)
    """
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    loaded = output.stdout.decode().split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"rackslice"}
    assert not [name for name in loaded if "kube" in name or "slurm" in name or "cli" in name]


def values():
    scheduler = fleet(2, spares="pooled", stall_timeout_s=5)
    job = Job("a", 4, slice_size=2, min_nodes=2, within="block", racks=["block-0/rack-0"])
    start = scheduler.place(job)
    put(scheduler, 1, "b", 1, movable=True)
    found = {
        "topology": Topology({"x": ["1"], "y": ["2"]}, gpus_per_node=8, rack_size=[3, 4]),
        "policy": scheduler.policy,
        "job": job,
        "decision": start,
        "action": start.actions[0],
        "kind": start.actions[0].kind,
        "refused": scheduler.place(Job("large", 32)),
        "refusal": scheduler.place(Job("large", 32)).refusal,
        "explanation": scheduler.explain(Job("small", 1)),
        "plan": scheduler.plan_defrag(Job("slice", 16)),
        "no plan": scheduler.plan_defrag(Job("large", 32)),
        "job status": scheduler.job("a"),
        "node status": scheduler.node("r0-n00"),
        "task": scheduler.place(Job("task", gpus=2, duration_s=1.5)),
        "nothing": scheduler.cycle(0),
    }
    return found | {"vanished": scheduler.set_topology(Topology({"other": ["z"]}))}


@pytest.mark.parametrize("name", values())
def test_a_value_compares_hashes_and_pickles_by_content(name):
    value = values()[name]
    copies = [pickle.loads(pickle.dumps(value, protocol)) for protocol in (0, 2, 5)]
    for other in [*copies, copy.copy(value), copy.deepcopy(value), values()[name]]:
        assert other == value
        assert (hash(other), bool(other)) == (hash(value), bool(value))
        assert (str(other), repr(other)) == (str(value), repr(value))
    assert all(value != other for key, other in values().items() if key != name)


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("job", "nodes"),
        ("policy", "spares"),
        ("action", "new"),
        ("plan", "job"),
        ("topology", "racks"),
    ],
)
def test_a_value_cannot_be_changed(name, field):
    with pytest.raises(AttributeError):
        setattr(values()[name], field, None)


def test_jobs_and_policies_print_as_the_code_that_makes_them():
    for value in values()["job"], values()["policy"]:
        assert eval(repr(value)) == value == type(value)(**value.to_dict())


def test_a_pickled_decision_does_not_carry_the_fleet():
    decision = fleet(2000).place(Job("small", 1))
    assert len(pickle.dumps(decision)) < 1000
    assert rows(pickle.loads(pickle.dumps(decision))) == rows(decision)


def test_a_scheduler_and_its_plan_pickle_together():
    scheduler = fleet(2)
    put(scheduler, 0, "a", 1, movable=True)
    put(scheduler, 1, "b", 2)
    other, plan = pickle.loads(pickle.dumps((scheduler, scheduler.plan_defrag(Job("train", 16)))))
    assert isinstance(other, Scheduler)
    assert told(other.apply(plan)) == ["move a", "start train"]
    assert "train" not in scheduler.jobs


def test_the_views_pickle():
    scheduler = fleet(1)
    scheduler.place(Job("train", 16))
    jobs, occupancy, racks = pickle.loads(
        pickle.dumps((scheduler.jobs, scheduler.occupancy(), scheduler.topology.racks))
    )
    assert (jobs, racks) == (scheduler.jobs, scheduler.topology.racks)
    assert occupancy.gpus_protected.sum() == 64


def test_an_error_pickles_with_its_message():
    with pytest.raises(KeyError) as caught:
        fleet(1).release("ghost")
    again = pickle.loads(pickle.dumps(caught.value))
    assert (type(again), str(again)) == (caught.type, str(caught.value))


def test_a_topology_keeps_its_input_order_and_names_its_levels():
    topology = Topology({"b": {"r": ["n9", "n1"]}, "a": {"r": ["n5"]}})
    assert list(topology.racks.items()) == [("b/r", ("n9", "n1")), ("a/r", ("n5",))]
    assert (topology.levels, topology.rack_sizes) == (("block", "rack"), (2, 2))
    assert Scheduler(topology).policy == Policy(spares=2, lend=True, standby=0, preempt=False)


def test_reading_a_decision_again_builds_nothing():
    decision = fleet(2).place(Job("train", 32))
    assert decision.actions is decision.actions
    assert decision.actions[0].new is decision.actions[0].new


def test_occupancies_compare_by_content():
    scheduler = fleet(2)
    empty = scheduler.occupancy()
    assert empty == scheduler.occupancy() == pickle.loads(pickle.dumps(empty))
    scheduler.place(Job("train", 16))
    assert empty != scheduler.occupancy()


def test_results_turn_into_plain_data():
    scheduler = Scheduler(Topology.nvl72(racks=1))
    start = {"kind": "start", "cause": "request", "job": "task", "ranks": [0], "old": [None]}
    start |= {"new": ["r0-n00"], "old_gpus": [], "new_gpus": [0, 1], "by": None}
    refusal = {"reason": "too_large", "needed": 2, "fit": 0}
    task = Job("task", gpus=2, avoid=["r0-n05"])
    expected = [
        (scheduler.place(task), {"actions": [start], "refusal": None}),
        (scheduler.place(Job("large", 32)), {"actions": [], "refusal": refusal}),
        (scheduler.explain(Job("large", 32)), {"nodes": [], "evicted": [], "refusal": refusal}),
    ]
    scheduler.submit(Job("waits", 16))
    expected.append((scheduler.waiting()[0], {"job": "waits", "kind": "queued", "since": 0.0}))
    for value, data in expected:
        assert repr(value.to_dict()) == repr(data)

    status = json.loads(json.dumps(scheduler.job("task").to_dict()))
    assert (Job(**status["job"]), status["state"], status["gpus"]) == (task, "running", [0, 1])
    assert scheduler.node("r0-n00").to_dict()["jobs"] == ["task"]
    assert list(scheduler.plan_defrag().to_dict()) == [
        "job",
        "actions",
        "restarted_nodes",
        "refusal",
    ]
