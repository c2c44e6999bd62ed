"""Running a scenario: every policy with every seed, on every core, at each value of a sweep."""

import json
import os
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import asdict
from typing import Any

from rackslice._core import _Simulator
from rackslice._simulation.contenders import Contender
from rackslice._simulation.results import SimulationResult, SweepResult
from rackslice._simulation.scenario import Scenario
from rackslice._simulation.summary import summarise, warnings_of
from rackslice._simulation.variants import Sweep

_POLL_S = 0.1


def run_sweep(sweep: Sweep, *, progress: Callable[[float], None] | None = None) -> SweepResult:
    """Run each of its scenarios in turn."""
    results: list[SimulationResult] = []

    def tell(share: float) -> None:
        if progress is not None:
            progress((len(results) + share) / len(sweep.scenarios))

    for scenario in sweep.scenarios:
        results.append(run_scenario(scenario, progress=tell))
    return SweepResult(sweep.setting, sweep.values, tuple(results))


def run_scenario(
    scenario: Scenario, *, maps: bool = False, progress: Callable[[float], None] | None = None
) -> SimulationResult:
    """Run it. `progress` is told the share that is done. Ctrl-C stops every run at once."""
    simulator = _simulator(scenario)
    tasks = [(contender, run) for contender in scenario.contenders for run in range(scenario.runs)]

    def play(contender: Contender, run: int) -> Any:
        host, first = _host(scenario, contender), run == 0
        seed = scenario.seed + run
        return json.loads(simulator.run(host, contender.policy, seed, first, first and maps))

    # A run releases the GIL, so threads are enough, and they share one copy of the logs.
    pool = ThreadPoolExecutor(_cores())
    try:
        futures = [pool.submit(play, *task) for task in tasks]
        pending = set(futures)
        while pending:
            done, pending = wait(pending, _POLL_S, FIRST_EXCEPTION)
            for future in done:
                future.result()
            if progress is not None:
                progress(simulator.runs_done / len(tasks))
    finally:
        simulator.cancel()
        pool.shutdown(cancel_futures=True)

    outcomes, runs = [future.result() for future in futures], scenario.runs
    policies = tuple(
        summarise(scenario, contender, outcomes[index * runs : (index + 1) * runs])
        for index, contender in enumerate(scenario.contenders)
    )
    geometry = scenario.geometry
    return SimulationResult(
        description=scenario.describe(),
        racks=len(geometry.rack_nodes),
        nodes=geometry.nodes,
        gpus=geometry.gpus,
        rack_size=geometry.rack_size,
        days=scenario.days,
        seed=scenario.seed,
        runs=runs,
        policies=policies,
        notes=scenario.notes,
        assumptions=scenario.assumptions(),
        warnings=tuple(warnings_of(policies)),
    )


def _simulator(scenario: Scenario) -> _Simulator:
    spec = {
        "duration_s": scenario.days * 86_400,
        "faults": scenario.faults.spec,
        "streams": [{"source": s.source, "borrower": s.borrower} for s in scenario.streams],
        "maintenance": [window.spec() for window in scenario.maintenance],
    }
    logs = [stream.log.tobytes() for stream in scenario.streams]
    return _Simulator(scenario.geometry.topology, json.dumps(spec), logs)


def _host(scenario: Scenario, contender: Contender) -> str:
    training, group = [], None
    if contender.training is not None:
        group = contender.training.group
        training = contender.training.shapes(scenario.geometry, contender.elastic)
    host = {"model": contender.model, "slice_size": contender.slice_size, "training": training}
    return json.dumps(host | {"training_group": group, "costs": asdict(contender.costs)})


def _cores() -> int:
    """Those that this process may use, which in a container or a batch job is not all."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
