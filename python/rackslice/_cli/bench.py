"""`rackslice bench`: how long a decision takes on this machine, through the Python API."""

import platform

import click

from rackslice import __version__
from rackslice._bench.fleets import RACK_SIZE, RACKS, STATES
from rackslice._bench.timing import Latency, require_release_build, sample
from rackslice._cli.output import echo_json, echo_table, json_option

# Each of the twenty default figures stops here, so that a slow machine still finishes promptly.
_BUDGET_S = 0.5


@click.command()
@click.option(
    "--racks",
    "fleet_sizes",
    type=click.IntRange(32, 200_000),
    multiple=True,
    default=RACKS,
    show_default=True,
    help="A fleet's size in racks of 18 nodes. Repeat it for several.",
)
@click.option(
    "--state",
    type=click.Choice(list(STATES)),
    default="half",
    show_default=True,
    help="Half full, 95% full, or 80% full after churn with 2% of the nodes down.",
)
@click.option(
    "--samples",
    type=click.IntRange(min=1),
    default=5_000,
    show_default=True,
    help=f"Calls to time for each figure. Fewer are timed if they take over {_BUDGET_S} s.",
)
@json_option
def command(fleet_sizes: tuple[int, ...], state: str, samples: int, as_json: bool) -> None:
    """Time placement, release and hot swap on this machine.

    Each time is one call through the Python API under the default policy, and includes reading
    the actions with their node names. The number in an operation's name is the job's nodes.
    """
    require_release_build()
    # NumPy is not needed for `--help`.
    from rackslice._bench.operations import OPERATIONS, trials_of

    results: list[tuple[str, int, Latency | None]] = []
    for name, operation in OPERATIONS.items():
        for racks in fleet_sizes:
            times = sample(trials_of(operation, racks, state), samples, _BUDGET_S)
            results.append((name, racks, Latency.of(times) if times else None))
    if as_json:
        echo_json(
            {
                "rackslice": __version__,
                "python": platform.python_version(),
                "machine": platform.machine(),
                "state": state,
                "results": [_record(*result) for result in results],
            }
        )
        return
    header = ("operation", "racks", "nodes", "samples", "p50 us", "p99 us", "max us")
    echo_table(header, [_row(*result) for result in results])
    if any(latency is None for _, _, latency in results):
        click.echo("\nA dash: the fleet has no room for the job.")


def _microseconds(latency: Latency) -> tuple[float, ...]:
    return latency.p50_ns / 1e3, latency.p99_ns / 1e3, latency.max_ns / 1e3


def _record(name: str, racks: int, latency: Latency | None) -> dict[str, object]:
    p50, p99, highest = _microseconds(latency) if latency else (None, None, None)
    return {
        "operation": name,
        "racks": racks,
        "nodes": racks * RACK_SIZE,
        "samples": latency.samples if latency else 0,
        "p50_us": p50,
        "p99_us": p99,
        "max_us": highest,
    }


def _row(name: str, racks: int, latency: Latency | None) -> list[str]:
    figures = ["-"] * 4
    if latency:
        figures = [f"{latency.samples:,}", *(f"{time:,.2f}" for time in _microseconds(latency))]
    return [name, f"{racks:,}", f"{racks * RACK_SIZE:,}", *figures]
