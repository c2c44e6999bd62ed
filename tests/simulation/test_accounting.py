"""Each cost lands in its bucket, to the second."""

import pytest

from tests.simulation.stories import DAY_S, node, node_seconds

ONE_SLICE = {"slices": 1}


def down(rack, indexes, start_s, end_s):
    return [(node(rack, index), start_s, end_s) for index in indexes]


def test_a_quiet_day_is_work_reserve_and_no_demand(story):
    result = story.run("spares", racks=2, training=ONE_SLICE)
    assert node_seconds(result, "protected") == 16 * DAY_S
    assert node_seconds(result, "reserve") == 4 * DAY_S
    assert node_seconds(result, "no_demand") == 16 * DAY_S


def test_a_swap_pauses_the_whole_job_and_loses_its_work_since_the_checkpoint(story):
    result = story.run("spares", training=ONE_SLICE, faults=story.faults(*down(0, [3], 4000, 9000)))
    assert node_seconds(result, "lost") == 16 * (4000 - 3600)
    assert node_seconds(result, "restarting") == 16 * (60 + 300)
    assert node_seconds(result, "down") == 5000
    assert node_seconds(result, "reserve") == 2 * DAY_S - 5000
    assert (result["counts"]["swaps"], result["counts"]["interruptions"]) == (1, 1)


def test_an_outage_of_no_length_still_interrupts(story):
    result = story.run("spares", training=ONE_SLICE, faults=story.faults(*down(0, [3], 100, 100)))
    assert node_seconds(result, "lost") == 16 * 100
    assert node_seconds(result, "down") == 0


def test_a_failure_during_a_restart_starts_it_again(story):
    faults = story.faults(*down(0, [3], 100, 9000), *down(0, [4], 300, 9000))
    result = story.run("spares", training=ONE_SLICE, faults=faults)
    assert node_seconds(result, "lost") == 16 * 100
    assert node_seconds(result, "restarting") == 16 * (200 + 360)


@pytest.mark.parametrize(("grace_s", "wait_s"), [(60, 60), (10, 10)])
def test_a_borrower_in_the_way_delays_the_swap_and_its_loss_is_counted(story, grace_s, wait_s):
    result = story.run(
        {"eviction_grace_s": grace_s},
        training=ONE_SLICE,
        faults=story.faults(*down(0, [3], 1000, 9000)),
        borrowers={"demand": "endless"},
    )
    assert node_seconds(result, "lost") == 16 * 1000 + 1000
    assert node_seconds(result, "restarting") == 16 * (360 + wait_s) + (300 + 600)
    assert node_seconds(result, "reserve") == 0
    (borrower,) = result["borrowers"]
    assert (borrower["evictions"], borrower["lost_gpu_hours"]) == (1, pytest.approx(4000 / 3600))
    assert result["borrower_lost_gpu_hours"] == pytest.approx(4000 / 3600)


def test_without_lending_borrowers_leave_the_reserve_idle(story):
    result = story.run("spares", racks=2, training=ONE_SLICE, borrowers={"demand": "endless"})
    assert node_seconds(result, "borrowed") == 16 * DAY_S
    assert node_seconds(result, "reserve") == 4 * DAY_S


def test_borrower_demand_is_a_share_of_the_fleet(story):
    result = story.run("lending", racks=2, training=ONE_SLICE, borrowers={"demand": 0.25})
    assert node_seconds(result, "borrowed") == 9 * DAY_S


def test_a_stall_holds_the_other_nodes_until_a_repair(story):
    faults = story.faults(*down(0, [1, 2, 3], 1000, 11_000))
    result = story.run("spares", training=ONE_SLICE, faults=faults)
    assert 13 * 10_000 <= node_seconds(result, "stalled").expected <= 15 * 10_000
    assert node_seconds(result, "restarting") == 16 * 300
    assert result["stall_percent"]["mean"] == pytest.approx(100 * 10_000 / DAY_S)


def test_a_slice_move_costs_more_than_a_swap(story):
    # The other rack is down at first, so the slice starts on this one.
    faults = story.faults(*down(1, range(18), 0, 500), *down(0, [1, 2, 3], 1000, 11_000))
    moved = story.run("spares", racks=2, training=ONE_SLICE, faults=faults)
    assert node_seconds(moved, "restarting") == 16 * (60 + 300 + 300)
    assert (moved["counts"]["slice_moves"], moved["counts"]["stalls"]) == (1, 0)
    stuck = story.run("swap-only", racks=2, training=ONE_SLICE, faults=faults)
    assert (stuck["counts"]["slice_moves"], stuck["counts"]["stalls"]) == (0, 1)


@pytest.mark.parametrize("policy", ["best-fit", "slurm"])
def test_a_requeue_costs_more_than_a_swap(story, policy):
    result = story.run(policy, training=ONE_SLICE, faults=story.faults(*down(0, [3], 1000, 9000)))
    assert node_seconds(result, "restarting") == 16 * (60 + 300 + 600)
    assert (result["counts"]["requeues"], result["counts"]["swaps"]) == (1, 0)


def test_an_elastic_job_shrinks_and_regrows_without_losing_work_to_the_regrowth(story):
    faults = story.faults(*down(0, [1, 2, 3], 2000, 11_000))
    training = {"min_slices": 1, "max_slices": 2}
    result = story.run({"elastic": True}, racks=2, training=training, faults=faults)
    assert node_seconds(result, "lost") == 32 * 200
    assert node_seconds(result, "restarting") == 16 * 360 + 32 * 300
    # It resumed at 2,360 s, so its first checkpoint after the repair is at 11,360 s.
    assert node_seconds(result, "protected") == 32 * 1800 + 16 * 9000 + 32 * (DAY_S - 11_660)
    assert result["stall_percent"]["mean"] == 0


def test_a_job_that_ends_redoes_its_lost_work(story):
    jobs = story.jobs((0, 5000, 64))
    result = story.run("spares", jobs=jobs, faults=story.faults(*down(0, [3], 1000, 9000)))
    assert node_seconds(result, "protected") == 16 * 5000
    assert node_seconds(result, "lost") == 16 * 1000


def test_costs_are_settings(story):
    costs = {"detection_s": 1, "restart_s": 2, "checkpoint_s": 0}
    faults = story.faults(*down(0, [3], 1000, 9000))
    result = story.run("spares", training=ONE_SLICE, faults=faults, costs=costs)
    assert node_seconds(result, "restarting") == 16 * 3
    assert node_seconds(result, "lost") == 0


def test_standby_is_idle_in_reserve(story):
    result = story.run({"standby": 1}, racks=3, training=ONE_SLICE)
    assert node_seconds(result, "reserve") == (6 + 16) * DAY_S
