"""A host's log: one line for each thing that it does, as text or as JSON."""

import json
import sys
from datetime import UTC, datetime

from rackslice import Action
from rackslice._printable import printable
from rackslice._reconcile.wording import describe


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
