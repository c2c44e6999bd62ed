"""The figures of one run."""

from dataclasses import dataclass, field
from typing import NamedTuple

from benches.speed.pair import PairCost
from rackslice._bench.timing import Latency


class Cell(NamedTuple):
    """What one latency is of."""

    peer: str
    operation: str
    state: str
    racks: int


@dataclass
class Results:
    setting: dict[str, str] = field(default_factory=dict)
    """The hardware and the versions."""
    latencies: dict[Cell, Latency] = field(default_factory=dict)
    pairs: dict[Cell, PairCost] = field(default_factory=dict)
    scenarios: dict[str, Latency] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict:
        return {
            "setting": self.setting,
            "latencies": [c._asdict() | time._asdict() for c, time in self.latencies.items()],
            "pairs": [cell._asdict() | cost._asdict() for cell, cost in self.pairs.items()],
            "scenarios": {name: latency._asdict() for name, latency in self.scenarios.items()},
            "figures": self.figures,
        }
