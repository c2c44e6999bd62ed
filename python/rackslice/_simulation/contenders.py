"""A scenario's `policies` and `[policy.NAME]`: the ways of running the fleet that it compares."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rackslice._core import Policy
from rackslice._errors import RacksliceError
from rackslice._formats.text.source import quote
from rackslice._policy_file import read_policy
from rackslice._simulation.costs import COST_KEYS, Costs, read_costs
from rackslice._simulation.geometry import Geometry
from rackslice._simulation.presets import LATER_NAMES, POLICIES
from rackslice._simulation.settings import Settings
from rackslice._simulation.slurm_limits import beyond_slurm
from rackslice._simulation.streams import Stream
from rackslice._simulation.training import Training
from rackslice._suggestion import suggestion

_MODELS = ("rackslice", "requeue", "slurm", "blind")
_HOST_KEYS = ("title", "model", "elastic", "slice_size", "costs")


@dataclass(frozen=True)
class Contender:
    """A policy, and how the host that uses it behaves."""

    name: str
    title: str
    policy: Policy
    model: str
    elastic: bool
    slice_size: int | None
    costs: Costs
    training: Training | None = None
    """The scenario's training jobs, as it runs them."""

    def settings(self) -> dict[str, Any]:
        host = {"model": self.model, "elastic": self.elastic, "slice_size": self.slice_size}
        # JSON has no infinity.
        fields = {k: "inf" if v == float("inf") else v for k, v in self.policy.to_dict().items()}
        return host | fields


def build_contenders(
    scenario: Settings,
    default: Sequence[str],
    geometry: Geometry,
    training: Training | None,
    streams: Sequence[Stream],
    costs: Costs,
    notes: list[str],
    fields: Mapping[str, Any],
) -> tuple[Contender, ...]:
    """Each name is that of a `[policy.NAME]`, of a preset, or of a policy file.

    `fields` of `Policy` are set on all of them, and `costs` where they have none of their own.
    """
    defined = scenario.part("policy")
    # Those that are not compared this time are checked all the same.
    built = {
        name: _contender(name, defined, geometry, training, costs, {}) for name in defined.table
    }
    names = scenario.table.get("policies", [*default, *defined.table])
    if not isinstance(names, list | tuple) or not names:
        raise scenario.error("policies", f"must list at least one name, not {quote(names)}")
    for name in names:
        if isinstance(name, str) and (name in built or name in POLICIES):
            built[name] = _contender(name, defined, geometry, training, costs, fields)
        elif os.path.exists(path := scenario.path("policies", name)):
            elastic = training is not None and training.has_own_range
            title = path.name + (", elastic" if elastic else "")
            policy = _policy(replace(scenario, table=fields), read_policy(path))
            planned = policy.standby_slice_size
            size = training.slice_size if training else geometry.slice_size
            if planned != size and (policy.standby or planned != Policy().standby_slice_size):
                notes.append(
                    f"{path}: it is for slices of {planned}, but jobs have slices of {size}"
                )
            built[name] = Contender(str(name), title, policy, "rackslice", elastic, None, costs)
        else:
            hint = suggestion(str(name), list({**POLICIES, **built}))
            raise scenario.error("policies", f"names no preset or file {quote(name)}; {hint}")
    chosen = []
    for contender in (built[name] for name in dict.fromkeys(names)):
        is_slurm = contender.model == "slurm"
        limit = is_slurm and beyond_slurm(contender.policy, geometry, training, streams)
        cause = f"{quote(contender.name)}: the Slurm model cannot run this scenario, where {limit}"
        if not limit:
            chosen.append(_with_training(contender, geometry, training))
        elif "policies" in scenario:
            raise scenario.error("policies", f"has {cause}")
        else:
            notes.append(f"left out {cause}")
    return tuple(chosen)


def _with_training(
    contender: Contender, geometry: Geometry, training: Training | None
) -> Contender:
    if training is None:
        return contender
    # Slurm keeps no standby.
    policy = contender.policy.replace(standby=0) if contender.model == "slurm" else contender.policy
    own = training.under(geometry, policy, contender.elastic, contender.slice_size)
    return replace(contender, training=own)


def _contender(
    name: str,
    defined: Settings,
    geometry: Geometry,
    training: Training | None,
    costs: Costs,
    fields: Mapping[str, Any],
) -> Contender:
    given = defined.part(name)
    given.refuse(COST_KEYS, f"is a cost, and belongs in [{given.name_of('costs')}]")
    own = defined.part(name, ("preset", *_HOST_KEYS, *Policy().to_dict()))
    own = replace(own, table={**own.table, **fields})
    is_defined = name in defined.table and set(given.table) != {"costs"}
    is_preset = name in POLICIES and not (name in LATER_NAMES and is_defined)
    preset = POLICIES[own.word("preset", name if is_preset else "lending", POLICIES)]
    table = defined.nested(name, {**preset, **own.table}, None)
    policy = _policy(table, Policy())
    model = table.word("model", "rackslice", _MODELS)
    elastic = table.switch("elastic", False)
    if model == "slurm" and (elastic or isinstance(policy.spares, str)):
        raise table.error(
            "model", "is 'slurm', which cannot be elastic or pool its spares: they must be a count"
        )
    if model == "requeue" and policy.preempt:
        raise table.error("model", "is 'requeue', which cannot preempt")

    slice_size = None
    if table.table.get("slice_size") == "rack":
        slice_size = geometry.rack_size
    elif "slice_size" in table:
        slice_size = table.whole("slice_size", 0, 1, max(geometry.rack_nodes))

    size = slice_size or (training.slice_size if training else geometry.slice_size)
    # Training jobs that bring their own spares leave the policy's to the other jobs.
    has_own_spares = training is not None and training.constraints["spares"] is not None
    usual = slice_size or (geometry.slice_size if has_own_spares else size)
    if "spares" not in own:
        policy = geometry.suited(policy, usual)

    title = own.word("title", name)
    if "title" not in own and name in POLICIES:
        title = preset["title"].format(rack=size, slice=usual, spares=policy.spares)
    if model in ("slurm", "blind"):
        title += " (model)"
    return Contender(name, title, policy, model, elastic, slice_size, _costs(own, model, costs))


def _costs(own: Settings, model: str, inherited: Costs) -> Costs:
    if model not in ("requeue", "slurm"):
        return read_costs(own, inherited)
    costs = read_costs(own, replace(inherited, recovery="checkpoint"))
    if costs.recovery != "checkpoint":
        cause = f"cannot be {quote(costs.recovery)}: the {model} model stops the whole job"
        raise own.part("costs").error("recovery", f"{cause} when a node fails")
    return costs


def _policy(table: Settings, policy: Policy) -> Policy:
    fields: Mapping[str, Any] = {
        key: None if value == "none" else value
        for key, value in table.table.items()
        if key not in ("preset", *_HOST_KEYS)
    }
    for key, value in fields.items():
        try:
            policy = policy.replace(**{key: value})
        except RacksliceError as error:
            raise table.error(key, f"is wrong: {error}") from None
    return policy
