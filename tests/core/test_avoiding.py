"""Nodes that one job does not use: those of its `avoid`, and those that it has rejected."""

import pickle

import pytest

from rackslice import InvalidTypeError, Job, Reason, Scheduler, Topology, UnknownNameError
from tests.core.stories import fleet, idle, nodes, put, racks_of, states, told


def causes(decision):
    return [f"{action.kind} {action.job} for {action.cause}" for action in decision.actions]


def test_avoid_is_a_field_like_any_other():
    job = Job("train", 4, avoid=iter(["b", "a"]))
    assert job.avoid == ("b", "a")
    assert pickle.loads(pickle.dumps(job)) == Job(**job.to_dict()) == job != Job("train", 4)
    assert Job("train", 4, avoid=[]) == Job("train", 4)
    with pytest.raises(InvalidTypeError, match="avoid"):
        Job("train", 4, avoid="r0-n00")
    with pytest.raises(UnknownNameError, match="nowhere"):
        fleet(1).place(Job("train", 4, avoid=["nowhere"]))


def test_avoided_nodes_are_neither_given_nor_spares_and_are_left_to_others():
    scheduler = fleet(1)
    scheduler.place(Job("train", 8, avoid=["r0-n00", "r0-n17"]))
    assert scheduler.nodes_of("train") == nodes(scheduler, 0)[1:9]
    assert scheduler.spares_of("train") == nodes(scheduler, 0)[9:17]
    scheduler.place(Job("other", 1))
    assert scheduler.nodes_of("other") == ("r0-n00",)


def test_a_slice_takes_the_rack_with_the_most_spares_that_it_may_use():
    scheduler = fleet(2)
    scheduler.place(Job("train", 16, avoid=["r0-n17"]))
    assert racks_of(scheduler, "train") == [1]


def test_a_task_does_not_join_a_node_that_it_avoids():
    scheduler = fleet(1)
    scheduler.place(Job("first", gpus=1))
    scheduler.place(Job("second", gpus=1, avoid=["r0-n00"]))
    assert scheduler.nodes_of("second") == ("r0-n01",)


def test_a_refusal_and_a_stall_name_the_avoided_nodes():
    scheduler = fleet(2)
    put(scheduler, 1, "train", 16, avoid=["r1-n16", "r1-n17", *nodes(scheduler, 0)])
    refusal = scheduler.place(Job("next", 16, avoid=nodes(scheduler, 0)[:3])).refusal
    assert refusal.reason is Reason.NO_CAPACITY
    assert "1 rack has room only with nodes that it avoids" in str(refusal)
    assert told(scheduler.fail("r1-n00")) == ["stall train"]
    assert "apart from 20 free nodes that it avoids" in str(scheduler.explain("train"))


def test_a_job_that_avoids_too_much_ever_to_fit_is_not_queued():
    scheduler = fleet(1)
    job = Job("train", 16, avoid=nodes(scheduler, 0)[:3])
    assert scheduler.submit(job).refusal.reason is Reason.TOO_LARGE
    assert scheduler.submit(job.replace(avoid=None))
    assert scheduler.update(job).refusal.reason is Reason.TOO_LARGE


def test_a_swap_evicts_a_borrower_rather_than_take_an_avoided_node():
    scheduler = fleet(1)
    put(scheduler, 0, "train", 16, avoid=["r0-n17"])
    put(scheduler, 0, "borrower", 1, preemptible=True)
    assert told(scheduler.fail("r0-n00")) == ["evict borrower", "swap train"]


def test_nobody_is_preempted_for_nodes_that_the_job_avoids():
    scheduler = fleet(1, preempt=True, spares=0)
    put(scheduler, 0, "small", 2)
    put(scheduler, 0, "large", 16)
    urgent = Job("urgent", 2, priority=1, avoid=["r0-n00"])
    assert told(scheduler.place(urgent)) == ["evict large", "start urgent"]


def test_a_job_is_not_moved_to_nodes_that_it_avoids():
    scheduler = fleet(3)
    put(scheduler, 0, "small", 1, movable=True, avoid=nodes(scheduler, 1))
    put(scheduler, 1, "tight", 15)
    put(scheduler, 2, "loose", 8)
    scheduler.apply(scheduler.plan_defrag(Job("train", 16)))
    assert racks_of(scheduler, "small") == [2]


def test_a_standby_rack_counts_whether_or_not_a_new_job_avoids_it():
    scheduler = fleet(2, standby=1)
    assert scheduler.place(Job("first", 16, avoid=nodes(scheduler, 0)))
    refusal = scheduler.place(Job("second", 4, avoid=nodes(scheduler, 0)[:3])).refusal
    assert refusal.reason is Reason.STANDBY


def test_a_job_reserves_where_it_can_run_and_holds_up_nobody_elsewhere():
    scheduler = fleet(2)
    put(scheduler, 0, "soon", 12, duration_s=100)
    put(scheduler, 1, "late", 12, duration_s=200)
    scheduler.submit(Job("gang", 16, avoid=nodes(scheduler, 0)[:3]))
    scheduler.submit(Job("first", 4))
    scheduler.submit(Job("second", 4))
    assert told(scheduler.cycle(0)) == ["start first"]
    assert racks_of(scheduler, "first") == [0]


def test_update_changes_what_a_job_avoids_and_leaves_it_on_its_nodes():
    scheduler = fleet(1)
    job = put(scheduler, 0, "train", 16)
    assert told(scheduler.update(job.replace(avoid=nodes(scheduler, 0)))) == []
    assert told(scheduler.fail("r0-n00")) == ["stall train"]
    assert told(scheduler.update(job)) == ["swap train"]


def test_an_avoided_node_that_leaves_the_topology_is_avoided_when_it_returns():
    scheduler = Scheduler(whole := Topology({"rack": [f"n{n}" for n in range(6)]}))
    scheduler.place(job := Job("train", 2, avoid=["n2"]))
    scheduler.set_topology(Topology({"rack": ["n0", "n1", "n3", "n4", "n5"]}))
    assert scheduler.adopt(job, ["n0", "n1"])
    assert scheduler.update(job.replace(priority=1))
    scheduler.set_topology(whole)
    assert scheduler.spares_of("train") == ("n3", "n4", "n5")


def test_a_rejected_rank_climbs_the_ladder():
    scheduler = fleet(3)
    scheduler.place(Job("train", 32, min_nodes=16))
    steps = [scheduler.reject("train", scheduler.nodes_of("train")[0]) for _ in range(9)]
    kinds = "swap swap move swap swap shrink swap swap stall"
    assert [causes(step) for step in steps] == [
        [f"{kind} train for rejection"] for kind in kinds.split()
    ]


def test_a_rejected_node_has_no_mark_and_goes_to_another_job_once_it_is_left():
    scheduler = fleet(2, spares=0)
    put(scheduler, 0, "urgent", 17, slice_size=17, priority=1)
    put(scheduler, 0, "picky", 1)
    put(scheduler, 1, "other", 17, slice_size=17)
    assert told(scheduler.fail("r0-n00")) == ["stall urgent"]
    assert causes(scheduler.reject("picky", "r0-n17")) == [
        "move picky for rejection",
        "swap urgent for failure",
    ]
    status = scheduler.node("r0-n17")
    assert (status.jobs, status.failed, status.failures) == (("urgent",), False, 0)


def test_rejecting_a_shared_node_leaves_its_other_tasks_alone():
    scheduler = fleet(1)
    scheduler.place(Job("stays", gpus=1))
    scheduler.place(Job("leaves", gpus=1))
    assert causes(scheduler.reject("leaves", "r0-n00")) == ["swap leaves for rejection"]
    assert scheduler.node("r0-n00").jobs == ("stays",)
    assert scheduler.waiting() == ()


def test_an_evicted_borrower_keeps_off_the_node_and_holds_up_none_of_its_like():
    scheduler = fleet(1)
    put(scheduler, 0, "train", 16)
    scheduler.fail("r0-n17")
    for name in ("first", "second"):
        scheduler.submit(Job(name, 1, preemptible=True))
    assert told(scheduler.cycle(0)) == ["start first"]
    assert causes(scheduler.reject("first", "r0-n16")) == ["evict first for rejection"]
    assert told(scheduler.cycle(1)) == ["start second"]


def stalled_by_rejections(restate):
    scheduler = fleet(1, probation_s=1000)
    put(scheduler, 0, "train", 16)
    scheduler.advance(50)
    assert told(scheduler.reject("train", "r0-n00", "r0-n16", "r0-n17")) == ["stall train"]
    return restate(scheduler)


def restored(scheduler):
    return Scheduler.restore(scheduler.snapshot())


def reshaped(scheduler):
    scheduler.set_topology(Topology({"renamed": nodes(scheduler, 0)[::-1]}))
    return scheduler


@pytest.mark.parametrize("restate", [lambda same: same, restored, reshaped])
def test_a_rejection_lasts_for_the_probation(restate):
    scheduler = stalled_by_rejections(restate)
    assert told(scheduler.cycle(1049)) == []
    assert scheduler.next_due() == 1050
    assert told(scheduler.cycle(1050)) == ["swap train"]


def test_a_rejection_ends_with_a_repair_of_the_node():
    scheduler = stalled_by_rejections(restored)
    assert told(scheduler.repair("r0-n05")) == []
    assert told(scheduler.repair("r0-n17")) == ["swap train"]
    assert scheduler.nodes_of("train")[0] == "r0-n17"


def test_a_rejection_ends_with_its_job():
    scheduler = stalled_by_rejections(restored)
    scheduler.release("train")
    assert scheduler.place(Job("train", 16))


def test_unmanaged_work_stays_on_a_node_that_it_rejects():
    scheduler = fleet(1)
    put(scheduler, 0, "foreign", 1, managed=False)
    assert told(scheduler.reject("foreign", "r0-n00")) == []
    assert states(scheduler) == {"foreign": "running"}


@pytest.mark.parametrize("arguments", [("nobody", "r0-n00"), ("train", "r0-n00", "nowhere")])
def test_a_bad_rejection_changes_nothing(arguments):
    scheduler = fleet(1)
    put(scheduler, 0, "train", 16)
    with pytest.raises(UnknownNameError, match=r"nobody|nowhere"):
        scheduler.reject(*arguments)
    assert idle(scheduler, 0) == ["r0-n16", "r0-n17"]


def test_a_stalled_slice_moves_once_another_has_taken_the_node_that_it_avoids():
    scheduler = fleet(2, spares=0)
    put(scheduler, 0, "picky", 1, avoid=["r1-n16"], priority=1)
    put(scheduler, 0, "full", 17, slice_size=17)
    put(scheduler, 1, "other", 16)
    assert told(scheduler.fail("r0-n00", "r1-n00")) == ["swap other", "move picky"]


def test_a_snapshot_keeps_any_list_of_avoided_nodes_and_a_run_of_them_takes_no_room():
    scheduler = Scheduler(Topology.nvl72(racks=100))
    every, bare = scheduler.topology.nodes, len(scheduler.snapshot())
    lists = every[1:], every[5:7], (every[9], *every[3:6], every[-1], every[7]), every[:20][::-1]
    for number, avoid in enumerate(lists):
        scheduler.submit(Job(str(number), 1, avoid=avoid))
    restored = Scheduler.restore(scheduler.snapshot())
    assert [status.job.avoid for status in restored.jobs.values()] == list(lists)
    assert len(scheduler.snapshot()) < bare + 1000
