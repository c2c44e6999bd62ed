"""Kueue keeps quota and admission, and the administrator decides who is protected."""

import time
from datetime import datetime

import pytest

from tests.kube import objects
from tests.kube.cluster import nodes_of
from tests.kube.control_plane import until

pytestmark = pytest.mark.kubernetes


def priority_class(cluster, value):
    name = f"priority-{value}"
    head = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass"}
    cluster.plane.apply({**head, "metadata": {"name": name}, "value": value})
    return {"kueue.x-k8s.io/priority-class": name}


def test_a_job_that_needs_repairs_gives_its_quota_back_and_returns_after_them(cluster):
    cluster.add_racks(2)
    broken = cluster.nodes[-3:]
    cluster.fail(*broken)
    cluster.add_queue("tight", gpus=32 * 4)
    cluster.start("--quota-timeout-s=1")
    cluster.create(objects.job("large", 32, queue="tight", labels=priority_class(cluster, 100)))
    assert "slice" in cluster.wait_event("large", "Waiting")
    cluster.wait_event("large", "Requeued")
    assert not cluster.pods("large")

    # It needs quota that the large job would otherwise sit on, or take from it.
    cluster.create(objects.job("small", 16, queue="tight"))
    small = cluster.wait_running("small", 16)
    due = cluster.workload("large")["metadata"]["annotations"]["rackslice.io/requeue-at"]
    time.sleep(max(0, datetime.fromisoformat(due).timestamp() + 3 - time.time()))
    assert not cluster.workload("large")["spec"]["active"]
    assert cluster.running("small") == small

    cluster.repair(*broken)
    cluster.wait_running("large", 32)


def test_nodes_are_released_when_kueue_preempts_and_when_a_job_ends(cluster):
    cluster.add_racks(1)
    cluster.add_queue("one-slice", gpus=64)
    low, high = priority_class(cluster, 1), priority_class(cluster, 100)
    cluster.start()
    cluster.create(objects.job("low", 16, queue="one-slice", labels=low))
    cluster.wait_running("low", 16)

    cluster.create(objects.job("high", 16, queue="one-slice", labels=high))
    cluster.wait_running("high", 16)
    assert list(cluster.scheduler().jobs) == [cluster.key("high")]

    for pod in cluster.pods("high"):
        cluster.kubelet.end(pod, "Succeeded")
    cluster.wait_running("low", 16)
    assert list(cluster.state().records) == [cluster.key("low")]


def test_borrowers_use_no_protected_quota_and_cannot_promote_themselves(cluster):
    cluster.add_racks(1)
    cluster.add_queue("capped", gpus=64, annotations={"rackslice.io/max-priority": "5"})
    highest = priority_class(cluster, 1_000_000)
    cluster.start()
    claims = {**highest, "rackslice.io/protected": "true"}
    slices = {"rackslice.io/slice-size": "18"}
    cluster.create(objects.job("greedy", 18, queue="borrowers", labels=claims, annotations=slices))
    cluster.wait_running("greedy", 18)
    assert cluster.scheduler().job(cluster.key("greedy")).job.preemptible

    def reserved(queue):
        status = cluster.api.call("GET", f"/apis/kueue.x-k8s.io/v1beta2/clusterqueues/{queue}")
        return status["status"].get("reservingWorkloads", 0)

    until(lambda: (reserved("borrowers"), reserved("protected")) == (1, 0), "Kueue's accounts")

    cluster.create(objects.job("train", 16, queue="capped", labels=highest))
    cluster.wait_running("train", 16)
    until(lambda: not cluster.running("greedy"), "the borrower to leave")
    job = cluster.scheduler().job(cluster.key("train")).job
    assert (job.preemptible, job.priority) == (False, 5)


def test_a_job_recreated_under_its_name_is_a_new_job(cluster):
    cluster.add_racks(1)
    controller = cluster.start()
    cluster.create(objects.job("train", 16))
    cluster.wait_running("train", 16)
    controller.kill()
    cluster.delete("Job", "train")
    until(lambda: not cluster.pods(), "its pods to go")
    cluster.create(objects.job("train", 8))

    cluster.start()
    pods = cluster.wait_running("train", 8)
    assert list(cluster.scheduler().nodes_of(cluster.key("train"))) == nodes_of(pods)


def test_a_job_that_is_partly_done_is_placed_again_after_an_eviction(cluster):
    cluster.add_racks(1)
    cluster.start()
    cluster.create(objects.job("sweep", 4, queue="borrowers"))
    cluster.wait_running("sweep", 4)
    (first,) = cluster.pods("sweep-0")
    cluster.kubelet.end(first, "Succeeded")
    until(lambda: cluster.list("Workload")[0]["status"].get("reclaimablePods"), "Kueue to see it")

    # Kueue now reserves quota for three pods, though the Job still has four indexes.
    lost = cluster.running("sweep")[2][1]
    cluster.fail(lost)
    until(lambda: cluster.events("sweep", "Placed")[1:], "a second placement")
    assert sorted(cluster.wait_running("sweep", 3, off=[lost])) == [1, 2, 3]


def test_what_runs_when_its_queue_joins_the_pool_runs_on(cluster):
    cluster.add_racks(1)
    cluster.add_queue("old", gpus=72, check=False)
    cluster.create(objects.job("legacy", 2, queue="old"))
    legacy = cluster.wait_running("legacy", 2)
    cluster.start()
    cluster.add_queue("old", gpus=72)
    until(lambda: cluster.list("Workload")[0]["status"].get("admissionChecks"), "the new check")

    cluster.create(objects.job("train", 4, queue="old"))
    cluster.wait_running("train", 4, off=nodes_of(legacy))
    assert not cluster.events("legacy", "InvalidWorkload")
    assert cluster.running("legacy") == legacy


def test_a_job_that_can_never_fit_is_rejected_once_and_kueue_s_victim_dies_at_most_once(cluster):
    cluster.add_racks(1)
    cluster.add_queue("tight", gpus=32 * 4)
    controller = cluster.start("--quota-timeout-s=1")
    cluster.create(objects.job("victim", 4, queue="tight"))
    first = cluster.wait_running("victim", 4)

    cluster.create(objects.job("huge", 32, queue="tight", labels=priority_class(cluster, 100)))
    assert "can never run" in cluster.wait_event("huge", "InvalidWorkload")
    until(lambda: not cluster.workload("huge")["spec"]["active"], "Kueue to deactivate it")
    second = cluster.wait_running("victim", 4)
    assert first != second
    # Longer than a workload stays out that has only given its quota back.
    time.sleep(6)
    assert cluster.running("victim") == second
    assert not cluster.workload("huge")["spec"]["active"]
    assert [line["reason"] for line in controller.logged("event")].count("InvalidWorkload") == 1


def test_small_jobs_do_not_starve_a_large_one(cluster):
    cluster.add_racks(2)
    cluster.start("--quota-timeout-s=1")
    cluster.create(objects.job("first", 8))
    cluster.wait_running("first", 8)
    cluster.create(objects.job("large", 32, labels=priority_class(cluster, 100)))
    cluster.wait_event("large", "Waiting")

    # There is room for it, but only on the racks that the large job waits for.
    cluster.create(objects.job("later", 8))
    cluster.wait_event("later", "Waiting")
    time.sleep(3)
    assert sorted(cluster.quota_held()) == [8, 8, 32]
    cluster.delete("Job", "first")
    cluster.wait_running("large", 32)
    assert not cluster.pods("later")
    assert not cluster.events("large", "Requeued")


def test_with_the_shipped_settings_kueue_leaves_a_stalled_job_its_pods(cluster):
    plane, path = cluster.plane, cluster.plane.folder / "kueue.json"
    shipped = path.read_text()

    def restart_kueue(text):
        plane.kill("kueue")
        path.write_text(text)
        plane.start("kueue")
        probe = "/apis/batch/v1/namespaces/research/jobs?dryRun=All"
        until(lambda: cluster.api.call("POST", probe, objects.job("probe", 1)), "Kueue")

    def pods_ready():
        conditions = cluster.workload("train")["status"]["conditions"]
        return {it["type"]: it["status"] for it in conditions}.get("PodsReady")

    cluster.add_racks(1)
    cluster.start()
    cluster.create(objects.job("train", 16))
    pods = cluster.wait_running("train", 16)
    until(lambda: pods_ready() == "True", "Kueue to see it start")
    cluster.fail(*(set(cluster.nodes) - {node for _, node in pods.values()}), pods[0][1])
    left = cluster.wait_running("train", 15)
    until(lambda: pods_ready() == "False", "Kueue to see it stall")
    try:
        restart_kueue(shipped.replace('"30m"', '"1s"'))
        time.sleep(5)
        assert cluster.running("train") == left
        restart_kueue(shipped.replace('"30m"', '"1s"').replace('"0s"', "null"))
        until(lambda: not cluster.running("train").items() & left.items(), "Kueue's own default")
    finally:
        restart_kueue(shipped)
