"""Each role and replica of a JobSet has slices of its own."""

import pytest

from tests.kube import objects
from tests.kube.cluster import changed, rack_of

SLICE_SIZE = "rackslice.io/slice-size"


@pytest.fixture(autouse=True)
def racks(cluster):
    cluster.nodes.add_racks(4)
    cluster.start()


def role(name, replicas, size, slice_size=None):
    notes = {SLICE_SIZE: str(slice_size)} if slice_size else {}
    return name, replicas, objects.job_spec(size, objects.template(annotations=notes))


def racks_of(pods, name, replica=0, indexes=range(99)):
    keys = [(name, replica, index) for index in indexes]
    return {rack_of(pods[key][1]) for key in keys if key in pods}


def test_a_role_is_not_split_by_its_neighbours_ranks(cluster):
    pods = cluster.launch(objects.jobset("rl", role("judge", 1, 4), role("learner", 2, 16)), 36)
    for part in (("judge", 0), ("learner", 0), ("learner", 1)):
        assert len(racks_of(pods, *part)) == 1


def test_replicas_do_not_straddle_slices(cluster):
    pods = cluster.launch(objects.jobset("serve", role("shard", 3, 12)), 36)
    assert [len(racks_of(pods, "shard", replica)) for replica in range(3)] == [1, 1, 1]


def test_a_roles_slice_size_comes_before_the_jobsets(cluster):
    parts = role("learner", 1, 24, slice_size=12), role("actor", 1, 12)
    pods = cluster.launch(objects.jobset("rl", *parts, annotations={SLICE_SIZE: "4"}), 36)
    for name, size, slice_size in (("learner", 24, 12), ("actor", 12, 4)):
        for first in range(0, size, slice_size):
            assert len(racks_of(pods, name, 0, range(first, first + slice_size))) == 1
    assert sorted(status.job.slice_size for status in cluster.scheduler().jobs.values()) == [4, 12]


def test_a_single_role_keeps_the_workloads_name_and_others_need_no_gpu(cluster):
    driver = "driver", 1, objects.job_spec(1, objects.template(0))
    cluster.launch(objects.jobset("tune", driver, role("worker", 2, 16)), 33)
    assert list(cluster.scheduler().jobs) == ["team/jobset/tune"]


def test_a_swap_in_one_role_touches_no_other_pod_even_after_a_restart(cluster):
    pods = cluster.launch(objects.jobset("rl", role("judge", 1, 4), role("learner", 2, 16)), 36)
    cluster.start()
    node = pods["learner", 1, 5][1]
    cluster.nodes.silence(node)
    after = cluster.wait_running("rl", 36, off=[node], within_s=2)
    assert changed(pods, after) == [("learner", 1, 5)]
    assert cluster.events("rl", "Swapped")


def test_roles_start_together_or_not_at_all_and_end_together(cluster):
    cluster.launch(objects.job("train", 48))
    cluster.create(objects.jobset("rl", role("judge", 1, 4), role("learner", 1, 16)))
    cluster.run(20)
    assert not cluster.running("rl")
    cluster.finish("train")
    cluster.wait_running("rl", 20)
    cluster.delete("rl")
    cluster.run(5)
    assert not cluster.scheduler().jobs


def test_a_borrowing_jobset_is_evicted_whole(cluster):
    parts = role("judge", 1, 8), role("learner", 2, 16)
    cluster.launch(objects.jobset("rl", *parts, queue="borrowers"), 40)
    cluster.launch(objects.job("train", 32))
    assert not cluster.running("rl")
    cluster.finish("train")
    cluster.wait_running("rl", 40, within_s=90)


def test_two_roles_that_lose_nodes_together_when_the_budget_is_spent(cluster):
    cluster.nodes.add_racks(1)
    cluster.start(swap_budget=1)
    roles = ((name, 1, objects.job_spec(4)) for name in "ab")
    pods = cluster.launch(objects.jobset("train", *roles), 8)
    cluster.nodes.fail(pods["a", 0, 0][1])
    cluster.run(10)
    cluster.nodes.fail(pods["a", 0, 1][1], pods["b", 0, 1][1])
    cluster.run(10)
    assert len(cluster.events("train", "SwapBudgetSpent")) == 1
    assert not cluster.has_quota("train")
