"""The options of `place` that say what to place, and the `Job` or `Group` that they make."""

import shlex
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from rackslice._cli.fleet_state import named_nodes, seconds, slice_size_option
from rackslice._cli.options import option_group
from rackslice._core import Group, Job, Scheduler, Topology
from rackslice._errors import RacksliceError
from rackslice._formats.text.source import quote

_LEVEL_OPTIONS = ("within", "spread")

job_options = option_group(
    [
        click.option("--nodes", type=click.IntRange(min=1), metavar="N", help="The job's nodes."),
        slice_size_option,
        click.option(
            "--min-nodes",
            type=click.IntRange(min=1),
            metavar="N",
            help="Take as many whole slices as fit, down to this many nodes.",
        ),
        click.option(
            "--within", metavar="LEVEL", help="Stay in one domain of a level, such as block."
        ),
        click.option(
            "--spread",
            is_flag=False,
            flag_value="rack",
            metavar="[LEVEL]",
            help="At most one slice to a rack, or to a domain of this level.",
        ),
        click.option(
            "--spares",
            type=click.IntRange(0, 15),
            metavar="N",
            help="The spares to keep in each of its racks.  [default: the policy's]",
        ),
        click.option("--exclusive", is_flag=True, help="Share no rack with another job."),
        click.option("--avoid", metavar="HOSTLIST", multiple=True, help="Nodes not to take."),
        click.option(
            "--duration-s",
            type=seconds,
            metavar="SECONDS",
            help="Its time limit, which lets it use nodes before their --maintenance.",
        ),
        click.option(
            "--preemptible", is_flag=True, help="Place a borrower, which may sit on spares."
        ),
    ]
)

member_option = click.option(
    "--member",
    "members",
    metavar="'NAME OPTIONS'",
    multiple=True,
    help="A job of a group, such as 'decode --nodes 8'; repeat it for each. "
    "Beside it, --within and --spread apply to the group's jobs.",
)


def build_job(scheduler: Scheduler, name: str, request: dict[str, Any]) -> Job:
    """From the values of `job_options`. A name that the fleet has in use gets primes."""
    if request["nodes"] is None:
        raise click.UsageError("Missing option '--nodes'.")
    if (request["min_nodes"] or 0) > request["nodes"]:
        raise click.UsageError("--min-nodes is more than --nodes")
    _check_levels(scheduler.topology, request)
    avoid = named_nodes("avoid", request["avoid"], frozenset(scheduler.topology.nodes))
    spread = request["spread"] or False
    if spread == "rack" and "rack" not in scheduler.topology.levels[:-1]:
        spread = True
    while name in scheduler.jobs:
        name += "'"
    fields: dict[str, Any] = {**request, "avoid": sorted(avoid), "spread": spread}
    return Job(name, **fields)


def build_group(
    scheduler: Scheduler, members: Sequence[str], request: dict[str, Any]
) -> tuple[Group, list[str]]:
    """The group, and its jobs' names as they were given."""
    context = click.get_current_context()
    for key in request:
        is_given = context.get_parameter_source(key) != ParameterSource.DEFAULT
        if is_given and key not in _LEVEL_OPTIONS:
            raise click.UsageError(f"--{key.replace('_', '-')} belongs inside each --member")
    _check_levels(scheduler.topology, request)
    jobs: dict[str, Job] = {}
    for text in members:
        try:
            name, own = _parse_member(text)
            if name in jobs:
                raise click.UsageError("another member has that name")
            jobs[name] = build_job(scheduler, name, own)
        except click.UsageError as error:
            raise click.UsageError(f"--member {quote(text)}: {error.format_message()}") from None
        except (RacksliceError, ValueError) as error:
            raise click.UsageError(f"--member {quote(text)}: {error}") from None
    levels = {key: request[key] for key in _LEVEL_OPTIONS}
    return Group("the group", jobs.values(), **levels), list(jobs)


@click.command(add_help_option=False)
@job_options
def _member(**request: Any) -> dict[str, Any]:
    return request


def _parse_member(text: str) -> tuple[str, dict[str, Any]]:
    name, *arguments = shlex.split(text) or [""]
    if name.split() != [name] or name.startswith("-"):
        raise click.UsageError("it must start with a name of one word, as in 'decode --nodes 8'")
    with _member.make_context(name, arguments) as context:
        return name, _member.invoke(context)


def _check_levels(topology: Topology, request: dict[str, Any]) -> None:
    for key in _LEVEL_OPTIONS:
        if request[key] not in (None, "rack", *topology.levels):
            choices = ", ".join(topology.levels)
            cause = f"no level is named {quote(request[key])}; choose from {choices}"
            raise click.UsageError(f"--{key}: {cause}")
