"""Real torchrun processes under the example's host, in a namespace that has only loopback."""

import json
import os
import shutil
import signal
import subprocess
import time
import tomllib
from pathlib import Path

import rackslice
from examples.training.local_host import LocalHost
from rackslice import Policy, Scheduler, Topology

ROOT = Path(__file__).resolve().parents[2]
HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rackslice" / "torch"
PYTHON = HOME / "conda" / "bin" / "python"
WORKER = Path(__file__).with_name("worker.py")


def why_unavailable():
    """Why torch cannot run here, or None."""
    if os.geteuid() != 0:
        return "a network namespace needs root"
    for program in ("ip", "nsenter", "pgrep", "unshare"):
        if not shutil.which(program):
            return f"{program} is missing; run .ci/install-torch"
    if not (HOME / "conda" / "wheels.stamp").exists():
        return f"torch is not installed at {HOME}; run .ci/install-torch"
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return "this machine does not allow new namespaces"
    return None


def install(folder):
    """Make a folder in which torch's Python finds this rackslice and its entry points."""
    information = folder / "rackslice-0.dist-info"
    information.mkdir(parents=True)
    (folder / "rackslice").symlink_to(Path(rackslice.__file__).parent)
    (information / "METADATA").write_text("Metadata-Version: 2.1\nName: rackslice\nVersion: 0\n")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = []
    for group, points in groups.items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (information / "entry_points.txt").write_text("\n".join(lines))
    return folder


class Site(LocalHost):
    """Racks a, b, ... of nodes a0, a1, ... A frozen node cannot be stopped, or told anything."""

    def __init__(self, folder, racks, nodes, **policy):
        names = {rack: [f"{rack}{number}" for number in range(nodes)] for rack in racks}
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(install(folder / "packages")),
            "TMPDIR": str(folder),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }
        super().__init__(Scheduler(Topology(names), Policy(**policy)), folder, {}, environment)
        self.frozen, self.killed, self.actions = set(), set(), []
        self.is_down = False

    def __enter__(self):
        self._namespace = subprocess.Popen(
            ["unshare", "--net", "sh", "-ec", "ip link set lo up; echo ready; read -r _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._namespace.stdout.readline() == b"ready\n"
        self.enter = ["nsenter", f"--net=/proc/{self._namespace.pid}/ns/net"]
        return self

    def __exit__(self, *error):
        self.frozen.clear()
        super().__exit__(*error)
        self._namespace.communicate()

    def address(self, job, node):
        """As on Kubernetes: an IP for each, and one port for all."""
        return f"127.0.1.{1 + self.scheduler.topology.nodes.index(node)}:29400"

    def torchrun(self, *command, workers=1, silent_after_s=6):
        """The patience is longer than the default, for a machine that is busy with other tests."""
        return [
            *self.enter,
            PYTHON,
            *("-m", "torch.distributed.run", "--rdzv-backend=rackslice", "--nnodes=1:64"),
            *(f"--nproc-per-node={workers}", "--max-restarts=100"),
            *([f"--rdzv-conf=silent_after_s={silent_after_s}"] if silent_after_s else []),
            *command,
        ]

    def launch(self, job, *command, **options):
        self.commands[job.name] = self.torchrun(*command, **options)
        assert self.scheduler.place(job)

    def train(self, job, way, **options):
        self.launch(job, WORKER, way, self.folder / job.name, **options)

    def stop(self, job, node):
        if (job, node) not in self.frozen:
            self.killed.discard((job, node))
            super().stop(job, node)

    def kill(self, job, node):
        self.killed.add((job, node))
        self.signal(job, node, signal.SIGKILL)

    def terminate(self, job, *nodes):
        """End these nodes as a kubelet does: only the launcher is told. Waits until they have."""
        launchers = [self.launchers[job, node] for node in nodes]
        self.killed.update((job, node) for node in nodes)
        for launcher in launchers:
            launcher.terminate()
        for launcher in launchers:
            launcher.wait(180)

    def freeze(self, job, node):
        self.frozen.add((job, node))
        self.signal(job, node, signal.SIGSTOP)

    def thaw(self, job, node):
        self.signal(job, node, signal.SIGCONT)

    def until(self, condition, what, timeout_s=180):
        """Be the host until `condition` gives something true. No launcher may fail meanwhile."""
        deadline = time.monotonic() + timeout_s
        while True:
            if not self.is_down:
                self.actions += self.turn()
            for place, launcher in self.launchers.items():
                assert place in self.killed or not launcher.poll(), f"{place} has failed"
            if result := condition():
                return result
            assert time.monotonic() < deadline, f"timed out waiting for {what}"
            time.sleep(0.1)

    def steps(self, job):
        """What each worker noted after each step that it finished, oldest first."""
        path = self.folder / f"{job}.steps"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def trains(self, job, steps=3):
        """Wait for more steps on all of the job's nodes. Returns each rank's last note."""
        start = len(self.steps(job))

        def notes():
            layout = self.layouts.layout(job)
            new = [n for n in self.steps(job)[start:] if n["generation"] == layout["generation"]]
            last = {note["rank"]: note for note in new}
            if not new or len(last) < new[-1]["size"] or len(new) < steps * len(last):
                return None
            return [last[rank] for rank in sorted(last)]

        return self.until(notes, f"{job} to train")

    def replaces(self, job, node):
        """Wait until the node has lost its rank, and the job trains again."""
        self.until(lambda: node not in self.scheduler.nodes_of(job), f"{node} to be replaced")
        return self.trains(job)

    def finishes(self, job):
        (self.folder / f"{job}.stop").touch()
        places = [(job, node) for node in self.scheduler.nodes_of(job)]
        self.until(lambda: all(self.launchers[p].poll() == 0 for p in places), f"{job} to end")
        self.scheduler.release(job)

    def describe(self):
        logs = sorted(self.folder.glob("*.log"))
        tails = (f"== {path.name}\n{path.read_text()[-3000:]}" for path in logs)
        return "\n".join([*map(str, self.actions), *tails])
