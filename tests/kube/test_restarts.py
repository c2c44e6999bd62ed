"""The controller dies, is replaced or loses its API server, and the end state is the same."""

import signal
from pathlib import Path

import pytest

from tests.kube import objects
from tests.kube.cluster import LEASE, STATE, nodes_of
from tests.kube.control_plane import until
from tests.kube.test_swap import assert_swapped, start_training

pytestmark = pytest.mark.kubernetes

DYING = Path(__file__).with_name("dying.py")
STORE = "PUT", "/configmaps/"
REQUEUE = "PATCH", '"active": false'
DETACH = "PATCH", "rackslice.io/retired"
DELETE = "DELETE", "/pods/"
PIN = "PATCH", "nodeAffinity"


def assert_settled(cluster, pods):
    """No pod is left over, and the stored ranks are where the pods are."""
    until(lambda: len(cluster.pods("train")) == len(pods), "the old pods to go")
    until(lambda: cluster.record("train").disrupted is None, "the record to be settled")
    assert list(cluster.scheduler().nodes_of(cluster.key("train"))) == nodes_of(pods)


@pytest.mark.parametrize("lent", [False, True], ids=["idle spare", "lent spare"])
def test_killed_at_each_step_of_a_swap(cluster, tmp_path, monkeypatch, lent):
    pods = start_training(cluster, racks=1, size=16)
    borrowers = ["a", "b"] if lent else []
    cluster.create(*(objects.job(name, 1, queue="borrowers") for name in borrowers))
    armed = tmp_path / "armed"
    monkeypatch.setenv("ARMED", str(armed))
    steps = [("before", *STORE), *(("after", *step) for step in (STORE, DETACH, DELETE, PIN))]
    steps += [] if lent else [("before", *PIN)]

    for index, step in enumerate(steps):
        for name in borrowers:
            cluster.wait_running(name, 1)
            until(lambda name=name: cluster.record(name).disrupted is None, "it to be settled")
        assert_settled(cluster, pods)
        cluster.controllers[-1].kill()
        version = cluster.api.call("GET", STATE)["metadata"]["resourceVersion"]
        doomed = cluster.start(program=(DYING, *step))
        until(lambda v=version: cluster.api.call("GET", STATE)["metadata"]["resourceVersion"] != v)
        armed.touch()

        lost = pods[index][1]
        cluster.fail(lost)
        assert doomed.process.wait(120) == -signal.SIGKILL, step
        armed.unlink()
        cluster.start()
        pods = assert_swapped(cluster, pods, index)
        assert_settled(cluster, pods)
        assert sum(len(cluster.running(name)) for name in borrowers) == len(borrowers) // 2
        cluster.repair(lost)


def test_killed_as_it_gives_quota_back(cluster, tmp_path, monkeypatch):
    cluster.add_racks(1)
    broken = cluster.nodes[:3]
    cluster.fail(*broken)
    monkeypatch.setenv("ARMED", str(tmp_path))
    doomed = cluster.start("--quota-timeout-s=1", program=(DYING, "after", *REQUEUE))
    cluster.create(objects.job("train", 16))
    assert doomed.process.wait(120) == -signal.SIGKILL
    until(lambda: not cluster.quota_held(), "its quota to go back")
    cluster.start()
    cluster.repair(*broken)
    assert_settled(cluster, cluster.wait_running("train", 16))


def test_the_api_server_restarts_in_the_middle_of_a_swap(cluster):
    pods = start_training(cluster, racks=1, size=16)
    (controller,) = cluster.controllers
    # Without the Job controller the swap stops half way: the old pod gone, and no new one.
    jobs = cluster.plane.processes["kube-controller-manager"]
    jobs.send_signal(signal.SIGSTOP)
    try:
        cluster.fail(pods[0][1])
        cluster.wait_running("train", 15)
        with cluster.plane.nodes_unwatched():
            cluster.plane.kill("kube-apiserver")
            until(lambda: controller.logged("warning"), "the outage to be noticed")
            cluster.plane.start("kube-apiserver")
    finally:
        jobs.send_signal(signal.SIGCONT)
    pods = assert_swapped(cluster, pods, 0)
    # An API server that is starting denies every call until it has read the roles.
    cluster.excused_logs = controller.text

    cluster.fail(pods[1][1])
    assert_settled(cluster, assert_swapped(cluster, pods, 1))
    assert controller.process.poll() is None


def test_a_follower_takes_over_from_a_leader_that_stops(cluster):
    pods = start_training(cluster, racks=1, size=16)
    (leader,) = cluster.controllers
    follower = cluster.start("--identity=second", wait="started")
    cluster.fail(pods[0][1])
    pods = assert_swapped(cluster, pods, 0)
    assert not follower.logged("leading")

    leader.process.terminate()
    assert leader.process.wait(120) == 0
    cluster.fail(pods[1][1])
    assert_settled(cluster, assert_swapped(cluster, pods, 1))


def test_a_frozen_leader_is_replaced_and_does_nothing_when_it_thaws(cluster):
    pods = start_training(cluster, racks=1, size=16)
    cluster.controllers[0].kill()
    leader = cluster.start("--lease-s=8")
    leader.process.send_signal(signal.SIGSTOP)
    cluster.start("--identity=second")
    cluster.fail(pods[0][1])
    pods = assert_swapped(cluster, pods, 0)

    leader.process.send_signal(signal.SIGCONT)
    assert leader.process.wait(120) == 1
    assert "lost the lease" in leader.text
    assert not leader.logged("action")
    assert cluster.api.call("GET", LEASE)["spec"]["holderIdentity"] == "second"
    assert_settled(cluster, pods)


def test_a_leader_whose_api_server_hangs_stops(cluster):
    cluster.add_racks(1)
    leader = cluster.start("--lease-s=8")
    server = cluster.plane.processes["kube-apiserver"]
    with cluster.plane.nodes_unwatched():
        server.send_signal(signal.SIGSTOP)
        try:
            assert leader.process.wait(120) == 1
        finally:
            server.send_signal(signal.SIGCONT)
    assert "lost the lease" in leader.text


def test_of_two_leaders_with_one_identity_the_older_is_fenced_off(cluster):
    pods = start_training(cluster, racks=1, size=16)
    assert_settled(cluster, pods)
    version = cluster.api.call("GET", STATE)["metadata"]["resourceVersion"]
    older, _ = cluster.controllers[0], cluster.start()
    until(lambda: cluster.api.call("GET", STATE)["metadata"]["resourceVersion"] != version)
    cluster.fail(pods[0][1])
    assert older.process.wait(120) == 1
    assert "another controller has written" in older.text
    assert_settled(cluster, assert_swapped(cluster, pods, 0))


def test_damaged_state_is_refused_and_lost_state_is_rebuilt_from_the_pods(cluster):
    pods = start_training(cluster, racks=1, size=16)
    cluster.create(objects.job("eval", 1, queue="borrowers", pod=objects.template(1)))
    borrower = cluster.wait_running("eval", 1)
    cluster.controllers[0].kill()
    cluster.api.call("PATCH", STATE, {"binaryData": {"scheduler.zlib": "AAAA"}})
    refusing = cluster.start(wait=None)
    assert refusing.process.wait(120) == 1
    assert "damaged" in refusing.text

    cluster.api.call("DELETE", STATE)
    cluster.start()
    cluster.wait_event("train", "Adopted")
    assert cluster.running("train") == pods
    cluster.fail(pods[0][1])
    assert_settled(cluster, assert_swapped(cluster, pods, 0))
    assert cluster.running("eval") == borrower
