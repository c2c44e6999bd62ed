"""The built-in queue: order, backfill, time-outs, and why a job waits."""

import pytest

from rackslice import Cause, Job, Reason
from tests.core.stories import fleet, nodes, put, racks_of, states, told


def submit(scheduler, *jobs):
    for job in jobs:
        assert told(scheduler.submit(job)) == []


def test_jobs_start_by_priority_then_arrival_and_borrowers_last():
    scheduler = fleet(4)
    submit(
        scheduler,
        Job("borrower", 1, priority=99, preemptible=True),
        Job("first", 16),
        Job("second", 2),
        Job("urgent", gpus=1, priority=1),
    )
    decision = scheduler.cycle(0)
    assert [action.job for action in decision.actions] == ["urgent", "first", "second", "borrower"]
    assert {action.cause for action in decision.actions} == {Cause.ADMISSION}


def test_a_gang_waits_whole_and_starts_in_the_cycle_after_room_is_freed():
    scheduler = fleet(2)
    scheduler.place(Job("old", 16))
    submit(scheduler, Job("gang", 32))
    assert told(scheduler.cycle(0)) == []
    assert scheduler.nodes_of("gang") == ()
    assert told(scheduler.release("old")) == ["stop old"]
    assert told(scheduler.cycle(0)) == ["start gang"]


def test_releasing_the_head_lets_the_jobs_behind_it_start():
    scheduler = fleet(2)
    scheduler.place(Job("old", 16))
    submit(scheduler, Job("gang", 32), Job("small", 1))
    assert told(scheduler.cycle(0)) == []
    assert told(scheduler.release("gang")) == []
    assert told(scheduler.cycle(1)) == ["start small"]


@pytest.mark.parametrize(
    "job",
    [
        Job("wide", 17, slice_size=17),
        Job("many", 80),
        Job("local", 48, within="block"),
        Job("spread", 5, slice_size=1, spread=True),
        Job("task", gpus=5),
    ],
    ids=lambda job: job.name,
)
def test_a_job_that_could_never_fit_is_refused_rather_than_queued(job):
    scheduler = fleet(4, racks_per_block=2)
    assert scheduler.submit(job).refusal.reason is Reason.TOO_LARGE
    assert not scheduler.jobs


def test_a_job_that_waits_for_repairs_holds_nobody_up():
    scheduler = fleet(2)
    scheduler.fail(*nodes(scheduler, 0)[:3])
    submit(scheduler, Job("gang", 32), Job("small", 4))
    assert told(scheduler.cycle(0)) == ["start small"]


def behind_a_gang(**policy):
    """A gang waits for both racks, and the one in use will be free at 1,000 s."""
    scheduler = fleet(2, **policy)
    scheduler.place(Job("old", 16, duration_s=1000))
    submit(scheduler, Job("gang", 32))
    return scheduler


@pytest.mark.parametrize(
    ("duration_s", "starts"), [(500, True), (900, True), (901, False), (None, False)]
)
def test_backfill_admits_only_a_job_that_ends_in_time(duration_s, starts):
    scheduler = behind_a_gang()
    submit(scheduler, Job("small", 4, duration_s=duration_s))
    assert told(scheduler.cycle(100)) == ["start small"] * starts


def test_backfill_finds_a_short_job_behind_long_ones_of_the_same_shape():
    scheduler = behind_a_gang()
    submit(scheduler, *(Job(f"long-{number}", 4, duration_s=5000) for number in range(3)))
    submit(scheduler, Job("short", 4, duration_s=50))
    assert told(scheduler.cycle(0)) == ["start short"]


def test_backfill_stops_once_the_job_in_the_way_outruns_its_duration():
    scheduler = behind_a_gang()
    submit(scheduler, Job("small", 4, duration_s=10))
    assert told(scheduler.cycle(1001)) == []


def test_a_later_job_may_use_racks_that_the_head_does_not_wait_for():
    scheduler = fleet(3)
    put(scheduler, 0, "soon", 16, duration_s=100)
    put(scheduler, 1, "late", 8, duration_s=9000)
    submit(scheduler, Job("gang", 32), Job("small", 4))
    assert told(scheduler.cycle(0)) == ["start small"]
    assert racks_of(scheduler, "small") == [1]


def test_a_strict_queue_lets_nobody_pass():
    scheduler = behind_a_gang(backfill=False)
    submit(scheduler, Job("small", 4, duration_s=1))
    assert told(scheduler.cycle(0)) == []
    assert scheduler.explain("small").refusal.reason is Reason.QUEUED_BEHIND


def test_borrowers_use_the_room_that_is_kept_for_the_head():
    scheduler = behind_a_gang()
    submit(scheduler, Job("eval", 16, preemptible=True))
    assert told(scheduler.cycle(0)) == ["start eval"]
    scheduler.release("old")
    assert told(scheduler.cycle(1)) == ["evict eval", "start gang"]


def test_an_evicted_job_keeps_its_place_in_the_queue():
    scheduler = fleet(1)
    submit(scheduler, Job("early", 16, preemptible=True), Job("late", 16, preemptible=True))
    scheduler.cycle(0)
    assert told(scheduler.place(Job("train", 16))) == ["evict early", "start train"]
    scheduler.release("train")
    assert told(scheduler.cycle(1)) == ["start early"]
    assert scheduler.job("early").evictions == 1


def test_a_stalled_job_is_evicted_at_the_time_out_and_queues_again():
    scheduler = fleet(1, stall_timeout_s=600)
    submit(scheduler, Job("train", 16))
    scheduler.cycle(100)
    lost = scheduler.nodes_of("train")[:3]
    assert told(scheduler.fail(*lost)) == ["stall train"]

    assert told(scheduler.cycle(699)) == []
    (evict,) = scheduler.cycle(700).actions
    assert (evict.kind, evict.cause, evict.old[:3]) == ("evict", Cause.TIMEOUT, (None,) * 3)
    scheduler.repair(*lost)
    assert told(scheduler.cycle(701)) == ["start train"]


def test_each_stall_has_its_own_clock():
    scheduler = fleet(1, spares=0, stall_timeout_s=600)
    scheduler.place(Job("train", 18, slice_size=18))
    scheduler.fail("r0-n00")
    scheduler.advance(500)
    scheduler.repair("r0-n00")
    scheduler.fail("r0-n01")
    assert told(scheduler.cycle(1099)) == []
    assert told(scheduler.cycle(1100)) == ["evict train"]
    assert not scheduler.jobs


def test_without_a_time_out_a_job_stalls_for_as_long_as_it_takes():
    scheduler = fleet(1)
    scheduler.place(Job("train", 16))
    scheduler.fail(*scheduler.nodes_of("train")[:3])
    scheduler.cycle(1e9)
    assert states(scheduler) == {"train": "stalled"}


def test_advance_only_tells_the_time():
    scheduler = fleet(1)
    submit(scheduler, Job("train", 16))
    scheduler.advance(50)
    assert (scheduler.now, states(scheduler)) == (50, {"train": "queued"})


def test_explain_says_why_each_job_waits():
    scheduler = behind_a_gang()
    submit(scheduler, Job("small", 4))
    scheduler.cycle(0)

    gang, small = scheduler.explain("gang"), scheduler.explain("small")
    assert (gang.refusal.reason, gang.refusal.needed, gang.refusal.fit) == ("no_capacity", 2, 1)
    assert small.refusal.reason is Reason.QUEUED_BEHIND
    assert "gang" in str(small)
    assert scheduler.explain("old").nodes == scheduler.nodes_of("old")


def test_explain_foresees_a_backfill():
    scheduler = behind_a_gang()
    submit(scheduler, Job("short", 4, duration_s=10))
    foreseen = scheduler.explain("short")
    assert told(scheduler.cycle(0)) == ["start short"]
    assert foreseen.nodes == scheduler.nodes_of("short")


def test_in_a_strict_queue_explain_admits_a_job_behind_a_head_that_fits():
    scheduler = fleet(2, backfill=False)
    submit(scheduler, Job("head", 16), Job("next", 4))
    assert scheduler.explain("next").refusal is None


def test_a_job_that_waited_for_the_standby_starts_in_its_turn_once_that_is_spent():
    scheduler = fleet(1, standby="auto", unavailability=0.1)
    scheduler.submit(Job("gang", 4, priority=2))
    scheduler.submit(Job("singles", 4, slice_size=1, priority=1))
    scheduler.submit(Job("later", 10, slice_size=1))
    assert told(scheduler.cycle(0)) == ["start singles", "start gang"]
