"""`update` changes how a known job is treated. That it restarts no timer is in test_timers.py."""

import pytest

from rackslice import Decision, InvalidValueError, Job, Scheduler, UnknownNameError
from tests.core.stories import fleet, put, states, told


@pytest.mark.parametrize(
    "changes",
    [{}, {"priority": 7}, {"preemptible": True}, {"movable": True}, {"duration_s": 60}],
    ids=str,
)
@pytest.mark.parametrize("call", ["place", "submit"])
def test_a_job_keeps_its_nodes_and_its_arrival(call, changes):
    scheduler, job = fleet(2), Job("train", 16)
    getattr(scheduler, call)(job)
    scheduler.place(Job("later", 1))
    before = scheduler.job("train")

    decision = scheduler.update(job.replace(**changes))
    assert isinstance(decision, Decision)
    assert told(decision) == []
    for copy in (scheduler, Scheduler.restore(scheduler.snapshot())):
        after = copy.job("train")
        assert after.job == job.replace(**changes)
        assert (after.state, after.nodes) == (before.state, before.nodes)
        assert list(copy.jobs) == ["train", "later"]
        copy.audit()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("nodes", 8),
        ("slice_size", 8),
        ("min_nodes", 16),
        ("within", "block"),
        ("spread", True),
        ("racks", ["block-0/rack-0"]),
        ("managed", False),
    ],
)
def test_a_change_to_another_field_is_an_error_that_names_it(field, value):
    scheduler = fleet(1)
    job = put(scheduler, 0, "train", 16)
    before = scheduler.snapshot()
    with pytest.raises(InvalidValueError, match=rf"\b{field}\b"):
        scheduler.update(job.replace(priority=1, **{field: value}))
    assert scheduler.snapshot() == before


def test_a_task_cannot_change_its_gpus():
    scheduler = fleet(1)
    scheduler.place(Job("task", gpus=1))
    with pytest.raises(InvalidValueError, match="gpus"):
        scheduler.update(Job("task", gpus=2))


def test_an_unknown_job_is_an_error():
    scheduler = fleet(1)
    with pytest.raises(UnknownNameError, match="ghost"):
        scheduler.update(Job("ghost", 1))
    assert not scheduler.jobs


def test_a_new_priority_reorders_the_queue_and_the_old_one_restores_it():
    scheduler = fleet(1)
    for name in "abc":
        scheduler.submit(Job(name, 16))
    scheduler.update(Job("c", 16, priority=1))
    scheduler.update(Job("a", 16, priority=-1))
    assert [claim.job for claim in scheduler.waiting()] == ["c", "b", "a"]
    scheduler.update(Job("a", 16, priority=1))
    assert told(scheduler.cycle(0)) == ["start a"]


@pytest.mark.parametrize(
    "changed",
    [Job("waits", 16, priority=1), Job("runs", 16, priority=-1), Job("runs", 16, preemptible=True)],
    ids=["the one is raised", "the other is lowered", "the other becomes a borrower"],
)
def test_a_search_for_victims_that_failed_is_repeated_after_an_update(changed):
    scheduler = fleet(1, preempt=True)
    put(scheduler, 0, "runs", 16)
    scheduler.submit(Job("waits", 16))
    assert told(scheduler.cycle(0)) == []
    done = told(scheduler.update(changed)) + told(scheduler.cycle(1))
    assert done == ["evict runs", "start waits"]


def test_a_search_for_moves_that_failed_is_repeated_once_a_job_is_movable():
    scheduler = fleet(2, defrag=True)
    small = put(scheduler, 0, "small", 1)
    put(scheduler, 1, "fixed", 1)
    scheduler.submit(Job("train", 16))
    assert told(scheduler.cycle(0)) == []
    done = told(scheduler.update(small.replace(movable=True))) + told(scheduler.cycle(1))
    assert done == ["move small", "start train"]


def test_a_stalled_job_takes_the_rack_of_a_job_that_becomes_a_borrower():
    scheduler = fleet(2)
    put(scheduler, 0, "train", 16)
    other = put(scheduler, 1, "other", 16)
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["stall train"]
    done = told(scheduler.update(other.replace(preemptible=True))) + told(scheduler.cycle(0))
    assert done == ["evict other", "move train"]


def test_a_borrower_that_becomes_protected_no_longer_gives_way_and_is_repaired():
    scheduler = fleet(1)
    job = put(scheduler, 0, "eval", 4, preemptible=True)
    assert scheduler.update(job.replace(preemptible=False))
    assert not scheduler.place(Job("train", 16))
    assert told(scheduler.fail(scheduler.nodes_of("eval")[0])) == ["swap eval"]
    scheduler.audit()


def test_a_queued_job_backfills_once_it_has_a_short_duration():
    scheduler = fleet(1)
    put(scheduler, 0, "old", 12, duration_s=100)
    scheduler.submit(Job("head", 16))
    scheduler.submit(Job("small", 4))
    assert told(scheduler.cycle(0)) == []
    scheduler.update(Job("small", 4, duration_s=50))
    scheduler.cycle(1)
    assert states(scheduler) == {"old": "running", "head": "queued", "small": "running"}


def test_a_running_jobs_new_duration_counts_from_its_start():
    scheduler = fleet(1)
    old = put(scheduler, 0, "old", 12, duration_s=100)
    scheduler.submit(Job("head", 16))
    scheduler.submit(Job("too-long", 2, duration_s=951))
    scheduler.submit(Job("in-time", 2, duration_s=950))
    assert told(scheduler.cycle(50)) == []
    scheduler.update(old.replace(duration_s=1000))
    assert told(scheduler.cycle(50)) == ["start in-time"]
