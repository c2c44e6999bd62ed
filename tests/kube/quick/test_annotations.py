"""A job's own spares, exclusive racks, spreading, nested slices, pod set groups and windows."""

import json

import pytest

from rackslice import Policy
from tests.kube import objects
from tests.kube.cluster import changed, nodes_of, rack_of

BLOCK = "fabric.topograph.run/tier-0"


@pytest.fixture(autouse=True)
def racks(cluster):
    cluster.nodes.add_racks(4)
    for node in cluster.nodes.names:
        cluster.nodes.label(BLOCK, f"b{int(node[1]) // 2}", node)
    cluster.start()


def notes(**given):
    return {f"rackslice.io/{key.replace('_', '-')}": text for key, text in given.items()}


def racks_of(pods):
    return [rack_of(node) for node in nodes_of(pods)]


def test_a_tenant_may_lower_its_spares(cluster):
    whole = objects.job("whole", 18, annotations=notes(spares="0", slice_size="18"))
    assert len(set(racks_of(cluster.launch(whole)))) == 1


@pytest.mark.parametrize("reserve", [2, "auto"])
def test_a_tenant_cannot_raise_them(cluster, reserve):
    cluster.start(policy=Policy(spares=reserve))
    cluster.launch(objects.job("greedy", 1, annotations=notes(spares="15")))
    assert cluster.scheduler().job("team/job/greedy").job.spares is None


def test_an_exclusive_rack_takes_no_borrower(cluster):
    (rack,) = set(
        racks_of(cluster.launch(objects.job("own", 4, annotations=notes(exclusive="true"))))
    )
    borrower = objects.job("all", 54, queue="borrowers", annotations=notes(slice_size="18"))
    assert rack not in racks_of(cluster.launch(borrower))
    cluster.create(objects.job("more", 1, queue="borrowers"))
    cluster.run(5)
    assert not cluster.running("more")


@pytest.mark.parametrize("level", ["block", BLOCK])
def test_slices_are_spread_over_a_level(cluster, level):
    job = objects.job("serve", 4, annotations=notes(spread=level, slice_size="2"))
    assert {int(rack[1]) // 2 for rack in racks_of(cluster.launch(job))} == {0, 1}


def test_slices_above_the_rack_lie_each_in_one_block(cluster):
    cluster.launch(objects.job("first", 16))
    job = objects.job("train", 32, annotations=notes(slice_level="block", slice_size="32"))
    assert len({int(rack[1]) // 2 for rack in racks_of(cluster.launch(job))}) == 1


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ("rack:16", "must be a list"),
        ([{"topology": "planet", "size": 4}], "must be a list"),
        ([{"topology": "rack", "size": "4"}], "must be a list"),
        ([{"topology": "block", "size": 6}, {"topology": "rack", "size": 4}], "does not divide"),
    ],
)
def test_bad_nested_slices_are_named(cluster, layers, cause):
    text = layers if isinstance(layers, str) else json.dumps(layers)
    cluster.create(objects.job("bad", 12, annotations=notes(nested_slices=text)))
    cluster.run(2)
    assert cause in cluster.events("bad", "InvalidWorkload")[0]


def test_the_roles_of_a_pod_set_group_share_their_slices(cluster):
    grouped = objects.template(annotations={"kueue.x-k8s.io/podset-group-name": "model"})
    sizes = ("leader", 1, grouped), ("other", 2, None), ("workers", 15, grouped)
    parts = ((name, 1, objects.job_spec(size, pod)) for name, size, pod in sizes)
    pods = cluster.launch(objects.jobset("serve", *parts), 18)
    joined = [node for (role, *_), (_, node) in sorted(pods.items()) if role != "other"]
    assert list(cluster.scheduler().nodes_of("team/jobset/serve/leader+workers")) == joined


def test_pods_of_part_of_a_node_share_nodes_and_each_is_swapped_alone(cluster):
    before = cluster.launch(objects.job("many", 12, pod=objects.template(1)))
    assert len(set(nodes_of(before))) == 3
    lost = before[0][1]
    cluster.start()
    cluster.nodes.silence(lost)
    after = cluster.wait_running("many", 12, off=[lost])
    assert changed(before, after) == [index for index in sorted(before) if before[index][1] == lost]

    cluster.kubelets.end(cluster.pod("many", 7), "Succeeded")
    cluster.run(3)
    assert len(cluster.scheduler().jobs) == 11


def test_a_sweep_s_next_pod_leaves_a_cordoned_node_and_its_neighbours_stay(cluster):
    before = cluster.launch(objects.job("sweep", 4, pod=objects.template(1), completions=9))
    (node,) = set(nodes_of(before))
    cluster.nodes.cordon(node)
    cluster.kubelets.end(cluster.pod("sweep", 1), "Succeeded")
    cluster.run(5)
    after = cluster.running("sweep")
    assert changed(before, after) == [1, 4]
    assert after[4][1] != node


def test_a_window_moves_a_rank_at_its_time_and_not_before(cluster):
    before = cluster.launch(objects.job("train", 16))
    node = cluster.server.get("nodes", before[3][1])
    cluster.annotate(node, notes(maintenance=cluster.clock.stamp(7200)))
    cluster.run(600)
    cluster.start()
    cluster.run(6500)
    assert cluster.running("train") == before
    cluster.run(110)
    assert changed(before, cluster.running("train")) == [3]


def test_a_window_that_cannot_be_read_closes_the_node_and_moves_nobody(cluster):
    before = cluster.launch(objects.job("train", 16))
    cluster.annotate(
        cluster.server.get("nodes", before[3][1]), notes(maintenance="2027-01-31 08:00")
    )
    cluster.run(4000)
    assert cluster.running("train") == before
    assert cluster.scheduler().node(before[3][1]).draining
