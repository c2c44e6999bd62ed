"""The table of workloads in an adapter's `status` command."""

from collections.abc import Collection, Mapping
from typing import Any

import click

from rackslice._cli.output import echo_table


def echo_workloads(workloads: Collection[Mapping[str, Any]]) -> None:
    if workloads:
        click.echo()
        header = ("workload", "class", "priority", "state", "nodes", "racks", "spares")
        echo_table(header, [_row(workload) for workload in workloads])


def _row(workload: Mapping[str, Any]) -> list[str]:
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
