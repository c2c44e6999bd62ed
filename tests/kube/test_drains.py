"""`kubectl drain` is a planned move."""

import pytest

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
