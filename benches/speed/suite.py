"""Runs the chosen parts of the suite."""

import os
import platform
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import product
from pathlib import Path

import numpy as np

import rackslice
from benches.speed import footprint, kueue, native, pair, scenarios
from benches.speed.answers import SHARED_OPERATIONS, Referee, requests_for
from benches.speed.numpy_scan import NumpyScan
from benches.speed.operations import OPERATIONS, states_for, trials_on
from benches.speed.results import Cell, Results
from rackslice._bench.fleets import RACKS, STATES, Fleet
from rackslice._bench.timing import Latency, sample

LARGEST = RACKS[-1]


@dataclass(frozen=True)
class Plan:
    """What to run."""

    racks: tuple[int, ...] = RACKS
    states: tuple[str, ...] = tuple(STATES)
    patterns: tuple[str, ...] = ("*",)
    samples: int = 5_000
    budget_s: float = 0.25
    tasks: int = 1_000_000
    churn_pairs: int = 10_000_000

    def chosen(self, operations) -> list[str]:
        return [name for name in operations if any(fnmatch(name, p) for p in self.patterns)]


def _pair(plan: Plan, results: Results) -> None:
    for state in plan.states:
        benches = {racks: pair.PairBench(racks, state) for racks in plan.racks}
        for racks, cost in pair.measure(benches, rounds=plan.samples // 100).items():
            results.pairs[Cell("rackslice", "pair", state, racks)] = cost


def _operations(plan: Plan, results: Results) -> None:
    for state, racks in product(plan.states, plan.racks):
        # The slowest operations need longer for a p99 that rests on enough samples.
        budget_s = plan.budget_s * (4 if racks >= LARGEST else 1)
        names = [name for name in plan.chosen(OPERATIONS) if state in states_for(name)]
        for name, trials in trials_on(names, racks, state):
            if times := sample(trials, plan.samples, budget_s):
                results.latencies[Cell("rackslice", name, state, racks)] = Latency.of(times)


def _peer_fleets(plan: Plan, include: Callable[[int, str], bool] = lambda racks, state: True):
    if operations := plan.chosen(SHARED_OPERATIONS):
        for racks, state in ((r, s) for s in plan.states for r in plan.racks if include(r, s)):
            fleet = Fleet(racks, state)
            requests = {name: r for name, r in requests_for(fleet).items() if name in operations}
            yield fleet, requests, Referee(fleet)


def _numpy(plan: Plan, results: Results) -> None:
    for fleet, requests, referee in _peer_fleets(plan):
        for name, request in requests.items():
            trials = NumpyScan(fleet).trials(request, referee)
            times = sample(trials, plan.samples, plan.budget_s / 2)
            results.latencies[Cell("numpy", name, fleet.state, fleet.racks)] = Latency.of(times)


def _kueue(plan: Plan, results: Results) -> None:
    # On a million nodes a call takes seconds, so only one state and two operations run there.
    fleets = _peer_fleets(plan, lambda racks, state: racks < LARGEST or state == plan.states[0])
    for fleet, requests, referee in fleets:
        if fleet.racks >= LARGEST:
            requests = {name: requests[name] for name in ("place-16", "swap") if name in requests}
        runs = [("kueue", requests, True)] if requests else []
        if "place-16" in requests and fleet.racks < LARGEST:
            runs.append(("kueue-racks", {"place-16": requests["place-16"]}, False))
        for peer, chosen, hostnames in runs:
            version, times = kueue.run(fleet, chosen, referee, plan.budget_s, hostnames)
            results.setting["Kueue"] = version
            for name, samples_ns in times.items():
                cell = Cell(peer, name, fleet.state, fleet.racks)
                results.latencies[cell] = Latency.of(samples_ns)


def _rust(plan: Plan, results: Results) -> None:
    for record in native.rust_figures(plan.racks):
        cell = Cell("rust", record["operation"], "half", record["racks"])
        if "samples_ns" in record:
            results.latencies[cell] = Latency.of(record["samples_ns"])
        else:
            results.pairs[cell] = pair.PairCost(record["pair_ns"], record["floor_ns"])
    rustc = subprocess.check_output(["rustc", "--version"], cwd=native.ROOT, text=True)
    results.setting["Rust"] = rustc.split()[1]


def _tasks(plan: Plan, results: Results) -> None:
    for name, times in scenarios.task_flood(plan.tasks, cycles=plan.samples // 10 or 1).items():
        results.scenarios[name] = Latency.of(times)


def _victims(plan: Plan, results: Results) -> None:
    for slices in (1, 16):
        times = sample(scenarios.preemptions(slices), plan.samples, plan.budget_s * 8)
        results.scenarios[f"victims-{slices * 16}"] = Latency.of(times)


def _snapshot(plan: Plan, results: Results) -> None:
    results.figures |= scenarios.snapshot_and_restore(max(plan.racks))


def _memory(plan: Plan, results: Results) -> None:
    results.figures |= footprint.in_fresh_process(footprint.node_bytes, max(plan.racks))
    results.figures |= footprint.in_fresh_process(footprint.task_bytes, plan.tasks)


def _churn(plan: Plan, results: Results) -> None:
    results.figures |= footprint.in_fresh_process(footprint.churn_growth, plan.churn_pairs)


def _import(plan: Plan, results: Results) -> None:
    results.figures |= footprint.import_time(runs=11)


PARTS: dict[str, Callable[[Plan, Results], None]] = {
    "pair": _pair,
    "rust": _rust,
    "operations": _operations,
    "kueue": _kueue,
    "numpy": _numpy,
    "tasks": _tasks,
    "victims": _victims,
    "snapshot": _snapshot,
    "memory": _memory,
    "churn": _churn,
    "import": _import,
}


def setting() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory_gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    processor = model[1] if model else platform.machine()
    return {
        "hardware": f"{os.cpu_count()} CPUs ({processor}), {memory_gib:.0f} GiB",
        "load average at the start": f"{os.getloadavg()[0]:.1f}",
        "rackslice": rackslice.__version__,
        "Python": platform.python_version(),
        "NumPy": np.__version__,
    }
