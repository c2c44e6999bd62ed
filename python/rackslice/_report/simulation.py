"""The page for a comparison of policies."""

from collections.abc import Callable, Sequence

from rackslice._formats.text.source import counted
from rackslice._planner.plan import SLICE_SIZES
from rackslice._planner.shape import RackKind
from rackslice._planner.wording import percent
from rackslice._report.capacity import capacity_figure
from rackslice._report.hours import hours_section
from rackslice._report.page import Card, Section, Table, View, render
from rackslice._report.rack_map import map_section
from rackslice._report.waits import waits_section
from rackslice._report.words import SIMULATION_WORDS, closing_sections
from rackslice._simulation import tables
from rackslice._simulation.account import account_of
from rackslice._simulation.measures import all_work, protected_work
from rackslice._simulation.results import PolicyResult, SimulationResult


def simulation_page(result: SimulationResult) -> str:
    """The page's HTML."""
    account = account_of(result)
    sections = [
        hours_section(result),
        _worth(result),
        map_section(result),
        _recovery(result),
        waits_section(result),
        _borrowers(result),
        _capacity(result),
        *closing_sections([*account.assumptions, *account.notes], SIMULATION_WORDS),
    ]
    return render(
        "Scheduling policies compared"
        if len(result.policies) > 1
        else "Scheduling policy simulated",
        account.description,
        _cards(result),
        [section for section in sections if section],
        account.warnings,
    )


def _cards(result: SimulationResult) -> list[Card]:
    # The blind model is a ceiling, and nothing that an operator could choose.
    real = [each for each in result.policies if each.settings["model"] != "blind"]
    policies = real or result.policies
    most = "Most p" if len(result.policies) > 1 else "P"
    return [
        Card(
            "Fleet",
            f"{result.gpus:,} GPUs",
            f"{counted(result.racks, 'rack')}, {result.days:,.4g} days",
        ),
        Card("Down", percent(_down(result)), "of GPU-hours"),
        _leaders(f"{most}rotected work", policies, protected_work),
        _leaders(f"{most}rotected and borrowed work", policies, all_work),
    ]


def _leaders(
    label: str, policies: Sequence[PolicyResult], work: Callable[[PolicyResult], float]
) -> Card:
    """All those that are level in the figure shown."""
    best = f"{max(map(work, policies)):.1f}"
    titles = (policy.title for policy in policies if f"{work(policy):.1f}" == best)
    return Card(label, f"{best}%", "; ".join(titles))


def _down(result: SimulationResult) -> float:
    return result.policies[0].percent["down"].mean / 100


def _worth(result: SimulationResult) -> Section | None:
    if (table := tables.worth(result)) is None:
        return None
    lead = "In the currency of the price. Work is protected and borrowed work together."
    return Section("worth", table.caption, lead, table=Table(table.header, table.rows))


def _recovery(result: SimulationResult) -> Section:
    counts = [policy.counts for policy in result.policies]
    keys = [key for key in counts[0] if any(each.get(key) for each in counts)]
    return Section(
        "recovery",
        "What each policy had to do",
        "Counts for one run, as a mean.",
        table=Table(
            ["policy", "time stalled", *(key.replace("_", " ") for key in keys)],
            [
                [
                    policy.title,
                    percent(policy.stall_percent.mean / 100),
                    *(_count(policy.counts.get(key, 0)) for key in keys),
                ]
                for policy in result.policies
            ],
        ),
    )


def _count(mean: float) -> str:
    return f"{mean:.2g}" if mean < 10 else f"{mean:,.0f}"


def _borrowers(result: SimulationResult) -> Section | None:
    rows = [
        [
            policy.title,
            borrower.name,
            f"{borrower.gpus:,}",
            f"{borrower.evictions:,}",
            f"{borrower.lost_gpu_hours:,.1f}",
            f"{borrower.work_gpu_hours:,.1f}",
        ]
        for policy in result.policies
        for borrower in policy.borrowers[:1]
    ]
    if not rows:
        return None
    return Section(
        "borrowers",
        "The borrower that lost the most",
        "In the first run. One that loses much of its work should run as a protected job. "
        "--json lists them all.",
        table=Table(
            ["policy", "borrower", "GPUs", "evictions", "GPU-hours lost", "GPU-hours kept"], rows
        ),
    )


def _capacity(result: SimulationResult) -> Section:
    size = result.rack_size
    # Racks too small for the usual sizes still get a chart.
    sizes = SLICE_SIZES if size >= min(SLICE_SIZES) else sorted({max(size // 2, 1), size})
    figure = capacity_figure({RackKind(size, size): result.racks}, sizes, _down(result))
    return Section(
        "capacity",
        "Capacity by slice size",
        f"The share of nodes in whole, healthy slices, for racks of {size} with independent "
        "failures. rackslice plan sizes spares and standby from the same model.",
        [View("", figure)],
    )
