"""Nodes that a workload must avoid, and nodes that turn its pod away."""

import pytest

from tests.kube import objects
from tests.kube.cluster import nodes_of, rack_of
from tests.kube.control_plane import until
from tests.kube.test_nodes import spares
from tests.kube.test_swap import assert_swapped

pytestmark = pytest.mark.kubernetes


def taint(cluster, key, nodes):
    for node in nodes:
        cluster.patch_node(node, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})


def test_taints_and_taken_cpus_are_avoided_and_a_toleration_opens_a_node(cluster):
    cluster.add_racks(1)
    kept, busy = cluster.nodes[:2]
    taint(cluster, "site/kept", [kept])
    hog = objects.foreign_pod("hog", busy, gpus=0)
    hog["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "100"
    cluster.create(hog)
    cluster.start()
    pod = objects.template()
    pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "100"
    cluster.create(objects.job("train", 16, pod=pod))
    cluster.wait_running("train", 16, off=[kept, busy])

    tolerant = objects.template(tolerations=[{"key": "site/kept", "operator": "Exists"}])
    cluster.create(objects.job("guest", 2, queue="borrowers", pod=tolerant))
    assert set(nodes_of(cluster.wait_running("guest", 2))) == {kept, busy}
    assert [line["kind"] for line in cluster.controllers[0].logged("action")] == ["start"] * 2


def test_a_flavor_s_labels_and_tolerations_are_followed_in_a_swap_too(cluster):
    cluster.add_racks(2, labels=lambda rack: {"driver": ("old", "new")[rack]})
    taint(cluster, "site/gpu", cluster.nodes)
    tolerations = [{"key": "site/gpu", "operator": "Exists"}]
    flavor = {"nodeLabels": {"driver": "new"}, "tolerations": tolerations}
    cluster.add_queue("new", gpus=1000, flavor=flavor)
    cluster.start()
    cluster.create(objects.job("train", 16, queue="new"))
    pods = cluster.wait_running("train", 16)
    assert set(map(rack_of, nodes_of(pods))) == {f"{cluster.namespace}-r1"}

    downgraded, spare = spares(cluster, pods)
    cluster.patch_node(downgraded, {"metadata": {"labels": {"driver": "old"}}})
    until(lambda: downgraded in cluster.scheduler().job(cluster.key("train")).job.avoid, "avoid")
    cluster.fail(pods[0][1])
    assert assert_swapped(cluster, pods, 0)[0][1] == spare


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("refused", "UnexpectedAdmissionError"),
        ("ignored", "has not taken up"),
        ("never created", "ContainerCreating"),
        ("port taken", "free ports"),
    ],
)
def test_a_node_that_does_not_start_a_pod_is_rejected_by_that_workload_alone(cluster, fault, cause):
    cluster.add_racks(1, size=6)
    bad, pod = cluster.nodes[1], objects.template()
    if fault == "port taken":
        # Only kube-scheduler knows of ports.
        squatter = objects.foreign_pod("squatter", bad, gpus=0)
        for each in (pod, squatter):
            each["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        cluster.create(squatter)
    else:
        cluster.kubelet.faults[bad] = fault
    cluster.start(f"--bind-timeout-s={1 if fault == 'never created' else 2}")
    # The Job controller may see a refusal first, and count it.
    limits = {"backoffLimit": None, "backoffLimitPerIndex": 3} if fault == "refused" else {}
    cluster.create(objects.job("train", 4, pod=pod, **limits))
    cluster.wait_running("train", 4, off=[bad])
    assert cause in cluster.wait_event("train", "Unschedulable")
    assert "(rejection)" in cluster.wait_event("train", "Swapped")
    assert bad in cluster.record("train").rejected

    cluster.kubelet.faults.clear()
    there = objects.template(nodeSelector={"kubernetes.io/hostname": bad})
    cluster.create(objects.job("guest", 1, queue="borrowers", pod=there))
    cluster.wait_running("guest", 1)
