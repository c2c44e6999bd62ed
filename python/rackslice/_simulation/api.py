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
    docs/simulator.md describes them, and the result.
    """
    built = build(read_settings(scenario))
    outcome = run_sweep(built) if isinstance(built, Sweep) else run_scenario(built)
    result: dict[str, Any] = json.loads(json.dumps(outcome.to_dict()))
    return result
