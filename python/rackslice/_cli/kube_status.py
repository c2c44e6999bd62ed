"""`rackslice kube status`: the stored state, for people or as JSON."""

import time

import click

from rackslice import InvalidValueError
from rackslice._cli.idle import echo_idle, idle_data
from rackslice._cli.output import echo_json
from rackslice._cli.rackmap import echo_rack_map, rack_map_data
from rackslice._cli.workloads import echo_workloads
from rackslice._kube.client.api import Api
from rackslice._kube.inquiry import held_up, leader_of
from rackslice._kube.store import Store
from rackslice._printable import printable
from rackslice._reconcile import status
from rackslice._reconcile.wording import brake_news


def echo_status(api: Api, namespace: str, pool: str, *, as_json: bool) -> None:
    store = Store(api, namespace, pool)
    state = store.load()
    if state is None:
        raise InvalidValueError(
            f"{store.title} does not exist: no controller has run with this --pool and --namespace"
        )
    workloads = status.workloads(state.scheduler, state.records)
    idle = held_up(api, pool) | status.unbound(state.records, time.time())
    idle |= status.explained(state.scheduler, state.records)
    leader = leader_of(api, namespace, pool)
    if as_json:
        more = {
            "workloads": workloads,
            "quarantined": sorted(state.quarantined),
            "held_up": idle_data(idle.values()),
            "braked": sorted(state.braked),
            "controller": {"alive": leader.is_alive, "message": leader.message},
        }
        echo_json({"pool": pool, "levels": state.levels, **rack_map_data(state.scheduler), **more})
        return
    echo_rack_map(state.scheduler)
    click.echo(printable(f"Controller: {leader.message}"))
    if state.braked:
        click.echo(printable(f"Brake: {brake_news(state.braked)}"))
    if state.quarantined:
        click.echo(printable(f"Quarantined: {', '.join(sorted(state.quarantined))}"))
    echo_workloads(workloads)
    echo_idle(idle.values())
