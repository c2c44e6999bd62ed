"""How long the Kubernetes controller's turns take on a large pool, with no daemon.

    python -m benches.controller_turns [--racks 1400]

The real controller reads objects as an API server would send them, and its state is really encoded.
Writes are dropped, and each swapped pod's replacement is then shown as running.
"""

import argparse
import statistics
import sys
import time
from unittest.mock import Mock

from rackslice import Job, Policy
from rackslice._core import DEBUG_BUILD
from rackslice._kube import names
from rackslice._kube.cache import Cache
from rackslice._kube.controller import Controller, open_state
from rackslice._kube.settings import Settings
from rackslice._kube.store import Store
from rackslice._reconcile.work import Record
from rackslice._service.metrics import Metrics
from tests.kube import objects

SETTINGS = Settings(pool="default", namespace="system", policy=Policy(defrag=True), swap_budget=100)
SWAPS = 20
WAITING = 100


class Pool:
    """Nine tenths of the racks run Jobs of one size, and larger ones wait."""

    def __init__(self, racks, job_size):
        self.cache = cache = Cache(None, SETTINGS)
        self.nodes = {
            f"r{rack}-n{index}": f"r{rack}" for rack in range(racks) for index in range(18)
        }
        for name, rack in self.nodes.items():
            self.show(cache.nodes, objects.node(name, rack))
        self.show(cache.queues, {"metadata": {"name": "q", "labels": {names.PROTECTED: "true"}}})
        self.state = state = open_state(None, cache, SETTINGS)
        self.jobs = [f"job{number}" for number in range(racks * 16 * 9 // 10 // job_size)]
        for name in self.jobs:
            key = f"team/job/{name}"
            self.add_job(name, job_size, "Ready")
            state.records[key] = Record(name, [key])
            state.scheduler.place(Job(key, job_size))
            for rank, node in enumerate(state.scheduler.nodes_of(key)):
                self.show(cache.pods, pod(name, rank, node))
        for number in range(WAITING):
            self.add_job(f"waiting{number}", racks * 16 // 2, "Pending")
        api = Mock(call=lambda *_, **__: {"metadata": {"resourceVersion": "1"}})
        self.store = Store(api, "system", "default")
        quiet = {"post": Mock(), "events": Mock(), "journal": Mock(), "warn": print}
        self.controller = Controller(
            state, SETTINGS, api=api, cache=cache, store=self.store, metrics=Metrics(), **quiet
        )
        self.deleted = []
        self.controller.writer.submit = lambda write, **_: self.deleted.append(write.summary)

    def show(self, table, raw, event="MODIFIED"):
        raw["metadata"] |= {"resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
        table._receive({"type": event, "object": raw}, lambda call: call())

    def add_job(self, name, size, check):
        gated = objects.template(schedulingGates=[{"name": names.gate("default")}])
        job = objects.job(name, size, pod=gated)
        job["metadata"] |= {"namespace": "team", "uid": name}
        self.show(self.cache.owners["jobs"], job)
        status = {
            "conditions": [{"type": "QuotaReserved", "status": "True"}],
            "admission": {"clusterQueue": "q", "podSetAssignments": []},
            "admissionChecks": [{"name": names.object_name("default"), "state": check}],
        }
        spec = {"podSets": [{"name": "main", "count": size, "template": gated}]}
        workload = {"metadata": owned_by(name, name), "spec": spec, "status": status}
        self.show(self.cache.kueue_workloads, workload)

    def turn_ms(self):
        began = time.perf_counter()
        self.controller.turn()
        return (time.perf_counter() - began) * 1e3

    def swap_ms(self, number):
        name, rank = self.jobs[number % len(self.jobs)], 16 * (number // len(self.jobs))
        lost = self.state.scheduler.nodes_of(f"team/job/{name}")[rank]
        node = objects.node(lost, self.nodes[lost])
        node["status"]["conditions"].append({"type": "GpuMemWatch", "status": "True"})
        self.show(self.cache.nodes, node)
        spent_ms = self.turn_ms()
        assert self.deleted == [f"delete {name}-{rank} from {lost}"], self.deleted
        self.deleted.clear()
        spare = self.state.scheduler.nodes_of(f"team/job/{name}")[rank]
        self.show(self.cache.pods, pod(name, rank, spare))
        self.controller.turn()
        return spent_ms


def owned_by(job, name):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": True}
    return {"namespace": "team", "name": name, "uid": name, "ownerReferences": [owner]}


def pod(job, rank, node):
    notes = {names.NODE: node, names.RANK: str(rank), names.WORKLOAD: f"default/job/{job}/{job}"}
    return {
        "metadata": {**owned_by(job, f"{job}-{rank}"), "annotations": notes},
        "spec": objects.template(nodeName=node)["spec"],
        "status": {"phase": "Running"},
    }


def spread(times_ms):
    return f"{statistics.median(times_ms):.2f} ({max(times_ms):.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--racks", type=int, default=1400)
    racks = parser.parse_args().racks
    if DEBUG_BUILD:
        sys.exit("this is a debug build")
    clock = [time.time()]
    time.time = time.monotonic = lambda: clock[0]
    print("| Jobs | a swap, ms | a swap in a burst, ms | an idle turn, ms | stored state |")
    print("|---|---|---|---|---|")
    for job_size in (16, 256, racks * 16 * 9 // 10):
        pool = Pool(racks, job_size)
        idle, swaps = [], {120: [], 2: []}
        for second in range(700):
            clock[0] += 1
            idle += [pool.turn_ms()][: second >= 100]
        for number in range(2 * SWAPS):
            pause_s = 120 if number < SWAPS else 2
            for _ in range(pause_s):
                clock[0] += 1
                pool.controller.turn()
            swaps[pause_s].append(pool.swap_ms(number))
        figures = " | ".join(map(spread, (*swaps.values(), idle)))
        print(
            f"| {len(pool.jobs)} of {job_size} | {figures} | {pool.store.size_bytes // 1000} kB |"
        )


if __name__ == "__main__":
    main()
