"""A claim holds back what it needs, and no more."""

import pytest

from rackslice import Job
from tests.core.stories import fleet, idle, nodes, path, put, racks_of, states, told


def test_a_claim_for_four_nodes_leaves_the_rest_of_the_rack_to_others():
    scheduler = fleet(2)
    put(scheduler, 1, "old", 16, duration_s=100)
    scheduler.submit(Job("head", 8, slice_size=4, spread=True))
    scheduler.submit(Job("twelve", 12))
    scheduler.submit(Job("one-too-many", 1))
    assert told(scheduler.cycle(0)) == ["start twelve"]
    scheduler.release("old")
    assert told(scheduler.cycle(100)) == ["start head", "start one-too-many"]


@pytest.mark.parametrize(("ending", "started"), [(8, ["start later"]), (2, [])])
def test_free_nodes_are_held_only_if_the_job_that_ends_leaves_too_few(ending, started):
    scheduler = fleet(1)
    put(scheduler, 0, "ending", ending, duration_s=100)
    put(scheduler, 0, "lasting", 14 - ending, duration_s=9000)
    scheduler.submit(Job("head", 4))
    scheduler.submit(Job("later", 2))
    assert told(scheduler.cycle(0)) == started
    scheduler.release("ending")
    assert told(scheduler.cycle(100)) == ["start head"]


def half_used(duration_s):
    """Every node has a task of two GPUs, and a job that needs a whole one waits."""
    scheduler = fleet(1)
    for node in nodes(scheduler, 0)[:16]:
        scheduler.adopt(Job(f"on-{node}", gpus=2, duration_s=duration_s), [node], gpus=[0, 1])
    scheduler.submit(Job("whole", 1))
    return scheduler


@pytest.mark.parametrize("duration_s", [None, 100])
def test_a_task_passes_a_job_that_waits_for_a_whole_node(duration_s):
    scheduler = half_used(duration_s)
    scheduler.submit(Job("task", gpus=1))
    assert told(scheduler.cycle(0)) == ["start task"]


@pytest.mark.parametrize("duration_s", [None, 100])
def test_a_claim_for_one_node_holds_one_node(duration_s):
    scheduler = half_used(duration_s)
    for serial in range(32):
        scheduler.submit(Job(f"task-{serial}", gpus=1))
    assert len(told(scheduler.cycle(0))) == 30

    (held,) = (node for node in nodes(scheduler, 0)[:16] if scheduler.node(node).gpus_free)
    scheduler.release(f"on-{held}")
    assert told(scheduler.cycle(1)) == ["start whole"]


def test_a_job_for_the_whole_fleet_holds_nothing_while_one_node_is_unmanaged():
    scheduler = fleet(4)
    put(scheduler, 0, "foreign", 1, managed=False)
    scheduler.submit(Job("everything", 64))
    scheduler.submit(Job("later", 48))
    scheduler.submit(Job("last", 15))
    assert told(scheduler.cycle(0)) == ["start later", "start last"]


def waiting_for_a_rack(kind, scheduler):
    """The job "train" comes to need one more whole rack. Racks 0 and 1 have no room for others."""
    if kind == "shrunk":
        train = Job("train", 32, min_nodes=16)
        scheduler.adopt(train, nodes(scheduler, 0)[:16] + nodes(scheduler, 1)[:16])
    else:
        put(scheduler, 0, "train", 16)
        put(scheduler, 1, "bystander", 16)
    (scheduler.drain if kind == "draining" else scheduler.fail)(*nodes(scheduler, 0))
    assert told(scheduler.cycle(3600)) == []


@pytest.mark.parametrize("obstacle", ["repairs", "unmanaged work"])
@pytest.mark.parametrize("kind", ["stalled", "shrunk", "draining"])
def test_running_work_holds_nothing_in_a_rack_that_no_ending_job_would_clear(kind, obstacle):
    scheduler = fleet(3)
    if obstacle == "repairs":
        scheduler.fail(*idle(scheduler, 2)[:3])
    else:
        put(scheduler, 2, "foreign", 1, managed=False)
    waiting_for_a_rack(kind, scheduler)
    scheduler.submit(Job("later", 15))
    assert told(scheduler.cycle(3601)) == ["start later"]


def test_a_queued_job_holds_nothing_while_it_waits_for_repairs():
    scheduler = fleet(2)
    scheduler.fail(*idle(scheduler, 0)[:3])
    scheduler.submit(Job("head", 32))
    scheduler.submit(Job("later", 16))
    assert told(scheduler.cycle(0)) == ["start later"]


@pytest.mark.parametrize("kind", ["stalled", "shrunk", "draining"])
def test_running_work_holds_the_rack_that_it_waits_for(kind):
    scheduler = fleet(3)
    put(scheduler, 2, "old", 12, duration_s=5000)
    waiting_for_a_rack(kind, scheduler)
    scheduler.submit(Job("long", 2, duration_s=9000))
    scheduler.submit(Job("short", 2, duration_s=100))
    assert told(scheduler.cycle(3601)) == ["start short"]


@pytest.mark.parametrize(
    ("kind", "priority", "served"),
    [
        ("stalled", 0, "move train"),
        ("shrunk", 0, "grow train"),
        ("draining", 0, "move train"),
        ("shrunk", 1, "start earlier"),
        ("draining", 1, "start earlier"),
    ],
)
def test_running_work_comes_before_queued_work_of_its_own_priority(kind, priority, served):
    scheduler = fleet(3)
    put(scheduler, 2, "old", 16)
    scheduler.submit(Job("earlier", 16, priority=priority))
    waiting_for_a_rack(kind, scheduler)
    assert told(scheduler.release("old")) + told(scheduler.cycle(3601)) == ["stop old", served]


def test_a_claim_holds_up_nobody_in_racks_that_it_may_not_use():
    scheduler = fleet(2)
    put(scheduler, 0, "old", 12, duration_s=100)
    scheduler.submit(Job("head", 16, racks=[path(scheduler, 0)]))
    scheduler.submit(Job("later", 4))
    scheduler.cycle(0)
    assert states(scheduler)["head"] == "queued"
    assert racks_of(scheduler, "later") == [1]
