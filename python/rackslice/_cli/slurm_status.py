"""`rackslice slurm status`: what the adapter last saw, for people or as JSON."""

import time
from pathlib import Path

import click

from rackslice._cli.idle import echo_idle, idle_data, moment
from rackslice._cli.output import echo_json
from rackslice._cli.rackmap import echo_rack_map, rack_map_data
from rackslice._cli.workloads import echo_workloads
from rackslice._slurm.status import read_status

_STALE_S = 300


def echo_status(state: Path, *, as_json: bool) -> None:
    status = read_status(state)
    if as_json:
        more = {"workloads": status.workloads, "held_up": idle_data(status.idle)}
        echo_json({"time": moment(status.time), **rack_map_data(status.scheduler), **more})
        return
    is_stale = time.time() - status.time > _STALE_S
    warning = ": the adapter has stopped since, or cannot reach Slurm" if is_stale else ""
    click.echo(f"As of {moment(status.time)}{warning}\n")
    echo_rack_map(status.scheduler)
    echo_workloads([each for each in status.workloads if each["state"] != "queued"])
    echo_idle(status.idle)
