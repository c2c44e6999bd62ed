"""A run's figures as Markdown tables, for the terminal and for docs/performance.md."""

import re
from collections.abc import Callable, Sequence

from benches.speed.answers import SHARED_OPERATIONS
from benches.speed.operations import OPERATIONS
from benches.speed.results import Cell, Results
from benches.speed.suite import Plan
from benches.speed.units import duration, rounded, size, times
from rackslice._bench.timing import BenchmarkError, Latency

_PEERS = {"numpy": "NumPy", "kueue": "Kueue", "kueue-racks": "Kueue, racks only"}
_FIGURES = {
    "empty_node_bytes": ("a node of an empty fleet", size),
    "busy_node_bytes": ("a node of a fleet 95% full of slices, jobs included", size),
    "running_task_bytes": ("a running task", size),
    "queued_task_bytes": ("a queued task", size),
    "snapshot_bytes": ("a snapshot of the largest fleet, fragmented", size),
    "snapshot_ns": ("taking it", duration),
    "restore_ns": ("restoring it, with the audit", duration),
}
_MORE_FIGURES = {
    "churn_growth_bytes": ("growth in memory while jobs come and go", size),
    "import_ns": ("import rackslice", duration),
}
_PAGE_RACKS = (56, 5_600, 56_000)
_PAGE_OPERATIONS = {
    "place-256": "place 256 nodes",
    "place-group": "place a group of 8 jobs",
    "place-avoiding": "place 16 nodes, avoiding 100",
    "swap-lent": "swap, evicting a borrower",
    "fail-rack": "recover from a rack's failure",
    "defrag-64": "plan moves for 64 nodes",
    "cycle-backlog": "cycle, with a job queued for each rack",
}


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def _microseconds(latency: Latency) -> str:
    # With fewer than a hundred samples, the 99th percentile would only repeat the maximum.
    p99 = rounded(latency.p99_ns / 1e3) if latency.samples >= 100 else "-"
    return f"{rounded(latency.p50_ns / 1e3)} / {p99} / {rounded(latency.max_ns / 1e3)}"


def _by_fleet_size(
    header: list[str], plan: Plan, figures: dict, rows: list[Cell], label: Callable, show: Callable
) -> str:
    """One row for each of `rows`, whose `racks` are ignored, and one column for each size."""
    lines = []
    for row in dict.fromkeys(cell._replace(racks=0) for cell in rows):
        found = [figures.get(row._replace(racks=racks)) for racks in plan.racks]
        lines.append([*label(row), *(show(figure) if figure else "" for figure in found)])
    return _markdown([*header, *(f"{racks:,} racks" for racks in plan.racks)], lines)


def _latencies(results: Results, plan: Plan) -> dict[str, str]:
    def table(header: list[str], rows: list[Cell], label: Callable) -> str:
        return _by_fleet_size(header, plan, results.latencies, rows, label, _microseconds)

    def of(*peers: str) -> list[Cell]:
        return [cell for cell in results.latencies if cell.peer in peers]

    ours = sorted(of("rackslice"), key=lambda cell: list(OPERATIONS).index(cell.operation))
    peers = sorted(of(*_PEERS), key=lambda c: (SHARED_OPERATIONS.index(c.operation), c.peer))
    return {
        "operations": table(["operation", "fleet"], ours, lambda cell: cell[1:3]),
        "peers": table(["operation", "fleet", "peer"], peers, lambda c: (*c[1:3], _PEERS[c.peer])),
        "rust": table(["operation"], of("rust"), lambda cell: [cell.operation]),
    }


def _pairs(results: Results, plan: Plan) -> str:
    def show(cost) -> str:
        ratio = times(cost.pair_ns / cost.floor_ns)
        return f"{rounded(cost.pair_ns)} / {rounded(cost.floor_ns)} = {ratio}"

    def label(cell: Cell) -> list[str]:
        return ["Rust / bitset" if cell.peer == "rust" else "Python / dict", cell.state]

    return _by_fleet_size(["ns", "fleet"], plan, results.pairs, list(results.pairs), label, show)


def _footprint(results: Results, figures: dict[str, tuple[str, Callable]]) -> str:
    rows = [
        [label, show(results.figures[name])]
        for name, (label, show) in figures.items()
        if name in results.figures
    ]
    return _markdown(["what", "cost"], rows)


def tables(results: Results, plan: Plan) -> dict[str, str]:
    """By name. A table is empty if the run has nothing for it."""
    scenarios = [
        [name, f"{latency.samples:,}", *map(duration, latency[1:])]
        for name, latency in results.scenarios.items()
    ]
    return {
        "setting": _markdown(["measured with", ""], list(results.setting.items())),
        "pair": _pairs(results, plan),
        **_latencies(results, plan),
        "scenarios": _markdown(["scenario", "samples", "p50", "p99", "max"], scenarios),
        "footprint": _footprint(results, _FIGURES | _MORE_FIGURES),
    }


def page_tables(results: Results) -> dict[str, str]:
    """The few figures that the manual shows, by name."""

    def row(labels: list[str], cell: Cell, show: Callable[[Latency], str]) -> list[str]:
        found = (results.latencies.get(cell._replace(racks=racks)) for racks in _PAGE_RACKS)
        return [*labels, *(show(latency) if latency else "" for latency in found)]

    def median(latency: Latency) -> str:
        return rounded(latency.p50_ns / 1e3)

    def median_and_p99(latency: Latency) -> str:
        return _microseconds(latency).rpartition(" / ")[0]

    sizes = [f"{racks:,} racks" for racks in _PAGE_RACKS]
    peers = [
        row([operation, title], Cell(peer, operation, "half", 0), median)
        for operation in ("place-16", "swap")
        for peer, title in {"rackslice": "rackslice", **_PEERS}.items()
        if (operation, peer) != ("swap", "kueue-racks")
    ]
    operations = [
        row([title], Cell("rackslice", operation, "fragmented", 0), median_and_p99)
        for operation, title in _PAGE_OPERATIONS.items()
    ]
    return {
        "setting": "".join(f"- {name}: {value}\n" for name, value in results.setting.items()),
        "peers": _markdown(["µs", "by", *sizes], peers),
        "operations": _markdown(["µs", *sizes], operations),
        "footprint": _footprint(results, _FIGURES),
    }


def with_tables(page: str, new_tables: dict[str, str]) -> str:
    """Replace what stands between each `<!-- table: NAME -->` and the next `<!-- end -->`."""
    for name, table in new_tables.items():
        found = re.search(rf"<!-- table: {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not found:
            raise BenchmarkError(f"the page has no place for the table {name!r}")
        page = page[: found.start(1)] + f"\n{table}\n" + page[found.end(1) :]
    return page
