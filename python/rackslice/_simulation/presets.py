"""The built-in scenarios, and the policies that they compare."""

from collections.abc import Mapping
from typing import Any

from rackslice._policy_file import PRESETS

POLICIES: Mapping[str, Mapping[str, Any]] = {
    # A job of fixed size would seldom find enough whole racks, so this one takes what there is.
    "whole-racks": {
        **PRESETS["whole-racks"],
        "title": "whole racks of {rack}",
        "model": "requeue",
        "slice_size": "rack",
        "elastic": True,
    },
    "best-fit": {**PRESETS["best-fit"], "title": "best fit, requeue", "model": "requeue"},
    "best-fit-elastic": {
        **PRESETS["best-fit"],
        "title": "best fit, requeue, elastic",
        "model": "requeue",
        "elastic": True,
    },
    "swap-only": {
        **PRESETS["spares"],
        "title": "{slice}+{spares}, swaps only",
        "move_slices": False,
    },
    "spares": {**PRESETS["spares"], "title": "{slice}+{spares}, swaps and moves"},
    "lending": {**PRESETS["lending"], "title": "{slice}+{spares} with lending"},
    "full": {**PRESETS["full"], "title": "full policy", "elastic": True},
    "auto": {**PRESETS["auto"], "title": "automatic spares", "elastic": True},
    "slurm": {"title": "Slurm's rule", "model": "slurm", "spares": 0},
    "blind": {"title": "topology-blind ceiling", "model": "blind", "spares": 0},
}
"""Each holds fields of `Policy`, and what a policy cannot say: how the host behaves."""

LATER_NAMES = ("auto", "best-fit-elastic")
"""Presets that version 0.1.0 lacks. A scenario's table of such a name is its own policy."""

FOR_TRAINING = ("whole-racks", "best-fit", "swap-only", "spares", "lending", "full", *LATER_NAMES)
FOR_JOBS = ("slurm", "best-fit", "spares", "lending", "full", "auto", "blind")


def _mix(weights: Mapping[int, int]) -> list[dict[str, int]]:
    return [{"nodes": nodes, "weight": weight} for nodes, weight in weights.items()]


_SHARED_MIX = _mix({1: 40, 2: 20, 4: 15, 8: 10, 16: 8, 64: 5, 128: 2})
_STRICT = {"spares": 0, "backfill": False}

SCENARIOS: Mapping[str, Mapping[str, Any]] = {
    "training": {},
    "large-fleet": {"runs": 2, "fleet": {"racks": 1400}},
    "mixed": {
        "days": 90,
        "jobs": {"mix": [*({"gpus": gpus, "weight": 50} for gpus in (1, 2)), *_SHARED_MIX]},
    },
    "shared-fleet": {
        "days": 90,
        "runs": 4,
        "faults": {"model": "none"},
        "jobs": {"mix": _SHARED_MIX, "backlog": 64},
        "policies": ["slurm", "spares", "defrag", "blind", "best-fit"],
        "policy": {
            "slurm": _STRICT,
            "spares": {**_STRICT, "title": "rackslice, two spares a rack", "spares": 2},
            "defrag": {**_STRICT, "title": "rackslice, defragmenting", "defrag": True},
            "blind": _STRICT,
            "best-fit": _STRICT,
        },
    },
    "pooling": {
        "days": 180,
        "runs": 4,
        "jobs": {"mix": _mix({1: 48, 4: 4, 8: 2, 16: 1}), "backlog": 64, "median_s": 20_000},
        "policies": ["two-spares", "pooled"],
        "policy": {
            "two-spares": {"title": "two spares a rack", "spares": 2},
            "pooled": {"title": "pooled spares", "spares": "pooled"},
        },
    },
}
"""Each is a scenario file's content. What it leaves out has the defaults."""
