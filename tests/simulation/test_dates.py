"""Dated logs stay in step, and whatever is shifted or repeated is reported."""

import pytest

from rackslice import simulate
from tests.simulation.stories import DAY_S, GPUS, fleet, node

JUNE_1_S = 1_748_736_000


def day(number):
    return JUNE_1_S + round(number * DAY_S)


@pytest.fixture
def replay(tmp_path, story):
    """A job of one node from 1 to 11 June, on one rack. Gives node-days by bucket, and notes."""

    def run(*outages, job_start=JUNE_1_S, nodes=None, **scenario):
        path = tmp_path / "faults.csv"
        rows = (f"{name},{day(start)},{day(end)}" for name, start, end in outages)
        path.write_text("\n".join(["node,start,end", *rows]))
        faults = {"trace": path, **({"nodes": nodes} if nodes else {})}
        result = simulate(
            {
                "fleet": fleet(1),
                "policies": ["lending"],
                "jobs": story.jobs((job_start, 10 * DAY_S, GPUS)),
                "faults": faults if outages else {"model": "none"},
                **scenario,
            }
        )
        hours = result["policies"][0]["gpu_hours"]
        days = {key: pytest.approx(value / 24 / GPUS) for key, value in hours.items()}
        return days, "\n".join(result["notes"])

    return run


@pytest.mark.parametrize("nodes", [None, 18])
def test_only_the_outages_of_the_jobs_dates_count(replay, nodes):
    before, across, during, after = (-300, -295), (-1, 2), (4, 4.5), (40, 41)
    periods = enumerate([before, across, during, after], 10)
    days, notes = replay(*((node(0, index), *period) for index, period in periods), nodes=nodes)
    assert days["down"] == 2.5
    assert [line.split(": ")[1][:4] for line in notes.splitlines()] == ["read", "read"]


def test_a_log_of_these_nodes_is_not_repeated_outside_its_dates(replay):
    days, notes = replay((node(0, 9).upper(), 3, 4))
    assert days["down"] == 1
    assert (
        "it covers 2025-06-04 00:00 to 2025-06-05 00:00, and the run 2025-06-01 00:00 to "
        "2025-06-11 00:00; no node fails outside its dates"
    ) in notes
    days, notes = replay((node(0, 9), -30, -20))
    assert days["down"] == 0
    assert "no node fails outside its dates" in notes


def test_a_sample_repeats_around_its_own_dates(replay):
    # Every four days, from the 4th: down on the 4th and the 8th.
    days, notes = replay(("a", 3, 4), ("b", 7, 7), nodes=18)
    assert days["down"] == 2
    assert "so it is repeated" in notes
    assert "shifted" not in notes


def test_logs_with_no_date_in_common_start_together(replay):
    days, notes = replay(("a", -30, -29), ("b", -26, -26), nodes=18)
    assert days["down"] == 3
    assert "since their dates do not overlap" in notes
    days, notes = replay((node(0, 9), -30, -29), (node(0, 8), -26, -26), job_start=0)
    assert days["down"] == 3
    assert "since one has no dates" in notes
    assert "it covers 4 days of the run's 10, so it is repeated" in notes


def test_borrowers_keep_their_dates(replay, story):
    submitted = [(-5, 3), (8, 1), (30, 4)]
    jobs = [(day(start), length * DAY_S, GPUS) for start, length in submitted]
    days, notes = replay(borrowers=story.jobs(*jobs, name="borrowers.csv"))
    assert days["borrowed"] == 1
    assert "repeated" not in notes
