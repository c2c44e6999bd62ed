"""Checks of the planner's arguments. A name in backticks is one that the CLI turns into a flag."""

import math
from numbers import Integral, Real

from rackslice._errors import InvalidTypeError, InvalidValueError


def whole(name: str, value: object, low: int, high: int) -> int:
    """`value`, if it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidTypeError(f"`{name}` must be a whole number, not {value!r}")
    if not low <= int(value) <= high:
        raise InvalidValueError(f"`{name}` must be from {low:,} to {high:,}, not {value}")
    return int(value)


def share(name: str, value: object, low: float = 0.0) -> float:
    """`value`, if it is at least `low` and under 1."""
    number = _number(name, value)
    if not low <= number < 1:
        raise InvalidValueError(
            f"`{name}` must be at least {low:g} and under 1, not {value}; 2% is written 0.02"
        )
    return number


def hours(name: str, value: object) -> float:
    """`value`, if it is a plausible number of hours."""
    number = _number(name, value)
    if not 1e-6 <= number <= 1e12:
        raise InvalidValueError(f"`{name}` must be from 1e-06 to 1e+12 hours, not {value}")
    return number


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InvalidTypeError(f"`{name}` must be a number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        return math.inf
