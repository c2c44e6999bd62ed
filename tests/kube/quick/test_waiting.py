"""Work that has quota and no nodes: it keeps its place, gives its quota back, or is rejected."""

from functools import partial

import pytest

from tests.kube import objects
from tests.kube.cluster import nodes_of
from tests.kube.quick.cluster import HIGH


def active(cluster, name):
    return cluster.workload(name)["spec"]["active"]


def test_a_job_that_can_never_fit_is_rejected_once(cluster):
    cluster.nodes.add_racks(2)
    cluster.set_queue("protected", gpus=48 * 4)
    cluster.start()
    cluster.launch(objects.job("victim", 16))
    cluster.create(objects.job("huge", 48, labels=HIGH))
    cluster.run(700)
    assert cluster.kueue.preempted.count("victim") <= 1
    assert len(cluster.events("huge", "InvalidWorkload")) == 1
    assert not active(cluster, "huge")
    assert len(cluster.running("victim")) == 16


def test_a_job_is_not_rejected_while_its_racks_are_still_joining(cluster):
    cluster.nodes.add_racks(1)
    cluster.start()
    cluster.create(objects.job("train", 32))
    cluster.run(20)
    cluster.nodes.add_racks(1)
    cluster.wait_running("train", 32)


@pytest.mark.parametrize("obstacle", ["repairs", "foreign pods", "taints", "labels"])
def test_a_job_that_cannot_be_served_for_now_stays_out_until_it_can(cluster, obstacle):
    cluster.nodes.add_racks(2, labels=lambda rack: {"driver": "new"})
    cluster.set_queue("protected", gpus=32 * 4)
    blocked = cluster.nodes.in_racks("r1")[:3]
    if obstacle == "foreign pods":
        cluster.create(*(objects.foreign_pod(f"on-{node}", node) for node in blocked))
    elif obstacle == "repairs":
        cluster.nodes.fail(*blocked)
    elif obstacle == "taints":
        cluster.nodes.taint("site/kept", *blocked)
    else:
        cluster.nodes.label("driver", "old", *blocked)
    cluster.start()
    cluster.launch(objects.job("victim", 16))
    pod = objects.template(nodeSelector={"driver": "new"})
    cluster.create(objects.job("large", 32, labels=HIGH, pod=pod))
    cluster.run(200)
    cluster.start()
    cluster.run(200)
    assert cluster.kueue.preempted == ["victim"]
    assert cluster.events("large", "Requeued")
    assert not cluster.events("large", "InvalidWorkload")
    assert not active(cluster, "large")
    assert len(cluster.running("victim")) == 16

    for node in blocked:
        if pod := cluster.server.get("pods", f"on-{node}", "team"):
            cluster.server.delete(pod)
    cluster.nodes.repair(*blocked)
    cluster.wait_running("large", 32, within_s=90)


def test_a_borrower_that_does_not_fit_beside_protected_work_gives_its_quota_back(cluster):
    cluster.nodes.add_racks(1)
    cluster.start()
    cluster.launch(objects.job("train", 16))
    cluster.create(objects.job("guest", 8, queue="borrowers"))
    cluster.run(25)
    assert cluster.has_quota("guest")
    assert cluster.events("guest", "Waiting")
    cluster.run(15)
    assert not cluster.has_quota("guest")
    assert not cluster.writes_in(300)
    cluster.finish("train")
    cluster.wait_running("guest", 8, within_s=90)


def test_a_job_keeps_its_quota_and_its_place_while_only_managed_work_is_in_its_way(cluster):
    cluster.nodes.add_racks(2)
    cluster.start()
    cluster.launch(objects.job("first", 32))
    for name in ("second", "also-waiting"):
        cluster.create(objects.job(name, 32))
        cluster.run(100)
    cluster.start()
    cluster.run(100)
    assert cluster.has_quota("second")
    assert not cluster.events("second", "Requeued")
    cluster.finish("first")
    cluster.wait_running("second", 32)


@pytest.mark.parametrize("labels", [HIGH, None], ids=["higher priority", "same priority"])
def test_a_stream_of_small_jobs_does_not_starve_a_large_one(cluster, labels):
    """Each small job runs for 100 s, and they overlap, so both racks are never free by chance."""
    cluster.nodes.add_racks(2)
    cluster.start()
    started = {}
    for step in range(12):
        cluster.create(objects.job(f"small{step}", 8))
        if step == 2:
            cluster.create(objects.job("large", 32, labels=labels))
        cluster.run(50)
        for name in (f"small{index}" for index in range(step + 1)):
            if cluster.running(name) and started.setdefault(name, step) < step:
                cluster.finish(name)
        if cluster.running("large"):
            break
    assert len(cluster.running("large")) == 32
    assert step <= 6


def test_an_evicted_job_keeps_its_quota_and_comes_back_gated(cluster):
    cluster.nodes.add_racks(1)
    cluster.start()
    cluster.launch(objects.job("guest", 16, queue="borrowers"))
    cluster.launch(objects.job("train", 16))
    assert cluster.events("guest", "Evicted")
    assert cluster.has_quota("guest")
    assert [bool(pod["spec"].get("schedulingGates")) for pod in cluster.pods("guest")] == [
        True
    ] * 16
    cluster.finish("train")
    cluster.wait_running("guest", 16)
    assert not cluster.failures("guest")
    assert not cluster.events("guest", "Requeued")


def test_a_waiting_job_that_is_deleted_frees_its_reserved_racks(cluster):
    cluster.nodes.add_racks(2)
    cluster.start()
    cluster.launch(objects.job("first", 16))
    cluster.create(objects.job("large", 32, labels=HIGH))
    cluster.run(10)
    cluster.delete("large")
    cluster.launch(objects.job("small", 16))


def test_a_running_job_is_never_rejected(cluster):
    cluster.nodes.add_racks(2)
    cluster.start()
    train = cluster.launch(objects.job("train", 32))
    cluster.annotate(cluster.job("train"), {"rackslice.io/slice-size": "many"})
    cluster.nodes.remove(*nodes_of(train)[:3])
    cluster.run(100)
    cluster.start()
    cluster.run(100)
    assert active(cluster, "train")
    assert {rank: train[rank] for rank in range(3, 32)}.items() <= cluster.running("train").items()


def test_a_workload_whose_pods_never_come_is_shown_as_held_up(cluster):
    cluster.nodes.add_racks(1)
    cluster.start()
    pod = objects.template(schedulingGates=[{"name": "example.com/never"}])
    cluster.create(objects.job("train", 4, pod=pod))
    sample = partial(cluster.process.metrics.registry.get_sample_value, "rackslice_workloads")
    cluster.run(60)
    assert not sample({"state": "binding"})
    cluster.run(70)
    assert sample({"state": "binding"}) == 1
