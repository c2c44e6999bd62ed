"""Guards the hot paths and the bad states with instruction counts, which do not vary with load.

Run `python -m benches.speed.instructions`. It runs the installed extension under Valgrind's
callgrind, so the counts cover the core, the bindings and the interpreter's share of each call.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from benches.speed.hot import BAD_STATE_LOOPS
from benches.speed.native import ROOT
from rackslice._bench.timing import BenchmarkError, require, require_release_build
from rackslice._cli.output import echo_table


class Guard(NamedTuple):
    heading: str
    small: int
    large: int
    growth_limit: float
    """How much dearer a call may be on the large fleet. A scan would cost far more."""


CALM = Guard("instructions a call", 56, 5_600, 1.5)
BAD_STATE = Guard("in a bad state", 256, 2_560, 3)

BUDGETS = {
    "pair": 4_800,
    "place-16": 9_400,
    "place-256": 75_000,
    "swap": 7_200,
    "refuse": 4_200,
    "task": 3_200,
    "idle-cycle": 1_550,
    "stalled": 35_000,
    "shrunk": 25_000,
    "draining": 48_000,
    "useless-victims": 64_000,
    "queue-preempt-defrag": 2_000_000,
    "repairs": 43_000,
    "huge-job": 40_000,
    "huge-job-outage": 160_000,
    "mixed-outage": 106_000,
    "task-backlog": 15_500,
}
"""Instructions a call on x86-64, about a quarter above the count. Lower them after a gain.

An outage's budget is for each action that it returns.
"""

Counts = dict[tuple[str, int], int]


def guard_of(name: str) -> Guard:
    return BAD_STATE if name in BAD_STATE_LOOPS else CALM


def count(names: list[str], fleet_sizes: list[int], folder: Path) -> Counts:
    """Instructions a call, by hot path and racks. Each one's profile is left in `folder`."""
    if not shutil.which("valgrind"):
        raise BenchmarkError("`valgrind` is not on PATH")
    cases = [(name, racks) for racks in fleet_sizes for name in names]
    # Each call of getppid, which the program makes around each loop, ends a numbered profile.
    command = ["valgrind", "--quiet", "--tool=callgrind", "--dump-before=getppid"]
    command += [f"--callgrind-out-file={folder}/part", sys.executable, "-m", "benches.speed.hot"]
    command += [f"{name}:{racks}" for name, racks in cases]
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    process = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE)
    require(process.returncode == 0, "the hot paths to run under callgrind")
    counts = {}
    for index, (case, calls) in enumerate(zip(cases, process.stdout.split(), strict=True)):
        profile = (folder / f"part.{2 * index + 2}").read_text()
        # callgrind_annotate takes a call that began before the profile for its caller's own work.
        (folder / "{}-{}.out".format(*case)).write_text(profile.replace("calls=0 ", "calls=1 "))
        total = re.search(r"^totals: (\d+)", profile, re.MULTILINE)
        counts[case] = int(total[1]) // int(calls)
    for leftover in folder.glob("part*"):
        leftover.unlink()
    return counts


def faults(counts: Counts, machine: str) -> Iterator[str]:
    for (name, racks), instructions in counts.items():
        if machine == "x86_64" and instructions > BUDGETS[name]:
            yield f"{name} on {racks} racks takes {instructions} instructions, over {BUDGETS[name]}"
        guard = guard_of(name)
        growth = instructions / counts.get((name, guard.small), instructions)
        if growth > guard.growth_limit:
            yield f"{name} costs {growth:.1f} times as much on {racks} racks as on {guard.small}"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BUDGETS)))
@click.option(
    "-r", "--racks", multiple=True, type=click.IntRange(min=32), help="In place of the usual."
)
@click.option(
    "--profiles",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Keep each profile in this folder, for callgrind_annotate.",
)
def command(names: tuple[str, ...], racks: tuple[int, ...], profiles: Path | None) -> None:
    """Count the instructions of the hot paths; fail if one is over budget or grows with racks."""
    require_release_build()
    counts: Counts = {}
    for guard in (CALM, BAD_STATE):
        chosen = [name for name in names or BUDGETS if guard_of(name) is guard]
        if not chosen:
            continue
        sizes = list(racks or (guard.small, guard.large))
        with tempfile.TemporaryDirectory() as scratch:
            counts |= count(chosen, sizes, profiles or Path(scratch))
        echo_table(
            [guard.heading, *(f"{size:,} racks" for size in sizes), "budget"],
            [[n, *(f"{counts[n, size]:,}" for size in sizes), f"{BUDGETS[n]:,}"] for n in chosen],
        )
    if found := list(faults(counts, platform.machine())):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    try:
        command(prog_name="python -m benches.speed.instructions")
    except BenchmarkError as error:
        sys.exit(f"benches.speed.instructions: {error}")
