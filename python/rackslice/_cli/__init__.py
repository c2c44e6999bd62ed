"""The `rackslice` command. Each subcommand is the `command` of the module with its name."""

import os
import sys
from importlib import import_module

import click

from rackslice import RacksliceError, __version__
from rackslice._printable import printable

_COMMANDS = ("simulate", "plan", "place", "show", "bench", "kube", "slurm")


class _Commands(click.Group):
    """Imports a subcommand only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"rackslice._cli.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rackslice")
def cli() -> None:
    """Place slices on rack-scale GPU fleets, and compare the policies for doing so."""


def main() -> None:
    """Run the command line. Every expected failure is one line on standard error."""
    try:
        status = cli.main(prog_name="rackslice", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 130)
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Keep the interpreter's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except RacksliceError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    else:
        sys.exit(status if isinstance(status, int) else 0)


def _fail(message: str, status: int) -> None:
    click.echo(f"rackslice: {printable(message)}", err=True)
    sys.exit(status)
