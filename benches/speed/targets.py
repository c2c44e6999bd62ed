"""The speed targets, each judged by the worst of the figures that it covers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from benches.speed.operations import OPERATIONS
from benches.speed.results import Cell, Results
from benches.speed.suite import LARGEST, Plan
from benches.speed.units import duration, size, times
from rackslice._bench.fleets import RACKS, STATES

MS, US = 1e6, 1e3
SMALLEST = RACKS[0]


class Verdict(NamedTuple):
    target: str
    limit: str
    measured: str
    met: bool | None
    """None when this run did not measure it."""


def _judge(
    target: str,
    values: dict[str, float],
    limit: float,
    show: Callable[[float], str],
    at_least: bool = False,
) -> Verdict:
    """`values` are by the case in which each was measured."""
    bound = f"{'at least' if at_least else 'at most'} {show(limit)}"
    if not values:
        return Verdict(target, bound, "", None)
    case = (min if at_least else max)(values, key=values.__getitem__)
    met = values[case] >= limit if at_least else values[case] <= limit
    return Verdict(target, bound, show(values[case]) + (f" ({case})" if case else ""), met)


def _pair_targets(results: Results) -> Iterator[Verdict]:
    def costs(peer: str, racks: int) -> dict:
        cells = (Cell(peer, "pair", state, racks) for state in STATES)
        return {cell.state: results.pairs[cell] for cell in cells if cell in results.pairs}

    def over_floor(peer: str) -> dict[str, float]:
        return {state: c.pair_ns / c.floor_ns for state, c in costs(peer, SMALLEST).items()}

    yield _judge("pair over a dict's, 56 racks", over_floor("rackslice"), 12, times)
    yield _judge("pair in Rust over a bare bitset's, 56 racks", over_floor("rust"), 8, times)

    small, large = costs("rackslice", SMALLEST), costs("rackslice", LARGEST)
    states = [state for state in small if state in large]
    growth = _judge("", {s: large[s].pair_ns / small[s].pair_ns for s in states}, 3, times)
    floor = _judge("", {s: large[s].pair_ns / small[s].floor_ns for s in states}, 25, times)
    yield Verdict(
        "pair on 56,000 racks over that on 56, or over the 56-rack dict's",
        f"{growth.limit}, or {floor.limit}",
        f"{growth.measured}; {floor.measured}" if states else "",
        growth.met or floor.met,
    )


def _kueue_targets(results: Results) -> Iterator[Verdict]:
    for operation in ("place-16", "swap", "swap-unread"):
        peer_operation = operation.removesuffix("-unread")
        for racks, limit in ((56, 200), (5_600, 20_000)):
            ratios = {}
            for state in STATES:
                ours = results.latencies.get(Cell("rackslice", operation, state, racks))
                theirs = results.latencies.get(Cell("kueue", peer_operation, state, racks))
                if ours and theirs:
                    ratios[state] = theirs.p50_ns / ours.p50_ns
            target = f"Kueue's time over {operation}, p50, {racks:,} racks"
            yield _judge(target, ratios, limit, times, at_least=True)


def _latency_targets(results: Results) -> Iterator[Verdict]:
    def p99(operations, fleet_sizes) -> dict[str, float]:
        return {
            f"{cell.operation}, {cell.state}, {cell.racks:,} racks": latency.p99_ns
            for cell, latency in results.latencies.items()
            if cell.peer == "rackslice" and cell.operation in operations
            if cell.racks in fleet_sizes
        }

    yield _judge("every operation, p99, 56,000 racks", p99(OPERATIONS, [LARGEST]), MS, duration)
    yield _judge("place-256, p99, every fleet", p99(["place-256"], RACKS), 50 * US, duration)
    yield _judge("a swap, p99, every fleet", p99(["swap", "swap-lent"], RACKS), 50 * US, duration)
    choosy = p99(["place-group", "place-group-block", "place-avoiding"], [5_600])
    yield _judge("a group of 8, or 100 avoided nodes, p99, 5,600 racks", choosy, 100 * US, duration)
    plans = [name for name in OPERATIONS if name.startswith("defrag")]
    yield _judge("a defragmentation plan, p99, 5,600 racks", p99(plans, [5_600]), MS, duration)


def _scenario_targets(results: Results, plan: Plan) -> Iterator[Verdict]:
    all_tasks = plan.tasks == Plan.tasks
    for target, names, limit, full_size in (
        ("a cycle that admits 1,000 tasks, p99", ["tasks-cycle"], MS, all_tasks),
        ("the same with jobs and nodes read, p99", ["tasks-cycle-read"], 2 * MS, all_tasks),
        ("an idle cycle, p99", ["tasks-idle"], 2 * US, all_tasks),
        ("preemption among 700 victims, p99", ["victims-16", "victims-256"], MS, True),
    ):
        found = {name: times.p99_ns for name, times in results.scenarios.items() if name in names}
        yield _judge(target, found if full_size else {}, limit, duration)


def _figure_targets(results: Results, plan: Plan) -> Iterator[Verdict]:
    def figures(full_size: bool, names: dict[str, str]) -> dict[str, float]:
        found = results.figures if full_size else {}
        return {case: found[name] for case, name in names.items() if name in found}

    all_nodes = max(plan.racks) == LARGEST
    nodes = figures(all_nodes, {"empty": "empty_node_bytes", "95% full": "busy_node_bytes"})
    yield _judge("memory a node, names included", nodes, 150, size)
    kinds = {"running": "running_task_bytes", "queued": "queued_task_bytes"}
    yield _judge("memory a task", figures(plan.tasks == Plan.tasks, kinds), 300, size)
    growth = figures(plan.churn_pairs == Plan.churn_pairs, {"": "churn_growth_bytes"})
    yield _judge("growth in memory over 10 million pairs", growth, 2**20, size)
    steps = figures(all_nodes, {"snapshot": "snapshot_ns", "restore": "restore_ns"})
    both = {"": sum(steps.values())} if steps else {}
    yield _judge("snapshot and restore of a million nodes", both, 2_000 * MS, duration)
    yield _judge("import rackslice", figures(True, {"": "import_ns"}), 30 * MS, duration)


def verdicts(results: Results, plan: Plan) -> list[Verdict]:
    return [
        *_pair_targets(results),
        *_kueue_targets(results),
        *_latency_targets(results),
        *_scenario_targets(results, plan),
        *_figure_targets(results, plan),
    ]
