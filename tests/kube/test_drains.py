"""`kubectl drain` is a planned move."""

import pytest

from tests.kube import objects
from tests.kube.cluster import changed
from tests.kube.control_plane import until
from tests.kube.test_swap import assert_swapped, start_training

pytestmark = pytest.mark.kubernetes


def test_kubectl_drain_costs_the_job_no_failure_and_its_event_names_the_drain(cluster):
    pods = start_training(cluster, racks=1, size=16)
    for _ in range(4):
        node = pods[6][1]
        cluster.plane.kubectl("drain", node, "--timeout=120s")
        pods = assert_swapped(cluster, pods, 6)
        cluster.plane.kubectl("uncordon", node)
    messages = until(lambda: (found := cluster.events("train", "Swapped"))[3:] and found)
    assert ["(drain)" in message for message in messages] == [True] * 4


@pytest.mark.parametrize("kind", ["Job", "JobSet"])
def test_nor_does_the_drain_of_a_whole_rack_while_no_controller_runs(cluster, kind):
    cluster.add_racks(1)
    controller = cluster.start()
    jobset = objects.jobset("train", ("workers", 1, objects.job_spec(2)))
    cluster.create(objects.job("train", 2) if kind == "Job" else jobset)
    before = cluster.wait_running("train", 2)
    controller.kill()
    cluster.plane.kubectl("drain", f"--selector={objects.RACK}=r0", "--timeout=120s")
    cluster.plane.kubectl("uncordon", f"--selector={objects.RACK}=r0")
    cluster.start()
    assert len(changed(before, cluster.wait_running("train", 2))) == 2
    assert [job["status"].get("failed", 0) for job in cluster.list("Job")] == [0]
