"""A workload goes only where its pods can run, and a node that fails it is lost to it alone."""

import pytest

from rackslice._kube import fit
from tests.kube import objects
from tests.kube.cluster import changed, nodes_of, rack_of
from tests.kube.objects import GPU
from tests.kube.quick.cluster import TOLERANT
from tests.kube.quick.model import raw

# The two nodes of each rack that would be chosen first, which leaves exactly enough.
ODD = ["r0-n00", "r0-n01", "r1-n00", "r1-n01"]
TOLERATION = {"key": "site/kept", "operator": "Exists"}


@pytest.fixture(autouse=True)
def racks(cluster):
    cluster.nodes.add_racks(2, labels=lambda rack: {"driver": "new"})
    cluster.start()
    cluster.run(1)


def lands_off_the_odd_nodes(cluster, pod=None):
    cluster.run(1)
    assert not set(nodes_of(cluster.launch(objects.job("train", 16, pod=pod)))) & set(ODD)
    assert not cluster.events("train", "Unschedulable")


def affinity(*terms):
    terms = [{"matchExpressions": list(term)} for term in terms]
    return {"nodeAffinity": {raw.REQUIRED: {"nodeSelectorTerms": terms}}}


def rule(key, operator, *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def asking(pod, resources):
    pod["spec"]["containers"][0]["resources"]["requests"] = resources
    return pod


@pytest.mark.parametrize("effect", ["NoSchedule", "NoExecute"])
def test_a_taint_is_avoided(cluster, effect):
    cluster.nodes.taint("site/kept", *ODD, effect=effect)
    lands_off_the_odd_nodes(cluster)


@pytest.mark.parametrize("by", ["pod", "flavor", "effect"])
def test_a_tolerated_taint_is_not(cluster, by):
    effect = "PreferNoSchedule" if by == "effect" else "NoSchedule"
    cluster.nodes.taint("site/kept", *cluster.nodes.names, effect=effect)
    cluster.set_flavor(tolerations=[TOLERATION] if by == "flavor" else None)
    pod = objects.template(tolerations=[TOLERATION]) if by == "pod" else None
    cluster.launch(objects.job("train", 32, pod=pod))


@pytest.mark.parametrize(
    "spec",
    [
        {"nodeSelector": {"driver": "new"}},
        {"affinity": affinity([rule("driver", "In", "new", "newer")])},
        {"affinity": affinity([rule("driver", "Exists"), rule("driver", "NotIn", "old")])},
        {"affinity": affinity([rule("driver", "DoesNotExist")], [rule("driver", "In", "new")])},
    ],
    ids=["selector", "affinity", "two rules", "two terms"],
)
def test_the_pods_choice_of_nodes_is_followed(cluster, spec):
    cluster.nodes.label("driver", "old", *ODD)
    lands_off_the_odd_nodes(cluster, objects.template(**spec))


def test_the_flavors_labels_are_followed(cluster):
    cluster.nodes.label("driver", "old", *ODD)
    cluster.set_flavor(nodeLabels={"driver": "new"})
    lands_off_the_odd_nodes(cluster)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [({"cpu": "100"}, {"cpu": "44500m"}), ({"memory": "800Gi"}, {"memory": "200G"})],
    ids=["cpu", "memory"],
)
def test_what_other_pods_have_taken_is_counted(cluster, theirs, ours):
    cluster.create(*(asking(objects.foreign_pod(f"on-{node}", node, 0), theirs) for node in ODD))
    lands_off_the_odd_nodes(cluster, asking(objects.template(), ours))


def test_a_node_with_its_fill_of_pods_is_avoided(cluster):
    cluster.nodes.patch({"status": {"allocatable": {"pods": "1"}}}, *ODD)
    cluster.create(*(objects.foreign_pod(f"on-{node}", node, 0) for node in ODD))
    lands_off_the_odd_nodes(cluster)


def test_a_node_without_some_other_resource_is_avoided(cluster):
    others = [node for node in cluster.nodes.names if node not in ODD]
    cluster.nodes.patch({"status": {"allocatable": {"rdma/ib": "4"}}}, *others)
    lands_off_the_odd_nodes(cluster, asking(objects.template(), {"rdma/ib": "4"}))


def test_the_cpu_of_a_borrower_that_can_be_evicted_is_not_counted(cluster):
    pod = asking(objects.template(), {"cpu": "100", GPU: "4"})
    cluster.launch(objects.job("guest", 32, queue="borrowers", pod=pod))
    train = cluster.launch(objects.job("train", 32, pod=pod))
    cluster.run(200)
    assert cluster.running("train") == train


def test_a_swap_avoids_a_spare_that_was_tainted_since_the_start(cluster):
    train = cluster.launch(objects.job("train", 16))
    first, second = sorted({*cluster.nodes.in_racks(rack_of(train[0][1]))} - {*nodes_of(train)})
    cluster.nodes.taint("site/kept", first, train[5][1])
    cluster.run(5)
    cluster.nodes.fail(train[3][1])
    after = cluster.wait_running("train", 16, off=[train[3][1]])
    assert (changed(train, after), after[3][1]) == ([3], second)


# How a node fails a pod, and how long the controller gives it with --bind-timeout-s=20.
REFUSALS = {
    "unschedulable": (lambda cluster, node: cluster.binder.vetoed.add(node), 20),
    "never acknowledged": (lambda cluster, node: cluster.kubelets.dead.add(node), 20),
    "refused": (lambda cluster, node: cluster.kubelets.refusing.add(node), 0),
    "creating": (lambda c, node: c.kubelets.stuck.update({node: "ContainerCreating"}), 100),
    "pulling": (lambda c, node: c.kubelets.stuck.update({node: "ImagePullBackOff"}), 100),
}


@pytest.mark.parametrize(("refuse", "patience_s"), REFUSALS.values(), ids=REFUSALS)
def test_a_node_that_fails_a_pod_is_rejected_by_that_workload_alone(cluster, refuse, patience_s):
    cluster.start(bind_timeout_s=20)
    cluster.nodes.cordon(*cluster.nodes.in_racks("r1"))
    refuse(cluster, "r0-n03")
    cluster.create(objects.job("train", 16, **TOLERANT))
    before = cluster.wait_running("train", 15)
    if patience_s:
        cluster.run(patience_s - 3)
        assert not cluster.events("train", "Unschedulable")
    after = cluster.wait_running("train", 16, off=["r0-n03"], within_s=20)
    assert len(changed(before, after)) == 1
    assert cluster.events("train", "Unschedulable")
    assert cluster.logged("action", cause="rejection")

    cluster.binder.vetoed.clear()
    cluster.nodes.repair("r0-n03")
    assert "r0-n03" in nodes_of(cluster.launch(objects.job("guest", 2, queue="borrowers")))


def test_a_rejection_lapses_after_ten_minutes(cluster):
    cluster.nodes.fail("r0-n16", "r0-n17")
    cluster.nodes.cordon(*cluster.nodes.in_racks("r1"))
    cluster.kubelets.refusing.add("r0-n03")
    cluster.create(objects.job("train", 16, **TOLERANT))
    before = cluster.wait_running("train", 15)
    cluster.run(5)
    cluster.kubelets.refusing.clear()
    cluster.run(550)
    assert cluster.running("train") == before
    assert len(changed(before, cluster.wait_running("train", 16, within_s=90))) == 1


def test_rejections_count_in_the_swap_budget(cluster):
    cluster.start(bind_timeout_s=20, swap_budget=2)
    cluster.kubelets.stuck.update(dict.fromkeys(cluster.nodes.names, "ContainerCreating"))
    cluster.create(objects.job("typo", 1))
    cluster.run(700)
    assert cluster.events("typo", "SwapBudgetSpent")
    assert not cluster.has_quota("typo")
    cluster.nodes.repair(*cluster.nodes.names)
    cluster.launch(objects.job("train", 32))


def test_pods_that_share_a_node_are_packed_by_their_cpus_too(cluster):
    cluster.nodes.add_racks(1)
    cluster.start()
    hungry = objects.template(1)
    hungry["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "60"
    cluster.create(*(objects.job(f"task{number}", 1, pod=hungry) for number in range(8)))
    nodes = {cluster.wait_running(f"task{number}", 1)[0][1] for number in range(8)}
    assert len(nodes) == 4


def test_a_job_that_selects_few_racks_of_a_large_pool_names_those(cluster, monkeypatch):
    monkeypatch.setattr(fit, "_LONGEST_AVOID", 20)
    cluster.nodes.add_racks(4, labels=lambda rack: {"row": "ab"[rack == 2]})
    cluster.nodes.taint("site/reserved", "r2-n00", "r3-n00")
    cluster.start()
    pods = cluster.launch(objects.job("train", 16, pod=objects.template(nodeSelector={"row": "b"})))
    job = cluster.scheduler().job("team/job/train").job
    assert (job.racks, job.avoid) == (("r2",), ("r2-n00",))
    cluster.nodes.fail(pods[0][1])
    assert cluster.wait_running("train", 16, off=[pods[0][1]])[0][1] == "r2-n17"


def test_a_job_whose_image_is_bad_evicts_nobody_in_search_of_a_better_node(cluster):
    cluster.start(bind_timeout_s=5)
    slices = {"rackslice.io/slice-size": "18"}
    guest = cluster.launch(objects.job("guest", 18, queue="borrowers", annotations=slices))
    cluster.kubelets.stuck.update(dict.fromkeys(cluster.nodes.names, "ImagePullBackOff"))
    cluster.create(objects.job("typo", 16))
    cluster.run(300)
    assert len(cluster.pods("typo")) == 16
    assert cluster.running("guest") == guest


@pytest.mark.parametrize("flaw", ["label", "health", "cordon", None])
def test_a_stalled_job_moves_only_to_new_nodes_that_it_can_use(cluster, flaw):
    cluster.nodes.label("row", "a", *cluster.nodes.in_racks("r0"))
    cluster.start()
    pods = cluster.launch(objects.job("train", 16, pod=objects.template(nodeSelector={"row": "a"})))
    cluster.nodes.fail("r0-n16", "r0-n17", pods.pop(3)[1])
    cluster.run(10)
    cluster.nodes.add_racks(1, labels=lambda rack: {"row": "b" if flaw == "label" else "a"})
    new = cluster.nodes.in_racks("r2")
    cluster.nodes.fail(*new[:3] if flaw == "health" else ())
    cluster.nodes.cordon(*new[:3] if flaw == "cordon" else ())
    cluster.run(30)
    if flaw:
        assert cluster.running("train") == pods
    else:
        cluster.wait_running("train", 16, off=cluster.nodes.in_racks("r0"))
