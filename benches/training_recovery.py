"""How long real training stops when a node dies or freezes and nobody tells the host.

Run as root, after .ci/install-torch, from the top of the repository:

    python -m benches.training_recovery
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from rackslice import Job
from tests.training.site import Site, why_unavailable

WAYS = {
    "replica": "inside the process",
    "warm": "the same, with warm spares",
    "restart": "workers restarted",
}
FAULTS = {
    "rank 0 killed": ("kill", 0),
    "rank 2 killed": ("kill", 2),
    "rank 1 frozen": ("freeze", 1),
}


def measure(site, fault, rank):
    """Seconds from the fault to the swap, to the replacement's launcher, and to the next step."""
    node = site.scheduler.nodes_of("train")[rank]
    # The host believes ranks that have reported for a while.
    settled = time.time() + 4
    site.until(lambda: time.time() > settled, "the reports")
    start = time.time()
    getattr(site, fault)("train", node)
    site.until(lambda: node not in site.scheduler.nodes_of("train"), "the swap")
    swapped = time.time()
    report = site.path("train", site.scheduler.nodes_of("train")[rank], "report")
    site.until(report.exists, "the launcher")
    launched = time.time()
    generation = site.trains("train")[0]["generation"]
    stepped = min(note["at"] for note in site.steps("train") if note["generation"] == generation)
    return swapped - start, launched - start, stepped - start


def trial(way):
    """One job of four ranks, which meets each fault in turn."""
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), "ab", 4, spares=2) as site:
        site.warm_spares = way == "warm"
        script = "restart" if way == "restart" else "replica"
        site.train(Job("train", 4, slice_size=2), script, silent_after_s=None)
        site.trains("train")
        return {name: measure(site, *fault) for name, fault in FAULTS.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--way", choices=WAYS, action="append")
    arguments = parser.parse_args()
    if reason := why_unavailable():
        parser.exit(1, f"{reason}\n")
    print("| recovery | fault | swap | new launcher | next step | slowest |")
    print("|---|---|--:|--:|--:|--:|")
    for way in arguments.way or WAYS:
        label = WAYS[way]
        trials = [trial(way) for _ in range(arguments.runs)]
        for fault in FAULTS:
            columns = list(zip(*(each[fault] for each in trials), strict=True))
            seconds = [*map(statistics.median, columns), max(columns[-1])]
            print(f"| {label} | {fault} |", *(f"{each:.1f} s |" for each in seconds), flush=True)
    print(f"\nMedians of {arguments.runs}; {os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}.")


if __name__ == "__main__":
    main()
