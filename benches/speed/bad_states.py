"""Times the calls that a host makes while its fleet is in a bad state, on a small and a large one.

Run `python -m benches.speed.bad_states`. It reports, and judges nothing but the answers.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean
from time import thread_time_ns
from typing import Any, NamedTuple

import click

from benches.speed.bad_fleets import BAD_FLEETS
from benches.speed.units import duration, rounded, times
from rackslice import Decision
from rackslice._bench.timing import BenchmarkError, Latency, read_actions, require_release_build
from rackslice._cli.output import echo_table
from rackslice._formats.text.source import paused_collector

MANY_ACTIONS = 20
COLUMNS = ["racks", "calls", "actions", "ranks", "p50", "p99"]
COLUMNS += ["p50 growth", "p99 growth", "µs an action"]


class Sample(NamedTuple):
    time_ns: int
    actions: int
    ranks: int


Samples = dict[str, list[Sample]]


def measure(name: str, racks: int, rounds: int, entries: int) -> Samples:
    """The samples of each row. The state is entered several times, since that is one call each."""
    samples: Samples = defaultdict(list)

    def timed(
        row: str | None, method: Callable[..., Decision], arguments: tuple[Any, ...]
    ) -> Decision:
        start = thread_time_ns()
        decision = method(*arguments)
        read_actions(decision)
        time_ns = thread_time_ns() - start
        if row:
            ranks = sum(len(action.ranks) for action in decision.actions)
            samples[row].append(Sample(time_ns, len(decision.actions), ranks))
        return decision

    with paused_collector():
        for _ in range(entries):
            fleet = BAD_FLEETS[name](racks)
            fleet.observer = timed
            fleet.enter()
        for _ in range(rounds):
            fleet.round()
        fleet.leave(rounds)
    fleet.scheduler.audit()
    return samples


def _latency(samples: list[Sample]) -> Latency:
    return Latency.of([sample.time_ns for sample in samples])


def _growth(samples: list[Sample], smallest: list[Sample] | None) -> list[str]:
    if not smallest or smallest is samples:
        return ["", ""]
    large, small = _latency(samples), _latency(smallest)
    return [times(large.p50_ns / max(small.p50_ns, 1)), times(large.p99_ns / max(small.p99_ns, 1))]


def _microseconds_an_action(samples: list[Sample]) -> str:
    costs_ns = [s.time_ns / s.actions for s in samples if s.actions >= MANY_ACTIONS]
    return rounded(max(costs_ns) / 1e3) if costs_ns else ""


def rows(by_racks: dict[int, Samples]) -> Iterator[list[str]]:
    """A line for each call and fleet. Growth is against the smallest fleet."""
    smallest = by_racks[min(by_racks)]
    for row in dict.fromkeys(row for samples in by_racks.values() for row in samples):
        for racks in sorted(by_racks):
            if samples := by_racks[racks].get(row):
                latency = _latency(samples)
                yield [
                    row,
                    f"{racks:,}",
                    f"{latency.samples:,}",
                    rounded(fmean(sample.actions for sample in samples)),
                    rounded(fmean(sample.ranks for sample in samples)),
                    duration(latency.p50_ns),
                    duration(latency.p99_ns),
                    *_growth(samples, smallest.get(row)),
                    _microseconds_an_action(samples),
                ]


@click.command(epilog=f"States: {', '.join(BAD_FLEETS)}.")
@click.argument("names", nargs=-1, type=click.Choice(list(BAD_FLEETS)), metavar="[STATES]...")
@click.option("-r", "--racks", multiple=True, type=click.IntRange(min=32), default=(1_280, 12_800))
@click.option("--rounds", type=click.IntRange(min=1), default=300, help="Of events, in a state.")
@click.option("--entries", type=click.IntRange(min=1), default=3, help="Fleets built for a state.")
def command(names: tuple[str, ...], racks: tuple[int, ...], rounds: int, entries: int) -> None:
    """Time each call in each bad state, in the thread's CPU time, with its actions read.

    Actions and ranks are means for a call. Under 100 calls, p99 is the slowest. The time an action
    is that of the worst call among those that return 20 or more.
    """
    require_release_build()
    for name in names or BAD_FLEETS:
        by_racks = {size: measure(name, size, rounds, entries) for size in racks}
        echo_table([name, *COLUMNS], list(rows(by_racks)))
        click.echo()


if __name__ == "__main__":
    try:
        command(prog_name="python -m benches.speed.bad_states")
    except BenchmarkError as error:
        sys.exit(f"benches.speed.bad_states: {error}")
