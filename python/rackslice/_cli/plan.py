"""`rackslice plan`: usable nodes by slice size, and the spares and standby to keep."""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from rackslice._cli.failures import failure_options
from rackslice._cli.options import log_options, option_group, topology_options
from rackslice._cli.output import echo_json, echo_table, json_option
from rackslice._cli.progress import progress_bar
from rackslice._cli.report_option import report_option
from rackslice._errors import InvalidTypeError, InvalidValueError
from rackslice._formats.fleet import Fleet
from rackslice._planner import wording
from rackslice._planner.plan import plan
from rackslice._planner.rates import RACK_MTBF_H
from rackslice._planner.result import Plan
from rackslice._policy_file import write_policy
from rackslice._printable import printable
from rackslice._report import write_plan_report
from rackslice._simulation.check import check_plan, check_wording


def _claim_rack_size(arguments: dict[str, Any]) -> None:
    # --rack-size is one of --topology's options, but here it also goes with --racks.
    arguments["nodes_a_rack"] = None
    if arguments["topology"] is None:
        arguments["nodes_a_rack"], arguments["rack_size"] = arguments["rack_size"], None


@click.command("plan")
@click.option(
    "--racks", type=int, metavar="N", help="How many racks; of 18 nodes, or of --rack-size."
)
@click.option(
    "--zones", default=1, metavar="N", help="Equal zones of --racks, which no slice may leave."
)
@option_group([], _claim_rack_size)
@topology_options
@click.option(
    "--unavailable",
    "unavailability",
    type=float,
    metavar="SHARE",
    help="The share of nodes that is down on average.  [default: 0.02]",
)
@log_options(jobs=False)
@failure_options(rack_mtbf_h=f"none; {RACK_MTBF_H:g} if fitted")
@click.option(
    "--fault-model",
    type=click.Choice(("independent", "fitted")),
    help="Fitted failures come in bursts, as in `simulate`.  [default: independent]",
)
@click.option(
    "--slice-size", type=int, metavar="N", help="The slice size to recommend for.  [default: 16]"
)
@click.option(
    "--spares", type=int, metavar="N", help="Fix the spares a rack, instead of choosing them."
)
@click.option(
    "--risk",
    type=float,
    metavar="SHARE",
    help="The accepted share of the time that standby is too small.  "
    "[default: whatever gives the most work]",
)
@click.option(
    "--training-jobs",
    type=int,
    metavar="N",
    help="How many jobs of fixed size fill the fleet.  [default: one for every 64 racks]",
)
@click.option("--check", is_flag=True, help="Also simulate the advice, and the choices beside it.")
@click.option(
    "--save-policy",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Write the recommendation as a policy file, for --policy.",
)
@report_option
@json_option
def command(
    racks: int | None,
    nodes_a_rack: int | None,
    fleet: Fleet | None,
    check: bool,
    save_policy: Path | None,
    report: Path | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Size a fleet: usable nodes, spares and standby.

    Give the fleet as --racks or --topology. Give its failures as --unavailable, as --mtbf-h and
    --repair-h, or as a log with --faults, which allows for bursts.

    \b
      rackslice plan --racks 128 --unavailable 0.02
      rackslice plan --topology topology.conf --faults events.csv --save-policy policy.toml
    """
    racks_or_topology = fleet.topology if fleet else racks
    if racks_or_topology is None or (fleet and racks is not None):
        raise click.UsageError("give the fleet as either --racks or --topology")
    checked = None
    try:
        result = plan(racks_or_topology, rack_size=nodes_a_rack, **arguments)
        if check:
            with progress_bar() as progress:
                checked = check_plan(result, fleet.topology if fleet else None, arguments, progress)
    except (InvalidTypeError, InvalidValueError) as error:
        raise click.UsageError(_with_flags(str(error))) from None

    if save_policy:
        comment = [
            wording.fleet_sentence(result),
            *wording.recommendation(result)[:2],
            *wording.policy_remark(result),
        ]
        write_policy(save_policy, result.policy, "\n".join(comment))
        click.echo(f"Wrote {printable(str(save_policy))}", err=True)
    if report:
        # The terminal has been told how the files were read, and the page has not.
        files = [file for file in (fleet, arguments["faults"]) if file]
        read = (f"{file.source}: {note}" for file in files for note in file.account())
        write_plan_report(report, replace(result, notes=(*result.notes, *read)), checked)
        click.echo(f"Wrote {printable(str(report))}", err=True)
    if as_json:
        echo_json(result.to_dict() | ({"check": asdict(checked)} if checked else {}))
        return
    _echo_plan(result)
    if checked:
        lead, table, verdict = check_wording(result, checked)
        click.echo(f"\n{lead}\n")
        echo_table(*table)
        click.secho(f"\n{verdict}", bold=True)


def _with_flags(message: str) -> str:
    flags = {option.name: option.opts[0] for option in command.params}
    return re.sub(r"`(\w+)`", lambda name: flags.get(name[1], name[0]), message)


def _echo_plan(result: Plan) -> None:
    for sentence in (*wording.assumptions(result), ""):
        click.echo(printable(sentence))
    echo_table(*wording.sizing_table(result))
    if comparison := wording.trace_comparison(result):
        holds, table, morals = comparison
        click.echo(f"\n{holds}\n")
        echo_table(*table)
        click.echo("\n".join(["", *morals]))
    advice, *consequences = wording.recommendation(result)
    click.secho(f"\n{advice}", bold=True)
    click.echo("\n".join(consequences))
