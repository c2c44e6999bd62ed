"""The kinds of workload, and what their annotations ask for."""

import json
import re

import pytest
import yaml

from tests.kube import objects
from tests.kube.cluster import changed, nodes_of, rack_of
from tests.kube.control_plane import ROOT, until

pytestmark = pytest.mark.kubernetes

BLOCK = "fabric.topograph.run/tier-0"
PARTIAL = {
    "kueue.x-k8s.io/job-min-parallelism": "2",
    "kueue.x-k8s.io/job-completions-equal-parallelism": "true",
}


def racks_of(pods):
    return [rack_of(node) for node in nodes_of(pods)]


def test_the_manual_s_manifests_run(cluster):
    blocks = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs" / "kubernetes-workloads.md").read_text(), re.S
    )
    workloads = [yaml.safe_load(block) for block in blocks]
    assert len(workloads) == 2
    cluster.add_racks(4)
    cluster.start()
    for workload in workloads:
        name = workload["metadata"]["name"]
        assert workload["metadata"].pop("namespace") == "research"
        cluster.create(workload)
        assert "start" in cluster.wait_event(name, "Placed")
        held = sum(len(status.nodes) for status in cluster.scheduler().jobs.values())
        until(lambda n=held: [pod["status"]["phase"] for pod in cluster.pods()] == ["Running"] * n)
        cluster.delete(workload["kind"], name)
        until(lambda: not cluster.scheduler().jobs, f"{name} to be released")


def test_a_jobset_s_ranks_run_through_its_jobs_and_it_swaps(cluster):
    cluster.add_racks(2)
    cluster.start()
    workers = "workers", 2, objects.job_spec(12)
    launcher = "launcher", 1, objects.job_spec(1, objects.template(gpus=0))
    annotations = {"rackslice.io/slice-size": "12"}
    cluster.create(objects.jobset("train", launcher, workers, annotations=annotations))
    pods = cluster.wait_running("train-workers", 24)
    racks = racks_of(pods)
    assert len(set(racks[:12])) == len(set(racks[12:])) == 1
    assert racks[0] != racks[12]
    assert list(cluster.scheduler().nodes_of(cluster.key("train", "jobset"))) == nodes_of(pods)
    cluster.wait_running("train-launcher", 1)

    lost = pods[1, 7][1]
    cluster.fail(lost)
    after = cluster.wait_running("train-workers", 24, off=[lost])
    assert changed(pods, after) == [(1, 7)]
    assert rack_of(after[1, 7][1]) == rack_of(lost)
    assert not cluster.get("JobSet", "train")["status"].get("restarts")
    cluster.wait_event("train", "Swapped")


def test_a_pod_group_is_placed_in_order_and_recovered_whole(cluster):
    cluster.add_racks(2)
    cluster.start()
    group = objects.pod_group("sky", 20, annotations={"rackslice.io/slice-size": "10"})
    cluster.create(*reversed(group))
    pods = cluster.wait_running("sky", 20)
    nodes = [pods[pod["metadata"]["name"]][1] for pod in group]
    assert list(cluster.scheduler().nodes_of(cluster.key("sky", "pods"))) == nodes
    assert len({rack_of(node) for node in nodes[:10]}) == 1

    cluster.fail(nodes[3])
    until(lambda: not cluster.pods("sky"), "the whole group to go")
    until(lambda: not cluster.quota_held(), "its quota to go back")
    # Its owner launches it again.
    until(lambda: not cluster.list("Workload"), "Kueue to forget it")
    cluster.create(*group)
    cluster.wait_running("sky", 20, off=[nodes[3]])


def test_kueue_s_annotations_are_understood(cluster):
    cluster.add_racks(3, labels=lambda rack: {BLOCK: "lonely" if rack == 0 else "pair"})
    cluster.start()
    annotations = {
        "kueue.x-k8s.io/podset-slice-size": "10",
        "kueue.x-k8s.io/podset-slice-required-topology": objects.RACK,
        "kueue.x-k8s.io/podset-required-topology": BLOCK,
    }
    cluster.create(objects.job("train", 20, pod=objects.template(4, annotations)))
    racks = racks_of(cluster.wait_running("train", 20))
    assert {*racks[:10]} | {*racks[10:]} == {f"{cluster.namespace}-r{rack}" for rack in (1, 2)}
    assert len(set(racks[:10])) == 1
    job = cluster.scheduler().job(cluster.key("train")).job
    assert (job.slice_size, job.within) == (10, "block")


def test_nested_slices_lie_in_their_blocks_and_racks(cluster):
    cluster.add_racks(4, size=6, labels=lambda rack: {BLOCK: f"block{rack // 2}"})
    cluster.start()
    layers = [{"topology": BLOCK, "size": 8}, {"topology": objects.RACK, "size": 4}]
    notes = {"kueue.x-k8s.io/podset-slice-required-topology-constraints": json.dumps(layers)}
    cluster.create(objects.job("train", 16, pod=objects.template(4, notes)))
    racks = [int(rack[-1]) for rack in racks_of(cluster.wait_running("train", 16))]
    assert [len(set(racks[at : at + 4])) for at in range(0, 16, 4)] == [1] * 4
    assert [len({rack // 2 for rack in half}) for half in (racks[:8], racks[8:])] == [1, 1]


def test_a_sweep_keeps_its_places_full_and_gives_them_up_as_it_runs_out(cluster):
    cluster.add_racks(1, size=4)
    cluster.start()
    terms = {"completionMode": "NonIndexed", "completions": 11, "pod": objects.template(1)}
    cluster.create(objects.job("sweep", 8, **terms))
    before = cluster.wait_running("sweep", 8)
    assert len(set(nodes_of(before))) == 2
    lost = nodes_of(before)[0]
    cluster.fail(lost)
    assert len(before.items() & cluster.wait_running("sweep", 8, off=[lost]).items()) == 4

    for ending, left in ((3, 8), (5, 3)):
        for name in sorted(cluster.running("sweep"))[:ending]:
            cluster.kubelet.end(cluster.get("Pod", name), "Succeeded")
        until(lambda n=11 - left: cluster.get("Job", "sweep")["status"].get("succeeded") == n)
        cluster.wait_running("sweep", left, off=[lost])
        until(lambda n=left: len(cluster.scheduler().jobs) == n, "its spare places to be let go")
    assert not cluster.get("Job", "sweep")["status"].get("failed")


def test_a_hand_written_gate_and_the_pod_s_own_constraints_are_honoured(cluster):
    cluster.add_racks(3, labels=lambda rack: {"row": f"row{rack}"})
    cluster.start()
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in ("x", "row")]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    pod = objects.template(
        schedulingGates=[{"name": "pool.rackslice.io/default"}],
        nodeSelector={"row": "row2"},
        affinity={"nodeAffinity": required},
    )
    cluster.create(objects.job("train", 16, pod=pod))
    pods = cluster.wait_running("train", 16)
    assert set(racks_of(pods)) == {f"{cluster.namespace}-r2"}
    assert list(cluster.scheduler().nodes_of(cluster.key("train"))) == nodes_of(pods)


def test_bad_workloads_get_an_event_and_disturb_no_other(cluster):
    cluster.add_racks(2)
    cluster.add_queue("unchecked", gpus=1000, check=False)
    cluster.add_queue("scarce", gpus=8)
    cluster.start()
    cluster.create(objects.job("good", 16))
    good = cluster.wait_running("good", 16)

    gated = objects.template(schedulingGates=[{"name": "pool.rackslice.io/default"}])
    bad = {
        "whole number": objects.job("a", 4, annotations={"rackslice.io/slice-size": "many"}),
        "rackslice.io/movable": objects.job("b", 4, annotations={"rackslice.io/moveable": "true"}),
        "must be one of": objects.job("c", 4, annotations={"rackslice.io/within": "planet"}),
        "elastic-job": objects.job("d", 4, annotations={"rackslice.io/min-nodes": "2"}),
        "Indexed": objects.job("e", 4, completionMode="NonIndexed", annotations=objects.ELASTIC),
        "whole node": objects.job("f", 4, pod=objects.template(2), annotations=objects.ELASTIC),
        "does not list": objects.job("g", 4, queue="unchecked", pod=gated),
        "quota for 2 of its 4": objects.job("i", 4, queue="scarce", annotations=PARTIAL),
    }
    cluster.create(*bad.values())
    for cause, job in bad.items():
        assert cause in cluster.wait_event(job["metadata"]["name"], "InvalidWorkload")
    until(lambda: cluster.quota_held() == [16], "their quota to go back")

    cluster.patch("Job", "a", {"metadata": {"annotations": {"rackslice.io/slice-size": "2"}}})
    until(lambda: cluster.workload("a")["status"].get("admission") is None, "it to be evicted")

    def reactivated():
        cluster.patch(
            "Workload", cluster.workload("a")["metadata"]["name"], {"spec": {"active": True}}
        )
        return len(cluster.running("a")) == 4

    until(reactivated, "the mended Job")
    assert "rackslice.io/reason" not in cluster.workload("a")["metadata"].get("annotations", {})
    cluster.delete("Job", "a")

    cluster.patch("Job", "good", {"metadata": {"annotations": {"rackslice.io/movable": "perhaps"}}})
    assert "runs on" in cluster.wait_event("good", "InvalidWorkload")
    cluster.create(objects.job("later", 16))
    cluster.wait_running("later", 16)
    assert cluster.running("good") == good


def test_a_blocked_slice_is_admitted_by_defragmentation(cluster):
    cluster.add_racks(2)
    cluster.start()
    movable = {"rackslice.io/movable": "true"}
    # Leave one small job on each rack, of which only one may be moved.
    for job in (objects.job("fixed", 4), objects.job("filler", 12)):
        cluster.create(job)
        cluster.wait_running(job["metadata"]["name"], job["spec"]["parallelism"])
    cluster.create(objects.job("small", 4, annotations=movable))
    fixed, small = cluster.running("fixed"), cluster.wait_running("small", 4)
    assert racks_of(fixed)[0] != racks_of(small)[0]
    cluster.delete("Job", "filler")
    until(lambda: len(cluster.scheduler().jobs) == 2, "the filler to be released")
    assert cluster.scheduler().capacity() == 0

    cluster.create(objects.job("train", 16))
    assert set(racks_of(cluster.wait_running("train", 16))) == set(racks_of(small))
    moved = cluster.wait_running("small", 4, off=nodes_of(small))
    assert racks_of(moved) == racks_of(fixed)
    assert cluster.running("fixed") == fixed
    assert "defrag" in cluster.wait_event("small", "SliceMoved")


def test_each_role_of_a_jobset_has_slices_of_its_own(cluster):
    cluster.add_racks(3)
    cluster.start()
    halves = objects.template(annotations={"rackslice.io/slice-size": "2"})
    roles = ("judge", 1, objects.job_spec(4, halves)), ("learner", 2, objects.job_spec(16))
    cluster.create(objects.jobset("rl", *roles))
    judge, learner = cluster.wait_running("rl-judge", 4), cluster.wait_running("rl-learner", 32)
    racks = racks_of(learner)
    assert len(set(racks[:16])) == len(set(racks[16:])) == 1
    state = cluster.state()
    jobs = [state.scheduler.job(it) for it in state.records[cluster.key("rl", "jobset")].jobs]
    assert [status.job.slice_size for status in jobs] == [2, 16]
    assert [list(status.nodes) for status in jobs] == [nodes_of(judge), nodes_of(learner)]

    lost = learner[1, 5][1]
    cluster.fail(lost)
    assert changed(learner, cluster.wait_running("rl-learner", 32, off=[lost])) == [(1, 5)]
    assert cluster.running("rl-judge") == judge
    assert not cluster.get("JobSet", "rl")["status"].get("restarts")


def test_an_index_that_has_failed_for_good_is_reported(cluster, cli):
    cluster.add_racks(1)
    cluster.start()
    cluster.create(objects.job("train", 4, backoffLimit=None, backoffLimitPerIndex=0))
    pods = cluster.wait_running("train", 4)
    (pod,) = cluster.pods("train-2")
    cluster.kubelet.end(pod, "Failed")
    assert "index 2" in cluster.wait_event("train", "IndexFailed")
    status = json.loads(
        cli("kube", "status", f"--kubeconfig={cluster.kubeconfig}", "--json").stdout
    )
    assert [workload["state"] for workload in status["workloads"]] == ["failed"]
    assert changed(pods, cluster.running("train")) == [2]
