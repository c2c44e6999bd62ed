"""The workloads that do not run whole, as an adapter's `status` command shows them."""

from collections.abc import Collection
from datetime import UTC, datetime

import click

from rackslice._cli.output import echo_table
from rackslice._reconcile.status import Idle


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def idle_data(idle: Collection[Idle]) -> list[dict[str, str]]:
    """The oldest first."""
    ordered = sorted(idle, key=lambda it: (it.since, it.name))
    return [
        {"name": it.name, "state": it.state, "since": moment(it.since), "why": it.why}
        for it in ordered
    ]


def echo_idle(idle: Collection[Idle]) -> None:
    if idle:
        click.echo()
        rows = [list(it.values()) for it in idle_data(idle)]
        echo_table(("held up", "state", "since", "why"), rows, figures=False)
