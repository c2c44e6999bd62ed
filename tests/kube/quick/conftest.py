"""The quick tier: the real controller on a model of a cluster, with no daemon, thread or sleep."""

import random

import pytest

from tests.kube.quick.cluster import Cluster


@pytest.fixture
def cluster(monkeypatch):
    # The controller's back-offs draw from the module's generator.
    monkeypatch.setattr(random, "uniform", random.Random(0).uniform)
    cluster = Cluster(monkeypatch)
    start = cluster.clock.now
    yield cluster
    for line in cluster.log[-1000:]:
        print(f"{line['time'] - start:8.2f} {line['message'][:300]}")
    assert not cluster.bookings.twice, "a node was given twice"
