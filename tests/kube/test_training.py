"""Real training on the real control plane, through all that happens to its nodes."""

import os
import signal
from itertools import pairwise

import pytest

from tests.kube.cluster import changed, rack_of
from tests.kube.control_plane import PROGRAMS, until
from tests.kube.training import RELAYS, Training, training_plane
from tests.training.site import why_unavailable

pytestmark = [pytest.mark.kubernetes, pytest.mark.training]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    is_installed = all(path.exists() for path in PROGRAMS.values())
    if reason := why_unavailable() or (not is_installed and "run .ci/install-kubernetes"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with training_plane(tmp_path_factory.mktemp("k")) as parts:
        yield parts


@pytest.fixture(autouse=True)
def containers(cluster):
    yield
    for container in list(cluster.kubelet.containers.values()):
        print(f"== {container.log.name} on {container.node}\n{container.log.read_text()[-2000:]}")
    cluster.kubelet.dead.update(cluster.nodes)
    cluster.kubelet.end_containers()


def start(cluster):
    path = cluster.plane.folder / "policy.toml"
    path.write_text("version = 1\nspares = 1\nregrow_after_s = 0\neviction_grace_s = 10\n")
    return cluster.start(RELAYS, f"--policy={path}")


def test_the_example_trains_to_its_end_through_a_dead_node(cluster):
    cluster.add_racks(1, size=3)
    start(cluster)
    job = Training(cluster, 2)
    job.arguments[-2] = "150"
    job.create()

    def printed():
        logs = "".join(it.log.read_text() for it in list(cluster.kubelet.containers.values()))
        return [int(it.split()[1][:-1]) for it in logs.split("\n")[:-1] if it.startswith("step ")]

    until(lambda: printed() or job.has_ended(), "the first step", 240)
    job.kill(1)
    assert until(job.has_ended, "the Job to end", 240) == "Complete"
    assert printed() == list(range(1, 151))


@pytest.mark.parametrize("way", ["replica", "restart"])
def test_the_job_outlives_every_change_of_its_nodes(cluster, way):
    cluster.add_racks(2, size=4)
    controller = start(cluster)
    job = Training(cluster, 4, way)
    job.be_elastic()
    job.be_patient()
    job.create()
    notes = job.trains()
    assert [note["slice"] for note in notes] == [0, 0, 1, 1]
    assert len({(note["slice"], note["rack"]) for note in notes}) == 2

    def recovers(harm, rank, restarted):
        before = cluster.running("train")
        node = harm(rank)
        after = job.trains(off=[node])
        assert changed(before, cluster.running("train")) == restarted
        return node, after

    _, after = recovers(job.kill, 2, [2])
    kept = [old["process"] == new["process"] for old, new in zip(notes, after, strict=True)]
    assert kept[:2] == [way == "replica"] * 2
    assert "does not answer its peers" in cluster.wait_event("train", "Silent")

    # It trains on without a controller, and the next one leaves it alone.
    controller.kill()
    job.trains()
    start(cluster)
    _, notes = recovers(job.kill, 0, [0])

    frozen, notes = recovers(job.freeze, 1, [1])
    seen = len(job.steps())
    cluster.kubelet.signal_node(frozen, signal.SIGCONT)
    assert job.trains()[0]["generation"] == notes[0]["generation"]

    def cordon(rank):
        node = job.nodes()[rank]
        cluster.patch_node(node, {"spec": {"unschedulable": True}})
        return node

    if way == "replica":
        drained, _ = recovers(cordon, 3, [3])
        assert any("(drain)" in message for message in cluster.events("train", "Swapped"))
    else:
        # A script that never says that it has saved is moved by the eviction.
        drained = job.nodes()[3]
        cluster.plane.kubectl("drain", drained)
        job.trains(off=[drained])

    # The first rack has no spare left.
    cluster.add_racks(1, first=2, size=3)
    recovers(job.kill, 0, [0, 1])
    assert rack_of(job.nodes()[0]).endswith("r2")
    last_whole = job.steps()[-1]["step"]

    # With the first slice go the pods of the second, which are made again with lower indexes.
    lost = cluster.rack_mates(job.nodes()[0])
    for node in lost:
        cluster.kubelet.signal_node(node, signal.SIGKILL)
    cluster.silence(*lost)
    job.trains(2, off=lost)

    cluster.add_racks(1, first=3, size=3)
    job.trains(4)

    (job.folder / "train.stop").touch()
    assert until(job.has_ended, "the Job to end") == "Complete"
    assert not cluster.get("Job", "train")["status"].get("failed")
    steps = job.steps()
    assert frozen not in {note["node"] for note in steps[seen + 1 :]}
    if way == "replica":
        # A step that one rank had finished, and the others had not, is finished by all again.
        for earlier, later in pairwise(steps):
            assert later["step"] >= earlier["step"] - 1, (earlier, later)
        assert_weights_are_those_of_an_undisturbed_run(cluster, steps, last_whole)


def assert_weights_are_those_of_an_undisturbed_run(cluster, steps, last):
    cluster.add_racks(2, first=4, size=3)
    calm = Training(cluster, 4, "replica", steps=[last], name="calm")
    calm.be_patient()
    calm.create()
    assert until(calm.has_ended, "the calm Job to end", 240) == "Complete"
    weights = {(note["step"], note["weights"]) for note in steps if note["step"] <= last}
    assert weights == {(note["step"], note["weights"]) for note in calm.steps()}
