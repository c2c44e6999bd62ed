"""What an operator sees: metrics, probes, status, a dry run, and the limits of the account."""

import json
from urllib.request import ProxyHandler, build_opener

import pytest

from rackslice._kube.client.api import ApiError, connect
from tests.kube import objects
from tests.kube.cluster import LEASE, STATE, nodes_of
from tests.kube.control_plane import until
from tests.kube.test_swap import assert_swapped, start_training

pytestmark = pytest.mark.kubernetes


def test_metrics_probes_and_status(cluster, cli):
    own = f"--kubeconfig={cluster.kubeconfig}"
    assert "no controller has run" in cli("kube", "status", own, ok=False).stderr
    pods = start_training(cluster, racks=2, size=16)
    lost = pods[0][1]
    cluster.fail(lost)
    pods = assert_swapped(cluster, pods, 0)
    port = cluster.controllers[0].wait_for("started")["port"]

    def get(path):
        with build_opener(ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}", timeout=60
        ) as page:
            return page.read().decode()

    assert get("/healthz") == get("/readyz") == "ok\n"
    expected = {
        "rackslice_leader 1.0",
        'rackslice_actions_total{cause="failure",kind="swap"} 1.0',
        'rackslice_nodes{state="failed"} 1.0',
        'rackslice_gpus{holder="protected"} 64.0',
        "rackslice_free_slices 1.0",
        'rackslice_bound_seconds_count{kind="start"} 1.0',
    }
    until(lambda: expected <= set(get("/metrics").splitlines()), "the metrics")

    text = cli("kube", "status", own).stdout
    assert "x 1 down" in text
    assert cluster.key("train") in text
    status = json.loads(cli("kube", "status", own, "--json").stdout)
    assert [workload["nodes"] for workload in status["workloads"]] == [nodes_of(pods)]
    assert [node for rack in status["racks"] for node in rack["down"]] == [lost]


def test_a_dry_run_says_what_it_would_do_and_writes_nothing(cluster):
    pods = start_training(cluster, racks=2, size=16)
    cluster.controllers[0].kill()
    stored = [cluster.api.call("GET", path) for path in (STATE, LEASE)]
    rehearsal = cluster.start("--dry-run")
    cluster.fail(pods[0][1])
    cluster.create(objects.job("next", 16))

    until(lambda: "would delete train-0-" in rehearsal.text, "the swap")
    until(lambda: "would answer Ready" in rehearsal.text, "the admission")
    assert {line["kind"] for line in rehearsal.logged("action")} == {"swap", "start"}
    rehearsal.process.terminate()
    assert rehearsal.process.wait(120) == 0
    assert cluster.running("train") == pods
    assert not cluster.pods("next")
    assert not cluster.events("train", "Swapped")
    assert [cluster.api.call("GET", path) for path in (STATE, LEASE)] == stored


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/api/v1/secrets"),
        ("PATCH", "/api/v1/nodes/any"),
        ("POST", "/api/v1/namespaces/research/pods"),
        ("DELETE", "/apis/batch/v1/namespaces/research/jobs/any"),
        ("GET", "/api/v1/namespaces/rackslice-system/configmaps/another"),
        ("PATCH", "/apis/kueue.x-k8s.io/v1beta2/clusterqueues/borrowers"),
    ],
)
def test_the_account_may_do_no_more_than_it_needs(installed, method, path):
    with pytest.raises(ApiError) as refusal:
        connect(str(installed[2])).call(method, path, None if method == "GET" else {})
    assert refusal.value.status == 403


def test_manifests_with_every_option_are_accepted(installed, cli):
    flags = "--pool=gb300", "--policy=full", "--node-selector=gpu in (gb300)", "--levels=row,rack"
    manifests = cli("kube", "manifests", *flags, "--json").stdout
    accepted = installed[0].kubectl("apply", "--dry-run=server", "-f", "-", text=manifests)
    assert "deployment.apps/rackslice-gb300" in accepted


def test_a_bad_selector_is_one_line(installed, cli):
    flags = f"--kubeconfig={installed[2]}", "--listen=127.0.0.1:0", "--node-selector=a in b"
    (line,) = cli("kube", "run", *flags, ok=False).stderr.splitlines()
    assert "unable to parse" in line
