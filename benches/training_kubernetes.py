"""How long real training stops on Kubernetes when a node dies or freezes and nobody is told.

Run as root, after .ci/install-kubernetes and .ci/install-torch, from the top of the repository:

    python -m benches.training_kubernetes
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

from benches.kubernetes_fleet import BLOCK, give_kueue_the_topology
from tests.kube import objects
from tests.kube.cluster import Cluster
from tests.kube.training import RELAYS, Training, training_plane
from tests.training.site import PYTHON, why_unavailable

WAYS = {
    "replica": "rackslice, inside the process",
    "restart": "rackslice, workers restarted",
    "stock": "Kueue alone, stock torchrun",
}
FAULTS = {
    "rank 0 killed": (Training.kill, 0),
    "rank 2 killed": (Training.kill, 2),
    "rank 1 frozen": (Training.freeze, 1),
}
KUBERNETES_GRACE_S = 50
STORE = "127.0.0.1", 29300


def make_stock(job):
    """As fast as Kueue's own placement and c10d's rendezvous can be made to recover."""
    metadata, template = job.job["metadata"], job.job["spec"]["template"]
    metadata["labels"], metadata["annotations"] = {"kueue.x-k8s.io/queue-name": "racks"}, {}
    notes = {
        "slice-size": "2",
        "slice-required-topology": objects.RACK,
        "preferred-topology": BLOCK,
    }
    notes = {f"kueue.x-k8s.io/podset-{key}": value for key, value in notes.items()}
    template["metadata"] = {"annotations": notes}
    # By default a pod stays on a dead node for 300 s, and Kueue replaces the node only then.
    job.pod["tolerations"] = [
        {"key": f"node.kubernetes.io/{key}", "effect": "NoExecute", "tolerationSeconds": 0}
        for key in ("unreachable", "not-ready")
    ]
    container = job.pod["containers"][0]
    container["command"] = [job.arguments.pop(0)]
    # The store is outside the job, so that it outlives rank 0.
    job.arguments[:2] = (
        *("--rdzv-backend=c10d", "--rdzv-endpoint={}:{}".format(*STORE), "--nnodes=4"),
        f"--rdzv-id={job.cluster.namespace}",
        "--rdzv-conf=is_host=false,last_call_timeout=1,keep_alive_interval=1,heartbeat_timeout=1",
    )
    variables = {
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        # Only for the script's notes.
        **dict.fromkeys(("RACKSLICE_GENERATION", "RACKSLICE_RACK", "RACKSLICE_SLICE"), "0"),
    }
    container["env"] += [{"name": name, "value": value} for name, value in variables.items()]
    # Otherwise a frozen peer holds the others for 30 minutes.
    data = job.objects["ConfigMap"]["data"]
    short = '("gloo", timeout=__import__("datetime").timedelta(seconds=15))'
    assert '("gloo")' in data["train.py"]
    data["train.py"] = data["train.py"].replace('("gloo")', short)


@contextmanager
def outside_store():
    script = f"import torch.distributed as d; s = d.TCPStore(*{STORE}, is_master=True); input()"
    with subprocess.Popen([PYTHON, "-c", script], stdin=subprocess.PIPE) as process:
        yield
        process.kill()


def next_step_at(job, lost):
    """When the first step was finished in a group that has a node in place of `lost`."""
    start, old = len(job.steps()), set(job.nodes()) | {lost}
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        if notes := [note for note in job.steps()[start:] if note["node"] not in old]:
            return notes[0]["at"]
        time.sleep(0.5)
    raise TimeoutError("the job did not recover")


def settle(job):
    start = len(job.steps())
    while len(job.steps()) < start + 200:
        assert not job.has_ended()
        time.sleep(0.5)


def trial(parts, way):
    """One job of four ranks, which meets each fault in turn. Each finds a spare in its rack."""
    cluster = Cluster(*parts)
    try:
        cluster.add_racks(2, size=5, labels=lambda rack: {BLOCK: "block0", "pool": "gpu"})
        job = Training(cluster, 4, "replica" if way == "replica" else "restart")
        if way == "stock":
            give_kueue_the_topology(cluster)
            make_stock(job)
        else:
            cluster.start(RELAYS)
        job.create()
        seconds = {}
        for name, (harm, rank) in FAULTS.items():
            settle(job)
            began = time.time()
            lost = harm(job, rank)
            seconds[name] = next_step_at(job, lost) - began
            print(f"{way}, {name}: {seconds[name]:.1f} s", flush=True)
            cluster.kubelet.end_containers(lost)
            cluster.repair(lost)
        return seconds
    finally:
        cluster.kubelet.dead.update(cluster.nodes)
        cluster.kubelet.end_containers()
        cluster.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--way", choices=WAYS, action="append")
    parser.add_argument("--logs", type=Path, help="a new folder, in which to keep them")
    arguments = parser.parse_args()
    if reason := why_unavailable():
        parser.exit(1, f"{reason}\n")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.logs or Path(scratch)
        folder.mkdir(exist_ok=True)
        with training_plane(folder, KUBERNETES_GRACE_S) as parts:
            for way in arguments.way or WAYS:
                with outside_store() if way == "stock" else nullcontext():
                    trials = [trial(parts, way) for _ in range(arguments.runs)]
                columns = ([each[fault] for each in trials] for fault in FAULTS)
                cells = (f"{statistics.median(it):.1f} ({max(it):.1f})" for it in columns)
                rows.append(" | ".join((WAYS[way], *cells)))
    print(f"\n| recovery | {' | '.join(FAULTS)} |\n|---|--:|--:|--:|")
    print("\n".join(f"| {row} |" for row in rows))
    print(f"\nSeconds: the median (and slowest) of {arguments.runs}, on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
