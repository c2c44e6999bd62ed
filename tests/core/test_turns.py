"""On a busy fleet, whatever waits is served once the jobs in its way have ended."""

import random

import pytest

from rackslice import Job, JobState
from tests.core.flood import TICK_S, Flood
from tests.core.stories import fleet, nodes, put, racks_of, told

HOUR_TICKS = 3600 // TICK_S
# The jobs in the way end within two hours. Twice that lets a claim change its racks once.
BOUND_TICKS = 4 * HOUR_TICKS

with_and_without_durations = pytest.mark.parametrize("dated", [0, 1], ids=["undated", "dated"])


def flood_of(scheduler, dated, **fields):
    """Jobs of one node and priority 0, each of which runs for half an hour to two hours."""
    run_ticks = (HOUR_TICKS // 2, 2 * HOUR_TICKS)
    return Flood(scheduler, [{"nodes": 1, **fields}], dated, random.Random(0), run_ticks, [0])


def fill(flood):
    for _ in range(HOUR_TICKS):
        flood.tick(backlog=200)
    assert flood.waiting
    return flood


def wait_ticks(flood, is_done):
    assert not is_done()
    ticks = flood.ticks_until(is_done, backlog=200, patience_ticks=24 * HOUR_TICKS)
    flood.scheduler.audit()
    return ticks


def runs(scheduler, name):
    return lambda: scheduler.job(name).state is JobState.RUNNING


@with_and_without_durations
@pytest.mark.parametrize(
    "policy", [{}, {"preempt": True}, {"defrag": True}, {"standby": 1}], ids=str
)
@pytest.mark.parametrize("priority", [0, 100])
def test_a_drained_rack_empties(priority, policy, dated):
    scheduler = fleet(8, **policy)
    put(scheduler, 0, "train", 16, priority=priority)
    scheduler.drain(*nodes(scheduler, 0))
    flood = flood_of(scheduler, dated, movable=True)
    deadline_ticks = scheduler.policy.drain_deadline_s / TICK_S
    ticks = wait_ticks(flood, lambda: racks_of(scheduler, "train") != [0])
    assert ticks <= deadline_ticks + BOUND_TICKS
    assert not any(scheduler.node(node).jobs for node in nodes(scheduler, 0))


@with_and_without_durations
@pytest.mark.parametrize(
    "policy",
    [{}, {"spares": "pooled", "standby": "auto", "defrag": True, "preempt": True}],
    ids=["default", "everything on"],
)
@pytest.mark.parametrize("priority", [0, 100])
def test_a_shrunk_job_regrows(priority, policy, dated):
    scheduler = fleet(8, **policy)
    scheduler.place(Job("train", 128, min_nodes=16, priority=priority))
    lost = scheduler.nodes_of("train")[:3]
    assert told(scheduler.fail(*lost)) == ["shrink train"]
    scheduler.repair(*lost)
    ticks = wait_ticks(flood_of(scheduler, dated), lambda: len(scheduler.nodes_of("train")) == 128)
    assert ticks <= scheduler.policy.regrow_after_s / TICK_S + BOUND_TICKS


@with_and_without_durations
@pytest.mark.parametrize("has_backlog", [False, True])
def test_a_backlog_in_one_partition_starves_nobody_in_another(has_backlog, dated):
    scheduler = fleet(8)
    paths = list(scheduler.topology.racks)
    ours, theirs = paths[4:], paths[:4]
    flood = fill(flood_of(scheduler, dated, racks=ours))

    def hourly(hour):
        return Job(f"hourly-{hour}", 64, racks=theirs, priority=1, duration_s=3600)

    def has_started():
        hour, past_s = divmod(int(scheduler.now), 3600)
        if has_backlog and not past_s and hourly(hour - 1).name in scheduler.jobs:
            scheduler.release(hourly(hour - 1).name)
            scheduler.submit(hourly(hour + 1))
        return scheduler.job("large").state is JobState.RUNNING

    if has_backlog:
        assert scheduler.place(hourly(1))
        scheduler.submit(hourly(2))
    # Jobs that were queued earlier would rightly go first.
    for name in flood.waiting:
        scheduler.release(name)
    flood.waiting.clear()
    scheduler.submit(Job("large", 16, racks=ours, duration_s=7200))
    assert wait_ticks(flood, has_started) <= BOUND_TICKS


@with_and_without_durations
@pytest.mark.parametrize("defrag", [False, True])
@pytest.mark.parametrize("tie", [None, "racks", "within"])
def test_a_stalled_job_resumes_though_an_earlier_one_never_can(tie, defrag, dated):
    scheduler = fleet(8, 2, defrag=defrag)
    if tie:
        ties = {"racks": list(scheduler.topology.racks)[:2], "within": "block"}
        scheduler.place(Job("hopeless", 32, **{tie: ties[tie]}))
    scheduler.place(Job("train", 16))
    flood = fill(flood_of(scheduler, dated, movable=True))
    if tie:
        assert told(scheduler.fail(*scheduler.nodes_of("hopeless")[:3])) == ["stall hopeless"]
    assert told(scheduler.fail(*scheduler.nodes_of("train")[:3])) == ["stall train"]
    assert wait_ticks(flood, runs(scheduler, "train")) <= BOUND_TICKS


@with_and_without_durations
@pytest.mark.parametrize("resubmitted", [False, True])
def test_a_job_that_lost_a_block_waits_for_all_its_racks_at_once(resubmitted, dated):
    scheduler, train = fleet(64), Job("train", 256, priority=9)
    scheduler.place(train)
    flood = fill(flood_of(scheduler, dated))
    scheduler.fail(*scheduler.nodes_of("train"))
    if resubmitted:
        scheduler.release("train")
        scheduler.submit(train)
    assert wait_ticks(flood, runs(scheduler, "train")) <= BOUND_TICKS


@pytest.mark.parametrize("declared", [[100], [100, 5000], [100, 50_000], [None, 100]])
def test_a_gang_leaves_a_service_for_jobs_that_outrun_their_durations(declared):
    scheduler, ends = fleet(2), {}
    scheduler.adopt(Job("service", 1), ["r0-n00"])
    for step in range(32):
        now = 250 * step
        scheduler.advance(now)
        for name in ends.pop(now, []):
            scheduler.release(name)
        if now == 5000:
            scheduler.submit(Job("gang", 16))
        duration_s = declared[step % len(declared)]
        scheduler.submit(Job(f"small-{step}", 4, duration_s=duration_s, racks=["block-0/rack-1"]))
        for action in scheduler.cycle(now).actions:
            if action.job != "gang":
                ends.setdefault(now + 1000, []).append(action.job)
    assert scheduler.job("gang").state == "running"


@pytest.mark.parametrize("duration_s", [None, 100_000])
@pytest.mark.parametrize("trouble", ["fail", "drain"])
@pytest.mark.parametrize("gang_is_first", [True, False])
def test_a_gang_does_not_keep_room_from_the_job_that_it_waits_for(
    gang_is_first, trouble, duration_s
):
    scheduler = fleet(4)
    scheduler.place(Job("train", 48, duration_s=duration_s))
    put(scheduler, 3, "other", 16)
    steps = [
        lambda: scheduler.submit(Job("gang", 32, priority=1)),
        lambda: getattr(scheduler, trouble)(*nodes(scheduler, 0)),
    ]
    for step in steps if gang_is_first else reversed(steps):
        step()
        scheduler.cycle(scheduler.now + 5000)
    scheduler.release("other")
    scheduler.cycle(scheduler.now)
    assert racks_of(scheduler, "train") == [3, 1, 2]
    assert None not in scheduler.nodes_of("train")
    scheduler.release("train")
    assert told(scheduler.cycle(scheduler.now)) == ["start gang"]


def test_a_gang_keeps_room_from_a_stalled_job_that_it_does_not_wait_for():
    scheduler = fleet(3)
    for rack, name in enumerate(["stalls", "first", "second"]):
        put(scheduler, rack, name, 16)
    scheduler.fail(*nodes(scheduler, 0))
    scheduler.submit(Job("gang", 32, priority=1))
    scheduler.cycle(0)
    assert told(scheduler.release("first")) == ["stop first"]


def test_a_slice_that_may_go_to_any_rack_does_not_sleep_behind_one_that_is_bound_to_the_first():
    scheduler = fleet(2, defrag=True)
    put(scheduler, 0, "bound", 2, slice_size=1, within="rack")
    for rack in range(2):
        put(scheduler, rack, f"foreign-{rack}", 16, managed=False)
    scheduler.fail("r0-n01")
    scheduler.adopt(Job("free", 1, slice_size=1, within="rack"), [None])
    assert told(scheduler.release("foreign-1")) == ["stop foreign-1", "move free"]
