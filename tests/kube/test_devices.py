"""GPUs through DRA, which kube-scheduler really allocates here, and a pod's other devices."""

import pytest

from rackslice._kube.devices import DRA_API
from tests.kube import objects
from tests.kube.cluster import changed, each, nodes_of, rack_of
from tests.kube.control_plane import until

pytestmark = pytest.mark.kubernetes

GPUS, CHANNELS = "gpu.nvidia.com", "compute-domain-default-channel.nvidia.com"
SLICES = f"{DRA_API}/resourceslices"
HEAD = {"apiVersion": "resource.k8s.io/v1"}


@pytest.fixture(autouse=True)
def device_classes(cluster):
    for name in (GPUS, CHANNELS):
        selectors = [{"cel": {"expression": f"device.driver == '{name}'"}}]
        body = {"kind": "DeviceClass", "metadata": {"name": name}, "spec": {"selectors": selectors}}
        cluster.plane.apply({**HEAD, **body})
    yield
    cluster.api.call("DELETE", SLICES)


def publish(cluster, driver, count):
    def create(node):
        spec = {"driver": driver, "nodeName": node}
        spec["pool"] = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec["devices"] = [{"name": f"device-{index}"} for index in range(count)]
        cluster.api.call("POST", SLICES, {"metadata": {"name": f"{node}-{driver}"}, "spec": spec})

    each(create, cluster.nodes)


def claiming(cluster, template, device_class, count):
    name = f"claim{count}"
    request = {"name": "it", "exactly": {"deviceClassName": device_class, "count": count}}
    spec = {"spec": {"devices": {"requests": [request]}}}
    cluster.create(
        {**HEAD, "kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": spec}
    )
    template["spec"]["resourceClaims"] = [{"name": "it", "resourceClaimTemplateName": name}]
    template["spec"]["containers"][0]["resources"]["claims"] = [{"name": "it"}]
    return template


def test_gpus_that_are_claimed_are_counted_and_a_driver_s_restart_harms_nobody(cluster):
    cluster.add_racks(2, size=6)
    absent = {it: {objects.GPU: None} for it in ("capacity", "allocatable")}
    each(lambda node: cluster.patch_node(node, {"status": absent}), cluster.nodes)
    publish(cluster, GPUS, 4)
    cluster.start()
    foreign = claiming(cluster, objects.template(0), GPUS, 2)
    cluster.create({"apiVersion": "v1", "kind": "Pod", **foreign, "metadata": {"name": "other-0"}})
    ((_, taken),) = cluster.wait_running("other", 1).values()
    until(lambda: cluster.scheduler().node(taken).gpus_free == 2, "its GPUs to be held")

    cluster.create(objects.job("train", 4, pod=claiming(cluster, objects.template(0), GPUS, 4)))
    before = cluster.wait_running("train", 4, off=[taken])
    assert list(cluster.scheduler().nodes_of(cluster.key("train"))) == nodes_of(before)

    cluster.api.call("DELETE", SLICES)
    until(lambda: cluster.scheduler().occupancy().draining.all(), "every node to be closed")
    publish(cluster, GPUS, 4)
    until(lambda: not cluster.scheduler().occupancy().draining.any(), "them to open")
    lost = before[2][1]
    cluster.fail(lost)
    after = cluster.wait_running("train", 4, off=[lost])
    assert changed(before, after) == [2]
    assert rack_of(after[2][1]) == rack_of(lost)


def test_the_shipped_queues_admit_rdma_hugepages_storage_and_a_compute_domain(cluster):
    cluster.add_racks(1, size=4)
    asked = {"rdma/ib": "4", "rdma/site_0": "1", "vpc.amazonaws.com/efa": "4", "memory": "1Gi"}
    asked |= {"hugepages-2Mi": "4Gi", "hugepages-1Gi": "4Gi", "ephemeral-storage": "100Gi"}
    offered = dict.fromkeys(("capacity", "allocatable"), asked)
    each(lambda node: cluster.patch_node(node, {"status": offered}), cluster.nodes)
    publish(cluster, CHANNELS, 1)
    cluster.start()
    pod = claiming(cluster, objects.template(), CHANNELS, 1)
    pod["spec"]["containers"][0]["resources"]["limits"] |= asked
    cluster.create(objects.job("train", 2, pod=pod))
    pods = cluster.wait_running("train", 2)
    assert list(cluster.scheduler().nodes_of(cluster.key("train"))) == nodes_of(pods)
