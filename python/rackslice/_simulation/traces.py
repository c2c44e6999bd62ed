"""Reading the log that a scenario's `trace` key names."""

from collections.abc import Callable
from typing import Any, TypeVar

from rackslice._formats.logs.values import Log
from rackslice._simulation.settings import Settings

_Log = TypeVar("_Log", bound=Log)

READER_KEYS = ("columns", "time_unit", "date_order", "decimal")


def read_trace(
    table: Settings, kind: type[_Log], read: Callable[..., _Log], notes: list[str], **more: Any
) -> _Log:
    """The command line hands over logs that it has already read."""
    if not isinstance(log := table.table["trace"], kind):
        notation = {key: table.table[key] for key in READER_KEYS if key in table}
        log = read(table.path("trace"), **notation, **more)
    notes += (f"{log.source}: {note}" for note in log.account())
    return log
