"""What the controller makes of pods, without a cluster."""

import pytest

from rackslice import Policy
from rackslice._kube.kueue.workloads import PodSet, Ticket
from rackslice._kube.pods import gpus_of, read_pod
from rackslice._kube.settings import Settings
from rackslice._kube.workload import Workload
from tests.kube import objects

SETTINGS = Settings(pool="default", namespace="rackslice-system", policy=Policy())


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
    assert gpus_of(spec, objects.GPU) == gpus


def group_ranks(size, pods):
    for pod in pods:
        pod["metadata"] |= {"namespace": "team", "uid": pod["metadata"]["name"]}
        pod["spec"]["schedulingGates"] = [{"name": "pool.rackslice.io/default"}]
    ticket = Ticket("team/pods/sky", "", {}, (PodSet(size, 4, True, {}),), 0, "", False, [], None)
    workload = Workload(ticket.workload, None, ticket, [read_pod(pod, SETTINGS) for pod in pods])
    return {pod.name: rank for rank, pod in workload.ranked}


def test_a_group_is_ranked_by_name_only_once_it_is_complete():
    pods = objects.pod_group("sky", 12)
    ranks = group_ranks(12, pods[::-1])
    assert (ranks["sky-head"], ranks["sky-worker2"], ranks["sky-worker11"]) == (0, 2, 11)
    assert group_ranks(12, pods[1:]) == {}


def test_a_group_s_own_indexes_come_before_its_names():
    pods = objects.pod_group("sky", 3)
    for pod, index in zip(pods, "201", strict=True):
        pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-pod-index"] = index
    assert group_ranks(3, pods) == {"sky-head": 2, "sky-worker1": 0, "sky-worker2": 1}
