"""A result as tables of text."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rackslice._formats.text.source import counted
from rackslice._simulation.results import BUCKETS, PolicyResult, SimulationResult, Waits

_COUNTS = {
    "swaps": "swaps",
    "slice_moves": "moves",
    "defrag_moves": "defrags",
    "shrinks": "shrinks",
    "requeues": "requeues",
    "preemptions": "preemptions",
    "jobs_finished": "finished",
    "too_large": "too large",
    "never_fit": "never fit",
}
_PRICED = {
    "borrowed part": ("borrowed",),
    "lost or paused": ("lost", "restarting", "stalled"),
    "idle": ("reserve", "stranded", "no_demand"),
    "down": ("down",),
}


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[str]]


def tables(result: SimulationResult) -> Iterator[Table]:
    """Those that have something to say."""
    yield buckets(result)
    if money := worth(result):
        yield money
    yield _events(result)
    if any(policy.waits for policy in result.policies):
        yield _waits(result)
    if any(policy.counts["evictions"] for policy in result.policies):
        yield _borrowers(result)


def buckets(result: SimulationResult) -> Table:
    """Where the GPU-hours went."""
    rows = []
    for policy in result.policies:
        cells = [f"{policy.percent[key].mean:.1f}" for key in BUCKETS]
        if result.runs > 1:
            cells[0] += f" ±{policy.percent['protected'].stdev:.1f}"
        rows.append([policy.title, *cells])
    caption = "Percent of the fleet's GPU-hours"
    caption += " (± is the standard deviation between runs)" if result.runs > 1 else ""
    return Table(caption, ["policy", *(key.replace("_", " ") for key in BUCKETS)], rows)


def worth(result: SimulationResult) -> Table | None:
    """The same in money, if the scenario has prices."""
    priced = [(policy.title, policy.worth) for policy in result.policies if policy.worth]
    if not priced:
        return None
    first = work_of(priced[0][1])
    rows = [
        [
            title,
            f"{work_of(money):,.0f}",
            f"{round(work_of(money) - first):+,}" if index else "-",
            *(f"{sum(money[key] for key in keys):,.0f}" for keys in _PRICED.values()),
        ]
        for index, (title, money) in enumerate(priced)
    ]
    caption = f"What the GPU-hours of {result.days:,.4g} days are worth"
    return Table(caption, ["policy", "work", "against the first", *_PRICED], rows)


def work_of(buckets: Mapping[str, float]) -> float:
    """The part that was kept, protected or borrowed."""
    return buckets["protected"] + buckets["borrowed"]


def _events(result: SimulationResult) -> Table:
    keys = [key for key in _COUNTS if any(policy.counts[key] for policy in result.policies)]
    rows = [
        [
            policy.title,
            f"{policy.stall_percent.mean:.2f}%",
            *(f"{policy.counts[key]:,.0f}" for key in keys),
            f"{policy.gpu_hours['stranded']:,.0f}",
        ]
        for policy in result.policies
    ]
    header = ["policy", "time stalled", *(_COUNTS[key] for key in keys), "stranded GPU-h"]
    if not any(policy.waits for policy in result.policies):
        header, rows = header[:-1], [row[:-1] for row in rows]
    return Table("Protected jobs, in an average run", header, rows)


def _waits(result: SimulationResult) -> Table:
    by_size = [{waits.size: waits for waits in policy.waits} for policy in result.policies]
    sizes = list({size: None for waits in sorted(by_size, key=len, reverse=True) for size in waits})
    rows = [
        [
            policy.title,
            *(_median_and_tail(waits.get(size)) for size in sizes),
            f"{sum(w.still_queued for w in policy.waits) / result.runs:,.0f}",
        ]
        for policy, waits in zip(result.policies, by_size, strict=True)
    ]
    caption = "Waits before the first start, by size (median / 95th percentile)"
    return Table(caption, ["policy", *sizes, "never started"], rows)


def _median_and_tail(waits: Waits | None) -> str:
    if waits is None or not waits.started:
        return "-"
    return f"{_duration(waits.percentiles_s[50])} / {_duration(waits.percentiles_s[95])}"


def _duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds / length:.{seconds < 10 * length:d}f}{unit}"
    return f"{seconds:.0f}s"


def _borrowers(result: SimulationResult) -> Table:
    rows = [
        [
            policy.title,
            f"{policy.counts['evictions']:,.0f}",
            f"{policy.borrower_lost_gpu_hours:,.0f}",
            _hardest_hit(policy),
        ]
        for policy in result.policies
    ]
    header = ["policy", "evictions", "lost GPU-h", "hardest hit in the first run"]
    return Table("Borrowers, in an average run (--json lists each one)", header, rows)


def _hardest_hit(policy: PolicyResult) -> str:
    if not policy.borrowers:
        return "-"
    worst = policy.borrowers[0]
    return (
        f"{worst.name}: {counted(worst.evictions, 'eviction')}, {worst.lost_gpu_hours:,.0f} GPU-h"
    )
