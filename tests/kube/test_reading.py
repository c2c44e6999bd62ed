"""What the controller makes of pods, without a cluster."""

import pytest

from rackslice import Policy
from rackslice._kube.devices import Claims
from rackslice._kube.kueue.workloads import read_workload
from rackslice._kube.pods import read_pod
from rackslice._kube.ranks import group_ranks
from rackslice._kube.settings import Settings
from rackslice._kube.workload import Workload
from tests.kube import objects

SETTINGS = Settings(pool="default", namespace="rackslice-system", policy=Policy())
COUNT = Claims(None, SETTINGS).count
CREATED = {"creationTimestamp": "2026-01-01T00:00:00Z"}
GATED = {"schedulingGates": [{"name": "pool.rackslice.io/default"}]}


def container(gpus, **fields):
    return {"resources": {"limits": {objects.GPU: gpus}}, **fields}


@pytest.mark.parametrize(
    ("spec", "gpus"),
    [
        ({"containers": [container("1"), container("2"), {}]}, 3),
        ({"containers": [container("2000m")]}, 2),
        ({"containers": [container("1")], "initContainers": [container("4")]}, 4),
        (
            {
                "containers": [container(1)],
                "initContainers": [container(2, restartPolicy="Always")],
            },
            3,
        ),
        ({"containers": [container("lots")]}, 0),
    ],
)
def test_gpus_are_counted_as_kube_scheduler_does(spec, gpus):
    metadata = {"namespace": "team", "name": "any", "uid": "1"}
    pod = read_pod({"metadata": metadata, "spec": {**spec, **GATED}}, SETTINGS, COUNT)
    assert pod.gpus == gpus


def ranks_in_group(size, pods):
    for pod in pods:
        pod["metadata"] |= {"namespace": "team", "uid": pod["metadata"]["name"]}
        pod["spec"] |= GATED
    notes = {"kueue.x-k8s.io/is-group-workload": "true"}
    raw = {
        "metadata": {"namespace": "team", "name": "sky", "uid": "1", "annotations": notes}
        | CREATED,
        "spec": {"podSets": [{"name": "main", "count": size, "template": pods[0]}]},
        "status": {
            "conditions": [{"type": it, "status": "True"} for it in ("QuotaReserved", "Admitted")],
            "admission": {"clusterQueue": "protected", "podSetAssignments": [{"name": "main"}]},
        },
    }
    quota = read_workload(raw, SETTINGS, COUNT)
    workload = Workload.of(
        quota.workload, (), [quota], [read_pod(pod, SETTINGS, COUNT) for pod in pods]
    )
    return {pod.name: rank for rank, pod in group_ranks(workload)}


def test_a_group_is_ranked_by_name_only_once_it_is_complete():
    pods = objects.pod_group("sky", 12)
    ranks = ranks_in_group(12, pods[::-1])
    assert (ranks["sky-head"], ranks["sky-worker2"], ranks["sky-worker11"]) == (0, 2, 11)
    assert ranks_in_group(12, pods[1:]) == {}


def test_a_group_s_own_indexes_come_before_its_names():
    pods = objects.pod_group("sky", 3)
    for pod, index in zip(pods, "201", strict=True):
        pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-pod-index"] = index
    assert ranks_in_group(3, pods) == {"sky-head": 2, "sky-worker1": 0, "sky-worker2": 1}
