"""The options of `place` and `show` that say what a fleet is doing, and its `Scheduler`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from rackslice._cli.options import (
    Command,
    echo_notes,
    option_group,
    policy_option,
    topology_options,
)
from rackslice._core import Job, Policy, Scheduler, Topology
from rackslice._errors import InputFileError, InvalidValueError
from rackslice._formats.health import Health
from rackslice._formats.slurm.hostlist import Hostlist
from rackslice._formats.text.limits import MAX_NODES
from rackslice._formats.text.source import counted, quote
from rackslice._formats.text.spelling import respellings

if TYPE_CHECKING:
    from rackslice._formats.fleet import Fleet


def seconds(text: str) -> float:
    """The type of an option that is a length of time."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise click.BadParameter(f"expected a number of seconds from 0, not {quote(text)}")
    return value


_HOSTLISTS = {
    "down": "Nodes that have failed.",
    "drained": "Nodes that take no new work.",
    "busy": "Nodes that protected work holds.",
    "borrowed": "Nodes that preemptible work holds.",
}
_OPTIONS = [
    click.option(
        "--racks",
        type=click.IntRange(1, MAX_NODES // 18),
        metavar="N",
        help="A generated fleet of NVL72 racks, in place of --topology.",
    ),
    click.option(
        "--health",
        metavar="FILE",
        help="Node states: the output of sinfo, or a Kubernetes node list.",
    ),
    *(
        click.option(f"--{name}", metavar="HOSTLIST", multiple=True, help=text)
        for name, text in _HOSTLISTS.items()
    ),
    click.option(
        "--maintenance",
        type=(str, seconds),
        metavar="HOSTLIST SECONDS",
        multiple=True,
        help="Nodes that must be empty this long from now.",
    ),
]

slice_size_option = click.option(
    "--slice-size",
    type=click.IntRange(1, 128),
    default=16,
    show_default=True,
    metavar="N",
    help="The nodes of a slice, which must share a rack.",
)


def fleet_state_options(command: Command) -> Command:
    """Passes `scheduler`. Each borrowed node is a job of its own, named after the node."""
    with_state = option_group(_OPTIONS, _read)(command)
    return topology_options(policy_option(with_state), with_health=True)


def _read(arguments: dict[str, Any]) -> None:
    fleet: Fleet | None = arguments.pop("fleet")
    racks, health_path = arguments.pop("racks"), arguments.pop("health")
    if (fleet is None) == (racks is None):
        raise click.UsageError("give either --topology FILE or --racks N")
    topology = fleet.topology if fleet else Topology.nvl72(racks)
    known = frozenset(topology.nodes)
    given = {name: named_nodes(name, arguments.pop(name), known) for name in _HOSTLISTS}
    if both := given["busy"] & given["borrowed"]:
        raise click.UsageError(f"node {quote(min(both))} is both --busy and --borrowed")
    reports = [fleet.health] if fleet else []
    if health_path is not None:
        reports.append(_health_file(health_path, known))
    for report in reports:
        given["down"] |= report.failed & known
        given["drained"] |= report.draining & known
        given["busy"] |= (report.busy & known) - given["borrowed"]
    windows: dict[str, float] = {}
    for hostlist, at in arguments.pop("maintenance"):
        for node in named_nodes("maintenance", [hostlist], known) - given["drained"]:
            windows[node] = min(at, windows.get(node, at))
    arguments["scheduler"] = _scheduler(topology, arguments.pop("policy"), windows, **given)


def named_nodes(flag: str, hostlists: Sequence[str], known: frozenset[str]) -> set[str]:
    """The nodes of an option's hostlists, which must all be `known`."""
    try:
        hostlist = Hostlist(",".join(hostlists))
    except InvalidValueError as error:
        raise click.UsageError(f"--{flag}: {error}") from None
    # Repeats are allowed, but a list far larger than the fleet is not worth expanding.
    if hostlist.count > 10 * len(known) + 10_000:
        raise click.UsageError(f"--{flag}: {hostlist.count:,} names, for {len(known):,} nodes")
    names = hostlist.names()
    if unknown := [name for name in names if name not in known]:
        more = f", nor {counted(len(unknown) - 1, 'other')}" if len(unknown) > 1 else ""
        raise click.UsageError(
            f"--{flag}: the topology has no node {quote(unknown[0])}{more}; "
            f"its nodes have names such as {quote(min(known))}"
        )
    return set(names)


def _health_file(path: str, known: frozenset[str]) -> Health:
    from rackslice._formats.fleet import read_health

    health = read_health(path, known)
    health = health.renamed(respellings(health.listed, known))
    notes, failed = [health.reading, *health.notes], health.failed
    # `sinfo -R` lists only the nodes that are out of service, so absence from it is good news.
    complete = bool(health.listed - health.failed - health.draining)
    if complete and known.isdisjoint(health.listed):
        raise InputFileError(
            f"{path}: none of its nodes, such as {quote(min(health.listed))}, is in the topology, "
            f"which has names such as {quote(min(known))}"
        )
    if strangers := health.listed - known:
        notes.append(_about("skipped", strangers, "that the topology lacks"))
    if complete and (absent := known - health.listed):
        notes.append(_about("counted as down", absent, "of the topology that it does not list"))
        failed |= absent
    echo_notes(path, notes)
    return Health(health.listed, failed, health.draining, health.busy)


def _about(verb: str, nodes: frozenset[str], which: str) -> str:
    return f"{verb} {counted(len(nodes), 'node')} {which}, such as {quote(min(nodes))}"


def _scheduler(
    topology: Topology,
    policy: Policy,
    windows: Mapping[str, float],
    *,
    down: set[str],
    drained: set[str],
    busy: set[str],
    borrowed: set[str],
) -> Scheduler:
    def in_order(nodes: Iterable[str], wanted: set[str]) -> list[str]:
        return [node for node in nodes if node in wanted]

    scheduler = Scheduler(topology, policy)
    scheduler.fail(*in_order(topology.nodes, down))
    busy, borrowed = busy - down, borrowed - down
    for rack, nodes in topology.racks.items():
        if held := in_order(nodes, busy):
            name = f"busy {rack}"[-200:] + f" {len(scheduler.jobs)}"
            scheduler.adopt(Job(name, len(held), slice_size=len(held), managed=False), held)
    for node in in_order(topology.nodes, borrowed):
        scheduler.adopt(Job(node, 1, preemptible=True), [node])
    scheduler.drain(*in_order(topology.nodes, drained))
    for at in sorted(set(windows.values())):
        scheduler.drain(*sorted(node for node in windows if windows[node] == at), at=at)
    return scheduler
