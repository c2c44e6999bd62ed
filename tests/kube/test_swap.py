"""A node fails, and only its rank is replaced."""

import signal
from datetime import datetime

import pytest

from tests.kube import objects
from tests.kube.cluster import changed, nodes_of, rack_of
from tests.kube.control_plane import until
from tests.kube.kubelet import IGNORES_SIGTERM

pytestmark = pytest.mark.kubernetes


def start_training(cluster, *arguments, racks=2, size=32):
    cluster.add_racks(racks)
    cluster.start(*arguments)
    cluster.create(objects.job("train", size))
    return cluster.wait_running("train", size)


def assert_swapped(cluster, before, *indexes):
    """Wait until these indexes, and no others, run on other nodes of their racks."""
    old = [before[index][1] for index in indexes]
    after = cluster.wait_running("train", len(before), off=old)
    assert changed(before, after) == sorted(indexes)
    assert [rack_of(after[index][1]) for index in indexes] == [rack_of(node) for node in old]
    assert not cluster.get("Job", "train")["status"].get("failed")
    return after


def test_lands_as_two_slices_and_swaps_five_times_running(cluster):
    pods = start_training(cluster)
    racks = [rack_of(node) for node in nodes_of(pods)]
    assert len(set(racks[:16])) == len(set(racks[16:])) == 1
    assert racks[0] != racks[16]
    assert len(set(nodes_of(pods))) == 32

    for index in (3, 3, 20, 0, 31):
        lost = pods[index][1]
        cluster.fail(lost)
        pods = assert_swapped(cluster, pods, index)
        cluster.repair(lost)

    messages = until(lambda: (found := cluster.events("train", "Swapped"))[4:] and found)
    assert len(messages) == 5
    assert any(f"rank 31 {lost} -> {pods[31][1]}; {lost}: SysLogsXIDError" in m for m in messages)
    assert list(cluster.scheduler().nodes_of(cluster.key("train"))) == nodes_of(pods)


def test_a_borrower_leaves_the_spare_within_the_grace_and_returns(cluster, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text("version = 1\neviction_grace_s = 3\n")
    pods = start_training(cluster, f"--policy={policy}", "--quota-timeout-s=600", racks=1, size=16)
    stubborn = objects.template(4, {IGNORES_SIGTERM: ""}, terminationGracePeriodSeconds=3600)
    cluster.create(*(objects.job(name, 1, queue="borrowers", pod=stubborn) for name in "ab"))
    borrowers = {name: cluster.wait_running(name, 1) for name in "ab"}

    lost = pods[5][1]
    cluster.fail(lost)
    pods = assert_swapped(cluster, pods, 5)
    (evicted,) = (name for name in "ab" if borrowers[name][0][1] == pods[5][1])
    (kept,) = set("ab") - {evicted}
    assert cluster.running(kept) == borrowers[kept]
    assert "reclaim" in cluster.wait_event(evicted, "Evicted")

    def gates():
        return [pod["spec"].get("schedulingGates") for pod in cluster.pods(evicted)]

    until(lambda: gates() == [[{"name": "pool.rackslice.io/default"}]], "a new pod, gated")
    assert sorted(cluster.quota_held()) == [1, 1, 16]

    cluster.repair(lost)
    assert nodes_of(cluster.wait_running(evicted, 1)) == [lost]
    assert not cluster.events(evicted, "Requeued")
    assert not cluster.get("Job", evicted)["status"].get("failed")


def test_a_job_that_is_deleted_in_the_middle_of_a_swap_leaves_no_pod(cluster):
    pods = start_training(cluster, racks=1, size=16)
    jobs = cluster.plane.processes["kube-controller-manager"]
    jobs.send_signal(signal.SIGSTOP)
    try:
        cluster.fail(pods[0][1])
        # Without any help from the Job controller, which may never look at it again.
        until(lambda: not cluster.pods("train-0"), "the pod to go")
    finally:
        jobs.send_signal(signal.SIGCONT)
    cluster.delete("Job", "train")
    until(lambda: not cluster.pods(), "the others to go")


def test_single_gpu_borrowers_share_a_spare(cluster):
    pods = start_training(cluster, racks=1, size=16)
    names = [f"eval{index}" for index in range(8)]
    small = objects.template(1)
    cluster.create(*(objects.job(name, 1, queue="borrowers", pod=small) for name in names))
    homes = {name: cluster.wait_running(name, 1) for name in names}

    cluster.fail(pods[0][1])
    spare = assert_swapped(cluster, pods, 0)[0][1]
    stayed = {name: home for name, home in homes.items() if home[0][1] != spare}
    assert len(stayed) == 4
    assert {name: cluster.running(name) for name in stayed} == stayed


def test_with_the_spares_gone_the_slice_moves(cluster):
    pods = start_training(cluster, racks=3)
    for index in (16, 17):
        cluster.fail(pods[index][1])
        pods = assert_swapped(cluster, pods, index)

    cluster.fail(pods[18][1])
    after = cluster.wait_running("train", 32, off=cluster.rack_mates(pods[18][1]))
    assert changed(pods, after) == list(range(16, 32))
    assert len({rack_of(node) for node in nodes_of(after)[16:]}) == 1
    assert not cluster.get("Job", "train")["status"].get("failed")
    cluster.wait_event("train", "SliceMoved")


def test_a_crashing_job_is_requeued_when_its_swap_budget_is_spent(cluster):
    pods = start_training(cluster, "--swap-budget=1", racks=1, size=16)
    cluster.fail(pods[0][1])
    pods = assert_swapped(cluster, pods, 0)
    until(lambda: cluster.record("train").disrupted is None, "the swap to be over")

    cluster.fail(pods[0][1])
    assert "in an hour" in cluster.wait_event("train", "SwapBudgetSpent")
    until(lambda: not cluster.pods("train"), "its pods to go")
    assert len(cluster.events("train", "Swapped")) == 1
    until(lambda: not cluster.quota_held(), "its quota to go back")
    (workload,) = cluster.list("Workload")
    due = workload["metadata"]["annotations"]["rackslice.io/requeue-at"]
    swapped = cluster.record("train").swaps[0]
    assert datetime.fromisoformat(due).timestamp() >= swapped + 3599
    assert not cluster.scheduler().jobs


def test_while_the_account_may_not_detach_a_pod_the_swap_waits(cluster):
    pods = start_training(cluster, racks=1, size=16)
    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/rackslice-default"
    rules = cluster.api.call("GET", role)["rules"]
    fewer = [{**rule, "verbs": sorted(set(rule["verbs"]) - {"patch"}) or ["get"]} for rule in rules]
    account = "--as=system:serviceaccount:rackslice-system:rackslice-default"
    cluster.api.call("PATCH", role, {"rules": fewer})
    try:
        probe = "auth", "can-i", "patch", "pods", account
        until(lambda: cluster.plane.kubectl(*probe, check=False).startswith("no"), "the denial")
        cluster.fail(pods[0][1])
        assert "cannot patch" in cluster.wait_event("train", "WriteFailed")
        assert cluster.running("train") == pods
    finally:
        cluster.api.call("PATCH", role, {"rules": rules})
    assert_swapped(cluster, pods, 0)
    cluster.excused_logs = cluster.controllers[0].text


@pytest.mark.parametrize("reason", ["Invalid", "Forbidden"])
def test_where_detaching_is_forbidden_the_pod_is_deleted_all_the_same(cluster, reason):
    name = "keep-job-labels"
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    policy = {
        "matchConstraints": {"resourceRules": [{**rule, "operations": ["UPDATE"]}]},
        "matchConditions": [
            {"name": "here", "expression": f"request.namespace == '{cluster.namespace}'"}
        ],
        "validations": [{"expression": "'job-name' in object.metadata.labels", "reason": reason}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    cluster.plane.apply(
        {**head, "kind": "ValidatingAdmissionPolicy", "spec": policy},
        {**head, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )
    cluster.add_racks(1)
    cluster.start()
    cluster.create(objects.job("train", 4, backoffLimit=5))
    pods = cluster.wait_running("train", 4)
    pod = cluster.pods("train")[0]["metadata"]["name"]
    probe = "label", "pod", pod, "job-name-", "--dry-run=server", f"--namespace={cluster.namespace}"
    until(lambda: not cluster.plane.kubectl(*probe, check=False), "the policy to apply")

    cluster.fail(pods[1][1])
    assert changed(pods, cluster.wait_running("train", 4, off=[pods[1][1]])) == [1]
    assert cluster.get("Job", "train")["status"]["failed"] == 1
