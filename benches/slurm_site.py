"""The adapter on a busy Slurm at its default pace, beside Slurm alone.

Run as root, after .ci/install-slurm, from the top of the repository:

    python -m benches.slurm_site
"""

import argparse
import json
import random
import re
import statistics
import tempfile
import time
from pathlib import Path

from tests.slurm.cluster import CURRENT, Cluster, wait_for, why_unavailable
from tests.slurm.scene import Scene, spares_of

_IDLE_S = 60
# Each kind of job in the batch: how many there are, and what they ask for.
_KINDS = (
    (2, "-N32 --segment=16 --exclusive"),
    (6, "-N16 --exclusive"),
    (6, "-N8 --exclusive"),
    (6, "-N4 --exclusive"),
    (8, "-N1 --exclusive"),
    (6, "--gpus=2"),
    (6, "-N1 --exclusive -p borrow"),
)


def recovery(scene, trial):
    """A 48-node job loses a node, with a borrower on each spare and 40 other jobs pending."""
    scene.start_adapter()
    job = scene.submit_training(48)
    before = scene.ranks(job, size=48)
    borrowers = scene.lend(spares_of(before))
    for _ in range(40):
        scene.sbatch("-N1", "--exclusive")
    rank, start = (3 + 11 * trial) % 48, time.time()
    scene.set_nodes("DOWN", before[rank])
    after = scene.ranks(job, 1, size=48)
    requeued = [node for node, it in borrowers.items() if scene.field(it, "RestartCnt") != "0"]
    return {
        # When the job's script had read its ranks, and called srun.
        "seconds": (scene.cluster.folder / f"ranks-{job}-1").stat().st_mtime - start,
        "ranks_kept": sum(old == new for old, new in zip(before, after, strict=True)),
        "only_that_borrower": requeued == [after[rank]],
    }


def batch(scene, trial, policy):
    """Forty jobs of two accounts, each of 20 to 40 s, from the first submission to the last end."""
    chance = random.Random(trial)
    jobs = [options.split() for count, options in _KINDS for _ in range(count)]
    chance.shuffle(jobs)
    if policy:
        scene.start_adapter(f"--policy={policy}")
        wait_for(scene.reservations, "the adapter to start")
    opt_in = ["--hold", "--comment=rackslice"] if policy else []
    start = time.time()
    for options in jobs:
        account, seconds = chance.choice(("rich", "poor")), chance.randint(20, 40)
        scene.run("sbatch", *opt_in, *options, "-A", account, "-t1", f"--wrap=sleep {seconds}")
    while scene.run("squeue", "-h"):
        time.sleep(0.5)
    return {"seconds": time.time() - start}


def idle(scene, _):
    """The calls that slurmctld gets once nothing has happened for two minutes."""
    scene.start_adapter()
    scene.nodes(scene.submit("-N48", *scene.segment()))
    time.sleep(2 * _IDLE_S)
    scene.run("sdiag", "--reset")
    time.sleep(_IDLE_S)
    calls = re.findall(r"(REQUEST_\w+) +\( *[0-9]+\) count:([0-9]+)", scene.run("sdiag"))
    return {name: int(count) for name, count in calls}


def measure(version, trial_of, trials):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Cluster(version, folder / "cluster", extra_conf="", accounting=True) as cluster:
            cluster.add_accounts({"rich": 90, "poor": 10})
            for trial in range(trials):
                with Scene(cluster, folder) as scene:
                    yield trial_of(scene, trial)


CASES = {
    "recovery": recovery,
    "batch-alone": lambda scene, trial: batch(scene, trial, None),
    "batch-lending": lambda scene, trial: batch(scene, trial, "lending"),
    "batch-auto": lambda scene, trial: batch(scene, trial, "auto"),
    "idle": idle,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slurm", choices=CURRENT, action="append", help="by default, both")
    parser.add_argument("--case", choices=CASES, action="append", help="by default, all")
    parser.add_argument("--trials", type=int, default=3)
    options = parser.parse_args()
    for version in options.slurm or CURRENT:
        if reason := why_unavailable(version):
            parser.exit(1, f"{reason}\n")
        for case in options.case or CASES:
            trials = list(measure(version, CASES[case], options.trials))
            seconds = [trial["seconds"] for trial in trials if "seconds" in trial]
            median = {"median_s": statistics.median(seconds)} if seconds else {}
            print(
                json.dumps({"slurm": version, "case": case, **median, "trials": trials}), flush=True
            )


if __name__ == "__main__":
    main()
