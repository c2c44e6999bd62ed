"""Time a year of 128 racks and a million jobs, with faults, under each policy on one core.

python benches/simulation/speed.py
"""

import sys
import time

from rackslice import _core, simulate

# With this run time, a million jobs a year of the "mixed" sizes ask for 80% of the fleet.
YEAR = {
    "preset": "mixed",
    "days": 365,
    "runs": 1,
    "fleet": {"racks": 128},
    "jobs": {"load": 0.8, "median_s": 5100},
}

if __name__ == "__main__":
    if _core.DEBUG_BUILD:
        sys.exit("this is a debug build; use `maturin develop --release`")
    for name in sys.argv[1:] or ("slurm", "best-fit", "spares", "full", "blind"):
        started_s = time.perf_counter()
        (policy,) = simulate({**YEAR, "policies": [name]})["policies"]
        elapsed_s = time.perf_counter() - started_s
        jobs = policy["counts"]["jobs_finished"]
        print(f"{policy['title']:32}{jobs:12,.0f} jobs finished in {elapsed_s:5.1f} s")
