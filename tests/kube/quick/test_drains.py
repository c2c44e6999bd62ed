"""Planned moves, and an index that has failed for good."""

import json

import pytest

from rackslice._cli.kube_status import echo_status
from tests.kube import objects
from tests.kube.cluster import changed
from tests.kube.kubelet import IGNORES_SIGTERM
from tests.kube.quick.cluster import SYSTEM
from tests.kube.quick.driver import Client


@pytest.fixture(autouse=True)
def racks(cluster):
    cluster.nodes.add_racks(2)
    cluster.start()


@pytest.mark.parametrize("notes", [{}, {IGNORES_SIGTERM: ""}], ids=["prompt", "slow to exit"])
def test_kubectl_drain_costs_the_job_no_failure(cluster, notes):
    pods = cluster.launch(objects.job("train", 16, pod=objects.template(annotations=notes)))
    for _ in range(5):
        before, node = pods, pods[3][1]
        cluster.nodes.drain(node)
        pods = cluster.wait_running("train", 16, off=[node], within_s=3)
        assert changed(before, pods) == [3]
        cluster.until(lambda node=node: not cluster.server.pods_on(node), "the drain to end", 35)
        cluster.nodes.repair(node)
        cluster.run(70)
    assert not cluster.failures("train")
    assert ["(drain)" in message for message in cluster.events("train", "Swapped")] == [True] * 5


def test_kubectl_drain_does_not_fail_a_jobset(cluster):
    before = cluster.launch(objects.jobset("tune", ("worker", 2, objects.job_spec(8))), 16)
    node = before["worker", 1, 2][1]
    cluster.nodes.drain(node)
    assert changed(before, cluster.wait_running("tune", 16, off=[node])) == [("worker", 1, 2)]


def test_a_drained_rank_with_nowhere_to_go_returns_with_its_node(cluster):
    before = cluster.launch(objects.job("train", 32))
    nodes = [before[rank][1] for rank in range(3)]
    cluster.nodes.drain(*nodes)
    cluster.run(100)
    cluster.nodes.repair(*nodes)
    assert changed(before, cluster.wait_running("train", 32)) == [0, 1, 2]
    assert not cluster.failures("train")


def test_a_cordon_alone_waits_for_a_checkpoint(cluster):
    before = cluster.launch(objects.job("train", 16))
    cluster.nodes.cordon(before[3][1])
    cluster.run(200)
    assert cluster.running("train") == before
    cluster.annotate(cluster.job("train"), {"rackslice.io/checkpoint": "1"})
    assert changed(before, cluster.wait_running("train", 16, off=[before[3][1]])) == [3]


def test_an_index_that_has_failed_for_good_is_reported(cluster, capsys):
    cluster.launch(objects.job("train", 16, backoffLimit=None, backoffLimitPerIndex=0))
    for index in (3, 4, 9):
        cluster.kubelets.end(cluster.pod("train", index))
    cluster.run(10)
    assert cluster.job("train")["status"]["failedIndexes"] == "3-4,9"
    assert cluster.events("train", "IndexFailed")
    echo_status(Client(cluster.server.request), SYSTEM, "default", as_json=True)
    assert [each["state"] for each in json.loads(capsys.readouterr().out)["workloads"]] == [
        "failed"
    ]
    assert not cluster.writes_in(300)
    assert len(cluster.events("train", "IndexFailed")) == 1
