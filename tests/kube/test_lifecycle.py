"""From the released install on Kueue 0.17, through an upgrade and maintenance, to the uninstall."""

import json

import pytest

from rackslice._kube.client.events import timestamp
from tests.kube import objects
from tests.kube.cluster import HOOKS, STATE, changed, install, nodes_of, rack_of
from tests.kube.control_plane import ControlPlane, until
from tests.kube.kubelet import Kubelet
from tests.kube.test_swap import assert_swapped

pytestmark = pytest.mark.kubernetes


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("older")
    with (
        ControlPlane(folder, kueue="kueue-0.17", policies=True) as plane,
        Kubelet(plane.api) as kubelet,
    ):
        yield plane, kubelet


@pytest.fixture
def installed(plane, request):
    return *plane, install(plane[0], *getattr(request, "param", ()))


def admin(cli, cluster, *arguments, **options):
    return cli("kube", *arguments, f"--kubeconfig={cluster.plane.kubeconfig}", **options)


@pytest.mark.parametrize("installed", [["--admission-api=v1beta1"]], indirect=True)
def test_labelled_workloads_run_on_through_an_upgrade_to_the_webhook(cluster, cli):
    cluster.add_racks(3)
    controller = cluster.start()
    notes = {"kueue.x-k8s.io/podset-required-topology": objects.RACK}
    old = objects.labelled(objects.job("train", 16, pod=objects.template(4, notes)))
    cluster.create(old, objects.job("unlabelled", 2))
    pods = cluster.wait_running("train", 16)
    assert "lack the scheduling gate" in cluster.wait_event("unlabelled", "InvalidWorkload")
    cluster.delete("Job", "unlabelled")

    install(cluster.plane)
    controller.process.terminate()
    assert controller.process.wait(120) == 0
    cluster.start("--identity=second")
    cluster.create(objects.job("new", 4, pod=objects.template(4, notes)))
    cluster.create(objects.labelled(objects.jobset("set", ("part", 2, objects.job_spec(2)))))
    cluster.create(*objects.pod_group("sky", 4))
    for name in ("new", "set", "sky"):
        cluster.wait_running(name, 4)
    assert len(cluster.scheduler().jobs) == 4
    assert cluster.running("train") == pods
    cluster.fail(pods[3][1])
    assert_swapped(cluster, pods, 3)

    refusal = admin(cli, cluster, "uninstall", "--yes", ok=False).stderr
    assert "nothing was changed" in refusal
    assert cluster.key("train") in refusal
    assert cluster.api.find(HOOKS)


def test_a_rack_is_maintained_as_the_manual_says(cluster):
    cluster.add_racks(2)
    cluster.start()
    cluster.create(objects.job("train", 16))
    before = cluster.wait_running("train", 16)
    rack = rack_of(before[0][1])
    selector = f"--selector={objects.RACK}={rack.rpartition('-')[2]}"
    kubectl = cluster.plane.kubectl
    kubectl("annotate", "nodes", selector, f"rackslice.io/maintenance={timestamp(after_s=600)}")
    until(lambda: cluster.scheduler().occupancy().draining.sum() == 18, "the window")
    assert cluster.running("train") == before

    cluster.patch("Job", "train", {"metadata": {"annotations": {"rackslice.io/checkpoint": "1"}}})
    after = cluster.wait_running("train", 16, off=nodes_of(before))
    short = {"kueue.x-k8s.io/max-exec-time-seconds": "120"}
    cluster.create(objects.job("long", 8), objects.job("short", 8, labels=short))
    assert set(map(rack_of, nodes_of(cluster.wait_running("short", 8)))) == {rack}
    assert "maintenance" in cluster.wait_event("long", "Waiting")

    cluster.delete("Job", "short")
    kubectl("drain", selector, "--ignore-daemonsets", "--timeout=120s")
    kubectl("annotate", "nodes", selector, "rackslice.io/maintenance-")
    kubectl("uncordon", selector)
    cluster.wait_running("long", 8)
    assert not changed(after, cluster.running("train"))
    assert not cluster.get("Job", "train")["status"].get("failed")


def test_the_uninstall_strands_no_pod_and_no_workload(cluster, cli):
    cluster.add_racks(1)
    controller = cluster.start("--quota-timeout-s=1")
    cluster.create(objects.job("evicted", 2, queue="borrowers"))
    cluster.wait_running("evicted", 2)
    cluster.create(objects.job("train", 16))
    pods = cluster.wait_running("train", 16)
    cluster.create(objects.job("waiting", 16), *objects.pod_group("sky", 4))
    cluster.create(objects.job("parked", 8, queue="borrowers"))
    cluster.wait_event("parked", "Requeued")
    until(lambda: not cluster.workload("parked")["spec"]["active"], "it to be parked")

    # As its Deployment's deletion does.
    controller.process.terminate()
    assert controller.process.wait(120) == 0
    assert "ungated" in admin(cli, cluster, "uninstall", "--yes").stdout
    cluster.add_racks(2, first=1)
    for name, size in (("evicted", 2), ("waiting", 16), ("sky", 4), ("parked", 8)):
        cluster.wait_running(name, size)
    assert cluster.running("train") == pods
    cluster.plane.kubectl("drain", pods[0][1], "--timeout=120s")
    cluster.wait_running("train", 16, off=[pods[0][1]])

    kinds = "admissionchecks,clusterroles,clusterrolebindings,mutatingwebhookconfigurations"
    kinds += ",mutatingadmissionpolicies,deployments,services,secrets,leases,roles,pdb"
    until(lambda: "rackslice-default" not in cluster.plane.kubectl("get", kinds, "-A"), "the rest")
    assert cluster.api.find(STATE) is None
    found = json.loads(admin(cli, cluster, "check", "--json").stdout)["findings"]
    assert {"level": "ok", "topic": "controller", "message": "not installed yet"} in found
    assert any("recoveryTimeout" in finding["message"] for finding in found)
