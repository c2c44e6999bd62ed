"""What an operator sees: metrics, probes, status, a dry run, and the limits of the account."""

import json
import re
import subprocess
from functools import partial
from urllib.request import ProxyHandler, build_opener

import pytest

from rackslice._kube.client.api import ApiError, connect
from rackslice._kube.client.events import timestamp
from rackslice._service.metrics import Metrics
from tests.kube import objects
from tests.kube.cluster import LEASE, STATE, nodes_of
from tests.kube.control_plane import ROOT, until
from tests.kube.test_swap import assert_swapped, start_training

pytestmark = pytest.mark.kubernetes


def page_of(controller, path):
    url = f"http://127.0.0.1:{controller.wait_for('started')['port']}{path}"
    with build_opener(ProxyHandler({})).open(url, timeout=60) as page:
        return page.read().decode()


def test_metrics_probes_and_status(cluster, cli):
    own = f"--kubeconfig={cluster.kubeconfig}"
    assert "no controller has run" in cli("kube", "status", own, ok=False).stderr
    pods = start_training(cluster, racks=2, size=16)
    lost = pods[0][1]
    cluster.fail(lost)
    pods = assert_swapped(cluster, pods, 0)
    get = partial(page_of, cluster.controllers[0])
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


def test_status_and_metrics_say_who_is_held_up_why_and_since_when(cluster, cli):
    cluster.add_racks(1)
    controller = cluster.start("--quota-timeout-s=1", "--lease-s=30")
    began = timestamp()
    cluster.create(objects.job("train", 16))
    cluster.wait_running("train", 16)
    uncovered = objects.template()
    uncovered["spec"]["containers"][0]["resources"]["limits"]["example.com/nic"] = "1"
    cluster.create(
        objects.job("waiting", 16),
        objects.job("parked", 8, queue="borrowers"),
        objects.job("rejected", 4, annotations={"rackslice.io/spares": "some"}),
        objects.job("unadmitted", 4, pod=uncovered),
    )
    causes = {
        "waiting": "needs 1 slice",
        "parked": "beside protected work",
        "rejected": "rackslice.io/spares",
        "unadmitted": "example.com/nic",
    }

    def status(*flags):
        return cli("kube", "status", f"--kubeconfig={cluster.kubeconfig}", *flags).stdout

    def is_told():
        rows = {row["name"]: row for row in json.loads(status("--json"))["held_up"]}
        return len(rows) == 4 and all(
            row.get("state") == state and cause in row["why"] and row["since"] >= began
            for state, cause in causes.items()
            for row in [rows.get(cluster.key(state), {})]
        )

    until(is_told, "the status")
    assert "Controller: alive" in (text := status())
    assert all(cause in text for cause in causes.values())
    lines = [f'rackslice_workloads{{state="{state}"}} 1.0' for state in causes]
    lines += [f'rackslice_since_timestamp_seconds{{state="{state}"}}' for state in causes]
    until(lambda: all(line in page_of(controller, "/metrics") for line in lines), "the metrics")

    controller.kill()
    cluster.api.call("PATCH", LEASE, {"spec": {"leaseDurationSeconds": 1}})
    until(lambda: "NOT ALIVE" in status(), "its death to show")


def test_check_names_what_would_not_work(cluster, cli):
    def check(*flags, ok):
        return cli(
            "kube", "check", f"--kubeconfig={cluster.plane.kubeconfig}", *flags, ok=ok
        ).stdout

    cluster.add_racks(2)
    controller = cluster.start()
    assert {line.split()[0] for line in check(ok=True).splitlines() if " kueue: " not in line} == {
        "ok"
    }
    assert "recoveryTimeout" not in check(ok=True)

    first, second, third = cluster.nodes[:3]
    cluster.patch_node(first, {"metadata": {"labels": {objects.RACK: None}}})
    cluster.patch_node(second, {"metadata": {"annotations": {"rackslice.io/maintenance": "noon"}}})
    cluster.patch_node(third, {"status": {"allocatable": {"example.com/nic": "1"}}})
    cluster.patch_node(third, {"spec": {"taints": [{"key": "site", "effect": "NoSchedule"}]}})
    controller.kill()
    text = check(ok=False)
    for cause in (first, "not 'noon'", "example.com/nic", "tolerate site", "reach the webhook"):
        assert cause in text
    assert "no node can take work" in check("--gpus-per-node=8", ok=False)
    assert "may not" in check("--namespace=research", ok=False)


def test_the_alert_rules_fire(programs):
    command = [programs["promtool"], "test", "rules", ROOT / "tests" / "kube" / "alerts.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    used = set(re.findall(r"rackslice_\w+", (ROOT / "deploy" / "alerts.yaml").read_text()))
    assert used <= {family.name for family in Metrics().registry.collect()}
