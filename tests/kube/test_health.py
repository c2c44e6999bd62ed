"""Bad news about nodes, with Kubernetes' own node lifecycle and taint eviction controllers."""

import random
import time

import pytest

from tests.kube import objects
from tests.kube.cluster import changed, each, nodes_of
from tests.kube.control_plane import until
from tests.kube.test_nodes import spares
from tests.kube.test_swap import assert_swapped, start_training

pytestmark = pytest.mark.kubernetes

UNREACHABLE = "node.kubernetes.io/unreachable"


def wait_closed(cluster, nodes):
    """Until the controller has stored that exactly these nodes take no new work."""

    def closed():
        statuses = map(cluster.scheduler().node, cluster.nodes)
        return {it.name for it in statuses if it.draining or it.failed}

    until(lambda: closed() == set(nodes), f"{len(nodes)} nodes to be closed")


def test_a_blip_a_device_plugin_outage_and_lost_labels_touch_no_pod(cluster):
    # With a free rack, to which the slice could be moved.
    pods = start_training(cluster, size=16)
    three = nodes_of(pods)[:3]

    def offer(gpus):
        status = {"status": {"allocatable": {objects.GPU: str(gpus)}}}
        each(lambda node: cluster.patch_node(node, status), cluster.nodes)

    def label(rack):
        labels = {"metadata": {"labels": {objects.RACK: rack}}}
        each(lambda node: cluster.patch_node(node, labels), three)

    rack = three[0].split("-")[1]
    for nodes, begin, end in (
        (
            three,
            lambda: cluster.set_conditions(three, Ready="False"),
            lambda: cluster.repair(*three),
        ),
        (cluster.nodes, lambda: offer(0), lambda: offer(4)),
        (three, lambda: label(None), lambda: label(rack)),
    ):
        begin()
        wait_closed(cluster, nodes)
        time.sleep(1)
        end()
        wait_closed(cluster, ())
    assert cluster.running("train") == pods
    assert [line["kind"] for line in cluster.controllers[0].logged("action")] == ["start"]


def test_a_dead_kubelet_is_found_by_kubernetes_and_swapped(cluster):
    pods = start_training(cluster)
    lost = pods[17][1]
    cluster.kubelet.dead.add(lost)
    assert_swapped(cluster, pods, 17)
    until(lambda: f"{UNREACHABLE}:NoExecute" in cluster.taints(lost), "Kubernetes' taint")
    # Nobody else would ever remove it, and its name would stay in the job's DNS records.
    until(lambda: len(cluster.pods("train")) == 32, "the old pod to go")

    cluster.repair(lost)
    wait_closed(cluster, ())


def silence_with_nowhere_to_go(cluster, pod=None):
    cluster.add_racks(1)
    cluster.start()
    cluster.create(objects.job("train", 16, pod=pod))
    pods = cluster.wait_running("train", 16)
    cluster.fail(*spares(cluster, pods))
    wait_closed(cluster, spares(cluster, pods))
    cluster.silence(pods[3][1])
    cluster.wait_event("train", "Stalled")
    until(lambda: f"{UNREACHABLE}:NoExecute" in cluster.taints(pods[3][1]), "Kubernetes' taint")
    return pods


def test_a_silent_node_with_nowhere_to_go_keeps_its_pod_and_gets_its_rank_back(cluster):
    pods = silence_with_nowhere_to_go(cluster)
    assert cluster.running("train") == pods

    cluster.repair(pods[3][1])
    cluster.wait_event("train", "Resumed")
    assert list(cluster.scheduler().nodes_of(cluster.key("train"))) == nodes_of(pods)
    assert cluster.running("train") == pods


def test_kubernetes_own_eviction_of_the_kept_pod_costs_the_job_no_failure(cluster):
    # The default is 300 s.
    brief = {
        "key": UNREACHABLE,
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 3,
    }
    pods = silence_with_nowhere_to_go(cluster, objects.template(tolerations=[brief]))
    cluster.wait_running("train", 15)

    cluster.repair(pods[3][1])
    assert changed(pods, cluster.wait_running("train", 16)) == [3]
    assert not cluster.get("Job", "train")["status"].get("failed")


def test_a_pool_that_goes_unknown_a_few_nodes_at_a_time_disturbs_at_most_36_ranks(cluster):
    cluster.add_racks(10)
    controller = cluster.start()
    names = [f"train{index}" for index in range(7)]
    cluster.create(*(objects.job(name, 16) for name in names))
    before = {name: cluster.wait_running(name, 16) for name in names}
    nodes = random.Random(0).sample(cluster.nodes, len(cluster.nodes))

    for first in range(0, len(nodes), 5):
        cluster.silence(*nodes[first : first + 5])
        time.sleep(0.1)
    wait_closed(cluster, nodes)
    until(lambda: "the brake is on" in controller.text, "the warning")
    until(lambda: any(cluster.events(name, "Braked") for name in names), "the Event")

    for first in range(0, len(nodes), 5):
        cluster.repair(*nodes[first : first + 5])
    wait_closed(cluster, ())
    after = {name: cluster.wait_running(name, 16) for name in names}
    disturbed = sum(len(changed(before[name], after[name])) for name in names)
    print(f"{disturbed} ranks were disturbed")
    assert disturbed <= 36
    assert not any(job["status"].get("failed") for job in cluster.list("Job"))
