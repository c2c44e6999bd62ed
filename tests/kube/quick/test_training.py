"""What a job's pods are told, and what comes of their reports."""

import pytest

from rackslice import Policy
from tests.kube import objects
from tests.kube.cluster import changed, nodes_of
from tests.kube.quick.cluster import SYSTEM
from tests.kube.quick.model.relays import Relays


@pytest.fixture
def relays(cluster):
    cluster.relays = Relays(cluster.server, cluster.clock)
    return cluster.relays


@pytest.fixture
def train(cluster, relays):
    cluster.nodes.add_racks(2)
    cluster.start()
    return cluster.launch(objects.job("train", 32))


def told(cluster, pods):
    """The one layout that all these pods have, which must show them as they are."""
    cluster.run(2)
    layout, *others = (cluster.relays.layouts[uid] for uid, _ in pods.values())
    assert all(other == layout for other in others)
    ips = {it["metadata"]["uid"]: it["status"].get("podIP") for it in cluster.server.all("pods")}
    assert [(rank["node"], rank["address"]) for rank in layout["ranks"]] == [
        (node, f"{ips[uid]}:29400") for _, (uid, node) in sorted(pods.items())
    ]
    return layout


def test_ranks_are_the_indexes_and_a_calm_job_costs_nothing(cluster, relays, train):
    layout = told(cluster, train)
    assert [rank["rack"] for rank in layout["ranks"]] == ["r0"] * 16 + ["r1"] * 16
    assert (layout["slice_size"], layout["checkpoint_wanted"]) == (16, False)
    assert not cluster.writes_in(60)
    assert not relays.reports_taken


def test_a_silent_rank_is_swapped_and_its_node_stays_open(cluster, relays, train):
    node = train[11][1]
    relays.mute.add(node)
    after = cluster.wait_running("train", 32, off=[node], within_s=4)
    assert changed(train, after) == [11]
    told(cluster, after)
    assert cluster.events("train", "Silent") == [f"the rank on {node} does not answer its peers"]
    assert not cluster.scheduler().node(node).failed
    assert not cluster.failures("train")


def test_a_silent_rank_with_nowhere_to_go_keeps_its_pod_until_there_is_room(cluster, relays, train):
    cluster.nodes.fail("r0-n16", "r0-n17")
    relays.mute.add(train[3][1])
    cluster.run(30)
    assert cluster.running("train") == train
    (said,) = cluster.events("train", "Unanswered")
    assert "nowhere else to go" in said
    cluster.nodes.repair("r0-n17")
    assert changed(train, cluster.wait_running("train", 32, off=relays.mute)) == [3]


def test_reports_count_only_within_the_swap_budget(cluster, relays, train):
    cluster.start(swap_budget=1)
    relays.mute.add(train[0][1])
    after = cluster.wait_running("train", 32, off=relays.mute)
    relays.mute.add(train[1][1])
    cluster.run(120)
    assert cluster.running("train") == after
    assert "budget is spent" in cluster.events("train", "Unanswered")[-1]


def test_ranks_that_fall_silent_together_are_all_named(cluster, relays, train):
    nodes = train[1][1], train[20][1]
    relays.mute.update(nodes)
    cluster.wait_running("train", 32, off=nodes)
    assert all(node in " ".join(cluster.events("train", "Silent")) for node in nodes)


def test_a_stalled_job_soon_tries_a_node_again_that_was_only_paused(cluster, relays, train):
    paused = train[3][1]
    relays.mute.add(paused)
    after = cluster.wait_running("train", 32, off=[paused])
    relays.mute.clear()
    idle = set(cluster.nodes.in_racks("r0")) - {paused, *nodes_of(after)}
    cluster.nodes.fail(*idle, after[5][1])
    assert cluster.wait_running("train", 32, off=[after[5][1]], within_s=70)[5][1] == paused


def test_neither_a_rank_that_is_cut_off_nor_another_job_moves_anybody(cluster, relays, train):
    other = cluster.launch(objects.job("other", 2, queue="borrowers"))
    layout = told(cluster, train)
    assert told(cluster, other)["job"] == "team/job/other"
    relays.claims[train[5][0]] = {"heard": [], "silent": [r for r in range(32) if r != 5]}
    for uid, _ in other.values():
        named = {key: layout[key] for key in ("job", "generation")}
        relays.claims[uid] = {**named, "heard": [0, 1], "silent": [2], "checkpoint": "x"}
    cluster.nodes.cordon(train[20][1])
    cluster.run(30)
    assert cluster.running("train") == train


def test_a_drain_asks_for_a_checkpoint_and_moves_at_the_answer(cluster, relays, train):
    cluster.nodes.cordon(train[20][1])
    cluster.run(20)
    assert told(cluster, train)["checkpoint_wanted"]
    relays.claims[train[0][0]] = {"checkpoint": "a"}
    after = cluster.wait_running("train", 32, off=[train[20][1]], within_s=4)
    assert changed(train, after) == [20]
    assert not told(cluster, after)["checkpoint_wanted"]


def test_a_regrowth_asks_for_a_checkpoint(cluster, relays):
    cluster.nodes.add_racks(2)
    cluster.start(policy=Policy(regrow_after_s=30))
    notes = {**objects.ELASTIC, "rackslice.io/min-nodes": "16"}
    cluster.launch(objects.job("train", 32, annotations=notes))
    cluster.nodes.fail(*cluster.nodes.in_racks("r0"))
    small = cluster.wait_running("train", 16, off=cluster.nodes.in_racks("r0"), within_s=20)
    cluster.run(10)
    small = cluster.running("train")
    assert not told(cluster, small)["checkpoint_wanted"]
    cluster.nodes.repair(*cluster.nodes.in_racks("r0"))
    cluster.until(lambda: relays.layouts[small[0][0]]["checkpoint_wanted"], "the request", 40)
    cluster.run(10)
    assert told(cluster, small)["checkpoint_wanted"]
    relays.claims[small[0][0]] = {"checkpoint": "a"}
    told(cluster, cluster.wait_running("train", 32))


@pytest.mark.parametrize("answers", [True, False])
def test_a_defragmenting_move_waits_for_a_checkpoint_or_the_grace(cluster, relays, answers):
    cluster.nodes.add_racks(2)
    cluster.start(policy=Policy(defrag=True, eviction_grace_s=30))
    movable = {"rackslice.io/movable": "true"}
    small = cluster.launch(objects.job("small", 2, annotations=movable))
    cluster.launch(objects.job("filler", 14))
    cluster.launch(objects.job("fixed", 4))
    cluster.delete("filler")
    cluster.run(5)
    cluster.create(objects.job("large", 16))
    cluster.run(10)
    assert cluster.running("small") == small
    assert told(cluster, small)["checkpoint_wanted"]
    if answers:
        relays.claims[small[0][0]] = {"checkpoint": "a"}
    cluster.wait_running("large", 16, within_s=4 if answers else 25)
    moved = cluster.wait_running("small", 2, off=nodes_of(small))
    assert not told(cluster, moved)["checkpoint_wanted"]


def test_a_new_leader_tells_the_same_layout(cluster, train):
    layout = told(cluster, train)
    cluster.start()
    cluster.run(5)
    assert told(cluster, train) == layout


def test_generations_rise_even_if_the_state_is_lost(cluster, train):
    layout = told(cluster, train)
    cluster.stop()
    cluster.server.delete(cluster.server.get("configmaps", "rackslice-default", SYSTEM))
    cluster.start()
    cluster.nodes.fail(train[0][1])
    after = cluster.wait_running("train", 32, off=[train[0][1]])
    assert told(cluster, after)["generation"] > layout["generation"]


def test_each_role_of_a_jobset_has_its_own_layout(cluster, relays):
    cluster.nodes.add_racks(2)
    cluster.start()
    parts = ("learn", 2, objects.job_spec(8)), ("act", 1, objects.job_spec(3))
    pods = cluster.launch(objects.jobset("rl", *parts), 19)
    for role, slice_size in (("learn", 8), ("act", 3)):
        own = {index: pod for index, pod in pods.items() if index[0] == role}
        assert told(cluster, own)["slice_size"] == slice_size
