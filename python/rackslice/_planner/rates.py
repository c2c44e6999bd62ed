"""Failures as mean times up and down, in hours, the same for the planner and the simulator."""

from dataclasses import asdict, dataclass
from typing import Any

from rackslice._errors import InvalidValueError
from rackslice._planner import checks

# The InfiniteHBD trace has 4.17 outages per 1,000 node-days, which last 133 h on average.
REPAIR_H = 133.0
MTBF_H = 24_000 / 4.17 - REPAIR_H
# From "Sparing Strategies to Minimize Reliability Impact on Large Training Jobs" (MLSys 2026).
RACK_MTBF_H = 10_000.0
RACK_REPAIR_H = 24.0
# Relapses alone bring a fitted node's time between failures down to a few days.
LEAST_FITTED_MTBF_H = 100.0


@dataclass(frozen=True)
class Rates:
    """The settings of the simulator's generator of faults."""

    independent: bool
    mtbf_h: float
    repair_h: float
    rack_mtbf_h: float | None
    rack_repair_h: float

    def spec(self) -> dict[str, Any]:
        """As the simulator takes them."""
        return {"generated": asdict(self)}


def checked_rates(
    mtbf_h: object,
    repair_h: object,
    rack_mtbf_h: object,
    rack_repair_h: object,
    fault_model: object,
) -> Rates:
    """From the planner's arguments. As in the simulator, the fitted model has rack outages."""
    if fault_model not in (None, "independent", "fitted"):
        raise InvalidValueError(
            f"`fault_model` must be 'independent' or 'fitted', not {fault_model!r}"
        )
    independent = fault_model != "fitted"
    has_rack_outages = rack_mtbf_h != "none" and (rack_mtbf_h is not None or not independent)
    if rack_repair_h is not None and not has_rack_outages:
        raise InvalidValueError("`rack_repair_h` needs `rack_mtbf_h`")

    def hours(name: str, value: object, default: float) -> float:
        return default if value is None else checks.hours(name, value)

    rates = Rates(
        independent,
        hours("mtbf_h", mtbf_h, MTBF_H),
        hours("repair_h", repair_h, REPAIR_H),
        hours("rack_mtbf_h", rack_mtbf_h, RACK_MTBF_H) if has_rack_outages else None,
        hours("rack_repair_h", rack_repair_h, RACK_REPAIR_H),
    )
    if not independent and rates.mtbf_h < LEAST_FITTED_MTBF_H:
        raise InvalidValueError(
            f"`mtbf_h` must be at least {LEAST_FITTED_MTBF_H:g} for the fitted model, not {mtbf_h}"
        )
    return rates
