"""Nodes join, leave, sicken and are cordoned, and other people's pods use their GPUs."""

import pytest

from tests.kube import objects
from tests.kube.cluster import nodes_of
from tests.kube.control_plane import until
from tests.kube.kubelet import path_of
from tests.kube.test_swap import assert_swapped, start_training

pytestmark = pytest.mark.kubernetes


def spares(cluster, pods):
    return sorted(set(cluster.rack_mates(pods[0][1])) - set(nodes_of(pods)))


def test_every_sure_sign_of_a_bad_node_is_a_swap(cluster):
    flags = "--fail-condition=CoolantOk=False", "--fail-taint=example.com/broken", "--rack-size=18"
    pods = start_training(cluster, *flags, "--swap-budget=100", racks=1, size=16)
    taint = {"key": "example.com/broken", "effect": "NoSchedule"}
    faults = (
        lambda node: cluster.set_conditions([node], CoolantOk="False"),
        lambda node: cluster.patch_node(node, {"spec": {"taints": [taint]}}),
        lambda node: cluster.patch_node(node, {"status": {"allocatable": {objects.GPU: "3"}}}),
        lambda node: cluster.api.call("DELETE", f"/api/v1/nodes/{node}"),
    )
    for index, fault in enumerate(faults):
        node = pods[index][1]
        fault(node)
        pods = assert_swapped(cluster, pods, index)
        # Its replacement joins under the same name.
        if fault is not faults[-1]:
            cluster.api.call("DELETE", f"/api/v1/nodes/{node}")
        cluster.api.call("POST", "/api/v1/nodes", objects.node(node, "r0"))


def test_it_waits_for_racks_to_appear(cluster):
    controller = cluster.start(wait="warning")
    assert "waiting for racks" in controller.text
    cluster.create(objects.job("train", 16))
    cluster.add_racks(1)
    cluster.wait_running("train", 16)


def test_levels_can_be_named(cluster):
    cluster.add_racks(2, size=2, labels=lambda rack: {"hall": "east", "cabinet": f"c{rack}"})
    cluster.start("--levels=hall,cabinet")
    assert list(cluster.scheduler().topology.racks) == ["east/c0", "east/c1"]


def test_a_new_label_above_the_rack_disturbs_no_job(cluster):
    pods = start_training(cluster, f"--levels=hall,{objects.RACK}", racks=1, size=16)
    for node in cluster.nodes:
        cluster.patch_node(node, {"metadata": {"labels": {"hall": "east"}}})
    until(lambda: list(cluster.scheduler().topology.racks) == ["east/r0"], "the new name")
    cluster.fail(pods[0][1])
    assert_swapped(cluster, pods, 0)


def test_a_cordon_is_a_drain(cluster):
    pods = start_training(cluster, racks=1, size=16)

    def cordon(index):
        cluster.patch_node(pods[index][1], {"spec": {"unschedulable": True}})
        until(lambda: cluster.scheduler().node(pods[index][1]).draining, "the drain")

    cordon(2)
    assert cluster.running("train") == pods
    assert not cluster.scheduler().node(pods[2][1]).failed
    cluster.patch("Job", "train", {"metadata": {"annotations": {"rackslice.io/checkpoint": "500"}}})
    pods = assert_swapped(cluster, pods, 2)
    assert "drain" in cluster.wait_event("train", "Swapped")


def test_other_pods_keep_their_gpus(cluster):
    pods = start_training(cluster, racks=1, size=16)
    taken, free = spares(cluster, pods)
    cluster.create(objects.foreign_pod("notebook", taken, gpus=1))
    until(lambda: cluster.scheduler().node(taken).gpus_free == 3, "the pod to be counted")

    cluster.fail(pods[0][1])
    pods = assert_swapped(cluster, pods, 0)
    assert pods[0][1] == free

    cluster.fail(pods[1][1])
    cluster.wait_event("train", "Stalled")
    assert cluster.get("Pod", "notebook")["status"]["phase"] == "Running"
    cluster.delete("Pod", "notebook")
    assert assert_swapped(cluster, pods, 1)[1][1] == taken


def test_a_node_that_is_taken_before_the_pin_is_given_up(cluster):
    cluster.add_racks(1)
    cluster.start()
    held = objects.template(schedulingGates=[{"name": "example.com/hold"}])
    cluster.create(objects.job("train", 16, pod=held))
    until(lambda: len(cluster.pods("train")) == 16, "its pods")
    taken = cluster.scheduler().nodes_of(cluster.key("train"))[0]
    cluster.create(objects.foreign_pod("notebook", taken))
    cluster.wait_event("train", "NodeTaken")

    for pod in cluster.pods("train"):
        assert "affinity" not in pod["spec"], "pinned while another gate was there"
        cluster.api.call(
            "PATCH", path_of(pod), [{"op": "remove", "path": "/spec/schedulingGates/0"}]
        )
    cluster.wait_running("train", 16, off=[taken])


def test_a_workload_that_no_node_accepts_takes_no_node_out_of_service(cluster):
    cluster.add_racks(1)
    cluster.start("--quota-timeout-s=1")
    hungry = objects.template()
    hungry["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "1000"
    cluster.create(objects.job("hungry", 4, pod=hungry))
    assert "cpu" in cluster.wait_event("hungry", "Requeued")
    assert not cluster.pods("hungry")
    cluster.create(objects.job("train", 16))
    cluster.wait_running("train", 16)
