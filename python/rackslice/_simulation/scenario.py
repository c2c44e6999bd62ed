"""A whole scenario, checked and ready to run."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from rackslice._errors import InputFileError
from rackslice._formats.text.source import StrPath, counted, quote
from rackslice._simulation.contenders import Contender, build_contenders
from rackslice._simulation.costs import Costs, describe_costs, read_costs
from rackslice._simulation.faults import Faults, build_faults
from rackslice._simulation.geometry import Geometry, build_geometry
from rackslice._simulation.maintenance import Window, build_maintenance, describe_maintenance
from rackslice._simulation.presets import FOR_JOBS, FOR_TRAINING, SCENARIOS
from rackslice._simulation.prices import Prices, build_prices
from rackslice._simulation.settings import Settings, layer
from rackslice._simulation.streams import Stream, build_borrowers, build_jobs, idle_notes
from rackslice._simulation.training import Training, build_training
from rackslice._suggestion import suggestion
from rackslice._toml import load_toml

_VERSION = 1
_KEYS = (
    *("version", "preset", "days", "seed", "runs", "policies", "policy"),
    *("fleet", "faults", "training", "jobs", "borrowers", "maintenance"),
    *("costs", "prices", "sweep"),
)
_DAY_S = 86_400.0
_MOST_DAYS = 36_500
_MOST_EVENTS = 50_000_000


@dataclass(frozen=True)
class Scenario:
    """What every run shares, and the policies to run."""

    geometry: Geometry
    faults: Faults
    training: Training | None
    streams: tuple[Stream, ...]
    maintenance: tuple[Window, ...]
    costs: Costs
    """Of the policies that have none of their own."""
    prices: Prices | None
    contenders: tuple[Contender, ...]
    days: float
    seed: int
    runs: int
    notes: tuple[str, ...]
    """How its files were read, and where a log is shifted or repeated."""

    def describe(self) -> tuple[str, ...]:
        work = [*self._describe_training(self.training)] if self.training else []
        work += [stream.description for stream in self.streams]
        if not any(stream.borrower for stream in self.streams):
            work.append("Borrowers: none.")
        if self.maintenance:
            work.append(describe_maintenance(self.maintenance))
        return (self.geometry.describe(), self.faults.description, *work)

    def _describe_training(self, usual: Training) -> Iterator[str]:
        yield usual.describe()
        for each in self.contenders:
            if each.training and each.training.slices != usual.slices:
                yield f"Under {each.title}, to suit its settings: {each.training.describe_size()}."
        elastic = [each.title for each in self.contenders if each.elastic]
        if 0 < len(elastic) < len(self.contenders):
            yield f"Elastic, which is a gain of its own under any scheduler: {'; '.join(elastic)}."

    def assumptions(self) -> tuple[str, ...]:
        return (
            *describe_costs([(each.title, each.costs) for each in self.contenders], self.costs),
            "A job runs as fast in any place, and an elastic one in proportion to its size.",
            *(sentence for stream in self.streams for sentence in stream.assumptions),
            *([self.prices.describe()] if self.prices else []),
        )


def build_scenario(source: StrPath | Mapping[str, Any]) -> Scenario:
    """From a preset's name, a TOML file or its content."""
    return scenario_of(read_settings(source))


def scenario_of(scenario: Settings, policy_fields: Mapping[str, Any] | None = None) -> Scenario:
    """Check the settings and read their files. `policy_fields` are set on every policy."""
    scenario.check_keys(_KEYS)
    notes: list[str] = []
    geometry = build_geometry(scenario, notes)
    jobs = build_jobs(scenario, geometry, notes)
    job_period = jobs[0].period if jobs else None
    faults = build_faults(scenario, geometry, job_period, notes)
    run = job_period or faults.period
    training = None
    if "training" in scenario or not jobs:
        training = build_training(scenario, geometry, faults)
    borrowers = build_borrowers(scenario, geometry, "none" if jobs else "endless", run, notes)
    streams = (*jobs, *borrowers)
    default = FOR_JOBS if jobs else FOR_TRAINING
    costs = read_costs(scenario, Costs())
    contenders = build_contenders(
        scenario, default, geometry, training, streams, costs, notes, policy_fields or {}
    )

    span_s = run.span_s if run else 365 * _DAY_S
    days = scenario.number("days", min(span_s / _DAY_S, _MOST_DAYS), 1e-6, _MOST_DAYS)
    notes += faults.timing_notes(run, days * _DAY_S)
    if late := sum(int((stream.log[:, 0] >= days * _DAY_S).sum()) for stream in jobs):
        notes.append(f"the run ends before the log has submitted {counted(late, 'job')}")
    notes += idle_notes(jobs, days * _DAY_S)
    for stream in borrowers:
        notes += stream.period.repeat_notes(run, days * _DAY_S) if stream.period else ()
    # The fitted generator warms up for a year.
    outages = faults.outages_per_day * (days + 365 * ("generated" in faults.spec))
    if (events := outages + days * sum(s.jobs_per_day for s in streams)) > _MOST_EVENTS:
        cause = f"of {days:,g} would take {events:,.0f} outages and repeated jobs"
        raise scenario.error("days", f"{cause}; the limit is {_MOST_EVENTS:,}")
    is_random = faults.is_random or any("mix" in stream.source for stream in streams)
    runs = scenario.whole("runs", (2 if jobs else 8) if is_random else 1, 1, 100_000)
    seed = scenario.whole("seed", 0, 0, 2**63 - 1)
    maintenance = build_maintenance(scenario, geometry.topology, days * _DAY_S, notes)
    return Scenario(
        geometry,
        faults,
        training,
        streams,
        maintenance,
        costs,
        build_prices(scenario),
        contenders,
        days,
        seed,
        runs,
        (*notes,),
    )


def read_settings(
    source: StrPath | Mapping[str, Any],
    changes: Mapping[str, Any] = MappingProxyType({}),
    flags: Mapping[str, str] = MappingProxyType({}),
) -> Settings:
    """From a preset's name, a TOML file or its content, with `changes` on top.

    `flags` gives, by dotted key, what the command line calls each setting.
    """
    file = None
    if isinstance(source, Mapping):
        table = source
    elif isinstance(source, str) and source in SCENARIOS:
        table = {"preset": source}
    elif (
        isinstance(source, str) and source.replace("-", "").isalnum() and not os.path.exists(source)
    ):
        hint = suggestion(source, SCENARIOS)
        raise InputFileError(f"no scenario preset or file is named {quote(source)}; {hint}")
    else:
        file = load_toml(source)
        file.check_version(_VERSION)
        table = file.table
    own = Settings(table, file)
    own.check_keys(_KEYS)
    own.whole("version", _VERSION, 1, _VERSION)
    preset = SCENARIOS[own.word("preset", "training", SCENARIOS)]
    # A flag's name stands for a key that the flag set, or that nothing set.
    flags = {key: flag for key, flag in flags.items() if _has(changes, key) or file is None}
    return Settings(layer(layer(preset, table), changes), file, flags)


def _has(table: Mapping[str, Any], dotted: str) -> bool:
    section, _, key = dotted.rpartition(".")
    return key in (table.get(section, {}) if section else table)
