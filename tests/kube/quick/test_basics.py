"""What the tests on a real control plane show too, so that the model can be trusted with more."""

import pytest

from rackslice import Policy
from rackslice._kube.client.api import ApiError
from tests.kube import objects
from tests.kube.cluster import changed, nodes_of, rack_of
from tests.kube.kubelet import IGNORES_SIGTERM
from tests.kube.quick.cluster import HIGH, SYSTEM, TOLERANT
from tests.kube.quick.driver import Killed
from tests.kube.quick.model import raw


@pytest.fixture
def train(cluster):
    cluster.nodes.add_racks(2)
    cluster.start()
    return cluster.launch(objects.job("train", 16))


def test_ranks_fill_slices_in_order_and_then_nothing_is_written(cluster):
    cluster.nodes.add_racks(3)
    cluster.start()
    nodes = nodes_of(cluster.launch(objects.job("train", 32)))
    assert [len(set(map(rack_of, part))) for part in (nodes[:16], nodes[16:], nodes)] == [1, 1, 2]
    assert list(cluster.scheduler().nodes_of("team/job/train")) == nodes
    assert cluster.events("train", "Placed")
    assert not cluster.writes_in(700)


@pytest.mark.parametrize("fault", ["fail", "silence", "remove"])
def test_a_real_failure_is_swapped_in_under_2_s(cluster, train, fault):
    getattr(cluster.nodes, fault)(train[3][1])
    after = cluster.wait_running("train", 16, off=[train[3][1]], within_s=1.75)
    assert changed(train, after) == [3]
    assert rack_of(after[3][1]) == rack_of(train[3][1])
    assert cluster.events("train", "Swapped")
    assert not cluster.failures("train")


def test_a_slice_moves_when_its_rack_has_no_spare_left(cluster, train):
    cluster.nodes.fail(*nodes_of(train)[:3])
    cluster.wait_running("train", 16, off=cluster.nodes.in_racks(rack_of(train[0][1])))
    assert not cluster.failures("train")


def test_a_borrower_leaves_the_spare_before_the_rank_arrives(cluster):
    cluster.nodes.add_racks(1)
    cluster.start()
    train = cluster.launch(objects.job("train", 16))
    slow = objects.template(annotations={IGNORES_SIGTERM: ""})
    guest = cluster.launch(objects.job("guest", 2, queue="borrowers", pod=slow))
    cluster.nodes.fail(train[0][1])
    cluster.run(20)
    assert 0 not in cluster.running("train")
    assert cluster.wait_running("train", 16, within_s=15)[0][1] in nodes_of(guest)
    assert cluster.events("guest", "Evicted")
    cluster.nodes.repair(train[0][1])
    cluster.wait_running("guest", 2, within_s=120)
    assert not cluster.failures("guest")


def test_a_crashed_pod_returns_to_its_node_after_the_back_off(cluster):
    cluster.nodes.add_racks(1)
    cluster.start()
    before = cluster.launch(objects.job("train", 16, **TOLERANT))
    cluster.kubelets.end(cluster.pod("train", 5))
    cluster.run(9)
    assert 5 not in cluster.running("train")
    after = cluster.wait_running("train", 16)
    assert (changed(before, after), nodes_of(after)) == ([5], nodes_of(before))
    assert cluster.failures("train") == 1


@pytest.mark.parametrize("end", ["finish", "delete"])
def test_a_job_that_ends_frees_its_nodes(cluster, train, end):
    getattr(cluster, end)("train")
    cluster.launch(objects.job("next", 32))
    assert list(cluster.scheduler().jobs) == ["team/job/next"]


def test_kueue_preempts_and_the_victim_returns(cluster, train):
    cluster.set_queue("protected", gpus=128)
    cluster.launch(objects.job("urgent", 32, labels=HIGH))
    assert (cluster.kueue.preempted, cluster.running("train")) == (["train"], {})
    cluster.finish("urgent")
    cluster.wait_running("train", 16)


def test_a_pod_group_is_evicted_whole(cluster, train):
    cluster.create(*objects.pod_group("eval", 4))
    cluster.nodes.fail(cluster.wait_running("eval", 4)["eval-head"][1])
    cluster.until(lambda: not cluster.pods("eval"), "the group to go", 10)
    assert cluster.running("train") == train


def test_an_elastic_job_grows_shrinks_and_regrows(cluster):
    cluster.nodes.add_racks(2)
    cluster.start(policy=Policy(regrow_after_s=0, checkpoint_wait_s=0))
    notes = {**objects.ELASTIC, "rackslice.io/min-nodes": "16"}
    small = cluster.launch(objects.job("train", 16, annotations=notes))
    cluster.server.update(cluster.job("train"), {"spec": {"parallelism": 32, "completions": 32}})
    lost = nodes_of(cluster.wait_running("train", 32))[16:]
    cluster.nodes.fail(*lost)
    assert cluster.wait_running("train", 16) == small
    cluster.nodes.repair(*lost)
    assert changed(small, cluster.wait_running("train", 32)) == list(range(16, 32))


@pytest.mark.parametrize("lost", [slice(16), slice(16, 32)], ids=["first", "last"])
def test_the_pods_that_a_shrink_leaves_over_are_deleted_by_their_job(cluster, lost):
    cluster.nodes.add_racks(2)
    cluster.start()
    notes = {**objects.ELASTIC, "rackslice.io/min-nodes": "16"}
    nodes = nodes_of(cluster.launch(objects.job("train", 32, annotations=notes)))
    taken = set()

    def see(old, new):
        if old and new and raw.live(old) and raw.labels_of(old) != raw.labels_of(new):
            taken.add(int(old["metadata"]["annotations"].get("rackslice.io/rank", 0)))

    cluster.server.watchers["pods"].append(see)
    cluster.nodes.fail(*nodes[lost])
    cluster.wait_running("train", 16, off=nodes[lost])
    assert taken == set(range(16)) & set(range(32)[lost])
    assert cluster.failures("train") == 0


@pytest.mark.parametrize("state_lost", [False, True])
def test_a_restart_touches_no_pod(cluster, train, state_lost):
    cluster.stop()
    if state_lost:
        cluster.server.delete(cluster.server.get("configmaps", "rackslice-default", SYSTEM))
    cluster.start()
    assert not [write for write in cluster.writes_in(200) if "configmaps" not in write]
    assert list(cluster.scheduler().nodes_of("team/job/train")) == nodes_of(train)


@pytest.mark.parametrize("how", ["dies before", "dies after", "refused", "unanswered"])
@pytest.mark.parametrize("count", range(1, 6))
def test_a_swap_is_finished_whichever_write_goes_wrong(cluster, train, count, how):
    last = len(cluster.writes) + count

    def intercept(write, send):
        if len(cluster.writes) != last:
            return send()
        if how in ("dies after", "unanswered"):
            send()
        if how.startswith("dies"):
            cluster.clock.after(3, cluster.start)
            raise Killed
        raise ApiError(how, 500 if how == "refused" else 0)

    cluster.intercept = intercept
    cluster.nodes.silence(train[3][1])
    cluster.run(15)
    assert changed(train, cluster.wait_running("train", 16, off=[train[3][1]])) == [3]
    assert sum(not raw.ended(pod) for pod in cluster.server.all("pods")) == 16
    assert not cluster.failures("train")


@pytest.mark.parametrize("flaw", ["an unknown annotation", "lost labels"])
def test_what_cannot_be_adopted_yet_runs_on_and_keeps_its_nodes(cluster, flaw):
    cluster.nodes.add_racks(2)
    cluster.start()
    pods = cluster.launch(objects.job("train", 16))
    cluster.stop()
    cluster.server.delete(cluster.server.get("configmaps", "rackslice-default", SYSTEM))
    if flaw == "lost labels":
        cluster.nodes.label(objects.RACK, None, *nodes_of(pods)[:5])
    else:
        cluster.annotate(cluster.job("train"), {"rackslice.io/note": "hello"})
    cluster.start()
    assert not set(nodes_of(cluster.launch(objects.job("next", 4)))) & set(nodes_of(pods))
    cluster.run(100)

    cluster.nodes.repair(*cluster.nodes.names)
    cluster.annotate(cluster.job("train"), {"rackslice.io/note": None})
    cluster.run(10)
    assert cluster.running("train") == pods
    cluster.nodes.fail(pods[0][1])
    assert changed(pods, cluster.wait_running("train", 16, off=[pods[0][1]])) == [0]
