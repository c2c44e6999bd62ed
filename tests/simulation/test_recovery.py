"""Checkpoints that take time, recovery from a peer, and slices that pause alone, to the second."""

import pytest

from tests.simulation.stories import DAY_S, node, node_seconds

ONE_SLICE, TWO_SLICES = {"slices": 1}, {"slices": 2}
SLOW_SAVES = {"checkpoint_s": 900, "checkpoint_pause_s": 100}
PEER, SLICE = {"recovery": "peer"}, {"recovery": "slice"}


def down(rack, indexes, start_s, end_s=2 * DAY_S):
    return [(node(rack, index), start_s, end_s) for index in indexes]


def two_slices(story, costs, *outages, policy="spares", **more):
    faults = story.faults(*outages)
    return story.run(policy, racks=2, training=TWO_SLICES, faults=faults, costs=costs, **more)


def test_each_checkpoint_pauses_the_job(story):
    result = story.run("spares", training=ONE_SLICE, costs=SLOW_SAVES)
    # 86 rounds of 1,000 s, and 400 s of work.
    assert node_seconds(result, "restarting") == 16 * 86 * 100
    assert node_seconds(result, "protected") == 16 * (86 * 900 + 400)


def test_with_no_checkpoints_there_is_no_pause(story):
    result = story.run("spares", training=ONE_SLICE, costs=SLOW_SAVES | {"checkpoint_s": 0})
    assert node_seconds(result, "protected") == 16 * DAY_S


@pytest.mark.parametrize(("at_s", "lost_s"), [(1300, 300), (1950, 900), (2000, 0)])
def test_a_checkpoint_counts_only_once_it_is_written(story, at_s, lost_s):
    faults = story.faults(*down(0, [3], at_s))
    result = story.run("spares", training=ONE_SLICE, faults=faults, costs=SLOW_SAVES)
    assert node_seconds(result, "lost") == 16 * lost_s


@pytest.mark.parametrize(("run_s", "saves"), [(899, 0), (900, 0), (901, 1), (2700, 2), (5000, 5)])
def test_a_job_ends_later_by_its_checkpoints(story, run_s, saves):
    result = story.run("spares", jobs=story.jobs((0, run_s, 64)), costs=SLOW_SAVES)
    assert node_seconds(result, "protected") == 16 * run_s
    assert node_seconds(result, "restarting") == 16 * 100 * saves


@pytest.mark.parametrize(
    ("costs", "at_s", "paused_s"),
    [
        # It leaves 900 s before the end of the day, so no later checkpoint falls due.
        ({"checkpoint_s": 90_000}, 85_500, 100 + 300),
        ({"checkpoint_s": 85_470}, 85_500, 100 + 300),
        ({"checkpoint_s": 85_400}, 85_500, 100 + 300),
        ({"checkpoint_s": 90_000, **PEER}, 85_500, 300),
    ],
    ids=["unsaved", "while saving", "just saved", "from a peer"],
)
def test_a_planned_swap_waits_for_one_checkpoint(story, costs, at_s, paused_s):
    window = {"nodes": node(0, 3), "at_h": at_s / 3600, "duration_h": 1, "notice_h": 0}
    costs = costs | {"checkpoint_pause_s": 100}
    result = story.run("spares", training=ONE_SLICE, maintenance=[window], costs=costs)
    assert node_seconds(result, "restarting") == 16 * paused_s
    assert node_seconds(result, "lost") == 0


def test_a_regrowth_at_a_checkpoint_does_not_save_twice(story):
    faults = story.faults(*down(0, [1, 2, 3], 2000, 11_000))
    training = {"min_slices": 1, "max_slices": 2}
    result = story.run(
        {"elastic": True}, racks=2, training=training, faults=faults, costs=SLOW_SAVES
    )
    # Two rounds; 360 s; nine rounds at half size until 11,360 s; 300 s; 74 rounds and 740 s.
    assert node_seconds(result, "restarting") == 32 * 200 + 16 * (360 + 900) + 32 * (300 + 7400)
    assert node_seconds(result, "lost") == 0


def test_a_peer_saves_the_work_but_not_the_pause(story):
    result = two_slices(story, PEER, *down(0, [3], 1000))
    assert node_seconds(result, "lost") == 0
    assert node_seconds(result, "restarting") == 32 * 360


@pytest.mark.parametrize("costs", [PEER, SLICE])
@pytest.mark.parametrize("pauses", [{}, {"detection_s": 0, "restart_s": 0}])
def test_with_no_peer_left_the_job_goes_back_to_its_checkpoint(story, costs, pauses):
    outages = down(0, range(18), 2000, 5000) + down(1, range(18), 2000, 5000)
    assert node_seconds(two_slices(story, costs | pauses, *outages), "lost") == 32 * 200


def test_a_rank_that_has_got_the_state_is_a_peer_in_its_turn(story):
    outages = down(0, range(18), 1000, 2000) + down(1, range(18), 3000, 4000)
    assert node_seconds(two_slices(story, PEER, *outages), "lost") == 0
    # The first slice is not back before 2,300 s.
    outages = down(0, range(18), 1000, 2000) + down(1, range(18), 2200, 4000)
    assert node_seconds(two_slices(story, PEER, *outages), "lost") == 32 * 1000


def test_a_failure_pauses_only_its_slice(story):
    result = two_slices(story, SLICE, *down(0, [3], 1000))
    assert node_seconds(result, "restarting") == 16 * 360
    assert node_seconds(result, "protected") == 32 * DAY_S - 16 * 360
    assert result["counts"]["interruptions"] == 1


def test_a_second_failure_starts_the_slice_again(story):
    result = two_slices(story, SLICE, *down(0, [3], 1000), *down(0, [4], 1200))
    assert node_seconds(result, "restarting") == 16 * (200 + 360)
    assert node_seconds(result, "lost") == 0


def test_the_last_slice_to_fail_takes_the_unsaved_work_with_it(story):
    result = two_slices(story, SLICE, *down(0, [3], 1000), *down(1, [3], 1200))
    assert node_seconds(result, "lost") == 32 * 1000 + 16 * 200
    assert node_seconds(result, "restarting") == 2 * 16 * 360


def test_a_stall_holds_only_its_slice(story):
    outages = down(0, [16, 17], 500, 11_000) + down(0, [3], 1000, 11_000)
    result = two_slices(story, SLICE, *outages)
    assert node_seconds(result, "stalled") == 15 * 10_000
    assert node_seconds(result, "restarting") == 16 * 300
    assert node_seconds(result, "protected") == 32 * DAY_S - 16 * 10_300
    assert result["stall_percent"]["mean"] == pytest.approx(100 * 5000 / DAY_S)


@pytest.mark.parametrize("rack", [0, 1])
def test_the_other_slices_run_through_a_shrink_and_a_regrowth(story, rack):
    faults = story.faults(*down(rack, [1, 2, 3], 2000, 11_000))
    training = {"min_slices": 1, "max_slices": 2}
    result = story.run({"elastic": True}, racks=2, training=training, faults=faults, costs=SLICE)
    # The first checkpoint after the repair is at 12,600 s.
    assert node_seconds(result, "restarting") == 16 * 300
    assert node_seconds(result, "protected") == 32 * DAY_S - 16 * (12_900 - 2000)


@pytest.mark.parametrize(("first", "second"), [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)])
def test_a_slice_goes_on_restarting_when_a_shrink_renumbers_it(story, first, second):
    faults = story.faults(*down(first, [3], 1000), *down(second, [1, 2, 3], 1100))
    training = {"min_slices": 1, "max_slices": 3}
    result = story.run({"elastic": True}, racks=3, training=training, faults=faults, costs=SLICE)
    assert node_seconds(result, "restarting") == 16 * 360
    assert node_seconds(result, "protected") == 32 * DAY_S + 16 * (1100 - 360)


def test_work_from_before_a_shrink_is_lost_at_the_size_that_did_it(story):
    faults = story.faults(*down(0, [1, 2, 3], 1000), *down(1, [3], 1500))
    training = {"min_slices": 1, "max_slices": 2}
    result = story.run({"elastic": True}, racks=2, training=training, faults=faults, costs=SLICE)
    assert node_seconds(result, "lost") == 32 * 1000 + 16 * 500


def test_a_job_that_ends_makes_up_for_its_slices_pause(story):
    # The second job needs the same nodes, so it waits for the first to end.
    jobs = story.jobs((0, 5000, 128), (1, 10, 128))
    faults = story.faults(*down(0, [3], 1000))
    result = story.run("spares", racks=2, jobs=jobs, faults=faults, costs=SLICE)
    assert node_seconds(result, "protected") == 32 * 5010
    assert result["waits"][0]["mean_s"] == pytest.approx((5000 + 360 / 2 - 1) / 2)


def test_a_job_of_one_slice_gains_nothing_from_pausing_by_slice(story):
    faults = {"model": "independent", "mtbf_h": 20, "repair_h": 1}
    scenario = {"racks": 2, "training": ONE_SLICE, "faults": faults}
    whole, alone = (story.run("spares", **scenario, costs=SLOW_SAVES | c) for c in ({}, SLICE))
    assert alone["gpu_hours"] == pytest.approx(whole["gpu_hours"])
    assert alone["counts"] == whole["counts"]


def test_an_evicted_borrower_has_no_peer(story):
    faults = story.faults(*down(0, [3], 1000, 9000))
    result = story.run(
        "lending", training=ONE_SLICE, faults=faults, borrowers={"demand": "endless"}, costs=PEER
    )
    assert node_seconds(result, "lost") == 1000


@pytest.mark.parametrize("costs", [{}, PEER, SLICE])
@pytest.mark.parametrize("policy", ["full", "swap-only", {"preset": "blind", "elastic": True}])
def test_every_hour_is_counted_once_in_a_stormy_day(story, policy, costs):
    result = story.run(
        policy,
        racks=8,
        training={"slices": 3, "min_slices": 2, "max_slices": 5},
        jobs={"mix": [{"gpus": 1}, {"nodes": 3}, {"nodes": 20}], "load": 0.4},
        faults={"model": "independent", "mtbf_h": 15, "repair_h": 1, "rack_mtbf_h": 50},
        maintenance=[{"racks": ["r1"], "at_h": 9, "duration_h": 2, "notice_h": 1}],
        borrowers={"demand": "endless"},
        costs=SLOW_SAVES | costs,
        runs=20,
    )
    assert min(share["min"] for share in result["percent"].values()) > -1e-9
