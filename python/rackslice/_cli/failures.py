"""The options with which `plan` and `simulate` describe failures, apart from a log's notation."""

import re

import click

from rackslice._cli.options import Decorator, option_group
from rackslice._planner import rates


def number_or_word(text: str) -> float | str:
    """The type of an option that takes both. Whoever uses the value checks it."""
    return float(text) if re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text) else text


def failure_options(*, rack_mtbf_h: str) -> Decorator:
    """`--fault-nodes` and the mean times. `rack_mtbf_h` is that option's default, in words."""
    return option_group(
        [
            click.option(
                "--fault-nodes",
                type=int,
                metavar="N",
                help="How many nodes the fault log covers. "
                "Leave out if it names the topology's nodes.",
            ),
            _hours("--mtbf-h", "A node's mean time up.", f"{rates.MTBF_H:.0f}"),
            _hours("--repair-h", "A node's mean time down.", f"{rates.REPAIR_H:g}"),
            click.option(
                "--rack-mtbf-h",
                type=number_or_word,
                metavar="HOURS|none",
                help=f"A whole rack's mean time up.  [default: {rack_mtbf_h}]",
            ),
            _hours("--rack-repair-h", "A whole rack's mean time down.", f"{rates.RACK_REPAIR_H:g}"),
        ]
    )


def _hours(flag: str, what: str, default: str) -> Decorator:
    return click.option(flag, type=float, metavar="HOURS", help=f"{what}  [default: {default}]")
