"""Later jobs of equal or lower priority cannot delay a protected job for ever."""

import math
import random

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from rackslice import Job, JobState, Scheduler
from tests.core.effort import effort
from tests.core.flood import LONGEST_TICKS, PATIENCE_TICKS, Flood
from tests.core.stories import fleet, idle, path, put

SHAPES = {
    "single nodes": [{"nodes": 1}],
    "tasks": [{"gpus": 1}, {"gpus": 2}],
    "small gangs": [{"nodes": 2}, {"nodes": 3}, {"nodes": 8, "slice_size": 4, "spread": True}],
    "elastic": [{"nodes": 12, "slice_size": 2, "min_nodes": 2}, {"nodes": 1}],
    "all sorts": [{"nodes": 1}, {"gpus": 3}, {"nodes": 5}, {"nodes": 16}, {"nodes": 20}],
}


@effort(150)
@given(
    racks=st.integers(3, 6),
    policy=st.fixed_dictionaries(
        {
            "spares": st.sampled_from([2, "pooled"]),
            "standby": st.sampled_from([0, 1, "auto"]),
            "backfill": st.sampled_from([True, True, False]),
            "preempt": st.booleans(),
        }
    ),
    large=st.builds(
        Job,
        st.just("large"),
        st.sampled_from([16, 24, 32, 48]),
        slice_size=st.sampled_from([16, 8]),
        within=st.sampled_from([None, "block"]),
        spread=st.booleans(),
    ),
    endless=st.lists(st.tuples(st.integers(1, 8), st.sampled_from([None, 300, 1e9])), max_size=2),
    shapes=st.sampled_from(list(SHAPES)),
    share_with_duration=st.sampled_from([0, 0.5, 1]),
    seed=st.integers(0, 1000),
)
def test_a_job_that_fits_beside_the_endless_jobs_starts_under_any_flood(
    racks, policy, large, endless, shapes, share_with_duration, seed
):
    scheduler, rng = fleet(racks, 3, **policy), random.Random(seed)
    # These never end, whatever duration they gave.
    for rack, (size, duration_s) in zip(rng.sample(range(racks), 2), endless, strict=False):
        put(scheduler, rack, f"endless-{rack}", size, duration_s=duration_s)
    scheduler.fail(*idle(scheduler, rng.randrange(racks))[: rng.choice([0, 1, 3])])
    assume(scheduler.explain(large))

    flood = Flood(scheduler, SHAPES[shapes], share_with_duration, rng)
    for _ in range(LONGEST_TICKS):
        flood.tick(backlog=40)
    scheduler.submit(large)
    assert flood.ticks_until_it_runs("large") < math.inf
    scheduler.audit()


def flooded(scheduler, shapes, share_with_duration):
    flood = Flood(scheduler, SHAPES[shapes], share_with_duration, random.Random(0))
    for _ in range(LONGEST_TICKS):
        flood.tick(backlog=40)
    return flood


@pytest.mark.parametrize("share_with_duration", [0, 1])
def test_the_flood_would_starve_a_job_that_had_no_place_in_the_queue(share_with_duration):
    flood = flooded(fleet(3), "single nodes", share_with_duration)
    for _ in range(PATIENCE_TICKS):
        flood.tick(backlog=40)
        assert not flood.scheduler.explain(Job("large", 32))


@pytest.mark.parametrize("share_with_duration", [0, 1])
def test_a_job_is_not_starved_behind_one_that_waits_for_an_endless_job(share_with_duration):
    scheduler = fleet(4)
    put(scheduler, 0, "endless", 16)
    scheduler.submit(Job("hopeless", 16, racks=[path(scheduler, 0)]))
    assert Scheduler.restore(scheduler.snapshot()).place(Job("large", 32))

    flood = flooded(scheduler, "single nodes", share_with_duration)
    scheduler.submit(Job("large", 32))
    assert flood.ticks_until_it_runs("large") < math.inf


def test_a_job_does_not_wait_out_a_month_long_one_while_undated_jobs_come_and_go():
    scheduler = fleet(3)
    put(scheduler, 0, "pretrain", 16, duration_s=30 * 86_400)
    flood = flooded(scheduler, "single nodes", 0)
    scheduler.submit(Job("large", 16))
    assert flood.ticks_until_it_runs("large") < math.inf


def test_a_job_is_not_starved_of_the_racks_that_its_standby_needs():
    scheduler = fleet(3, standby=1)
    scheduler.fail(*idle(scheduler, 0)[:3])
    flood = flooded(scheduler, "tasks", 0)
    scheduler.submit(Job("large", 24))
    assert flood.ticks_until_it_runs("large") < math.inf


@pytest.mark.parametrize("shapes", ["single nodes", "tasks"])
def test_a_stalled_job_gets_a_rack_under_a_flood(shapes):
    scheduler = fleet(3)
    scheduler.place(Job("train", 16))
    flood = flooded(scheduler, shapes, 0)
    scheduler.fail(*scheduler.nodes_of("train")[:3])
    assert scheduler.job("train").state is JobState.STALLED
    assert flood.ticks_until_it_runs("train") < math.inf
