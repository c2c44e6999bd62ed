"""What rackslice costs its host: resident memory, and the time to import it."""

import ctypes
import gc
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from benches.speed.scenarios import TASKS_PER_CYCLE, one_gpu_tasks, scheduler_for_tasks
from rackslice import Job, Scheduler, Topology
from rackslice._bench.fleets import RACK_SIZE, RACKS_PER_BLOCK, SLICE_SIZE, STATES
from rackslice._bench.timing import read_actions, require


def in_fresh_process(probe: Callable[[int], dict[str, float]], size: int) -> dict[str, float]:
    """Memory that earlier work had freed would hide what the probe allocates."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(probe, size).result()


def _resident_bytes() -> int:
    gc.collect()
    # glibc keeps freed pages until it is asked for them.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _named_topology(racks: int) -> Topology:
    """Names of 20 characters, as a user would give them. Generated ones might cost less."""
    tree: dict[str, dict[str, list[str]]] = {}
    for index in range(racks):
        block, rack = divmod(index, RACKS_PER_BLOCK)
        nodes = [f"gb200-b{block:05}-r{rack:02}-n{node:02}" for node in range(RACK_SIZE)]
        tree.setdefault(f"block-{block}", {})[f"rack-{rack}"] = nodes
    return Topology(tree)


def node_bytes(racks: int) -> dict[str, float]:
    """An empty fleet, and then one that is 95% full of one-slice jobs whose actions were read."""
    before = _resident_bytes()
    scheduler = Scheduler(_named_topology(racks))
    empty = _resident_bytes()
    for serial in range(int(racks * STATES["full"])):
        decision = scheduler.place(Job(f"job-{serial}", SLICE_SIZE))
        require(decision, "a slice to fit")
        read_actions(decision)
    nodes = racks * RACK_SIZE
    return {
        "empty_node_bytes": (empty - before) / nodes,
        "busy_node_bytes": (_resident_bytes() - before) / nodes,
    }


def task_bytes(tasks: int) -> dict[str, float]:
    """Fill the fleet with tasks, and then queue as many again."""
    scheduler, arrivals = scheduler_for_tasks(tasks), one_gpu_tasks()
    readings = [_resident_bytes()]
    for expected in (TASKS_PER_CYCLE, 0):
        for _ in range(tasks // TASKS_PER_CYCLE):
            for job in islice(arrivals, TASKS_PER_CYCLE):
                scheduler.submit(job)
            require(len(scheduler.cycle(0.0).actions) == expected, f"{expected} starts a cycle")
        readings.append(_resident_bytes())
    empty, running, queued = readings
    return {
        "running_task_bytes": (running - empty) / tasks,
        "queued_task_bytes": (queued - running) / tasks,
    }


def churn_growth(pairs: int) -> dict[str, float]:
    """Growth from the first tenth of the pairs to the last, with a fresh name for every job."""
    scheduler, serials, alive = Scheduler(Topology.nvl72(560)), count(), 500
    for serial in islice(serials, alive):
        scheduler.place(Job(f"job-{serial}", SLICE_SIZE))
    readings = []
    for _ in range(10):
        for serial in islice(serials, pairs // 10):
            # It raises if that job was never placed.
            scheduler.release(f"job-{serial - alive}")
            scheduler.place(Job(f"job-{serial}", SLICE_SIZE))
        readings.append(_resident_bytes())
    scheduler.audit()
    return {"churn_growth_bytes": max(readings) - readings[0]}


def import_time(runs: int) -> dict[str, float]:
    code = "from time import perf_counter_ns as t; s = t(); import rackslice; print(t() - s)"
    times = [int(subprocess.check_output([sys.executable, "-c", code])) for _ in range(runs)]
    return {"import_ns": median(times)}
