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
    size = f"{held}/{workload['size']}"
    if gpus := workload["gpus"]:
        size = f"{gpus} GPU" if workload["size"] == 1 else f"{size} of {gpus} GPU"
    return [
        workload["name"],
        "protected" if workload["protected"] else "borrower",
        str(workload["priority"]),
        workload["state"],
        size,
        str(len(workload["racks"])),
        str(len(workload["spares"])),
    ]
