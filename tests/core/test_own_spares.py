"""Jobs that ask for their own reserve, for racks to themselves, or to be spread over a level."""

import pickle

import pytest

from rackslice import Group, InvalidValueError, Job, Reason, Scheduler, UnknownNameError
from tests.core.stories import fleet, idle, nodes, put, racks_of, states, told


def reserves(scheduler):
    return scheduler.occupancy().reserve.tolist()


@pytest.mark.parametrize("spares", [2, "pooled", "auto"])
def test_a_slice_of_18_runs_beside_training_with_its_spares(spares):
    scheduler = fleet(2, spares=spares)
    scheduler.place(Job("train", 16, spares=2))
    assert told(scheduler.place(Job("whole", 18, slice_size=18, spares=0))) == ["start whole"]
    assert reserves(scheduler) == [2, 0]
    assert not scheduler.place(Job("small", 1, spares=0))
    scheduler.audit()


def test_a_slice_of_18_is_refused_in_words_that_name_the_reserve():
    refusal = fleet(2).submit(Job("whole", 18, slice_size=18)).refusal
    assert refusal.reason is Reason.TOO_LARGE
    assert "each rack keeps a reserve of 2 spares" in str(refusal)


def test_a_stall_that_only_the_reserve_prolongs_says_so():
    scheduler = fleet(2)
    put(scheduler, 0, "whole", 18, slice_size=18)
    assert told(scheduler.fail("r0-n00")) == ["stall whole"]
    assert "only with its reserve of spares" in str(scheduler.explain("whole"))


@pytest.mark.parametrize(("resident", "size"), [(16, 2), (10, 8)])
def test_a_refusal_on_a_busy_fleet_names_the_reserve_only_if_it_is_in_the_way(resident, size):
    scheduler = fleet(1)
    scheduler.place(Job("old", resident))
    assert "reserve" in str(scheduler.place(Job("new", size)).refusal)
    assert "reserve" not in str(scheduler.place(Job("new", size + 1)).refusal)


def test_prefill_and_decode_workers_of_9_share_racks_beside_training():
    scheduler = fleet(4)
    assert scheduler.place(Job("train", 32))
    for name in ("prefill", "decode"):
        assert scheduler.place(Job(name, 18, slice_size=9, spares=0, spread=True))
    assert racks_of(scheduler, "prefill") == racks_of(scheduler, "decode") == [2, 3]
    assert reserves(scheduler) == [2, 2, 0, 0]


def test_a_rack_keeps_the_largest_reserve_that_a_resident_asks_for():
    scheduler = fleet(1)
    scheduler.place(Job("none", 4, spares=0))
    scheduler.place(Job("four", 4, spares=4))
    assert reserves(scheduler) == [4]
    assert not scheduler.place(Job("seven", 7, spares=0))
    scheduler.release("four")
    assert not scheduler.place(Job("plain", 13))
    assert scheduler.place(Job("rest", 14, spares=0))


def test_unmanaged_work_asks_for_no_reserve():
    scheduler = fleet(1)
    put(scheduler, 0, "foreign", 9, managed=False)
    assert not scheduler.place(Job("plain", 9))
    assert scheduler.place(Job("bare", 9, spares=0))


def test_a_task_does_not_raise_a_reserve_that_its_rack_cannot_keep():
    scheduler = fleet(1)
    scheduler.place(Job("most", 17, slice_size=17, spares=0))
    scheduler.place(Job("first", gpus=1, spares=0))
    assert not scheduler.place(Job("plain", gpus=1))
    assert scheduler.place(Job("second", gpus=1, spares=0))


def test_a_job_without_spares_moves_and_then_shrinks():
    scheduler = fleet(3)
    scheduler.place(Job("whole", 36, slice_size=18, min_nodes=18, spares=0))
    assert told(scheduler.fail("r0-n00")) == ["move whole"]
    assert told(scheduler.fail("r1-n00")) == ["shrink whole"]


def test_a_queued_slice_of_18_reserves_its_rack_and_starts():
    scheduler = fleet(1)
    scheduler.place(Job("old", 2))
    scheduler.submit(Job("whole", 18, slice_size=18, spares=0))
    scheduler.submit(Job("later", 2))
    assert told(scheduler.cycle(0)) == []
    scheduler.release("old")
    assert told(scheduler.cycle(1)) == ["start whole"]


def test_a_reservation_keeps_its_jobs_spares_from_work_that_wants_none():
    scheduler = fleet(1)
    scheduler.place(Job("old", 4, spares=0))
    scheduler.submit(Job("train", 16))
    scheduler.submit(Job("later", 2, spares=0))
    assert told(scheduler.cycle(0)) == []


def test_preemption_clears_the_neighbour_whose_reserve_is_in_the_way():
    scheduler = fleet(1, preempt=True)
    scheduler.place(Job("bare", 1, spares=0))
    scheduler.place(Job("needy", 1, spares=5))
    assert told(scheduler.place(Job("big", 16, spares=0, priority=1))) == [
        "evict needy",
        "start big",
    ]


def test_defragmentation_empties_a_rack_for_a_slice_of_18():
    scheduler = fleet(2)
    for rack in range(2):
        put(scheduler, rack, f"small-{rack}", 1, movable=True)
    plan = scheduler.plan_defrag(Job("whole", 18, slice_size=18, spares=0))
    assert told(scheduler.apply(plan)) == ["move small-0", "start whole"]


def test_no_other_job_is_ever_placed_in_an_exclusive_jobs_racks():
    scheduler = fleet(2)
    put(scheduler, 0, "neighbour", 16)
    put(scheduler, 1, "borrower", 1, preemptible=True)
    decision = scheduler.place(Job("alone", 4, exclusive=True))
    assert told(decision) == ["evict borrower", "start alone"]
    for job in (Job("gang", 4), Job("task", gpus=1), Job("guest", 4, preemptible=True)):
        assert not scheduler.place(job)
    assert "1 rack is held by an exclusive job" in str(scheduler.place(Job("gang", 4)).refusal)
    assert told(scheduler.fail(*nodes(scheduler, 0)[:16])) == ["stall neighbour"]
    scheduler.audit()


def test_a_stall_names_the_exclusive_rack_that_has_the_nodes():
    scheduler = fleet(2)
    scheduler.place(Job("train", 16))
    scheduler.place(Job("alone", 1, exclusive=True))
    scheduler.fail(*nodes(scheduler, 0)[:3])
    assert "an exclusive job holds it" in str(scheduler.explain("train"))
    assert told(scheduler.release("alone")) == ["stop alone", "move train"]


def test_an_exclusive_job_grows_and_moves_into_its_own_racks():
    scheduler = fleet(3)
    put(scheduler, 2, "other", 1)
    scheduler.place(Job("alone", 20, slice_size=4, exclusive=True))
    assert racks_of(scheduler, "alone") == [0, 0, 0, 0, 1]
    assert told(scheduler.resize("alone", 24)) == ["grow alone"]
    assert told(scheduler.fail(*nodes(scheduler, 0)[:3])) == ["move alone"]
    assert racks_of(scheduler, "alone") == [1, 0, 0, 0, 1, 1]


def test_an_exclusive_job_gets_its_rack_by_waiting_or_by_preemption():
    scheduler = fleet(1, preempt=True)
    scheduler.place(Job("old", 1))
    scheduler.submit(Job("alone", 2, exclusive=True))
    scheduler.submit(Job("later", 1))
    assert told(scheduler.cycle(0)) == []
    scheduler.update(Job("alone", 2, exclusive=True, priority=1))
    assert told(scheduler.cycle(1)) == ["evict old", "start alone"]


def test_an_exclusive_borrower_keeps_out_only_borrowers():
    scheduler = fleet(1)
    scheduler.place(Job("first", 4))
    assert scheduler.place(Job("alone", 2, preemptible=True, exclusive=True))
    assert not scheduler.place(Job("guest", 1, preemptible=True))
    assert told(scheduler.place(Job("second", 4))) == ["start second"]


def blocks_of(scheduler, name, per_block):
    return [rack // per_block for rack in racks_of(scheduler, name)]


def test_four_replicas_go_to_four_blocks_and_stay_apart():
    scheduler = fleet(8, racks_per_block=2)
    scheduler.place(Job("replicas", 8, slice_size=2, spread="block"))
    assert blocks_of(scheduler, "replicas", 2) == [0, 1, 2, 3]
    assert told(scheduler.fail(*nodes(scheduler, 0))) == ["move replicas"]
    assert racks_of(scheduler, "replicas")[0] == 1
    assert told(scheduler.fail(*nodes(scheduler, 1))) == ["stall replicas"]
    assert "no block without one of its slices" in str(scheduler.explain("replicas"))


def test_more_replicas_than_blocks_could_never_run():
    refusal = fleet(8, racks_per_block=2).submit(Job("j", 10, slice_size=2, spread="block")).refusal
    assert (refusal.reason, refusal.needed, refusal.fit) == (Reason.TOO_LARGE, 5, 4)


@pytest.mark.parametrize("racks", [6, 240])
def test_a_job_that_is_spread_over_blocks_preempts_once_in_each(racks):
    scheduler = fleet(racks, racks_per_block=racks // 3, preempt=True)
    for rack in range(racks):
        put(scheduler, rack, f"low-{rack}", 16)
    decision = scheduler.place(Job("replicas", 48, spread="block", priority=1))
    assert len(told(decision)) == 4
    assert blocks_of(scheduler, "replicas", racks // 3) == [0, 1, 2]


def test_a_queued_job_that_is_spread_over_blocks_reserves_a_rack_in_each():
    scheduler = fleet(4, racks_per_block=2)
    for rack in (2, 3):
        put(scheduler, rack, f"old-{rack}", 16)
    scheduler.submit(Job("replicas", 32, spread="block"))
    scheduler.submit(Job("later", 16))
    scheduler.submit(Job("last", 16))
    assert told(scheduler.cycle(0)) == ["start later"]
    scheduler.release("old-3")
    scheduler.cycle(1)
    assert states(scheduler)["replicas"] == "running"


def test_the_new_fields_are_checked_and_fixed():
    scheduler = fleet(2)
    with pytest.raises(InvalidValueError, match="spares must be from 0 to 15, not 16"):
        Job("j", 1, spares=16)
    with pytest.raises(UnknownNameError, match='no level is named "hall"'):
        scheduler.place(Job("j", 2, spread="hall"))
    job = Job("j", 2, spares=1, spread="block")
    scheduler.place(job)
    for field, value in (("spares", 0), ("exclusive", True), ("spread", True)):
        with pytest.raises(InvalidValueError, match=f"cannot change {field}"):
            scheduler.update(job.replace(**{field: value}))
    assert Scheduler.restore(scheduler.snapshot()).job("j").job == job == Job(**job.to_dict())


def test_auto_gives_spares_only_to_the_jobs_whose_stalls_are_dear():
    scheduler = fleet(68, spares="auto")
    scheduler.place(Job("large", 1008))
    assert len(scheduler.spares_of("large")) == 2 * 63
    assert set(reserves(scheduler)[:63]) == {2}
    for job in (
        Job("small", 16),
        Job("elastic", 32, min_nodes=16),
        Job("short", 32, duration_s=60),
    ):
        assert scheduler.place(job)
    assert reserves(scheduler)[63:] == [0] * 5
    assert scheduler.place(Job("filler", 2))
    assert not idle(scheduler, racks_of(scheduler, "filler")[0])


def test_auto_learns_that_a_fleet_hardly_fails():
    scheduler = fleet(64, spares="auto")
    for day in range(60):
        scheduler.advance(day * 86_400)
    scheduler = Scheduler.restore(scheduler.snapshot())
    scheduler.place(Job("large", 1024))
    assert set(reserves(scheduler)) == {0}


def test_a_slice_does_not_stall_for_its_automatic_spares():
    scheduler = fleet(50, spares="auto")
    scheduler.place(Job("train", 768))
    for rack in (48, 49):
        put(scheduler, rack, f"small-{rack}", 2)
    assert not scheduler.place(Job("own", 16, spares=2))
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["move train"]
    scheduler.audit()


def test_automatic_spares_never_keep_a_job_from_running():
    scheduler = fleet(48, spares="auto")
    assert scheduler.submit(Job("tail", 48 * 16 + 2))
    assert scheduler.submit(Group("g", [Job("train", 48 * 16), Job("head", 2)]))
    assert told(scheduler.cycle(0)) == ["start tail"]
    scheduler = pickle.loads(pickle.dumps(scheduler))
    scheduler.release("tail")
    assert told(scheduler.cycle(0)) == ["start train", "start head"]


def test_an_exclusive_borrower_gets_a_rack_from_which_protected_work_has_evicted_the_others():
    scheduler = fleet(1)
    scheduler.place(Job("first", 16, preemptible=True))
    scheduler.submit(Job("alone", 2, preemptible=True, exclusive=True))
    assert told(scheduler.cycle(0)) == []
    assert told(scheduler.place(Job("train", 16))) == ["evict first", "start train"]
    assert told(scheduler.cycle(0)) == ["start alone"]
