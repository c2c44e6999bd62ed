"""The `rackslice.io/` annotations that say how a workload is to be placed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rackslice import InvalidValueError
from rackslice._formats.layout import level_names
from rackslice._kube import names
from rackslice._kube.settings import Settings
from rackslice._reconcile.requests import Options
from rackslice._suggestion import suggestion

_FIELDS = {
    names.SLICE_SIZE: "slice_size",
    names.SLICE_LEVEL: "slice_level",
    names.NESTED_SLICES: "nested_slices",
    names.POD_SET_GROUP: "pod_set_group",
    names.WITHIN: "within",
    names.SPREAD: "spread",
    names.SPARES: "spares",
    names.EXCLUSIVE: "exclusive",
    names.MOVABLE: "movable",
    names.MIN_NODES: "min_nodes",
}
_SPELLINGS = {field: key for key, field in _FIELDS.items()}
_KNOWN = (*_FIELDS, names.CHECKPOINT)
_OTHERS = (
    *(names.CHECKPOINT, names.RESIZED, names.NODE, names.RANK, names.ROLE),
    *(names.WORKLOAD, names.RETIRED),
)
_HOST = "kubernetes.io/hostname"


class OuterSlice(NamedTuple):
    """Each `size` ranks stay in one domain of `level`, which is above the rack."""

    level: str
    size: int


def agreed(sources: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """The options in these annotations, which must not contradict each other."""
    given: dict[str, str] = {}
    for source in sources:
        for key, value in source.items():
            if key in _OTHERS:
                continue
            if key not in _FIELDS:
                raise InvalidValueError(f"unknown annotation {key}; {suggestion(key, _KNOWN)}")
            if (first := given.setdefault(_FIELDS[key], value)) != value:
                raise InvalidValueError(f"{key} is both {first[:60]!r} and {value[:60]!r}")
    return given


class OptionReader:
    def __init__(self, labels: Sequence[str], settings: Settings) -> None:
        self._reserve = settings.policy.spares
        # A level is named by its node label, as in Kueue, or by its name in the topology.
        levels = level_names(len(labels))
        self._levels = dict(zip((*labels, *levels), levels * 2, strict=True))

    def read(self, given: Mapping[str, str]) -> tuple[Options, OuterSlice | None]:
        """The options, in which `slice_size` is the rack's, and any slice above the rack."""
        options = self._options(given)
        if "nested_slices" in given:
            layers = self._layers(given["nested_slices"])
        elif (level := options.level("slice_level")) in (None, "rack"):
            return options, None
        elif size := options.number("slice_size"):
            layers = {str(level): size}
        else:
            raise InvalidValueError(f"{names.SLICE_LEVEL} needs {names.SLICE_SIZE}")
        given = {key: text for key, text in given.items() if key != "slice_size"}
        if inner := layers.pop("rack", None):
            given["slice_size"] = str(inner)
        if len(layers) > 1:
            raise InvalidValueError(
                f"{names.NESTED_SLICES} may name the rack and one level above it; "
                f"{names.WITHIN} keeps the whole in a third"
            )
        outer = next((OuterSlice(*layer) for layer in layers.items()), None)
        if outer and inner and outer.size % inner:
            raise InvalidValueError(f"{names.NESTED_SLICES}: {inner} does not divide {outer.size}")
        return self._options(given), outer

    def _options(self, given: Mapping[str, str]) -> Options:
        return Options(given, self._levels, _SPELLINGS.__getitem__, self._reserve)

    def _layers(self, text: str) -> dict[str, int]:
        try:
            layers = {
                self._levels[it["topology"]]: it["size"]
                for it in json.loads(text)
                if (it["topology"], it["size"]) != (_HOST, 1)
            }
            if all(type(size) is int and 0 < size < 10**9 for size in layers.values()):
                return layers
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        raise InvalidValueError(
            f'{names.NESTED_SLICES} must be a list such as [{{"topology": "rack", "size": 16}}], '
            f"with levels from {', '.join(self._levels)}; not {text[:80]!r}"
        )
