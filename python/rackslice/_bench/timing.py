"""Times calls one by one, and sums the samples up as percentiles."""

import math
from collections.abc import Callable, Generator, Sequence
from time import monotonic, perf_counter_ns
from typing import Any, NamedTuple, Self

from rackslice import Decision, DefragPlan, RacksliceError, _core
from rackslice._formats.text.source import paused_collector


class BenchmarkError(RacksliceError):
    """A figure would mislead: the build is unoptimized, or a call gave the wrong answer."""


def require(condition: object, expectation: str) -> None:
    """Check an answer, even under `python -O`."""
    if not condition:
        raise BenchmarkError(f"the benchmark expected {expectation}")


def require_release_build() -> None:
    if _core.DEBUG_BUILD:
        raise BenchmarkError(
            "this is a debug build, whose timings mean nothing; "
            "build with `pip install .` or `maturin develop --release`"
        )


def read_actions(result: Decision | DefragPlan) -> None:
    """Read what a host acts on. A decision builds names only now, so this is part of its cost."""
    for action in result.actions:
        action.kind, action.job, action.ranks, action.old, action.new  # noqa: B018


def read_nothing(result: object) -> None:
    pass


class Trial(NamedTuple):
    """One timed step: `read(call(*arguments))`."""

    call: Callable[..., Any]
    arguments: tuple[Any, ...]
    read: Callable[[Any], object] = read_actions


Trials = Generator[Trial, Any, None]
"""Yields trials and is sent each one's result. What it does between them is not timed."""


class Latency(NamedTuple):
    samples: int
    p50_ns: int
    p99_ns: int
    max_ns: int

    @classmethod
    def of(cls, samples_ns: Sequence[int]) -> Self:
        """Nearest-rank percentiles: each figure is a time that was really seen."""
        ordered = sorted(samples_ns)
        p50, p99 = (ordered[math.ceil(len(ordered) * percent / 100) - 1] for percent in (50, 99))
        return cls(len(ordered), p50, p99, ordered[-1])


def endless(new_round: Callable[[], Trials]) -> Trials:
    """Start a new round whenever one is used up. It ends only if a round has no trials."""
    while True:
        trials = new_round()
        trial = next(trials, None)
        if trial is None:
            return
        try:
            while True:
                trial = trials.send((yield trial))
        except StopIteration:
            pass


def sample(trials: Trials, count: int, budget_s: float = math.inf) -> list[int]:
    """Time up to `count` trials, with no warm-up. Each time includes one reading of the clock."""
    samples_ns: list[int] = []
    clock = perf_counter_ns
    # As in `timeit`: a pass over the benchmark's own objects is no cost of the call under test.
    with paused_collector():
        try:
            call, arguments, read = next(trials)
            deadline = monotonic() + budget_s
            while len(samples_ns) < count and (not samples_ns or monotonic() < deadline):
                start = clock()
                result = call(*arguments)
                read(result)
                samples_ns.append(clock() - start)
                call, arguments, read = trials.send(result)
                # Otherwise the next trial would pay for freeing it.
                del result
        except StopIteration:
            pass
    return samples_ns
