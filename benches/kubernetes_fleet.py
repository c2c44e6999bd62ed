"""The controller beside Kueue's own topology-aware scheduling, on the same fleet and failures.

    .ci/install-kubernetes
    python -m benches.kubernetes_fleet [--racks 128] [--job-nodes 256] [--only rackslice]

Each system gets a fresh control plane.
"""

import argparse
import itertools
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from rackslice._core import DEBUG_BUILD
from tests.kube import objects
from tests.kube.cluster import Cluster, changed, each, install, nodes_of, rack_of
from tests.kube.control_plane import ControlPlane
from tests.kube.kubelet import Kubelet, path_of

BLOCK = "fabric.topograph.run/tier-0"
UNREACHABLE = "node.kubernetes.io/unreachable"
SLICE = 16
PATIENCE_S = 180
CALM_S = 65


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024)


def give_kueue_the_topology(cluster):
    head = {"apiVersion": "kueue.x-k8s.io/v1beta2", "metadata": {"name": "racks"}}
    levels = [{"nodeLabel": label} for label in (BLOCK, objects.RACK, "kubernetes.io/hostname")]
    flavor = {"topologyName": "racks", "nodeLabels": {"pool": "gpu"}}
    quota = {"name": "racks", "resources": [{"name": objects.GPU, "nominalQuota": 10**6}]}
    groups = [{"coveredResources": [objects.GPU], "flavors": [quota]}]
    cluster.plane.apply(
        {**head, "kind": "Topology", "spec": {"levels": levels}},
        {**head, "kind": "ResourceFlavor", "spec": flavor},
        {
            **head,
            "kind": "ClusterQueue",
            "spec": {"namespaceSelector": {}, "resourceGroups": groups},
        },
    )
    cluster.add_local_queue("racks")


def training_job(name, size, system):
    annotations = {
        "kueue.x-k8s.io/podset-slice-size": str(SLICE),
        "kueue.x-k8s.io/podset-slice-required-topology": objects.RACK,
        "kueue.x-k8s.io/podset-preferred-topology": BLOCK,
    }
    limits = {"backoffLimit": None, "backoffLimitPerIndex": 100}
    pod = objects.template(4, annotations)
    queue = "large" if system == "rackslice" else "racks"
    return objects.job(name, size, queue=queue, pod=pod, **limits)


def kill_nodes(cluster, nodes):
    """What the node controller does about a dead kubelet."""
    taints = [{"key": UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
    cluster.silence(*nodes)
    each(lambda node: cluster.patch_node(node, {"spec": {"taints": taints}}), nodes)


def revive_nodes(cluster, nodes):
    each(lambda node: cluster.patch_node(node, {"spec": {"taints": None}}), nodes)
    cluster.repair(*nodes)


def spares_beside(cluster, node):
    used = {pod["spec"].get("nodeName") for pod in cluster.pods()}
    return [name for name in cluster.rack_mates(node) if name not in used]


def trial(cluster, system, name, first, scenario):
    """Fail the slice that starts at rank `first`, and time it until every rank is bound again."""
    if system == "rackslice" and scenario == "no spare left in the rack":
        # Slices that are lost within a minute of each other would be held by the brake.
        time.sleep(CALM_S)
    before = cluster.running(name)
    lost = nodes_of(before)[first : first + (2 if scenario == "two nodes of a slice" else 1)]
    spares = spares_beside(cluster, lost[0]) if scenario == "no spare left in the rack" else []
    kill_nodes(cluster, spares)
    borrowers = lend_spares(cluster, lost[0]) if scenario == "a borrower holds the spare" else []
    pods = [pod for pod in cluster.pods(name) if pod["spec"].get("nodeName") in lost]
    time.sleep(2)

    began = time.monotonic()
    if scenario == "GPU fault, kubelet alive":
        cluster.fail(*lost)
    else:
        kill_nodes(cluster, lost)
    if system == "kueue":
        # Kueue waits for the pod to be evicted: at once here, but by default after 300 s.
        each(lambda pod: cluster.api.call("DELETE", path_of(pod)), pods)
    try:
        after = cluster.wait_running(name, len(before), off=lost, timeout_s=PATIENCE_S)
    except AssertionError:
        result = None
    else:
        racks = [rack_of(node) for node in nodes_of(after)]
        slices = (racks[start : start + SLICE] for start in range(0, len(racks), SLICE))
        result = {
            "seconds": max(cluster.kubelet.bound_at[uid] for uid, _ in after.values()) - began,
            "pods_restarted": len(changed(before, after)),
            "slices_whole": all(len(set(each)) == 1 for each in slices),
        }
    for borrower in borrowers:
        cluster.delete("Job", borrower)
    revive_nodes(cluster, lost + spares)
    cluster.wait_running(name, len(before), timeout_s=900)
    return result


def lend_spares(cluster, node):
    """One borrower on each spare of the node's rack. They end as soon as they are told to."""
    pod = objects.template(nodeSelector={objects.RACK: rack_of(node).rpartition("-")[2]})
    names = [f"borrower{time.monotonic_ns()}" for _ in spares_beside(cluster, node)]
    for name in names:
        cluster.create(objects.job(name, 1, queue="borrowers", pod=pod))
        cluster.wait_running(name, 1)
    return names


def measure(system, racks, job_nodes, failures):
    with (
        tempfile.TemporaryDirectory() as folder,
        # Thousands of heartbeats would be most of the load, so `kill_nodes` stands in for them.
        ControlPlane(folder, watch_nodes=False) as plane,
        Kubelet(plane.api, heartbeats=False) as kubelet,
    ):
        # Kueue alone pays for no webhook of ours.
        options = ["--admission-api=none"] * (system == "kueue")
        cluster = Cluster(plane, kubelet, install(plane, *options))
        try:
            return run(cluster, system, racks, job_nodes, failures)
        finally:
            for controller in cluster.controllers:
                controller.kill()


def run(cluster, system, racks, job_nodes, failures):
    cluster.add_racks(racks, labels=lambda rack: {BLOCK: f"block{rack // 16}", "pool": "gpu"})
    if system == "rackslice":
        cluster.add_queue("large", gpus=10**6)
        cluster.start("--swap-budget=1000")
    else:
        give_kueue_the_topology(cluster)
    time.sleep(5)

    # An eighth of the racks stay free, so that a slice has somewhere to move to.
    names = [f"train{n}" for n in range(max(1, racks * 7 // 8 * SLICE // job_nodes))]
    jobs = [training_job(name, job_nodes, system) for name in names]
    began = time.monotonic()
    cluster.create(*jobs)
    for name in names:
        cluster.wait_running(name, job_nodes, timeout_s=1800)
    pods = len(names) * job_nodes
    report = {
        "system": system,
        "nodes": len(cluster.nodes),
        "pods": pods,
        "pods_per_second": round(pods / (max(cluster.kubelet.bound_at.values()) - began), 1),
        "failures": {},
    }
    if not failures:
        return report
    time.sleep(10)

    scenarios = {
        "one node": 5,
        "two nodes of a slice": 3,
        "no spare left in the rack": 3,
    }
    if system == "rackslice":
        # Kueue reads no GPU condition, and does not preempt for a replacement.
        scenarios |= {"GPU fault, kubelet alive": 5, "a borrower holds the spare": 5}
    trials = itertools.count()
    for scenario, repeats in scenarios.items():
        results = []
        for number in itertools.islice(trials, repeats):
            # Trials take jobs and indexes in turn, so that none pays for an earlier one.
            turn, job = divmod(number, len(names))
            first = turn * (SLICE + 2) % job_nodes
            results.append(trial(cluster, system, names[job], first, scenario))
            print(system, scenario, results[-1], file=sys.stderr, flush=True)
        report["failures"][scenario] = summary(results)
    processes = {"kueue": cluster.plane.processes["kueue"]}
    if system == "rackslice":
        processes["rackslice"] = cluster.controllers[0].process
        report["state_bytes"] = sum(map(len, cluster.state().encode().values()))
    report["peak_memory_mib"] = {name: peak_mib(process) for name, process in processes.items()}
    return report


def summary(results):
    recovered = [result for result in results if result]
    seconds = [round(result["seconds"], 2) for result in recovered]
    return {
        f"not_recovered_in_{PATIENCE_S}_s": len(results) - len(recovered),
        "median_s": statistics.median(seconds) if seconds else None,
        "seconds": seconds,
        "pods_restarted": [result["pods_restarted"] for result in recovered],
        "slices_whole": [result["slices_whole"] for result in recovered],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--racks", type=int, default=128)
    parser.add_argument("--job-nodes", type=int, default=256, help="a multiple of 16")
    parser.add_argument("--only", choices=("rackslice", "kueue"))
    parser.add_argument("--no-failures", action="store_true", help="only fill the fleet")
    options = parser.parse_args()
    if DEBUG_BUILD:
        parser.error("this is a debug build of rackslice")
    for system in [options.only] if options.only else ["rackslice", "kueue"]:
        report = measure(system, options.racks, options.job_nodes, not options.no_failures)
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
