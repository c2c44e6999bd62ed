"""`rackslice slurm`: place and repair the jobs of a Slurm cluster."""

import math
import re
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rackslice import InvalidValueError, Policy
from rackslice._cli.address import Address, read_address
from rackslice._cli.options import policy_option
from rackslice._cli.output import json_option
from rackslice._service.journal import Journal
from rackslice._service.relay import run_relayed
from rackslice._service.signals import stop_on_signals
from rackslice._slurm.adapter import Adapter
from rackslice._slurm.credentials import make_credential, own_task
from rackslice._slurm.settings import Settings
from rackslice._slurm.uninstall import hand_back

if TYPE_CHECKING:
    from rackslice._service.metrics import Metrics


def _priorities(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    priorities = {}
    for value in values:
        if not (match := re.fullmatch(r"([^=]+)=(-?[0-9]{1,9})", value)):
            raise click.BadParameter(f"expected NAME=N, such as urgent=10, not {value!r}")
        priorities[match[1]] = int(match[2])
    return priorities


def _seconds(_: click.Context, __: click.Parameter, value: float) -> float:
    if math.isnan(value) or not 0 < value <= 86_400:
        raise click.BadParameter(f"expected more than 0 seconds and at most 86400, not {value}")
    return value


partition_option = click.option(
    "--partition",
    "partitions",
    multiple=True,
    metavar="NAME",
    help="Use only this partition's nodes and jobs. Repeatable. By default, every partition.",
)
borrower_partition_option = click.option(
    "--borrower-partition",
    "borrower_partitions",
    multiple=True,
    metavar="NAME",
    help="Jobs of this partition are borrowers: they may use spares, and give way. Repeatable.",
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Print the commands that would change Slurm."
)


@click.group()
def command() -> None:
    """Place and repair the jobs of a Slurm cluster."""


@command.command()
@policy_option
@partition_option
@borrower_partition_option
@click.option(
    "--borrower-qos", multiple=True, metavar="NAME", help="The same for a QOS. Repeatable."
)
@click.option(
    "--priority",
    "priorities",
    multiple=True,
    metavar="NAME=N",
    callback=_priorities,
    help="Of a QOS's or partition's jobs, before Slurm's own; 0 for the rest. Repeatable.",
)
@click.option(
    "--rack-size",
    type=click.IntRange(1, 128),
    metavar="NODES",
    help="A rack's size when whole. By default, that of the largest.",
)
@click.option("--keep-first", is_flag=True, help="Put a node that two racks list in the first.")
@click.option(
    "--state",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file that keeps each node's history over a restart. `status` needs it.",
)
@click.option(
    "--interval-s",
    default=1.0,
    show_default=True,
    callback=_seconds,
    help="The pause between two looks at Slurm. While nothing happens, jobs are read less often.",
)
@click.option(
    "--start-timeout-s",
    default=Settings.start_timeout_s,
    show_default=True,
    callback=_seconds,
    help="A job that Slurm does not start in this time gives up its nodes for as long.",
)
@click.option(
    "--relay-listen",
    metavar="HOST:PORT",
    callback=read_address,
    help="For the relays of training jobs, which get their layouts there. Needs MUNGE.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=read_address,
    help="For /metrics, /healthz and /readyz. With no host, on every address.",
)
@dry_run_option
@json_option
def run(
    policy: Policy,
    partitions: tuple[str, ...],
    borrower_partitions: tuple[str, ...],
    borrower_qos: tuple[str, ...],
    priorities: dict[str, int],
    rack_size: int | None,
    keep_first: bool,
    state: Path | None,
    interval_s: float,
    start_timeout_s: float,
    relay_listen: Address | None,
    listen: Address | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Pin held jobs to slices, and restart them on a spare when a node fails.

    A job opts in with: sbatch --hold --comment=rackslice. Run one adapter for each pool, as root or
    SlurmUser, with Slurm's commands on PATH. It runs until it is stopped.
    """
    settings = Settings(
        partitions=partitions,
        borrower_partitions=borrower_partitions,
        borrower_qos=borrower_qos,
        priorities=priorities,
        rack_size=rack_size,
        keep_first=keep_first,
        start_timeout_s=start_timeout_s,
    )
    journal, metrics = Journal(as_json=as_json), _metrics() if listen else None
    adapter = Adapter(
        settings,
        policy,
        journal,
        state=state,
        dry_run=dry_run,
        relay_address=relay_listen,
        metrics=metrics,
    )
    with stop_on_signals() as stop, adapter.serving(), ExitStack() as stack:
        if listen and metrics:
            from rackslice._service.metrics import serving

            probes = {"/healthz": adapter.is_turning, "/readyz": lambda: adapter.is_in_touch}
            port = stack.enter_context(serving(listen, metrics, probes))
            journal.write("started", f"serving metrics on port {port}", port=port)
        adapter.run(stop, interval_s)


def _metrics() -> "Metrics":
    if find_spec("prometheus_client") is None:
        raise InvalidValueError(
            "--listen needs prometheus-client: pip install 'rackslice[slurm]', "
            "or in a clone pip install '.[slurm]'"
        )
    from rackslice._service.metrics import Metrics

    return Metrics()


@command.command()
@click.option(
    "--state",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The adapter's --state.",
)
@json_option
def status(state: Path, as_json: bool) -> None:
    """Show the racks and jobs, as the adapter last saw them."""
    from rackslice._cli.slurm_status import echo_status

    echo_status(state, as_json=as_json)


@command.command()
@partition_option
@borrower_partition_option
@dry_run_option
@json_option
def uninstall(
    partitions: tuple[str, ...], borrower_partitions: tuple[str, ...], dry_run: bool, as_json: bool
) -> None:
    """Hand the pool's jobs back to Slurm, and delete the adapter's reservations.

    Stop the adapter first, and name the same partitions. No running job is disturbed.
    """
    settings = Settings(partitions=partitions, borrower_partitions=borrower_partitions)
    hand_back(settings, Journal(as_json=as_json), dry_run=dry_run)


@command.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--adapter",
    required=True,
    metavar="HOST:PORT",
    callback=read_address,
    help="Its --relay-listen.",
)
@click.argument("launcher", metavar="COMMAND...", nargs=-1, required=True)
def relay(adapter: Address, launcher: tuple[str, ...]) -> None:
    """Under srun: run a training job's launcher, and carry its layout and its reports.

    Run it once on each node of the job, with munge on PATH.
    """
    task = own_task()
    # Without MUNGE the launcher would wait for its first layout for ever.
    make_credential(task)
    run_relayed(launcher, task.node, adapter, partial(make_credential, task))
