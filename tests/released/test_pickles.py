"""Every kind of value, pickled in the form that version 0.1.0 gave it, still opens.

The fixture was made by that version's Python. Its compiled classes were written as its `__reduce__`
methods say, and its scheduler is `snapshot-v1.bin`.
"""

import json
import pickle
from pathlib import Path

import pytest

from rackslice import ConflictError, Job, Policy, Scheduler, Topology

HERE = Path(__file__).parent
TRAIN = Job("train", 16, priority=3)


@pytest.fixture(scope="module")
def old():
    return pickle.loads((HERE / "pickles-0.1.0.bin").read_bytes())


def test_what_a_user_made(old):
    assert (old["topology"], old["racks"]) == (Topology.nvl72(2), Topology.nvl72(2).racks)
    assert (old["policy"], old["job"]) == (Policy(spares="pooled", standby=1), TRAIN)
    restored = Scheduler.restore((HERE.parent / "core" / "snapshot-v1.bin").read_bytes())
    assert old["scheduler"].snapshot() == restored.snapshot()


def test_what_a_scheduler_answered(old):
    (swap,) = old["decision"].actions
    assert (swap.kind, swap.job, swap.old, swap.by) == ("swap", "a", ("r0-n00",), None)
    assert old["refused"].refusal.to_dict()["reason"] == "fragmented"
    assert old["explanation"].to_dict()["nodes"] == ["r0-n01"]
    assert (old["defrag_plan"].job, old["defrag_plan"].restarted_nodes) == (TRAIN, 1)
    assert (old["job_status"].nodes, old["job_status"].group) == (("r0-n00",), None)
    assert old["node_status"].to_dict()["jobs"] == ["a"]
    assert (type(old["error"]), str(old["error"])) == (ConflictError, "in use")


def test_a_plan_gains_the_fields_that_it_lacked(old):
    plan = json.loads(json.dumps(old["plan"].to_dict()))
    assert (plan["racks"], plan["goal"], plan["risk"]) == (2, "risk", 0.01)
    assert plan["recommended"]["free_standby"] == plan["policy"]["standby"] == 1
    assert plan["recommended"]["working_nodes"] == pytest.approx(16, abs=0.01)
