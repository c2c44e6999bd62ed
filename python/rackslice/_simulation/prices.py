"""A scenario's `[prices]`: what GPU-hours are worth, in any currency."""

from collections.abc import Mapping
from dataclasses import dataclass

from rackslice._simulation.settings import Settings

_HIGHEST = 1e9


@dataclass(frozen=True)
class Prices:
    """Of one GPU for one hour."""

    gpu_hour: float
    borrowed_gpu_hour: float

    def worth(self, gpu_hours: Mapping[str, float]) -> dict[str, float]:
        """By bucket. Hours that did no work are priced as the protected work they could be."""
        return {
            bucket: hours * (self.borrowed_gpu_hour if bucket == "borrowed" else self.gpu_hour)
            for bucket, hours in gpu_hours.items()
        }

    def describe(self) -> str:
        borrowed = "borrowed or not: so borrowers make up for any loss of protected work"
        if self.borrowed_gpu_hour != self.gpu_hour:
            borrowed = f"and a borrowed one {self.borrowed_gpu_hour:,g}"
        return f"A GPU-hour is worth {self.gpu_hour:,g}, {borrowed}."


def build_prices(scenario: Settings) -> Prices | None:
    """Read `[prices]`."""
    table = scenario.part("prices", ("gpu_hour", "borrowed_gpu_hour"))
    if "gpu_hour" not in table:
        table.refuse(table.table, f"needs {table.name_of('gpu_hour')}")
        return None
    price = table.number("gpu_hour", 0, 0, _HIGHEST)
    return Prices(price, table.number("borrowed_gpu_hour", price, 0, _HIGHEST))
