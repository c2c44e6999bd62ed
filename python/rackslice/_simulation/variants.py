"""A scenario's `[sweep]`: the same scenario at each value of one setting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rackslice._core import Policy
from rackslice._formats.text.source import quote
from rackslice._simulation.results import Value
from rackslice._simulation.scenario import Scenario, scenario_of
from rackslice._simulation.settings import Settings, layer

_MOST_VALUES = 100
# These are used up before a sweep is read.
_FIXED = ("version", "preset", "sweep")


@dataclass(frozen=True)
class Sweep:
    """A scenario for each value, all checked before any is run."""

    setting: str
    values: tuple[Value, ...]
    scenarios: tuple[Scenario, ...]


def build(settings: Settings) -> Scenario | Sweep:
    """A sweep if the settings have one."""
    if "sweep" not in settings:
        return scenario_of(settings)
    table = settings.part("sweep", ("setting", "values"))
    setting, values = table.word("setting", ""), table.table.get("values", [])
    section, *rest = setting.split(".")
    if not all((section, *rest)) or section in _FIXED:
        raise table.error("setting", f"must name a setting to vary, not {quote(setting)}")
    if section == "policy" and rest and rest[0] not in settings.part("policy"):
        cause = f"names no [policy.{rest[0]}] table; a field's name alone sets it on every policy"
        raise table.error("setting", cause)
    if not isinstance(values, list | tuple) or not 2 <= len(values) <= _MOST_VALUES:
        raise table.error("values", f"must list 2 to {_MOST_VALUES} values, not {quote(values)}")
    for value in values:
        if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
            raise table.error("values", f"must be finite numbers or words, not {quote(value)}")
    if "sweep.setting" in settings.flags:
        flags = {**settings.flags, setting: f"{table.name_of('setting')} {setting}"}
        settings = replace(settings, flags=flags)
    return Sweep(setting, tuple(values), tuple(_at(settings, setting, each) for each in values))


def value_label(value: Value) -> str:
    """As a scenario file would have it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def merged(values: Sequence[Value], sentences: Sequence[Sequence[str]]) -> list[str]:
    """The sentences of each value as one list. Those that hold only for some say for which."""
    holders: dict[str, list[str]] = {}
    for value, own in zip(values, sentences, strict=True):
        for sentence in dict.fromkeys(own):
            holders.setdefault(sentence, []).append(value_label(value))
    common = [sentence for sentence, labels in holders.items() if len(labels) == len(values)]
    return common + [
        f"At {', '.join(labels)}: {sentence}"
        for sentence, labels in holders.items()
        if len(labels) < len(values)
    ]


def _at(settings: Settings, setting: str, value: Value) -> Scenario:
    if setting in Policy().to_dict():
        return scenario_of(settings, {setting: value})
    change: Any = value
    for key in reversed(setting.split(".")):
        change = {key: change}
    return scenario_of(replace(settings, table=layer(settings.table, change)))
