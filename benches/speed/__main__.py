"""The suite's command line."""

import sys
from time import monotonic

import click

from benches.speed.native import ROOT
from benches.speed.operations import OPERATIONS
from benches.speed.results import Results
from benches.speed.suite import PARTS, Plan, setting
from benches.speed.tables import page_tables, tables, with_tables
from rackslice._bench.fleets import RACKS, STATES
from rackslice._bench.timing import BenchmarkError, require_release_build
from rackslice._cli.output import echo_json, json_option

PAGE = ROOT / "docs" / "performance.md"
_PART = click.Choice(list(PARTS))
_POSITIVE = click.IntRange(min=1)


@click.command(epilog=f"Operations: {', '.join(OPERATIONS)}.")
@click.argument("parts", nargs=-1, type=_PART)
@click.option("--skip", multiple=True, type=_PART, help="Leave a part out.")
@click.option("-r", "--racks", multiple=True, type=click.IntRange(min=32), default=RACKS)
@click.option(
    "-s", "--state", "states", multiple=True, type=click.Choice(STATES), default=Plan.states
)
@click.option("-o", "--operation", "patterns", multiple=True, default=["*"], help="Name or glob.")
@click.option("--samples", type=_POSITIVE, default=Plan.samples, help="The most for a figure.")
@click.option("--budget-s", type=float, default=Plan.budget_s, help="The time for a figure.")
@click.option("--tasks", type=_POSITIVE, default=Plan.tasks, help="A multiple of 8,000.")
@click.option("--churn-pairs", type=_POSITIVE, default=Plan.churn_pairs)
@click.option("--write-docs", is_flag=True, help="Rewrite the tables of docs/performance.md.")
@json_option
def command(parts, skip, write_docs, as_json, **options) -> None:
    """Measure rackslice beside its peers and floors.

    It runs every part unless some are named. Latencies are p50 / p99 / max, in microseconds.
    """
    require_release_build()
    plan = Plan(**options)
    chosen = [part for part in PARTS if part in (parts or PARTS) and part not in skip]
    for pattern in plan.patterns:
        if not Plan(patterns=(pattern,)).chosen(OPERATIONS):
            raise click.UsageError(f"no operation matches {pattern!r}")
    if write_docs and (plan != Plan() or chosen != list(PARTS)):
        raise click.UsageError("--write-docs needs the whole suite, at its default sizes")

    results = Results(setting())
    for part in chosen:
        start = monotonic()
        PARTS[part](plan, results)
        click.echo(f"{part}: {monotonic() - start:.0f} s", err=True)

    if as_json:
        echo_json(results.to_json())
    else:
        click.echo("\n".join(filter(None, tables(results, plan).values())), nl=False)
    if write_docs:
        PAGE.write_text(with_tables(PAGE.read_text("utf-8"), page_tables(results)), "utf-8")


if __name__ == "__main__":
    try:
        command(prog_name="python -m benches.speed")
    except BenchmarkError as error:
        sys.exit(f"benches.speed: {error}")
