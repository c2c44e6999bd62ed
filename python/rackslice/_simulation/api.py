"""`rackslice.simulate`."""

import json
import os
from collections.abc import Mapping
from typing import Any

from rackslice._simulation.scenario import read_settings
from rackslice._simulation.sweep import run_scenario, run_sweep
from rackslice._simulation.variants import Sweep, build


def simulate(scenario: str | os.PathLike[str] | Mapping[str, Any] = "training") -> dict[str, Any]:
    """Compare policies on the same faults and jobs, and return what `--json` would print.

    `scenario` is a preset's name, a scenario file, or such a file's content as a mapping.
    docs/simulator.md describes them.

    The result has the fleet's `racks`, `nodes` and `gpus`; `days`, `seed` and `runs`; the sentences
    of `description`, `notes`, `assumptions` and `warnings`; and `policies`, each with:

    - `name`, `title`, `settings` and `costs`: what it ran with.
    - `percent`: for each column of GPU-hours, its `mean`, `stdev`, `min` and `max` over the runs.
    - `gpu_hours`: the same columns' means. `worth` is those in money, or None without a price.
    - `stall_percent`: the share of started protected jobs' time, weighted by size, that was spent
      stalled or back in the queue. An endless job counts from time 0.
    - `counts`: the means of `failures`, `interruptions`, `swaps`, `slice_moves`, `defrag_moves`,
      `stalls`, `shrinks`, `regrowths`, `requeues`, `preemptions`, `evictions` (of borrowers),
      `jobs_finished`, `borrowers_finished`, `too_large` (could not be queued) and `never_fit` (the
      other jobs of the warnings).
    - `waits`: by size of job, over all runs, `started`, `still_queued`, `mean_s`, and
      `percentiles_s` from 0 to 100, to about 1%.
    - `borrower_lost_gpu_hours`: the borrowers' part of `lost`.
    - `borrowers`: each one that was evicted in the first run, with its `evictions`,
      `lost_gpu_hours` and `work_gpu_hours`. One that keeps losing needs protection.

    With a sweep, the result has the `sweep`, and `results` with one such result for each value.
    """
    built = build(read_settings(scenario))
    outcome = run_sweep(built) if isinstance(built, Sweep) else run_scenario(built)
    result: dict[str, Any] = json.loads(json.dumps(outcome.to_dict()))
    return result
