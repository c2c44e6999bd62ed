"""Self-contained HTML reports. Importing this package loads none of the `report` extra."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from rackslice._errors import RacksliceError
from rackslice._files import write_atomically

if TYPE_CHECKING:
    from rackslice._planner.result import Plan
    from rackslice._simulation.check import Check
    from rackslice._simulation.results import SimulationResult, SweepResult


def require_plotting() -> None:
    """Raise a one-line error if the `report` extra is not installed."""
    missing = [name for name in ("plotly", "jinja2") if find_spec(name) is None]
    if missing:
        raise RacksliceError(
            f"a report needs {' and '.join(missing)}: pip install 'rackslice[report]', "
            "or in a clone pip install '.[report]'"
        )


def write_simulation_report(
    path: str | os.PathLike[str], result: "SimulationResult | SweepResult"
) -> None:
    """Write the page for a comparison of policies, or for a sweep."""
    require_plotting()
    from rackslice._report.simulation import simulation_page
    from rackslice._report.sweep import sweep_page
    from rackslice._simulation.results import SweepResult

    page = sweep_page(result) if isinstance(result, SweepResult) else simulation_page(result)
    write_atomically(path, page.encode())


def write_plan_report(
    path: str | os.PathLike[str], plan: "Plan", check: "Check | None" = None
) -> None:
    """Write the page for a plan."""
    require_plotting()
    from rackslice._report.plan import plan_page

    write_atomically(path, plan_page(plan, check).encode())
