"""Run the comparisons of docs/results.md and rewrite its tables.

    python benches/simulation/comparisons.py [NAME ...]

Each table stands between `<!-- NAME -->` and `<!-- end -->`. RACKSLICE_DATA names the folder of
the traces, which docs/testing.md lists.
"""

import os
import re
import sys
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path

from rackslice import simulate

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "results.md"
DATA = Path(os.environ.get("RACKSLICE_DATA", ROOT.parent / "shared" / "data"))

TRACE = {"trace": DATA / "faults" / "infinitehbd.json", "nodes": 400}
ON_TRACE = {"runs": 40, "fleet": {"racks": 22}, "faults": TRACE}
RELIABLE = {"mtbf_h": 60_000, "repair_h": 24, "rack_mtbf_h": "none"}
LARGE = {"runs": 2, "days": 90, "fleet": {"racks": 1400}, "training": {"jobs": 22}}
TRAINING_FLEETS = {"trace": ON_TRACE, "large": LARGE}
NO_BORROWERS = {"borrowers": {"demand": "none"}}
ELASTIC = {"elastic": True}
LADDER = {
    "whole racks, elastic": {"preset": "whole-racks", **ELASTIC},
    "Slurm's rule": {"preset": "slurm"},
    "best fit": {"preset": "best-fit"},
    "best fit, elastic": {"preset": "best-fit", **ELASTIC},
    "rackslice, swaps only, spares idle": {"preset": "swap-only"},
    "rackslice, spares idle": {"preset": "spares"},
    "rackslice": {"preset": "lending"},
    "rackslice, elastic": {"preset": "auto", **ELASTIC},
}


def run(scenario, *policies):
    """Each policy is a `[policy.NAME]` table."""
    tables = {f"policy-{index}": policy for index, policy in enumerate(policies)}
    return simulate({**scenario, "policies": list(tables), "policy": tables})["policies"]


@cache
def at_its_best(fleet, title):
    """The scenario whose jobs do the most work under this policy, and their size in words."""
    scenario, policy = TRAINING_FLEETS[fleet], LADDER[title]
    racks, training = scenario["fleet"]["racks"], scenario.get("training", {"jobs": 1})
    key, words = ("max_slices", "up to ") if policy.get("elastic") else ("slices", "")
    rack_share = 1 if policy["preset"] == "whole-racks" else 16 / 18
    tried = []

    def try_size(sized, size):
        tried.append((float(work(*run(sized | NO_BORROWERS, policy))), sized, size))

    # From the whole fleet down, until the jobs are too small to beat the best.
    for slices in range(-(-racks // training["jobs"]), 0, -1):
        if any(done > 100 * rack_share * slices * training["jobs"] / racks for done, *_ in tried):
            break
        try_size(scenario | {"training": training | {key: slices}}, f"{words}{slices}")
    # The planner's jobs need not all be of one size.
    try_size(scenario, "as planned")
    return max(tried, key=lambda each: each[0])[1:]


def mean(policy, *buckets):
    return sum(policy["percent"][bucket]["mean"] for bucket in buckets)


COLUMNS: dict[str, Callable[[dict], str]] = {
    "protected": lambda p: "{mean:.2f} ±{stdev:.2f}".format(**p["percent"]["protected"]),
    "borrowed": lambda p: f"{mean(p, 'borrowed'):.2f}",
    "lost or restarting": lambda p: f"{mean(p, 'lost', 'restarting'):.2f}",
    "time stalled": lambda p: f"{p['stall_percent']['mean']:.3f}",
}


def markdown(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def work(policy):
    return f"{mean(policy, 'protected'):.2f}"


def work_and_stall(policy):
    return f"{work(policy)} / {COLUMNS['time stalled'](policy)}"


def on_the_trace():
    rows = []
    for title, policy in LADDER.items():
        scenario, size = at_its_best("trace", title)
        (result,) = run(scenario, policy)
        rows.append([title, size, *(show(result) for show in COLUMNS.values())])
    return markdown(["policy", "slices a job", *COLUMNS], rows)


def deciding_costs():
    changes = {
        "the defaults": {},
        "`requeue_s = 0`": {"requeue_s": 0},
        "`requeue_s = 1800`": {"requeue_s": 1800},
        "`restart_s = 1800`": {"restart_s": 1800},
        "`checkpoint_s = 300`": {"checkpoint_s": 300},
    }
    rivals = list(product(TRAINING_FLEETS, ("best fit, elastic", "rackslice, elastic")))
    rows = []
    for label, costs in changes.items():
        change = NO_BORROWERS | {"costs": costs}
        results = (run(at_its_best(*each)[0] | change, LADDER[each[1]])[0] for each in rivals)
        rows.append([label, *map(work, results)])
    header = ["22 racks: best fit", "rackslice", "1,400 racks: best fit", "rackslice"]
    return markdown(["costs", *header], rows)


def reliability():
    rates = RELIABLE, {"mtbf_h": 9_000, "repair_h": 24}, {}, {"mtbf_h": 2_650}
    whole, ours = LADDER["whole racks, elastic"], LADDER["rackslice, elastic"]
    policies = whole, LADDER["best fit, elastic"], ours, ours | {"slice_size": "rack"}
    sizes = {"training": {"min_slices": 1, "max_slices": 22}}
    rows = []
    for faults in rates:
        results = run(ON_TRACE | NO_BORROWERS | sizes | {"faults": faults}, *policies)
        rows.append([f"{mean(results[0], 'down'):.2f}", *map(work, results)])
    header = [
        "whole racks",
        "best fit, slices of 16",
        "rackslice, slices of 16",
        "rackslice, of 18",
    ]
    return markdown(["down", *header], rows)


def shared_fleet():
    scenario = {"preset": "shared-fleet", "runs": 2, "days": 30}
    strict = simulate(scenario)["policies"]
    backfill = {"policy": {policy["name"]: {"backfill": True} for policy in strict}}
    changes = {"costs": {"restart_s": 1800}}, backfill
    results = strict, *(simulate(scenario | change)["policies"] for change in changes)
    rows = [[each[0]["title"], *map(work, each)] for each in zip(*results, strict=True)]
    return markdown(["policy", "strict queue", "the same, `restart_s = 1800`", "backfill"], rows)


KALOS = {"sizes": DATA / "jobs" / "kalos-sizes.csv", "backlog": 64}

RIVALS = {
    "slurm": {"preset": "slurm"},
    "best-fit": {"preset": "best-fit"},
    "best-fit, free requeue": {"preset": "best-fit", "costs": {"requeue_s": 0}},
    "full": {"preset": "full"},
    "full, no reserve": {"preset": "full", "spares": 0, "standby": 0},
    "auto": {"preset": "auto"},
}
SATURATED = {"preset": "mixed", "days": 20, "runs": 2, "fleet": {"racks": 40}}
BACKLOG = {"backlog": 64}
SMALL = {"mix": [{"nodes": nodes, "weight": 8 // nodes} for nodes in (1, 2, 4, 8)], **BACKLOG}
FLEETS = {
    "one large job, real trace": ON_TRACE,
    "mixed jobs": {**SATURATED, "jobs": BACKLOG},
    "mixed jobs, 0.04% down": {**SATURATED, "jobs": BACKLOG, "faults": RELIABLE},
    "Kalos's sizes": {"runs": 2, "days": 20, "jobs": KALOS},
    "a rigid job of 768 nodes, and small ones": {
        "days": 30,
        "runs": 12,
        "training": {"jobs": 1, "slices": 48},
        "jobs": SMALL,
    },
}


def automatic():
    rows = []
    for label, scenario in FLEETS.items():
        rigid = {"elastic": False} if "training" in scenario else {}
        policies = (policy | rigid for policy in RIVALS.values())
        rows.append([label, *map(work_and_stall, run(scenario | {"seed": 1000}, *policies))])
    return markdown(["workload", *RIVALS], rows)


TABLES: dict[str, Callable[[], str]] = {
    "endless": on_the_trace,
    "costs": deciding_costs,
    "reliability": reliability,
    "shared-fleet": shared_fleet,
    "automatic": automatic,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TABLES):
        sys.exit(f"no table is named {unknown.pop()!r}; choose from {', '.join(TABLES)}")
    for name in sys.argv[1:] or TABLES:
        text = TABLES[name]()
        print(f"{name}\n{text}", flush=True)
        place = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        PAGE.write_text(place.sub(text, PAGE.read_text(), count=1))
