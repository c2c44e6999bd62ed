"""What is said of a result in sentences, whether it is one comparison or a sweep."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rackslice._formats.text.source import counted
from rackslice._simulation.results import SimulationResult, SweepResult
from rackslice._simulation.variants import merged


class Account(NamedTuple):
    """Plain text, which may hold users' names."""

    description: list[str]
    assumptions: list[str]
    notes: list[str]
    warnings: list[str]


def account_of(outcome: SimulationResult | SweepResult) -> Account:
    def gathered(part: Callable[[SimulationResult], Sequence[str]]) -> list[str]:
        if isinstance(outcome, SimulationResult):
            return list(part(outcome))
        return merged(outcome.values, [part(result) for result in outcome.results])

    return Account(
        gathered(_introduction),
        gathered(lambda result: result.assumptions),
        gathered(lambda result: result.notes),
        gathered(lambda result: result.warnings),
    )


def _introduction(result: SimulationResult) -> list[str]:
    failures = result.policies[0].counts["failures"]
    runs = f"{counted(result.runs, 'run')} of {result.days:,.4g} days from seed {result.seed}"
    return [*result.description, f"{runs}, with {counted(round(failures), 'node failure')} a run."]
