"""Reading what a rank says. The job wrote it, so anything may be wrong with it."""

import json
from typing import NamedTuple

_MOST_BYTES = 4096
_LONGEST_CHECKPOINT = 64


class Report(NamedTuple):
    generation: int
    beat: int
    """Differs in each report of a launcher that is alive."""
    heard: frozenset[int]
    silent: frozenset[int]
    checkpoint: str | None
    """Differs for each checkpoint."""


def read_report(data: bytes, job: str) -> Report | None:
    """The report in `data`, or `None` if that is no sound report of this job's."""
    if len(data) > _MOST_BYTES:
        return None
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or fields.get("version") != 1 or fields.get("job") != job:
        return None
    generation, beat = fields.get("generation"), fields.get("beat", 0)
    heard, silent = fields.get("heard", []), fields.get("silent", [])
    checkpoint = fields.get("checkpoint")
    if not (type(generation) is int and isinstance(heard, list) and isinstance(silent, list)):
        return None
    if any(type(number) is not int for number in (beat, *heard, *silent)):
        return None
    if checkpoint is not None and not (
        isinstance(checkpoint, str) and len(checkpoint) <= _LONGEST_CHECKPOINT
    ):
        return None
    return Report(
        generation, beat, frozenset(heard).difference(silent), frozenset(silent), checkpoint
    )
