"""`rackslice plan --check`: a plan's advice, and the choices beside it, tried in the simulator."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rackslice._core import Policy, Topology
from rackslice._errors import InvalidValueError
from rackslice._formats.text.source import counted
from rackslice._planner.rates import REPAIR_H
from rackslice._planner.result import Plan
from rackslice._planner.wording import Table, percent
from rackslice._simulation.contenders import Contender
from rackslice._simulation.faults import LONGEST_H, RATES
from rackslice._simulation.results import PolicyResult
from rackslice._simulation.scenario import Scenario, build_scenario
from rackslice._simulation.sweep import run_scenario
from rackslice._simulation.training import share

# A small fleet's year is mostly luck, so it gets more of them.
_RACK_YEARS = 5000
_MOST_YEARS = 200
_YEARS_A_RUN = 10
_LEAST_RUNS = 4
_NOTABLE_POINTS = 1.0


@dataclass(frozen=True)
class Trial:
    """One choice, simulated. Work is a percentage of the fleet's GPU-hours."""

    slice_size: int
    spares: int
    standby: int
    planned_percent: float
    running_percent: float
    """What `planned_percent` predicts: the work before restarts and lost progress are taken off."""
    protected_percent: float
    standard_error: float
    """Of `protected_percent`."""
    stall_percent: float


@dataclass(frozen=True)
class Check:
    """The trials. The first is the advice."""

    days: float
    runs: int
    trials: tuple[Trial, ...]
    agrees: bool
    """The advice is within a point of the best trial of its size, or stalls no more than the risk
    that was asked for, give or take two standard errors."""


def check_plan(
    plan: Plan,
    fleet: Topology | None,
    failures: Mapping[str, Any],
    progress: Callable[[float], None] | None = None,
) -> Check:
    """`failures` holds the arguments of `plan` that describe them."""
    if plan.zones > 1:
        raise InvalidValueError("`check` cannot be given with `zones`: the simulator has none")
    scenario = plan_scenario(plan, fleet, failures)
    years = min(max(_RACK_YEARS // plan.racks, _LEAST_RUNS), _MOST_YEARS)
    if scenario.faults.period is None:
        # A plan is for the long run, in which a job's one wait for admission counts for little.
        runs = max(years // _YEARS_A_RUN, _LEAST_RUNS)
        scenario = replace(scenario, runs=runs, days=365.0 * (years // runs))
    elif scenario.faults.is_random:
        scenario = replace(scenario, runs=years)
    layout, advised = plan._layouts[0], plan.recommended
    step = max(layout.slices // 200, 1)
    counts = [advised.standby + step * steps for steps in (0, -2, -1, 1, 2)]
    counts.append(layout.standby_for_most_work(plan.training_jobs))
    choices = [
        replace(
            advised,
            standby=count,
            free_standby=layout.free_standby(count),
            working_nodes=layout.working_nodes(count, plan.training_jobs),
        )
        for count in dict.fromkeys(counts)
        if count == advised.standby or 0 <= count < layout.slices
    ]
    if plan.best_slice_size != plan.slice_size:
        choices.append(plan.sizings[plan.best_slice_size])
    contenders = (
        filling(
            scenario,
            plan.policy.replace(
                spares=each.spares, standby=each.free_standby, standby_slice_size=each.slice_size
            ),
            each.slices - each.standby,
        )
        for each in choices
    )
    results = run_scenario(replace(scenario, contenders=tuple(contenders)), progress=progress)
    trials = tuple(
        Trial(
            slice_size=choice.slice_size,
            spares=choice.spares,
            standby=choice.standby,
            planned_percent=100 * choice.working_nodes / plan.nodes,
            running_percent=_total(result, ("protected", "lost", "restarting")),
            protected_percent=result.percent["protected"].mean,
            standard_error=result.percent["protected"].stdev / math.sqrt(scenario.runs),
            stall_percent=result.stall_percent.mean,
        )
        for choice, result in zip(choices, results.policies, strict=True)
    )
    if plan.goal == "risk":
        stalls = results.policies[0].stall_percent
        agrees = stalls.mean - 2 * stalls.stdev / math.sqrt(scenario.runs) <= 100 * plan.risk
    else:
        agrees = _best(trials).protected_percent - trials[0].protected_percent <= _NOTABLE_POINTS
    return Check(scenario.days, scenario.runs, trials, agrees)


def plan_scenario(plan: Plan, fleet: Topology | None, failures: Mapping[str, Any]) -> Scenario:
    """What the plan assumes: its fleet and faults, endless jobs of fixed size, and no others."""
    if fleet is None:
        nodes = range(plan.rack_size)
        fleet = Topology({f"r{r}": [f"r{r}-n{n}" for n in nodes] for r in range(plan.racks)})
    return build_scenario(
        {
            "fleet": {"topology": fleet, "slice_size": plan.slice_size},
            "faults": _faults(plan, failures),
            "training": {"jobs": plan.training_jobs, "slices": 1},
            "borrowers": {"demand": "none"},
            "policies": ["lending"],
        }
    )


def filling(scenario: Scenario, policy: Policy, slices: int) -> Contender:
    """The policy, with jobs that share this many slices of its standby's size."""
    assert scenario.training is not None
    sizes = share(slices, len(scenario.training.slices))[:slices]
    training = replace(scenario.training, slice_size=policy.standby_slice_size, slices=sizes)
    return replace(scenario.contenders[0], policy=policy, training=training)


def check_wording(plan: Plan, check: Check) -> tuple[str, Table, str]:
    """What was simulated, the trials in order with the advice marked, and the verdict."""
    advice, best = check.trials[0], _best(check.trials)
    header = ["slice size", "standby", "planned work", "simulated", "after pauses", "time stalled"]
    rows = [
        [
            f"{trial.slice_size}" + (" (advised)" if trial is advice else ""),
            f"{trial.standby:,}",
            f"{trial.planned_percent:.1f}%",
            f"{trial.running_percent:.1f}%",
            f"{trial.protected_percent:.1f}%"
            + (f" ±{trial.standard_error:.1f}" if check.runs > 1 else ""),
            percent(trial.stall_percent / 100),
        ]
        for trial in sorted(check.trials, key=lambda trial: (trial.slice_size, trial.standby))
    ]
    lead = (
        f"Simulated in {counted(check.runs, 'run')} of {check.days:,.4g} days, with the "
        "simulator's default pauses. Work is a share of the fleet"
        + ("; ± is the standard error." if check.runs > 1 else ".")
    )
    if plan.goal == "risk" and plan.standby_if_local is not None:
        lead += " Its bad spells stay local, so the margin for fleet-wide ones is not tested."
    gap = best.protected_percent - advice.protected_percent
    if plan.goal == "risk":
        finding = f"jobs stalled {percent(advice.stall_percent / 100)} of the time"
    elif gap:
        finding = f"{best.standby:,} standby did {gap:.2f} points more work"
    else:
        finding = "no other standby did more work"
    verdict = f"The simulation {'agrees' if check.agrees else 'does not agree'}: {finding}."
    return lead, (header, rows), verdict


def _best(trials: tuple[Trial, ...]) -> Trial:
    alike = (trial for trial in trials if trial.slice_size == trials[0].slice_size)
    return max(alike, key=lambda trial: trial.protected_percent)


def _total(result: PolicyResult, buckets: Iterable[str]) -> float:
    return sum(result.percent[bucket].mean for bucket in buckets)


def _faults(plan: Plan, failures: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in failures.items() if value is not None}
    if "faults" in given:
        covered = {"nodes": given["fault_nodes"]} if "fault_nodes" in given else {}
        return {"trace": given["faults"], **covered}
    rates = {name: given[name] for name in RATES if name in given}
    if "fault_model" in given or set(rates.values()) - {"none"}:
        return {"model": given.get("fault_model", "independent"), **rates}
    if not plan.unavailability:
        return {"model": "none"}
    # An unavailability says nothing of time, so repairs take as long as the simulator's own.
    mtbf_h = min(REPAIR_H * (1 / plan.unavailability - 1), LONGEST_H)
    return {"model": "independent", "mtbf_h": mtbf_h}
