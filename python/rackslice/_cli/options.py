"""Options that several commands share. Each group reads its files and passes on one argument."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from rackslice._policy_file import PRESETS, read_policy
from rackslice._printable import printable

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

_TIME_UNITS = ("ns", "us", "ms", "s", "min", "h", "d", "excel")

policy_option = click.option(
    "--policy",
    metavar="PRESET|FILE",
    default="lending",
    show_default=True,
    callback=lambda context, parameter, value: read_policy(value),
    help=f"A policy file, or one of: {', '.join(PRESETS)}.",
)
"""Passes `policy`, a `Policy`."""

_TOPOLOGY_OPTIONS = {
    "topology_name": click.option(
        "--topology-name",
        metavar="NAME",
        help="Which topology of a topology.yaml, or which Kueue Topology.",
    ),
    "levels": click.option(
        "--levels",
        metavar="A,B,...",
        help="The node labels or table columns, coarse to fine; the last is the rack.",
    ),
    "node_column": click.option("--node-column", metavar="NAME", help="A table's column of nodes."),
    "kueue_topology": click.option(
        "--kueue-topology", metavar="FILE", help="A Kueue Topology that names the node labels."
    ),
    "keep_first": click.option(
        "--keep-first",
        is_flag=True,
        help="Leave a node in its first rack, and a switch under its first parent.",
    ),
    "rack_size": click.option(
        "--rack-size",
        type=click.IntRange(1, 128),
        metavar="N",
        help="The nodes of a whole rack.  [default: those of the largest]",
    ),
    "gpus_per_node": click.option(
        "--gpus-per-node",
        type=click.IntRange(1, 16),
        metavar="N",
        help="The GPUs of a node.  [default: what the file says, or 4]",
    ),
}


def echo_notes(source: str, notes: Iterable[str]) -> None:
    """Say what was read, skipped or assumed, on standard error so that the output stays clean."""
    for note in filter(None, notes):
        click.echo(printable(f"rackslice: note: {source}: {note}"), err=True)


def topology_options(
    command: Command, *, with_health: bool = False, quiet: bool = False
) -> Command:
    """`--topology` and what settles its ambiguities. Passes `fleet`, a `Fleet` or None.

    A `quiet` command tells of the reading itself.
    """

    def read(arguments: dict[str, Any]) -> None:
        from rackslice._formats.fleet import read_fleet

        path = arguments.pop("topology")
        choices = {name: arguments.pop(name) for name in _TOPOLOGY_OPTIONS}
        if path is None:
            _refuse_strays(choices, "--topology")
        fleet = None if path is None else read_fleet(path, with_health=with_health, **choices)
        arguments["fleet"] = fleet
        if fleet and not quiet:
            echo_notes(fleet.source, fleet.account())

    topology = click.option(
        "--topology",
        metavar="FILE",
        help="Slurm's topology, a Kubernetes node list, or a table of nodes and racks.",
    )
    return option_group([topology, *_TOPOLOGY_OPTIONS.values()], read)(command)


def log_options(*, jobs: bool, quiet: bool = False) -> Decorator:
    """`--faults`, perhaps `--jobs`, and their notation. Passes `faults` and `jobs` as logs or None.

    An argument `borrower_log` is read as a job log too. It takes the job log's own options where
    there is no `--jobs`. A `quiet` command tells of the reading itself.
    """
    helps = {
        "job": "A job log: sacct output, the Standard Workload Format, or a table.",
        "fault": "A fault log: sacctmgr's events, InfiniteHBD's, or a table.",
    }
    kinds = ["job", "fault"] if jobs else ["fault"]

    def read(arguments: dict[str, Any]) -> None:
        from rackslice._formats.logs.faults import read_faults
        from rackslice._formats.logs.jobs import read_jobs

        users = {"job": ("jobs", "borrower_log"), "fault": ("faults",)}
        given = {k: [name for name in users[k] if arguments[name] is not None] for k in kinds}
        shared = {name: arguments.pop(name) for name in ("date_order", "decimal")}
        if not any(given.values()):
            _refuse_strays(shared, " or ".join(f"--{kind}s" for kind in kinds))
        qos = {"borrower_qos": arguments.pop("borrower_qos", ())}
        if arguments.get("jobs") is None:
            _refuse_strays(qos, "--jobs")
        for kind, names in given.items():
            own = {name: arguments.pop(name) for name in (f"{kind}_column", f"{kind}_time_unit")}
            if not names:
                _refuse_strays(own, f"--{kind}s")
            columns, time_unit = own.values()
            reader = read_jobs if kind == "job" else read_faults
            for name in names:
                choices = shared | qos if name == "jobs" else shared
                log = reader(arguments[name], columns=columns, time_unit=time_unit, **choices)
                if not quiet:
                    echo_notes(log.source, log.account())
                arguments[name], columns, time_unit = log, {}, None

    options = [option for kind in kinds for option in _log_options(kind, helps[kind])]
    date_order = click.option(
        "--date-order",
        type=click.Choice(("dmy", "mdy", "ymd"), case_sensitive=False),
        help="How to read a log's dates, such as 01/02/24.",
    )
    decimal = click.option(
        "--decimal",
        type=click.Choice(("point", "comma"), case_sensitive=False),
        help="A log's decimal mark, for numbers such as 1,234.",
    )
    borrower_qos = click.option(
        "--borrower-qos",
        metavar="QOS",
        multiple=True,
        help="Jobs of the --jobs log with this QOS are borrowers. May be repeated.",
    )
    return option_group([*options, *[borrower_qos] * jobs, date_order, decimal], read)


def option_group(
    options: Sequence[Decorator], read: Callable[[dict[str, Any]], None] = lambda _: None
) -> Decorator:
    """Add these options to a command, and let `read` turn their values into its arguments."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(*positional: Any, **arguments: Any) -> Any:
            read(arguments)
            return command(*positional, **arguments)

        decorated: Command = run
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _log_options(kind: str, help_text: str) -> list[Decorator]:
    return [
        click.option(f"--{kind}s", metavar="FILE", help=help_text),
        click.option(
            f"--{kind}-column",
            metavar="FIELD=COLUMN",
            multiple=True,
            callback=_column_map,
            help=f"The {kind} log's own heading for a field. May be repeated.",
        ),
        click.option(
            f"--{kind}-time-unit",
            type=click.Choice(_TIME_UNITS, case_sensitive=False),
            metavar="UNIT",
            help=f"Of the {kind} log's plain numbers: {', '.join(_TIME_UNITS)}.  [default: s]",
        ),
    ]


def _column_map(context: click.Context, _: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        field, _equals, heading = pair.partition("=")
        if not heading.strip():
            raise click.BadParameter(f"expected FIELD=COLUMN, not {pair!r}", context)
        columns[field.strip().lower()] = heading.strip()
    return columns


def _refuse_strays(values: dict[str, Any], needed: str) -> None:
    for name, value in values.items():
        if value:
            raise click.UsageError(f"--{name.replace('_', '-')} needs {needed}")
