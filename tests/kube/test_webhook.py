"""The webhook: whose pods it touches, what happens without it, and its certificate."""

import base64
import socket
import time
from datetime import timedelta

import pytest

from rackslice._kube.webhook import certificate
from tests.kube import objects
from tests.kube.cluster import HOOKS
from tests.kube.control_plane import until
from tests.kube.test_swap import assert_swapped, start_training

pytestmark = pytest.mark.kubernetes

SECRET = "/api/v1/namespaces/rackslice-system/secrets/rackslice-default"


def start_others(cluster, serial):
    """A bare pod, and a Job and a pod group in a queue that is not the pool's."""
    bare = objects.foreign_pod(f"bare{serial}-0", None)
    del bare["spec"]["nodeName"]
    group = objects.pod_group(f"group{serial}", 2, queue="other")
    cluster.create(bare, objects.job(f"job{serial}", 2, queue="other"), *group)
    for name, size in (("bare", 1), ("job", 2), ("group", 2)):
        cluster.wait_running(f"{name}{serial}", size)
    assert "rackslice" not in str([pod["spec"] for pod in cluster.pods()])
    assert "podFailurePolicy" not in cluster.get("Job", f"job{serial}")["spec"]


def test_other_queues_are_left_alone_whether_it_is_up_or_down(cluster):
    cluster.add_racks(1)
    cluster.add_queue("other", gpus=1000, check=False)
    controller = cluster.start()
    start_others(cluster, 1)
    controller.kill()
    start_others(cluster, 2)


def test_no_pod_of_an_admitted_job_escapes_while_it_is_down(cluster):
    pods = start_training(cluster, racks=2, size=16)
    cluster.controllers[0].kill()
    cluster.plane.kubectl("drain", pods[3][1], "--timeout=120s")
    until(lambda: any(it["reason"] == "FailedCreate" for it in cluster.list("Event")), "a refusal")
    assert len(cluster.pods()) == 15
    cluster.start()
    assert_swapped(cluster, pods, 3)


@pytest.mark.parametrize("is_up", [True, False], ids=["up", "down"])
def test_skypilot_s_pods_need_no_change(cluster, is_up):
    cluster.add_racks(2)
    controller = cluster.start()
    if not is_up:
        controller.kill()
    group = objects.pod_group("sky", 16)
    for pod in group:
        # As Kueue takes it from 0.18 on.
        name = "kueue.x-k8s.io/pod-group-name"
        pod["metadata"]["annotations"][name] = pod["metadata"]["labels"].pop(name)
    cluster.create(*group)
    if not is_up:
        cluster.start()
    pods = cluster.wait_running("sky", 16)
    nodes = [pods[pod["metadata"]["name"]][1] for pod in group]
    assert list(cluster.scheduler().nodes_of(cluster.key("sky", "pods"))) == nodes


def test_the_certificate_is_replaced_without_a_refusal(cluster, monkeypatch):
    cluster.add_racks(1)
    controller = cluster.start()
    sample = objects.labelled(objects.foreign_pod("probe", None))
    del sample["spec"]["nodeName"]

    def stored():
        cluster.api.call("POST", "/api/v1/namespaces/research/pods?dryRun=All", sample)
        return base64.b64decode(
            (cluster.api.find(SECRET) or {"data": {}})["data"].get("tls.crt", "")
        )

    def replaces(spoil):
        spoil()
        old = stored()
        for _ in range(600):
            hooks = cluster.api.call("GET", HOOKS)["webhooks"]
            bundles = [base64.b64decode(hook["clientConfig"]["caBundle"]) for hook in hooks]
            if (new := stored()) not in (old, b"") and all(new in it for it in bundles):
                return True
            time.sleep(0.2)
        return False

    keeper = certificate.Certificate(cluster.api, "rackslice-system", "default")
    monkeypatch.setattr(certificate, "_LIFE", timedelta(days=30))
    assert replaces(lambda: cluster.api.call("PATCH", SECRET, {"data": keeper._new()}))
    assert not controller.logged("warning")

    cluster.api.call("DELETE", SECRET)
    cluster.api.call(
        "PATCH", HOOKS, [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    )
    until(stored, "the hook to be mended")


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_it_listens_on_ipv6(cluster):
    port = cluster.start("--listen=[::1]:0", wait="started").wait_for("started")["port"]
    with socket.create_connection(("::1", port), timeout=60) as connection:
        connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert b" 200 " in connection.recv(100)
