"""One real cluster for each version of Slurm, and a clean scene on it for each test."""

import os

import pytest

from tests.slurm.cluster import VERSIONS, Cluster, why_unavailable
from tests.slurm.scene import Scene


@pytest.fixture(scope="module", params=VERSIONS)
def cluster(request, tmp_path_factory):
    if reason := why_unavailable(request.param):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with Cluster(request.param, tmp_path_factory.mktemp("slurm")) as running:
        yield running


@pytest.fixture
def scene(cluster, tmp_path):
    with Scene(cluster, tmp_path) as clean:
        yield clean
        print(clean.describe())
