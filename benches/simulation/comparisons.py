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
from pathlib import Path
from statistics import fmean, stdev

from rackslice import simulate

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "results.md"
DATA = Path(os.environ.get("RACKSLICE_DATA", ROOT.parent / "shared" / "data"))

TRACE = {"trace": DATA / "faults" / "infinitehbd.json", "nodes": 400}
ON_TRACE = {"runs": 40, "fleet": {"racks": 22}, "faults": TRACE}
ELASTIC = {
    "elastic": {"preset": "spares", "elastic": True, "title": "16+2, elastic"},
    "elastic-lending": {"elastic": True, "title": "16+2, elastic, with lending"},
}
LADDER = {
    "policies": ["whole-racks", "best-fit", "swap-only", "spares", "lending", *ELASTIC, "full"],
    "policy": ELASTIC,
}
# Every policy but the last two keeps two spares a rack, and all backfill.
QUEUES = {
    "policies": ["slurm", "spares", "defrag", "blind", "full", "no-reserve"],
    "policy": {
        "slurm": {"spares": 2},
        "spares": {"title": "rackslice"},
        "defrag": {"title": "rackslice, defragmenting", "defrag": True},
        "blind": {"spares": 2},
        "no-reserve": {"preset": "slurm", "title": "Slurm's rule with no reserve"},
    },
}


def mean(policy, *buckets):
    return sum(policy["percent"][bucket]["mean"] for bucket in buckets)


def wait(policy, percentile):
    """Of the largest jobs, in hours."""
    return f"{policy['waits'][-1]['percentiles_s'][percentile] / 3600:,.1f}"


COLUMNS: dict[str, Callable[[dict], str]] = {
    "protected": lambda p: "{mean:.2f} ±{stdev:.2f}".format(**p["percent"]["protected"]),
    "borrowed": lambda p: f"{mean(p, 'borrowed'):.2f}",
    "lost or restarting": lambda p: f"{mean(p, 'lost', 'restarting'):.2f}",
    "stranded": lambda p: f"{mean(p, 'stranded'):.2f}",
    "time stalled": lambda p: f"{p['stall_percent']['mean']:.3f}",
    "idle, of healthy": lambda p: (
        f"{100 * mean(p, 'reserve', 'stranded', 'no_demand') / (100 - mean(p, 'down')):.2f}"
    ),
    "occupancy": lambda p: f"{100 * mean(p, 'protected') / (100 - mean(p, 'reserve', 'down')):.2f}",
    "evictions": lambda p: f"{p['counts']['evictions']:,.0f}",
    "borrowers' lost GPU-h": lambda p: f"{p['borrower_lost_gpu_hours']:,.0f}",
    "defragmenting moves": lambda p: f"{p['counts']['defrag_moves']:,.0f}",
    "largest jobs' median wait, h": lambda p: wait(p, 50),
    "p95, h": lambda p: wait(p, 95),
}
WORK = ("protected", "borrowed", "lost or restarting", "time stalled", "idle, of healthy")
LENDING = (*WORK, "evictions", "borrowers' lost GPU-h")
PACKING = ("protected", "occupancy", "stranded", "lost or restarting", "defragmenting moves")
WAITING = (*PACKING, "largest jobs' median wait, h", "p95, h")


def markdown(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def table(scenario, columns):
    policies = simulate(scenario)["policies"]
    rows = [[p["title"], *(COLUMNS[column](p) for column in columns)] for p in policies]
    return markdown(["policy", *columns], rows)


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
        runs = 2 if rows else 8
        scenario = {"preset": "pooling", "days": 90, "runs": runs, "jobs": {"mix": mix}}
        policies = simulate(scenario)["policies"]
        cells = (COLUMNS[column](p) for column in ("protected", "time stalled") for p in policies)
        rows.append([label, *cells])
    header = ["protected, 2 spares", "pooled", "time stalled, 2 spares", "pooled"]
    return markdown(["node-hours by job size", *header], rows)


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
            work = _change([mean(b, "protected") - mean(a, "protected") for a, b in pairs], 3)
            rows.append([label, name, fewer, work])
    return markdown(["workload", "heuristic", "interruptions, %", "protected work, points"], rows)


def _change(differences, digits):
    error = stdev(differences) / len(differences) ** 0.5
    return f"{fmean(differences):+.{digits}f} ±{error:.{digits}f}"


PHILLY = {"trace": DATA / "jobs" / "philly.csv"}
THETA = {"trace": DATA / "jobs" / "theta-2022.swf", "scale": 0.125}
KALOS = {"sizes": DATA / "jobs" / "kalos-sizes.csv", "backlog": 64}

RIVALS = {
    "seed": 1000,
    "policies": ["slurm", "best-fit", "full", "no-reserve", "auto"],
    "policy": {"no-reserve": {"preset": "full", "spares": 0, "standby": 0}},
}
SATURATED = {"preset": "mixed", "days": 20, "runs": 2, "fleet": {"racks": 40}}
BACKLOG = {"backlog": 64}
SMALL = {"mix": [{"nodes": nodes, "weight": 8 // nodes} for nodes in (1, 2, 4, 8)], **BACKLOG}
RELIABLE = {"mtbf_h": 60_000, "repair_h": 24, "rack_mtbf_h": "none"}
RIGID = {
    name: {"preset": name, **fields, "elastic": False}
    for name, fields in ({"full": {}, "auto": {}} | RIVALS["policy"]).items()
}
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
        "policy": RIGID,
    },
}


def automatic():
    rows = []
    for label, scenario in FLEETS.items():
        policies = simulate(RIVALS | scenario)["policies"]
        cells = (f"{mean(p, 'protected'):.2f} / {COLUMNS['time stalled'](p)}" for p in policies)
        rows.append([label, *cells])
    return markdown(["workload", "slurm", "best-fit", "full", "full, no reserve", "auto"], rows)


TABLES: dict[str, Callable[[], str]] = {
    "endless": lambda: table({**ON_TRACE, **LADDER}, WORK),
    "no-borrowers": lambda: table({**ON_TRACE, **LADDER, "borrowers": {"demand": "none"}}, WORK),
    "philly": lambda: table({**ON_TRACE, **LADDER, "runs": 2, "borrowers": PHILLY}, LENDING),
    "large-fleet": lambda: table({"preset": "large-fleet", "days": 90, **LADDER}, WORK),
    "demand": demand,
    "pooling": pooling,
    "shared-fleet": lambda: table({"preset": "shared-fleet", "runs": 2}, PACKING),
    "theta": lambda: table({"runs": 4, "fleet": {"racks": 34}, "jobs": THETA, **QUEUES}, WAITING),
    "kalos": lambda: table({"runs": 2, "days": 20, "jobs": KALOS, **QUEUES}, PACKING),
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
