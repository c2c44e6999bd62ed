"""From the options that a workload's owner wrote, in any adapter's spelling, to a `Job`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rackslice import InvalidValueError, Job

DEFAULT_SLICE_SIZE = 16
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def whole_number(text: str | None) -> int | None:
    """The number in a text that anyone may have written."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None


@dataclass(frozen=True)
class Options:
    """Text by the names of `Job`'s fields. Errors are in words for the workload's owner."""

    given: Mapping[str, str]
    levels: Mapping[str, str]
    """Each way to name a level, and the topology's name for it."""
    spelling: Callable[[str], str] = str
    """How the owner spells a field's name."""
    reserve: int | str = 0
    """The policy's `spares`, which a job may lower for itself and not raise."""

    def job(
        self,
        name: str,
        nodes: int,
        *,
        gpus: int | None = None,
        slice_size: int = DEFAULT_SLICE_SIZE,
    ) -> Job:
        """With `gpus` it shares a node. `slice_size` holds where the options give none."""
        within, min_nodes = self.level("within"), self.number("min_nodes")
        slice_size = self.number("slice_size") or (nodes if within == "rack" else slice_size)
        movable, spares, exclusive = self.flag("movable"), self.spares(), self.flag("exclusive")
        spread = self.spread()
        if gpus:
            return Job(name, gpus=gpus, movable=movable, spares=spares, exclusive=exclusive)
        return Job(
            name,
            nodes,
            slice_size=slice_size,
            min_nodes=min_nodes,
            within=within,
            spread=True if spread == "rack" else spread or False,
            movable=movable,
            spares=spares,
            exclusive=exclusive,
        )

    def spares(self) -> int | None:
        """None is the policy's. Under "auto" any number but 0 could be more than that."""
        if "spares" not in self.given:
            return None
        if (number := whole_number(self.given["spares"])) is None:
            raise self._error("spares", "a whole number")
        most = self.reserve if isinstance(self.reserve, int) else 1
        return number if number < most else None

    def spread(self) -> str | None:
        """The level, where "true" means the rack."""
        text = self.given.get("spread", "false")
        if text.lower() in _TRUTH:
            return "rack" if _TRUTH[text.lower()] else None
        if text not in self.levels:
            raise self._error("spread", f'"true", "false" or one of {", ".join(self.levels)}')
        return self.levels[text]

    def number(self, field: str) -> int | None:
        number = whole_number(self.given.get(field))
        if field in self.given and not number:
            raise self._error(field, "a whole number above 0")
        return number

    def flag(self, field: str) -> bool:
        truth = _TRUTH.get(self.given.get(field, "false").lower())
        if truth is None:
            raise self._error(field, '"true" or "false"')
        return truth

    def level(self, field: str) -> str | None:
        if field in self.given and self.given[field] not in self.levels:
            raise self._error(field, f"one of {', '.join(self.levels)}")
        return self.levels[self.given[field]] if field in self.given else None

    def _error(self, field: str, expected: str) -> InvalidValueError:
        given = self.given[field][:80]
        return InvalidValueError(f"{self.spelling(field)} must be {expected}, not {given!r}")
