"""Nothing that one tenant writes stops the controller, fills its state, or takes a node."""

import base64
import random

import pytest

from rackslice._kube.cache import Cache
from rackslice._reconcile import waiting
from tests.kube import objects
from tests.kube.cluster import changed, nodes_of
from tests.kube.quick.cluster import SYSTEM
from tests.kube.quick.model import raw

SPARES = ["r0-n16", "r0-n17"]


@pytest.fixture
def train(cluster):
    cluster.nodes.add_racks(1)
    cluster.start()
    pods = cluster.launch(objects.job("train", 16))
    assert not set(nodes_of(pods)) & set(SPARES)
    return pods


def still_swaps(cluster, train):
    cluster.run(5)
    cluster.nodes.fail(train[3][1])
    assert changed(train, cluster.wait_running("train", 16, off=[train[3][1]])) == [3]


def pin_notes(node, job, rank=3):
    workload = f"default/job/{raw.name_of(job)}/{raw.uid_of(job)}"
    notes = {"node": node, "rank": str(rank), "workload": workload}
    return {f"rackslice.io/{key}": text for key, text in notes.items()}


def test_huge_checkpoint_annotations_do_not_fill_the_state(cluster, train):
    for index in range(6):
        pod = objects.template(1)
        cluster.launch(objects.job(f"big{index}", 1, queue="borrowers", pod=pod))
        noise = base64.b64encode(random.Random(index).randbytes(190_000)).decode()
        cluster.annotate(cluster.job(f"big{index}"), {"rackslice.io/checkpoint": noise})
    still_swaps(cluster, train)
    stored = cluster.server.get("configmaps", "rackslice-default", SYSTEM)
    assert sum(map(len, stored["binaryData"].values())) < 20_000


@pytest.mark.parametrize("owner", ["train", "nobody"])
def test_a_pod_that_only_claims_to_be_pinned_blocks_no_node(cluster, train, owner):
    job = cluster.job(owner) or {"metadata": {"name": owner, "uid": "none"}}
    for node in [*SPARES, train[5][1]]:
        forged = objects.template(annotations=pin_notes(node, job), nodeSelector={"no": "where"})
        cluster.create(raw.merged(forged, {"kind": "Pod", "metadata": {"name": f"as-{node}"}}))
    still_swaps(cluster, train)


def test_a_foreign_pod_cannot_pass_for_a_rank(cluster, train):
    forged = objects.foreign_pod("forged", SPARES[0])
    forged["metadata"]["annotations"] = pin_notes(SPARES[0], cluster.job("train"))
    cluster.create(forged)
    still_swaps(cluster, train)


def test_a_template_that_names_another_jobs_node_does_not_get_it(cluster, train):
    pod = objects.template(annotations=pin_notes(train[0][1], cluster.job("train"), rank=0))
    cluster.create(objects.job("thief", 1, queue="borrowers", pod=pod))
    cluster.run(10)
    assert set(nodes_of(cluster.running("thief"))) <= set(SPARES)
    still_swaps(cluster, train)


@pytest.mark.parametrize("key", ["node", "rank", "workload", "retired"])
@pytest.mark.parametrize("text", [None, "7", "r0-n00", "default/job/other/uid"])
def test_a_borrower_cannot_keep_a_spare_by_editing_its_pods(cluster, train, key, text):
    cluster.launch(objects.job("guest", 2, queue="borrowers"))
    for pod in cluster.pods("guest"):
        cluster.annotate(pod, {f"rackslice.io/{key}": text})
    still_swaps(cluster, train)


@pytest.mark.parametrize("note", ["16/32", "16/999999999"])
def test_a_forged_size_takes_no_node_beyond_quota(cluster, note):
    cluster.nodes.add_racks(2)
    cluster.set_queue("team", gpus=64)
    cluster.start()
    notes = {**objects.ELASTIC, "rackslice.io/min-nodes": "16", "rackslice.io/resized": note}
    cluster.launch(objects.job("greedy", 16, queue="team", annotations=notes))
    guest = cluster.launch(objects.job("guest", 16, queue="borrowers"))
    cluster.run(700)
    assert cluster.running("guest") == guest
    assert len(cluster.running("greedy")) == 16


@pytest.mark.parametrize("key", ["slice-size", "min-nodes", "within", "spread", "unheard-of"])
@pytest.mark.parametrize("text", ["-1", "9" * 200_000], ids=["negative", "huge"])
def test_a_bad_request_is_rejected_in_a_few_words(cluster, train, key, text):
    cluster.create(objects.job("bad", 1, annotations={f"rackslice.io/{key}": text}))
    still_swaps(cluster, train)
    assert cluster.events("bad", "InvalidWorkload")
    assert max(len(line["message"]) for line in cluster.log) < 2000


MALFORMED = {
    "JobSet": {"spec": {"replicatedJobs": [{"name": "no-template"}]}},
    "Workload": {"spec": {"podSets": [{}]}, "status": {"conditions": [{"type": "QuotaReserved"}]}},
    "Node": {"status": {"conditions": [{"type": "Ready"}]}},
}


@pytest.mark.parametrize("kind", MALFORMED)
@pytest.mark.parametrize("seen_by", ["watch", "list"])
def test_an_object_that_cannot_be_read_is_skipped(cluster, train, kind, seen_by):
    metadata = {"name": "malformed", "uid": "malformed", "resourceVersion": "1"}
    if kind != "Node":
        metadata["namespace"] = "team"
    cluster.show_only_the_controller({"kind": kind, "metadata": metadata, **MALFORMED[kind]})
    if seen_by == "list":
        cluster.start()
    still_swaps(cluster, train)


def test_a_workload_whose_handling_raises_is_logged_and_skipped(cluster, train, monkeypatch):
    def workload(self, key, real=Cache.workload):
        if key == "team/job/cursed":
            raise ZeroDivisionError("a fault of the controller's own")
        return real(self, key)

    monkeypatch.setattr(Cache, "workload", workload)
    cluster.create(objects.job("cursed", 1))
    still_swaps(cluster, train)
    assert any("cursed" in line["message"] for line in cluster.logged("warning"))


def test_a_borrower_cannot_escape_eviction_by_making_its_request_invalid(cluster, train):
    slices = {"rackslice.io/slice-size": "2"}
    cluster.launch(objects.job("squatter", 2, queue="borrowers", annotations=slices))
    cluster.annotate(cluster.job("squatter"), {"rackslice.io/unheard-of": "true"})
    still_swaps(cluster, train)
    assert not cluster.running("squatter")


def test_a_tenant_has_only_its_share_of_the_stored_queue_and_the_rest_follow(cluster, monkeypatch):
    monkeypatch.setattr(waiting, "_MOST_JOBS_IN_A_LANE", 3)
    cluster.nodes.add_racks(1)
    cluster.start()
    cluster.launch(objects.job("first", 16))
    names = [f"many{number}" for number in range(8)]
    for name in names:
        cluster.create(objects.job(name, 16))
        cluster.run(1)
    cluster.run(60)
    assert len(cluster.scheduler().waiting()) == 3
    for done, following in zip(["first", *names], names, strict=False):
        cluster.delete(done)
        cluster.wait_running(following, 16)
