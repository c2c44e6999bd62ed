"""The example's Job, with real torch, on a control plane in a network that has only loopback."""

import json
import os
import signal
import sys
from contextlib import contextmanager

import yaml

from tests.kube import objects
from tests.kube.cluster import install, nodes_of
from tests.kube.containers import RunningKubelet
from tests.kube.control_plane import NODE_GRACE_S, ROOT, ControlPlane, only_loopback, until
from tests.training import site

RELAYS = "--relay-listen=127.0.0.1:8081"


@contextmanager
def training_plane(folder, node_grace_s=NODE_GRACE_S):
    """Gives the arguments of a `Cluster`."""
    programs = folder / "bin"
    programs.mkdir()
    (programs / "rackslice").write_text(f'#!/bin/sh\nexec {sys.executable} -m rackslice "$@"\n')
    (programs / "rackslice").chmod(0o755)
    image = {
        "PATH": f"{programs}:{site.PYTHON.parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(site.install(folder / "packages")),
        "TMPDIR": "/run",
        "OMP_NUM_THREADS": "1",
    }
    with (
        only_loopback(),
        ControlPlane(folder, node_grace_s=node_grace_s) as plane,
        RunningKubelet(plane.api, folder, image) as kubelet,
    ):
        yield plane, kubelet, install(plane)


class Training:
    """The example, cut down to `size` nodes of one worker, in slices of two."""

    def __init__(self, cluster, size, way=None, *, steps=(), name="train"):
        """With a `way`, its script is the tests' own, which notes every step."""
        self.cluster, self.name, self.size = cluster, name, size
        self.folder = cluster.plane.folder / f"{cluster.namespace}-{name}"
        self.folder.mkdir()
        text = cluster.plane.kubectl("kustomize", ROOT / "examples" / "training")
        text = text.replace("namespace: research", f"namespace: {cluster.namespace}")
        text = text.replace("ame: train\n", f"ame: {name}\n")
        text = text.replace("--nproc-per-node=4", "--nproc-per-node=1")
        self.objects = {each["kind"]: each for each in yaml.safe_load_all(text)}
        self.job = job = self.objects["Job"]
        job["metadata"]["annotations"]["rackslice.io/slice-size"] = "2"
        job["spec"] |= {"completions": size, "parallelism": size}
        self.pod = job["spec"]["template"]["spec"]
        self.arguments = self.pod["containers"][0]["args"]
        if way:
            self.objects["ConfigMap"]["data"]["train.py"] = site.WORKER.read_text()
            self.arguments[-2:] = way, "/mnt/checkpoints/train", *map(str, steps)

    def be_elastic(self):
        self.job["metadata"]["annotations"] |= {**objects.ELASTIC, "rackslice.io/min-nodes": "2"}

    def be_patient(self):
        """For a machine that is busy with other tests."""
        self.arguments.insert(1, "--rdzv-conf=silent_after_s=6")

    def create(self):
        spec = {
            "accessModes": ["ReadWriteMany"],
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": str(self.folder)},
            "claimRef": {"namespace": self.cluster.namespace, "name": self.name},
        }
        head = {"apiVersion": "v1", "kind": "PersistentVolume"}
        volume = {**head, "metadata": {"name": self.folder.name}, "spec": spec}
        self.cluster.plane.apply(volume, *self.objects.values())

    def nodes(self):
        return nodes_of(self.cluster.running(self.name))

    def steps(self):
        path = self.folder / "train.steps"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def trains(self, size=None, *, off=(), timeout_s=240):
        """Wait for steps on each running pod, by its index. Returns each rank's last note."""
        size, start = size or self.size, len(self.steps())

        def notes():
            assert not self.has_ended(), "the Job has ended"
            nodes, new = self.nodes(), self.steps()[start:]
            if len(nodes) != size or set(nodes) & set(off):
                return None
            ranks = [[it for it in new if it["rank"] == rank] for rank in range(size)]
            is_current = all(
                len(own) > 2 and all((it["size"], it["node"]) == (size, node) for it in own[-3:])
                for own, node in zip(ranks, nodes, strict=True)
            )
            return is_current and [own[-1] for own in ranks]

        return until(notes, f"{size} ranks to train", timeout_s)

    def has_ended(self):
        conditions = self.cluster.get("Job", self.name)["status"].get("conditions", ())
        true = {each["type"] for each in conditions if each["status"] == "True"}
        return next(iter(true & {"Complete", "Failed"}), None)

    def kill(self, rank):
        return self._signal(rank, signal.SIGKILL)

    def freeze(self, rank):
        return self._signal(rank, signal.SIGSTOP)

    def _signal(self, rank, number):
        node = self.nodes()[rank]
        self.cluster.kubelet.signal_node(node, number)
        return node
