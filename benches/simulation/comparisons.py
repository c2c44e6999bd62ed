"""Run the comparisons of docs/results.md and rewrite its tables.

    python benches/simulation/comparisons.py [NAME ...]

Each table stands between `<!-- NAME -->` and `<!-- end -->`. The outside data is looked for in
RACKSLICE_DATA, or else in ../shared/data.
"""

import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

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


def wait(policy, percentile):
    """Of the largest jobs, in hours."""
    return f"{policy['waits'][-1]['percentiles_s'][percentile] / 3600:,.1f}"


COLUMNS: dict[str, Callable[[dict], str]] = {
    "protected": lambda p: "{mean:.2f} ±{stdev:.2f}".format(**p["percent"]["protected"]),
    "borrowed": lambda p: f"{mean(p, 'borrowed'):.2f}",
    "lost or restarting": lambda p: f"{mean(p, 'lost', 'restarting'):.2f}",
    "time stalled": lambda p: f"{p['stall_percent']['mean']:.3f}",
    "idle": lambda p: f"{mean(p, 'reserve', 'stranded', 'no_demand'):.2f}",
    "evictions": lambda p: f"{p['counts']['evictions']:,.0f}",
    "borrowers' lost GPU-h": lambda p: f"{p['borrower_lost_gpu_hours']:,.0f}",
    "largest jobs' median wait, h": lambda p: wait(p, 50),
    "p95, h": lambda p: wait(p, 95),
}
WORK = ("protected", "borrowed", "lost or restarting", "time stalled")
LENDING = ("protected", "borrowed", "idle", "evictions", "borrowers' lost GPU-h")
WAITING = ("protected", "lost or restarting", "largest jobs' median wait, h", "p95, h")


def markdown(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def cells(policy, columns):
    return [COLUMNS[column](policy) for column in columns]


def work(policy):
    return f"{mean(policy, 'protected'):.2f}"


def work_and_stall(policy):
    return f"{work(policy)} / {COLUMNS['time stalled'](policy)}"


def ladder(fleet, columns, titles=LADDER, **changes):
    rows = []
    for title in titles:
        scenario, size = at_its_best(fleet, title)
        rows.append([title, size, *cells(*run(scenario | changes, LADDER[title]), columns)])
    return markdown(["policy", "slices a job", *columns], rows)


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


def theta():
    names = ["slurm", "best-fit", "auto", "full", "blind"]
    results = simulate({"runs": 4, "fleet": {"racks": 34}, "jobs": THETA, "policies": names})
    rows = [[policy["title"], *cells(policy, WAITING)] for policy in results["policies"]]
    return markdown(["policy", *WAITING], rows)


def demand():
    rows = []
    for share in (0, 0.02, 0.05, 0.1, 0.2, 1):
        scenario = {**ON_TRACE, "borrowers": {"demand": share}, "policies": ["spares", "lending"]}
        kept, lent = simulate(scenario)["policies"]
        cost = mean(lent, "protected") - mean(kept, "protected")
        borrowed = (f"{mean(policy, 'borrowed'):.2f}" for policy in (kept, lent))
        rows.append([f"{share:.0%}", *borrowed, f"{cost:+.2f}"])
    return markdown(["demand", "borrowed, reserve kept", "reserve lent", "protected work"], rows)


def pooling():
    mixes = {
        "half 1; half 4, 8, 16": {1: 48, 4: 4, 8: 2, 16: 1},
        "a quarter each: 1, 4, 8, 16": {1: 16, 4: 4, 8: 2, 16: 1},
        "only 8": {8: 1},
        "only 16": {16: 1},
    }
    rows = []
    for label, weights in mixes.items():
        mix = [{"nodes": nodes, "weight": weight} for nodes, weight in weights.items()]
        scenario = {"preset": "pooling", "days": 90, "runs": 2, "jobs": {"mix": mix}}
        names = ["two-spares", "pooled", "slurm", "auto"]
        rows.append(
            [label, *map(work_and_stall, simulate(scenario | {"policies": names})["policies"])]
        )
    return markdown(["node-hours by job size", "two spares", "pooled", "slurm", "auto"], rows)


def ablation():
    """Paired by seed. The other tables use seeds below 100, so these were not looked at before."""
    heuristics = {
        "neither": {"probation_s": 0, "repeat_failures": "none"},
        "probation": {"repeat_failures": "none"},
        "repeat offenders": {"probation_s": 0},
        "both": {},
    }
    mixed = {"preset": "mixed", "days": 349, "fleet": {"racks": 22}, "jobs": {"median_s": 40_000}}
    workloads = {
        "20 slices, trace": (ON_TRACE, "lending", 200),
        "elastic, trace": (ON_TRACE, "full", 200),
        "elastic, generator": ({"fleet": {"racks": 22}}, "full", 200),
        "mixed jobs, trace": ({**mixed, "faults": TRACE}, "lending", 40),
    }
    rows = []
    for label, (scenario, preset, seeds) in workloads.items():
        policy = {name: {"preset": preset, **fields} for name, fields in heuristics.items()}
        scenario = {**scenario, "runs": 1, "policies": list(policy), "policy": policy}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            each = [{**scenario, "seed": seed} for seed in range(10_000, 10_000 + seeds)]
            runs = [result["policies"] for result in pool.map(simulate, each)]
        for index, name in list(enumerate(heuristics))[1:]:
            pairs = [(run[0], run[index]) for run in runs]
            stops = [[policy["counts"]["interruptions"] for policy in pair] for pair in pairs]
            usual = fmean(without for without, _ in stops)
            fewer = _change([100 * (with_it - without) / usual for without, with_it in stops], 1)
            gain = _change([mean(b, "protected") - mean(a, "protected") for a, b in pairs], 3)
            rows.append([label, name, fewer, gain])
    return markdown(["workload", "heuristic", "interruptions, %", "protected work, points"], rows)


def _change(differences, digits):
    error = stdev(differences) / len(differences) ** 0.5
    return f"{fmean(differences):+.{digits}f} ±{error:.{digits}f}"


PHILLY = {"trace": DATA / "jobs" / "philly.csv"}
THETA = {"trace": DATA / "jobs" / "theta-2022.swf", "scale": 0.125}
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


LENDERS = "best fit, elastic", "rackslice, spares idle", "rackslice", "rackslice, elastic"
TABLES: dict[str, Callable[[], str]] = {
    "endless": lambda: ladder("trace", WORK),
    "large-fleet": lambda: ladder("large", WORK),
    "costs": deciding_costs,
    "reliability": reliability,
    "philly": lambda: ladder("trace", LENDING, LENDERS, runs=2, borrowers=PHILLY),
    "demand": demand,
    "pooling": pooling,
    "shared-fleet": shared_fleet,
    "theta": theta,
    "automatic": automatic,
    "ablation": ablation,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TABLES):
        sys.exit(f"no table is named {unknown.pop()!r}; choose from {', '.join(TABLES)}")
    for name in sys.argv[1:] or TABLES:
        text = TABLES[name]()
        print(f"{name}\n{text}", flush=True)
        place = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        PAGE.write_text(place.sub(text, PAGE.read_text(), count=1))
