"""The ladder, drains, and elastic jobs."""

import pytest

from rackslice import Cause, Job
from tests.core.stories import fleet, idle, nodes, path, put, racks_of, states, told


def test_a_repaired_node_becomes_a_spare_and_nothing_swaps_back():
    scheduler = fleet(1)
    scheduler.place(Job("train", 16))
    (swap,) = scheduler.fail("r0-n03").actions
    assert (swap.cause, swap.ranks, swap.old) == (Cause.FAILURE, (3,), ("r0-n03",))
    assert told(scheduler.repair("r0-n03")) == []
    assert "r0-n03" in scheduler.spares_of("train")


def test_nodes_given_together_never_swap_onto_one_another():
    scheduler = fleet(2)
    scheduler.place(Job("train", 16))
    assert told(scheduler.fail("r0-n00", "r0-n16", "r0-n17")) == ["move train"]


@pytest.mark.parametrize(
    ("movable", "outcome"), [(True, ["move neighbour", "swap train"]), (False, ["move train"])]
)
@pytest.mark.parametrize("failures", [3, 4])
def test_a_small_movable_neighbour_leaves_before_the_slice_does(movable, outcome, failures):
    scheduler = fleet(2)
    put(scheduler, 0, "train", 14)
    put(scheduler, 0, "neighbour", 2, movable=movable)
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:failures])) == outcome


def test_a_slice_moves_within_its_block_though_a_far_rack_is_healthier():
    scheduler = fleet(4, racks_per_block=2)
    put(scheduler, 2, "train", 16)
    scheduler.fail(*nodes(scheduler, 3)[:2])
    scheduler.fail(*nodes(scheduler, 2))
    assert racks_of(scheduler, "train") == [3]


def test_the_last_free_rack_goes_to_the_higher_priority():
    scheduler = fleet(3)
    put(scheduler, 0, "low", 16)
    put(scheduler, 1, "high", 16, priority=1)
    assert told(scheduler.fail(*nodes(scheduler, 0), *nodes(scheduler, 1))) == [
        "move high",
        "stall low",
    ]


def test_a_stalled_job_keeps_its_room_is_still_repaired_and_has_first_claim():
    scheduler = fleet(2, move_slices=False)
    scheduler.place(Job("train", 32))
    lost = scheduler.nodes_of("train")[:3]
    scheduler.fail(*lost)
    assert scheduler.nodes_of("train").count(None) == 3
    assert not scheduler.place(Job("squatter", 1))
    assert told(scheduler.fail(scheduler.nodes_of("train")[20])) == ["swap train"]

    (swap,) = scheduler.repair(lost[0]).actions
    assert (swap.kind, swap.ranks, swap.old) == ("swap", (0, 1, 2), (None,) * 3)
    assert states(scheduler) == {"train": "running"}


def test_a_release_rescues_a_stalled_job_in_the_same_call():
    scheduler = fleet(2)
    scheduler.place(Job("train", 16))
    scheduler.place(Job("other", 16))
    scheduler.fail(*scheduler.nodes_of("train")[:3])
    assert "stalled" in str(scheduler.explain("train"))
    assert told(scheduler.release("other")) == ["stop other", "move train"]


def test_someone_elses_work_is_never_repaired():
    scheduler = fleet(1)
    put(scheduler, 0, "foreign", 2, managed=False)
    scheduler.drain("r0-n01")
    assert told(scheduler.fail("r0-n00")) + told(scheduler.cycle(1e6)) == []
    assert scheduler.nodes_of("foreign") == ("r0-n00", "r0-n01")


def test_a_rank_leaves_a_draining_node_at_the_next_checkpoint():
    scheduler = fleet(1)
    scheduler.place(Job("train", 16))
    assert told(scheduler.drain("r0-n03")) + told(scheduler.cycle(100)) == []
    (swap,) = scheduler.checkpointed("train").actions
    assert (swap.kind, swap.cause, swap.old) == ("swap", Cause.DRAIN, ("r0-n03",))


def test_a_rank_leaves_at_the_deadline_which_a_repeated_drain_does_not_put_off():
    scheduler = fleet(1, drain_deadline_s=600)
    scheduler.place(Job("train", 16))
    scheduler.drain("r0-n03")
    scheduler.advance(500)
    scheduler.drain("r0-n03")
    assert told(scheduler.cycle(599)) == []
    assert told(scheduler.cycle(600)) == ["swap train"]


def test_a_rank_stays_on_a_draining_node_until_it_has_somewhere_to_go():
    scheduler = fleet(2)
    scheduler.place(Job("train", 16))
    scheduler.place(Job("other", 16))
    scheduler.drain(*nodes(scheduler, 0))
    assert told(scheduler.checkpointed("train")) + told(scheduler.cycle(1e6)) == []
    scheduler.release("other")
    assert told(scheduler.cycle(1e6)) == ["move train"]


def test_a_queued_job_takes_the_room_that_an_overdue_ranks_preemption_leaves_over():
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "leaving", 4, priority=1)
    put(scheduler, 1, "low", 16)
    scheduler.drain(*nodes(scheduler, 0))
    scheduler.submit(Job("urgent", 4, priority=1))
    assert told(scheduler.cycle(1e6)) == ["evict low", "move leaving", "start urgent"]


def test_a_drain_is_apart_from_failure_and_can_be_called_off():
    scheduler = fleet(1)
    scheduler.place(Job("train", 16))
    scheduler.drain("r0-n00", *idle(scheduler, 0))
    scheduler.fail("r0-n16")
    scheduler.repair("r0-n16")
    assert told(scheduler.fail("r0-n01")) == ["stall train"]
    assert told(scheduler.undrain("r0-n00", "r0-n16")) == ["swap train"]
    assert told(scheduler.cycle(1e6)) == []


def elastic(**policy):
    scheduler = fleet(3, **policy)
    scheduler.place(Job("train", 48, min_nodes=32))
    return scheduler


def test_the_top_slice_takes_over_the_ranks_of_a_lost_middle_one():
    scheduler = elastic()
    before = scheduler.nodes_of("train")
    (shrink,) = scheduler.fail(*before[:3]).actions
    assert shrink.ranks == (*range(16), *range(32, 48))
    assert shrink.old == before[:16] + before[32:]
    assert shrink.new == before[32:] + (None,) * 16
    assert scheduler.nodes_of("train") == before[32:] + before[16:32]


def test_a_shrunk_job_still_swaps_and_stalls_at_its_least_size():
    scheduler = elastic()
    scheduler.fail(*nodes(scheduler, 2))
    outcomes = [told(scheduler.fail(scheduler.nodes_of("train")[0])) for _ in range(3)]
    assert outcomes == [["swap train"], ["swap train"], ["stall train"]]


def flap(scheduler):
    """Lose the last rack and get it straight back."""
    assert told(scheduler.fail(*nodes(scheduler, 2))) == ["shrink train"]
    assert told(scheduler.repair(*nodes(scheduler, 2))) == []


def seconds_until_regrowth(scheduler):
    start = scheduler.now
    for wait_s in range(0, 100_000, 100):
        if actions := scheduler.cycle(start + wait_s).actions:
            assert [(a.kind, a.cause) for a in actions] == [("grow", Cause.REGROWTH)]
            return wait_s
    return None


def test_the_damper_doubles_while_a_job_flaps_and_forgets_after_a_calm():
    scheduler = elastic(regrow_after_s=600)
    waits = []
    for calm_s in [0] * 6 + [86_400]:
        scheduler.advance(scheduler.now + calm_s)
        flap(scheduler)
        waits.append(seconds_until_regrowth(scheduler))
    assert waits == [600, 1200, 2400, 4800, 9600, 9600, 600]


def test_a_job_that_reports_checkpoints_regrows_at_one():
    scheduler = elastic()
    flap(scheduler)
    scheduler.advance(100)
    assert told(scheduler.checkpointed("train")) == []
    assert told(scheduler.cycle(1000)) == []
    assert told(scheduler.checkpointed("train")) == ["grow train"]


def test_a_job_whose_checkpoints_stop_regrows_without_one():
    scheduler = elastic(checkpoint_wait_s=3000)
    flap(scheduler)
    scheduler.checkpointed("train")
    assert seconds_until_regrowth(scheduler) == 3000


def test_a_job_does_not_regrow_past_the_size_that_it_was_given():
    scheduler = elastic()
    assert told(scheduler.resize("train", 32)) == ["shrink train"]
    assert told(scheduler.cycle(1e6)) == []


def test_regrowth_takes_its_turn_after_a_queued_job_of_higher_priority():
    scheduler = elastic()
    flap(scheduler)
    scheduler.submit(Job("urgent", 16, priority=1))
    scheduler.advance(5000)
    assert told(scheduler.checkpointed("train")) == []
    assert told(scheduler.cycle(5000)) == ["start urgent"]


def test_regrowth_evicts_the_borrowers_in_its_way():
    scheduler = elastic()
    flap(scheduler)
    scheduler.place(Job("eval", 16, preemptible=True))
    assert told(scheduler.cycle(600)) == ["evict eval", "grow train"]


@pytest.mark.parametrize(
    ("fields", "policy", "cause"),
    [
        ({}, {"move_slices": False}, "no spare is free, and the policy moves no slice"),
        ({"within": "block"}, {}, "no spare is free and no other rack of its block has room"),
        (
            {"racks": ["block-0/rack-0", "block-0/rack-1"]},
            {},
            "no spare is free and no other rack that it is limited to has room",
        ),
    ],
)
def test_a_stall_beside_free_racks_is_explained(fields, policy, cause):
    scheduler = fleet(4, racks_per_block=2, **policy)
    scheduler.place(Job("train", 32, **fields))
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["stall train"]
    assert str(scheduler.explain("train")) == f"is stalled: 3 of its ranks have no node; {cause}"


def test_a_shrinking_job_stops_at_the_slice_whose_nodes_mend_another():
    scheduler = fleet(4, spares=0)
    scheduler.place(Job("train", 72, slice_size=9, min_nodes=9))
    lost = [*nodes(scheduler, 0)[::9], *nodes(scheduler, 2), *nodes(scheduler, 3)]
    assert told(scheduler.fail(*lost)) == ["shrink train"] * 5 + ["swap train"]
    assert len(scheduler.nodes_of("train")) == 27


@pytest.mark.parametrize(
    ("size", "outcome"), [(3, ["move neighbour", "swap train"]), (4, ["move train"])]
)
def test_a_neighbour_as_large_as_the_slice_is_not_moved_for_it(size, outcome):
    scheduler = fleet(2)
    put(scheduler, 0, "train", 4)
    put(scheduler, 0, "neighbour", size, movable=True)
    assert told(scheduler.fail("r0-n00", *idle(scheduler, 0))) == outcome


def test_the_ranks_that_have_a_spare_leave_their_draining_nodes_though_others_must_stay():
    scheduler = fleet(1)
    put(scheduler, 0, "train", 16)
    scheduler.drain("r0-n00", "r0-n01", "r0-n02")
    (swap,) = scheduler.checkpointed("train").actions
    assert swap.new == ("r0-n16", "r0-n17")


def test_explain_counts_what_a_stalled_job_lacks():
    scheduler = fleet(3)
    scheduler.place(Job("train", 48))
    assert str(scheduler.explain("train")) == "runs on 48 nodes in 3 racks"
    scheduler.fail(*scheduler.nodes_of("train")[:3])
    refusal = scheduler.explain("train").refusal
    assert (refusal.needed, refusal.fit) == (3, 2)
    assert "3 of its ranks" in str(refusal)

    assert "3 of its ranks" in str(refusal)


def test_a_neighbour_that_has_lost_a_node_elsewhere_is_moved_for_a_higher_job():
    scheduler = fleet(2)
    put(scheduler, 0, "train", 15, priority=1)
    scheduler.adopt(Job("small", 2, slice_size=1, movable=True), ["r0-n15", "r1-n00"])
    put(scheduler, 1, "fixed", 8)
    decision = scheduler.fail("r0-n00", "r0-n16", "r0-n17", "r1-n00")
    assert told(decision) == ["move small", "swap train", "swap small"]


def test_a_shrink_that_was_asked_for_is_no_flap():
    scheduler = elastic(regrow_after_s=600)
    flap(scheduler)
    seconds_until_regrowth(scheduler)
    scheduler.resize("train", 32)
    scheduler.advance(scheduler.now + 100)
    scheduler.adopt(scheduler.job("train").job.replace(nodes=48), scheduler.nodes_of("train"))
    assert seconds_until_regrowth(scheduler) == 500


@pytest.mark.parametrize(("calm_s", "wait_s"), [(1199, 1200), (1200, 600)])
def test_a_shrink_is_a_flap_until_twice_the_damper_has_passed(calm_s, wait_s):
    scheduler = elastic(regrow_after_s=600)
    flap(scheduler)
    seconds_until_regrowth(scheduler)
    scheduler.advance(scheduler.now + calm_s)
    flap(scheduler)
    assert seconds_until_regrowth(scheduler) == wait_s


def test_a_slice_moves_to_a_reserved_rack_rather_than_stall():
    scheduler = fleet(3)
    put(scheduler, 0, "train", 16)
    put(scheduler, 1, "old", 16)
    scheduler.submit(Job("urgent", 32, priority=9, racks=[path(scheduler, 1), path(scheduler, 2)]))
    assert told(scheduler.cycle(0)) == []
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["move train"]


@pytest.mark.parametrize(("priority", "first"), [(0, "move train"), (1, "start queued")])
def test_once_it_has_stalled_it_gives_way_to_a_higher_priority(priority, first):
    scheduler = fleet(2)
    put(scheduler, 0, "train", 16)
    put(scheduler, 1, "old", 16)
    scheduler.submit(Job("queued", 16, priority=priority))
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["stall train"]
    assert told(scheduler.release("old")) + told(scheduler.cycle(0)) == ["stop old", first]
