"""Kueue's elastic Jobs, which grow and shrink by whole slices."""

import pytest

from tests.kube import objects
from tests.kube.cluster import changed, nodes_of, rack_of
from tests.kube.control_plane import until
from tests.kube.kubelet import IGNORES_SIGTERM

pytestmark = pytest.mark.kubernetes

ANNOTATIONS = {**objects.ELASTIC, "rackslice.io/min-nodes": "16"}


@pytest.fixture
def prompt(tmp_path):
    """A policy without the dampers on regrowth."""
    path = tmp_path / "policy.toml"
    path.write_text("version = 1\nregrow_after_s = 0\ncheckpoint_wait_s = 0\n")
    return f"--policy={path}"


def scale(cluster, size):
    cluster.patch("Job", "train", {"spec": {"parallelism": size, "completions": size}})


def wait_size(cluster, size, **options):
    """Until the pods, the Job and its quota all have this size."""
    until(lambda: cluster.get("Job", "train")["spec"]["parallelism"] == size, f"parallelism {size}")
    until(lambda: cluster.quota_held() == [size], f"quota for {size}")
    until(lambda: max(cluster.running("train"), default=0) < size, f"no index from {size} on")
    return cluster.wait_running("train", size, **options)


def test_grows_swaps_shrinks_when_a_rack_dies_and_regrows(cluster, prompt):
    cluster.add_racks(3)
    cluster.start(prompt)
    cluster.create(objects.job("train", 32, annotations=ANNOTATIONS))
    small = wait_size(cluster, 32)

    scale(cluster, 48)
    grown = wait_size(cluster, 48)
    assert changed(small, grown) == list(range(32, 48))

    cluster.fail(grown[40][1])
    swapped = cluster.wait_running("train", 48, off=[grown[40][1]])
    assert changed(grown, swapped) == [40]

    # The middle slice is lost. Indexes have no gaps, so its pods are recreated on the top slice's
    # nodes, and the top slice's pods end. The first slice is untouched.
    dead = cluster.rack_mates(swapped[16][1])
    cluster.silence(*dead)
    shrunk = wait_size(cluster, 32, off=dead)
    assert changed(swapped, shrunk) == list(range(16, 48))
    assert nodes_of(shrunk)[16:] == nodes_of(swapped)[32:]

    cluster.repair(*dead)
    regrown = wait_size(cluster, 48)
    assert changed(shrunk, regrown) == list(range(32, 48))
    assert {rack_of(node) for node in nodes_of(regrown)[32:]} == {rack_of(dead[0])}
    job = cluster.get("Job", "train")
    assert not job["status"].get("failed")
    assert "rackslice.io/resized" not in job["metadata"]["annotations"]

    scale(cluster, 16)
    assert changed(regrown, wait_size(cluster, 16)) == list(range(16, 48))
    until(lambda: cluster.scheduler().capacity() == 2, "two racks to be free")


def test_starts_with_what_fits_and_grows_into_new_racks(cluster, prompt):
    cluster.add_racks(1)
    cluster.start(prompt)
    cluster.create(objects.job("train", 32, annotations=ANNOTATIONS))
    small = wait_size(cluster, 16)
    assert cluster.get("Job", "train")["metadata"]["annotations"]["rackslice.io/resized"] == "16/32"

    cluster.add_racks(1, first=1)
    assert changed(small, wait_size(cluster, 32)) == list(range(16, 32))


def test_a_job_that_waits_for_more_quota_holds_no_more_nodes_and_still_swaps(cluster, prompt):
    cluster.add_racks(2)
    cluster.add_queue("small", gpus=64)
    cluster.start(prompt, "--quota-timeout-s=2")
    cluster.create(objects.job("train", 16, queue="small", annotations=ANNOTATIONS))
    pods = wait_size(cluster, 16)
    scale(cluster, 32)
    until(lambda: len(cluster.list("Workload")) == 2, "Kueue to queue the growth")
    assert cluster.scheduler().capacity() == 1

    cluster.fail(pods[4][1])
    swapped = cluster.wait_running("train", 16, off=[pods[4][1]])
    assert changed(pods, swapped) == [4]

    cluster.add_queue("small", gpus=128)
    assert changed(swapped, wait_size(cluster, 32)) == list(range(16, 32))


def test_an_elastic_borrower_shrinks_for_protected_work(cluster, prompt):
    cluster.add_racks(2)
    cluster.start(prompt)
    cluster.create(objects.job("train", 32, queue="borrowers", annotations=ANNOTATIONS))
    cluster.wait_running("train", 32)

    cluster.create(objects.job("urgent", 16))
    taken = nodes_of(cluster.wait_running("urgent", 16))
    cluster.wait_running("train", 16, off=taken)
    assert cluster.get("Job", "train")["spec"]["parallelism"] == 16


def test_a_swap_does_not_wait_for_the_old_pod_to_end(cluster, tmp_path):
    """Kueue's ungater counts a pod that is being deleted."""
    (policy := tmp_path / "policy.toml").write_text("version = 1\neviction_grace_s = 3600\n")
    cluster.add_racks(1)
    cluster.start(f"--policy={policy}")
    stubborn = objects.template(4, {IGNORES_SIGTERM: ""}, terminationGracePeriodSeconds=3600)
    cluster.create(objects.job("train", 16, pod=stubborn, annotations=ANNOTATIONS))
    before = wait_size(cluster, 16)
    cluster.fail(before[4][1])
    assert changed(before, cluster.wait_running("train", 16, off=[before[4][1]])) == [4]
    assert len(cluster.pods("train")) == 17
