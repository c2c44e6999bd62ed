"""Units of time, and finding one at the end of a heading."""

import re

from rackslice._formats.text.header import column_key

UNIT_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "min": 60.0,
    "h": 3600.0,
    "d": 86400.0,
}
UNIT_NAMES = {
    "ns": "nanoseconds",
    "us": "microseconds",
    "ms": "milliseconds",
    "s": "seconds",
    "min": "minutes",
    "h": "hours",
    "d": "days",
}
UNIT_WORDS = {
    word: unit
    for unit, words in {
        "ns": "ns nanos nanoseconds",
        "us": "us micros microseconds",
        "ms": "ms millis milliseconds",
        "s": "s sec secs second seconds",
        "min": "m min mins minute minutes",
        "h": "h hr hrs hour hours",
        "d": "d day days",
    }.items()
    for word in words.split()
}
_QUALIFIERS = ("utc", "gmt", "epoch", "unix", "iso", "local")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")


def split_unit(heading: str) -> tuple[str, str | None]:
    """Such as ("runtime", "min") for "Run time (min)", "runtime_minutes" or "runtimeMinutes"."""
    words = [word.lower() for word in _WORD.findall(heading)]
    unit = None
    while len(words) > 1 and (words[-1] in UNIT_WORDS or words[-1] in _QUALIFIERS):
        unit = UNIT_WORDS.get(words.pop(), unit)
    if unit and len(words) > 1 and words[-1] == "in":
        words.pop()
    return "".join(words) or column_key(heading), unit
