"""A plan in sentences and tables, the same on the terminal and in the report."""

from rackslice._formats.text.source import counted
from rackslice._planner.result import Plan

Table = tuple[list[str], list[list[str]]]


def percent(chance: float) -> str:
    """Enough digits to tell small chances apart, and no rounding to "never" or "always"."""
    if chance < 1e-12:
        return "0%"
    if chance < 1e-4:
        return "<0.01%"
    if 0.999 < chance < 1 - 1e-12:
        return ">99.9%"
    return (
        f"{100 * chance:.2g}%" if chance < 0.01 else f"{100 * chance:.1f}".removesuffix(".0") + "%"
    )


def fleet_sentence(plan: Plan) -> str:
    zones = f" in {plan.zones:,} zones" if plan.zones > 1 else ""
    return (
        f"{counted(plan.racks, 'rack')}{zones}, {counted(plan.nodes, 'node')}, "
        f"{percent(plan.unavailability)} of them down on average."
    )


def assumptions(plan: Plan) -> list[str]:
    """The fleet, its failures and its jobs."""
    jobs = counted(plan.training_jobs, "job")
    filled = f"The fleet is taken as filled by {jobs} of fixed size. Restarts are not counted."
    return [fleet_sentence(plan), *plan.notes, filled]


def sizing_table(plan: Plan) -> Table:
    header = ["slice size", "usable nodes", "of fleet", "spares", "finds no spare", "standby"]
    rows = []
    for size, sizing in plan.sizings.items():
        reserve = [str(sizing.spares), percent(sizing.no_spare_chance), f"{sizing.standby:,}"]
        rows.append(
            [
                str(size),
                f"{sizing.usable_nodes:,.0f}",
                f"{sizing.usable_nodes / plan.nodes:.1%}",
                *(reserve if sizing.slices else ["-"] * len(reserve)),
                f"{sizing.protected_nodes:,}",
                f"{sizing.working_nodes / plan.nodes:.1%}",
            ]
        )
    return [*header, "protected nodes", "work"], rows


def recommendation(plan: Plan) -> list[str]:
    """The advice, then what follows from it."""
    sizing = plan.recommended
    zones = f" ({sizing.standby // plan.zones:,} a zone)" if plan.zones > 1 else ""
    return [
        f"For slices of {plan.slice_size}, keep {counted(sizing.spares, 'spare')} a rack and "
        f"{counted(sizing.standby, 'standby slice')}{zones}.",
        f"That protects {counted(sizing.protected_nodes, 'node')}, "
        f"{sizing.protected_nodes / plan.nodes:.1%} of the fleet.",
        *policy_remark(plan),
        f"The chance that a failure finds no spare is {percent(sizing.no_spare_chance)}.",
        *standby_reasons(plan),
        *better_size(plan),
    ]


def policy_remark(plan: Plan) -> list[str]:
    """Why the policy's standby is less than the plan's, if it is."""
    sizing = plan.recommended
    if not (in_use := sizing.standby - sizing.free_standby):
        return []
    return [
        f"Failures take {in_use:,} of the standby on a usual day, "
        f"so the policy keeps {sizing.free_standby:,} free."
    ]


def standby_reasons(plan: Plan) -> list[str]:
    """What the standby was chosen for, and what the other goal would give."""
    layout, jobs = plan._layouts[0], plan.training_jobs
    runs_out = f"runs out {percent(plan.recommended.stall_chance)} of the time"
    if plan.goal == "work":
        return [f"This standby gives the most work, and {runs_out}. --risk sets a limit on that."]
    reasons = [f"Standby {runs_out}; the accepted risk is {100 * plan.risk:g}%."]
    if plan.recommended.free_standby:
        reasons.append("That leaves out the wait of a job that is submitted on a bad day.")
    busiest = layout.standby_for_most_work(jobs)
    gain = 100 * (layout.working_nodes(busiest, jobs) - plan.recommended.working_nodes) / plan.nodes
    if gain >= 0.05:
        reasons.append(f"A standby of {busiest:,} would give {gain:.1f} points more work.")
    return reasons


def better_size(plan: Plan) -> list[str]:
    """Another slice size, if one would do markedly better."""
    if plan.best_slice_size == plan.slice_size:
        return []
    best = plan.sizings[plan.best_slice_size]
    gain = 100 * (best.working_nodes - plan.recommended.working_nodes) / plan.nodes
    return [
        f"Slices of {best.slice_size}, with {counted(best.spares, 'spare')} and {best.standby:,} "
        f"standby, would give {gain:.1f} points more work, if your jobs run as fast in them."
    ]


def trace_comparison(plan: Plan) -> tuple[str, Table, list[str]] | None:
    """With a trace: what it holds, its figures beside independence, and the moral."""
    trace, misled = plan.trace, plan.stall_chance_if_misled
    if trace is None or plan.if_independent is None or misled is None:
        return None
    real, naive = plan.recommended, plan.if_independent[plan.slice_size]
    both = (real, naive)
    rows = [
        ["its nodes down, p99", f"{trace.down_p99:,}", f"{trace.down_p99_if_independent:,}"],
        ["racks short of a slice", *(percent(each.short_racks / plan.racks) for each in both)],
        ["failure finds no spare", *(percent(each.no_spare_chance) for each in both)],
        ["usable nodes", *(f"{each.usable_nodes:,.0f}" for each in both)],
        ["standby", *(f"{each.standby:,}" for each in both)],
    ]
    if naive.standby == real.standby:
        moral = "Independence would have given the same standby."
    else:
        moral = (
            f"Independence would have said {naive.standby:,} standby, which runs out "
            f"{percent(misled)} of the time, and not the {percent(naive.stall_chance)} "
            "that it predicts."
        )
    morals = [moral]
    if plan.standby_if_local not in (None, real.standby):
        morals.append(
            f"If each {trace.nodes:,} nodes had bad spells of their own, "
            f"the standby would be {plan.standby_if_local:,}."
        )
    if plan.goal == "work" and plan.stall_chance_if_fleetwide is not None:
        morals.append(
            f"If bad spells hit the whole fleet at once, {real.standby:,} standby would run out "
            f"{percent(plan.stall_chance_if_fleetwide)} of the time."
        )
    holds = (
        f"The trace has {counted(trace.outages, 'outage')} on {counted(trace.nodes, 'node')} "
        f"in {trace.days:,.0f} days, with up to {trace.down_peak:,} down at once."
    )
    return holds, ([f"slices of {plan.slice_size}", "this trace", "if independent"], rows), morals
