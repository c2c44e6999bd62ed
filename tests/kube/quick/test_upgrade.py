"""The controller starts on what the first release left behind.

`cluster-v1.jsonl` holds the model's objects after that release had placed, on four racks of six:
a JobSet whose role "learner" it split across two racks, a Job that has had a swap, a borrower of
one GPU, and a pod group. Someone else's pod runs beside them.
"""

import json
from pathlib import Path

import pytest

from tests.kube.cluster import changed

SIZES = {"rl": 6, "train": 4, "guest": 1, "eval": 2}


@pytest.fixture
def before(cluster):
    cluster.nodes.add_racks(4, size=6)
    cluster.run(100)
    for line in Path(__file__).with_name("cluster-v1.jsonl").read_text().splitlines():
        cluster.server.restore(json.loads(line))
    cluster.run(5)
    pods = {name: cluster.running(name) for name in SIZES}
    assert {name: len(each) for name, each in pods.items()} == SIZES
    return pods


def test_no_pod_is_touched(cluster, before):
    for _ in range(2):
        cluster.start()
        assert not [write for write in cluster.writes_in(700) if "/namespaces/team/" in write]
    assert {name: cluster.running(name) for name in SIZES} == before
    assert not cluster.logged("action")


@pytest.mark.parametrize(("name", "index"), [("train", 1), ("rl", ("learner", 0, 3))])
def test_its_workloads_are_still_repaired(cluster, before, name, index):
    cluster.start()
    cluster.run(5)
    node = before[name][index][1]
    cluster.nodes.fail(node)
    assert changed(before[name], cluster.wait_running(name, SIZES[name], off=[node])) == [index]
