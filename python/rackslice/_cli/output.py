"""How every command prints: JSON and aligned tables."""

import json
from collections.abc import Sequence

import click

from rackslice._printable import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def echo_json(value: object) -> None:
    """Print strict JSON: a NaN is a bug, not a value."""
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def echo_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], *, figures: bool = True
) -> None:
    """Print a table whose first column is a label and whose others are figures, or else words."""
    from tabulate import tabulate  # Slow to import, and most commands print no table.

    # The header goes in as a row, since tabulate would widen every column around a heading.
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    sides = ["left", *["right" if figures else "left"] * (len(header) - 1)]
    click.echo(tabulate(lines, tablefmt="plain", colalign=sides, disable_numparse=True))
