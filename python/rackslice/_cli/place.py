"""`rackslice place`: the nodes for one job on a fleet as it stands, or why there are none."""

from typing import Any

import click

from rackslice._cli.fleet_state import fleet_state_options, slice_size_option
from rackslice._cli.output import echo_json, json_option, printable
from rackslice._core import Decision, Job, Scheduler
from rackslice._enums import ActionKind
from rackslice._readers.hostlist import compress_hostlist
from rackslice._readers.source import quote

REFUSED = 3
"""The exit status of a refusal, so that a script can tell it from bad input."""


@click.command("place", short_help="Choose the nodes for a job, or explain why it does not fit.")
@click.option(
    "--nodes", type=click.IntRange(min=1), required=True, metavar="N", help="The job's nodes."
)
@slice_size_option
@click.option(
    "--min-nodes",
    type=click.IntRange(min=1),
    metavar="N",
    help="Take as many whole slices as fit, down to this many nodes.",
)
@click.option("--within", metavar="LEVEL", help="Stay in one domain of a level, such as block.")
@click.option("--spread", is_flag=True, help="At most one slice to a rack.")
@click.option("--preemptible", is_flag=True, help="Place a borrower, which may sit on spares.")
@fleet_state_options
@click.option("--hostfile", is_flag=True, help="Print one node a line, in rank order.")
@json_option
def command(scheduler: Scheduler, hostfile: bool, as_json: bool, **request: Any) -> None:
    """Choose the nodes for a job, and print them as a hostlist in rank order.

    Nothing is started or reserved. If the job does not fit, the reason is printed and the exit
    status is 3.
    """
    if hostfile and as_json:
        raise click.UsageError("give --hostfile or --json, not both")
    if (request["min_nodes"] or 0) > request["nodes"]:
        raise click.UsageError("--min-nodes is more than --nodes")
    if request["within"] not in (None, *(levels := scheduler.topology.levels)):
        cause = f"no level is named {quote(request['within'])}; choose from {', '.join(levels)}"
        raise click.UsageError(f"--within: {cause}")
    name = "the job"
    while name in scheduler.jobs:
        name += "'"
    job = Job(name, **request)
    decision = scheduler.place(job)
    if (refusal := decision.refusal) is not None:
        if as_json:
            reason = {"reason": refusal.reason, "needed": refusal.needed, "fit": refusal.fit}
            echo_json({"placed": False, **reason, "message": str(refusal)})
        else:
            click.echo(f"rackslice: refused: {printable(str(refusal))}", err=True)
        raise click.exceptions.Exit(REFUSED)
    nodes = [node for node in scheduler.nodes_of(name) if node is not None]
    evicted = _evicted_nodes(decision)
    if as_json:
        echo_json(_as_data(scheduler, job, nodes, evicted))
        return
    lines = nodes if hostfile else [compress_hostlist(nodes)]
    click.echo("\n".join(map(printable, lines)))
    if evicted:
        note = f"rackslice: note: borrowers must first leave {','.join(evicted)}"
        click.echo(printable(note), err=True)


def _evicted_nodes(decision: Decision) -> list[str]:
    evictions = (action for action in decision.actions if action.kind == ActionKind.EVICT)
    return [node for action in evictions for node in action.old if node is not None]


def _as_data(scheduler: Scheduler, job: Job, nodes: list[str], evicted: list[str]) -> object:
    slices = [nodes[rank : rank + job.slice_size] for rank in range(0, len(nodes), job.slice_size)]
    return {
        "placed": True,
        "nodes": nodes,
        "slices": [{"rack": scheduler.node(part[0]).rack, "nodes": part} for part in slices],
        "spares": scheduler.spares_of(job.name),
        "evicted": evicted,
    }
