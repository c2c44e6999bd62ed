"""`rackslice simulate`: compare policies on the same faults and the same jobs."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import click

from rackslice._cli.failures import failure_options, number_or_word
from rackslice._cli.options import Decorator, log_options, option_group, topology_options
from rackslice._cli.output import echo_json, echo_table, json_option
from rackslice._cli.progress import progress_bar
from rackslice._cli.report_option import report_option
from rackslice._core import Policy
from rackslice._errors import InvalidValueError
from rackslice._formats.text.source import quote
from rackslice._planner.rates import RACK_MTBF_H
from rackslice._printable import printable
from rackslice._report import write_simulation_report
from rackslice._simulation import tables
from rackslice._simulation.account import account_of
from rackslice._simulation.costs import COST_KEYS, RECOVERIES, Costs
from rackslice._simulation.faults import MODELS
from rackslice._simulation.measures import measures
from rackslice._simulation.presets import POLICIES, SCENARIOS
from rackslice._simulation.results import SimulationResult, SweepResult, Value
from rackslice._simulation.scenario import read_settings
from rackslice._simulation.sweep import run_scenario, run_sweep
from rackslice._simulation.variants import Sweep, build, merged
from rackslice._suggestion import suggestion

_SETTINGS = {
    "days": ("days", "--days"),
    "seed": ("seed", "--seed"),
    "runs": ("runs", "--runs"),
    "policies": ("policies", "--policy"),
    "racks": ("fleet.racks", "--racks"),
    "fleet": ("fleet.topology", "--topology"),
    "slice_size": ("fleet.slice_size", "--slice-size"),
    "faults": ("faults.trace", "--faults"),
    "fault_nodes": ("faults.nodes", "--fault-nodes"),
    "fault_model": ("faults.model", "--fault-model"),
    "mtbf_h": ("faults.mtbf_h", "--mtbf-h"),
    "repair_h": ("faults.repair_h", "--repair-h"),
    "rack_mtbf_h": ("faults.rack_mtbf_h", "--rack-mtbf-h"),
    "rack_repair_h": ("faults.rack_repair_h", "--rack-repair-h"),
    "training_jobs": ("training.jobs", "--training-jobs"),
    "slices": ("training.slices", "--slices"),
    "min_slices": ("training.min_slices", "--min-slices"),
    "max_slices": ("training.max_slices", "--max-slices"),
    "jobs": ("jobs.trace", "--jobs"),
    "job_scale": ("jobs.scale", "--job-scale"),
    "job_sizes": ("jobs.sizes", "--job-sizes"),
    "load": ("jobs.load", "--load"),
    "backlog": ("jobs.backlog", "--backlog"),
    "borrowers": ("borrowers.demand", "--borrowers"),
    "borrower_log": ("borrowers.trace", "--borrowers"),
    "gpu_hour_price": ("prices.gpu_hour", "--gpu-hour-price"),
    "borrowed_price": ("prices.borrowed_gpu_hour", "--borrowed-price"),
    "sweep_setting": ("sweep.setting", "--sweep"),
    "sweep_values": ("sweep.values", "--sweep"),
    **{cost: (f"costs.{cost}", f"--{cost.replace('_', '-')}") for cost in COST_KEYS},
}
"""Each option's key in a scenario file, and its flag."""


def _claim_borrower_log(arguments: dict[str, Any]) -> None:
    value, arguments["borrower_log"] = arguments["borrowers"], None
    if not isinstance(value, str) or value in ("none", "endless"):
        return
    # What does not look like a path, such as "endles" or "12.5%", gets the list of choices.
    if os.path.exists(value) or re.search(r"/|\.[A-Za-z]", value):
        arguments["borrowers"], arguments["borrower_log"] = None, value


def _split_sweep(arguments: dict[str, Any]) -> None:
    given = arguments.pop("sweep")
    if not given:
        return
    name, equals, listed = given[0].partition("=")
    if given[1:] or not equals:
        raise click.UsageError("--sweep takes one SETTING=A,B,..., such as restart-s=60,300,900")
    keys = {flag.removeprefix("--"): key for key, flag in reversed(_SETTINGS.values())}
    keys |= {field.replace("_", "-"): field for field in Policy().to_dict()}
    name = name.strip()
    short = name.removeprefix("--").replace("_", "-")
    if "." not in name and short not in keys:
        raise click.UsageError(f"--sweep knows no setting {quote(name)}; {suggestion(short, keys)}")
    arguments["sweep_setting"] = keys.get(short, name)
    arguments["sweep_values"] = [_sweep_value(text.strip()) for text in listed.split(",")]


def _sweep_value(text: str) -> Value:
    if re.fullmatch(r"-?\d{1,19}", text):
        return int(text)
    return {"true": True, "false": False}.get(text.lower(), number_or_word(text))


def _cost(flag: str, what: str) -> Decorator:
    default = getattr(Costs(), flag.removeprefix("--").replace("-", "_"))
    return click.option(flag, type=float, metavar="SECONDS", help=f"{what}  [default: {default:g}]")


@click.command("simulate", epilog=f"Preset scenarios: {', '.join(SCENARIOS)}.")
@click.argument("scenario", default="training")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="NAME|FILE",
    help=f"Compare this policy; repeat it for more. Presets: {', '.join(POLICIES)}.",
)
@click.option(
    "--racks", type=int, metavar="N", help="A fleet of this many NVL72 racks.  [default: 56]"
)
@partial(topology_options, quiet=True)
@click.option(
    "--slice-size", type=int, metavar="N", help="Nodes to a slice.  [default: a rack less 2]"
)
@option_group([], _claim_borrower_log)
@log_options(jobs=True, quiet=True)
@failure_options(rack_mtbf_h=f"{RACK_MTBF_H:g}; none if independent")
@click.option(
    "--fault-model", type=click.Choice(MODELS), help="Generate faults.  [default: fitted]"
)
@click.option("--training-jobs", type=int, metavar="N", help="How many endless training jobs.")
@click.option(
    "--slices", type=int, metavar="N", help="Slices of each.  [default: what `plan` advises]"
)
@click.option("--min-slices", type=int, metavar="N", help="The fewest, under an elastic policy.")
@click.option("--max-slices", type=int, metavar="N", help="The most, under an elastic policy.")
@click.option("--job-scale", type=float, help="Multiply the sizes in the --jobs log by this.")
@click.option("--job-sizes", metavar="FILE", help="Generate jobs from a table of totals by size.")
@click.option(
    "--load",
    type=float,
    metavar="SHARE",
    help="The share of the fleet that generated jobs ask for.",
)
@click.option(
    "--backlog", type=int, metavar="N", help="Instead, keep this many generated jobs waiting."
)
@click.option(
    "--borrowers",
    type=number_or_word,
    metavar="none|endless|SHARE|FILE",
    help="Borrowers' demand, as a share of the fleet from 0 to 1, or a job log.",
)
@_cost("--detection-s", "The time to notice a failure.")
@_cost("--restart-s", "The time to restart.")
@_cost("--eviction-s", "More when an evicted job must leave first.")
@_cost("--slice-move-s", "More when a slice changes rack after a failure.")
@_cost("--requeue-s", "More when a job goes back through the queue.")
@_cost("--checkpoint-s", "The time between checkpoints; 0 loses no work.")
@_cost("--checkpoint-pause-s", "The time that a job pauses for each checkpoint.")
@click.option(
    "--recovery",
    type=click.Choice(RECOVERIES),
    help="After a failure, a job goes back to its checkpoint, gets its state from a peer, or does "
    "so while its other slices go on.  [default: checkpoint]",
)
@click.option(
    "--gpu-hour-price", type=float, metavar="PRICE", help="Also show the GPU-hours in money."
)
@click.option(
    "--borrowed-price",
    type=float,
    metavar="PRICE",
    help="What a borrowed GPU-hour is worth.  [default: --gpu-hour-price]",
)
@option_group(
    [
        click.option(
            "--sweep",
            multiple=True,
            metavar="SETTING=A,B,...",
            help="Run at each value of one option, scenario key or policy field.",
        )
    ],
    _split_sweep,
)
@click.option("--days", type=float, help="How long to run.  [default: the log's span, or 365]")
@click.option("--seed", type=int, metavar="N", help="The first run's seed.  [default: 0]")
@click.option(
    "--runs", type=int, metavar="N", help="How many seeds, and so layouts, to average over."
)
@report_option
@json_option
def command(scenario: str, report: Path | None, as_json: bool, **options: Any) -> None:
    """Compare policies on the same faults and the same jobs.

    SCENARIO is a preset or a TOML file. Options change it.
    """
    flags = dict(_SETTINGS.values())
    try:
        built = build(read_settings(scenario, _changes(options), flags))
    except InvalidValueError as error:
        raise click.UsageError(str(error)) from None
    if isinstance(built, Sweep):
        notes = merged(built.values, [each.notes for each in built.scenarios])
    else:
        notes = list(built.notes)
    for note in notes:
        click.echo(printable(f"rackslice: note: {note}"), err=True)
    with progress_bar() as progress:
        result = (
            run_sweep(built, progress=progress)
            if isinstance(built, Sweep)
            else run_scenario(built, maps=report is not None, progress=progress)
        )
    # Neither a report that cannot be written nor a closed pipe may cost the other output.
    try:
        if report is not None:
            write_simulation_report(report, result)
            click.echo(f"Wrote {printable(str(report))}", err=True)
    finally:
        if as_json:
            echo_json(result.to_dict())
        else:
            _echo(result)


def _changes(options: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for name, value in options.items():
        if value is not None and value != ():
            section, _, key = _SETTINGS[name][0].rpartition(".")
            (changes.setdefault(section, {}) if section else changes)[key] = value
    return changes


def _echo(result: SimulationResult | SweepResult) -> None:
    account = account_of(result)
    for sentence in account.description:
        click.echo(printable(sentence))
    if isinstance(result, SweepResult):
        shown = [measure.table(result) for measure in measures(result)]
    else:
        shown = list(tables.tables(result))
    for table in shown:
        click.echo(f"\n{table.caption}")
        echo_table(table.header, table.rows)
    click.echo("\nAssumed:")
    for sentence in account.assumptions:
        click.echo(printable(f"  {sentence}"))
    for sentence in account.warnings:
        click.secho("\n" + printable(f"Warning: {sentence}"), bold=True)
