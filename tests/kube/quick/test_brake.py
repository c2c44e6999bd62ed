"""When nodes go bad faster than hardware does, swaps are held; a real outage is still recovered."""

import random

import pytest

from tests.kube import objects
from tests.kube.cluster import changed, nodes_of, rack_of
from tests.kube.objects import RACK


def fill(cluster, racks, jobs):
    cluster.nodes.add_racks(racks)
    cluster.start()
    cluster.create(*(objects.job(f"train{index}", 16) for index in range(jobs)))
    pods = {f"train{index}": cluster.wait_running(f"train{index}", 16) for index in range(jobs)}
    cluster.run(2)
    return pods


def disturbed(cluster, before):
    return sum(len(changed(pods, cluster.running(name))) for name, pods in before.items())


def in_waves(cluster, sign, nodes, size=5):
    for first in range(0, len(nodes), size):
        sign(*nodes[first : first + size])
        cluster.run(0.5)


def warned(cluster):
    return any("brake" in line["message"] for line in cluster.logged("warning"))


@pytest.mark.parametrize("jobs", [7, 10])
@pytest.mark.parametrize("order", ["in order", 1, 2])
def test_a_pool_that_goes_unknown_a_few_nodes_at_a_time(cluster, jobs, order):
    before, nodes = fill(cluster, 10, jobs), cluster.nodes.names
    if order != "in order":
        random.Random(order).shuffle(nodes)
    in_waves(cluster, cluster.nodes.silence, nodes)
    cluster.run(200)
    assert disturbed(cluster, before) <= 36
    assert warned(cluster)
    assert cluster.metric("blackout") == 1
    assert any(cluster.events(name, "Braked") for name in before)

    in_waves(cluster, cluster.nodes.repair, nodes)
    cluster.run(150)
    assert all(len(cluster.running(name)) == 16 for name in before)
    assert disturbed(cluster, before) <= 36
    assert cluster.metric("blackout") == 0


def test_a_restart_does_not_let_go_of_the_brake(cluster):
    before = fill(cluster, 10, 7)
    in_waves(cluster, cluster.nodes.silence, cluster.nodes.names)
    cluster.start()
    cluster.run(100)
    in_waves(cluster, cluster.nodes.repair, cluster.nodes.names[::-1])
    cluster.run(100)
    assert disturbed(cluster, before) <= 36


def test_a_health_check_that_condemns_every_node(cluster):
    before = fill(cluster, 10, 7)
    in_waves(cluster, cluster.nodes.fail, cluster.nodes.names)
    cluster.run(200)
    assert disturbed(cluster, before) <= 36
    assert warned(cluster)


def test_labels_that_vanish_a_few_nodes_at_a_time(cluster):
    before = fill(cluster, 10, 7)
    in_waves(cluster, lambda *nodes: cluster.nodes.label(RACK, None, *nodes), cluster.nodes.names)
    cluster.run(60)
    in_waves(cluster, cluster.nodes.repair, cluster.nodes.names)
    cluster.run(100)
    assert disturbed(cluster, before) == 0


def test_the_outage_of_a_block_is_recovered_within_two_minutes(cluster):
    before = fill(cluster, 10, 5)
    hit = list(before)[:4]
    dead = cluster.nodes.in_racks(*(rack_of(before[name][0][1]) for name in hit))
    deadline = cluster.clock.now + 120
    in_waves(cluster, cluster.nodes.silence, dead)
    for name in hit:
        cluster.wait_running(name, 16, off=dead, within_s=deadline - cluster.clock.now)
        assert not cluster.failures(name)
    assert cluster.running("train4") == before["train4"]


def test_one_dead_rack_is_not_held(cluster):
    before = fill(cluster, 4, 2)
    dead = cluster.nodes.in_racks(rack_of(before["train0"][0][1]))
    in_waves(cluster, cluster.nodes.silence, dead)
    cluster.wait_running("train0", 16, off=dead, within_s=3)
    assert not cluster.events("train0", "Braked")


def test_a_few_failures_in_several_racks_are_not_held(cluster):
    before = fill(cluster, 5, 5)
    dead = [pods[0][1] for pods in before.values()]
    cluster.nodes.silence(*dead)
    for name in before:
        cluster.wait_running(name, 16, off=dead, within_s=2)


def test_a_gpu_fault_is_swapped_while_silent_nodes_are_held(cluster):
    before = fill(cluster, 10, 6)
    *hit, spared = before
    dead = cluster.nodes.in_racks(*(rack_of(before[name][0][1]) for name in hit))
    in_waves(cluster, cluster.nodes.silence, dead)
    broken = nodes_of(before[spared])[:1]
    cluster.nodes.fail(*broken)
    cluster.wait_running(spared, 16, off=broken, within_s=2)
