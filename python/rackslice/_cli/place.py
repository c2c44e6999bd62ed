"""`rackslice place`: the nodes for a job or a group on a fleet as it is, or why there are none."""

from collections.abc import Sequence
from typing import Any

import click

from rackslice._cli.fleet_state import fleet_state_options
from rackslice._cli.output import echo_json, json_option
from rackslice._cli.place_request import build_group, build_job, job_options, member_option
from rackslice._core import Decision, Group, Job, Scheduler
from rackslice._enums import ActionKind
from rackslice._formats.slurm.hostlist import compress_hostlist
from rackslice._printable import printable

REFUSED = 3
"""The exit status of a refusal, so that a script can tell it from bad input."""


@click.command("place", short_help="Choose the nodes for a job, or explain why it does not fit.")
@job_options
@member_option
@fleet_state_options
@click.option("--hostfile", is_flag=True, help="Print one node a line, in rank order.")
@json_option
def command(
    scheduler: Scheduler, members: Sequence[str], hostfile: bool, as_json: bool, **request: Any
) -> None:
    """Choose the nodes for a job, and print them as a hostlist in rank order.

    Nothing is started or reserved. If the job does not fit, the reason is printed and the exit
    status is 3.
    """
    if hostfile and as_json:
        raise click.UsageError("give --hostfile or --json, not both")
    work: Job | Group
    if members:
        work, names = build_group(scheduler, members, request)
        jobs = work.jobs
    else:
        work, names = build_job(scheduler, "the job", request), []
        jobs = (work,)
    decision = scheduler.place(work)
    if (refusal := decision.refusal) is not None:
        if as_json:
            reason = {"reason": refusal.reason, "needed": refusal.needed, "fit": refusal.fit}
            echo_json({"placed": False, **reason, "message": str(refusal)})
        else:
            click.echo(f"rackslice: refused: {printable(str(refusal))}", err=True)
        raise click.exceptions.Exit(REFUSED)
    placed = [_placement(scheduler, job) for job in jobs]
    nodes = [node for job in placed for node in job["nodes"]]
    evicted = _evicted_nodes(decision)
    named = [{"name": name, **job} for name, job in zip(names, placed, strict=False)]
    if as_json:
        answer = {"nodes": nodes, "jobs": named} if members else placed[0]
        echo_json({"placed": True, **answer, "evicted": evicted})
        return
    if hostfile:
        lines = nodes
    elif members:
        lines = [f"{job['name']} {compress_hostlist(job['nodes'])}" for job in named]
    else:
        lines = [compress_hostlist(nodes)]
    click.echo("\n".join(map(printable, lines)))
    if evicted:
        note = f"rackslice: note: borrowers must first leave {','.join(evicted)}"
        click.echo(printable(note), err=True)


def _evicted_nodes(decision: Decision) -> list[str]:
    evictions = (action for action in decision.actions if action.kind == ActionKind.EVICT)
    return [node for action in evictions for node in action.old if node is not None]


def _placement(scheduler: Scheduler, job: Job) -> dict[str, Any]:
    nodes = [node for node in scheduler.nodes_of(job.name) if node is not None]
    slices = [nodes[rank : rank + job.slice_size] for rank in range(0, len(nodes), job.slice_size)]
    return {
        "nodes": nodes,
        "slices": [{"rack": scheduler.node(part[0]).rack, "nodes": part} for part in slices],
        "spares": scheduler.spares_of(job.name),
    }
