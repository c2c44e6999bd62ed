"""How far the advice of `rackslice plan` is from the best that a search in the simulator finds.

    python benches/simulation/plan_advice.py [--racks N ...] [--faults NAME ...] [--slice-size N]

The advice is simulated as a user would: its policy goes to `simulate`, which sizes the jobs. The
search tries sizes of job from the whole fleet down, and at the best of them every count of spares,
under a policy with no standby of its own, so that no job of the search waits for admission. Both
run on the same seeds. RACKSLICE_DATA names the folder of the trace: see docs/testing.md.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import rackslice
from rackslice import Plan, Policy
from rackslice._simulation.check import filling, plan_scenario
from rackslice._simulation.results import PolicyResult
from rackslice._simulation.sweep import run_scenario

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("RACKSLICE_DATA", ROOT.parent / "shared" / "data"))

RATES: dict[str, dict[str, Any]] = {
    "0.04%": {"mtbf_h": 60_000, "repair_h": 24, "rack_mtbf_h": "none"},
    "0.5%": {"mtbf_h": 9_000, "repair_h": 24},
    "2.5%": {},
    "5%": {"mtbf_h": 2_650},
}
FAULTS: dict[str, dict[str, Any]] = {
    "trace": {"faults": DATA / "faults" / "infinitehbd.json", "fault_nodes": 400},
    **{f"fitted-{down}": {"fault_model": "fitted", **rates} for down, rates in RATES.items()},
    "independent-0.04%": {"fault_model": "independent", "mtbf_h": 60_000, "repair_h": 24},
    "independent-2%": {"fault_model": "independent", "mtbf_h": 6_517},
    "independent-5%": {"fault_model": "independent", "mtbf_h": 2_527},
}
RUNS = {22: 400, 128: 50, 1400: 5}
RISK = 0.01
# The planner samples the fitted generator with seed 0.
SEED = 1000


def simulated(plan: Plan, failures: dict[str, Any]) -> tuple[float, float]:
    """The protected work and the time stalled under the plan's policy, in percent."""
    names = {"faults": "trace", "fault_nodes": "nodes", "fault_model": "model"}
    policy = {
        key: "none" if value is None else value for key, value in plan.policy.to_dict().items()
    }
    scenario = {
        "seed": SEED,
        "runs": RUNS[plan.racks],
        "fleet": {"racks": plan.racks, "slice_size": plan.slice_size},
        "faults": {names.get(name, name): value for name, value in failures.items()},
        "borrowers": {"demand": "none"},
        "policies": ["planned"],
        "policy": {"planned": policy},
    }
    (result,) = rackslice.simulate(scenario)["policies"]
    return result["percent"]["protected"]["mean"], result["stall_percent"]["mean"]


def admitted(plan: Plan, failures: dict[str, Any], spares: int, standby: int) -> PolicyResult:
    """Jobs that leave this standby, and need not wait for the policy to admit them."""
    scenario = plan_scenario(plan, rackslice.Topology.nvl72(plan.racks), failures)
    policy = Policy(spares=spares, standby_slice_size=plan.slice_size)
    contenders = (filling(scenario, policy, plan.recommended.slices - standby),)
    scenario = replace(scenario, seed=SEED, runs=RUNS[plan.racks], contenders=contenders)
    return run_scenario(scenario).policies[0]


def search(plan: Plan, failures: dict[str, Any]) -> tuple[float, int, int]:
    """The most protected work, and the spares and the standby that gave it."""
    slices = plan.recommended.slices
    work: dict[tuple[int, int], float] = {}

    def work_of(spares: int, standby: int) -> float:
        if (spares, standby) not in work:
            result = admitted(plan, failures, spares, standby)
            work[spares, standby] = result.percent["protected"].mean
        return work[spares, standby]

    # From no standby up, until the jobs are too small to beat the best. Then closely around that.
    step, spares = max(slices // 140, 1), plan.recommended.spares
    for standby in range(0, slices, step):
        if 100 * (slices - standby) * plan.slice_size / plan.nodes < max(work.values(), default=0):
            break
        work_of(spares, standby)
    _, best = max(work, key=work.__getitem__)
    for standby in range(max(best - step, 0), min(best + step, slices), -(-step // 5)):
        work_of(spares, standby)
    _, best = max(work, key=work.__getitem__)
    # One spare more would cost every rack a slice.
    for fewer in range(spares):
        work_of(fewer, best)
    choice = max(work, key=work.__getitem__)
    return work[choice], *choice


def row(racks: int, name: str, slice_size: int) -> list[str]:
    failures = FAULTS[name]
    plan = rackslice.plan(racks, slice_size=slice_size, **failures)
    work, _ = simulated(plan, failures)
    best, spares, standby = search(plan, failures)
    careful = rackslice.plan(racks, slice_size=slice_size, risk=RISK, **failures)
    _, stalled = simulated(careful, failures)
    running = admitted(careful, failures, careful.policy.spares, careful.recommended.standby)
    return [
        f"{racks:,}",
        name,
        f"{plan.recommended.spares}, {plan.recommended.standby}",
        f"{work:.2f}",
        f"{spares}, {standby}",
        f"{best:.2f}",
        f"{best - work:.2f}",
        str(careful.recommended.standby),
        f"{stalled:.2f}",
        f"{running.stall_percent.mean:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--racks", nargs="+", type=int, choices=RUNS, default=RUNS)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS, metavar="NAME")
    parser.add_argument("--slice-size", type=int, default=16)
    arguments = parser.parse_args()
    header = ["racks", "faults", "advised spares, standby", "work", "best found", "work", "gap"]
    header += [f"standby at {RISK:.0%} risk", "time stalled", "once admitted"]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for racks in arguments.racks:
        for name in arguments.faults:
            print(f"| {' | '.join(row(racks, name, arguments.slice_size))} |", flush=True)


if __name__ == "__main__":
    main()
