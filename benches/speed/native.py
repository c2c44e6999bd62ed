"""Builds the benchmark programs that are not Python, and runs the Rust one."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from rackslice._bench.timing import BenchmarkError

ROOT = Path(__file__).resolve().parents[2]


def build(command: list[str], folder: Path) -> str:
    """Run a build tool, with its progress on standard error, and return its output."""
    if not shutil.which(command[0]):
        raise BenchmarkError(f"`{command[0]}` is not on PATH; install it or use --skip")
    process = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    if process.returncode:
        raise BenchmarkError(f"`{' '.join(command)}` failed in {folder}")
    return process.stdout


def rust_figures(fleet_sizes: Sequence[int]) -> list[dict]:
    """One record for each fleet, from the program in benches/rust."""
    command = ["cargo", "run", "--quiet", "--release", "--package", "rackslice-bench", "--"]
    output = build([*command, *map(str, fleet_sizes)], ROOT)
    return [json.loads(line) for line in output.splitlines()]
