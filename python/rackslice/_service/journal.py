"""A host's log: one line for each thing that it does, as text or as JSON."""

import json
import sys
from datetime import UTC, datetime

from rackslice import Action
from rackslice._printable import printable

_MOST_RANKS = 3


class Journal:
    """Writes to standard output, and flushes each line, since a service's output is a pipe."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json

    def write(self, event: str, message: str, **fields: object) -> None:
        """Log a sentence. `event` and `fields` say the same to a program."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        if self._as_json:
            line = json.dumps({"time": time, "event": event, "message": message, **fields})
        else:
            line = f"{time} {printable(message)}"
        sys.stdout.write(line + "\n")
        sys.stdout.flush()

    def action(self, action: Action) -> None:
        """Log one of the scheduler's actions."""
        self.write(
            "action",
            describe(action),
            kind=action.kind,
            cause=action.cause,
            job=action.job,
            ranks=action.ranks,
            old=action.old,
            new=action.new,
        )


def describe(action: Action) -> str:
    """An action in one short line, such as "swap 7 (failure): rank 3 n004 -> n017"."""
    changes = [
        f"rank {rank} {old or 'none'} -> {new or 'none'}"
        for rank, old, new in zip(action.ranks[:_MOST_RANKS], action.old, action.new, strict=False)
    ]
    if len(action.ranks) > _MOST_RANKS:
        changes.append(f"and {len(action.ranks) - _MOST_RANKS} more")
    summary = f"{action.kind} {action.job} ({action.cause})"
    return f"{summary}: {', '.join(changes)}" if changes else summary
