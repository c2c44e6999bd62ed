"""Which of several places that would all do is taken, and whose work gives way."""

import pytest

from rackslice import Job, Policy, Scheduler, Topology
from tests.core.stories import fleet, nodes, path, put, racks_of, told


def placed(scheduler, size, **fields):
    assert scheduler.place(Job("new", size, **fields))
    return racks_of(scheduler, "new")


def offend(scheduler, *names):
    for _ in range(scheduler.policy.repeat_failures):
        scheduler.fail(*names)
        scheduler.repair(*names)


def zones(*blocks_by_zone, **policy):
    """Each zone is a list of how many racks its blocks have."""

    def block(name, racks):
        return {f"r{r}": [f"{name}-{r}-{n}" for n in range(18)] for r in range(racks)}

    tree = {
        f"z{z}": {f"b{b}": block(f"{z}-{b}", racks) for b, racks in enumerate(blocks)}
        for z, blocks in enumerate(blocks_by_zone)
    }
    return Scheduler(Topology(tree), Policy(**policy))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda scheduler: scheduler.fail("r1-n00"),
        lambda scheduler: offend(scheduler, *nodes(scheduler, 1)[:3]),
        lambda scheduler: put(scheduler, 1, "eval", 3, preemptible=True),
    ],
    ids=["dead-spare", "offenders", "borrower"],
)
def test_of_two_blocks_that_hold_a_job_it_takes_the_one_whose_worst_rack_is_best(spoil):
    scheduler = fleet(4, racks_per_block=2)
    spoil(scheduler)
    assert placed(scheduler, 32) == [2, 3]


def test_the_healthiest_racks_of_a_very_large_block_are_found():
    scheduler = fleet(120, racks_per_block=120)
    scheduler.fail(*(nodes(scheduler, rack)[0] for rack in range(120) if rack not in (70, 110)))
    assert placed(scheduler, 32) == [70, 110]


def test_small_slices_go_to_the_block_where_they_break_no_whole_rack():
    scheduler = fleet(3, racks_per_block=2)
    put(scheduler, 0, "a", 4)
    put(scheduler, 1, "b", 4)
    assert set(placed(scheduler, 8, slice_size=4)) <= {0, 1}


def test_a_short_last_slice_takes_the_tightest_rack():
    scheduler = fleet(4)
    put(scheduler, 1, "a", 4)
    put(scheduler, 2, "b", 8)
    assert placed(scheduler, 24) == [0, 2]


def test_of_two_zones_that_hold_a_job_it_takes_the_one_where_it_spans_fewer_blocks():
    assert placed(zones([1, 1, 1, 1], [2, 2, 1]), 64) == [4, 5, 6, 7]


def test_the_last_zone_of_a_large_job_is_the_one_that_adds_fewest_blocks():
    assert placed(zones([4], [1, 1], [3]), 96) == [0, 1, 2, 3, 6, 7]


def test_a_job_that_must_spare_the_standby_still_takes_one_block():
    scheduler = fleet(6, racks_per_block=3, standby=3)
    for rack in (0, 3, 4):
        put(scheduler, rack, f"old-{rack}", 8)
    assert placed(scheduler, 16, slice_size=8) == [3, 4]


def test_a_slice_moves_to_the_healthiest_of_the_nearest_racks():
    scheduler = fleet(4)
    put(scheduler, 0, "train", 16)
    scheduler.fail("r1-n00", "r3-n00", *nodes(scheduler, 0))
    assert racks_of(scheduler, "train") == [2]


def test_a_slice_that_must_leave_its_block_goes_to_one_that_its_job_spans():
    scheduler = fleet(6, racks_per_block=2)
    scheduler.adopt(Job("train", 32), nodes(scheduler, 0)[:16] + nodes(scheduler, 4)[:16])
    scheduler.fail(*nodes(scheduler, 0), *nodes(scheduler, 1))
    assert racks_of(scheduler, "train") == [5, 4]


def test_a_slice_takes_the_rack_where_it_needs_fewest_repeat_offenders():
    scheduler = fleet(2)
    offend(scheduler, *nodes(scheduler, 0)[:5], *nodes(scheduler, 1)[:3])
    assert placed(scheduler, 16) == [1]


def test_a_slice_takes_the_rack_where_it_takes_back_fewest_lent_nodes():
    scheduler = fleet(2)
    put(scheduler, 0, "many", 9, preemptible=True)
    put(scheduler, 1, "few", 3, preemptible=True)
    assert placed(scheduler, 16) == [1]


def test_with_pooled_spares_single_nodes_keep_to_racks_of_their_own():
    scheduler = fleet(2, spares="pooled")
    put(scheduler, 0, "gang", 12)
    put(scheduler, 1, "singles", 4, slice_size=1)
    assert placed(scheduler, 1) == [1]


def test_a_borrower_takes_nodes_that_only_a_failure_takes_back_then_room_then_a_last_spare():
    scheduler = fleet(2)
    put(scheduler, 0, "small", 8)
    put(scheduler, 0, "lent", 2, preemptible=True)
    put(scheduler, 1, "train", 16)
    racks = []
    for number in range(10):
        scheduler.place(Job(f"eval-{number}", 1, preemptible=True))
        racks += racks_of(scheduler, f"eval-{number}")
    assert racks == [1, *[0] * 8, 1]


@pytest.mark.parametrize("fields", [{}, {"racks": ["block-0/rack-0", "block-0/rack-1"]}])
def test_a_borrower_and_protected_work_fill_equal_racks_from_opposite_ends(fields):
    scheduler = fleet(2)
    scheduler.place(Job("eval", 8, preemptible=True, **fields))
    assert racks_of(scheduler, "eval") == [1]


def test_a_borrower_takes_a_reserve_node_before_the_room_of_a_tighter_rack():
    scheduler = fleet(2)
    put(scheduler, 0, "small", 8)
    put(scheduler, 0, "lent", 8, preemptible=True)
    put(scheduler, 1, "train", 14)
    assert placed(scheduler, 1, preemptible=True) == [1]


def test_a_borrower_of_several_slices_leaves_a_slices_last_idle_spare():
    scheduler = fleet(2)
    put(scheduler, 0, "train", 16)
    assert placed(scheduler, 3, slice_size=1, preemptible=True) == [0, 1, 1]


def test_a_borrowing_task_opens_the_node_on_probation():
    scheduler = fleet(1)
    scheduler.fail("r0-n05")
    scheduler.repair("r0-n05")
    assert scheduler.explain(Job("eval", gpus=1, preemptible=True)).nodes == ("r0-n05",)


@pytest.mark.parametrize("fields", [{}, {"racks": ["block-0/rack-0"]}])
def test_a_task_joins_a_sound_node_before_a_tighter_repeat_offender(fields):
    scheduler = fleet(1)
    offend(scheduler, "r0-n00")
    scheduler.adopt(Job("a", gpus=3), ["r0-n00"])
    scheduler.adopt(Job("b", gpus=1), ["r0-n05"])
    assert scheduler.explain(Job("new", gpus=1, **fields)).nodes == ("r0-n05",)


def test_a_task_joins_the_node_where_it_evicts_nobody():
    scheduler = fleet(1)
    scheduler.adopt(Job("a", gpus=2), ["r0-n00"])
    scheduler.adopt(Job("eval", gpus=2, preemptible=True), ["r0-n00"])
    scheduler.adopt(Job("b", gpus=1), ["r0-n01"])
    assert told(scheduler.place(Job("new", gpus=2))) == ["start new"]
    assert scheduler.nodes_of("new") == ("r0-n01",)


def test_a_task_opens_a_sound_node_rather_than_join_a_repeat_offender():
    scheduler = fleet(1)
    offend(scheduler, "r0-n00")
    scheduler.adopt(Job("old", gpus=2), ["r0-n00"])
    scheduler.place(Job("new", gpus=2))
    assert scheduler.nodes_of("new") != ("r0-n00",)


@pytest.mark.parametrize("fields", [{"nodes": 1}, {"gpus": 4}])
def test_a_sound_node_is_taken_back_before_an_offender_whose_borrower_loses_less(fields):
    scheduler = fleet(1)
    offend(scheduler, "r0-n16")
    put(scheduler, 0, "train", 15)
    scheduler.fail("r0-n15")
    scheduler.adopt(Job("old", 1, preemptible=True), ["r0-n17"])
    scheduler.advance(1000)
    scheduler.adopt(Job("young", 1, preemptible=True), ["r0-n16"])
    assert told(scheduler.place(Job("new", **fields))) == ["evict old", "start new"]


def test_a_cheap_borrower_stays_if_a_large_one_must_go_anyway():
    scheduler = fleet(1, spares=0)
    put(scheduler, 0, "large", 17, preemptible=True)
    scheduler.advance(1000)
    put(scheduler, 0, "cheap", 1, preemptible=True)
    assert told(scheduler.place(Job("new", 4))) == ["evict large", "start new"]


def test_one_large_borrower_goes_if_it_loses_less_than_the_small_ones_together():
    scheduler = fleet(1, spares=0)
    put(scheduler, 0, "train", 10)
    for number in range(4):
        put(scheduler, 0, f"small-{number}", 1, preemptible=True)
    scheduler.advance(500)
    put(scheduler, 0, "large", 4, slice_size=2, preemptible=True)
    scheduler.advance(1500)
    assert told(scheduler.place(Job("new", 4))) == ["evict large", "start new"]


def test_an_elastic_borrower_is_priced_by_the_slice_that_it_would_lose():
    scheduler = fleet(1, spares=0)
    put(scheduler, 0, "rigid", 6, preemptible=True)
    put(scheduler, 0, "elastic", 12, slice_size=4, min_nodes=4, preemptible=True)
    scheduler.advance(1000)
    assert told(scheduler.place(Job("new", 4))) == ["shrink elastic", "start new"]


def test_of_two_victims_alike_the_one_that_has_just_saved_goes():
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "unsaved", 8)
    put(scheduler, 1, "saved", 8)
    scheduler.advance(1000)
    scheduler.checkpointed("saved")
    assert told(scheduler.place(Job("urgent", 16, priority=1))) == ["evict saved", "start urgent"]


@pytest.mark.parametrize(("racks", "victim"), [([0, 1], "one"), ([0], "four")])
def test_a_task_preempts_the_fewest_gpus_in_the_racks_that_it_may_use(racks, victim):
    scheduler = fleet(2, preempt=True)
    for rack in (0, 1):
        put(scheduler, rack, f"high-{rack}", 15, priority=9)
    scheduler.adopt(Job("four", gpus=4), ["r0-n15"])
    scheduler.adopt(Job("three", gpus=3), ["r1-n15"])
    scheduler.adopt(Job("one", gpus=1), ["r1-n15"])
    urgent = Job("urgent", gpus=1, priority=1, racks=[path(scheduler, rack) for rack in racks])
    assert told(scheduler.place(urgent)) == [f"evict {victim}", "start urgent"]
