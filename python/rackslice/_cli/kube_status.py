"""`rackslice kube status`: the stored state, for people or as JSON."""

import click

from rackslice import InvalidValueError
from rackslice._cli.output import echo_json, echo_table
from rackslice._cli.rackmap import echo_rack_map, rack_map_data
from rackslice._kube.client import Json
from rackslice._kube.client.api import Api
from rackslice._kube.store import Store
from rackslice._printable import printable
from rackslice._reconcile import status


def echo_status(api: Api, namespace: str, pool: str, *, as_json: bool) -> None:
    store = Store(api, namespace, pool)
    state = store.load()
    if state is None:
        raise InvalidValueError(
            f"{store.title} does not exist: no controller has run with this --pool and --namespace"
        )
    workloads = status.workloads(state.scheduler, state.records)
    if as_json:
        more = {"workloads": workloads, "quarantined": sorted(state.quarantined)}
        echo_json({"pool": pool, "levels": state.levels, **rack_map_data(state.scheduler), **more})
        return
    echo_rack_map(state.scheduler)
    if state.quarantined:
        click.echo(printable(f"Quarantined: {', '.join(sorted(state.quarantined))}"))
    if workloads:
        click.echo()
        header = ("workload", "class", "priority", "state", "nodes", "racks", "spares")
        echo_table(header, [_row(workload) for workload in workloads])


def _row(workload: Json) -> list[str]:
    held = sum(node is not None for node in workload["nodes"])
    return [
        workload["name"],
        "protected" if workload["protected"] else "borrower",
        str(workload["priority"]),
        workload["state"],
        f"{workload['gpus']} GPU" if workload["gpus"] else f"{held}/{workload['size']}",
        str(len(workload["racks"])),
        str(len(workload["spares"])),
    ]
