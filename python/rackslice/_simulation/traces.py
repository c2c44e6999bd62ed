"""Reading the log that a scenario's `trace` key names."""

from collections.abc import Callable
from typing import TypeVar

from rackslice._readers.logs import Log
from rackslice._simulation.settings import Settings

_Log = TypeVar("_Log", bound=Log)

READER_KEYS = ("columns", "time_unit", "date_order", "decimal")


def read_trace(
    table: Settings, kind: type[_Log], read: Callable[..., _Log], notes: list[str]
) -> _Log:
    """The command line hands over logs that it has already read."""
    if isinstance(log := table.table["trace"], kind):
        return log
    log = read(
        table.path("trace"), **{key: table.table[key] for key in READER_KEYS if key in table}
    )
    notes += (f"{log.source}: {note}" for note in log.account())
    return log
