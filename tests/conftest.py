"""Fixtures that every test may use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def data():
    """The folder of outside traces and files, which are not part of the repository."""
    folder = Path(os.environ.get("RACKSLICE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"no outside data at {folder}; set RACKSLICE_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Run the real command line. No run may end in a traceback."""

    def run(*arguments, ok=True, **options):
        command = [sys.executable, "-m", "rackslice", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode == 0) == ok, result.stdout + result.stderr
        return result

    return run
