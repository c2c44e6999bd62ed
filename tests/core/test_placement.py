"""Where jobs go, and what a refusal or a dry run says."""

import pytest

from rackslice import Job, Policy, Reason, Scheduler, Topology
from tests.core.stories import fleet, idle, nodes, path, put, racks_of, told


def test_dead_nodes_spend_the_reserve_before_they_cost_room():
    scheduler = fleet(1)
    rooms = []
    for node in nodes(scheduler, 0)[:4]:
        scheduler.fail(node)
        rooms.append(scheduler.capacity(1))
    assert rooms == [16, 16, 15, 14]


def test_a_rack_that_lists_17_nodes_has_one_missing():
    tree = {"whole": [f"a{n}" for n in range(18)], "short": [f"b{n}" for n in range(17)]}
    scheduler = Scheduler(Topology(tree))
    assert scheduler.place(Job("first", 16))
    assert scheduler.place(Job("second", 16))
    assert [scheduler.spares_of(name) for name in scheduler.jobs] == [("a16", "a17"), ("b16",)]


def test_a_rack_of_128_nodes_is_used_to_its_last_node():
    names = [f"n{number}" for number in range(128)]
    scheduler = Scheduler(Topology({"rack": names}), Policy(spares=1))
    assert scheduler.place(Job("train", 127, slice_size=127))
    assert scheduler.fail("n64").actions[0].new == ("n127",)
    scheduler.audit()


def test_a_job_takes_one_block_rather_than_healthier_racks_in_two():
    scheduler = fleet(4, racks_per_block=2)
    put(scheduler, 0, "other", 16)
    scheduler.fail(*nodes(scheduler, 2)[:2], *nodes(scheduler, 3)[:2])
    scheduler.place(Job("train", 32))
    assert racks_of(scheduler, "train") == [2, 3]


def test_a_large_job_spans_the_fewest_blocks_with_its_ranks_in_their_order():
    scheduler = fleet(200, racks_per_block=8)
    for rack in range(200):
        if rack // 8 not in (5, 11, 23) and rack % 8 < 3:
            put(scheduler, rack, f"other-{rack}", 1)
    scheduler.place(Job("train", 24 * 16))
    assert [rack // 8 for rack in racks_of(scheduler, "train")] == [5] * 8 + [11] * 8 + [23] * 8


def test_a_small_slice_takes_the_tightest_rack():
    scheduler = fleet(4)
    for rack, size in [(1, 4), (2, 13), (3, 10)]:
        put(scheduler, rack, f"other-{rack}", size)
    scheduler.place(Job("small", 4))
    assert racks_of(scheduler, "small") == [3]


def test_spread_and_racks_limit_where_slices_go_and_where_they_move():
    scheduler = fleet(4)
    allowed = [path(scheduler, rack) for rack in (1, 2, 3)]
    scheduler.place(Job("serve", 8, slice_size=4, spread=True, racks=allowed))
    assert racks_of(scheduler, "serve") == [1, 2]
    assert told(scheduler.fail(*nodes(scheduler, 1))) == ["move serve"]
    assert told(scheduler.fail(*nodes(scheduler, 3))) == ["stall serve"]


def half_used(**policy):
    scheduler = fleet(4, racks_per_block=2, **policy)
    put(scheduler, 0, "a", 8)
    put(scheduler, 2, "b", 8)
    return scheduler


@pytest.mark.parametrize(
    ("job", "policy", "reason", "needed", "fit"),
    [
        (Job("job", 64), {}, Reason.NO_CAPACITY, 4, 2),
        (Job("job", 48), {}, Reason.FRAGMENTED, 3, 2),
        (Job("job", 32, within="block"), {}, Reason.NO_DOMAIN, 2, 1),
        (Job("job", 32), {"standby": 1}, Reason.STANDBY, 2, 1),
        (Job("job", 80), {}, Reason.TOO_LARGE, 5, 2),
        (Job("job", 17, slice_size=17), {}, Reason.TOO_LARGE, 1, 0),
        (Job("job", 2**23, slice_size=1), {}, Reason.TOO_LARGE, 2**23, 48),
        (Job("job", 2**23, slice_size=2**23), {}, Reason.TOO_LARGE, 1, 0),
        (Job("job", gpus=5), {}, Reason.TOO_LARGE, 1, 0),
    ],
)
def test_a_refusal_gives_its_reason_and_changes_nothing(job, policy, reason, needed, fit):
    scheduler = half_used(**policy)
    before = scheduler.snapshot()
    decision = scheduler.place(job)
    refusal = decision.refusal
    assert (bool(decision), decision.actions) == (False, ())
    assert (refusal.reason, refusal.needed, refusal.fit) == (reason, needed, fit)
    assert scheduler.explain(job).refusal == refusal
    assert scheduler.snapshot() == before


def test_a_refusal_counts_the_racks_by_what_rules_them_out():
    scheduler = fleet(12)
    scheduler.place(Job("pretrain", 7 * 16))
    scheduler.fail(*nodes(scheduler, 10)[:3], *nodes(scheduler, 11)[:3])
    assert str(scheduler.explain(Job("job", 64))).startswith(
        "needs 4 slices of 16 and 3 fit: 2 racks have too few healthy nodes, 7 are in use"
    )


def test_explain_names_the_nodes_and_the_victims():
    scheduler = fleet(1)
    scheduler.place(Job("eval", 4, preemptible=True))
    explanation = scheduler.explain(Job("train", 16))
    assert explanation.evicted == ("eval",)
    assert "eval" in str(explanation)
    assert scheduler.place(Job("train", 16)).actions[-1].new == explanation.nodes


def test_tasks_fill_a_node_before_they_open_another():
    scheduler = fleet(2)
    for number, gpus in enumerate([2, 3, 1, 2]):
        scheduler.place(Job(f"task-{number}", gpus=gpus))
    first, second = scheduler.nodes_of("task-0"), scheduler.nodes_of("task-1")
    assert first != second
    assert [(status.nodes, status.gpus) for status in scheduler.jobs.values()] == [
        (first, (0, 1)),
        (second, (0, 1, 2)),
        (second, (3,)),
        (first, (2, 3)),
    ]
    assert scheduler.capacity() == 1


def test_a_node_is_whole_again_when_its_last_task_ends():
    scheduler = fleet(1)
    scheduler.place(Job("a", gpus=1))
    scheduler.place(Job("b", gpus=2))
    (stop,) = scheduler.release("b").actions
    assert (stop.ranks, stop.old_gpus, stop.new_gpus) == ((0,), (1, 2), ())
    assert scheduler.capacity() == 0
    scheduler.release("a")
    assert scheduler.capacity() == 1


def test_every_task_of_a_failed_node_is_seen_to():
    scheduler = fleet(1)
    scheduler.adopt(Job("kept", gpus=2), ["r0-n00"])
    scheduler.adopt(Job("lent", gpus=1, preemptible=True), ["r0-n00"])
    assert told(scheduler.fail("r0-n00")) == ["evict lent", "swap kept"]
    assert len(scheduler.job("kept").gpus) == 2


def test_scattered_gpus_are_refused_as_fragmented():
    scheduler = Scheduler(Topology({"rack": ["a", "b"]}, gpus_per_node=8), Policy(spares=0))
    scheduler.place(Job("first", gpus=5))
    scheduler.place(Job("second", gpus=5))
    assert scheduler.place(Job("third", gpus=5)).refusal.reason is Reason.FRAGMENTED


def test_the_views_agree_with_one_another():
    scheduler = fleet(2)
    put(scheduler, 0, "train", 16)
    scheduler.adopt(Job("eval", gpus=3, preemptible=True), ["r0-n16"])
    scheduler.fail(*idle(scheduler, 1)[:3])
    scheduler.drain("r0-n17")

    occupancy = scheduler.occupancy()
    assert occupancy.rack.tolist() == [0] * 18 + [1] * 18
    assert occupancy.gpus_protected.tolist() == [4] * 16 + [0] * 20
    assert occupancy.gpus_borrowed.tolist() == [0] * 16 + [3] + [0] * 19
    assert occupancy.failed.nonzero()[0].tolist() == [18, 19, 20]
    assert occupancy.draining.nonzero()[0].tolist() == [17]
    assert (occupancy.reserve.tolist(), occupancy.room.tolist()) == ([2, 2], [0, 15])
    assert [scheduler.capacity(size) for size in (16, 15, 4, 1)] == [0, 1, 3, 15]
    assert scheduler.spares_of("train") == ("r0-n16",)
    node = scheduler.node("r0-n16")
    assert (node.rack, node.jobs, node.gpus_free) == ("block-0/rack-0", ("eval",), 1)


def test_jobs_is_a_live_view_in_order_of_arrival_that_cannot_be_written():
    scheduler = fleet(1)
    jobs = scheduler.jobs
    for name in "cab":
        scheduler.place(Job(name, 1))
    scheduler.release("c")
    scheduler.submit(Job("c", 1))
    assert (list(jobs), len(jobs), "a" in jobs, jobs.get("z")) == (["a", "b", "c"], 3, True, None)
    with pytest.raises(TypeError):
        jobs["z"] = jobs["a"]
    for name in jobs:
        scheduler.release(name)
    assert not jobs


def test_the_one_block_that_also_holds_a_short_last_slice_is_found_among_many():
    scheduler = fleet(100, racks_per_block=2)
    for rack in range(0, 100, 2):
        put(scheduler, rack, f"other-{rack}", 8 if rack == 98 else 16)
    assert scheduler.place(Job("train", 24))
    assert racks_of(scheduler, "train") == [99, 98]


def test_a_refusal_says_in_a_sentence_what_was_asked_and_what_is_in_the_way():
    def refusal(size, **fields):
        return str(scheduler.place(Job("new", size, **fields)).refusal)

    scheduler = fleet(6, racks_per_block=3)
    for rack in (0, 1, 3, 4):
        put(scheduler, rack, f"old-{rack}", 16)
    assert refusal(40, within="block") == (
        "needs 3 slices of 16 (the last of 8) in one block and 1 fits: 4 racks are in use"
    )
    assert refusal(32, within="block").endswith("; it would fit across several")
    scheduler.set_policy(Policy(standby=1))
    scheduler.fail(*nodes(scheduler, 2))
    assert refusal(16) == (
        "needs 1 slice of 16 and 0 fit: "
        "1 rack has too few healthy nodes, 4 are in use, 1 slice is kept on standby"
    )


@pytest.mark.parametrize(("gpus", "reason"), [(2, Reason.FRAGMENTED), (3, Reason.NO_CAPACITY)])
def test_a_task_is_refused_as_fragmented_only_if_enough_gpus_are_free(gpus, reason):
    scheduler = fleet(1)
    scheduler.place(Job("train", 14))
    for name in "ab":
        scheduler.place(Job(name, gpus=3))
    assert scheduler.place(Job("new", gpus=gpus)).refusal.reason is reason
