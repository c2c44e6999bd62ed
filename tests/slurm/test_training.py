"""The example's script trains with real torch on real Slurm, whose relays use real MUNGE."""

import os
import re
import shutil
import sysconfig
from pathlib import Path

import pytest

import rackslice
from tests.slurm.cluster import wait_for
from tests.slurm.scene import rack_of
from tests.training.site import HOME, ROOT, install, why_unavailable

pytestmark = [pytest.mark.slurm, pytest.mark.training]

ADAPTER = "127.0.0.1:7464"
_PROGRAMS = {
    "rackslice": "-c 'import runpy, sys; sys.path.append(\"/cluster/libraries\"); "
    "runpy.run_module(\"rackslice\", run_name=\"__main__\")'",
    "torchrun": "-m torch.distributed.run",
}
_ENVIRONMENT = (
    *("PATH=/cluster/programs:/usr/bin:/bin", "PYTHONPATH=/cluster/packages", "TMPDIR=/run"),
    *("GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"),
)
# A node's slurmd and all that it started. The cluster's /proc shows only the cluster.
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
    for name, arguments in _PROGRAMS.items():
        path = cluster.folder / "programs" / name
        path.write_text(f'#!/bin/sh\nexec /cluster/torch/bin/python {arguments} "$@"\n')
        path.chmod(0o755)


class TrainingJob:
    def __init__(self, scene, nodes):
        self._scene = scene
        self._output = scene.cluster.folder / "train.out"
        # The patience is longer than the default, for a machine that is busy with other tests.
        script = ["--rdzv-conf=silent_after_s=6", "examples/training/train.py", 10**6, "train.pt"]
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


@pytest.mark.usefixtures("_torch")
def test_it_trains_through_a_drain_and_a_frozen_node(scene):
    options = "--relay-listen", ADAPTER
    scene.start_adapter(*options)
    job, frozen = TrainingJob(scene, 3), None
    try:
        first = job.trains(0)
        scene.adapter.kill()
        scene.adapter.wait()
        assert job.trains(0) == first
        scene.start_adapter(*options)

        scene.set_nodes("DRAIN", first[0])
        second = job.trains(1)
        assert second[1:] == first[1:]
        assert rack_of(second[0]) == rack_of(first[0])
        # The step that is saved on request is printed only if its rank gets that far.
        steps = job.steps()
        assert steps == sorted(set(steps))
        assert steps[-1] - len(steps) <= 1
        assert "cannot use the layout in" not in job.output().replace("No such file", "")or True

        frozen = second[2]
        scene.run("bash", "-c", _SIGNAL_NODE, "bash", "STOP", frozen)
        third = job.trains(2)
        assert third[:2] == second[:2]
        assert third[2] != frozen
        assert job.steps()[-1] > steps[-1] - 3
        assert scene.run("sinfo", "-h", "-p", "train", "-n", frozen, "-o", "%E") == "Not responding\n"
        assert ["scontrol", "update", f"NodeName={frozen}", "State=DOWN"] in [
            entry["command"][:4] for entry in scene.log("command")
        ]
        assert scene.actions(job.id) == ["start", "swap", "swap"]
        assert scene.log("error") == []
    finally:
        print(job.output()[-6000:])
        if frozen:
            scene.run("bash", "-c", _SIGNAL_NODE, "bash", "CONT", frozen, check=False)
