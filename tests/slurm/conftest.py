"""One real cluster for each version of Slurm and each file, and a clean scene for each test.

A file's `CLUSTER` has further arguments for its clusters. Tests run on `cluster.CURRENT`, unless
`on_slurm` names their versions.
"""

import os

import pytest

from tests.slurm.cluster import CURRENT, Cluster, why_unavailable
from tests.slurm.scene import Scene


def pytest_generate_tests(metafunc):
    if "cluster" in metafunc.fixturenames:
        versions = getattr(metafunc.function, "slurm_versions", CURRENT)
        metafunc.parametrize("cluster", versions, indirect=True, scope="module")


@pytest.fixture(scope="module")
def cluster(request, tmp_path_factory):
    if reason := why_unavailable(request.param):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    options = getattr(request.module, "CLUSTER", {})
    with Cluster(request.param, tmp_path_factory.mktemp("slurm"), **options) as running:
        yield running


@pytest.fixture
def scene(cluster, tmp_path):
    with Scene(cluster, tmp_path, interval_s=0.4) as clean:
        yield clean
        print(clean.describe())
