"""A sure sign is acted on at once. A doubtful one closes the node, and leaves its rank alone."""

from dataclasses import replace

import pytest

from rackslice import RacksliceError
from rackslice._formats.kubernetes.health import DEFAULT_RULES
from tests.kube import objects
from tests.kube.cluster import changed, nodes_of
from tests.kube.objects import GPU, RACK

DOUBTS = {
    "no GPUs on offer": lambda nodes, names: nodes.offer_gpus(0, *names),
    "lost label": lambda nodes, names: nodes.label(RACK, None, *names),
}
THREE_GPUS = {"status": {"capacity": {GPU: "3"}, "allocatable": {GPU: "3"}}}
UNREADY = {
    "Ready=False": lambda nodes, names: nodes.unready(*names),
    "another rack": lambda nodes, names: nodes.label(RACK, "r9", *names),
    "less capacity": lambda nodes, names: nodes.patch(THREE_GPUS, *names),
}


def each_of(signs):
    return pytest.mark.parametrize("sign", signs.values(), ids=signs)


@pytest.fixture
def train(cluster):
    cluster.nodes.add_racks(2)
    cluster.start()
    pods = cluster.launch(objects.job("train", 16))
    assert set(nodes_of(pods)) < set(cluster.nodes.in_racks("r0"))
    return pods


@pytest.fixture
def full(cluster):
    """A Job on every node that works."""
    cluster.nodes.add_racks(1)
    cluster.start()
    pods = cluster.launch(objects.job("train", 16))
    cluster.nodes.fail(*set(cluster.nodes.names).difference(nodes_of(pods)))
    cluster.run(70)
    return pods


@pytest.mark.parametrize(
    "condition", ["GpuMemWatch", "GpuPcieWatch", "GpuThermalWatch", "SysLogsSXIDError"]
)
def test_every_fatal_gpu_condition_is_acted_on_at_once(cluster, train, condition):
    cluster.nodes.fail(train[3][1], condition=condition)
    assert changed(train, cluster.wait_running("train", 16, off=[train[3][1]], within_s=2)) == [3]


def test_a_gpu_that_is_no_longer_allocatable_is_acted_on_at_once(cluster, train):
    cluster.nodes.offer_gpus(3, train[3][1])
    assert changed(train, cluster.wait_running("train", 16, off=[train[3][1]], within_s=2)) == [3]


def test_the_administrators_own_signs_are_acted_on_at_once(cluster, train):
    cluster.start(
        health=replace(DEFAULT_RULES, bad_when_true=frozenset(["Burnt"]), taints={"site/bad"})
    )
    cluster.nodes.fail(train[3][1], condition="Burnt")
    cluster.nodes.taint("site/bad", train[4][1])
    after = cluster.wait_running("train", 16, off=nodes_of(train)[3:5], within_s=2)
    assert changed(train, after) == [3, 4]


@pytest.mark.parametrize("seconds", [1, 50])
def test_three_nodes_that_are_briefly_not_ready_lose_no_pod(cluster, train, seconds):
    for _ in range(3):
        cluster.nodes.unready(*nodes_of(train)[:3])
        cluster.run(seconds)
        cluster.nodes.repair(*nodes_of(train)[:3])
        cluster.run(70)
    assert cluster.running("train") == train


@each_of(UNREADY)
def test_an_unready_node_is_given_up_after_a_minute(cluster, train, sign):
    sign(cluster.nodes, [train[3][1]])
    cluster.run(58)
    assert cluster.running("train") == train
    assert changed(train, cluster.wait_running("train", 16, off=[train[3][1]], within_s=6)) == [3]
    assert not cluster.failures("train")


@each_of(DOUBTS | UNREADY)
def test_a_node_in_doubt_takes_no_new_work_until_it_is_well(cluster, sign):
    cluster.nodes.add_racks(2)
    cluster.start()
    cluster.run(2)
    closed = ["r0-n00", "r0-n01", "r1-n00", "r1-n01"]
    sign(cluster.nodes, closed)
    cluster.run(1)
    train = cluster.launch(objects.job("train", 32, queue="borrowers"))
    assert not set(nodes_of(train)) & set(closed)
    cluster.nodes.repair(*closed)
    for index in range(4):
        cluster.create(objects.job(f"late{index}", 1, queue="borrowers"))
        cluster.wait_running(f"late{index}", 1, within_s=30)


@each_of(DOUBTS)
@pytest.mark.parametrize("count", [1, 16, 36])
@pytest.mark.parametrize("seconds", [45, 200])
def test_a_doubt_never_touches_a_running_pod(cluster, train, sign, count, seconds):
    sign(cluster.nodes, cluster.nodes.names[:count])
    cluster.run(seconds)
    cluster.nodes.repair(*cluster.nodes.names[:count])
    cluster.run(90)
    assert cluster.running("train") == train


@each_of(DOUBTS)
def test_nor_at_a_checkpoint_a_restart_or_the_deadline_of_a_drain(cluster, train, sign):
    sign(cluster.nodes, [train[3][1]])
    cluster.run(5)
    cluster.annotate(cluster.job("train"), {"rackslice.io/checkpoint": "1"})
    cluster.run(5)
    cluster.start()
    cluster.run(3700)
    assert cluster.running("train") == train


@each_of(DOUBTS)
def test_a_rank_with_no_pod_on_a_doubtful_node_leaves_after_30_s(cluster, train, sign):
    cluster.server.update(cluster.job("train"), {"spec": {"backoffLimit": 1}})
    sign(cluster.nodes, [train[3][1]])
    cluster.kubelets.end(cluster.pod("train", 3))
    cluster.run(25)
    assert cluster.pod("train", 3)["spec"]["schedulingGates"]
    assert changed(train, cluster.wait_running("train", 16, off=[train[3][1]], within_s=25)) == [3]


@pytest.mark.parametrize("fault", ["silence", "unready"])
def test_a_pod_that_may_be_alive_is_kept_while_its_rank_has_nowhere_to_go(cluster, full, fault):
    getattr(cluster.nodes, fault)(full[3][1])
    cluster.run(100)
    assert cluster.events("train", "Stalled")
    cluster.start()
    cluster.run(100)
    assert cluster.running("train") == full
    cluster.nodes.repair(full[3][1])
    cluster.run(400)
    assert cluster.running("train") == full
    assert list(cluster.scheduler().nodes_of("team/job/train")) == nodes_of(full)


def test_the_kept_pod_goes_once_there_is_room(cluster, full):
    cluster.nodes.silence(full[3][1])
    cluster.run(100)
    cluster.nodes.add_racks(1)
    cluster.wait_running("train", 16, off=[full[3][1]])
    assert not cluster.server.pods_on(full[3][1])
    assert not cluster.failures("train")


def test_kubernetes_own_eviction_of_the_kept_pod_does_not_end_the_job(cluster, full):
    cluster.nodes.silence(full[3][1])
    cluster.run(400)
    cluster.nodes.repair(full[3][1])
    assert changed(full, cluster.wait_running("train", 16)) == [3]
    assert not cluster.failures("train")


def test_a_pod_on_a_broken_gpu_goes_even_with_nowhere_to_go(cluster, full):
    cluster.nodes.fail(full[3][1])
    assert changed(full, cluster.wait_running("train", 15)) == [3]


@pytest.mark.parametrize("gpus", [2, 8])
def test_a_mistyped_gpus_per_node_is_refused_at_the_start(cluster, train, gpus):
    with pytest.raises(RacksliceError, match="gpus-per-node"):
        cluster.start(gpus_per_node=gpus)
    assert not cluster.writes_in(100)
    cluster.start()
    cluster.run(100)
    assert cluster.running("train") == train


def test_a_rack_whose_label_changes_node_by_node_is_renamed(cluster, train):
    for node in cluster.nodes.in_racks("r0"):
        cluster.nodes.label(RACK, "renamed", node)
        cluster.run(2)
    cluster.run(200)
    assert cluster.running("train") == train
    assert sorted(cluster.scheduler().topology.racks) == ["r1", "renamed"]
    cluster.nodes.fail(train[3][1])
    assert changed(train, cluster.wait_running("train", 16, off=[train[3][1]])) == [3]


def test_racks_that_are_all_given_one_label_do_not_merge(cluster, train):
    cluster.nodes.label(RACK, "none", *cluster.nodes.names)
    cluster.run(200)
    assert cluster.running("train") == train
