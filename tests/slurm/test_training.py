"""The example's script trains with real torch on real Slurm, whose relays use real MUNGE."""

import os
import re
import shutil
import sysconfig
from pathlib import Path

import pytest

import rackslice
from rackslice._slurm.credentials import Task, read_credential
from tests.slurm.cluster import on_slurm, wait_for
from tests.slurm.scene import rack_of
from tests.training.site import HOME, ROOT, install, why_unavailable

pytestmark = [pytest.mark.slurm, pytest.mark.training, pytest.mark.usefixtures("_torch")]

ADAPTER = "127.0.0.1:7464"
_PYTHON = "/cluster/torch/bin/python"
# torch's Python lacks the libraries of the command line, and borrows those of the tests.
_PROGRAMS = {
    "rackslice": f"env PYTHONPATH=/cluster/packages:/cluster/libraries {_PYTHON} -m rackslice",
    "torchrun": f"env PYTHONPATH=/cluster/packages {_PYTHON} -m torch.distributed.run",
}
_ENVIRONMENT = (
    *("PATH=/cluster/programs:/usr/bin:/bin", "TMPDIR=/run"),
    *("GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"),
)
# A node's slurmd and its tasks. The cluster's /proc shows only the cluster.
_SIGNAL_NODE = """\
cat "/cluster/spool/$2.pid" >/run/pids
for process in /proc/[0-9]*; do
    if [[ $(tr '\\0' ' ' <"$process/environ") == *"SLURMD_NODENAME=$2 "* ]]; then
        echo "${process#/proc/}" >>/run/pids
    fi
done
kill "-$1" $(cat /run/pids)
"""


@pytest.fixture(scope="module")
def _torch(cluster):
    if reason := why_unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    cluster.start_munge()
    (install(cluster.folder / "packages") / "rackslice").unlink()
    cluster.share(Path(rackslice.__file__).parent, "packages/rackslice")
    cluster.share(HOME / "conda", "torch")
    cluster.share(sysconfig.get_path("purelib"), "libraries")
    shutil.copytree(ROOT / "examples", cluster.folder / "examples")
    (cluster.folder / "programs").mkdir()
    for name, command in _PROGRAMS.items():
        path = cluster.folder / "programs" / name
        path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        path.chmod(0o755)


class TrainingJob:
    def __init__(self, scene, nodes, steps):
        self._scene = scene
        self._output = scene.cluster.folder / "train.out"
        # The patience is longer than the default, for a machine that is busy with other tests.
        script = ["--rdzv-conf=silent_after_s=6", "examples/training/train.py", steps, "train.pt"]
        self.id = scene.run(
            *("env", *_ENVIRONMENT, "sbatch", "--parsable", f"--nodes={nodes}", "-o", "train.out"),
            *("examples/slurm/torchrun.sbatch", ADAPTER, *script),
        ).strip()

    def output(self):
        return self._output.read_text() if self._output.exists() else ""

    def steps(self):
        return [int(step) for step in re.findall(r"step ([0-9]+), loss", self.output())]

    def trains(self, restarts):
        """Wait for steps in this run, and return its nodes in the order of their ranks."""
        self._scene.nodes(self.id, restarts)
        before = len(self.steps())
        wait_for(lambda: len(self.steps()) >= before + 3, f"steps after {restarts} restarts")
        hostlist = self._scene.note(self.id).rpartition("ranks=")[2]
        return self._scene.run("scontrol", "show", "hostnames", hostlist).split()


@on_slurm("24.11")
def test_it_trains_through_a_new_adapter_a_drain_and_a_frozen_node(scene):
    scene.start_adapter("--relay-listen", ADAPTER)
    job, frozen = TrainingJob(scene, nodes=3, steps=10**6), None
    try:
        first = job.trains(0)
        scene.stop_adapter()
        assert job.trains(0) == first
        scene.start_adapter("--relay-listen", ADAPTER)

        scene.set_nodes("DRAIN", first[0])
        second = job.trains(1)
        assert second[1:] == first[1:]
        assert rack_of(second[0]) == rack_of(first[0])
        assert job.steps() == sorted(set(job.steps())), "a step was made twice"

        frozen = second[2]
        scene.run("bash", "-c", _SIGNAL_NODE, "bash", "STOP", frozen)
        third = job.trains(2)
        assert third[:2] == second[:2]
        assert third[2] != frozen
        assert job.steps().count(1) == 1
        down = ["scontrol", "update", f"NodeName={frozen}", "State=DOWN", "Reason=Not responding"]
        assert down in [entry["command"] for entry in scene.log("command")]
        assert scene.actions(job.id) == ["start", "swap", "swap"]
        assert scene.log("error") == []
    finally:
        print(job.output()[-6000:])
        if frozen:
            scene.run("bash", "-c", _SIGNAL_NODE, "bash", "CONT", frozen, check=False)


@on_slurm("22.05")
def test_a_job_runs_to_its_end_and_munge_names_each_caller_once(scene, monkeypatch):
    scene.start_adapter("--relay-listen", ADAPTER)
    job = TrainingJob(scene, nodes=2, steps=5)
    wait_for(lambda: "stop" in scene.actions(job.id), "the job to end")
    assert job.steps() == [1, 2, 3, 4, 5], job.output()
    assert scene.field(job.id, "State") == "COMPLETED"
    assert scene.actions(job.id) == ["start", "stop"]

    monkeypatch.setenv("PATH", scene.cluster.environment["PATH"])
    task = Task("7_1", 2, "n001")
    credential = scene.run("chroot", "--userspec=nobody", "/", "munge", "-s", task).encode()
    assert read_credential(credential) == (65534, task)
    with pytest.raises(rackslice.InvalidValueError, match="expired, used"):
        read_credential(credential)
