"""From the outcomes of one policy's runs to its result."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from statistics import fmean, stdev
from typing import Any

import numpy as np

from rackslice._formats.text.source import counted
from rackslice._simulation.contenders import Contender
from rackslice._simulation.results import (
    BUCKETS,
    Borrower,
    MapEvent,
    PolicyResult,
    RackMap,
    Spread,
    Waits,
)
from rackslice._simulation.scenario import Scenario

_HOUR_S = 3600
_FATES = {
    "too_large": "could not be queued, and so did no work and had no wait: beside any spares, "
    "a slice must fit a rack and a job the fleet",
    "never_fit": "never started, for lack of room beside the standby, the failed nodes "
    "and any endless jobs",
}


def summarise(scenario: Scenario, contender: Contender, outcomes: Sequence[Any]) -> PolicyResult:
    """The details of borrowers and the map come from the first outcome."""
    fleet_hours = scenario.geometry.gpus * scenario.days * 24
    hours = {key: [run["gpu_seconds"][key] / _HOUR_S for run in outcomes] for key in BUCKETS}
    first = outcomes[0]
    counts = {key: fmean(run["counts"][key] for run in outcomes) for key in first["counts"]}
    lost_s = fmean(run["borrower_lost_gpu_seconds"] for run in outcomes)
    gpu_hours = {key: fmean(hours[key]) for key in BUCKETS}
    return PolicyResult(
        name=contender.name,
        title=contender.title,
        settings=contender.settings(),
        percent={key: _spread([100 * h / fleet_hours for h in hours[key]]) for key in BUCKETS},
        gpu_hours=gpu_hours,
        costs=asdict(contender.costs),
        worth=scenario.prices.worth(gpu_hours) if scenario.prices else None,
        stall_percent=_spread([100 * run["stall_share"] for run in outcomes]),
        counts=counts,
        borrower_lost_gpu_hours=lost_s / _HOUR_S,
        waits=tuple(_waits([run["waits"] for run in outcomes])),
        borrowers=_borrowers(scenario, first["borrowers"]),
        map=first["map"] and _map(scenario, first["map"]),
    )


def warnings_of(policies: Sequence[PolicyResult]) -> Iterator[str]:
    """What to say of jobs that never ran. Policies with the same count share a sentence."""
    for key, fate in _FATES.items():
        titles: dict[float, list[str]] = {}
        for policy in policies:
            if policy.counts[key]:
                titles.setdefault(policy.counts[key], []).append(policy.title)
        for count, alike in titles.items():
            under = "every policy" if len(alike) == len(policies) > 1 else "; ".join(alike)
            jobs = counted(int(count), "job") if count.is_integer() else f"{count:,.2f} jobs a run"
            yield f"Under {under}, {jobs} {fate}."


def _spread(values: Sequence[float]) -> Spread:
    return Spread(fmean(values), stdev(values) if values[1:] else 0.0, min(values), max(values))


def _waits(runs: Sequence[Any]) -> Iterator[Waits]:
    bounds = [size["min_nodes"] for size in runs[0]["classes"]]
    for index, (least, beyond) in enumerate(zip(bounds, [*bounds[1:], None], strict=True)):
        sizes = [run["classes"][index] for run in runs]
        bins = np.zeros(max(len(size["bins"]) for size in sizes), dtype=np.int64)
        for size in sizes:
            bins[: len(size["bins"])] += np.array(size["bins"], dtype=np.int64)
        started, queued = int(bins.sum()), sum(size["still_queued"] for size in sizes)
        if not started and not queued:
            continue
        ranks = np.maximum(np.ceil(np.arange(101) * started / 100), 1)
        waits_s = np.exp2(np.searchsorted(bins.cumsum(), ranks) / runs[0]["bins_per_octave"]) - 1
        yield Waits(
            size=_size_label(least, beyond),
            started=started,
            still_queued=queued,
            mean_s=sum(size["total_s"] for size in sizes) / max(started, 1),
            percentiles_s=tuple(waits_s.round(1).tolist()) if started else (),
        )


def _size_label(least: int, beyond: int | None) -> str:
    if beyond is None:
        return f"{least}+ nodes"
    return {0: "under 1 node", 1: "1 node"}.get(least, f"{least}-{beyond - 1} nodes")


def _borrowers(scenario: Scenario, records: Sequence[Any]) -> tuple[Borrower, ...]:
    return tuple(
        Borrower(
            name=scenario.streams[record["origin"][0]].name_of(record["origin"][1]),
            gpus=record["gpus"],
            evictions=record["evictions"],
            lost_gpu_hours=record["lost_gpu_seconds"] / _HOUR_S,
            work_gpu_hours=record["work_gpu_seconds"] / _HOUR_S,
        )
        for record in sorted(records, key=lambda record: -record["lost_gpu_seconds"])
    )


def _map(scenario: Scenario, drawn: Any) -> RackMap:
    protected, borrowed, down = np.moveaxis(np.round(drawn["cells"], 3), 2, 0).tolist()
    return RackMap(
        racks=tuple(islice(scenario.geometry.topology.racks, len(protected))),
        step_s=drawn["step_s"],
        protected=protected,
        borrowed=borrowed,
        down=down,
        events=tuple(MapEvent(*event) for event in drawn["events"]),
        events_omitted=drawn["events_seen"] - len(drawn["events"]),
    )
