"""`rackslice show`: a fleet's racks, and how many slices still fit."""

import click

from rackslice._cli.fleet_state import fleet_state_options, slice_size_option
from rackslice._cli.output import echo_json, json_option
from rackslice._core import Scheduler


@click.command("show", short_help="Draw the racks, and say how many slices still fit.")
@fleet_state_options
@slice_size_option
@json_option
def command(scheduler: Scheduler, slice_size: int, as_json: bool) -> None:
    """Draw each rack with one character to a node, and say how many slices still fit.

    A rack that has room for N more slices is marked +N.
    """
    from rackslice._cli.rackmap import echo_rack_map, rack_map_data

    if as_json:
        echo_json(rack_map_data(scheduler, slice_size))
    else:
        echo_rack_map(scheduler, slice_size)
