"""Maintenance windows: drains with a time by which the nodes must be empty."""

import math

import pytest

from rackslice import Group, InvalidValueError, Job, Scheduler, Topology
from tests.core.stories import fleet, nodes, put, racks_of, told

AT = 10_000


def with_window(racks, **policy):
    scheduler = fleet(racks, **policy)
    scheduler.drain(*nodes(scheduler, 0), at=AT)
    return scheduler


@pytest.mark.parametrize(
    ("fields", "fits"),
    [
        ({}, False),
        ({"duration_s": AT + 1}, False),
        ({"duration_s": AT}, True),
        ({"preemptible": True}, True),
    ],
)
@pytest.mark.parametrize("size", [{"nodes": 16}, {"gpus": 1}])
def test_until_then_the_nodes_take_borrowers_and_work_that_ends_in_time(size, fields, fits):
    scheduler = with_window(1)
    assert bool(scheduler.place(Job("job", **size, **fields))) is fits
    scheduler.audit()


def test_a_refusal_names_the_window():
    refusal = with_window(1).place(Job("long", 16)).refusal
    assert str(refusal).endswith("1 rack has a maintenance window before it would end")


def test_from_then_on_they_take_nothing():
    scheduler = with_window(1)
    scheduler.advance(AT)
    assert not scheduler.place(Job("guest", 1, preemptible=True))
    scheduler.undrain(*nodes(scheduler, 0))
    assert scheduler.place(Job("long", 16))


def test_a_rank_leaves_at_a_checkpoint_within_the_deadline_before_the_window():
    scheduler = fleet(1)
    scheduler.place(Job("train", 16))
    scheduler.drain("r0-n00", at=AT)
    assert "maintenance window in 10000 s" in str(scheduler.explain("train"))
    scheduler.advance(AT - 3601)
    assert told(scheduler.checkpointed("train")) == []
    scheduler.advance(AT - 3600)
    assert [(claim.kind, claim.since) for claim in scheduler.waiting()] == [("draining", 6400)]
    assert told(scheduler.checkpointed("train")) == ["swap train"]


@pytest.mark.parametrize("at", [100, AT])
def test_a_rank_with_no_checkpoint_leaves_at_the_window(at):
    scheduler = fleet(2)
    scheduler.place(Job("train", 16))
    scheduler.drain(*nodes(scheduler, 0), at=at)
    scheduler = Scheduler.restore(scheduler.snapshot())
    assert scheduler.next_due() == at
    assert told(scheduler.cycle(at - 1)) == []
    assert told(scheduler.cycle(at)) == ["move train"]
    assert scheduler.next_due() is None


def test_work_that_may_have_the_nodes_stays_until_the_window():
    scheduler = with_window(1)
    scheduler.place(Job("short", 8, duration_s=AT))
    scheduler.place(Job("guest", 8, preemptible=True))
    scheduler.advance(AT - 1)
    assert told(scheduler.checkpointed("guest")) == told(scheduler.cycle(AT - 1)) == []
    assert scheduler.waiting() == ()
    assert told(scheduler.cycle(AT)) == ["evict guest"]
    assert [claim.job for claim in scheduler.waiting()] == ["short"]


def test_a_short_job_passes_the_longer_ones_of_its_shape_onto_the_nodes():
    scheduler = with_window(1)
    scheduler.submit(Job("long", 16, duration_s=2 * AT))
    scheduler.submit(Job("short", 16, duration_s=AT / 2))
    assert told(scheduler.cycle(0)) == ["start short"]


def test_a_short_job_takes_the_nodes_that_others_may_not_have():
    scheduler = fleet(1)
    scheduler.drain("r0-n16", "r0-n17", at=AT)
    scheduler.place(Job("short", 2, duration_s=60))
    assert scheduler.nodes_of("short") == ("r0-n16", "r0-n17")


def test_a_slice_does_not_move_to_a_rack_that_it_would_have_to_leave():
    scheduler = with_window(2)
    scheduler.place(Job("train", 16))
    assert told(scheduler.fail(*nodes(scheduler, 1)[:3])) == ["stall train"]
    assert "maintenance window before it would end" in str(scheduler.explain("train"))
    assert told(scheduler.update(Job("train", 16, duration_s=AT))) == ["move train"]
    assert racks_of(scheduler, "train") == [0]


def test_a_later_drain_moves_the_window_and_a_plain_one_closes_the_nodes():
    scheduler = with_window(1)
    scheduler.drain(*nodes(scheduler, 0), at=2 * AT)
    assert scheduler.explain(Job("job", 4, duration_s=1.5 * AT))
    scheduler.drain(*nodes(scheduler, 0))
    assert not scheduler.explain(Job("job", 4, duration_s=1))


def test_only_a_failure_from_the_window_on_is_maintenance():
    scheduler = with_window(1)
    scheduler.fail("r0-n00")
    scheduler.advance(AT)
    scheduler.fail("r0-n01")
    assert [scheduler.node(node).failures for node in ("r0-n00", "r0-n01")] == [1, 0]


def test_a_node_that_leaves_and_returns_has_its_window():
    scheduler = Scheduler(Topology({"a": ["n1"], "b": ["n2"]}, rack_size=3))
    scheduler.drain("n1", at=AT)
    whole = scheduler.topology
    scheduler.set_topology(Topology({"b": ["n2"]}, rack_size=3))
    scheduler = Scheduler.restore(scheduler.snapshot())
    scheduler.set_topology(whole)
    assert not scheduler.explain(Job("long", 2, slice_size=1))
    assert scheduler.explain(Job("short", 2, slice_size=1, duration_s=AT))


@pytest.mark.parametrize("at", [-1, float("nan"), -math.inf, 1e19])
def test_a_time_that_is_none_is_an_error(at):
    scheduler = fleet(1)
    with pytest.raises(InvalidValueError, match="at must be from 0"):
        scheduler.drain("r0-n00", at=at)
    assert not scheduler.node("r0-n00").draining


def test_a_refusal_does_not_call_a_rack_with_a_window_unhealthy():
    scheduler = with_window(1)
    scheduler.place(Job("first", 8, duration_s=100))
    short, long = (scheduler.place(Job("next", 16, duration_s=s)).refusal for s in (100, None))
    assert str(short).endswith("0 fit: 1 rack is in use")
    assert str(long).endswith("0 fit: 1 rack has a maintenance window before it would end")


def running_into_a_window(racks, **fields):
    scheduler = fleet(racks)
    scheduler.place(Job("train", 16, **fields))
    scheduler.drain(*scheduler.topology.nodes, at=AT)
    return scheduler


@pytest.mark.parametrize("fields", [{}, {"slice_size": 8, "min_nodes": 8}, {"duration_s": 100}])
def test_a_job_that_must_leave_for_a_window_anyway_still_has_its_spares(fields):
    scheduler = running_into_a_window(2, **fields)
    assert list(scheduler.spares_of("train")) == list(nodes(scheduler, 0)[16:])
    decisions = [told(scheduler.fail(scheduler.nodes_of("train")[0])) for _ in range(3)]
    assert decisions == [["swap train"], ["swap train"], ["move train"]]
    scheduler.audit()


def test_it_takes_no_spare_that_it_would_have_to_leave_sooner():
    scheduler = running_into_a_window(1)
    scheduler.drain(*nodes(scheduler, 0)[16:], at=AT - 1)
    assert told(scheduler.fail(scheduler.nodes_of("train")[0])) == ["stall train"]
    assert told(scheduler.drain(nodes(scheduler, 0)[17], at=AT + 1)) == ["swap train"]


def test_it_moves_clear_of_the_window_if_it_can():
    scheduler = running_into_a_window(2)
    scheduler.undrain(*nodes(scheduler, 1))
    assert told(scheduler.fail(scheduler.nodes_of("train")[0])) == ["move train"]


@pytest.mark.parametrize("racks", [2, 80])
@pytest.mark.parametrize("fields", [{}, {"within": "block"}])
def test_small_jobs_do_not_starve_a_large_one_that_also_ends_in_time(racks, fields):
    scheduler = fleet(racks)
    scheduler.drain(*scheduler.topology.nodes, at=AT)
    for at in range(2 * racks):
        assert scheduler.place(Job(f"small-{at}", 8, duration_s=100 + 50 * (at % 2)))
    scheduler.submit(Job("large", 32, duration_s=1000, **fields))
    for at in range(4 * racks):
        scheduler.submit(Job(f"later-{at}", 8, duration_s=100))
    scheduler.cycle(0)
    for now, first in ((100, 0), (150, 1)):
        scheduler.advance(now)
        for at in range(first, 2 * racks, 2):
            scheduler.release(f"small-{at}")
        scheduler.cycle(now)
    assert scheduler.job("large").state == "running"
    scheduler.audit()


def test_a_reservation_is_given_up_once_its_job_could_not_end_in_time():
    scheduler = with_window(1)
    scheduler.place(Job("overdue", 8, duration_s=0))
    scheduler.advance(1)
    scheduler.submit(Job("large", 16, duration_s=AT - 1000))
    scheduler.submit(Job("small", 8, duration_s=2000))
    assert told(scheduler.cycle(1)) == []
    assert scheduler.next_due() == pytest.approx(1000)
    assert told(scheduler.cycle(scheduler.next_due())) == ["start small"]


def test_nothing_is_reserved_that_would_be_free_too_late():
    scheduler = with_window(1)
    scheduler.place(Job("first", 8, duration_s=2000))
    scheduler.submit(Job("large", 16, duration_s=AT - 1000))
    scheduler.submit(Job("small", 8, duration_s=5000))
    assert told(scheduler.cycle(0)) == ["start small"]


def test_a_job_that_has_lost_all_its_nodes_comes_back_before_the_window():
    scheduler = running_into_a_window(1)
    assert told(scheduler.fail(*nodes(scheduler, 0))) == ["stall train"]
    assert told(scheduler.repair(*nodes(scheduler, 0))) == ["swap train"]


@pytest.mark.parametrize(
    ("policy", "fields", "cleared"),
    [({"preempt": True}, {"priority": -1}, "evict"), ({"defrag": True}, {"movable": True}, "move")],
)
def test_a_window_keeps_no_stalled_job_from_the_rest_of_the_ladder(policy, fields, cleared):
    scheduler = fleet(3, **policy)
    put(scheduler, 0, "train", 16)
    put(scheduler, 1, "small", 1, **fields)
    put(scheduler, 2, "fixed", 1)
    scheduler.drain(*scheduler.topology.nodes, at=AT)
    actions = told(scheduler.fail(*nodes(scheduler, 0))) + told(scheduler.cycle(0))
    assert actions[-2:] == [f"{cleared} small", "move train"]
    scheduler.audit()


def test_nor_a_group_from_moving():
    scheduler = fleet(2)
    scheduler.place(Group("serve", [Job("prefill", 2), Job("decode", 8)], within="rack"))
    scheduler.drain(*scheduler.topology.nodes, at=AT)
    assert told(scheduler.fail(*nodes(scheduler, 0))) == ["move prefill", "move decode"]


@pytest.mark.parametrize(("later", "actions"), [(AT, []), (10 * AT, ["move train"])])
def test_in_a_rolling_maintenance_a_job_goes_to_a_rack_whose_turn_comes_later(later, actions):
    scheduler = running_into_a_window(2)
    scheduler.drain(*nodes(scheduler, 1), at=later)
    scheduler.advance(AT - 60)
    assert told(scheduler.checkpointed("train")) == actions


def test_a_sick_node_is_swapped_out_while_a_window_is_announced():
    scheduler = running_into_a_window(1, slice_size=8, min_nodes=8)
    scheduler.drain(scheduler.nodes_of("train")[0])
    assert told(scheduler.checkpointed("train")) == ["swap train"]


def test_a_node_that_need_never_be_empty_takes_nothing_and_loses_nothing():
    scheduler = fleet(2, drain_deadline_s=0)
    scheduler.place(Job("train", 16, min_nodes=8, slice_size=8))
    held, (first, second) = scheduler.nodes_of("train"), scheduler.spares_of("train")
    scheduler.drain(*set(scheduler.topology.nodes) - {second}, at=math.inf)
    scheduler = Scheduler.restore(scheduler.snapshot())

    assert not scheduler.checkpointed("train").actions
    assert not scheduler.cycle(1e9).actions
    assert not scheduler.waiting()
    assert "may stay" in str(scheduler.explain("train"))
    assert not scheduler.explain(Job("borrower", 2, preemptible=True))
    assert not scheduler.explain(Job("short", 2, duration_s=1))

    scheduler.drain(held[3])
    (swap,) = scheduler.cycle(1e9).actions
    assert (swap.old, swap.new) == ((held[3],), (second,))
    scheduler.undrain(first)
    assert scheduler.explain(Job("borrower", 1, preemptible=True)).nodes == (first,)
    scheduler.audit()


@pytest.mark.parametrize("now", [0, 10_000])
def test_a_plain_drain_does_not_put_off_a_nearer_window(now):
    scheduler = fleet(2)
    scheduler.cycle(now)
    scheduler.place(Job("train", 16))
    scheduler.drain("r0-n00", at=now + 100)
    scheduler.drain("r0-n00")
    scheduler = Scheduler.restore(scheduler.snapshot())
    assert told(scheduler.cycle(now + 99)) == []
    assert told(scheduler.cycle(now + 100)) == ["swap train"]
