"""Jobs that come and go: waits, stranded GPUs, and the baselines' queues."""

import pytest

from rackslice import simulate
from tests.simulation.stories import DAY_S, node, node_seconds


def waits(result):
    return {size["size"]: size for size in result["waits"]}


@pytest.mark.parametrize("policy", ["best-fit", "slurm", "blind"])
def test_idle_nodes_are_stranded_while_a_job_waits(story, policy):
    result = story.run(policy, jobs=story.jobs((0, 1001, 40), (1, 500, 64)))
    assert node_seconds(result, "stranded") == 8 * 1000
    assert waits(result)["16-63 nodes"]["mean_s"] == 1000
    assert waits(result)["16-63 nodes"]["percentiles_s"][50] == pytest.approx(1000, rel=0.02)
    assert waits(result)["5-15 nodes"]["percentiles_s"][100] == 0


def test_only_the_ceiling_splits_a_slice(story):
    jobs = story.jobs((0, 1001, 40), (0, 1001, 40), (1, 500, 48))
    wait_s = {
        policy: waits(story.run(policy, racks=2, jobs=jobs))["5-15 nodes"]["mean_s"] * 3
        for policy in ("best-fit", "slurm", "blind")
    }
    assert wait_s == pytest.approx({"best-fit": 1000, "slurm": 1000, "blind": 0})


@pytest.mark.parametrize("model", ["rackslice", "slurm", "blind"])
def test_backfill_starts_only_what_cannot_delay_the_head(story, model):
    jobs = story.jobs((0, 1000, 40), (1, 500, 64), (2, 5000, 16), (3, 900, 4))
    easy = waits(story.run({"model": model, "spares": 0}, jobs=jobs))
    assert easy["16-63 nodes"]["mean_s"] == 999
    assert easy["2-4 nodes"]["mean_s"] == 1498
    assert easy["1 node"]["mean_s"] == 0
    strict = waits(story.run({"model": model, "spares": 0, "backfill": False}, jobs=jobs))
    assert strict["1 node"]["mean_s"] == 1497


@pytest.mark.parametrize("policy", ["best-fit", "slurm"])
def test_a_requeued_job_keeps_its_turn(story, policy):
    jobs = story.jobs((0, 5000, 64), (1, 100, 48))
    result = story.run(policy, jobs=jobs, faults=story.faults((node(0, 3), 1800, 1900)))
    assert waits(result)["5-15 nodes"]["mean_s"] == 5000 + 960 - 1


@pytest.mark.parametrize("policy", ["best-fit", "slurm"])
def test_small_tasks_share_nodes(story, policy):
    result = story.run(policy, jobs=story.jobs(*[(0, 1000, 1)] * 73))
    assert waits(result)["under 1 node"]["mean_s"] == pytest.approx(1000 / 73)


@pytest.mark.parametrize("policy", ["spares", "best-fit", "slurm", "blind"])
def test_jobs_that_never_fit_or_never_start_are_counted(story, policy):
    jobs = story.jobs((0, 100, 400), (0, 0, 4), (1, 2 * DAY_S, 64), (2, 100, 64))
    result = story.run(policy, jobs=jobs)
    assert (result["counts"]["too_large"], result["counts"]["jobs_finished"]) == (1, 1)
    assert waits(result)["16-63 nodes"]["still_queued"] == 1


def test_a_log_can_be_rescaled(story):
    result = story.run("spares", jobs={**story.jobs((0, 1000, 320)), "scale": 0.1})
    assert node_seconds(result, "protected") == 8 * 1000


@pytest.mark.parametrize("policy", ["lending", "slurm"])
def test_a_logs_borrowers_are_reported_by_row(story, policy):
    borrowers = story.jobs((0, 10, 1), (0, 5000, 72), name="scraps.csv")
    result = story.run(policy, jobs=story.jobs((0, 0, 4), (1010, 100, 64)), borrowers=borrowers)
    (borrower,) = result["borrowers"]
    assert (borrower["name"], borrower["evictions"]) == ("scraps.csv job 2 by submit time", 1)
    assert borrower["lost_gpu_hours"] == pytest.approx(72 * 1000 / 3600)
    assert borrower["work_gpu_hours"] == pytest.approx(72 * 5000 / 3600)
    assert node_seconds(result, "protected") == 16 * 100


def test_a_generated_mix_asks_for_its_load_and_is_the_same_for_every_policy():
    jobs = {"mix": [{"nodes": 2}, {"gpus": 1}], "load": 0.5}
    scenario = {
        "days": 10,
        "runs": 1,
        "fleet": {"racks": 8},
        "faults": {"model": "none"},
        "jobs": jobs,
    }
    work = [policy["percent"]["protected"]["mean"] for policy in simulate(scenario)["policies"]]
    assert work == pytest.approx([50] * 7, rel=0.1)
    assert work == pytest.approx([work[0]] * 7, rel=1e-2)


@pytest.mark.parametrize("seed", range(4))
def test_the_buckets_add_up_under_every_policy_in_a_storm(seed):
    """Jobs and racks are accounted apart, and the scheduler is audited after each run."""
    mix = [{"gpus": 1}, {"gpus": 3}, {"nodes": 1}, {"nodes": 6, "priority": 1}, {"nodes": 40}]
    result = simulate(
        {
            "days": 10,
            "seed": seed,
            "runs": 1,
            "fleet": {"racks": 8},
            "faults": {"mtbf_h": 150, "repair_h": 10, "rack_mtbf_h": 300},
            "training": {"slices": 2, "min_slices": 1, "max_slices": 3},
            "jobs": {"mix": mix, "load": 0.5},
            "borrowers": {"demand": 0.3, "gpus": 1 + 2 * seed},
            "policy": {
                "whole-racks": {},
                "swap-only": {"stall_timeout_s": 3600},
                "urgent": {"preset": "full", "preempt": True},
            },
        }
    )
    assert len(result["policies"]) == 10
    for policy in result["policies"]:
        shares = [share["mean"] for share in policy["percent"].values()]
        assert sum(shares) == pytest.approx(100, abs=1e-6), policy["name"]
        assert min(shares) >= 0, policy["name"]
        assert policy["counts"]["failures"] == result["policies"][0]["counts"]["failures"]
