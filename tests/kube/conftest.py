"""One control plane serves every test marked `kubernetes`; each test has a fleet of its own."""

import os

import pytest

from tests.kube.cluster import Cluster, install
from tests.kube.control_plane import PROGRAMS, ControlPlane
from tests.kube.kubelet import Kubelet


@pytest.fixture(scope="session")
def programs():
    if missing := [name for name, path in PROGRAMS.items() if not path.exists()]:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{', '.join(missing)} not installed; run .ci/install-kubernetes")
    return PROGRAMS


@pytest.fixture(scope="session")
def installed(programs, tmp_path_factory):
    with (
        ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane,
        Kubelet(plane.api) as kubelet,
    ):
        yield plane, kubelet, install(plane)


@pytest.fixture
def cluster(installed):
    cluster = Cluster(*installed)
    try:
        yield cluster
    finally:
        overbooked = list(cluster.kubelet.overbooked)
        logs = "\n".join(controller.text for controller in cluster.controllers)
        print(logs)
        cluster.close()
        cluster.kubelet.overbooked.clear()
    assert not overbooked, "a node was given twice"
    assert "Traceback" not in logs
    denials = logs.count("forbidden") - cluster.excused_logs.count("forbidden")
    assert not denials, "the shipped RBAC lacks a permission"
