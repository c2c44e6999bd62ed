"""How long a 32-node job is stopped when a node goes down: the adapter beside Slurm's own requeue.

Run as root, after .ci/install-slurm, from the top of the repository:

    python -m benches.slurm_recovery
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.slurm.cluster import VERSIONS, Cluster, wait_for, why_unavailable
from tests.slurm.scene import Scene, rack_of, spares_of

WAYS = {
    "rackslice": "rackslice, a borrower on the spare",
    "requeue": "Slurm's requeue",
    "hurried": "Slurm's requeue, then StartTime=now",
}


def fail_a_node(scene, way, rank):
    """One trial. Slurm alone gets the easier case, in which every other node is idle."""
    job = scene.submit_training(
        32, *([] if way == "rackslice" else ["--comment=alone"]), real_steps=True
    )
    if way == "rackslice":
        scene.start_adapter()
    else:
        scene.run("scontrol", "release", job)
    before = scene.ranks(job)
    if way == "rackslice":
        scene.lend(spares_of(before))

    start = time.time()
    scene.set_nodes("DOWN", before[rank])
    if way == "hurried":
        wait_for(lambda: scene.field(job, "State") == "PENDING", "the requeue")
        scene.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    report = scene.cluster.folder / f"ranks-{job}-1"
    wait_for(report.exists, "the job to run again", timeout_s=600)
    after = scene.ranks(job, 1)
    racks = Counter(map(rack_of, after))
    return {
        "seconds": report.stat().st_mtime - start,  # When the last of the 32 tasks ran.
        "script_s": (scene.cluster.folder / f"hosts-{job}.txt").stat().st_mtime - start,
        "ranks_moved": sum(old != new for old, new in zip(before, after, strict=True)),
        "layout": " + ".join(map(str, sorted(racks.values(), reverse=True))),
    }


def measure(version, ways, trials):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # No SchedulerParameters: Slurm schedules at its default pace.
        with Cluster(version, folder / "cluster", extra_conf="") as cluster:
            for way in ways:
                results = []
                for trial in range(trials):
                    with Scene(cluster, folder) as scene:
                        results.append(fail_a_node(scene, way, rank=(3 + 7 * trial) % 32))
                yield {"slurm": version, "way": way, "trials": results}


def table_row(row):
    seconds, moved, layouts = (
        sorted(trial[key] for trial in row["trials"])
        for key in ("seconds", "ranks_moved", "layout")
    )
    return (
        f"| {row['slurm']} | {WAYS[row['way']]} "
        f"| {statistics.median(seconds):.1f} ({seconds[0]:.1f} to {seconds[-1]:.1f}) "
        f"| {statistics.median(moved):g} ({moved[0]} to {moved[-1]}) "
        f"| {', '.join(sorted(set(layouts)))} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slurm", choices=VERSIONS, action="append", help="by default, all")
    parser.add_argument("--way", choices=WAYS, action="append", help="by default, all")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--json", action="store_true", help="print every trial")
    options = parser.parse_args()
    if not options.json:
        print("| Slurm | Recovery | Seconds | Ranks on another node | Nodes by rack |")
        print("|---|---|---|---|---|")
    for version in options.slurm or VERSIONS:
        if reason := why_unavailable(version):
            parser.exit(1, f"{reason}\n")
        for row in measure(version, options.way or WAYS, options.trials):
            print(json.dumps(row) if options.json else table_row(row), flush=True)


if __name__ == "__main__":
    main()
