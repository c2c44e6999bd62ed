"""Each kind of workload under its real controller, with a queue's name as its only opt-in."""

import os

import pytest

from tests.kube import kinds, objects
from tests.kube.cluster import Cluster, changed, install, nodes_of, rack_of
from tests.kube.control_plane import only_loopback, until
from tests.kube.kubelet import Kubelet
from tests.kube.operators import OperatorsPlane

pytestmark = pytest.mark.kubernetes

LWS = "leaderworkerset.sigs.k8s.io/group-index", "leaderworkerset.sigs.k8s.io/worker-index"
RAY = "ray.io/group", "ray.io/worker-group-replica-index", "ray.io/replica-host-index"
KUBEFLOW = "training.kubeflow.org/replica-type", "training.kubeflow.org/replica-index"
ORDINAL = ("apps.kubernetes.io/pod-index",)
COMPLETION = ("batch.kubernetes.io/job-completion-index",)


@pytest.fixture(scope="module")
def installed(programs, tmp_path_factory):
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("a network needs root")
    with (
        only_loopback(),
        OperatorsPlane(tmp_path_factory.mktemp("operators")) as plane,
        Kubelet(plane.api) as kubelet,
    ):
        yield plane, kubelet, install(plane)


def running(cluster: Cluster, labels, size, off=()):
    """The GPU pods' UIDs and nodes by these labels of their own, once `size` of them run."""

    def place(pod):
        values = (pod["metadata"]["labels"].get(label, "0") for label in labels)
        return tuple(int(it) if it.isdigit() else it for it in values) or pod["metadata"]["name"]

    def ready():
        pods = [pod for pod in cluster.pods() if objects.GPU in str(pod["spec"]["containers"])]
        found = {
            place(pod): (pod["metadata"]["uid"], pod["spec"]["nodeName"])
            for pod in pods
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        }
        is_settled = len(found) == len(pods) == size
        return is_settled and not any(node in off for _, node in found.values()) and found

    return until(ready, f"{size} pods", 240)


def ranked(cluster):
    """The nodes of each workload, by the controller's ranks."""
    state = cluster.state()
    return [
        [node for job in record.jobs for node in state.scheduler.nodes_of(job)]
        for _, record in sorted(state.records.items())
        if record.jobs
    ]


def assert_slices(nodes, size):
    for start in range(0, len(nodes), size):
        assert len(set(map(rack_of, nodes[start : start + size]))) == 1, nodes


def lose(cluster, labels, before, place, how):
    """The rank comes back on a spare of its rack, and all the others on their own nodes."""
    lost = before[place][1]
    how(lost)
    after = running(cluster, labels, len(before), off=[lost])
    assert [key for key in before if before[key][1] != after[key][1]] == [place]
    assert rack_of(after[place][1]) == rack_of(lost)
    return after


SINGLE = {
    "StatefulSet": (
        kinds.stateful_set("one", 20, annotations={"rackslice.io/slice-size": "10"}),
        ORDINAL,
        10,
    ),
    "TrainJob": (kinds.train_job("one", 20), COMPLETION, 16),
    "PyTorchJob": (kinds.pytorch_job("one", 19), KUBEFLOW, 16),
    "PyTorchJob that never restarts": (kinds.pytorch_job("one", 19, restart="Never"), KUBEFLOW, 16),
    "RayJob": (kinds.ray_job("one", ("workers", 20, 1, 4)), RAY, 16),
    "LeaderWorkerSet that restarts one pod": (
        kinds.leader_worker_set("one", 20, leader=False, restart="None"),
        LWS,
        16,
    ),
}


@pytest.mark.parametrize("kind", SINGLE)
def test_it_lands_in_slices_and_loses_only_the_pod_of_a_failed_node(cluster, kind):
    workload, labels, slice_size = SINGLE[kind]
    cluster.add_racks(2)
    cluster.start()
    cluster.create(workload)
    pods = running(cluster, labels, 20)
    assert ranked(cluster) == [nodes_of(pods)]
    assert_slices(nodes_of(pods), slice_size)
    for rank, how in ((5, cluster.fail), (17, cluster.silence)):
        place = sorted(pods)[rank]
        before, pods = pods, lose(cluster, labels, pods, place, how)
        assert changed(before, pods) == [place]
    assert ranked(cluster) == [nodes_of(pods)]
    assert cluster.quota_held()
    cluster.wait_event("one", "Swapped")


def test_a_leader_worker_set_s_group_restarts_on_its_survivors_and_the_spare(cluster):
    cluster.add_racks(1)
    cluster.start()
    notes = {
        "kueue.x-k8s.io/podset-required-topology": objects.RACK,
        "kueue.x-k8s.io/podset-group-name": "serve",
    }
    cluster.create(kinds.leader_worker_set("vllm", 8, replicas=2, notes=notes))
    pods = running(cluster, LWS, 16)
    assert sorted(ranked(cluster)) == sorted([nodes_of(pods)[:8], nodes_of(pods)[8:]])
    for place, how in (((1, 3), cluster.silence), ((0, 0), cluster.fail)):
        before = pods
        pods = lose(cluster, LWS, pods, place, how)
        group = [key for key in sorted(pods) if key[0] == place[0]]
        pods = until(
            lambda b=before, g=group: changed(b, it := running(cluster, LWS, 16)) == g and it
        )
    assert not cluster.events("vllm", "Requeued")


def test_a_group_restarts_though_its_cpu_leader_was_on_the_dead_node(cluster):
    cluster.add_racks(1, size=4)
    cluster.start()
    workload = kinds.leader_worker_set("vllm", 3)
    leader = workload["spec"]["leaderWorkerTemplate"]["leaderTemplate"]["spec"]
    leader["containers"][0]["resources"] = {"limits": {"cpu": "1"}}
    near = {"key": "kubernetes.io/hostname", "operator": "In", "values": cluster.nodes[:1]}
    preferred = [{"weight": 100, "preference": {"matchExpressions": [near]}}]
    leader["affinity"] = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
    }
    cluster.create(workload)
    pods = running(cluster, LWS, 2)
    assert pods[0, 1][1] == until(lambda: cluster.get("Pod", "vllm-0")["spec"].get("nodeName"))
    lose(cluster, LWS, pods, (0, 1), cluster.silence)


def test_a_finished_pytorch_job_keeps_only_the_node_of_a_worker_that_lingers(cluster):
    cluster.add_racks(1, size=6)
    cluster.start()
    cluster.create(kinds.pytorch_job("pt", 3))
    lingering = running(cluster, KUBEFLOW, 4)["worker", 2][1]
    for name in ("pt-worker-0", "pt-worker-1", "pt-master-0"):
        cluster.kubelet.end(cluster.get("Pod", name), "Succeeded")
    cluster.create(objects.job("next", 3))
    cluster.wait_running("next", 3, off=[lingering])
    assert cluster.running("pt-worker")["pt-worker-2"][1] == lingering


def test_a_ray_cluster_starts_whole_or_not_at_all_and_a_replica_restarts_in_place(cluster):
    cluster.add_racks(2)
    cluster.start()
    cluster.create(objects.job("earlier", 12))
    cluster.wait_running("earlier", 12)
    cluster.create(kinds.ray_cluster("rl", ("learner", 1, 16, 4), ("rollout", 3, 4, 4)))
    cluster.wait_event("rl", "Waiting")
    assert not cluster.pods("rl")

    cluster.delete("Job", "earlier")
    until(lambda: not cluster.pods("earlier"), "the earlier Job to go")
    pods = running(cluster, RAY, 28)
    cluster.wait_running("rl-head", 1)
    assert ranked(cluster) == [nodes_of(pods)]
    assert_slices(nodes_of(pods)[:16], 16)
    assert_slices(nodes_of(pods)[16:], 4)
    after = lose(cluster, RAY, pods, ("rollout", 1, 2), cluster.silence)
    assert changed(pods, after) == [("rollout", 1, host) for host in range(4)]


def test_ray_workers_share_nodes_and_a_borrower_loses_only_those_in_the_way(cluster):
    cluster.add_racks(1, size=4)
    cluster.start()
    cluster.create(kinds.ray_cluster("tune", ("small", 8, 1, 2), queue="borrowers"))
    before = running(cluster, RAY, 8)
    cluster.create(objects.job("train", 1))
    ((_, node),) = cluster.wait_running("train", 1).values()
    cluster.delete("Job", "train")
    after = running(cluster, RAY, 8)
    assert changed(before, after) == sorted(key for key in before if before[key][1] == node)


def test_a_deployment_s_pod_is_replaced_on_a_full_rack(cluster):
    cluster.add_racks(1, size=6)
    cluster.start()
    cluster.create(kinds.deployment("serve", 4))
    before = running(cluster, (), 4)
    lost = nodes_of(before)[0]
    cluster.silence(lost)
    after = running(cluster, (), 4, off=[lost])
    assert len(before.items() & after.items()) == 3


def test_a_kind_with_no_file_is_placed_and_recovered_as_a_whole(cluster):
    cluster.add_racks(2)
    cluster.start()
    cluster.create(kinds.tf_job("tf", 16))
    before = running(cluster, KUBEFLOW, 16)
    assert ranked(cluster) == [nodes_of(before)]
    assert_slices(nodes_of(before), 16)
    lost = nodes_of(before)[3]
    cluster.silence(lost)
    after = running(cluster, KUBEFLOW, 16, off=[lost])
    assert changed(before, after) == sorted(before)
    assert_slices(nodes_of(after), 16)


def test_pods_that_were_made_while_no_controller_ran_are_placed_all_the_same(cluster):
    cluster.add_racks(2)
    cluster.start().kill()
    cluster.create(kinds.leader_worker_set("vllm", 12))
    until(lambda: len(cluster.pods()) == 12, "its pods")
    assert "rackslice" not in str([pod["spec"] for pod in cluster.pods()])
    cluster.start()
    pods = running(cluster, LWS, 12)
    assert ranked(cluster) == [nodes_of(pods)]


def test_a_stateful_set_that_ran_before_its_queue_joined_gets_its_pods_back(cluster):
    cluster.add_racks(1)
    cluster.add_queue("old", gpus=100, check=False)
    cluster.start()
    cluster.create(kinds.stateful_set("db", 2, queue="old"))
    before = running(cluster, ORDINAL, 2)
    cluster.add_queue("old", gpus=100)
    until(lambda: cluster.list("Workload")[0]["status"].get("admissionChecks"), "the check")
    cluster.delete("Pod", "db-1")
    until(lambda: changed(before, running(cluster, ORDINAL, 2)) == [(1,)], "a new pod")
