"""The `--report` option of `simulate` and `plan`."""

from pathlib import Path

import click

from rackslice._report import require_plotting


def _check(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    # Before the work, which may take minutes.
    if path is not None:
        require_plotting()
        if not path.name or not path.parent.is_dir():
            raise click.BadParameter(f"{str(path)!r} is not a file in an existing folder")
    return path


report_option = click.option(
    "--report",
    type=click.Path(dir_okay=False, readable=False, writable=True, path_type=Path),
    callback=_check,
    help="Also write a self-contained HTML page with charts. Needs the `report` extra.",
)
