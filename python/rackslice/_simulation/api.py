"""`rackslice.simulate`."""

import json
import os
from collections.abc import Mapping
from typing import Any

from rackslice._simulation.scenario import build_scenario
from rackslice._simulation.sweep import run_scenario


def simulate(scenario: str | os.PathLike[str] | Mapping[str, Any] = "training") -> dict[str, Any]:
    """Compare policies on the same faults and jobs, and return what `--json` would print.

    `scenario` is a preset's name, a scenario file, or such a file's content as a mapping.
    docs/simulator.md describes them, and the result.
    """
    result: dict[str, Any] = json.loads(
        json.dumps(run_scenario(build_scenario(scenario)).to_dict())
    )
    return result
