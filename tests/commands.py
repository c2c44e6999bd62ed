"""The command line in this process, which spares a test the start of an interpreter."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from rackslice._cli import main


def run(*arguments, status=0):
    """Everything that `rackslice` does, down to its exit status."""
    command = ["rackslice", *map(str, arguments)]
    with (
        patch.object(sys, "argv", command),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert ended.value.code == status, stdout.getvalue() + stderr.getvalue()
    return CompletedProcess(command, status, stdout.getvalue(), stderr.getvalue())


def error_of(*arguments, status=2):
    """The one line with which the command fails."""
    result = run(*arguments, status=status)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1), result
    return result.stderr
